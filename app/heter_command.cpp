#include "app/heter_report.h"
#include "base/text.h"
#include "base/units.h"
#include "io/heter_scenario.h"
#include "workspace/heter_report.h"

namespace shardscope {
namespace {

Json designJson(const heter::TriedDesign& tried, const HeterReport& report) {
    Json stages = Json::array();
    for (const heter::Move& move : heter::movesOf(tried.design, report.outline))
        stages.push_back({{"device", move.device},
                          {"first_op", move.first},
                          {"last_op", move.last},
                          {"workers", tried.design.workers[stages.size()]}});
    return {{"stages", std::move(stages)},
            {"throughput", tried.throughput.microBatches > 0 ? throughputJson(tried.throughput, tried.bound) : Json()},
            {"device_guard", heter::deviceGuardLines(*report.planned.source, report.outline, tried.design)}};
}

void addSuggestion(const heter::Suggestion& suggestion, const HeterReport& report, Report& out) {
    Json& json = out.json["suggestion"] = {{"available", suggestion.available},
                                           {"weighed", suggestion.weighed},
                                           {"simulated", suggestion.simulated},
                                           {"proven", suggestion.proven},
                                           {"current", designJson(suggestion.current, report)},
                                           {"best", Json::array()}};
    TextTable table{{"", "device, ops and workers", "throughput", "against now", "over the cuts"}};
    const auto addRow = [&](std::string name, const heter::TriedDesign& tried) {
        table.rows.push_back({std::move(name), describe(tried.design, report.outline),
                              heter::formatSamples(tried.throughput.samples()), suggestion.gainOf(tried),
                              formatBytes(tried.throughput.crossing)});
    };
    addRow("now", suggestion.current);
    for (const heter::TriedDesign& tried : suggestion.best) {
        json["best"].push_back(designJson(tried, report));
        addRow(std::to_string(table.rows.size()), tried);
    }
    out.text += fmt::format("\nSuggestions\n  {}\n{}", suggestion.summary(), formatTable(table, "  "));
    if (!suggestion.best.empty())
        out.text +=
            "\n" + heter::deviceGuardLines(*report.planned.source, report.outline, suggestion.best.front().design);
}

Result<std::string> stepText(const heter::Split& split, const std::string& name) {
    std::vector<std::string> names;
    std::string text;
    for (const heter::Step& step : split.steps) {
        names.push_back(step.name);
        if (name != "all" && name != step.name)
            continue;
        TextTable table;
        for (const heter::Decision& one : step.decisions)
            table.rows.push_back({one.where, one.subject, one.verdict, one.reason});
        text +=
            fmt::format("\n{}: {}\n{}", step.name, step.summary, table.rows.empty() ? "" : formatTable(table, "  "));
    }
    if (text.empty())
        return fail("this split has no step '{}'; its steps are {}", name, listInWords(names, names.size()));
    return text;
}

class HeterCommand final : public Command {
public:
    std::string name() const override { return "heter"; }
    std::string summary() const override {
        return "Show what limits a heter or federated job, and suggest better cuts";
    }
    std::vector<Option> options() override {
        return {{"input", "A scenario, or its folder", &m_input, true},
                {"--suggest", "Search for the cuts and worker counts with the highest throughput", &m_suggest},
                {"--available", "The machines that suggestions may use, such as cpu=8,gpu=2", &m_available},
                {"--explain", "List what one step of the split decided, and why; or 'all'", &m_step},
                {"--cluster", "A preset or a cluster file, for the accelerators and the link", &m_options.cluster},
                {"--corrected", "Run the job as designed, without Paddle's defects", &m_options.corrected}};
    }

    Result<Report> run(Progress& progress) override {
        const heter::Machines available =
            m_available.empty() ? heter::Machines() : SS_TRY(parseMachines(m_available, "--available"));
        m_options.fidelity = Fidelity::Shapes;
        const WorkspacePtr workspace = SS_TRY(openWorkspace({m_input}, m_options, progress));
        if (!workspace->heter)
            return fail(Location{m_input}, "this is no heter or federated job: it has neither 'heter' nor 'mode: fl' "
                                           "under 'ps'");
        const HeterReport& heter = *workspace->heter;
        Report report{.text = workspace->title + "\n", .findings = workspace->findings};
        if (heter.planned.split) {
            if (wantsJson)
                addSplit(*heter.planned.split, heter.setup.request.config, report);
            addFlows(heter, report);
            if (!m_step.empty())
                report.text += SS_TRY(stepText(*heter.planned.split, m_step));
        }
        if (m_suggest || !m_available.empty())
            addSuggestion(SS_TRY(heter::suggestDesigns(heter.setup, available, progress)), heter, report);
        return report;
    }

private:
    std::string m_input, m_available, m_step;
    OpenOptions m_options;
    bool m_suggest = false;
};

} // namespace

std::unique_ptr<Command> makeHeterCommand() {
    return std::make_unique<HeterCommand>();
}

} // namespace shardscope
