#pragma once

// What waited for what in a stretch of a recording. A trace does not state dependencies, so they are read off the
// times: a span follows whatever ended last before it on each stream of its process.

#include "recording/queries.h"

namespace shardscope {

struct WorkNode {
    /// A whole row.
    Span span;
    ProcessId process = -1;
    /// An index into `WorkGraph::meetings`, or -1.
    std::int32_t meeting = -1;
    /// When its own work began: for a member of a meeting, when the last one came.
    Moment begins = 0;
    /// From the end of the last node that it follows, or else from the start of the stretch, to its own start.
    Nanos delay = 0;
    /// Its part of `WorkGraph::follows`.
    std::uint32_t firstFollowed = 0;
    std::uint32_t endFollowed = 0;

    Nanos length() const { return std::max<Nanos>(span.end - begins, 0); }
};

/// A call; or, in a trace that has none, the backward pass that data-parallel ranks can only leave together.
struct Meeting {
    /// Nodes, by time of arrival.
    std::vector<std::uint32_t> members;
    bool pointToPoint = false;
    bool inferred = false;
};

struct WorkGraph {
    /// `Phase::step`, or -1 for a stretch that is no step.
    int step = -1;
    Moment start = 0;
    Moment end = 0;
    std::vector<WorkNode> nodes;
    /// Each node comes after all that it, or any member of its meeting, follows.
    std::vector<std::uint32_t> order;
    std::vector<std::uint32_t> follows;
    std::vector<Meeting> meetings;
    /// It is empty because the stretch has too many spans.
    bool tooLong = false;

    std::span<const std::uint32_t> followed(const WorkNode& node) const {
        return std::span(follows).subspan(node.firstFollowed, node.endFollowed - node.firstFollowed);
    }
};

/// Of the work that starts in [from, to). It is empty if that is more than about a million spans.
WorkGraph workGraph(const Recording& recording, Moment from, Moment to);
/// One for each step, or one for all if there are no steps. The list ends at the first that is `tooLong`
/// for what remains of a million spans.
std::vector<WorkGraph> stepGraphs(const Recording& recording);

} // namespace shardscope
