#include "workspace/tables_setup.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::int64_t kUsualWidth = 9, kUsualGeoSteps = 100;

void applyOptions(TableSetup& setup, const TablesRequest& request) {
    ps::Config& config = setup.config;
    config.servers = request.servers.value_or(config.servers);
    config.trainers = request.trainers.value_or(std::max(1, setup.trainers));
    config.mode = request.mode.value_or(request.geoSteps ? ps::Mode::Geo : config.mode);
    config.kSteps = config.mode == ps::Mode::Geo ? request.geoSteps.value_or(config.kSteps) : 0;
    if (config.mode == ps::Mode::Geo && config.kSteps <= 0) {
        config.kSteps = kUsualGeoSteps;
        setup.assumed.push_back({"--geo-steps", std::to_string(kUsualGeoSteps),
                                 fmt::format("GEO trainers exchange their changes every {} steps.", kUsualGeoSteps)});
    }
    if (setup.tables.empty())
        setup.tables.push_back({.table = {.name = "embedding"}});
}

Result<ps::Table> completeTable(const TableDraft& draft, TableSetup& setup, const TablesRequest& request,
                                std::vector<Finding>& findings) {
    const ps::Config& config = setup.config;
    ps::Table given = draft.table;
    given.trainers = config.trainers;
    const bool geo = config.mode == ps::Mode::Geo;
    if (!ps::hasKeys(given)) {
        ps::TableOptimizer& optimizer = given.optimizer;
        if (given.kind == ps::TableKind::Dense && geo != (optimizer.name == "sum"))
            optimizer = {.name = geo ? "sum" : "adam"};
        if (optimizer.arrays.empty())
            optimizer.arrays.assign(optimizer.name == "adam_d2sum" ? 4
                                    : optimizer.name == "adam"     ? 3
                                                                   : 1,
                                    {"", true, ""});
        return given;
    }
    const bool keepsKind = !request.mode && !request.geoSteps;
    if (draft.final && !request.width && (keepsKind || geo == (given.kind == ps::TableKind::Geo)))
        return given;

    if (given.kind == ps::TableKind::Geo || (draft.final && request.width))
        given.settings = {};
    std::int64_t width = request.width.value_or(given.width);
    if (width == 0 && given.settings.find("accessor.embedx_dim") != nullptr) {
        const std::string accessor = given.settings.text("accessor.accessor_class");
        const bool plain = accessor == "SparseAccessor" || (accessor.empty() && !config.gpu);
        width = given.settings.integer("accessor.embedx_dim") + (plain ? 1 : 3);
    }
    if (width == 0) {
        width = kUsualWidth;
        setup.assumed.push_back({"--width", std::to_string(width),
                                 fmt::format("Nothing says how wide '{}' is, so it is {} wide.", given.name, width)});
    }

    Result<ps::Table> table = ps::tableOfConfig({given.name, given.settings, draft.where}, width, config, &findings);

    if (!table)
        return failAt(draft.where, table.error());
    table->id = given.id;
    table->height = given.height;
    for (const ps::Setting& setting : std::vector(table->settings.all()))
        if (setting.why == "the optimizer's first rate" && setup.learningRate)
            table->settings.set({setting.key, *setup.learningRate, setting.source, "the optimizer's rate"});
        else if (setting.why.starts_with("the optimizer's") || setting.why.starts_with("the initializer's"))
            table->settings.set(
                {setting.key, setting.value, setting.source, "assumed; Paddle takes it from the program"});
    return table;
}

/// Decides which table takes each slot, also for slots that only a later line names.
class SlotRouter {
public:
    Result<void> choose(const DataLayout& layout, TableSetup& setup, const TablesReport& report) {
        const std::vector<ps::Table>& tables = report.plan->tables;
        std::vector<int> keyed;
        std::vector<std::string> tableNames, ids;
        for (int index = 0; index < std::ssize(tables); ++index)
            if (ps::hasKeys(tables[index])) {
                keyed.push_back(index);
                tableNames.push_back(tables[index].name);
            }
        if (keyed.empty())
            return fail(setup.config.where, "there is no sparse table to take the ids");
        for (const DataSlot& slot : layout.slotList)
            if (slot.role == SlotRole::Ids)
                ids.push_back(slot.name);
        for (const std::string& list : report.request.slotLists) {
            const std::size_t equals = list.rfind('=');
            const std::string name = equals == std::string::npos ? tableNames.front() : list.substr(0, equals);
            const auto table = std::ranges::find(tableNames, name);
            if (table == tableNames.end())
                return fail("--slots names the table '{}', but there {} only {}", name,
                            keyed.size() == 1 ? "is" : "are", listInWords(tableNames));
            for (const std::string_view slot : split(std::string_view(list).substr(equals + 1), ','))
                m_named[std::string(trimmed(slot))] = keyed[table - tableNames.begin()];
        }
        if (!m_named.empty())
            return {};
        if (layout.format == DataFormat::SlotValue || layout.format == DataFormat::ValueSlot)
            for (const int index : keyed)
                for (const std::string& slot : setup.tables[index].slotNames)
                    m_named[slot] = index;
        if (std::ranges::any_of(ids, [&](const std::string& slot) { return m_named.contains(slot); }))
            return {};
        m_named.clear();
        if (keyed.size() > 1 && keyed.size() == ids.size()) {
            for (std::size_t at = 0; at < ids.size(); ++at)
                m_named[ids[at]] = keyed[at];
            setup.assumed.push_back({"--slots", "in order", "The slots of ids go to the sparse tables in order."});
            return {};
        }
        m_otherwise = keyed.front();
        if (keyed.size() > 1 || !setup.tables[m_otherwise].slotNames.empty())
            setup.assumed.push_back({"--slots", tableNames.front(),
                                     fmt::format("Nothing says which table takes the data's slots, so '{}' takes all.",
                                                 tableNames.front())});
        return {};
    }

