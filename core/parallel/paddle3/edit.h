#pragma once

// Walking and rewriting PIR programs: what the passes share.

#include "ir/program.h"

#include <functional>
#include <map>

namespace shardscope::pir_plan {

inline constexpr std::string_view kReshard = "dist_op.reshard";
inline constexpr std::string_view kShardTensor = "dist_op.shard_tensor";

using Substitution = std::map<VarId, VarId>;

/// `data` or `parameter`: it names a variable that is already there.
bool isDeclaration(const Op& op);
/// `shadow_output`, `set_parameter` or `fetch`: it gives its operand a name.
bool isNaming(const Op& op);
/// `full` or a random source: given a piece's shape, it makes that piece of the whole.
bool canMakePiece(const Op& op);
/// The first operand or result, or `kNoVar`.
VarId firstInput(const Op& op);
VarId firstOutput(const Op& op);
/// The outermost layer that the op belongs to, as "/layer.3/"; else "".
std::string unitOf(const Op& op);

/// A reshard from one mesh to another.
bool crossesMeshes(const Op& op);
/// A reshard within one mesh that only puts pieces together.
bool isGather(const Op& op);
/// For a reshard within one mesh: its placements along the axis "dp", before and after.
std::optional<std::pair<Placement, Placement>> placementsOverData(const Op& op);

/// Visits a block's ops in file order: an op, then the ops of its blocks.
void forEachOp(const Program& program, int block, const std::function<void(const Op&)>& visit);
void editEachOp(Program& program, int block, const std::function<void(Op&)>& edit);

/// The operands that an op writes in place.
std::vector<VarId> writtenInPlace(const Op& op);
/// Results, operands written in place, and all that its blocks write.
std::vector<VarId> writesOf(const Program& program, const Op& op);
/// The outer variables that an op's blocks read, once each and in order of first use.
std::vector<VarId> capturesOf(const Program& program, const Op& op);
/// Its operands, and then its captures.
std::vector<VarId> readsOf(const Program& program, const Op& op);
/// Changes what an op and its blocks read.
void substitute(Program& program, Op& op, const Substitution& substitution);

/// A sketch writes `a, b = split(x)` with a slot for each name. This puts them into the one slot of the op's list, and
/// names those that were left out.
void joinListResults(Program& program, Op& op);

/// For each result of a `tuple_pop`, the variable that was pushed.
Substitution pushedVariables(const Program& program);

/// Finds the op that last writes a variable, looking through stacks. Moving an op invalidates it.
class Producers {
public:
    explicit Producers(const Program& program);
    const Op* of(VarId variable) const { return m_ops[variable]; }
    /// The op's attributes under canonical names, with its constant operands folded in.
    Attributes settingsOf(const Op& op) const;

private:
    std::vector<const Op*> m_ops;
};

/// The same program without the blocks and variables that no op names.
Program compacted(Program program);

Attributes attributesOf(std::initializer_list<Attribute> items);
/// An op in PIR's dialect with one variable in each slot. Settings are attributes, as in a sketch.
Op pirOp(std::string_view type, const std::vector<VarId>& inputs, const std::vector<VarId>& outputs,
         Attributes attributes = {});
/// A temporary with the type and layout of `model`, named after it.
VarId addTemporary(Program& program, VarId model, std::string_view suffix, int block = 0);
/// Gives an inserted op the role, origin, source line, layer and chunk of the op that it serves.
Op serving(const Op& served, Op op, std::string reason);
/// Says that the op takes and makes its variables as they are laid out. It stays unplaced if none has a layout.
void shardAsVariables(const Program& program, Op& op);

/// Adds a persistable variable: a `data` op in `ops`, and in `startup` the ops that fill it with `value`.
VarId addState(Program& main, std::vector<Op>& ops, Program& startup, Variable state, double value, const Op& served,
               const std::string& reason);

/// Whether its ranks hold pieces of different sizes.
bool isUneven(const Variable& variable);
/// The layout with each Partial reduced.
Layout withoutPartial(Layout layout);
/// The nearest layout on another mesh: axes match by name, or by position if the meshes have one shape. A split that
/// would not divide is left out.
Layout carriedTo(const ProcessMesh& mesh, const Layout& layout, const std::optional<Shape>& shape);

} // namespace shardscope::pir_plan
