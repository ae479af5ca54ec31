#include "analysis/dump_check.h"

#include "base/text.h"
#include "base/units.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

class DumpComparer {
public:
    DumpComparer(const Recording& recording, const NamedLayouts& layouts) : m_recording(recording), m_layouts(layouts) {
        for (const ProgramPtr& program : recording.programs)
            m_rounding = std::max(m_rounding, roundingOf(*program));
    }

    void compare(const Dump& dump) {
        for (const auto& [name, tensor] : dump.tensors) {
            const std::int64_t before = compared;
            for (ProcessId process = 0; tensor.known() && process < std::ssize(m_recording.processes); ++process)
                if (dump.processes.empty() || std::ranges::count(dump.processes, process) > 0)
                    if (auto wrong = compareSteps(name, tensor, process, dump.processes.empty());
                        wrong && (!first || wrong->value.key() < first->value.key()))
                        first = std::move(wrong);
            if (compared == before)
                unused.insert("'" + name + "'");
        }
    }

    std::optional<Divergence> first;
    std::int64_t compared = 0;
    std::set<std::string> unused;

private:
    /// Latest first. A parameter may have been dumped before or after its update, so the step's first is there too.
    std::vector<Held> versionsIn(ProcessId process, const std::string& name, const Phase& step) const {
        std::vector<Held> versions;
        for (auto held = heldAt(m_recording, process, name, step.end); held && held->tensor.known();
             held = held->written > step.start ? heldAt(m_recording, process, name, held->written - 1) : std::nullopt)
            if (held->written > step.start || isKept(process, name))
                versions.push_back(*held);
        return versions;
    }

    bool isKept(ProcessId process, const std::string& name) const {
        const std::int32_t index = m_recording.processes[process].program;
        const VarId id = index < 0 ? kNoVar : m_recording.programs[index]->find(name);
        return id != kNoVar && m_recording.programs[index]->variable(id).persistable;
    }

    /// Nobody says when a file of weights was saved, so those agree if they do in any step.
    std::optional<Divergence> compareSteps(const std::string& name, const Tensor& dumped, ProcessId process,
                                           bool isWhole) {
        const auto found = isWhole ? m_layouts.find(name) : m_layouts.end();
        const Layout* layout = found == m_layouts.end() ? nullptr : &found->second;
        const Rank rank = m_recording.processes[process].rank;
        if (layout != nullptr && !layout->mesh.contains(rank))
            return std::nullopt;
        std::optional<Divergence> closest;
        for (const Phase& step : m_recording.processes[process].steps) {
            const std::vector<Held> versions = step.step < 0 ? std::vector<Held>() : versionsIn(process, name, step);
            if (versions.empty())
                continue;
            const Shape &own = versions.front().tensor.shape(), &shape = dumped.shape();
            const bool hasSteps =
                shape.size() == own.size() + 1 || (elementCount(own) == 1 && dumped.count() > 1 && layout == nullptr);
            if (hasSteps ? step.step >= shape.front() : step.step > 0 && !isKept(process, name))
                break;
            Tensor expected =
                hasSteps ? slice(dumped, 0, {step.step, step.step + 1}).reshaped({shape.begin() + 1, shape.end()})
                         : dumped;
            const bool isPartial = layout != nullptr && layout->hasPartial();
            if (layout != nullptr && !isPartial && expected.shape().size() == own.size())
                expected = distribute(expected, *layout, rank);
            compared += hasSteps || !closest ? 1 : 0;
            std::optional<Divergence> wrong = differenceOf(versions, expected, step, isPartial ? layout : nullptr);
            if (hasSteps == wrong.has_value())
                return wrong;
            if (wrong && (!closest || distanceOf(*wrong) < distanceOf(*closest)))
                closest = std::move(wrong);
        }
        return closest;
    }

    static double distanceOf(const Divergence& divergence) {
        double sum = 0;
        for (std::int64_t i = 0; i < std::min(divergence.got.count(), divergence.expected.count()); ++i)
            sum += std::abs(divergence.got.at(i) - divergence.expected.at(i));
        return sum;
    }

