#pragma once

#include "ps/plan.h"

namespace shardscope::ps {

/// What a parameter's own attributes add to its optimizer. Paddle's servers get none of it; corrected ones do.
struct OwnUpdate {
    /// Its rate over the optimizer's. Nothing if the rate is computed in some other way.
    std::optional<double> rate = 1;
    /// The coefficients of its weight decay, on the weight's sign and on the weight.
    double l1 = 0;
    double l2 = 0;
};
using OwnUpdates = std::map<std::string, OwnUpdate>;

/// By parameter, from a one-device program.
OwnUpdates ownUpdatesOf(const Program& program);
/// Those that the servers heed, from all of the job's programs.
OwnUpdates heededUpdatesOf(const Plan& plan);

} // namespace shardscope::ps
