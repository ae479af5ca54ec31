#pragma once

#include "sim/inputs.h"
#include "sim/interpreter.h"

namespace shardscope {

/// Which batch an op is working on: part `part` of the `parts` that a step's is cut into.
struct BatchPart {
    Rank rank = 0;
    int step = 0;
    int part = 0;
    int parts = 1;
};

/// Writes the job's supplied values into the outputs that the op has just left unknown, and gives those variables.
std::vector<VarId> supplyOutputs(const Job& job, const JobInputs& inputs, Interpreter& interpreter,
                                 const Instruction& instruction, BatchPart batch);

} // namespace shardscope
