#include "sharding/mesh_algebra.h"

#include "base/text.h"
#include "base/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace shardscope {
namespace {

constexpr std::int64_t kMostRanks = 1 << 20;

std::vector<Rank> ranksAt(const ProcessMesh& mesh, int axis, std::int64_t index) {
    const std::int64_t stride = stridesOf(mesh.shape())[axis];
    std::vector<Rank> ranks;
    for (std::int64_t position = 0; position < std::ssize(mesh.ranks()); ++position)
        if (position / stride % mesh.shape()[axis] == index)
            ranks.push_back(mesh.ranks()[position]);
    return ranks;
}

bool holdsAll(const ProcessMesh& mesh, const ProcessMesh& other) {
    return std::ranges::all_of(other.ranks(), [&](Rank rank) { return mesh.contains(rank); });
}

Result<Rank> parseRank(std::string_view text) {
    const auto number = parseInteger(text);
    if (!number || std::abs(*number) > std::numeric_limits<Rank>::max() - kMostRanks)
        return fail("'{}' is not a rank", trimmed(text));
    return static_cast<Rank>(*number);
}

/// Reads nested lists from the front of `text`. Each list must be as long as the first one at its depth.
class NestedReader {
public:
    explicit NestedReader(std::string_view text) : m_text(text) {}

    Result<ProcessMesh> read(std::vector<std::string> axisNames) {
        SS_TRY(item(0));
        if (!trimmed(m_text).empty())
            return fail("'{}' follows the mesh's last bracket", trimmed(m_text));
        return ProcessMesh::make(std::move(m_shape), std::move(m_ranks), std::move(axisNames));
    }

private:
    bool take(char c) {
        m_text = trimmed(m_text);
        const bool found = m_text.starts_with(c);
        m_text.remove_prefix(found ? 1 : 0);
        return found;
    }

    Result<void> item(std::size_t depth) {
        constexpr std::size_t kMostAxes = 16;
        const bool isList = take('[');
        if (!m_ranks.empty() && isList == (depth == m_shape.size()))
            return fail("the mesh has both a rank and a list on axis {}, but all its lists must nest alike", depth - 1);
        if (!isList) {
            const std::size_t end = std::min(m_text.find_first_of(",]"), m_text.size());
            if (end == 0)
                return fail("the mesh has an empty list or entry, but each needs a rank");
            m_ranks.push_back(SS_TRY(parseRank(m_text.substr(0, end))));
            m_text.remove_prefix(end);
            return {};
        }
        if (depth == kMostAxes)
            return fail("the mesh has more than {} axes", kMostAxes);
        m_shape.resize(std::max(m_shape.size(), depth + 1));
        std::int64_t length = 0;
        do {
            SS_TRY(item(depth + 1));
            ++length;
        } while (take(',') && !trimmed(m_text).starts_with(']'));
        if (!take(']'))
            return fail("the mesh lacks a comma or a closing bracket");
        if (m_shape[depth] != 0 && m_shape[depth] != length)
            return fail("axis {} of the mesh has lists of {} and of {} entries, but a mesh must be rectangular", depth,
                        m_shape[depth], length);
        m_shape[depth] = length;
        return {};
    }

