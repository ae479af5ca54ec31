#include "analysis/served_trace.h"

#include "base/text.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace shardscope {
namespace {

/// How the results of one op, on all parts of a batch, go with its result on the whole.
enum class PartsFit : std::uint8_t { Unknown, Right, Summed, Wrong };

double widestGap(std::span<const double> ours, std::span<const double> theirs, double factor = 1) {
    double gap = 0;
    for (std::size_t i = 0; i < ours.size(); ++i)
        if (const double here = std::abs(factor * ours[i] - theirs[i]); factor * ours[i] != theirs[i])
            gap = std::isnan(here) ? HUGE_VAL : std::max(gap, here);
    return gap;
}

std::vector<Span> opsOfStep(const Recording& recording, ProcessId process, int step) {
    const std::vector<Phase>& steps = recording.processes[process].steps;
    const auto phase = std::ranges::find(steps, step, &Phase::step);
    return phase == steps.end() ? std::vector<Span>() : opSpans(recording, process, phase->start, phase->end);
}

/// The block of `whole` that is most like `part`.
Tensor likestBlock(const Tensor& part, const Tensor& whole) {
    if (part.count() == whole.count() || part.shape().size() != whole.shape().size())
        return whole;
    const auto axis = static_cast<int>(std::ranges::mismatch(part.shape(), whole.shape()).in1 - part.shape().begin());
    const std::int64_t length = part.shape()[axis];
    const std::vector<double> ours = part.toDoubles();
    Tensor best = whole;
    double least = HUGE_VAL;
    for (std::int64_t start = 0; start + length <= whole.shape()[axis]; start += length) {
        const Tensor block = slice(whole, axis, {start, start + length});
        if (const double gap = block.count() == part.count() ? widestGap(ours, block.toDoubles()) : HUGE_VAL;
            gap < least) {
            least = gap;
            best = block;
        }
    }
    return best;
}

class ServedTracer {
public:
    ServedTracer(const Recording& ours, const Recording& twin, int parts, int step)
        : m_ours(ours), m_twin(twin), m_program(*twin.programs[twin.processes.front().program]), m_parts(parts),
          m_step(step), m_rounding(roundingOf(m_program) * (step + 1)) {
        for (ProcessId process = 0; process < std::ssize(ours.processes); ++process)
            for (const Span& span : opsOfStep(ours, process, step))
                for (Held& result : resultsOf(ours, span))
                    m_results[{opOf(ours, span.site)->origin, result.variable}].push_back(std::move(result));
    }

    Divergence trace(const WrongResult& weight) {
        std::optional<Held> sum, gradient;
        for (const Span& span : opsOfStep(m_twin, 0, m_step)) {
            for (const Held& whole : resultsOf(m_twin, span)) {
                if (whole.variable == weight.value.variable + "@GRAD" && !partsOf(whole).empty())
                    gradient = whole;
                if (m_twin.sites[span.site].role != OpRole::Forward ||
                    m_program.find(whole.variable + "@GRAD") == kNoVar)
                    continue;
                const PartsFit fit = fitOf(whole);
                if (fit == PartsFit::Wrong)
                    return forMixedSamples(whole);
                if (fit == PartsFit::Summed && !sum)
                    sum = whole;
            }
        }
        const PartsFit fit = gradient ? fitOf(*gradient) : PartsFit::Unknown;
        if (sum && (fit == PartsFit::Summed || fit == PartsFit::Wrong))
            return forSum(*sum, fit == PartsFit::Summed);
        return gradient && fit == PartsFit::Wrong ? forMixedSamples(*gradient) : forUpdate(weight);
    }

private:
    std::span<const Held> partsOf(const Held& whole) const {
        const auto found =
            whole.writer ? m_results.find({m_twin.sites[*whole.writer].op, whole.variable}) : m_results.end();
        return found == m_results.end() ? std::span<const Held>() : found->second;
    }

    double boundOf(const Held& whole) const {
        double scale = largestMagnitude(whole.tensor);
        for (const Held& part : partsOf(whole))
            scale = std::max(scale, largestMagnitude(part.tensor));
        return 8 * m_rounding * scale;
    }

    PartsFit fitOf(const Held& whole) const {
        const std::span<const Held> parts = partsOf(whole);
        if (std::ssize(parts) != m_parts || !whole.tensor.known() || !isFloating(whole.tensor.dtype()) ||
            std::ranges::any_of(parts, [&](const Held& part) {
                return !part.tensor.known() || part.tensor.count() != parts.front().tensor.count();
            }))
            return PartsFit::Unknown;
        std::vector<double> theirs = whole.tensor.toDoubles(), ours;
        for (const Held& part : parts)
            std::ranges::copy(part.tensor.toDoubles(), std::back_inserter(ours));
        const double bound = boundOf(whole);
        if (ours.size() == theirs.size() * m_parts) {
            std::vector<double> sums(theirs.size());
            for (std::size_t i = 0; i < ours.size(); ++i)
                sums[i % sums.size()] += ours[i];
            return widestGap(sums, theirs, 1.0 / m_parts) <= bound ? PartsFit::Right
                   : widestGap(sums, theirs) <= bound              ? PartsFit::Summed
                                                                   : PartsFit::Wrong;
        }
        const auto isNan = [](double number) { return std::isnan(number); };
        if (ours.size() != theirs.size() || std::ranges::any_of(ours, isNan) || std::ranges::any_of(theirs, isNan))
            return PartsFit::Unknown;
        // Sorted, since the batch may lie along any axis by now.
        std::ranges::sort(ours);
        std::ranges::sort(theirs);
        return widestGap(ours, theirs) <= bound ? PartsFit::Right : PartsFit::Wrong;
    }

