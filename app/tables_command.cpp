#include "app/qt_start.h"
#include "app/tables_listing.h"
#include "app/tables_report.h"
#include "app/view_options.h"
#include "base/text.h"
#include "base/units.h"
#include "io/csv.h"
#include "io/files.h"
#include "io/ps_config.h"
#include "io/recognise.h"
#include "ui/scene/export.h"
#include "ui/scene/tables_plots.h"
#include "workspace/bare_inputs.h"
#include "workspace/tables_text.h"

#include <algorithm>

namespace shardscope {
namespace {

class TablesCommand : public Command {
public:
    std::string name() const override { return "tables"; }
    std::string summary() const override {
        return "Show parameter-server tables with their load, sweep a setting, or merge shards";
    }

    std::vector<Option> options() override {
        std::vector<Option> all = {
            {"input", "A scenario or a configuration; data; saved tables", &m_inputs},
            {"--data", "Count the ids in this file or folder, and run no program", &m_data},
            {"--servers", "The number of servers", &m_servers},
            {"--trainers", "The number of trainers", &m_trainers},
            {"--mode", "How trainers and servers exchange", &m_mode, false, {"sync", "half_async", "async", "geo"}},
            {"--geo-steps", "Use GEO, with this many steps between exchanges", &m_geoSteps},
            {"--batch-size", "Samples in a batch", &m_batchSize},
            {"--width", "The embeddings' width", &m_width},
            {"--format", "The data's format, if the guess is wrong", &m_format, false, dataFormatNames()},
            {"--slots", "The slots whose ids count: 1,2,3 or TABLE=1,2,3", &m_slotLists},
            {"--padding", "An id that is never sent", &m_padding},
            {"--limit", "Read only this many samples", &m_limit},
            {"--server-memory", "What a server has, such as 64GiB", &m_memory},
            {"--settings", "List every setting, and where each default comes from", &m_settings},
            {"--table", "Only this table, by name or id", &m_table},
            {"--list",
             "List a table's rows or weights, a run's messages, or the points of its plots",
             &m_list,
             false,
             {"rows", "messages", "series"}},
            {"--server", "List only what this server has", &m_server},
            {"--key", "The life of this key in a run, or its saved row", &m_key},
            {"--message", "Open this message of a run, counted from 1", &m_message},
            {"--sweep", "Try several values: servers=4,8,16; or trainers, mode, geo_steps or seed", &m_sweep},
            {"--csv", "Write the sweep or the list to this file", &m_csv},
            {"--plot", "Draw the sweep, or else the traffic, as PNG, SVG or PDF", &m_plot},
            {"--theme", "The picture's colours; light by default", &m_theme, false, {"light", "dark"}},
            {"--merge", "Join the saved shards into this .npz or .csv file", &m_merge},
            {"--corrected", "Run the job as designed, without Paddle's defects", &m_corrected}};
        std::ranges::copy_if(m_cursor.options(), std::back_inserter(all),
                             [](const Option& option) { return option.name == "--at" || option.name == "--step"; });
        return all;
    }

