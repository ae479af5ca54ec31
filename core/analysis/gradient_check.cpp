#include "analysis/gradient_check.h"

#include "base/text.h"
#include "ops/communication.h"
#include "ops/registry.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace shardscope {
namespace {

/// What one optimizer op was given.
struct OptimizerInput {
    std::string parameter;
    Held gradient;
    /// The gradient before it was clipped, if it was.
    std::optional<Held> unclipped;
    /// All that the op itself multiplies the gradient by.
    double rate = 1;
};

/// Asking for the making of a sum would look up every member's term, which for all members costs their number squared.
bool isSumOverRanks(const Recording& recording, const Held& value) {
    const Op* op = value.writer ? opOf(recording, *value.writer) : nullptr;
    const auto comm = op != nullptr ? communicationOf(*op) : std::nullopt;
    return comm && (comm->kind == CommKind::AllReduce || comm->kind == CommKind::ReduceScatter);
}

/// Goes back through copies and slices, to what has a name of its own or was computed.
Held beforeMoves(const Recording& recording, Held value, bool untilNamed) {
    while ((!untilNamed || value.variable.starts_with('%')) && !isSumOverRanks(recording, value)) {
        const Making making = makingOf(recording, value);
        if ((making.kind != Making::Kind::Copy && (making.kind != Making::Kind::Move || !untilNamed)) ||
            making.sources.size() != 1)
            break;
        value = making.sources.front().held;
    }
    return value;
}

std::optional<Held> beforeClip(const Recording& recording, const Held& gradient) {
    const Held value = beforeMoves(recording, gradient, false);
    if (isSumOverRanks(recording, value))
        return std::nullopt;
    const Making making = makingOf(recording, value);
    if (making.kind != Making::Kind::Compute || making.sources.empty() || making.op->role == OpRole::Backward)
        return std::nullopt;
    const std::string_view kind = kindOf(recording, *value.writer);
    const bool byNorm = kind == "multiply" && making.sources.size() == 2 && making.sources[1].held.tensor.count() == 1;
    return byNorm || kind == "clip" || kind == "clip_by_norm" ? std::optional(making.sources.front().held)
                                                              : std::nullopt;
}

std::vector<OptimizerInput> optimizerInputs(const Recording& recording, ProcessId process, int step) {
    std::vector<OptimizerInput> found;
    const std::vector<Phase>& steps = recording.processes[process].steps;
    const auto phase = std::ranges::find(steps, step, &Phase::step);
    if (phase == steps.end())
        return found;
    for (const Span& span : opSpans(recording, process, phase->start, phase->end)) {
        const Op& op = *opOf(recording, span.site);
        if (const OpSchema* schema = schemaOf(op); schema == nullptr || schema->pattern != OpPattern::Optimizer)
            continue;
        const Making making = operandsOf(recording, span);
        const auto operand = [&](std::string_view port) -> const Held* {
            const VarId id = inputOf(op, port);
            for (const Source& source : making.sources)
                if (id != kNoVar && source.held.variable == making.program->variable(id).name &&
                    source.held.tensor.known() && making.inputs[source.input].kind() == Value::Kind::Dense)
                    return &source.held;
            return nullptr;
        };
        const Held *parameter = operand("param"), *gradient = operand("grad"), *rate = operand("learning_rate");
        if (parameter != nullptr && gradient != nullptr && rate != nullptr && rate->tensor.count() > 0)
            found.push_back({beforeMoves(recording, *parameter, true).variable, *gradient,
                             beforeClip(recording, *gradient),
                             rate->tensor.at(0) * op.attributes.real("rescale_grad").value_or(1)});
    }
    return found;
}

/// Under ZeRO a rank updates only one of several equal parts, and no layout says which: it is the most alike.
Tensor ownPart(const Tensor& got, const Tensor& expected) {
    if (!got.known() || !expected.known() || got.count() == 0 || got.count() >= expected.count() ||
        expected.count() % got.count() != 0)
        return expected;
    const Tensor whole =
        got.shape().size() == expected.shape().size() ? expected : expected.reshaped({expected.count()});
    const Shape shape = got.shape().size() == expected.shape().size() ? got.shape() : Shape{got.count()};
    const auto axis = std::ranges::mismatch(shape, whole.shape()).in1 - shape.begin();
    const std::vector<double> ours = got.toDoubles();
    Tensor best = expected;
    double nearest = -std::numeric_limits<double>::infinity();
    for (std::int64_t start = 0; start + shape[axis] <= whole.shape()[axis]; start += shape[axis]) {
        const Tensor part = slice(whole, static_cast<int>(axis), {start, start + shape[axis]});
        const std::vector<double> theirs = part.count() == got.count() ? part.toDoubles() : std::vector<double>();
        // One number points the same way as any other of its sign, so there the distance decides.
        const double size = std::sqrt(std::inner_product(theirs.begin(), theirs.end(), theirs.begin(), 0.0));
        const double along = size > 0 ? std::inner_product(theirs.begin(), theirs.end(), ours.begin(), 0.0) / size : 0;
        const double likeness = theirs.size() == 1 ? -std::abs(ours[0] - theirs[0]) : along;
        if (!theirs.empty() && likeness > nearest) {
            nearest = likeness;
            best = part;
        }
    }
    return best;
}

/// Whether the gradient is off by more than rounding, and by what factor if by one. `largest` is over all gradients.
std::optional<double> errorOf(const Tensor& got, const Tensor& expected, double largest, double rounding) {
    const bool isCoarse = rounding > 1e-3;
    const double size = largestMagnitude(expected);
    // A gradient that is truly zero comes out as rounding of its neighbours.
    const double floor = (isCoarse ? 0.25 : 0.02) * largest;
    Divergence probe{.pattern = Divergence::Pattern::OtherOp,
                     .got = got,
                     .expected = expected,
                     .bound = 8 * rounding * std::max(size, floor)};
    completeDivergence(probe, rounding);
    const auto factor = size > rounding * floor ? constantFactor(got, expected, 4 * rounding) : std::nullopt;
    // In 16 bits single elements prove little, but a factor over a whole large gradient does.
    const bool scaled = isCoarse && factor && size >= floor && got.count() > 3 && std::abs(*factor - 1) > 4 * rounding;
    return probe.wrongCount > 0 || scaled ? std::optional(factor.value_or(1)) : std::nullopt;
}

} // namespace

