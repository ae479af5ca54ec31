#include "checkpoint/checks.h"

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>

namespace shardscope::checkpoint {
namespace {

bool isComplex(DType dtype) {
    return dtype == DType::Complex64 || dtype == DType::Complex128;
}

/// Appends the parts of `box` that lie outside `cut`, which is within it.
void appendRemainder(Region box, const Region& cut, std::vector<Region>& parts) {
    for (std::size_t i = 0; i < box.size(); ++i) {
        for (const Interval side : {Interval{box[i].start, cut[i].start}, Interval{cut[i].end, box[i].end}})
            if (side.length() > 0)
                parts.emplace_back(box)[i] = side;
        box[i] = cut[i];
    }
}

void checkRegions(const SavedTensor& tensor, std::vector<Finding>& findings) {
    const auto gap = firstGap(tensor);
    if (gap)
        findings.push_back(findingAbout(
            tensor.name, Severity::Error, "gap",
            fmt::format("No file holds {} of '{}', which is {}.", formatRegion(*gap), tensor.name,
                        formatShape(tensor.shape)),
            "Look for a rank's missing file. Paddle 3.0 also leaves gaps where two mesh axes split one tensor axis."));

    std::vector<std::pair<Rank, const Region*>> boxes;
    std::int64_t unclaimed = elementCount(tensor.shape);
    for (const Piece& piece : tensor.pieces)
        for (const Block& block : piece.blocks)
            if (!piece.replicaOf) {
                boxes.emplace_back(piece.rank, &block.region);
                unclaimed = std::max<std::int64_t>(unclaimed - elementCount(shapeOf(block.region)), -1);
            }
    if (!gap && unclaimed == 0)
        return;
    for (std::size_t i = 0; i < boxes.size(); ++i)
        for (std::size_t j = 0; j < i; ++j)
            if (const auto both = intersect(*boxes[i].second, *boxes[j].second)) {
                findings.push_back(
                    findingAbout(tensor.name, Severity::Error, "overlap",
                                 fmt::format("The pieces of '{}' on ranks {} and {} are no replicas, yet both hold {}.",
                                             tensor.name, boxes[j].first, boxes[i].first, formatRegion(*both)),
                                 "Check that all files come from one save. The first piece is the one that is read."));
                return;
            }
}

/// Adds what differs within `region` to `difference`.
Result<void> compareRegion(const SavedTensor& left, const SavedTensor& right, const Region& region,
                           std::optional<double> tolerance, Difference& difference, Progress& progress) {
    const bool sameType = left.dtype == right.dtype;
    const bool byBits = sameType && (!tolerance || !isFloating(left.dtype) || isComplex(left.dtype));
    const std::size_t size = sizeOf(left.dtype);
    std::string ours, theirs;
    return forEachSlab(region, progress, [&](const Region& slab) -> Result<void> {
        SS_TRY(readRegion(left, slab, ours));
        SS_TRY(readRegion(right, slab, theirs));
        if (sameType && ours == theirs)
            return {};
        for (std::size_t i = 0; i < ours.size() / size; ++i) {
            if (sameType && std::memcmp(&ours[i * size], &theirs[i * size], size) == 0)
                continue;
            const double a = numberAt(left.dtype, ours, i), b = numberAt(right.dtype, theirs, i);
            if (!byBits && (a == b || std::abs(a - b) <= tolerance.value_or(0)))
                continue;
            if (difference.count++ == 0)
                difference = {left.name, 1, positionIn(slab, static_cast<std::int64_t>(i)), a, b};
            if (!std::isnan(difference.largest) && !(std::abs(a - b) <= difference.largest))
                difference.largest = std::abs(a - b);
        }
        return {};
    });
}

Result<void> checkReplicas(const SavedTensor& tensor, std::vector<Finding>& findings, Progress& progress) {
    for (const Piece& piece : tensor.pieces) {
        if (!piece.replicaOf)
            continue;
        const Piece& first = tensor.pieces[*piece.replicaOf];
        Difference difference;
        for (const Block& block : piece.blocks)
            SS_TRY(compareRegion(onlyPiece(tensor, first), onlyPiece(tensor, piece), block.region, {}, difference,
                                 progress));
        if (difference.count == 0)
            continue;
        findings.push_back(findingAbout(
            tensor.name, Severity::Error, "replicas_differ",
            fmt::format("The replicas of '{}' differ in {}: at {}, rank {} has {} and rank {} has {}.", tensor.name,
                        formatCount(difference.count, "element"), formatShape(difference.position), first.rank,
                        difference.left, piece.rank, difference.right),
            "Look for a gradient that is not all-reduced, or for seeds that differ. The first replica is the one that "
            "is read, here and in Paddle."));
        findings.back().place.rank = piece.rank;
    }
    return {};
}

/// Whether any element has every bit of its exponent set. The compiler makes vector code of this.
template <typename Bits>
bool anyWithBits(std::string_view bytes, Bits exponent) {
    constexpr std::size_t kBlock = 64;
    const std::size_t count = bytes.size() / sizeof(Bits);
    std::array<Bits, kBlock> block{};
    Bits found = 0;
    for (std::size_t at = 0; at < count; at += kBlock) {
        std::memcpy(block.data(), bytes.data() + at * sizeof(Bits), std::min(kBlock, count - at) * sizeof(Bits));
        for (const Bits bits : block)
            found |= (bits & exponent) == exponent ? 1 : 0;
    }
    return found != 0;
}

bool allFinite(DType dtype, std::string_view bytes) {
    if (dtype == DType::Float64)
        return !anyWithBits(bytes, std::uint64_t{0x7ff} << 52);
    if (dtype == DType::Float32)
        return !anyWithBits(bytes, std::uint32_t{0xff} << 23);
    return !anyWithBits<std::uint16_t>(bytes, dtype == DType::Float16 ? 0x7c00 : 0x7f80);
}

Result<void> checkFinite(const SavedTensor& tensor, std::vector<Finding>& findings, Progress& progress) {
    if (!isFloating(tensor.dtype) && !isComplex(tensor.dtype))
        return {};
    const DType part = tensor.dtype == DType::Complex64    ? DType::Float32
                       : tensor.dtype == DType::Complex128 ? DType::Float64
                                                           : tensor.dtype;
    struct Tally {
        std::int64_t count = 0;
        Rank rank = 0;
        Shape position;
    } nans, infinities;
    for (const Piece& piece : tensor.pieces) {
        if (piece.replicaOf)
            continue;
        for (const Block& block : piece.blocks) {
            std::int64_t seen = 0;
            const auto scan = [&](std::string_view bytes) -> Result<void> {
                const std::size_t count = bytes.size() / sizeOf(part);
                if (allFinite(part, bytes)) {
                    seen += static_cast<std::int64_t>(count);
                    return {};
                }
                for (std::size_t i = 0; i < count; ++i, ++seen)
                    if (const double value = numberAt(part, bytes, i); !std::isfinite(value))
                        if (Tally& tally = std::isnan(value) ? nans : infinities; tally.count++ == 0)
                            tally = {1, piece.rank, positionIn(block.region, part == tensor.dtype ? seen : seen / 2)};
                return {};
            };
            SS_TRY(streamRegion(onlyPiece(tensor, piece), block.region, progress, scan));
        }
    }
    // An attention mask may hold infinities on purpose.
    for (const Tally* tally : {&nans, &infinities}) {
        if (tally->count == 0)
            continue;
        const bool nan = tally == &nans;
        findings.push_back(findingAbout(tensor.name, nan ? Severity::Error : Severity::Warning,
                                        nan ? "nan_values" : "infinite_values",
                                        fmt::format("'{}' holds {}, the first at {} on rank {}.", tensor.name,
                                                    formatCount(tally->count, nan ? "NaN" : "infinite value"),
                                                    formatShape(tally->position), tally->rank),
                                        "If training diverged, resume from an earlier checkpoint."));
        findings.back().place.rank = tally->rank;
    }
    return {};
}

/// A hash of each index of the last axis.
Result<std::vector<std::uint64_t>> columnHashes(const SavedTensor& tensor, Progress& progress) {
    std::vector<std::uint64_t> hashes(tensor.shape.back());
    const std::size_t size = sizeOf(tensor.dtype);
    std::size_t column = 0;
    SS_TRY(streamRegion(tensor, wholeRegion(tensor.shape), progress, [&](std::string_view bytes) -> Result<void> {
        for (std::size_t at = 0; at < bytes.size(); at += size, column = (column + 1) % hashes.size())
            hashes[column] = RandomKey(hashes[column]).with(bytes.substr(at, size)).bits(0);
        return {};
    }));
    return hashes;
}

/// The same columns in another order are the mark of a fused weight that was cut the wrong way.
Result<void> checkColumnOrder(const SavedTensor& left, const SavedTensor& right, std::vector<Finding>& findings,
                              Progress& progress) {
    constexpr std::int64_t kMostColumns = 1 << 22;
    if (left.dtype != right.dtype || left.shape.empty() || left.shape.back() > kMostColumns)
        return {};
    const auto ours = SS_TRY(columnHashes(left, progress));
    const auto theirs = SS_TRY(columnHashes(right, progress));
    if (ours == theirs || std::multiset(ours.begin(), ours.end()) != std::multiset(theirs.begin(), theirs.end()))
        return {};
    const auto [moved, place] = std::ranges::mismatch(ours, theirs);
    const auto target = std::find(place, theirs.end(), *moved);
    const auto length = std::mismatch(moved, ours.end(), target, theirs.end()).first - moved;
    const auto from = moved - ours.begin(), to = target - theirs.begin();
    findings.push_back(findingAbout(
        left.name, Severity::Error, "fused_order",
        fmt::format("'{}' has the same columns in another order: columns {}:{} of the first are {}:{} of the second.",
                    left.name, from, from + length, to, to + length),
        "If it is a fused weight, split it with the --ranks that it was fused on, and fuse it for the new count. "
        "Otherwise its pieces were joined in the wrong order."));
    return {};
}

} // namespace

Finding findingAbout(const std::string& tensor, Severity severity, std::string code, std::string message,
                     std::string fix) {
    Finding finding{
        .severity = severity, .code = std::move(code), .message = std::move(message), .fix = std::move(fix)};
    finding.place.variable = tensor;
    return finding;
}

std::vector<Finding> folded(const std::vector<Finding>& findings) {
    constexpr std::size_t kMostLines = 5;
    std::vector<Finding> result;
    std::set<std::pair<std::string, Severity>> done;
    for (const Finding& first : findings) {
        if (first.place.variable.empty()) {
            result.push_back(first);
            continue;
        }
        if (!done.emplace(first.code, first.severity).second)
            continue;
        Finding& all = result.emplace_back(first);
        std::vector<std::string> names;
        std::size_t others = 0;
        for (const Finding& other : findings) {
            if (other.code != first.code || other.severity != first.severity || other.place.variable.empty())
                continue;
            if (names.empty() || names.back() != other.place.variable)
                names.push_back(other.place.variable);
            if (&other != &first && ++others <= kMostLines)
                all.evidence.push_back(other.message);
        }
        if (others > kMostLines)
            all.evidence.push_back(fmt::format("And {} more like these.", others - kMostLines));
        all.details.push_back({"tensors", std::move(names)});
    }
    return result;
}

std::optional<Region> firstGap(const SavedTensor& tensor) {
    if (elementCount(tensor.shape) == 0)
        return std::nullopt;
    std::vector<Region> open{wholeRegion(tensor.shape)};
    for (const Piece& piece : tensor.pieces)
        for (const Block& block : piece.blocks) {
            std::vector<Region> rest;
            for (Region& box : open)
                if (const auto cut = intersect(box, block.region))
                    appendRemainder(std::move(box), *cut, rest);
                else
                    rest.push_back(std::move(box));
            open = std::move(rest);
        }
    return open.empty() ? std::nullopt : std::optional(std::ranges::min(open));
}

void checkLoader(Format format, const SavedTensor& tensor, const Layout& layout, std::vector<Finding>& findings) {
    if (format != Format::ModelState && format != Format::Engine)
        return;
    // Both loaders join a piece only to a neighbour that they already have, and drop one that starts a new row.
    int splitAxes = 0;
    for (const int axis : layout.mapping(tensor.shape.size()))
        splitAxes += axis >= 0 && layout.mesh.shape()[axis] > 1 ? 1 : 0;
    if (splitAxes > 1)
        findings.push_back(findingAbout(
            tensor.name, Severity::Warning, "paddle_drops_pieces",
            fmt::format("'{}' is split along {} of its axes, so Paddle would lose pieces of it in merging them for "
                        "another layout.",
                        tensor.name, splitAxes),
            "The files are right. Convert them here to the very layout that the job has."));
    // Both loaders take the n-th file for the n-th rank of the mesh. Engine's sorts the files' names as text.
    const std::vector<Rank>& ranks = layout.mesh.ranks();
    std::vector<Rank> files = ranks;
    std::ranges::sort(files);
    const bool ascending = files == ranks;
    if (format == Format::Engine)
        std::ranges::sort(files, {}, [](Rank rank) { return std::to_string(rank); });
    if (files == ranks)
        return;
    std::set<Region> filled;
    for (std::size_t i = 0; i < ranks.size(); ++i) {
        const Region region = layout.regionOf(tensor.shape, ranks[i]);
        if (!filled.insert(region).second || region == layout.regionOf(tensor.shape, files[i]))
            continue;
        findings.push_back(findingAbout(
            tensor.name, Severity::Warning, ascending ? "paddle_scrambles_file_order" : "paddle_scrambles_mesh_order",
            fmt::format("Paddle would scramble '{}' on loading: it takes rank {}'s piece for rank {}'s, since {}.",
                        tensor.name, files[i], ranks[i],
                        ascending ? "Engine sorts file names as text"
                                  : fmt::format("the mesh {} does not ascend", layout.mesh.text())),
            "The files are right. Before Paddle loads them, convert them to distcp, or to an ascending mesh (for "
            "Engine, of at most 10 ranks)."));
        return;
    }
}

Result<std::vector<Finding>> check(const Checkpoint& checkpoint, Depth depth, Progress& progress) {
    progress.begin("Checking " + checkpoint.path.string());
    std::vector<Finding> findings = checkpoint.findings;
    double done = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        progress.setFraction(done++ / static_cast<double>(checkpoint.tensors.size()));
        checkRegions(tensor, findings);
        if (tensor.layout)
            checkLoader(checkpoint.format, tensor, *tensor.layout, findings);
        if (depth >= Depth::Replicas)
            SS_TRY(checkReplicas(tensor, findings, progress));
        if (depth >= Depth::Values)
            SS_TRY(checkFinite(tensor, findings, progress));
    }
    return findings;
}

