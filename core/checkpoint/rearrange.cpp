#include "checkpoint/rearrange.h"

#include "base/text.h"
#include "checkpoint/checks.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope::checkpoint {
namespace {

/// Each part is cut in `groups` equal runs of columns; the fused weight has the first run of each part, then the
/// second of each, and so on.
struct Interleaving {
    std::int64_t groups = 1;
    /// For each part, how many heads it has, or FFN pieces.
    std::vector<std::int64_t> units;
};

Result<Interleaving> interleavingOf(const Fusion& fusion, std::size_t parts) {
    constexpr std::int64_t kMost = 1 << 20;
    for (const std::int64_t count : {fusion.heads.value_or(1), fusion.kvHeads.value_or(1), fusion.ranks})
        if (count < 1 || count > kMost)
            return fail("heads and ranks are counted from 1 to {}, but one is {}", kMost, count);
    if (!fusion.heads) {
        if (fusion.kvHeads)
            return fail("key/value heads are given, but no query heads");
        if (parts < 2)
            return fail("a fused weight has at least 2 parts, but {} is named", parts);
        return Interleaving{fusion.ranks, std::vector(parts, fusion.ranks)};
    }
    const std::int64_t heads = *fusion.heads, kvHeads = fusion.kvHeads.value_or(heads);
    if (parts != 3)
        return fail("with heads, the parts are Q, K and V, but {} are named", parts);
    if (heads % kvHeads != 0)
        return fail("{} query heads cannot be shared among {} key/value heads; Paddle would lose some without a word",
                    heads, kvHeads);
    if (kvHeads % fusion.ranks != 0)
        return fail("{} key/value heads cannot be shared among {} ranks", kvHeads, fusion.ranks);
    return Interleaving{kvHeads, {heads, kvHeads, kvHeads}};
}

/// Makes `columns` of `source` appear in `target`, from column `start` on.
void lendColumns(const SavedTensor& source, Interval columns, SavedTensor& target, std::int64_t start) {
    Region wanted = wholeRegion(source.shape);
    wanted.back() = columns;
    for (const Piece& piece : source.pieces)
        for (const Block& block : piece.blocks)
            if (const auto part = piece.replicaOf ? std::nullopt : intersect(block.region, wanted)) {
                Block lent = block.cropped(*part);
                lent.region.back().start += start - columns.start;
                lent.region.back().end += start - columns.start;
                target.pieces.push_back(
                    {.rank = piece.rank, .region = lent.region, .array = piece.array, .blocks = {lent}});
            }
}

/// It stays in its model's nested dict, if its name begins with those keys.
SavedTensor emptyLike(const SavedTensor& model, const std::string& name, std::int64_t width) {
    SavedTensor tensor{.name = name, .dtype = model.dtype, .shape = model.shape};
    tensor.shape.back() = width;
    tensor.optimizerState = model.optimizerState;
    std::string rest = name;
    for (std::size_t i = 0; i + 1 < model.keys.size() && rest.starts_with(model.keys[i] + "."); ++i) {
        tensor.keys.push_back(model.keys[i]);
        rest.erase(0, model.keys[i].size() + 1);
    }
    tensor.keys.push_back(rest);
    return tensor;
}

} // namespace

Result<SavedTensor> fuse(std::span<const SavedTensor* const> parts, const std::string& name, const Fusion& fusion) {
    const Interleaving order = SS_TRY(interleavingOf(fusion, parts.size()));
    const SavedTensor& first = *parts.front();
    std::int64_t width = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
        const SavedTensor& part = *parts[i];
        if (part.shape.empty())
            return fail("'{}' has no axis to fuse along", part.name);
        if (!std::equal(part.shape.begin(), part.shape.end() - 1, first.shape.begin(), first.shape.end() - 1))
            return fail("'{}' is {} and '{}' is {}, but only their last axes may differ", first.name,
                        formatShape(first.shape), part.name, formatShape(part.shape));
        if (part.dtype != first.dtype)
            return fail("'{}' is {}, but '{}' is {}", first.name, shardscope::nameOf(first.dtype), part.name,
                        shardscope::nameOf(part.dtype));
        if (part.shape.back() % order.units[i] != 0)
            return fail("the {} columns of '{}' cannot be cut for {} {}", part.shape.back(), part.name, order.units[i],
                        fusion.heads ? "heads" : "ranks");
        width += part.shape.back();
    }
    SavedTensor fused = emptyLike(first, name, width);
    std::int64_t column = 0;
    for (std::int64_t group = 0; group < order.groups; ++group)
        for (const SavedTensor* part : parts) {
            const std::int64_t run = part->shape.back() / order.groups;
            lendColumns(*part, {group * run, (group + 1) * run}, fused, column);
            column += run;
        }
    return fused;
}

