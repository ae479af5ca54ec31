#include "analysis/divergence.h"
#include "app/what_if_options.h"
#include "base/text.h"
#include "base/units.h"
#include "debug/element_history.h"
#include "debug/scopes.h"
#include "debug/stops.h"
#include "io/faults.h"
#include "workspace/forks.h"
#include "workspace/given_values.h"
#include "workspace/references.h"
#include "workspace/saved.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// JSON has no NaN, and null means unknown here.
Json readingJson(std::optional<double> value) {
    return !value ? Json() : std::isfinite(*value) ? Json(*value) : Json(lowerCase(formatReal(*value)));
}

double inMicros(Moment moment) {
    return static_cast<double>(moment) / 1e3;
}

/// Names the flag in an error about its text.
template <typename T>
Result<T> forFlag(std::string_view flag, std::string_view text, Result<T> result) {
    return result ? result : fail("{} '{}': {}", flag, text, result.error().message);
}

/// What the debugging commands share: a job, its faults, and the dumps to hold it against.
class JobCommand : public Command {
protected:
    std::vector<Option> withJobOptions(std::vector<Option> own) {
        own.insert(own.begin(), {"input", "A scenario, a program or a folder", &m_inputs, true});
        own.push_back({"--dump", "Tensors of a real run to compare with: PATH, or PROCESS=PATH", &m_dumps});
        return joinedOptions({own, m_interventions.options(), m_job.options()});
    }

    Result<WorkspacePtr> open(Progress& progress) {
        const OpenOptions options = SS_TRY(m_interventions.budgeted(SS_TRY(m_job.read())));
        const Interventions added = SS_TRY(m_interventions.addedTo({}));
        OpenOptions first = options;
        first.planOnly = !m_dumps.empty() || !added.faults.empty() || added.ordering != Ordering();
        WorkspacePtr workspace = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, first, progress));
        if (workspace->saved)
            m_marks = workspace->saved->marks;
        if (first.planOnly && !workspace->scenario)
            return fail(Location{m_inputs.front()}, "only a job that is simulated takes dumps and faults");
        if (first.planOnly) {
            const Interventions all = SS_TRY(m_interventions.addedTo(interventionsOf(*workspace)));
            Scenario scenario = withOrdering(withFaults(*workspace->scenario, all.faults), all.ordering);
            if (!m_dumps.empty())
                scenario = SS_TRY(withDumps(std::move(scenario), m_dumps));
            workspace = SS_TRY(openScenario(scenario, options, progress));
        }
        if (!workspace->recording || workspace->recording->processes.empty())
            return fail(Location{m_inputs.front()}, "nothing runs here, so there is nothing to debug");
        return workspace;
    }

    /// Those of the saved workspace that was opened, if it was one.
    const Marks& marks() const { return m_marks; }

private:
    std::vector<std::string> m_inputs, m_dumps;
    InterventionFlags m_interventions;
    JobFlags m_job;
    Marks m_marks;
};

class DebugCommand final : public JobCommand {
public:
    std::string name() const override { return "debug"; }
    std::string summary() const override { return "Run a job to its breakpoints or step through it, and watch values"; }
    std::vector<Option> options() override {
        return withJobOptions(
            {{"--break", "Stop here, as in 'op matmul on rank 1', 'write h[0,1]', 'nan' or 'wrong'", &m_breaks},
             {"--watch", "Show this at each stop, as in 'loss' or 'max(h) on rank 1'", &m_watches},
             {"--step", "Step, in place of running", &m_stride, false, {"into", "over", "out", "pass"}},
             {"--from", "Start at a time such as 1.84ms, at 'end', or after 'step 2'", &m_from},
             {"--backwards", "Go backwards; from the end unless --from is given", &m_backwards},
             {"--on", "The process to step in and to watch, such as 'rank 1'", &m_on},
             {"--stops", "How many stops to print; 10 by default", &m_most}});
    }

