#pragma once

// The passes of `planPaddle3`, in the order in which they run. Up to `planMoves` they work on one program for the whole
// job, with whole shapes. A variable without a layout there is *unplaced*: each rank that needs it makes it for itself.

#include "parallel/paddle3/edit.h"
#include "parallel/tuning.h"
#include "sharding/reshard.h"

#include <set>

namespace shardscope::pir_plan {

class Rings;

/// What the user said about one op.
struct Pin {
    ProcessMesh mesh;
    /// How the op must see these operands.
    std::map<VarId, Layout> views;
    Location where;
};

/// Gradients that share a buffer, by name.
struct GradientBucket {
    std::string buffer;
    std::vector<std::string> members;
    /// The member that the backward pass completes last.
    std::string lastWritten = {};
};

/// On a reshard: false puts its collectives on a side stream; and the chunk in which its source mesh sends.
inline constexpr std::string_view kComputeStreamAttribute = "use_calc_stream";
inline constexpr std::string_view kSenderChunkAttribute = "virtual_stage_of_sender";

/// What the passes know beside the program. Ops go by their origin.
struct Context {
    const PlanRequest& request;
    /// Null for a plan that does only what Paddle's does.
    const Tuning* tuning = nullptr;
    /// The placements are Paddle's own, and not spread from a scenario's annotations.
    bool placedByPaddle = false;
    /// The meshes in use, in the order of the pipeline's stages.
    std::vector<NamedMesh> meshes;
    std::map<OpRef, Pin> pins;
    /// Ops whose placements came from our rules.
    std::set<OpRef> spread;
    /// Ops that ask for whole operands for want of a rule.
    std::set<OpRef> withoutRule;
    /// The segment of each op that is to be recomputed.
    std::map<OpRef, std::size_t> recomputed;
    std::vector<GradientBucket> buckets;
    std::vector<Finding> findings;
    /// Ranks whose ops would be the same share one program, so no op may name a rank.
    bool foldsRanks = false;

