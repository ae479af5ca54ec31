#pragma once

#include "ui/scene/rank_values.h"

#include <QAbstractTableModel>

namespace shardscope {

/// One rank's elements over the last two axes, at one position of the others. A cell is formatted only when it is
/// asked for. Headers count within the whole tensor where the rank's part of it is known.
class ValueTableModel : public QAbstractTableModel {
    Q_OBJECT

public:
    using QAbstractTableModel::QAbstractTableModel;

    /// `leading` is a position in this rank's part for each axis but the last two; missing ones are 0.
    void show(const RankValue& value, const Shape& leading, const Theme& theme);

    /// The process's own element in a cell.
    std::int64_t elementAt(const QModelIndex& index) const {
        return m_offset + std::int64_t{index.row()} * m_columns + index.column();
    }
    ProcessId process() const { return m_value.process; }

    int rowCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : m_rows; }
    int columnCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : m_columns; }
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    RankValue m_value;
    const Theme* m_theme = &Theme::light();
    std::int64_t m_offset = 0;
    int m_rows = 0;
    int m_columns = 0;
};

} // namespace shardscope
