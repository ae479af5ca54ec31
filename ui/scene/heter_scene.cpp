#include "ui/scene/heter_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/paint.h"

#include <QLineF>

#include <algorithm>

namespace shardscope {
namespace {

constexpr qreal kHeterMargin = 14;
constexpr qreal kHeterGap = 10;
constexpr qreal kHeterColumn = 336;
constexpr qreal kHeterList = 290;
constexpr qreal kHeterBand = 34;
constexpr qreal kHeterHead = 24;
/// Left of the halves, for the workers' numbers.
constexpr qreal kHeterGutter = 26;
constexpr QSizeF kHeterToken(26, 14);
constexpr int kHeterWorkerRows = 4;
constexpr int kHeterTensorRows = 5;

QPointF pointAlong(const QPolygonF& path, double fraction) {
    qreal length = 0;
    for (qsizetype i = 1; i < path.size(); ++i)
        length += QLineF(path[i - 1], path[i]).length();
    qreal left = 10 + fraction * (length - 20);
    for (qsizetype i = 1; i < path.size(); ++i) {
        const QLineF leg(path[i - 1], path[i]);
        if (left <= leg.length() && leg.length() > 0)
            return leg.pointAt(left / leg.length());
        left -= leg.length();
    }
    return path.back();
}

} // namespace

HeterScene::HeterScene(ViewState state, HeterLook look)
    : m_state(std::move(state)), m_look(std::move(look)), m_report(*m_state.workspace->heter),
      m_split(m_report.planned.split.value()), m_flows(m_report.flows.value()), m_blocks(m_split.stages.size()),
      m_cuts(m_split.stages.size() - 1) {
    const qreal top = 2 + kTitleHeight;
    std::vector<qreal> lefts;
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage) {
        const std::string& device = m_split.stages[stage].device;
        QString name = device.empty() ? QString(stage == 0 ? "PARTY A" : "PARTY B") : qt(device).toUpper();
        if (const QString model = qt(m_report.setup.settings.deviceOf(device).device.model);
            !device.empty() && model != name)
            name += " · " + model;
        auto column = std::ranges::find(m_columns, name, &std::pair<QString, QRectF>::first);
        const qreal next = kHeterMargin + static_cast<qreal>(m_columns.size()) * (kHeterColumn + kHeterGap);
        if (column == m_columns.end())
            column = m_columns.insert(column, {name, QRectF(next, top, kHeterColumn, 0)});
        lefts.push_back(column->second.left());
    }
    // Height is what a small window lacks, so the legend stands above the lists.
    m_legend = {m_columns.back().second.right() + kHeterGap, top, kHeterList, 3 * kLegendRowHeight};
    qreal y = top + 20, listed = m_legend.bottom() + 4;
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage) {
        layOutBlock(stage, lefts[stage] + 6, y);
        y = m_blocks[stage].bounds.bottom();
        if (stage + 1 == std::ssize(m_blocks))
            break;
        // A list stands beside its cut, and pushes the cut down only if it would run into the list above.
        const qreal height = listCut(stage);
        m_cuts[stage].y = std::max(y + kHeterBand / 2, listed + height / 2);
        listed = m_cuts[stage].y + height / 2 + 8;
        y = m_cuts[stage].y + kHeterBand / 2;
    }
    for (int cut = 0; cut < std::ssize(m_cuts); ++cut)
        placeCut(cut, m_cuts[cut].y);
    for (auto& column : m_columns)
        column.second.setBottom(y + 6);
    y = std::max(y + 10, listed);
    const qreal width = m_cuts.front().list.right() + kHeterMargin;
    if (!m_flows.rounds.empty()) {
        const int rows = std::min(m_split.stages.front().workers, 8);
        m_rounds = {kHeterMargin, y, width - 2 * kHeterMargin, 28 + rows * 21.0};
        y = m_rounds.bottom() + 6;
    }
    m_heading = {kHeterMargin, top - kTitleHeight + 2, width - 2 * kHeterMargin, kTitleHeight};
    m_size = {width, y};
    placeTokens();
}

const heter::Half& HeterScene::halfOf(int stage, int half) const {
    return half == 0 ? m_split.stages[stage].forward : m_split.stages[stage].backward;
}

