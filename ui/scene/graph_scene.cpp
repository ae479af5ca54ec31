#include "ui/scene/graph_scene.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr double kMargin = 16;
constexpr double kNarrowestStill = 560;

} // namespace

QString graphTitleOf(const GraphMarks& marks) {
    if (marks.standpoint.process < 0)
        return "Program";
    QString title = qt(marks.workspace->recording->processes[marks.standpoint.process].name);
    return title.left(1).toUpper() + title.mid(1);
}

QString graphSubtitleOf(const GraphMarks& marks) {
    const graph::Standpoint& at = marks.standpoint;
    std::vector<std::string> parts;
    if (at.inStartup || at.step >= 0)
        parts.push_back(at.inStartup ? "startup" : fmt::format("step {}", at.step + 1));
    if (at.microBatch >= 0)
        parts.push_back(fmt::format("micro-batch {}", at.microBatch + 1));
    if (at.subject.program)
        parts.push_back(formatCount(at.subject.program->opCount(), "op"));
    return qt(join(parts, " · "));
}

GraphScene::GraphScene(std::shared_ptr<const graph::Drawing> drawing, GraphMarks marks, Framing framing)
    : m_drawing(std::move(drawing)), m_marks(std::move(marks)), m_framing(framing), m_origin(kMargin, kMargin),
      m_size(m_drawing->width + 2 * kMargin, m_drawing->height + 2 * kMargin) {
    const graph::Nesting& nesting = *m_drawing->nesting;
    const auto boxOf = [&](OpRef op) {
        return nesting.program().has(op) ? m_drawing->boxShowing(nesting.nodeOf(op)) : nullptr;
    };
    m_cursorBox = boxOf(m_marks.standpoint.op);
    m_selectedBox = m_drawing->boxShowing(m_marks.selectedNode);
    for (const auto& [op, index] : m_marks.findings)
        if (const graph::Box* box = boxOf(op)) {
            const Severity severity = m_marks.workspace->findings[index].severity;
            Severity& worst = m_flagged.try_emplace(box->node, severity).first->second;
            worst = std::min(worst, severity);
        }
    for (const OpRef op : m_marks.emphasised)
        if (const graph::Box* box = boxOf(op))
            m_emphasised.insert(box->node);
    if (m_marks.tintByTime)
        for (const graph::Box& box : m_drawing->boxes)
            m_mostSpent = std::max(m_mostSpent, box.open ? 0 : tallyOf(box.node).spent);
    if (framing == Framing::Titled) {
        const double width = std::max(m_size.width(), kNarrowestStill);
        m_origin += QPointF(std::round((width - m_size.width()) / 2), kTitleHeight + 6);
        m_size = {width, m_size.height() + kTitleHeight + 6 + kMargin +
                             legendHeight(legend(Theme::light()), width - 2 * kMargin)};
    }
}

GraphScene::Tally GraphScene::tallyOf(graph::NodeId node) const {
    const std::vector<graph::OpId>& ops = (*m_drawing->nesting)[node].ops;
    if (!m_marks.timings || m_marks.timings->empty() || ops.empty())
        return {};
    // A branch that is not taken does not keep its group from being done.
    Tally tally{0, 0};
    int counted = 0;
    for (const graph::OpId op : ops) {
        const graph::OpTiming& timing = (*m_marks.timings)[op];
        counted += timing.done != kNever || m_drawing->nesting->ops()[op].ref.block == 0 ? 1 : 0;
        tally.done += timing.done <= m_marks.cursor ? 1 : 0;
        tally.spent += timing.spent;
    }
    tally.done /= std::max(counted, 1);
    return tally;
}

QRectF GraphScene::boundsOf(const graph::Rect& rect) const {
    return {std::round(rect.x) + m_origin.x(), std::round(rect.y) + m_origin.y(), rect.width, rect.height};
}

const graph::Box* GraphScene::boxAt(QPointF point) const {
    const auto& boxes = m_drawing->boxes;
    const auto found = std::find_if(boxes.rbegin(), boxes.rend(),
                                    [&](const graph::Box& box) { return boundsOf(box.rect).contains(point); });
    return found == boxes.rend() ? nullptr : &*found;
}

const graph::TensorLabel* GraphScene::tensorAt(QPointF point) const {
    const auto found = std::ranges::find_if(
        m_drawing->tensors, [&](const graph::TensorLabel& label) { return boundsOf(label.rect).contains(point); });
    return found == m_drawing->tensors.end() ? nullptr : &*found;
}