    Result<Report> run(Progress& progress) override {
        const TablesRequest request = SS_TRY(readRequest());
        const std::optional<Scenario> scenario = SS_TRY(scenarioToRun(request, progress));
        const OpenOptions opening{.corrected = m_corrected};
        if (!m_sweep.empty()) {
            const std::vector<SweepSetting> values = SS_TRY(parseSweep(m_sweep));
            return finishSweep(SS_TRY(scenario ? sweepScenario(*scenario, opening, values, progress)
                                               : sweepRequest(request, values, progress)));
        }
        const WorkspacePtr workspace =
            SS_TRY(scenario ? openScenario(*scenario, opening, progress) : openTables(request, progress));
        if (tablesPlanOf(*workspace) == nullptr)
            return Report{.text = "The job has no tables to show.\n", .findings = workspace->findings};
        if (!m_merge.empty())
            return merge(*workspace);
        const std::optional<int> table = SS_TRY(chosenTable(*tablesPlanOf(*workspace)));
        const Moment cursor = SS_TRY(m_cursor.stateOf(workspace, true)).cursor;
        Report report = SS_TRY(describe(workspace, table, cursor));
        if (!m_plot.empty()) {
            const Moment moment = m_cursor.placesCursor() ? cursor : openingMoment(*workspace);
            SS_TRY(draw(report, [&] {
                return makeScene("tables", {workspace, moment, moment, {.table = table}}, {}, progress);
            }));
        }
        return report;
    }

private:
    template <typename T>
    static Result<void> take(const char* flag, std::optional<std::int64_t> value, std::int64_t most,
                             std::optional<T>& target) {
        if (value && (*value < 1 || *value > most))
            return fail("{} must be from 1 to {}, but is {}", flag, formatCount(most), *value);
        if (value)
            target = static_cast<T>(*value);
        return {};
    }

    /// A file that no reader knows is taken for data, whose reader then names the line that it cannot read.
    static TablesRequest requestOf(const std::filesystem::path& input) {
        if (std::optional<TablesRequest> known = tablesRequestOf({input}))
            return std::move(*known);
        std::error_code error;
        const bool unknown = is_regular_file(input, error) && recognise(input) == FileKind::Unknown;
        return unknown ? TablesRequest{.data = {input}} : TablesRequest{.config = input};
    }

    Result<TablesRequest> readRequest() const {
        TablesRequest request{.data = {m_data.begin(), m_data.end()}, .slotLists = m_slotLists};
        for (const std::string& input : m_inputs) {
            if (std::error_code error; !std::filesystem::exists(input, error))
                return fail(Location{input}, "there is no such file or folder");
            const TablesRequest one = requestOf(input);
            if ((!one.config.empty() && !request.config.empty()) || (!one.saved.empty() && !request.saved.empty()))
                return fail(Location{input}, "this is a second {}; name data with --data",
                            one.saved.empty() ? "configuration, or no file that 'tables' reads"
                                              : "set of saved tables");
            request.config = one.config.empty() ? request.config : one.config;
            request.saved = one.saved.empty() ? request.saved : one.saved;
            request.data.insert(request.data.end(), one.data.begin(), one.data.end());
        }
        if (m_inputs.empty() && m_data.empty())
            return fail("name a scenario, a configuration, data or saved tables");
        constexpr std::int64_t kMostProcesses = 4096, kLarge = 1'000'000'000;
        SS_TRY(take("--servers", m_servers, kMostProcesses, request.servers));
        SS_TRY(take("--trainers", m_trainers, kMostProcesses, request.trainers));
        SS_TRY(take("--geo-steps", m_geoSteps, kLarge, request.geoSteps));
        SS_TRY(take("--batch-size", m_batchSize, kLarge, request.batchSize));
        SS_TRY(take("--width", m_width, 1 << 16, request.width));
        SS_TRY(take("--limit", m_limit, kLarge * kLarge, request.limit));
        if (!m_mode.empty())
            request.mode = static_cast<ps::Mode>(SS_TRY(parseSweep("mode=" + m_mode)).front().value);
        if (m_geoSteps && request.mode && request.mode != ps::Mode::Geo)
            return fail("--geo-steps is for GEO, but --mode is {}", m_mode);
        if (!m_format.empty())
            request.format =
                static_cast<DataFormat>(std::ranges::find(dataFormatNames(), m_format) - dataFormatNames().begin());
        request.padding = parseKey(m_padding);
        if (!m_padding.empty() && !request.padding)
            return fail("--padding must be an id, but is '{}'", m_padding);
        request.serverMemory = parseBytes(m_memory).value_or(kUnknownBytes);
        if (!m_memory.empty() && request.serverMemory < 0)
            return fail("--server-memory must be a size such as 64GiB, but is '{}'", m_memory);
        SS_TRY(m_cursor.check());
        if (!m_csv.empty() && m_sweep.empty() && m_list.empty())
            return fail("--csv writes a sweep or a list; for saved rows, use --merge");
        if (m_server && m_list.empty())
            return fail("--server narrows --list; the number of servers is --servers");
        if (m_cursor.placesCursor() && (!m_sweep.empty() || !m_key.empty() || m_message))
            return fail("--sweep, --key and --message cover the whole run, and take neither --at nor --step");
        if (!m_merge.empty() && request.saved.empty())
            return fail("--merge needs saved tables: a folder with 000/part-000-00000, or an exported table");
        if (int{!m_sweep.empty()} + int{!m_merge.empty()} + int{!m_key.empty()} + int{m_message.has_value()} +
                int{!m_list.empty()} >
            1)
            return fail("give only one of --sweep, --merge, --list, --key and --message");
        if (!m_plot.empty())
            SS_TRY(pictureFormatOf(m_plot));
        return request;
    }

