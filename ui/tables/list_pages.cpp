#include "base/units.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "ui/widgets/controls.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QBoxLayout>
#include <QCheckBox>
#include <QLabel>
#include <QLineEdit>

#include <algorithm>

namespace shardscope {
namespace {

QString messageCell(const Workspace& workspace, const ps::Exchange& message, int column) {
    const auto known = [](bool is, const std::string& text) { return qt(is ? std::string_view(text) : kUnknownText); };
    switch (column) {
    case 1:
        return qt(formatTime(stopOf(message)));
    case 2:
        return known(message.step >= 0, std::to_string(message.step + 1));
    case 3:
        return qt(nameOfWorker(workspace, message.worker));
    case 4:
        return qt(nameOf(message.command)) + (message.served == kNever ? " (never served)" : "");
    case 5:
        return qt(nameOfTable(*workspace.ps->plan, message.table));
    case 6:
        return QString::number(message.server);
    case 7:
        return known(message.ids > 0, formatCount(message.ids));
    case 8:
        return known(message.keys > 0, formatCount(message.keys));
    case 9:
        return qt(formatBytes(message.request.total()));
    case 10:
        return known(message.served != kNever, formatBytes(message.reply.total()));
    case 11:
        return message.serving == kNever ? qt(kUnknownText) : qt(formatTime(message.serving - message.arrived));
    default:
        return known(message.staleness >= 0, formatCount(message.staleness));
    }
}

class MessagesPage : public TablesPage {
public:
    explicit MessagesPage(TablesContext shared) : TablesPage(std::move(shared)) {
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(8, 0, 0, 0);
        layout->addWidget(m_grid);
        m_grid->setEmptyText("No message is of this table and process");
        m_grid->picked = [this](int row) {
            document().jumpTo(locateMessage(*state().workspace, (*m_order)[row], state().selection));
        };
    }

    void refresh() override {
        if (subjectChanged() || !m_order || *m_order != context().trail.order())
            m_order = std::make_shared<const std::vector<ps::MessageId>>(context().trail.order());
        m_grid->setContent(
            {{"#"},
             {"time"},
             {"step"},
             {"from", false},
             {"command", false},
             {"table", false},
             {"server"},
             {"ids"},
             {"keys"},
             {"request"},
             {"reply"},
             {"queued"},
             {"staleness"}},
            m_order->size(), [shown = state(), order = m_order](int row, int column) {
                const ps::Exchange& message = shown.workspace->ps->messages[(*order)[row]];
                return GridCell{column == 0 ? qt(formatCount(row + 1)) : messageCell(*shown.workspace, message, column),
                                stopOf(message) > shown.cursor ? GridCell::Look::Dim : GridCell::Look::Plain,
                                qt(describeMessage(*shown.workspace, message))};
            });
        m_grid->showRow(context().trail.place());
    }

private:
    Grid* m_grid = new Grid(document(), "Messages");
    std::shared_ptr<const std::vector<ps::MessageId>> m_order;
};

class SettingsPage : public TablesPage {
public:
    explicit SettingsPage(TablesContext shared) : TablesPage(std::move(shared)) {
        m_filter->setPlaceholderText("Find a setting");
        m_filter->setAccessibleName("Find a setting");
        m_filter->setClearButtonEnabled(true);
        m_filter->setMaximumWidth(240);
        auto* controls = new QHBoxLayout;
        controls->addWidget(m_filter);
        controls->addWidget(m_onlyDefaults);
        controls->addStretch();
        controls->addWidget(m_count);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(8, 4, 8, 0);
        layout->addWidget(m_tables);
        layout->addLayout(controls);
        layout->addWidget(m_settings, 1);
        m_settings->setEmptyText("No setting matches");
        m_tables->picked = [this](int row) {
            const int id = tablesPlanOf(*state().workspace)->tables[row].id;
            document().select({.table = state().selection.table == id ? std::nullopt : std::optional(id)});
        };
        connect(m_filter, &QLineEdit::textChanged, this, [this] { list(); });
        connect(m_onlyDefaults, &QCheckBox::toggled, this, [this] { list(); });
    }

    void refresh() override {
        if (!subjectChanged())
            return;
        const ps::Plan& plan = *tablesPlanOf(*state().workspace);
        m_tables->setContent(tablesTable(plan, nullptr), {1, 2});
        m_tables->setFixedHeight(
            (std::min<int>(static_cast<int>(plan.tables.size()), 5) + 1) * (fontMetrics().height() + 6) + 8);
        const ps::Table* chosen = ps::tableWithId(plan, state().selection.table.value_or(-1));
        m_tables->showRow(chosen != nullptr ? static_cast<int>(chosen - plan.tables.data()) : -1);
        list();
    }

    void takeInput() override { m_filter->setFocus(); }

private:
    void list() {
        const ps::Plan& plan = *tablesPlanOf(*state().workspace);
        const std::optional<int> chosen = state().selection.table;
        m_count->setText(
            qt(fmt::format("Defaults were applied to {} of {}", settingsTable(plan, chosen, true).rows.size(),
                           formatCount(std::ssize(settingsTable(plan, chosen, false).rows), "setting"))));
        TextTable table = settingsTable(plan, chosen, m_onlyDefaults->isChecked());
        std::erase_if(table.rows, [&](const std::vector<std::string>& row) {
            return !qt(row[1] + " " + row[2]).contains(m_filter->text().trimmed(), Qt::CaseInsensitive);
        });
        const std::size_t rows = table.rows.size();
        m_settings->setContent({{"table", false}, {"setting", false}, {"value", false}, {"from", false, true}}, rows,
                               [cells = std::move(table.rows)](int row, int column) {
                                   const bool given = cells[row][3].starts_with("given");
                                   return GridCell{qt(cells[row][column]), column == 0 || (column == 3 && !given)
                                                                               ? GridCell::Look::Dim
                                                                               : GridCell::Look::Plain};
                               });
    }

    Grid* m_tables = new Grid(document(), "Tables of the job");
    Grid* m_settings = new Grid(document(), "Settings");
    QLineEdit* m_filter = new QLineEdit;
    QCheckBox* m_onlyDefaults = new QCheckBox("Only defaults");
    QLabel* m_count = plainLabel({}, Tone::Dim);
};

} // namespace

TablesPage* makeMessagesPage(TablesContext context) {
    return new MessagesPage(std::move(context));
}

TablesPage* makeSettingsPage(TablesContext context) {
    return new SettingsPage(std::move(context));
}

} // namespace shardscope
