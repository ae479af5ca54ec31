#include "io/heter_scenario.h"

#include "base/text.h"
#include "base/units.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/files.h"
#include "io/ps_protos.h"
#include "io/yaml_field.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr int kMostHeterThreads = 1024;
constexpr int kMostHeterMachines = 4096;

const std::vector<std::string>& heterDevices() {
    static const std::vector<std::string> names = {"cpu", "gpu", "xpu"};
    return names;
}

Result<Nanos> heterTime(const YamlField& field, Nanos least) {
    constexpr Nanos kDay = 86'400'000'000'000;
    const std::optional<Nanos> time = parseDuration(SS_TRY(field.text()));
    if (!time || *time < least || *time > kDay)
        return field.mustBe(
            fmt::format("a time {}up to a day, with its unit, such as 2ms", least > 0 ? "above 0 and " : ""));
    return *time;
}

Result<heter::Move> readHeterMove(const YamlField& entry) {
    const std::vector<std::string_view> ends = split(entry.key, '-');
    const std::optional<std::int64_t> first = parseInteger(ends.front()), last = parseInteger(ends.back());
    if (ends.size() > 2 || !first || !last || *first < 0 || *last < *first || *last > std::numeric_limits<int>::max())
        return fail(entry.keyPlace, "'{}' must be an op's index or a range of them, such as 4-9", entry.key);
    return heter::Move{static_cast<int>(*first), static_cast<int>(*last),
                       heterDevices()[SS_TRY(entry.choice(heterDevices()))], entry.keyPlace};
}

Result<Cluster> readHeterDevice(const YamlField& field, const std::filesystem::path& folder) {
    if (field.kind == YamlField::Kind::Mapping)
        return readClusterKeys(field, "");
    const std::string name = SS_TRY(field.text());
    const bool isFile = name.find_first_of("./") != std::string::npos;
    Result<Cluster> cluster = loadCluster(isFile ? (folder / name).string() : name);
    return cluster ? std::move(cluster) : failAt(field.where, cluster.error());
}

Result<Link> readHeterLink(const YamlField& field, Link link) {
    SS_TRY(field.allowKeys({"bandwidth", "latency"}));
    YamlField root{.kind = YamlField::Kind::Mapping, .children = {field}};
    root.children.front().key = "between_hosts";
    const Link read = SS_TRY(readClusterKeys(root, "")).betweenHosts;
    return Link{field.find("bandwidth") != nullptr ? read.bandwidth : link.bandwidth,
                field.find("latency") != nullptr ? read.latency : link.latency};
}

Result<heter::Machines> readMachines(const YamlField& field) {
    SS_TRY(field.allowKeys(heterDevices()));
    heter::Machines machines;
    for (const YamlField& entry : field.children)
        machines[lowerCase(entry.key)] = SS_TRY(entry.count(0, kMostHeterMachines));
    return machines;
}

Result<void> readHeterKeys(const YamlField& heter, const std::filesystem::path& folder, heter::Settings& settings) {
    SS_TRY(heter.allowKeys(
        {"workers", "threads", "cores", "place", "joint", "devices", "link", "stage_times", "available"}));
    settings.where = heter.keyPlace;
    if (const YamlField* threads = heter.find("threads"))
        settings.threads = SS_TRY(threads->count(1, kMostHeterThreads));
    if (const YamlField* cores = heter.find("cores"))
        settings.cores = SS_TRY(cores->count(1, kMostHeterThreads));
    if (const YamlField* place = heter.find("place"))
        for (const YamlField& entry : SS_TRY(place->entries()))
            settings.moves.push_back(SS_TRY(readHeterMove(entry)));
    if (const YamlField* joint = heter.find("joint")) {
        settings.joint = SS_TRY(joint->count(0));
        settings.jointPlace = joint->where;
    }
    if (const YamlField* devices = heter.find("devices")) {
        SS_TRY(devices->allowKeys(heterDevices()));
        for (const YamlField& entry : devices->children)
            settings.devices[lowerCase(entry.key)] = SS_TRY(readHeterDevice(entry, folder));
    }
    if (const YamlField* link = heter.find("link"))
        settings.link = SS_TRY(readHeterLink(*link, settings.link));
    if (const YamlField* times = heter.find("stage_times"))
        for (const YamlField& stage : SS_TRY(times->items())) {
            SS_TRY(stage.allowKeys({"forward", "backward"}));
            const Nanos forward = SS_TRY(heterTime(*SS_TRY(stage.require("forward")), 0));
            settings.stageTimes.push_back({forward, SS_TRY(heterTime(*SS_TRY(stage.require("backward")), 0))});
        }
    if (const YamlField* available = heter.find("available"))
        settings.available = SS_TRY(readMachines(*available));
    return {};
}

