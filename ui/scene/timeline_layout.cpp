#include "ui/scene/timeline_layout.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

constexpr int kAllDepths = 1000;

/// The heights of a process's rows. A depth of 0 makes a strip.
struct Sizes {
    int depths = kAllDepths;
    int main = 0;
    int other = 0;
    int parts = 0;
    int counter = 0;
    int gap = 0;
};

/// What a process that the user opened gets, and what is used where there is no limit.
constexpr Sizes kRoomy{kAllDepths, 20, 16, 14, 28, 8};
constexpr Sizes kScrolledStrip{0, 14, 4, 0, 0, 3};
/// From the most generous down; the first that fits is used.
constexpr Sizes kStreamSizes[] = {kRoomy,
                                  {kAllDepths, 18, 14, 13, 20, 5},
                                  {kAllDepths, 18, 14, 13, 0, 5},
                                  {kAllDepths, 18, 14, 0, 0, 5},
                                  {kAllDepths, 15, 13, 0, 0, 3},
                                  {3, 15, 13, 0, 0, 4},
                                  {1, 15, 13, 0, 0, 4},
                                  {1, 14, 3, 11, 0, 2},
                                  {1, 16, 6, 0, 0, 4},
                                  {1, 14, 4, 0, 0, 3},
                                  {1, 13, 3, 0, 0, 1}};
constexpr Sizes kStripSizes[] = {{0, 28, 14, 0, 0, 8}, {0, 20, 8, 0, 0, 5}, {0, 16, 5, 0, 0, 3}, {0, 13, 3, 0, 0, 1},
                                 {0, 11, 2, 0, 0, 1},  {0, 8, 2, 0, 0, 1},  {0, 6, 2, 0, 0, 1},  {0, 4, 1, 0, 0, 1}};
/// Up to these counts, processes scroll rather than lose their detail.
constexpr std::size_t kMostScrolledStreams = 2;
constexpr std::size_t kMostScrolledStrips = 12;
/// The same for a picture, which has no limit to its height.
constexpr std::size_t kMostPicturedStreams = 16;
constexpr std::size_t kMostPicturedStrips = 96;
constexpr int kPicturedHeatMap = 520;
constexpr int kMostBands = 192;
constexpr int kTopMargin = 3;

std::vector<ProcessId> orderOf(const RecordingSummary& summary, TimelineOrder by) {
    std::vector<ProcessId> order(summary.totals().size());
    std::iota(order.begin(), order.end(), 0);
    // Where only a few ranks were recorded, the others' empty rows would crowd them out.
    const auto isBlank = [&](ProcessId process) {
        return summary.recording().processes[process].end == ProcessEnd::NoData && !summary.oddness()[process].odd();
    };
    if (!std::ranges::all_of(order, isBlank))
        std::erase_if(order, isBlank);
    if (by != TimelineOrder::Rank)
        std::ranges::stable_sort(order, std::greater(), [&](ProcessId process) {
            return by == TimelineOrder::Wait ? summary.totals()[process].wait : summary.totals()[process].compute;
        });
    return order;
}

class Builder {
public:
    Builder(const RecordingSummary& summary, const TimelineArrangement& arrangement)
        : m_summary(summary), m_recording(summary.recording()), m_arrangement(arrangement),
          m_order(orderOf(summary, arrangement.order)) {}

    /// Gives up, with a layout that is taller than `limit`, as soon as that is passed. What the user opened or closed
    /// is left out of a `trial`, so that opening one process does not resize the others.
    TimelineLayout list(const Sizes& sizes, bool trial, int limit = std::numeric_limits<int>::max()) {
        start(sizes.depths > 0 ? TimelineDetail::Streams : TimelineDetail::Strips);
        for (const ProcessId process : m_arrangement.pinned)
            add(process, sizes, trial);
        m_layout.pinnedHeight = m_arrangement.pinned.empty() ? 0 : m_layout.height;
        for (const ProcessId process : m_order) {
            if (m_layout.height > limit)
                break;
            if (!m_arrangement.pinned.contains(process))
                add(process, sizes, trial);
        }
        return std::move(m_layout);
    }

