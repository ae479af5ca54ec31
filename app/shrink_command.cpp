#include "app/what_if_options.h"
#include "base/units.h"
#include "workspace/shrink.h"

namespace shardscope {
namespace {

Json jobSizeJson(const JobSize& size) {
    return {{"processes", size.processes}, {"steps", size.steps}, {"ops", size.ops}, {"elements", size.elements}};
}

class ShrinkCommand final : public Command {
public:
    std::string name() const override { return "shrink"; }
    std::string summary() const override { return "Cut a failing job down to the least that keeps its finding"; }
    std::vector<Option> options() override {
        return joinedOptions(
            {{{"input", "A scenario, a program or a folder", &m_inputs, true},
              {"--out", "A scenario file for the small job; else it is printed", &m_out},
              {"--finding", "The code of the finding to keep; else the first error", &m_options.finding},
              {"--tries", "The most jobs to run (2,000)", &m_tries}},
             m_interventions.options(),
             m_job.options()});
    }

    Result<Report> run(Progress& progress) override {
        if (m_tries && (*m_tries < 1 || *m_tries > 10'000'000))
            return fail("--tries is {}, but must be from 1 to 10,000,000", *m_tries);
        m_options.tries = static_cast<int>(m_tries.value_or(m_options.tries));
        const WorkspacePtr workspace = SS_TRY(m_interventions.open(m_inputs, SS_TRY(m_job.read()), progress));
        const Shrunk shrunk = SS_TRY(shrinkJob(workspace, m_options, progress));
        Report report{.json = {{"before", jobSizeJson(shrunk.before)},
                               {"after", jobSizeJson(shrunk.after)},
                               {"original_ranks", shrunk.originalRanks},
                               {"tries", shrunk.tries},
                               {"minimal", shrunk.minimal}},
                      .text = workspace->title + "\n" + formatTable(shrinkTable(shrunk), "  ") + "\n" +
                              verdictOf(shrunk) + "\n",
                      .findings = {shrunk.finding}};
        // Its lines are those of a scenario that has no file yet.
        report.findings.front().place.source = {};
        if (!m_out.empty()) {
            for (const std::filesystem::path& file : SS_TRY(saveShrunk(shrunk, m_out))) {
                report.json["written"].push_back(file.string());
                report.text += fmt::format("Wrote {}\n", file.string());
            }
        } else if (shrunk.needsSaving()) {
            report.text += "Give --out to save it with its programs.\n";
        } else {
            std::error_code ignored;
            const std::string text = writeScenario(shrunk.scenario(), std::filesystem::current_path(ignored));
            report.json["scenario"] = text;
            report.text += "\n" + text;
        }
        return report;
    }

private:
    std::vector<std::string> m_inputs;
    JobFlags m_job;
    InterventionFlags m_interventions;
    ShrinkOptions m_options;
    std::optional<std::int64_t> m_tries;
    std::string m_out;
};

} // namespace

std::unique_ptr<Command> makeShrinkCommand() {
    return std::make_unique<ShrinkCommand>();
}

} // namespace shardscope
