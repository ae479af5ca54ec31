#pragma once

// Files of measured times, from which a cluster can be fitted.

#include "base/communication.h"
#include "base/finding.h"
#include "models/model.h"
#include "ops/evaluate.h"

#include <filesystem>

namespace shardscope {

struct CallTiming {
    CommKind kind = CommKind::AllReduce;
    /// How many of its ranks each host has; empty where the file says only `ranks`. A Send goes from each to the next.
    std::vector<int> hosts;
    int ranks = 0;
    /// What one member puts in.
    Bytes bytes = 0;
    double nanos = 0;
    Location where;
};

struct StepTiming {
    ModelSpec model;
    ParallelLayout layout;
    double nanos = 0;
    Location where;
};

struct OpTiming {
    std::string name;
    /// Of each kernel.
    std::vector<Work> works;
    double nanos = 0;
    Location where;
};

struct Timings {
    /// "nccl-tests log".
    std::string format;
    /// The device's model, where the file states it.
    std::string device;
    std::vector<CallTiming> calls;
    std::vector<StepTiming> steps;
    std::vector<OpTiming> ops;
    /// What the file leaves open and what was taken instead, as sentences.
    std::vector<std::string> assumed;
    /// Why each entry that is not among those was left out.
    std::vector<Error> skipped;
};

/// By the start of its content. False too for a file that cannot be read.
bool isTimingFile(const std::filesystem::path& file);
Result<Timings> readTimings(const std::filesystem::path& file);

// The formats. `text` is decoded, and `name` is the file's.
bool isNcclLog(std::string_view text);
Result<Timings> parseNcclLog(std::string_view text, const std::string& name);
/// All-reduce times or step times, under a line of column names.
bool isTimingTable(std::string_view text);
Result<Timings> parseTimingTable(std::string_view text, const std::string& name);
/// Paddle's static_op_benchmark.json.
bool isOpTable(std::string_view text);
Result<Timings> parseOpTable(const std::string& text, const std::string& name);

/// The work of each op of a program's first block, from declared shapes. There is none for an op that communicates,
/// is not known, or has a tensor of unknown size. `batch` stands for a leading -1, unless it is 0.
std::vector<std::optional<Work>> workOfEachOp(const Program& program, std::int64_t batch);

} // namespace shardscope
