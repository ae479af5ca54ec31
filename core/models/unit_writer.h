#pragma once

#include "models/unit.h"
#include "ops/registry.h"

namespace shardscope::models {

struct Weight {
    /// The parameter, and what the forward pass reads: under ZeRO 3, a copy that was put together.
    VarId stored = kNoVar;
    VarId used = kNoVar;
    /// The axis that ZeRO cuts, or -1 for a weight that every rank of dp updates whole.
    int zeroAxis = -1;
    /// It starts as normal draws of this deviation, or else filled with `fill`.
    double deviation = 0;
    double fill = 0;
    /// A table that is split over dp, with a gradient of only the rows that were read.
    bool sparse = false;
};

/// A unit's forward pass. The program's ops are those of `Piece::Forward`.
struct ForwardUnit {
    Program program;
    std::vector<Weight> weights;
    VarId input = kNoVar;
    VarId output = kNoVar;
};

/// Writes one rank's forward ops. Each result gets its shape from the op's rule, and the placements of the op's first
/// operand unless it is given others.
class UnitWriter {
public:
    using Settings = std::initializer_list<Attribute>;

    UnitWriter(const ModelSpec& model, const ParallelLayout& layout, std::string name);

    const ModelSpec& model() const { return m_model; }
    const ParallelLayout& layout() const { return m_layout; }
    const Shape& shapeOf(VarId id) const { return *m_unit.program.variable(id).shape; }
    /// Names what follows, within the unit: "attention".
    void enter(std::string scope) { m_scope = std::move(scope); }

    /// Shapes are one rank's, and the batch is split over dp.
    VarId feed(std::string name, DType dtype, Shape shape);
    VarId inputLike(const ForwardUnit& previous);
    /// `whole` is cut along `splitAxis` over mp, unless that is -1. ZeRO may cut it along `hiddenAxis`.
    VarId matrix(std::string_view name, Shape whole, int splitAxis, int hiddenAxis, double deviation);
    VarId vector(std::string_view name, std::int64_t length, bool split, double fill);
    /// Its rows are split over dp.
    VarId table(std::string_view name, Shape whole, double deviation);

    /// Gives the first of `results`; the others are named after it.
    VarId apply(std::string_view name, std::string_view type, const std::vector<PortVariables>& inputs,
                Settings settings = {}, const std::vector<std::string_view>& results = {"out"});
    /// The results of the op that was written last.
    std::vector<VarId> lastResults() const { return m_unit.program.blocks[0].ops.back().allOutputs(); }
    VarId call(std::string_view name, std::string_view type, Ring ring, VarId x, int axis, std::string reason);
    /// Says how a result lies on the axis of a ring.
    VarId place(VarId id, Ring ring, Placement placement);
    VarId withoutGradient(VarId id);

    /// Ends the head with the mean of `losses`.
    Result<ForwardUnit> finishWithLoss(VarId losses);
    Result<ForwardUnit> finish(VarId output);

private:
    std::string fullName(std::string_view name) const;
    VarId declare(std::string name, DType dtype, Shape shape, Placement data, Placement model);
    void append(Op op);

    const ModelSpec& m_model;
    const ParallelLayout& m_layout;
    std::string m_name;
    std::string m_scope;
    ForwardUnit m_unit;
    std::optional<Error> m_error;
};

using ForwardUnits = std::array<ForwardUnit, 3>;
Result<ForwardUnits> writeForward(const ModelSpec& model, const ParallelLayout& layout);
/// The startup op that gives a weight its first value.
Op makeInitializer(const Program& program, const Weight& weight);

Result<ForwardUnits> writeTransformer(const ModelSpec& model, const ParallelLayout& layout);
Result<ForwardUnits> writeRecommender(const ModelSpec& model, const ParallelLayout& layout);

} // namespace shardscope::models
