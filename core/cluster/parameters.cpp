#include "cluster/parameters.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using Measure = ClusterParameter::Unit;

class ParameterTable {
public:
    std::string section;
    std::vector<ClusterParameter> all;

    /// `field` gives a reference to the number, from a cluster and its costs.
    template <typename Field>
    ClusterParameter& add(const char* key, const char* label, Measure unit, double doubt, Field field,
                          const char* help) {
        constexpr std::pair<double, double> kRanges[] = {{1, 1 << 20}, {1, 0x1p60}, {1, 1e21}, {1, 1e18},
                                                         {0, 3600e9},  {1e-4, 1},   {0, 1e4}};
        const auto [least, most] = kRanges[static_cast<std::size_t>(unit)];
        const auto read = [field](const Cluster& cluster, const CostModel& costs) {
            return static_cast<double>(field(cluster, costs));
        };
        const auto write = [field](Cluster& cluster, CostModel& costs, double value) {
            auto& number = field(cluster, costs);
            using Number = std::remove_reference_t<decltype(number)>;
            number = static_cast<Number>(std::is_integral_v<Number> ? std::round(value) : value);
        };
        return all.emplace_back(ClusterParameter{section, key, label, help, unit, least, most, doubt, read, write});
    }
};

#define SS_OF_CLUSTER(member)                                                                                          \
    [=](auto& cluster, auto&) -> auto& {                                                                               \
        return cluster.member;                                                                                         \
    }
#define SS_OF_COSTS(member)                                                                                            \
    [=](auto&, auto& costs) -> auto& {                                                                                 \
        return costs.member;                                                                                           \
    }

void addDeviceParameters(ParameterTable& table) {
    table.section = "device";
    table.add("memory", "Memory", Measure::Size, 0, SS_OF_CLUSTER(device.memory), "What one device holds");
    table.add("float64", "float64 peak", Measure::Flops, 0, SS_OF_CLUSTER(device.flops64), "The maker's peak");
    table.add("float32", "float32 peak", Measure::Flops, 0, SS_OF_CLUSTER(device.flops32), "The maker's peak");
    table.add("float16", "float16 peak", Measure::Flops, 0, SS_OF_CLUSTER(device.flops16),
              "The maker's peak, for bfloat16 too");
    table.add("memory_bandwidth", "Memory bandwidth", Measure::Bandwidth, 0.15, SS_OF_CLUSTER(device.memoryBandwidth),
              "Between a device and its own memory");
    table.add("cache", "Cache", Measure::Size, 0, SS_OF_COSTS(cache), "The device's last-level cache");
    table.add("units", "Multiprocessors", Measure::Count, 0, SS_OF_COSTS(units),
              "Multiprocessors or cores, each of which takes one tile of a matrix product");
    table.add("efficiency", "Arithmetic efficiency", Measure::Share, 0.4, SS_OF_CLUSTER(device.efficiency),
              "The share of the peak that a large matrix product reaches");
    table.add("memory_efficiency", "Memory efficiency", Measure::Share, 0.4, SS_OF_COSTS(memoryEfficiency),
              "The share of the memory's bandwidth that kernels reach");
    table
        .add("cache_gain", "Cache gain", Measure::Share, 0.5, SS_OF_COSTS(cacheGain),
             "The share of a byte's time that is saved if it is in the cache")
        .least = 0;
    table.add("launch", "Launch", Measure::Time, 1, SS_OF_CLUSTER(device.launch),
              "What starting any op costs the device");
    table.add("tail", "Waves lost", Measure::Number, 0.7, SS_OF_COSTS(tail),
              "Waves of tiles that a matrix product loses at its end");
    table.add("half_depth", "Half-speed depth", Measure::Number, 1, SS_OF_COSTS(halfDepth),
              "The inner length at which a matrix product reaches half its speed");

    table.section = "host";
    table.add("dispatch", "Op dispatch", Measure::Time, 1.5, SS_OF_COSTS(dispatch),
              "The host's time to issue one op; it shows only where ops are shorter");
    table.add("skew", "Call skew", Measure::Time, 1.5, SS_OF_COSTS(skew),
              "The host's time to issue a collective, for each pair of its members on one host");
    table.add("pass_overhead", "Pass overhead", Measure::Time, 1.5, SS_OF_COSTS(passOverhead),
              "Idle time before each forward, backward or update pass of a schedule");
    table.add("step_overhead", "Step overhead", Measure::Time, 1.5, SS_OF_COSTS(stepOverhead),
              "Idle time before each step");
}

