#include "base/units.h"
#include "ui/scene/tables_parts.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kFlowNodeHeight = 38, kFlowNodeRoom = 34;

/// Whether `moment` is at or after `from` and before `to`, either of which may never come.
bool isBetween(Moment from, Moment moment, Moment to) {
    return from != kNever && from <= moment && (to == kNever || moment < to);
}

QString verbOf(ps::Command command) {
    return ps::isPull(command) ? "pull" : ps::isPush(command) ? "push" : qt(ps::nameOf(command));
}

/// Trainers above, servers below, and the messages on the links between them.
class FlowDiagram {
public:
    FlowDiagram(const TablesCanvas& canvas, const QRectF& box)
        : m_canvas(canvas), m_painter(canvas.painter), m_theme(canvas.theme), m_load(canvas.load()),
          m_report(canvas.workspace().ps.get()), m_cursor(canvas.picture.state.cursor), m_box(box),
          m_workers(m_load.workers, static_cast<int>(box.width() / kFlowNodeRoom)),
          m_servers(m_load.servers, static_cast<int>(box.width() / kFlowNodeRoom)), m_queued(m_servers.count()),
          m_serving(m_servers.count()), m_awaited(m_workers.count()) {
        for (ps::MessageId id = 0; m_report != nullptr && id < m_report->messages.size(); ++id) {
            const ps::Exchange& message = m_report->messages[id];
            if (message.worker < 0)
                continue;
            if (message.sent > m_cursor)
                break;
            if (!isBetween(message.sent, m_cursor, message.replied))
                continue;
            ++m_awaited[m_workers.of(message.worker)];
            if (isBetween(message.arrived, m_cursor, message.serving))
                m_queued[m_servers.of(message.server)].push_back(id);
            else if (isBetween(message.serving, m_cursor, message.served))
                m_serving[m_servers.of(message.server)].push_back(id);
            else
                m_flying.push_back(id);
        }
    }

    void draw() {
        std::size_t queued = 0;
        for (const auto& queue : m_queued)
            queued += queue.size();
        m_box = m_report != nullptr
                    ? m_canvas.heading(m_box, "Messages",
                                       QString("%1 on the wire, %2 queued").arg(m_flying.size()).arg(queued))
                    : m_canvas.heading(m_box, "Links", "a line's width is its bytes");
        if (m_report != nullptr) {
            drawKey({m_box.left(), m_box.bottom() - 16, m_box.width(), 16});
            m_box.adjust(0, 0, 0, -22);
        }
        drawLinks();
        for (int bin = 0; bin < m_workers.count(); ++bin)
            drawWorker(bin);
        for (int bin = 0; bin < m_servers.count(); ++bin)
            drawServer(bin);
        constexpr std::size_t kMostDrawn = 600;
        for (std::size_t at = 0; at < m_flying.size(); at += 1 + m_flying.size() / kMostDrawn)
            drawFlying(m_flying[at]);
        if (m_canvas.picture.message)
            drawCurrent(*m_canvas.picture.message);
    }

private:
    QRectF node(const TablesBins& bins, int bin, qreal top) const {
        const qreal room = std::min(m_box.width() / bins.count(), 190.0), width = std::min(room - 5, 128.0);
        const qreal middle = m_box.center().x() + room * (bin - (bins.count() - 1) / 2.0);
        return {std::round(middle - width / 2), top, std::round(width), kFlowNodeHeight};
    }
    QRectF workerNode(int bin) const { return node(m_workers, bin, m_box.top()); }
    QRectF serverNode(int bin) const { return node(m_servers, bin, m_box.bottom() - kFlowNodeHeight); }

    /// Links leave a node spread over its edge, so that they can be told apart.
    QLineF link(int worker, int server) const {
        const auto along = [](const QRectF& box, int index, int count) {
            return box.center().x() + box.width() * 0.6 * ((index + 0.5) / count - 0.5);
        };
        const QRectF from = workerNode(worker), to = serverNode(server);
        return {along(from, server, m_servers.count()), from.bottom(), along(to, worker, m_workers.count()),
                to.top() - (m_report != nullptr ? 13 : 0)};
    }
    QLineF linkOf(const ps::Exchange& message) const {
        return link(m_workers.of(message.worker), m_servers.of(message.server));
    }
    QColor colorOf(ps::Command command) const {
        return ps::isPull(command)   ? m_canvas.pullColor()
               : ps::isPush(command) ? m_canvas.pushColor()
                                     : m_theme.waiting;
    }

