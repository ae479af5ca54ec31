#pragma once

#include "cluster/cluster.h"
#include "ir/program.h"
#include "tensor/value.h"

#include <map>

namespace shardscope {

class Actor;
struct Interventions;

/// *Values* computes every number. *Shapes* tracks bytes, memory and time, and computes only small control tensors.
enum class Fidelity : std::uint8_t { Values, Shapes };

enum class Schedule : std::uint8_t { FThenB, OneFOneB };

struct Pipeline {
    Schedule schedule = Schedule::OneFOneB;
    int microBatches = 1;
    /// Above 1, each rank holds this many chunks of the model, and 1F1B interleaves them.
    int virtualStages = 1;

    bool operator==(const Pipeline&) const = default;
};

/// A group's members in its own order. Ranks share the list.
using Members = std::shared_ptr<const std::vector<Rank>>;

struct RankSpec {
    ProgramPtr main;
    /// May be null.
    ProgramPtr startup;
    /// This rank's own ring ids. A ring that is not listed has all ranks.
    std::map<int, Members> groups;
    /// The rings that it creates before its startup, in order. Creating one blocks until all its members do.
    std::vector<int> createdRings;
    int stage = 0;
    /// Its compute time is divided by this.
    double speed = 1;
};

/// What to take where the programs do not say.
struct Assumptions {
    /// For a leading -1 of a feed.
    std::optional<std::int64_t> batchSize;
    /// For any other -1 of a feed, and the length of each sequence of one with LoD.
    std::optional<std::int64_t> length;
    /// A feed's whole shape.
    std::map<std::string, Shape> shapes;
    /// The value of a condition that is unknown when it is read, by the name of its variable.
    std::map<std::string, bool> conditions;
    /// The turns of a `while` whose condition is unknown, by the name of the condition.
    std::map<std::string, int> turns;
    /// The size of the job that a lone rank's program belongs to, and that rank.
    std::optional<int> ranks;
    std::optional<Rank> rank;

    bool operator==(const Assumptions&) const = default;
};

/// Everything that a run depends on. The same Job gives the same bits.
struct Job {
    /// By rank.
    std::vector<RankSpec> ranks;
    /// Further processes, such as servers, after the ranks. The engine runs copies of them.
    std::vector<std::shared_ptr<const Actor>> actors;
    Cluster cluster;
    Fidelity fidelity = Fidelity::Values;
    int steps = 1;
    /// The steps that came before this run, which keys its feeds and random numbers as in an unbroken one.
    int firstStep = 0;
    std::uint64_t seed = 0;
    /// With one, block 0 is cut by role, the programs hold one micro-batch, and sends go to a side stream.
    std::optional<Pipeline> pipeline;

    /// Whole values by name; they replace what the startup made.
    NamedTensors parameters;
    /// Whole inputs by name, with a first axis for the step. Feeds that are not here are drawn from the seed.
    NamedTensors feeds;
    /// How whole values map to each rank's. A tensor that is not here is taken to be alike on all ranks.
    NamedLayouts layouts;
    std::vector<std::string> fetch;
    Assumptions assume;
    /// Faults, supplied values and the choice among legal orderings; null for none.
    std::shared_ptr<const Interventions> interventions;
    /// The most that the history of values may hold; 0 for no limit. It changes no result.
    Bytes valueBudget = 0;
    /// The ranks are copies of one whose real peers are unknown. The other end of each send and recv is then taken to
    /// be ready, since copies that all send first would hang for no fault of the program's.
    bool peersUnknown = false;
};

} // namespace shardscope
