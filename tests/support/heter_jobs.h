#pragma once

#include "heter/run.h"
#include "tests/support/desc_model.h"

namespace shardscope::test {

/// Appends the gradient ops and SGD, marked as the parameter-server passes expect, and makes an async job of it with no
/// stage after the first. The accelerators are A100s.
heter::Setup trainingSetup(DescModel model);

/// Layers of these widths with `tanh`, three ops each, and a mean loss. The batch has `rows`.
DescModel chainOfLayers(const std::vector<std::int64_t>& widths, std::int64_t rows);

} // namespace shardscope::test
