#include "base/text.h"
#include "cluster/parameters.h"
#include "io/cluster_file.h"

#include <algorithm>

namespace shardscope {
namespace {

/// A key with a value on one line, or with keys of its own.
struct ClusterEntry {
    std::string key;
    std::string value;
    std::vector<std::string> lines;
};

std::string clusterScalar(std::string_view text) {
    const auto isLetter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    const auto isPlain = [&](char c) {
        return isLetter(c) || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.';
    };
    if (!text.empty() && isLetter(text.front()) && std::ranges::all_of(text, isPlain) && lowerCase(text) != "null")
        return std::string(text);
    std::string escaped = "\"";
    for (const char c : text)
        escaped += c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ' ? fmt::format("\\x{:02x}", int{c})
                                                                                : std::string(1, c);
    return escaped + '"';
}

std::string inBrackets(const std::vector<std::string>& items) {
    return "[" + join(items, ", ") + "]";
}

void addOddParts(const Cluster& cluster, std::vector<ClusterEntry>& entries) {
    std::vector<std::string> hosts;
    for (auto first = cluster.hosts.begin(); first != cluster.hosts.end();) {
        const auto end = std::upper_bound(first, cluster.hosts.end(), *first);
        hosts.push_back(std::to_string(end - first));
        first = end;
    }
    if (!hosts.empty())
        entries.push_back({"hosts", inBrackets(hosts)});
    const ClusterParameter& bandwidth = clusterParameter("within_host.bandwidth");
    const ClusterParameter& latency = clusterParameter("within_host.latency");
    std::vector<std::string> links;
    for (const auto& [ends, link] : cluster.links)
        if (link.bandwidth > 0 && (ends.first < ends.second || !cluster.links.contains({ends.second, ends.first})))
            links.push_back(fmt::format("{{between: [{}, {}], bandwidth: {}, latency: {}}}", ends.first, ends.second,
                                        bandwidth.format(link.bandwidth),
                                        latency.format(static_cast<double>(link.latency))));
    if (!links.empty())
        entries.push_back({"links", inBrackets(links)});
}

ClusterEntry calibrationEntry(const Calibration& calibration) {
    std::vector<std::string> sources;
    for (const std::string& source : calibration.sources)
        sources.push_back(clusterScalar(source));
    ClusterEntry entry{"calibration", "", {"sources: " + inBrackets(sources)}};
    for (const Accuracy& one : calibration.accuracies) {
        const std::string errors =
            fmt::format(", mean_error: {:.2f}%, worst_error: {:.2f}%", 100 * one.meanError, 100 * one.worstError);
        entry.lines.push_back(fmt::format("{}: {{fitted: {}, judged: {}{}}}",
                                          timingKindKeys()[static_cast<std::size_t>(one.kind)], one.fitted, one.judged,
                                          one.judged > 0 ? errors : ""));
    }
    entry.lines.push_back("fingerprint: " + clusterScalar(calibration.fingerprint));
    return entry;
}

std::vector<ClusterEntry> clusterEntries(const Cluster& cluster, bool everything) {
    const std::string named = presetNamedIn(cluster.device.model);
    const Cluster preset = *clusterPreset(named.empty() ? "a100" : named);
    std::vector<ClusterEntry> entries{{"name", clusterScalar(cluster.name)}, {"preset", preset.name}};
    const auto add = [&](const std::string& section, const std::string& key, const std::string& value) {
        if (section.empty() || entries.back().key != section)
            entries.push_back({section.empty() ? key : section, section.empty() ? value : ""});
        if (!section.empty())
            entries.back().lines.push_back(key + ": " + value);
    };
    for (const ClusterParameter& parameter : clusterParameters()) {
        if (parameter.path() == "device.memory" && (everything || cluster.device.model != preset.device.model))
            add("device", "model", clusterScalar(cluster.device.model));
        const double value = parameter.get(cluster);
        // A file's `efficiency` stands for the memory's too, unless that is given.
        const bool implied =
            parameter.key == "memory_efficiency" && cluster.device.efficiency != preset.device.efficiency;
        const bool differs = parameter.format(value) != parameter.format(parameter.get(preset));
        if (value >= parameter.least && (everything || implied || differs))
            add(parameter.section, parameter.key, parameter.format(value));
    }
    addOddParts(cluster, entries);
    if (const std::optional<Calibration>& calibration = costsOf(cluster).calibration)
        entries.push_back(calibrationEntry(*calibration));
    return entries;
}

} // namespace

std::string presetNamedIn(std::string_view text) {
    const std::string lower = lowerCase(text);
    for (const std::string& preset : clusterPresetNames())
        if (lower.find(preset) != std::string::npos)
            return preset;
    return "";
}

std::string writeCluster(const Cluster& cluster) {
    std::string text;
    for (const ClusterEntry& entry : clusterEntries(cluster, true))
        text += entry.key + (entry.lines.empty() ? ": " + entry.value : ":\n  " + join(entry.lines, "\n  ")) + "\n";
    return text;
}

std::string writeInlineCluster(const Cluster& cluster) {
    const std::vector<ClusterEntry> entries = clusterEntries(cluster, false);
    if (entries.size() == 2 && entries[0].value == entries[1].value)
        return cluster.name;
    std::vector<std::string> parts;
    for (const ClusterEntry& entry : entries)
        parts.push_back(entry.key + ": " + (entry.lines.empty() ? entry.value : "{" + join(entry.lines, ", ") + "}"));
    return "{" + join(parts, ", ") + "}";
}

} // namespace shardscope
