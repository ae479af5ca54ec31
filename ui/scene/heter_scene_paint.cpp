#include "ui/scene/heter_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/paint.h"

#include <QPainter>

#include <algorithm>

namespace shardscope {
namespace {

constexpr Qt::Alignment kToTheRight = Qt::AlignRight | Qt::AlignVCenter;

QColor halfColor(int half, const Theme& theme) {
    return half == 0 ? theme.compute : theme.backward;
}

/// Draws a chip at the right end of `room`, which then ends before it.
void chipAtRight(QPainter& painter, QRectF& room, const QString& text, const QColor& color, const Theme& theme) {
    const QFont font = Theme::font(10, QFont::Medium);
    const qreal width = textWidth(text, font) + 10;
    const QRectF chip(room.right() - width, room.center().y() - 7, width, 14);
    drawBox(painter, chip, theme.tint(color, 0.3), {}, 3);
    drawLabel(painter, chip, text, font, theme.text, Qt::AlignCenter);
    room.setRight(chip.left() - 4);
}

void textAtRight(QPainter& painter, QRectF& room, const QString& text, const QColor& color) {
    room.setRight(room.right() - drawLabel(painter, room, text, Theme::font(11), color, kToTheRight) - 6);
}

} // namespace

void HeterScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    paintHeading(painter, theme);
    for (int cut = 0; cut < std::ssize(m_cuts); ++cut)
        paintCut(painter, cut, theme);
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage)
        if (m_blocks[stage].bounds.intersects(visible))
            paintBlock(painter, visible, stage, theme);
    for (const Token& token : m_tokens)
        paintToken(painter, token, theme);
    if (!m_rounds.isEmpty())
        paintRounds(painter, theme);
    const bool threads = m_split.stages.front().workers * m_report.setup.settings.threads > 1;
    const LegendItem legend[] = {
        {"↓ forward", theme.tint(theme.compute, 0.3), theme.compute},
        {"↑ backward", theme.tint(theme.backward, 0.3), theme.backward},
        {threads ? "runs or travels (thread·micro-batch)" : "micro-batch that runs or travels", Theme::shardColor(0)},
        {"waits in the queue", theme.surface, Theme::shardColor(0)},
        {"limits the throughput", theme.surface, theme.failure}};
    drawLegend(painter, m_legend, legend, theme);
    if (m_look.drag)
        paintDrag(painter, theme);
}

void HeterScene::paintHeading(QPainter& painter, const Theme& theme) const {
    const heter::Throughput& throughput = m_flows.throughput;
    const std::string stage = m_split.nameOf(throughput.stage);
    const std::string title = m_state.workspace->run->outcome != Outcome::Finished ? "The pipeline does not finish"
                              : throughput.rate() <= 0
                                  ? "No micro-batch ran"
                                  : fmt::format("{}, limited by {}", heter::formatSamples(throughput.samples()),
                                                describe(throughput.limit, stage));
    const ps::Config& config = m_report.setup.request.config;
    std::vector<std::string> facts = {
        fmt::format(
            "{} × {} of {}", formatCount(std::int64_t{config.trainers} * m_report.setup.settings.threads, "thread"),
            formatCount(config.microBatches, "micro-batch", "micro-batches"), formatCount(throughput.rows, "sample")),
        std::string(nameOf(m_report.planned.plan->mode)), formatBytes(throughput.crossing) + " over the cuts for each"};
    if (m_report.bound)
        facts.push_back("bound " + heter::formatSamples(m_report.boundOf(m_report.design.value())));
    facts.push_back("simulated, at " + formatTime(m_state.cursor));
    drawTitle(painter, m_heading, qt(title), qt(join(facts, " · ")), theme);
    for (const auto& [name, bounds] : m_columns) {
        drawBox(painter, bounds, theme.tint(theme.dimText, 0.07), {}, 8);
        drawLabel(painter, {bounds.left() + 10, bounds.top() + 2, bounds.width() - 20, 18}, name,
                  Theme::font(11, QFont::DemiBold), theme.dimText);
    }
}

