#include "app/what_if_options.h"
#include "io/faults.h"
#include "workspace/forks.h"
#include "workspace/schedule_check.h"

namespace shardscope {
namespace {

class CheckCommand final : public Command {
public:
    std::string name() const override { return "check"; }
    std::string summary() const override { return "Look for hangs under other legal orderings, and for stream races"; }
    std::vector<Option> options() override {
        return joinedOptions({{{"input", "A scenario, a program or a folder", &m_inputs, true},
                               {"--orderings", "How many orderings to draw, beside the fixed ones (16)", &m_drawn},
                               {"--out", "A scenario file that reproduces the hang, if one is found", &m_out}},
                              m_job.options()});
    }

    Result<Report> run(Progress& progress) override {
        const std::int64_t drawn = m_drawn.value_or(kDefaultDrawnOrderings);
        if (drawn < 0 || drawn > 100'000)
            return fail("--orderings is {}, but must be from 0 to 100,000", drawn);
        const OpenOptions options = SS_TRY(m_job.read());
        const WorkspacePtr workspace = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, options, progress));
        const ScheduleCheck check = SS_TRY(checkSchedule(workspace, static_cast<int>(drawn), progress));
        Report report{.json = {{"sound", check.sound}, {"orderings", Json::array()}}, .findings = check.findings};
        for (const OrderingTrial& trial : check.trials)
            report.json["orderings"].push_back(
                {{"ordering", writeOrdering(trial.ordering)}, {"outcome", nameOf(trial.outcome)}});
        report.text = workspace->title + "\n" + formatTable(trialTable(check), "  ");
        if (check.hangsUnder)
            report.json["hangs_under"] = writeOrdering(*check.hangsUnder);
        if (check.hangsUnder && !m_out.empty()) {
            const Scenario plain = withFaults(workspace->scenario.value_or(Scenario()), {});
            SS_TRY(saveAsNewScenario(withOrdering(plain, *check.hangsUnder), m_out));
            report.json["written"] = Json::array({m_out});
            report.text += fmt::format("\nWrote {}, which reproduces the hang.\n", m_out);
        }
        return report;
    }

private:
    std::vector<std::string> m_inputs;
    JobFlags m_job;
    std::optional<std::int64_t> m_drawn;
    std::string m_out;
};

} // namespace

std::unique_ptr<Command> makeCheckCommand() {
    return std::make_unique<CheckCommand>();
}

} // namespace shardscope