Result<Comparison> compare(const Checkpoint& left, const Checkpoint& right, std::optional<double> tolerance,
                           Progress& progress) {
    progress.begin("Comparing");
    Comparison result;
    const auto report = [&](const std::string& name, const char* code, std::string message) {
        result.findings.push_back(findingAbout(name, Severity::Error, code, std::move(message)));
    };
    for (const auto& [name, ours] : left.tensors) {
        const auto found = right.tensors.find(name);
        if (found == right.tensors.end()) {
            report(name, "name_on_one_side", fmt::format("'{}' is only in {}.", name, left.path.string()));
            continue;
        }
        const SavedTensor& theirs = found->second;
        if (ours.shape != theirs.shape) {
            report(name, "shapes_differ",
                   fmt::format("'{}' is {} in the first and {} in the second.", name, formatShape(ours.shape),
                               formatShape(theirs.shape)));
            continue;
        }
        if (firstGap(ours) || firstGap(theirs)) {
            report(name, "not_compared", fmt::format("'{}' cannot be compared, since part of it is missing.", name));
            continue;
        }
        if (ours.dtype != theirs.dtype) {
            report(name, "dtypes_differ",
                   fmt::format("'{}' is {} in the first and {} in the second.", name, shardscope::nameOf(ours.dtype),
                               shardscope::nameOf(theirs.dtype)));
            if (isComplex(ours.dtype) || isComplex(theirs.dtype))
                continue;
            if (tolerance)
                result.findings.back().severity = Severity::Warning;
        }
        Difference difference;
        SS_TRY(compareRegion(ours, theirs, wholeRegion(ours.shape), tolerance, difference, progress));
        if (difference.count == 0) {
            ++result.equalTensors;
            continue;
        }
        report(name, "values_differ",
               fmt::format("'{}' differs in {} of {}, first at {}: {} against {}.", name, formatCount(difference.count),
                           formatCount(elementCount(ours.shape), "element"), formatShape(difference.position),
                           difference.left, difference.right));
        result.differences.push_back(std::move(difference));
        SS_TRY(checkColumnOrder(ours, theirs, result.findings, progress));
    }
    for (const auto& [name, theirs] : right.tensors)
        if (!left.tensors.contains(name))
            report(name, "name_on_one_side", fmt::format("'{}' is only in {}.", name, right.path.string()));
    return result;
}

} // namespace shardscope::checkpoint
