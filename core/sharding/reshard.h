#pragma once

// One tensor's move between two layouts, as steps on each rank. Every planner gives this one representation.

#include "base/finding.h"
#include "sharding/split_rule.h"

#include <functional>
#include <map>

namespace shardscope {

/// An index into a rank's `RankReshard::buffers`. Each buffer is written once, before it is read.
using BufferId = int;
inline constexpr BufferId kNoBuffer = -1;

/// One concat op. A part is an index into the step's inputs or, past their count, the result of an earlier join:
/// with 4 inputs, part 4 is what the first join made.
struct ReshardJoin {
    std::vector<int> parts;
    int axis = 0;
};

struct ReshardStep {
    enum class Kind : std::uint8_t {
        /// Cuts `cut` out of the input. Paddle 2 has slices that cut nothing.
        Slice,
        /// Runs `joins`; the last one gives the output. With none, the output is the only input.
        Concat,
        /// Makes a buffer full of `fillValue`: a neutral term of a Partial, or an empty shard.
        Fill,
        /// Blocks until `peer` receives.
        Send,
        Recv,
        /// With `joinAxis`, one output: the members' inputs joined in group order. Without, an output for each member.
        AllGather,
        AllReduce,
        /// Member i gets the reduction of everyone's i-th equal part along `splitAxis`.
        ReduceScatter,
        /// Member i gets everyone's i-th equal part along `splitAxis`, joined along `joinAxis` in group order.
        AllToAll,
        /// From the rank `peer`, which alone has an input. Every member has an output.
        Broadcast,
        /// Paddle 2.4 makes all ranks meet before a gather. It has no buffers.
        Barrier,
    };

    Kind kind = Kind::Slice;
    std::vector<BufferId> inputs;
    std::vector<BufferId> outputs;
    /// A collective's members, in the order in which their parts are joined or handed out. It always ascends for
    /// `cheapest`, so that the group may be shared with other ops.
    std::vector<Rank> group;
    /// The other end of a send or recv, or a broadcast's root: a rank, not an index.
    Rank peer = -1;
    int joinAxis = -1;
    int splitAxis = -1;
    ReduceOp reduce = ReduceOp::Sum;
    /// For Slice, counted from the input's own corner.
    Region cut;
    std::vector<ReshardJoin> joins;
    double fillValue = 0;
    /// The type that travels. Paddle 2 sends bool as int64.
    DType wire = DType::Unknown;
    /// Paddle 2's AllGather along the last axis, which it lowers to `c_concat`.
    bool fusedConcat = false;
    /// What this rank puts into a communication; for a recv or a broadcast, what arrives. 0 for a local step.
    Bytes bytes = 0;
    /// A clause without a full stop: "rank 2 needs [0:4, 0:8] and lacks it".
    std::string reason;
    /// An index into `ReshardPlan::phases`.
    int phase = 0;

    /// Nothing for local steps and the barrier.
    std::optional<CommKind> communication() const;
};

/// "slice", "all_gather".
std::string_view nameOf(ReshardStep::Kind kind);

struct RankReshard {
    /// The part of the whole tensor that each buffer stands for, which also gives its shape.
    std::vector<Region> buffers;
    /// The rank's piece before the move; none if it is not in the source mesh.
    BufferId source = kNoBuffer;
    /// Its piece afterwards, which may be `source`. None if it is not in the target mesh, or if a defective plan
    /// leaves it with nothing.
    BufferId result = kNoBuffer;
    /// In the order to run them. Unless a finding says otherwise, this order cannot deadlock with blocking sends.
    std::vector<ReshardStep> steps;
};

struct ReshardRequest {
    /// One of `reshardPlanners()`.
    std::string planner = "cheapest";
    /// The whole tensor. Every length must be known.
    Shape shape;
    DType dtype = DType::Float32;
    Layout from;
    Layout to;
    /// Lets `cheapest` prefer senders on the receiver's host. If unset, all ranks share one.
    std::function<int(Rank)> hostOf;
    /// Where a Paddle planner has a defect, give steps that deliver, and an Info finding in place of the error.
    bool corrected = false;
    /// The tensor's name, for messages. May be empty.
    std::string variable;
};

struct ReshardPlan {
    ReshardRequest request;
    /// Every rank of either mesh.
    std::map<Rank, RankReshard> ranks;
    /// What the ranks do together, in order: "all_gather along mp", "send and receive".
    std::vector<std::string> phases;
    /// The ranks in the order in which they got their first step, on which Paddle's estimate of the time depends.
    std::vector<Rank> visitOrder;
    /// How both layouts cut a length that does not divide.
    SplitRule rule = SplitRule::RoundUp;
    /// Paddle's defects that this move meets, each with the way round it. The caller adds the place.
    std::vector<Finding> findings;
    /// Paddle raises or crashes on this move, so a job with it fails. `findings` has the error, and the steps are
    /// those of a corrected plan. Never set when `corrected`.
    bool refused = false;
    /// The steps are those of `cheapest`, standing in for a Paddle planner that cannot make this move.
    bool substituted = false;
};

/// paddle2 (2.6.2), paddle2.4, paddle3 (3.3.1) and cheapest.
std::vector<std::string> reshardPlanners();

/// Fails only for a request that makes no sense, with a sentence that names the axis and the rule: an unknown planner,
/// a split of an axis that the tensor lacks, Partial for Paddle 2. A plan that hangs or is wrong is still a plan.
Result<ReshardPlan> planReshard(const ReshardRequest& request);

struct Delivery {
    enum class Outcome : std::uint8_t {
        Delivers,
        /// Some rank waits for ever.
        Hangs,
        /// A step gets operands that it cannot take.
        Fails,
        /// All ranks finish, but one ends with the wrong elements, or some elements are on no rank.
        Wrong,
    };

    Outcome outcome = Outcome::Delivers;
    /// A clause without a full stop: "rank 1 ends with [0:4, 0:8] in place of [4:8, 0:8]".
    std::string why;
    /// The ranks that wait, fail or end wrong, ascending.
    std::vector<Rank> ranks;

    bool delivers() const { return outcome == Outcome::Delivers; }
};

/// Executes the steps on boxes of elements, with calls that block, so its cost does not grow with the tensor.
Delivery checkDelivery(const ReshardPlan& plan);

/// Executes the steps on real pieces, one for each source rank, and gives each target rank's. Fails if they hang.
Result<std::map<Rank, Tensor>> executeReshard(const ReshardPlan& plan, const std::map<Rank, Tensor>& pieces);

/// What each rank of the plan gets from other ranks. An all_reduce over n counts 2(n-1)/n of its buffer, as a ring
/// does.
std::map<Rank, Bytes> receivedBytes(const ReshardPlan& plan);
Bytes totalReceivedBytes(const ReshardPlan& plan);
/// The same for one step of `rank`.
Bytes receivedBytes(const ReshardStep& step, Rank rank);

} // namespace shardscope
