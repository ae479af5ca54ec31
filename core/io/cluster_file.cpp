#include "io/cluster_file.h"

#include "base/text.h"
#include "cluster/parameters.h"
#include "io/files.h"
#include "io/paddle_cluster_json.h"
#include "io/settings_file.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kMostRanks = 1 << 20;

Result<double> valueFor(const ClusterParameter& parameter, const YamlField& field) {
    if (const std::optional<double> value = parameter.parse(SS_TRY(field.text())))
        return *value;
    return field.mustBe(parameter.wanted());
}

/// `keys` are those of the section that are not numbers.
Result<void> readClusterSection(const YamlField& field, std::string_view section, std::vector<std::string> keys,
                                Cluster& cluster) {
    for (const ClusterParameter& parameter : clusterParameters())
        if (parameter.section == section)
            keys.push_back(parameter.key);
    SS_TRY(field.allowKeys(keys));
    for (const ClusterParameter& parameter : clusterParameters())
        if (const YamlField* given = parameter.section == section ? field.find(parameter.key) : nullptr)
            parameter.set(cluster, SS_TRY(valueFor(parameter, *given)));
    return {};
}

Result<void> readDevice(const YamlField& field, Cluster& cluster) {
    SS_TRY(readClusterSection(field, "device", {"model"}, cluster));
    if (const YamlField* model = field.find("model"))
        cluster.device.model = SS_TRY(model->text());
    if (field.find("efficiency") != nullptr && field.find("memory_efficiency") == nullptr)
        clusterParameter("device.memory_efficiency").set(cluster, cluster.device.efficiency);
    return {};
}

Result<void> readOddLink(const YamlField& field, Cluster& cluster) {
    SS_TRY(field.allowKeys({"between", "bandwidth", "latency"}));
    const YamlField* between = SS_TRY(field.require("between"));
    const std::span<const YamlField> ends = SS_TRY(between->items());
    if (ends.size() != 2)
        return between->mustBe("two ranks, such as [0, 1]");
    const Rank a = SS_TRY(ends[0].count(0, kMostRanks));
    const Rank b = SS_TRY(ends[1].count(0, kMostRanks));
    Link link = cluster.link(a, b);
    if (const YamlField* rate = field.find("bandwidth"))
        link.bandwidth = SS_TRY(valueFor(clusterParameter("within_host.bandwidth"), *rate));
    if (const YamlField* latency = field.find("latency"))
        link.latency = std::llround(SS_TRY(valueFor(clusterParameter("within_host.latency"), *latency)));
    cluster.links[{a, b}] = link;
    cluster.links[{b, a}] = link;
    return {};
}

Result<double> readRelativeError(const YamlField& accuracy, std::string_view key) {
    const YamlField* field = SS_TRY(accuracy.require(key));
    const std::string text = SS_TRY(field->text());
    const auto percent =
        text.ends_with('%') ? parseReal(std::string_view(text).substr(0, text.size() - 1)) : std::nullopt;
    if (!percent || !std::isfinite(*percent) || *percent < 0)
        return field->mustBe("a percentage, such as 4.2%");
    return *percent / 100;
}

Result<Calibration> readCalibration(const YamlField& field) {
    std::vector<std::string> keys = timingKindKeys();
    keys.insert(keys.end(), {"sources", "fingerprint"});
    SS_TRY(field.allowKeys(keys));
    Calibration calibration;
    const YamlField* sources = SS_TRY(field.require("sources"));
    calibration.sources = SS_TRY(sources->texts());
    if (const YamlField* fingerprint = field.find("fingerprint"))
        calibration.fingerprint = SS_TRY(fingerprint->text());
    for (std::size_t kind = 0; kind < timingKindKeys().size(); ++kind) {
        const YamlField* given = field.find(timingKindKeys()[kind]);
        if (given == nullptr)
            continue;
        SS_TRY(given->allowKeys({"fitted", "judged", "mean_error", "worst_error"}));
        Accuracy accuracy{static_cast<TimingKind>(kind)};
        if (const YamlField* fitted = given->find("fitted"))
            accuracy.fitted = SS_TRY(fitted->count(0));
        if (const YamlField* judged = given->find("judged"))
            accuracy.judged = SS_TRY(judged->count(0));
        if (accuracy.judged > 0) {
            accuracy.meanError = SS_TRY(readRelativeError(*given, "mean_error"));
            accuracy.worstError = SS_TRY(readRelativeError(*given, "worst_error"));
        }
        calibration.accuracies.push_back(accuracy);
    }
    return calibration;
}

