#pragma once

// A built-in model as an ordinary training program for one device.

#include "models/model.h"
#include "parallel/training.h"
#include "tensor/value.h"

namespace shardscope::models {

/// The forward ops come first, unit by unit, and then the gradients and the update for the whole batch. The startup
/// program leaves the parameters in `given` as the job supplies them.
Result<TrainingPrograms> wholeModel(ModelSpec model, const NamedTensors& given);

/// An op comes from the one-device op that writes the same variable. One that has none serves the op before it.
class Origins {
public:
    explicit Origins(const Program& source);
    void mark(Program& program) const;

private:
    absl::flat_hash_map<std::string, int> m_writers;
};

} // namespace shardscope::models
