#include "models/programs.h"

#include "base/random.h"
#include "base/units.h"
#include "models/outline.h"
#include "models/whole_model.h"
#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"
#include "sim/executable.h"

#include <numeric>

namespace shardscope {
namespace models {
namespace {

/// Strings copies of the units together, as a stage's outline says.
class StageWriter {
public:
    StageWriter(const ModelSpec& model, const ParallelLayout& layout, const Units& units, int stage)
        : m_model(model), m_layout(layout), m_units(units), m_stage(stage),
          m_outline(outlineStage(model, layout,
                                 {units[0].bucketedBytes, units[1].bucketedBytes, units[2].bucketedBytes}, stage)),
          m_mesh(meshOfStage(layout, stage)) {
        m_main.file = m_startup.file = fmt::format("built-in {}", nameOf(model.type));
    }

    Program& main() { return m_main; }

    void write(OpRole role) {
        const int chunks = m_layout.virtualStages;
        for (int i = 0; i < (role == OpRole::Optimize ? 1 : chunks); ++i) {
            const int own = role == OpRole::Backward ? chunks - 1 - i : i;
            const Chunk& chunk = m_outline.chunks[own];
            std::vector<Op>& ops = m_main.blocks[0].ops;
            const std::size_t first = ops.size();
            for (const Item& item : role == OpRole::Forward    ? chunk.forward
                                    : role == OpRole::Backward ? chunk.backward
                                                               : m_outline.update)
                writeItem(item, role);
            for (Op& op : std::span(ops).subspan(first)) {
                training::setRole(op, role);
                if (chunks > 1 && role != OpRole::Optimize)
                    op.attributes.set(kChunkAttribute, std::int64_t{own});
            }
        }
    }

    Program takeStartup(const NamedTensors& given) {
        std::vector<Op>& ops = m_startup.blocks[0].ops;
        ops.push_back(
            makeFill(m_startup, m_startup.add(m_main.variable(m_main.find(kLearningRate))), m_model.learningRate));
        for (int index = 0; index < std::ssize(m_outline.buckets); ++index) {
            std::vector<VarId> members;
            for (const int unit : m_outline.buckets[index].units) {
                for (const Op& op : unitAt(unit).startup)
                    if (!given.contains(nameIn(unit, op.allOutputs().front())))
                        ops.push_back(copyInto(m_startup, unit, op));
                for (const VarId gradient : unitAt(unit).bucketed)
                    members.push_back(variableIn(m_startup, unit, gradient));
            }
            if (const VarId buffer = m_main.find(bucketName(index)); buffer != kNoVar)
                ops.push_back(makeOp(Dialect::Desc, "coalesce_tensor", {{"input", members}},
                                     {{"output", members}, {"fused_output", {m_startup.add(m_main.variable(buffer))}}},
                                     pir_plan::attributesOf({{"dtype", std::string(nameOf(m_model.dtype))}})));
        }
        if (m_layout.pp > 1)
            appendBarrier(m_startup, kPipelineRing);
        return std::move(m_startup);
    }

private:
    const Unit& unitAt(int unit) const { return m_units[kindOfUnit(unit, m_model.layers)]; }
    std::string bucketName(int index) const { return fmt::format("stage.{}.bucket.{}@GRAD", m_stage, index); }

    std::string nameIn(int unit, VarId id) const {
        const std::string& name = unitAt(unit).program.variable(id).name;
        return name.starts_with(kInputMark) ? nameIn(unit - 1, unitAt(unit - 1).output) + name.substr(kInputMark.size())
                                            : numbered(name, unit);
    }

    VarId variableIn(Program& program, int unit, VarId id) const {
        std::string name = nameIn(unit, id);
        if (const VarId found = program.find(name); found != kNoVar)
            return found;
        Variable variable = unitAt(unit).program.variable(id);
        variable.name = std::move(name);
        if (m_layout.ranks() == 1)
            variable.layout.reset();
        if (variable.layout) {
            variable.layout->mesh = m_mesh;
            for (int axis = 0; axis < m_mesh.axisCount(); ++axis)
                if (m_mesh.shape()[axis] == 1)
                    variable.layout->placements[axis] = {};
            if (&program == &m_main)
                variable.layoutReason = "The built-in model lays it out so.";
        }
        return program.add(std::move(variable));
    }

    Op copyInto(Program& program, int unit, const Op& op) const {
        return copyOfUnitOp(op, unit, [&](VarId id) { return variableIn(program, unit, id); });
    }

