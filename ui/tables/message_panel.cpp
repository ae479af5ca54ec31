#include "base/units.h"
#include "ui/scene/paint.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QBoxLayout>
#include <QPainter>

#include <algorithm>
#include <map>

namespace shardscope {
namespace {

/// A message's name, its facts, and its time as a bar of four parts.
class MessageCard : public Scene {
public:
    static constexpr qreal kEdge = 12, kLine = 18, kParts = 4;

    MessageCard(const Workspace& workspace, const ps::Exchange& message, qreal width)
        : m_title(qt(nameOf(message.command))),
          m_route(qt(fmt::format("{} → server {} · {}",
                                 message.worker >= 0 ? nameOfWorker(workspace, message.worker) : "itself",
                                 message.server, nameOfTable(*workspace.ps->plan, message.table)))),
          m_facts(factsOfMessage(message)), m_message(message), m_width(width) {}

    QSizeF size() const override {
        return {m_width, 46 + kLine * (static_cast<qreal>(m_facts.rows.size()) - kParts) + 56};
    }

    void paint(QPainter& painter, const QRectF&, const Theme& theme) const override {
        const qreal width = m_width - 2 * kEdge;
        drawTitle(painter, {kEdge, 2, width, kTitleHeight}, m_title, m_route, theme);
        qreal top = 46;
        const std::size_t facts = m_facts.rows.size() - static_cast<std::size_t>(kParts);
        for (std::size_t at = 0; at < facts; ++at, top += kLine) {
            drawLabel(painter, {kEdge, top, 66, kLine}, qt(m_facts.rows[at][0]), Theme::font(), theme.dimText);
            drawLabel(painter, {kEdge + 70, top, width - 70, kLine}, qt(m_facts.rows[at][1]), Theme::font(),
                      theme.text);
        }
        const Moment times[] = {m_message.sent, m_message.arrived, m_message.serving, m_message.served,
                                m_message.replied};
        const QColor colors[] = {theme.communication, theme.waiting, theme.sparse, theme.backward};
        Moment last = m_message.sent + 1;
        for (const Moment time : times)
            last = time == kNever ? last : std::max(last, time);
        const auto x = [&](Moment time) {
            return kEdge +
                   width * static_cast<double>(time - m_message.sent) / static_cast<double>(last - m_message.sent);
        };
        for (std::size_t part = 0; part < 4; ++part) {
            const QBrush fill = part == 1 ? theme.hatch(colors[part]) : QBrush(colors[part]);
            if (times[part] != kNever && times[part + 1] != kNever && times[part + 1] > times[part])
                drawBox(painter, {x(times[part]), top + 6, std::max(1.5, x(times[part + 1]) - x(times[part]) - 1), 8},
                        fill, colors[part], 2);
            const QRectF cell(kEdge + width * static_cast<qreal>(part) / kParts, top + 18, width / kParts, 16);
            drawBox(painter, {cell.left(), cell.top() + 4, 8, 8}, fill, colors[part], 2);
            drawLabel(painter, cell.adjusted(12, 0, 0, 0),
                      QStringList{"there", "queued", "served", "back"}[qsizetype(part)], Theme::font(11),
                      theme.dimText);
            drawLabel(painter, cell.adjusted(12, 16, 0, 16), qt(m_facts.rows[facts + part][1]), Theme::font(),
                      theme.text);
        }
    }

    std::optional<Hit> hitAt(QPointF) const override {
        return Hit{{}, qt(formatTable(m_facts)).trimmed(), {{}, size()}};
    }

private:
    QString m_title;
    QString m_route;
    TextTable m_facts;
    ps::Exchange m_message;
    qreal m_width;
};

/// The message at the cursor, opened: its bytes, its times, and each key with its merged row.
class MessagePanel : public Panel {
public:
    explicit MessagePanel(Document& document) : Panel(document) {
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins({});
        layout->setSpacing(0);
        layout->addWidget(m_card);
        layout->addWidget(m_rows, 1);
        m_card->resized = [this] { showCard(); };
        m_rows->picked = [this](int row) { selectKey(row); };
        m_rows->scrolled = [this] { fetchRows(); };
    }

