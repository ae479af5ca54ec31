#include "workspace/saved_settings.h"

#include "cluster/prediction.h"
#include "io/checkpoint/layout_file.h"
#include "workspace/checkpoint_report.h"
#include "workspace/tables_report.h"
#include "workspace/trace_report.h"

namespace shardscope {
namespace {

YamlDraft tablesSettings(const TablesRequest& request) {
    return YamlDraft()
        .number("servers", request.servers)
        .number("trainers", request.trainers)
        .text("mode", request.mode ? nameOf(*request.mode) : "")
        .number("geo_steps", request.geoSteps)
        .number("batch_size", request.batchSize)
        .number("width", request.width)
        .text("format", request.format ? dataFormatNames()[static_cast<std::size_t>(*request.format)] : "")
        .texts("slots", request.slotLists)
        .number("padding", request.padding ? std::optional(static_cast<std::int64_t>(*request.padding)) : std::nullopt)
        .number("server_memory", request.serverMemory < 0 ? std::nullopt : std::optional(request.serverMemory))
        .number("limit", request.limit);
}

Result<TablesRequest> withTablesSettings(TablesRequest request, const YamlField& saved) {
    request.servers = SS_TRY(countUnder(saved, "servers", 1));
    request.trainers = SS_TRY(countUnder(saved, "trainers", 1));
    request.geoSteps = SS_TRY(numberUnder(saved, "geo_steps", 1));
    request.batchSize = SS_TRY(countUnder(saved, "batch_size", 1));
    request.width = SS_TRY(numberUnder(saved, "width", 1));
    request.serverMemory = SS_TRY(numberUnder(saved, "server_memory")).value_or(kUnknownBytes);
    request.limit = SS_TRY(numberUnder(saved, "limit", 1));
    if (const auto padding = SS_TRY(numberUnder(saved, "padding", std::numeric_limits<std::int64_t>::min())))
        request.padding = static_cast<ps::Key>(*padding);
    if (const YamlField* slots = saved.find("slots"))
        request.slotLists = SS_TRY(slots->texts());
    if (const YamlField* format = saved.find("format"))
        request.format = static_cast<DataFormat>(SS_TRY(format->choice(dataFormatNames())));
    if (const YamlField* mode = saved.find("mode")) {
        std::vector<std::string> names;
        for (int one = 0; one <= static_cast<int>(ps::Mode::Geo); ++one)
            names.emplace_back(nameOf(static_cast<ps::Mode>(one)));
        request.mode = static_cast<ps::Mode>(SS_TRY(mode->choice(names)));
    }
    return request;
}

} // namespace

YamlDraft settingsOf(const Workspace& workspace) {
    YamlDraft settings;
    if (!workspace.scenario)
        settings.text("cluster", workspace.options.cluster);
    std::vector<YamlDraft> clocks;
    for (Rank rank = 0; workspace.trace && rank < std::ssize(workspace.trace->facts.clocks); ++rank)
        if (const RankClock& clock = workspace.trace->facts.clocks[rank]; clock.basis == RankClock::Basis::Chosen)
            clocks.emplace_back().number("rank", rank).number("ns", clock.offset);
    settings.list("clock_offsets", std::move(clocks));
    if (workspace.tables)
        settings.mapping("tables", tablesSettings(workspace.tables->request));
    if (const CheckpointReport* report = workspace.checkpoint.get())
        settings.mapping("checkpoint", YamlDraft()
                                           .number("shown", static_cast<std::int64_t>(report->shown))
                                           .text("target", checkpoint::writeTarget(report->target)));
    return settings;
}

Result<WorkspacePtr> openWithSettings(const std::vector<std::filesystem::path>& paths, const YamlField& settings,
                                      OpenOptions options, Progress& progress) {
    if (const YamlField* tables = settings.find("tables"))
        if (const std::optional<TablesRequest> request = tablesRequestOf(paths))
            return openTables(SS_TRY(withTablesSettings(*request, *tables)), progress);
    if (options.cluster.empty())
        options.cluster = SS_TRY(textUnder(settings, "cluster"));
    for (const YamlField& clock : SS_TRY(itemsUnder(settings, "clock_offsets")))
        options.clockOffsets.emplace(SS_TRY(SS_TRY(clock.require("rank"))->count(0)),
                                     SS_TRY(numberUnder(clock, "ns", -kNever / 2, kNever / 2)).value_or(0));
    Workspace opened = *SS_TRY(openWorkspace(paths, options, progress));
    opened.options = options;
    return std::make_shared<const Workspace>(std::move(opened));
}

Result<WorkspacePtr> withSavedTarget(WorkspacePtr workspace, const YamlField& settings) {
    const YamlField* saved = settings.find("checkpoint");
    const CheckpointReport* report = workspace->checkpoint.get();
    if (saved == nullptr || report == nullptr)
        return workspace;
    const auto shown = static_cast<std::size_t>(SS_TRY(numberUnder(*saved, "shown")).value_or(0));
    const std::string text = SS_TRY(textUnder(*saved, "target"));
    if (shown >= report->entries.size() || (shown == report->shown && text == checkpoint::writeTarget(report->target)))
        return workspace;
    return withCheckpointTarget(
        *workspace, text.empty() ? checkpoint::Target() : SS_TRY(checkpoint::parseTarget(text, saved->where.file)),
        shown);
}

} // namespace shardscope
