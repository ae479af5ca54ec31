#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"

#include <algorithm>

namespace shardscope::training {
namespace {

using pir_plan::attributesOf;

// The defaults of Paddle's Python optimizers.
constexpr double kMomentum = 0.9;
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;
constexpr double kEpsilon = 1e-8;
constexpr double kWeightDecay = 0.01;

class Update {
public:
    Update(Program& main, Program& startup, const Training& training)
        : m_main(main), m_startup(startup), m_training(training), m_dialect(dialectOf(main)) {}

    void run(std::vector<ParameterGradient> gradients) {
        if (m_dialect == Dialect::Desc)
            std::ranges::sort(gradients, {}, [&](const ParameterGradient& pair) { return nameOf(pair.parameter); });
        const bool precise = m_main.variable(gradients.front().parameter).dtype == DType::Float64;
        m_learningRate =
            addState("learning_rate_0", precise ? DType::Float64 : DType::Float32, {}, m_training.learningRate);
        if (m_training.clipNorm)
            clip(gradients, *m_training.clipNorm, m_dialect == Dialect::Desc);
        for (const ParameterGradient& pair : gradients)
            update(pair);
    }

    /// Every gradient is multiplied by limit / max(limit, norm), where the norm is that of all of them together.
    void clip(std::vector<ParameterGradient>& gradients, double limit, bool inPlace) {
        const std::string reason = fmt::format("It clips the gradients to a global norm of {}.", limit);
        // A sum of squares soon overflows 16 bits.
        const auto widened = [&](VarId id) {
            return sizeOf(m_main.variable(id).dtype) == 2 ? DType::Float32 : m_main.variable(id).dtype;
        };
        const DType dtype = widened(gradients.front().gradient);
        const auto scalar = [&](const std::string& name, DType type) {
            return m_main.add({.name = m_main.freshName(name), .dtype = type, .shape = Shape{1}});
        };
        const auto apply = [&](std::string_view name, const std::vector<PortVariables>& inputs, VarId result,
                               const Attributes& attributes = {}) {
            add(makeOp(m_dialect, name, inputs, {{"out", {result}}}, attributes), reason, "/gradient_clip/");
            return result;
        };
        const auto converted = [&](VarId id, DType to) {
            if (m_main.variable(id).dtype == to)
                return id;
            const VarId cast = addLike(m_main, id, nameOf(id) + "@CAST");
            m_main.variable(cast).dtype = to;
            return apply("cast", {{"x", {id}}}, cast, attributesOf({{"dtype", std::string(shardscope::nameOf(to))}}));
        };
        std::vector<VarId> squares;
        for (const ParameterGradient& pair : gradients) {
            const VarId square =
                scalar(fmt::format("squared_l2_norm_{}.tmp_0", squares.size()), widened(pair.gradient));
            squares.push_back(converted(
                apply("squared_l2_norm", {{"x", {converted(pair.gradient, widened(pair.gradient))}}}, square), dtype));
        }
        const VarId sum = apply("add_n", {{"inputs", squares}}, scalar("clip_square_sum", dtype));
        const VarId norm = apply("sqrt", {{"x", {sum}}}, scalar("clip_global_norm", dtype));
        const VarId most = scalar("clip_limit", dtype);
        add(full(most, {1}, dtype, limit), reason, "/gradient_clip/");
        const VarId larger = apply("maximum", {{"x", {norm}}, {"y", {most}}}, scalar("clip_divisor", dtype));
        const VarId factor = apply("divide", {{"x", {most}}, {"y", {larger}}}, scalar("clip_factor", dtype));
        for (ParameterGradient& pair : gradients) {
            const VarId by = converted(factor, m_main.variable(pair.gradient).dtype);
            const VarId clipped =
                inPlace ? pair.gradient : addLike(m_main, pair.gradient, nameOf(pair.gradient) + "@CLIPPED");
            pair.gradient = apply("multiply", {{"x", {pair.gradient}}, {"y", {by}}}, clipped);
        }
    }

private:
    std::string nameOf(VarId id) const { return m_main.variable(id).name; }

