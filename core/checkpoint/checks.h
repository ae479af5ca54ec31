#pragma once

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

Finding findingAbout(const std::string& tensor, Severity severity, std::string code, std::string message,
                     std::string fix = {});
/// One fault tends to strike every tensor, so findings about tensors that share a code become one. It lists them all
/// in its detail `tensors`.
std::vector<Finding> folded(const std::vector<Finding>& findings);

/// A box that no piece holds, if there is one.
std::optional<Region> firstGap(const SavedTensor& tensor);

/// Warns if Paddle's loader for this format would put the pieces of this layout in the wrong places.
void checkLoader(Format format, const SavedTensor& tensor, const Layout& layout, std::vector<Finding>& findings);

/// How much is read. Each includes those before it.
enum class Depth : std::uint8_t { Regions, Replicas, Values };

/// What reading found; gaps, overlaps and layouts that Paddle scrambles; replicas that differ; NaN and infinity.
Result<std::vector<Finding>> check(const Checkpoint& checkpoint, Depth depth, Progress& progress);

struct Difference {
    std::string tensor;
    std::int64_t count = 0;
    /// The first in row-major order, and the two values there.
    Shape position;
    double left = 0;
    double right = 0;
    double largest = 0;
};

struct Comparison {
    std::int64_t equalTensors = 0;
    std::vector<Difference> differences;
    std::vector<Finding> findings;
};

/// Compares by position, whatever the layouts: bit for bit, or by value if there is a tolerance or the types differ.
Result<Comparison> compare(const Checkpoint& left, const Checkpoint& right, std::optional<double> tolerance,
                           Progress& progress);

} // namespace shardscope::checkpoint