    /// A pull is a circle, a push a square and any other command a diamond.
    void drawMarker(QPointF at, ps::Command command, bool hollow, qreal radius) const {
        const QColor color = colorOf(command);
        drawPlotMarker(m_painter, at,
                       ps::isPull(command)   ? 0
                       : ps::isPush(command) ? 1
                                             : 3,
                       hollow ? m_theme.canvas : color, hollow ? color : m_theme.canvas, radius);
    }

    void noteMessage(ps::MessageId id, const QRectF& bounds) const {
        if (m_canvas.hits == nullptr)
            return;
        const ps::Exchange& message = m_report->messages[id];
        m_canvas.hits->push_back(
            {locateMessage(m_canvas.workspace(), id, m_canvas.picture.state.selection).selection,
             qt(describeMessage(m_canvas.workspace(), message) + "\n" + formatBytes(message.request.total()) +
                " there, " + formatBytes(message.reply.total()) + " back"),
             bounds});
    }

    void drawKey(QRectF line) const {
        const auto item = [&](ps::Command command, bool hollow, const QString& text) {
            drawMarker({line.left() + 5, line.center().y()}, command, hollow, 4);
            line.adjust(14, 0, 0, 0);
            m_canvas.small(line, text, m_theme.dimText);
            line.adjust(textWidth(text, Theme::font(11)) + 12, 0, 0, 0);
        };
        item(ps::Command::PullSparse, false, "pull");
        item(ps::Command::PushSparse, false, "push");
        item(ps::Command::Barrier, false, "other");
        item(ps::Command::PullSparse, true, "hollow: reply");
        m_canvas.small(line, "line width: bytes so far", m_theme.dimText);
    }

    void drawLinks() const {
        std::vector<Bytes> bytes = binnedBytes(m_load, m_load.pulled, m_workers, m_servers);
        std::ranges::transform(bytes, binnedBytes(m_load, m_load.pushed, m_workers, m_servers), bytes.begin(),
                               std::plus());
        const auto most = static_cast<double>(std::max<Bytes>(1, *std::ranges::max_element(bytes)));
        const qreal widest = bytes.size() <= 16 ? 5 : bytes.size() <= 64 ? 2.5 : 1;
        const std::optional<ProcessId> chosen = m_canvas.picture.state.selection.process;
        for (int worker = 0; worker < m_workers.count(); ++worker)
            for (int server = 0; server < m_servers.count(); ++server) {
                const double share = static_cast<double>(bytes[worker * m_servers.count() + server]) / most;
                const bool picked =
                    chosen && (*chosen < m_load.workers ? m_workers.of(*chosen) == worker
                                                        : m_servers.of(*chosen - m_load.workers) == server);
                QColor color = picked ? m_theme.accent : m_theme.waiting;
                color.setAlphaF(static_cast<float>((bytes.size() > 64 && !picked ? 0.08 : 0.16) + 0.2 * share));
                m_painter.setPen(QPen(color, std::max(0.75, widest * share), share > 0 ? Qt::SolidLine : Qt::DotLine));
                m_painter.drawLine(link(worker, server));
            }
    }

    void drawNode(const QRectF& box, const QString& name, const QString& shortName, const QStringList& states,
                  const QColor& hue, bool picked) const {
        drawBox(m_painter, box, m_theme.tint(hue, 0.14), picked ? m_theme.accent : m_theme.tint(hue, 0.6), 6,
                picked ? 2 : 1);
        const QFont font = Theme::font(box.width() < 44 ? 10 : 12, QFont::DemiBold);
        const QRectF inner = box.adjusted(2, 4, -2, -4);
        const auto state = std::ranges::find_if(
            states, [&](const QString& text) { return textWidth(text, Theme::font(11)) <= inner.width(); });
        drawLabel(m_painter, state == states.end() ? inner : inner.adjusted(0, 0, 0, -14),
                  textWidth(name, font) <= inner.width() ? name : shortName, font, m_theme.text, Qt::AlignCenter);
        if (state != states.end())
            m_canvas.small(inner.adjusted(0, 16, 0, 0), *state, m_theme.dimText, Qt::AlignCenter);
    }