void addLinkParameters(ParameterTable& table, Link Cluster::*link, LinkShares CostModel::*shares, const char* whose) {
    table.add(
        "bandwidth", "Bandwidth", Measure::Bandwidth,
        1, [=](auto& cluster, auto&) -> auto& { return (cluster.*link).bandwidth; }, whose);
    table.add(
        "latency", "Latency", Measure::Time, 1, [=](auto& cluster, auto&) -> auto& { return (cluster.*link).latency; },
        "Of one hop");
    const auto share = [&](const char* key, const char* label, double LinkShares::*member, double doubt) {
        table.add(
            key, label, Measure::Share, doubt, [=](auto&, auto& costs) -> auto& { return costs.*shares.*member; },
            "The share of the bandwidth that it reaches");
    };
    share("ring", "Ring", &LinkShares::ring, 0.1);
    share("tree", "Tree", &LinkShares::tree, 0.3);
    share("all_to_all", "All-to-all", &LinkShares::allToAll, 0.4);
    share("send", "Send", &LinkShares::send, 0.5);
}

std::vector<ClusterParameter> makeParameters() {
    ParameterTable table;
    table.add("devices_per_host", "Devices per host", Measure::Count, 0, SS_OF_CLUSTER(devicesPerHost),
              "Ranks fill the hosts in order");
    table
        .add("nics_per_host", "NICs per host", Measure::Count, 0, SS_OF_COSTS(nicsPerHost),
             "Neighbouring devices share one; 0 gives each device its own")
        .least = 0;
    addDeviceParameters(table);

    table.section = "within_host";
    addLinkParameters(table, &Cluster::withinHost, &CostModel::within, "Of one device, in one direction");
    table
        .add("in_switch", "In-switch sum", Measure::Share, 0.3, SS_OF_COSTS(inSwitch),
             "The share of the bandwidth that an all-reduce summed by the switch reaches; 0 if it cannot")
        .least = 0;

    table.section = "between_hosts";
    addLinkParameters(table, &Cluster::betweenHosts, &CostModel::between, "Of one NIC, in one direction");
    table.add("rail_scaling", "Further NICs", Measure::Share, 0.5, SS_OF_COSTS(railScaling),
              "What each NIC after the first adds to one collective");
    table.add("cross_rail", "Across rails", Measure::Share, 0.5, SS_OF_COSTS(crossRail),
              "What is left of a send's speed between NICs that have different places in their hosts");

    table.section = "collectives";
    table.add("overhead", "Call overhead", Measure::Time, 1, SS_OF_COSTS(callOverhead),
              "What any collective or send costs beyond a launch");
    table.add("small_share", "Small messages", Measure::Share, 0.4, SS_OF_COSTS(smallShare),
              "The share of the bandwidth that the low-latency protocol reaches");
    table
        .add("bulk_latency", "Bulk latency", Measure::Number, 0.7, SS_OF_COSTS(bulkLatency),
             "The full-bandwidth protocol's latency, as a multiple of the link's")
        .least = 1;
    table.add("ramp", "Ramp", Measure::Number, 1, SS_OF_COSTS(ramp),
              "Weighs the time in which a pipeline of chunks fills and drains");
    table.add("staging", "Staging", Measure::Number, 1, SS_OF_COSTS(staging),
              "Device memory traffic that a collective within a host does not hide, for each byte and pass");
    table
        .add("overlap", "Level overlap", Measure::Share, 0.5, SS_OF_COSTS(overlap),
             "How much of the shorter level of a hierarchical collective runs beside the longer")
        .least = 0;
    return std::move(table.all);
}

#undef SS_OF_CLUSTER
#undef SS_OF_COSTS

struct Suffix {
    std::string_view text;
    double factor = 1;
};

/// A number and one of `suffixes`, whose longer spellings come first.
std::optional<double> withSuffix(std::string_view given, std::initializer_list<Suffix> suffixes) {
    const std::string text = lowerCase(given);
    for (const Suffix& suffix : suffixes)
        if (text.ends_with(suffix.text))
            if (const auto number = parseReal(std::string_view(text).substr(0, text.size() - suffix.text.size())))
                return *number * suffix.factor;
    return std::nullopt;
}

