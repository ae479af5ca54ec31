#pragma once

#include "ir/program.h"
#include "ps/config.h"

namespace shardscope::ps {

/// The release whose passes are modelled.
inline constexpr std::string_view kRelease = "3.0.0";

struct ProgramPair {
    ProgramPtr main;
    ProgramPtr startup;
};

/// The gradients that travel to one table. A dense table's `parameters` are also its receive context.
struct SendContext {
    std::string name;
    int table = 0;
    /// The first of the job's programs that trains it.
    int program = 0;
    std::vector<std::string> parameters;
    std::vector<std::string> gradients;
    /// Sparse: the table's shape, with height 0 if it is distributed. Dense: the number of floats.
    Shape sections;
    bool sparse = false;
    bool distributed = false;
    bool dataNorm = false;
    /// It carries no gradient, but the number of batches, to the table that runs the learning-rate schedule.
    bool stepCounter = false;
};

/// One array of a server-side optimizer.
struct OptimizerArray {
    std::string name;
    /// It has a value for each weight, and not just one.
    bool perWeight = false;
    /// "uniform_random&0&-0.05&0.05". Empty if the startup fills it in a way that servers do not know.
    std::string initializer;
};

struct TableOptimizer {
    std::string name;
    std::vector<OptimizerArray> arrays;
    std::vector<std::pair<std::string, double>> attributes;
};

enum class TableKind : std::uint8_t { Sparse, Geo, Dense, Barrier, Tensor };

struct Table {
    int id = 0;
    TableKind kind = TableKind::Sparse;
    std::string name;
    /// The proto's `table_num` and `table_dim`. A dense table is N by 1.
    std::int64_t height = 0;
    std::int64_t width = 0;
    int trainers = 1;
    bool sync = false;
    std::string entry = "none";
    /// The class, shards, cache and accessor, with every default applied.
    Settings settings;
    TableOptimizer optimizer;

    /// The length of each of the optimizer's arrays on one server.
    std::vector<std::int64_t> dims(int server, int servers) const;
};

/// How many of a dense table's floats a server holds. The stride is floor(size / servers) + 1 even where the servers
/// divide the size, so 10 floats on 2 servers are cut into 6 and 4.
std::int64_t denseSlice(std::int64_t size, int server, int servers);

/// A number as Python prints it, which is how it stands in initializers and attributes: "1.0", "1e-08".
std::string pythonNumber(double value);

/// A trainer's programs after one pass. Ops that were added or moved have a `reason`, and so have the `removed`.
struct Stage {
    std::string name;
    std::string summary;
    ProgramPair programs;
    std::vector<Op> removed;
};

struct Trainer {
    /// From the one-device programs to the ones that the trainer runs.
    std::vector<Stage> stages;
    /// The variables that give each push its shows and clicks; empty where constants do.
    std::vector<std::string> showClick;

    const ProgramPair& programs() const { return stages.back().programs; }
};

struct Request {
    /// One-device programs with backward and optimizer. Several share their sparse tables.
    std::vector<ProgramPair> programs;
    /// A forward program for DistributedInfer. May be null.
    ProgramPtr inference;
    Config config;
    /// As designed, without Paddle's defects.
    bool corrected = false;
};

/// All that servers and trainers need in order to start.
struct Plan {
    Config config;
    Mode mode = Mode::Async;
    Settings communicator;
    /// Paddle's classes that drive a trainer's threads.
    std::string trainerClass;
    std::string workerClass;
    std::vector<SendContext> sends;
    std::vector<Table> tables;
    /// One for each of the request's programs, as trainer 0 has it.
    std::vector<Trainer> trainers;
    /// DistributedInfer's program, and the forward program that it was made from. Both may be null.
    ProgramPtr inference;
    ProgramPtr inferenceSource;
    std::vector<Finding> findings;
    /// Paddle raises on this job. The findings say why, and the rest is incomplete.
    bool refused = false;
    /// As designed, without Paddle's defects.
    bool corrected = false;
};

/// It fails only on programs that it cannot read. What Paddle refuses is a finding.
Result<Plan> planJob(const Request& request);

/// A sparse table from its configuration alone, with every default applied as under Adam at its usual rate. It fails
/// where Paddle would refuse the table, and adds any warnings to `findings`.
Result<Table> tableOfConfig(const TableConfig& table, std::int64_t width, const Config& config,
                            std::vector<Finding>* findings = nullptr);

} // namespace shardscope::ps
