#pragma once

// What the processes of one heter or federated run share.

#include "heter/feeder.h"
#include "heter/inference.h"
#include "sim/actor.h"

#include <algorithm>
#include <array>

namespace shardscope::heter {

/// One op of a half, as a worker meets it.
struct Turn {
    enum class Kind : std::uint8_t { Compute, Table, Message };

    const Instruction* instruction = nullptr;
    Kind kind = Kind::Compute;
    /// Its share of a measured stage time; 0 where the device prices it.
    Nanos fixed = 0;
    /// For a message: its boundary.
    int boundary = -1;
};

/// A stage's program, ready to run.
struct StageCode {
    std::shared_ptr<const Executable> executable;
    /// Forward, and then backward.
    std::array<std::vector<Turn>, 2> halves;
    /// The fetched variables that each half writes.
    std::array<std::vector<VarId>, 2> fetches;
    ProcessId firstProcess = 0;
};

/// A micro-batch's tensors on their way over a cut.
struct Parcel final : Payload {
    Passage passage;
    int boundary = 0;
    std::vector<Value> values;
    /// No micro-batch of its thread follows before a flush.
    bool endsPass = false;
    /// Party B's own data for this batch. It does not cross: it only keeps the two parties' samples aligned.
    NamedTensors ownData;
};

/// What a client and the coordinator say to each other.
struct Note final : Payload {
    enum class Kind : std::uint8_t { Report, Receipt, Answer };

    Kind kind = Kind::Report;
    int client = 0;
    int round = 0;
    Strategy strategy = Strategy::Join;
};
/// About what Paddle's info and strategy strings take.
inline constexpr Bytes kNoteBytes = 64;

/// The sites of rows and messages that are no op's.
struct OwnSites {
    SiteId startup = 0, bubble = 0, queue = 0, barrier = 0, flush = 0, action = 0;
    SiteId report = 0, receipt = 0, answer = 0, poll = 0, query = 0, sleep = 0;
    /// By boundary.
    std::vector<SiteId> messages;
};

struct World {
    const Setup& setup;
    const Job& job;
    const Split& split;
    ps::Service& service;
    Feeder& feeder;
    /// Trainer 0 adds its actions' results and saves.
    ps::PsRun& run;
    NamedTensors initial;
    std::vector<StageCode> stages;
    OwnSites sites;
    /// The script's actions, if the run has values; and what each needs.
    std::span<const ps::TableAction> actions;
    std::vector<PreparedAction> prepared;
    ProcessId coordinator = -1;
    /// In Shapes the servers get zeros. They are kept by shape.
    std::map<Shape, Tensor> zeros;

    const Settings& settings() const { return setup.settings; }
    const ps::Config& config() const { return setup.request.config; }
    int threads() const { return config().trainers * settings().threads; }
    int lastStage() const { return static_cast<int>(stages.size()) - 1; }
    bool hasValues() const { return job.fidelity == Fidelity::Values; }
    /// Each step ends in `send_barrier`.
    bool inLockStep() const { return service.plan().mode != ps::Mode::Async; }
    int flushEvery() const { return setup.script.flushEvery; }
    /// The later stages end each pass with the trainers, and do not just serve what comes.
    bool allClosePasses() const {
        return inLockStep() || flushEvery() > 0 || (!actions.empty() && !settings().coordinator);
    }
    /// Clients leave when they please, so party B serves until all have, and only then meets them for the actions.
    bool actsAfterRounds() const { return !actions.empty() && settings().coordinator; }
    bool isDue(const ps::TableAction& action, int steps) const { return action.after.value_or(job.steps) == steps; }
    /// Whether all workers meet after so many steps, for an action or to pull what a flush has changed.
    bool pausesAfter(int steps) const {
        return std::ranges::any_of(actions, [&](const ps::TableAction& action) { return isDue(action, steps); }) ||
               (!inLockStep() && flushEvery() > 0 && steps > 0 && steps % flushEvery() == 0);
    }
};

} // namespace shardscope::heter