void HeterScene::layOutBlock(int stage, qreal left, qreal top) {
    BlockBox& block = m_blocks[stage];
    const int workers = m_split.stages[stage].workers;
    block.open = m_look.openBlocks.contains(stage);
    block.workerRows = block.open || workers <= kHeterWorkerRows ? std::min(workers, 64) : kHeterWorkerRows - 1;
    block.opsTop = top + kHeterHead + kRow * (1 + block.workerRows + (block.workerRows < workers ? 1 : 0)) + 2;
    const auto ops = static_cast<qreal>(std::max(halfOf(stage, 0).ops.size(), halfOf(stage, 1).ops.size()));
    const qreal bottom = block.opsTop + (block.open ? ops * kRow + 2 : 0);
    block.bounds = {left, top, kHeterColumn - 12, bottom + 20 - top};
    const qreal width = (block.bounds.width() - kHeterGutter - 8) / 2;
    for (const int half : {0, 1})
        block.halves[half] = {left + kHeterGutter + half * (width + 3), top + kHeterHead, width,
                              bottom - top - kHeterHead};
    for (const heter::WorkerLoad& worker : m_flows.stages[stage].workers)
        block.workers.push_back(heter::workerAt(worker, m_state.cursor));
}

/// Chooses the rows of a cut's list, and gives its height. A closed list has the largest tensors.
qreal HeterScene::listCut(int cut) {
    CutBox& box = m_cuts[cut];
    box.open = m_look.openCuts.contains(cut);
    for (const std::size_t boundary : {static_cast<std::size_t>(cut), m_split.boundaries.size() - 1 - cut})
        for (int variable = 0; variable < std::ssize(m_split.boundaries[boundary].variables); ++variable)
            box.rows.push_back({boundary, variable, {}});
    if (!box.open && std::ssize(box.rows) > kHeterTensorRows) {
        std::ranges::stable_sort(box.rows, std::greater<>(), [&](const TensorRow& row) {
            const std::vector<heter::Passage>& passages = m_flows.passages[row.boundary];
            return passages.empty() ? 0 : passages.front().sizes[row.variable];
        });
        box.hidden = static_cast<int>(box.rows.size()) - kHeterTensorRows + 1;
        box.rows.resize(kHeterTensorRows - 1);
        std::ranges::stable_sort(box.rows, {}, &TensorRow::boundary);
    }
    box.list.setHeight(kHeterHead + static_cast<qreal>(box.rows.size()) * (box.open ? 2 : 1) * kRow +
                       (box.hidden > 0 ? kRow : 0) + 4);
    return box.list.height();
}

void HeterScene::placeCut(int cut, qreal y) {
    CutBox& box = m_cuts[cut];
    box.handle = {kHeterMargin + 6, y - 9, 62, 18};
    box.list = {m_columns.back().second.right() + kHeterGap, y - box.list.height() / 2, kHeterList, box.list.height()};
    qreal top = box.list.top() + kHeterHead;
    for (TensorRow& row : box.rows) {
        row.bounds = {box.list.left() + 4, top, kHeterList - 8, (box.open ? 2 : 1) * kRow};
        top = row.bounds.bottom();
    }
    const BlockBox &above = m_blocks[cut], &below = m_blocks[cut + 1];
    // The two turn at different heights, chosen so that they never cross.
    const qreal side = below.bounds.left() > above.bounds.left() ? 6 : -6;
    for (const int half : {0, 1}) {
        const qreal from = above.halves[half].center().x(), to = below.halves[half].center().x();
        const qreal turn = y + (half == 0 ? side : -side);
        box.paths[half] = QPolygonF(
            QList<QPointF>{{from, above.bounds.bottom()}, {from, turn}, {to, turn}, {to, below.bounds.top()}});
    }
    std::reverse(box.paths[1].begin(), box.paths[1].end());
}

QRectF HeterScene::workerRow(int stage, int worker) const {
    const QRectF& bounds = m_blocks[stage].bounds;
    return {bounds.left() + 3, bounds.top() + kHeterHead + kRow * (1 + worker), bounds.width() - 6, kRow};
}

QRectF HeterScene::opRow(int stage, int half, int place) const {
    const QRectF& bounds = m_blocks[stage].halves[half];
    const auto row = half == 0 ? place : std::ssize(halfOf(stage, half).ops) - 1 - place;
    return {bounds.left() + 1, m_blocks[stage].opsTop + static_cast<qreal>(row) * kRow, bounds.width() - 2, kRow};
}

std::optional<QRectF> HeterScene::opBounds(int op) const {
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage)
        for (const int half : {0, 1}) {
            const std::vector<int>& ops = halfOf(stage, half).ops;
            if (const auto found = std::ranges::find(ops, op); m_blocks[stage].open && found != ops.end())
                return opRow(stage, half, static_cast<int>(found - ops.begin()));
        }
    return std::nullopt;
}

