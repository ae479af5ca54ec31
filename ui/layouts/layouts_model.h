#pragma once

#include "models/search.h"

#include <QAbstractTableModel>

namespace shardscope {

/// A row for each candidate of a search, in its order.
class LayoutsModel : public QAbstractTableModel {
public:
    enum Column : std::uint8_t { Place, Step, Memory, Flops, Dp, Mp, Pp, MicroBatch, Extras, Columns };
    /// A number to sort by.
    static constexpr int kSortRole = Qt::UserRole;

    using QAbstractTableModel::QAbstractTableModel;

    void setResult(std::shared_ptr<const SearchResult> result);
    /// Null if there is none.
    const std::shared_ptr<const SearchResult>& result() const { return m_result; }
    /// Marks the layout that the debugger shows, and gives its row, or -1.
    int markOpen(const ModelJob& job);

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::shared_ptr<const SearchResult> m_result;
    int m_open = -1;
};

} // namespace shardscope
