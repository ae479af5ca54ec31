#pragma once

// What the planners share. Nothing outside core/sharding includes this.

#include "sharding/reshard.h"

namespace shardscope::reshard {

/// Appends steps to a plan. Each call that makes a buffer returns it.
class Builder {
public:
    Builder(const ReshardRequest& request, SplitRule rule);

    const ReshardRequest& request() const { return m_plan.request; }
    const ReshardPlan& plan() const { return m_plan; }
    ReshardPlan take() { return std::move(m_plan); }

    /// Later steps belong to the phase with this title, which is new unless it is `resumed`. Empty phases are dropped.
    void beginPhase(std::string title, bool resumed = false);
    void setWireType(DType wire) { m_wire = wire; }

    BufferId sourceOf(Rank rank) const { return m_plan.ranks.at(rank).source; }
    const Region& regionOf(Rank rank, BufferId buffer) const { return m_plan.ranks.at(rank).buffers[buffer]; }
    Region targetRegion(Rank rank) const;
    void setResult(Rank rank, BufferId buffer) { m_plan.ranks.at(rank).result = buffer; }

    /// `region` is in the whole tensor's coordinates. The buffer itself if that is all of it.
    BufferId narrow(Rank rank, BufferId buffer, const Region& region, std::string reason);
    /// Always a step. `cut` is counted from the buffer's corner.
    BufferId slice(Rank rank, BufferId buffer, Region cut, std::string reason);
    BufferId concat(Rank rank, std::vector<BufferId> parts, std::vector<ReshardJoin> joins, Region whole);
    BufferId fill(Rank rank, Region region, double value, std::string reason);
    void send(Rank rank, BufferId buffer, Rank to, std::string reason);
    BufferId recv(Rank rank, Region region, Rank from, std::string reason);
    /// One member's call: `step` with this input (or `kNoBuffer`) and an output for each region.
    std::vector<BufferId> call(Rank rank, ReshardStep step, BufferId input, std::vector<Region> outputs);

private:
    ReshardPlan m_plan;
    DType m_wire;
    std::string m_phaseTitle;
    int m_phase = -1;
};

/// One of Paddle's defects that a move meets.
struct Defect {
    enum class Effect : std::uint8_t {
        /// The steps show it: they hang or end wrong.
        InSteps,
        /// Paddle stops before it has any steps.
        Raises,
        /// The steps are right, and the ops that Paddle makes of them are not.
        InOps,
    };

    Effect effect = Effect::InSteps;
    std::string code;
    /// Follows "Paddle 2.6.2 ", and has no full stop.
    std::string what;
    std::string fix;
};

struct PaddlePlan {
    ReshardPlan plan;
    std::vector<Defect> defects;
};

/// `legacy` is 2.4, which always gathers over the whole group.
PaddlePlan planPaddle2(const ReshardRequest& request, bool legacy);
PaddlePlan planPaddle3(const ReshardRequest& request);
ReshardPlan planCheapest(const ReshardRequest& request);

/// The term that changes nothing, for the reductions that have a finite one.
std::optional<double> neutralTerm(ReduceOp op);
/// Part `index` of `count` equal ones along `axis`.
Region partOf(Region region, int axis, std::int64_t index, std::int64_t count);
/// Each line of the mesh along `axis`, in mesh order.
std::vector<std::vector<Rank>> linesAlong(const ProcessMesh& mesh, int axis);

} // namespace shardscope::reshard
