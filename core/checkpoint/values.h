#pragma once

// Between stored bytes and the numbers that a run computes with, or that a picture shows.

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

/// The whole tensor. A complex one has only its shape.
Result<Tensor> loadTensor(const SavedTensor& tensor, Progress& progress);
/// The bytes of a known tensor, in its own type.
StoredArray storedArrayOf(const Tensor& tensor);

/// The two axes that a picture shows, at index 0 of all others. -1 where the tensor has too few.
struct Plane {
    int rowAxis = -1;
    int columnAxis = -1;
};
/// The last axis, and the first other one that is split now or by `target`, which may be null.
Plane planeOf(const SavedTensor& tensor, const Layout* target);

/// Evenly spaced elements of a plane, row-major: all of them if it is small.
struct ValueGrid {
    int rows = 0;
    int columns = 0;
    /// Nothing where no piece holds the element.
    std::vector<std::optional<double>> values;
    /// The index in the tensor of each row and column.
    std::vector<std::int64_t> rowIndices, columnIndices;
};
Result<ValueGrid> sampleValues(const SavedTensor& tensor, Plane plane, Progress& progress);

} // namespace shardscope::checkpoint