    TimelineLayout heatMap(int room, std::optional<ProcessId> focus) {
        start(TimelineDetail::HeatMap);
        const bool roomy = room >= 360;
        const Sizes sizes = roomy ? Sizes{0, 20, 8, 14, 0, 6} : kScrolledStrip;
        std::vector<ProcessId> shown(m_arrangement.pinned.begin(), m_arrangement.pinned.end());
        for (const ProcessId process : standouts(roomy ? 3 : 1, focus))
            if (std::ranges::find(shown, process) == shown.end())
                shown.push_back(process);
        for (const ProcessId process : shown)
            add(process, sizes, false);

        const int top = m_layout.height + 3;
        const int height = std::max(room - top - 2, 48);
        const std::int64_t count = std::ssize(m_order);
        const std::int64_t bands = count <= std::min(height, kMostBands) ? count : std::min(height / 2, kMostBands);
        for (std::int64_t band = 0; band < bands; ++band) {
            const Interval members{band * count / bands, (band + 1) * count / bands};
            const ProcessId oddest = *std::max_element(
                m_order.begin() + members.start, m_order.begin() + members.end,
                [&](ProcessId a, ProcessId b) { return m_summary.oddness()[a] < m_summary.oddness()[b]; });
            const auto from = static_cast<int>(band * height / bands);
            const auto to = static_cast<int>((band + 1) * height / bands);
            std::vector<TrackRef> tracks = stripTracks(oddest, false);
            std::ranges::copy(stripTracks(oddest, true), std::back_inserter(tracks));
            m_layout.rows.push_back({.kind = TimelineRow::Kind::Heat,
                                     .process = oddest,
                                     .top = top + from,
                                     .height = to - from,
                                     .tracks = std::move(tracks),
                                     .members = members});
        }
        m_layout.height = top + height;
        return std::move(m_layout);
    }

    std::size_t count() const { return m_order.size(); }
    std::vector<ProcessId> takeOrder() { return std::move(m_order); }

private:
    void start(TimelineDetail detail) { m_layout = {.detail = detail, .height = kTopMargin}; }

    /// The oddest few, and the one in focus; never none.
    std::vector<ProcessId> standouts(std::size_t most, std::optional<ProcessId> focus) const {
        std::vector<ProcessId> odd;
        std::ranges::copy_if(m_order, std::back_inserter(odd),
                             [&](ProcessId id) { return m_summary.oddness()[id].odd(); });
        std::ranges::stable_sort(odd, std::greater(), [&](ProcessId id) { return m_summary.oddness()[id]; });
        odd.resize(std::min(odd.size(), most));
        // The last place is always filled, so that selecting a rank does not move the map under the pointer.
        const auto isNew = [&](ProcessId id) { return std::ranges::find(odd, id) == odd.end(); };
        if (focus && isNew(*focus))
            odd.push_back(*focus);
        else if (const auto typical = std::ranges::find_if(m_order, isNew); typical != m_order.end())
            odd.push_back(*typical);
        return odd;
    }

    std::vector<TrackRef> tracksOf(ProcessId process, LaneKind kind) const {
        std::vector<TrackRef> tracks;
        for (const LaneId lane : m_recording.processes[process].lanes)
            for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth)
                if (m_recording.lanes[lane].kind == kind && m_recording.lanes[lane].tracks[depth].size() > 0)
                    tracks.push_back({lane, depth});
        return tracks;
    }

    /// A strip has the device's work above its communication. A process with no device shows its host's work.
    std::vector<TrackRef> stripTracks(ProcessId process, bool communication) const {
        std::vector<TrackRef> tracks = tracksOf(process, communication ? LaneKind::Communication : LaneKind::Compute);
        return tracks.empty() && !communication ? tracksOf(process, LaneKind::Host) : tracks;
    }

    void push(TimelineRow row) {
        row.top = m_layout.height;
        m_layout.height += row.height;
        m_layout.longestRowName = std::max(m_layout.longestRowName, row.name.size());
        m_layout.rows.push_back(std::move(row));
    }

    void add(ProcessId process, Sizes sizes, bool trial) {
        const auto chosen = m_arrangement.unfolded.find(process);
        if (!trial && chosen != m_arrangement.unfolded.end())
            sizes = chosen->second ? kRoomy : kScrolledStrip;
        const Process& record = m_recording.processes[process];
        const int top = m_layout.height;
        if (sizes.parts > 0 && !record.parts.empty())
            push({.kind = TimelineRow::Kind::Parts, .process = process, .height = sizes.parts});
        const std::size_t main = m_layout.rows.size();
        if (sizes.depths > 0)
            addStreams(process, sizes);
        else
            addStrip(process, sizes);
        if (m_layout.rows.size() == main)
            push({.process = process, .height = sizes.main});
        m_layout.rows[main].main = true;
        m_layout.rows[main].namesParts = sizes.parts == 0;
        for (std::size_t counter = 0; sizes.counter > 0 && counter < record.counters.size(); ++counter)
            if (!record.counters[counter].values.empty())
                push({.kind = TimelineRow::Kind::Counter,
                      .process = process,
                      .height = sizes.counter,
                      .name = record.counters[counter].name,
                      .counter = counter});
        const bool whole = sizes.depths == kAllDepths || (sizes.depths > 0 && !hasDepthsBeyond(record, sizes.depths));
        m_layout.groups.push_back(
            {process, top, m_layout.height - top, whole && sizes.other >= 12, m_arrangement.pinned.contains(process)});

        m_layout.height += sizes.gap;
    }

    bool hasDepthsBeyond(const Process& process, int depths) const {
        return std::ranges::any_of(process.lanes,
                                   [&](LaneId lane) { return std::ssize(m_recording.lanes[lane].tracks) > depths; });
    }

    void addStreams(ProcessId process, const Sizes& sizes) {
        bool first = true;
        for (const LaneId lane : m_recording.processes[process].lanes) {
            const Lane& record = m_recording.lanes[lane];
            std::string_view name = sizes.other >= 12 ? record.name : std::string_view();
            for (int depth = 0; depth < std::min<std::int64_t>(std::ssize(record.tracks), sizes.depths); ++depth)
                if (record.tracks[depth].size() > 0)
                    push({.process = process,
                          .height = std::exchange(first, false) ? sizes.main : sizes.other,
                          .tracks = {{lane, depth}},
                          .name = std::exchange(name, {})});
        }
    }

    void addStrip(ProcessId process, const Sizes& sizes) {
        std::vector<TrackRef> communication = stripTracks(process, true);
        const bool alone = communication.empty();
        push({.process = process,
              .height = sizes.main + (alone ? sizes.other : 0),
              .tracks = stripTracks(process, false)});
        if (!alone)
            push({.process = process, .height = sizes.other, .tracks = std::move(communication)});
    }

    const RecordingSummary& m_summary;
    const Recording& m_recording;
    const TimelineArrangement& m_arrangement;
    std::vector<ProcessId> m_order;
    TimelineLayout m_layout;
};

