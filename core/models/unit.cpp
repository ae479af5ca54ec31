// From a unit's forward pass to all of its pieces: backward, recompute, ZeRO (Rajbhandari et al., 2020) and the update.

#include "models/optimizer.h"
#include "models/unit_writer.h"
#include "ops/communication.h"
#include "ops/evaluate.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"
#include "sim/executable.h"

#include <algorithm>

namespace shardscope::models {
namespace {

using pir_plan::attributesOf;

constexpr std::string_view kGradientSuffix = "@GRAD";

bool readsValueOf(const Op& op, VarId id) {
    return std::ranges::count(op.allInputs(), id) > std::ranges::count(shapeOnlyInputsOf(op), id);
}

class UnitTrainer {
public:
    UnitTrainer(ForwardUnit forward, const ModelSpec& model, const ParallelLayout& layout)
        : m_model(model), m_layout(layout), m_accumulates(microBatchesOf(model, layout) > 1),
          m_weights(std::move(forward.weights)), m_unit{.program = std::move(forward.program),
                                                        .input = forward.input,
                                                        .output = forward.output},
          m_optimizer(m_unit.program, m_unit.startup, model) {}

    Result<Unit> run(bool isLayer, bool isHead) {
        SS_TRY(differentiate(isHead));
        placeGradients();
        regatherSequences();
        if (isLayer && m_model.recompute)
            recompute();
        for (const Weight& weight : m_weights)
            train(weight);
        m_unit.state.optimizer = m_optimizer.stateBytes();

        std::vector<Op>& ops = m_unit.program.blocks[0].ops;
        for (std::size_t index = 0; index < kPieces; ++index) {
            // With the attribute in place, a stage's copies need no room to grow.
            for (Op& op : m_pieces[index])
                training::setRole(op, op.role);
            std::ranges::move(m_pieces[index], std::back_inserter(ops));
            m_unit.starts[index + 1] = ops.size();
        }
        return std::move(m_unit);
    }

private:
    Variable& variable(VarId id) { return m_unit.program.variable(id); }
    std::vector<Op>& piece(Piece which) { return m_pieces[static_cast<std::size_t>(which)]; }

    /// The unit's input stands in as a parameter, and its output as the loss, whose gradient the next unit gives.
    Result<void> differentiate(bool isHead) {
        const auto markLeaves = [&](bool marked) {
            for (const Weight& weight : m_weights)
                variable(weight.used).parameter = marked;
            if (m_unit.input != kNoVar)
                variable(m_unit.input).parameter = marked;
        };
        std::vector<Op> forward = m_unit.program.blocks[0].ops;
        markLeaves(true);
        SS_TRY(training::appendBackward(m_unit.program, m_unit.output, {}));
        markLeaves(false);
        std::vector<Op> all = std::exchange(m_unit.program.blocks[0].ops, {});
        const auto seed = all.begin() + std::ssize(forward);
        const double samples = static_cast<double>(m_layout.dp) * microBatchesOf(m_model, m_layout);
        setCanonicalAttribute(*seed, "value", lossScaleOf(m_model) / samples);
        seed->reason = "Gradients are summed over dp and micro-batches, so each loss counts for its share of the mean.";
        if (lossScaleOf(m_model) != 1)
            seed->reason += fmt::format(" It is scaled by {}, which the update undoes.", lossScaleOf(m_model));
        std::move(seed + (isHead ? 0 : 1), all.end(), std::back_inserter(piece(Piece::Backward)));
        piece(Piece::Forward) = std::move(forward);
        return {};
    }

