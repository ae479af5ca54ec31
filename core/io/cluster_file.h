#pragma once

#include "cluster/paddle_cost.h"

namespace shardscope {

/// A preset's name, or a file with our YAML or Paddle's cluster JSON, told apart by content.
Result<Cluster> loadCluster(const std::string& presetOrPath);

/// The same, as Paddle's cost model sees it. A preset and our YAML, which do not list devices, are given `ranks`.
Result<PaddleCluster> loadPaddleCluster(const std::string& presetOrPath, std::span<const Rank> ranks);

} // namespace shardscope
