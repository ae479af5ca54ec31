#pragma once

#include "models/unit.h"

namespace shardscope::models {

/// Writes a built-in model's optimizer ops, and adds their state to a program. Under mixed precision the state is
/// float32, and has a master copy of each weight.
class OptimizerWriter {
public:
    /// `startup` gets the ops that set the state, over the variables of `program`. The learning rate is not among them.
    OptimizerWriter(Program& program, std::vector<Op>& startup, const ModelSpec& model);

    /// The ops of one step on `own`, which is the parameter called `name` or a rank's part of it. A sparse gradient
    /// takes a plain SGD step.
    std::vector<Op> step(VarId own, VarId gradient, const std::string& name);
    Bytes stateBytes() const { return m_stateBytes; }

private:
    VarId addState(VarId like, std::string name);

    Program& m_program;
    std::vector<Op>& m_startup;
    const ModelSpec& m_model;
    VarId m_learningRate;
    Bytes m_stateBytes = 0;
};

} // namespace shardscope::models
