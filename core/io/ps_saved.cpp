#include "io/ps_saved.h"

#include "base/text.h"
#include "base/units.h"
#include "io/csv.h"
#include "io/file_content.h"
#include "io/npz.h"
#include "io/ps_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// "part-001-00017.gz" is shard 17 on server 1, and "part-001" is all of that server's part.
std::optional<std::pair<int, int>> placeInName(const fs::path& file) {
    std::string name = file.filename().string();
    if (name.ends_with(".gz"))
        name.resize(name.size() - 3);
    const std::vector<std::string_view> parts = split(name, '-');
    if (parts.size() < 2 || parts.size() > 3 || parts[0] != "part" || parts[1].size() != 3 || !parseKey(parts[1]))
        return std::nullopt;
    const auto server = static_cast<int>(parseKey(parts[1]).value_or(0));
    if (parts.size() == 2)
        return std::pair(server, -1);
    const std::optional<std::uint64_t> shard = parts[2].size() < 9 ? parseKey(parts[2]) : std::nullopt;
    return shard ? std::optional(std::pair(server, static_cast<int>(*shard))) : std::nullopt;
}

std::vector<fs::path> sortedEntries(const fs::path& folder) {
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error))
        entries.push_back(entry->path());
    std::ranges::sort(entries);
    return entries;
}

std::vector<fs::path> partsIn(const fs::path& folder) {
    std::vector<fs::path> parts = sortedEntries(folder);
    std::erase_if(parts, [](const fs::path& file) { return !placeInName(file); });
    return parts;
}

/// A table's folder is named by three digits. Elsewhere only shards count, since data files are also called "part-000".
bool isTableFolder(const fs::path& folder) {
    std::error_code error;
    const std::string name = fs::weakly_canonical(folder, error).filename().string();
    const bool numbered = name.size() >= 3 && parseKey(name.substr(0, 3)) && (name.size() == 3 || name[3] == '_');
    return std::ranges::any_of(partsIn(folder), [&](const fs::path& file) {
        return numbered || placeInName(file).value_or(std::pair(0, -1)).second >= 0;
    });
}

template <typename T>
std::optional<T> storedAt(std::string_view bytes, std::size_t offset) {
    if (offset > bytes.size() || bytes.size() - offset < sizeof(T))
        return std::nullopt;
    T value;
    std::memcpy(&value, bytes.data() + offset, sizeof(T));
    return value;
}

/// SelectedRows: a version of 0, the number of keys, the keys, the height, and then a tensor. A dense tensor's file
/// starts alike, but with its levels of LoD, of which a parameter has none.
bool isSelectedRows(const fs::path& file) {
    const std::string head = readContent(file, 1 << 20).value_or("");
    const std::uint64_t count = storedAt<std::uint64_t>(head, 4).value_or(0);
    std::error_code error;
    const std::uintmax_t size = fs::file_size(file, error);
    if (storedAt<std::uint32_t>(head, 0) != 0U || count == 0 || count > size / 12)
        return false;
    const std::size_t tensor = 12 + 8 * count + 8;
    return head.size() < tensor + 10 ? head.size() < size
                                     : storedAt<std::uint32_t>(head, tensor) == 0U && head[tensor + 8] == '\x08';
}

Result<SavedTable> readSelectedRows(const fs::path& file) {
    const std::string bytes = SS_TRY(readFile(file));
    const std::uint64_t count = storedAt<std::uint64_t>(bytes, 4).value_or(0);
    const std::size_t described = 12 + 8 * count + 8 + 4;
    const std::size_t first = described + 4 + storedAt<std::uint32_t>(bytes, described).value_or(0);
    const auto where = [&](std::size_t offset) { return Location{file.string(), 0, 0, std::int64_t(offset)}; };
    if (first + 2 > bytes.size())
        return fail(where(bytes.size()), "the file ends before its rows");
    if (bytes.compare(described + 4, 2, "\x08\x05") != 0)
        return fail(where(described + 4), "the rows are not float32");
    // The description's last field is the width, as a varint.
    std::size_t width = static_cast<unsigned char>(bytes[first - 1]);
    for (std::size_t at = first - 2; at > described + 4 && (bytes[at] & 0x80) != 0 && width < 1 << 24; --at)
        width = width << 7 | (bytes[at] & 0x7F);
    if (width == 0 || (bytes.size() - first) / 4 / width != count)
        return fail(where(bytes.size()), "{} of {} need {}, but {} are left", formatCount(std::int64_t(count), "row"),
                    formatCount(std::int64_t(width), "float"), formatBytes(Bytes(4 * count * width)),
                    formatBytes(Bytes(bytes.size() - first)));
    SavedTable table{.name = file.filename().string(), .exported = true, .files = 1, .fields = {{"value", 0, width}}};
    table.values.resize(count * width);
    std::memcpy(table.values.data(), bytes.data() + first, 4 * table.values.size());
    for (std::size_t row = 0; row < count; ++row)
        table.rows.push_back({storedAt<ps::Key>(bytes, 12 + 8 * row).value_or(0), -1, -1, row * width, width});
    return table;
}

