#pragma once

#include "ps/table_store.h"
#include "sim/run.h"

namespace shardscope::ps {

/// A saved folder's files by table id, each table's in name order.
using SavedTables = std::map<int, std::vector<SavedFile>>;

/// Something that trainer 0 asks of the servers between steps.
struct TableAction {
    enum class Kind : std::uint8_t { Save, SaveCache, Load, Shrink, TableStat, Infer };

    Kind kind = Kind::Save;
    /// The number of steps before it.
    int after = 0;
    std::string path;
    int mode = 0;
    std::string table;
    SavedTables saved;
    NamedTensors feeds;
    std::vector<std::string> fetch;
    Location where;
};

/// The scenario's word for each kind, in their order.
std::vector<std::string> actionNames();

using Fetched = std::map<std::string, std::vector<Tensor>>;

struct ActionResult {
    TableAction::Kind kind = TableAction::Kind::Save;
    /// By table: the rows that were written or counted.
    std::map<std::string, std::int64_t> rows;
    double threshold = 0;
    Fetched fetched;
};

/// What steers a run, beside its plan and its Job.
struct RunScript {
    /// 0 leaves the sending to the trainers' queues.
    int flushEvery = 0;
    std::optional<TableAction> initialRows;
    std::vector<TableAction> actions;
    /// Each trainer's batches, where data files take the place of the job's feeds.
    std::vector<std::vector<NamedTensors>> batches;
};

/// A sparse table after the last step.
struct TableRows {
    std::string name;
    /// A GEO table has none, and its rows are bare values.
    std::optional<SparseLayout> layout;
    std::vector<std::map<Key, Floats>> byServer;
};

/// Its `parameters` are the servers' dense values, and `fetched` is trainer 0's. Files named ".gz" are not yet packed.
struct PsRun : Run {
    std::vector<Fetched> byTrainer;
    std::vector<TableRows> tables;
    std::vector<ActionResult> actions;
};

/// Trains on virtual trainers and servers. `job` has a rank for each trainer, with the plan's programs.
Result<PsRun> runJob(const Plan& plan, const Job& job, const RunScript& script, Progress& progress);

} // namespace shardscope::ps
