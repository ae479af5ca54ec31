#include "analysis/call_alignment.h"

#include "base/text.h"
#include "base/units.h"
#include "ops/communication.h"
#include "recording/naming.h"
#include "recording/waits.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kLookAhead = 12;
constexpr std::size_t kMostColumns = 4;

struct Entry {
    SiteId site = 0;
    /// What must be alike on all members: the kind, and the variable.
    std::string key;
    /// Nothing for a call that the member never reached.
    std::optional<Span> span;
};

/// Members that make the same calls.
struct Column {
    std::vector<ProcessId> members;
    std::vector<Entry> calls;
    const Attempt* attempt = nullptr;
};

/// A pass renames a copy by adding a suffix: "w@BroadCast_1" on one rank is "w" on another, but "w@GRAD" is not.
std::string keyOf(const Site& site, bool isChannel) {
    const std::string_view label = site.label;
    if (isChannel || label.starts_with('%'))
        return isChannel ? "" : site.name;
    return fmt::format("{} {}{}", site.name, label.substr(0, label.find('@')),
                       label.find("@GRAD") == std::string_view::npos ? "" : "@GRAD");
}

/// Adds the calls on the same ring that follow in the program, which the member would have made next.
void addUnreached(const Recording& recording, bool isChannel, std::vector<Entry>& calls) {
    const SiteId last = calls.back().site;
    const Site& site = recording.sites[last];
    const auto commAt = [&](const Site& at) { return communicationOf(recording.programs[at.program]->op(at.op)); };
    const auto ring = site.program < 0 || isChannel ? std::nullopt : commAt(site);
    const std::size_t most = calls.size() + kLookAhead;
    for (SiteId id = last + 1; ring && id < recording.sites.size() && calls.size() < most; ++id) {
        const Site& next = recording.sites[id];
        if (next.program != site.program || next.op.block != site.op.block)
            break;
        if (const auto comm = commAt(next);
            comm && comm->ring == ring->ring && comm->group == ring->group && !isPointToPoint(comm->kind))
            calls.push_back({id, keyOf(next, isChannel)});
    }
}

std::vector<Entry> callsOf(const Recording& recording, ProcessId process, const Call& stalled) {
    const bool isChannel = isPointToPoint(stalled.kind);
    std::vector<Entry> calls;
    for (const LaneId lane : recording.processes[process].lanes) {
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            const Track& track = recording.lanes[lane].tracks[depth];
            for (std::size_t row = 0; row < track.size(); ++row) {
                const Site& site = recording.sites[track.sites[row]];
                if (site.kind == SpanKind::Communication && track.details[row] != kNoDetail &&
                    recording.calls[track.details[row]].group == stalled.group)
                    calls.push_back({track.sites[row], keyOf(site, isChannel), rowSpan(recording, lane, depth, row)});
            }
        }
    }
    std::ranges::stable_sort(calls, {},
                             [&](const Entry& entry) { return recording.calls[*entry.span->call].sequence; });
    // A dump keeps only its latest calls, so place them by their numbers.
    if (!calls.empty()) {
        calls.insert(calls.begin(), std::min<std::size_t>(recording.calls[*calls.front().span->call].sequence, 1 << 20),
                     Entry{});
        addUnreached(recording, isChannel, calls);
    }
    return calls;
}

/// The largest first.
std::vector<Column> columnsOf(const Recording& recording, const Stall& stall) {
    const Call& call = recording.calls[stall.call];
    std::map<ProcessId, const Attempt*> attempts;
    for (const Attempt& attempt : stall.attempts)
        attempts[attempt.process] = &attempt;
    std::vector<Column> columns;
    for (const ProcessId member : recording.groups[call.group]) {
        Column own{{member}, callsOf(recording, member, call), attempts[member]};
        const auto alike = std::ranges::find_if(columns, [&](const Column& other) {
            const bool sameAttempt = own.attempt != nullptr && other.attempt != nullptr
                                         ? agree(*own.attempt, *other.attempt)
                                         : own.attempt == other.attempt;
            return sameAttempt && !isPointToPoint(call.kind) &&
                   std::ranges::equal(own.calls, other.calls, {}, &Entry::key, &Entry::key);
        });
        if (alike == columns.end())
            columns.push_back(std::move(own));
        else
            alike->members.push_back(member);
    }
    std::ranges::stable_sort(columns, std::greater<>(), [](const Column& column) { return column.members.size(); });
    return columns;
}