void HeterScene::paintBlock(QPainter& painter, const QRectF& visible, int stage, const Theme& theme) const {
    const BlockBox& block = m_blocks[stage];
    const heter::StageLoad& load = m_flows.stages[stage];
    const heter::Throughput& throughput = m_flows.throughput;
    const bool limits =
        throughput.stage == stage && throughput.limit != heter::Limit::RoundTrip && throughput.rate() > 0;
    const bool selected = m_state.selection.block == stage;
    drawBox(painter, block.bounds, theme.surface,
            selected ? theme.accent
            : limits ? theme.failure
                     : theme.border,
            6, selected || limits ? 2 : 1);

    QRectF head(block.bounds.left() + 9, block.bounds.top() + 3, block.bounds.width() - 16, 20);
    if (limits)
        chipAtRight(painter, head,
                    throughput.limit == heter::Limit::Link      ? "its link limits"
                    : throughput.limit == heter::Limit::Servers ? "waits for servers"
                                                                : "limiting",
                    theme.failure, theme);
    const bool party = m_split.stages[stage].device.empty();
    const QString name = party ? QString(stage == 0 ? "Party A" : "Party B") : QString("Stage %1").arg(stage);
    head.setLeft(
        head.left() + 8 +
        drawLabel(painter, head, (block.open ? "▾ " : "▸ ") + name, Theme::font(12, QFont::DemiBold), theme.text));
    drawLabel(painter, head, qt(formatCount(std::ssize(load.workers), stage == 0 ? "trainer" : "worker")),
              Theme::font(11), theme.dimText);

    for (const int half : {0, 1}) {
        const QRectF& bounds = block.halves[half];
        drawBox(painter, bounds, theme.tint(halfColor(half, theme), 0.14), {}, 4);
        QRectF line(bounds.left() + 5, bounds.top(), bounds.width() - 4, kRow);
        line.setRight(bounds.right() - 5);
        textAtRight(painter, line, qt(formatTime(half == 0 ? load.forward : load.backward)), theme.text);
        drawLabel(painter, line, (half == 0 ? "↓ " : "↑ ") + qt(formatCount(std::ssize(halfOf(stage, half).ops), "op")),
                  Theme::font(11), theme.dimText);
        if (block.open)
            paintOps(painter, visible, stage, half, theme);
    }
    for (int worker = 0; worker < block.workerRows; ++worker) {
        const QRectF row = workerRow(stage, worker);
        const bool chosen = m_state.selection.process == load.workers[worker].process;
        drawLabel(painter, {row.left(), row.top(), 22, kRow}, QString::number(worker),
                  Theme::font(11, chosen ? QFont::Bold : QFont::Normal), chosen ? theme.accent : theme.dimText,
                  Qt::AlignCenter);
        if (!load.workers[worker].threads.empty())
            continue;
        const QRectF idle = row.adjusted(26, 1, -5, -1);
        drawBox(painter, idle, theme.tint(theme.warning, 0.3), {}, 3);
        drawLabel(painter, idle, "nothing is routed here", Theme::font(10), theme.text, Qt::AlignCenter);
    }
    if (const auto more = std::ssize(load.workers) - block.workerRows; more > 0)
        drawLabel(painter, workerRow(stage, block.workerRows).adjusted(28, 0, 0, 0),
                  qt("and " + formatCount(more) + " more"), Theme::font(10), theme.dimText);

    int inFlight = 0, queued = 0;
    for (const heter::WorkerMoment& worker : block.workers) {
        inFlight += worker.inFlight;
        queued += worker.queueDepth();
    }
    QRectF foot(head.left(), block.bounds.bottom() - 20, 0, 18);
    foot.setLeft(block.bounds.left() + 9);
    foot.setRight(block.bounds.right() - 8);
    textAtRight(painter, foot, QString("%1 in flight · %2 queued").arg(inFlight).arg(queued), theme.text);
    const QRectF bar(foot.left(), foot.center().y() - 3, 56, 6);
    drawBox(painter, bar, theme.tint(theme.dimText, 0.25), {}, 3);
    drawBox(painter, {bar.topLeft(), QSizeF(bar.width() * load.busy, 6)}, limits ? theme.failure : theme.compute, {},
            3);
    drawLabel(painter, foot.adjusted(62, 0, 0, 0), qt("busy " + formatPercent(load.busy)), Theme::font(11),
              theme.dimText);
}