    std::string_view m_text;
    Shape m_shape;
    std::vector<Rank> m_ranks;
};

Result<ProcessMesh> countingMesh(const Shape& shape, Rank first, std::vector<std::string> axisNames) {
    const std::int64_t count = elementCount(shape);
    if (count < 0 || count > kMostRanks)
        return fail("a mesh can have from 1 to {} ranks", formatCount(kMostRanks));
    std::vector<Rank> ranks(count);
    std::iota(ranks.begin(), ranks.end(), first);
    return ProcessMesh::make(shape, std::move(ranks), std::move(axisNames));
}

std::string_view withoutBrackets(std::string_view text) {
    text = trimmed(text);
    const bool enclosed =
        (text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'));
    return enclosed ? trimmed(text.substr(1, text.size() - 2)) : text;
}

} // namespace

std::vector<ProcessMesh> splitMesh(const ProcessMesh& mesh, int axis) {
    Shape shape = mesh.shape();
    shape[axis] = 1;
    std::vector<ProcessMesh> meshes;
    for (std::int64_t index = 0; index < mesh.shape()[axis]; ++index)
        meshes.push_back(ProcessMesh::make(shape, ranksAt(mesh, axis, index), mesh.axisNames()).value());
    return meshes;
}

ProcessMesh selectFromMesh(const ProcessMesh& mesh, int axis, std::int64_t index) {
    if (mesh.axisCount() == 1)
        return ProcessMesh::line({mesh.ranks()[index]}, mesh.axisNames()[0]);
    Shape shape = mesh.shape();
    std::vector<std::string> names = mesh.axisNames();
    shape.erase(shape.begin() + axis);
    names.erase(names.begin() + axis);
    return ProcessMesh::make(std::move(shape), ranksAt(mesh, axis, index), std::move(names)).value();
}

std::vector<Rank> mergedRanks(std::span<const ProcessMesh> meshes) {
    std::vector<Rank> ranks;
    for (const ProcessMesh& mesh : meshes)
        ranks.insert(ranks.end(), mesh.ranks().begin(), mesh.ranks().end());
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    return ranks;
}

std::optional<ProcessMesh> compatibleMesh(std::span<const ProcessMesh> meshes) {
    std::optional<ProcessMesh> kept;
    for (const ProcessMesh& mesh : meshes) {
        if (kept && kept->ranks() == mesh.ranks())
            kept = mesh.axisCount() > kept->axisCount() ? mesh : *kept;
        else if (!kept || holdsAll(mesh, *kept))
            kept = mesh;
        else if (!holdsAll(*kept, mesh))
            return std::nullopt;
    }
    return kept;
}

std::vector<ProcessMesh> pipelineStages(std::span<const ProcessMesh> meshes) {
    const std::size_t world = mergedRanks(meshes).size();
    std::vector<ProcessMesh> stages;
    std::size_t members = 0;
    for (const ProcessMesh& mesh : meshes) {
        if (mesh.ranks().size() < world && std::ranges::count(stages, mesh) == 0) {
            stages.push_back(mesh);
            members += mesh.ranks().size();
        }
    }
    return members == world && mergedRanks(stages).size() == world ? stages : std::vector<ProcessMesh>();
}

Result<ProcessMesh> parseMesh(std::string_view text, std::vector<std::string> axisNames) {
    text = trimmed(text);
    if (text.starts_with('['))
        return NestedReader(text).read(std::move(axisNames));
    if (text.find('x') != std::string_view::npos) {
        const std::size_t plus = text.find('+');
        const Rank first = plus == std::string_view::npos ? 0 : SS_TRY(parseRank(text.substr(plus + 1)));
        return countingMesh(SS_TRY(parseShape(text.substr(0, plus))), first, std::move(axisNames));
    }
    if (const std::size_t dash = text.find('-', 1); dash != std::string_view::npos) {
        const Rank first = SS_TRY(parseRank(text.substr(0, dash)));
        const Rank last = SS_TRY(parseRank(text.substr(dash + 1)));
        return countingMesh({std::int64_t{last} - first + 1}, first, std::move(axisNames));
    }
    return fail("'{}' is not a mesh: write nested lists ([[0,1],[2,3]]), a range (0-7) or a shape (2x4)", text);
}

std::string compactText(const ProcessMesh& mesh) {
    const std::vector<Rank>& ranks = mesh.ranks();
    if (ranks.size() <= 8 ||
        std::ranges::adjacent_find(ranks, [](Rank a, Rank b) { return b != a + 1; }) != ranks.end())
        return mesh.text();
    if (mesh.axisCount() == 1)
        return fmt::format("{}-{}", ranks.front(), ranks.back());
    return fmt::format("{}{}", fmt::join(mesh.shape(), "x"),
                       ranks.front() == 0 ? "" : fmt::format("+{}", ranks.front()));
}

Result<Shape> parseShape(std::string_view text) {
    const std::string_view inner = withoutBrackets(text);
    Shape shape;
    if (inner.empty())
        return shape;
    for (const std::string_view part : split(inner, inner.find('x') == std::string_view::npos ? ',' : 'x')) {
        const auto length = parseInteger(part);
        if (!length || *length < 0)
            return fail("axis {} of the shape '{}' is '{}', but a length is a whole number from 0", shape.size(),
                        trimmed(text), trimmed(part));
        shape.push_back(*length);
    }
    if (elementCount(shape) < 0)
        return fail("the shape '{}' has too many elements", trimmed(text));
    return shape;
}

Result<std::vector<Placement>> parsePlacements(std::string_view text) {
    std::vector<Placement> placements;
    for (const std::string_view part : split(withoutBrackets(text), ',')) {
        const std::string word = lowerCase(trimmed(part));
        const std::string_view argument = withoutBrackets(std::string_view(word).substr(word.empty() ? 0 : 1));
        const auto axis = parseInteger(argument);
        const auto op = argument.empty() ? ReduceOp::Sum : parseReduceOp(argument);
        if (word == "r")
            placements.push_back(Placement::replicate());
        else if (word.starts_with('s') && axis && *axis >= 0 && *axis < 1024)
            placements.push_back(Placement::shard(static_cast<int>(*axis)));
        else if (word.starts_with('p') && op)
            placements.push_back(Placement::partial(*op));
        else
            return fail("the placement for mesh axis {} is '{}', but a placement is S<tensor axis>, R, P, or P(avg), "
                        "P(max), P(min) or P(prod)",
                        placements.size(), trimmed(part));
    }
    return placements;
}

std::string describePlacement(const Placement& placement) {
    if (placement.isShard())
        return fmt::format("split along its axis {}", placement.axis);
    return placement.isPartial() ? fmt::format("partial: its value is the {} over the ranks", nameOf(placement.op))
                                 : "replicated";
}

Result<DimsMapping> mappingOfSpec(const ProcessMesh& mesh, const Shape& shape,
                                  std::span<const std::optional<std::string>> spec) {
    if (spec.size() != shape.size())
        return fail("the spec has {}, but a tensor of shape {} needs one for each of its axes",
                    formatCount(std::ssize(spec), "entry", "entries"), formatShape(shape));
    DimsMapping mapping(shape.size(), -1);
    for (std::size_t axis = 0; axis < spec.size(); ++axis) {
        if (!spec[axis])
            continue;
        const auto meshAxis = mesh.axisNamed(*spec[axis]);
        if (!meshAxis)
            return fail("tensor axis {} is to be split along '{}', but the mesh's axes are {}", axis, *spec[axis],
                        listInWords(mesh.axisNames()));
        if (const auto earlier = std::ranges::find(mapping, *meshAxis); earlier != mapping.end())
            return fail("tensor axes {} and {} are both to be split along '{}', but a mesh axis can split only one",
                        earlier - mapping.begin(), axis, *spec[axis]);
        if (mesh.shape()[*meshAxis] > 1)
            mapping[axis] = *meshAxis;
    }
    return mapping;
}

} // namespace shardscope
