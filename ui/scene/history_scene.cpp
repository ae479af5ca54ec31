#include "ui/scene/history_scene.h"

#include "analysis/divergence.h"
#include "base/text.h"
#include "base/units.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kCardWidth = 178, kCardHeight = 71, kCardGap = 10, kCardRowGap = 30;
constexpr qreal kHistoryMargin = 12, kLaneHeader = 28, kLanePadding = 9;

bool crossesProcesses(Making::Kind kind) {
    return kind == Making::Kind::Message || kind == Making::Kind::Gather || kind == Making::Kind::Reduce;
}

QColor colorOfNode(const HistoryNode& node, const Theme& theme) {
    if (node.table)
        return theme.sparse;
    if (crossesProcesses(node.kind))
        return theme.communication;
    return node.kind == Making::Kind::Compute ? theme.compute
           : node.kind == Making::Kind::Given ? theme.waiting
                                              : theme.memory;
}

bool isBad(const HistoryNode& node) {
    return node.expected || (node.value && !std::isfinite(*node.value));
}

std::string quotedForDot(std::string_view text) {
    std::string quoted;
    for (const char c : text)
        quoted += c == '"' || c == '\\' ? std::string{'\\', c} : c == '\n' ? "\\n" : std::string(1, c);
    return '"' + quoted + '"';
}

} // namespace

HistoryScene::HistoryScene(ElementHistory history, bool titled)
    : m_history(std::move(history)), m_titled(titled), m_cards(m_history.nodes().size()) {
    const std::vector<HistoryNode>& nodes = m_history.nodes();
    // Within a lane each card stands over the middle of its sources, as in a tidy tree.
    std::map<ProcessId, std::vector<double>> nextFree;
    std::vector<double> column(nodes.size());
    std::vector<int> row(nodes.size());
    const std::function<void(int, double)> place = [&](int index, double wanted) {
        const HistoryNode& node = nodes[index];
        row[index] = node.parent < 0 ? 0 : row[node.parent] + 1;
        std::vector<double>& free = nextFree[node.held.process];
        free.resize(std::max<std::size_t>(free.size(), row[index] + 1));
        wanted = std::max(wanted, free[row[index]]);
        std::vector<int> own;
        std::ranges::copy_if(node.sources, std::back_inserter(own),
                             [&](int source) { return nodes[source].held.process == node.held.process; });
        for (const int source : node.sources)
            place(source, nodes[source].held.process == node.held.process
                              ? wanted - static_cast<double>(own.size() - 1) / 2
                              : 0);
        column[index] = own.empty() ? wanted : std::max(wanted, (column[own.front()] + column[own.back()]) / 2);
        nextFree[node.held.process][row[index]] = column[index] + 1;
    };
    place(0, 0);

    const qreal top = kHistoryMargin + (titled ? kTitleHeight + 4 : 0);
    const qreal height = kLaneHeader + (std::ranges::max(row) + 1) * (kCardHeight + kCardRowGap) - 6;
    qreal left = kHistoryMargin;
    // In the order in which the history reaches them, so that a trainer stands beside its server.
    for (const HistoryNode& reached : nodes) {
        const ProcessId process = reached.held.process;
        if (std::ranges::count(m_lanes, process, &ProcessLane::process) > 0)
            continue;
        const std::vector<double>& free = nextFree[process];
        const qreal width = std::ranges::max(free) * (kCardWidth + kCardGap) - kCardGap + 2 * kLanePadding;
        m_lanes.push_back({process, {left, top, width, height}});
        for (std::size_t i = 0; i < nodes.size(); ++i)
            if (nodes[i].held.process == process)
                m_cards[i] = {left + kLanePadding + column[i] * (kCardWidth + kCardGap),
                              top + kLaneHeader + row[i] * (kCardHeight + kCardRowGap), kCardWidth, kCardHeight};
        left += width + kCardGap;
    }
    const qreal width = std::max(left - kCardGap - kHistoryMargin, titled ? 420.0 : 0.0);
    const qreal spare = (width - (left - kCardGap - kHistoryMargin)) / 2;
    for (ProcessLane& lane : m_lanes)
        lane.box.translate(spare, 0);
    for (QRectF& card : m_cards)
        card.translate(spare, 0);
    m_legend = {kHistoryMargin, top + height + 8, width, legendHeight(legend(Theme::light()), width)};
    m_size = {width + 2 * kHistoryMargin, m_legend.bottom() + kHistoryMargin};
}

