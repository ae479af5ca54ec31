#include "tests/support/desc_model.h"

#include "parallel/paddle2/op_builder.h"

#include <algorithm>

namespace shardscope::test {

using paddle2::OpBuilder;

VarId DescModel::declare(const std::string& name, Shape shape) {
    return main.add({.name = name, .dtype = DType::Float32, .shape = std::move(shape)}, block);
}

std::string DescModel::feed(const std::string& name, Shape shape) {
    Variable& variable = main.variable(declare(name, std::move(shape)));
    variable.feed = variable.stopGradient = true;
    return name;
}

std::string DescModel::parameter(const std::string& name, Shape shape) {
    Variable& variable = main.variable(declare(name, shape));
    variable.parameter = variable.persistable = true;
    OpBuilder draw("uniform_random", OpRole::Forward, {}, "");
    draw.output("Out", {startup.add(variable)}).int64s("shape", std::move(shape)).real("min", -0.5).real("max", 0.5);
    startup.blocks[0].ops.push_back(draw.int32("dtype", descCodeOf(DType::Float32)).take());
    return name;
}

std::string DescModel::op(const std::string& type, const Slots& inputs, Shape shape, std::vector<Attribute> attributes,
                          std::string out) {
    if (out.empty())
        out = main.freshName(type);
    OpBuilder builder(type, OpRole::Forward, {}, "");
    for (const auto& [slot, name] : inputs)
        builder.input(slot, {main.find(name)});
    Op made = builder.output("Out", {declare(out, std::move(shape))}).take();
    for (Attribute& attribute : attributes)
        made.attributes.append(std::move(attribute));
    main.blocks[block].ops.push_back(std::move(made));
    return out;
}

std::string DescModel::linear(const std::string& x, const std::string& name, std::int64_t width) {
    Shape shape = shapeOf(x);
    const std::string weight = parameter(name + ".w", {std::exchange(shape.back(), width), width});
    const std::string bias = parameter(name + ".b", {width});
    return op("elementwise_add", {{"X", op("matmul_v2", {{"X", x}, {"Y", weight}}, shape)}, {"Y", bias}}, shape, {},
              name);
}

std::string DescModel::loss(const std::string& x, const std::string& reduction) {
    return op(reduction, {{"X", x}}, {}, {{"dim", Shape()}, {"reduce_all", true}}, "loss");
}

VarId DescModel::gradientOf(VarId id, std::map<VarId, std::vector<VarId>>& parts) {
    std::vector<VarId>& terms = parts[id];
    const Variable primal = main.variable(id);
    if (terms.size() > 1) {
        const VarId total = declare(primal.name + "@GRAD", *primal.shape);
        main.blocks[0].ops.push_back(
            OpBuilder("sum", OpRole::Backward, {}, "").input("X", terms).output("Out", {total}).take());
        terms = {total};
    }
    main.rename(terms.front(), primal.name + "@GRAD");
    return terms.front();
}

void DescModel::appendGradient(const Op& forward, std::map<VarId, std::vector<VarId>>& parts) {
    const VarId out = forward.output("Out").front();
    Op op = forward;
    op.type += "_grad";
    paddle2::setRole(op, OpRole::Backward);
    op.outputs.clear();
    op.inputs.push_back({"Out", {out}});
    op.inputs.push_back({"Out@GRAD", {gradientOf(out, parts)}});
    for (const Slot& slot : forward.inputs) {
        const Variable primal = main.variable(slot.variables.front());
        if (primal.stopGradient)
            continue;
        std::vector<VarId>& terms = parts[slot.variables.front()];
        terms.push_back(declare(fmt::format("{}@GRAD@RENAME@block0@{}", primal.name, terms.size()), *primal.shape));
        op.outputs.push_back({slot.name + "@GRAD", {terms.back()}});
    }
    // Only these read their result.
    if (forward.type != "relu" && forward.type != "tanh" && forward.type != "softmax")
        std::erase_if(op.inputs, [](const Slot& slot) { return slot.name == "Out"; });
    if (!op.outputs.empty())
        main.blocks[0].ops.push_back(std::move(op));
}

void DescModel::appendClip(const std::vector<VarId>& gradients, double norm) {
    const auto clipOp = [](const std::string& type) {
        return OpBuilder(type, OpRole::Optimize, {}, "").scope("/gradient_clip/");
    };
    const auto scalar = [&] { return declare(main.freshName("clip"), {1}); };
    std::vector<Op>& ops = main.blocks[0].ops;
    std::vector<VarId> squares;
    for (const VarId gradient : gradients)
        ops.push_back(clipOp("squared_l2_norm").unary(gradient, squares.emplace_back(scalar())).take());
    const VarId total = scalar(), root = scalar(), limit = scalar(), larger = scalar(), factor = scalar();
    ops.push_back(clipOp("sum").input("X", squares).output("Out", {total}).take());
    ops.push_back(clipOp("sqrt").unary(total, root).take());
    ops.push_back(clipOp("fill_constant").filling(limit, {1}, DType::Float32, norm).take());
    ops.push_back(clipOp("elementwise_max").unary(limit, larger).input("Y", {root}).take());
    ops.push_back(clipOp("elementwise_div").unary(limit, factor).input("Y", {larger}).take());
    for (const VarId gradient : gradients)
        ops.push_back(clipOp("elementwise_mul").unary(gradient, gradient).input("Y", {factor}).take());
}

void DescModel::train(double clipNorm) {
    const std::vector<Op> forward = main.blocks[0].ops;
    const VarId seed = declare("loss@GRAD", {});
    main.blocks[0].ops.push_back(
        OpBuilder("fill_constant", OpRole::Backward, {}, "").filling(seed, {}, DType::Float32, 1).take());
    std::map<VarId, std::vector<VarId>> parts = {{main.find("loss"), {seed}}};
    for (auto op = forward.rbegin(); op != forward.rend(); ++op)
        if (parts.contains(op->output("Out").front()))
            appendGradient(*op, parts);

    std::vector<VarId> parameters, gradients;
    for (VarId id = 0; id < seed; ++id)
        if (main.variable(id).parameter && parts.contains(id)) {
            parameters.push_back(id);
            gradients.push_back(gradientOf(id, parts));
        }
    if (clipNorm > 0)
        appendClip(gradients, clipNorm);
    const VarId rate = declare("learning_rate", {});
    main.variable(rate).persistable = true;
    startup.blocks[0].ops.push_back(OpBuilder("fill_constant", OpRole::Forward, {}, "")
                                        .filling(startup.add(main.variable(rate)), {}, DType::Float32, 0.1)
                                        .take());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        OpBuilder sgd("sgd", OpRole::Optimize, {}, "");
        sgd.input("Grad", {gradients[i]}).input("LearningRate", {rate}).input("Param", {parameters[i]});
        main.blocks[0].ops.push_back(sgd.output("ParamOut", {parameters[i]}).take());
    }
}

} // namespace shardscope::test
