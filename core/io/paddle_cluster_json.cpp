#include "io/paddle_cluster_json.h"

#include "base/text.h"
#include "io/json_syntax.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

namespace shardscope {
namespace {

using Element = simdjson::dom::element;

/// A JSON value and the path to it, for errors.
struct Node {
    Element element;
    std::string path;

    std::string pathOf(std::string_view key) const {
        return path.empty() ? std::string(key) : fmt::format("{}.{}", path, key);
    }

    std::optional<Node> find(std::string_view key) const {
        Element child;
        if (element[key].get(child) != simdjson::SUCCESS || child.is_null())
            return std::nullopt;
        return Node{child, pathOf(key)};
    }

    std::string text(std::string_view key) const {
        std::string_view value;
        return element[key].get(value) == simdjson::SUCCESS ? std::string(value) : std::string();
    }

    /// Paddle also takes numbers that are written as strings.
    Result<double> number(std::string_view key, std::optional<double> otherwise) const {
        const std::optional<Node> child = find(key);
        if (!child && !otherwise)
            return fail("{} is missing", pathOf(key));
        if (!child)
            return *otherwise;
        double value = 0;
        if (child->element.get(value) != simdjson::SUCCESS)
            value = parseReal(text(key)).value_or(-1);
        if (!(value >= 0 && value <= 1e9))
            return fail("{} must be a number from 0 to 1e9, but is {}", child->path, simdjson::minify(child->element));
        return value;
    }

    Result<int> id(std::string_view key, std::optional<double> otherwise = std::nullopt) const {
        const double value = SS_TRY(number(key, otherwise));
        if (value != std::floor(value))
            return fail("{} must be a whole number, but is {}", pathOf(key), value);
        return static_cast<int>(value);
    }

    Result<std::vector<Node>> objects(std::string_view key) const {
        std::vector<Node> nodes;
        const std::optional<Node> child = find(key);
        simdjson::dom::array array;
        if (!child)
            return nodes;
        if (child->element.get(array) != simdjson::SUCCESS)
            return fail("{} must be a list", child->path);
        for (const Element item : array) {
            nodes.push_back({item, fmt::format("{}[{}]", child->path, nodes.size())});
            if (!item.is_object())
                return fail("{} must be an object", nodes.back().path);
        }
        return nodes;
    }
};

/// A link type's name stands for its usual latency.
Result<void> readLatencies(const Node& alpha, std::string_view part, double& ring, double& tree) {
    const std::optional<Node> node = alpha.find(part);
    if (!node)
        return {};
    constexpr double kRingOverPhb = 5.7;
    const auto named = [&](std::string_view key) {
        const std::string type = node->text(key);
        return type == "NVL" || type == "NET" || type == "PHB";
    };
    ring = node->text("ring") == "PHB" ? kRingOverPhb : named("ring") ? ring : SS_TRY(node->number("ring", ring));
    tree = named("tree") ? tree : SS_TRY(node->number("tree", tree));
    return {};
}

/// The file has no memory bandwidth, launch time or latency, so they come from the preset that the model's name has.
Result<Cluster> clusterOfDevice(const Node& device) {
    const std::string model = device.text("model");
    Cluster cluster = *clusterPreset("a100");
    for (const std::string& preset : clusterPresetNames())
        if (lowerCase(model).find(preset) != std::string::npos)
            cluster = *clusterPreset(preset);
    cluster.device.model = model;
    cluster.device.memory = std::llround(SS_TRY(device.number("memory", 0)) * 0x1p30);
    cluster.device.flops64 = SS_TRY(device.number("dp_gflops", 0)) * 1e9;
    cluster.device.flops32 = SS_TRY(device.number("sp_gflops", 0)) * 1e9;
    cluster.device.flops16 = SS_TRY(device.number("hp_gflops", 0)) * 1e9;
    if (cluster.device.flops16 == 0)
        cluster.device.flops16 = cluster.device.flops32;
    return cluster;
}

class Reader {
public:
    Result<PaddleClusterFile> read(const Node& root) {
        const std::vector<Node> machines = SS_TRY(root.objects("machines"));
        for (int machine = 0; machine < std::ssize(machines); ++machine)
            SS_TRY(readDevices(machines[machine], machine));
        if (m_rankOfDevice.empty())
            return fail("'machines' lists no GPU, XPU or DCU, so the cluster has no ranks");
        for (const auto& [rank, device] : m_file.paddles.deviceOfRank) {
            if (rank != std::ssize(m_file.ours.hosts))
                return fail(
                    "no accelerator has rank {}: each machine must number its accelerators first, and without gaps",
                    m_file.ours.hosts.size());
            m_file.ours.hosts.push_back(m_file.paddles.machineOfDevice.at(device));
        }
        m_file.ours.devicesPerHost = static_cast<int>(std::ranges::count(m_file.ours.hosts, m_file.ours.hosts.front()));
        for (const Node& machine : machines)
            for (const Node& link : SS_TRY(machine.objects("links")))
                SS_TRY(readLink(link));
        // Pairs with no link of their own get the slowest of their kind, or else what Paddle assumes.
        const double unlinked = PaddleCluster::DirectLink{}.gigabytesPerSecond * 1e9;
        m_file.ours.withinHost.bandwidth = m_slowestWithin.value_or(unlinked);
        m_file.ours.betweenHosts.bandwidth = m_slowestBetween.value_or(unlinked);

        if (const std::optional<Node> alpha = root.find("alpha_latency")) {
            PaddleCluster::Latency& latency = m_file.paddles.latency;
            SS_TRY(readLatencies(*alpha, "base", latency.baseRing, latency.baseTree));
            SS_TRY(readLatencies(*alpha, "intra", latency.intraRing, latency.intraTree));
            SS_TRY(readLatencies(*alpha, "inter", latency.interRing, latency.interTree));
            latency.perSwitch = SS_TRY(alpha->number("switch", latency.perSwitch));
        }
        return std::move(m_file);
    }

private:
    /// A rank is its device's id, less the CPUs and NICs of earlier machines.
    Result<void> readDevices(const Node& node, int machine) {
        const int earlierOthers = m_others;
        const std::vector<std::string> types = {"GPU", "XPU", "DCU", "CPU", "NIC", "UNKNOWN"};
        for (const Node& device : SS_TRY(node.objects("devices"))) {
            const int id = SS_TRY(device.id("global_id"));
            if (!m_file.paddles.machineOfDevice.emplace(id, machine).second)
                return fail("{} has global_id {}, as an earlier device does", device.path, id);
            const std::string type = device.find("type") ? device.text("type") : "UNKNOWN";
            const auto index = std::ranges::find(types, lowerCase(trimmed(type)), lowerCase) - types.begin();
            if (index == std::ssize(types))
                return fail("{} is '{}', but the types are {}", device.pathOf("type"), type, listInWords(types));
            if (index > 2) {
                ++m_others;
                continue;
            }
            if (m_rankOfDevice.empty())
                m_file.ours = SS_TRY(clusterOfDevice(device));
            m_rankOfDevice[id] = id - earlierOthers;
            m_file.paddles.deviceOfRank[id - earlierOthers] = id;
        }
        return {};
    }