QRectF HistoryScene::handleOf(int node) const {
    return {m_cards[node].center().x() - 34, m_cards[node].bottom() + 3, 68, 17};
}

int HistoryScene::nodeAt(QPointF point) const {
    for (int node = 0; node < std::ssize(m_cards); ++node)
        if (m_cards[node].contains(point) || (m_history.nodes()[node].folded && handleOf(node).contains(point)))
            return node;
    return -1;
}

std::vector<LegendItem> HistoryScene::legend(const Theme& theme) const {
    std::vector<LegendItem> items;
    const auto add = [&](const QString& label, const QColor& color, const auto& has) {
        if (std::ranges::any_of(m_history.nodes(), has))
            items.push_back({label, theme.tint(color), color});
    };
    using Kind = Making::Kind;
    add("computed", theme.compute, [](const HistoryNode& n) { return !n.table && n.kind == Kind::Compute; });
    add("copied or moved", theme.memory,
        [](const HistoryNode& n) { return n.kind == Kind::Copy || n.kind == Kind::Move; });
    add("between ranks", theme.communication,
        [](const HistoryNode& n) { return !n.table && crossesProcesses(n.kind); });
    add("table", theme.sparse, [](const HistoryNode& n) { return n.table.has_value(); });
    add("given", theme.waiting, [](const HistoryNode& n) { return !n.table && n.kind == Kind::Given; });
    add("wrong", theme.failure, isBad);
    return items;
}

void HistoryScene::paintLink(QPainter& painter, int index, const Theme& theme) const {
    const HistoryNode& node = m_history.nodes()[index];
    const HistoryNode& parent = m_history.nodes()[node.parent];
    const QRectF &from = m_cards[index], &to = m_cards[node.parent];
    std::vector<int> order = parent.sources;
    std::ranges::sort(order, {}, [&](int source) { return m_cards[source].x(); });
    const auto count = static_cast<qreal>(order.size());
    const qreal spread = (static_cast<qreal>(std::ranges::find(order, index) - order.begin()) - (count - 1) / 2) *
                         std::min(26.0, 140 / count);
    const QPointF start(from.center().x(), from.top()), tip(to.center().x() + spread, to.bottom() + 1);
    // Up, across in the gap between the rows, and up again, so that no line crosses a card.
    const qreal level = start.y() - 11 - std::min(std::abs(spread) / 12, 6.0);
    const qreal bend = std::clamp((tip.x() - start.x()) / 2, -8.0, 8.0);
    QPainterPath path(start);
    path.lineTo(start.x(), level + std::abs(bend));
    path.quadTo(start.x(), level, start.x() + bend, level);
    path.lineTo(tip.x() - bend, level);
    path.quadTo(tip.x(), level, tip.x(), level - std::abs(bend) / 2);
    path.lineTo(tip);
    const bool travels = node.held.process != parent.held.process;
    drawArrow(painter, path, travels ? (parent.table ? theme.sparse : theme.communication) : theme.dimText,
              travels ? 2 : 1.25);
}

