#pragma once

#include "parallel/paddle2/groups.h"
#include "parallel/paddle2/op_builder.h"

namespace shardscope::paddle2 {

/// Turns one rank's steps of the job's moves into ProgramDesc ops.
class MoveLowering {
public:
    /// `program` is the rank's, to which ops and variables are added. `lodFeedOf` gives its feed with a LoD level.
    MoveLowering(Program& program, Rank rank, const Rings& rings, std::function<VarId(int)> lodFeedOf)
        : m_program(program), m_rank(rank), m_rings(rings), m_lodFeedOf(std::move(lodFeedOf)) {}

    /// Appends to `block` the ops that take `source` to `target`. Either is `kNoVar` where the rank has no such piece.
    /// `like` is the moved variable as the partitioned program has it.
    void lower(const Move& move, const Op& reshard, const Variable& like, VarId source, VarId target, int block);

    /// Appends numbers that are equal for two ranks if `lower` gives them the same ops.
    static void sign(const ReshardPlan& plan, Rank rank, const Rings& rings, std::vector<std::int64_t>& signature);

private:
    struct Travelled {
        int block = 0;
        std::vector<VarId> outputs;
    };

    void lowerStep(const ReshardStep& step);
    void communicate(const ReshardStep& step);
    std::vector<VarId> gather(const ReshardStep& step, VarId input, int ring, VarId into);
    VarId exchange(const ReshardStep& step, VarId input, int ring, VarId into);
    VarId cut(VarId input, const Region& frame, const Region& region, VarId into);
    std::vector<VarId> split(VarId input, std::int64_t parts, int axis, std::int64_t kept = -1, VarId into = kNoVar);
    VarId concat(std::vector<VarId> parts, int axis, VarId into);
    VarId cast(VarId input, DType dtype, VarId into);

    /// `into` if it is given, else a new variable.
    VarId result(VarId into, std::string_view stem, Shape shape, DType dtype);
    Shape shapeOfBuffer(BufferId buffer) const;
    Shape shapeOfVariable(VarId id) const { return m_program.variable(id).shape.value_or(Shape()); }
    DType dtypeOf(VarId id) const { return m_program.variable(id).dtype; }
    /// The variable that a step's only output must be, or `kNoVar` if it is free.
    VarId destinationOf(const ReshardStep& step) const;
    OpBuilder op(std::string type) const;
    void append(OpBuilder& builder) { m_program.blocks[m_block].ops.push_back(builder.take()); }

    Program& m_program;
    Rank m_rank;
    const Rings& m_rings;
    std::function<VarId(int)> m_lodFeedOf;
    std::map<std::string, int, std::less<>> m_nameCounts;
    /// By cache key, ring and kind of step.
    std::map<std::tuple<int, int, int>, Travelled> m_travelled;

    // The move in hand.
    const Move* m_move = nullptr;
    const RankReshard* m_steps = nullptr;
    const Op* m_reshard = nullptr;
    const Variable* m_like = nullptr;
    VarId m_target = kNoVar;
    int m_block = 0;
    std::vector<VarId> m_buffers;
};

} // namespace shardscope::paddle2
