#pragma once

// Programs made up for the tests and benchmarks of the graph.

#include "ir/program.h"

namespace shardscope::test {

/// Appends ProgramDesc ops by the names of their variables. A name that ends in ".w_0" is a parameter.
struct ProgramMaker {
    using Names = std::vector<std::string>;

    Program program;
    OpRole role = OpRole::Forward;
    int block = 0;

    std::vector<VarId> idsOf(const Names& names) {
        std::vector<VarId> ids;
        for (const std::string& name : names) {
            const bool weight = name.ends_with(".w_0");
            ids.push_back(program.add({.name = name,
                                       .dtype = DType::Float32,
                                       .shape = Shape{4, 8},
                                       .persistable = weight,
                                       .parameter = weight},
                                      block));
        }
        return ids;
    }

    Op& add(const std::string& type, const Names& inputs, const Names& outputs) {
        Op op{.type = type, .inputs = {{"X", idsOf(inputs)}}, .outputs = {{"Out", idsOf(outputs)}}, .role = role};
        return program.blocks[block].ops.emplace_back(std::move(op));
    }

    /// Gives the name of the result.
    std::string apply(const std::string& type, const Names& inputs) {
        const std::string result = program.freshName(fmt::format("t{}", program.variables().size()));
        add(type, inputs, {result});
        return result;
    }

    ProgramPtr done() const { return std::make_shared<const Program>(program); }
};

/// A training step of a transformer with no scopes or call stacks: 32 ops for each layer.
inline ProgramPtr transformerOf(int layers) {
    ProgramMaker maker;
    int linears = 0;
    const auto linear = [&](const std::string& x) {
        return maker.apply("matmul_v2", {x, fmt::format("linear_{}.w_0", linears++)});
    };
    std::string x = maker.apply("lookup_table_v2", {"tokens", "embedding.w_0"});
    for (int layer = 0; layer < layers; ++layer) {
        const std::string qkv = maker.apply("transpose2", {linear(maker.apply("layer_norm", {x}))});
        const std::string scores = maker.apply("softmax", {maker.apply("matmul_v2", {qkv, qkv})});
        x = maker.apply("elementwise_add", {x, linear(maker.apply("matmul_v2", {scores, qkv}))});
        x = maker.apply("elementwise_add", {x, linear(maker.apply("gelu", {linear(maker.apply("layer_norm", {x}))}))});
        x = maker.apply("scale", {x});
    }
    const std::vector<Op> forward = maker.program.blocks[0].ops;
    maker.role = OpRole::Backward;
    std::string gradient = "loss@GRAD";
    ProgramMaker::Names weights;
    for (auto op = forward.rbegin(); op != forward.rend(); ++op) {
        ProgramMaker::Names inputs = {gradient};
        ProgramMaker::Names outputs = {gradient = maker.program.variable(op->allOutputs()[0]).name + "@GRAD"};
        for (const VarId input : op->allInputs()) {
            inputs.push_back(maker.program.variable(input).name);
            if (maker.program.variable(input).parameter) {
                weights.push_back(inputs.back());
                outputs.push_back(inputs.back() + "@GRAD");
            }
        }
        maker.add(op->type + "_grad", inputs, outputs);
    }
    maker.role = OpRole::Optimize;
    for (const std::string& weight : weights)
        maker.add("sgd", {weight, weight + "@GRAD"}, {weight});
    return maker.done();
}

} // namespace shardscope::test
