#pragma once

// Which rows the timeline has and how tall they are. Time plays no part here, so panning and zooming keep a layout.

#include "recording/span_search.h"
#include "recording/summary.h"

#include <set>

namespace shardscope {

/// How much of each process is shown: a row for each stream, one strip, or a share of a heat map.
enum class TimelineDetail : std::uint8_t { Automatic, Streams, Strips, HeatMap };
enum class TimelineOrder : std::uint8_t { Rank, Wait, Compute };

/// What the user has chosen about the rows.
struct TimelineArrangement {
    TimelineDetail detail = TimelineDetail::Automatic;
    TimelineOrder order = TimelineOrder::Rank;
    std::set<ProcessId> pinned;
    /// Processes that the user opened (true) or closed, whatever the detail is.
    std::map<ProcessId, bool> unfolded;
};

struct TimelineRow {
    enum class Kind : std::uint8_t { Spans, Parts, Counter, Heat };

    Kind kind = Kind::Spans;
    /// For a band of the heat map: the oddest of its processes, which it shows.
    ProcessId process = -1;
    int top = 0;
    int height = 0;
    /// Later tracks are painted over earlier ones.
    std::vector<TrackRef> tracks;
    /// The stream's or counter's name, on its first row.
    std::string_view name;
    std::size_t counter = 0;
    /// The first row of spans of its process.
    bool main = false;
    /// The micro-batches' names go on this row, since they have none of their own.
    bool namesParts = false;
    /// For a band: its processes, as positions in `TimelineLayout::order`.
    Interval members;
};

/// The rows of one process.
struct TimelineGroup {
    ProcessId process = -1;
    int top = 0;
    int height = 0;
    bool unfolded = false;
    bool pinned = false;
};

struct TimelineLayout {
    /// Never Automatic.
    TimelineDetail detail = TimelineDetail::Streams;
    /// Without the ranks that left no data, if most did.
    std::vector<ProcessId> order;
    /// Both from top to bottom.
    std::vector<TimelineRow> rows;
    std::vector<TimelineGroup> groups;
    int height = 0;
    /// Rows above this stay in place while the others scroll.
    int pinnedHeight = 0;
    /// In letters, of the rows that show theirs.
    std::size_t longestRowName = 0;

    const TimelineGroup* groupOf(ProcessId process) const;
};

/// Fills `room` pixels as well as it can, and is taller where it must scroll. With no room given, nothing is squeezed.
/// A heat map has `focus`, or else the oddest process, in full above it.
TimelineLayout layOutTimeline(const RecordingSummary& summary, const TimelineArrangement& arrangement,
                              std::optional<int> room, std::optional<ProcessId> focus);

} // namespace shardscope