/// Spare room makes the rows taller, up to a point.
Sizes grown(Builder& builder, const Sizes& sizes, int room) {
    const double factor = std::clamp(
        static_cast<double>(room - kTopMargin) / (builder.list(sizes, true, room).height - kTopMargin), 1.0, 1.6);
    const auto times = [&](int height, int most) {
        return std::max(height, std::min(static_cast<int>(height * factor), most));
    };
    return {sizes.depths,           times(sizes.main, 30),    times(sizes.other, 22),
            times(sizes.parts, 16), times(sizes.counter, 44), times(sizes.gap, 12)};
}

/// Nothing means a heat map.
std::optional<Sizes> chooseSizes(Builder& builder, TimelineDetail detail, std::size_t processes,
                                 std::optional<int> room) {
    const bool automatic = detail == TimelineDetail::Automatic;
    const auto firstFitting = [&](std::span<const Sizes> candidates) -> std::optional<Sizes> {
        for (const Sizes& sizes : candidates)
            if (room && builder.list(sizes, true, *room).height <= *room)
                return sizes;
        return std::nullopt;
    };
    if (automatic || detail == TimelineDetail::Streams) {
        const bool scrolls = !automatic || processes <= (room ? kMostScrolledStreams : kMostPicturedStreams);
        for (const Sizes& sizes : kStreamSizes)
            if ((sizes.depths == kAllDepths || (automatic && processes > 1)) && firstFitting({&sizes, 1}))
                return sizes;
        if (scrolls)
            return Sizes{kAllDepths, 20, 16, 14, room ? 28 : 0, 8};
    }
    if (automatic || detail == TimelineDetail::Strips) {
        const bool scrolls = !automatic || processes <= (room ? kMostScrolledStrips : kMostPicturedStrips);
        if (const auto sizes = firstFitting(std::span(kStripSizes).first(scrolls ? 5 : std::size(kStripSizes))))
            return sizes;
        if (scrolls)
            return kScrolledStrip;
    }
    return std::nullopt;
}

} // namespace

const TimelineGroup* TimelineLayout::groupOf(ProcessId process) const {
    const auto found = std::ranges::find(groups, process, &TimelineGroup::process);
    return found == groups.end() ? nullptr : &*found;
}

TimelineLayout layOutTimeline(const RecordingSummary& summary, const TimelineArrangement& arrangement,
                              std::optional<int> room, std::optional<ProcessId> focus) {
    Builder builder(summary, arrangement);
    const std::optional<Sizes> sizes = chooseSizes(builder, arrangement.detail, builder.count(), room);
    TimelineLayout layout = sizes ? builder.list(room ? grown(builder, *sizes, *room) : *sizes, false)
                                  : builder.heatMap(room.value_or(kPicturedHeatMap), focus);
    if (room && layout.pinnedHeight > *room * 2 / 3)
        layout.pinnedHeight = 0;
    layout.order = builder.takeOrder();
    return layout;
}

} // namespace shardscope