QString HeterScene::opName(int op) const {
    return QString("%1 ").arg(op) + qt(m_report.planned.source->op({0, op}).type);
}

void HeterScene::paintOps(QPainter& painter, const QRectF& visible, int stage, int half, const Theme& theme) const {
    const std::vector<int>& ops = halfOf(stage, half).ops;
    const int selected = m_state.selection.op ? m_state.selection.op->op().origin.index : -1;
    const QRectF& bounds = m_blocks[stage].halves[half];
    painter.setPen(QPen(theme.border, 1));
    painter.drawLine(
        QLineF(bounds.left() + 3, m_blocks[stage].opsTop - 1, bounds.right() - 3, m_blocks[stage].opsTop - 1));
    for (int place = 0; place < std::ssize(ops); ++place) {
        const QRectF row = opRow(stage, half, place);
        if (!row.intersects(visible))
            continue;
        const bool lit = m_opsAtCursor.contains(ops[place]);
        if (lit || ops[place] == selected)
            drawBox(painter, row, lit ? QBrush(theme.tint(theme.cursor, 0.35)) : QBrush(Qt::NoBrush),
                    ops[place] == selected ? theme.accent : theme.cursor, 3);
        QRectF room = row.adjusted(4, 0, -3, 0);
        const qreal taken = drawLabel(painter, room, qt(formatTime(m_flows.opTimes[ops[place]])), Theme::font(9),
                                      theme.dimText, kToTheRight);
        drawLabel(painter, room.adjusted(0, 0, -taken - 3, 0), opName(ops[place]), Theme::font(10), theme.text,
                  Qt::AlignLeft | Qt::AlignVCenter, Qt::ElideMiddle);
    }
}

void HeterScene::paintCut(QPainter& painter, int cut, const Theme& theme) const {
    const CutBox& box = m_cuts[cut];
    const bool selected = m_state.selection.cut == cut;
    painter.setPen(QPen(selected ? theme.accent : theme.dimText, selected ? 1.5 : 1, Qt::DashLine));
    painter.drawLine(QLineF(box.handle.left(), box.y, box.list.left(), box.y));
    if (m_report.cuts[cut].movable()) {
        drawBox(painter, box.handle, theme.surface, selected ? theme.accent : theme.dimText, 9);
        drawLabel(painter, box.handle, m_report.design ? QString("↕ cut %1").arg(cut) : QString("↕ joint"),
                  Theme::font(11, QFont::Medium), theme.text, Qt::AlignCenter);
    }
    for (const int half : {0, 1}) {
        QPainterPath path;
        path.addPolygon(box.paths[half]);
        drawArrow(painter, path, halfColor(half, theme), 1.75);
    }

    drawBox(painter, box.list, theme.surface, selected ? theme.accent : theme.border, 6, selected ? 2 : 1);
    QRectF head(box.list.left() + 9, box.list.top() + 3, box.list.width() - 17, 20);
    const bool parties = !m_report.design;
    textAtRight(
        painter, head,
        qt(fmt::format("{} {}   {} {}", parties ? "A→B" : "↓", formatBytes(m_flows.meanBytes(cut)),
                       parties ? "B→A" : "↑", formatBytes(m_flows.meanBytes(m_split.boundaries.size() - 1 - cut)))),
        theme.text);
    drawLabel(painter, head, (box.open ? "▾ " : "▸ ") + (parties ? QString("Joint") : QString("Cut %1").arg(cut)),
              Theme::font(12, QFont::DemiBold), theme.text);
    for (const TensorRow& row : box.rows)
        paintTensor(painter, row, box.open, theme);
    if (box.hidden > 0)
        drawLabel(painter, {box.list.left() + 22, box.list.bottom() - kRow - 4, 200, kRow},
                  qt("and " + formatCount(box.hidden, "smaller tensor")), Theme::font(10), theme.dimText);
}

