#include "models/through_passes.h"

#include "base/units.h"
#include "cluster/cost_model.h"
#include "models/outline.h"
#include "models/programs.h"
#include "models/unit_writer.h"
#include "models/whole_model.h"
#include "ops/evaluate.h"
#include "parallel/dialects.h"
#include "parallel/paddle3/edit.h"
#include "parallel/paddle3/rules.h"
#include "parallel/tuning.h"

#include <algorithm>

namespace shardscope {
namespace models {
namespace {

/// Past these, `auto` writes the stages directly, which takes less time and memory.
bool isSmall(const ModelJob& job) {
    constexpr int kMostRanks = 64, kMostLayerCopies = 256;
    return job.layout.ranks() <= kMostRanks &&
           std::int64_t{job.model.layers} * job.layout.dp * job.layout.mp <= kMostLayerCopies;
}

/// The passes plan each move for each rank.
constexpr int kMostRanksInPasses = 65'536;

/// Writes down what a user would: the splits of the feeds and matrices, each layer's mesh, and what to recompute.
class Annotator {
public:
    Annotator(const ModelJob& job, Program& program) : m_model(job.model), m_layout(job.layout), m_program(program) {}

    Result<Annotations> run() {
        for (int stage = 0; stage < m_layout.pp; ++stage)
            m_notes.meshes.push_back({fmt::format("stage{}", stage), meshOfStage(m_layout, stage)});
        ParallelLayout withoutZero = m_layout;
        withoutZero.zero = 0;
        const ForwardUnits split = SS_TRY(writeForward(m_model, withoutZero));
        std::vector<Op>& ops = m_program.blocks[0].ops;
        for (int unit = 0, next = 0; unit <= m_model.layers + 1; ++unit) {
            m_mesh = m_notes.meshes[stageOfUnit(m_model, m_layout, unit)].name;
            annotateOperands(split[kindOfUnit(unit, m_model.layers)], unit);
            std::vector<int> own;
            for (const std::string scope = pir_plan::unitOf(ops[next]);
                 ops[next].role == OpRole::Forward && pir_plan::unitOf(ops[next]) == scope; ++next) {
                own.push_back(next);
                annotateResult(ops[next], next);
            }
            if (m_model.recompute && unit > 0 && unit <= m_model.layers)
                m_notes.recompute.push_back({.ops = own});
            m_notes.places.push_back({.ops = std::move(own), .mesh = m_mesh});
        }
        return std::move(m_notes);
    }

private:
    bool splitsSequence() const { return m_layout.sequenceParallel && m_layout.mp > 1; }

    ShardSpec specOf(VarId id, Placement overData, Placement overModel) const {
        ShardSpec spec(m_program.variable(id).shape->size());
        if (overData.isShard() && m_layout.dp > 1)
            spec[overData.axis] = "dp";
        if (overModel.isShard() && m_layout.mp > 1)
            spec[overModel.axis] = "mp";
        return spec;
    }

    void shard(VarId id, Placement overData, Placement overModel) {
        m_notes.shards.push_back(
            {m_program.variable(id).name, m_mesh, specOf(id, overData, overModel), {}, {m_program.file}});
    }

    /// Biases and norms follow their first reader.
    void annotateOperands(const ForwardUnit& split, int unit) {
        for (const Variable& variable : split.program.variables()) {
            const VarId id = m_program.find(numbered(variable.name, unit));
            if (id != kNoVar && (variable.feed || (m_program.variable(id).parameter && variable.shape->size() > 1)))
                shard(id, variable.layout->placements[0], variable.layout->placements[1]);
        }
    }

    /// The terms of a product by rows are summed at once, and a product by columns reads all of the sequence.
    void annotateResult(Op& op, int index) {
        const std::string_view type = canonicalName(op);
        const VarId result = pir_plan::firstOutput(op);
        const Placement byBatch = Placement::shard(0);
        if (m_layout.mp > 1 && (type == "embedding" || m_program.variable(result).name.ends_with(".output.product")))
            shard(result, byBatch, splitsSequence() ? Placement::shard(1) : Placement());
        if (splitsSequence() && type.ends_with("_norm"))
            shard(result, byBatch, {});
        if (type != "c_embedding" || m_layout.dp == 1)
            return;
        // The ids go to the tables, however small those are.
        const VarId table = inputOf(op, "weight");
        shard(result, byBatch, {});
        m_notes.places.push_back(
            {.ops = {index}, .mesh = m_mesh, .specs = {{m_program.variable(table).name, specOf(table, byBatch, {})}}});
    }

