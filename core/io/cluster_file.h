#pragma once

#include "cluster/paddle_cost.h"

namespace shardscope {

struct YamlField;

/// A preset's name, our YAML in braces, or a file with our YAML or Paddle's cluster JSON, told apart by content.
Result<Cluster> loadCluster(const std::string& presetOrPath);

/// The same, as Paddle's cost model sees it. A preset and our YAML, which do not list devices, are given `ranks`.
Result<PaddleCluster> loadPaddleCluster(const std::string& presetOrPath, std::span<const Rank> ranks);

inline bool isInlineCluster(std::string_view text) {
    return text.starts_with('{');
}

/// The keys of our YAML. `name` is for a cluster that states none, and may be empty.
Result<Cluster> readClusterKeys(const YamlField& root, const std::string& name);

/// The preset that a device's model names, as "NVIDIA H100 80GB" does; "" if none.
std::string presetNamedIn(std::string_view text);

/// A cluster file with every figure.
std::string writeCluster(const Cluster& cluster);
/// One line in braces, with only what differs from a preset; or the bare name of a preset, if that is what it is.
std::string writeInlineCluster(const Cluster& cluster);

} // namespace shardscope
