#include "analysis/not_finite.h"

#include "analysis/divergence.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

std::optional<std::int64_t> firstNotFinite(const Tensor& tensor) {
    if (!tensor.known() || !isFloating(tensor.dtype()))
        return std::nullopt;
    return tensor.visit([](const auto& elements) {
        const auto found = std::ranges::find_if(elements, [](double element) { return !std::isfinite(element); });
        return found == elements.end() ? std::nullopt : std::optional<std::int64_t>(found - elements.begin());
    });
}

/// The earliest version at the end of a step that is not finite.
std::optional<Held> firstSpoilt(const Recording& recording, const std::string& name) {
    std::optional<Held> first;
    for (ProcessId process = 0; process < std::ssize(recording.processes); ++process) {
        for (const Phase& step : recording.processes[process].steps) {
            const auto held = heldAt(recording, process, name, step.end);
            if (!held || !firstNotFinite(held->tensor))
                continue;
            first = first && first->written <= held->written ? first : held;
            break;
        }
    }
    return first;
}

} // namespace

std::optional<Finding> findNotFinite(const Run& run) {
    const Recording& recording = *run.recording;
    std::optional<Held> result;
    for (const auto& [name, values] : run.fetched)
        if (!result &&
            std::ranges::any_of(values, [](const Tensor& value) { return firstNotFinite(value).has_value(); }))
            result = firstSpoilt(recording, name);
    for (const auto& [name, value] : run.parameters)
        if (!result && firstNotFinite(value))
            result = firstSpoilt(recording, name);
    if (!result)
        return std::nullopt;

    Held born = *result;
    Making making;
    for (std::optional<Held> next = born; next;) {
        born = *std::exchange(next, std::nullopt);
        making = makingOf(recording, born);
        // The latest, since an early one may be a mask's -Inf that does no harm.
        for (const Source& source : making.sources)
            if (source.held.written < born.written && (!next || source.held.written > next->written) &&
                firstNotFinite(source.held.tensor))
                next = source.held;
    }
    const Process& process = recording.processes[born.process];
    Place place = making.span ? placeOf(recording, *making.span) : Place{.moment = born.written};
    (process.rank >= 0 ? place.rank : place.process) = process.rank >= 0 ? process.rank : born.process;
    place.variable = born.variable;
    place.element = firstNotFinite(born.tensor);
    const std::string number =
        fmt::format("{} in {}{} on {}", formatReal(born.tensor.at(*place.element)), born.variable,
                    formatIndex(born.tensor.shape(), *place.element), process.name);
    return Finding{
        .severity = Severity::Warning,
        .code = "not_finite",
        .message = fmt::format("'{}' is {} in step {}, which goes back to {}.", result->variable,
                               formatReal(result->tensor.at(*firstNotFinite(result->tensor))),
                               stepAt(recording.processes[result->process], result->written) + 1, number),
        .evidence = {making.kind == Making::Kind::Given || !making.span
                         ? "That number comes from outside the program."
                         : fmt::format("{} makes it of finite operands, in {}.",
                                       recording.sites[making.span->site].name, nameOf(born.tensor.dtype()))},
        .fix = "Follow that element's history, or stop at each such op with the breakpoint 'nan or inf'.",
        .place = place};
}

} // namespace shardscope
