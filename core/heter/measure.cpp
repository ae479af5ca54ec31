#include "heter/measure.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope::heter {
namespace {

/// Below this share no device or link is the limit: the micro-batches in flight are too few to fill one.
constexpr double kFull = 0.7;
/// Paddle's `microbatch_id` is ten times the thread plus the micro-batch.
constexpr int kMostMicroBatchIds = 10;

struct Mean {
    double sum = 0;
    std::int64_t count = 0;

    void add(std::int64_t value) {
        sum += static_cast<double>(value);
        ++count;
    }
    std::int64_t value(std::int64_t otherwise) const {
        return count == 0 ? otherwise : std::llround(sum / static_cast<double>(count));
    }
};

/// Threads drift apart in async mode. A process's step ends when its last task of that step does.
void addPhases(const WorkerResults& worker, Process& process) {
    const Moment ready = std::min(worker.ready, process.endedAt);
    process.steps = {{.end = ready, .kind = Phase::Kind::Startup}};
    std::map<int, Moment> ends;
    std::vector<Phase> parts;
    for (const Task& task : worker.load.tasks) {
        if (task.start == kNever)
            continue;
        const Moment end = std::min(task.end, process.endedAt);
        ends[task.batch.step] = std::max(ends[task.batch.step], end);
        parts.push_back({task.start, end, task.batch.step, static_cast<std::int16_t>(task.batch.index),
                         task.backward ? Phase::Kind::Backward : Phase::Kind::Forward});
    }
    for (int step = 0; step < std::ssize(worker.barriers); ++step)
        ends[step] = std::max(ends[step], worker.barriers[step]);
    for (const auto& [step, end] : ends) {
        const Moment start = process.steps.back().end;
        process.steps.push_back({.start = start, .end = std::max(start, end), .step = step});
    }
    process.steps.back().end = std::max(process.steps.back().end, process.endedAt);
    // Where tasks overlap, the earlier to end keeps the time.
    std::ranges::stable_sort(parts, {}, &Phase::end);
    for (Phase& part : parts) {
        part.start = process.parts.empty() ? part.start : std::max(part.start, process.parts.back().end);
        if (part.start < part.end)
            process.parts.push_back(part);
    }
}

void timeTraining(const World& world, std::span<WorkerResults* const> workers, Throughput& throughput) {
    std::vector<std::pair<Moment, Moment>> spans;
    for (const WorkerResults* trainer : workers.first(world.config().trainers)) {
        std::map<MicroBatch, Moment> starts;
        for (const Task& task : trainer->load.tasks) {
            if (!task.backward) {
                starts[task.batch] = task.start;
            } else if (task.end != kNever) {
                ++throughput.microBatches;
                spans.emplace_back(starts[task.batch], task.end);
            }
        }
        if (!trainer->barriers.empty())
            spans.emplace_back(trainer->ready, trainer->barriers.back());
    }
    std::ranges::sort(spans);
    Moment reached = spans.empty() ? 0 : spans.front().first;
    for (const auto& [start, end] : spans) {
        throughput.time += std::max<Nanos>(end - (world.coordinator >= 0 ? std::max(reached, start) : reached), 0);
        reached = std::max(reached, end);
    }
}

std::vector<Nanos> timeOps(const World& world, const Recording& recording) {
    std::vector<Mean> bySite(recording.sites.size());
    for (const Lane& lane : recording.lanes)
        for (const Track& track : lane.tracks)
            for (std::size_t row = 0; row < track.size(); ++row)
                bySite[track.sites[row]].add(track.ends[row] - track.starts[row]);
    std::vector<Nanos> times(world.setup.request.programs.front().main->blocks.front().ops.size(), kNever);
    for (const StageCode& stage : world.stages)
        for (const std::vector<Turn>& half : stage.halves)
            for (const Turn& turn : half)
                if (const OpRef origin = turn.instruction->op->origin; origin.valid())
                    times[origin.index] = bySite[turn.instruction->site].value(kNever);
    return times;
}

Finding limitFinding(const World& world, const Flows& flows) {
    const Throughput& throughput = flows.throughput;
    const StageLoad& load = flows.stages[throughput.stage];
    const std::string name = world.split.nameOf(throughput.stage), rate = formatSamples(throughput.samples());
    Finding finding{
        .code = "limiting_stage",
        .place = {.rank = std::ranges::max_element(load.workers, {}, &WorkerLoad::busy)->process},
        .table =
            TextTable{{"", "workers", "forward", "backward", "busy", "link", "longest queue"}, {}, throughput.stage},
        .details = {{"stage", std::int64_t{throughput.stage}}, {"limit", std::string(nameOf(throughput.limit))}}};
    if (throughput.limit == Limit::Device) {
        finding.message =
            fmt::format("{} limits the job to {}: it is busy {} of the time", name, rate, formatPercent(load.busy));
        finding.fix = std::ssize(load.workers) < world.threads() || throughput.stage == 0
                          ? "Give it more workers, or move ops out of it."
                          : "Move ops out of it. More workers need more threads, since each thread keeps to one.";
    } else if (throughput.limit == Limit::Link) {
        finding.message = fmt::format("the link out of {} limits the job to {}: it is in use {} of the time", name,
                                      rate, formatPercent(load.linkBusy));
        finding.fix = "Move the cut to where less crosses, or give the stage more workers.";
    } else if (throughput.limit == Limit::Servers) {
        finding.message = fmt::format("the servers limit the job to {}: {} waits for them {} of the time", rate, name,
                                      formatPercent(load.atServers));
        finding.fix = "Use larger batches, or add workers or servers.";
        if (!world.inLockStep())
            finding.evidence = {"Besides pulls, a worker waits whenever its client's queue is full. By default that "
                                "holds 13 pushes, and is emptied every 10 ms."};
    } else {
        finding.message = fmt::format("bubbles limit the job to {}: even {}, the fullest, is busy only {} of the time",
                                      rate, name, formatPercent(load.busy));
        finding.fix = "Keep more in flight, with more micro-batches (accumulate_steps), threads or trainers.";
    }
    finding.message = asSentence(finding.message);
    for (int stage = 0; stage < std::ssize(flows.stages); ++stage) {
        const StageLoad& one = flows.stages[stage];
        finding.table->rows.push_back({world.split.nameOf(stage), formatCount(std::ssize(one.workers)),
                                       formatTime(one.forward), formatTime(one.backward), formatPercent(one.busy),
                                       formatPercent(one.linkBusy), formatCount(one.peakQueue)});
    }
    return finding;
}

} // namespace