std::optional<Hit> GraphScene::hitAt(QPointF point) const {
    const graph::Nesting& nesting = *m_drawing->nesting;
    const graph::OpGraph& ops = nesting.ops();
    Hit hit;
    if (m_marks.standpoint.process >= 0)
        hit.selection.process = m_marks.standpoint.process;
    if (const graph::TensorLabel* label = tensorAt(point)) {
        hit.bounds = boundsOf(label->rect);
        std::vector<std::string> names;
        for (const VersionId version : label->versions)
            names.push_back(ops.variableOf(version).name);
        hit.selection.variable = names[0];
        hit.tooltip = qt(names.size() > 1 ? listInWords(names)
                                          : graph::describeVersion(m_drawing->subject, ops, label->versions[0]));
        return hit;
    }
    const graph::Box* box = boxAt(point);
    if (box == nullptr)
        return std::nullopt;
    hit.bounds = boundsOf(box->rect);
    if (box->open)
        hit.bounds.setHeight(graph::metric::kTitleRow);
    if (!hit.bounds.contains(point))
        return std::nullopt;
    const graph::Node& node = nesting[box->node];
    if (node.op >= 0)
        hit.selection.op = SelectedOp{ops.programPtr(), ops[node.op].ref};
    if (!box->caption.weights.empty() && point.y() > hit.bounds.bottom() - graph::metric::kDetailRow - 4)
        hit.selection.variable = box->caption.weights[0].name;

    std::string text = graph::describeNode(m_drawing->subject, nesting, box->node);
    if (const Nanos spent = tallyOf(box->node).spent; spent > 0)
        text += fmt::format("\n{} in this {} ({})", formatTime(spent),
                            m_marks.standpoint.microBatch >= 0 ? "micro-batch" : "step",
                            m_marks.workspace->recording->measured ? "measured" : "simulated");
    std::set<std::size_t> findings;
    for (const auto& [op, index] : m_marks.findings)
        if (nesting.holds(box->node, nesting.nodeOf(op)) && findings.size() < 3 && findings.insert(index).second)
            text += "\n" + m_marks.workspace->findings[index].message;
    if (node.isGroup())
        text += box->open ? "\nDouble-click to fold it." : "\nDouble-click to open it.";
    hit.tooltip = qt(text);
    return hit;
}

std::optional<std::string> GraphScene::dot() const {
    return graph::dotOf(m_drawing->subject, *m_drawing->nesting, m_drawing->open);
}

Result<std::unique_ptr<Scene>> makeGraphScene(const ViewState& state, const SceneOptions& options, Progress& progress) {
    if (!options.mode.empty() && options.mode != "cursor" && options.mode != "time")
        return fail("the graph has no mode '{}'; its modes are cursor and time", options.mode);
    GraphMarks marks{.workspace = state.workspace, .cursor = state.cursor, .tintByTime = options.mode == "time"};
    if (state.workspace)
        marks.standpoint = graph::standpointOf(*state.workspace, state.selection.process.value_or(0), state.cursor);
    const ProgramPtr program = marks.standpoint.subject.program;
    if (!program)
        return fail("there is no program to draw as a graph");
    progress.begin("Laying out the graph");
    const auto nesting = std::make_shared<const graph::Nesting>(program);
    graph::OpenGroups open = options.unfolded ? nesting->allGroups() : nesting->overview();
    if (options.mode == "cursor" && marks.standpoint.op.valid())
        for (const graph::NodeId group : nesting->pathTo(nesting->nodeOf(marks.standpoint.op)))
            open.insert(group);
    marks.timings = std::make_shared<const std::vector<graph::OpTiming>>(
        graph::timingsOf(*state.workspace, marks.standpoint, nesting->ops()));
    marks.findings = graph::findingsOf(*state.workspace, marks.standpoint);
    marks.selectedVariable = program->find(state.selection.variable);
    if (state.selection.op && state.selection.op->program == program)
        marks.selectedNode = nesting->nodeOf(state.selection.op->ref);
    graph::LayoutProcess process;
    auto drawing = std::make_shared<const graph::Drawing>(
        SS_TRY(graph::draw(marks.standpoint.subject, nesting, open, graphMeasure(), process, progress.stopToken())));
    return std::make_unique<GraphScene>(std::move(drawing), std::move(marks), GraphScene::Framing::Titled);
}

} // namespace shardscope
