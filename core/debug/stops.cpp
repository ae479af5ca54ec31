#include "debug/stops.h"

#include "analysis/divergence.h"
#include "base/text.h"
#include "base/units.h"
#include "ps/report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope {
namespace {

/// Gathers the nearest stops within a window of time, which narrows once it has enough.
class StopFinder {
public:
    StopFinder(const Workspace& workspace, const StopSearch& search)
        : m_workspace(workspace), m_recording(*workspace.recording), m_search(search) {}

    bool full() const { return m_stops.size() >= m_search.most; }

    /// Looks in (from, to]. False if the search was given up.
    bool scan(std::span<const Breakpoint> breakpoints, Moment from, Moment to) {
        m_from = from;
        m_to = to;
        for (m_index = 0; m_index < breakpoints.size(); ++m_index) {
            m_breakpoint = &breakpoints[m_index];
            if (m_breakpoint->kind == Kind::Key)
                scanKey();
            else if (m_breakpoint->kind == Kind::Wrong)
                scanDivergence();
            else
                scanProcesses();
            if (m_breakpoint->kind == Kind::Message)
                scanFlows();
        }
        return !m_givenUp;
    }

    std::vector<Stop> take() {
        std::vector<Stop> stops;
        for (auto& [moment, stop] : m_stops)
            stops.push_back(std::move(stop));
        if (m_search.direction == Direction::Backwards)
            std::ranges::reverse(stops);
        return stops;
    }

private:
    using Kind = Breakpoint::Kind;

    bool goesOn(int cost) {
        constexpr int kCostBetweenQuestions = 4096;
        if ((m_cost += cost) >= kCostBetweenQuestions && m_search.goOn) {
            m_cost = 0;
            m_givenUp = m_givenUp || !m_search.goOn();
        }
        return !m_givenUp;
    }

    bool isWanted(ProcessId process) const {
        return m_breakpoint->processes.empty() || std::ranges::count(m_breakpoint->processes, process) > 0;
    }

    /// Async threads drift apart, so a micro-batch knows its step best. A server goes by the first process.
    int stepOf(ProcessId process, Moment moment) const {
        const Process& own = m_recording.processes[m_recording.processes[process].steps.empty() ? 0 : process];
        const Phase* part = m_workspace.heter ? phaseAt(own.parts, moment) : nullptr;
        return part != nullptr ? part->step : stepAt(own, moment);
    }

    /// `what` continues a sentence that starts with the process.
    void offer(Moment moment, Selection selection, const std::function<std::string()>& what) {
        const ProcessId process = *selection.process;
        const auto earlier = m_stops.find(moment);
        if (moment <= m_from || moment > m_to ||
            (earlier != m_stops.end() && (process != m_search.focus || earlier->second.selection.process == process)))
            return;
        if (m_breakpoint->step && stepOf(process, moment) != m_breakpoint->step)
            return;
        if (const auto& condition = m_breakpoint->condition;
            condition && !condition->holdsFor(readAt(m_workspace, condition->left, process, moment)))
            return;
        m_stops[moment] = {moment, m_index, std::move(selection),
                           asSentence(fmt::format("{}: {}", m_recording.processes[process].name, what()))};
        const bool forwards = m_search.direction == Direction::Forwards;
        if (m_stops.size() > m_search.most)
            m_stops.erase(forwards ? std::prev(m_stops.end()) : m_stops.begin());
        if (full())
            (forwards ? m_to : m_from) = forwards ? m_stops.rbegin()->first : m_stops.begin()->first - 1;
    }

    Selection selectionAt(ProcessId process, Moment moment) const {
        for (const LaneId lane : m_recording.processes[process].lanes)
            if (const auto span = spanAt(m_recording, lane, 0, moment);
                span && span->end == moment && m_recording.sites[span->site].kind != SpanKind::Wait)
                return selectionOf(m_recording, *span);
        return {.process = process};
    }

    void scanProcesses() {
        for (ProcessId process = 0; process < std::ssize(m_recording.processes) && goesOn(8); ++process) {
            if (!isWanted(process))
                continue;
            const Kind kind = m_breakpoint->kind;
            const bool readsMemory =
                kind == Kind::When && m_breakpoint->condition->left.kind == Expression::Kind::Memory;
            if (kind == Kind::Memory || readsMemory)
                scanMemory(process);
            else if (kind == Kind::Write || kind == Kind::When)
                scanVersions(process);
            else
                for (const LaneId lane : m_recording.processes[process].lanes)
                    for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth)
                        forEachSpan(m_recording, lane, depth, m_from + 1, m_to, [&](const Span& span) {
                            kind == Kind::NotFinite ? checkNumbers(span) : checkOp(span);
                            return span.end < m_to && goesOn(kind == Kind::NotFinite ? 512 : 1);
                        });
        }
    }