/// Networks are quoted in bits (200 Gb/s, 200 Gbps) and memories in bytes (300 GB/s), so here the case of the B counts.
std::optional<double> parseBandwidth(std::string_view text) {
    for (const Suffix& ending : {Suffix{"bit/s", 8}, {"b/s", 8}, {"bps", 8}, {"B/s", 1}, {"Bps", 1}})
        if (text.ends_with(ending.text))
            if (const auto bytes = parseBytes(std::string(text.substr(0, text.size() - ending.text.size())) + "B"))
                return static_cast<double>(*bytes) / ending.factor;
    return std::nullopt;
}

std::optional<double> parseMeasure(Measure unit, std::string_view text) {
    switch (unit) {
    case Measure::Count:
        return parseInteger(text);
    case Measure::Size:
        // A bare 80 is far more likely a slip for 80GB than a device with 80 bytes.
        return parseReal(text) ? std::nullopt : std::optional<double>(parseBytes(text));
    case Measure::Flops:
        return withSuffix(text, {{"pflops", 1e15},
                                 {"tflops", 1e12},
                                 {"gflops", 1e9},
                                 {"pflop/s", 1e15},
                                 {"tflop/s", 1e12},
                                 {"gflop/s", 1e9}});
    case Measure::Bandwidth:
        return parseBandwidth(text);
    case Measure::Time:
        return text == "0"
                   ? 0.0
                   : withSuffix(text, {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"μs", 1e3}, {"ms", 1e6}, {"s", 1e9}});
    case Measure::Share:
        return withSuffix(text, {{"%", 0.01}, {"", 1}});
    case Measure::Number:
        break;
    }
    return parseReal(text);
}

} // namespace

void ClusterParameter::set(Cluster& cluster, double value) const {
    auto costs = std::make_shared<CostModel>(costsOf(cluster));
    write(cluster, *costs, value);
    cluster.costs = std::move(costs);
}

std::string ClusterParameter::format(double value) const {
    switch (unit) {
    case Unit::Count:
        return fmt::format("{:.0f}", value);
    case Unit::Size:
        if (value < 0x1p30 && std::fmod(value, 0x1p20) == 0)
            return fmt::format("{} MiB", value / 0x1p20);
        return std::fmod(value, 0x1p30) == 0 ? fmt::format("{} GiB", value / 0x1p30)
                                             : fmt::format("{} GB", value / 1e9);
    case Unit::Flops:
        return fmt::format("{:.5g} TFLOPS", value / 1e12);
    case Unit::Bandwidth:
        return fmt::format("{:.5g} GB/s", value / 1e9);
    case Unit::Time:
        return value < 1e6 ? fmt::format("{:.5g} us", value / 1e3) : fmt::format("{:.5g} ms", value / 1e6);
    case Unit::Share:
        return fmt::format("{:.5g}%", value * 100);
    case Unit::Number:
        break;
    }
    return fmt::format("{:.5g}", value);
}

std::optional<double> ClusterParameter::parse(std::string_view text) const {
    const std::optional<double> value = parseMeasure(unit, trimmed(text));
    return value && *value >= least && *value <= most ? value : std::nullopt;
}

std::string ClusterParameter::wanted() const {
    switch (unit) {
    case Unit::Count:
        return fmt::format("a whole number from {:.0f} to {:.0f}", least, most);
    case Unit::Size:
        return "a size above 0 with its unit, such as 80GB";
    case Unit::Flops:
        return "a rate above 0 with its unit, such as 312 TFLOPS";
    case Unit::Bandwidth:
        return "a rate above 0 with its unit, such as 300GB/s or 200Gb/s";
    case Unit::Time:
        return "a time with its unit, such as 5us, and less than an hour";
    case Unit::Share:
        return fmt::format("a fraction {} 0 and up to 1, such as 0.7 or 70%", least > 0 ? "above" : "from");
    case Unit::Number:
        break;
    }
    return fmt::format("a number from {} to {}", least, most);
}

std::span<const ClusterParameter> clusterParameters() {
    static const std::vector<ClusterParameter> all = makeParameters();
    return all;
}

const ClusterParameter& clusterParameter(std::string_view path) {
    const std::span<const ClusterParameter> all = clusterParameters();
    return *std::ranges::find_if(all, [&](const ClusterParameter& one) { return one.path() == path; });
}

/// FNV-1a, over the figures as a file has them.
std::string fingerprintOf(const Cluster& cluster) {
    std::uint32_t hash = 2166136261U;
    for (const ClusterParameter& parameter : clusterParameters())
        if (parameter.key != "memory")
            for (const char c : parameter.format(parameter.get(cluster)))
                hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
    return fmt::format("{:08x}", hash);
}

} // namespace shardscope