    /// In a tuned plan that folds ranks, no op names a rank's own piece either: `take_shard` finds it by the layout.
    bool takesShards() const { return foldsRanks && tuning != nullptr; }
    /// Only a program that Paddle placed meets Paddle's defects.
    bool hasDefects() const { return placedByPaddle && !request.corrected; }
    std::string planner() const { return request.planner.empty() ? "paddle3" : request.planner; }
    int microBatches() const { return request.pipeline ? request.pipeline->microBatches : 1; }
    /// Records a defect of Paddle's: as given if the job meets it, and as an Info if `corrected` avoids it.
    void reportDefect(Finding finding);
};

/// Where to jump to for an op of any stage.
Place placeOf(const Program& program, const Op& op);

// normalize.cpp

/// Removes `shard_tensor` ops, gives every op its role and every variable its shape, and spells out lists, so that a
/// slot holds the tensors themselves.
Result<void> normalize(Program& program, Context& context);
/// The program for one device: no layouts, and an `assign` for each reshard.
Program withoutDistribution(Program program);

// micro_batches.cpp

/// Gives each feed that has an unknown length the one that it is fed with, for one micro-batch under a pipeline.
void settleFeeds(Program& program, Context& context);
/// Whether the program's feeds hold a whole batch that a pipeline must cut. Call it before `settleFeeds`.
bool holdsWholeBatch(const Program& program, const Context& context);
Result<void> cutToMicroBatch(Program& program, const Context& context);

// annotate.cpp

/// Checks the scenario's annotations and puts them on the program, and lists the meshes.
Result<void> annotate(Program& program, const Program& source, Context& context);
/// A block's ops as a scenario counts them: those of the file, and after them those that `train` put among them.
std::vector<OpRef> writtenOps(const Program& source, int block);

// complete.cpp

/// Says for every op what it needs and makes: from its values where Paddle placed them, and else by our rules.
Result<void> complete(Program& program, Context& context);

// vocabulary.cpp

/// Replaces the lookups and losses whose vocabulary is split by ops for one rank's part. Gives the ops that it changed.
int splitVocabulary(Program& program, const Context& context);

// zero.cpp

/// Splits over the data-parallel axis what the ZeRO stage asks for, and gives the number of parameters concerned.
int splitOptimizerState(Program& program, Context& context);

// merge.cpp

/// Sums the gradients of `count` passes for one update. `context` is null for the twin, which has no defects.
void mergeGradients(Program& main, Program& startup, int count, Context* context);
/// Makes the update run only in every `steps`-th step.
void updateEvery(Program& main, Program& startup, int steps);

// partition.cpp

/// Inserts a reshard wherever a variable is not laid out as an op needs or makes it.
void partition(Program& program, const Context& context);
/// The reshard op from `from`, which is `input`'s layout unless that is unplaced, to the layout of `output`.
Op reshardOp(const Program& program, VarId input, const Layout& from, VarId output);

// tidy.cpp

/// Splits reshards that change both mesh and placements, drops those that change nothing, and shares equal ones.
void tidy(Program& program, const Context& context);

// interleave.cpp

/// Tells each forward and backward op its chunk of an interleaved pipeline.
Result<void> interleave(Program& program, const Context& context);

// buckets.cpp

/// What `mergeGradients` does, for a tuned plan: the seed takes the mean, so the update needs no copy of a sum.
/// With a count of 1, the gradients themselves keep their memory from step to step.
void sumGradientsInPlace(Program& main, Program& startup, int count);
/// Replaces the reshards that sum gradients over dp by one for each bucket, and lists those in the context.
void bucketGradients(Program& main, Program& startup, Context& context);
/// Adds to a rank's startup the ops that lay its buckets' members end to end.
void joinBuckets(Program& startup, const Program& dense, const Context& context);

// moves.cpp

struct Moves {
    std::vector<TensorMove> moves;
    /// For each move. Equal moves share a plan.
    std::vector<std::shared_ptr<const ReshardPlan>> plans;
    std::vector<OpRole> roles;
};
/// Plans each reshard, and writes its index among the moves into its `move` attribute.
Result<Moves> planMoves(Program& program, const Program& source, Context& context);

// recompute.cpp

/// Fills in `recomputed`, from the program as `normalize` leaves it.
Result<void> findRecomputed(const Program& program, const Program& source, Context& context);
/// Repeats each segment before the first backward op that needs it. Gives the number of copies.
std::int64_t recompute(Program& program, const Context& context);
/// The same for the gathers of ZeRO stage 3 and of a split sequence.
std::int64_t regather(Program& program, const Context& context);

// overlap.cpp

/// Gives the number of reshards that it put on a side stream.
std::int64_t overlapCalls(Program& program, const Context& context);

// stages.cpp

/// The pipeline stage of each of `rankCount` ranks.
std::vector<int> stagesOfRanks(Rank rankCount, const Moves& moves, const Program& source, Context& context);

// ranks.cpp

/// Runs the passes below for each rank, and adds their stages and the ranks to `plan`.
Result<void> planRanks(const Program& main, const Program& startup, const Moves& moves, Context& context,
                       ParallelPlan& plan, Progress& progress);

// prune.cpp

/// The ops that `rank` takes part in.
Program prune(const Program& program, Rank rank, Context& context);

// dense.cpp

/// Gives variables the rank's own shapes, and changes the ops that spell out a shape or a count.
void makeDense(Program& program, Rank rank, const Context& context);

// alike.cpp

/// The different plans of a program's reshards, in order.
std::vector<const ReshardPlan*> plansOf(const Program& program, const Moves& moves);
/// Equal for ranks whose steps of `plans` lower to the same ops. It asks for the rank's rings as `lower` would.
std::vector<std::int64_t> keyOfSteps(std::span<const ReshardPlan* const> plans, Rank rank, Rings& rings,
                                     const Context& context);
std::vector<Rank> ranksOf(const ReshardPlan& plan);
/// The one axis of `whole` that `piece` is an equal part of, if it is whole along the others.
std::optional<int> axisOfShard(const Shape& whole, const Region& piece);
/// The same for a slice that ends a move, if the job takes shards.
std::optional<int> axisOfOwnShard(const ReshardStep& step, const RankReshard& own, const Context& context);
Op takeShard(VarId input, VarId output, const Shape& whole, const Region& piece, int axis);

// lower.cpp

/// Replaces each reshard of a dense program by the rank's steps of its plan.
Program lower(Program program, Rank rank, Rings& rings, const Moves& moves, const Context& context);

// startup.cpp

/// A startup program that makes whole values, whatever placements it had.
Program wholeStartup(const Program* startup);
struct RankStartup {
    Program program;
    /// It spells out where this rank's piece of something lies, and so serves no other rank.
    bool namesRank = false;
};
/// The part of a whole startup that sets what `dense` holds, cut to the rank's pieces.
RankStartup startupOfRank(Program startup, const Program& wholeJob, const Program& dense, Rank rank,
                          const Context& context);

} // namespace shardscope::pir_plan