Result<heter::CoordinatorSettings> readCoordinator(const YamlField& field, int clients) {
    SS_TRY(
        field.allowKeys({"steps_per_round", "clients_per_round", "strategies", "drop", "timeout", "interval", "poll"}));
    heter::CoordinatorSettings settings{.where = field.keyPlace};
    if (const YamlField* steps = field.find("steps_per_round"))
        settings.stepsPerRound = SS_TRY(steps->count(1, 1'000'000));
    if (const YamlField* count = field.find("clients_per_round"))
        settings.clientsPerRound = SS_TRY(count->count(1, clients));
    if (const YamlField* rounds = field.find("strategies"))
        for (const YamlField& round : SS_TRY(rounds->items())) {
            std::vector<heter::Strategy>& own = settings.strategies.emplace_back();
            for (const YamlField& word : SS_TRY(round.items()))
                own.push_back(static_cast<heter::Strategy>(SS_TRY(word.choice({"join", "wait", "finish"}))));
            if (own.size() == 1)
                own.resize(clients, heter::Strategy(own.front()));
            if (std::ssize(own) != clients)
                return fail(round.where, "a round needs one strategy, or one for each of the {}",
                            formatCount(clients, "client"));
        }
    if (const YamlField* drops = field.find("drop"))
        for (const YamlField& drop : SS_TRY(drops->entries())) {
            const std::optional<std::int64_t> client = parseInteger(drop.key);
            if (!client || *client < 0 || *client >= clients)
                return fail(drop.keyPlace, "'{}' must be a client's number, from 0 to {}", drop.key, clients - 1);
            settings.drops[static_cast<int>(*client)] = SS_TRY(drop.count(1)) - 1;
        }
    for (const auto& [key, time] :
         {std::pair("timeout", &settings.timeout), {"interval", &settings.interval}, {"poll", &settings.poll}})
        if (const YamlField* given = field.find(key))
            *time = SS_TRY(heterTime(*given, 1));
    return settings;
}

YamlField heterScalar(std::string key, std::string text) {
    return {.kind = YamlField::Kind::Scalar, .key = std::move(key), .scalar = std::move(text)};
}

YamlField& heterEntry(YamlField& parent, const std::string& key) {
    parent.kind = YamlField::Kind::Mapping;
    for (YamlField& child : parent.children)
        if (lowerCase(child.key) == key)
            return child;
    return parent.children.emplace_back(YamlField{.key = key, .keyPlace = parent.keyPlace, .where = parent.where});
}

} // namespace

bool namesSplitJob(const Scenario& scenario) {
    const YamlField* section = scenario.section("ps");
    if (section == nullptr || section->find("predict") != nullptr)
        return false;
    const YamlField* mode = section->find("mode");
    if (section->find("heter") != nullptr || (mode != nullptr && lowerCase(mode->scalar) == "fl"))
        return true;
    const auto isFederated = [](const YamlField& strategy) {
        const YamlField* flag = strategy.find("is_fl_ps_mode");
        return flag != nullptr && (flag->flag().value_or(false) || parseInteger(flag->scalar).value_or(0) != 0);
    };
    const YamlField* strategy = section->find("strategy");
    if (strategy == nullptr || strategy->kind != YamlField::Kind::Scalar)
        return strategy != nullptr && isFederated(*strategy);
    const Result<YamlField> saved =
        parseTextProto(readFile(scenario.file.parent_path() / strategy->scalar).value_or(""), "");
    return saved && isFederated(*saved);
}

