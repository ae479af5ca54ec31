#pragma once

// What servers saved, joined into one table again.

#include "base/progress.h"
#include "ps/report.h"

#include <filesystem>

namespace shardscope {

struct SavedRow {
    /// A dense table's rows are its weights, and their keys count from 0.
    ps::Key key = 0;
    /// As the file's name says; -1 where it does not.
    int server = -1;
    int shard = -1;
    /// In `SavedTable::values`.
    std::size_t start = 0;
    std::size_t length = 0;
};

struct SavedTable {
    /// Its folder or file: "000", "000_cache".
    std::string name;
    /// -1 unless the name is only a number.
    int id = -1;
    bool dense = false;
    /// Rows of a SelectedRows file, which are bare values.
    bool exported = false;
    /// As many as the files' names imply; 0 if they do not.
    int servers = 0;
    std::int64_t files = 0;
    /// They cover the longest row.
    std::vector<ps::RowField> fields;
    /// By key.
    std::vector<SavedRow> rows;
    ps::Floats values;
    std::vector<Finding> findings;

    std::span<const float> valuesOf(const SavedRow& row) const {
        return std::span(values).subspan(row.start, row.length);
    }
    std::size_t width() const { return fields.empty() ? 0 : fields.back().offset + fields.back().count; }
};

/// Whether this is a saved folder, one table's folder of it, one shard, or a table exported as SelectedRows.
bool holdsSavedTables(const std::filesystem::path& path);
/// Without a configuration only the first six fields of a sparse row have names. The others are "rest".
Result<std::vector<SavedTable>> readSavedShards(const std::filesystem::path& path, Progress& progress);

/// Writes one table as CSV, or any number as .npz, by the extension. What a short row lacks is empty, or NaN.
Result<void> writeMergedTables(std::span<const SavedTable* const> tables, const std::filesystem::path& file);

/// "embedx_w[2]" for each float.
std::vector<std::string> columnNames(std::span<const ps::RowField> fields);

} // namespace shardscope
