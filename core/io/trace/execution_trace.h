#pragma once

// Chakra's protobuf and PyTorch's JSON: what one rank ran, and what depended on what.

#include "io/trace/source.h"
#include "sim/graph_actor.h"

namespace shardscope {

struct ExecutionTrace {
    ExecutionGraph graph;
    /// By name, where the trace lists their members.
    std::map<std::string, std::vector<Rank>> groups;
    /// As counted in the file.
    std::int64_t nodes = 0;
    std::int64_t skipped = 0;
    std::optional<std::int64_t> cutAt;
};

Result<ExecutionTrace> readExecutionTrace(const TraceFile& file);

} // namespace shardscope
