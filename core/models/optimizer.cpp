#include "models/optimizer.h"

#include "ops/registry.h"
#include "parallel/paddle3/edit.h"

namespace shardscope::models {

using pir_plan::attributesOf;

OptimizerWriter::OptimizerWriter(Program& program, std::vector<Op>& startup, const ModelSpec& model)
    : m_program(program), m_startup(startup), m_model(model),
      m_learningRate(program.add(
          {.name = std::string(kLearningRate), .dtype = DType::Float32, .shape = Shape{1}, .persistable = true})) {}

VarId OptimizerWriter::addState(VarId like, std::string name) {
    const Variable& model = m_program.variable(like);
    const VarId id = m_program.add({.name = std::move(name),
                                    .dtype = sizeOf(model.dtype) == 2 ? DType::Float32 : model.dtype,
                                    .shape = model.shape,
                                    .persistable = true,
                                    .layout = model.layout});
    m_stateBytes += bytesOf(m_program.variable(id));
    return id;
}

/// Adam's step does not change with the gradients' scale if epsilon grows with it. The others scale the gradient.
std::vector<Op> OptimizerWriter::step(VarId own, VarId gradient, const std::string& name) {
    const Variable raw = m_program.variable(gradient);
    const std::string type = raw.kind == VarKind::SelectedRows ? "sgd" : m_model.optimizer;
    const double scale = lossScaleOf(m_model);
    const bool isAdam = type.starts_with("adam");
    std::vector<Op> ops;
    if (!isAdam && scale != 1) {
        const VarId unscaled = m_program.add({.name = raw.name + "@UNSCALED",
                                              .kind = raw.kind,
                                              .dtype = raw.dtype,
                                              .shape = raw.shape,
                                              .layout = raw.layout});
        ops.emplace_back(makeOp(Dialect::Desc, "scale", {{"x", {std::exchange(gradient, unscaled)}}},
                                {{"out", {unscaled}}}, attributesOf({{"scale", 1 / scale}})))
            .reason = "It undoes the scaling of the loss.";
    }
    const VarId master = sizeOf(m_program.variable(own).dtype) == 2 ? addState(own, name + ".master") : kNoVar;
    if (master != kNoVar)
        m_startup.push_back(makeOp(Dialect::Desc, "cast", {{"x", {own}}}, {{"out", {master}}},
                                   attributesOf({{"dtype", std::string("float32")}})));
    std::vector<PortVariables> inputs = {
        {"param", {own}}, {"grad", {gradient}}, {"master_param", {master}}, {"learning_rate", {m_learningRate}}};
    std::vector<PortVariables> outputs = {{"param_out", {own}}, {"master_param_out", {master}}};
    const auto state = [&](std::string_view port, std::string_view result, VarId like, double fill) {
        const VarId id = addState(like, fmt::format("{}.{}", name, port));
        m_startup.push_back(makeFill(m_program, id, fill));
        inputs.push_back({port, {id}});
        outputs.push_back({result, {id}});
    };
    Attributes attributes = attributesOf({{"multi_precision", master != kNoVar}});
    if (isAdam) {
        state("moment1", "moment1_out", own, 0);
        state("moment2", "moment2_out", own, 0);
        state("beta1_pow", "beta1_pow_out", m_learningRate, 0.9);
        state("beta2_pow", "beta2_pow_out", m_learningRate, 0.999);
        attributes.set("epsilon", 1e-8 * scale);
    }
    if (type == "adamw")
        attributes.set("with_decay", m_program.variable(own).shape->size() > 1);
    if (type == "momentum")
        state("velocity", "velocity_out", own, 0);
    ops.emplace_back(makeOp(Dialect::Desc, type, inputs, outputs, attributes)).reason =
        master != kNoVar ? "It updates a float32 master copy, and rounds that into the weight."
                         : "It updates the weight.";
    return ops;
}

} // namespace shardscope::models
