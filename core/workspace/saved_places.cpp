#include "workspace/saved_places.h"

#include "ps/report.h"

#include <algorithm>
#include <charconv>

namespace shardscope {
namespace {

std::optional<ProcessId> processCalled(const Recording& recording, const std::string& name) {
    const auto found = std::ranges::find(recording.processes, name, &Process::name);
    return found == recording.processes.end()
               ? std::nullopt
               : std::optional(static_cast<ProcessId>(found - recording.processes.begin()));
}

/// Where counting starts: at the start of the step, which is counted from 1, or at 0 without one.
std::optional<Moment> countingStart(const Process& process, std::optional<int> step) {
    if (!step)
        return 0;
    const auto phase = std::ranges::find(process.steps, *step - 1, &Phase::step);
    return phase == process.steps.end() ? std::nullopt : std::optional(phase->start);
}

YamlDraft nameSpan(const Recording& recording, const Span& span) {
    const Lane& lane = recording.lanes[span.lane];
    const Process& process = recording.processes[lane.process];
    const Site& site = recording.sites[span.site];
    std::optional<int> step;
    for (const Phase& phase : process.steps)
        if (phase.step >= 0 && phase.start <= span.start)
            step = phase.step + 1;
    const Moment from = countingStart(process, step).value_or(0);
    std::int64_t earlier = 0;
    forEachSpan(recording, span.lane, span.depth, from, span.end, [&](const Span& other) {
        if (other.row > span.row || (other.row == span.row && other.start >= span.start))
            return false;
        const Site& its = recording.sites[other.site];
        earlier += other.start >= from && its.name == site.name && its.label == site.label ? 1 : 0;
        return true;
    });
    const auto twins = std::count_if(process.lanes.begin(), std::ranges::find(process.lanes, span.lane),
                                     [&](LaneId other) { return recording.lanes[other].name == lane.name; });
    YamlDraft named;
    named.text("process", process.name).text("lane", lane.name);
    if (twins > 0)
        named.number("lane_skip", twins);
    if (span.depth > 0)
        named.number("depth", span.depth);
    return named.number("step", step).text("name", site.name).text("label", site.label).number("skip", earlier);
}

/// The index of the item that matches after `skip` others have.
template <typename Items, typename Matches>
std::optional<std::size_t> matchAfter(const Items& items, std::int64_t skip, Matches matches) {
    for (std::size_t index = 0; index < items.size(); ++index)
        if (matches(items[index]) && skip-- == 0)
            return index;
    return std::nullopt;
}

template <typename Items, typename Matches>
std::int64_t matchesBefore(const Items& items, std::size_t index, Matches matches) {
    return std::count_if(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(index), matches);
}

Result<std::optional<Span>> findSpan(const Recording& recording, const YamlField& named) {
    const auto id = processCalled(recording, SS_TRY(textUnder(named, "process")));
    if (!id)
        return std::nullopt;
    const Process& process = recording.processes[*id];
    const std::string laneName = SS_TRY(textUnder(named, "lane"));
    const std::string name = SS_TRY(textUnder(named, "name"));
    const std::string label = SS_TRY(textUnder(named, "label"));
    const auto lane = matchAfter(process.lanes, SS_TRY(numberUnder(named, "lane_skip")).value_or(0),
                                 [&](LaneId other) { return recording.lanes[other].name == laneName; });
    const int depth = SS_TRY(countUnder(named, "depth")).value_or(0);
    const auto from = countingStart(process, SS_TRY(countUnder(named, "step", 1)));
    std::int64_t skip = SS_TRY(numberUnder(named, "skip")).value_or(0);
    if (!lane || !from || depth >= std::ssize(recording.lanes[process.lanes[*lane]].tracks))
        return std::nullopt;
    std::optional<Span> found;
    forEachSpan(recording, process.lanes[*lane], depth, *from, recording.end, [&](const Span& span) {
        const Site& site = recording.sites[span.site];
        if (span.start >= *from && site.name == name && site.label == label && skip-- == 0)
            found = span;
        return !found;
    });
    return found;
}

/// Every program that an op can be selected in, each under a name that says whose it is.
std::vector<std::pair<std::string, ProgramPtr>> programsByName(const Workspace& workspace) {
    std::vector<std::pair<std::string, ProgramPtr>> all;
    if (const Recording* recording = workspace.recording.get())
        for (const Process& process : recording->processes)
            if (process.program >= 0)
                all.emplace_back(process.name, recording->programs[process.program]);
    for (std::size_t rank = 0; workspace.job && rank < workspace.job->ranks.size(); ++rank) {
        all.emplace_back(fmt::format("main {}", rank), workspace.job->ranks[rank].main);
        all.emplace_back(fmt::format("startup {}", rank), workspace.job->ranks[rank].startup);
    }
    if (workspace.plan) {
        all.emplace_back("one device", workspace.plan->source);
        for (const PassStage& stage : workspace.plan->stages)
            for (std::size_t rank = 0; rank < stage.programs.size(); ++rank)
                all.emplace_back(fmt::format("{} after {}", rank, stage.name), stage.programs[rank]);
    }
    if (workspace.ps && workspace.ps->plan) {
        const ps::Plan& plan = *workspace.ps->plan;
        all.emplace_back("inference", plan.inference);
        all.emplace_back("inference source", plan.inferenceSource);
        for (std::size_t index = 0; index < plan.trainers.size(); ++index)
            for (const ps::Stage& stage : plan.trainers[index].stages) {
                all.emplace_back(fmt::format("main {} after {}", index, stage.name), stage.programs.main);
                all.emplace_back(fmt::format("startup {} after {}", index, stage.name), stage.programs.startup);
            }
    }
    for (std::size_t index = 0; workspace.recording && index < workspace.recording->programs.size(); ++index)
        all.emplace_back(fmt::format("program {}", index), workspace.recording->programs[index]);
    return all;
}

YamlDraft nameOp(const Workspace& workspace, const SelectedOp& selected) {
    for (const auto& [name, program] : programsByName(workspace)) {
        if (program != selected.program)
            continue;
        const Op& op = selected.op();
        const auto alike = [&](const Op& other) { return other.type == op.type && other.origin == op.origin; };
        YamlDraft named;
        named.text("program", name).number("block", selected.ref.block).text("type", op.type);
        if (op.origin.valid())
            named.number("origin_block", op.origin.block).number("origin", op.origin.index);
        return named.number("skip", matchesBefore(program->blocks[selected.ref.block].ops, selected.ref.index, alike));
    }
    return {};
}

Result<std::optional<SelectedOp>> findOp(const Workspace& workspace, const YamlField& named) {
    const std::string wanted = SS_TRY(textUnder(named, "program"));
    const std::string type = SS_TRY(textUnder(named, "type"));
    const int block = SS_TRY(countUnder(named, "block")).value_or(0);
    const OpRef origin{SS_TRY(countUnder(named, "origin_block")).value_or(-1),
                       SS_TRY(countUnder(named, "origin")).value_or(-1)};
    const std::int64_t skip = SS_TRY(numberUnder(named, "skip")).value_or(0);
    const auto alike = [&](const Op& op) { return op.type == type && op.origin == origin; };
    for (const auto& [name, program] : programsByName(workspace))
        if (name == wanted && program && block < std::ssize(program->blocks))
            if (const auto index = matchAfter(program->blocks[block].ops, skip, alike))
                return SelectedOp{program, {block, static_cast<std::int32_t>(*index)}};
    return std::nullopt;
}

/// "trainer 0 > server 1: pull_sparse".
std::string routeOf(const Recording& recording, const Flow& flow) {
    const auto owner = [&](LaneId lane) {
        return lane < 0 ? std::string() : recording.processes[recording.lanes[lane].process].name;
    };
    return fmt::format("{} > {}: {}", owner(flow.from), owner(flow.to), recording.sites[flow.site].name);
}

/// An item of a list, by its name and by how many of that name come first.
template <typename Items, typename Name>
YamlDraft nameItem(const Items& items, std::optional<std::size_t> index, Name nameOfItem) {
    if (!index || *index >= items.size())
        return {};
    const std::string name = std::invoke(nameOfItem, items[*index]);
    const auto alike = [&](const auto& item) { return std::invoke(nameOfItem, item) == name; };
    return YamlDraft().text("name", name).number("skip", matchesBefore(items, *index, alike));
}

template <typename Items, typename Name>
Result<std::optional<std::size_t>> findItem(const Items& items, const YamlField* named, Name nameOfItem) {
    if (named == nullptr)
        return std::nullopt;
    const std::string name = SS_TRY(textUnder(*named, "name"));
    return matchAfter(items, SS_TRY(numberUnder(*named, "skip")).value_or(0),
                      [&](const auto& item) { return std::invoke(nameOfItem, item) == name; });
}

} // namespace

YamlDraft nameMoment(const Workspace& workspace, Moment moment, const Selection& selection) {
    const Recording* recording = workspace.recording.get();
    YamlDraft named;
    if (recording == nullptr)
        return named;
    named.number("ns", moment).flag("end", moment == recording->end);
    // The op that ends nearest to the moment, in the selected process if there is one.
    std::optional<Span> nearest;
    for (LaneId lane = 0; lane < std::ssize(recording->lanes) && moment != recording->end; ++lane)
        if (const ProcessId owner = recording->lanes[lane].process; selection.process.value_or(owner) == owner)
            if (const auto span = latestSpan(*recording, lane, 0, moment);
                span && (!nearest || std::abs(span->end - moment) < std::abs(nearest->end - moment)))
                nearest = span;
    if (nearest)
        named.mapping("near", nameSpan(*recording, *nearest).number("after_ns", moment - nearest->end));
    return named;
}

Result<Moment> findMoment(const Workspace& workspace, const YamlField& named, bool sameTimes) {
    const Recording* recording = workspace.recording.get();
    const std::optional<Moment> saved = SS_TRY(numberUnder(named, "ns"));
    if (recording == nullptr || !saved)
        return openingMoment(workspace);
    if (SS_TRY(flagUnder(named, "end")))
        return recording->end;
    const YamlField& near = *SS_TRY(mappingUnder(named, "near"));
    const std::optional<Span> span = sameTimes ? std::nullopt : SS_TRY(findSpan(*recording, near));
    if (!span)
        return std::min(*saved, recording->end);
    const Nanos after = SS_TRY(numberUnder(near, "after_ns", -kNever)).value_or(0);
    return span->end + std::min(std::max(after, span->start - span->end), recording->end - span->end);
}

YamlDraft nameSelection(const Workspace& workspace, const Selection& selection) {
    YamlDraft named;
    if (const Recording* recording = workspace.recording.get()) {
        if (selection.process && *selection.process >= 0 && *selection.process < std::ssize(recording->processes))
            named.text("process", recording->processes[*selection.process].name);
        if (selection.span)
            named.mapping("span", nameSpan(*recording, *selection.span));
        if (selection.call)
            if (const std::vector<Span> parts = spansOf(*recording, *selection.call); !parts.empty())
                named.mapping("call", nameSpan(*recording, parts.front()));
        named.mapping("message", nameItem(recording->flows, selection.flow,
                                          [&](const Flow& flow) { return routeOf(*recording, flow); }));
    }
    if (selection.op)
        named.mapping("op", nameOp(workspace, *selection.op));
    if (workspace.plan)
        named.mapping("move", nameItem(workspace.plan->moves, selection.move, &TensorMove::variable));
    return named.text("variable", selection.variable)
        .number("element", selection.element)
        .number("table", selection.table)
        .text("key", selection.key ? std::to_string(*selection.key) : "")
        .number("block", selection.block)
        .number("cut", selection.cut)
        .mapping("finding", nameItem(workspace.findings, selection.finding, &Finding::code));
}

Result<Selection> findSelection(const Workspace& workspace, const YamlField& named) {
    Selection selection;
    selection.variable = SS_TRY(textUnder(named, "variable"));
    selection.element = SS_TRY(numberUnder(named, "element"));
    selection.table = SS_TRY(countUnder(named, "table"));
    if (const YamlField* key = named.find("key")) {
        const char* end = key->scalar.data() + key->scalar.size();
        if (const auto read = std::from_chars(key->scalar.data(), end, selection.key.emplace());
            read.ec != std::errc() || read.ptr != end)
            return key->mustBe("a table's key");
    }
    if (workspace.heter) {
        selection.block = SS_TRY(countUnder(named, "block"));
        selection.cut = SS_TRY(countUnder(named, "cut"));
    }
    selection.finding = SS_TRY(findItem(workspace.findings, named.find("finding"), &Finding::code));
    if (workspace.plan)
        selection.move = SS_TRY(findItem(workspace.plan->moves, named.find("move"), &TensorMove::variable));
    if (const YamlField* op = named.find("op"))
        selection.op = SS_TRY(findOp(workspace, *op));
    const Recording* recording = workspace.recording.get();
    if (recording == nullptr)
        return selection;
    selection.process = processCalled(*recording, SS_TRY(textUnder(named, "process")));
    selection.span = SS_TRY(findSpan(*recording, *SS_TRY(mappingUnder(named, "span"))));
    if (const auto part = SS_TRY(findSpan(*recording, *SS_TRY(mappingUnder(named, "call")))))
        selection.call = part->call;
    selection.flow = SS_TRY(
        findItem(recording->flows, named.find("message"), [&](const Flow& flow) { return routeOf(*recording, flow); }));
    return selection;
}

} // namespace shardscope
