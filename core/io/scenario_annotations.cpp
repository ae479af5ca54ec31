// The sections of a scenario that make its Annotations.

#include "base/text.h"
#include "io/program_formats.h"
#include "io/scenario_keys.h"

#include <algorithm>

namespace shardscope::sections {
namespace {

using Kind = YamlField::Kind;

constexpr int kMostOps = 1 << 22;

/// Nested lists of ranks. The first list at each depth sets that axis's length.
Result<void> collectRanks(const YamlField& field, std::size_t depth, Shape& shape, std::vector<std::int64_t>& ranks) {
    const bool innermost = field.children.empty() || field.children.front().kind != Kind::List;
    std::int64_t length = std::ssize(field.children);
    const bool first = ranks.empty();
    std::vector<int> row;
    if (innermost) {
        row = SS_TRY(readNumbers(field, formats::kMostRanks - 1));
        length = std::ssize(row);
    }
    if (first && depth == shape.size())
        shape.push_back(length);
    if (depth >= shape.size() || shape[depth] != length || (innermost && depth + 1 != shape.size()))
        return fail(field.where, "the rows of a mesh must be equally long and equally nested");
    ranks.insert(ranks.end(), row.begin(), row.end());
    if (std::ssize(ranks) > formats::kMostRanks)
        return fail(field.where, "a mesh may have at most {} ranks", formats::kMostRanks);
    if (!innermost)
        for (const YamlField& inner : field.children)
            SS_TRY(collectRanks(inner, depth + 1, shape, ranks));
    return {};
}

Result<ProcessMesh> readMesh(const YamlField& field) {
    const YamlField* listed = &field;
    std::vector<std::string> axes;
    if (field.kind != Kind::List) {
        SS_TRY(field.allowKeys({"ranks", "axes"}));
        listed = SS_TRY(field.require("ranks"));
        if (const YamlField* names = field.find("axes"))
            axes = SS_TRY(names->texts());
        if (std::ranges::find(axes, "None") != axes.end())
            return fail(field.keyPlace, "a mesh axis cannot be called 'None', which in a spec means not split");
    }
    Shape shape;
    std::vector<std::int64_t> ranks;
    SS_TRY(collectRanks(*listed, 0, shape, ranks));
    auto mesh = formats::meshFrom(std::move(shape), ranks, std::move(axes));
    if (!mesh)
        return fail(field.keyPlace, "in '{}', {}", field.key, mesh.error().message);
    return mesh;
}

Result<ShardSpec> readSpec(const YamlField& field) {
    ShardSpec spec;
    for (const YamlField& item : SS_TRY(field.items())) {
        // `None` is what a spec copied from Python has.
        if (item.kind == Kind::Null || item.scalar == "None")
            spec.emplace_back();
        else if (item.kind == Kind::Scalar)
            spec.emplace_back(item.scalar);
        else
            return item.mustBe("a list with a mesh axis or null for each tensor axis");
    }
    return spec;
}

/// `mesh` may be left out where there is only one.
Result<std::string> readMeshName(const YamlField& entry, const Scenario& scenario) {
    if (entry.find("mesh") == nullptr && scenario.annotations.meshes.size() == 1)
        return scenario.annotations.meshes.front().name;
    return SS_TRY(entry.require("mesh"))->text();
}

template <typename Segment>
Result<Segment> readOps(const YamlField& entry) {
    Segment segment;
    segment.where = entry.where;
    if (const YamlField* block = entry.find("block"))
        segment.block = SS_TRY(block->count(0));
    const YamlField* ops = SS_TRY(entry.require("ops"));
    segment.ops = SS_TRY(readNumbers(*ops, kMostOps));
    return segment;
}

} // namespace

std::optional<std::pair<std::int64_t, std::int64_t>> parseRange(std::string_view text) {
    const std::size_t dash = text.find('-', 1);
    const auto first = parseInteger(text.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parseInteger(text.substr(dash + 1));
    if (!first || !last || *first < 0 || *last < *first)
        return std::nullopt;
    return std::pair(*first, *last);
}

Result<std::vector<int>> readNumbers(const YamlField& field, int most) {
    std::vector<int> numbers;
    for (const YamlField& item : SS_TRY(field.items())) {
        const auto range = parseRange(item.scalar);
        if (!range)
            return item.mustBe("a list of numbers from 0, or ranges such as 2-5");
        if (range->second > most || std::ssize(numbers) > most)
            return item.mustBe(fmt::format("at most {}", most));
        for (std::int64_t number = range->first; number <= range->second; ++number)
            numbers.push_back(static_cast<int>(number));
    }
    return numbers;
}

Result<void> readMeshes(const YamlField& field, Scenario& scenario) {
    for (const YamlField& entry : SS_TRY(field.entries())) {
        ProcessMesh mesh = SS_TRY(readMesh(entry));
        scenario.annotations.meshes.push_back({entry.key, std::move(mesh)});
    }
    return {};
}

Result<void> readShard(const YamlField& field, Scenario& scenario) {
    for (const YamlField& entry : SS_TRY(field.entries())) {
        SS_TRY(entry.allowKeys({"mesh", "spec", "partial", "mean_over"}));
        ShardAnnotation shard{.variable = entry.key, .where = entry.keyPlace};
        shard.mesh = SS_TRY(readMeshName(entry, scenario));
        const YamlField* spec = SS_TRY(entry.require("spec"));
        shard.spec = SS_TRY(readSpec(*spec));
        if (const YamlField* partial = entry.find("partial"))
            for (const YamlField& axis : SS_TRY(partial->entries()))
                shard.partial[axis.key] =
                    static_cast<ReduceOp>(SS_TRY(axis.choice({"sum", "max", "min", "prod", "avg"})));
        if (const YamlField* mean = entry.find("mean_over"))
            for (const std::string& axis : SS_TRY(mean->texts()))
                if (!shard.partial.emplace(axis, ReduceOp::Avg).second)
                    return fail(mean->where, "'{}' is reduced over '{}' twice", entry.key, axis);
        scenario.annotations.shards.push_back(std::move(shard));
    }
    return {};
}

Result<void> readPlace(const YamlField& field, Scenario& scenario) {
    for (const YamlField& entry : SS_TRY(field.items())) {
        SS_TRY(entry.allowKeys({"block", "ops", "mesh", "specs"}));
        auto place = SS_TRY(readOps<PlaceAnnotation>(entry));
        place.mesh = SS_TRY(readMeshName(entry, scenario));
        if (const YamlField* specs = entry.find("specs"))
            for (const YamlField& operand : SS_TRY(specs->entries()))
                place.specs[operand.key] = SS_TRY(readSpec(operand));
        scenario.annotations.places.push_back(std::move(place));
    }
    return {};
}

Result<void> readRecompute(const YamlField& field, Scenario& scenario) {
    for (const YamlField& entry : SS_TRY(field.items())) {
        SS_TRY(entry.allowKeys({"block", "ops"}));
        scenario.annotations.recompute.push_back(SS_TRY(readOps<RecomputeSegment>(entry)));
    }
    return {};
}

} // namespace shardscope::sections
