#pragma once

#include "base/ids.h"
#include "base/result.h"
#include "ir/attribute.h"
#include "sharding/layout.h"

#include <absl/container/flat_hash_map.h>

#include <memory>

namespace shardscope {

/// An index into `Program::variables()`.
using VarId = std::int32_t;
inline constexpr VarId kNoVar = -1;

enum class VarKind : std::uint8_t { Dense, SelectedRows, Array, Reader, Other };

/// Names are unique in a program. One that several blocks declare is one variable.
struct Variable {
    std::string name;
    VarKind kind = VarKind::Dense;
    DType dtype = DType::Unknown;
    /// As declared, with -1 for a length that only a run decides. Absent if the file gives none. It is the whole
    /// shape in a one-device or whole-job program, and the rank's own in a per-rank program.
    std::optional<Shape> shape;
    int lodLevel = 0;
    /// Lives from step to step.
    bool persistable = false;
    /// Set only where the file says so; older files do not.
    bool parameter = false;
    bool stopGradient = false;
    /// Comes from outside in each step: `need_check_feed`, or PIR's `data`.
    bool feed = false;
    /// ProgramDesc's VarType.Type, so that it is written back alike; else -1.
    int descType = -1;

    std::optional<Layout> layout;
    /// The user chose the layout, and no pass did.
    bool annotated = false;
    /// Where the layout came from, as a sentence, and the variable that it spread from, if one.
    std::string layoutReason;
    std::string layoutSource;
};

/// Whose op names and operand order an op uses. `sum`, for one, is a different op in each.
enum class Dialect : std::uint8_t { Desc, Pir };

enum class OpRole : std::uint8_t { Forward, Backward, Optimize, Other };

/// An operand or result. ProgramDesc names its slots ("X"), and one may hold several variables. PIR's go by position
/// and have no name; each holds one variable, or none if it is absent or not computed.
struct Slot {
    std::string name;
    std::vector<VarId> variables;
};

/// How an op wants its operands and makes its results, which need not be how the variables are laid out.
struct OpSharding {
    ProcessMesh mesh;
    /// By slot, then by variable in the slot or by element of a PIR list. A layout with an empty mesh is not set.
    std::vector<std::vector<Layout>> inputs;
    std::vector<std::vector<Layout>> outputs;
    bool annotated = false;
};

struct Op {
    /// As in the file for ProgramDesc ("matmul_v2"). PIR's always has its dialect in words ("pd_op.matmul",
    /// "builtin.combine", "cf.yield", "dist_op.reshard").
    std::string type;
    Dialect dialect = Dialect::Desc;
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;
    Attributes attributes;
    /// The blocks that it owns: a `sub_block`, or PIR's regions in order.
    std::vector<int> blocks;
    OpRole role = OpRole::Forward;
    std::optional<OpSharding> sharding;

    /// The innermost line of the user's own code, where the file has one.
    Location source;
    /// Its line in a text file or sketch; else 0.
    int line = 0;
    /// The op of the program that was read which this one is, comes from, or serves. Readers leave it invalid.
    OpRef origin;
    /// Why a pass added, moved or changed it, as a sentence. Empty for an op that is as the user wrote it.
    std::string reason;

    /// The type without a PIR dialect: "matmul".
    std::string_view shortType() const;
    /// The variables of a named slot; empty if there is none.
    std::span<const VarId> input(std::string_view slot) const;
    std::span<const VarId> output(std::string_view slot) const;
    /// All variables in slot order, with repeats.
    std::vector<VarId> allInputs() const;
    std::vector<VarId> allOutputs() const;
};

struct Block {
    int parent = -1;
    /// For a gradient's block, its forward block; else -1.
    int forward = -1;
    /// The variables that the file declares here, in order.
    std::vector<VarId> declared;
    /// PIR's block arguments.
    std::vector<VarId> arguments;
    std::vector<Op> ops;
};

enum class ProgramFormat : std::uint8_t { DescBinary, DescText, DescPrinted, PirJson, PirPrinted, Sketch, Built };

/// "ProgramDesc (binary)".
std::string_view nameOf(ProgramFormat format);

/// Ordered ops over mutable variables, in nested blocks; block 0 is the outermost. It is not SSA.
///
/// PIR lowers into it with every op kept. A value is a variable called "%24", by its number in the file, except that
/// the result of `data` or `parameter` has its own name. `shadow_output`, `set_parameter` and `fetch` get one output:
/// the variable that they name.
class Program {
public:
    std::vector<Block> blocks = std::vector<Block>(1);
    ProgramFormat format = ProgramFormat::Built;
    /// The file that it was read from, as it is named in messages.
    std::string file;
    /// As the file states it.
    std::optional<std::int64_t> version;

    const std::vector<Variable>& variables() const { return m_variables; }
    const Variable& variable(VarId id) const { return m_variables[id]; }
    /// Change a name only by `rename`.
    Variable& variable(VarId id) { return m_variables[id]; }
    /// `kNoVar` if there is none.
    VarId find(std::string_view name) const;
    /// Adds a variable and declares it in `block`. If the name is taken, it gives that variable and changes nothing.
    VarId add(Variable variable, int block = 0);
    void rename(VarId id, std::string name);
    /// `stem` if it is free; else "stem_1", "stem_2" and so on.
    std::string freshName(std::string_view stem) const;

    bool has(OpRef ref) const;
    const Op& op(OpRef ref) const { return blocks[ref.block].ops[ref.index]; }
    Op& op(OpRef ref) { return blocks[ref.block].ops[ref.index]; }
    std::int64_t opCount() const;
    /// The best place to show for an op: the user's line, else its line in this file, else just the file.
    Location locationOf(const Op& op) const;

private:
    std::vector<Variable> m_variables;
    absl::flat_hash_map<std::string, VarId> m_byName;
};

using ProgramPtr = std::shared_ptr<const Program>;

std::string_view nameOf(OpRole role);
/// From an `op_role` attribute, whose flags mark the loss and so on: 257 is backward.
OpRole roleFromCode(std::int64_t code);

} // namespace shardscope
