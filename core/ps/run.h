#pragma once

#include "ps/samples.h"
#include "ps/service.h"
#include "ps/table_store.h"

namespace shardscope {
struct Executable;
} // namespace shardscope

namespace shardscope::ps {

/// Something that trainer 0 does between steps, after a flush and while the others wait.
struct TableAction {
    enum class Kind : std::uint8_t {
        Save,
        SaveCache,
        Load,
        Shrink,
        TableStat,
        Infer,
        SaveInference,
        SetDate,
        Revert,
        StopServer
    };

    Kind kind = Kind::Save;
    /// The number of steps before it; nothing for after the last.
    std::optional<int> after;
    std::string path;
    int mode = 0;
    /// A sparse table's name or any table's id; "" for all.
    std::string table;
    /// What a load reads; null for a folder that this run has saved.
    std::shared_ptr<const SavedTables> saved;
    /// The GEO tables that were exported beside those files, which only a corrected job loads.
    NamedTensors exported;
    /// Days since 1970.
    int day = 0;
    NamedTensors feeds;
    /// The inputs of a saved model, and its or an inference's outputs.
    std::vector<std::string> feed;
    std::vector<std::string> fetch;
    Location where;

    bool concerns(const Table& one) const {
        return table.empty() || table == one.name || table == std::to_string(one.id);
    }
};

/// The scenario's word for each kind, in their order.
std::vector<std::string> actionNames();

/// The feeds of an `infer`, cut into the batches that its program takes.
Result<std::vector<NamedTensors>> inferenceBatches(const std::shared_ptr<const Executable>& executable,
                                                   const TableAction& action, const Assumptions& assume);

using Fetched = std::map<std::string, std::vector<Tensor>>;

struct ActionResult {
    TableAction::Kind kind = TableAction::Kind::Save;
    /// By table: the rows that were written or counted.
    std::map<std::string, std::int64_t> rows;
    /// Of those counted, the ones with an embedx part.
    std::int64_t fullRows = 0;
    double threshold = 0;
    Fetched fetched;
};

/// What steers a run, beside its plan and its Job.
struct RunScript {
    /// 0 leaves the sending to the trainers' queues.
    int flushEvery = 0;
    std::shared_ptr<const SavedTables> initialRows;
    std::vector<TableAction> actions;
    /// Where data takes the place of the job's feeds.
    std::shared_ptr<const SampleSource> data;
    /// Each trainer makes one pass over its data, however long, in place of the job's steps.
    bool untilDataEnds = false;
    /// The script calls `Executor.run` for each batch, and not `train_from_dataset`.
    bool plainExecutor = false;
    /// An inference job: each step predicts the job's fetches, and nothing is trained.
    bool predicts = false;
};

/// Its `parameters` are the servers' dense values, and `fetched` is trainer 0's. Files named ".gz" are not yet packed.
struct PsRun : Run {
    std::shared_ptr<const PsReport> report;
    /// Each trainer's first thread's.
    std::vector<Fetched> byTrainer;
    std::vector<TableRows> tables;
    DenseHistory dense;
    std::vector<ActionResult> actions;
    /// The most that any trainer made.
    int steps = 0;
    /// Saved beside `files`, by path, and not yet encoded.
    NamedTensors savedTensors;
    std::map<std::string, ProgramPtr> savedPrograms;
};

/// Trains on virtual trainers and servers. `job` has a rank for each trainer. A hang or a failed op is an outcome.
Result<PsRun> runJob(std::shared_ptr<const Plan> plan, const Job& job, const RunScript& script, Progress& progress);

} // namespace shardscope::ps