Result<void> readPart(const fs::path& file, SavedTable& table) {
    const auto [server, shard] = placeInName(file).value_or(std::pair(-1, -1));
    table.servers = std::max(table.servers, server + 1);
    LineReader lines = SS_TRY(LineReader::open(file));
    while (std::optional<std::string_view> line = SS_TRY(lines.next())) {
        if (trimmed(*line).empty())
            continue;
        SavedRow row{table.rows.size(), server, shard, table.values.size()};
        if (!table.dense) {
            const std::string_view word = takeWord(*line);
            const std::optional<ps::Key> key = parseKey(word);
            if (!key)
                return fail(lines.where(), "'{}' is not a key", asUtf8(word.substr(0, 40)));
            row.key = *key;
        }
        for (std::string_view word = takeWord(*line); !word.empty(); word = takeWord(*line), ++row.length) {
            const std::optional<double> value = parseReal(word);
            if (!value)
                return fail(lines.where(), "value {}, '{}', is not a number", row.length + 1,
                            asUtf8(word.substr(0, 40)));
            table.values.push_back(static_cast<float>(*value));
        }
        constexpr std::size_t kShortest = 6;
        if (!table.dense && row.length < kShortest)
            return fail(lines.where(), "the row has {}, but the shortest has {}",
                        formatCount(std::int64_t(row.length), "value"), kShortest);
        table.rows.push_back(row);
    }
    return {};
}

void nameSavedFields(SavedTable& table) {
    std::size_t longest = 0;
    for (const SavedRow& row : table.rows)
        longest = std::max(longest, row.length);
    const char* names = !table.dense   ? "slot unseen_days delta_score show click embed_w"
                        : longest == 3 ? "w moment1 moment2"
                        : longest == 5 ? "w avg_w d2sum g2sum moment"
                                       : "w";
    for (const std::string_view name : split(names, ' '))
        table.fields.push_back({std::string(name), table.fields.size(), 1});
    if (longest > table.fields.size())
        table.fields.push_back({"rest", table.fields.size(), longest - table.fields.size()});
}

/// A save has a file for every shard, even an empty one, and a key in only one of them.
void checkShardFiles(const std::vector<fs::path>& files, SavedTable& table) {
    std::vector<Rank> present, missing;
    for (const fs::path& file : files) {
        const auto [server, shard] = placeInName(file).value_or(std::pair(0, -1));
        present.push_back(shard >= 0 ? shard : server);
    }
    std::ranges::sort(present);
    for (std::size_t at = 0; at < present.size() && files.size() > 1 && table.id >= 0; ++at)
        for (Rank gap = at == 0 ? 0 : present[at - 1] + 1; gap < present[at] && missing.size() < 100'000; ++gap)
            missing.push_back(gap);
    const Place place{.source = {files.front().parent_path().string()}};
    if (!missing.empty())
        table.findings.push_back(
            {.severity = Severity::Error,
             .code = "missing_shards",
             .message = fmt::format("Table {} lacks the file of {} {}.", table.name, table.dense ? "server" : "shard",
                                    formatRanks(missing)),
             .fix = "Copy every server's files into the folder. Paddle loads nothing from this one.",
             .place = place});
    if (const auto twice = std::ranges::adjacent_find(table.rows, {}, &SavedRow::key); twice != table.rows.end())
        table.findings.push_back({.severity = Severity::Error,
                                  .code = "repeated_key",
                                  .message = fmt::format("Table {} has key {} twice.", table.name, twice->key),
                                  .fix = "The folder may mix two saves. Save into an empty one.",
                                  .place = place});
}

Result<SavedTable> readParts(const std::vector<fs::path>& files, Progress& progress) {
    std::error_code error;
    SavedTable table{.name = fs::weakly_canonical(files.front(), error).parent_path().filename().string(),
                     .files = std::ssize(files)};
    table.id = table.name.size() == 3 && parseKey(table.name) ? static_cast<int>(parseKey(table.name).value_or(0)) : -1;
    table.dense = placeInName(files.front()).value_or(std::pair(0, 0)).second < 0 && !table.name.ends_with("_cache");
    progress.begin("Reading table " + table.name);
    for (const fs::path& file : files) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(&file - files.data()) / static_cast<double>(files.size()));
        SS_TRY(readPart(file, table));
    }
    nameSavedFields(table);
    std::ranges::stable_sort(table.rows, {}, &SavedRow::key);
    checkShardFiles(files, table);
    return table;
}

