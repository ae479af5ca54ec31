#pragma once

// Tables without a run: a configuration, some ids, saved rows, or any of them together.

#include "io/ps_data.h"
#include "io/ps_saved.h"
#include "ps/load_counter.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Each option that is set overrides the configuration.
struct TablesRequest {
    /// A file that describes tables, or a scenario. Empty for one table with Paddle's defaults.
    std::filesystem::path config;
    std::vector<std::filesystem::path> data;
    std::filesystem::path saved;

    std::optional<int> servers;
    std::optional<int> trainers;
    std::optional<ps::Mode> mode;
    std::optional<std::int64_t> geoSteps;
    std::optional<int> batchSize;
    /// Of an embedding.
    std::optional<std::int64_t> width;
    std::optional<DataFormat> format;
    /// Each is "1,2,3" for the first table with keys, or "TABLE=1,2,3". Other slots are then left out.
    std::vector<std::string> slotLists;
    /// An id that is never sent.
    std::optional<ps::Key> padding;
    Bytes serverMemory = kUnknownBytes;
    /// Stop after this many samples.
    std::optional<std::int64_t> limit;
};

struct DataSummary {
    std::size_t files = 0;
    DataLayout layout;
    /// By slot: the id of the table that takes it, or -1.
    std::vector<int> tableOfSlot;
};

struct TablesReport {
    TablesRequest request;
    /// "PaddleRec configuration", "data" or "saved tables".
    std::string source;
    /// It has tables and no programs.
    std::shared_ptr<const ps::Plan> plan;
    int batchSize = 0;
    /// Both are set where there is data.
    std::optional<DataSummary> data;
    std::optional<ps::LoadEstimate> estimate;
    /// Each row has its server.
    std::vector<SavedTable> saved;
    /// The estimate's; else the rows that were saved, with no traffic; else nothing.
    std::optional<ps::Load> load;
};

/// What these paths ask for, if each is a configuration, data or saved tables.
std::optional<TablesRequest> tablesRequestOf(const std::vector<std::filesystem::path>& paths);
Result<WorkspacePtr> openTables(const TablesRequest& request, Progress& progress);

/// The plan of a parameter-server run, or of tables without one; else null.
const ps::Plan* tablesPlanOf(const Workspace& workspace);
/// "3 trainers, 4 servers, GEO every 100 steps".
std::string describeCluster(const ps::Plan& plan);
/// "sparse, 9 wide, 1,000 shards, SparseAccessor".
std::string describeTable(const ps::Table& table);

} // namespace shardscope
