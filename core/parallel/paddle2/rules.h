#pragma once

// How Paddle 2.6.2 lets splits pass through an op, and whether the result is one that the op can compute with.

#include "parallel/paddle2/labels.h"

namespace shardscope::paddle2 {

/// An op's view of each operand, in the order of `Op::allInputs()` and `Op::allOutputs()`.
struct Views {
    std::vector<DimsMapping> inputs;
    std::vector<DimsMapping> outputs;

    bool operator==(const Views&) const = default;
};

/// Axis by axis, -1 yields to a mesh axis. Nothing if two mesh axes meet; a mesh axis may come out twice.
std::optional<DimsMapping> mergeMappings(const DimsMapping& a, const DimsMapping& b);
/// Whether each entry is -1 or an axis of the mesh, and no axis comes twice.
bool fitsMesh(const DimsMapping& mapping, const ProcessMesh& mesh);

/// Whether Paddle has only its default for this op, which keeps no split but that of axis 0.
bool hasOnlyDefaultRule(const Op& op);

class OpRule {
public:
    enum class Outcome : std::uint8_t {
        Applied,
        /// The op keeps the views that it had before.
        Rejected,
        /// Paddle raises: one axis is wanted on two mesh axes, or an embedding cannot be split that way.
        Fatal,
    };

    /// Both must outlive the rule.
    OpRule(const Program& program, const Op& op);

    /// Spreads the splits that `views` hold to the op's other operands.
    Outcome apply(Views& views, const ProcessMesh& mesh) const;

    /// The views nearest to `views` with which the op computes its true result, in equal pieces. For an op whose
    /// arithmetic we do not know, those are the unsplit ones.
    Views soundViews(const Views& views, const ProcessMesh& mesh) const;
    bool isUnderstood() const { return m_labels.has_value(); }

private:
    /// By label: the mesh axis that splits it, or -1.
    using Splits = std::vector<int>;

    Outcome infer(Views& views, const ProcessMesh& mesh) const;
    bool mergeByLabel(Views& views) const;
    bool mergeRightAligned(Views& views) const;
    bool mergeBatchAxis(Views& views) const;
    bool divides(int label, std::int64_t parts) const;
    bool splitsRowsAndColumns(const Views& views) const;

    const Program& m_program;
    const Op& m_op;
    std::vector<VarId> m_inputs;
    std::vector<VarId> m_outputs;
    std::optional<OpLabels> m_labels;
    int m_labelCount = 0;
};

} // namespace shardscope::paddle2