GradientCheck checkGradients(const Job& job, const Recording& ours, const Recording& twin, int step, double rounding,
                             const std::stop_token& stop) {
    GradientCheck check;
    const std::vector<OptimizerInput> theirs = optimizerInputs(twin, 0, step);
    std::array<double, 2> largest = {};
    for (const OptimizerInput& input : theirs) {
        largest[0] = std::max(largest[0], largestMagnitude(input.gradient.tensor));
        largest[1] = std::max(largest[1], largestMagnitude(input.unclipped.value_or(input.gradient).tensor));
    }
    std::set<std::string> compared, wrong;
    std::vector<double> factors;
    for (ProcessId process = 0; !theirs.empty() && process < std::ssize(job.ranks) && !stop.stop_requested();
         ++process) {
        for (const OptimizerInput& input : optimizerInputs(ours, process, step)) {
            const auto other = std::ranges::find(theirs, input.parameter, &OptimizerInput::parameter);
            // A job may rightly sum its gradients and divide its learning rate instead.
            if (other == theirs.end() || std::abs(input.rate - other->rate) > 1e-6 * std::abs(other->rate))
                continue;
            const bool early = input.unclipped && other->unclipped;
            const Held& got = early ? *input.unclipped : input.gradient;
            const Held& whole = early ? *other->unclipped : other->gradient;
            const auto layout = job.layouts.find(input.parameter);
            const bool isSplit = layout != job.layouts.end() && layout->second.mesh.contains(process);
            const Tensor expected =
                ownPart(got.tensor, isSplit ? distribute(whole.tensor, layout->second, process) : whole.tensor);
            if (!got.tensor.known() || !expected.known() || got.tensor.count() != expected.count())
                continue;
            if (largestMagnitude(expected) > rounding * largest[early])
                compared.insert(input.parameter);
            if (const auto factor = errorOf(got.tensor, expected, largest[early], rounding)) {
                check.wrong.push_back({got, whole, step});
                wrong.insert(input.parameter);
                factors.push_back(*factor);
            }
        }
    }
    if (wrong.empty())
        return check;
    const auto isAlike = [&](double factor) {
        return std::abs(factor - factors[0]) <= 4 * rounding * std::abs(factor);
    };
    check.factor = std::ranges::all_of(factors, isAlike) ? factors[0] : 1;
    std::vector<std::string> names;
    for (const std::string& name : wrong)
        names.push_back("'" + name + "'");
    const bool one = wrong.size() == 1, all = !one && 10 * wrong.size() >= 9 * compared.size();
    check.symptom = fmt::format(
        "The gradient{}{} {} in step {}.", one ? "" : "s", all ? "" : " of " + listInWords(names, 3),
        check.factor != 1 ? fmt::format("{} {} times the reference", one ? "is" : "are", formatFactor(check.factor))
        : one             ? "differs from the reference"
                          : "differ from the reference",
        step + 1);
    return check;
}

} // namespace shardscope
