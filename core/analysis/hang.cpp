#include "analysis/hang.h"

#include "analysis/call_alignment.h"
#include "base/text.h"
#include "base/units.h"
#include "recording/naming.h"
#include "recording/waits.h"
#include "sim/run_findings.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kMostFindings = 8;
constexpr std::size_t kMostWaitsShown = 8;

std::vector<Rank> ranksOf(const Recording& recording, std::span<const ProcessId> processes) {
    std::vector<Rank> ranks;
    for (const ProcessId process : processes)
        ranks.push_back(recording.processes[process].rank);
    return ranks;
}

std::vector<ProcessId> comers(const Stall& stall) {
    std::vector<ProcessId> processes;
    for (const Attempt& attempt : stall.attempts)
        processes.push_back(attempt.process);
    std::ranges::sort(processes);
    return processes;
}

class Diagnosis {
public:
    explicit Diagnosis(const Recording& recording) : m_recording(recording), m_graph(recording) {}

    std::vector<Finding> findings() {
        std::vector<Finding> found;
        const auto room = [&] { return found.size() < kMostFindings; };
        for (const Stall& stall : m_recording.stalls)
            if (const std::vector<ProcessId> odd = dissenters(stall); !odd.empty() && room())
                found.push_back(mismatch(stall, odd));
        for (const std::vector<ProcessId>& cycle : m_graph.cycles)
            if (room())
                found.push_back(deadlock(cycle));
        std::vector<bool> told(m_recording.processes.size());
        for (std::size_t stall = 0; stall < m_recording.stalls.size() && room(); ++stall) {
            std::vector<ProcessId> gone = m_graph.absent[stall];
            std::erase_if(gone, [&](ProcessId process) {
                const Process& record = m_recording.processes[process];
                return !record.culprit || record.end == ProcessEnd::Failed || m_graph.stuckIn[process] >= 0 ||
                       told[process];
            });
            for (const ProcessId process : gone)
                told[process] = true;
            if (!gone.empty())
                found.push_back(absence(m_recording.stalls[stall], gone));
        }
        if (!found.empty())
            addWaits(found.front().evidence);
        return found;
    }

private:
    /// A finding about a stall, at `attempt`'s op, with the members' calls side by side. If one of them left out an
    /// earlier call, that is the cause and takes the place of `message`.
    Finding about(const Stall& stall, const Attempt& attempt, std::string code, const std::string& message,
                  std::string fix, std::span<const ProcessId> culprits) const {
        CallAlignment alignment = alignCalls(m_recording, stall);
        const std::vector<Rank> ranks = ranksOf(m_recording, culprits);
        Finding finding{.severity = Severity::Error,
                        .code = std::move(code),
                        .message = asSentence(message),
                        .fix = std::move(fix),
                        .place = placeOf(m_recording, attempt.process, attempt.site, m_recording.end),
                        .table = std::move(alignment.table),
                        .details = {{"culprits", std::vector<std::int64_t>(ranks.begin(), ranks.end())}}};
        if (!alignment.omission.empty()) {
            finding.evidence.push_back(std::exchange(finding.message, asSentence(alignment.omission)));
            finding.fix = "Make that call on every member of the group, or on none.";
            finding.place =
                placeOf(m_recording, alignment.maker, alignment.site, alignment.moment.value_or(m_recording.end));
            if (m_recording.sites[alignment.site].program >= 0)
                finding.place.variable = m_recording.sites[alignment.site].label;
        }
        return finding;
    }

    Finding mismatch(const Stall& stall, const std::vector<ProcessId>& odd) const {
        const Attempt& strange = *std::ranges::find(stall.attempts, odd.back(), &Attempt::process);
        const auto usual = std::ranges::find_if(stall.attempts, [&](const Attempt& attempt) {
            return !agree(attempt, strange) &&
                   (odd.size() == stall.attempts.size() || !std::ranges::binary_search(odd, attempt.process));
        });
        const auto side = [&](const Attempt& like) {
            std::vector<ProcessId> members;
            for (const Attempt& attempt : stall.attempts)
                if (agree(attempt, like))
                    members.push_back(attempt.process);
            return fmt::format("{} {} {}", describeProcesses(m_recording, members),
                               members.size() == 1 ? "calls" : "call", describeAttempt(m_recording, like));
        };
        return about(stall, strange, "collective_mismatch",
                     fmt::format("{} where {}", side(strange),
                                 side(usual == stall.attempts.end() ? stall.attempts.front() : *usual)),
                     "All members of a group must make the same calls in the same order, with the same number of "
                     "elements, type and root.",
                     odd);
    }