    const ModelSpec& m_model;
    const ParallelLayout& m_layout;
    Program& m_program;
    Annotations m_notes;
    std::string m_mesh;
};

/// Tells two kinds of op what their sharding rules need to know.
void prepareOps(Program& program, const ModelJob& job) {
    for (Op& op : program.blocks[0].ops) {
        const std::string_view type = canonicalName(op);
        if (type.starts_with("c_embedding") && job.model.tables % job.layout.dp == 0)
            op.attributes.set(pir_plan::kTablesAxisAttribute, std::int64_t{1});
        if (!type.starts_with("layer_norm") || !job.layout.sequenceParallel)
            continue;
        // A ProgramDesc's statistics are flat, and so cannot be split by both batch and position.
        op = inDialect(op, Dialect::Pir);
        for (const std::string_view port : {"mean", "variance"})
            if (const VarId id = outputOf(op, port); id != kNoVar)
                program.variable(id).shape = Shape{job.model.globalBatch, job.model.sequence};
    }
}

Annotations withEdits(Annotations notes, const Annotations& edits) {
    for (const NamedMesh& named : edits.meshes) {
        const auto own = std::ranges::find(notes.meshes, named.name, &NamedMesh::name);
        (own != notes.meshes.end() ? *own : notes.meshes.emplace_back()) = named;
    }
    for (const ShardAnnotation& shard : edits.shards) {
        std::erase_if(notes.shards, [&](const ShardAnnotation& own) { return own.variable == shard.variable; });
        for (PlaceAnnotation& own : notes.places)
            own.specs.erase(shard.variable);
    }
    for (const PlaceAnnotation& place : edits.places)
        for (PlaceAnnotation& own : notes.places)
            std::erase_if(own.ops, [&](int op) { return std::ranges::count(place.ops, op) > 0; });
    notes.shards.insert(notes.shards.end(), edits.shards.begin(), edits.shards.end());
    notes.places.insert(notes.places.end(), edits.places.begin(), edits.places.end());
    if (!edits.recompute.empty() || !edits.checkpoints.empty()) {
        notes.recompute = edits.recompute;
        notes.checkpoints = edits.checkpoints;
    }
    return notes;
}

/// The first stage is the model. Mixed precision is written into it, and shows as a step from the float32 model.
Result<void> nameFirstStages(ParallelPlan& plan, ModelSpec model) {
    const std::string dtype(nameOf(model.dtype));
    PassStage& read = plan.stages.front() = firstStageOf(plan.source);
    if (sizeOf(std::exchange(model.dtype, DType::Float32)) != 2)
        return {};
    read.name = "mixed precision";
    read.summary = fmt::format(
        "Weights, gradients and activations are {}. The loss and the optimizer's state stay float32.", dtype);
    Program plain = SS_TRY(wholeModel(model, {})).main;
    Origins(*plan.source).mark(plain);
    plan.stages.insert(plan.stages.begin(), firstStageOf(std::make_shared<const Program>(std::move(plain))));
    return {};
}

/// A large job meets along each pipeline. A group of all ranks would share a link with every other group, and make the
/// engine take all their calls in the order of time, which is four times as slow.
void startTogether(std::vector<RankSpec>& ranks, const ParallelLayout& layout) {
    constexpr int kMostRanksTogether = 1024;
    const bool byPipeline = layout.ranks() > kMostRanksTogether && layout.pp > 1 && std::ssize(ranks) == layout.ranks();
    if (byPipeline)
        addRing(layout, kPipelineRing, ranks);
    std::map<ProgramPtr, ProgramPtr> withBarrier;
    for (RankSpec& rank : ranks) {
        ProgramPtr& made = withBarrier[rank.startup];
        if (!made) {
            Program startup = rank.startup ? *rank.startup : Program();
            appendBarrier(startup, byPipeline ? kPipelineRing : 0);
            made = std::make_shared<const Program>(std::move(startup));
        }
        rank.startup = made;
    }
}

} // namespace
} // namespace models

bool ModelEdits::empty() const {
    return planner.empty() && annotations.meshes.empty() && annotations.shards.empty() && annotations.places.empty() &&
           annotations.recompute.empty() && annotations.checkpoints.empty();
}

Result<Route> chooseRoute(const ModelJob& job, const ModelEdits& edits, const Cluster& cluster) {
    using namespace models;
    SS_TRY(checkLayout(job.model, job.layout));
    const std::string_view need = !edits.empty()             ? "an annotation or a planner"
                                  : job.model.tiedEmbeddings ? "tie_embeddings"
                                  : job.model.clipNorm       ? "clip_norm"
                                                             : "";
    if (job.layout.route == Route::Direct && !need.empty())
        return fail("{} needs the passes, so the route cannot be 'direct'", need);
    // A host's time for each op is fitted to the direct route, which has a few more, and its error holds for that one.
    const bool usual = isSmall(job) && costsOf(cluster).dispatch == 0;
    if (job.layout.route != Route::Passes && need.empty())
        return job.layout.route == Route::BySize && usual ? Route::Passes : Route::Direct;
    if (job.layout.ranks() > kMostRanksInPasses)
        return fail("{}the passes take at most {}, and this job has {}",
                    need.empty() ? "" : fmt::format("{} needs the passes, but ", need),
                    formatCount(kMostRanksInPasses, "rank"), formatCount(job.layout.ranks()));
    return Route::Passes;
}

Result<ParallelPlan> planThroughPasses(const ModelJob& asked, const ModelEdits& edits, const NamedTensors& given,
                                       const Cluster& cluster, Progress& progress) {
    using namespace models;
    SS_TRY(checkLayout(asked.model, asked.layout));
    const ModelJob job{paddedFor(asked.model, asked.layout), asked.layout};
    const ParallelLayout& layout = job.layout;
    TrainingPrograms whole = SS_TRY(wholeModel(job.model, given));
    prepareOps(whole.main, job);
    Annotations notes = withEdits(SS_TRY(Annotator(job, whole.main).run()), edits.annotations);
    const PlanRequest request{.main = std::make_shared<const Program>(std::move(whole.main)),
                              .startup = std::make_shared<const Program>(std::move(whole.startup)),
                              .annotations = std::move(notes),
                              .pipeline = pipelineOf(job.model, layout),
                              .zero = layout.dp > 1 ? layout.zero : 0,
                              .planner = edits.planner,
                              .cluster = cluster};
    ParallelPlan plan = SS_TRY(planPaddle3(
        request, {layout.overlap, layout.bucketBytes, layout.sequenceParallel || job.model.type == ModelType::Dlrm},
        progress));
    plan.release.clear();
    SS_TRY(nameFirstStages(plan, job.model));
    if (plan.meshes.size() > 1)
        startTogether(plan.ranks, layout);
    if (edits.annotations.mesh("model") == nullptr && std::ssize(plan.ranks) == layout.ranks())
        plan.meshes.insert(plan.meshes.begin(), meshOfModel(layout));
    return plan;
}

} // namespace shardscope
