#pragma once

// The state that the Paddle 2 passes hand to each other. Until the partition it is one program for the whole job, in
// which each variable has a layout (its home) and each op a mesh and a layout for every operand (its views).

#include "parallel/plan.h"
#include "sharding/reshard.h"

#include <set>

namespace shardscope::paddle2 {

/// A `reshard` op of the whole-job program; its `move` attribute is an index into `Planning::moves`.
struct Move {
    /// Alike moves share one. An unknown length has a stand-in there.
    std::shared_ptr<const ReshardPlan> plan;
    /// Pieces that travelled for an earlier move with this key need not travel again; -1 for none.
    int cacheKey = -1;
    /// Cut by Paddle's `split` shortcut even where it does not fit.
    bool cutsLikePaddle = false;
};

/// Something for which ranks make process groups: the lines of a mesh along one axis, or a move.
struct GroupUse {
    ProcessMesh mesh;
    int axis = -1;
    std::shared_ptr<const ReshardPlan> plan;
};

struct Planning {
    const PlanRequest& request;
    bool corrected = false;
    Program program;
    /// All ranks in one line.
    ProcessMesh world;
    /// The meshes of the completed forward program, in order of appearance.
    std::vector<ProcessMesh> knownMeshes;
    /// Each gradient op's forward op, both by origin.
    std::map<OpRef, OpRef> forwardOf;
    /// The mesh axes along which a variable's ranks hold terms of its value.
    std::map<VarId, std::map<int, ReduceOp>> partial;
    /// Parameters in order of first use, which is the order of their broadcasts.
    std::vector<VarId> parametersInUse;
    /// In the order in which Paddle numbers the groups.
    std::vector<GroupUse> groupUses;
    std::vector<Move> moves;
    std::vector<TensorMove> tensorMoves;
    std::vector<Finding> findings;
    /// Paddle stops here, so the job can only be planned as designed.
    bool refused = false;

    /// Notes one of Paddle's defects. Of each code the first is kept, and later ones are its evidence.
    void defect(Finding finding);
    /// Notes a defect on which Paddle raises or never ends.
    void refuse(Finding finding);
    void useGroups(const ProcessMesh& mesh, int axis);

    const std::string& nameOf(VarId id) const { return program.variable(id).name; }
    /// The variable must have a layout.
    const Layout& homeOf(VarId id) const { return *program.variable(id).layout; }
    void setHome(VarId id, Layout layout, std::string reason, VarId source = kNoVar);
    /// A temporary of the same type and whole shape as `like`.
    VarId addLike(VarId like, const std::string& stem, int block);
    /// The place of an op in the user's program.
    Place placeOf(const Op& op, VarId variable = kNoVar) const;
    /// "mesh 'first'", or "mesh [0,1]" for one without a name.
    std::string describe(const ProcessMesh& mesh) const;
    /// "S0,R on mesh 'first'".
    std::string describe(const Layout& layout) const;
};

/// One variable of an op, and the op's view of it. It lasts until the op's slots change or the op moves.
struct Operand {
    std::string_view slot;
    VarId& id;
    Layout& view;
};

/// The op must have its `sharding`.
std::vector<Operand> inputsOf(Op& op);
std::vector<Operand> outputsOf(Op& op);
std::vector<Operand> operandsOf(Op& op);
/// Puts the op on the layout's mesh, seeing every operand as `view`.
void setAllViews(Op& op, const Layout& view);

/// Whether it has elements that can be split and moved; not so an array, a reader or a scope.
bool isTensor(const Variable& variable);
/// 0 for what is not a tensor.
int axisCountOf(const Variable& variable);
/// "w" for "w@GRAD" and "w@GRAD@RENAME@block0@1"; `kNoVar` for a variable that is not a gradient.
VarId primalOf(const Program& program, VarId gradient);
/// The mesh axes that split something.
std::set<int> splitAxesOf(const Layout& layout);
bool covers(const ProcessMesh& outer, const ProcessMesh& inner);
bool overlap(const ProcessMesh& a, const ProcessMesh& b);
/// The ranks of both in one ascending line.
ProcessMesh unionOf(const ProcessMesh& a, const ProcessMesh& b);
/// One rank's shape, where all pieces are equal.
Shape localShape(const Shape& whole, const Layout& layout);

bool isOneOf(std::string_view type, std::initializer_list<std::string_view> types);
bool isReader(const Op& op);
/// A scalar op of the global-norm clip. It runs on all ranks, on the terms that each has.
bool isClipScalar(const Op& op);
/// "matmul_v2 (op 3)", by its place in the user's program.
std::string describeOp(const Op& op);

} // namespace shardscope::paddle2
