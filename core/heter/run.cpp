#include "heter/run.h"

#include "base/text.h"
#include "base/units.h"
#include "heter/coordinator.h"
#include "heter/joints.h"
#include "heter/measure.h"
#include "heter/splitting.h"
#include "ps/inference.h"
#include "recording/waits.h"
#include "sim/engine.h"
#include "sim/run_findings.h"
#include "sim/simulate.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

constexpr double kMostSimulatedOps = 2e8;

Result<void> checkSetup(const Setup& setup, const Planned& planned) {
    const Settings& settings = setup.settings;
    const ps::Config& config = setup.request.config;
    const std::int64_t stages = std::ssize(planned.split->stages);
    if (!settings.stageTimes.empty() && std::ssize(settings.stageTimes) != stages)
        return fail(settings.where, "'stage_times' has {}, but the program has {}",
                    formatCount(std::ssize(settings.stageTimes), "entry", "entries"), formatCount(stages, "stage"));
    if (settings.coordinator && planned.plan->mode != ps::Mode::Async)
        return fail(settings.coordinator->where, "a coordinator needs async mode, since a barrier would wait for the "
                                                 "clients that sit a round out");
    constexpr std::int64_t kMostThreadsInAll = 1 << 16;
    std::int64_t threads = std::int64_t{config.trainers} * settings.threads;
    for (const int workers : config.heterWorkers)
        threads += std::int64_t{workers} * settings.threads;
    if (threads > kMostThreadsInAll)
        return fail(config.where, "the stages have {} in all, past the limit of {}", formatCount(threads, "thread"),
                    formatCount(kMostThreadsInAll));
    const double batches = 1.0 * config.trainers * settings.threads * config.microBatches * setup.job.steps;
    if (batches * static_cast<double>(planned.source->opCount()) > kMostSimulatedOps)
        return fail(config.where, "{:.3g} micro-batches of {} are too many to simulate; use fewer 'steps'", batches,
                    formatCount(planned.source->opCount(), "op"));
    for (const std::string& name : setup.job.fetch)
        if (planned.source->find(name) == kNoVar)
            return Failure(
                Error{fmt::format("'{}' is fetched, but the program has no such variable", name), {}, "unknown_fetch"});
    if (settings.coordinator && setup.script.flushEvery > 0)
        return fail(settings.coordinator->where, "'flush_every' cannot stand beside a coordinator, whose clients flush "
                                                 "after each round; set 'steps_per_round'");
    for (const ps::TableAction& action : setup.script.actions) {
        if (settings.coordinator && (action.after.value_or(setup.job.steps) != setup.job.steps))
            return fail(action.where, "beside a coordinator an action can come only 'after: end', since all workers "
                                      "meet for it and a client may sit a round out");
        if (settings.coordinator && !settings.coordinator->drops.empty())
            return fail(action.where, "all workers meet for an action, and a client that drops out would never come");
        if (setup.job.fidelity == Fidelity::Values)
            SS_TRY(ps::checkAction(*planned.plan, setup.job, setup.script, action));
    }
    return {};
}

/// The compute ops share a measured time equally.
void spread(std::vector<Turn>& turns, Nanos time) {
    std::int64_t left = std::ranges::count(turns, Turn::Kind::Compute, &Turn::kind);
    if (left == 0 && !turns.empty())
        turns.front().fixed = time;
    for (Turn& turn : turns) {
        if (turn.kind == Turn::Kind::Compute)
            time -= turn.fixed = time / left--;
        turn.fixed = std::max<Nanos>(turn.fixed, 1);
    }
}

StageCode compileStage(const Split& split, int stage, const Settings& settings, Recording& recording) {
    StageCode code{.executable = std::make_shared<const Executable>(split.stages[stage].program, recording, false)};
    const bool last = stage + 1 == std::ssize(split.stages);
    bool backward = false;
    for (const std::vector<Instruction>& block : code.executable->blocks)
        for (const Instruction& instruction : block) {
            const Op& op = *instruction.op;
            // The worker listens by itself, and comes to the barrier once in a step.
            if (op.type == "heter_listen_and_serv" || op.type == "send_barrier" || instruction.setUp ||
                instruction.control != Control::None)
                continue;
            Turn turn{.instruction = &instruction};
            if (op.type == "send_and_recv") {
                turn.kind = Turn::Kind::Message;
                turn.boundary = static_cast<int>(
                    std::ranges::find(split.boundaries, op.attributes.string("message_name"), &Boundary::message) -
                    split.boundaries.begin());
                recording.sites[instruction.site].label = split.boundaries[turn.boundary].message;
            } else if (ps::isTableOp(op)) {
                turn.kind = Turn::Kind::Table;
                recording.sites[instruction.site].kind = SpanKind::Sparse;
            }
            backward = backward || (last && isBackward(op));
            code.halves[backward ? 1 : 0].push_back(turn);
            backward = backward || turn.kind == Turn::Kind::Message;
        }
    if (!settings.stageTimes.empty()) {
        spread(code.halves[0], settings.stageTimes[stage].forward);
        spread(code.halves[1], settings.stageTimes[stage].backward);
    }
    return code;
}

