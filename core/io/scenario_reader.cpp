#include "base/text.h"
#include "io/checkpoint/scenario_sections.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/file_content.h"
#include "io/model_scenario.h"
#include "io/program_formats.h"
#include "io/scenario_keys.h"
#include "io/settings_file.h"
#include "sim/job_size.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using Field = YamlField;

constexpr int kLastRank = formats::kMostRanks - 1;
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 40;

template <typename Target, typename T>
Result<void> store(Target& target, Result<T> value) {
    target = SS_TRY(std::move(value));
    return {};
}

Result<fs::path> readPath(const Field& field, const Scenario& scenario) {
    if (field.kind != Field::Kind::Scalar || field.scalar.empty() || field.scalar.find('\n') != std::string::npos)
        return field.mustBe("the path of a file");
    std::string written = field.scalar;
    std::error_code error;
    if (!fs::exists(scenario.file.parent_path() / written, error))
        std::ranges::replace(written, '\\', '/'); // written on Windows
    const fs::path joined = scenario.file.parent_path() / written;
    const fs::path tidy = joined.lexically_normal();
    // Past a link, ".." does not undo the name before it.
    return !fs::exists(joined, error) || fs::equivalent(joined, tidy, error) ? tidy : joined;
}

/// The keys `program` or `sketch`, `startup` and `sources` of a mapping.
Result<ProgramSource> readSource(const Field& mapping, const Scenario& scenario) {
    const Field *program = mapping.find("program"), *sketch = mapping.find("sketch");
    if (program != nullptr && sketch != nullptr)
        return fail(sketch->keyPlace, "'program' and 'sketch' are both given; keep one");
    if (program == nullptr && sketch == nullptr)
        return fail(mapping.keyPlace, "'{}' needs 'program' or 'sketch'", mapping.key);
    ProgramSource source{.where = program != nullptr ? program->keyPlace : sketch->where};
    if (program != nullptr)
        source.file = SS_TRY(readPath(*program, scenario));
    else
        source.sketch = SS_TRY(sketch->text());
    if (const Field* startup = mapping.find("startup"))
        source.startup = SS_TRY(readPath(*startup, scenario));
    if (const Field* sources = mapping.find("sources"))
        source.sources = SS_TRY(readPath(*sources, scenario));
    return source;
}

Result<void> readGroups(const Field& field, RankEntry& entry) {
    for (const Field& group : SS_TRY(field.entries())) {
        const auto ring = parseInteger(group.key);
        if (!ring || *ring < 0 || *ring > std::numeric_limits<int>::max())
            return fail(group.keyPlace, "'{}' is not a ring id, which is a number from 0", group.key);
        const std::vector<Rank> members = SS_TRY(sections::readNumbers(group, kLastRank));
        if (members.empty())
            return fail(group.keyPlace, "ring {} has no ranks", *ring);
        if (std::set(members.begin(), members.end()).size() != members.size())
            return fail(group.where, "ring {} lists a rank twice", *ring);
        entry.groups[static_cast<int>(*ring)] = members;
    }
    return {};
}

Result<RankEntry> readRankEntry(const Field& field, const Scenario& scenario) {
    SS_TRY(field.allowKeys({"program", "sketch", "startup", "sources", "groups", "group_order", "stage"}));
    RankEntry entry{.where = field.keyPlace};
    entry.program = SS_TRY(readSource(field, scenario));
    if (const Field* groups = field.find("groups"))
        SS_TRY(readGroups(*groups, entry));
    if (const Field* order = field.find("group_order"))
        for (const Field& ring : SS_TRY(order->items()))
            entry.groupOrder.push_back(SS_TRY(ring.count(0)));
    if (const Field* stage = field.find("stage"))
        entry.stage = SS_TRY(stage->count(0, kLastRank));
    return entry;
}

Result<void> checkRanks(const Field& field, const std::vector<RankEntry>& entries) {
    if (entries.empty())
        return fail(field.keyPlace, "'ranks' lists no rank");
    Rank next = 0;
    for (const RankEntry& entry : entries) {
        if (entry.first < next)
            return fail(entry.where, "rank {} is given twice", entry.first);
        if (entry.first > next)
            return fail(entry.where, "rank {} has no program, and ranks count from 0 without gaps", next);
        next = entry.last + 1;
    }
    for (const RankEntry& entry : entries)
        for (const auto& [ring, members] : entry.groups)
            if (const Rank highest = std::ranges::max(members); highest >= next)
                return fail(entry.where, "ring {} lists rank {}, but the last rank is {}", ring, highest, next - 1);
    return {};
}

