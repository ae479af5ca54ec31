#include "analysis/trace_comparison.h"

#include "analysis/resource_use.h"
#include "analysis/trace_breakdown.h"
#include "base/text.h"

#include <algorithm>
#include <map>

namespace shardscope {
namespace {

std::string commonName(const OpTime& op) {
    std::string_view name = op.name;
    if (op.kind == SpanKind::Communication) {
        std::string word = lowerCase(name);
        std::erase(word, '_');
        for (const CommKind kind : {CommKind::AllReduce, CommKind::AllGather, CommKind::ReduceScatter,
                                    CommKind::AllToAll, CommKind::Broadcast}) {
            std::string wanted(nameOf(kind));
            std::erase(wanted, '_');
            if (word.find(wanted) != std::string::npos)
                return std::string(nameOf(kind));
        }
    }
    for (const std::string_view prefix : {"pd_op.", "aten::"})
        name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
    for (const std::string_view suffix : {" dygraph", "_"})
        name.remove_suffix(name.ends_with(suffix) && name != suffix ? suffix.size() : 0);
    return std::string(name);
}

void sortByChange(std::vector<OpChange>& changes) {
    std::ranges::stable_sort(changes, std::greater<>(),
                             [](const OpChange& change) { return std::abs(change.change()); });
}

void compareSizes(const std::array<const Recording*, 2>& recordings, RecordingComparison& result) {
    std::map<std::string, std::size_t> places;
    std::map<std::string, std::array<Bytes, 2>> kinds;
    for (const int side : {0, 1}) {
        const ResourceUse use = resourceUseOf(*recordings[side], result.perStep);
        result.sent.bytes[side] = use.sent;
        result.peakMemory.bytes[side] = use.peakMemory;
        for (const auto& [kind, bytes] : use.sentByKind)
            kinds[kind][side] = bytes;
        for (std::size_t process = 0; process < use.sentBy.size(); ++process) {
            const std::string& name = recordings[side]->processes[process].name;
            const auto [place, added] = places.try_emplace(name, places.size());
            if (added) {
                result.sentByProcess.push_back({name});
                result.memoryByProcess.push_back({name});
            }
            result.sentByProcess[place->second].bytes[side] = use.sentBy[process];
            result.memoryByProcess[place->second].bytes[side] = use.peakMemoryOf[process];
        }
    }
    for (const auto& [kind, bytes] : kinds)
        result.sentByKind.push_back({kind, bytes});
}

} // namespace

RecordingComparison compareRecordings(const Recording& first, const Recording& second) {
    const std::array recordings = {&first, &second};
    RecordingComparison result{.measured = {first.measured, second.measured}};
    for (const int side : {0, 1}) {
        for (const Phase& step : jobSteps(*recordings[side])) {
            result.steps[side] += step.step >= 0 ? 1 : 0;
            result.length[side] += step.step >= 0 ? step.end - step.start : 0;
        }
    }
    result.perStep = result.steps[0] > 0 && result.steps[1] > 0;

    std::map<std::string, std::size_t> places;
    std::vector<std::map<std::string, OpChange>> ops;
    for (const int side : {0, 1}) {
        const Recording& recording = *recordings[side];
        const std::int64_t steps = result.perStep ? result.steps[side] : 1;
        result.length[side] = result.perStep ? result.length[side] / steps : recording.end;
        for (ProcessId id = 0; id < std::ssize(recording.processes); ++id) {
            const Process& process = recording.processes[id];
            if (process.lanes.empty())
                continue;
            const auto [place, added] = places.try_emplace(process.name, places.size());
            if (added) {
                result.byProcess.push_back({process.name});
                ops.emplace_back();
            }
            OpChange& whole = result.byProcess[place->second];
            Breakdown breakdown = result.perStep && !process.steps.empty() ? Breakdown() : breakdownOf(recording, id);
            for (const Phase& step : process.steps)
                if (result.perStep && step.step >= 0)
                    breakdown += breakdownOf(recording, id, step.start, step.end);
            whole.time[side] = (breakdown.span - breakdown.idle) / steps;
            for (const OpTime& op : timeByOp(recording, id)) {
                const std::string name = commonName(op);
                OpChange& change = ops[place->second].try_emplace(name, OpChange{process.name, name}).first->second;
                change.calls[side] += op.calls;
                change.time[side] += op.total / steps;
                whole.calls[side] += op.calls;
            }
        }
    }

    std::map<std::string, OpChange> sums;
    for (std::size_t place = 0; place < ops.size(); ++place) {
        if (std::ranges::min(result.byProcess[place].calls) == 0)
            continue;
        for (const auto& [name, change] : ops[place]) {
            result.byOpAndProcess.push_back(change);
            OpChange& sum = sums.try_emplace(name, OpChange{"", name}).first->second;
            for (const int side : {0, 1}) {
                sum.calls[side] += change.calls[side];
                sum.time[side] += change.time[side];
            }
        }
    }
    for (const auto& [name, sum] : sums)
        result.byOp.push_back(sum);
    compareSizes(recordings, result);
    sortByChange(result.byOp);
    sortByChange(result.byOpAndProcess);
    return result;
}

} // namespace shardscope
