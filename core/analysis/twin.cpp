#include "analysis/twin.h"

#include "analysis/gradient_check.h"
#include "base/units.h"
#include "ops/evaluate.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

struct Difference {
    std::string variable;
    int step = 0;
    std::optional<Rank> rank;
    std::string detail;
};

/// What a value may be off by, and the elements that rounding alone decides.
struct Allowance {
    double bound = 0;
    /// Known only for a parameter that has such elements: 1 where any value will do.
    Tensor free;
};

/// "" if they agree.
std::string differenceOf(const Tensor& got, const Tensor& expected, const Allowance& allowance) {
    if (got.count() != expected.count())
        return fmt::format("its shape is {}, and one device has {}", formatShape(got.shape()),
                           formatShape(expected.shape()));
    const std::vector<double> ours = got.toDoubles();
    const std::vector<double> theirs = expected.toDoubles();
    std::int64_t count = 0;
    std::size_t first = 0;
    for (std::size_t i = 0; i < ours.size(); ++i) {
        const bool close = ours[i] == theirs[i] || std::abs(ours[i] - theirs[i]) <= allowance.bound ||
                           (std::isnan(ours[i]) && std::isnan(theirs[i]));
        if (!close && !(allowance.free.known() && allowance.free.at(static_cast<std::int64_t>(i)) != 0) && count++ == 0)
            first = i;
    }
    if (count == 0)
        return "";
    if (ours.size() == 1)
        return fmt::format("it is {:.6g}, and one device has {:.6g}", ours[0], theirs[0]);
    Shape index = stridesOf(expected.shape());
    for (std::size_t axis = 0; axis < index.size(); ++axis)
        index[axis] = static_cast<std::int64_t>(first) / index[axis] % expected.shape()[axis];
    return fmt::format("{} of {} elements are off; element {} is {:.6g}, and one device has {:.6g}", formatCount(count),
                       formatCount(expected.count()), formatShape(index), ours[first], theirs[first]);
}

class Comparer {
public:
    Comparer(const Job& job, const Run& run, const Run& twin, const std::stop_token& stop)
        : m_job(job), m_run(run), m_twin(twin), m_stop(stop), m_ours(*run.recording), m_theirs(*twin.recording),
          m_program(*m_theirs.programs[m_theirs.processes.front().program]), m_rounding(roundingOf(m_program)) {
        std::vector<bool> isRead(m_program.variables().size());
        for (const Block& block : m_program.blocks)
            for (const Op& op : block.ops)
                for (const VarId input : op.allInputs())
                    isRead[input] = true;
        for (const ProgramPtr& program : m_ours.programs)
            m_rounding = std::max(m_rounding, roundingOf(*program));
        for (const Op& op : m_program.blocks.front().ops) {
            if (op.role != OpRole::Forward || op.allOutputs().size() != 1 || !job.fetch.empty() || job.pipeline)
                continue;
            const VarId output = op.allOutputs().front();
            const Variable& variable = m_program.variable(output);
            if (!isRead[output] && !variable.persistable && variable.kind == VarKind::Dense &&
                (job.layouts.contains(variable.name) || job.layouts.empty()))
                m_outputs.push_back(variable.name);
        }
        for (const Block& block : m_program.blocks)
            for (const Op& op : block.ops)
                if (canonicalName(op).starts_with("adam"))
                    noteAdam(op);
    }

    /// Whether there were results, and all of them were known on both sides.
    bool comparedAll() const { return m_compared > 0 && !m_metUnknown; }

