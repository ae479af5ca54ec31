#include "debug/element_history.h"

#include "analysis/divergence.h"
#include "base/units.h"
#include "debug/element_sources.h"
#include "debug/table_history.h"
#include "ops/communication.h"
#include "sim/interventions.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

std::string howGiven(const Recording& recording, const Held& held, const Making& making) {
    const std::int32_t index = recording.processes[held.process].program;
    const Program* program = making.program != nullptr ? making.program
                             : index < 0               ? nullptr
                                                       : recording.programs[index].get();
    const VarId id = program != nullptr ? program->find(held.variable) : kNoVar;
    if (id != kNoVar && program->variable(id).persistable)
        return held.writer ? "state that came from outside" : "the value that the job starts with";
    return id != kNoVar && (!held.writer || program->variable(id).feed) ? "fed to this step"
                                                                        : "from outside the program";
}

/// Whether this version is what one of the job's edits makes of the one before.
bool wasEdited(const Workspace& workspace, const Held& held) {
    if (held.writer || !held.tensor.known() || !workspace.job || !workspace.job->interventions)
        return false;
    const auto before = heldAt(*workspace.recording, held.process, held.variable, held.written - 1);
    return std::ranges::any_of(workspace.job->interventions->faults, [&](const Intervention& edit) {
        const std::int64_t at = edit.element.value_or(0);
        if (edit.variable != held.variable || edit.key || at >= held.tensor.count())
            return false;
        const bool follows = before && before->tensor.known() && at < before->tensor.count();
        if (!follows && edit.change != Intervention::Change::Set)
            return false;
        const double is = held.tensor.at(at), was = follows ? before->tensor.at(at) : 0;
        const double made = Tensor::filled(held.tensor.dtype(), {}, edit.edited(at, was)).at(0);
        return (is == made && is != was) || (std::isnan(is) && std::isnan(made) && !std::isnan(was));
    });
}

std::string howMade(const Recording& recording, const Held& held, const Making& making) {
    const auto comm = making.op != nullptr ? communicationOf(*making.op) : std::nullopt;
    switch (making.kind) {
    case Making::Kind::Given:
        return howGiven(recording, held, making);
    case Making::Kind::Copy:
        return "the same number";
    case Making::Kind::Move:
        return "from another position";
    case Making::Kind::Message:
        return making.sources.empty() ? "from outside the job"
                                      : "from " + recording.processes[making.sources[0].held.process].name;
    case Making::Kind::Gather:
        return fmt::format("one piece of {}", making.sources.size());
    case Making::Kind::Reduce:
        return fmt::format("{} of {}", nameOf(comm ? comm->reduce : ReduceOp::Sum),
                           formatCount(std::ssize(making.sources), "term"));
    case Making::Kind::Compute:
        break;
    }
    const Location where = making.program->locationOf(*making.op);
    if (where.line > 0)
        return where.shortText();
    return making.sources.empty() ? "a constant" : fmt::format("op {}", recording.sites[making.span->site].op.index);
}

/// The first wrong element, or the first that is not finite, or else the first.
std::int64_t elementToShow(const Workspace& workspace, const Held& held) {
    if (workspace.divergence && workspace.divergence->value.key() == held.key())
        return workspace.divergence->place.element.value_or(0);
    for (std::int64_t i = 0; held.tensor.known() && i < held.tensor.count(); ++i)
        if (!std::isfinite(held.tensor.at(i)))
            return i;
    return 0;
}

} // namespace

std::string HistoryNode::valueText() const {
    if (value && isInteger(held.tensor.dtype()))
        return std::to_string(held.tensor.integerAt(element));
    return value ? formatReal(*value) : std::string(kUnknownText);
}

std::string_view HistoryNode::verb() const {
    static constexpr std::array<std::string_view, 7> verbs = {"given",    "copied",  "moved",   "received",
                                                              "gathered", "reduced", "computed"};
    return verbs[static_cast<std::size_t>(kind)];
}

Result<ElementHistory> ElementHistory::of(WorkspacePtr workspace, ProcessId process, const std::string& variable,
                                          std::optional<std::int64_t> element, Moment moment, int computations) {
    const Recording* recording = workspace->recording.get();
    if (recording == nullptr || !recording->values)
        return fail("only a simulated run has values to follow");
    const std::optional<Held> held = heldAt(*recording, process, variable, moment);
    if (!held)
        return fail("{} holds no tensor '{}' at {}", recording->processes[process].name, variable, formatTime(moment));
    if (!held->tensor.known() && workspace->job && workspace->job->fidelity == Fidelity::Shapes)
        return fail("this run tracks only shapes; set 'fidelity: values' to follow a number");
    if (element.value_or(0) >= held->tensor.count() || element.value_or(0) < 0)
        return fail("'{}' is {} on {}, and has no such element", variable, describe(held->tensor),
                    recording->processes[process].name);
    ElementHistory history;
    history.m_workspace = std::move(workspace);
    history.add(-1, *held, element ? *element : elementToShow(*history.m_workspace, *held), {});
    history.unfold(0, computations);
    return history;
}

