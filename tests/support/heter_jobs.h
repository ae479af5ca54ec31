#pragma once

#include "heter/run.h"
#include "tests/support/desc_model.h"

namespace shardscope::test {

/// Appends the gradient ops and SGD, marked as the parameter-server passes expect, and makes an async job of it with no
/// stage after the first. The accelerators are A100s.
inline heter::Setup trainingSetup(DescModel model) {
    constexpr std::int64_t kLossGradient = 257;
    const int forward = model.opCount();
    model.train();
    std::vector<Op>& ops = model.main.blocks[0].ops;
    ops[forward].attributes.set("op_role", kLossGradient);
    for (Op& op : ops)
        if (op.type == "sgd")
            op.attributes.set("op_role_var", std::vector{model.main.variable(op.input("Param").front()).name,
                                                         model.main.variable(op.input("Grad").front()).name});
    for (Program* program : {&model.main, &model.startup})
        program->rename(program->find("learning_rate"), "learning_rate_0");
    heter::Setup setup;
    setup.request.programs.push_back({std::make_shared<const Program>(std::move(model.main)),
                                      std::make_shared<const Program>(std::move(model.startup))});
    setup.job.cluster = clusterPreset("a100").value();
    setup.settings.devices = {
        {"cpu", clusterPreset("cpu").value()}, {"gpu", setup.job.cluster}, {"xpu", setup.job.cluster}};
    setup.settings.link = setup.job.cluster.betweenHosts;
    return setup;
}

/// Layers of these widths with `tanh`, three ops each, and a mean loss. The batch has `rows`.
inline DescModel chainOfLayers(const std::vector<std::int64_t>& widths, std::int64_t rows) {
    DescModel model;
    std::string x = model.feed("x", {rows, widths.front()});
    for (std::size_t layer = 1; layer < widths.size(); ++layer)
        x = model.op("tanh", {{"X", model.linear(x, fmt::format("fc{}", layer), widths[layer])}}, {rows, widths[layer]},
                     {}, fmt::format("h{}", layer));
    model.loss(x);
    return model;
}

} // namespace shardscope::test