    /// Nothing if all the step's results and gradients agree.
    std::optional<Divergence> compareStep(int step, const TraceResults& trace) {
        std::vector<Difference> differences;
        const auto note = [&](std::optional<Difference> difference) {
            if (difference)
                differences.push_back(std::move(*difference));
        };
        for (const std::string& name : m_outputs)
            note(compareVariable(name, step));
        for (const std::string& name : m_job.fetch) {
            const std::optional<Difference> whole = compareFetch(name, step);
            // A fetch is read from the first of its replicas, and the others may have drifted.
            const bool hasReplicas = !m_job.pipeline && m_job.layouts.contains(name) && m_twin.fetched.contains(name) &&
                                     !m_job.layouts.find(name)->second.hasPartial() &&
                                     !m_twin.parameters.contains(name);
            note(whole || !hasReplicas ? whole : compareVariable(name, step));
        }
        const bool forwardIsRight = differences.empty();
        const GradientCheck gradients =
            forwardIsRight ? checkGradients(m_job, m_ours, m_theirs, step, m_rounding * (step + 1), m_stop)
                           : GradientCheck();
        noteNoise(step);
        if (forwardIsRight && gradients.wrong.empty())
            for (const auto& [name, value] : m_twin.parameters)
                note(compareVariable(name, step));

        std::vector<WrongResult> wrong = gradients.wrong;
        for (const Difference& difference : differences)
            addResults(difference, wrong);
        if (wrong.empty() || m_stop.stop_requested())
            return std::nullopt;
        Divergence divergence = trace ? trace(wrong) : traceFirstWrongValue(m_job, m_run, m_twin, wrong, m_stop);
        if (differences.empty()) {
            divergence.symptom = gradients.symptom;
            divergence.factor = gradients.factor;
        } else if (const Difference& first = differences.front(); first.variable != divergence.value.variable) {
            divergence.symptom =
                fmt::format("As a result '{}' is wrong in step {}{}: {}.", first.variable, step + 1,
                            first.rank ? " on " + m_ours.processes[*first.rank].name : "", first.detail);
        }
        return divergence;
    }

private:
    /// The versions behind a difference: on its rank, or on all if it is of the whole; and in each micro-batch.
    void addResults(const Difference& difference, std::vector<WrongResult>& results) const {
        const auto lastOf = [&](const Recording& recording, ProcessId process) {
            const auto version = versionAfter(recording, process, difference.variable, difference.step);
            return version ? heldAt(recording, process, difference.variable, version->written) : std::nullopt;
        };
        const Held twin = lastOf(m_theirs, 0).value_or(Held{.process = 0, .variable = difference.variable});
        for (ProcessId process = 0; process < std::ssize(m_ours.processes); ++process) {
            const Process& record = m_ours.processes[process];
            std::optional<Held> value =
                difference.rank.value_or(process) == process ? lastOf(m_ours, process) : std::nullopt;
            for (std::set<int> batches; value && value->tensor.known();) {
                const int batch = microBatchAt(record, value->written);
                if (batches.insert(batch).second)
                    results.push_back({*value, twin, difference.step});
                value = batch < 0 ? std::nullopt : heldAt(m_ours, process, difference.variable, value->written - 1);
                if (value && stepAt(record, value->written) != difference.step)
                    break;
            }
        }
    }

    /// Step -1 gives the version that the first step starts from.
    static std::optional<ValueVersion> versionAfter(const Recording& recording, ProcessId process,
                                                    const std::string& name, int step) {
        for (const Phase& phase : recording.processes[process].steps)
            if (phase.step == std::max(step, 0))
                return recording.values->peek(process, name, step < 0 ? phase.start : phase.end);
        return std::nullopt;
    }

    Tensor twinValue(const std::string& name, int step) const {
        const auto version = versionAfter(m_theirs, 0, name, step);
        return version && version->value.kind() == Value::Kind::Dense ? version->value.tensor() : Tensor();
    }

    void noteAdam(const Op& op) {
        const auto operand = [&](std::string_view slot, std::size_t position) {
            const std::span<const VarId> found = op.dialect == Dialect::Desc   ? op.input(slot)
                                                 : position < op.inputs.size() ? op.inputs[position].variables
                                                                               : std::span<const VarId>();
            return found.empty() ? std::string() : m_program.variable(found.front()).name;
        };
        m_adamMoments[operand("Param", 0)] = operand("Moment2", 4);
    }

    /// Adam divides a gradient by its own size, so where the true gradient is zero it turns rounding into whole steps.
    void noteNoise(int step) {
        double largest = 0;
        for (const auto& [parameter, moment] : m_adamMoments)
            largest = std::max(largest, largestMagnitude(twinValue(moment, step)));
        for (const auto& [parameter, moment] : m_adamMoments) {
            const Tensor squares = twinValue(moment, step);
            if (!squares.known())
                continue;
            std::vector<double> free = squares.toDoubles();
            const Tensor& before = m_noise[parameter];
            for (std::size_t i = 0; i < free.size(); ++i)
                free[i] = free[i] <= largest * m_rounding * m_rounding ||
                          (before.known() && before.at(static_cast<std::int64_t>(i)) != 0);
            m_noise[parameter] = Tensor::of(DType::Bool, squares.shape(), std::move(free));
        }
    }

    /// Rounding scales with the operands, not with the result, which may be a small difference of large terms. A
    /// parameter's scales with its update, which is far smaller than itself.
    Allowance allowanceFor(const std::string& name, const Tensor& expected, int step) const {
        const double rounding = m_rounding * (step + 1);
        double scale = largestMagnitude(expected);
        if (m_twin.parameters.contains(name)) {
            const Tensor start = twinValue(name, -1);
            double update = 0;
            for (std::int64_t i = 0; start.known() && i < std::min(start.count(), expected.count()); ++i)
                update = std::max(update, std::abs(expected.at(i) - start.at(i)));
            const auto noise = m_noise.find(name);
            const bool isAdam = noise != m_noise.end() && noise->second.count() == expected.count();
            return {8 * (step + 1) * epsilonOf(expected.dtype()) * scale +
                        (8 * rounding + (isAdam ? 0.02 : 0)) * update + rounding * 1e-4,
                    isAdam ? noise->second.reshaped(expected.shape()) : Tensor()};
        }
        if (const auto version = versionAfter(m_theirs, 0, name, step); version && version->writer)
            if (const Site& site = m_theirs.sites[*version->writer];
                m_theirs.programs[site.program].get() == &m_program)
                for (const VarId input : m_program.op(site.op).allInputs())
                    scale = std::max(scale, largestMagnitude(twinValue(m_program.variable(input).name, step)));
        return {isFloating(expected.dtype()) ? rounding * scale : 0};
    }

