#include "io/ps_run_files.h"

#include "base/text.h"
#include "io/line_reader.h"
#include "io/npz.h"
#include "io/yaml_field.h"

#include <algorithm>
#include <chrono>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

Result<std::string> readShardText(const fs::path& file) {
    std::string text;
    if (std::error_code error; fs::file_size(file, error) == 0)
        return text;
    LineReader lines = SS_TRY(LineReader::open(file));
    while (const std::optional<std::string_view> line = SS_TRY(lines.next()))
        text.append(*line) += '\n';
    return text;
}

/// "20240131".
Result<int> readDay(const YamlField& field) {
    using namespace std::chrono;
    const std::int64_t number = field.scalar.size() == 8 ? parseInteger(field.scalar).value_or(0) : 0;
    const year_month_day date{year(static_cast<int>(number / 10'000)), month(static_cast<unsigned>(number / 100 % 100)),
                              day(static_cast<unsigned>(number % 100))};
    if (number <= 0 || !date.ok())
        return field.mustBe("a date such as 20240131");
    return static_cast<int>(sys_days(date).time_since_epoch().count());
}

/// Saves go below the output folder, under one spelling.
Result<std::string> readSavePath(const YamlField& field) {
    std::string path = fs::path(SS_TRY(field.text())).lexically_normal().generic_string();
    while (path.ends_with('/'))
        path.pop_back();
    if (path.empty() || path == ".." || path.starts_with("../"))
        return field.mustBe("a folder inside the output folder");
    return path;
}

Result<ps::TableAction> readTableAction(const YamlField& field, const fs::path& folder,
                                        std::span<const ps::TableAction> earlier) {
    using enum ps::TableAction::Kind;
    ps::TableAction action{.where = field.where};
    action.kind = static_cast<ps::TableAction::Kind>(SS_TRY(SS_TRY(field.require("do"))->choice(ps::actionNames())));
    // By kind. Those with a "?" may be left out.
    constexpr std::string_view kKeys[] = {
        "path mode? table?",     "path table",  "path table?", "table?", "table", "feeds fetch",
        "path feed fetch mode?", "date table?", "table?",      ""};
    std::vector<std::string> allowed = {"after", "do"};
    const auto keys = split(kKeys[static_cast<std::size_t>(action.kind)], ' ');
    for (const std::string_view key : keys)
        if (!key.empty())
            allowed.emplace_back(key.substr(0, key.find('?')));
    SS_TRY(field.allowKeys(allowed));
    for (const std::string_view key : keys)
        if (!key.empty() && !key.ends_with('?'))
            SS_TRY(field.require(key));

    if (const YamlField* after = field.find("after"); after != nullptr && lowerCase(after->scalar) != "end")
        action.after = SS_TRY(after->count(0));
    if (const YamlField* table = field.find("table"))
        action.table = SS_TRY(table->text());
    if (const YamlField* mode = field.find("mode"))
        action.mode = SS_TRY(mode->count(0, ps::kPatchMode));
    if (const YamlField* date = field.find("date"))
        action.day = SS_TRY(readDay(*date));
    if (const YamlField* feed = field.find("feed"))
        action.feed = SS_TRY(feed->texts());
    if (const YamlField* fetch = field.find("fetch"))
        action.fetch = SS_TRY(fetch->texts());
    if (const YamlField* feeds = field.find("feeds"))
        action.feeds = SS_TRY(readNpz(folder / SS_TRY(feeds->text())));
    const YamlField* path = field.find("path");
    if (path == nullptr)
        return action;
    const Result<std::string> saved = readSavePath(*path);
    if (action.kind != Load) {
        action.path = SS_TRY(saved);
        return action;
    }
    // A folder beside the scenario comes first; else it may be one that this run has saved by then.
    const fs::path given = folder / SS_TRY(path->text());
    std::error_code error;
    if (saved && !fs::exists(given, error) && std::ranges::any_of(earlier, [&](const ps::TableAction& other) {
            return other.kind == Save && other.path == *saved &&
                   (!action.after || (other.after && other.after <= action.after));
        }))
        action.path = *saved;
    else
        action.saved = SS_TRY(readSavedTables(action.path = given.string(), path->where));
    return action;
}

} // namespace

Result<std::shared_ptr<const ps::SavedTables>> readSavedTables(const fs::path& folder, const Location& where) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::recursive_directory_iterator();
         entry.increment(error))
        if (entry.depth() == 1 && entry->path().filename().string().starts_with("part-"))
            files.push_back(entry->path());
    if (error)
        return fail(where, "the folder '{}' cannot be read: {}", folder.string(), error.message());
    std::ranges::sort(files);
    ps::SavedTables tables;
    for (const fs::path& file : files) {
        const std::string name = file.parent_path().filename().string();
        const bool powers = name.starts_with(ps::kPowersFolder);
        if (const auto table = parseInteger(name.substr(powers ? ps::kPowersFolder.size() : 0))) {
            const auto id = static_cast<int>(*table);
            std::string text = SS_TRY(readShardText(file));
            tables[powers ? ps::powersKey(id) : id].push_back({file.string(), std::move(text)});
        }
    }
    return std::make_shared<const ps::SavedTables>(std::move(tables));
}

Result<ps::RunScript> readRunScript(const Scenario& scenario) {
    const YamlField& section = *scenario.section("ps");
    const fs::path folder = scenario.file.parent_path();
    ps::RunScript script;
    if (const YamlField* every = section.find("flush_every"))
        script.flushEvery = SS_TRY(every->count(1));
    if (const YamlField* executor = section.find("executor"))
        script.plainExecutor = SS_TRY(executor->choice({"train_from_dataset", "run"})) == 1;
    const YamlField *rows = section.find("initial_rows"), *model = section.find("predict");
    if (rows != nullptr && model != nullptr)
        return fail(rows->keyPlace, "'predict' loads its own rows, so 'initial_rows' cannot stand beside it");
    script.predicts = model != nullptr;
    if (const YamlField* given = script.predicts ? model : rows)
        script.initialRows = SS_TRY(readSavedTables(folder / SS_TRY(given->text()), given->where));
    if (const YamlField* actions = section.find("actions"))
        for (const YamlField& action : SS_TRY(actions->items()))
            script.actions.push_back(SS_TRY(readTableAction(action, folder, script.actions)));
    if (const YamlField* data = scenario.section("data"); data != nullptr && !scenario.feeds.empty())
        return fail(data->keyPlace, "'data' takes the place of 'feeds', so give only one of them");
    return script;
}

} // namespace shardscope
