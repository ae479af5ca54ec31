#pragma once

// What the parts of the splitter share.

#include "heter/split.h"
#include "ps/planning.h"

#include <set>

namespace shardscope::heter {

using Names = std::set<std::string>;
using Texts = std::vector<std::string>;

/// Where an op runs.
struct Seat {
    int stage = 0;
    bool backward = false;

    bool operator==(const Seat&) const = default;
};

/// A stage's ops once its lookups are pulls and pushes. `program` has their variables and no ops.
struct StageOps {
    Program program;
    std::vector<Op> forward;
    std::vector<Op> backward;
};

struct Splitting {
    ps::Planning& planning;
    /// The one-device program's variables, and its ops without the optimizer's.
    Program program;
    std::vector<Op> ops;
    /// One for each op.
    std::vector<Seat> seats;
    std::vector<StageOps> parts;
    Split split;

    /// "op 3 (tanh)", by its index in the one-device program.
    static std::string describe(const Op& op);
    Place placeOf(const Op& op, std::string variable = "") const;

    /// Deals the ops to `parts` by their seats, and rewrites each stage's remote lookups.
    Result<void> dealOps();
    void addBoundary(int from, int to, const Reasons& variables);
    /// The `send_and_recv` of a boundary.
    Op messageOp(const Boundary& boundary);
    /// Appends the sends of the dense gradients that a stage completes, and notes them and its tables.
    void appendSends(int stage, std::vector<Op>& block);
    /// Gives a stage its program.
    void finish(int stage, std::vector<std::vector<Op>> blocks);
};

/// The names that an op really reads and writes: without "@EMPTY@", and with a push's gradients as reads.
Texts readsOf(const Program& program, const Op& op);
Texts writesOf(const Program& program, const Op& op);
bool isGradient(std::string_view name);
/// "x" for "x@GRAD" and "x@GRAD@RENAME@block0@1".
std::string forwardName(const std::string& name);
/// The op that seeds the loss's gradient counts as forward, as in Paddle.
bool isBackward(const Op& op);
/// `heter_listen_and_serv`, which runs the given block for each message.
Op listenOp(const std::vector<std::pair<std::string, int>>& blocks, int fanIn);

/// In a federated job `op_device` is a label. An op with none of B's two is A's.
inline constexpr std::string_view kLabelOfA = "gpu:0", kLabelOfB = "gpu:1", kJointOfA = "gpu:2", kJointOfB = "gpu:3";
std::string labelOf(const Op& op);
bool isOfPartyB(const Op& op);

/// "stage 1 forward".
std::string describe(Seat seat);

/// The ops that the passes put into the stages' programs, with their reasons.
std::vector<Decision> addedOps(const Split& split);

/// Marks what is only relayed or never used, and reports that and the lists that Paddle gets wrong.
void auditCuts(Splitting& splitting);

/// Gives each op of a heter job its seat and each stage its device. It may reorder the ops.
Result<void> seatOps(Splitting& splitting);
Result<void> splitPipeline(Splitting& splitting);
Result<void> splitParties(Splitting& splitting);

} // namespace shardscope::heter
