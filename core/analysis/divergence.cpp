#include "analysis/divergence.h"

#include "base/units.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace shardscope {
namespace {

using Pattern = Divergence::Pattern;

bool isWithin(double got, double expected, double bound) {
    return got == expected || std::abs(got - expected) <= bound || (std::isnan(got) && std::isnan(expected));
}

bool allWithin(const Tensor& got, const Tensor& expected, double bound) {
    for (std::int64_t i = 0; i < got.count(); ++i)
        if (!isWithin(got.at(i), expected.at(i), bound))
            return false;
    return true;
}

/// For each of `parts` equal blocks along an axis, the block of `expected` that it is. Empty unless all are found.
Shape blockOrder(const Divergence& divergence, int axis, std::int64_t parts) {
    const std::int64_t length = divergence.got.shape()[axis] / parts;
    const auto block = [&](const Tensor& tensor, std::int64_t index) {
        return slice(tensor, axis, {index * length, (index + 1) * length});
    };
    Shape order;
    for (std::int64_t ours = 0; ours < parts; ++ours) {
        const Tensor got = block(divergence.got, ours);
        for (std::int64_t theirs = 0; theirs < parts && std::ssize(order) == ours; ++theirs)
            if (std::ranges::count(order, theirs) == 0 &&
                allWithin(got, block(divergence.expected, theirs), divergence.bound))
                order.push_back(theirs);
        if (std::ssize(order) == ours)
            return {};
    }
    return order;
}

void recognise(Divergence& divergence, double rounding) {
    constexpr std::int64_t kMostBlocks = 16;
    const Tensor& got = divergence.got;
    const std::int64_t first = divergence.place.element.value_or(0);
    if (!std::isfinite(got.at(first)) && std::isfinite(divergence.expected.at(first))) {
        divergence.pattern = Pattern::NotFinite;
        divergence.cause = "It is not finite where the reference is.";
        divergence.fix = "Follow the element's history to the op that overflows or divides by zero.";
        return;
    }
    if (const auto factor = got.count() > 1 ? constantFactor(got, divergence.expected, rounding) : std::nullopt) {
        divergence.pattern = Pattern::ConstantFactor;
        divergence.factor = *factor;
        divergence.cause = fmt::format("It is {} times the reference throughout.", formatFactor(*factor));
        divergence.fix = "Look for a scale that is missing, repeated or set to another number.";
        return;
    }
    for (int axis = 0; axis < std::ssize(got.shape()); ++axis) {
        for (std::int64_t parts = 2; parts <= std::min(kMostBlocks, got.shape()[axis]); ++parts) {
            const Shape order = got.shape()[axis] % parts == 0 ? blockOrder(divergence, axis, parts) : Shape();
            if (order.empty())
                continue;
            divergence.pattern = Pattern::PermutedShards;
            divergence.cause = fmt::format("Its shards are permuted: along axis {} it has the reference's blocks in "
                                           "the order {}.",
                                           axis, formatShape(order));
            divergence.fix = "Check the order of the group's ranks, and of the pieces that are joined.";
            return;
        }
    }
}

std::string detailOf(const Divergence& divergence) {
    const std::string_view reference = nameOf(divergence.reference);
    const Tensor &got = divergence.got, &expected = divergence.expected;
    if (!expected.known() || !got.known())
        return fmt::format("it is not what {} has at this point", reference);
    if (got.count() != expected.count())
        return fmt::format("its shape is {}, and {} has {}", formatShape(got.shape()), reference,
                           formatShape(expected.shape()));
    const std::int64_t first = divergence.place.element.value_or(0);
    const std::string numbers =
        fmt::format("{}, and {} has {}", formatReal(got.at(first)), reference, formatReal(expected.at(first)));
    const char* verb = divergence.terms.empty() ? "is" : "sums to";
    if (got.count() == 1)
        return fmt::format("it {} {}", verb, numbers);
    return fmt::format("{} of {} elements are off; element {} {} {}", formatCount(divergence.wrongCount),
                       formatCount(got.count()), formatIndex(got.shape(), first), verb, numbers);
}

} // namespace

bool Divergence::wrongAt(std::int64_t index) const {
    const double wanted = expected.at(index);
    return !isWithin(got.at(index), wanted,
                     std::isfinite(wanted) ? std::max(bound, 2 * epsilonOf(expected.dtype()) * std::abs(wanted))
                                           : bound);
}

std::string_view nameOf(Divergence::Pattern pattern) {
    static constexpr std::array<std::string_view, 11> names = {
        "",           "constant_factor", "permuted_shards", "missing_reduction", "double_reduction",
        "stale_copy", "replica_drift",   "wrong_operand",   "missing_op",        "other_op",
        "not_finite"};
    return names[static_cast<std::size_t>(pattern)];
}

std::string_view nameOf(Divergence::Reference reference) {
    static constexpr std::array<std::string_view, 3> names = {"one device", "the dump", "the run without the fault"};
    return names[static_cast<std::size_t>(reference)];
}

