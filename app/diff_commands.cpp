// `diff` and `fork`.

#include "app/trace_compare.h"
#include "app/what_if_options.h"
#include "base/units.h"
#include "workspace/forks.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

Json comparedNumber(double value) {
    return std::isfinite(value) ? Json(value) : Json(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

Json valueChangeJson(const ValueChange& change) {
    std::string verdict(nameOf(change.kind));
    std::ranges::transform(verdict, verdict.begin(), [](char c) { return c == ' ' ? '_' : std::tolower(c); });
    Json json = {{"name", change.name}, {"verdict", verdict}};
    if (change.step)
        json["step"] = *change.step;
    if (change.kind == ValueChange::Kind::Differs)
        json.update({{"differing", change.differing},
                     {"count", change.count},
                     {"largest_difference", comparedNumber(change.largest)},
                     {"element", change.element},
                     {"values", Json::array({comparedNumber(change.values[0]), comparedNumber(change.values[1])})}});
    return json;
}

Json runComparisonJson(const RunComparison& comparison) {
    const auto time = [](Nanos nanos) { return nanos == kNever ? Json() : Json(static_cast<double>(nanos) / 1e3); };
    Json json = {{"identical", comparison.identical()},
                 {"outcome", Json::array()},
                 {"step_time_us", Json::array({time(comparison.stepTime[0]), time(comparison.stepTime[1])})},
                 {"parts_at_us", time(comparison.partsAt)},
                 {"same_values", comparison.sameValues ? Json(*comparison.sameValues) : Json()},
                 {"values", Json::array()}};
    for (const WorkspacePtr& side : comparison.sides)
        json["outcome"].push_back(side->run ? Json(nameOf(side->run->outcome)) : Json());
    for (const ValueChange& change : comparison.values)
        json["values"].push_back(valueChangeJson(change));
    if (const auto& first = comparison.firstDifference) {
        Json& entry = json["first_difference"] = valueChangeJson(first->change);
        entry.update(
            {{"process", first->process}, {"op", first->op}, {"time_us", time(first->place.moment.value_or(kNever))}});
        if (first->place.step)
            entry["step"] = *first->place.step;
    }
    return json;
}

std::string runComparisonText(const RunComparison& comparison) {
    constexpr std::size_t kMostValuesShown = 10;
    TextTable headlines{{"", "A", "B", "change"}};
    for (const ComparedFigure& figure : headlinesOf(comparison))
        headlines.rows.push_back({figure.name, figure.sides[0], figure.sides[1], figure.change});
    std::string text = "\n" + formatTable(headlines, "  ") + "\n";
    if (comparison.identical())
        return text + (comparison.sameValues ? "The two are identical.\n"
                                             : "The two are identical in time, bytes and memory.\n");
    if (comparison.partsAt > 0 && comparison.partsAt != kNever)
        text += fmt::format("Their timelines are the same until {}.\n", formatTime(comparison.partsAt));
    if (comparison.firstDifference)
        text += describeFirstDifference(comparison) + "\n";
    TraceTable values = valueTable(comparison);
    const auto differing = static_cast<std::size_t>(std::ranges::count(values.rows, true, &TraceRow::marked));
    values.rows.resize(std::min(differing, kMostValuesShown));
    if (differing > 0)
        text += "\n" + formatTable(asTextTable(values, false), "  ") +
                (differing > kMostValuesShown ? fmt::format("  and {} more\n", differing - kMostValuesShown) : "");
    return text;
}

/// B's errors are errors, since a run that hangs early would meet any budget. A's are only warnings.
void addFindingsOfSides(const RunComparison& comparison, Report& report) {
    for (const int side : {1, 0}) {
        for (Finding finding : comparison.sides[side]->findings) {
            const bool isNew = std::ranges::count(comparison.sides[0]->findings, finding.code, &Finding::code) == 0 ||
                               (side == 1 && finding.code.starts_with("fault"));
            if (finding.severity != Severity::Error && !isNew)
                continue;
            finding.message.insert(0, side == 0 ? "In A: " : "In B: ");
            finding.severity = side == 0 ? Severity::Warning : finding.severity;
            report.findings.push_back(std::move(finding));
        }
    }
}

Result<Report> reportRuns(const WorkspacePtr& first, const WorkspacePtr& second, std::string heading,
                          const Budgets& budgets, const std::string& csvFile, Progress& progress) {
    const RunComparison comparison = SS_TRY(compareRuns(first, second, progress));
    Report report = SS_TRY(reportComparison(comparison.recordings, csvFile));
    Json json = runComparisonJson(comparison);
    json.update(report.json);
    report.json = std::move(json);
    report.text = std::move(heading) + runComparisonText(comparison) + describeChanges(comparison.recordings, true);
    std::ranges::move(checkBudgets(budgets, comparison), std::back_inserter(report.findings));
    addFindingsOfSides(comparison, report);
    return report;
}

class DiffCommand final : public Command {
public:
    std::string name() const override { return "diff"; }
    std::string summary() const override { return "Compare two runs in values, bytes, memory and time"; }
    std::vector<Option> options() override {
        return joinedOptions(
            {{{"a", "A scenario, a program, a folder or a trace", &m_first, true},
              {"b", "The one to hold against it. Faults and budgets apply to this one", &m_second, true}},
             m_job.options(),
             m_interventions.options(),
             m_budgets.options(),
             {{"--csv", "A file for the time of each op on each process", &m_csv}}});
    }

    Result<Report> run(Progress& progress) override {
        const Budgets budgets = SS_TRY(m_budgets.read());
        const OpenOptions options = SS_TRY(m_interventions.budgeted(SS_TRY(m_job.read())));
        const WorkspacePtr second = SS_TRY(m_interventions.open({m_second}, options, progress));
        const WorkspacePtr first = SS_TRY(openWorkspace({m_first}, options, progress));
        return reportRuns(first, second, fmt::format("A  {}\nB  {}\n", m_first, m_second), budgets, m_csv, progress);
    }

private:
    std::string m_first;
    std::string m_second;
    JobFlags m_job;
    InterventionFlags m_interventions;
    BudgetFlags m_budgets{true};
    std::string m_csv;
};

class ForkCommand final : public Command {
public:
    std::string name() const override { return "fork"; }
    std::string summary() const override { return "Run a job again with faults, and compare the two runs"; }
    std::vector<Option> options() override {
        return joinedOptions({{{"input", "A scenario, a program or a folder", &m_inputs, true}},
                              m_interventions.options(),
                              m_job.options(),
                              m_budgets.options(),
                              {{"--out", "A scenario file for the fork", &m_out}}});
    }

    Result<Report> run(Progress& progress) override {
        const Budgets budgets = SS_TRY(m_budgets.read());
        const Interventions added = SS_TRY(m_interventions.addedTo({}));
        const OpenOptions options = SS_TRY(m_interventions.budgeted(SS_TRY(m_job.read())));
        WorkspacePtr parent = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, options, progress));
        const Interventions stated = interventionsOf(*parent);
        const Interventions all = SS_TRY(m_interventions.addedTo(stated));
        const WorkspacePtr fork = SS_TRY(forkWorkspace(parent, all, progress));
        // With nothing to add, it is the scenario's own faults that are asked about.
        const bool own = added.faults.empty() && all.ordering == stated.ordering &&
                         (!stated.faults.empty() || stated.ordering != Ordering());
        if (own)
            parent = SS_TRY(baselineOf(parent, progress));
        if (!m_out.empty())
            SS_TRY(saveAsNewScenario(fork->scenario.value_or(Scenario()), m_out));
        return reportRuns(parent, fork,
                          fmt::format("A  {}{}\nB  {}\n", parent->title, own ? " (without its faults)" : "",
                                      describeFork(*parent, *fork)),
                          budgets, "", progress);
    }

private:
    std::vector<std::string> m_inputs;
    JobFlags m_job;
    InterventionFlags m_interventions;
    BudgetFlags m_budgets{true};
    std::string m_out;
};

} // namespace

std::unique_ptr<Command> makeDiffCommand() {
    return std::make_unique<DiffCommand>();
}

std::unique_ptr<Command> makeForkCommand() {
    return std::make_unique<ForkCommand>();
}

} // namespace shardscope
