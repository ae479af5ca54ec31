#pragma once

#include "ui/scene/paint.h"
#include "workspace/trace_tables.h"

#include <QAbstractTableModel>

#include <functional>

namespace shardscope {

/// A TraceTable, with one more column in which each row has a bar.
class FiguresModel : public QAbstractTableModel {
public:
    using QAbstractTableModel::QAbstractTableModel;

    void setTable(TraceTableKind kind, TraceTable table);
    /// A table of two recordings, whose bars are the size of each row's "change".
    void setComparison(TraceTable table);
    /// In the order shown.
    const TraceTable& table() const { return m_table; }
    int barColumn() const { return static_cast<int>(m_table.columns.size()); }
    std::vector<LegendItem> legend(const Theme& theme) const;
    void paintBar(QPainter& painter, const QRectF& box, int row, const Theme& theme) const;

    /// If it is set, clock offsets can be edited. It is given nothing for an offset that was cleared.
    std::function<void(Rank, std::optional<Nanos>)> offsetEdited;

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
    Qt::ItemFlags flags(const QModelIndex& index) const override;
    bool setData(const QModelIndex& index, const QVariant& value, int role) override;
    void sort(int column, Qt::SortOrder order) override;

private:
    struct Piece {
        std::string_view name;
        Nanos time = 0;
    };
    void reset(std::optional<TraceTableKind> kind, TraceTable table);
    std::vector<Piece> piecesOf(const TraceRow& row) const;
    Qt::Alignment alignmentOf(int column) const;

    /// Nothing for a comparison.
    std::optional<TraceTableKind> m_kind = TraceTableKind::Ranks;
    TraceTable m_table;
    Nanos m_longest = 0;
};

} // namespace shardscope