    std::optional<Divergence> differenceOf(const std::vector<Held>& versions, const Tensor& expected, const Phase& step,
                                           const Layout* partial) const {
        const Held& last = versions.front();
        const double rounding =
            std::max(m_rounding, sizeOf(expected.dtype()) == 2 ? 8 * epsilonOf(expected.dtype()) : 0) * (step.step + 1);
        const Making making = makingOf(m_recording, last);
        // A small difference of large terms is as uncertain as they are.
        double least = making.sources.empty() ? 0 : std::numeric_limits<double>::max();
        for (const Source& source : making.sources)
            if (isFloating(source.held.tensor.dtype()))
                least = std::min(least, largestMagnitude(source.held.tensor));
        least = least == std::numeric_limits<double>::max() ? 0 : least;
        Divergence divergence{.reference = Divergence::Reference::Dump,
                              .value = last,
                              .expected = expected,
                              .bound = rounding * std::max(largestMagnitude(expected), least)};
        const auto agrees = [&](const Tensor& got) {
            Divergence probe = divergence;
            probe.got = got;
            probe.pattern = Divergence::Pattern::OtherOp;
            completeDivergence(probe, rounding);
            return got.count() == expected.count() && probe.wrongCount == 0;
        };
        divergence.got = last.tensor;
        if (partial != nullptr) {
            const auto pieceOf = [&](Rank rank) -> std::optional<Tensor> {
                const ProcessId process = processOfRank(m_recording, rank);
                const auto& steps = m_recording.processes[std::max(process, 0)].steps;
                const auto same = std::ranges::find(steps, step.step, &Phase::step);
                const auto held = process < 0 || same == steps.end()
                                      ? std::nullopt
                                      : heldAt(m_recording, process, last.variable, same->end);
                return held ? std::optional(held->tensor) : std::nullopt;
            };
            divergence.got = assemble(*partial, pieceOf).value_or(last.tensor);
        }
        if (agrees(divergence.got) ||
            std::ranges::any_of(versions, [&](const Held& held) { return agrees(held.tensor); }))
            return std::nullopt;

        placeAtWriter(divergence, m_recording, step.step);
        completeDivergence(divergence, rounding);
        if (divergence.got.count() != last.tensor.count())
            divergence.place.element.reset();
        if (divergence.pattern == Divergence::Pattern::None)
            noteOtherSource(divergence, step, agrees);
        divergence.symptom = "Each dumped value that is made before it agrees, so the real run parts from this one "
                             "at this op or at one since the last of those.";
        return divergence;
    }

    /// The real run may have had an earlier step's value, or another rank's.
    void noteOtherSource(Divergence& divergence, const Phase& step,
                         const std::function<bool(const Tensor&)>& agrees) const {
        const Held& value = divergence.value;
        if (const auto earlier = heldAt(m_recording, value.process, value.variable, step.start);
            earlier && agrees(earlier->tensor)) {
            divergence.pattern = Divergence::Pattern::StaleCopy;
            divergence.cause = "The dump is a stale copy: it holds the value of the step before.";
            return;
        }
        for (ProcessId other = 0; other < std::ssize(m_recording.processes); ++other) {
            const auto& steps = m_recording.processes[other].steps;
            const auto same = std::ranges::find(steps, step.step, &Phase::step);
            if (const auto held =
                    same == steps.end() ? std::nullopt : heldAt(m_recording, other, value.variable, same->end);
                held && held->tensor.known() && agrees(held->tensor)) {
                divergence.pattern = Divergence::Pattern::PermutedShards;
                divergence.cause = fmt::format("The shards are permuted: the dump holds what {} has here.",
                                               m_recording.processes[other].name);
                divergence.fix = "Check the order of the ranks, and which file belongs to which.";
                return;
            }
        }
    }

    const Recording& m_recording;
    const NamedLayouts& m_layouts;
    double m_rounding = 0;
};

} // namespace

TwinComparison compareWithDumps(const Recording& recording, const NamedLayouts& layouts, std::span<const Dump> dumps) {
    DumpComparer comparer(recording, layouts);
    for (const Dump& dump : dumps)
        comparer.compare(dump);
    TwinComparison comparison;
    if (comparer.first) {
        comparison.matches = false;
        comparison.findings.push_back(findingOf(recording, *comparer.first));
        comparison.divergence = std::make_shared<const Divergence>(std::move(*comparer.first));
    } else if (comparer.compared > 0) {
        comparison.matches = true;
        comparison.findings.push_back(
            {Severity::Info, "matches_dump",
             fmt::format("The run agrees with the dumps, in {}.", formatCount(comparer.compared, "tensor"))});
    }
    if (const std::vector<std::string> names(comparer.unused.begin(), comparer.unused.end()); !names.empty())
        comparison.findings.push_back(
            {.severity = Severity::Warning,
             .code = "unused_dump",
             .message = fmt::format("The run has no known value to compare with the dumped {}.", listInWords(names, 4)),
             .fix = "Name each array after its variable, and run with values.",
             .place = {.source = dumps.front().where}});
    return comparison;
}

} // namespace shardscope
