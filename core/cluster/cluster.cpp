#include "cluster/cluster.h"

#include "base/text.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Capped at about a day, so that sums of times cannot overflow.
Nanos nanosOf(double seconds) {
    return seconds > 0 ? std::llround(std::min(seconds, 1e5) * 1e9) : 0;
}

/// A rate of 0 means that the file did not say, and costs nothing.
double secondsFor(double amount, double rate) {
    return rate > 0 ? amount / rate : 0;
}

/// Makers' published peaks. A host's devices each have their own NIC.
const std::vector<Cluster>& presets() {
    constexpr Bytes kGiB = Bytes{1} << 30;
    static const std::vector<Cluster> all = {
        {.name = "a100",
         .device = {"A100", 80 * kGiB, 9.7e12, 19.5e12, 312e12, 2039e9, 0.7, 5000},
         .withinHost = {300e9, 2000},
         .betweenHosts = {25e9, 6000}},
        {.name = "v100",
         .device = {"V100", 32 * kGiB, 7.8e12, 15.7e12, 125e12, 900e9, 0.7, 5000},
         .withinHost = {150e9, 2000},
         .betweenHosts = {12.5e9, 6000}},
        {.name = "h100",
         .device = {"H100", 80 * kGiB, 34e12, 67e12, 989e12, 3350e9, 0.7, 5000},
         .withinHost = {450e9, 2000},
         .betweenHosts = {50e9, 6000}},
        {.name = "cpu",
         .device = {"CPU", 64 * kGiB, 0.25e12, 0.5e12, 0.5e12, 50e9, 0.6, 2000},
         .withinHost = {10e9, 5000},
         .betweenHosts = {1.25e9, 50000}},
    };
    return all;
}

} // namespace

int Cluster::hostOf(Rank rank) const {
    if (rank < std::ssize(hosts))
        return hosts[rank];
    const int firstUnlisted = hosts.empty() ? 0 : hosts.back() + 1;
    return firstUnlisted + (rank - static_cast<int>(hosts.size())) / std::max(devicesPerHost, 1);
}

Link Cluster::link(Rank from, Rank to) const {
    if (const auto found = links.find({from, to}); found != links.end())
        return found->second;
    return hostOf(from) == hostOf(to) ? withinHost : betweenHosts;
}

/// The roofline model (Williams, Waterman and Patterson, 2009), plus the launch.
Nanos Cluster::computeTime(const Work& work) const {
    const double peak = work.dtype == DType::Float64 ? device.flops64
                        : sizeOf(work.dtype) == 2    ? device.flops16
                                                     : device.flops32;
    const double seconds =
        std::max(secondsFor(work.flops, peak * device.efficiency),
                 secondsFor(static_cast<double>(work.bytes), device.memoryBandwidth * device.efficiency));
    return std::max<Nanos>(1, device.launch + nanosOf(seconds));
}

Nanos Cluster::transferTime(Rank from, Rank to, Bytes bytes) const {
    const Link path = link(from, to);
    return std::max<Nanos>(1, device.launch + path.latency +
                                  nanosOf(secondsFor(static_cast<double>(bytes), path.bandwidth)));
}

/// A ring's bytes over its slowest link (Thakur, Rabenseifner and Gropp, 2005), and a tree's latency.
Nanos Cluster::collectiveTime(CommKind kind, std::span<const Rank> members, Bytes bytes) const {
    const auto count = static_cast<double>(members.size());
    double secondsPerByte = 0;
    Nanos latency = 0;
    for (std::size_t i = 0; i < members.size() && members.size() > 1; ++i) {
        const Link hop = link(members[i], members[(i + 1) % members.size()]);
        secondsPerByte = std::max(secondsPerByte, secondsFor(1, hop.bandwidth));
        latency = std::max(latency, hop.latency);
    }
    const double passes = kind == CommKind::AllReduce ? 2 : 1;
    const double share = kind == CommKind::AllGather                               ? count - 1
                         : kind == CommKind::Broadcast || kind == CommKind::Reduce ? 1
                                                                                   : (count - 1) / count;
    const double rounds = passes * std::ceil(std::log2(std::max(count, 1.0)));
    return std::max<Nanos>(1, device.launch + std::llround(rounds * static_cast<double>(latency)) +
                                  nanosOf(passes * share * static_cast<double>(bytes) * secondsPerByte));
}

std::vector<std::string> clusterPresetNames() {
    std::vector<std::string> names;
    for (const Cluster& preset : presets())
        names.push_back(preset.name);
    return names;
}

std::optional<Cluster> clusterPreset(std::string_view name) {
    const auto found = std::ranges::find(presets(), lowerCase(name), &Cluster::name);
    return found == presets().end() ? std::nullopt : std::optional(*found);
}

} // namespace shardscope
