#include "analysis/trace_stragglers.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace shardscope {
namespace {

using Pattern = Stragglers::Pattern;
constexpr int kEnoughSteps = 3;

/// A stretch in which a process kept others waiting.
struct HoldUp {
    Moment from = 0;
    Moment to = 0;
};

class Judge {
public:
    Judge(const Recording& recording, const Replay& replay)
        : m_recording(recording), m_replay(replay), m_steps(static_cast<int>(replay.steps().size())),
          m_holdUps(recording.processes.size()) {
        m_result.lateness.resize(recording.processes.size());
    }

    Stragglers judge() {
        const auto ranks =
            std::ranges::count_if(m_recording.processes, [](const Process& one) { return !one.lanes.empty(); });
        if (ranks < 2 || m_steps == 0)
            return std::move(m_result);
        for (const WorkGraph& step : m_replay.steps())
            measure(step);
        const bool pipeline = isPipeline(m_recording);
        if (!pipeline && std::ranges::all_of(m_result.lateness, [](const Lateness& one) { return one.meetings == 0; }))
            return std::move(m_result);
        m_result.tooLittleEvidence = m_steps < kEnoughSteps && m_recording.measured;
        if (!pipeline)
            judgeArrivals();
        m_result.whatIf = whatIf(m_recording, m_replay, m_result.processes);
        if (pipeline)
            judgePipeline();
        m_result.finding = m_result.pattern == Pattern::None ? allClear() : accusation(pipeline);
        if (m_result.tooLittleEvidence)
            m_result.finding->evidence.emplace_back(
                "Record at least three steps: fewer cannot tell a slow rank from a profiler that started late.");
        return std::move(m_result);
    }

private:
    void measure(const WorkGraph& step) {
        std::map<ProcessId, Nanos> late;
        for (const Meeting& meeting : step.meetings) {
            if (meeting.pointToPoint)
                continue;
            m_result.inferred = m_result.inferred || meeting.inferred;
            const Moment last = step.nodes[meeting.members.back()].span.start;
            const Moment median = step.nodes[meeting.members[(meeting.members.size() - 1) / 2]].span.start;
            ++m_result.lateness[step.nodes[meeting.members.back()].process].timesLast;
            for (const std::uint32_t member : meeting.members) {
                const WorkNode& node = step.nodes[member];
                Lateness& lateness = m_result.lateness[node.process];
                ++lateness.meetings;
                lateness.waited += last - node.span.start;
                if (node.span.start > median && last - node.span.start <= (last - median) / 10) {
                    lateness.late += node.span.start - median;
                    late[node.process] += node.span.start - median;
                    m_holdUps[node.process].push_back({median, node.span.start});
                }
            }
        }
        const auto latest = std::ranges::max_element(late, {}, [](const auto& entry) { return entry.second; });
        if (latest == late.end() || latest->second < (step.end - step.start) / 20)
            return;
        m_latestOfStep.push_back(latest->first);
        for (const auto& [process, time] : late)
            m_result.lateness[process].stepsHeldUp += 2 * time >= latest->second ? 1 : 0;
    }

    bool isMostSteps(std::ptrdiff_t count) const { return 4 * count >= 3 * std::ptrdiff_t{m_steps}; }

    void accuse(Pattern pattern, std::vector<ProcessId> processes, std::string subject = {}) {
        std::ranges::sort(processes);
        std::vector<Rank> ranks;
        ranks.reserve(processes.size());
        for (const ProcessId process : processes)
            ranks.push_back(m_recording.processes[process].rank);
        m_ranks = describeRanks(ranks);
        m_result.pattern = pattern;
        m_result.processes = std::move(processes);
        m_result.subject = subject.empty() ? m_ranks : std::move(subject);
    }

    void judgeArrivals() {
        std::vector<ProcessId> steady, ever;
        std::map<int, std::vector<ProcessId>> hosts;
        for (ProcessId process = 0; process < std::ssize(m_result.lateness); ++process) {
            if (isMostSteps(m_result.lateness[process].stepsHeldUp))
                steady.push_back(process);
            if (m_result.lateness[process].stepsHeldUp > 0)
                ever.push_back(process);
            if (!m_recording.processes[process].lanes.empty())
                hosts[m_recording.processes[process].host].push_back(process);
        }
        for (const auto& [host, members] : hosts) {
            const auto onHost = [this, number = host](ProcessId process) {
                return m_recording.processes[process].host == number;
            };
            const auto involved = std::ranges::count_if(ever, onHost);
            if (hosts.size() > 1 && steady.size() != 1 && involved > 1 && 2 * involved >= std::ssize(members) &&
                isMostSteps(std::ranges::count_if(m_latestOfStep, onHost)))
                accuse(Pattern::Always, members, fmt::format("host {}", host));
        }
        if (m_result.pattern == Pattern::None && !steady.empty())
            accuse(Pattern::Always, steady);
        else if (m_result.pattern == Pattern::None && ever.size() > 1 && 2 * std::ssize(m_latestOfStep) >= m_steps)
            accuse(Pattern::InTurns, ever);
        m_result.meanwhile = spanDuringHoldUps();
    }

