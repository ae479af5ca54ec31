#include "recording/span_search.h"

#include "base/text.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace shardscope {
namespace {

constexpr std::int64_t kMostListed = 5000;

auto orderOf(const Span& span) {
    return std::tuple(span.start, span.lane, span.depth, span.row, span.end);
}

/// Visits the ops of one row that touch [from, to].
void forEachOpOfRow(const Recording& recording, TrackRef track, std::size_t row, Moment from, Moment to,
                    const std::function<void(const Span&)>& visit) {
    forEachSpan(recording, track.lane, track.depth, from, to, [&](const Span& span) {
        if (span.row == row)
            visit(span);
        return span.row <= row;
    });
}

struct Tally {
    std::int64_t count = 0;
    double time = 0;
};

} // namespace

std::vector<NameTotal> totalsByName(const Recording& recording, std::span<const TrackRef> tracks, Moment from,
                                    Moment to) {
    std::vector<Tally> bySite(recording.sites.size());
    // Runs that lie wholly inside are added up first and opened once.
    std::vector<Tally> byRun(recording.runs.size());
    const auto add = [&](Tally& tally, Moment start, Moment end) {
        if ((end <= from || start >= to) && start != end)
            return;
        ++tally.count;
        tally.time += static_cast<double>(std::min(end, to) - std::max(start, from));
    };
    for (const TrackRef ref : tracks) {
        const Track& track = recording.lanes[ref.lane].tracks[ref.depth];
        std::size_t row = std::ranges::lower_bound(track.ends, from) - track.ends.begin();
        for (; row < track.size() && track.starts[row] <= to; ++row) {
            const Moment start = track.starts[row];
            const Moment end = track.ends[row];
            if (recording.sites[track.sites[row]].kind != SpanKind::Run)
                add(bySite[track.sites[row]], start, end);
            else if (start >= from && end <= to)
                add(byRun[track.details[row]], start, end);
            else
                forEachOpOfRow(recording, ref, row, std::max(start, from), std::min(end, to),
                               [&](const Span& op) { add(bySite[op.site], op.start, op.end); });
        }
    }
    for (std::size_t index = 0; index < byRun.size(); ++index) {
        const OpRun& run = recording.runs[index];
        for (std::size_t op = 0; byRun[index].count > 0 && op < run.ends.size(); ++op) {
            const auto length = static_cast<double>(run.ends[op] - (op > 0 ? run.ends[op - 1] : 0));
            bySite[run.sites[op]].count += byRun[index].count;
            bySite[run.sites[op]].time += byRun[index].time * length / static_cast<double>(run.ends.back());
        }
    }

    // A wait for an all-reduce may bear its name, and is not one.
    std::map<std::pair<std::string_view, bool>, NameTotal> byName;
    for (std::size_t index = 0; index < bySite.size(); ++index) {
        if (bySite[index].count == 0)
            continue;
        const Site& site = recording.sites[index];
        const std::pair<std::string_view, bool> key(site.name, site.kind == SpanKind::Wait);
        NameTotal& total = byName.try_emplace(key, NameTotal{site.name, site.kind, site.role}).first->second;
        total.count += bySite[index].count;
        total.time += std::llround(bySite[index].time);
    }
    std::vector<NameTotal> totals;
    for (auto& [key, total] : byName)
        totals.push_back(std::move(total));
    std::ranges::stable_sort(totals, std::greater(), &NameTotal::time);
    return totals;
}

SpanSearch::SpanSearch(const Recording& recording, std::string_view text) : m_recording(recording) {
    const std::string wanted = lowerCase(trimmed(text));
    const auto has = [&](const std::string& name) { return lowerCase(name).find(wanted) != std::string::npos; };
    for (const Site& site : recording.sites) {
        m_runSites.push_back(site.kind == SpanKind::Run ? 1 : 0);
        m_sites.push_back(site.kind != SpanKind::Run && (has(site.name) || has(site.label)) ? 1 : 0);
    }
    for (const OpRun& run : recording.runs)
        m_matchesInRun.push_back(std::ranges::count_if(run.sites, [&](SiteId site) { return m_sites[site] != 0; }));

    for (LaneId lane = 0; lane < std::ssize(recording.lanes); ++lane) {
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            const Track& track = recording.lanes[lane].tracks[depth];
            const std::int64_t before = m_count;
            for (std::size_t row = 0; row < track.size(); ++row) {
                const std::int64_t found = matchesIn(track, row);
                m_count += found;
                if (found > 0 && m_count <= kMostListed)
                    std::ranges::copy(matchesOfRow({lane, depth}, row), std::back_inserter(m_listed));
            }
            if (m_count > before)
                m_tracks.push_back({lane, depth});
        }
    }
    if (m_count > kMostListed)
        m_listed.clear();
    std::ranges::sort(m_listed, {}, orderOf);
}

std::int64_t SpanSearch::matchesIn(const Track& track, std::size_t row) const {
    const SiteId site = track.sites[row];
    return m_runSites[site] != 0 ? m_matchesInRun[track.details[row]] : m_sites[site];
}

bool SpanSearch::matches(const Span& span) const {
    if (m_runSites[span.site] == 0)
        return m_sites[span.site] != 0;
    return matchesIn(m_recording.lanes[span.lane].tracks[span.depth], span.row) > 0;
}

std::vector<Span> SpanSearch::matchesOfRow(TrackRef track, std::size_t row) const {
    const Span whole = rowSpan(m_recording, track.lane, track.depth, row);
    if (m_runSites[whole.site] == 0)
        return {whole};
    std::vector<Span> found;
    forEachOpOfRow(m_recording, track, row, whole.start, whole.end, [&](const Span& op) {
        if (m_sites[op.site] != 0)
            found.push_back(op);
    });
    return found;
}

std::optional<Span> SpanSearch::nearest(const Span& from, bool forwards) const {
    const auto precedes = [&](const Span& a, const Span& b) {
        return forwards ? orderOf(a) < orderOf(b) : orderOf(b) < orderOf(a);
    };
    std::optional<Span> best;
    for (const TrackRef ref : m_tracks) {
        const Track& track = m_recording.lanes[ref.lane].tracks[ref.depth];
        auto row = forwards ? std::ranges::lower_bound(track.ends, from.start) - track.ends.begin()
                            : std::ranges::upper_bound(track.starts, from.start) - track.starts.begin() - 1;
        for (; row >= 0 && row < std::ssize(track.ends); row += forwards ? 1 : -1) {
            if (best && (forwards ? track.starts[row] > best->start : track.ends[row] < best->start))
                break;
            if (matchesIn(track, row) == 0)
                continue;
            for (const Span& match : matchesOfRow(ref, row))
                if (precedes(from, match) && (!best || precedes(match, *best)))
                    best = match;
        }
    }
    return best;
}

std::optional<Span> SpanSearch::next(const Span& from, Direction direction) const {
    const bool forwards = direction == Direction::Forwards;
    const std::optional<Span> found = nearest(from, forwards);
    return found ? found : nearest({.start = forwards ? -kNever : kNever}, forwards);
}

} // namespace shardscope