    /// A role or a line stops where it begins: at its first op in the pass, and at the first of a run of ops.
    bool continues(const Span& span) const {
        const Process& process = m_recording.processes[m_recording.lanes[span.lane].process];
        const Phase* phase = phaseAt(process.parts.empty() ? process.steps : process.parts, span.end);
        if (m_breakpoint->kind == Kind::Role && m_workspace.ps)
            return continuesInThread(span);
        if (m_breakpoint->kind == Kind::Line || phase == nullptr) {
            const auto before = latestSpan(m_recording, span.lane, span.depth, span.start);
            return before && before != span && m_breakpoint->sites[before->site] &&
                   (phase == nullptr || before->end > phase->start);
        }
        bool found = false;
        for (Moment at = span.start; !found && at > phase->start;) {
            const auto before = latestSpan(m_recording, process.lanes.front(), 0, at);
            found = before && before->end > phase->start && m_breakpoint->sites[before->site];
            at = before ? before->start : 0;
        }
        return found;
    }

    /// A worker's threads each have passes of their own. Within one, the ops come in the order of their sites.
    bool continuesInThread(const Span& span) const {
        SiteId later = span.site;
        for (auto before = latestSpan(m_recording, span.lane, 0, span.start); before && before != span;
             before = before->start > 0 ? latestSpan(m_recording, span.lane, 0, before->start) : std::nullopt) {
            if (opOf(m_recording, before->site) == nullptr)
                continue;
            if (before->site >= later || m_breakpoint->sites[before->site])
                return before->site < later;
            later = before->site;
        }
        return false;
    }

    void checkOp(const Span& span) {
        const Kind kind = m_breakpoint->kind;
        if (!m_breakpoint->sites[span.site] || ((kind == Kind::Role || kind == Kind::Line) && continues(span)))
            return;
        // A call that never ends is hit as the process enters it.
        offer(span.open ? span.start + 1 : span.end, selectionOf(m_recording, span), [&] {
            const Site& site = m_recording.sites[span.site];
            const std::string op = site.label.empty() ? site.name : fmt::format("{} of '{}'", site.name, site.label);
            if (kind == Kind::Role)
                return fmt::format("{} begins with {}", nameOf(site.role), op);
            if (kind == Kind::Line)
                return fmt::format("{}, from line {}", op, placeOf(m_recording, span).source.line);
            return op + (span.open ? " begins, and never ends" : " is done");
        });
    }

    std::optional<std::int64_t> firstBad(const Tensor& tensor) const {
        if (!tensor.known() || !isFloating(tensor.dtype()))
            return std::nullopt;
        return tensor.visit([&](const auto& elements) {
            const auto found = std::ranges::find_if(elements, [&](double element) {
                return (m_breakpoint->nans && std::isnan(element)) || (m_breakpoint->infinities && std::isinf(element));
            });
            return found == elements.end() ? std::nullopt : std::optional<std::int64_t>(found - elements.begin());
        });
    }

    /// Only the op at which one is born stops, since all that follows from there has them too.
    void checkNumbers(const Span& span) {
        for (const Held& result :
             m_recording.sites[span.site].kind == SpanKind::Wait ? std::vector<Held>() : resultsOf(m_recording, span)) {
            const auto element = firstBad(result.tensor);
            if (!element)
                continue;
            std::string given;
            const Making making = makingOf(m_recording, result);
            for (const Source& source : making.sources) {
                if (!firstBad(source.held.tensor))
                    continue;
                if (source.held.writer)
                    return;
                given = source.held.variable;
            }
            Selection selection = selectionOf(m_recording, span);
            selection.variable = result.variable;
            selection.element = element;
            return offer(span.end, std::move(selection), [&] {
                const std::string made = fmt::format("{} in {}{}", formatReal(result.tensor.at(*element)),
                                                     result.variable, formatIndex(result.tensor.shape(), *element));
                if (making.kind == Making::Kind::Given)
                    return made + " comes from outside the program";
                return fmt::format("{} makes {}{}", m_recording.sites[span.site].name, made,
                                   given.empty() ? "" : fmt::format(", since '{}' is given with one", given));
            });
        }
    }

    void scanVersions(ProcessId process) {
        const bool isWrite = m_breakpoint->kind == Kind::Write;
        const Expression& expression = isWrite ? m_breakpoint->target : m_breakpoint->condition->left;
        for (auto version = m_recording.values->peek(process, expression.variable, m_to);
             version && version->written > m_from && goesOn(512);
             version = m_recording.values->peek(process, expression.variable, version->written - 1)) {
            const Reading now = readAt(m_workspace, expression, process, version->written);
            const Reading before = readAt(m_workspace, expression, process, version->written - 1);
            const bool isElement = expression.kind == Expression::Kind::Element;
            if (isWrite ? isElement && (!now.number || now.number == before.number)
                        : m_breakpoint->condition->holdsFor(before))
                continue;
            Selection selection = selectionAt(process, version->written);
            selection.variable = expression.variable;
            selection.element = now.element;
            offer(version->written, std::move(selection), [&] {
                const std::string name = expression.variable + (isElement ? formatShape(expression.position) : "");
                const std::string writer = version->writer ? m_recording.sites[*version->writer].name : "the job";
                if (!isWrite)
                    return fmt::format("{} writes {}, and the condition now holds with {}", writer, name, now.text);
                return fmt::format("{} writes {}: {}{}", writer, name, now.text,
                                   before.number && now.number ? ", was " + before.text : "");
            });
        }
    }

