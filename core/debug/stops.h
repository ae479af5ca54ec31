#pragma once

// Where breakpoints are hit. It is a search of the recording, so it runs as well backwards as forwards.

#include "debug/breakpoint.h"

namespace shardscope {

struct Stop {
    Moment moment = 0;
    /// An index into the breakpoints that were searched.
    std::size_t breakpoint = 0;
    /// What to show there. It always has a process.
    Selection selection;
    /// "Rank 1: exp makes Inf in p[0, 3]."
    std::string sentence;

    /// Where to go. The op is left unselected, so that the views go on following the cursor.
    Located target() const;
};

struct StopSearch {
    /// Stops at this very moment are left out; -1 takes in the start of the run.
    Moment from = -1;
    Direction direction = Direction::Forwards;
    std::size_t most = 1;
    /// Of the hits at one moment, this process's is taken.
    ProcessId focus = 0;
    /// Asked now and then; false gives the search up.
    std::function<bool()> goOn;
};

/// The nearest stops, one for each moment, the nearest first. Nothing if the search was given up.
std::optional<std::vector<Stop>> findStops(const Workspace& workspace, std::span<const Breakpoint> breakpoints,
                                           const StopSearch& search);

/// Where to look for `Workspace::divergence`, with the element selected.
Located locateDivergence(const Workspace& workspace);

} // namespace shardscope