    /// A scenario runs, unless data or saved tables take the place of its program.
    Result<std::optional<Scenario>> scenarioToRun(const TablesRequest& request, Progress& progress) const {
        if (request.config.empty() || !request.data.empty() || !request.saved.empty() ||
            tableSetupFormatOf(request.config))
            return std::nullopt;
        ProgramCache programs(progress);
        std::vector<Assumed> assumed;
        Scenario scenario = SS_TRY(scenarioOf({request.config}, programs, assumed));
        if (scenario.section("ps") == nullptr)
            return fail(Location{request.config.string()}, "this job has no 'ps' section, and so no tables");
        if (m_batchSize || m_width || m_limit || !(m_format + m_padding + m_memory).empty() || !m_slotLists.empty())
            return fail("--batch-size, --width, --format, --slots, --padding, --limit and --server-memory go with "
                        "--data; a run takes these from its scenario");
        if (request.servers)
            applySetting({SweepKey::Servers, *request.servers}, scenario);
        if (request.trainers)
            applySetting({SweepKey::Trainers, *request.trainers}, scenario);
        if (request.mode)
            applySetting({SweepKey::Mode, static_cast<std::int64_t>(*request.mode)}, scenario);
        if (request.geoSteps)
            applySetting({SweepKey::GeoSteps, *request.geoSteps}, scenario);
        return scenario;
    }

    Result<std::optional<int>> chosenTable(const ps::Plan& plan) const {
        if (m_table.empty())
            return std::nullopt;
        std::vector<std::string> names;
        for (const ps::Table& table : plan.tables) {
            if (table.name == m_table || parseInteger(m_table) == table.id)
                return table.id;
            names.push_back(table.name);
        }
        return fail("there is no table '{}', only {}", m_table, listInWords(names));
    }

    Result<Report> list(const WorkspacePtr& workspace, ListingScope scope) const {
        if (const int servers = tablesPlanOf(*workspace)->config.servers;
            m_server && (*m_server < 0 || *m_server >= servers))
            return fail("there is no server {}: the job has {}, counted from 0", *m_server, servers);
        if (m_server)
            scope.server = static_cast<int>(*m_server);
        constexpr std::size_t kMostPrinted = 100;
        if (m_csv.empty() && !wantsJson)
            scope.most = kMostPrinted;
        const TablesListing listing = m_list == "messages" ? listTableMessages(*workspace, scope)
                                      : m_list == "series" ? listTableSeries(*workspace, scope)
                                                           : SS_TRY(listTableRows(workspace, scope));
        if (!m_csv.empty())
            SS_TRY(writeFile(m_csv, encodeCsv(listing.table(true))));
        Report report =
            m_csv.empty() ? listing.report()
                          : Report{.json = {{"file", m_csv}, {"count", listing.total}},
                                   .text = fmt::format("Wrote {} to {}.\n", formatCount(listing.total, "row"), m_csv)};
        report.findings = workspace->findings;
        return report;
    }

