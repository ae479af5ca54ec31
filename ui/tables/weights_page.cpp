#include "base/units.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/ps_run.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"
#include "workspace/tables_weights.h"

#include <QBoxLayout>
#include <QStackedLayout>

#include <algorithm>

namespace shardscope {
namespace {

/// The slices of a dense table, and the weights of one with their optimizer's state.
class WeightsPage : public TablesPage {
public:
    explicit WeightsPage(TablesContext shared) : TablesPage(std::move(shared)), m_keyed(makeKeyedRowsPage(context())) {
        m_slices->setFixedWidth(fontMetrics().horizontalAdvance("server 10,000,000") + 34);
        m_slices->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
        auto* lists = new QHBoxLayout;
        lists->addWidget(m_slices);
        lists->addWidget(m_weights, 1);
        lists->setSpacing(12);
        auto* layout = new QVBoxLayout(m_dense);
        layout->setContentsMargins(12, 8, 8, 0);
        layout->addWidget(m_path);
        layout->addLayout(lists, 1);
        m_pages->addWidget(m_keyed);
        m_pages->addWidget(m_dense);
        m_slices->picked = [this](int server) {
            m_server = server;
            refresh();
        };
    }

    void refresh() override {
        const ps::Table* table = denseTable();
        m_pages->setCurrentWidget(table != nullptr ? m_dense : m_keyed);
        if (table == nullptr)
            return m_keyed->refresh();
        const PsReport& run = *state().workspace->ps;
        const std::optional<ps::MessageId> message = context().trail.current();
        if (std::exchange(m_message, message) != message && message)
            m_server = run.messages[*message].server;
        m_server = std::clamp(m_server, 0, run.servers - 1);
        m_slices->setContent({{"server", false}, {"weights", true, true}}, run.servers,
                             [height = table->height, servers = run.servers](int row, int column) {
                                 const std::int64_t count = ps::denseSlice(height, row, servers);
                                 return GridCell{column == 0 ? QString::number(row) : qt(formatCount(count)),
                                                 count == 0 ? GridCell::Look::Dim : GridCell::Look::Plain};
                             });
        m_slices->showRow(m_server);
        showSlice(*table, message ? std::min(state().cursor, stopOf(run.messages[*message]) - 1) : state().cursor);
    }

    bool busy() const override { return m_keyed->busy(); }
    void takeInput() override { m_keyed->takeInput(); }

private:
    /// The selected table if it is dense; in a job with no keys, the first that is.
    const ps::Table* denseTable() const {
        if (!hasMessages(state().workspace.get()) || psRunOf(*state().workspace) == nullptr)
            return nullptr;
        for (const ps::Table& table : state().workspace->ps->plan->tables)
            if (table.kind == ps::TableKind::Dense && table.id == state().selection.table)
                return &table;
        const std::vector<ps::Table>& tables = state().workspace->ps->plan->tables;
        const auto first = std::ranges::find(tables, ps::TableKind::Dense, &ps::Table::kind);
        return keyedTable() == nullptr && first != tables.end() ? &*first : nullptr;
    }

    void showSlice(const ps::Table& table, Moment before) {
        const DenseSlice slice = denseSliceAt(*state().workspace, table.id, m_server, state().cursor);
        m_path->setText(qt(fmt::format("dense table {} ({})  ›  server {}{}", table.id, table.optimizer.name, m_server,
                                       slice.rows ? "" : "  (its values at this moment were not kept)")));
        m_weights->setEmptyText("This server holds none of the table's weights");
        m_weights->setContent(
            withFieldColumns({{"index"}, {"element", false}}, slice.fields), slice.count,
            [slice, old = denseSliceAt(*state().workspace, table.id, m_server, before).rows](int row, int column) {
                if (column == 0)
                    return GridCell{QString::number(slice.first + row), GridCell::Look::Dim};
                if (column == 1)
                    return GridCell{qt(slice.nameOf(row))};
                if (!slice.rows)
                    return GridCell{qt(kUnknownText), GridCell::Look::Dim};
                const float value = slice.rows->row(row)[column - 2];
                if (!old || old == slice.rows || old->row(row)[column - 2] == value)
                    return GridCell{qt(formatWeight(value))};
                return GridCell{qt(formatWeight(value)), GridCell::Look::Changed,
                                "Just changed from " + qt(formatWeight(old->row(row)[column - 2]))};
            });
    }

    TablesPage* m_keyed;
    QWidget* m_dense = new QWidget;
    QStackedLayout* m_pages = new QStackedLayout(this);
    ElidedLabel* m_path = new ElidedLabel(document(), QFont::DemiBold);
    Grid* m_slices = new Grid(document(), "Slices");
    Grid* m_weights = new Grid(document(), "Weights");
    int m_server = 0;
    std::optional<ps::MessageId> m_message;
};

} // namespace

TablesPage* makeRowsPage(TablesContext context) {
    return new WeightsPage(std::move(context));
}

} // namespace shardscope