    /// The innermost span that fills half the time in which the others waited.
    std::string spanDuringHoldUps() const {
        std::map<std::string_view, std::pair<Nanos, int>> found;
        Nanos total = 0;
        for (const ProcessId process : m_result.processes) {
            for (const HoldUp& holdUp : m_holdUps[process]) {
                total += holdUp.to - holdUp.from;
                for (const LaneId lane : m_recording.processes[process].lanes) {
                    for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth) {
                        forEachSpan(m_recording, lane, depth, holdUp.from, holdUp.to, [&](const Span& span) {
                            const Site& site = m_recording.sites[span.site];
                            auto& [time, rank] = found[site.name];
                            time += std::min(span.end, holdUp.to) - std::max(span.start, holdUp.from);
                            // What a device does says more than where its host is.
                            rank = std::max(rank, m_recording.lanes[lane].kind == LaneKind::Host ? depth : INT32_MAX);
                            return true;
                        });
                    }
                }
            }
        }
        std::erase_if(found, [&](const auto& entry) {
            return 2 * entry.second.first < total || entry.first.find("Step#") != std::string_view::npos;
        });
        const auto best = std::ranges::max_element(found, {}, [](const auto& entry) { return entry.second.second; });
        return best == found.end() ? "" : std::string(best->first);
    }

    /// Blames the smallest set whose being typical takes away most of the slowdown.
    void judgePipeline() {
        constexpr double kSlow = 1.1;
        constexpr double kMost = 0.7;
        const WhatIf& figures = *m_result.whatIf;
        if (figures.slowdown() < kSlow)
            return;
        for (const Suspect::Kind kind :
             {Suspect::Kind::Rank, Suspect::Kind::Host, Suspect::Kind::Stage, Suspect::Kind::Replica}) {
            const Suspect* suspect = figures.worst(kind);
            if (suspect == nullptr ||
                static_cast<double>(figures.noDelay - m_replay.stepTime(suspect->processes, Delays::Dropped)) <
                    kMost * static_cast<double>(figures.noDelay - figures.ideal))
                continue;
            const int stage = m_recording.processes[suspect->processes.front()].stage;
            accuse(Pattern::Always, suspect->processes,
                   kind == Suspect::Kind::Rank ? fmt::format("{} of stage {}", suspect->name(), stage)
                                               : suspect->name());
            m_excess = m_replay.largestExcess(m_recording, suspect->processes);
            m_result.meanwhile = m_excess ? m_excess->name : "";
            return;
        }
        std::vector<ProcessId> slow;
        for (const Suspect& suspect : figures.suspects)
            if (suspect.kind == Suspect::Kind::Rank &&
                suspect.slowdown - 1 >= (figures.worst(Suspect::Kind::Rank)->slowdown - 1) / 2)
                slow.push_back(suspect.processes.front());
        if (!slow.empty())
            accuse(slow.size() == 1 ? Pattern::Always : Pattern::InTurns, slow);
    }

    std::string replayed() const {
        const WhatIf& figures = *m_result.whatIf;
        return fmt::format(
            "A step takes {}. Replayed without the host's delays it takes {}, and with every rank typical as well, {}.",
            formatTime(figures.recorded), formatTime(figures.noDelay), formatTime(figures.ideal));
    }

    Finding allClear() const {
        return {.code = "no_straggler",
                .message = fmt::format("No rank holds the others up{} in {}.", m_steps > 1 ? " steadily" : "",
                                       formatCount(m_steps, "step")),
                .evidence = {replayed()}};
    }

    TextTable arrivalTable() const {
        constexpr std::size_t kMostRows = 8;
        std::vector<ProcessId> order;
        for (ProcessId process = 0; process < std::ssize(m_result.lateness); ++process)
            if (m_result.lateness[process].meetings > 0)
                order.push_back(process);
        std::ranges::stable_sort(order, std::greater(),
                                 [this](ProcessId process) { return m_result.lateness[process].late; });
        order.resize(std::min(order.size(), kMostRows));
        TextTable table{.header = {"", "last", "late a step", "waits a step"}, .markedRow = 0};
        for (const ProcessId process : order) {
            const Lateness& one = m_result.lateness[process];
            table.rows.push_back({m_recording.processes[process].name,
                                  fmt::format("{} of {}", one.timesLast, one.meetings), formatTime(one.late / m_steps),
                                  formatTime(one.waited / m_steps)});
        }
        return table;
    }

