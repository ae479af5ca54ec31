#pragma once

#include "base/finding.h"
#include "recording/recording.h"

namespace shardscope {

/// The members' calls on one group, side by side around the first place where they part.
struct CallAlignment {
    TextTable table;
    /// Set where some members leave out a call that the others make: "Rank 1 lacks the broadcast of 'w' that rank 0
    /// makes as call 12 of the group".
    std::string omission;
    /// That call, on a member that makes it.
    ProcessId maker = -1;
    SiteId site = 0;
    std::optional<Moment> moment;
};

/// A call that one member leaves out shifts all its later ones. Neighbouring calls often share kind, root and size, so
/// they go on matching, and the stall comes much later. The variables' names show where the shift began.
CallAlignment alignCalls(const Recording& recording, const Stall& stall);

/// "broadcast of 'w' from rank 0 (64 × float32)".
std::string describeAttempt(const Recording& recording, const Attempt& attempt);

} // namespace shardscope