    Result<Report> run(Progress& progress) override {
        if (m_most && (*m_most < 1 || *m_most > 1'000'000))
            return fail("--stops is {}, but must be from 1 to 1,000,000", *m_most);
        if (!m_breaks.empty() && !m_stride.empty())
            return fail("--break and --step both say where to stop; give one of them");
        const WorkspacePtr workspace = SS_TRY(open(progress));
        const Recording& recording = *workspace->recording;
        Report report{.findings = workspace->findings};
        takeSavedMarks(*workspace, report);
        std::vector<Watch> watches;
        for (const std::string& text : m_watches)
            watches.push_back(SS_TRY(forFlag("--watch", text, parseWatch(text, *workspace))));
        const std::vector<Stop> stops = SS_TRY(search(*workspace, progress));

        report.json["has_reference"] = hasReference(*workspace);
        report.json["stops"] = Json::array();
        for (const Stop& stop : stops) {
            const ProcessId process = *stop.selection.process;
            const std::vector<std::string> scopes = scopesAt(*workspace, process, stop.moment);
            Json json = {{"time_us", inMicros(stop.moment)},
                         {"process", recording.processes[process].name},
                         {"scopes", scopes},
                         {"message", stop.sentence}};
            if (!m_breaks.empty())
                json["breakpoint"] = m_breaks[stop.breakpoint];
            if (const auto& op = stop.selection.op)
                json["op"] = {{"block", op->ref.block}, {"index", op->ref.index}, {"type", op->op().type}};
            if (!stop.selection.variable.empty())
                json["variable"] = stop.selection.variable;
            report.text += fmt::format("{:>9}  {}{}\n", formatTime(stop.moment), stop.sentence,
                                       scopes.empty() ? "" : fmt::format("  ({})", join(scopes, " > ")));
            for (std::size_t i = 0; i < watches.size(); ++i) {
                const Reading reading = readWatch(*workspace, watches[i], process, stop.moment);
                json["watches"][m_watches[i]] = {{"value", readingJson(reading.number)}, {"text", reading.text}};
                report.text += fmt::format("{:9}    {} = {}\n", "", m_watches[i], reading.text);
            }
            report.json["stops"].push_back(std::move(json));
        }
        const bool byDefault = m_breaks.empty() && m_stride.empty();
        if (stops.empty())
            report.text = !byDefault ? "The run ends without a stop.\n"
                          : hasReference(*workspace)
                              ? "No value is wrong, and none is NaN or Inf. Say where to stop with --break.\n"
                              : "No value is NaN or Inf. Say where to stop with --break.\n";
        if (const std::string verdict = describeReference(*workspace); !verdict.empty()) {
            report.json["reference"] = verdict;
            if (byDefault ||
                std::ranges::any_of(m_breaks, [](const std::string& text) { return text.starts_with("wrong"); }))
                report.text += verdict + "\n";
        }
        return report;
    }

private:
    /// Flags take the place of saved breakpoints or watches. One that no longer suits the job is passed over.
    void takeSavedMarks(const Workspace& workspace, Report& report) {
        const auto take = [&](const std::string& text, const auto& parsed, std::vector<std::string>& list) {
            if (parsed)
                list.push_back(text);
            else
                report.findings.push_back(
                    {Severity::Warning, "saved_mark_unused",
                     asSentence(fmt::format("the saved '{}' is passed over: {}", text, parsed.error().message))});
        };
        if (m_breaks.empty() && m_stride.empty())
            for (const BreakpointMark& mark : marks().breakpoints)
                if (mark.enabled)
                    take(mark.text, parseBreakpoint(mark.text, workspace), m_breaks);
        if (m_watches.empty())
            for (const std::string& text : marks().watches)
                take(text, parseWatch(text, workspace), m_watches);
    }

    Result<std::vector<Stop>> search(const Workspace& workspace, const Progress& progress) {
        const Recording& recording = *workspace.recording;
        StopSearch search{.from = m_backwards ? recording.end + 1 : -1,
                          .direction = m_backwards ? Direction::Backwards : Direction::Forwards,
                          .most = static_cast<std::size_t>(m_most.value_or(10)),
                          .goOn = [&] { return !progress.stopRequested(); }};
        if (!m_from.empty())
            search.from = SS_TRY(forFlag("--from", m_from, parseTime(m_from, recording)));
        if (!m_on.empty())
            search.focus = SS_TRY(forFlag("--on", m_on, parseProcesses(m_on, recording))).front();
        if (!m_stride.empty())
            return steps(workspace, search);
        std::vector<Breakpoint> breakpoints;
        for (const std::string& text : m_breaks)
            breakpoints.push_back(SS_TRY(forFlag("--break", text, parseBreakpoint(text, workspace))));
        for (const char* text : {"wrong", "nan or inf"})
            if (m_breaks.empty())
                breakpoints.push_back(SS_TRY(parseBreakpoint(text, workspace)));
        auto stops = findStops(workspace, breakpoints, search);
        return stops ? Result<std::vector<Stop>>(std::move(*stops)) : cancelled();
    }