    /// A gradient lies as its tensor does, but that of a sum's term is whole, and that of a shared operand is a term.
    void placeGradients() {
        for (VarId id = 0; id < std::ssize(m_unit.program.variables()); ++id) {
            const std::size_t suffix = variable(id).name.find(kGradientSuffix);
            if (suffix == std::string::npos)
                continue;
            const VarId of = m_unit.program.find(std::string_view(variable(id).name).substr(0, suffix));
            std::vector<Placement>& placements = (variable(id).layout = variable(of).layout)->placements;
            for (Placement& placement : placements)
                placement = placement.isPartial() ? Placement() : placement;
            const auto weight = std::ranges::find(m_weights, of, &Weight::used);
            const bool dense = weight != m_weights.end() && !weight->sparse;
            if (dense)
                placements[0] = Placement::partial();
            if ((dense && m_layout.sequenceParallel && placements[1].isReplicate()) || entersBlock(of))
                placements[1] = Placement::partial();
        }
    }

    bool entersBlock(VarId id) {
        return std::ranges::any_of(piece(Piece::Forward), [&](const Op& op) {
            return (op.type == "c_identity" || op.type == "c_allgather") && op.outputs[0].variables[0] == id;
        });
    }

    void regatherSequences() {
        std::vector<Op>& backward = piece(Piece::Backward);
        for (const Op& op : piece(Piece::Forward)) {
            if (op.type != "c_allgather" || op.attributes.integer("ring_id") != kModelRing)
                continue;
            const VarId whole = op.outputs[0].variables[0];
            const auto reader = std::ranges::find_if(backward, [&](const Op& o) { return readsValueOf(o, whole); });
            if (reader != backward.end())
                backward.insert(reader, op)->reason = "Only the rank's own part of the sequence was kept.";
        }
    }

    /// The copies write the same variables, so nothing keeps the first results alive, and dropout draws the same masks.
    void recompute() {
        std::vector<Op> again = piece(Piece::Forward);
        for (Op& op : again) {
            op.reason = "Only the layer's input was kept, so the layer runs again.";
            const std::string scope = *op.attributes.string("struct_name");
            const std::size_t inner = scope.find('/', 1);
            op.attributes.set("struct_name", scope.substr(0, inner) + "/recompute" + scope.substr(inner));
        }
        piece(Piece::Backward).insert(piece(Piece::Backward).begin(), again.begin(), again.end());
    }

    /// The op goes into the group of its unit in the graph.
    Op& add(std::vector<Op>& ops, Op op, std::string reason) {
        const std::string scope = *piece(Piece::Forward).front().attributes.string("struct_name");
        op.attributes.set("struct_name", scope.substr(0, scope.find('/', 1) + 1));
        op.reason = std::move(reason);
        return ops.emplace_back(std::move(op));
    }

    Op callAlong(std::string_view type, int axis, VarId input, VarId output) const {
        Op op = makeCall(type, kDataRing, input, output, m_layout.overlap);
        op.attributes.set("axis", std::int64_t{axis});
        return op;
    }

    VarId addLike(VarId model, std::string name) {
        const Variable& like = variable(model);
        return m_unit.program.add(
            {.name = std::move(name), .dtype = like.dtype, .shape = like.shape, .layout = like.layout});
    }

    VarId addShard(VarId whole, int axis) {
        const VarId shard = addLike(whole, variable(whole).name + "@SHARD");
        (*variable(shard).shape)[axis] /= m_layout.dp;
        variable(shard).layout->placements[0] = Placement::shard(axis);
        return shard;
    }

    /// Makes a variable outlive the step.
    VarId keep(VarId id, Bytes& kind, std::optional<double> fill) {
        variable(id).persistable = true;
        kind += bytesOf(variable(id));
        if (fill)
            m_unit.startup.push_back(makeFill(m_unit.program, id, *fill));
        return id;
    }