std::string formatFactor(double factor) {
    const std::string text = fmt::format("{:.4g}", factor);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::optional<double> constantFactor(const Tensor& got, const Tensor& expected, double rounding) {
    if (!got.known() || !expected.known() || got.count() != expected.count())
        return std::nullopt;
    const std::vector<double> ours = got.toDoubles(), theirs = expected.toDoubles();
    const double factor = std::inner_product(ours.begin(), ours.end(), theirs.begin(), 0.0) /
                          std::inner_product(theirs.begin(), theirs.end(), theirs.begin(), 0.0);
    if (!std::isnormal(factor))
        return std::nullopt;
    const double bound = rounding * std::abs(factor) * largestMagnitude(expected);
    for (std::size_t i = 0; i < ours.size(); ++i)
        if (!isWithin(ours[i], factor * theirs[i], bound))
            return std::nullopt;
    // A coarse type blurs 2 into 1.997.
    const bool inverse = std::abs(factor) < 1;
    const double size = inverse ? 1 / factor : factor, whole = std::round(size);
    if (std::abs(size - whole) > rounding / 2 * std::abs(size))
        return factor;
    return inverse ? 1 / whole : whole;
}

void completeDivergence(Divergence& divergence, double rounding) {
    const Tensor& got = divergence.got;
    divergence.place.variable = divergence.value.variable;
    if (!got.known() || !divergence.expected.known() || got.count() != divergence.expected.count())
        return;
    divergence.expected = divergence.expected.reshaped(got.shape());
    divergence.wrongCount = 0;
    for (std::int64_t i = 0; i < got.count(); ++i)
        if (divergence.wrongAt(i) && divergence.wrongCount++ == 0)
            divergence.place.element = i;
    if (divergence.pattern == Pattern::None && divergence.wrongCount > 0)
        recognise(divergence, rounding);
}

Finding findingOf(const Recording& recording, const Divergence& divergence) {
    const bool isDump = divergence.reference == Divergence::Reference::Dump;
    // What the user's own fault does is no error of the job's.
    const bool wasAskedFor = divergence.reference == Divergence::Reference::WithoutFaults;
    const Held& value = divergence.value;
    const int step = divergence.place.step.value_or(0);
    Finding finding{
        .severity = wasAskedFor ? Severity::Warning : Severity::Error,
        .code = wasAskedFor ? "changed_by_fault"
                : isDump    ? "differs_from_dump"
                            : "differs_from_one_device",
        .message = fmt::format("'{}' differs from {} in {} on {}: {}.", value.variable, nameOf(divergence.reference),
                               step < 0 ? "the startup" : fmt::format("step {}", step + 1),
                               recording.processes[value.process].name, detailOf(divergence)),
        .fix = divergence.fix.empty() ? "Follow the element's history, and compare the op with the reference's."
                                      : divergence.fix,
        .place = divergence.place};
    // What a factor does to training says more than one element does.
    const bool leads = divergence.symptom.starts_with("The gradient") && divergence.factor != 1;
    if (leads)
        finding.evidence.push_back(std::exchange(finding.message, divergence.symptom));
    for (const std::string& line : {divergence.cause, leads ? std::string() : divergence.symptom})
        if (!line.empty())
            finding.evidence.push_back(line);
    if (!divergence.counterpart.empty() && divergence.counterpart != value.variable) {
        finding.evidence.push_back(fmt::format("One device calls it '{}'.", divergence.counterpart));
        // PIR's numbers mean nothing outside their program.
        if (!divergence.counterpart.starts_with('%'))
            finding.details.push_back({"variable", divergence.counterpart});
    }
    finding.details.push_back({"local_variable", value.variable});
    if (!divergence.op.empty())
        finding.details.push_back({"op_type", divergence.op});
    if (divergence.place.element)
        finding.details.push_back({"element", positionOf(divergence.got.shape(), *divergence.place.element)});
    if (divergence.pattern != Pattern::None)
        finding.details.push_back({"pattern", std::string(nameOf(divergence.pattern))});
    if (divergence.factor != 1)
        finding.details.push_back({"factor", divergence.factor});
    return finding;
}

Place placeOf(const Recording& recording, const Span& span) {
    const ProcessId process = recording.lanes[span.lane].process;
    const Site& site = recording.sites[span.site];
    const Process& record = recording.processes[process];
    Place place{.step = stepAt(record, span.end), .moment = span.end, .op = site.op};
    (record.rank >= 0 ? place.rank : place.process) = record.rank >= 0 ? record.rank : process;
    if (const Op* op = opOf(recording, span.site)) {
        place.source = recording.programs[site.program]->locationOf(*op);
        place.inStartup = site.program != record.program && *place.step < 0;
    }
    return place;
}

void placeAtWriter(Divergence& divergence, const Recording& recording, int step) {
    const Held& value = divergence.value;
    const std::optional<Span> span = makingOf(recording, value).span;
    const Rank rank = recording.processes[value.process].rank;
    divergence.place = span ? placeOf(recording, *span) : Place{.moment = value.written};
    (rank >= 0 ? divergence.place.rank : divergence.place.process) = rank >= 0 ? rank : value.process;
    divergence.place.step = step;
    divergence.op = span ? recording.sites[span->site].name : "";
}

double largestMagnitude(const Tensor& tensor) {
    double largest = 0;
    if (tensor.known() && isFloating(tensor.dtype()))
        tensor.visit([&](const auto& elements) {
            for (const auto element : elements)
                if (std::isfinite(static_cast<double>(element)))
                    largest = std::max(largest, std::abs(static_cast<double>(element)));
        });
    return largest;
}

double roundingOf(const Program& program) {
    // The 16-bit types get fewer units in the last place, since kernels sum them in float32.
    double rounding = 0;
    for (const Variable& variable : program.variables())
        rounding = std::max(rounding, epsilonOf(variable.dtype) * (sizeOf(variable.dtype) == 2 ? 8 : 1024));
    return rounding > 0 ? rounding : epsilonOf(DType::Float32) * 1024;
}

} // namespace shardscope
