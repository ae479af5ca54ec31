#include "base/text.h"
#include "base/units.h"
#include "parallel/annotated_variable.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

Result<Layout> checkedLayout(const Variable& variable, const ShardAnnotation& shard, const Context& context) {
    Layout layout = SS_TRY(context.request.annotations.layoutOf(shard));
    if (!variable.shape)
        return fail(shard.where, "'{}' cannot be annotated, because its shape is not known", shard.variable);
    const Shape& shape = *variable.shape;
    if (shard.spec.size() != shape.size())
        return fail(shard.where, "'{}' has shape {}, but its spec has {}: a spec needs one entry for each axis",
                    shard.variable, formatShape(shape), formatCount(std::ssize(shard.spec), "entry", "entries"));
    for (int meshAxis = 0; meshAxis < layout.mesh.axisCount(); ++meshAxis) {
        const Placement& placement = layout.placements[meshAxis];
        const std::string& axisName = layout.mesh.axisNames()[meshAxis];
        const std::int64_t ranks = layout.mesh.shape()[meshAxis];
        if (placement.isPartial() && variable.persistable)
            return fail(shard.where, "'{}' is partial over '{}', but state is split or replicated, never partial",
                        shard.variable, axisName);
        if (!placement.isShard())
            continue;
        if (shape[placement.axis] < 0)
            return fail(shard.where, "axis {} of '{}' is split over '{}', but a split needs a length that is known",
                        placement.axis, shard.variable, axisName);
        if (shape[placement.axis] % ranks != 0)
            return fail(
                shard.where,
                "axis {} of '{}' has length {}{}, which the {} ranks of '{}' do not divide: a split must be even",
                placement.axis, shard.variable, shape[placement.axis],
                context.microBatches() > 1 && !variable.persistable ? " in a micro-batch" : "", ranks, axisName);
    }
    return layout;
}

/// Annotations on a program that Paddle placed are an edit. What its user chose stays (feeds, parameters and explicit
/// reshards), and all that followed from those is derived again.
void forgetDerivedLayouts(Program& program) {
    std::set<VarId> chosen;
    editEachOp(program, 0, [&](Op& op) {
        op.sharding.reset();
        if (op.type == kReshard)
            chosen.insert(firstOutput(op));
    });
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        Variable& variable = program.variable(id);
        if (!chosen.contains(id) && !variable.parameter && (!variable.feed || variable.persistable))
            variable.layout.reset();
        variable.annotated = variable.layout.has_value();
    }
}

Result<void> applyShards(Program& program, const Context& context) {
    Substitution named;
    forEachOp(program, 0, [&](const Op& op) {
        if (isNaming(op) && firstInput(op) != kNoVar)
            named[firstOutput(op)] = firstInput(op);
    });
    std::set<VarId> done;
    for (const ShardAnnotation& shard : context.request.annotations.shards) {
        VarId id = SS_TRY(annotatedVariable(program, shard.variable, shard.where));
        if (named.contains(id))
            id = named[id];
        Variable& variable = program.variable(id);
        const Layout layout = SS_TRY(checkedLayout(variable, shard, context));
        if (!done.insert(id).second && *variable.layout != layout)
            return fail(shard.where, "'{}' is annotated as {} and also as {}, but a tensor has one layout",
                        shard.variable, variable.layout->text(), layout.text());
        variable.layout = layout;
        variable.annotated = true;
        variable.layoutReason =
            fmt::format("{} puts it on mesh '{}' as {}.",
                        context.tuning != nullptr && shard.where.file == program.file ? kModelReason : "The scenario",
                        shard.mesh, layout.placementsText());
    }
    return {};
}