void HistoryScene::paintCard(QPainter& painter, int index, const Theme& theme) const {
    const HistoryNode& node = m_history.nodes()[index];
    const QRectF& card = m_cards[index];
    const QColor color = colorOfNode(node, theme);
    if (index == m_current)
        drawBox(painter, card.adjusted(-3, -3, 3, 3), Qt::NoBrush, theme.accent, 8, 2);
    drawBox(painter, card, theme.tint(color, 0.2), {}, 6);
    drawBox(painter, card.adjusted(0, 0, 0, -34), theme.surface, {}, 6);
    painter.fillRect(QRectF(card.left(), card.top() + 28, card.width(), 9), theme.surface);
    drawBox(painter, card, Qt::NoBrush, isBad(node) ? theme.failure : color, 6, isBad(node) ? 2 : 1);

    const auto line = [&](qreal y, qreal height) {
        return QRectF(card.left() + 8, card.top() + y, card.width() - 16, height);
    };
    drawLabel(painter, line(3, 15), qt(node.name), Theme::monoFont(11), theme.text, Qt::AlignLeft | Qt::AlignVCenter,
              Qt::ElideMiddle);
    const qreal used = drawLabel(painter, line(17, 19), qt(node.valueText()), Theme::font(14, QFont::DemiBold),
                                 isBad(node) ? theme.failure : theme.text);
    const std::string aside =
        node.expected ? "not " + formatReal(*node.expected) : node.among.substr(0, node.among.find(" in "));
    drawLabel(painter, line(19, 16).adjusted(used + 6, 0, 0, 0), qt(aside), Theme::font(10),
              node.expected ? theme.failure : theme.dimText, Qt::AlignRight | Qt::AlignVCenter);
    const qreal time = drawLabel(painter, line(39, 15), qt(formatTime(node.held.written)), Theme::font(10),
                                 theme.dimText, Qt::AlignRight | Qt::AlignVCenter);
    drawLabel(painter, line(39, 15).adjusted(0, 0, -time - 6, 0), qt(node.op.empty() ? node.verb() : node.op),
              Theme::font(11, QFont::DemiBold), theme.text);
    const std::string how = node.unlisted > 0 ? fmt::format("{}; {} not shown", node.how, node.unlisted) : node.how;
    drawLabel(painter, line(53, 14), qt(how), Theme::font(10), theme.dimText);
    if (node.folded) {
        drawBox(painter, handleOf(index), theme.surface, theme.border, 8);
        drawLabel(painter, handleOf(index), "+ earlier", Theme::font(10), theme.accent, Qt::AlignCenter);
    }
}

void HistoryScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    const Recording& recording = *m_history.workspace().recording;
    const HistoryNode& root = m_history.nodes().front();
    painter.setRenderHint(QPainter::Antialiasing);
    if (m_titled)
        drawTitle(painter, {kHistoryMargin, kHistoryMargin, m_legend.width(), kTitleHeight},
                  qt("History of " + root.name),
                  qt(fmt::format("On {} at {}. Each card is made from those below it.",
                                 recording.processes[root.held.process].name, formatTime(root.held.written))),
                  theme);
    for (const ProcessLane& lane : m_lanes) {
        drawBox(painter, lane.box, theme.tint(theme.dimText, 0.06), theme.grid, 8);
        drawBox(painter, {lane.box.left() + kLanePadding, lane.box.top() + 10, 9, 9}, Theme::shardColor(lane.process),
                {}, 2);
        drawLabel(painter, {lane.box.left() + kLanePadding + 15, lane.box.top() + 5, lane.box.width() - 30, 18},
                  qt(recording.processes[lane.process].name), Theme::font(12, QFont::DemiBold), theme.text);
    }
    for (int node = 1; node < std::ssize(m_cards); ++node)
        paintLink(painter, node, theme);
    for (int node = 0; node < std::ssize(m_cards); ++node)
        if (visible.intersects(m_cards[node].adjusted(-4, -4, 4, kCardRowGap)))
            paintCard(painter, node, theme);
    drawLegend(painter, m_legend, legend(theme), theme);
}