/// A variable is fetched from the last half that writes it; one that no op writes, from the first that reads it.
void assignFetch(const std::string& name, World& world) {
    std::vector<VarId>* chosen = nullptr;
    VarId found = kNoVar;
    const int halves = 2 * (world.lastStage() + 1);
    for (int order = 0; order < halves; ++order) {
        const int half = order > world.lastStage() ? 1 : 0;
        StageCode& code = world.stages[half == 0 ? order : halves - 1 - order];
        const VarId id = code.executable->program->find(name);
        for (const Turn& turn : code.halves[half])
            if (std::ranges::count(turn.instruction->outputs, id) > 0 ||
                (chosen == nullptr && std::ranges::count(turn.instruction->inputs, id) > 0)) {
                chosen = &code.fetches[half];
                found = id;
            }
    }
    if (chosen != nullptr && std::ranges::count(*chosen, found) == 0)
        chosen->push_back(found);
}

OwnSites addOwnSites(const Split& split, Recording& recording) {
    const auto add = [&](std::string name, std::string label, SpanKind kind = SpanKind::Wait) {
        recording.sites.push_back({.name = std::move(name), .label = std::move(label), .kind = kind});
        return static_cast<SiteId>(recording.sites.size() - 1);
    };
    OwnSites sites{.startup = add("startup", "uploads and pulls the dense tables"),
                   .bubble = add("bubble", "no micro-batch is here for this thread"),
                   .queue = add("queue", "another thread has the device"),
                   .barrier = add("send_barrier", "pushes, meets the other workers and pulls"),
                   .flush = add("flush", "exchanges with the servers"),
                   .action = add("action", "trainer 0 works on the tables"),
                   .report = add("report", "to the coordinator"),
                   .receipt = add("receipt", "for a report"),
                   .answer = add("strategy", "join, wait or finish"),
                   .poll = add("poll", "looks for the coordinator's strategy"),
                   .query = add("query", "waits for the clients' reports"),
                   .sleep = add("sleep", "between two queries")};
    for (const Boundary& boundary : split.boundaries)
        sites.messages.push_back(add(boundary.message, "", SpanKind::Communication));
    return sites;
}

Result<PreparedAction> prepareAction(const World& world, const ps::TableAction& action, Recording& recording) {
    const ps::Plan& plan = world.service.plan();
    PreparedAction prepared;
    if (action.kind == ps::TableAction::Kind::SaveInference)
        prepared.model = SS_TRY(ps::inferenceModel(plan, action.feed, action.fetch));
    if (action.kind == ps::TableAction::Kind::Infer) {
        const ProgramPtr program = SS_TRY(ps::predictingProgram(plan, action.fetch));
        prepared.executable = std::make_shared<const Executable>(program, recording, false);
        prepared.batches = SS_TRY(ps::inferenceBatches(prepared.executable, action, world.job.assume));
    }
    return prepared;
}

/// Rows and actions need values.
Result<void> followScript(World& world, Recording& recording) {
    if (!world.hasValues())
        return {};
    world.service.initialRows = world.setup.script.initialRows;
    world.actions = world.setup.script.actions;
    for (const ps::TableAction& action : world.actions) {
        Result<PreparedAction> prepared = prepareAction(world, action, recording);
        if (!prepared)
            return failAt(action.where, prepared.error());
        world.prepared.push_back(std::move(*prepared));
    }
    return {};
}

