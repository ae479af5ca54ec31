#include "models/unit_writer.h"

#include "ops/communication.h"
#include "ops/evaluate.h"
#include "parallel/paddle3/edit.h"
#include "sim/collectives.h"

namespace shardscope::models {

UnitWriter::UnitWriter(const ModelSpec& model, const ParallelLayout& layout, std::string name)
    : m_model(model), m_layout(layout), m_name(std::move(name)) {}

std::string UnitWriter::fullName(std::string_view name) const {
    return fmt::format("{}.{}{}{}", m_name, m_scope, m_scope.empty() ? "" : ".", name);
}

VarId UnitWriter::declare(std::string name, DType dtype, Shape shape, Placement data, Placement model) {
    return m_unit.program.add(
        {.name = std::move(name), .dtype = dtype, .shape = std::move(shape), .layout = Layout{{}, {data, model}}});
}

void UnitWriter::append(Op op) {
    op.attributes.set("struct_name", fmt::format("/{}/{}{}", m_name, m_scope, m_scope.empty() ? "" : "/"));
    m_unit.program.blocks[0].ops.push_back(std::move(op));
}

VarId UnitWriter::feed(std::string name, DType dtype, Shape shape) {
    const VarId id = declare(std::move(name), dtype, std::move(shape), Placement::shard(0), {});
    m_unit.program.variable(id).feed = true;
    return withoutGradient(id);
}

VarId UnitWriter::inputLike(const ForwardUnit& previous) {
    Variable input = previous.program.variable(previous.output);
    input.name = kInputMark;
    return m_unit.input = m_unit.program.add(std::move(input));
}

VarId UnitWriter::matrix(std::string_view name, Shape whole, int splitAxis, int hiddenAxis, double deviation) {
    const Placement overModel = splitAxis < 0 ? Placement() : Placement::shard(splitAxis);
    if (splitAxis >= 0)
        whole[splitAxis] /= m_layout.mp;
    Weight weight{.zeroAxis = m_layout.zero > 0 && m_layout.dp > 1 ? hiddenAxis : -1, .deviation = deviation};
    const bool cut = weight.zeroAxis >= 0 && m_layout.zero == 3;
    weight.stored = weight.used = declare(fullName(name) + (cut ? "@FULL" : ""), m_model.dtype, whole, {}, overModel);
    if (cut) {
        whole[hiddenAxis] /= m_layout.dp;
        weight.stored = declare(fullName(name), m_model.dtype, whole, Placement::shard(hiddenAxis), overModel);
    }
    return m_unit.weights.emplace_back(weight).used;
}

VarId UnitWriter::vector(std::string_view name, std::int64_t length, bool split, double fill) {
    const VarId id = matrix(name, {length}, split ? 0 : -1, -1, 0);
    m_unit.weights.back().fill = fill;
    return id;
}

VarId UnitWriter::table(std::string_view name, Shape whole, double deviation) {
    whole[0] /= m_layout.dp;
    const VarId id = declare(fullName(name), DType::Float32, std::move(whole), Placement::shard(0), {});
    m_unit.weights.push_back({.stored = id, .used = id, .deviation = deviation, .sparse = true});
    return id;
}

VarId UnitWriter::apply(std::string_view name, std::string_view type, const std::vector<PortVariables>& inputs,
                        Settings settings, const std::vector<std::string_view>& results) {
    Program& program = m_unit.program;
    const std::optional<Layout> layout =
        inputs.empty() ? Layout{{}, {{}, {}}} : program.variable(inputs[0].variables[0]).layout;
    std::vector<PortVariables> outputs;
    for (const std::string_view port : results) {
        const std::string stem = outputs.empty() ? fullName(name) : fmt::format("{}.{}", fullName(name), port);
        if (outputs.empty() || outputs.back().port != port)
            outputs.push_back({port, {}});
        outputs.back().variables.push_back(program.add({.name = program.freshName(stem), .layout = layout}));
    }
    Attributes attributes;
    for (const Attribute& setting : settings)
        attributes.append(setting);
    Op op = makeOp(Dialect::Desc, type, inputs, outputs, attributes);

    std::vector<Value> operands;
    for (const VarId id : op.allInputs())
        operands.emplace_back(Tensor::shapeOnly(program.variable(id).dtype, shapeOf(id)));
    const Result<Evaluation> evaluation = evaluate(program, op, operands, {.values = false});
    if (!evaluation && !m_error)
        m_error = Error{fmt::format("{} cannot be made: {}", fullName(name), evaluation.error().message)};
    const std::vector<VarId> made = op.allOutputs();
    for (std::size_t i = 0; i < made.size(); ++i) {
        const Tensor tensor = evaluation ? evaluation->outputs[i].tensor() : Tensor::shapeOnly(m_model.dtype, {1});
        Variable& variable = program.variable(made[i]);
        variable.dtype = tensor.dtype();
        variable.shape = tensor.shape();
        // A norm's statistics are flat, and so are no box of one device's.
        if (made[i] != outputs[0].variables[0] && tensor.shape().size() <= 1)
            variable.layout.reset();
    }
    append(std::move(op));
    return outputs[0].variables[0];
}

VarId UnitWriter::call(std::string_view name, std::string_view type, Ring ring, VarId x, int axis, std::string reason) {
    Variable result = m_unit.program.variable(x);
    result.name = fullName(name);
    result.feed = false;
    const VarId id = m_unit.program.add(std::move(result));
    Op op = makeCall(type, ring, x, id);
    if (const auto comm = communicationOf(op)) {
        op.attributes.set("axis", std::int64_t{axis});
        const Tensor input = Tensor::shapeOnly(m_model.dtype, shapeOf(x));
        const int members = ring == kModelRing ? m_layout.mp : m_layout.dp;
        m_unit.program.variable(id).shape = collectiveShape(comm->kind, input, members, axis).value_or(input).shape();
        place(id, ring, comm->kind == CommKind::ReduceScatter ? Placement::shard(axis) : Placement());
    } else {
        op.attributes.set("use_model_parallel", true);
    }
    op.reason = std::move(reason);
    append(std::move(op));
    return id;
}

VarId UnitWriter::place(VarId id, Ring ring, Placement placement) {
    m_unit.program.variable(id).layout->placements[ring == kModelRing ? 1 : 0] = placement;
    return id;
}

VarId UnitWriter::withoutGradient(VarId id) {
    m_unit.program.variable(id).stopGradient = true;
    return id;
}

Result<ForwardUnit> UnitWriter::finishWithLoss(VarId losses) {
    if (sizeOf(m_model.dtype) == 2)
        losses = apply("losses.float32", "cast", {{"x", {losses}}}, {{"dtype", std::string("float32")}});
    const VarId loss =
        place(apply("mean", "mean_all", {{"x", {losses}}}), kDataRing, Placement::partial(ReduceOp::Avg));
    ForwardUnit unit = SS_TRY(finish(loss));
    unit.program.rename(loss, "loss");
    return unit;
}

Result<ForwardUnit> UnitWriter::finish(VarId output) {
    if (m_error)
        return Failure(*m_error);
    m_unit.program.rename(output, m_name + ".out");
    m_unit.output = output;
    return std::move(m_unit);
}

Result<ForwardUnits> writeForward(const ModelSpec& model, const ParallelLayout& layout) {
    return model.type == ModelType::Dlrm ? writeRecommender(model, layout) : writeTransformer(model, layout);
}

Op makeInitializer(const Program& program, const Weight& weight) {
    const Variable& stored = program.variable(weight.stored);
    if (weight.deviation == 0)
        return makeFill(program, weight.stored, weight.fill);
    return makeOp(
        Dialect::Desc, "gaussian", {}, {{"out", {weight.stored}}},
        pir_plan::attributesOf(
            {{"shape", *stored.shape}, {"std", weight.deviation}, {"dtype", std::string(nameOf(stored.dtype))}}));
}

} // namespace shardscope::models
