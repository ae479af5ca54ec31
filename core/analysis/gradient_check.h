#pragma once

#include "analysis/first_wrong.h"

#include <stop_token>

namespace shardscope {

struct GradientCheck {
    std::vector<WrongResult> wrong;
    /// One sentence on those.
    std::string symptom;
    /// What they all are of the reference, or 1.
    double factor = 1;
};

/// Compares each parameter's gradient in one step as the optimizer gets it, but before any clipping: Adam and a clip
/// by norm both hide a constant factor. `rounding` is the relative error to allow.
GradientCheck checkGradients(const Job& job, const Recording& ours, const Recording& twin, int step, double rounding,
                             const std::stop_token& stop);

} // namespace shardscope