/// The first, unless all are floats of one shape.
Tensor meanOf(const std::vector<Tensor>& tensors) {
    const Tensor& first = tensors.front();
    if (tensors.size() == 1 || !isFloating(first.dtype()) ||
        std::ranges::any_of(tensors, [&](const Tensor& one) { return !one.known() || one.shape() != first.shape(); }))
        return first;
    std::vector<double> mean(first.count());
    for (const Tensor& one : tensors)
        for (std::int64_t i = 0; i < first.count(); ++i)
            mean[i] += one.at(i) / static_cast<double>(tensors.size());
    return Tensor::of(first.dtype(), first.shape(), std::move(mean));
}

void collectWorkers(const World& world, std::span<WorkerResults* const> workers, Recording& recording, Run& run) {
    std::vector<RunValues::Entry> values(recording.processes.size(), {std::make_shared<const History>()});
    std::map<std::string, std::map<int, std::vector<Tensor>>> fetched;
    for (std::size_t process = 0; process < workers.size(); ++process) {
        WorkerResults& results = *workers[process];
        run.simulatedOps += results.ops;
        run.totalWork.flops += results.work.flops;
        run.totalWork.bytes += results.work.bytes;
        run.peakMemory = std::max(run.peakMemory, results.peakMemory);
        values[process].history = std::make_shared<const History>(std::move(results.history));
        for (const auto& [name, steps] : results.fetched)
            for (const auto& [step, tensors] : steps)
                std::ranges::copy(tensors, std::back_inserter(fetched[name][step]));
    }
    recording.values = std::make_shared<const RunValues>(std::move(values));
    for (const std::string& name : world.job.fetch) {
        const auto& steps = fetched[name];
        // A step that every client sat out has no value.
        std::vector<Tensor>& list = run.fetched[name] =
            std::vector<Tensor>(steps.empty() ? 0 : steps.rbegin()->first + 1);
        for (const auto& [step, tensors] : steps)
            list[step] = meanOf(tensors);
    }
}

/// Timers that found nothing to do are no part of the run.
void trimEnd(Recording& recording) {
    recording.end = 0;
    for (const Process& process : recording.processes)
        recording.end = std::max(recording.end, process.endedAt);
    for (const Lane& lane : recording.lanes)
        for (const Track& track : lane.tracks)
            recording.end = std::max(recording.end, track.ends.empty() ? 0 : track.ends.back());
    for (const Flow& flow : recording.flows)
        recording.end = std::max(recording.end, flow.arrived == kNever ? flow.sent : flow.arrived);
}

Finding stallFinding(const Recording& recording) {
    Texts waiting;
    Place place{.moment = recording.end};
    for (const Process& process : recording.processes)
        if (process.end == ProcessEnd::Waiting) {
            waiting.push_back(process.name);
            place.rank = place.rank.value_or(process.rank);
        }
    return {.severity = Severity::Error,
            .code = "pipeline_stalled",
            .message = fmt::format("The pipeline stalls: no more messages come to {}.", listInWords(waiting, 4)),
            .fix = "Paddle neither resends a micro-batch nor routes round a worker that is gone; restart the job.",
            .place = std::move(place)};
}

} // namespace

Result<Planned> planStages(const ps::Request& request, const Settings& settings) {
    ps::Request moved = request;
    ProgramPtr& main = moved.programs.front().main;
    if (settings.joint)
        main = std::make_shared<const Program>(SS_TRY(withJoint(*main, *settings.joint, settings.jointPlace)));
    main = std::make_shared<const Program>(
        ps::withOrigins(settings.moves.empty() ? *main : SS_TRY(withMoves(*main, settings.moves))));
    const auto plan = std::make_shared<ps::Plan>(SS_TRY(ps::planJob(moved)));
    Planned planned{.source = main, .plan = plan};
    if (!plan->refused)
        planned.split = SS_TRY(splitJob(moved, *plan));
    return planned;
}

std::vector<RankSpec> ranksOf(const Planned& planned, const ProgramPtr& startup) {
    std::vector<RankSpec> ranks;
    for (int stage = 0; planned.split && stage < std::ssize(planned.split->stages); ++stage) {
        const Stage& own = planned.split->stages[stage];
        ranks.insert(ranks.end(), own.workers, RankSpec{.main = own.program, .startup = startup, .stage = stage});
    }
    return ranks;
}

Pace paceOf(const ps::Config& config) {
    return {.microBatches = config.microBatches, .sync = config.mode == ps::Mode::Sync};
}

