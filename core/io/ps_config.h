#pragma once

// Files that describe a job's tables without its program.

#include "ps/plan.h"
#include "sim/run.h"

#include <filesystem>

namespace shardscope {

enum class TableSetupFormat : std::uint8_t { PsParameter, Pslib, Strategy, PaddleRec };

/// "PaddleRec configuration".
std::string_view nameOf(TableSetupFormat format);

struct TableDraft {
    /// A width or a height of 0 is unknown.
    ps::Table table;
    /// Its settings are what a server reads, so Paddle's Python adds nothing to them.
    bool final = false;
    /// The slots whose ids it takes, where the file says.
    std::vector<std::string> slotNames;
    Location where;
};

struct TableSetup {
    ps::Config config;
    std::vector<TableDraft> tables;
    /// The optimizer's, which a table's rules inherit.
    std::optional<double> learningRate;
    /// Each of these is 0 or empty where the file does not say. `config` then has a 1.
    int trainers = 0;
    int batchSize = 0;
    std::uint64_t hashSize = 0;
    std::filesystem::path data;
    std::vector<Assumed> assumed;
};

/// By content; nothing for any other file.
std::optional<TableSetupFormat> tableSetupFormatOf(const std::filesystem::path& file);
/// Commands in the file, such as converters and `pipe_command`, are only ever text.
Result<TableSetup> readTableSetup(const std::filesystem::path& file, TableSetupFormat format);
Result<TableSetup> readPaddleRecSetup(const std::filesystem::path& file);

} // namespace shardscope