    /// "failed" or "stuck", once the cursor has reached that.
    QString troubleOf(ProcessId process) const {
        if (m_report == nullptr || m_cursor < m_canvas.workspace().recording->processes[process].endedAt)
            return {};
        const ProcessEnd end = m_canvas.workspace().recording->processes[process].end;
        return end == ProcessEnd::Failed ? "failed" : end == ProcessEnd::Waiting ? "stuck" : "";
    }

    void drawWorker(int bin) const {
        const int first = m_workers.first(bin);
        const bool alone = m_workers.each == 1;
        Bytes bytes = 0;
        for (std::size_t cell = m_load.cell(first, 0); cell < m_load.cell(m_workers.end(bin), 0); ++cell)
            bytes += m_load.pulled[cell] + m_load.pushed[cell];
        const QString trouble = alone ? troubleOf(first) : QString();
        QStringList states = {qt(formatBytes(bytes))};
        if (m_report != nullptr && alone) {
            const Process& process = m_canvas.workspace().recording->processes[first];
            const auto next = std::ranges::upper_bound(process.steps, m_cursor, {}, &Phase::start);
            const int step = next == process.steps.begin() ? -1 : std::prev(next)->step;
            const QString place = !trouble.isEmpty()            ? trouble
                                  : m_cursor >= process.endedAt ? "finished"
                                  : step < 0                    ? "startup"
                                                                : QString("step %1").arg(step + 1);
            states =
                QStringList{m_awaited[bin] > 0 ? QString("%1 · %2 open").arg(place).arg(m_awaited[bin]) : place, place};
        }
        const QString name = alone ? qt(nameOfWorker(m_canvas.workspace(), first)) : "trainers " + m_workers.label(bin);
        const std::optional<ProcessId> chosen = m_canvas.picture.state.selection.process;
        drawNode(workerNode(bin), name, "t" + QString::number(first) + (alone ? "" : "+"), states,
                 trouble.isEmpty() ? m_theme.compute : m_theme.failure,
                 chosen && *chosen < m_load.workers && m_workers.of(*chosen) == bin);
        if (m_canvas.hits != nullptr)
            m_canvas.hits->push_back(
                {m_canvas.picking(first),
                 name + "\n" + qt(formatBytes(bytes)) + " pulled and pushed" +
                     (m_report != nullptr ? "\n" + qt(formatCount(m_awaited[bin], "request")) + " not yet answered"
                                          : ""),
                 workerNode(bin)});
    }

    void drawServer(int bin) const {
        const int first = m_servers.first(bin);
        const bool alone = m_servers.each == 1;
        std::int64_t rows = 0;
        for (int server = first; server < m_servers.end(bin); ++server)
            rows += m_load.byServer[server].rows;
        const QString trouble = alone ? troubleOf(m_load.workers + first) : QString();
        const QString held = qt(formatCount(rows, "row"));
        QStringList states = {held, qt(formatCount(rows))};
        if (!trouble.isEmpty())
            states = QStringList{trouble};
        const QRectF box = serverNode(bin);
        const std::optional<ProcessId> chosen = m_canvas.picture.state.selection.process;
        drawNode(box, (alone ? "server " : "servers ") + m_servers.label(bin),
                 "s" + QString::number(first) + (alone ? "" : "+"), states,
                 !trouble.isEmpty() ? m_theme.failure
                 : rows > 0         ? m_theme.sparse
                                    : m_theme.waiting,
                 chosen && *chosen >= m_load.workers && m_servers.of(*chosen - m_load.workers) == bin);
        if (m_canvas.hits != nullptr)
            m_canvas.hits->push_back(
                {m_canvas.picking(m_load.workers + first), serverTooltip(m_load, m_servers, bin), box});
        if (m_report == nullptr)
            return;

        // Its queue lies on top of it: what is being served at the left, and then what waits.
        const QRectF tray(box.left(), box.top() - 13, box.width(), 12);
        drawBox(m_painter, tray, m_theme.surface, m_theme.grid, 3);
        std::vector<ps::MessageId> lined = m_serving[bin];
        lined.insert(lined.end(), m_queued[bin].begin(), m_queued[bin].end());
        const auto room = static_cast<std::size_t>((tray.width() - 4) / 10);
        const std::size_t shown = lined.size() <= room ? lined.size() : room - std::min<std::size_t>(room, 3);
        for (std::size_t at = 0; at < shown; ++at) {
            const QPointF centre(tray.left() + 7 + 10 * static_cast<qreal>(at), tray.center().y());
            drawMarker(centre, m_report->messages[lined[at]].command, false, 3.6);
            noteMessage(lined[at], {centre - QPointF(5, 6), QSizeF(10, 12)});
        }
        if (shown < lined.size() || lined.empty())
            drawLabel(m_painter, tray.adjusted(3, 0, -3, 0),
                      lined.empty() ? (tray.width() >= 70 ? "empty queue" : "")
                                    : QString("+%1").arg(lined.size() - shown),
                      Theme::font(9), lined.empty() ? m_theme.dimText : m_theme.text,
                      lined.empty() ? Qt::AlignCenter : Qt::AlignRight);
    }

