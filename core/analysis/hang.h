#pragma once

#include "base/finding.h"
#include "recording/recording.h"

namespace shardscope {

/// Explains the calls that never began: `collective_mismatch` where members disagree, and `hang` for a cycle of waits
/// or a member that never came. Waits that only follow from a failed or undecided process get no finding of their own.
/// The recording's culprits must be marked already.
std::vector<Finding> diagnoseHang(const Recording& recording);

/// The sorted ranks of the processes that are marked as culprits.
std::vector<Rank> culpritRanks(const Recording& recording);

} // namespace shardscope