    std::string headline(bool pipeline, const Lateness& worst) const {
        const bool several = m_result.subject.starts_with("ranks");
        if (m_result.pattern == Pattern::InTurns)
            return fmt::format("{} {} the job up, and no one rank or stage accounts for it", m_result.subject,
                               pipeline ? "each hold" : "take turns to hold");
        if (pipeline)
            return fmt::format(
                "{} slows the pipeline: a step takes {:.2f} times what it would if all stages were alike",
                m_result.subject, m_result.whatIf->slowdown());
        if (m_result.tooLittleEvidence)
            return fmt::format("{} {} last to {} of {}, but {} too little evidence of a slow rank", m_result.subject,
                               several ? "come" : "comes", worst.timesLast,
                               formatCount(worst.meetings, m_result.inferred ? "backward pass" : "collective",
                                           m_result.inferred ? "backward passes" : ""),
                               m_steps == 1 ? "one step is" : "two steps are");
        return fmt::format("{} {} the others waiting for {} a step{}", m_result.subject, several ? "keep" : "keeps",
                           formatTime(worst.late / m_steps),
                           m_result.meanwhile.empty() ? ""
                                                      : fmt::format(", while in '{}'", shortened(m_result.meanwhile)));
    }

    static std::string shortened(const std::string& name) { return name.substr(0, name.find_first_of("(<", 1)); }

    Finding accusation(bool pipeline) const {
        const ProcessId worst = *std::ranges::max_element(
            m_result.processes, {}, [this](ProcessId process) { return m_result.lateness[process].late; });
        Finding finding{.severity = Severity::Warning,
                        .code = m_result.pattern == Pattern::InTurns ? "stragglers_in_turns" : "straggler",
                        .message = asSentence(headline(pipeline, m_result.lateness[worst])),
                        .place = {.rank = m_recording.processes[worst].rank}};
        if (m_result.subject != m_ranks && m_result.processes.size() > 1)
            finding.evidence.push_back(asSentence(fmt::format("{} is {}", m_result.subject, m_ranks)));
        if (m_excess)
            finding.evidence.push_back(fmt::format("Its '{}' takes {}, against the job's {}.",
                                                   shortened(m_excess->name), formatTime(m_excess->recorded),
                                                   formatTime(m_excess->typical)));
        if (!pipeline && !m_result.tooLittleEvidence)
            finding.evidence.push_back(
                asSentence(fmt::format("{} holds up {} of {}", m_recording.processes[worst].name,
                                       m_result.lateness[worst].stepsHeldUp, formatCount(m_steps, "step"))));
        if (m_result.inferred)
            finding.evidence.emplace_back("The trace has no communication spans. Ranks can only leave the backward "
                                          "pass together, so the wait is inferred from when each begins it.");
        finding.evidence.push_back(fmt::format("With {} made typical, a step would take {} instead of {}.",
                                               m_result.subject, formatTime(m_replay.stepIfTypical(m_result.processes)),
                                               formatTime(m_result.whatIf->recorded)));
        if (pipeline) {
            finding.evidence.push_back(replayed());
        } else {
            finding.table = arrivalTable();
            const auto longest =
                std::ranges::max_element(m_holdUps[worst], {}, [](const HoldUp& one) { return one.to - one.from; });
            if (longest != m_holdUps[worst].end())
                finding.place.moment = longest->from + (longest->to - longest->from) / 2;
        }
        if (!m_result.tooLittleEvidence)
            finding.fix =
                m_result.pattern == Pattern::InTurns
                    ? "Look for what varies from step to step: sequence lengths, data loading or garbage collection."
                : m_result.subject.starts_with("stage")
                    ? "Move layers from this stage to the others."
                    : "Compare its input and its machine with those of the other ranks.";
        std::vector<std::int64_t> ranks;
        for (const ProcessId process : m_result.processes)
            ranks.push_back(m_recording.processes[process].rank);
        finding.details = {{"ranks", ranks}, {"too_little_evidence", m_result.tooLittleEvidence}};
        return finding;
    }

    const Recording& m_recording;
    const Replay& m_replay;
    int m_steps;
    std::vector<std::vector<HoldUp>> m_holdUps;
    /// For each step that was held up, by whom most.
    std::vector<ProcessId> m_latestOfStep;
    std::string m_ranks;
    std::optional<Excess> m_excess;
    Stragglers m_result;
};

} // namespace

std::string_view nameOf(Stragglers::Pattern pattern) {
    static constexpr std::array<std::string_view, 3> kNames = {"none", "always", "in_turns"};
    return kNames[static_cast<std::size_t>(pattern)];
}

Stragglers findStragglers(const Recording& recording, const Replay& replay) {
    return Judge(recording, replay).judge();
}

} // namespace shardscope
