#pragma once

#include "analysis/trace_graph.h"

namespace shardscope {

/// A stretch of the critical path, spent in `span`. For a call it is only the transfer.
struct PathLeg {
    Span span;
    Moment from = 0;
    Moment to = 0;
    /// From the leg before, or from the start of the step.
    Nanos delay = 0;
};

/// The chain of work that decided when [from, to] ended, earliest first. It is found backwards from the last span to
/// end: each span follows what ended last before it on its process, and a call follows the member that came last.
/// The time between two legs is delay that no span explains, such as a host that launches late.
std::vector<PathLeg> criticalPath(const Recording& recording, Moment from, Moment to);
std::vector<PathLeg> criticalPath(const WorkGraph& graph);

} // namespace shardscope