    void writeItem(const Item& item, OpRole role) {
        std::vector<Op>& ops = m_main.blocks[0].ops;
        if (item.kind == Item::Kind::Piece) {
            for (const Op& op : unitAt(item.index).ops(item.piece))
                ops.push_back(copyInto(m_main, item.index, op));
        } else if (item.kind == Item::Kind::Send || item.kind == Item::Kind::Receive) {
            ops.push_back(transfer(item, role == OpRole::Forward));
        } else {
            ops.push_back(onBucket(item));
        }
    }

    Op transfer(const Item& item, bool forward) {
        const Unit& unit = unitAt(item.index);
        const VarId own = forward ? unit.output : unit.program.find(unit.program.variable(unit.output).name + "@GRAD");
        const VarId id = variableIn(m_main, item.index, own);
        const bool sends = item.kind == Item::Kind::Send;
        const int peer = (m_stage + (sends == forward ? 1 : m_layout.pp - 1)) % m_layout.pp;
        Op op = sends ? makeCall("send_v2", kPipelineRing, id, kNoVar) : makeCall("recv_v2", kPipelineRing, kNoVar, id);
        op.attributes.set("peer", std::int64_t{peer});
        op.attributes.set("struct_name", std::string("/"));
        op.reason = fmt::format("The {} layer is on stage {}.", sends == forward ? "next" : "previous", peer);
        return op;
    }

    Op onBucket(const Item& item) {
        const Bucket& bucket = m_outline.buckets[item.index];
        const VarId buffer = m_main.add({.name = bucketName(item.index),
                                         .dtype = m_model.dtype,
                                         .shape = Shape{bucket.bytes / static_cast<Bytes>(sizeOf(m_model.dtype))},
                                         .persistable = true});
        if (item.kind == Item::Kind::ClearBucket) {
            Op op = makeFill(m_main, buffer, 0);
            op.reason = "The next step's sums start from zero.";
            return op;
        }
        Op op = makeCall("c_allreduce_sum", kDataRing, buffer, buffer, m_layout.overlap);
        op.attributes.set(kLastMicroBatchAttribute, true);
        op.reason = fmt::format("It sums {} of gradients over dp{}.", formatBytes(bucket.bytes),
                                m_layout.overlap ? ", while the last backward pass goes on" : "");
        return op;
    }

    const ModelSpec& m_model;
    const ParallelLayout& m_layout;
    const Units& m_units;
    int m_stage;
    StageOutline m_outline;
    ProcessMesh m_mesh;
    Program m_main;
    Program m_startup;
};

/// A larger model keeps only its ranks' final programs, which saves half of their memory.
constexpr std::int64_t kMostOpsWithEveryPass = 4000;
/// Far past what Values can hold, so the twin never runs and needs no startup.
constexpr double kMostParametersOfTwin = 1e10;
constexpr std::array kRolesInOrder = {OpRole::Forward, OpRole::Backward, OpRole::Optimize};

Result<RankSpec> oneDeviceOf(const ModelSpec& model, const NamedTensors& given) {
    TrainingPrograms whole = SS_TRY(wholeModel(model, given));
    double parameters = 0;
    for (const Variable& variable : whole.main.variables())
        parameters += variable.parameter ? static_cast<double>(elementCount(*variable.shape)) : 0;
    return RankSpec{std::make_shared<const Program>(std::move(whole.main)),
                    parameters <= kMostParametersOfTwin ? std::make_shared<const Program>(std::move(whole.startup))
                                                        : nullptr};
}

std::vector<PassStage> passesOf(const ModelSpec& model, const ParallelLayout& layout, bool stepByStep) {
    const std::string written =
        fmt::format("It is written directly under {}, and no pass derives it.", describe(layout));
    const std::string recompute = model.recompute ? ", running each layer again first" : "";
    const std::string zero = layout.zero > 0 && layout.dp > 1 ? fmt::format(", under ZeRO {}", layout.zero) : "";
    if (!stepByStep)
        return {{"partition", fmt::format("Each rank's whole step{}. {}", zero, written)}};
    return {{"partition", "Each rank's forward pass. " + written},
            {"backward", fmt::format("Appends the gradients{}, and what sums them over ranks.", recompute)},
            {"update", fmt::format("Appends {}{}.", model.optimizer, zero)}};
}

} // namespace

void addRing(const ParallelLayout& layout, Ring ring, std::vector<RankSpec>& ranks) {
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank) {
        if (ranks[rank].groups.contains(ring))
            continue;
        const auto members = std::make_shared<const std::vector<Rank>>(ringMembers(layout, ring, rank));
        if (members->size() == 1)
            return;
        for (const Rank member : *members)
            ranks[member].groups[ring] = members;
    }
}

} // namespace models

std::optional<Pipeline> pipelineOf(const ModelSpec& model, const ParallelLayout& layout) {
    const int count = microBatchesOf(model, layout);
    if (count == 1 && layout.pp == 1)
        return std::nullopt;
    return Pipeline{Schedule::OneFOneB, count, layout.virtualStages};
}

