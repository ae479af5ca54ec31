#include "workspace/schedule_check.h"

#include "analysis/hang.h"
#include "analysis/stream_races.h"
#include "analysis/value_comparison.h"
#include "base/text.h"
#include "base/units.h"
#include "io/faults.h"
#include "ops/communication.h"
#include "sim/simulate.h"
#include "workspace/forks.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

using Sends = Ordering::Sends;
using Streams = Ordering::Streams;

bool hasSideCollectives(const Job& job) {
    std::set<const Program*> programs;
    for (const RankSpec& rank : job.ranks)
        programs.insert({rank.main.get(), rank.startup.get()});
    programs.erase(nullptr);
    for (const Program* program : programs)
        for (const Block& block : program->blocks)
            for (const Op& op : block.ops)
                if (const auto comm = communicationOf(op);
                    comm && !comm->onComputeStream && !isPointToPoint(comm->kind))
                    return true;
    return false;
}

class ScheduleChecker {
public:
    ScheduleChecker(WorkspacePtr workspace, Progress& progress)
        : m_workspace(std::move(workspace)), m_progress(progress),
          m_served(m_workspace->scenario->keys.contains("ps")) {}

    Result<ScheduleCheck> check(int drawn) {
        std::vector<Ordering> orderings = {{}};
        const bool overlaps = !m_served && hasSideCollectives(*m_workspace->job);
        if (!m_served)
            orderings.push_back({.sends = Sends::Buffered});
        if (overlaps)
            orderings.insert(orderings.end(), {{Sends::Held, Streams::Serial}, {Sends::Buffered, Streams::Serial}});
        for (int seed = 1; seed <= drawn && (m_served || overlaps); ++seed)
            orderings.push_back({.streams = overlaps ? Streams::Serial : Streams::Concurrent,
                                 .seed = static_cast<std::uint64_t>(seed)});
        for (const Ordering& ordering : orderings) {
            m_progress.begin(fmt::format("Trying ordering {} of {}", m_check.trials.size() + 1, orderings.size()));
            SS_TRY(tryOrdering(ordering));
        }

        const std::vector<Finding> races = findStreamRaces(*m_workspace->job);
        const bool finished = std::cmp_equal(count(Outcome::Finished), m_check.trials.size());
        m_check.sound = finished && races.empty();
        if (m_check.hangsUnder)
            m_check.findings.push_back(hangFinding());
        else if (!finished)
            m_check.findings.push_back(unfinishedFinding());
        else if (races.empty())
            m_check.findings.push_back(soundFinding(overlaps));
        m_check.findings.insert(m_check.findings.end(), races.begin(), races.end());
        if (m_drift && m_drift->largest > 0)
            m_check.findings.push_back(
                {.severity = Severity::Info,
                 .code = "order_dependent_values",
                 .message = fmt::format("The results depend on the order in which messages arrive: '{}' differs by up "
                                        "to {:.3g}.",
                                        m_drift->name, m_drift->largest),
                 .evidence = {"Two real runs of this job need not give the same numbers."}});
        return std::move(m_check);
    }

private:
    std::int64_t count(Outcome outcome) const {
        return std::ranges::count(m_check.trials, outcome, &OrderingTrial::outcome);
    }

    /// Values are computed only where a condition needs them.
    Result<Run> runRanks(const Ordering& ordering) {
        Job job = *m_workspace->job;
        Interventions interventions{.ordering = ordering};
        if (job.interventions)
            interventions.supplied = job.interventions->supplied;
        job.interventions = std::make_shared<const Interventions>(std::move(interventions));
        job.fidelity = m_fidelity;
        Run run = SS_TRY(simulate(job, m_progress));
        if (run.outcome == Outcome::Undecided && m_fidelity != m_workspace->job->fidelity) {
            m_fidelity = m_workspace->job->fidelity;
            return runRanks(ordering);
        }
        std::ranges::move(diagnoseHang(*run.recording), std::back_inserter(run.findings));
        return run;
    }

    Result<Run> runWithServers(const Ordering& ordering) {
        const WorkspacePtr fork = SS_TRY(forkWorkspace(m_workspace, {.ordering = ordering}, m_progress));
        Run run = *fork->run;
        run.findings = fork->findings;
        if (!m_first)
            m_first = Run{.fetched = run.fetched, .parameters = run.parameters};
        for (ValueChange& change : compareResults(*m_first, run))
            if (!m_drift || change.largest > m_drift->largest)
                m_drift = std::move(change);
        return run;
    }

    Result<void> tryOrdering(const Ordering& ordering) {
        Run run = SS_TRY(m_served ? runWithServers(ordering) : runRanks(ordering));
        const Outcome outcome = outcomeOf(*run.recording);
        m_check.trials.push_back({ordering, outcome});
        if (outcome == Outcome::Finished || m_check.hangsUnder || (m_cause && outcome != Outcome::Hang))
            return {};
        std::erase_if(run.findings, [](const Finding& finding) { return finding.code == "out_of_memory"; });
        sortBySeverity(run.findings);
        if (!run.findings.empty())
            m_cause = run.findings.front();
        if (outcome == Outcome::Hang)
            m_check.hangsUnder = ordering;
        return {};
    }