std::optional<Hit> HistoryScene::hitAt(QPointF point) const {
    const int index = nodeAt(point);
    if (index < 0)
        return std::nullopt;
    const HistoryNode& node = m_history.nodes()[index];
    std::string text = fmt::format("{} = {}\n{} on {} at {}\n{}{}", node.name, node.valueText(), node.verb(),
                                   m_history.workspace().recording->processes[node.held.process].name,
                                   formatTime(node.held.written), node.op.empty() ? "" : node.op + ": ", node.how);
    for (const std::string& more :
         {node.among.empty() ? "" : "It stands for what was read: the " + node.among, node.note})
        text += more.empty() ? "" : "\n" + more;
    return Hit{m_history.locate(index).selection, qt(text), m_cards[index]};
}

std::optional<std::string> HistoryScene::dot() const {
    std::string text = "digraph history {\n  rankdir=BT;\n  node [shape=box];\n";
    for (int index = 0; index < std::ssize(m_cards); ++index) {
        const HistoryNode& node = m_history.nodes()[index];
        text +=
            fmt::format("  n{} [label={}];\n", index,
                        quotedForDot(fmt::format("{} = {}\n{} on {}", node.name, node.valueText(),
                                                 node.op.empty() ? node.verb() : node.op,
                                                 m_history.workspace().recording->processes[node.held.process].name)));
        if (node.parent >= 0)
            text += fmt::format("  n{} -> n{};\n", index, node.parent);
    }
    return text + "}\n";
}

Result<ElementHistory> historyFor(const ViewState& state, bool orWrong, int computations) {
    const Workspace& workspace = *state.workspace;
    const Selection& selection = state.selection;
    if (!workspace.recording || !workspace.recording->values || workspace.recording->processes.empty())
        return fail("only a simulated run has numbers to follow");
    const Recording& recording = *workspace.recording;
    const Divergence* wrong = workspace.divergence.get();
    ProcessId process = selection.process.value_or(0);
    // An op that only read the wrong value may have written over it since.
    if (wrong != nullptr &&
        (selection.variable.empty() ? orWrong
                                    : selection.variable == wrong->value.variable && process == wrong->value.process &&
                                          state.cursor == wrong->place.moment))
        return ElementHistory::of(state.workspace, wrong->value.process, wrong->value.variable, selection.element,
                                  wrong->value.written, computations);
    if (!selection.variable.empty()) {
        for (ProcessId other = 0;
             !heldAt(recording, process, selection.variable, state.cursor) && other < std::ssize(recording.processes);
             ++other)
            process = heldAt(recording, other, selection.variable, state.cursor) ? other : process;
        return ElementHistory::of(state.workspace, process, selection.variable, selection.element, state.cursor,
                                  computations);
    }
    const std::vector<LaneId>& lanes = recording.processes[process].lanes;
    std::optional<Span> span = selection.span;
    for (const LaneId lane : selection.span ? std::span<const LaneId>() : lanes)
        if (const auto last = latestSpan(recording, lane, 0, state.cursor);
            last && last->end <= state.cursor && (!span || last->end > span->end) &&
            recording.sites[last->site].kind != SpanKind::Wait)
            span = last;
    std::vector<Held> results = span ? resultsOf(recording, *span) : std::vector<Held>();
    for (const Source& source : span&& results.empty() ? operandsOf(recording, *span).sources : std::vector<Source>())
        results.push_back(source.held);
    std::stable_partition(results.begin(), results.end(),
                          [&](const Held& held) { return held.variable == recording.sites[span->site].label; });
    for (const Held& held : results)
        if (held.item < 0 && held.tensor.count() > 0)
            return ElementHistory::of(state.workspace, held.process, held.variable, std::nullopt, held.written,
                                      computations);
    return fail("select a number in the inspector, or step to an op, to see what made it");
}

Result<std::unique_ptr<Scene>> makeHistoryScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const auto depth = options.mode.empty() ? (options.unfolded ? 6 : 2) : parseInteger(options.mode).value_or(-1);
    if (depth < 0 || depth > 50)
        return fail("the history's mode is how many computations to go back through, from 0 to 50, but is '{}'",
                    options.mode);
    return std::make_unique<HistoryScene>(SS_TRY(historyFor(state, true, static_cast<int>(depth))), true);
}

} // namespace shardscope
