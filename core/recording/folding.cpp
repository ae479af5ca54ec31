#include "recording/folding.h"

#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

namespace shardscope {
namespace {

constexpr std::size_t kFewestPeers = 4;
/// In median absolute deviations; for a normal spread, 8 of them are 5.4 standard deviations.
constexpr double kOddDeviations = 8;
/// A difference below this fraction of the recording is not worth a look, however sure it is.
constexpr double kSmallestDifference = 0.02;

/// Many peers show where their spread ends. For a normal one this many times its 98th percentile is as rare as the
/// rule above, but under even jitter of 3% it marks a rank that is 7% slow, where that rule needs 12%.
constexpr std::size_t kManyPeers = 128;
constexpr double kOddReach = 2.3;

double quantileOf(std::vector<double> values, double fraction) {
    const auto nth = values.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(values.size()));
    std::ranges::nth_element(values, nth);
    return *nth;
}

/// Each value less the median, or 0 where that is within the usual spread.
std::vector<double> excessOf(std::vector<double> values) {
    const double median = quantileOf(values, 0.5);
    std::vector<double> distances;
    for (double& value : values)
        distances.push_back(std::abs(value -= median));
    double usual = kOddDeviations * quantileOf(distances, 0.5);
    if (values.size() >= kManyPeers)
        usual = std::min(usual, kOddReach * quantileOf(distances, 0.98));
    const double bound = std::max(usual, kSmallestDifference);
    const auto odd = std::ranges::count_if(distances, [&](double distance) { return distance > bound; });
    for (double& value : values)
        if (std::abs(value) <= bound || odd * 4 > std::ssize(values))
            value = 0;
    return values;
}

std::string_view stuckIn(const Recording& recording, const Process& process) {
    if (process.end != ProcessEnd::Waiting)
        return {};
    for (const LaneId lane : process.lanes)
        for (const Track& track : recording.lanes[lane].tracks)
            if (track.size() > 0 && track.ends.back() == recording.end)
                return recording.sites[track.sites.back()].name;
    return {};
}

} // namespace

std::string_view nameOf(Oddness::Kind kind) {
    static constexpr std::array<std::string_view, 8> names = {
        "", "differs", "waits more", "waits less", "computes less", "computes more", "no data", "culprit"};
    return names[static_cast<std::size_t>(kind)];
}

std::string describe(const Oddness& oddness) {
    if (oddness.kind == Oddness::Kind::Differs)
        return fmt::format("spends {} of the run unlike its peers", formatPercent(oddness.size));
    return fmt::format("{} than its peers, by {} of the run", nameOf(oddness.kind), formatPercent(oddness.size));
}

std::vector<Oddness> oddnessOf(const Recording& recording, std::span<const ProcessTotals> totals) {
    using Kind = Oddness::Kind;
    std::vector<Oddness> oddness(recording.processes.size());
    std::map<std::pair<bool, int>, std::vector<ProcessId>> peerGroups;
    const auto missing = std::ranges::count(recording.processes, ProcessEnd::NoData, &Process::end);
    const bool fewMissing = missing * 2 <= std::ssize(recording.processes);
    for (ProcessId id = 0; id < std::ssize(recording.processes); ++id) {
        const Process& process = recording.processes[id];
        if (process.end == ProcessEnd::NoData)
            oddness[id].kind = fewMissing || process.culprit ? Kind::NoData : Kind::None;
        else if (process.culprit || process.end == ProcessEnd::Failed)
            oddness[id].kind = Kind::Culprit;
        else if (process.end == ProcessEnd::Finished) // the totals of one that hung say only where it was cut off
            peerGroups[{process.rank >= 0, process.stage}].push_back(id);
    }
    const auto length = static_cast<double>(std::max<Moment>(recording.end, 1));
    // For ranks, and for other processes.
    std::map<bool, bool> explained;
    for (const auto& [key, peers] : peerGroups) {
        if (peers.size() < kFewestPeers)
            continue;
        std::vector<double> compute;
        std::vector<double> wait;
        for (const ProcessId peer : peers) {
            compute.push_back(static_cast<double>(totals[peer].compute) / length);
            wait.push_back(static_cast<double>(totals[peer].wait) / length);
        }
        compute = excessOf(std::move(compute));
        wait = excessOf(std::move(wait));
        explained[key.first] |= std::ranges::any_of(compute, [](double excess) { return excess > 0; });
        for (std::size_t index = 0; index < peers.size(); ++index) {
            // In a trace with no calls, waiting hides inside ops, and the slow rank may seem to compute the least.
            if (const double excess = compute[index]; excess != 0 && recording.measured && recording.calls.empty())
                oddness[peers[index]] = {Kind::Differs, std::abs(excess)};
            else if (excess != 0)
                oddness[peers[index]] = {excess > 0 ? Kind::ComputesMore : Kind::ComputesLess, std::abs(excess)};
            else if (wait[index] != 0)
                oddness[peers[index]] = {wait[index] > 0 ? Kind::WaitsMore : Kind::WaitsLess, std::abs(wait[index])};
        }
    }
    // A slow rank changes the waits of all that it works with, in every stage, and they are not odd for that.
    for (std::size_t id = 0; id < oddness.size(); ++id)
        if ((oddness[id].kind == Kind::WaitsMore || oddness[id].kind == Kind::WaitsLess) &&
            explained[recording.processes[id].rank >= 0])
            oddness[id] = {};
    return oddness;
}

std::vector<int> likenessOf(const Recording& recording, std::span<const Oddness> oddness) {
    std::map<std::tuple<int, ProcessEnd, Oddness::Kind, std::string_view>, int> kinds;
    std::vector<int> likeness;
    for (std::size_t id = 0; id < recording.processes.size(); ++id) {
        const Process& process = recording.processes[id];
        const auto key = std::tuple(process.stage, process.end, oddness[id].kind, stuckIn(recording, process));
        likeness.push_back(kinds.try_emplace(key, static_cast<int>(kinds.size())).first->second);
    }
    return likeness;
}

std::vector<std::vector<AxisIndices>> foldAxes(const Shape& shape, std::span<const int> values) {
    const Shape strides = stridesOf(shape);
    std::vector<std::vector<AxisIndices>> folds(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        std::vector<std::vector<int>> slices(shape[axis]);
        for (std::int64_t position = 0; position < std::ssize(values); ++position)
            slices[position / strides[axis] % shape[axis]].push_back(values[position]);
        std::map<std::vector<int>, std::size_t> sets;
        for (std::int64_t index = 0; index < shape[axis]; ++index) {
            const std::size_t set = sets.try_emplace(std::move(slices[index]), sets.size()).first->second;
            folds[axis].resize(sets.size());
            folds[axis][set].push_back(index);
        }
    }
    return folds;
}

} // namespace shardscope