void HeterScene::paintTensor(QPainter& painter, const TensorRow& row, bool open, const Theme& theme) const {
    const heter::Boundary& boundary = m_split.boundaries[row.boundary];
    const heter::Crossing& crossing = boundary.variables[row.variable];
    const std::string& name = crossing.variable.name;
    if (m_state.selection.variable == name)
        drawBox(painter, row.bounds, theme.tint(theme.accent), {}, 3);
    const int half = boundary.from < boundary.to ? 0 : 1;
    QRectF room(row.bounds.left() + 5, row.bounds.top(), row.bounds.width() - 9, kRow);
    drawLabel(painter, room, half == 0 ? "↓" : "↑", Theme::font(11, QFont::Bold), halfColor(half, theme));
    room.setLeft(room.left() + 13);
    if (open)
        drawLabel(painter, room.translated(0, kRow - 2),
                  qt(crossingValue(*m_state.workspace, row.boundary, name, m_state.cursor)), Theme::font(10),
                  theme.dimText);
    textAtRight(painter, room, qt(formatBytes(m_flows.meanBytes(row.boundary, row.variable))), theme.dimText);
    if (std::ranges::any_of(m_state.workspace->findings, [&](const Finding& finding) {
            return finding.code == "raw_data_leaves" && finding.place.variable == name;
        }))
        chipAtRight(painter, room, "raw data", theme.failure, theme);
    if (crossing.paddleOmits)
        chipAtRight(painter, room, "not on Paddle", theme.failure, theme);
    if (crossing.unused || crossing.relayed)
        chipAtRight(painter, room, crossing.unused ? "unused" : "relayed",
                    crossing.unused ? theme.warning : theme.dimText, theme);
    drawLabel(painter, room, qt(name), Theme::font(11), theme.text, Qt::AlignLeft | Qt::AlignVCenter, Qt::ElideMiddle);
}

void HeterScene::paintToken(QPainter& painter, const Token& token, const Theme& theme) const {
    const bool threads = m_split.stages.front().workers * m_report.setup.settings.threads > 1;
    const bool more = token.kind == Token::Kind::More, filled = !more && token.kind != Token::Kind::Queued;
    const QColor color = more ? theme.dimText : Theme::shardColor(token.batch.thread);
    drawBox(painter, token.bounds, filled ? color : theme.surface, filled ? QColor() : color, 4);
    const QString label = more      ? QString("+%1").arg(token.count)
                          : threads ? QString("%1·%2").arg(token.batch.thread).arg(token.batch.index)
                                    : QString::number(token.batch.index);
    drawLabel(painter, token.bounds, label,
              Theme::font(label.size() > 3 ? 8 : 10, filled ? QFont::Bold : QFont::Normal),
              filled ? Theme::textOn(color) : theme.text, Qt::AlignCenter, Qt::ElideNone);
}

