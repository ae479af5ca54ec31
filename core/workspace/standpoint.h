#pragma once

// Where a process is in its program at the cursor.

#include "graph/captions.h"
#include "workspace/workspace.h"

namespace shardscope::graph {

/// What a process has to do with the graph at one moment.
struct Standpoint {
    /// Its program; its startup while the cursor is there. Null if the workspace has no program.
    Subject subject;
    /// -1 where nothing ran.
    ProcessId process = -1;
    bool inStartup = false;
    /// The op that it is in, or last ran. Invalid before the first.
    OpRef op;
    /// -1 in the startup; and -1 outside a micro-batch.
    int step = -1;
    int microBatch = -1;
};

Standpoint standpointOf(const Workspace& workspace, ProcessId process, Moment cursor);

/// One op's part in a step, or under a pipeline in one micro-batch of it.
struct OpTiming {
    /// When it first ends, or `kNever` if it never runs.
    Moment done = kNever;
    /// Over all of its turns.
    Nanos spent = 0;
};

/// By OpId. It reads the whole step, so keep it until the standpoint's step or micro-batch changes.
std::vector<OpTiming> timingsOf(const Workspace& workspace, const Standpoint& standpoint, const OpGraph& ops);

/// The findings that point to an op of the standpoint's program, as indices into `Workspace::findings`.
std::multimap<OpRef, std::size_t> findingsOf(const Workspace& workspace, const Standpoint& standpoint);

} // namespace shardscope::graph