int ElementHistory::add(int parent, const Held& held, std::int64_t element, const Region& region) {
    const Recording& recording = *m_workspace->recording;
    const Making making = makingOf(recording, held);
    if (making.kind == Making::Kind::Copy && !making.span)
        return add(parent, making.sources.front().held, element, region);
    const Tensor& tensor = held.tensor;
    HistoryNode node{.held = held,
                     .element = element,
                     .name = held.variable + (held.item < 0 ? "" : fmt::format("#{}", held.item)) +
                             (tensor.count() > 1 ? formatIndex(tensor.shape(), element) : ""),
                     .kind = making.kind,
                     .span = making.span,
                     .op = making.span ? recording.sites[making.span->site].name : "",
                     .how = howMade(recording, held, making),
                     .parent = parent,
                     .folded = making.kind != Making::Kind::Given && !making.sources.empty()};
    if (tensor.known())
        node.value = tensor.at(element);
    if (!region.empty())
        node.among = fmt::format("{} of {} in {}", node.value && std::isfinite(*node.value) ? "largest" : "one",
                                 formatCount(elementCount(shapeOf(region))), formatRegion(region));
    if (const Divergence* wrong = m_workspace->divergence.get(); wrong != nullptr && wrong->value.key() == held.key() &&
                                                                 wrong->terms.empty() && wrong->wrongCount > 0 &&
                                                                 wrong->wrongAt(element))
        node.expected = wrong->expected.at(element);
    if (making.kind == Making::Kind::Given && wasEdited(*m_workspace, held))
        node.how = "after a fault's edit";
    else if (making.kind == Making::Kind::Given)
        noteTableSource(*m_workspace, node);
    m_nodes.push_back(std::move(node));
    return static_cast<int>(m_nodes.size()) - 1;
}

void ElementHistory::unfold(int first, int computations) {
    constexpr std::size_t kMostSources = 8;
    const std::size_t mostNodes = m_nodes.size() + 60 * static_cast<std::size_t>(std::max(computations, 1));
    const Recording& recording = *m_workspace->recording;
    // Level by level, so that what is left folded is the furthest.
    std::vector<std::pair<int, int>> open = {{first, computations}};
    for (std::size_t next = 0; next < open.size() && m_nodes.size() < mostNodes; ++next) {
        const auto [index, budget] = open[next];
        const HistoryNode node = m_nodes[index];
        const int left = budget - (node.kind == Making::Kind::Compute ? 1 : 0);
        if (!node.folded || left < 0)
            continue;
        std::vector<int> added;
        std::vector<ElementSource> sources;
        if (node.table) {
            TableSources found = tableSourcesOf(*m_workspace, node);
            for (HistoryNode& row : found.rows) {
                row.parent = index;
                added.push_back(static_cast<int>(m_nodes.size()));
                m_nodes.push_back(std::move(row));
            }
            sources = std::move(found.elements);
        } else {
            sources = sourcesOfElement(recording, node.held, makingOf(recording, node.held), node.element);
        }
        for (const ElementSource& source : std::span(sources).first(std::min(sources.size(), kMostSources)))
            added.push_back(add(index, source.held, source.element, source.region));
        for (const int source : added)
            open.emplace_back(source, left);
        HistoryNode& opened = m_nodes[index];
        opened.folded = false;
        opened.unlisted = static_cast<std::int64_t>(sources.size() - std::min(sources.size(), kMostSources));
        opened.sources = std::move(added);
        if (opened.sources.empty() && !node.table)
            opened.how = "filled in, from no operand";
    }
}

Located ElementHistory::locate(int index) const {
    const HistoryNode& node = m_nodes[index];
    Selection selection = node.span ? selectionOf(*m_workspace->recording, *node.span) : Selection();
    selection.process = node.held.process;
    selection.table = node.table;
    if (node.table && (node.width > 0 || node.held.variable.empty()))
        selection.key = node.key;
    if (heldAt(*m_workspace->recording, node.held.process, node.held.variable, node.held.written)) {
        selection.variable = node.held.variable;
        selection.element = node.element;
    }
    return {selection, node.held.written};
}

std::string ElementHistory::text() const {
    std::string text;
    const std::function<void(int, const std::string&, const std::string&)> write =
        [&](int index, const std::string& lead, const std::string& indent) {
            const HistoryNode& node = m_nodes[index];
            text += fmt::format("{}{} = {}{}  on {} at {}: {}{}{}{}\n", lead, node.name, node.valueText(),
                                node.expected ? fmt::format(" (should be {})", formatReal(*node.expected)) : "",
                                m_workspace->recording->processes[node.held.process].name,
                                formatTime(node.held.written), node.op.empty() ? "" : node.op + ", ", node.how,
                                node.among.empty() ? "" : "; " + node.among, node.folded ? " …" : "");
            for (const int source : node.sources) {
                const bool isLast = source == node.sources.back() && node.unlisted == 0;
                write(source, indent + (isLast ? "└─ " : "├─ "), indent + (isLast ? "   " : "│  "));
            }
            if (node.unlisted > 0)
                text += fmt::format("{}└─ and {} more\n", indent, formatCount(node.unlisted));
        };
    write(0, "", "");
    return text;
}

} // namespace shardscope