    void train(const Weight& weight) {
        const Variable stored = variable(keep(weight.stored, m_unit.state.weights, std::nullopt));
        variable(weight.stored).parameter = true;
        m_unit.parameters += elementCount(*stored.shape) * (stored.layout->placements[0].isShard() ? m_layout.dp : 1) *
                             (stored.layout->placements[1].isShard() ? m_layout.mp : 1);
        m_unit.startup.push_back(makeInitializer(m_unit.program, weight));
        if (weight.used != weight.stored) {
            Op& gather =
                add(piece(Piece::Gather), callAlong("c_allgather", weight.zeroAxis, weight.stored, weight.used),
                    "Under ZeRO 3 a rank keeps only its part of a weight between uses.");
            // It runs a layer ahead, and so is a group of its own.
            gather.attributes.set("struct_name", "/gather " + gather.attributes.string("struct_name")->substr(1));
            if (std::ranges::any_of(piece(Piece::Backward),
                                    [&](const Op& op) { return readsValueOf(op, weight.used); }))
                piece(Piece::Regather).push_back(gather);
        }
        const VarId gradient = m_unit.program.find(variable(weight.used).name + std::string(kGradientSuffix));
        if (weight.sparse) {
            variable(gradient).kind = VarKind::SelectedRows;
            variable(gradient).layout.reset();
            return optimize(weight.stored, gradient, stored.name);
        }
        const VarId merged =
            weight.zeroAxis >= 0 && m_layout.zero >= 2 ? mergeShards(weight, gradient) : merge(gradient);
        update(weight, weight.zeroAxis >= 0 && m_layout.zero == 1 ? scatterOnce(weight, merged) : merged);
        if (weight.zeroAxis < 0) {
            variable(merged).layout->placements[0] = {};
            m_unit.bucketed.push_back(merged);
            m_unit.bucketedBytes += bytesOf(variable(merged));
        } else if (m_accumulates) {
            add(piece(Piece::Update), makeFill(m_unit.program, merged, 0), "The next step's sum starts from zero.");
        }
    }

    Op accumulation(VarId merged, VarId term) {
        return makeOp(Dialect::Desc, "add", {{"x", {merged}}, {"y", {term}}}, {{"out", {merged}}});
    }

    /// The sum over micro-batches. A gradient is added as soon as it is made, so that its memory goes.
    VarId merge(VarId gradient) {
        if (!m_accumulates)
            return keep(gradient, m_unit.state.gradients, 0);
        const VarId merged = keep(addLike(gradient, variable(gradient).name + "@MERGE"), m_unit.state.gradients, 0);
        std::vector<Op>& backward = piece(Piece::Backward);
        const auto writer = std::ranges::find_if(
            backward, [&](const Op& op) { return std::ranges::count(op.allOutputs(), gradient) > 0; });
        Op sum = pir_plan::serving(*writer, accumulation(merged, gradient), "It adds up the micro-batches' gradients.");
        backward.insert(writer + 1, std::move(sum));
        return merged;
    }

    VarId mergeShards(const Weight& weight, VarId gradient) {
        const VarId shard = addShard(gradient, weight.zeroAxis);
        add(piece(Piece::Scatter), callAlong("c_reducescatter", weight.zeroAxis, gradient, shard),
            "From ZeRO 2 on, a rank keeps only its part of each gradient.");
        if (!m_accumulates)
            return keep(shard, m_unit.state.gradients, 0);
        const VarId merged = keep(addLike(shard, variable(shard).name + "@MERGE"), m_unit.state.gradients, 0);
        add(piece(Piece::Accumulate), accumulation(merged, shard), "It adds up the micro-batches' gradients.");
        return merged;
    }

    VarId scatterOnce(const Weight& weight, VarId merged) {
        const VarId shard = addShard(merged, weight.zeroAxis);
        add(piece(m_layout.overlap ? Piece::Scatter : Piece::Update),
            callAlong("c_reducescatter", weight.zeroAxis, merged, shard),
            "Under ZeRO 1 a rank updates only its part of a weight, and needs only that part of the sum.")
            .attributes.set(kLastMicroBatchAttribute, true);
        return shard;
    }