    std::vector<Stop> steps(const Workspace& workspace, const StopSearch& search) const {
        const Recording& recording = *workspace.recording;
        const Stride stride = m_stride == "into"   ? Stride::Into
                              : m_stride == "over" ? Stride::Over
                              : m_stride == "out"  ? Stride::Out
                                                   : Stride::Pass;
        std::vector<Stop> stops;
        for (Moment at = std::clamp<Moment>(search.from, 0, recording.end); stops.size() < search.most;) {
            const Moment before = std::exchange(at, strideFrom(workspace, search.focus, at, stride, search.direction));
            if (at == before)
                break;
            // Of several threads, the one whose op has just ended.
            const std::vector<Span> ended = opSpans(recording, search.focus, at - 1, at);
            const Site* site = ended.empty() ? nullptr : &recording.sites[ended.back().site];
            stops.push_back(
                {at, 0, site != nullptr ? selectionOf(recording, ended.back()) : Selection{.process = search.focus},
                 site == nullptr
                     ? describeActivity(recording, search.focus, at)
                     : asSentence(fmt::format("{} ran {}{}", recording.processes[search.focus].name, site->name,
                                              site->label.empty() ? "" : " for " + site->label))});
        }
        return stops;
    }

    std::vector<std::string> m_breaks, m_watches;
    std::string m_stride, m_from, m_on;
    bool m_backwards = false;
    std::optional<std::int64_t> m_most;
};

Json historyJson(const ElementHistory& history, int index) {
    const HistoryNode& node = history.nodes()[index];
    Json json = {{"name", node.name},
                 {"value", readingJson(node.value)},
                 {"process", history.workspace().recording->processes[node.held.process].name},
                 {"time_us", inMicros(node.held.written)},
                 {"kind", node.verb()},
                 {"op", node.op.empty() ? Json() : Json(node.op)},
                 {"how", node.how}};
    if (!node.held.variable.empty())
        json.update(
            {{"variable", node.held.variable}, {"element", positionOf(node.held.tensor.shape(), node.element)}});
    if (!node.among.empty())
        json["among"] = node.among;
    if (node.expected)
        json["expected"] = readingJson(node.expected);
    json["folded"] = node.folded;
    json["unlisted"] = node.unlisted;
    json["sources"] = Json::array();
    for (const int source : node.sources)
        json["sources"].push_back(historyJson(history, source));
    return json;
}

class HistoryCommand final : public JobCommand {
public:
    std::string name() const override { return "history"; }
    std::string summary() const override { return "Follow one number back through the ops and messages that made it"; }
    std::vector<Option> options() override {
        return withJobOptions(
            {{"--of", "The element, as in 'h[1,2] on rank 1'; the first wrong value by default", &m_of},
             {"--at", "Its value at a time such as 1.84ms, or after 'step 2'; at the end by default", &m_at},
             {"--depth", "How many computations to go back through; 2 by default", &m_depth}});
    }

    Result<Report> run(Progress& progress) override {
        if (m_depth && (*m_depth < 0 || *m_depth > 50))
            return fail("--depth is {}, but must be from 0 to 50", *m_depth);
        const WorkspacePtr workspace = SS_TRY(open(progress));
        if (m_of.empty() && !workspace->divergence)
            return fail("no value is wrong, so say which to follow, as in --of 'loss on rank 0'");
        Located target = m_of.empty() ? locateDivergence(*workspace) : Located();
        if (m_of.empty())
            target.moment = workspace->divergence->value.written;
        if (!m_at.empty())
            target.moment = SS_TRY(forFlag("--at", m_at, parseTime(m_at, *workspace->recording)));
        const Moment moment = target.moment.value_or(workspace->recording->end);
        const Selection chosen =
            m_of.empty() ? target.selection : SS_TRY(forFlag("--of", m_of, selectElement(*workspace, m_of, 0, moment)));
        const ElementHistory history =
            SS_TRY(ElementHistory::of(workspace, *chosen.process, chosen.variable, chosen.element, moment,
                                      static_cast<int>(m_depth.value_or(2))));
        return Report{{{"history", historyJson(history, 0)}}, history.text(), workspace->findings};
    }

private:
    std::string m_of, m_at;
    std::optional<std::int64_t> m_depth;
};

} // namespace

std::unique_ptr<Command> makeDebugCommand() {
    return std::make_unique<DebugCommand>();
}

std::unique_ptr<Command> makeHistoryCommand() {
    return std::make_unique<HistoryCommand>();
}

} // namespace shardscope