Result<void> readRanks(const Field& field, Scenario& scenario) {
    if (field.kind != Field::Kind::Mapping)
        return field.mustBe("a mapping from ranks, such as 0 or 1-3, to their programs");
    for (const Field& child : field.children) {
        std::optional<RankEntry> entry;
        for (const std::string_view part : split(child.key, ',')) {
            const auto range = sections::parseRange(trimmed(part));
            if (!range || range->second > kLastRank)
                return fail(child.keyPlace, "'{}' is not a rank from 0 to {} or a range such as 1-3", child.key,
                            kLastRank);
            if (!entry)
                entry = SS_TRY(readRankEntry(child, scenario));
            entry->first = static_cast<Rank>(range->first);
            entry->last = static_cast<Rank>(range->second);
            scenario.ranks.push_back(*entry);
        }
    }
    std::ranges::stable_sort(scenario.ranks, {}, &RankEntry::first);
    return checkRanks(field, scenario.ranks);
}

Result<void> readOneDevice(const Field& field, Scenario& scenario) {
    SS_TRY(field.allowKeys({"program", "sketch", "startup", "sources"}));
    return store(scenario.oneDevice, readSource(field, scenario));
}

Result<void> readSeed(const Field& field, Scenario& scenario) {
    const char* end = field.scalar.data() + field.scalar.size();
    const auto [stop, error] = std::from_chars(field.scalar.data(), end, scenario.seed);
    if (stop == end && error == std::errc())
        return {};
    return store(scenario.seed, field.integer(0, std::numeric_limits<std::int64_t>::max()));
}

/// A bare word is a preset's name, unless a file has that name.
Result<void> readCluster(const Field& field, Scenario& scenario) {
    if (field.kind == Field::Kind::Mapping) {
        scenario.cluster = writeInlineCluster(SS_TRY(readClusterKeys(field, "")));
        return {};
    }
    if (field.kind != Field::Kind::Scalar)
        return field.mustBe("a preset's name, the path of a file, or the keys of a cluster");
    const fs::path file = SS_TRY(readPath(field, scenario));
    std::error_code ignored;
    const bool isPath = field.scalar.find_first_of("./\\") != std::string::npos || fs::is_regular_file(file, ignored);
    scenario.cluster = isPath ? file.string() : field.scalar;
    return {};
}

Result<void> readFidelity(const Field& field, Scenario& scenario) {
    scenario.fidelity = SS_TRY(field.choice({"values", "shapes"})) == 0 ? Fidelity::Values : Fidelity::Shapes;
    return {};
}

Result<void> readJitter(const Field& field, Scenario& scenario) {
    scenario.jitter = SS_TRY(field.real());
    if (scenario.jitter < 0 || scenario.jitter >= 1)
        return field.mustBe("a fraction from 0 to below 1");
    return {};
}

Result<void> readAssume(const Field& field, Scenario& scenario) {
    SS_TRY(field.allowKeys({"batch_size", "length", "shapes", "conditions", "turns", "ranks", "rank"}));
    Assumptions& assume = scenario.assume;
    if (const Field* size = field.find("batch_size"))
        assume.batchSize = SS_TRY(size->integer(1, kLongestAxis));
    if (const Field* length = field.find("length"))
        assume.length = SS_TRY(length->integer(1, kLongestAxis));
    if (const Field* shapes = field.find("shapes")) {
        for (const Field& feed : SS_TRY(shapes->entries())) {
            Shape& shape = assume.shapes[feed.key];
            for (const Field& length : SS_TRY(feed.items()))
                shape.push_back(SS_TRY(length.integer(0, kLongestAxis)));
        }
    }
    if (const Field* conditions = field.find("conditions"))
        for (const Field& condition : SS_TRY(conditions->entries()))
            assume.conditions[condition.key] = SS_TRY(condition.flag());
    if (const Field* turns = field.find("turns"))
        for (const Field& loop : SS_TRY(turns->entries()))
            assume.turns[loop.key] = SS_TRY(loop.count(0));
    if (const Field* ranks = field.find("ranks"))
        assume.ranks = SS_TRY(ranks->count(1, kLastRank + 1));
    if (const Field* rank = field.find("rank"))
        assume.rank = SS_TRY(rank->count(0, assume.ranks.value_or(kLastRank + 1) - 1));
    return {};
}

