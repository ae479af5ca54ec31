#pragma once

#include "parallel/paddle2/planning.h"

namespace shardscope::paddle2 {

/// Why a tensor moves.
struct MoveCause {
    /// The op that needs it, and the one that last wrote it, if any.
    const Op& consumer;
    OpRef producer;
    OpRole role = OpRole::Forward;
    int cacheKey = -1;
};

/// Plans moves, each distinct one once, and makes their `reshard` ops.
class MovePlanner {
public:
    explicit MovePlanner(Planning& job);

    /// Moves `source` from its home into `target`, as `to`.
    Result<Op> move(VarId source, VarId target, const Layout& to, const MoveCause& cause);
    /// Paddle's way with a result that lives on other ranks than its writer: those ranks each get one writer's whole
    /// piece, into the variable itself. Nothing if there are no such ranks.
    std::optional<Op> deliver(VarId variable, const Layout& written, const Op& writer);
    /// Paddle numbers the groups of a block's deliveries after those of its other moves.
    void endBlock();

private:
    Result<std::shared_ptr<const ReshardPlan>> planOf(VarId source, const Layout& to, const Op& consumer);
    Op record(Move move, VarId source, VarId target, const MoveCause& cause, std::string reason);

    Planning& m_job;
    std::vector<Shape> m_shapes;
    std::vector<std::shared_ptr<const ReshardPlan>> m_plans;
    std::vector<GroupUse> m_deliveries;
};

} // namespace shardscope::paddle2