    Op& add(Op op, std::string reason, std::string_view scope) {
        setRole(op, OpRole::Optimize);
        op.reason = std::move(reason);
        if (m_dialect == Dialect::Desc)
            op.attributes.set("op_namescope", std::string(scope));
        return m_main.blocks[0].ops.emplace_back(std::move(op));
    }

    Op full(VarId result, const Shape& shape, DType dtype, double value) const {
        return makeOp(
            m_dialect, "full", {}, {{"out", {result}}},
            attributesOf({{"shape", shape}, {"value", value}, {"dtype", std::string(shardscope::nameOf(dtype))}}));
    }

    VarId addState(const std::string& name, DType dtype, const Shape& shape, double value) {
        const Variable state{
            .name = m_main.freshName(name), .dtype = dtype, .shape = shape, .persistable = true, .stopGradient = true};
        const std::string reason = "It is the optimizer's state.";
        if (m_dialect == Dialect::Pir)
            return pir_plan::addState(m_main, m_main.blocks[0].ops, m_startup, state, value, {}, reason);
        Op fill = full(m_startup.add(state), shape, dtype, value);
        setRole(fill, OpRole::Forward);
        fill.reason = reason;
        m_startup.blocks[0].ops.push_back(std::move(fill));
        return m_main.add(state);
    }

    void update(const ParameterGradient& pair) {
        const Variable parameter = m_main.variable(pair.parameter);
        const std::string& optimizer = m_training.optimizer;
        std::vector<PortVariables> inputs = {{"grad", {pair.gradient}}, {"learning_rate", {m_learningRate}}};
        std::vector<PortVariables> outputs;
        // In a ProgramDesc an op that works in place names its operand as its result; in PIR the result is new.
        const auto updates = [&](std::string_view in, std::string_view out, VarId id) {
            inputs.push_back({in, {id}});
            outputs.push_back({out, {m_dialect == Dialect::Desc ? id : addLike(m_main, id, nameOf(id) + "@NEW")}});
        };
        const auto state = [&](std::string_view name, const Shape& shape, double value) {
            return addState(fmt::format("{}_{}_0", parameter.name, name), parameter.dtype, shape, value);
        };
        updates("param", "param_out", pair.parameter);
        Attributes attributes;
        if (optimizer == "momentum") {
            updates("velocity", "velocity_out", state("velocity", *parameter.shape, 0));
            attributes.set("mu", kMomentum);
        } else if (optimizer != "sgd") {
            updates("moment1", "moment1_out", state("moment1", *parameter.shape, 0));
            updates("moment2", "moment2_out", state("moment2", *parameter.shape, 0));
            updates("beta1_pow", "beta1_pow_out", state("beta1_pow_acc", {1}, kBeta1));
            updates("beta2_pow", "beta2_pow_out", state("beta2_pow_acc", {1}, kBeta2));
            attributes = attributesOf({{"beta1", kBeta1}, {"beta2", kBeta2}, {"epsilon", kEpsilon}});
        }
        if (optimizer == "adamw") {
            attributes.set("coeff", kWeightDecay);
            attributes.set("with_decay", true);
        }
        Op& op = add(makeOp(m_dialect, optimizer, inputs, outputs, attributes),
                     fmt::format("It updates '{}'.", parameter.name), "/optimizer/");
        if (m_dialect == Dialect::Desc)
            op.attributes.set("op_role_var", std::vector<std::string>{parameter.name, nameOf(pair.gradient)});
    }

    Program& m_main;
    Program& m_startup;
    const Training& m_training;
    Dialect m_dialect;
    VarId m_learningRate = kNoVar;
};

} // namespace

void appendClip(Program& main, std::vector<ParameterGradient>& gradients, double limit) {
    Program noStartup;
    const Training nothing;
    Update(main, noStartup, nothing).clip(gradients, limit, false);
}

void appendUpdate(Program& main, Program& startup, std::vector<ParameterGradient> gradients, const Training& training) {
    Update(main, startup, training).run(std::move(gradients));
}

} // namespace shardscope::training