Result<Cluster> parseOwnCluster(const std::string& text, const std::string& name, const std::string& otherwiseNamed) {
    const YamlField root = SS_TRY(parseSettings(text, name));
    if (root.kind != YamlField::Kind::Mapping)
        return fail(Location{name}, "a cluster file needs keys, such as 'preset: a100', and this one has none");
    return readClusterKeys(root, otherwiseNamed);
}

struct AnyCluster {
    Cluster ours;
    std::optional<PaddleCluster> paddles;
};

Result<AnyCluster> load(const std::string& presetOrPath) {
    if (std::optional<Cluster> preset = clusterPreset(presetOrPath))
        return AnyCluster{std::move(*preset), {}};
    if (isInlineCluster(presetOrPath))
        return AnyCluster{SS_TRY(parseOwnCluster(presetOrPath, "cluster", "")), {}};
    std::error_code ignored;
    if (presetOrPath.find_first_of("./") == std::string::npos && !std::filesystem::exists(presetOrPath, ignored))
        return fail("'{}' is neither a file nor a cluster preset; the presets are {}", presetOrPath,
                    listInWords(clusterPresetNames()));
    const std::string text = decodeText(SS_TRY(readSettingsFile(presetOrPath)));
    if (trimmed(text).starts_with('{') && text.find("\"machines\"") != std::string::npos) {
        PaddleClusterFile file = SS_TRY(parsePaddleCluster(text, presetOrPath));
        return AnyCluster{std::move(file.ours), std::move(file.paddles)};
    }
    const std::string stem = std::filesystem::path(presetOrPath).stem().string();
    return AnyCluster{SS_TRY(parseOwnCluster(text, presetOrPath, stem)), {}};
}

} // namespace

Result<Cluster> readClusterKeys(const YamlField& root, const std::string& name) {
    const std::vector<std::string> presets = clusterPresetNames();
    const YamlField* preset = root.find("preset");
    Cluster cluster = *clusterPreset(preset ? presets[SS_TRY(preset->choice(presets))] : "a100");
    SS_TRY(readClusterSection(root, "",
                              {"name", "preset", "device", "host", "hosts", "within_host", "between_hosts",
                               "collectives", "links", "calibration"},
                              cluster));
    const YamlField* named = root.find("name");
    cluster.name = named ? SS_TRY(named->text()) : name.empty() ? "custom " + cluster.name : name;
    if (const YamlField* device = root.find("device"))
        SS_TRY(readDevice(*device, cluster));
    for (const char* section : {"host", "within_host", "between_hosts", "collectives"})
        if (const YamlField* given = root.find(section))
            SS_TRY(readClusterSection(*given, section, {}, cluster));
    if (const YamlField* hosts = root.find("hosts")) {
        if (hosts->kind != YamlField::Kind::List)
            return hosts->mustBe("a list with each host's number of devices, such as [8, 4]");
        int host = 0;
        for (const YamlField& devices : hosts->children) {
            const int count = SS_TRY(devices.count(1, kMostRanks - static_cast<int>(cluster.hosts.size())));
            cluster.hosts.insert(cluster.hosts.end(), count, host++);
        }
    }
    if (const YamlField* links = root.find("links"))
        for (const YamlField& link : SS_TRY(links->items()))
            SS_TRY(readOddLink(link, cluster));
    if (const YamlField* calibration = root.find("calibration")) {
        CostModel costs = costsOf(cluster);
        costs.calibration = SS_TRY(readCalibration(*calibration));
        cluster.costs = std::make_shared<const CostModel>(std::move(costs));
    }
    return cluster;
}

Result<Cluster> loadCluster(const std::string& presetOrPath) {
    return SS_TRY(load(presetOrPath)).ours;
}

Result<PaddleCluster> loadPaddleCluster(const std::string& presetOrPath, std::span<const Rank> ranks) {
    AnyCluster cluster = SS_TRY(load(presetOrPath));
    return cluster.paddles ? std::move(*cluster.paddles) : paddleClusterOf(cluster.ours, ranks);
}

} // namespace shardscope
