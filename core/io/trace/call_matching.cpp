// Which ranks' spans are one collective. The n-th of one rank is the n-th of another wherever that can be true; where
// it cannot, because there are several unnamed groups or a rank lacks some, spans that end together belong together.

#include "io/trace/assembly.h"

#include <algorithm>

namespace shardscope::trace {
namespace {

using Members = std::vector<const CommSpan*>;

/// What fitted clocks may still be out by.
constexpr Nanos kClockSlack = 100'000;

/// Whether `later` can be in the call that `first` is the first to leave.
bool endTogether(const CommSpan& first, const CommSpan& later, bool certain) {
    return later.start <= first.end + kClockSlack &&
           (certain || later.end - first.end <= std::max(kClockSlack, (first.end - first.start) / 2));
}

std::optional<std::vector<Members>> matchInOrder(const Channel& channel) {
    std::vector<Members> calls(channel.spans.begin()->second.size());
    for (const auto& [process, spans] : channel.spans) {
        if (spans.size() != calls.size() || (isPointToPoint(spans.front().kind) && !channel.certain))
            return std::nullopt;
        for (std::size_t at = 0; at < spans.size(); ++at)
            calls[at].push_back(&spans[at]);
    }
    const auto fits = std::ranges::count_if(calls, [&](const Members& members) {
        const CommSpan* first = *std::ranges::min_element(members, {}, &CommSpan::end);
        return std::ranges::all_of(members,
                                   [&](const CommSpan* span) { return endTogether(*first, *span, channel.certain); });
    });
    // A few may be out: a broadcast's root need not wait for anybody.
    return 4 * fits >= 3 * std::ssize(calls) || (channel.certain && calls.size() < 4) ? std::optional(calls)
                                                                                      : std::nullopt;
}

std::vector<Members> matchByEnds(const Channel& channel) {
    Members all;
    for (const auto& [process, spans] : channel.spans)
        for (const CommSpan& span : spans)
            all.push_back(&span);
    std::ranges::stable_sort(all, {}, &CommSpan::end);
    std::vector<Members> calls;
    std::map<ProcessId, const CommSpan*> found;
    for (std::size_t at = 0; at < all.size(); ++at) {
        if (all[at] == nullptr)
            continue;
        const CommSpan& first = *all[at];
        const bool isPair = isPointToPoint(first.kind);
        found = {{first.process, &first}};
        const std::size_t last = std::min(all.size(), at + 4 * channel.spans.size());
        for (std::size_t next = at + 1; next < last && !(isPair && found.size() == 2); ++next) {
            const CommSpan* span = all[next];
            if (span != nullptr && !channel.certain &&
                !endTogether(first, {.start = first.start, .end = span->end}, false))
                break;
            if (span != nullptr && (!isPair || span->kind != first.kind) &&
                endTogether(first, *span, channel.certain) && found.try_emplace(span->process, span).second)
                all[next] = nullptr;
        }
        Members& members = calls.emplace_back();
        for (const auto& [process, span] : found)
            members.push_back(span);
    }
    return calls;
}

struct Matched {
    Members members;
    const Channel* channel = nullptr;
    Call call;
};

Track& trackOf(Recording& recording, const CommSpan& span) {
    return recording.lanes[span.lane].tracks[span.depth];
}

Call callOf(Recording& recording, const Members& members) {
    Call call{.kind = members.front()->kind, .transferStart = -1, .end = 0};
    for (const CommSpan* span : members) {
        const Track& track = trackOf(recording, *span);
        if (track.starts[span->row] > call.transferStart) {
            call.transferStart = track.starts[span->row];
            call.lastArrival = members.size() > 1 ? span->process : -1;
        }
        call.end = std::max(call.end, track.ends[span->row]);
        call.bytes = std::max(call.bytes, span->bytes);
        if (span->kind == CommKind::Send) {
            call.kind = CommKind::Send;
            call.root = span->process;
        }
    }
    return call;
}

std::vector<ProcessId> groupOf(const Recording& recording, const Matched& matched) {
    std::vector<ProcessId> seen;
    for (const CommSpan* span : matched.members)
        seen.insert(span->process == matched.call.root ? seen.begin() : seen.end(), span->process);
    const std::vector<Rank>& stated = matched.channel->members;
    const bool usable =
        stated.size() >= seen.size() && *std::ranges::max_element(stated) < std::ssize(recording.processes);
    return usable ? stated : seen;
}

} // namespace

std::int64_t matchCalls(Draft& draft, std::span<const RankClock> clocks) {
    Recording& recording = draft.recording;
    std::vector<Matched> matches;
    std::int64_t alone = 0;
    for (auto& [key, channel] : draft.channels) {
        for (auto& [process, spans] : channel.spans) {
            // An offset that the user tries out moves the picture, but does not undo the matching.
            const RankClock& clock = clocks[process];
            const Nanos offset = clock.basis == RankClock::Basis::Chosen ? clock.fitted.value_or(0) : clock.offset;
            for (CommSpan& span : spans) {
                span.start += offset;
                span.end += offset;
            }
        }
        auto inOrder = matchInOrder(channel);
        for (Members& members : inOrder ? std::move(*inOrder) : matchByEnds(channel)) {
            alone += members.size() == 1 && channel.spans.size() > 1 && !isPointToPoint(members.front()->kind) ? 1 : 0;
            if (members.size() > 1 || !channel.members.empty())
                matches.push_back({members, &channel, callOf(recording, members)});
        }
    }

    std::ranges::stable_sort(matches, {}, [](const Matched& matched) { return matched.call.transferStart; });
    std::map<std::vector<ProcessId>, GroupId> groups;
    std::vector<std::uint32_t> sequences;
    for (Matched& matched : matches) {
        const auto [group, isNew] = groups.try_emplace(groupOf(recording, matched), groups.size());
        if (isNew) {
            recording.groups.push_back(group->first);
            sequences.push_back(0);
        }
        matched.call.group = group->second;
        matched.call.sequence = sequences[group->second]++;
        for (const CommSpan* span : matched.members)
            trackOf(recording, *span).details[span->row] = static_cast<CallId>(recording.calls.size());
        recording.calls.push_back(matched.call);
    }
    return alone;
}

} // namespace shardscope::trace
