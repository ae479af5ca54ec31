#include "workspace/job_builder.h"

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/npz.h"
#include "io/printed_annotations.h"
#include "ops/control.h"
#include "sim/schedule.h"
#include "sim/value_vault.h"
#include "workspace/given_values.h"
#include "workspace/model_job.h"
#include "workspace/rings.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

constexpr std::string_view kDefaultCluster = "a100";

Location placeOfKey(const Scenario& scenario, const std::string& key) {
    const auto found = scenario.keys.find(key);
    return found != scenario.keys.end() ? found->second : Location{scenario.file.string()};
}

Result<NamedTensors> readValues(const std::filesystem::path& file) {
    return file.empty() ? NamedTensors() : readNpz(file);
}

/// The feeds of a one-device program: what it marks, what its readers give, and what the job has values for.
std::vector<const Variable*> feedsOf(const Program& program, const Job& job) {
    std::vector<bool> isFeed(program.variables().size());
    for (const Op& op : program.blocks.front().ops)
        if (controlOf(op) == Control::Feed)
            for (const VarId output : op.allOutputs())
                isFeed[output] = true;
    std::vector<const Variable*> feeds;
    for (VarId id = 0; id < std::ssize(isFeed); ++id)
        if (const Variable& variable = program.variable(id);
            !variable.persistable && variable.shape &&
            (isFeed[id] || variable.feed || job.feeds.contains(variable.name)))
            feeds.push_back(&variable);
    return feeds;
}

/// The shape of one step's whole batch, where values or assumptions say more than the program does.
std::map<std::string, Shape> batchShapes(const Program& program, const Job& job) {
    std::map<std::string, Shape> shapes;
    for (const Variable* feed : feedsOf(program, job)) {
        if (const auto given = job.feeds.find(feed->name); given != job.feeds.end()) {
            const Shape& shape = given->second.shape();
            shapes[feed->name] = {shape.begin() + (shape.size() > feed->shape->size() ? 1 : 0), shape.end()};
        } else if (const auto assumed = job.assume.shapes.find(feed->name); assumed != job.assume.shapes.end()) {
            shapes[feed->name] = assumed->second;
        } else if (job.assume.batchSize && !feed->shape->empty() && feed->shape->front() < 0) {
            (shapes[feed->name] = *feed->shape).front() = *job.assume.batchSize;
        }
    }
    return shapes;
}

/// As many steps as the feeds hold, or one.
int defaultSteps(const Job& job) {
    constexpr std::int64_t kMostByDefault = 10;
    for (const auto& [name, tensor] : job.feeds)
        for (const RankSpec* rank : {&job.ranks.front(), &job.ranks.back()})
            if (const VarId id = rank->main->find(name); id != kNoVar && rank->main->variable(id).shape &&
                                                         rank->main->variable(id).shape->size() < tensor.shape().size())
                return static_cast<int>(std::clamp<std::int64_t>(tensor.shape().front(), 1, kMostByDefault));
    return 1;
}

/// A feed with one row, such as a mask, has no batch to split.
Result<void> addDataParallel(const Scenario& scenario, const Job& job, PlanRequest& request) {
    const Location where = placeOfKey(scenario, "data_parallel");
    if (!request.annotations.meshes.empty())
        return fail(where,
                    "'data_parallel' makes its own mesh; beside 'meshes', split the feeds under 'shard' instead");
    std::vector<Rank> ranks(*scenario.dataParallel);
    std::iota(ranks.begin(), ranks.end(), 0);
    request.annotations.meshes.push_back({"all", ProcessMesh::line(std::move(ranks), "dp")});
    for (const Variable* feed : feedsOf(*request.main, job)) {
        ShardSpec spec(feed->shape->size());
        if (!spec.empty() && feed->shape->front() != 1)
            spec.front() = "dp";
        request.annotations.shards.push_back({feed->name, "all", std::move(spec), {}, where});
    }
    if (request.annotations.shards.empty())
        return fail(where, "the program has no feed whose batch could be split");
    return {};
}

bool isPir(const Program& program) {
    return !program.blocks.front().ops.empty() && program.blocks.front().ops.front().dialect == Dialect::Pir;
}

