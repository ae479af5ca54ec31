#include "workspace/model_job.h"

#include "base/units.h"
#include "io/cluster_file.h"
#include "io/model_scenario.h"
#include "io/yaml_field.h"
#include "models/programs.h"
#include "models/through_passes.h"
#include "workspace/model_report.h"

namespace shardscope {
namespace {

/// A job whose step reads more ids than this is too large for Values, and needs only their shapes.
constexpr std::int64_t kMostIdsDrawn = 1 << 18;
/// After this many steps the batches repeat.
constexpr int kMostBatchesDrawn = 16;

} // namespace

Result<void> chooseLayout(Workspace& workspace, const OpenOptions& options, Progress& progress) {
    Scenario& scenario = *workspace.scenario;
    if (scenario.section("search") == nullptr || scenario.section("parallel") != nullptr)
        return {};
    const std::string named = options.cluster.empty() ? scenario.cluster : options.cluster;
    const Result<SearchResult> found = searchLayouts(SS_TRY(readModelJob(scenario)), SS_TRY(readSearchSpace(scenario)),
                                                     SS_TRY(loadCluster(named.empty() ? "a100" : named)), progress);
    if (!found)
        return failAt(scenario.section("search")->keyPlace, found.error());
    const Candidate& best = found->candidates.front();
    workspace.assumed.push_back(
        {"parallel", describe(best.job.layout),
         fmt::format("No layout is given, so the job takes the {} of {}: {}.", best.fits ? "fastest" : "smallest",
                     formatCount(std::ssize(found->candidates)), describeLayout(best.job))});
    scenario = withLayout(scenario, best.job);
    return {};
}

Result<void> addBuiltInModel(const Scenario& scenario, const OpenOptions& options, Progress& progress,
                             BuiltJob& built) {
    const ModelJob read = SS_TRY(readModelJob(scenario));
    const auto& [model, layout] = read;
    Job& job = built.job;
    progress.begin("Building the model");
    const ModelEdits edits{scenario.annotations, scenario.planner};
    Result<ParallelPlan> planned = chooseRoute(read, edits, job.cluster).and_then([&](Route route) {
        return route == Route::Passes ? planThroughPasses(read, edits, job.parameters, job.cluster, progress)
                                      : planModel(read.model, read.layout, job.parameters, progress);
    });
    if (!planned && planned.error().cancelled())
        return cancelled();
    // An error in the model's own program or annotations has no line to show.
    if (!planned && planned.error().where.line <= 0)
        planned.error().where = {};
    if (!planned)
        return failAt(scenario.section(scenario.section("parallel") != nullptr ? "parallel" : "model")->keyPlace,
                      planned.error());
    const auto plan = std::make_shared<const ParallelPlan>(std::move(*planned));
    job.ranks = plan->ranks;
    job.layouts = plan->layouts;
    job.pipeline = pipelineOf(model, layout);
    if (job.fetch.empty())
        job.fetch = {"loss"};
    if (const std::int64_t rows = paddedFor(model, layout).vocabulary; rows != model.vocabulary)
        built.assumed.push_back({"model.vocabulary", std::to_string(rows),
                                 fmt::format("The vocabulary is padded from {} to {}, to split evenly.",
                                             formatCount(model.vocabulary), formatCount(rows))});

    // Known ids make each rank's script its own, which a large job in Shapes cannot afford.
    const std::int64_t ids = model.globalBatch * (model.type == ModelType::Dlrm ? model.tables : model.sequence);
    const std::optional<Fidelity> wanted = options.fidelity ? options.fidelity : scenario.fidelity;
    const bool small = layout.ranks() <= 64 && model.layers * model.hidden * model.hidden <= std::int64_t{1} << 25;
    if (job.feeds.empty() && ids <= kMostIdsDrawn && (wanted ? wanted == Fidelity::Values : small))
        job.feeds = drawBatches(model, std::min(options.steps.value_or(scenario.steps.value_or(1)), kMostBatchesDrawn),
                                job.seed);
    built.meshes = plan->meshes;
    if (layout.ranks() > 1 || job.pipeline || model.recompute)
        built.twin = Job{.ranks = {plan->twin}};
    built.plan = plan;
    return {};
}

} // namespace shardscope
