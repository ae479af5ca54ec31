#include "io/cluster_file.h"

#include "base/text.h"
#include "base/units.h"
#include "io/files.h"
#include "io/paddle_cluster_json.h"
#include "io/yaml_field.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kMostRanks = 1 << 20;

struct Unit {
    std::string_view suffix;
    double factor = 1;
};

/// A number and one of `units`, whose longer spellings come first.
Result<double> quantity(const YamlField& field, std::span<const Unit> units, std::string_view example) {
    const std::string text = lowerCase(SS_TRY(field.text()));
    for (const Unit& unit : units) {
        if (!text.ends_with(unit.suffix))
            continue;
        const std::optional<double> number =
            parseReal(std::string_view(text).substr(0, text.size() - unit.suffix.size()));
        if (number && *number >= 0 && std::isfinite(*number * unit.factor))
            return *number * unit.factor;
    }
    return field.mustBe(example);
}

Result<Nanos> duration(const YamlField& field) {
    constexpr Unit kUnits[] = {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"μs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    const double nanos = field.scalar == "0" ? 0 : SS_TRY(quantity(field, kUnits, "a time with its unit, such as 5us"));
    if (nanos > 3600e9)
        return field.mustBe("less than an hour");
    return std::llround(nanos);
}

Result<double> flops(const YamlField& field) {
    constexpr Unit kUnits[] = {{"pflops", 1e15},  {"tflops", 1e12},  {"gflops", 1e9},
                               {"pflop/s", 1e15}, {"tflop/s", 1e12}, {"gflop/s", 1e9}};
    const double rate = SS_TRY(quantity(field, kUnits, "a rate with its unit, such as 312 TFLOPS"));
    return rate > 0 ? Result<double>(rate) : field.mustBe("above 0");
}

/// Networks are quoted in bits (200 Gb/s, 200 Gbps) and memories in bytes (300 GB/s), so here the case of the B counts.
Result<double> bandwidth(const YamlField& field) {
    const std::string text = SS_TRY(field.text());
    constexpr std::pair<std::string_view, double> kEndings[] = {
        {"bit/s", 8}, {"b/s", 8}, {"bps", 8}, {"B/s", 1}, {"Bps", 1}};
    for (const auto& [ending, divisor] : kEndings)
        if (text.ends_with(ending))
            if (const auto bytes = parseBytes(text.substr(0, text.size() - ending.size()) + "B"); bytes && *bytes > 0)
                return static_cast<double>(*bytes) / divisor;
    return field.mustBe("a rate above 0 with its unit, such as 300GB/s or 200Gb/s");
}

Result<void> readDevice(const YamlField& field, Device& device) {
    SS_TRY(field.allowKeys(
        {"model", "memory", "float64", "float32", "float16", "memory_bandwidth", "efficiency", "launch"}));
    if (const YamlField* model = field.find("model"))
        device.model = SS_TRY(model->text());
    if (const YamlField* memory = field.find("memory")) {
        const std::string text = SS_TRY(memory->text());
        // A bare 80 is far more likely a slip for 80GB than a device with 80 bytes.
        const std::optional<Bytes> bytes = parseReal(text) ? std::nullopt : parseBytes(text);
        if (!bytes || *bytes <= 0)
            return memory->mustBe("a size above 0 with its unit, such as 80GB");
        device.memory = *bytes;
    }
    for (const auto& [key, peak] :
         {std::pair("float64", &device.flops64), {"float32", &device.flops32}, {"float16", &device.flops16}})
        if (const YamlField* given = field.find(key))
            *peak = SS_TRY(flops(*given));
    if (const YamlField* rate = field.find("memory_bandwidth"))
        device.memoryBandwidth = SS_TRY(bandwidth(*rate));
    if (const YamlField* efficiency = field.find("efficiency")) {
        constexpr Unit kUnits[] = {{"%", 0.01}, {"", 1}};
        constexpr std::string_view kWanted = "a fraction above 0 and up to 1, such as 0.7 or 70%";
        device.efficiency = SS_TRY(quantity(*efficiency, kUnits, kWanted));
        if (device.efficiency <= 0 || device.efficiency > 1)
            return efficiency->mustBe(kWanted);
    }
    if (const YamlField* launch = field.find("launch"))
        device.launch = SS_TRY(duration(*launch));
    return {};
}

Result<Link> linkOver(Link link, const YamlField& field) {
    if (const YamlField* rate = field.find("bandwidth"))
        link.bandwidth = SS_TRY(bandwidth(*rate));
    if (const YamlField* latency = field.find("latency"))
        link.latency = SS_TRY(duration(*latency));
    return link;
}

Result<void> readOddLink(const YamlField& field, Cluster& cluster) {
    SS_TRY(field.allowKeys({"between", "bandwidth", "latency"}));
    const YamlField* between = SS_TRY(field.require("between"));
    const std::span<const YamlField> ends = SS_TRY(between->items());
    if (ends.size() != 2)
        return between->mustBe("two ranks, such as [0, 1]");
    const Rank a = SS_TRY(ends[0].count(0, kMostRanks));
    const Rank b = SS_TRY(ends[1].count(0, kMostRanks));
    const Link link = SS_TRY(linkOver(cluster.link(a, b), field));
    cluster.links[{a, b}] = link;
    cluster.links[{b, a}] = link;
    return {};
}

Result<Cluster> parseOwnCluster(const std::string& text, const std::string& name) {
    const YamlField root = SS_TRY(parseYaml(text, name));
    if (root.kind != YamlField::Kind::Mapping)
        return fail(Location{name}, "a cluster file needs keys, such as 'preset: a100', and this one has none");
    SS_TRY(root.allowKeys(
        {"name", "preset", "device", "devices_per_host", "hosts", "within_host", "between_hosts", "links"}));
    const std::vector<std::string> presets = clusterPresetNames();
    const YamlField* preset = root.find("preset");
    Cluster cluster = *clusterPreset(preset ? presets[SS_TRY(preset->choice(presets))] : "a100");
    cluster.name = root.find("name") ? SS_TRY(root.find("name")->text()) : std::filesystem::path(name).stem().string();
    if (const YamlField* device = root.find("device"))
        SS_TRY(readDevice(*device, cluster.device));
    if (const YamlField* count = root.find("devices_per_host"))
        cluster.devicesPerHost = SS_TRY(count->count(1, kMostRanks));
    if (const YamlField* hosts = root.find("hosts")) {
        if (hosts->kind != YamlField::Kind::List)
            return hosts->mustBe("a list with each host's number of devices, such as [8, 4]");
        int host = 0;
        for (const YamlField& devices : hosts->children) {
            const int count = SS_TRY(devices.count(1, kMostRanks - static_cast<int>(cluster.hosts.size())));
            cluster.hosts.insert(cluster.hosts.end(), count, host++);
        }
    }
    for (const auto& [key, link] :
         {std::pair("within_host", &cluster.withinHost), {"between_hosts", &cluster.betweenHosts}}) {
        if (const YamlField* given = root.find(key)) {
            SS_TRY(given->allowKeys({"bandwidth", "latency"}));
            *link = SS_TRY(linkOver(*link, *given));
        }
    }
    if (const YamlField* links = root.find("links"))
        for (const YamlField& link : SS_TRY(links->items()))
            SS_TRY(readOddLink(link, cluster));
    return cluster;
}

struct AnyCluster {
    Cluster ours;
    std::optional<PaddleCluster> paddles;
};

Result<AnyCluster> load(const std::string& presetOrPath) {
    if (std::optional<Cluster> preset = clusterPreset(presetOrPath))
        return AnyCluster{std::move(*preset), {}};
    std::error_code ignored;
    if (presetOrPath.find_first_of("./") == std::string::npos && !std::filesystem::exists(presetOrPath, ignored))
        return fail("'{}' is neither a file nor a cluster preset; the presets are {}", presetOrPath,
                    listInWords(clusterPresetNames()));
    const std::string text = decodeText(SS_TRY(readFile(presetOrPath)));
    if (trimmed(text).starts_with('{') && text.find("\"machines\"") != std::string::npos) {
        PaddleClusterFile file = SS_TRY(parsePaddleCluster(text, presetOrPath));
        return AnyCluster{std::move(file.ours), std::move(file.paddles)};
    }
    return AnyCluster{SS_TRY(parseOwnCluster(text, presetOrPath)), {}};
}

} // namespace

Result<Cluster> loadCluster(const std::string& presetOrPath) {
    return SS_TRY(load(presetOrPath)).ours;
}

Result<PaddleCluster> loadPaddleCluster(const std::string& presetOrPath, std::span<const Rank> ranks) {
    AnyCluster cluster = SS_TRY(load(presetOrPath));
    return cluster.paddles ? std::move(*cluster.paddles) : paddleClusterOf(cluster.ours, ranks);
}

} // namespace shardscope
