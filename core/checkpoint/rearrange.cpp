#include "checkpoint/rearrange.h"

#include "base/text.h"
#include "checkpoint/checks.h"
#include "sharding/split_rule.h"

#include <algorithm>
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

Result<void> checkFits(const SavedTensor& tensor, const WantedLayout& wanted) {
    if (wanted.tensorAxes != tensor.shape.size())
        return fail(wanted.where, "'{}' is {}, but its spec has length {}", tensor.name, formatShape(tensor.shape),
                    wanted.tensorAxes);
    if (wanted.layout.hasPartial())
        return fail(wanted.where, "'{}' cannot be partial: a checkpoint holds values, not terms", tensor.name);
    for (std::size_t axis = 0; axis < wanted.layout.placements.size(); ++axis) {
        const Placement& placement = wanted.layout.placements[axis];
        if (!placement.isShard())
            continue;
        const std::int64_t length = tensor.shape[placement.axis], parts = wanted.layout.mesh.shape()[axis];
        const std::int64_t each = (length + parts - 1) / parts;
        if (each * (parts - 1) > length)
            return fail(wanted.where,
                        "Paddle cannot split axis {} of '{}' over {} ranks: {} pieces of {} exceed its {}",
                        placement.axis, tensor.name, parts, parts - 1, each, length);
    }
    return {};
}

/// "linear_0.w_0_moment1_0" and "master_weights.linear_0.w_0" both belong to "linear_0.w_0".
bool isStateOf(const SavedTensor& state, const SavedTensor& parameter) {
    if (state.shape != parameter.shape)
        return false;
    const std::string padded = "." + state.name + ".";
    for (const std::string& name : {parameter.name, parameter.keys.back(), parameter.internalName})
        for (auto at = padded.find(name, 1); !name.empty() && at < padded.size() - name.size();
             at = padded.find(name, at + 1))
            if (std::string_view("._").find(padded[at - 1]) != std::string_view::npos &&
                std::string_view("._").find(padded[at + name.size()]) != std::string_view::npos)
                for (const char* mark : {"moment", "master", "velocity", "opt"})
                    if (state.optimizerState || state.name.find(mark) != std::string::npos)
                        return true;
    return false;
}

void warnOfLayout(const Checkpoint& checkpoint, const SavedTensor& tensor, const Layout& layout,
                  std::vector<Finding>& findings) {
    const auto uneven = unevenSplit(layout, tensor.shape);
    if (uneven && (checkpoint.format == Format::ModelState || checkpoint.format == Format::Engine))
        findings.push_back(findingAbout(
            tensor.name, Severity::Warning, "paddle_drops_remainder",
            fmt::format("In '{}', {}; Paddle's Converter would drop the remainder.", tensor.name,
                        uneven->text(layout.mesh)),
            "Here the last piece is shorter, as in Paddle 3's dist tensors. Only distcp can hold such pieces."));
    if (tensor.shape.empty() || !isSharded(checkpoint.format) || tensor.name.find("gate_up") == std::string::npos)
        return;
    const int meshAxis = layout.mapping(tensor.shape.size()).back();
    const std::int64_t before = columnParts(tensor), after = meshAxis < 0 ? 1 : layout.mesh.shape()[meshAxis];
    if (before != after)
        findings.push_back(findingAbout(
            tensor.name, Severity::Warning, "fused_order",
            fmt::format("By its name '{}' is a fused FFN weight, and cutting its columns in {} instead of {} may mix "
                        "gate and up.",
                        tensor.name, after, before),
            fmt::format(
                "If each rank fused its own columns, split it with --ranks {} and fuse it with --ranks {} first.",
                before, after)));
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

Result<NamedLayouts> completeLayouts(const Checkpoint& checkpoint, std::span<const WantedLayout> wanted,
                                     const ProcessMesh& everyone, std::vector<Finding>& findings) {
    NamedLayouts layouts;
    std::vector<const SavedTensor*> named;
    for (const WantedLayout& entry : wanted) {
        const auto tensor = checkpoint.tensor(entry.tensor);
        if (!tensor) {
            findings.push_back(findingAbout(entry.tensor, Severity::Warning, "name_on_one_side",
                                            fmt::format("'{}' is only in the layout.", entry.tensor),
                                            "In the checkpoint, " + tensor.error().message));
            continue;
        }
        SS_TRY(checkFits(**tensor, entry));
        layouts[entry.tensor] = entry.layout;
        named.push_back(*tensor);
    }
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (!layouts.contains(name)) {
            const SavedTensor* owner = nullptr;
            for (const SavedTensor* parameter : named)
                if (isStateOf(tensor, *parameter) && (owner == nullptr || parameter->name.size() > owner->name.size()))
                    owner = parameter;
            layouts[name] = owner != nullptr ? layouts[owner->name] : Layout::replicated(everyone);
            findings.push_back(
                owner != nullptr
                    ? findingAbout(name, Severity::Info, "follows_parameter",
                                   fmt::format("'{}' is laid out like '{}'.", name, owner->name))
                    : findingAbout(name, Severity::Warning, "name_on_one_side",
                                   fmt::format("'{}' is not in the layout, so every rank gets all of it.", name)));
        }
        warnOfLayout(checkpoint, tensor, layouts[name], findings);
    }
    return layouts;
}

} // namespace shardscope::checkpoint
