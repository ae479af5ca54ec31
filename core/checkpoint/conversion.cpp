#include "checkpoint/conversion.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "sharding/mesh_algebra.h"
#include "sharding/split_rule.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

namespace shardscope::checkpoint {
namespace {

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

/// Of `parameters`, the one with the longest name whose state `tensor` is; else null.
const SavedTensor* ownerOf(const SavedTensor& tensor, std::span<const SavedTensor* const> parameters) {
    const SavedTensor* owner = nullptr;
    for (const SavedTensor* parameter : parameters)
        if (isStateOf(tensor, *parameter) && (owner == nullptr || parameter->name.size() > owner->name.size()))
            owner = parameter;
    return owner;
}

std::int64_t columnPartsOf(const Layout& layout, const SavedTensor& tensor) {
    const int meshAxis = layout.mapping(tensor.shape.size()).back();
    return meshAxis < 0 ? 1 : layout.mesh.shape()[meshAxis];
}

class Planner {
public:
    Planner(const Checkpoint& checkpoint, const Target& target) : m_saved(checkpoint), m_target(target) {}

    Result<Conversion> plan() && {
        m_out.result = m_saved;
        if (!m_target.meshes.empty())
            SS_TRY(completeLayouts());
        SS_TRY(findFused());
        for (const auto& [name, layout] : m_out.layouts)
            warnOfLayout(m_saved.tensors.at(name), layout);
        return std::move(m_out);
    }

private:
    void note(const std::string& name, Severity severity, const char* code, std::string message, std::string fix = {}) {
        m_out.findings.push_back(findingAbout(name, severity, code, std::move(message), std::move(fix)));
    }

    Result<void> completeLayouts() {
        std::vector<const SavedTensor*> named;
        for (const WantedLayout& entry : m_target.wanted) {
            const auto tensor = m_saved.tensor(entry.tensor);
            if (!tensor) {
                note(entry.tensor, Severity::Warning, "name_on_one_side",
                     fmt::format("'{}' is only in the layout.", entry.tensor),
                     "In the checkpoint, " + tensor.error().message);
                continue;
            }
            SS_TRY(checkFits(**tensor, entry));
            m_out.layouts[entry.tensor] = entry.layout;
            named.push_back(*tensor);
        }
        std::vector<ProcessMesh> meshes;
        for (const NamedMesh& one : m_target.meshes)
            meshes.push_back(one.mesh);
        const ProcessMesh everyone = meshes.size() == 1 ? meshes[0] : ProcessMesh::line(mergedRanks(meshes));
        for (const auto& [name, tensor] : m_saved.tensors) {
            if (m_out.layouts.contains(name))
                continue;
            const SavedTensor* owner = ownerOf(tensor, named);
            m_out.layouts[name] = owner != nullptr ? m_out.layouts[owner->name] : Layout::replicated(everyone);
            if (owner != nullptr)
                note(name, Severity::Info, "follows_parameter",
                     fmt::format("'{}' is laid out like '{}'.", name, owner->name));
            else
                note(name, Severity::Warning, "name_on_one_side",
                     fmt::format("'{}' is not in the layout, so every rank gets all of it.", name));
        }
        return {};
    }

    Result<void> findFused() {
        std::vector<const SavedTensor*> named;
        for (const FusedWeight& weight : m_target.fused) {
            bool used = false;
            for (const auto& [name, tensor] : m_saved.tensors) {
                // A pattern also matches the weight's own counters, such as Adam's powers of beta.
                if (!weight.matches(name) || elementCount(tensor.shape) <= 1)
                    continue;
                used = true;
                if (!m_out.fused.contains(name)) {
                    SS_TRY(addFused(tensor, weight));
                    named.push_back(&tensor);
                }
            }
            if (!used)
                note(weight.pattern, Severity::Warning, "name_on_one_side",
                     fmt::format("'{}' is listed as fused, but matches no tensor.", weight.pattern));
        }
        for (const auto& [name, tensor] : m_saved.tensors)
            if (const SavedTensor* owner = m_out.fused.contains(name) ? nullptr : ownerOf(tensor, named))
                SS_TRY(addFused(tensor, m_out.fused.at(owner->name).weight));
        return {};
    }

