#include "io/trace/event_log.h"

#include "io/file_content.h"

#include <algorithm>
#include <charconv>

namespace shardscope {

std::optional<Nanos> parseScaled(std::string_view text, int shift) {
    const char* at = text.data();
    const char* end = at + text.size();
    const bool negative = at != end && *at == '-';
    at += negative ? 1 : 0;
    const char* first = at;
    const char* point = nullptr;
    for (; at != end && ((*at >= '0' && *at <= '9') || (*at == '.' && point == nullptr)); ++at)
        point = *at == '.' ? at : point;
    const char* last = at;
    if (last - first == (point != nullptr ? 1 : 0))
        return std::nullopt;
    int exponent = 0;
    if (at != end) {
        constexpr int kMostExponent = 400;
        const auto parsed = std::from_chars(at + (at + 1 != end && at[1] == '+' ? 2 : 1), end, exponent);
        if ((*at != 'e' && *at != 'E') || parsed.ec != std::errc() || parsed.ptr != end || exponent > kMostExponent ||
            exponent < -kMostExponent)
            return std::nullopt;
    }

    Nanos value = 0;
    at = first;
    std::ptrdiff_t digits = (point != nullptr ? point : last) - first + exponent + shift;
    for (; digits > 0; --digits) {
        at += at == point ? 1 : 0;
        if (value >= kLatestTraceTime / 10)
            return std::nullopt;
        value = value * 10 + (at != last ? *at++ - '0' : 0);
    }
    at += at == point ? 1 : 0;
    value += digits == 0 && at != last && *at >= '5' ? 1 : 0;
    return negative ? -value : value;
}

std::pair<std::uint32_t, bool> EventLog::intern(Index& index, std::string_view first, std::string_view second,
                                                bool flag) {
    m_key.assign(first);
    m_key += flag ? '\1' : '\0';
    m_key += second;
    const auto [entry, isNew] = index.try_emplace(m_key, index.size());
    return {entry->second, isNew};
}

std::uint32_t EventLog::threadOf(std::string_view pid, std::string_view tid, bool onDevice) {
    const auto [id, isNew] = intern(m_threads, pid, tid, onDevice);
    if (isNew)
        threads.push_back({std::string(pid), std::string(tid), onDevice});
    return id;
}

std::uint32_t EventLog::labelOf(std::string_view name, std::string_view category, bool onDevice) {
    const auto [id, isNew] = intern(m_labels, name, category, onDevice);
    if (isNew)
        labels.push_back({asUtf8(name), asUtf8(category), onDevice});
    return id;
}

std::int32_t EventLog::groupOf(std::string_view name) {
    const auto [id, isNew] = intern(m_groups, name, "", false);
    if (isNew)
        groups.push_back({std::string(name)});
    return static_cast<std::int32_t>(id);
}

std::uint32_t EventLog::addNote(const EventNote& note) {
    notes.push_back(note);
    return static_cast<std::uint32_t>(notes.size() - 1);
}

void EventLog::addSpan(std::uint32_t thread, const RawEvent& event) {
    ++counts.spans;
    RawEvent& added = threads[thread].events.emplace_back(event);
    if (added.end < added.start) {
        ++counts.repaired["span that ends before it starts"];
        added.end = added.start;
    }
}

void EventLog::addSample(std::string_view pid, std::string_view counter, bool isBytes, Nanos time, double value) {
    const auto [id, isNew] = intern(m_counters, counter, pid, isBytes);
    if (isNew)
        counters.emplace_back(pid, Counter{asUtf8(counter), isBytes});
    counters[id].second.times.push_back(time);
    counters[id].second.values.push_back(value);
}

void EventLog::addMemory(std::string_view place, Nanos time, Bytes allocated, Bytes peak) {
    ++counts.memoryEvents;
    counts.peakAllocated = std::max(counts.peakAllocated, peak >= 0 ? peak : allocated);
    if (place.starts_with("Place(") && place.ends_with(')'))
        place = place.substr(6, place.size() - 7);
    if (allocated >= 0)
        addSample("", std::string(place) + " memory", true, time, static_cast<double>(allocated));
}

} // namespace shardscope