    void scanMemory(ProcessId process) {
        const std::vector<Counter>& counters = m_recording.processes[process].counters;
        const auto counter = std::ranges::find(counters, true, &Counter::isBytes);
        if (counter == counters.end())
            return;
        const auto isMet = [&](double held) {
            return m_breakpoint->kind == Kind::When ? m_breakpoint->condition->holdsFor({.number = held})
                                                    : held > static_cast<double>(m_breakpoint->level);
        };
        for (auto i =
                 static_cast<std::size_t>(std::ranges::upper_bound(counter->times, m_from) - counter->times.begin());
             i < counter->times.size() && counter->times[i] <= m_to; ++i)
            if (isMet(counter->values[i]) && (i == 0 || !isMet(counter->values[i - 1])))
                offer(counter->times[i], {.process = process}, [&] {
                    return fmt::format("memory reaches {}", formatBytes(static_cast<Bytes>(counter->values[i])));
                });
    }

    void scanFlows() {
        for (std::size_t index = 0; index < m_recording.flows.size() && goesOn(1); ++index) {
            const Flow& flow = m_recording.flows[index];
            if (flow.sent > m_to)
                return;
            if (flow.from < 0 || flow.to < 0 || !m_breakpoint->sites[flow.site] || flow.arrived <= m_from)
                continue;
            const ProcessId from = m_recording.lanes[flow.from].process, to = m_recording.lanes[flow.to].process;
            if (isWanted(from) || isWanted(to))
                offer(flow.arrived, {.process = to, .flow = index}, [&] {
                    return fmt::format("{} arrives from {} with {}", m_recording.sites[flow.site].name,
                                       m_recording.processes[from].name, formatBytes(flow.bytes));
                });
        }
    }

    void scanKey() {
        const PsReport& report = *m_workspace.ps;
        const Expression& row = m_breakpoint->target;
        const ProcessId server = report.processOf(ps::serverOf(report, row.table, row.key));
        const auto [life, isNew] = m_lives.try_emplace(m_index);
        if (isNew)
            life->second = ps::lifeOf(report, row.table, row.key);
        for (const ps::KeyEvent& event : life->second) {
            const ProcessId worker =
                event.message < report.messages.size() ? report.messages[event.message].worker : -1;
            if (isWanted(server) || isWanted(worker))
                offer(event.time, {.process = server, .table = row.table, .key = row.key}, [&] {
                    return fmt::format("key {} is {}{}", row.key, ps::nameOf(event.kind),
                                       worker < 0 ? "" : " by " + m_recording.processes[worker].name);
                });
        }
    }

    void scanDivergence() {
        const Divergence* found = m_workspace.divergence.get();
        if (found == nullptr || !isWanted(found->value.process))
            return;
        const Located target = locateDivergence(m_workspace);
        offer(target.moment.value_or(0), target.selection,
              [&] { return fmt::format("'{}' is the first wrong value", found->value.variable); });
    }

    const Workspace& m_workspace;
    const Recording& m_recording;
    const StopSearch& m_search;
    const Breakpoint* m_breakpoint = nullptr;
    std::size_t m_index = 0;
    Moment m_from = 0;
    Moment m_to = 0;
    int m_cost = 0;
    bool m_givenUp = false;
    std::map<Moment, Stop> m_stops;
    std::map<std::size_t, std::vector<ps::KeyEvent>> m_lives;
};

} // namespace

Located Stop::target() const {
    Located located{selection, moment};
    located.selection.op.reset();
    located.selection.span.reset();
    located.selection.call.reset();
    return located;
}

std::optional<std::vector<Stop>> findStops(const Workspace& workspace, std::span<const Breakpoint> breakpoints,
                                           const StopSearch& search) {
    StopFinder finder(workspace, search);
    const bool forwards = search.direction == Direction::Forwards;
    const Moment end = workspace.recording->end;
    // Ever wider windows, so that a near stop costs little in a long run.
    Moment edge = forwards ? search.from : std::min(search.from - 1, end);
    for (Nanos width = end / 1024 + 1; !finder.full() && (forwards ? edge < end : edge >= 0); width *= 4) {
        const Moment further = forwards ? std::min(edge + width, end) : std::max<Moment>(edge - width, -1);
        if (!finder.scan(breakpoints, std::min(edge, further), std::max(edge, further)))
            return std::nullopt;
        edge = further;
    }
    return finder.take();
}

Located locateDivergence(const Workspace& workspace) {
    const Divergence& divergence = *workspace.divergence;
    Located located = locate(workspace, divergence.place);
    located.selection.process = located.selection.process.value_or(divergence.value.process);
    located.selection.variable = divergence.value.variable;
    located.selection.element = divergence.place.element;
    return located;
}

} // namespace shardscope
