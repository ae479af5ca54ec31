// What ties the mesh's cells together: groups, waits and messages.

#include "ui/scene/mesh_grids.h"
#include "ui/scene/mesh_scene.h"

#include <QPainter>

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

/// Beyond these counts, links hide more than they tell.
constexpr std::size_t kMostArrows = 48;
constexpr std::size_t kMostBoldArrows = 8;
constexpr std::size_t kMostProcessesLinked = 256;
constexpr std::size_t kLargestRingShown = 8;

/// Where a line from the middle of `rect` towards `target` comes within a little of the edge.
QPointF exitOf(const QRectF& rect, QPointF target) {
    const QPointF along = target - rect.center();
    const qreal inset = std::min(7.0, rect.height() / 3);
    const qreal share = std::min((rect.width() / 2 - inset) / std::max(std::abs(along.x()), 1e-9),
                                 (rect.height() / 2 - inset) / std::max(std::abs(along.y()), 1e-9));
    return rect.center() + along * std::clamp(share, 0.0, 1.0);
}

/// It bends to the left, so that the way back does not lie on top of it.
QPainterPath curveBetween(const QRectF& from, const QRectF& to) {
    const QPointF along = to.center() - from.center();
    const qreal length = std::hypot(along.x(), along.y());
    const QPointF bend = (from.center() + to.center()) / 2 +
                         QPointF(along.y(), -along.x()) / length *
                             (length > 1.6 * from.width() || std::abs(along.y()) > 1.6 * from.height()
                                  ? std::min(std::max(length * 0.12, from.height() * 0.8), 70.0)
                                  : length * 0.12);
    QPointF start = exitOf(from, bend);
    QPointF end = exitOf(to, bend);
    const bool neighbours = QLineF(start, end).length() < 36;
    if (neighbours && along.x() == 0) { // beside the text, and on the way down clear of the badge
        start.setX(from.center().x() + std::copysign(from.width() / 2 - std::min(7.0, from.width() / 4), -along.y()));
        end.setX(start.x());
    }
    QPainterPath path(start);
    path.quadTo(neighbours ? (start + end) / 2 : bend, end);
    return path;
}

/// From edge to edge over an empty column. The way back runs a little lower.
QPainterPath lineAcross(const QRectF& from, const QRectF& to) {
    const bool rightwards = from.left() < to.left();
    const qreal shift = from.height() / (rightwards ? -7 : 7);
    QPainterPath path({rightwards ? from.right() : from.left(), from.center().y() + shift});
    path.lineTo(rightwards ? to.left() : to.right(), to.center().y() + shift);
    return path;
}

class LinkPainter {
public:
    LinkPainter(QPainter& painter, const ViewState& state, const RecordingSummary& summary, const MeshLayout& layout,
                const Theme& theme)
        : m_painter(painter), m_state(state), m_summary(summary), m_recording(summary.recording()), m_layout(layout),
          m_theme(theme) {}

    void paintCalls() {
        const std::set<CallId> current = currentCalls();
        std::set<GroupId> outlined;
        if (m_state.selection.call) {
            outlined.insert(m_recording.calls[*m_state.selection.call].group);
            outline(m_recording.groups[*outlined.begin()], m_theme.accent);
        }
        for (const CallId id : current) {
            const Call& call = m_recording.calls[id];
            const std::vector<ProcessId>& group = m_recording.groups[call.group];
            if (!isPointToPoint(call.kind) && outlined.insert(call.group).second)
                outline(group, m_theme.communication);
            if (m_state.cursor <= call.transferStart)
                continue;
            const double done = progress(call.transferStart, call.end);
            if (isPointToPoint(call.kind) && group.size() == 2) {
                message(group[0], group[1], done, true);
            } else if (group.size() <= kLargestRingShown && done < 1 && m_layout.cellSize.height() >= 26) {
                for (std::size_t member = 0; member < group.size(); ++member) {
                    const ProcessId from =
                        call.kind == CommKind::Broadcast && call.root >= 0 ? call.root : group[member];
                    const ProcessId next = group[(member + 1) % group.size()];
                    message(from, call.kind == CommKind::Reduce && call.root >= 0 ? call.root : next, done, false);
                }
            }
        }
        paintFlows();
    }

    /// From each rank that is stuck to those that never came to its call.
    void paintWaits(const MeshLooks& looks) {
        std::set<std::pair<int, int>> toCulprits;
        std::set<std::pair<int, int>> all;
        for (const Stall& stall : m_recording.stalls) {
            std::vector<ProcessId> came;
            std::set<int> waiting;
            for (const Attempt& attempt : stall.attempts) {
                came.push_back(attempt.process);
                if (looks.stuck(attempt.process) && waiting.size() <= kMostArrows)
                    waiting.insert(m_layout.cellOf[attempt.process]);
            }
            if (waiting.empty())
                continue;
            std::ranges::sort(came);
            for (const ProcessId member : m_recording.groups[m_recording.calls[stall.call].group]) {
                if (std::ranges::binary_search(came, member))
                    continue;
                for (const int from : waiting) {
                    if (all.size() <= kMostArrows)
                        all.emplace(from, m_layout.cellOf[member]);
                    if (m_recording.processes[member].culprit && toCulprits.size() < kMostArrows)
                        toCulprits.emplace(from, m_layout.cellOf[member]);
                }
            }
        }
        // Many arrows would strike out the cells' text, so only those of the selected rank are then drawn in full.
        const std::set<std::pair<int, int>>& shown = all.size() <= kMostArrows ? all : toCulprits;
        const int selected = m_state.selection.process ? m_layout.cellOf[*m_state.selection.process] : -1;
        QColor faint = m_theme.text;
        faint.setAlpha(105);
        for (const auto& [from, to] : shown) {
            if (from == to)
                continue;
            if (shown.size() <= kMostBoldArrows || from == selected || to == selected)
                arrow(pathBetween(from, to), m_theme.text, 1.5);
            else
                drawArrow(m_painter, pathBetween(from, to), faint, 1);
        }
    }

private:
    /// Many arrows across the cells would strike out their text, so then only the selected process's are drawn.
    void paintFlows() {
        std::vector<Flow> flying;
        for (const Flow& flow : m_summary.flowsNear(m_state.cursor, m_state.cursor))
            if (flow.from >= 0 && flow.to >= 0 && flow.sent < m_state.cursor && m_state.cursor <= flow.arrived)
                flying.push_back(flow);
        const bool crowded = flying.size() > kMostBoldArrows && m_layout.cells.size() > 2 * kMostBoldArrows;
        const ProcessId selected = m_state.selection.process.value_or(0);
        for (const Flow& flow : flying) {
            const ProcessId from = m_recording.lanes[flow.from].process, to = m_recording.lanes[flow.to].process;
            if (!crowded || from == selected || to == selected)
                message(from, to, progress(flow.sent, flow.arrived), true);
        }
    }

