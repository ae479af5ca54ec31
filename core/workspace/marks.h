#pragma once

#include "workspace/selection.h"

namespace shardscope {

/// A breakpoint in its one text form, such as "op matmul on rank 1". See docs/debugging.md.
struct BreakpointMark {
    std::string text;
    bool enabled = true;

    bool operator==(const BreakpointMark&) const = default;
};

/// A moment and a selection to come back to.
struct Bookmark {
    std::string name;
    Moment moment = 0;
    Selection selection;

    bool operator==(const Bookmark&) const = default;
};

/// What the user has added to a workspace while looking at it. It changes no result, and outlives an edit of the job.
struct Marks {
    std::vector<BreakpointMark> breakpoints;
    /// In their text form, such as "max(loss) on rank 1".
    std::vector<std::string> watches;
    std::vector<Bookmark> bookmarks;
    std::string notes;

    bool operator==(const Marks&) const = default;
};

} // namespace shardscope