    Result<void> addFused(const SavedTensor& tensor, const FusedWeight& weight) {
        const std::size_t parts = weight.heads ? 3 : weight.parts;
        const auto layout = m_out.layouts.find(tensor.name);
        const std::int64_t before = weight.ranks.value_or(savedColumnParts(tensor));
        const std::int64_t after = layout == m_out.layouts.end() ? before : columnPartsOf(layout->second, tensor);
        const auto runsOver = [&](std::int64_t ranks) -> Result<std::vector<ColumnRun>> {
            auto runs =
                columnRunsOf(tensor.shape.back(), parts, {weight.heads, weight.kvHeads, weight.heads ? 1 : ranks});
            if (runs)
                return runs;
            return fail(weight.where, "'{}' is not {}: {}", tensor.name,
                        weight.heads ? "such a QKV weight" : fmt::format("an FFN weight for {} ranks", ranks),
                        runs.error().message);
        };
        auto oldRuns = SS_TRY(runsOver(before));
        auto newRuns = SS_TRY(runsOver(after));
        FusedColumns columns{weight, std::move(oldRuns), std::move(newRuns)};
        m_out.fused[tensor.name] = std::move(columns);
        if (weight.heads) {
            const std::int64_t groups = weight.kvHeads.value_or(*weight.heads);
            if (groups % after != 0)
                note(
                    tensor.name, Severity::Warning, "fused_order",
                    fmt::format(
                        "Cutting the columns of '{}' in {} separates query heads from their key and value heads, "
                        "of which it has {}.",
                        tensor.name, after, groups),
                    fmt::format("Use a number of ranks that divides {}, or split the weight into Q, K and V.", groups));
            return {};
        }
        return before == after ? Result<void>() : reorder(tensor, parts, before, after);
    }

    /// A missing rank's columns still count.
    static std::int64_t savedColumnParts(const SavedTensor& tensor) {
        return tensor.layout ? columnPartsOf(*tensor.layout, tensor) : columnParts(tensor);
    }

    Result<void> reorder(const SavedTensor& tensor, std::size_t count, std::int64_t before, std::int64_t after) {
        const auto parts = SS_TRY(splitFused(tensor, std::vector(count, tensor.name), {.ranks = before}));
        std::vector<const SavedTensor*> pointers;
        pointers.reserve(parts.size());
        for (const SavedTensor& part : parts)
            pointers.push_back(&part);
        m_out.result.tensors[tensor.name].pieces = SS_TRY(fuse(pointers, tensor.name, {.ranks = after})).pieces;
        note(tensor.name, Severity::Info, "fused_reordered",
             fmt::format("The columns of '{}' change their order, so that each new rank has its share of every part.",
                         tensor.name));
        return {};
    }

    void warnOfLayout(const SavedTensor& tensor, const Layout& layout) {
        const auto uneven = unevenSplit(layout, tensor.shape);
        if (uneven && (m_saved.format == Format::ModelState || m_saved.format == Format::Engine))
            note(tensor.name, Severity::Warning, "paddle_drops_remainder",
                 fmt::format("In '{}', {}; Paddle's Converter would drop the remainder.", tensor.name,
                             uneven->text(layout.mesh)),
                 "Here the last piece is shorter, as in Paddle 3's dist tensors. Only distcp can hold such pieces.");
        const auto mentions = [&](const char* mark) { return tensor.name.find(mark) != std::string::npos; };
        if (tensor.shape.empty() || !isSharded(m_saved.format) || m_out.fused.contains(tensor.name) ||
            !(mentions("gate_up") || mentions("up_gate")))
            return;
        const std::int64_t before = savedColumnParts(tensor), after = columnPartsOf(layout, tensor);
        if (before != after)
            note(tensor.name, Severity::Warning, "fused_order",
                 fmt::format("By its name '{}' is a fused FFN weight, and cutting its columns in {} instead of {} may "
                             "mix gate and up.",
                             tensor.name, after, before),
                 "If each rank fused its own columns, list it under 'fused' in the layout, and they are put in order.");
    }