bool isAnnotated(const Program& program) {
    return std::ranges::any_of(program.variables(),
                               [](const Variable& variable) { return variable.layout.has_value(); });
}

Result<RankSpec> readRank(const ProgramSource& source, const Scenario& scenario, ProgramCache& programs) {
    auto main = SS_TRY(programs.read(source));
    auto startup = SS_TRY(programs.readStartup(source));
    RankSpec rank{std::move(main), std::move(startup)};
    if (scenario.train) {
        TrainingPrograms trained = SS_TRY(appendTraining(*rank.main, rank.startup.get(), *scenario.train));
        rank.main = std::make_shared<const Program>(std::move(trained.main));
        rank.startup = std::make_shared<const Program>(std::move(trained.startup));
    }
    return rank;
}

Result<void> addOneProgram(const Scenario& scenario, const OpenOptions& options, ProgramCache& programs,
                           Progress& progress, BuiltJob& built) {
    Job& job = built.job;
    const RankSpec whole = SS_TRY(readRank(*scenario.program, scenario, programs));
    PlanRequest request{.main = whole.main,
                        .startup = whole.startup,
                        .annotations = scenario.annotations,
                        .pipeline = scenario.pipeline,
                        .feedShapes = batchShapes(*whole.main, job),
                        .accumulate = scenario.accumulate,
                        .zero = scenario.zero,
                        .planner = scenario.planner,
                        .corrected = scenario.corrected || options.corrected,
                        .cluster = job.cluster};
    if (scenario.dataParallel)
        SS_TRY(addDataParallel(scenario, job, request));
    else if (request.annotations.meshes.empty() && whole.main->format == ProgramFormat::DescPrinted)
        request.annotations = annotationsOf(*whole.main);

    const Annotations& notes = request.annotations;
    const bool placed = !notes.meshes.empty() || (isPir(*whole.main) && isAnnotated(*whole.main));
    if (!placed && notes.shards.empty() && notes.places.empty() && notes.recompute.empty() &&
        notes.checkpoints.empty() && !scenario.pipeline && scenario.accumulate == 1) {
        job.ranks = {whole};
        addAlikePeers(job, built.assumed);
        return {};
    }
    if (!placed)
        request.annotations.meshes.push_back({"all", ProcessMesh::line({0})});

    progress.begin("Planning");
    auto plan = std::make_shared<const ParallelPlan>(
        SS_TRY(isPir(*whole.main) ? planPaddle3(request, progress) : planPaddle2(request, progress)));
    job.ranks = plan->ranks;
    job.layouts = plan->layouts;
    built.meshes = plan->meshes;
    built.twin = Job{.ranks = {plan->twin}, .pipeline = plan->twinPipeline};
    built.plan = std::move(plan);
    return {};
}

Result<void> checkShard(const ShardAnnotation& shard, std::span<const ProgramPtr> programs) {
    for (const ProgramPtr& program : programs) {
        const VarId id = program->find(shard.variable);
        if (id == kNoVar)
            continue;
        const auto& shape = program->variable(id).shape;
        if (shape && shape->size() != shard.spec.size() && elementCount(*shape) != 1)
            return fail(shard.where, "'{}' has {}, but its spec lists {}", shard.variable,
                        formatCount(std::ssize(*shape), "axis", "axes"), shard.spec.size());
    }
    return {};
}

