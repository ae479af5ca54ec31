#include "parallel/annotations.h"

#include "base/text.h"

namespace shardscope {

const ProcessMesh* Annotations::mesh(std::string_view name) const {
    for (const NamedMesh& named : meshes)
        if (named.name == name)
            return &named.mesh;
    return nullptr;
}

Result<Layout> Annotations::layoutOf(const ShardAnnotation& shard) const {
    const ProcessMesh* found = mesh(shard.mesh);
    if (found == nullptr) {
        std::vector<std::string> names;
        for (const NamedMesh& named : meshes)
            names.push_back(named.name);
        return fail(shard.where, "'{}' is put on mesh '{}', which is not among the meshes{}", shard.variable,
                    shard.mesh, suggestion(shard.mesh, names));
    }
    Layout layout = Layout::replicated(*found);
    const auto place = [&](const std::string& axisName, Placement placement, const std::string& what) -> Result<void> {
        const auto axis = found->axisNamed(axisName);
        if (!axis)
            return fail(shard.where, "{} over '{}', but mesh '{}' has only {}", what, axisName, shard.mesh,
                        listInWords(found->axisNames()));
        if (!layout.placements[*axis].isReplicate())
            return fail(shard.where, "{} over '{}', which the tensor already uses: a mesh axis serves a tensor once",
                        what, axisName);
        layout.placements[*axis] = placement;
        return {};
    };
    for (int axis = 0; axis < std::ssize(shard.spec); ++axis)
        if (shard.spec[axis])
            SS_TRY(place(*shard.spec[axis], Placement::shard(axis),
                         fmt::format("axis {} of '{}' is split", axis, shard.variable)));
    for (const auto& [axisName, op] : shard.partial)
        SS_TRY(place(axisName, Placement::partial(op), fmt::format("'{}' is partial", shard.variable)));
    return layout;
}

} // namespace shardscope