    Divergence at(const Held& value, const Tensor& whole, double bound) const {
        Divergence found{
            .value = value, .got = value.tensor, .expected = likestBlock(value.tensor, whole), .bound = bound};
        placeAtWriter(found, m_ours, m_step);
        return found;
    }

    Divergence atFirstPart(const Held& whole, Divergence::Pattern pattern) const {
        Divergence found = at(*std::ranges::min_element(partsOf(whole), {}, &Held::key), whole.tensor, boundOf(whole));
        found.pattern = pattern;
        completeDivergence(found, m_rounding);
        return found;
    }

    Divergence forMixedSamples(const Held& whole) const {
        Divergence found = atFirstPart(whole, Divergence::Pattern::MissingReduction);
        found.cause = fmt::format("One sample's result here depends on the others, and each of the {} parts of the "
                                  "batch sees only its own.",
                                  m_parts);
        found.fix = "Keep each sample apart until the loss, and make that a plain mean.";
        return found;
    }

    Divergence forSum(const Held& whole, bool scalesGradients) const {
        Divergence found = atFirstPart(whole, scalesGradients ? Divergence::Pattern::ConstantFactor
                                                              : Divergence::Pattern::MissingReduction);
        found.factor = scalesGradients ? 1.0 / m_parts : 1;
        found.cause = fmt::format(
            "This {} adds up one of {} parts of the batch, and the servers step on the mean of their gradients{}.",
            found.op, m_parts,
            scalesGradients ? fmt::format(", which is {} times the reference", formatFactor(found.factor)) : "");
        found.fix = "Use a loss that is a mean over the batch.";
        return found;
    }

    /// The optimizer's ops that lead up to an update, such as a weight decay.
    std::vector<Span> opsBefore(const Making& update) const {
        std::vector<Span> spans;
        for (std::vector<Source> open = update.sources; !open.empty();) {
            const Held value = open.back().held;
            open.pop_back();
            const Making making = makingOf(m_twin, value);
            if (!making.span || making.op == nullptr || making.op->role == OpRole::Forward ||
                making.op->role == OpRole::Backward || !partsOf(value).empty() ||
                stepAt(m_twin.processes.front(), value.written) != m_step || std::ranges::count(spans, making.span) > 0)
                continue;
            spans.push_back(*making.span);
            std::ranges::copy(making.sources, std::back_inserter(open));
        }
        std::ranges::sort(spans, {}, &Span::end);
        return spans;
    }

    Divergence forUpdate(const WrongResult& weight) const {
        const auto before = heldAt(m_twin, 0, weight.twin.variable, weight.twin.written - 1);
        Divergence found = at(weight.value, weight.twin.tensor, 0);
        const Making update = makingOf(m_twin, weight.twin);
        if (!update.span || !before || !before->tensor.known() || before->tensor.count() != found.got.count()) {
            completeDivergence(found, m_rounding);
            return found;
        }
        const auto changeTo = [&](const Tensor& after) {
            std::vector<double> change = after.toDoubles();
            for (std::size_t i = 0; i < change.size(); ++i)
                change[i] -= before->tensor.at(static_cast<std::int64_t>(i));
            return Tensor::of(DType::Float64, after.shape(), std::move(change));
        };
        const std::vector<Span> lost = opsBefore(update);
        found.bound = 8 * m_rounding * largestMagnitude(changeTo(found.expected));
        found.op = m_twin.sites[update.span->site].name;
        found.place.source = placeOf(m_twin, lost.empty() ? *update.span : lost.front()).source;
        found.pattern = lost.empty() ? Divergence::Pattern::OtherOp : Divergence::Pattern::MissingOp;
        found.cause = fmt::format("The servers' update is not one device's {}.", found.op);
        found.fix = "Compare the table's rule and rate with the program's optimizer; 'shardscope plan' shows them.";
        constexpr double kRoundingOfAnUpdate = 1e-2;
        if (!lost.empty()) {
            std::vector<std::string> names;
            names.reserve(lost.size());
            for (const Span& span : lost)
                names.push_back(
                    fmt::format("op {} ({})", m_twin.sites[span.site].op.index, m_twin.sites[span.site].name));
            found.cause = fmt::format("One device runs {} before its {}, and the servers do not.",
                                      listInWords(names, 4), found.op);
            found.fix = "Servers know no weight decay, and one rate for all. Put a penalty into the loss instead.";
        } else if (const auto factor =
                       constantFactor(changeTo(found.got), changeTo(found.expected), kRoundingOfAnUpdate)) {
            found.pattern = Divergence::Pattern::ConstantFactor;
            found.factor = *factor;
            found.cause = fmt::format("Its update is {} times the reference.", formatFactor(*factor));
        }
        completeDivergence(found, m_rounding);
        return found;
    }

    const Recording& m_ours;
    const Recording& m_twin;
    const Program& m_program;
    int m_parts;
    int m_step;
    double m_rounding;
    /// By the one-device op and its result.
    std::map<std::pair<OpRef, std::string>, std::vector<Held>> m_results;
};

} // namespace

Divergence traceServedWeight(const Recording& ours, const Recording& twin, int parts, const WrongResult& weight) {
    return ServedTracer(ours, twin, parts, weight.step).trace(weight);
}

} // namespace shardscope
