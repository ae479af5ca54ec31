#include "workspace/tables_report.h"

#include "base/units.h"
#include "io/file_content.h"
#include "io/recognise.h"
#include "workspace/ps_plan.h"
#include "workspace/tables_setup.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualServers = 4, kUsualBatch = 512;

/// The files directly in a folder; none for a file.
std::vector<fs::path> filesDirectlyIn(const fs::path& path) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error))
        if (entry->is_regular_file(error))
            files.push_back(entry->path());
    return files;
}

/// Whether it is, or directly holds, something that another reader takes: a folder with a job in it is that job.
bool isOtherInput(const fs::path& path) {
    const auto known = [](const fs::path& file) {
        const FileKind kind = recognise(file).value_or(FileKind::Unknown);
        // "0:1 17:3" starts as a YAML mapping does.
        return kind != FileKind::Unknown && (kind != FileKind::Scenario || !looksLikeData(file));
    };
    std::vector<fs::path> files = filesDirectlyIn(path);
    std::erase_if(files, [](const fs::path& file) { return file.filename().string().starts_with("part-"); });
    return known(path) || std::ranges::any_of(files, known);
}

bool isDataPath(const fs::path& path) {

    const Result<std::vector<fs::path>> files = listDataFiles(path);
    return files && looksLikeData(files->front());
}

/// Whether the file says how many servers there are is kept in `config.servers`, as 0 for no.
Result<TableSetup> setupOf(const TablesRequest& request, std::string& source, Progress& progress) {
    TableSetup setup;
    if (request.config.empty()) {
        source = request.saved.empty() ? "data" : "saved tables";
    } else if (const std::optional<TableSetupFormat> format = tableSetupFormatOf(request.config)) {
        source = nameOf(*format);
        setup = SS_TRY(readTableSetup(request.config, *format));
    } else {
        if (std::error_code error; !fs::is_directory(request.config, error))
            SS_TRY(readContent(request.config, 2048));
        const std::optional<PlannedPsJob> job = SS_TRY(planPsJob(request.config, false, progress, true));
        if (!job)
            return fail(Location{request.config.string()},
                        "this is not a PSParameter, a pslib description, a saved strategy, a PaddleRec configuration "
                        "or a scenario with 'ps'");
        if (const Finding* refusal = firstError(job->plan.findings); refusal != nullptr && job->plan.refused)
            return fail(Location{request.config.string()}, "Paddle refuses this job; 'shardscope plan' says why");
        source = "scenario";
        setup = {.config = job->plan.config, .trainers = job->plan.config.trainers};
        setup.config.mode = job->plan.mode;
        setup.config.ignored.clear();
        for (const ps::Table& table : job->plan.tables)
            setup.tables.push_back({.table = table, .final = true});
        return setup;
    }
    setup.config.servers = 0;
    return setup;
}

/// Stands in for a configuration, so that each saved table has an entry in the plan.
void draftSavedTables(std::vector<SavedTable>& saved, TableSetup& setup) {
    for (SavedTable& table : saved) {
        if (table.id < 0 && (table.exported || saved.size() == 1))
            table.id = 0;
        if (table.id < 0)
            continue;
        setup.tables.push_back({.table = {.id = table.id,
                                          .kind = table.dense ? ps::TableKind::Dense : ps::TableKind::Sparse,
                                          .name = table.name,
                                          .height = table.dense ? std::ssize(table.rows) : 0,
                                          .width = table.exported ? static_cast<std::int64_t>(table.width()) : 0},
                                .final = !table.exported});
    }
}

