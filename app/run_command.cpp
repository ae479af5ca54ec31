#include "app/checkpoint_summary.h"
#include "app/command.h"
#include "app/heter_report.h"
#include "app/model_summary.h"
#include "app/prediction_json.h"
#include "app/what_if_options.h"
#include "base/units.h"
#include "io/npz.h"
#include "io/ps_saves.h"
#include "workspace/ps_run.h"
#include "workspace/workspace.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// JSON has no NaN, and null means unknown here.
Json numberJson(double value) {
    return std::isfinite(value) ? Json(value) : Json(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

Json nestedJson(const Tensor& tensor, std::size_t axis, std::int64_t& next) {
    if (axis == tensor.shape().size())
        return isFloating(tensor.dtype()) ? numberJson(tensor.at(next++)) : Json(tensor.integerAt(next++));
    Json list = Json::array();
    for (std::int64_t i = 0; i < tensor.shape()[axis]; ++i)
        list.push_back(nestedJson(tensor, axis + 1, next));
    return list;
}

/// One number stands alone, whatever its shape.
Json tensorJson(const Tensor& tensor) {
    std::int64_t next = 0;
    return tensor.known() ? nestedJson(tensor.count() == 1 ? tensor.reshaped({}) : tensor, 0, next) : Json();
}

Json sumAndNorm(const Tensor& tensor) {
    if (!tensor.known())
        return {{"sum", nullptr}, {"norm", nullptr}};
    double sum = 0;
    double squares = 0;
    for (const double element : tensor.toDoubles()) {
        sum += element;
        squares += element * element;
    }
    return {{"sum", numberJson(sum)}, {"norm", numberJson(std::sqrt(squares))}};
}

std::string_view nameOf(Fidelity fidelity) {
    return fidelity == Fidelity::Values ? "values" : "shapes";
}

/// The ranks of an execution trace are actors, and have no programs in the job.
std::int64_t rankCount(const Run& run) {
    return std::ranges::count_if(run.recording->processes, [](const Process& process) { return process.rank >= 0; });
}

Json fetchJson(const ps::Fetched& fetched) {
    Json json = Json::object();
    for (const auto& [name, values] : fetched) {
        Json& list = json[name] = Json::array();
        for (const Tensor& value : values)
            list.push_back(tensorJson(value));
    }
    return json;
}

Json rowJson(const std::vector<ps::RowField>& fields, std::size_t server, std::span<const float> row) {
    Json json = {{"server", server}};
    for (const ps::RowField& field : fields) {
        Json list = Json::array();
        for (std::size_t i = field.offset; i < std::min(field.offset + field.count, row.size()); ++i)
            list.push_back(numberJson(row[i]));
        const bool many = field.name == "value" || field.name == "embedx_w" || field.name.ends_with("_state");
        json[field.name] = many ? list : list.front();
    }
    return json;
}

void addTables(const ps::PsRun& run, Json& json) {
    constexpr std::size_t kMostRowsListed = 10'000;
    using Kind = ps::TableAction::Kind;
    json["tables"] = Json::object();
    for (const ps::TableRows& table : run.tables) {
        // Keys are distinct, so each is appended without the search that `[]` makes.
        Json::object_t rows;
        rows.reserve(std::min<std::size_t>(table.count(), kMostRowsListed));
        const std::vector<ps::RowField> fields = table.byServer.front()->layout().fields();
        for (std::size_t server = 0; server < table.byServer.size() && rows.size() < kMostRowsListed; ++server)
            for (const ps::Key key : table.byServer[server]->keys())
                if (rows.size() < kMostRowsListed)
                    rows.emplace_back(std::to_string(key), rowJson(fields, server, table.byServer[server]->find(key)));
        json["tables"][table.name] = {{"row_count", table.count()}, {"rows", std::move(rows)}};
    }
    json["actions"] = Json::array();
    for (const ps::ActionResult& action : run.actions) {
        Json entry = {{"do", ps::actionNames()[static_cast<std::size_t>(action.kind)]}};
        for (const auto& [table, count] : action.rows)
            (action.kind == Kind::Save || action.kind == Kind::SaveInference ? entry["rows"][table]
                                                                             : entry["row_count"]) = count;
        if (action.kind == Kind::TableStat)
            entry["full_rows"] = action.fullRows;
        if (action.kind == Kind::SaveCache)
            entry["threshold"] = action.threshold;
        if (action.kind == Kind::Infer)
            entry["fetch"] = fetchJson(action.fetched);
        json["actions"].push_back(std::move(entry));
    }
    if (run.byTrainer.size() == 1)
        return;
    json.erase("fetch");
    for (std::size_t trainer = 0; trainer < run.byTrainer.size(); ++trainer)
        json["trainers"][std::to_string(trainer)]["fetch"] = fetchJson(run.byTrainer[trainer]);
}

Json runJson(const Workspace& workspace) {
    const Run& run = *workspace.run;
    Json json = {{"outcome", nameOf(run.outcome)},
                 {"ranks", rankCount(run)},
                 {"steps", workspace.job->steps},
                 {"fidelity", nameOf(workspace.job->fidelity)},
                 {"release", workspace.release.empty() ? Json() : Json(workspace.release)},
                 {"step_time_us", run.stepTime == kNever ? Json() : Json(static_cast<double>(run.stepTime) / 1e3)},
                 {"prediction", predictionJson(predictionOf(workspace.job->cluster))},
                 {"simulated_ops", run.simulatedOps},
                 {"peak_memory_bytes", run.peakMemory < 0 ? Json() : Json(run.peakMemory)},
                 {"fetch", fetchJson(run.fetched)},
                 {"parameters", Json::object()},
                 {"assumed", Json::array()}};
    addModelJson(workspace, json);
    if (const ps::PsRun* served = psRunOf(workspace))
        addTables(*served, json);
    for (const auto& [name, value] : run.parameters)
        json["parameters"][name] = sumAndNorm(value);
    for (const Assumed& assumed : workspace.assumed)
        json["assumed"].push_back({{"key", assumed.key}, {"value", assumed.value}, {"text", assumed.text}});
    if (workspace.matchesOneDevice)
        json["matches_one_device"] = *workspace.matchesOneDevice;
    if (!workspace.culprits.empty() || run.outcome == Outcome::Hang)
        json["culprits"] = workspace.culprits;
    return json;
}

std::string fetchText(const std::vector<Tensor>& values) {
    std::string text;
    for (const Tensor& value : values) {
        text += text.empty() ? "" : "  ";
        text += !value.known()       ? std::string(kUnknownText)
                : value.count() == 1 ? fmt::format("{:.6g}", value.at(0))
                                     : describe(value);
    }
    return text.empty() ? std::string(kUnknownText) : text;
}

void addTables(const ps::PsRun& run, TextTable& text) {
    for (std::size_t trainer = 1; trainer < run.byTrainer.size(); ++trainer)
        for (const auto& [name, values] : run.byTrainer[trainer])
            text.rows.push_back({fmt::format("{} on trainer {}", name, trainer), fetchText(values)});
    for (const ps::TableRows& table : run.tables)
        text.rows.push_back({"table " + table.name, fmt::format("{} on {}", formatCount(table.count(), "row"),
                                                                formatCount(std::ssize(table.byServer), "server"))});
    for (const ps::ActionResult& action : run.actions) {
        const std::string verb = ps::actionNames()[static_cast<std::size_t>(action.kind)];
        for (const auto& [table, count] : action.rows)
            text.rows.push_back({verb, fmt::format("{} of {}", formatCount(count, "row"), table)});
        for (const auto& [name, values] : action.fetched)
            text.rows.push_back({verb, fmt::format("{}: {}", name, fetchText(values))});
    }
}

std::string runText(const Workspace& workspace) {
    const Run& run = *workspace.run;
    const Job& job = *workspace.job;
    TextTable table;
    table.rows = {{"outcome", std::string(nameOf(run.outcome))},
                  {"job", fmt::format("{}, {}, {}, {}", formatCount(rankCount(run), "rank"),
                                      formatCount(job.steps, "step"), formatCount(run.simulatedOps, "op"),
                                      job.fidelity == Fidelity::Values ? "with values" : "shapes only")},
                  {"step time", run.stepTime == kNever ? std::string(kUnknownText)
                                                       : fmt::format("{} ({})", formatTime(run.stepTime),
                                                                     predictionOf(job.cluster).summary())},
                  {"peak memory", formatBytes(run.peakMemory)}};
    addModelRows(workspace, table);
    if (!workspace.release.empty())
        table.rows.push_back({"Paddle", workspace.release});
    if (!workspace.culprits.empty())
        table.rows.push_back({"culprits", describeRanks(workspace.culprits)});
    if (workspace.matchesOneDevice)
        table.rows.push_back(
            {"one device", *workspace.matchesOneDevice ? "gives the same values" : "gives other values"});
    for (const auto& [name, values] : run.fetched)
        table.rows.push_back({name, fetchText(values)});
    if (const ps::PsRun* served = psRunOf(workspace))
        addTables(*served, table);

    std::string text = workspace.title + "\n" + formatTable(table, "  ");
    if (!workspace.assumed.empty())
        text += "\nAssumed (the scenario key that overrides it):\n";
    for (const Assumed& assumed : workspace.assumed)
        text += fmt::format("  {} ({})\n", assumed.text, assumed.key);
    return text;
}

/// What the job saved, and its last parameters in the form that a scenario's `parameters` reads.
Result<void> writeResults(const Run& run, const fs::path& folder, Progress& progress) {
    NamedTensors known;
    for (const auto& [name, value] : run.parameters)
        if (value.known())
            known.emplace(name, value);
    if (known.empty() && run.files.empty())
        return fail(Location{folder.string()},
                    "the run has no known parameters and saved no files, so there is nothing to write");
    std::map<std::string, std::string> files = run.files;
    if (!known.empty())
        files["parameters.npz"] = SS_TRY(encodeNpz(known));
    return writeSavedFiles(files, folder, progress);
}

class RunCommand final : public Command {
public:
    std::string name() const override { return "run"; }
    std::string summary() const override { return "Simulate a job, and print its results and findings"; }
    std::vector<Option> options() override {
        return joinedOptions({{{"input", "A scenario, a program or a folder", &m_inputs, true}},
                              m_job.options(),
                              {{"--out", "A folder for the last parameters and what the job saved", &m_out}},
                              m_interventions.options(),
                              m_budgets.options()});
    }

    Result<Report> run(Progress& progress) override {
        const Budgets budgets = SS_TRY(m_budgets.read());
        const WorkspacePtr workspace = SS_TRY(m_interventions.open(m_inputs, SS_TRY(m_job.read()), progress));
        if (workspace->heter && !workspace->run)
            return Report{.text = "The program cannot be split.\n", .findings = workspace->findings};
        if (!workspace->run)
            return fail(Location{m_inputs.front()}, "this is not a job that can be simulated");
        Report report{wantsJson ? runJson(*workspace) : Json::object(), runText(*workspace), workspace->findings};
        if (workspace->heter)
            addFlows(*workspace->heter, report);
        SS_TRY(reportSavedCheckpoints(*workspace, m_out, report, progress));
        std::ranges::move(checkBudgets(budgets, *workspace), std::back_inserter(report.findings));
        if (!m_out.empty())
            SS_TRY(writeResults(*workspace->run, m_out, progress));
        if (report.findings.empty())
            report.text += "\nNo findings.\n";
        return report;
    }

private:
    std::vector<std::string> m_inputs;
    JobFlags m_job;
    InterventionFlags m_interventions;
    BudgetFlags m_budgets{false};
    std::string m_out;
};

} // namespace

std::unique_ptr<Command> makeRunCommand() {
    return std::make_unique<RunCommand>();
}

} // namespace shardscope