    const Checkpoint& m_saved;
    const Target& m_target;
    Conversion m_out;
};

/// Columns that stay together, and how far to the right they go.
struct ColumnShift {
    Interval source;
    std::int64_t by = 0;
};

std::vector<ColumnShift> shiftsOf(const FusedColumns& fused) {
    const auto withinPart = [](const ColumnRun& run) {
        return Region{{run.index * run.columns.length(), (run.index + 1) * run.columns.length()}};
    };
    std::vector<ColumnShift> shifts;
    for (const ColumnRun& to : fused.after)
        for (const ColumnRun& from : fused.before)
            if (const auto both = from.part == to.part ? intersect(withinPart(from), withinPart(to)) : std::nullopt) {
                const std::int64_t source = from.columns.start + both->front().start - withinPart(from)[0].start;
                const std::int64_t target = to.columns.start + both->front().start - withinPart(to)[0].start;
                shifts.push_back({{source, source + both->front().length()}, target - source});
            }
    return shifts;
}

Region shifted(Region region, std::int64_t columns) {
    if (!region.empty())
        region.back() = {region.back().start + columns, region.back().end + columns};
    return region;
}

} // namespace

bool FusedWeight::matches(const std::string& name) const {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

Result<Conversion> planConversion(const Checkpoint& checkpoint, const Target& target) {
    return Planner(checkpoint, target).plan();
}

Target targetOnMesh(const Checkpoint& checkpoint, const ProcessMesh& mesh) {
    Target target{.meshes = {{"all", mesh}}};
    for (const auto& [name, tensor] : checkpoint.tensors) {
        WantedLayout wanted{name, Layout::replicated(mesh), tensor.shape.size()};
        std::vector<int> axes = splitAxesOf(tensor);
        for (int meshAxis = mesh.axisCount() - 1; meshAxis >= 0 && !axes.empty(); --meshAxis, axes.pop_back()) {
            wanted.layout.placements[meshAxis] = Placement::shard(axes.back());
            if (mesh.shape()[meshAxis] == 1 || !checkFits(tensor, wanted))
                wanted.layout.placements[meshAxis] = Placement::replicate();
        }
        target.wanted.push_back(std::move(wanted));
    }
    return target;
}

Result<Target> withLayoutOf(const Checkpoint& checkpoint, Target target, const std::string& name,
                            const Layout& layout) {
    const SavedTensor& tensor = *SS_TRY(checkpoint.tensor(name));
    if (std::ssize(layout.placements) != layout.mesh.axisCount())
        return fail("the mesh has {}, and each needs one placement",
                    formatCount(layout.mesh.axisCount(), "axis", "axes"));
    for (const Placement& placement : layout.placements) {
        if (placement.isShard() && placement.axis >= std::ssize(tensor.shape))
            return fail("'{}' is {}, so it has no axis {}", name, formatShape(tensor.shape), placement.axis);
        if (placement.isShard() && std::ranges::count(layout.placements, placement) > 1)
            return fail("a layout splits axis {} of '{}' over one mesh axis at most", placement.axis, name);
    }
    if (std::ranges::count(target.meshes, layout.mesh, &NamedMesh::mesh) == 0)
        target.meshes.push_back({fmt::format("mesh_{}", target.meshes.size()), layout.mesh});
    std::erase_if(target.wanted, [&](const WantedLayout& wanted) { return wanted.tensor == name; });
    for (WantedLayout& wanted : target.wanted)
        if (const auto other = checkpoint.tensors.find(wanted.tensor);
            other != checkpoint.tensors.end() && isStateOf(other->second, tensor))
            wanted.layout = layout;
    target.wanted.push_back({name, layout, tensor.shape.size()});
    return target;
}

Result<ProcessMesh> parseTargetMesh(std::string_view text) {
    const auto count = parseInteger(text);
    if (count && *count < 1)
        return fail("a mesh has at least 1 rank, but {} are asked for", *count);
    const ProcessMesh mesh = SS_TRY(parseMesh(count ? fmt::format("0-{}", *count - 1) : std::string(text)));
    if (mesh.axisCount() > 2)
        return mesh;
    const std::vector<std::string> names{"dp", "mp"};
    return ProcessMesh::make(mesh.shape(), mesh.ranks(), {names.end() - mesh.axisCount(), names.end()});
}

std::vector<int> splitAxesOf(const SavedTensor& tensor) {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(tensor.shape); ++axis)
        if (std::ranges::any_of(tensor.pieces,
                                [&](const Piece& piece) { return piece.region[axis].length() < tensor.shape[axis]; }))
            axes.push_back(axis);
    return axes;
}

std::optional<NamedLayouts> savedLayouts(const Checkpoint& checkpoint) {
    NamedLayouts layouts;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (!tensor.layout)
            return std::nullopt;
        layouts[name] = *tensor.layout;
    }
    return layouts;
}

std::vector<Move> movesOf(const SavedTensor& tensor, const Conversion& conversion) {
    const auto layout = conversion.layouts.find(tensor.name);
    if (layout == conversion.layouts.end())
        return {};
    std::map<Region, std::vector<Rank>> holders;
    for (const Rank rank : layout->second.mesh.ranks())
        holders[layout->second.regionOf(tensor.shape, rank)].push_back(rank);
    std::vector<ColumnShift> shifts{{{0, tensor.shape.empty() ? 1 : tensor.shape.back()}}};
    if (const auto fused = conversion.fused.find(tensor.name);
        fused != conversion.fused.end() && fused->second.before.size() != fused->second.after.size())
        shifts = shiftsOf(fused->second);

    std::vector<Move> moves;
    for (const auto& [region, ranks] : holders)
        for (const ColumnShift& shift : shifts) {
            Region columns = wholeRegion(tensor.shape);
            if (!columns.empty())
                columns.back() = shift.source;
            const auto wanted = intersect(shifted(region, -shift.by), columns);
            for (const Piece& piece : wanted ? std::span(tensor.pieces) : std::span<const Piece>())
                for (const Block& block : piece.blocks)
                    if (const auto part = piece.replicaOf ? std::nullopt : intersect(block.region, *wanted))
                        moves.push_back({piece.rank, ranks, *part, shifted(*part, shift.by)});
        }
    return moves;
}

} // namespace shardscope::checkpoint
