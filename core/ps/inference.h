#pragma once

#include "ps/plan.h"

namespace shardscope::ps {

/// The forward ops that `fetch` needs beyond `feed`, in test mode. With no fetch, all the forward ops.
Result<Program> forwardPart(const Program& program, const std::vector<std::string>& fetch,
                            const std::vector<std::string>& feed = {});

/// What a trainer predicts with: the plan's inference program, or else the forward part of its own.
Result<ProgramPtr> predictingProgram(const Plan& plan, const std::vector<std::string>& fetch);

/// What `save_inference_model` writes as `__model__`: the one-device program's forward part, between feed and fetch
/// ops.
Result<ProgramPtr> inferenceModel(const Plan& plan, const std::vector<std::string>& feed,
                                  const std::vector<std::string>& fetch);

/// The persistable variables that a program's ops read, by name.
std::vector<std::string> parametersReadBy(const Program& program);

} // namespace shardscope::ps
