#pragma once

#include "cluster/paddle_cost.h"

namespace shardscope {

/// A cluster file of Paddle's, for each of the two cost models.
struct PaddleClusterFile {
    Cluster ours;
    PaddleCluster paddles;
};

/// `name` names the text in errors.
Result<PaddleClusterFile> parsePaddleCluster(const std::string& text, const std::string& name);

} // namespace shardscope