/// A row for each client, and as many rounds around the cursor as fit.
void HeterScene::paintRounds(QPainter& painter, const Theme& theme) const {
    constexpr qreal kNames = 96, kCell = 88;
    drawBox(painter, m_rounds, theme.surface, theme.border, 6);
    const int clients = m_split.stages.front().workers, rows = std::min(clients, 8);
    const int room = static_cast<int>((m_rounds.width() - kNames - 4) / kCell), count = m_flows.rounds.back().round + 1;
    int now = 0;
    for (const heter::ClientRound& round : m_flows.rounds)
        now = round.reported <= m_state.cursor ? round.round : now;
    const int first = std::clamp(now - room / 2, 0, std::max(count - room, 0));
    const auto cell = [&](int row, int round) {
        return QRectF(m_rounds.left() + kNames + (round - first) * kCell, m_rounds.top() + 25 + row * 21, kCell - 4,
                      18);
    };
    drawLabel(painter, {m_rounds.left() + 9, m_rounds.top() + 3, kNames - 10, 20}, "Coordinator",
              Theme::font(12, QFont::DemiBold), theme.text);
    for (int round = first; round < std::min(count, first + room); ++round)
        drawLabel(painter, cell(-1, round), QString("round %1").arg(round + 1),
                  Theme::font(11, round == now ? QFont::Bold : QFont::Normal),
                  round == now ? theme.text : theme.dimText, Qt::AlignCenter);
    for (int client = 0; client < rows; ++client)
        drawLabel(painter, {m_rounds.left() + 9, cell(client, first).top(), kNames - 10, 18},
                  client + 1 == rows && rows < clients ? QString("client %1 of %2").arg(client).arg(clients)
                                                       : QString("client %1").arg(client),
                  Theme::font(11), theme.dimText);
    for (const heter::ClientRound& round : m_flows.rounds) {
        if (round.client >= rows || round.round < first || round.round >= first + room)
            continue;
        const QColor color = !round.strategy                           ? theme.failure
                             : round.strategy == heter::Strategy::Join ? theme.memory
                             : round.strategy == heter::Strategy::Wait ? theme.dimText
                                                                       : theme.compute;
        const bool known = (round.dropped ? round.reported : round.answered) <= m_state.cursor;
        const bool waits = !known && round.reported <= m_state.cursor;
        drawBox(painter, cell(round.client, round.round), known ? theme.tint(color, 0.35) : theme.surface,
                waits   ? theme.cursor
                : known ? QColor()
                        : theme.border,
                4);
        drawLabel(painter, cell(round.client, round.round), waits ? QString("reported") : qt(round.text()),
                  Theme::font(11), known || waits ? theme.text : theme.dimText, Qt::AlignCenter);
    }
}

/// The ops on both sides of where the cut would be, and what it would cost there.
void HeterScene::paintDrag(QPainter& painter, const Theme& theme) const {
    constexpr int kAround = 3;
    const HeterLook::Drag& drag = m_look.drag.value();
    const CutRange& range = m_report.cuts[drag.cut];
    const bool previews = m_report.design && m_report.profile;
    QRectF box(m_cuts[drag.cut].handle.right() + 20, 0, 430, 2 * kAround * kRow + (previews ? 2 * kRow + 24 : 16));
    box.moveTop(std::clamp(drag.y - kAround * kRow - 8, 2.0, std::max(m_size.height() - box.height() - 2, 2.0)));
    drawBox(painter, box, theme.surface, theme.accent, 6, 2);
    const qreal line = box.top() + 8 + kAround * kRow;
    for (int offset = -kAround; offset < kAround; ++offset) {
        const int position = drag.above + offset;
        if (position < 0 || position >= std::ssize(range.ops))
            continue;
        QRectF row(box.left() + 10, line + offset * kRow + (offset < 0 ? -3 : 3), box.width() - 20, kRow);
        const std::string &was = range.owners[position < range.above ? 0 : 1], &is = range.owners[offset < 0 ? 0 : 1];
        chipAtRight(painter, row, qt(was == is ? is : was + " → " + is), was == is ? theme.dimText : theme.accent,
                    theme);
        drawLabel(painter, row, opName(range.ops[position]), Theme::font(11), theme.text);
    }
    painter.setPen(QPen(theme.accent, 2, Qt::DashLine));
    painter.drawLine(QLineF(box.left() + 4, line, box.right() - 4, line));
    if (!m_report.design || !m_report.profile)
        return;
    const heter::Design &now = *m_report.design, moved = m_report.designWithCut(drag.cut, drag.above);
    const auto bytes = [&](const heter::Design& design) {
        return formatBytes(heter::crossingBytes(design, *m_report.profile));
    };
    QRectF foot(box.left() + 10, box.bottom() - 2 * kRow - 6, box.width() - 20, kRow);
    drawLabel(painter, foot, qt(fmt::format("Over the cuts: {} (now {})", bytes(moved), bytes(now))),
              Theme::font(11, QFont::DemiBold), theme.text);
    if (m_report.setup.settings.stageTimes.empty())
        drawLabel(painter, foot.translated(0, kRow),
                  qt(fmt::format("Bound: {} (now {})", heter::formatSamples(m_report.boundOf(moved)),
                                 heter::formatSamples(m_report.boundOf(now)))),
                  Theme::font(11, QFont::DemiBold), theme.text);
}

} // namespace shardscope