Result<void> applyPlace(const Program& program, const Program& source, const PlaceAnnotation& place, Context& context) {
    const ProcessMesh* mesh = context.request.annotations.mesh(place.mesh);
    if (mesh == nullptr)
        return fail(place.where, "ops are placed on mesh '{}', which is not among the meshes", place.mesh);
    if (place.block < 0 || place.block >= std::ssize(source.blocks))
        return fail(place.where, "ops of block {} are placed, but the program has {}", place.block,
                    formatCount(std::ssize(source.blocks), "block"));
    Pin pin{.mesh = *mesh, .where = place.where};
    for (const auto& [name, spec] : place.specs) {
        const VarId id = SS_TRY(annotatedVariable(program, name, place.where));
        pin.views[id] = SS_TRY(checkedLayout(
            program.variable(id), {.variable = name, .mesh = place.mesh, .spec = spec, .where = place.where}, context));
    }
    const std::vector<OpRef> written = writtenOps(source, place.block);
    for (const int index : place.ops) {
        if (index < 0 || index >= std::ssize(written))
            return fail(place.where, "op {} of block {} is placed, but that block has {}", index, place.block,
                        formatCount(std::ssize(written), "op"));
        const auto [entry, added] = context.pins.try_emplace(written[index], pin);
        if (!added && entry->second.mesh != *mesh)
            return fail(place.where, "op {} of block {} is placed on {} and also on {}, but an op has one mesh", index,
                        place.block, entry->second.mesh.text(), mesh->text());
        entry->second.views.insert(pin.views.begin(), pin.views.end());
    }
    return {};
}

/// The scenario's meshes keep their order; a program's own follow, by their first rank.
void listMeshes(const Program& program, Context& context) {
    std::vector<ProcessMesh> used;
    const auto note = [&](const ProcessMesh& mesh) {
        if (std::ranges::find(used, mesh) == used.end())
            used.push_back(mesh);
    };
    for (const Variable& variable : program.variables())
        if (variable.layout)
            note(variable.layout->mesh);
    for (const auto& [origin, pin] : context.pins)
        note(pin.mesh);
    const std::vector<NamedMesh>& declared = context.request.annotations.meshes;
    for (const NamedMesh& named : declared)
        if (std::erase(used, named.mesh) > 0)
            context.meshes.push_back(named);
    std::ranges::stable_sort(used, {}, [](const ProcessMesh& mesh) { return mesh.ranks().front(); });
    for (const ProcessMesh& mesh : used)
        context.meshes.push_back({fmt::format("mesh{}", context.meshes.size()), mesh});
    if (context.meshes.empty())
        context.meshes.push_back(declared.empty() ? NamedMesh{"mesh0", ProcessMesh::line({0})} : declared.front());
}

/// One finding for all the tensors that Paddle's types split unevenly.
void reportUnevenSplits(const Program& program, Context& context) {
    for (const Variable& variable : program.variables()) {
        for (int meshAxis = 0; variable.layout && variable.shape && meshAxis < variable.layout->mesh.axisCount();
             ++meshAxis) {
            const Placement& placement = variable.layout->placements[meshAxis];
            const std::int64_t ranks = variable.layout->mesh.shape()[meshAxis];
            if (!placement.isShard() || placement.axis >= std::ssize(*variable.shape))
                continue;
            const std::int64_t length = (*variable.shape)[placement.axis];
            if (length < 0 || length % ranks == 0)
                continue;
            context.reportDefect(
                {.severity = Severity::Warning,
                 .code = "uneven_split",
                 .message = fmt::format("Axis {} of '{}' has length {}, which {} ranks do not divide.", placement.axis,
                                        variable.name, length, ranks),
                 .evidence = {"Paddle 3.3.1 gives every rank the longest piece's type, cannot gather such a tensor, "
                              "and throws when it builds the gradient of a matmul on it.",
                              "A mean over that axis weighs the ranks alike, whatever they hold."},
                 .fix = fmt::format("Pad the axis to a multiple of {}.", ranks),
                 .place = {.variable = variable.name}});
            return;
        }
    }
}

} // namespace

std::vector<OpRef> writtenOps(const Program& source, int block) {
    std::vector<OpRef> written;
    for (const bool added : {false, true})
        for (const Op& op : source.blocks[block].ops)
            if (op.reason.empty() != added)
                written.push_back(op.origin);
    return written;
}

Result<void> annotate(Program& program, const Program& source, Context& context) {
    if (!context.placedByPaddle)
        forgetDerivedLayouts(program);
    for (VarId id = 0; id < std::ssize(program.variables()); ++id)
        if (Variable& variable = program.variable(id); variable.layout && variable.layoutReason.empty())
            variable.layoutReason = "Its type in the program says so.";
    SS_TRY(applyShards(program, context));
    for (const PlaceAnnotation& place : context.request.annotations.places)
        SS_TRY(applyPlace(program, source, place, context));
    listMeshes(program, context);
    reportUnevenSplits(program, context);
    return {};
}

} // namespace shardscope::pir_plan