std::string formatSamples(double perSecond) {
    if (perSecond <= 0)
        return std::string(kUnknownText);
    if (perSecond < 100)
        return fmt::format("{:.3g} samples/s", perSecond);
    const double unit = std::pow(10, std::floor(std::log10(perSecond)) - 2);
    return formatCount(std::llround(std::round(perSecond / unit) * unit)) + " samples/s";
}

std::string describe(Limit limit, const std::string& stage) {
    return limit == Limit::Device    ? stage
           : limit == Limit::Link    ? "the link out of " + stage
           : limit == Limit::Servers ? "waits for the servers in " + stage
                                     : "bubbles";
}

Bytes Flows::meanBytes(std::size_t boundary, int variable) const {
    Mean mean;
    for (const Passage& passage : passages[boundary]) {
        Bytes bytes = 0;
        for (int index = 0; index < std::ssize(passage.sizes); ++index) {
            if (variable >= 0 && index != variable)
                continue;
            if (passage.sizes[index] < 0)
                return kUnknownBytes;
            bytes += passage.sizes[index];
        }
        mean.add(bytes);
    }
    return mean.value(kUnknownBytes);
}

Flows measureFlows(const World& world, std::span<WorkerResults* const> workers, Recording& recording) {
    Flows flows{.stages = std::vector<StageLoad>(world.stages.size()),
                .passages = std::vector<std::vector<Passage>>(world.split.boundaries.size()),
                .opTimes = timeOps(world, recording),
                .throughput = {.rows = world.feeder.rows()},
                .cutsBatches = world.feeder.cutsBatches()};
    Throughput& throughput = flows.throughput;
    timeTraining(world, workers, throughput);
    const auto share = [&](double nanos) {
        return throughput.time > 0 ? std::min(nanos / static_cast<double>(throughput.time), 1.0) : 0;
    };
    std::vector<double> onWire(recording.processes.size());
    for (const Flow& flow : recording.flows)
        if (const auto from = static_cast<std::size_t>(recording.lanes[flow.from].process);
            from < workers.size() && flow.sent >= workers[from]->ready && flow.arrived != kNever)
            onWire[from] +=
                static_cast<double>(std::max<Nanos>(flow.arrived - flow.sent - world.settings().link.latency, 0));

    double fullest = -1;
    for (int stage = 0; stage <= world.lastStage(); ++stage) {
        StageLoad& load = flows.stages[stage];
        Mean forward, backward, wait;
        load.atServers = 1;
        for (WorkerResults* worker :
             workers.subspan(world.stages[stage].firstProcess, world.split.stages[stage].workers)) {
            addPhases(*worker, recording.processes[worker->load.process]);
            double busy = 0;
            for (const Task& task : worker->load.tasks) {
                busy += static_cast<double>(task.busy);
                if (task.end != kNever)
                    (task.backward ? backward : forward).add(task.busy);
                if (task.start != kNever && (stage < world.lastStage() || !task.backward))
                    wait.add(task.start - task.queued);
            }
            const auto slots = std::clamp<std::int64_t>(std::ssize(worker->load.threads), 1,
                                                        world.settings().slotsOf(world.split.stages[stage].device));
            worker->load.busy = share(busy / static_cast<double>(slots));
            worker->load.linkBusy = share(onWire[worker->load.process]);
            if (const auto threads = static_cast<double>(worker->load.threads.size()); threads > 0)
                load.atServers = std::min(load.atServers, share(static_cast<double>(worker->load.atServers) / threads));
            load.busy = std::max(load.busy, worker->load.busy);
            load.linkBusy = std::max(load.linkBusy, worker->load.linkBusy);
            load.peakQueue = std::max(load.peakQueue, worker->peakQueue);
            load.workers.push_back(std::move(worker->load));
            for (auto& [boundary, passage] : worker->passages)
                flows.passages[boundary].push_back(std::move(passage));
            flows.rounds.insert(flows.rounds.end(), worker->rounds.begin(), worker->rounds.end());
        }
        load.forward = forward.value(kNever);
        load.backward = backward.value(kNever);
        load.queueWait = wait.value(kNever);
        if (const double used = std::max(load.busy, load.linkBusy); used > fullest) {
            fullest = used;
            throughput.stage = stage;
            throughput.limit = used < kFull                 ? Limit::RoundTrip
                               : load.busy >= load.linkBusy ? Limit::Device
                                                            : Limit::Link;
        }
    }
    if (const auto most = std::ranges::max_element(flows.stages, {}, &StageLoad::atServers);
        throughput.limit == Limit::RoundTrip && most->atServers > fullest) {
        throughput.limit = Limit::Servers;
        throughput.stage = static_cast<int>(most - flows.stages.begin());
    }
    throughput.crossing = 0;
    for (std::size_t boundary = 0; boundary < flows.passages.size(); ++boundary) {
        std::ranges::stable_sort(flows.passages[boundary], {}, &Passage::sent);
        const Bytes bytes = flows.meanBytes(boundary);
        throughput.crossing = bytes < 0 || throughput.crossing < 0 ? kUnknownBytes : throughput.crossing + bytes;
    }
    std::ranges::stable_sort(flows.rounds, {}, &ClientRound::round);
    return flows;
}