    std::optional<Difference> compareFetch(const std::string& name, int step) {
        const auto valueOf = [&](const Run& run) {
            const auto found = run.fetched.find(name);
            return found != run.fetched.end() && step < std::ssize(found->second) ? found->second[step] : Tensor();
        };
        const Tensor got = valueOf(m_run);
        const Tensor expected = valueOf(m_twin);
        m_metUnknown = m_metUnknown || !got.known() || (m_twin.fetched.contains(name) && !expected.known());
        // The mean of micro-batches' activations has no counterpart in a whole batch.
        if (!got.known() || !expected.known() || (m_job.pipeline && got.count() != expected.count()))
            return std::nullopt;
        ++m_compared;
        std::string detail = differenceOf(got, expected, allowanceFor(name, expected, step));
        return detail.empty() ? std::nullopt : std::optional(Difference{name, step, std::nullopt, std::move(detail)});
    }

    std::optional<Difference> compareVariable(const std::string& name, int step) {
        const Tensor expected = twinValue(name, step);
        m_metUnknown = m_metUnknown || (!expected.known() && expected.count() != 0);
        if (!expected.known() || expected.count() == 0 || m_stop.stop_requested())
            return std::nullopt;
        const auto pieceOf = [&](Rank rank) -> std::optional<Tensor> {
            const auto version = rank < std::ssize(m_job.ranks) ? versionAfter(m_ours, rank, name, step) : std::nullopt;
            m_metUnknown = m_metUnknown || (version && !version->value.tensor().known());
            return version && version->value.tensor().known() ? std::optional(version->value.tensor()) : std::nullopt;
        };
        const Allowance allowance = allowanceFor(name, expected, step);
        const auto found = m_job.layouts.find(name);
        const Layout* layout = found == m_job.layouts.end() ? nullptr : &found->second;
        if (layout != nullptr && layout->hasPartial()) {
            const Result<Tensor> whole = assemble(*layout, pieceOf);
            m_compared += whole ? 1 : 0;
            std::string detail = whole ? differenceOf(*whole, expected, allowance) : "";
            return detail.empty() ? std::nullopt : std::optional(Difference{name, step, {}, std::move(detail)});
        }
        // Each replica is checked, since they can drift apart.
        for (Rank rank = 0; rank < std::ssize(m_job.ranks); ++rank) {
            const auto piece = layout == nullptr || layout->mesh.contains(rank) ? pieceOf(rank) : std::nullopt;
            if (!piece || (layout == nullptr && piece->count() != expected.count()))
                continue;
            ++m_compared;
            const auto own = [&](const Tensor& whole) {
                return layout == nullptr ? whole : distribute(whole, *layout, rank);
            };
            if (std::string detail = differenceOf(*piece, own(expected), {allowance.bound, own(allowance.free)});
                !detail.empty())
                return Difference{name, step, rank, std::move(detail)};
        }
        return std::nullopt;
    }

    const Job& m_job;
    const Run& m_run;
    const Run& m_twin;
    const std::stop_token& m_stop;
    const Recording& m_ours;
    const Recording& m_theirs;
    const Program& m_program;
    double m_rounding;
    std::vector<std::string> m_outputs;
    /// By parameter.
    std::map<std::string, std::string> m_adamMoments;
    std::map<std::string, Tensor> m_noise;
    std::int64_t m_compared = 0;
    bool m_metUnknown = false;
};

} // namespace

TwinComparison compareWithTwin(const Job& job, const Run& run, const Run& twin, const TraceResults& trace,
                               const std::stop_token& stop) {
    if (twin.outcome != Outcome::Finished) {
        Finding finding{Severity::Warning, "twin_did_not_finish",
                        "The one-device run did not finish, so the values are not compared with it."};
        if (!twin.findings.empty())
            finding.evidence.push_back(twin.findings.front().message);
        return {std::nullopt, {finding}};
    }
    Comparer comparer(job, run, twin, stop);
    for (int step = 0; step < job.steps && !stop.stop_requested(); ++step) {
        if (std::optional<Divergence> divergence = comparer.compareStep(step, trace))
            return {false,
                    {findingOf(*run.recording, *divergence)},
                    std::make_shared<const Divergence>(std::move(*divergence))};
    }
    if (comparer.comparedAll())
        return {true, {}};
    return {std::nullopt,
            {{Severity::Info, "nothing_to_compare",
              "Not every result is known both on the ranks and on one device, so there is no verdict."}}};
}

} // namespace shardscope