    Finding hangFinding() const {
        const Ordering ordering = m_check.hangsUnder.value_or(Ordering());
        Finding finding = m_cause.value_or(Finding{Severity::Error, "hang", "Some processes wait for ever."});
        finding.details.push_back({"ordering", writeOrdering(ordering)});
        if (count(Outcome::Finished) == 0) {
            finding.evidence.push_back(fmt::format("It hangs under all {} that were tried.",
                                                   formatCount(std::ssize(m_check.trials), "ordering")));
            return finding;
        }
        std::string when = "if a send holds its stream until it is received, and finishes if sends are buffered";
        std::string note = "Libraries buffer small messages and not large ones, so it may pass every small test.";
        if (ordering.sends == Sends::Buffered) {
            when = "with " + describe(ordering);
            note = "It finishes under other orderings.";
        } else if (m_served) {
            when = "if its messages arrive in another order";
            note = "Any busy network can delay them so.";
        } else if (ordering.seed != 0) {
            when = "if devices run one collective at a time, and start them in other orders than they were issued";
            note = "The ranks issue them in one order, so this takes a device too full to start both at once.";
            finding.severity = Severity::Warning;
            finding.fix = "Wait for the collective on the side stream before issuing one of another group.";
        } else if (ordering.streams == Streams::Serial) {
            when = "if a device runs one collective at a time, and finishes if it runs them side by side";
            note = "Which of the two a device does depends on how full it is, so the hang will come and go.";
        }
        finding.code = "schedule_dependent_hang";
        finding.evidence.insert(finding.evidence.begin(),
                                {std::exchange(finding.message, fmt::format("The job hangs {}.", when)), note});
        finding.evidence.push_back(
            fmt::format("{} of {} hang. To reproduce it: `ordering: {{{}}}`.", count(Outcome::Hang),
                        formatCount(std::ssize(m_check.trials), "ordering"), writeOrdering(ordering)));
        return finding;
    }

    Finding unfinishedFinding() const {
        Finding finding = m_cause.value_or(Finding{Severity::Warning, "unfinished", "The job stops short."});
        finding.evidence.emplace_back("The job does not reach its end, so the rest of its schedule is not checked.");
        return finding;
    }

    Finding soundFinding(bool overlaps) const {
        const std::string tried = formatCount(std::ssize(m_check.trials), "ordering");
        Finding finding{.severity = Severity::Info,
                        .code = "schedule_sound",
                        .message = fmt::format("The schedule is sound: the job finishes under all {} that were tried, "
                                               "and no two streams share a buffer without a wait.",
                                               tried),
                        .fix = "If the real job hangs, look at the hardware or the set-up: a process that died, a bad "
                               "link or port, unlike library versions, or ranks whose data ends at different steps."};
        finding.evidence.emplace_back(
            m_served   ? "Each ordering delays the messages differently. They are a sample, and no proof."
            : overlaps ? "Both send rules were tried, and collectives side by side and one at a time. Beyond the order "
                         "issued, the orders in which they start are a sample."
                       : "Both send rules were tried. Each rank makes its collectives on one stream, so no timing can "
                         "change which calls meet.");
        finding.evidence.push_back(fmt::format("This holds for the {} and the branches that these inputs take.",
                                               formatCount(m_workspace->job->steps, "step")));
        if (m_workspace->job->peersUnknown) {
            finding.code = "schedule_unchecked";
            finding.message = "Only one rank's program is given, so nothing can be said about the schedule of the job.";
            finding.evidence = {"Copies of that rank finish, with the other end of each send and recv taken as ready."};
            finding.fix = "Open the programs of all ranks.";
        }
        return finding;
    }

    WorkspacePtr m_workspace;
    Progress& m_progress;
    bool m_served;
    Fidelity m_fidelity = Fidelity::Shapes;
    ScheduleCheck m_check;
    /// Why the first trial that hung did so, or else the first that stopped short.
    std::optional<Finding> m_cause;
    /// With servers: the results of the first trial, and the largest difference of any other from them.
    std::optional<Run> m_first;
    std::optional<ValueChange> m_drift;
};

} // namespace

Result<ScheduleCheck> checkSchedule(const WorkspacePtr& workspace, int drawn, Progress& progress) {
    if (!workspace->scenario || !workspace->job || !workspace->run)
        return fail("only a job that is simulated from a scenario or from programs has a schedule to check");
    ScheduleCheck check = SS_TRY(ScheduleChecker(workspace, progress).check(drawn));
    check.sound = check.sound && !workspace->job->peersUnknown;
    return check;
}

TextTable trialTable(const ScheduleCheck& check) {
    TextTable table{{"ordering", "outcome"}};
    std::map<Outcome, std::int64_t> drawn;
    for (const OrderingTrial& trial : check.trials) {
        if (trial.ordering.seed != 0)
            ++drawn[trial.outcome];
        else
            table.rows.push_back({describe(trial.ordering) + (trial.ordering == Ordering() ? " (the default)" : ""),
                                  std::string(nameOf(trial.outcome))});
    }
    for (const auto& [outcome, count] : drawn)
        table.rows.push_back({formatCount(count, "drawn ordering"), std::string(nameOf(outcome))});
    return table;
}

} // namespace shardscope