std::vector<Finding> flowFindings(const World& world, const Flows& flows, const Recording& recording) {
    std::vector<Finding> findings;
    const Place scenario{.source = world.config().where};
    if (const int count = world.config().microBatches; count > kMostMicroBatchIds)
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "too_many_micro_batches",
             .message =
                 fmt::format("With {} micro-batches, Paddle hands those past the tenth to the wrong thread.", count),
             .evidence = {"Its id for one is 10 * thread + micro-batch, so micro-batch 10 of thread 0 reads as "
                          "micro-batch 0 of thread 1."},
             .fix = "This run routes them rightly. On Paddle, keep accumulate_steps at 10 or below.",
             .place = scenario});
    for (int stage = 1; stage <= world.lastStage(); ++stage) {
        const std::vector<WorkerLoad>& workers = flows.stages[stage].workers;
        const int threads = world.threads();
        if (std::ssize(workers) > threads)
            findings.push_back(
                {.severity = Severity::Warning,
                 .code = "idle_worker",
                 .message = fmt::format("Nothing is routed to {} of the {} workers of {}: the trainers have only {}.",
                                        std::ssize(workers) - threads, workers.size(), world.split.nameOf(stage),
                                        formatCount(threads, "thread")),
                 .evidence = {"A thread sends all its micro-batches to the worker numbered thread mod workers."},
                 .fix = "Add trainers or threads, or give the stage fewer workers.",
                 .place = {.rank = workers[threads].process},
                 .details = {{"stage", std::int64_t{stage}}}});
    }
    const auto waits = std::ranges::find(recording.processes, ProcessEnd::Waiting, &Process::end);
    if (waits == recording.processes.end() && flows.throughput.microBatches > 0)
        findings.push_back(limitFinding(world, flows));
    return findings;
}

} // namespace shardscope::heter