Result<void> readPipeline(const Field& field, Scenario& scenario) {
    SS_TRY(field.allowKeys({"schedule", "micro_batches", "virtual_stages"}));
    Pipeline& pipeline = scenario.pipeline.emplace();
    if (const Field* schedule = field.find("schedule"))
        pipeline.schedule = SS_TRY(schedule->choice({"1F1B", "FThenB"})) == 0 ? Schedule::OneFOneB : Schedule::FThenB;
    if (const Field* count = field.find("micro_batches"))
        pipeline.microBatches = SS_TRY(count->count(1, 1 << 20));
    if (const Field* chunks = field.find("virtual_stages")) {
        pipeline.virtualStages = SS_TRY(chunks->count(1, 4096));
        if (pipeline.virtualStages > 1 && pipeline.schedule != Schedule::OneFOneB)
            return fail(chunks->keyPlace, "virtual_stages interleaves 1F1B, so the schedule cannot be FThenB");
    }
    return {};
}

Result<void> readTrain(const Field& field, Scenario& scenario) {
    if (const auto wanted = field.flag()) {
        if (*wanted)
            scenario.train = Training{.where = field.keyPlace};
        return {};
    }
    SS_TRY(field.allowKeys({"loss", "optimizer", "learning_rate", "clip_norm"}));
    Training& train = scenario.train.emplace(Training{.where = field.keyPlace});
    if (const Field* loss = field.find("loss"))
        train.loss = SS_TRY(loss->text());
    if (const Field* optimizer = field.find("optimizer")) {
        SS_TRY(optimizer->choice({"sgd", "momentum", "adam", "adamw"}));
        train.optimizer = lowerCase(optimizer->scalar);
    }
    if (const Field* rate = field.find("learning_rate")) {
        train.learningRate = SS_TRY(rate->real());
        if (train.learningRate < 0)
            return rate->mustBe("at least 0");
    }
    if (const Field* norm = field.find("clip_norm")) {
        train.clipNorm = SS_TRY(norm->real());
        if (*train.clipNorm <= 0)
            return norm->mustBe("above 0");
    }
    return {};
}

Result<void> readPlanner(const Field& field, Scenario& scenario) {
    SS_TRY(field.choice({"paddle2", "paddle2.4", "paddle3", "cheapest"}));
    scenario.planner = lowerCase(field.scalar);
    return {};
}

/// For the keys that `readJob` reads together.
Result<void> partOfProgram(const Field& /*field*/, Scenario& /*scenario*/) {
    return {};
}

/// For a section that has a reader of its own.
Result<void> keepSection(const Field& field, Scenario& scenario) {
    scenario.sections[lowerCase(field.key)] = std::make_shared<const YamlField>(field);
    return {};
}

/// A file; or, for `dumps`, also a file for each process. It is kept with its paths resolved.
Result<void> readFileSection(const Field& field, Scenario& scenario) {
    Field resolved = field;
    const bool isMapping = field.kind == Field::Kind::Mapping && !field.children.empty() && field.key == "dumps";
    for (Field& file : isMapping ? std::span(resolved.children) : std::span(&resolved, 1))
        file.scalar = SS_TRY(readPath(file, scenario)).string();
    return keepSection(resolved, scenario);
}

Result<void> readWithServers(const Field& field, Scenario& scenario) {
    if (!scenario.keys.contains("ps"))
        return fail(field.keyPlace, "'{}' goes with 'ps'; other jobs take 'feeds'", field.key);
    // Servers are asked for real ids at any fidelity, so a batch is always drawn in full.
    constexpr std::int64_t kMostIdsOfSlot = 1 << 24;
    const Assumptions& assume = scenario.assume;
    if (assume.batchSize.value_or(1) > kMostIdsOfSlot / assume.length.value_or(1))
        return fail(scenario.keys.at("assume"), "with 'ps', 'batch_size' times 'length' may be at most {}",
                    kMostIdsOfSlot);
    return keepSection(field, scenario);
}

Result<void> readFaultSection(const Field& field, Scenario& scenario) {
    SS_TRY(keepSection(field, scenario));
    SS_TRY(readInterventions(scenario));
    return {};
}

struct Key {
    std::string_view name;
    Result<void> (*read)(const Field&, Scenario&);
};

