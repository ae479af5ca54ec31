#pragma once

// Python's pickle, protocols 2 to 5, read as data. Nothing is imported and nothing is called: a global that the caller
// allows is kept by name with its arguments, and any other is refused.

#include "base/result.h"
#include "io/data_tree.h"

namespace shardscope {

struct PickleRules {
    /// As "module.name", such as "numpy.dtype".
    std::vector<std::string> allowedGlobals;
    int deepest = 100;
    /// A datum with several parents counts once for each, so no walk of the tree takes longer than this.
    std::int64_t mostData = 50'000'000;
    /// A pickle that ends too soon gives its open containers with what they have so far, and sets `cutAt`.
    bool keepTruncated = false;
    /// Bytes are not copied: such a datum has their offset in `integer`, and their `length`.
    bool bytesByOffset = false;
};

/// `name` is the file, for errors.
Result<DataTree> readPickle(std::string_view bytes, const std::string& name, const PickleRules& rules = {});

} // namespace shardscope
