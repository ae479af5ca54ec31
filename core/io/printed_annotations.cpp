#include "io/printed_annotations.h"

namespace shardscope {
namespace {

std::string meshName(Annotations& annotations, const ProcessMesh& mesh) {
    for (const NamedMesh& named : annotations.meshes)
        if (named.mesh == mesh && named.mesh.axisNames() == mesh.axisNames())
            return named.name;
    annotations.meshes.push_back({fmt::format("mesh{}", annotations.meshes.size()), mesh});
    return annotations.meshes.back().name;
}

ShardSpec specOf(const Variable& variable, const Layout& layout) {
    ShardSpec spec(variable.shape ? variable.shape->size() : 0);
    for (int meshAxis = 0; meshAxis < layout.mesh.axisCount(); ++meshAxis)
        if (const Placement& placement = layout.placements[meshAxis];
            placement.isShard() && placement.axis < std::ssize(spec))
            spec[placement.axis] = layout.mesh.axisNames()[meshAxis];
    return spec;
}

void addViews(const Program& program, const std::vector<Slot>& ports, const std::vector<std::vector<Layout>>& views,
              PlaceAnnotation& place) {
    for (std::size_t slot = 0; slot < std::min(ports.size(), views.size()); ++slot) {
        for (std::size_t i = 0; i < std::min(ports[slot].variables.size(), views[slot].size()); ++i) {
            const Variable& variable = program.variable(ports[slot].variables[i]);
            if (!views[slot][i].mesh.empty())
                place.specs[variable.name] = specOf(variable, views[slot][i]);
        }
    }
}

} // namespace

Annotations annotationsOf(const Program& program) {
    Annotations annotations;
    for (int block = 0; block < std::ssize(program.blocks); ++block) {
        for (int index = 0; index < std::ssize(program.blocks[block].ops); ++index) {
            const Op& op = program.op({block, index});
            for (const VarId id : op.allInputs())
                if (const Variable& variable = program.variable(id); variable.annotated && variable.layout)
                    meshName(annotations, variable.layout->mesh);
            if (!op.sharding || !op.sharding->annotated)
                continue;
            PlaceAnnotation place{
                block, {index}, meshName(annotations, op.sharding->mesh), {}, {program.file, op.line}};
            addViews(program, op.inputs, op.sharding->inputs, place);
            addViews(program, op.outputs, op.sharding->outputs, place);
            PlaceAnnotation* last = annotations.places.empty() ? nullptr : &annotations.places.back();
            if (last != nullptr && last->block == block && last->mesh == place.mesh && last->specs.empty() &&
                place.specs.empty())
                last->ops.push_back(index);
            else
                annotations.places.push_back(std::move(place));
        }
    }
    for (const Variable& variable : program.variables())
        if (variable.annotated && variable.layout)
            annotations.shards.push_back({.variable = variable.name,
                                          .mesh = meshName(annotations, variable.layout->mesh),
                                          .spec = specOf(variable, *variable.layout),
                                          .where = {program.file}});
    return annotations;
}

} // namespace shardscope
