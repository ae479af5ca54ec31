#pragma once

// What the cursor stands at. All of it follows from the state alone, and not from the way that the cursor came there.

#include "ui/scene/scene.h"

namespace shardscope {

/// The selected process. With none selected: at the end of a run that went wrong, one that failed or is stuck, a
/// culprit if possible; else the first process or, with `anyRank`, the one whose op ended last. -1 if nothing ran.
ProcessId processAtCursor(const ViewState& state, bool anyRank);

/// The op of this process that ends at `moment`, on whichever stream; else the one that it is in, or last did.
std::optional<Span> spanAtCursor(const Recording& recording, ProcessId process, Moment moment);

/// "step 2, 1.84 ms".
std::string describePosition(const Recording& recording, ProcessId process, Moment moment);

} // namespace shardscope
