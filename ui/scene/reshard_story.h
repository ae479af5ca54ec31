#pragma once

#include "cluster/cluster.h"
#include "sharding/reshard_tiles.h"

namespace shardscope {

/// A move to draw.
struct ReshardSubject {
    ReshardRequest request;
    Cluster cluster;
    /// Why the tensor moves, as a sentence that names the two ops that disagreed. May be empty.
    std::string cause;
    /// Its index among the job's moves. None in the workbench, and for a tensor that stays where it is.
    std::optional<std::size_t> move;
};

/// A move as a sequence of beats, each of which brings one tile to one rank. In a phase with very many tiles a beat
/// brings one rank all of its own, and a phase with no traffic is a single beat. Immutable, and slow to make.
class ReshardStory {
public:
    struct Beat {
        int phase = 0;
        /// The receiver, or -1 if nothing travels.
        Rank rank = -1;
        /// Up to and including this beat.
        Bytes received = 0;
        Bytes betweenHosts = 0;
    };

    struct Flow {
        Arrival arrival;
        const ReshardStep* step = nullptr;
        bool leavesHost = false;
        /// -1 if it never happens.
        int beat = -1;
    };

    /// A buffer that a rank still needs. It has no tiling if it is never made.
    struct Held {
        const Region* region = nullptr;
        const Tiling* tiling = nullptr;
    };

    static Result<std::shared_ptr<const ReshardStory>> make(ReshardSubject subject);

    ReshardSubject subject;
    ReshardPlan plan;
    ReshardTrace trace;
    std::vector<Beat> beats;
    /// Before the first phase and after each.
    std::vector<ReshardTotals> totals;
    ReshardTotals cheapest;
    Nanos time = kNever;
    Nanos cheapestTime = kNever;

    /// The phases; a plan with none is drawn as one in which nothing happens.
    int phaseCount() const { return std::max(static_cast<int>(plan.phases.size()), 1); }
    /// Whether the move goes wrong in Paddle, in its steps or in its ops.
    bool broken() const { return !trace.delivery.delivers() || firstError(plan.findings) != nullptr; }

    /// What a rank holds after `phases` phases.
    std::vector<Held> heldBy(Rank rank, int phases) const;
    std::vector<Flow> flowsTo(Rank rank, int phase) const;
    /// The step in which a rank waits for ever, or null.
    const ReshardStep* stuckIn(Rank rank) const;
    /// The beats, half-open, during which the rank's step is under way. Nothing for one that moves nothing.
    std::optional<Interval> beatsOf(StepRef step) const;
    /// The beats of a phase, half-open.
    Interval beatsOfPhase(int phase) const;
    /// What happens in a beat, as a sentence.
    std::string narrate(int beat) const;
    /// The rank to follow if none is chosen: the first that goes wrong, else the one that receives most.
    Rank mostTellingRank() const;

private:
    void addBeats(int phase);

    /// By rank and step. A send has the beats of its recv.
    std::map<std::pair<Rank, int>, Interval> m_beatsOfStep;
};

using ReshardStoryPtr = std::shared_ptr<const ReshardStory>;

} // namespace shardscope