/// Keys are read in this order, whatever the file's, so a section may rely on those above it.
constexpr Key kKeys[] = {
    {"title", [](const Field& f, Scenario& s) { return store(s.title, f.text()); }},
    {"about", [](const Field& f, Scenario& s) { return store(s.about, f.text()); }},
    {"paddle", [](const Field& f, Scenario& s) { return store(s.release, f.text()); }},
    {"program", partOfProgram},
    {"sketch", partOfProgram},
    {"startup", partOfProgram},
    {"sources", partOfProgram},
    {"ranks", readRanks},
    {"one_device", readOneDevice},
    {"parameters", [](const Field& f, Scenario& s) { return store(s.parameters, readPath(f, s)); }},
    {"feeds", [](const Field& f, Scenario& s) { return store(s.feeds, readPath(f, s)); }},
    {"steps", [](const Field& f, Scenario& s) { return store(s.steps, f.count(1, kMostStepsOfJob)); }},
    {"fetch", [](const Field& f, Scenario& s) { return store(s.fetch, f.texts()); }},
    {"seed", readSeed},
    {"cluster", readCluster},
    {"fidelity", readFidelity},
    {"jitter", readJitter},
    {"assume", readAssume},
    {"corrected", [](const Field& f, Scenario& s) { return store(s.corrected, f.flag()); }},
    {"meshes", sections::readMeshes},
    {"shard", sections::readShard},
    {"place", sections::readPlace},
    {"recompute", sections::readRecompute},
    {"checkpoints", [](const Field& f, Scenario& s) { return store(s.annotations.checkpoints, f.texts()); }},
    {"pipeline", readPipeline},
    {"train", readTrain},
    {"data_parallel", [](const Field& f, Scenario& s) { return store(s.dataParallel, f.count(1, kLastRank + 1)); }},
    {"accumulate", [](const Field& f, Scenario& s) { return store(s.accumulate, f.count(1, kMostStepsOfJob)); }},
    {"zero", [](const Field& f, Scenario& s) { return store(s.zero, f.count(0, 3)); }},
    {"planner", readPlanner},
    {"supply", readFileSection},
    {"dumps", readFileSection},
    {"faults", readFaultSection},
    {"ordering", readFaultSection},
    {"ps", readWithServers},
    {"data", readWithServers},
    {checkpoint::kLoadKey, checkpoint::keepLoadSection},
    {checkpoint::kSaveKey, checkpoint::keepSaveSection},
    {"model", keepSection},
    {"parallel", keepSection},
    {"search", keepSection},
};

/// A job is one program or a program for each rank, and never both.
Result<void> readJob(const Field& root, Scenario& scenario) {
    if (scenario.section("model") != nullptr) {
        SS_TRY(readModelJob(scenario));
        SS_TRY(readSearchSpace(scenario));
        return {};
    }
    for (const std::string_view key : {"parallel", "search"})
        if (const Field* stray = root.find(key))
            return fail(stray->keyPlace, "'{}' goes with 'model'; a program is laid out by 'meshes' and 'shard'", key);
    if (scenario.ranks.empty()) {
        if (root.find("program") == nullptr && root.find("sketch") == nullptr)
            return fail(root.where, "a scenario needs 'program', 'sketch', 'ranks' or 'model'");
        if (const Field* twin = root.find("one_device"))
            return fail(twin->keyPlace, "'one_device' goes with 'ranks'; a single program is its own twin");
        return store(scenario.program, readSource(root, scenario));
    }
    for (const std::string_view key : {"program", "sketch", "startup", "sources"})
        if (const Field* stray = root.find(key))
            return fail(stray->keyPlace, "'{}' cannot stand beside 'ranks'; put it under a rank or under 'one_device'",
                        key);
    return {};
}

} // namespace

const YamlField* Scenario::section(const std::string& key) const {
    const auto found = sections.find(key);
    return found == sections.end() ? nullptr : found->second.get();
}

std::vector<std::string> scenarioKeyNames() {
    std::vector<std::string> names;
    for (const Key& key : kKeys)
        names.emplace_back(key.name);
    return names;
}

Result<Scenario> parseScenario(std::string_view text, const fs::path& file) {
    SS_TRY(checkHasContent(text, file.string()));
    const Field root = SS_TRY(parseSettings(text, file.string()));
    SS_TRY(root.allowKeys(scenarioKeyNames()));

    Scenario scenario{.file = file};
    for (const Key& key : kKeys) {
        if (const Field* field = root.find(key.name)) {
            scenario.keys[field->key] = field->keyPlace;
            SS_TRY(key.read(*field, scenario));
        }
    }
    SS_TRY(readJob(root, scenario));
    return scenario;
}

Result<Scenario> readScenario(const fs::path& file) {
    const std::string bytes = SS_TRY(readSettingsFile(file));
    return parseScenario(bytes, file);
}

} // namespace shardscope
