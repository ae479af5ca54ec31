#pragma once

#include "base/ids.h"
#include "base/result.h"
#include "tensor/shape.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace shardscope {

/// An n-dimensional array of distinct ranks, row-major and never sorted. Immutable and cheap to copy.
class ProcessMesh {
public:
    /// No ranks: a mesh that is not set.
    ProcessMesh();
    /// Checks that the ranks are distinct and fill the shape. Axes without names are called d0, d1 and so on.
    static Result<ProcessMesh> make(Shape shape, std::vector<Rank> ranks, std::vector<std::string> axisNames = {});
    /// One axis. The ranks must be distinct.
    static ProcessMesh line(std::vector<Rank> ranks, std::string axisName = "d0");

    bool empty() const { return ranks().empty(); }
    const Shape& shape() const;
    const std::vector<Rank>& ranks() const;
    const std::vector<std::string>& axisNames() const;
    int axisCount() const { return static_cast<int>(shape().size()); }
    std::optional<int> axisNamed(std::string_view name) const;

    bool contains(Rank rank) const { return positionOf(rank).has_value(); }
    /// The index of `rank` in `ranks()`.
    std::optional<int> positionOf(Rank rank) const;
    /// The coordinates of a member. In [[0, 1], [2, 3]], rank 2 is at (1, 0).
    Shape coordinatesOf(Rank rank) const;
    Rank rankAt(const Shape& coordinates) const;
    /// The members that differ from `rank` only along `axis`, in mesh order.
    std::vector<Rank> groupAlong(Rank rank, int axis) const;

    /// "[[0,1],[2,3]]".
    std::string text() const;
    /// Shape and order count; the axes' names do not.
    bool operator==(const ProcessMesh& other) const;

private:
    struct Data;
    std::shared_ptr<const Data> m_data;
};

struct NamedMesh {
    std::string name;
    ProcessMesh mesh;
};

} // namespace shardscope
