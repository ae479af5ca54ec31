#include "ui/reshard/scenario_edits.h"

#include "analysis/job_moves.h"

#include <algorithm>

namespace shardscope {
namespace {

/// The mesh as the scenario has it. One that it lacks, such as a PIR program's own, is added.
NamedMesh& meshIn(Scenario& scenario, const Workspace& workspace, const ProcessMesh& mesh) {
    std::vector<NamedMesh>& meshes = scenario.annotations.meshes;
    if (const auto found = std::ranges::find(meshes, mesh, &NamedMesh::mesh); found != meshes.end())
        return *found;
    std::string name = meshNameIn(workspace, mesh);
    for (int number = 1; name.empty() || scenario.annotations.mesh(name) != nullptr; ++number)
        name = number == 1 ? "mesh" : fmt::format("mesh{}", number);
    return meshes.emplace_back(NamedMesh{std::move(name), mesh});
}

ShardAnnotation annotationIn(Scenario& scenario, const Workspace& workspace, const std::string& variable,
                             std::size_t axes, const Layout& layout) {
    const NamedMesh& named = meshIn(scenario, workspace, layout.mesh);
    return annotationOf(variable, named.name, {named.mesh, layout.placements}, axes);
}

} // namespace

std::string meshNameIn(const Workspace& workspace, const ProcessMesh& mesh) {
    const std::vector<NamedMesh> none;
    for (const auto* meshes : {workspace.scenario ? &workspace.scenario->annotations.meshes : &none, &workspace.meshes})
        if (const auto found = std::ranges::find(*meshes, mesh, &NamedMesh::mesh); found != meshes->end())
            return found->name;
    return {};
}

Scenario withTensorLayout(const Workspace& workspace, const std::string& variable, std::size_t axes,
                          const Layout& layout) {
    Scenario scenario = workspace.scenario.value();
    ShardAnnotation annotation = annotationIn(scenario, workspace, variable, axes, layout);
    std::vector<ShardAnnotation>& shards = scenario.annotations.shards;
    if (const auto earlier = std::ranges::find(shards, variable, &ShardAnnotation::variable); earlier != shards.end())
        *earlier = std::move(annotation);
    else
        shards.push_back(std::move(annotation));
    return scenario;
}

Scenario withOperandLayout(const Workspace& workspace, OpRef reader, const std::string& variable, std::size_t axes,
                           const Layout& layout) {
    Scenario scenario = workspace.scenario.value();
    const ShardAnnotation annotation = annotationIn(scenario, workspace, variable, axes, layout);
    PlaceAnnotation own{.block = reader.block, .ops = {reader.index}, .mesh = annotation.mesh};
    // The op leaves any entry that it shared with others, and takes that entry's specs along.
    std::vector<PlaceAnnotation>& places = scenario.annotations.places;
    for (PlaceAnnotation& place : places)
        if (place.block == reader.block && std::erase(place.ops, reader.index) > 0 && place.mesh == own.mesh)
            own.specs = place.specs;
    std::erase_if(places, [](const PlaceAnnotation& place) { return place.ops.empty(); });
    own.specs[variable] = annotation.spec;
    places.push_back(std::move(own));
    return scenario;
}

Scenario withMeshReplaced(const Workspace& workspace, const ProcessMesh& before, const ProcessMesh& after) {
    Scenario scenario = workspace.scenario.value();
    NamedMesh& named = meshIn(scenario, workspace, before);
    std::map<std::string, std::string> renamed;
    const std::vector<int> continued = continuedAxes(named.mesh, after);
    for (std::size_t axis = 0; axis < continued.size(); ++axis)
        if (continued[axis] >= 0)
            renamed[named.mesh.axisNames()[continued[axis]]] = after.axisNames()[axis];
    named.mesh = after;

    const auto follow = [&](ShardSpec& spec) {
        for (std::optional<std::string>& axis : spec)
            axis = axis && renamed.contains(*axis) ? std::optional(renamed.at(*axis)) : std::nullopt;
    };
    for (ShardAnnotation& shard : scenario.annotations.shards) {
        if (shard.mesh != named.name)
            continue;
        follow(shard.spec);
        for (const auto& [axis, op] : std::exchange(shard.partial, {}))
            if (renamed.contains(axis))
                shard.partial[renamed.at(axis)] = op;
    }
    for (PlaceAnnotation& place : scenario.annotations.places)
        if (place.mesh == named.name)
            for (auto& entry : place.specs)
                follow(entry.second);
    return scenario;
}

bool hasOperandLayout(const Workspace& workspace, const std::string& variable) {
    return workspace.scenario &&
           std::ranges::any_of(workspace.scenario->annotations.places,
                               [&](const PlaceAnnotation& place) { return place.specs.contains(variable); });
}

std::vector<int> continuedAxes(const ProcessMesh& before, const ProcessMesh& after) {
    std::vector<int> axes;
    for (int axis = 0; axis < after.axisCount(); ++axis) {
        const bool renamed = axis < before.axisCount() && !after.axisNamed(before.axisNames()[axis]);
        axes.push_back(before.axisNamed(after.axisNames()[axis]).value_or(renamed ? axis : -1));
    }
    return axes;
}

Layout movedTo(const Layout& layout, const ProcessMesh& mesh) {
    Layout moved{mesh, {}};
    for (const int axis : continuedAxes(layout.mesh, mesh))
        moved.placements.push_back(axis < 0 ? Placement::replicate() : layout.placements[axis]);
    return moved;
}

} // namespace shardscope