ProcessMesh meshOfStage(const ParallelLayout& layout, int stage) {
    std::vector<Rank> ranks(static_cast<std::size_t>(layout.dp) * layout.mp);
    std::iota(ranks.begin(), ranks.end(), stage * layout.dp * layout.mp);
    return ProcessMesh::make({layout.dp, layout.mp}, std::move(ranks), {"dp", "mp"}).value();
}

NamedMesh meshOfModel(const ParallelLayout& layout) {
    std::vector<Rank> ranks(layout.ranks());
    std::iota(ranks.begin(), ranks.end(), 0);
    return {"model",
            ProcessMesh::make({layout.pp, layout.dp, layout.mp}, std::move(ranks), {"pp", "dp", "mp"}).value()};
}

PassStage firstStageOf(const ProgramPtr& whole) {
    return {
        "model", fmt::format("The whole batch on one device, with {}.", formatCount(whole->opCount(), "op")), {whole}};
}

Result<ParallelPlan> planModel(const ModelSpec& model, const ParallelLayout& layout, const NamedTensors& given,
                               Progress& progress) {
    using namespace models;
    SS_TRY(checkLayout(model, layout));
    ParallelPlan plan{.twin = SS_TRY(oneDeviceOf(paddedFor(model, layout), given))};
    plan.source = plan.twin.main;
    const Units units = SS_TRY(makeUnits(model, layout));
    const Origins origins(*plan.source);
    const bool stepByStep = plan.source->opCount() <= kMostOpsWithEveryPass;
    plan.stages = passesOf(model, layout, stepByStep);
    const std::size_t ranksOfStage = static_cast<std::size_t>(layout.dp) * layout.mp;
    for (int stage = 0; stage < layout.pp; ++stage) {
        if (progress.stopRequested())
            return cancelled();
        StageWriter writer(model, layout, units, stage);
        auto pass = plan.stages.begin();
        for (const OpRole role : kRolesInOrder) {
            writer.write(role);
            if (!stepByStep && role != kRolesInOrder.back())
                continue;
            origins.mark(writer.main());
            (pass++)->programs.resize((stage + 1) * ranksOfStage, std::make_shared<const Program>(writer.main()));
        }
        for (const Variable& variable : writer.main().variables())
            if (variable.layout)
                plan.layouts.emplace(variable.name, *variable.layout);
        plan.ranks.insert(plan.ranks.end(), ranksOfStage,
                          {.main = plan.stages.back().programs.back(),
                           .startup = std::make_shared<const Program>(writer.takeStartup(given)),
                           .stage = stage});
    }
    plan.stages.insert(plan.stages.begin(), firstStageOf(plan.source));
    for (const Ring ring : {kModelRing, kDataRing, kPipelineRing})
        addRing(layout, ring, plan.ranks);
    plan.meshes = {meshOfModel(layout)};
    return plan;
}

/// A token's label is the token after it in the vocabulary. A sample is clicked if its first two numbers add up to
/// more than 0.
NamedTensors drawBatches(const ModelSpec& model, int steps, std::uint64_t seed) {
    const bool recommends = model.type == ModelType::Dlrm;
    const std::int64_t width = recommends ? model.tables : model.sequence;
    const RandomKey key = RandomKey(seed).with("batches");
    std::vector<double> ids(steps * model.globalBatch * width), labels;
    for (std::size_t i = 0; i < ids.size(); ++i)
        ids[i] = static_cast<double>(key.bits(i) % model.vocabulary);
    if (!recommends) {
        for (const double id : ids)
            labels.push_back(static_cast<double>((static_cast<std::int64_t>(id) + 1) % model.vocabulary));
        return {{"tokens", Tensor::of(DType::Int64, {steps, model.globalBatch, width}, std::move(ids))},
                {"labels", Tensor::of(DType::Int64, {steps, model.globalBatch, width, 1}, std::move(labels))}};
    }
    std::vector<double> dense(steps * model.globalBatch * kDenseFeatures);
    for (std::size_t i = 0; i < dense.size(); ++i)
        dense[i] = key.with("dense").normal(i);
    for (std::size_t i = 0; i < dense.size(); i += kDenseFeatures)
        labels.push_back(dense[i] + dense[i + 1] > 0 ? 1 : 0);
    return {{"ids", Tensor::of(DType::Int64, {steps, model.globalBatch, width}, std::move(ids))},
            {"dense", Tensor::of(model.dtype, {steps, model.globalBatch, kDenseFeatures}, std::move(dense))},
            {"labels", Tensor::of(model.dtype, {steps, model.globalBatch, 1}, std::move(labels))}};
}

} // namespace shardscope
