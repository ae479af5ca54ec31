#include "sharding/mesh.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace shardscope {

struct ProcessMesh::Data {
    Shape shape;
    std::vector<Rank> ranks;
    std::vector<std::string> axisNames;
    absl::flat_hash_map<Rank, int> positions;
};

ProcessMesh::ProcessMesh() {
    static const auto none = std::make_shared<const Data>();
    m_data = none;
}

Result<ProcessMesh> ProcessMesh::make(Shape shape, std::vector<Rank> ranks, std::vector<std::string> axisNames) {
    if (shape.empty() || ranks.empty())
        return fail("a mesh needs at least one rank");
    if (elementCount(shape) != std::ssize(ranks))
        return fail("a mesh of shape {} cannot hold the {} ranks that are listed", formatShape(shape), ranks.size());
    if (!axisNames.empty() && axisNames.size() != shape.size())
        return fail("the mesh has {} axes, but {} names are given for them", shape.size(), axisNames.size());
    for (std::size_t axis = axisNames.size(); axis < shape.size(); ++axis)
        axisNames.push_back(fmt::format("d{}", axis));
    for (const std::string& name : axisNames)
        if (std::ranges::count(axisNames, name) > 1)
            return fail("two axes of the mesh are called '{}'", name);

    auto data = std::make_shared<Data>(Data{std::move(shape), std::move(ranks), std::move(axisNames), {}});
    for (const Rank rank : data->ranks) {
        if (rank < 0)
            return fail("the mesh lists rank {}, but ranks count from 0", rank);
        if (!data->positions.emplace(rank, static_cast<int>(data->positions.size())).second)
            return fail("the mesh lists rank {} twice", rank);
    }
    ProcessMesh mesh;
    mesh.m_data = std::move(data);
    return mesh;
}

ProcessMesh ProcessMesh::line(std::vector<Rank> ranks, std::string axisName) {
    Shape shape = {std::ssize(ranks)};
    return ranks.empty() ? ProcessMesh() : make(std::move(shape), std::move(ranks), {std::move(axisName)}).value();
}

const Shape& ProcessMesh::shape() const {
    return m_data->shape;
}

const std::vector<Rank>& ProcessMesh::ranks() const {
    return m_data->ranks;
}

const std::vector<std::string>& ProcessMesh::axisNames() const {
    return m_data->axisNames;
}

std::optional<int> ProcessMesh::axisNamed(std::string_view name) const {
    const auto found = std::find(axisNames().begin(), axisNames().end(), name);
    return found == axisNames().end() ? std::nullopt : std::optional(static_cast<int>(found - axisNames().begin()));
}

std::optional<int> ProcessMesh::positionOf(Rank rank) const {
    const auto found = m_data->positions.find(rank);
    return found == m_data->positions.end() ? std::nullopt : std::optional(found->second);
}

Shape ProcessMesh::coordinatesOf(Rank rank) const {
    std::int64_t position = positionOf(rank).value();
    Shape coordinates(shape().size());
    for (std::size_t axis = coordinates.size(); axis-- > 0; position /= shape()[axis])
        coordinates[axis] = position % shape()[axis];
    return coordinates;
}

Rank ProcessMesh::rankAt(const Shape& coordinates) const {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
        position = position * shape()[axis] + coordinates[axis];
    return ranks()[position];
}

std::vector<Rank> ProcessMesh::groupAlong(Rank rank, int axis) const {
    Shape coordinates = coordinatesOf(rank);
    std::vector<Rank> group;
    for (coordinates[axis] = 0; coordinates[axis] < shape()[axis]; ++coordinates[axis])
        group.push_back(rankAt(coordinates));
    return group;
}

std::string ProcessMesh::text() const {
    if (empty())
        return "[]";
    const Shape strides = stridesOf(shape());
    const auto boundaries = [&](std::int64_t position) {
        std::size_t count = 0;
        for (std::size_t axis = 0; axis < strides.size(); ++axis)
            count += position % (strides[axis] * shape()[axis]) == 0;
        return count;
    };
    std::string out;
    for (std::int64_t position = 0; position < std::ssize(ranks()); ++position) {
        out.append(position == 0 ? "" : ",").append(boundaries(position), '[');
        out.append(std::to_string(ranks()[position])).append(boundaries(position + 1), ']');
    }
    return out;
}

bool ProcessMesh::operator==(const ProcessMesh& other) const {
    return m_data == other.m_data || (shape() == other.shape() && ranks() == other.ranks());
}

} // namespace shardscope