    bool busy() const override { return m_fetching.busy(); }

protected:
    void refresh(Changes) override {
        m_trail.follow(document().state());
        const bool changed = m_workspace != document().state().workspace || m_message != m_trail.current();
        m_workspace = document().state().workspace;
        m_message = m_trail.current();
        m_card->setVisible(m_message.has_value());
        if (!m_message) {
            m_rows->clearContent(hasMessages(m_workspace.get())
                                     ? "No message has reached a server yet. Press ] for the first."
                                     : "Run a parameter-server job to open its messages");
            return;
        }
        if (changed) {
            m_values = std::make_shared<Values>();
            m_fetched = {};
            showCard();
            showRows();
        }
        m_card->update();
        const ps::Exchange& message = m_workspace->ps->messages[*m_message];
        const std::optional<ps::Key> key = document().selection().key;
        const std::span<const ps::Key> keys = message.rows ? std::span(message.rows->keys) : std::span<const ps::Key>();
        const auto found = key ? std::ranges::find(keys, *key) : keys.end();
        m_rows->showRow(found == keys.end() ? -1 : static_cast<int>(found - keys.begin()));
        fetchRows();
    }

private:
    using Values = std::map<int, ps::Floats>;

    void showCard() {
        if (!m_message)
            return;
        const auto card =
            std::make_shared<const MessageCard>(*m_workspace, m_workspace->ps->messages[*m_message], m_card->width());
        m_card->setFixedHeight(static_cast<int>(card->size().height()));
        m_card->setScene(card);
    }

    void showRows() {
        const PsReport& run = *m_workspace->ps;
        const ps::Exchange& message = run.messages[m_message.value_or(0)];
        const std::shared_ptr<const ps::Rows> rows = message.rows;
        if (!rows || (rows->keys.empty() && rows->values.empty())) {
            const bool dropped = run.detailUntil != kNever && message.sent >= run.detailUntil;
            m_rows->clearContent(dropped ? "The run keeps no rows after " + qt(formatTime(run.detailUntil))
                                         : "It carries no rows");
            return;
        }
        const bool keyed = !rows->keys.empty();
        const bool counted = keyed && rows->counts.size() == rows->keys.size() && message.command != ps::Command::Load;
        std::vector<GridColumn> columns = {{keyed ? "key" : "index"}};
        if (counted)
            columns.push_back({"ids"});
        const int first = static_cast<int>(columns.size());
        m_rows->setContent(
            withFieldColumns(columns, columnNames(carriedFields(run, message))),
            keyed ? rows->keys.size() : rows->values.size(), [rows, first, values = m_values](int row, int column) {
                if (column == 0)
                    return GridCell{rows->keys.empty() ? QString::number(row) : QString::number(rows->keys[row])};
                if (column < first)
                    return GridCell{qt(formatCount(rows->counts[row])), GridCell::Look::Plain,
                                    qt(formatCount(rows->counts[row], "id") + " merged into this row")};
                const auto found = values->find(row);
                const bool known = found != values->end() && column - first < std::ssize(found->second);
                return known ? GridCell{qt(formatWeight(found->second[column - first]))} : GridCell{};
            });
    }

    /// A pull's rows are worked out from the pushes before it, so only those on screen are.
    void fetchRows() {
        const std::pair<int, int> wanted = m_rows->rowsOnScreen();
        if (!m_message || wanted.first >= wanted.second || std::exchange(m_fetched, wanted) == wanted)
            return;
        m_fetching.request(
            [this, workspace = m_workspace, id = *m_message, wanted, values = m_values]() -> std::function<void()> {
                Values found;
                for (int row = wanted.first; row < wanted.second; ++row)
                    found[row] = carriedRow(*workspace->ps, id, row);
                return [this, values, found] {
                    values->insert(found.begin(), found.end());
                    if (values == m_values && m_message)
                        showRows();
                };
            });
    }

    void selectKey(int row) {
        const ps::Exchange& message = m_workspace->ps->messages[m_message.value_or(0)];
        if (message.rows->keys.empty())
            return;
        Selection selection = locateMessage(*m_workspace, m_message.value_or(0), document().selection()).selection;
        selection.table = message.table;
        selection.key = message.rows->keys[row];
        document().select(selection);
    }

    SceneCanvas* m_card = new SceneCanvas(document(), "The message's bytes and times");
    Grid* m_rows = new Grid(document(), "Rows of the message");
    MessageTrail m_trail;
    WorkspacePtr m_workspace;
    std::optional<ps::MessageId> m_message;
    std::shared_ptr<Values> m_values;
    std::pair<int, int> m_fetched;
    FollowingTask m_fetching;
};

} // namespace

Panel* makeMessagePanel(Document& document) {
    return new MessagePanel(document);
}

} // namespace shardscope