    Result<Report> describe(const WorkspacePtr& opened, std::optional<int> table, Moment cursor) const {
        const Workspace& workspace = *opened;
        if (m_key.empty() && !m_message && m_list.empty())
            return reportTables(workspace, table, m_settings, cursor);
        const std::optional<ps::Key> key = parseKey(m_key);
        if (!m_key.empty() && !key)
            return fail("--key must be a whole number from 0 to 2^64 - 1, but is '{}'", m_key);
        const bool ran = workspace.ps && workspace.recording;
        if (m_list == "rows" || (ran ? !m_list.empty() : key.has_value()))
            return list(opened, {.table = table, .key = key, .moment = cursor});
        if (!ran)
            return fail("messages and series need a run: a scenario with a program, and no --data");
        if (m_message)
            return reportMessage(workspace, table, *m_message);
        for (const ps::Table& one : workspace.ps->plan->tables)
            if (ps::hasKeys(one) && (!table || one.id == *table))
                return reportKey(workspace, one.id, key.value_or(0));
        return fail("--key needs a sparse or GEO table");
    }

    Result<Report> merge(const Workspace& workspace) const {
        std::vector<const SavedTable*> chosen;
        std::vector<std::string> names;
        std::int64_t rows = 0;
        for (const SavedTable& table : workspace.tables->saved) {
            names.push_back(table.name);
            const bool named = table.id >= 0 && (parseInteger(m_table) == table.id ||
                                                 nameOfTable(*workspace.tables->plan, table.id) == m_table);
            if (m_table.empty() || table.name == m_table || named) {
                chosen.push_back(&table);
                rows += std::ssize(table.rows);
            }
        }
        if (chosen.empty())
            return fail("there is no saved table '{}', only {}", m_table, listInWords(names));
        SS_TRY(writeMergedTables(chosen, m_merge));
        return Report{.json = {{"file", m_merge}, {"tables", chosen.size()}, {"rows", rows}},
                      .text = fmt::format("Wrote {} of {} to {}.\n", formatCount(rows, "row"),
                                          formatCount(std::ssize(chosen), "table"), m_merge),
                      .findings = workspace.findings};
    }

    Result<Report> finishSweep(const Sweep& sweep) const {
        Report report = reportSweep(sweep);
        if (!m_csv.empty())
            SS_TRY(writeFile(m_csv, encodeCsv(tableOfSweep(sweep, true))));
        if (!m_plot.empty())
            SS_TRY(draw(report, [&]() -> Result<std::unique_ptr<Scene>> {
                return std::make_unique<PlotGridScene>(sweepPlots(sweep), QSizeF(1040, 620));
            }));
        return report;
    }

    /// A scene needs fonts, and so is made only once the application is there.
    Result<void> draw(Report& report, const std::function<Result<std::unique_ptr<Scene>>()>& make) const {
        const auto application = startQtForPictures();
        const std::unique_ptr<Scene> scene = SS_TRY(make());
        SS_TRY(exportPicture(*scene, {{}, scene->size()}, m_theme == "dark" ? Theme::dark() : Theme::light(), m_plot));
        report.json["plot"] = m_plot;
        report.text += fmt::format("\nWrote the picture to {}.\n", m_plot);
        return {};
    }

    std::vector<std::string> m_inputs, m_data, m_slotLists;
    std::optional<std::int64_t> m_servers, m_trainers, m_geoSteps, m_batchSize, m_width, m_limit, m_message, m_server;
    std::string m_mode, m_format, m_padding, m_memory, m_table, m_key, m_sweep, m_csv, m_plot, m_theme, m_merge, m_list;
    CursorFlags m_cursor;
    bool m_settings = false;
    bool m_corrected = false;
};

} // namespace

std::unique_ptr<Command> makeTablesCommand() {
    return std::make_unique<TablesCommand>();
}

} // namespace shardscope
