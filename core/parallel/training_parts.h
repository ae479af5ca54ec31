#pragma once

// The two halves of `appendTraining`.

#include "parallel/training.h"

namespace shardscope::training {

struct ParameterGradient {
    VarId parameter = kNoVar;
    VarId gradient = kNoVar;
};

/// The dialect of the program's ops.
Dialect dialectOf(const Program& program);
/// Sets the role, and the attribute that Paddle reads it from. `flags` marks the loss and its gradient.
void setRole(Op& op, OpRole role, int flags = 0);
/// A variable that holds no state, with the type and shape of `model`.
VarId addLike(Program& program, VarId model, const std::string& name, int block = 0);

/// Appends the ops that differentiate `loss`. Gives the parameters that it depends on, in the program's order.
Result<std::vector<ParameterGradient>> appendBackward(Program& program, VarId loss, const Location& where);

/// Appends a clip to a global norm, and puts its results, which are new variables, in place of the gradients.
void appendClip(Program& main, std::vector<ParameterGradient>& gradients, double limit);
/// Appends the clip and the optimizer's ops, and to `startup` the ops that set their state.
void appendUpdate(Program& main, Program& startup, std::vector<ParameterGradient> gradients, const Training& training);

} // namespace shardscope::training
