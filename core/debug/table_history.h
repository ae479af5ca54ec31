#pragma once

// The part of an element's history that lies on parameter servers.

#include "debug/element_history.h"
#include "debug/element_sources.h"

namespace shardscope {

/// If the node's number was pulled from a table, makes it a message from there.
void noteTableSource(const Workspace& workspace, HistoryNode& node);

struct TableSources {
    /// Numbers on a server.
    std::vector<HistoryNode> rows;
    /// The gradients that were pushed into it.
    std::vector<ElementSource> elements;
};

/// For a node that has a `table`.
TableSources tableSourcesOf(const Workspace& workspace, const HistoryNode& node);

} // namespace shardscope