Result<void> addRanks(const Scenario& scenario, ProgramCache& programs, BuiltJob& built) {
    Job& job = built.job;
    const bool ordersGroups =
        std::ranges::any_of(scenario.ranks, [](const RankEntry& e) { return !e.groupOrder.empty(); });
    std::vector<ProgramPtr> mains;
    for (const RankEntry& entry : scenario.ranks) {
        RankSpec rank = SS_TRY(readRank(entry.program, scenario, programs));
        rank.stage = entry.stage.value_or(0);
        rank.createdRings = entry.groupOrder;
        for (const auto& [ring, members] : entry.groups) {
            rank.groups[ring] = std::make_shared<const std::vector<Rank>>(members);
            if (ordersGroups && entry.groupOrder.empty())
                rank.createdRings.push_back(ring);
        }
        mains.push_back(rank.main);
        job.ranks.resize(entry.last + 1, rank);
    }
    findRings(job.ranks, built.assumed);
    if (job.pipeline && job.pipeline->virtualStages > 1 && job.pipeline->microBatches % stageCount(job.ranks) != 0)
        return fail(placeOfKey(scenario, "pipeline"),
                    "under virtual_stages, micro_batches must be a multiple of the {}",
                    formatCount(stageCount(job.ranks), "stage"));

    built.meshes = scenario.annotations.meshes;
    for (const NamedMesh& named : built.meshes)
        if (const Rank highest = std::ranges::max(named.mesh.ranks()); highest >= std::ssize(job.ranks))
            return fail(placeOfKey(scenario, "meshes"), "mesh '{}' holds rank {}, but the job has only {}", named.name,
                        highest, formatCount(std::ssize(job.ranks), "rank"));
    for (const ShardAnnotation& shard : scenario.annotations.shards) {
        SS_TRY(checkShard(shard, mains));
        job.layouts[shard.variable] = SS_TRY(scenario.annotations.layoutOf(shard));
    }
    return {};
}

Result<Cluster> clusterOf(const Scenario& scenario, const OpenOptions& options, std::vector<Assumed>& assumed) {
    if (!options.cluster.empty())
        return loadCluster(options.cluster);
    if (!scenario.cluster.empty()) {
        Result<Cluster> cluster = loadCluster(scenario.cluster);
        return cluster ? cluster : failAt(placeOfKey(scenario, "cluster"), cluster.error());
    }
    assumed.push_back({"cluster", std::string(kDefaultCluster),
                       "No cluster is named, so times and memory are for hosts of eight A100s."});
    return clusterPreset(kDefaultCluster).value();
}

} // namespace

Result<BuiltJob> buildJob(const Scenario& scenario, const OpenOptions& options, ProgramCache& programs,
                          Progress& progress) {
    BuiltJob built;
    Job& job = built.job;
    job.cluster = SS_TRY(clusterOf(scenario, options, built.assumed));
    job.seed = scenario.seed;
    job.pipeline = scenario.pipeline;
    job.fetch = scenario.fetch;
    job.assume = scenario.assume;
    job.interventions = SS_TRY(readInterventions(scenario));
    job.valueBudget = options.valueBudget.value_or(kDefaultValueBudget);
    job.parameters = SS_TRY(readValues(scenario.parameters));
    job.feeds = SS_TRY(readValues(scenario.feeds));

    if (scenario.section("model") != nullptr)
        SS_TRY(addBuiltInModel(scenario, options, progress, built));
    else if (!scenario.ranks.empty())
        SS_TRY(addRanks(scenario, programs, built));
    else if (scenario.program)
        SS_TRY(addOneProgram(scenario, options, programs, progress, built));
    else
        return fail(Location{scenario.file.string()}, "the scenario needs a 'program', a 'sketch' or 'ranks'");
    if (scenario.oneDevice)
        built.twin = Job{.ranks = {SS_TRY(readRank(*scenario.oneDevice, scenario, programs))}};

    SS_TRY(supplyOutputs(scenario, job));
    job.steps = options.steps.value_or(scenario.steps.value_or(defaultSteps(job)));
    const RandomKey speeds = RandomKey(job.seed).with("jitter");
    for (std::size_t rank = 0; rank < job.ranks.size(); ++rank)
        job.ranks[rank].speed = 1 + scenario.jitter * (2 * speeds.uniform(rank) - 1);
    if (built.twin) {
        Job twin = job;
        twin.ranks = std::move(built.twin->ranks);
        twin.pipeline = built.twin->pipeline;
        twin.layouts.clear();
        twin.peersUnknown = false;
        if (job.interventions)
            twin.interventions =
                std::make_shared<const Interventions>(Interventions{.supplied = job.interventions->supplied});
        // The twin judges values, and may well not fit on one real device.
        twin.cluster.device.memory = 0;
        std::erase_if(twin.fetch,
                      [&](const std::string& name) { return twin.ranks.front().main->find(name) == kNoVar; });
        built.twin = std::move(twin);
    }
    return built;
}

} // namespace shardscope