void addArrays(const SavedTable& table, const std::string& prefix, NamedTensors& arrays) {
    const std::int64_t count = std::ssize(table.rows);
    std::vector<std::int64_t> keys;
    for (const SavedRow& row : table.rows)
        keys.push_back(static_cast<std::int64_t>(row.key));
    if (!table.dense)
        arrays[prefix + "keys"] = Tensor::of(DType::Int64, {count}, std::move(keys));
    for (const ps::RowField& field : table.fields) {
        ps::Floats values;
        values.reserve(table.rows.size() * field.count);
        for (const SavedRow& row : table.rows)
            for (std::size_t at = field.offset; at < field.offset + field.count; ++at)
                values.push_back(at < row.length ? table.values[row.start + at] : NAN);
        const bool scalar = field.count == 1 && field.name != "embedx_w" && field.name != "value";
        arrays[prefix + field.name] = Tensor::of(
            DType::Float32, scalar ? Shape{count} : Shape{count, std::int64_t(field.count)}, std::move(values));
    }
}

std::string csvOfTable(const SavedTable& table) {
    std::vector<std::string> header = columnNames(table.fields);
    header.insert(header.begin(), table.dense ? "index" : "key");
    std::string csv = encodeCsv({.header = header});
    for (const SavedRow& row : table.rows) {
        csv += std::to_string(row.key);
        for (const float value : table.valuesOf(row))
            fmt::format_to(std::back_inserter(csv), ",{}", value);
        csv.append(table.width() - row.length, ',').append("\r\n");
    }
    return csv;
}

} // namespace

bool holdsSavedTables(const fs::path& path) {
    std::error_code error;
    if (!fs::is_directory(path, error))
        return placeInName(path) ? isTableFolder(fs::absolute(path, error).parent_path()) : isSelectedRows(path);
    return isTableFolder(path) || std::ranges::any_of(sortedEntries(path), [](const fs::path& entry) {
               return parseKey(entry.filename().string().substr(0, 3)) && isTableFolder(entry);
           });
}

Result<std::vector<SavedTable>> readSavedShards(const fs::path& path, Progress& progress) {
    std::error_code error;
    if (!fs::exists(path, error))
        return fail(Location{path.string()}, "there is no such file or folder");
    if (!holdsSavedTables(path))
        return fail(Location{path.string()}, "this holds no saved table, such as 000/part-000-00000");
    std::vector<SavedTable> tables;
    if (!fs::is_directory(path, error) && !placeInName(path)) {
        tables.push_back(SS_TRY(readSelectedRows(path)));
        std::ranges::stable_sort(tables.back().rows, {}, &SavedRow::key);
    } else if (!fs::is_directory(path, error) || isTableFolder(path)) {
        tables.push_back(
            SS_TRY(readParts(fs::is_directory(path, error) ? partsIn(path) : std::vector{path}, progress)));
    } else {
        for (const fs::path& folder : sortedEntries(path))
            if (isTableFolder(folder))
                tables.push_back(SS_TRY(readParts(partsIn(folder), progress)));
    }
    return tables;
}

Result<void> writeMergedTables(std::span<const SavedTable* const> tables, const fs::path& file) {
    const std::string extension = lowerCase(file.extension().string());
    if (extension != ".csv" && extension != ".npz")
        return fail(Location{file.string()}, "the name must end in .npz or .csv");
    if (extension == ".csv") {
        std::vector<std::string> names;
        for (const SavedTable* table : tables)
            names.push_back(table->name);
        if (tables.size() != 1)
            return fail(Location{file.string()}, "a CSV file holds one table; choose among {} with --table",
                        listInWords(names));
        return writeFile(file, csvOfTable(*tables.front()));
    }
    NamedTensors arrays;
    for (const SavedTable* table : tables)
        addArrays(*table, tables.size() == 1 ? "" : table->name + "/", arrays);
    return writeFile(file, SS_TRY(encodeNpz(arrays)));
}

std::vector<std::string> columnNames(std::span<const ps::RowField> fields) {
    std::vector<std::string> names;
    for (const ps::RowField& field : fields)
        for (std::size_t index = 0; index < field.count; ++index)
            names.push_back(field.count == 1 ? field.name : fmt::format("{}[{}]", field.name, index));
    return names;
}

} // namespace shardscope
