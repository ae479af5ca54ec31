#include "ui/reshard/moves_table.h"

#include "base/units.h"
#include "ui/widgets/controls.h"

#include <QHeaderView>
#include <QScopedValueRollback>
#include <QSortFilterProxyModel>
#include <QStandardItemModel>

namespace shardscope {
namespace {

constexpr int kSortRole = Qt::UserRole;

QStandardItem* textItem(const QString& text, const QString& tooltip) {
    auto* item = new QStandardItem(text);
    item->setData(text, kSortRole);
    item->setToolTip(plainTooltip(tooltip));
    return item;
}

QStandardItem* bytesItem(Bytes bytes, std::string_view meaning) {
    QStandardItem* item = textItem(qt(formatBytes(bytes)),
                                   qt(bytes < 0 ? "unknown" : fmt::format("{} bytes {}", formatCount(bytes), meaning)));
    item->setData(static_cast<qlonglong>(bytes), kSortRole);
    item->setTextAlignment(Qt::AlignRight | Qt::AlignVCenter);
    return item;
}

} // namespace

MovesTable::MovesTable(QWidget* parent)
    : QTreeView(parent), m_moves(new QStandardItemModel(this)), m_sorted(new QSortFilterProxyModel(this)) {
    setAccessibleName("Moves");
    m_moves->setHorizontalHeaderLabels({"Tensor", "Move", "Bytes", "Cheapest"});
    m_sorted->setSourceModel(m_moves);
    m_sorted->setSortRole(kSortRole);
    setModel(m_sorted);
    setRootIsDecorated(false);
    setUniformRowHeights(true);
    setEditTriggers(NoEditTriggers);
    setTextElideMode(Qt::ElideMiddle);
    setFrameShape(NoFrame);
    setSortingEnabled(true);
    sortByColumn(BytesColumn, Qt::DescendingOrder);
    header()->setStretchLastSection(false);
    header()->setSectionResizeMode(QHeaderView::ResizeToContents);
    header()->setSectionResizeMode(TensorColumn, QHeaderView::Stretch);
    // Right-aligned titles would run under the sort arrow.
    for (const Column column : {BytesColumn, CheapestColumn})
        m_moves->horizontalHeaderItem(column)->setTextAlignment(Qt::AlignCenter);

    const auto pick = [this](const QModelIndex& index) {
        if (index.isValid() && !m_marking)
            Q_EMIT picked(m_sorted->mapToSource(index).row());
    };
    connect(this, &QTreeView::clicked, this, pick);
    connect(selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this, pick](const QModelIndex& now, const QModelIndex& before) {
                // Taking the focus makes the first row current, which is not a choice.
                if (before.isValid() || selectionModel()->hasSelection())
                    pick(now);
            });
}

void MovesTable::setMoves(const ParallelPlan* plan, const std::vector<MoveTraffic>& traffic, const Theme& theme) {
    const QScopedValueRollback marking(m_marking, true);
    m_moves->removeRows(0, m_moves->rowCount());
    const QIcon defective = themedIcon("error", theme.failure);
    for (std::size_t index = 0; index < traffic.size(); ++index) {
        const TensorMove& move = plan->moves[index];
        QStandardItem* name =
            textItem(qt(move.variable),
                     qt(fmt::format("{}, {} {}\n{}{}", move.variable, nameOf(move.dtype), formatShape(move.shape),
                                    move.reason, traffic[index].defective ? "\nIt goes wrong in Paddle." : "")));
        if (traffic[index].defective)
            name->setIcon(defective);
        const std::string layouts = fmt::format("{} {} {}", move.from.placementsText(),
                                                move.from.mesh == move.to.mesh ? "→" : "⇒", move.to.placementsText());
        m_moves->appendRow({name,
                            textItem(qt(layouts), qt(fmt::format("from {}\nto {}", move.from.text(), move.to.text()))),
                            bytesItem(traffic[index].bytes, "received by all ranks"),
                            bytesItem(traffic[index].cheapest, "in the cheapest plan")});
    }
}

void MovesTable::mark(std::optional<std::size_t> move) {
    const QScopedValueRollback marking(m_marking, true);
    const QModelIndex index =
        move ? m_sorted->mapFromSource(m_moves->index(static_cast<int>(*move), 0)) : QModelIndex();
    selectionModel()->setCurrentIndex(index, QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
}

} // namespace shardscope
