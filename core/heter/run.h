#pragma once

#include "heter/model.h"
#include "heter/split.h"
#include "ps/run.h"

namespace shardscope::heter {

/// All that a heter or federated run depends on.
struct Setup {
    /// With the program's own devices: `settings.moves` is yet to be applied.
    ps::Request request;
    Settings settings;
    /// Its ranks are left empty.
    Job job;
    /// Data files, in place of the job's feeds. May be null.
    std::shared_ptr<const ps::SampleSource> samples;
    /// Its first rows, flushes and actions. Without values, only the flushes count.
    ps::RunScript script;
};

/// A job's tables and stages.
struct Planned {
    /// The one-device program with its ops moved, and with themselves as origins.
    ProgramPtr source;
    std::shared_ptr<const ps::Plan> plan;
    /// Nothing if the plan is refused.
    std::optional<Split> split;
};
Result<Planned> planStages(const ps::Request& request, const Settings& settings);

/// Names a micro-batch. Thread i of trainer t is thread t + i * trainers, as in Paddle.
struct MicroBatch {
    int thread = 0;
    int step = 0;
    int index = 0;

    auto operator<=>(const MicroBatch&) const = default;
};

/// One half of a stage, run for one micro-batch. A time that never came is `kNever`.
struct Task {
    MicroBatch batch;
    bool backward = false;
    Moment queued = 0;
    Moment start = kNever;
    Moment end = kNever;
    /// On the device, so without its waits for the servers.
    Nanos busy = 0;
};

/// One micro-batch's message over a cut.
struct Passage {
    MicroBatch batch;
    ProcessId from = -1;
    ProcessId to = -1;
    /// When it was handed to the sender's link, where it may have had to wait.
    Moment sent = 0;
    Moment arrived = 0;
    /// For each of the boundary's variables.
    std::vector<Bytes> sizes;
};

struct WorkerLoad {
    ProcessId process = -1;
    /// The trainers' threads that are routed to it.
    std::vector<int> threads;
    /// By time queued.
    std::vector<Task> tasks;
    /// The shares of the run for which its device and its outgoing link were in use.
    double busy = 0;
    double linkBusy = 0;
    /// Over all its threads: pulls, full queues and, in a trainer, barriers.
    Nanos atServers = 0;
};

struct StageLoad {
    std::vector<WorkerLoad> workers;
    /// Means over micro-batches; `kNever` if there was none.
    Nanos forward = kNever;
    Nanos backward = kNever;
    Nanos queueWait = kNever;
    int peakQueue = 0;
    /// Of its fullest worker.
    double busy = 0;
    double linkBusy = 0;
    /// The share of the run for which a thread waits for the servers, on the worker where that is least.
    double atServers = 0;
};

struct Throughput {
    std::int64_t microBatches = 0;
    /// The samples in each.
    std::int64_t rows = 0;
    /// From the first micro-batch to the last, less the coordinator's pauses.
    Nanos time = 0;
    /// Over all cuts, for one micro-batch.
    Bytes crossing = kUnknownBytes;
    Limit limit = Limit::Device;
    int stage = 0;

    /// Micro-batches a second.
    double rate() const { return time > 0 ? static_cast<double>(microBatches) * 1e9 / static_cast<double>(time) : 0; }
    double samples() const { return rate() * static_cast<double>(rows); }
};
/// "12,400 samples/s".
std::string formatSamples(double perSecond);
/// "the link out of stage 1", where `stage` is what to call the limiting one.
std::string describe(Limit limit, const std::string& stage);

/// What one client did with one round of the coordinator.
struct ClientRound {
    int client = 0;
    int round = 0;
    Moment reported = 0;
    Moment answered = kNever;
    /// Nothing for the round at which it dropped out, or if no answer came.
    std::optional<Strategy> strategy;
    /// The answer was meant for an earlier report.
    bool stale = false;
    bool dropped = false;

    /// "join", "wait (stale)", "dropped".
    std::string text() const;
};

/// One of the coordinator's queries for reports.
struct Query {
    Moment start = 0;
    Moment end = 0;
    bool timedOut = false;
    /// The clients that had no new report in it, and those whose report it held up.
    std::vector<int> missing;
    std::vector<int> stalled;
    /// Its strategies went to nobody.
    bool lost = false;
};

/// How the micro-batches went through the stages.
struct Flows {
    std::vector<StageLoad> stages;
    /// By boundary, and then by time sent.
    std::vector<std::vector<Passage>> passages;
    /// By an op's index in the one-device program: its mean time, waits included. `kNever` if it never ran.
    std::vector<Nanos> opTimes;
    Throughput throughput;
    /// The micro-batches of each step are equal parts of that step's feeds.
    bool cutsBatches = false;
    std::vector<ClientRound> rounds;
    std::vector<Query> queries;

    /// The mean size of one of a boundary's tensors, or, with -1, of all.
    Bytes meanBytes(std::size_t boundary, int variable = -1) const;
};

struct HeterRun {
    /// `fetched` has the mean over each step's micro-batches.
    ps::PsRun run;
    Flows flows;
};

/// The ranks of the job: the trainers, and then the workers of each later stage.
std::vector<RankSpec> ranksOf(const Planned& planned, const ProgramPtr& startup);

/// Trains on virtual stage workers and servers. `planned` must have a split.
Result<HeterRun> runStages(const Setup& setup, const Planned& planned, Progress& progress);

/// The costs of the program's ops, for the micro-batches that a run would have.
Result<Profile> profileOf(const Setup& setup);
Pace paceOf(const ps::Config& config);

} // namespace shardscope::heter