void HeterScene::placeTokens() {
    const Recording& recording = *m_state.workspace->recording;
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage) {
        const BlockBox& block = m_blocks[stage];
        for (int worker = 0; worker < block.workerRows; ++worker) {
            const ProcessId process = m_flows.stages[stage].workers[worker].process;
            for (const LaneId lane : recording.processes[process].lanes)
                if (const std::optional<Span> span = spanAt(recording, lane, 0, m_state.cursor))
                    if (const Site& site = recording.sites[span->site]; site.program >= 0)
                        m_opsAtCursor.insert(recording.programs[site.program]->op(site.op).origin.index);
            for (const int half : {0, 1}) {
                std::vector<const heter::Task*> tasks = block.workers[worker].running[half];
                const std::size_t running = tasks.size();
                std::ranges::copy(block.workers[worker].queued[half], std::back_inserter(tasks));
                const auto room =
                    static_cast<std::size_t>((block.halves[half].width() - 4) / (kHeterToken.width() + 2));
                QRectF bounds({block.halves[half].left() + 3, workerRow(stage, worker).top() + 1.5}, kHeterToken);
                for (std::size_t i = 0; i < std::min(tasks.size(), room); ++i) {
                    const bool more = i + 1 == room && tasks.size() > room;
                    const auto kind = more          ? Token::Kind::More
                                      : i < running ? Token::Kind::Running
                                                    : Token::Kind::Queued;
                    m_tokens.push_back(
                        {bounds, kind, tasks[i]->batch, process, stage, static_cast<int>(tasks.size() - i)});
                    bounds.translate(kHeterToken.width() + 2, 0);
                }
            }
        }
    }
    for (int cut = 0; cut < std::ssize(m_cuts); ++cut)
        for (const int half : {0, 1}) {
            const std::size_t boundary = half == 0 ? cut : m_split.boundaries.size() - 1 - cut;
            const auto first = std::ssize(m_tokens);
            for (const heter::Passage* passage : heter::passagesAt(m_flows, boundary, m_state.cursor)) {
                QRectF bounds({}, kHeterToken);
                bounds.moveCenter(
                    pointAlong(m_cuts[cut].paths[half], static_cast<double>(m_state.cursor - passage->sent) /
                                                            static_cast<double>(passage->arrived - passage->sent)));
                const auto under = std::find_if(m_tokens.begin() + first, m_tokens.end(),
                                                [&](const Token& other) { return other.bounds.intersects(bounds); });
                if (under == m_tokens.end()) {
                    m_tokens.push_back({bounds, Token::Kind::Travelling, passage->batch, passage->from, cut, 1});
                } else {
                    under->kind = Token::Kind::More;
                    ++under->count;
                }
            }
        }
}

std::optional<int> HeterScene::handleAt(QPointF point) const {
    for (int cut = 0; cut < std::ssize(m_cuts); ++cut)
        if (const CutBox& box = m_cuts[cut];
            m_report.cuts[cut].movable() &&
            (box.handle.contains(point) ||
             (std::abs(point.y() - box.y) <= 5 && point.x() >= box.handle.left() && point.x() < box.list.left())))
            return cut;
    return std::nullopt;
}

QString HeterScene::blockTooltip(int stage) const {
    const heter::StageLoad& load = m_flows.stages[stage];
    return qt(fmt::format("{}, {}\nForward {} and backward {} for a micro-batch\nBusy {}, link {}, mean wait in the "
                          "queue {}\nDouble-click to show or hide its ops",
                          m_split.nameOf(stage), formatCount(std::ssize(load.workers), "worker"),
                          formatTime(load.forward), formatTime(load.backward), formatPercent(load.busy),
                          formatPercent(load.linkBusy), formatTime(load.queueWait)));
}

Hit HeterScene::opHit(int stage, int op, const QRectF& bounds) const {
    const Program& program = *m_report.planned.source;
    const Op& own = program.op({0, op});
    std::vector<std::string> results;
    for (const VarId id : own.allOutputs())
        results.push_back(program.variable(id).name);
    return {selectionOfOp(m_report, stage, op),
            qt(fmt::format("op {} ({}), {}\nWrites {}", op, own.type, formatTime(m_flows.opTimes[op]),
                           results.empty() ? "nothing" : listInWords(results, 3))),
            bounds};
}

