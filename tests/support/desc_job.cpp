#include "tests/support/desc_job.h"

#include "io/program_writer.h"

namespace shardscope::test {

std::filesystem::path writeDescJob(const Scratch& scratch, const DescModel& model, const std::string& keys) {
    scratch.write("main.pdmodel", must(encodeProgramDesc(model.main)));
    scratch.write("startup.pdmodel", must(encodeProgramDesc(model.startup)));
    return scratch.write("scenario.yaml",
                         "program: main.pdmodel\nstartup: startup.pdmodel\nsteps: 2\nfetch: [loss]\n" + keys);
}

Result<WorkspacePtr> openDescJob(const DescModel& model, const std::string& keys, const OpenOptions& options) {
    const Scratch scratch;
    Progress progress;
    return openWorkspace({writeDescJob(scratch, model, keys)}, options, progress);
}

DescModel twoLayers(double clipNorm, const std::string& reduction, std::int64_t batch) {
    DescModel model;
    const std::string hidden = model.unary("gelu", model.linear(model.feed("x", {batch, 6}), "a", 12));
    model.loss(model.unary("square", model.linear(hidden, "b", 4)), reduction);
    model.train(clipNorm);
    return model;
}

} // namespace shardscope::test
