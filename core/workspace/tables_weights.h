#pragma once

#include "ps/service.h"
#include "workspace/workspace.h"

namespace shardscope {

/// One server's slice of a dense table, at some moment of a run.
struct DenseSlice {
    /// Where it starts in the whole table, and how many weights it has.
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::vector<std::string> fields;
    /// Null where the values are not known.
    std::shared_ptr<const ps::Rows> rows;
    /// The table's parameters by the index of their first weight.
    std::map<std::int64_t, std::pair<std::string, Shape>> parameters;

    /// The element that a row of the slice is: "fc.w[2,1]".
    std::string nameOf(std::int64_t row) const;
};

/// The workspace must have a parameter-server or heter run, and `table` must be one of its dense tables.
DenseSlice denseSliceAt(const Workspace& workspace, int table, int server, Moment moment);

} // namespace shardscope
