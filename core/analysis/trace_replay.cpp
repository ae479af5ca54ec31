#include "analysis/trace_replay.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

namespace shardscope {
namespace {

Nanos lowerMedian(std::vector<Nanos>& values) {
    const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
    std::nth_element(values.begin(), middle, values.end());
    return *middle;
}

std::vector<Suspect> suspectsOf(const Recording& recording, std::span<const ProcessId> likely) {
    using Kind = Suspect::Kind;
    std::map<Kind, std::map<int, std::vector<ProcessId>>> sets;
    for (ProcessId id = 0; id < std::ssize(recording.processes); ++id) {
        const Process& process = recording.processes[id];
        if (process.lanes.empty() || process.rank < 0)
            continue;
        sets[Kind::Rank][process.rank].push_back(id);
        if (process.host >= 0)
            sets[Kind::Host][process.host].push_back(id);
        if (process.stage >= 0 && isPipeline(recording)) {
            std::vector<ProcessId>& stage = sets[Kind::Stage][process.stage];
            sets[Kind::Replica][static_cast<int>(stage.size())].push_back(id);
            stage.push_back(id);
        }
    }
    std::vector<Suspect> suspects;
    for (const Kind kind : {Kind::Stage, Kind::Replica, Kind::Host, Kind::Rank})
        for (const auto& [number, processes] : sets[kind])
            if (sets[kind].size() > 1)
                suspects.push_back({kind, number, processes});
    std::stable_partition(suspects.begin(), suspects.end(), [&](const Suspect& suspect) {
        return suspect.kind == Kind::Stage ||
               (suspect.kind == Kind::Rank && std::ranges::count(likely, suspect.processes.front()) > 0);
    });
    return suspects;
}

} // namespace

bool isPipeline(const Recording& recording) {
    return !recording.processes.empty() &&
           (recording.processes.back().stage > 0 ||
            std::ranges::any_of(recording.processes, [](const Process& process) { return process.stage > 0; }));
}

/// Data-parallel ranks run the same ops in the same order, so there a type is the n-th span of a name in a step. Stages
/// do not, so there it is a name within the forward, backward or update part.
Replay::Replay(const Recording& recording)
    : m_steps(stepGraphs(recording)), m_processCount(recording.processes.size()) {
    m_whole = std::erase_if(m_steps, [](const WorkGraph& step) { return step.tooLong; }) == 0;
    const bool pipeline = isPipeline(recording);
    absl::flat_hash_map<std::string_view, std::uint32_t> names;
    std::vector<std::uint32_t> nameOfSite;
    nameOfSite.reserve(recording.sites.size());
    for (const Site& site : recording.sites)
        nameOfSite.push_back(names.try_emplace(site.name, names.size()).first->second);

    struct Samples {
        std::vector<Nanos> lengths, delays;
        bool isTransfer = false;
    };
    std::vector<Samples> samples;
    absl::flat_hash_map<std::pair<std::uint32_t, int>, std::uint32_t> types;
    for (const WorkGraph& graph : m_steps) {
        absl::flat_hash_map<std::pair<ProcessId, std::uint32_t>, int> seen;
        std::vector<std::uint32_t>& typeOfNode = m_types.emplace_back();
        for (const WorkNode& node : graph.nodes) {
            const std::uint32_t name = nameOfSite[node.span.site];
            const bool isTransfer =
                node.meeting >= 0 || recording.sites[node.span.site].kind == SpanKind::Communication;
            const Phase* part = pipeline && !isTransfer ? phaseAt(recording.processes[node.process].parts,
                                                                  std::midpoint(node.span.end, node.span.start))
                                                        : nullptr;
            const int place = !pipeline         ? seen[{node.process, name}]++
                              : part != nullptr ? static_cast<int>(part->kind)
                                                : -1;
            typeOfNode.push_back(types.try_emplace({name, place}, types.size()).first->second);
            samples.resize(types.size());
            samples[typeOfNode.back()].lengths.push_back(node.length());
            samples[typeOfNode.back()].delays.push_back(node.delay);
            samples[typeOfNode.back()].isTransfer = isTransfer;
        }
        m_nodeCount += graph.nodes.size();
    }
    for (Samples& type : samples) {
        const double mean =
            std::accumulate(type.lengths.begin(), type.lengths.end(), 0.0) / static_cast<double>(type.lengths.size());
        m_typical.push_back(
            {type.isTransfer ? lowerMedian(type.lengths) : static_cast<Nanos>(mean), lowerMedian(type.delays)});
    }
    if (pipeline)
        m_pipelineDelay = stepTime({}, Delays::Kept) - stepTime({}, Delays::Dropped);
}

/// A pipeline's trace may leave its transfers out. Its delays then hide waits, which would not stay as they were.
Nanos Replay::stepIfTypical(std::span<const ProcessId> processes) const {
    const Nanos kept = stepTime(processes, Delays::Kept);
    return m_pipelineDelay ? std::min(kept, stepTime(processes, Delays::Dropped) + *m_pipelineDelay) : kept;
}

Nanos Replay::stepTime(std::span<const ProcessId> typical, Delays delays) const {
    std::vector<char> isTypical(m_processCount);
    for (const ProcessId process : typical)
        isTypical[process] = 1;
    Nanos total = 0;
    std::vector<Nanos> ends, met;
    for (std::size_t step = 0; step < m_steps.size(); ++step) {
        const WorkGraph& graph = m_steps[step];
        ends.assign(graph.nodes.size(), 0);
        met.assign(graph.meetings.size(), -1);
        const auto arrival = [&](std::uint32_t id) {
            const WorkNode& node = graph.nodes[id];
            Nanos ready = 0;
            for (std::uint32_t at = node.firstFollowed; at < node.endFollowed; ++at)
                ready = std::max(ready, ends[graph.follows[at]]);
            if (delays == Delays::Dropped)
                return ready;
            // Making a rank typical takes its unusual delays away, and adds none.
            return ready + (isTypical[node.process] != 0 ? std::min(node.delay, m_typical[m_types[step][id]].delay)
                                                         : node.delay);
        };
        for (const std::uint32_t id : graph.order) {
            const WorkNode& node = graph.nodes[id];
            if (node.meeting >= 0 && met[node.meeting] < 0)
                for (const std::uint32_t member : graph.meetings[node.meeting].members)
                    met[node.meeting] = std::max({met[node.meeting], arrival(member), Nanos{0}});
            ends[id] = (node.meeting >= 0 ? met[node.meeting] : arrival(id)) +
                       (isTypical[node.process] != 0 ? m_typical[m_types[step][id]].length : node.length());
        }
        total += *std::ranges::max_element(ends);
    }
    return total / std::max<std::ptrdiff_t>(std::ssize(m_steps), 1);
}

std::optional<Excess> Replay::largestExcess(const Recording& recording, std::span<const ProcessId> processes) const {
    std::vector<char> chosen(m_processCount);
    for (const ProcessId process : processes)
        chosen[process] = 1;
    std::map<std::string_view, std::array<Nanos, 3>> sums;
    for (std::size_t step = 0; step < m_steps.size(); ++step) {
        for (std::size_t id = 0; id < m_steps[step].nodes.size(); ++id) {
            const WorkNode& node = m_steps[step].nodes[id];
            if (chosen[node.process] == 0)
                continue;
            const Site& site = recording.sites[node.span.site];
            auto& [recorded, typical, count] =
                sums[site.kind == SpanKind::Run ? std::string_view("compute") : site.name];
            recorded += node.length();
            typical += m_typical[m_types[step][id]].length;
            ++count;
        }
    }
    const auto most =
        std::ranges::max_element(sums, {}, [](const auto& entry) { return entry.second[0] - entry.second[1]; });
    if (most == sums.end() || most->second[0] <= most->second[1])
        return std::nullopt;
    return Excess{std::string(most->first), most->second[0] / most->second[2], most->second[1] / most->second[2]};
}

std::string Suspect::name() const {
    static constexpr std::array<std::string_view, 4> kNames = {"rank", "stage", "replica", "host"};
    return fmt::format("{} {}", kNames[static_cast<std::size_t>(kind)], number);
}

const Suspect* WhatIf::worst(Suspect::Kind kind) const {
    const Suspect* found = nullptr;
    for (const Suspect& suspect : suspects)
        if (suspect.kind == kind && (found == nullptr || suspect.slowdown > found->slowdown))
            found = &suspect;
    return found;
}

WhatIf whatIf(const Recording& recording, const Replay& replay, std::span<const ProcessId> likely) {
    // About a second of replaying.
    constexpr std::size_t kMostVisits = 20'000'000;
    std::vector<ProcessId> all(recording.processes.size());
    std::iota(all.begin(), all.end(), 0);
    WhatIf result{.recorded = replay.stepTime({}, Delays::Kept),
                  .noDelay = replay.stepTime({}, Delays::Dropped),
                  .ideal = replay.stepTime(all, Delays::Dropped),
                  .suspects = suspectsOf(recording, likely)};
    result.suspects.resize(std::min(result.suspects.size(), kMostVisits / (replay.nodeCount() + all.size() + 1)));
    for (Suspect& suspect : result.suspects) {
        std::vector<ProcessId> others;
        std::ranges::set_difference(all, suspect.processes, std::back_inserter(others));
        suspect.slowdown = static_cast<double>(replay.stepTime(others, Delays::Dropped)) /
                           static_cast<double>(std::max<Nanos>(result.ideal, 1));
        suspect.stepIfTypical = replay.stepIfTypical(suspect.processes);
    }
    std::ranges::stable_sort(result.suspects, {}, [](const Suspect& suspect) {
        return std::tuple(suspect.kind == Suspect::Kind::Rank, suspect.kind, suspect.number);
    });
    return result;
}

} // namespace shardscope
