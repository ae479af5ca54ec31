#include "ps/run.h"

#include "base/text.h"
#include "base/units.h"
#include "ps/trainer_actor.h"
#include "sim/engine.h"
#include "sim/run_findings.h"

#include <algorithm>
#include <utility>

namespace shardscope::ps {
namespace {

using Kind = TableAction::Kind;

Result<void> checkFetches(const Program& program, const std::vector<std::string>& fetch, const Location& where) {
    for (const std::string& name : fetch)
        if (program.find(name) == kNoVar)
            return fail(where, "'{}' is fetched, but the trainer's program has no such variable", name);
    return {};
}

Result<void> checkAction(const Plan& plan, const Job& job, const RunScript& script, const TableAction& action) {
    const Program& main = *job.ranks.front().main;
    if (plan.mode == Mode::Geo && action.kind != Kind::Infer)
        return fail(action.where, "GEO tables cannot be saved, loaded, shrunk or counted yet");
    if (action.after > job.steps)
        return fail(action.where, "this comes after step {}, but the job has {}", action.after,
                    formatCount(job.steps, "step"));
    if (action.after != 0 && action.after != job.steps &&
        (script.flushEvery == 0 || action.after % script.flushEvery != 0))
        return fail(action.where, "an action needs a flush, and 'flush_every' puts none after step {}", action.after);
    for (const Op& op : main.blocks.front().ops)
        if (action.kind == Kind::Infer && (op.type == "dropout" || op.type == "batch_norm"))
            return fail(action.where, "'infer' cannot yet run {}, which differs from training there", op.type);
    SS_TRY(checkFetches(main, action.fetch, action.where));
    if (action.kind != Kind::SaveCache && action.kind != Kind::TableStat)
        return {};
    const auto table = std::ranges::find(plan.tables, action.table, &Table::name);
    if (table == plan.tables.end() || table->kind != TableKind::Sparse)
        return fail(action.where, "the job has no sparse table '{}'", action.table);
    const std::int64_t files = table->settings.integer("sparse_table_cache_file_num");
    if (action.kind == Kind::SaveCache &&
        (files < 1 || files > plan.config.servers || table->settings.integer("enable_sparse_table_cache") == 0))
        return fail(action.where, "saving the cache of '{}' needs it enabled, with from 1 to {} cache files",
                    action.table, plan.config.servers);
    return {};
}

Result<void> check(const Plan& plan, const Job& job, const RunScript& script) {
    const Config& config = plan.config;
    const Program& main = *job.ranks.front().main;
    if (plan.mode != Mode::Async && plan.mode != Mode::Geo)
        return fail(config.where, "a {} job can be planned, but not yet run; Paddle 2.6.2 and 3.0.0 crash in it",
                    nameOf(plan.mode));
    const auto threads = config.environment.find("CPU_NUM");
    const std::pair<bool, const char*> missing[] = {
        {config.gpu, "GPU-PS"},
        {plan.trainers.size() > 1, "several programs"},
        {!config.localSparse.empty() || !config.remoteSparse.empty(), "'local_sparse' or 'remote_sparse'"},
        {threads != config.environment.end() && threads->second > 1, "several threads in a trainer"},
        {plan.mode == Mode::Geo && !config.scheduler.empty(), "a learning-rate scheduler under GEO"}};
    for (const auto& [asked, what] : missing)
        if (asked)
            return fail(config.where, "a job with {} can be planned, but not yet run", what);
    for (const Table& table : plan.tables)
        for (const OptimizerArray& array : table.optimizer.arrays)
            if (table.kind == TableKind::Dense && array.name != "Param" &&
                !array.initializer.starts_with("fill_constant"))
                return fail(config.where, "the startup gives no constant for the {} of table {}", array.name, table.id);
    for (const TableAction& action : script.actions)
        SS_TRY(checkAction(plan, job, script, action));
    if (script.initialRows)
        SS_TRY(checkAction(plan, job, script, *script.initialRows));
    for (const auto& [name, tensor] : job.feeds) {
        const VarId id = main.find(name);
        const std::size_t axes = id == kNoVar ? 0 : main.variable(id).shape.value_or(Shape()).size();
        if (axes > 0 && tensor.shape().size() >= axes &&
            tensor.shape()[tensor.shape().size() - axes] % config.trainers != 0)
            return fail("the batches of '{}' cannot be cut into equal parts for {} trainers", name, config.trainers);
    }
    return checkFetches(main, job.fetch, {});
}

void addSites(World& world, Recording& recording) {
    for (Site& site : recording.sites)
        if (site.name == "distributed_lookup_table")
            site.kind = SpanKind::Sparse;
    for (const Table& table : world.plan.tables) {
        world.sites.push_back(static_cast<SiteId>(recording.sites.size()));
        // In the order of Command.
        for (const char* name :
             {"pull_sparse", "push_sparse", "pull_dense", "push_dense", "set_dense", "geo_upload", "geo_delta",
              "geo_fetch", "barrier", "save", "cache_threshold", "save_cache", "load", "shrink", "table_stat"})
            recording.sites.push_back(
                {name, table.name, table.kind == TableKind::Barrier ? SpanKind::Wait : SpanKind::Sparse});
    }
}

void collectTables(const World& world, std::span<ServerActor* const> servers, PsRun& run) {
    const Program& main = *world.main->program;
    for (const SendContext& context : world.plan.sends) {
        if (context.sparse) {
            TableRows rows{.name = context.parameters.front()};
            if (world.layouts.contains(context.table))
                rows.layout = world.layouts.at(context.table);
            for (const ServerActor* server : servers)
                rows.byServer.push_back(server->rows(context.table));
            run.tables.push_back(std::move(rows));
            continue;
        }
        Floats all;
        for (ServerActor* server : servers)
            all.insert(all.end(), server->weights(context.table).begin(), server->weights(context.table).end());
        auto next = all.begin();
        for (const std::string& name : context.parameters) {
            const Shape shape = main.variable(main.find(name)).shape.value_or(Shape());
            const auto first = std::exchange(next, next + elementCount(shape));
            run.parameters.emplace(name, Tensor::of(DType::Float32, shape, Floats(first, next)));
        }
    }
}

Result<void> collectTrainers(std::span<TrainerActor* const> trainers, Recording& recording, PsRun& run) {
    std::vector<RunValues::Entry> values(recording.processes.size(), {std::make_shared<const History>()});
    for (std::size_t index = 0; index < trainers.size(); ++index) {
        TrainerResults& results = trainers[index]->results();
        if (results.error)
            return Failure(*results.error);
        if (results.forgetsFrom && index == 0)
            run.assumed.push_back({"steps", std::to_string(*results.forgetsFrom),
                                   fmt::format("From step {} on values are computed, but only their shapes are kept.",
                                               *results.forgetsFrom + 1)});
        run.simulatedOps += results.ops;
        run.totalWork.flops += results.work.flops;
        run.totalWork.bytes += results.work.bytes;
        run.peakMemory = std::max(run.peakMemory, results.peakMemory);
        run.byTrainer.push_back(std::move(results.fetched));
        values[index].history = std::make_shared<const History>(std::move(results.history));
    }
    run.fetched = run.byTrainer.front();
    run.actions = std::move(trainers.front()->results().actions);
    recording.values = std::make_shared<const RunValues>(std::move(values));
    return {};
}

} // namespace

std::vector<std::string> actionNames() {
    return {"save", "save_cache", "load", "shrink", "table_stat", "infer"};
}

Result<PsRun> runJob(const Plan& plan, const Job& job, const RunScript& script, Progress& progress) {
    SS_TRY(check(plan, job, script));
    const auto recording = std::make_shared<Recording>();
    const auto main = std::make_shared<const Executable>(job.ranks.front().main, *recording, false);
    const auto startup = std::make_shared<const Executable>(job.ranks.front().startup, *recording, false);
    // Trainers share a batch as micro-batches do: each takes one of its equal parts.
    Job feeding = job;
    feeding.pipeline = Pipeline{.microBatches = plan.config.trainers};
    const JobInputs inputs = SS_TRY(JobInputs::make(feeding, {&main, 1}));
    for (const VarId id : inputs.feedsOf(*main))
        if (const std::string& name = main->program->variable(id).name;
            !script.batches.empty() && !script.batches.front().front().contains(name))
            return fail("the program reads '{}', which is not among the data's 'slots'", name);
    World world{plan, job, script, inputs, main, startup};
    for (const Table& table : plan.tables)
        if (table.kind == TableKind::Sparse)
            world.layouts[table.id] = SS_TRY(SparseLayout::of(table, plan.config.servers));
    addSites(world, *recording);

    Engine engine(job.cluster, *recording, progress);
    std::vector<TrainerActor*> trainers;
    std::vector<ServerActor*> servers;
    for (int index = 0; index < world.trainers(); ++index) {
        auto actor = std::make_unique<TrainerActor>(world, index);
        trainers.push_back(actor.get());
        engine.add(std::move(actor));
    }
    for (int index = 0; index < world.servers(); ++index) {
        auto actor = std::make_unique<ServerActor>(world, index);
        servers.push_back(actor.get());
        engine.add(std::move(actor));
    }
    if (!engine.run())
        return cancelled();

    PsRun run;
    if (script.batches.empty())
        run.assumed = inputs.assumed();
    if (script.flushEvery == 0)
        run.assumed.push_back(
            {"ps.flush_every", "none",
             plan.mode == Mode::Geo
                 ? "Each trainer exchanges its changes once in k_steps steps."
                 : "Each trainer sends the sum of 7 sparse or 13 dense pushes, and pulls each step."});
    SS_TRY(collectTrainers(trainers, *recording, run));
    collectTables(world, servers, run);
    if (auto finding =
            findUnsupportedOps(std::vector{plan.trainers.front().stages.front().programs.main}, job.fidelity))
        run.findings.push_back(std::move(*finding));
    run.files = std::move(engine.files());
    run.stepTime = (recording->end - recording->processes.front().steps.front().end) / job.steps;
    run.recording = recording;
    return run;
}

} // namespace shardscope::ps
