#include "ui/inspector/heter_description.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/heter_scene.h"

namespace shardscope {
namespace {

constexpr std::size_t kMostHeterFacts = 24;

std::array<std::pair<const char*, const heter::Reasons*>, 4> namedSets(const heter::Half& half) {
    return {{{"entrance", &half.entrance},
             {"exit", &half.exit},
             {"private", &half.privates},
             {"persistables", &half.persistables}}};
}

void addLimited(FactGroup group, Description& out) {
    if (const auto more = std::ssize(group.facts) - static_cast<std::ptrdiff_t>(kMostHeterFacts); more > 1) {
        group.facts.resize(kMostHeterFacts);
        group.facts.push_back({"", "", "and " + formatCount(more) + " more"});
    }
    if (!group.facts.empty())
        out.groups.push_back(std::move(group));
}

Description describeHeterBlock(const ViewState& state, int index) {
    const HeterReport& report = *state.workspace->heter;
    const heter::Split& split = report.planned.split.value();
    const heter::Stage& stage = split.stages[index];
    const heter::StageLoad& load = report.flows.value().stages[index];
    Description out{.title = asSentence(split.nameOf(index)),
                    .subtitle =
                        fmt::format("{} · {}", formatCount(stage.workers, "worker"),
                                    formatCount(std::ssize(stage.forward.ops) + std::ssize(stage.backward.ops), "op"))};
    out.title.pop_back();
    for (const Finding& finding : state.workspace->findings)
        if (finding.code == "limiting_stage" && report.flows->throughput.stage == index)
            out.sentence = finding.message;
    out.groups.push_back(
        {"A micro-batch, simulated",
         {{"Forward", formatTime(load.forward)},
          {"Backward", formatTime(load.backward)},
          {"In the queue", formatTime(load.queueWait), "at most " + formatCount(load.peakQueue) + " wait"}}});
    FactGroup workers{"Workers"};
    for (const heter::WorkerLoad& worker : load.workers)
        workers.facts.push_back(
            {fmt::format("Worker {}", workers.facts.size()),
             fmt::format("busy {}, link {}", formatPercent(worker.busy), formatPercent(worker.linkBusy)),
             worker.threads.empty() ? "no thread" : "threads " + formatRanks(worker.threads),
             Located{{.process = worker.process}}});
    addLimited(std::move(workers), out);
    const std::optional<ProcessId> process = state.selection.process;
    for (const heter::Half* half : {&stage.forward, &stage.backward}) {
        FactGroup group{half == &stage.forward ? "Forward half" : "Backward half"};
        for (const auto& [name, set] : namedSets(*half))
            for (const auto& entry : *set)
                if (set == &half->entrance || set == &half->exit)
                    group.facts.push_back(
                        {name, entry.first, "", Located{{.process = process, .variable = entry.first}}});
        addLimited(std::move(group), out);
    }
    FactGroup sends{"To the servers"};
    for (const std::string& name : stage.sends)
        sends.facts.push_back({"sends", name, "", Located{{.process = process, .variable = name}}});
    addLimited(std::move(sends), out);
    return out;
}

Description describeHeterCut(const ViewState& state, int cut) {
    const HeterReport& report = *state.workspace->heter;
    const heter::Split& split = report.planned.split.value();
    const heter::Flows& flows = report.flows.value();
    Description out{.title = report.design ? fmt::format("Cut {}", cut) : "Joint",
                    .subtitle = fmt::format("Between {} and {}", split.nameOf(cut), split.nameOf(cut + 1))};
    for (const std::size_t index : {static_cast<std::size_t>(cut), split.boundaries.size() - 1 - cut}) {
        const heter::Boundary& boundary = split.boundaries[index];
        const heter::Passage* last = heter::latestPassage(flows, index, state.cursor);
        const ProcessId sender = last != nullptr ? last->from : report.processOf(boundary.from);
        FactGroup group{boundary.message};
        group.facts.push_back({"Last sent", last != nullptr ? heter::describe(last->batch) : "none yet",
                               last != nullptr ? formatTime(last->arrived - last->sent) + " on the way" : ""});
        for (int variable = 0; variable < std::ssize(boundary.variables); ++variable) {
            const heter::Crossing& crossing = boundary.variables[variable];
            group.facts.push_back({formatBytes(flows.meanBytes(index, variable)), crossing.variable.name,
                                   crossing.reason,
                                   Located{{.process = sender, .variable = crossing.variable.name, .cut = cut}}});
        }
        addLimited(std::move(group), out);
    }
    return out;
}

} // namespace

std::optional<Description> describeHeterPart(const ViewState& state) {
    const Selection& selection = state.selection;
    const HeterReport* report = state.workspace ? state.workspace->heter.get() : nullptr;
    if (report == nullptr || !report->flows || !selection.variable.empty() || selection.op)
        return std::nullopt;
    const auto stages = std::ssize(report->flows->stages);
    if (selection.block && *selection.block >= 0 && *selection.block < stages)
        return describeHeterBlock(state, *selection.block);
    if (selection.cut && *selection.cut >= 0 && *selection.cut + 1 < stages)
        return describeHeterCut(state, *selection.cut);
    return std::nullopt;
}

void addHeterReasons(const ViewState& state, Description& description) {
    const HeterReport* report = state.workspace ? state.workspace->heter.get() : nullptr;
    const std::string& name = state.selection.variable;
    if (report == nullptr || !report->planned.split || name.empty())
        return;
    const heter::Split& split = *report->planned.split;
    FactGroup group{"In the split"};
    for (int stage = 0; stage < std::ssize(split.stages); ++stage)
        for (const bool backward : {false, true})
            for (const auto& [set, reasons] :
                 namedSets(backward ? split.stages[stage].backward : split.stages[stage].forward))
                if (const auto found = reasons->find(name); found != reasons->end())
                    group.facts.push_back({fmt::format("Stage {}", stage),
                                           fmt::format("{} {}", backward ? "backward" : "forward", set),
                                           found->second});
    for (const heter::Boundary& boundary : split.boundaries)
        for (const heter::Crossing& crossing : boundary.variables)
            if (crossing.variable.name == name && !report->design)
                group.facts.push_back({"Leaves", split.nameOf(boundary.from), crossing.reason});
    addLimited(std::move(group), description);
}

} // namespace shardscope