Result<heter::Settings> readHeterSettings(const Scenario& scenario, const ps::Config& config, const Cluster& cluster) {
    heter::Settings settings{.devices = {{"cpu", clusterPreset("cpu").value()}, {"gpu", cluster}, {"xpu", cluster}},
                             .link = cluster.betweenHosts,
                             .where = config.where};
    if (const auto threads = config.environment.find("CPU_NUM"); threads != config.environment.end())
        settings.threads = static_cast<int>(std::min<std::int64_t>(threads->second, kMostHeterThreads));
    const YamlField& section = *scenario.section("ps");
    if (const YamlField* heter = section.find("heter"))
        SS_TRY(readHeterKeys(*heter, scenario.file.parent_path(), settings));
    // In Paddle party A has one thread, whatever the dataset asks for.
    if (config.federated)
        settings.threads = 1;
    if (config.federated && !settings.moves.empty())
        return fail(settings.moves.front().where,
                    "a federated job takes no 'place', since its labels say whose data an op sees; use 'joint'");
    if (!config.federated && settings.joint)
        return fail(settings.jointPlace, "only a federated job has a 'joint'; use 'place'");
    // With no keys of its own it is null, which `find` takes for absent.
    for (const YamlField& child : section.children) {
        if (lowerCase(child.key) != "coordinator")
            continue;
        if (!config.federated)
            return fail(child.keyPlace, "only a federated job has a 'coordinator'; set 'mode: fl'");
        settings.coordinator = SS_TRY(readCoordinator(child, config.trainers));
    }
    return settings;
}

Result<heter::Machines> parseMachines(std::string_view text, const std::string& name) {
    heter::Machines machines;
    for (const std::string_view part : split(text, ',')) {
        const std::vector<std::string_view> sides = split(part, '=');
        const std::string device = lowerCase(trimmed(sides.front()));
        const std::optional<std::int64_t> count = parseInteger(sides.back());
        if (sides.size() != 2 || std::ranges::count(heterDevices(), device) == 0 || !count || *count < 0 ||
            *count > kMostHeterMachines)
            return fail("{} takes up to {} each of cpu, gpu and xpu, such as cpu=8,gpu=2, but has '{}'", name,
                        formatCount(kMostHeterMachines), part);
        machines[device] = static_cast<int>(*count);
    }
    return machines;
}

Scenario withWorkers(Scenario scenario, std::span<const int> workers) {
    YamlField section = *scenario.section("ps");
    heterEntry(section, "trainers") = heterScalar("trainers", std::to_string(workers.front()));
    YamlField& list = heterEntry(heterEntry(section, "heter"), "workers");
    list.kind = YamlField::Kind::List;
    list.children.clear();
    for (const int count : workers.subspan(1))
        list.children.push_back(heterScalar("workers", std::to_string(count)));
    scenario.sections["ps"] = std::make_shared<const YamlField>(std::move(section));
    return scenario;
}

Scenario withJoint(Scenario scenario, std::optional<int> joint) {
    YamlField section = *scenario.section("ps");
    YamlField& heter = heterEntry(section, "heter");
    std::erase_if(heter.children, [](const YamlField& child) {
        return lowerCase(child.key) == "joint" || lowerCase(child.key) == "stage_times";
    });
    if (joint)
        heter.children.push_back(heterScalar("joint", std::to_string(*joint)));
    scenario.sections["ps"] = std::make_shared<const YamlField>(std::move(section));
    return scenario;
}

Scenario withMoves(Scenario scenario, std::span<const heter::Move> moves) {
    YamlField section = *scenario.section("ps");
    YamlField& heter = heterEntry(section, "heter");
    std::erase_if(heter.children, [](const YamlField& child) {
        return lowerCase(child.key) == "place" || lowerCase(child.key) == "stage_times";
    });
    for (const heter::Move& move : moves) {
        const std::string range =
            move.first == move.last ? std::to_string(move.first) : fmt::format("{}-{}", move.first, move.last);
        heterEntry(heterEntry(heter, "place"), range) = heterScalar(range, move.device);
    }
    scenario.sections["ps"] = std::make_shared<const YamlField>(std::move(section));
    return scenario;
}

} // namespace shardscope
