#pragma once

#include "io/program_writer.h"
#include "tests/support/desc_model.h"
#include "tests/support/test.h"
#include "workspace/workspace.h"

namespace shardscope::test {

/// Writes the model, and a scenario that has `keys` beside its programs. Gives the scenario's path.
inline std::filesystem::path writeDescJob(const Scratch& scratch, const DescModel& model, const std::string& keys) {
    scratch.write("main.pdmodel", must(encodeProgramDesc(model.main)));
    scratch.write("startup.pdmodel", must(encodeProgramDesc(model.startup)));
    return scratch.write("scenario.yaml",
                         "program: main.pdmodel\nstartup: startup.pdmodel\nsteps: 2\nfetch: [loss]\n" + keys);
}

inline Result<WorkspacePtr> openDescJob(const DescModel& model, const std::string& keys, const OpenOptions& options) {
    const Scratch scratch;
    Progress progress;
    return openWorkspace({writeDescJob(scratch, model, keys)}, options, progress);
}

/// x [8, 6] through the layers "a" (12 wide) and "b" (4 wide), with the mean of the squares as its loss. Its forward
/// ops are matmul, add, gelu, matmul, add, square and the reduction.
inline DescModel twoLayers(double clipNorm = 0, const std::string& reduction = "reduce_mean", std::int64_t batch = 8) {
    DescModel model;
    const std::string hidden = model.unary("gelu", model.linear(model.feed("x", {batch, 6}), "a", 12));
    model.loss(model.unary("square", model.linear(hidden, "b", 4)), reduction);
    model.train(clipNorm);
    return model;
}

} // namespace shardscope::test
