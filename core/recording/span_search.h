#pragma once

// Finding spans by name, and adding them up.

#include "recording/queries.h"

namespace shardscope {

struct TrackRef {
    LaneId lane = -1;
    int depth = 0;

    auto operator<=>(const TrackRef&) const = default;
};

struct NameTotal {
    std::string name;
    SpanKind kind = SpanKind::Compute;
    OpRole role = OpRole::Other;
    std::int64_t count = 0;
    /// Only what lies inside the area.
    Nanos time = 0;
};

/// The spans of these tracks that overlap (from, to), by name, with the most time first.
std::vector<NameTotal> totalsByName(const Recording& recording, std::span<const TrackRef> tracks, Moment from,
                                    Moment to);

/// The spans whose name or label contains a text, in any letter case. They go in order of start, lane and depth.
class SpanSearch {
public:
    /// The recording must outlive the search.
    SpanSearch(const Recording& recording, std::string_view text);

    std::int64_t count() const { return m_count; }
    /// For a run: whether any of its ops does.
    bool matches(const Span& span) const;
    /// Every match if there are few enough to mark one by one; else none.
    const std::vector<Span>& listed() const { return m_listed; }
    /// The match after or before `from`, going round at the ends.
    std::optional<Span> next(const Span& from, Direction direction) const;

private:
    std::int64_t matchesIn(const Track& track, std::size_t row) const;
    std::vector<Span> matchesOfRow(TrackRef track, std::size_t row) const;
    std::optional<Span> nearest(const Span& from, bool forwards) const;

    const Recording& m_recording;
    std::vector<std::uint8_t> m_sites;
    std::vector<std::uint8_t> m_runSites;
    std::vector<std::int64_t> m_matchesInRun;
    /// The tracks that have a match.
    std::vector<TrackRef> m_tracks;
    std::vector<Span> m_listed;
    std::int64_t m_count = 0;
};

} // namespace shardscope
