#include "cluster/cluster.h"

#include "base/text.h"
#include "cluster/cost_model.h"

#include <algorithm>

namespace shardscope {
namespace {

std::shared_ptr<const CostModel> sharedCosts(CostModel costs) {
    return std::make_shared<const CostModel>(std::move(costs));
}

/// Makers' published peaks, with round efficiencies. A host's GPUs each have their own NIC.
const std::vector<Cluster>& presets() {
    constexpr Bytes kGiB = Bytes{1} << 30;
    static const std::vector<Cluster> all = {
        {.name = "a100",
         .device = {"A100", 80 * kGiB, 9.7e12, 19.5e12, 312e12, 2039e9, 0.8, 5000},
         .withinHost = {300e9, 2000},
         .betweenHosts = {25e9, 6000},
         .costs = sharedCosts({.units = 108})},
        {.name = "v100",
         .device = {"V100", 32 * kGiB, 7.8e12, 15.7e12, 125e12, 900e9, 0.8, 5000},
         .withinHost = {150e9, 2000},
         .betweenHosts = {12.5e9, 6000},
         .costs = sharedCosts({.cache = 6 << 20, .units = 80})},
        {.name = "h100",
         .device = {"H100", 80 * kGiB, 34e12, 67e12, 989e12, 3350e9, 0.7, 5000},
         .withinHost = {450e9, 2000},
         .betweenHosts = {50e9, 6000},
         .costs = sharedCosts({.cache = 50 << 20, .units = 132, .inSwitch = 0.8})},
        {.name = "cpu",
         .device = {"CPU", 64 * kGiB, 0.25e12, 0.5e12, 0.5e12, 50e9, 0.6, 2000},
         .withinHost = {10e9, 5000},
         .betweenHosts = {1.25e9, 50000},
         .costs = sharedCosts({.memoryEfficiency = 0.6, .cache = 16 << 20, .units = 8, .halfDepth = 8})},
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