Result<std::vector<SavedTensor>> splitFused(const SavedTensor& fused, std::span<const std::string> names,
                                            const Fusion& fusion) {
    const Interleaving order = SS_TRY(interleavingOf(fusion, names.size()));
    if (fused.shape.empty())
        return fail("'{}' has no axis to split along", fused.name);
    std::int64_t units = 0;
    for (const std::int64_t count : order.units)
        units += count;
    if (fused.shape.back() % units != 0)
        return fail("the {} columns of '{}' cannot be cut in {} equal {}", fused.shape.back(), fused.name, units,
                    fusion.heads ? "heads" : "parts");
    std::vector<SavedTensor> parts;
    for (std::size_t i = 0; i < names.size(); ++i)
        parts.push_back(emptyLike(fused, names[i], fused.shape.back() / units * order.units[i]));
    std::int64_t column = 0;
    for (std::int64_t group = 0; group < order.groups; ++group)
        for (SavedTensor& part : parts) {
            const std::int64_t run = part.shape.back() / order.groups;
            lendColumns(fused, {column, column + run}, part, group * run);
            column += run;
        }
    return parts;
}

std::int64_t columnParts(const SavedTensor& tensor) {
    std::set<Interval> columns;
    for (const Piece& piece : tensor.pieces)
        if (!piece.region.empty())
            columns.insert(piece.region.back());
    return std::max<std::int64_t>(std::ssize(columns), 1);
}

Result<std::vector<ColumnRun>> columnRunsOf(std::int64_t width, std::size_t parts, const Fusion& fusion) {
    const Interleaving order = SS_TRY(interleavingOf(fusion, parts));
    const std::int64_t units = std::accumulate(order.units.begin(), order.units.end(), std::int64_t{0});
    if (width == 0 || width % units != 0)
        return fail("{} columns cannot be cut in {} equal {}", width, units, fusion.heads ? "heads" : "parts");
    const std::int64_t each = width / units;
    std::vector<ColumnRun> runs;
    for (std::int64_t group = 0; group < order.groups; ++group)
        for (std::size_t part = 0; part < parts; ++part) {
            const std::int64_t count = order.units[part] / order.groups;
            for (std::int64_t index = group * count; index < (group + 1) * count; ++index) {
                const std::int64_t start = std::ssize(runs) * each;
                runs.push_back({{start, start + each}, static_cast<int>(part), index, group});
            }
        }
    return runs;
}

Result<std::vector<Finding>> applyFusion(Checkpoint& checkpoint, const FusionRequest& request) {
    const Location where{checkpoint.path.string()};
    if (request.from.empty() || request.to.empty() || (request.fuses ? request.to : request.from).size() != 1)
        return fail("{} must name one tensor", request.fuses ? "--to" : "--from");
    if (std::ranges::count(request.to, "") > 0)
        return fail("--to has an empty name");
    std::vector<const SavedTensor*> sources;
    sources.reserve(request.from.size());
    for (const std::string& name : request.from)
        sources.push_back(SS_TRY(checkpoint.tensor(name)));
    const Fusion fusion{request.heads, request.kvHeads, request.ranks.value_or(1)};
    const auto make = [&]() -> Result<std::vector<SavedTensor>> {
        if (request.fuses)
            return std::vector{SS_TRY(fuse(sources, request.to.front(), fusion))};
        return splitFused(*sources.front(), request.to, fusion);
    };
    const auto made = make();
    if (!made)
        return failAt(where, made.error());

    std::vector<Finding> findings;
    const std::int64_t parts = columnParts(*sources.front());
    if (!request.ranks && parts > 1 && (!fusion.heads || fusion.kvHeads.value_or(*fusion.heads) % parts != 0))
        findings.push_back(findingAbout(
            request.from.front(), Severity::Warning, "fused_order",
            fmt::format("The columns of '{}' are split over {} ranks, and Paddle fuses each rank's own, but here "
                        "they are taken as one device's.",
                        request.from.front(), parts),
            fmt::format("For the order that those ranks have, give --ranks {}.", parts)));
    for (const std::string& name : request.from)
        checkpoint.tensors.erase(name);
    for (const SavedTensor& tensor : *made)
        if (!checkpoint.tensors.emplace(tensor.name, tensor).second)
            return fail(where, "there is a tensor '{}' already", tensor.name);
    return findings;
}

std::vector<std::string> namesIn(std::string_view list) {
    std::vector<std::string> names;
    for (const std::string_view name : split(list, ','))
        names.emplace_back(trimmed(name));
    return names;
}

} // namespace shardscope::checkpoint