    QPainterPath pathBetween(int fromCell, int toCell) const {
        const MeshCell& from = m_layout.cells[fromCell];
        const MeshCell& to = m_layout.cells[toCell];
        const bool facing = mesh_grids::hasServers(m_recording) && from.block == to.block &&
                            std::abs(from.rect.left() - to.rect.left()) >= 2 * from.rect.width();
        return facing ? lineAcross(from.rect, to.rect) : curveBetween(from.rect, to.rect);
    }

    double progress(Moment start, Moment end) const {
        return std::clamp(static_cast<double>(m_state.cursor - start) /
                              static_cast<double>(std::max<Nanos>(end - start, 1)),
                          0.0, 1.0);
    }

    /// Of every process if they are few, else of the selected one.
    std::set<CallId> currentCalls() const {
        std::set<CallId> calls;
        const bool few = m_recording.processes.size() <= kMostProcessesLinked;
        const ProcessId first = few ? 0 : m_state.selection.process.value_or(0);
        const ProcessId last =
            few ? static_cast<ProcessId>(m_recording.processes.size()) : first + (m_state.selection.process ? 1 : 0);
        for (ProcessId process = first; process < last; ++process)
            for (const LaneId lane : m_recording.processes[process].lanes)
                for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth)
                    if (const auto span = spanAt(m_recording, lane, depth, m_state.cursor);
                        span && span->call && !span->open)
                        calls.insert(*span->call);
        return calls;
    }

    /// One line around the members in each table if they lie side by side there, else one around each.
    void outline(const std::vector<ProcessId>& group, const QColor& color) {
        std::map<int, std::set<int>> byBlock;
        for (const ProcessId member : group)
            byBlock[m_layout.cells[m_layout.cellOf[member]].block].insert(m_layout.cellOf[member]);
        const qreal out = m_layout.gap >= 8 ? 3.5 : m_layout.gap >= 4 ? 2 : 1.5;
        const auto around = [&](const QRect& rect) {
            drawBox(m_painter, QRectF(rect).adjusted(-out, -out, out, out), Qt::NoBrush, color,
                    m_layout.gap >= 4 ? 4 + out : 1, m_layout.gap >= 4 ? 2 : 1.5);
        };
        const QSize pitch = m_layout.cellSize + QSize(m_layout.gap, m_layout.gap);
        for (const auto& [block, cells] : byBlock) {
            QRect bounds;
            for (const int cell : cells)
                bounds |= m_layout.cells[cell].rect;
            const int covered =
                (bounds.width() + m_layout.gap) / pitch.width() * ((bounds.height() + m_layout.gap) / pitch.height());
            if (covered == std::ssize(cells))
                around(bounds);
            else if (cells.size() <= kMostProcessesLinked)
                for (const int cell : cells)
                    around(m_layout.cells[cell].rect);
        }
    }

    void arrow(const QPainterPath& path, const QColor& color, qreal width) {
        QColor halo = m_theme.canvas;
        halo.setAlpha(190);
        m_painter.strokePath(path, QPen(halo, width + 2.5, Qt::SolidLine, Qt::RoundCap));
        drawArrow(m_painter, path, color, width);
    }

    void message(ProcessId sender, ProcessId receiver, double done, bool withArrow) {
        const int from = m_layout.cellOf[sender];
        const int to = m_layout.cellOf[receiver];
        if (from == to || m_messages.size() >= 2 * kMostArrows || !m_messages.emplace(from, to).second)
            return;
        const QPainterPath path = pathBetween(from, to);
        if (withArrow)
            arrow(path, m_theme.dimText, 1.1);
        const qreal radius = m_layout.cellSize.height() >= 30 ? 4.5 : 3;
        if (done < 1)
            drawBox(m_painter, {path.pointAtPercent(done) - QPointF(radius, radius), QSizeF(2 * radius, 2 * radius)},
                    m_theme.communication, m_theme.text, radius);
    }

    QPainter& m_painter;
    const ViewState& m_state;
    const RecordingSummary& m_summary;
    const Recording& m_recording;
    const MeshLayout& m_layout;
    const Theme& m_theme;
    std::set<std::pair<int, int>> m_messages;
};

} // namespace

void paintMeshLinks(QPainter& painter, const ViewState& state, const RecordingSummary& summary,
                    const MeshLayout& layout, const MeshLooks& looks, const Theme& theme) {
    LinkPainter links(painter, state, summary, layout, theme);
    if (!looks.showsShards())
        links.paintCalls();
    links.paintWaits(looks);
}

} // namespace shardscope
