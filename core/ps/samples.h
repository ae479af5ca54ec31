#pragma once

#include "base/result.h"
#include "tensor/value.h"

#include <memory>
#include <optional>

namespace shardscope::ps {

/// One trainer's batches, in order. Its threads share it.
class SampleStream {
public:
    virtual ~SampleStream() = default;
    /// The tensors of the next batch by variable name, or nothing at the end of the data.
    virtual Result<std::optional<NamedTensors>> next() = 0;
};

/// A job's data. It is immutable, and the same arguments open the same batches.
class SampleSource {
public:
    virtual ~SampleSource() = default;
    /// Starts at the beginning of that trainer's share. It is called again for each further pass over the data.
    virtual Result<std::unique_ptr<SampleStream>> open(int trainer, int trainers) const = 0;
};

} // namespace shardscope::ps