    void update(const Weight& weight, VarId gradient) {
        std::vector<Op>& ops = piece(Piece::Update);
        if (Placement& overModel = variable(gradient).layout->placements[1]; overModel.isPartial() && m_layout.mp > 1) {
            overModel = {};
            add(ops, makeCall("c_allreduce_sum", kModelRing, gradient, gradient),
                "Each rank of mp used this weight on its own part of the sequence.");
        }
        const std::string name = variable(weight.stored).name;
        const bool cuts = weight.zeroAxis >= 0 && weight.used == weight.stored;
        const bool mixed = sizeOf(m_model.dtype) == 2;
        const VarId own = cuts ? addShard(weight.stored, weight.zeroAxis) : weight.stored;
        if (cuts) {
            const Op take = add(
                ops,
                makeOp(Dialect::Desc, "take_shard", {{"x", {weight.stored}}}, {{"out", {own}}},
                       attributesOf({{"axis", std::int64_t{weight.zeroAxis}}, {"parts", std::int64_t{m_layout.dp}}})),
                "Under ZeRO a rank updates only its part of a weight.");
            if (mixed)
                m_unit.startup.push_back(take);
        }
        optimize(own, gradient, name);
        if (cuts)
            add(ops, callAlong("c_allgather", weight.zeroAxis, own, weight.stored), "Every rank needs the new weight.");
    }

    void optimize(VarId own, VarId gradient, const std::string& name) {
        for (const Op& op : m_optimizer.step(own, gradient, name))
            add(piece(Piece::Update), op, op.reason);
    }

    const ModelSpec& m_model;
    const ParallelLayout& m_layout;
    bool m_accumulates;
    std::vector<Weight> m_weights;
    Unit m_unit;
    std::array<std::vector<Op>, kPieces> m_pieces;
    OptimizerWriter m_optimizer;
};

} // namespace

Result<Units> makeUnits(const ModelSpec& model, const ParallelLayout& layout) {
    const ModelSpec padded = paddedFor(model, layout);
    ForwardUnits forward = SS_TRY(writeForward(padded, layout));
    Units units;
    for (std::size_t i = 0; i < units.size(); ++i)
        units[i] = SS_TRY(UnitTrainer(std::move(forward[i]), padded, layout).run(i == 1, i == 2));
    return units;
}

std::string numbered(std::string text, int unit) {
    const std::size_t at = text.find(kLayerMark);
    return at == std::string::npos ? text : text.replace(at, kLayerMark.size(), std::to_string(unit - 1));
}

Op copyOfUnitOp(Op op, int unit, const std::function<VarId(VarId)>& variableFor) {
    for (std::vector<Slot>* side : {&op.inputs, &op.outputs})
        for (Slot& slot : *side)
            std::ranges::transform(slot.variables, slot.variables.begin(), std::cref(variableFor));
    if (auto scope = op.attributes.string("struct_name"))
        op.attributes.set("struct_name", numbered(std::move(*scope), unit));
    return op;
}

double lossScaleOf(const ModelSpec& model) {
    return model.dtype == DType::Float16 ? 1024 : 1;
}

Bytes bytesOf(const Variable& variable) {
    return elementCount(*variable.shape) * sizeOf(variable.dtype);
}

Op makeCall(std::string_view type, int ring, VarId input, VarId output, bool onSideStream) {
    Op op{.type = std::string(type),
          .attributes = attributesOf({{"ring_id", std::int64_t{ring}}, {"use_calc_stream", !onSideStream}})};
    if (input != kNoVar)
        op.inputs = {{"X", {input}}};
    if (output != kNoVar)
        op.outputs = {{"Out", {output}}};
    return op;
}

Op makeFill(const Program& program, VarId variable, double value) {
    const Variable& filled = program.variable(variable);
    return makeOp(
        Dialect::Desc, "full", {}, {{"out", {variable}}},
        attributesOf({{"shape", *filled.shape}, {"value", value}, {"dtype", std::string(nameOf(filled.dtype))}}));
}

void appendBarrier(Program& startup, int ring) {
    const VarId ready = startup.add({.name = "ready", .dtype = DType::Int32, .shape = Shape{1}});
    startup.blocks[0].ops.push_back(makeFill(startup, ready, 1));
    startup.blocks[0].ops.emplace_back(makeCall("barrier", ring, ready, ready)).reason =
        "All stages start the first step together.";
}

} // namespace shardscope::models