    void drawFlying(ps::MessageId id) const {
        const ps::Exchange& message = m_report->messages[id];
        const bool reply = message.served != kNever && m_cursor >= message.served;
        const Moment from = reply ? message.served : message.sent, to = reply ? message.replied : message.arrived;
        const double gone = to == kNever ? 0.5 : static_cast<double>(m_cursor - from) / static_cast<double>(to - from);
        const QLineF line = linkOf(message);
        const QPointF at = line.pointAt(0.07 + 0.86 * (reply ? 1 - gone : gone));
        if (to == kNever) { // lost
            m_painter.setPen(QPen(m_theme.failure, 2));
            m_painter.drawLine(at + QPointF(-4, -4), at + QPointF(4, 4));
            m_painter.drawLine(at + QPointF(-4, 4), at + QPointF(4, -4));
        } else {
            const QPointF ahead = (line.p2() - line.p1()) / line.length() * (reply ? -12 : 12);
            if (m_flying.size() <= 60)
                drawArrowHead(m_painter, at, at + ahead, colorOf(message.command), 5);
            drawMarker(at, message.command, reply, m_flying.size() <= 60 ? 4.5 : 3);
        }
        noteMessage(id, {at - QPointF(7, 7), QSizeF(14, 14)});
    }

    /// An arrow the way that its weights or gradients go.
    void drawCurrent(ps::MessageId id) const {
        const ps::Exchange& message = m_report->messages[id];
        const QLineF line = linkOf(message);
        const bool pull = ps::isPull(message.command);
        drawArrow(m_painter, pull ? line.p2() : line.p1(), pull ? line.p1() : line.p2(), m_theme.cursor, 2);
        const QString text = verbOf(message.command) + " " +
                             qt((message.keys > 0 ? formatCount(message.keys, "row") + " · " : "") +
                                formatBytes(message.request.total() + message.reply.total()));
        const qreal width = chipWidth(text);
        const QRectF chip(
            std::clamp(line.center().x() - width / 2, m_box.left(), std::max(m_box.left(), m_box.right() - width)),
            line.center().y() - 10, width, 20);
        drawBox(m_painter, chip, m_theme.tint(m_theme.cursor, 0.1), m_theme.cursor, 5);
        drawLabel(m_painter, chip, text, Theme::font(11, QFont::Medium), m_theme.text, Qt::AlignCenter);
        noteMessage(id, chip);
    }

    const TablesCanvas& m_canvas;
    QPainter& m_painter;
    const Theme& m_theme;
    const ps::Load& m_load;
    const PsReport* m_report;
    Moment m_cursor;
    QRectF m_box;
    TablesBins m_workers;
    TablesBins m_servers;
    std::vector<ps::MessageId> m_flying;
    /// By bin.
    std::vector<std::vector<ps::MessageId>> m_queued;
    std::vector<std::vector<ps::MessageId>> m_serving;
    std::vector<int> m_awaited;
};

} // namespace

void drawTablesFlow(const TablesCanvas& canvas, const QRectF& box) {
    FlowDiagram(canvas, box).draw();
}

} // namespace shardscope