Result<Profile> profileOf(const Setup& setup) {
    const std::unique_ptr<Feeder> feeder = SS_TRY(Feeder::make(setup));
    const NamedTensors feeds = SS_TRY(feeder->batchFor({}));
    return profileOf(*setup.request.programs.front().main, feeds, feeder->rows(), setup.settings);
}

Result<HeterRun> runStages(const Setup& setup, const Planned& planned, Progress& progress) {
    SS_TRY(checkSetup(setup, planned));
    const Split& split = planned.split.value();
    Job job = setup.job;
    job.ranks = ranksOf(planned, nullptr);
    job.cluster.betweenHosts = setup.settings.link;
    const auto recording = std::make_shared<Recording>();
    const std::unique_ptr<Feeder> feeder = SS_TRY(Feeder::make(setup));
    ps::Service service = SS_TRY(ps::Service::make(planned.plan, job, *recording));
    HeterRun result;
    ps::PsRun& run = result.run;
    World world{setup, job, split, service, *feeder, run, SS_TRY(feeder->initialValues(*planned.plan))};
    for (int stage = 0, first = 0; stage < std::ssize(split.stages); first += split.stages[stage++].workers)
        world.stages.emplace_back(compileStage(split, stage, setup.settings, *recording)).firstProcess = first;
    for (const std::string& name : job.fetch)
        assignFetch(name, world);
    SS_TRY(followScript(world, *recording));
    world.sites = addOwnSites(split, *recording);

    Engine engine(job, *recording, progress);
    for (int stage = 0; stage <= world.lastStage(); ++stage)
        for (int index = 0; index < split.stages[stage].workers; ++index)
            engine.add(std::make_unique<WorkerActor>(world, stage, index));
    service.addServers(engine);
    if (setup.settings.coordinator) {
        world.coordinator = static_cast<ProcessId>(recording->processes.size());
        engine.add(std::make_unique<CoordinatorActor>(world));
    }
    if (!engine.run())
        return cancelled();

    ps::Service::Results served = service.finish(engine);
    const auto append = [&](const std::vector<Finding>& more) {
        run.findings.insert(run.findings.end(), more.begin(), more.end());
    };
    std::vector<WorkerResults*> workers;
    for (ProcessId process = 0; process < std::ssize(job.ranks); ++process)
        workers.push_back(&static_cast<WorkerActor&>(engine.actor(process)).results());
    run.findings = engine.findings();
    run.outcome = outcomeOf(*recording, run.findings);
    if (run.outcome == Outcome::Finished)
        trimEnd(*recording);
    else if (std::ranges::count(recording->processes, ProcessEnd::Waiting, &Process::end) > 0 &&
             std::ranges::count(run.findings, "op_failed", &Finding::code) == 0)
        run.findings.push_back(stallFinding(*recording));
    markCulprits(*recording);
    collectWorkers(world, workers, *recording, run);
    result.flows = measureFlows(world, workers, *recording);
    if (world.coordinator >= 0) {
        result.flows.queries = static_cast<CoordinatorActor&>(engine.actor(world.coordinator)).queries();
        append(coordinatorFindings(result.flows, *setup.settings.coordinator, world.coordinator));
    }
    append(flowFindings(world, result.flows, *recording));
    // Each dense parameter has a table of its own, and one note about them all is enough.
    for (const Finding& finding : served.findings)
        if (finding.severity != Severity::Info || std::ranges::count(run.findings, finding.code, &Finding::code) == 0)
            run.findings.push_back(finding);
    if (auto finding = findUnsupportedOps(std::vector{planned.source}, job.fidelity))
        run.findings.push_back(std::move(*finding));
    for (const auto& [name, value] : served.parameters)
        run.parameters.emplace(name, world.hasValues() ? value : value.withoutElements());
    run.report = served.report;
    run.dense = std::move(served.dense);
    run.files = std::move(engine.files());
    run.byTrainer = {run.fetched};
    run.steps = job.steps;
    run.assumed = feeder->assumed();
    if (world.hasValues())
        run.tables = std::move(served.tables);
    else if (!setup.script.actions.empty() || setup.script.initialRows)
        run.assumed.push_back({"fidelity", "shapes", "Without values, no rows are loaded and no action is done."});
    if (run.outcome == Outcome::Finished && result.flows.throughput.time > 0)
        run.stepTime = result.flows.throughput.time / job.steps;
    run.recording = recording;
    return result;
}

} // namespace shardscope::heter
