#include "ps/run.h"

#include "base/text.h"
#include "base/units.h"
#include "ps/inference.h"
#include "ps/trainer_actor.h"
#include "recording/waits.h"
#include "sim/engine.h"
#include "sim/job_size.h"
#include "sim/run_findings.h"
#include "sim/simulate.h"

#include <algorithm>
#include <numeric>

namespace shardscope::ps {
namespace {

/// For what ops compute. Past it, such values are computed again when they are asked for.
constexpr Bytes kRoomForComputed = Bytes{1} << 27;
constexpr std::int64_t kMostThreads = 256, kLossRole = 256;

Result<void> checkInputs(const Job& job, std::span<const ExecutablePtr> mains, int parts) {
    for (const std::string& name : job.fetch)
        if (std::ranges::all_of(mains, [&](const ExecutablePtr& main) { return main->program->find(name) == kNoVar; }))
            return Failure(Error{fmt::format("'{}' is fetched, but the trainer's program has no such variable", name),
                                 {},
                                 "unknown_fetch"});
    const Program& main = *mains.front()->program;
    for (const auto& [name, tensor] : job.feeds) {
        const VarId id = main.find(name);
        const std::size_t axes = id == kNoVar ? 0 : main.variable(id).shape.value_or(Shape()).size();
        if (axes > 0 && tensor.shape().size() >= axes && tensor.shape()[tensor.shape().size() - axes] % parts != 0)
            return fail("the batches of '{}' cannot be cut into {} equal parts, one for each thread of each trainer",
                        name, parts);
    }
    return {};
}

Result<World::Prepared> prepare(const Plan& plan, const Job& job, const TableAction& action, Recording& recording) {
    if (action.kind == TableAction::Kind::SaveInference)
        return World::Prepared{.model = SS_TRY(inferenceModel(plan, action.feed, action.fetch))};
    if (action.kind != TableAction::Kind::Infer)
        return World::Prepared();
    const ProgramPtr program = SS_TRY(predictingProgram(plan, action.fetch));
    World::Prepared prepared{.executable = std::make_shared<const Executable>(program, recording, false)};
    prepared.batches = SS_TRY(inferenceBatches(prepared.executable, action, job.assume));
    return prepared;
}

/// GPU-PS has one thread for each device, and `Executor.run` has one.
Result<int> threadsOf(const Plan& plan, const RunScript& script) {
    const auto given = plan.config.environment.find("CPU_NUM");
    if (given == plan.config.environment.end() || plan.config.gpu || script.plainExecutor || script.predicts)
        return 1;
    if (given->second > kMostThreads)
        return fail(plan.config.where, "CPU_NUM is {}, but a run takes at most {} threads", given->second,
                    kMostThreads);
    return static_cast<int>(given->second);
}

std::string lossOf(const Program& program, const Job& job) {
    for (const Op& op : program.blocks.front().ops)
        if (op.attributes.integer("op_role") == kLossRole && !op.allOutputs().empty() &&
            op.allOutputs().front() != kNoVar)
            return program.variable(op.allOutputs().front()).name;
    return job.fetch.empty() ? "" : job.fetch.front();
}

void addSites(World& world, Recording& recording) {
    for (Site& site : recording.sites)
        if (site.program >= 0 && isTableOp(recording.programs[site.program]->op(site.op)))
            site.kind = site.name == "send_barrier" ? SpanKind::Wait : SpanKind::Sparse;
    const auto add = [&](const char* name, SpanKind kind) {
        recording.sites.push_back({name, "", kind});
        return static_cast<SiteId>(recording.sites.size() - 1);
    };
    world.flushSite = add("exchange", SpanKind::Sparse);
    world.meetSite = add("barrier", SpanKind::Wait);
    world.actionSite = add("action", SpanKind::Sparse);
}

Result<void> collectTrainers(const World& world, std::span<TrainerActor* const> trainers, PsRun& run) {
    int repeatsAfter = 0;
    for (TrainerActor* trainer : trainers) {
        TrainerResults& results = trainer->results();
        if (results.error && results.error->code != kJobFailed)
            return Failure(*results.error);
        run.simulatedOps += results.ops;
        run.totalWork.flops += results.work.flops;
        run.totalWork.bytes += results.work.bytes;
        run.peakMemory = std::max(run.peakMemory, results.peakMemory);
        run.steps = std::max(run.steps, results.steps);
        run.byTrainer.push_back(std::move(results.fetched));
        repeatsAfter = repeatsAfter == 0 ? results.repeatsAfter : repeatsAfter;
    }
    run.fetched = run.byTrainer.front();
    if (repeatsAfter > 0)
        run.assumed.push_back(
            {"data", "repeated", fmt::format("A trainer's files end after step {}, so they repeat.", repeatsAfter)});
    if (const Moment from = world.values.forgetsFrom(); from != kNever)
        run.assumed.push_back(
            {"steps", std::to_string(run.steps),
             fmt::format("From {} on values are computed, but only the shapes of large ones are kept.",
                         formatTime(from))});
    // GPU-PS has no dense tables.
    for (const SendContext& context : world.plan.sends)
        for (const std::string& name : context.parameters)
            if (world.plan.config.gpu && !context.sparse)
                run.parameters[name] = trainers.front()->parameter(name);
    return {};
}

void addFindings(const World& world, PsRun& run) {
    const Plan& plan = world.plan;
    std::vector<ProgramPtr> sources;
    for (const Trainer& trainer : plan.trainers)
        sources.push_back(trainer.stages.front().programs.main);
    if (auto finding = findUnsupportedOps(sources, world.job.fidelity))
        run.findings.push_back(std::move(*finding));
    if (world.script.plainExecutor && !plan.corrected && plan.mode == Mode::Async && world.script.flushEvery == 0 &&
        std::ranges::count(plan.tables, TableKind::Dense, &Table::kind) > 0)
        run.findings.push_back(
            {.severity = Severity::Warning,
             .code = "dense_never_pulled",
             .message = "Under Executor.run nothing pulls the dense tables, so the trainers keep their first weights.",
             .fix = "Train with train_from_dataset.",
             .place = {.source = plan.config.where}});
}

} // namespace

Result<std::vector<NamedTensors>> inferenceBatches(const std::shared_ptr<const Executable>& executable,
                                                   const TableAction& action, const Assumptions& assume) {
    const Program& program = *executable->program;
    const Job feeding{.feeds = action.feeds, .assume = assume};
    const JobInputs inputs = SS_TRY(JobInputs::make(feeding, {&executable, 1}));
    std::int64_t count = 1;
    for (const VarId id : inputs.feedsOf(*executable)) {
        const Variable& variable = program.variable(id);
        const auto given = action.feeds.find(variable.name);
        if (given == action.feeds.end())
            return fail("the feeds of this inference lack '{}'", variable.name);
        if (variable.shape && given->second.shape().size() > variable.shape->size())
            count = std::max(count, given->second.shape().front());
    }
    std::vector<NamedTensors> batches(count);
    for (int batch = 0; batch < count; ++batch)
        for (const VarId id : inputs.feedsOf(*executable))
            batches[batch][program.variable(id).name] = inputs.feed(program.variable(id), 0, batch, 0);
    return batches;
}

std::vector<std::string> actionNames() {
    return {"save",  "save_cache",     "load",     "shrink", "table_stat",
            "infer", "save_inference", "set_date", "revert", "stop_server"};
}

Result<PsRun> runJob(std::shared_ptr<const Plan> planned, const Job& job, const RunScript& script, Progress& progress) {
    const Plan& plan = *planned;
    const auto recording = std::make_shared<Recording>();
    std::vector<ExecutablePtr> mains, startups;
    if (script.predicts)
        mains = {std::make_shared<const Executable>(job.ranks.front().main, *recording, false)};
    for (const Trainer& trainer : plan.trainers) {
        if (!script.predicts)
            mains.push_back(std::make_shared<const Executable>(trainer.programs().main, *recording, false));
        startups.push_back(std::make_shared<const Executable>(trainer.programs().startup, *recording, false));
    }
    const int threads = SS_TRY(threadsOf(plan, script)), trainers = plan.config.trainers;
    constexpr std::int64_t kMostConnections = 1 << 22;
    if (std::int64_t{trainers} * threads * plan.config.servers > kMostConnections)
        return fail(plan.config.where, "{} × {} × {} is past the limit of {} for a run",
                    formatCount(trainers, "trainer"), formatCount(threads, "thread"),
                    formatCount(plan.config.servers, "server"), formatCount(kMostConnections));
    // Data ends a run, whatever its steps.
    if (!script.data)
        SS_TRY(checkJobSize(job));
    SS_TRY(checkInputs(job, mains, trainers * threads));
    // Threads share a batch as micro-batches do: each takes one of its equal parts. Rows go to the servers whole.
    Job feeding = job;
    feeding.pipeline = Pipeline{.microBatches = script.data ? 1 : trainers * threads};
    for (const Table& table : plan.tables)
        if (table.kind == TableKind::Sparse)
            feeding.parameters.erase(table.name);
    const JobInputs inputs = SS_TRY(JobInputs::make(feeding, mains));

    PsRun run;
    Service service = SS_TRY(Service::make(std::move(planned), job, *recording));
    service.initialRows = script.initialRows;
    service.report().lossName = script.predicts ? "" : lossOf(*mains.front()->program, job);
    const auto values = std::make_shared<ValueLog>(
        trainers, job.assume, job.valueBudget > 0 ? std::min(job.valueBudget, kRoomForComputed) : kRoomForComputed);
    std::vector<Rank> ring(trainers);
    std::iota(ring.begin(), ring.end(), 0);
    World world{plan,
                job,
                script,
                inputs,
                service,
                *values,
                run,
                progress,
                std::move(startups),
                mains,
                {},
                threads,
                std::make_shared<const std::vector<Rank>>(std::move(ring))};
    for (const TableAction& action : script.actions) {
        SS_TRY(checkAction(plan, job, script, action));
        Result<World::Prepared> prepared = prepare(plan, job, action, *recording);
        if (!prepared)
            return failAt(action.where, prepared.error());
        world.prepared.push_back(std::move(*prepared));
    }
    if (!script.data)
        world.drawn = DrawnFeeds(plan, job);
    addSites(world, *recording);

    Engine engine(job, *recording, progress);
    std::vector<TrainerActor*> actors;
    for (int index = 0; index < trainers; ++index) {
        auto actor = std::make_unique<TrainerActor>(world, index);
        actors.push_back(actor.get());
        engine.add(std::move(actor));
    }
    service.addServers(engine);
    if (!engine.run())
        return cancelled();

    Service::Results served = service.finish(engine);
    run.report = served.report;
    run.parameters = std::move(served.parameters);
    run.tables = std::move(served.tables);
    run.dense = std::move(served.dense);
    if (!script.data)
        run.assumed = inputs.assumed();
    if (std::optional<Assumed> ids = world.drawn.assumed())
        run.assumed.push_back(std::move(*ids));
    SS_TRY(collectTrainers(world, actors, run));
    run.findings = std::move(engine.findings());
    for (Finding& finding : served.findings) {
        // Those that a barrier waits for are at the root of the hang.
        for (const Detail& detail : finding.details)
            if (detail.key == "absent")
                for (const std::int64_t absent : std::get<std::vector<std::int64_t>>(detail.value))
                    recording->processes[absent].culprit = true;
        run.findings.push_back(std::move(finding));
    }
    addFindings(world, run);
    if (!recording->stalls.empty())
        markCulprits(*recording);
    for (Process& process : recording->processes)
        process.culprit = process.culprit || process.end == ProcessEnd::Failed;
    run.outcome = outcomeOf(*recording, run.findings);
    run.files = std::move(engine.files());
    const std::vector<Phase>& steps = recording->processes.front().steps;
    // The last step also holds the closing flush and actions, so it counts only if it is alone.
    if (run.outcome == Outcome::Finished && steps.size() > 1)
        run.stepTime = steps.size() == 2 ? steps[1].end - steps[1].start
                                         : (steps.back().start - steps[1].start) / (std::ssize(steps) - 2);
    recording->values = values;
    run.recording = recording;
    return run;
}

} // namespace shardscope::ps
