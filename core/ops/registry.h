#pragma once

// Reading and building ops without regard to their dialect. Ops, ports and attributes all go by PIR's names here:
// `inputOf(op, "weight")` is slot W of a `lookup_table_v2` and operand 1 of a `pd_op.embedding`.

#include "ir/program.h"

#include <functional>

namespace shardscope {

/// An operand or a result of a kind of op.
struct Port {
    std::string name;
    /// ProgramDesc's names for it; the first is the one to write.
    std::vector<std::string> descSlots;
    bool optional = false;
    /// Holds several tensors: in one slot, or in PIR as one list made by `builtin.combine`.
    bool list = false;
    /// An axis, a shape or a scalar. PIR passes it as an operand; ProgramDesc and sketches may give it instead as the
    /// attribute of the same canonical name.
    bool setting = false;
    /// The op never reads its elements.
    bool shapeOnly = false;
    /// It has no position in PIR, as `XShape` has none. These come last.
    bool descOnly = false;
    /// For a result, the operand whose storage it is; else -1.
    int aliasOf = -1;
    /// With `aliasOf`: the op writes through it, and it is not just a view.
    bool writes = false;
};

struct AttributeSchema {
    std::string name;
    /// ProgramDesc's names for it; the first is the one to write.
    std::vector<std::string> descNames;
    /// Paddle's default; `std::monostate` if there is none.
    AttributeValue fallback;
};

/// How the elements of an op's results follow from its operands'. A gradient has its forward op's pattern.
enum class OpPattern : std::uint8_t {
    Other,
    /// Each element comes from the same position of operands of one shape: `relu`, `scale`, `cast`, `add_n`.
    Elementwise,
    /// The same after broadcasting `x` and `y`: `add`, `less_than`.
    Broadcast,
    /// Folds the axes of `axis`, or all of them: `sum`, `mean`, `max`.
    Reduction,
    /// The same elements in the same order under another shape: `reshape`, `squeeze`, `flatten`.
    Reshape,
    /// Makes a tensor from settings alone: `full`, `uniform`.
    Source,
    /// Updates `param` and its state, element by element, from `grad`.
    Optimizer,
};

/// A kind of op. Schemas live as long as the process.
struct OpSchema {
    /// PIR's name without dialect or in-place "_". An op that PIR lacks has a name that no PIR op has:
    /// ProgramDesc's `matmul` is "legacy_matmul", and its `mean` is "mean_all".
    std::string name;
    /// "pd_op.matmul", "pd_op.adam_", "builtin.combine".
    std::string pirType;
    /// The first is the one to write. Empty if ProgramDesc has no such op.
    std::vector<std::string> descTypes;
    /// In PIR's order. A gradient's are named after its forward op's: "x", "out", "out_grad" and "x_grad".
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    std::vector<AttributeSchema> attributes;
    OpPattern pattern = OpPattern::Other;
    /// The op called `name` + "_grad", and for that one the way back; else null.
    const OpSchema* gradient = nullptr;
    const OpSchema* forward = nullptr;

    /// An index into `inputs` or `outputs`, or -1.
    int inputIndex(std::string_view port) const;
    int outputIndex(std::string_view port) const;
};

/// Null for communication, control flow and ops that are not known.
const OpSchema* schemaOf(const Op& op);
const OpSchema* schemaNamed(std::string_view canonicalName);
/// Sorted by name.
std::vector<const OpSchema*> allSchemas();

/// The index in `op.inputs` or `op.outputs` of a port; -1 if the op has no such slot.
int inputSlotOf(const Op& op, std::string_view port);
int outputSlotOf(const Op& op, std::string_view port);
/// The port of `op.inputs[slot]` or `op.outputs[slot]`; null if it is not known.
const Port* inputPortOf(const Op& op, int slot);
const Port* outputPortOf(const Op& op, int slot);
/// The variables of a port; empty if it is absent.
std::span<const VarId> inputsOf(const Op& op, std::string_view port);
std::span<const VarId> outputsOf(const Op& op, std::string_view port);
/// The first of them, or `kNoVar`.
VarId inputOf(const Op& op, std::string_view port);
VarId outputOf(const Op& op, std::string_view port);

/// Whether the op changes a part of an output that it does not list as an input, as `write_to_array` does. `evaluate`
/// then takes that output's present value after the inputs.
bool updatesItsOutput(const Op& op);

/// The op that writes a variable, or null.
using ProducerLookup = std::function<const Op*(VarId)>;

/// The op's attributes under canonical names, with Paddle's defaults for those that are absent. Attributes that the
/// schema does not list keep their names. A reduction over all axes has an empty `axis`.
///
/// A setting that is passed as an operand is included if `producerOf` traces it to `full`, `full_int_array` or a
/// `builtin.combine` of them, and else is absent.
Attributes canonicalAttributes(const Op& op, const ProducerLookup& producerOf = {});
/// Sets an attribute by its canonical name. For a setting, it also drops the operand that would override it.
void setCanonicalAttribute(Op& op, std::string_view name, AttributeValue value);

struct PortVariables {
    std::string_view port;
    std::vector<VarId> variables;
};

/// Builds an op in either dialect from canonical names; `name` must be in the registry. A `dtype` may be given by name
/// ("float32"). Settings are written as attributes, as in a sketch, unless they are among `inputs`. In ProgramDesc,
/// absent attributes are filled in with their defaults; an op that it lacks is built in PIR's dialect.
Op makeOp(Dialect dialect, std::string_view name, const std::vector<PortVariables>& inputs,
          const std::vector<PortVariables>& outputs, const Attributes& attributes = {});

/// Whether a gradient can flow back to this variable of `op.allInputs()`: not to ids, labels or settings.
bool passesGradient(const Op& op, int inputIndex);

/// The backward ops of `forward`, in its dialect: its `_grad` op, or what Paddle uses instead (a `scale` for a `scale`,
/// a `concat` for a `split`). `outputGradients` has an entry for each of `allOutputs()` and `inputGradients` for each
/// of `allInputs()`, with `kNoVar` where there is none or none is wanted. Fails if the op has no gradient here.
Result<std::vector<Op>> makeGradientOps(const Program& program, const Op& forward,
                                        std::span<const VarId> outputGradients, std::span<const VarId> inputGradients);

} // namespace shardscope