/// Names a saved table's fields by its configuration, and puts its rows where the plan's servers would.
Result<void> placeSavedRows(SavedTable& saved, const TablesReport& report, ps::Load& load) {
    const bool cache = saved.name.ends_with("_cache");
    const int id = cache ? static_cast<int>(parseKey(saved.name.substr(0, 3)).value_or(0)) : std::max(saved.id, 0);
    const ps::Table* table = ps::tableWithId(*report.plan, id);
    const bool configured = !report.request.config.empty();
    if (configured && (table == nullptr || ps::hasKeys(*table) == saved.dense))
        return fail(Location{report.request.saved.string()}, "the configuration has no {} table {}",
                    saved.dense ? "dense" : "sparse", id);
    std::optional<ps::SparseLayout> layout;
    if (table != nullptr && !saved.dense && (configured || saved.exported))
        layout = SS_TRY(ps::SparseLayout::of(*table, load.servers));
    if (layout && !saved.exported) {
        for (const SavedRow& row : saved.rows)
            if (row.length != layout->headSize() && row.length != layout->fullSize())
                return fail(Location{report.request.saved.string()},
                            "key {} of table {} has {} values, but the configuration gives a row {} or {}", row.key,
                            saved.name, row.length, layout->headSize(), layout->fullSize());
        saved.fields = layout->fields();
        std::erase_if(saved.fields, [](const ps::RowField& field) { return field.count == 0; });
    }
    if (cache)
        return {};
    const std::int64_t each = (saved.files + load.servers - 1) / load.servers;
    for (SavedRow& row : saved.rows) {
        if (saved.dense)
            row.server = static_cast<int>(row.key / (saved.rows.size() / load.servers + 1));
        else if (layout)
            row.server = layout->serverOf(row.key);
        else if (load.servers != saved.servers)
            row.server = std::min(static_cast<int>(row.shard / each), load.servers - 1);
        ps::ServerLoad& server = load.byServer[row.server];
        server.rows += saved.dense ? 0 : 1;
        server.stored += saved.dense ? 4 * static_cast<Bytes>(row.length) : ps::SparseLayout::bytesOfRow(row.length);
    }
    load.ofTable(id).rows = saved.dense ? 0 : std::ssize(saved.rows);
    return {};
}

Result<void> countFiles(std::span<const fs::path> paths, TableSetup& setup, TablesReport& report, Progress& progress) {
    std::vector<fs::path> files;
    for (const fs::path& path : paths)
        for (fs::path& file : SS_TRY(listDataFiles(path)))
            files.push_back(std::move(file));
    SS_TRY(countLoad(std::move(files), setup, report, progress));
    if (!report.request.batchSize && setup.batchSize == 0)
        setup.assumed.push_back(
            {"--batch-size", std::to_string(kUsualBatch), fmt::format("A batch has {} samples.", kUsualBatch)});
    for (const ps::Table& table : report.plan->tables)
        if (table.kind == ps::TableKind::Dense && table.height == 0)
            setup.assumed.push_back(
                {"", "unknown", fmt::format("'{}' has no size, so its traffic is left out.", table.name)});
    return {};
}

/// A configuration's own data is often elsewhere, or in a form that only its model's reader knows. Its tables open
/// anyway.
Result<void> countData(TableSetup& setup, TablesReport& report, Progress& progress) {
    const TablesRequest& request = report.request;
    if (!request.data.empty())
        return countFiles(request.data, setup, report, progress);
    if (setup.data.empty() || !request.saved.empty())
        return {};
    const Result<void> counted = countFiles({&setup.data, 1}, setup, report, progress);
    if (counted || progress.stopRequested() || request.format || !request.slotLists.empty())
        return counted;
    setup.assumed.push_back(
        {"--data", "none",
         fmt::format("The configuration's data cannot be read, so no ids are counted: {}.", counted.error().text())});
    return {};
}

} // namespace

std::optional<TablesRequest> tablesRequestOf(const std::vector<fs::path>& paths) {
    TablesRequest request;
    for (const fs::path& path : paths) {
        std::error_code error;
        const bool folder = fs::is_directory(path, error);
        if (folder && isOtherInput(path))
            return std::nullopt;
        std::vector<fs::path> configs = folder ? filesDirectlyIn(path) : std::vector{path};
        std::erase_if(configs, [](const fs::path& file) { return !tableSetupFormatOf(file); });
        const bool saved = request.saved.empty() && holdsSavedTables(path);
        const bool config = request.config.empty() && configs.size() == 1;
        if (saved)
            request.saved = path;
        if (config)
            request.config = configs.front();
        if (saved || config)
            continue;
        if (isOtherInput(path) || !isDataPath(path))
            return std::nullopt;
        request.data.push_back(path);
    }
    return paths.empty() ? std::nullopt : std::optional(request);
}