/// How many calls `fuller` makes from `at` before it is back in step with `shorter`; 0 if it never is.
std::size_t callsLeftOut(const std::vector<Entry>& fuller, const std::vector<Entry>& shorter, std::size_t at) {
    constexpr std::size_t kProof = 3;
    for (std::size_t skipped = 1; skipped < kLookAhead && at + skipped < fuller.size(); ++skipped) {
        const std::size_t length = std::min({kProof, shorter.size() - at, fuller.size() - at - skipped});
        const auto from = [](const std::vector<Entry>& calls, std::size_t index) { return calls.data() + index; };
        if (std::equal(from(shorter, at), from(shorter, at + length), from(fuller, at + skipped),
                       [](const Entry& a, const Entry& b) { return a.key == b.key; }))
            return skipped;
    }
    return 0;
}

std::string describeSite(const Site& site) {
    return site.label.empty() || site.program < 0 ? site.name : fmt::format("{} of '{}'", site.name, site.label);
}

/// Gives the number of the first call that one column leaves out, and fills in who lacks what.
std::optional<std::size_t> findOmission(const Recording& recording, const std::vector<Column>& columns,
                                        std::size_t stalledAt, CallAlignment& alignment) {
    for (std::size_t at = 0; at <= stalledAt; ++at) {
        for (const Column& other : std::span(columns).subspan(1, std::min(columns.size() - 1, kMostColumns))) {
            for (const auto& [fuller, shorter] : {std::pair(&columns.front(), &other), {&other, &columns.front()}}) {
                if (at >= std::min(fuller->calls.size(), shorter->calls.size()) || fuller->calls[at].key.empty() ||
                    shorter->calls[at].key.empty() || fuller->calls[at].key == shorter->calls[at].key)
                    continue;
                const std::size_t count = callsLeftOut(fuller->calls, shorter->calls, at);
                if (count == 0)
                    continue;
                const Entry& entry = fuller->calls[at];
                alignment.omission = fmt::format(
                    "{} {} out the {}{}, which is call {} of this group on {}",
                    describeProcesses(recording, shorter->members), shorter->members.size() == 1 ? "leaves" : "leave",
                    describeSite(recording.sites[entry.site]),
                    count > 1 ? " and " + formatCount(static_cast<std::int64_t>(count) - 1, "more call") : "", at + 1,
                    describeProcesses(recording, fuller->members));
                alignment.maker = fuller->members.front();
                alignment.site = entry.site;
                if (entry.span)
                    alignment.moment = entry.span->end;
                return at;
            }
        }
    }
    return std::nullopt;
}

std::string cellOf(const Recording& recording, const Column& column, std::size_t at, std::size_t stalledAt) {
    if (at == stalledAt)
        return column.attempt != nullptr ? describeAttempt(recording, *column.attempt) : "never comes";
    if (at >= column.calls.size() || (!column.calls[at].span && column.calls[at].key.empty()))
        return std::string(kUnknownText);
    return describeSite(recording.sites[column.calls[at].site]) + (column.calls[at].span ? "" : " (not reached)");
}

} // namespace

std::string describeAttempt(const Recording& recording, const Attempt& attempt) {
    std::string text = describeSite(recording.sites[attempt.site]);
    if (attempt.reduce != ReduceOp::Sum)
        text += fmt::format(" by {}", nameOf(attempt.reduce));
    if (attempt.root >= 0) {
        const std::string_view word =
            attempt.kind == CommKind::Send || attempt.kind == CommKind::Reduce ? "to" : "from";
        text += fmt::format(" {} {}", word, recording.processes[attempt.root].name);
    }
    if (attempt.count > 0)
        text += fmt::format(" ({} × {})", formatCount(attempt.count), nameOf(attempt.dtype));
    return text;
}

CallAlignment alignCalls(const Recording& recording, const Stall& stall) {
    std::vector<Column> columns = columnsOf(recording, stall);
    const std::size_t stalledAt = recording.calls[stall.call].sequence;
    CallAlignment alignment;
    const std::size_t first = findOmission(recording, columns, stalledAt, alignment).value_or(stalledAt);

    columns.resize(std::min(columns.size(), kMostColumns));
    std::ranges::sort(columns, {}, &Column::members);
    alignment.table.header = {"call"};
    std::size_t longest = stalledAt + 1;
    for (const Column& column : columns) {
        alignment.table.header.push_back(describeProcesses(recording, column.members));
        longest = std::max(longest, column.calls.size());
    }
    std::vector<std::size_t> shown;
    for (std::size_t at = first - std::min<std::size_t>(first, 2); at < std::min(first + 3, longest); ++at)
        shown.push_back(at);
    if (shown.back() < stalledAt)
        shown.push_back(stalledAt);
    for (const std::size_t at : shown) {
        if (at == first)
            alignment.table.markedRow = static_cast<int>(alignment.table.rows.size());
        auto& row = alignment.table.rows.emplace_back(1, std::to_string(at + 1));
        for (const Column& column : columns)
            row.push_back(cellOf(recording, column, at, stalledAt));
    }
    return alignment;
}

} // namespace shardscope