    /// An index into the plan's tables, or -1.
    int tableOf(const DataSlot& slot) const {
        if (const auto found = m_named.find(slot.name); found != m_named.end())
            return slot.role == SlotRole::Dense ? -1 : found->second;
        return slot.role == SlotRole::Ids ? m_otherwise : -1;
    }
    const std::map<std::string, int>& named() const { return m_named; }

private:
    std::map<std::string, int> m_named;
    int m_otherwise = -1;
};

} // namespace

Result<ps::Plan> planWithoutProgram(TableSetup& setup, const TablesRequest& request) {
    applyOptions(setup, request);
    ps::Plan plan{.config = setup.config, .mode = setup.config.mode};
    plan.communicator = ps::communicatorFlags(plan.config, plan.mode);
    for (const TableDraft& draft : setup.tables) {
        plan.tables.push_back(SS_TRY(completeTable(draft, setup, request, plan.findings)));
    }
    for (const ps::Setting& setting : plan.config.ignored)
        plan.findings.push_back({.severity = Severity::Warning,
                                 .code = "ignored_setting",
                                 .message = fmt::format("Paddle does not read '{}'.", setting.key),
                                 .fix = setting.why,
                                 .place = {.source = setting.where}});
    return plan;
}

Result<void> countLoad(std::vector<std::filesystem::path> files, TableSetup& setup, TablesReport& report,
                       Progress& progress) {
    const TablesRequest& request = report.request;
    DataSummary data{.files = files.size(), .layout = SS_TRY(sniffData(files.front(), request.format))};
    if (setup.hashSize > 0)
        data.layout.hashSize = setup.hashSize;
    SlotRouter router;
    SS_TRY(router.choose(data.layout, setup, report));
    // What the user names holds ids, whatever it looked like, and the other columns may hold anything.
    for (DataSlot& slot : data.layout.slotList) {
        if (request.slotLists.empty() || data.layout.format == DataFormat::Criteo)
            break;
        if (router.named().contains(slot.name))
            slot.role = SlotRole::Ids;
        slot.unread = !router.named().contains(slot.name) && slot.role != SlotRole::Label;
    }
    ps::LoadCounter counter = SS_TRY(ps::LoadCounter::of(*report.plan, report.batchSize));
    progress.begin(fmt::format("Counting the ids of {}", formatCount(std::ssize(files), "file")));
    SampleReader reader(std::move(files), data.layout);
    std::vector<int> routes;
    std::optional<std::size_t> label;
    for (std::int64_t read = 0; (!request.limit || read < *request.limit) && SS_TRY(reader.next()); ++read) {
        const std::vector<SlotValues>& sample = reader.sample();
        while (routes.size() < sample.size()) {
            const DataSlot& slot = reader.layout().slotList[routes.size()];
            if (slot.role == SlotRole::Label && slot.name != "show")
                label = routes.size();
            routes.push_back(router.tableOf(slot));
        }
        const bool clicked = label && !sample[*label].ids.empty() && sample[*label].ids.front() != 0;
        for (std::size_t slot = 0; slot < sample.size(); ++slot)
            for (const ps::Key key : routes[slot] < 0 ? std::span<const ps::Key>() : sample[slot].ids)
                if (key != request.padding)
                    counter.addId(routes[slot], key, slot, clicked);
        counter.endSample();
        if (read % 1024 == 0) {
            progress.setFraction(reader.fraction());
            if (progress.stopRequested())
                return cancelled();
        }
    }
    data.layout = reader.layout();
    std::vector<std::string> names;
    for (const DataSlot& slot : data.layout.slotList) {
        names.push_back(slot.name);
        const int index = router.tableOf(slot);
        data.tableOfSlot.push_back(index < 0 ? -1 : report.plan->tables[index].id);
    }
    for (const auto& route : router.named())
        if (!request.slotLists.empty() && std::ranges::count(names, route.first) == 0)
            return fail("--slots names '{}', but the data has the slots {}", route.first, listInWords(names));
    if (std::ranges::count(data.tableOfSlot, -1) == std::ssize(data.tableOfSlot))
        setup.assumed.push_back(
            {"--slots", "none", "Every slot looks like a label or dense numbers, so no id is counted."});
    report.estimate = counter.finish(names);
    report.data = std::move(data);
    return {};
}

} // namespace shardscope