    Finding deadlock(const std::vector<ProcessId>& cycle) const {
        const auto attemptOf = [&](ProcessId process) -> const Attempt& {
            const std::vector<Attempt>& attempts = m_recording.stalls[m_graph.stuckIn[process]].attempts;
            const auto own = std::ranges::find(attempts, process, &Attempt::process);
            return own == attempts.end() ? attempts.front() : *own;
        };
        const auto all = [&](auto holds) {
            return std::ranges::all_of(cycle, [&](ProcessId process) { return holds(attemptOf(process)); });
        };
        std::string cause = ", each in a call that another has not reached";
        std::string fix = "Make these calls in one order on all ranks.";
        if (all([](const Attempt& attempt) { return attempt.kind == CommKind::Send; })) {
            cause = ": each sends before it receives, and a send holds its stream until it is received";
            fix = "Let one side receive first, or put the sends on a side stream.";
        } else if (all([](const Attempt& attempt) { return attempt.kind == CommKind::Recv; })) {
            cause = ": each receives before it sends";
            fix = "Let one side send first.";
        } else if (all([&](const Attempt& one) { return m_recording.sites[one.site].name == "create_group"; })) {
            cause = ": they create their groups in different orders, and creating one blocks until all its members do";
            fix = "Create the groups in one order on all ranks.";
        }
        const std::string who = describeProcesses(m_recording, cycle);
        Finding finding = about(m_recording.stalls[m_graph.stuckIn[cycle.front()]], attemptOf(cycle.front()), "hang",
                                cycle.size() == 1 ? who + " waits for itself" : who + " wait for each other" + cause,
                                std::move(fix), cycle);
        if (finding.evidence.empty()) {
            finding.table = TextTable{{"rank", "is stuck in", "group"}};
            for (const ProcessId process : std::span(cycle).first(std::min(cycle.size(), kMostWaitsShown))) {
                const Call& call = m_recording.calls[m_recording.stalls[m_graph.stuckIn[process]].call];
                finding.table->rows.push_back({std::to_string(m_recording.processes[process].rank),
                                               describeAttempt(m_recording, attemptOf(process)),
                                               formatRanks(ranksOf(m_recording, m_recording.groups[call.group]))});
            }
        }
        return finding;
    }

    Finding absence(const Stall& stall, const std::vector<ProcessId>& gone) const {
        const Attempt& attempt = stall.attempts.front();
        const bool one = gone.size() == 1;
        const bool silent = m_recording.processes[gone.front()].end == ProcessEnd::NoData;
        const std::string_view verb = silent                 ? "left no record of coming"
                                      : m_recording.measured ? "never came"
                                      : one                  ? "finishes without coming"
                                                             : "finish without coming";
        const std::vector<ProcessId> waiters = comers(stall);
        return about(stall, attempt, "hang",
                     fmt::format("{} {} to the {}, in which {} {}", describeProcesses(m_recording, gone), verb,
                                 describeAttempt(m_recording, attempt), describeProcesses(m_recording, waiters),
                                 waiters.size() == 1 ? "waits" : "wait"),
                     silent ? "Look at that process's own log, and at its host."
                            : "Make the call on every member, on every path through the program.",
                     gone);
    }

    /// Who waits for whom, a line for each stall.
    void addWaits(std::vector<std::string>& evidence) const {
        std::size_t shown = 0;
        for (std::size_t index = 0; index < m_recording.stalls.size(); ++index) {
            const Stall& stall = m_recording.stalls[index];
            if (m_graph.absent[index].empty())
                continue;
            if (++shown > kMostWaitsShown)
                return evidence.push_back(
                    fmt::format("In all, {} never begin.", formatCount(std::ssize(m_recording.stalls), "call")));
            const std::vector<ProcessId> waiters = comers(stall);
            evidence.push_back(asSentence(fmt::format("{} {} in {} for {}", describeProcesses(m_recording, waiters),
                                                      waiters.size() == 1 ? "waits" : "wait",
                                                      m_recording.sites[stall.attempts.front().site].name,
                                                      describeProcesses(m_recording, m_graph.absent[index]))));
        }
    }

    const Recording& m_recording;
    WaitGraph m_graph;
};

} // namespace

std::vector<Finding> diagnoseHang(const Recording& recording) {
    return recording.stalls.empty() ? std::vector<Finding>() : Diagnosis(recording).findings();
}

std::vector<Rank> culpritRanks(const Recording& recording) {
    std::vector<Rank> ranks;
    for (const Process& process : recording.processes)
        if (process.culprit && process.rank >= 0)
            ranks.push_back(process.rank);
    std::ranges::sort(ranks);
    return ranks;
}

} // namespace shardscope
