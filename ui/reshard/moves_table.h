#pragma once

#include "analysis/job_moves.h"
#include "ui/document/document.h"

#include <QTreeView>

class QSortFilterProxyModel;
class QStandardItemModel;

namespace shardscope {

/// Every move of a job, sortable by any column and at first by bytes.
class MovesTable : public QTreeView {
    Q_OBJECT

public:
    enum Column : std::uint8_t { TensorColumn, LayoutsColumn, BytesColumn, CheapestColumn };

    explicit MovesTable(QWidget* parent = nullptr);

    /// `traffic` is by move.
    void setMoves(const ParallelPlan* plan, const std::vector<MoveTraffic>& traffic, const Theme& theme);
    /// Shows a move as the current one, without `picked`.
    void mark(std::optional<std::size_t> move);

signals:
    /// By a click or the keys.
    void picked(std::size_t move);

private:
    QStandardItemModel* m_moves;
    QSortFilterProxyModel* m_sorted;
    bool m_marking = false;
};

} // namespace shardscope