Result<WorkspacePtr> openTables(const TablesRequest& request, Progress& progress) {
    const auto report = std::make_shared<TablesReport>(TablesReport{.request = request});
    Workspace workspace{.paths = request.data};
    for (const fs::path& path : {request.saved, request.config})
        if (!path.empty())
            workspace.paths.insert(workspace.paths.begin(), path);
    TableSetup setup = SS_TRY(setupOf(request, report->source, progress));
    if (!request.saved.empty())
        report->saved = SS_TRY(readSavedShards(request.saved, progress));
    if (request.config.empty() && request.data.empty())
        draftSavedTables(report->saved, setup);
    for (const SavedTable& table : report->saved) {
        workspace.findings.insert(workspace.findings.end(), table.findings.begin(), table.findings.end());
        if (report->source != "scenario")
            setup.config.servers = std::max(setup.config.servers, table.servers);
    }
    if (setup.config.servers == 0 && !request.servers) {
        setup.config.servers = kUsualServers;
        setup.assumed.push_back(
            {"--servers", std::to_string(kUsualServers),
             fmt::format("Nothing says how many servers there are, so there are {}.", kUsualServers)});
    }
    report->plan = std::make_shared<const ps::Plan>(SS_TRY(planWithoutProgram(setup, request)));
    const ps::Plan& plan = *report->plan;
    workspace.findings.insert(workspace.findings.end(), plan.findings.begin(), plan.findings.end());

    report->batchSize = request.batchSize.value_or(setup.batchSize > 0 ? setup.batchSize : kUsualBatch);
    SS_TRY(countData(setup, *report, progress));
    if (!report->saved.empty()) {
        report->load.emplace(0, plan.config.servers);
        for (ps::ServerLoad& server : report->load->byServer)
            server.stored = 0;
        for (SavedTable& table : report->saved)
            SS_TRY(placeSavedRows(table, *report, *report->load));
    }
    if (report->estimate)
        report->load = report->estimate->load;
    const bool oneShard = report->saved.size() == 1 && report->saved.front().files == 1 && !report->estimate;
    if (report->load && !oneShard)
        for (Finding& finding : ps::loadFindings(plan, *report->load, request.serverMemory))
            if (finding.code != "idle_server" || std::ranges::count(plan.findings, finding.code, &Finding::code) == 0)
                workspace.findings.push_back(std::move(finding));

    sortBySeverity(workspace.findings);
    std::error_code error;
    workspace.title =
        workspace.paths.empty() ? "" : fs::weakly_canonical(workspace.paths.front(), error).filename().string();
    workspace.assumed = std::move(setup.assumed);
    workspace.release = ps::kRelease;
    workspace.tables = report;
    return std::make_shared<const Workspace>(std::move(workspace));
}

const ps::Plan* tablesPlanOf(const Workspace& workspace) {
    return workspace.ps ? workspace.ps->plan.get() : workspace.tables ? workspace.tables->plan.get() : nullptr;
}

std::string describeCluster(const ps::Plan& plan) {
    return fmt::format("{}, {}, {}", formatCount(plan.config.trainers, "trainer"),
                       formatCount(plan.config.servers, "server"),
                       plan.mode == ps::Mode::Geo ? "GEO every " + formatCount(plan.config.kSteps, "step")
                                                  : std::string(ps::nameOf(plan.mode)));
}

std::string describeTable(const ps::Table& table) {
    if (table.kind == ps::TableKind::Barrier)
        return "barrier";
    if (table.kind == ps::TableKind::Tensor)
        return "tensor";
    if (table.kind == ps::TableKind::Dense)
        return "dense, " + (table.height > 0 ? formatCount(table.height, "weight") : "of unknown size");
    if (table.kind == ps::TableKind::Geo)
        return fmt::format("GEO, {} wide", table.width);
    if (table.settings.find("shard_num") == nullptr)
        return "sparse";
    return fmt::format("sparse, {} wide, {}, {}", table.width,
                       formatCount(table.settings.integer("shard_num"), "shard"),
                       table.settings.text("accessor.accessor_class"));
}

} // namespace shardscope
