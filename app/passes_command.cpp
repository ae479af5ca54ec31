#include "app/command.h"
#include "base/text.h"
#include "base/units.h"
#include "graph/stages.h"
#include "ir/compare.h"
#include "workspace/workspace.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::array kDifferences = {Difference::Added, Difference::Removed, Difference::Moved, Difference::Changed};

/// By name, or by number from 1.
Result<std::size_t> stageNamed(const ParallelPlan& plan, const std::string& text) {
    std::vector<std::string> names;
    for (const PassStage& stage : plan.stages)
        names.push_back(stage.name);
    if (const auto found = std::ranges::find(names, lowerCase(trimmed(text)), lowerCase); found != names.end())
        return static_cast<std::size_t>(found - names.begin());
    if (const auto number = parseInteger(text); number && *number >= 1 && *number <= std::ssize(names))
        return static_cast<std::size_t>(*number - 1);
    return fail("there is no pass '{}': this job has {}{}", text, listInWords(names, names.size()),
                suggestion(text, names));
}

Json countsOf(const Comparison& comparison) {
    Json counts = Json::object();
    for (const Difference difference : kDifferences)
        counts[std::string(nameOf(difference))] = comparison.count(difference);
    counts["tensors_changed"] = comparison.variables.size();
    return counts;
}

void listStages(Report& report, const ParallelPlan& plan, Rank rank) {
    report.text =
        fmt::format("Rank {} through the passes{}:\n", rank, plan.release.empty() ? "" : " of Paddle " + plan.release);
    for (std::size_t index = 0; index < plan.stages.size(); ++index) {
        const PassStage& stage = plan.stages[index];
        const Program& program = *graph::programOf(stage, rank);
        Json entry = {{"name", stage.name}, {"summary", stage.summary}, {"ops", program.opCount()}};
        report.text += fmt::format("\n{:>2}. {}: {}", index + 1, stage.name, formatCount(program.opCount(), "op"));
        if (index > 0) {
            const Comparison comparison = comparePrograms(*graph::programOf(plan.stages[index - 1], rank), program);
            entry.update(countsOf(comparison));
            report.text += fmt::format(" ({})", comparison.summary());
        }
        report.text += fmt::format("\n    {}\n", stage.summary);
        report.json["passes"].push_back(std::move(entry));
    }
}

void compareStages(Report& report, const PassStage& from, const PassStage& to, Rank rank) {
    const Program& before = *graph::programOf(from, rank);
    const Program& after = *graph::programOf(to, rank);
    const Comparison comparison = comparePrograms(before, after);
    report.json.update({{"from", from.name}, {"to", to.name}, {"ops", Json::array()}, {"tensors", Json::array()}});
    report.json.update(countsOf(comparison));
    report.text = fmt::format("Rank {}, from {} to {}: {}.\n\n", rank, from.name, to.name, comparison.summary());
    for (const OpPair& pair : comparison.ops) {
        if (pair.difference == Difference::Same)
            continue;
        const Program& program = pair.after.valid() ? after : before;
        const Op& op = program.op(pair.after.valid() ? pair.after : pair.before);
        const Location where = program.locationOf(op);
        const std::string source = where.line > 0 ? where.text() : "";
        const std::string reason = pair.after.valid() ? op.reason : "";
        const auto position = [](OpRef ref) { return ref.valid() ? Json::array({ref.block, ref.index}) : Json(); };
        report.json["ops"].push_back({{"difference", nameOf(pair.difference)},
                                      {"type", op.type},
                                      {"before", position(pair.before)},
                                      {"after", position(pair.after)},
                                      {"listing", listingOf(program, op)},
                                      {"details", pair.details},
                                      {"reason", reason},
                                      {"source", source}});
        report.text += fmt::format("{:<8} {}{}{}\n", nameOf(pair.difference), listingOf(program, op),
                                   source.empty() ? "" : "  # ", source);
        for (const std::string& detail : pair.details)
            report.text += fmt::format("           {}\n", detail);
        if (!reason.empty())
            report.text += fmt::format("           {}\n", reason);
    }
    TextTable table{.header = {"tensor", from.name, to.name}};
    for (const VariableChange& change : comparison.variables) {
        report.json["tensors"].push_back(
            {{"name", change.name}, {"before", change.before}, {"after", change.after}, {"reason", change.reason}});
        table.rows.push_back({change.name, change.before, change.after});
    }
    if (!table.rows.empty())
        report.text += "\n" + formatTable(table);
}

class PassesCommand : public Command {
public:
    std::string name() const override { return "passes"; }
    std::string summary() const override {
        return "List the auto-parallel passes, or compare the program after any two";
    }

    std::vector<Option> options() override {
        return {{"input", "A scenario with annotations", &m_input, true},
                {"--rank", "The rank whose programs are shown; 0 by default", &m_rank},
                {"--from", "The earlier pass, by name or number; by default the one before --to", &m_from},
                {"--to", "The later pass, by name or number; by default the last", &m_to},
                {"--corrected", "Plan the job as designed, without Paddle's defects", &m_corrected}};
    }

    Result<Report> run(Progress& progress) override {
        const WorkspacePtr workspace =
            SS_TRY(openWorkspace({m_input}, {.planOnly = true, .corrected = m_corrected}, progress));
        if (!workspace->plan || workspace->plan->stages.empty())
            return fail(Location{m_input},
                        "no pass ran on this job; passes need a one-device program with meshes and annotations");
        const ParallelPlan& plan = *workspace->plan;
        if (m_rank && (*m_rank < 0 || *m_rank >= std::ssize(plan.ranks)))
            return fail("there is no rank {}: the job has {}", *m_rank, formatCount(std::ssize(plan.ranks), "rank"));
        const auto rank = static_cast<Rank>(m_rank.value_or(0));
        Report report{.json = {{"release", plan.release}, {"rank", rank}}, .findings = workspace->findings};
        if (m_from.empty() && m_to.empty()) {
            listStages(report, plan, rank);
            return report;
        }
        const std::size_t to = m_to.empty() ? plan.stages.size() - 1 : SS_TRY(stageNamed(plan, m_to));
        const std::size_t from = m_from.empty() ? std::max<std::size_t>(to, 1) - 1 : SS_TRY(stageNamed(plan, m_from));
        compareStages(report, plan.stages[from], plan.stages[to], rank);
        return report;
    }

private:
    std::string m_input, m_from, m_to;
    std::optional<std::int64_t> m_rank;
    bool m_corrected = false;
};

} // namespace

std::unique_ptr<Command> makePassesCommand() {
    return std::make_unique<PassesCommand>();
}

} // namespace shardscope
