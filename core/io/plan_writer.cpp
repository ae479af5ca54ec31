#include "io/plan_writer.h"

#include "io/files.h"
#include "io/npz.h"
#include "io/program_writer.h"
#include "parallel/portable.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// Up to this many ranks each has files of its own. In larger jobs, alike ranks share those of the first.
constexpr std::size_t kMostRanksWithOwnFiles = 64;

/// What a run must be able to cut or put together: feeds, state, fetches, and random draws, which go by each
/// element's place in the whole. Each has its number of axes.
std::map<std::string, std::size_t> tensorsToDescribe(const Job& job) {
    std::map<std::string, std::size_t> tensors;
    std::set<const Program*> seen;
    for (const RankSpec& rank : job.ranks) {
        if (!seen.insert(rank.main.get()).second)
            continue;
        const auto add = [&](const Variable& variable) {
            tensors.emplace(variable.name, variable.shape ? variable.shape->size() : 0);
        };
        for (const Variable& variable : rank.main->variables())
            if (variable.feed || variable.persistable || std::ranges::count(job.fetch, variable.name) > 0)
                add(variable);
        for (const Block& block : rank.main->blocks)
            for (const Op& op : block.ops)
                if (op.type == "dropout" || op.type.find("rand") != std::string::npos)
                    for (const VarId id : op.allOutputs())
                        add(rank.main->variable(id));
    }
    return tensors;
}

Annotations describeLayouts(const Job& job, std::vector<NamedMesh> meshes) {
    Annotations annotations{.meshes = std::move(meshes)};
    for (const auto& [name, axes] : tensorsToDescribe(job)) {
        const auto found = job.layouts.find(name);
        if (found == job.layouts.end())
            continue;
        const Layout& layout = found->second;
        auto named = std::ranges::find(annotations.meshes, layout.mesh, &NamedMesh::mesh);
        if (named == annotations.meshes.end()) {
            std::string fresh = "union";
            while (annotations.mesh(fresh) != nullptr)
                fresh += '_';
            named = annotations.meshes.insert(named, {fresh, layout.mesh});
        }
        ShardAnnotation shard{.variable = name, .mesh = named->name, .spec = ShardSpec(axes)};
        for (std::size_t axis = 0; axis < layout.placements.size(); ++axis) {
            const Placement& placement = layout.placements[axis];
            if (placement.isPartial())
                shard.partial[named->mesh.axisNames()[axis]] = placement.op;
            else if (placement.isShard() && placement.axis < std::ssize(shard.spec))
                shard.spec[placement.axis] = named->mesh.axisNames()[axis];
        }
        annotations.shards.push_back(std::move(shard));
    }
    return annotations;
}

/// The same job, but for its ranks' entries.
Scenario splitScenario(const Scenario& scenario, const Job& job, const ParallelPlan* plan) {
    Scenario split = scenario;
    split.ranks.clear();
    if (plan == nullptr)
        return split;
    if (!scenario.train && plan->twin.main == plan->source && !plan->twinPipeline)
        split.oneDevice = scenario.program;
    split.program.reset();
    for (const char* key : {"model", "parallel", "search"})
        split.sections.erase(key);
    split.pipeline = job.pipeline;
    split.train.reset();
    split.dataParallel.reset();
    split.annotations = describeLayouts(job, plan->meshes);
    split.fetch = job.fetch;
    split.release = plan->release;
    split.corrected = false;
    split.accumulate = 1;
    split.zero = 0;
    split.planner.clear();
    return split;
}

bool isInput(const Scenario& scenario, const fs::path& file) {
    std::vector<fs::path> inputs = {scenario.file};
    const auto add = [&](const ProgramSource& source) { inputs.insert(inputs.end(), {source.file, source.startup}); };
    for (const auto& source : {scenario.program, scenario.oneDevice})
        if (source)
            add(*source);
    for (const RankEntry& entry : scenario.ranks)
        add(entry.program);
    std::error_code ignored;
    return fs::exists(file, ignored) &&
           std::ranges::any_of(inputs, [&](const fs::path& input) { return fs::equivalent(input, file, ignored); });
}

} // namespace

Result<std::vector<fs::path>> writePlan(const Scenario& scenario, const Job& job, const ParallelPlan* plan,
                                        const fs::path& folder) {
    struct Encoded {
        fs::path firstFile;
        std::string bytes;
    };
    std::map<const Program*, Encoded> encoded;
    std::vector<std::pair<fs::path, const std::string*>> files;
    const auto fileOf = [&](const Program& program, const std::string& name) -> Result<fs::path> {
        const auto [entry, added] = encoded.try_emplace(&program);
        if (added) {
            auto bytes = SS_TRY(encodeProgramDesc(program));
            entry->second = {folder / name, std::move(bytes)};
        } else if (job.ranks.size() > kMostRanksWithOwnFiles) {
            return entry->second.firstFile;
        }
        return files.emplace_back(folder / name, &entry->second.bytes).first;
    };

    Scenario split = splitScenario(scenario, job, plan);
    // A built-in model has no files of its own, so its one-device program and its batches are written too.
    const bool builtIn = plan != nullptr && scenario.section("model") != nullptr;
    const std::vector<RankSpec> ranks = builtIn ? portableRanks(job.ranks) : job.ranks;
    const RankSpec twin = builtIn ? portableRanks({plan->twin}).front() : RankSpec();
    std::string batches;
    if (twin.startup) {
        auto main = SS_TRY(fileOf(*twin.main, "one_device.pdmodel"));
        auto startup = SS_TRY(fileOf(*twin.startup, "one_device.startup.pdmodel"));
        split.oneDevice = {.file = std::move(main), .startup = std::move(startup)};
    }
    if (builtIn && scenario.feeds.empty() && !job.feeds.empty()) {
        batches = SS_TRY(encodeNpz(job.feeds));
        files.emplace_back(split.feeds = folder / "feeds.npz", &batches);
        split.steps = job.steps;
    }
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank) {
        const RankSpec& spec = ranks[rank];
        RankEntry entry{.first = rank, .last = rank};
        entry.program.file = SS_TRY(fileOf(*spec.main, fmt::format("rank{}.pdmodel", rank)));
        if (spec.startup)
            entry.program.startup = SS_TRY(fileOf(*spec.startup, fmt::format("rank{}.startup.pdmodel", rank)));
        // A ring that is not listed has all ranks.
        for (const auto& [ring, members] : spec.groups)
            if (ring != 0 || members->size() != job.ranks.size())
                entry.groups[ring] = *members;
        std::ranges::copy_if(spec.createdRings, std::back_inserter(entry.groupOrder),
                             [&](int ring) { return entry.groups.contains(ring); });
        if (job.pipeline)
            entry.stage = spec.stage;
        split.ranks.push_back(std::move(entry));
    }
    const std::string yaml = writeScenario(split, folder);
    files.emplace_back(folder / "scenario.yaml", &yaml);

    for (const auto& [file, bytes] : files)
        if (isInput(scenario, file))
            return fail(Location{file.string()}, "this is one of the job's inputs; write the plan to another folder");
    std::vector<fs::path> written;
    for (const auto& [file, bytes] : files) {
        SS_TRY(writeFile(file, *bytes));
        written.push_back(file);
    }
    return written;
}

} // namespace shardscope
