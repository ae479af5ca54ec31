#pragma once

// A recording does not keep its events' `args`, which are most of a trace. Those of one span are looked up again.

#include "io/trace/import.h"
#include "recording/queries.h"

namespace shardscope {

/// Names and values in the file's order. Empty if the span has none, or if its file is not Chrome JSON.
Result<EventArguments> readSpanArguments(const Recording& recording, const TraceFacts& facts, const Span& span,
                                         Progress& progress);

} // namespace shardscope