Hit HeterScene::tensorHit(int cut, const TensorRow& row) const {
    const heter::Boundary& boundary = m_split.boundaries[row.boundary];
    const heter::Crossing& crossing = boundary.variables[row.variable];
    const heter::Passage* passage = heter::latestPassage(m_flows, row.boundary, m_state.cursor);
    const std::string& name = crossing.variable.name;
    return {{.process = passage != nullptr ? passage->from : m_report.processOf(boundary.from),
             .variable = name,
             .cut = cut},
            qt(fmt::format("{}, {}\n{}\n{}", name, formatBytes(m_flows.meanBytes(row.boundary, row.variable)),
                           crossing.reason, crossingValue(*m_state.workspace, row.boundary, name, m_state.cursor))),
            row.bounds};
}

std::optional<Hit> HeterScene::hitAt(QPointF point) const {
    for (const Token& token : m_tokens)
        if (token.bounds.contains(point))
            return Hit{
                {.process = token.process},
                qt(token.kind == Token::Kind::More
                       ? formatCount(token.count, "micro-batch", "micro-batches")
                       : asSentence(heter::describe(token.batch) + (token.kind == Token::Kind::Running  ? " runs"
                                                                    : token.kind == Token::Kind::Queued ? " waits"
                                                                                                        : " travels"))),
                token.bounds};
    for (int stage = 0; stage < std::ssize(m_blocks); ++stage) {
        const BlockBox& block = m_blocks[stage];
        if (!block.bounds.contains(point))
            continue;
        for (const int half : {0, 1})
            for (int place = 0; block.open && place < std::ssize(halfOf(stage, half).ops); ++place)
                if (const QRectF row = opRow(stage, half, place); row.contains(point))
                    return opHit(stage, halfOf(stage, half).ops[place], row);
        ProcessId process = m_report.processOf(stage);
        for (int worker = 0; worker < block.workerRows; ++worker)
            process += workerRow(stage, worker).contains(point) ? worker : 0;
        return Hit{{.process = process, .block = stage}, blockTooltip(stage), block.bounds};
    }
    for (int cut = 0; cut < std::ssize(m_cuts); ++cut) {
        for (const TensorRow& row : m_cuts[cut].rows)
            if (row.bounds.contains(point))
                return tensorHit(cut, row);
        if (m_cuts[cut].list.contains(point))
            return Hit{{.cut = cut}, "Double-click to show or hide the tensors' values", m_cuts[cut].list};
        if (handleAt(point) == cut)
            return Hit{{.cut = cut}, "Drag up or down to move ops across this cut", m_cuts[cut].handle};
    }
    return std::nullopt;
}

Selection selectionOfOp(const HeterReport& report, int stage, int op) {
    const ProgramPtr& program = report.planned.split.value().stages[stage].program;
    for (int block = 0; block < std::ssize(program->blocks); ++block)
        for (int index = 0; index < std::ssize(program->blocks[block].ops); ++index)
            if (program->op({block, index}).origin == OpRef{0, op})
                return {.process = report.processOf(stage), .op = SelectedOp{program, {block, index}}};
    return {.process = report.processOf(stage), .op = SelectedOp{report.planned.source, {0, op}}};
}

std::string crossingValue(const Workspace& workspace, std::size_t boundary, const std::string& name, Moment moment) {
    constexpr std::int64_t kShown = 4;
    const heter::Passage* passage = heter::latestPassage(workspace.heter->flows.value(), boundary, moment);
    const std::optional<ValueVersion> version =
        passage != nullptr ? workspace.recording->values->peek(passage->from, name, passage->sent - 1) : std::nullopt;
    if (!version)
        return "has not crossed yet";
    const Tensor& tensor = version->value.tensor();
    std::string text = describe(version->value);
    for (std::int64_t i = 0; tensor.known() && i < std::min(tensor.count(), kShown); ++i)
        text += fmt::format("{} {:.3g}", i == 0 ? ":" : ",", tensor.at(i));
    return tensor.known() && tensor.count() > kShown ? text + ", …" : text;
}

Result<std::unique_ptr<Scene>> makeHeterScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const HeterReport* report = state.workspace->heter.get();
    if (report == nullptr)
        return fail("this is no heter or federated job, so it has no stages to draw");
    if (!report->flows) {
        const Finding* why = firstError(state.workspace->findings);
        return fail("the program cannot be split, so it has no stages to draw. {} See --view graph",
                    why != nullptr ? why->message : "");
    }
    HeterLook look;
    for (int stage = 0; options.unfolded && stage < std::ssize(report->flows->stages); ++stage) {
        look.openBlocks.insert(stage);
        look.openCuts.insert(stage);
    }
    return std::make_unique<HeterScene>(state, std::move(look));
}

} // namespace shardscope