    Result<void> readLink(const Node& link) {
        const int from = SS_TRY(link.id("source_global_id"));
        const int to = SS_TRY(link.id("target_global_id"));
        const std::map<int, int>& machines = m_file.paddles.machineOfDevice;
        for (const int device : {from, to})
            if (!machines.contains(device))
                return fail("{} names device {}, which no machine lists", link.path, device);
        const bool within = machines.at(from) == machines.at(to);
        const double bandwidth = SS_TRY(link.number("bandwidth", 0));
        m_file.paddles.links[{from, to}] = {bandwidth, SS_TRY(link.id("hop", within ? 0 : 1))};

        const bool joinsRanks = m_rankOfDevice.contains(from) && m_rankOfDevice.contains(to);
        if (joinsRanks)
            m_file.ours.links[{m_rankOfDevice[from], m_rankOfDevice[to]}] = {
                bandwidth * 1e9, (within ? m_file.ours.withinHost : m_file.ours.betweenHosts).latency};
        if (std::optional<double>& slowest = within ? m_slowestWithin : m_slowestBetween;
            bandwidth > 0 && (joinsRanks || !within))
            slowest = std::min(slowest.value_or(bandwidth * 1e9), bandwidth * 1e9);
        return {};
    }

    PaddleClusterFile m_file;
    std::map<int, Rank> m_rankOfDevice;
    int m_others = 0;
    std::optional<double> m_slowestWithin;
    std::optional<double> m_slowestBetween;
};

} // namespace

Result<PaddleClusterFile> parsePaddleCluster(const std::string& text, const std::string& name) {
    simdjson::dom::parser parser;
    Element root;
    if (const auto error = parser.parse(text).get(root); error != simdjson::SUCCESS)
        return describeBadJson(text, name, simdjson::error_message(error));
    Result<PaddleClusterFile> file = Reader().read({root, ""});
    if (!file)
        return failAt(Location{name}, file.error());
    file->ours.name = std::filesystem::path(name).stem().string();
    return file;
}

} // namespace shardscope
