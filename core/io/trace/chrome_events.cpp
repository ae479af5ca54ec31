#include "io/trace/chrome_events.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/trace/event_kinds.h"

#include <algorithm>
#include <charconv>

namespace shardscope {
namespace {

using Field = std::string_view ChromeEvent::*;
struct Key {
    std::string_view name;
    Field field;
};

constexpr Key kEventKeys[] = {
    {"ph", &ChromeEvent::phase},
    {"ts", &ChromeEvent::ts},
    {"id", &ChromeEvent::id},
    {"pid", &ChromeEvent::pid},
    {"tid", &ChromeEvent::tid},
    {"cat", &ChromeEvent::category},
    {"dur", &ChromeEvent::dur},
    {"name", &ChromeEvent::name},
    {"rel_ts", &ChromeEvent::relativeTs},
    {"pad_before", &ChromeEvent::padBefore},
    {"duration_wall", &ChromeEvent::wallTime},
    {"microbatch", &ChromeEvent::microBatch},
    {"model_chunk", &ChromeEvent::chunk},
    {"pp_rank", &ChromeEvent::stage},
};
constexpr Key kArgumentKeys[] = {
    {"name", &ChromeEvent::argName},
    {"stream", &ChromeEvent::stream},
    {"correlation", &ChromeEvent::correlation},
    {"correlation id", &ChromeEvent::correlation},
    {"correlation_id", &ChromeEvent::correlation},
    {"start_time", &ChromeEvent::fineStart},
    {"step", &ChromeEvent::step},
    {"iteration", &ChromeEvent::step},
    {"mb_id", &ChromeEvent::microBatch},
    {"microbatch", &ChromeEvent::microBatch},
    {"model_chunk", &ChromeEvent::chunk},
    {"pp_rank", &ChromeEvent::stage},
    {"start_time_since_epoch_in_micros", &ChromeEvent::epoch},
    {"Collective name", &ChromeEvent::collective},
    {"In msg nelems", &ChromeEvent::elements},
    {"dtype", &ChromeEvent::dtype},
    {"Process Group Name", &ChromeEvent::groupName},
    {"Process Group Ranks", &ChromeEvent::groupRanks},
    {"place", &ChromeEvent::place},
    {"Device Type", &ChromeEvent::deviceType},
    {"Device Id", &ChromeEvent::deviceId},
    {"current_allocated", &ChromeEvent::allocated},
    {"Total Allocated", &ChromeEvent::allocated},
    {"peak_allocated", &ChromeEvent::peak},
};

template <std::size_t N>
void store(const Key (&keys)[N], std::string_view key, std::string_view value, ChromeEvent& event) {
    const std::size_t size = key.size();
    const char* text = key.data();
#pragma GCC unroll 32
    for (const Key& known : keys) {
        if (known.name.size() == size && std::memcmp(known.name.data(), text, known.name.size()) == 0) {
            event.*known.field = value;
            return;
        }
    }
}

template <typename Number>
Number numberOr(std::string_view text, Number otherwise) {
    Number number = otherwise;
    const char* end = text.data() + text.size();
    return !text.empty() && std::from_chars(text.data(), end, number).ptr == end ? number : otherwise;
}

void appendUtf8(std::string& text, unsigned code) {
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>(more == 0 ? code : (0xff80U >> more) | (code >> (6 * more)));
    for (int part = more; part-- > 0;)
        text += static_cast<char>(0x80U | ((code >> (6 * part)) & 0x3fU));
}

std::string unescaped(std::string_view raw) {
    const auto hexAt = [&](std::size_t at) {
        unsigned code = 0xfffd;
        std::from_chars(raw.data() + at, raw.data() + at + 4, code, 16);
        return code;
    };
    std::string text;
    for (std::size_t at = 0; at < raw.size(); ++at) {
        if (raw[at] != '\\' || at + 1 == raw.size()) {
            text += raw[at];
        } else if (raw[++at] == 'u' && at + 4 < raw.size()) {
            unsigned code = hexAt(at + 1);
            at += 4;
            if (code >> 10 == 0x36 && at + 6 < raw.size() && raw.substr(at + 1, 2) == "\\u") {
                code = 0x10000 + ((code & 0x3ff) << 10) + (hexAt(at + 3) & 0x3ff);
                at += 6;
            }
            appendUtf8(text, code);
        } else {
            text += std::string_view("ntrbf").find(raw[at]) == std::string_view::npos ? raw[at] : ' ';
        }
    }
    return text;
}

/// Paddle writes one thread as "123(Python)" and "123(C++)".
std::string_view withoutLanguage(std::string_view tid) {
    return tid.ends_with("(Python)") || tid.ends_with("(C++)") ? tid.substr(0, tid.rfind('(')) : tid;
}

/// Paddle ends each name in its length: "matmul[16.263 ms]".
std::string_view withoutLength(std::string_view name) {
    const bool hasLength =
        name.ends_with(" ms]") || name.ends_with(" us]") || name.ends_with(" s]") || name.ends_with(" ns]");
    return hasLength ? name.substr(0, name.rfind('[')) : name;
}

/// Nothing if the list is not whole: Kineto shortens long ones with "...".
std::vector<Rank> ranksIn(std::string_view list) {
    std::vector<Rank> ranks;
    if (list.size() < 2)
        return ranks;
    for (const std::string_view part : split(list.substr(1, list.size() - 2), ',')) {
        ranks.push_back(numberOr(trimmed(part), -1));
        if (ranks.back() < 0)
            return {};
    }
    return ranks;
}

/// The value of `key` in an object's text.
std::string member(std::string_view object, std::string_view key) {
    const std::string text(object);
    JsonCursor cursor(text.data(), text.data() + text.size());
    cursor.take('[');
    cursor.expect('{');
    for (std::string_view next; cursor.nextKey(next);)
        if (const std::string_view value = cursor.value(); next == key)
            return std::string(value);
    return {};
}

} // namespace

void parseChromeEvent(JsonCursor& cursor, ChromeEvent& event) {
    cursor.expect('{');
    for (std::string_view key; cursor.nextKey(key);) {
        event.empty = false;
        if (key == "args" && cursor.take('{')) {
            const char* start = cursor.position();
            while (cursor.nextKey(key))
                store(kArgumentKeys, key, cursor.value(), event);
            event.args = {start, static_cast<std::size_t>(cursor.position() - start)};
        } else {
            store(kEventKeys, key, cursor.value(), event);
        }
    }
}

void ChromeInterpreter::addProperty(std::string_view key, std::string_view value) {
    if (key == "distributedInfo") {
        m_log.dialect = "Kineto";
        m_log.backend = asUtf8(member(value, "backend"));
        if (const Rank rank = numberOr(member(value, "rank"), -1); rank >= 0)
            m_log.rank = rank;
        if (const int size = numberOr(member(value, "world_size"), -1); size > 0)
            m_log.worldSize = size;
        const std::string list = member(value, "pg_config");
        JsonCursor groups(list.data(), list.data() + list.size());
        for (groups.expect('['); groups.ok() && groups.peek() == '{'; groups.take(',')) {
            const std::string_view group = groups.value();
            ++m_log.listedGroups;
            const std::int32_t id = m_log.groupOf(member(group, "pg_name"));
            if (std::vector<Rank> ranks = ranksIn(member(group, "ranks")); !ranks.empty())
                m_log.groups[id].ranks = std::move(ranks);
        }
        // The list can be longer than the count that the job states, which is the one to report.
        if (const int stated = numberOr(member(value, "pg_count"), -1); stated > 0)
            m_log.listedGroups = stated;
    } else if (key == "baseTimeNanoseconds") {
        m_log.timeBase = parseScaled(value, 0).value_or(0);
    } else if (key == "deviceProperties") {
        m_log.deviceMemory = numberOr(member(value, "totalGlobalMem"), kUnknownBytes);
    } else if (key == "otherData") {
        m_log.counts.simulated = member(value, "times") == "simulated";
    } else if (key == "host_name") {
        m_log.host = asUtf8(value);
    } else if (key == "span_indx" || key == "span_index") {
        m_log.dialect = "paddle.profiler";
        m_log.startSlack = 1000;
    }
}

void ChromeInterpreter::add(const ChromeEvent& event) {
    ++m_log.counts.events;
    if (event.empty)
        return;
    if (m_log.sought)
        compareWithSought(event);
    else if (event.phase == "M")
        addMetadata(event);
    else if (event.ts.empty() && event.name == "iteration")
        addIteration(event);
    else if (const auto time = event.ts.empty() ? parseScaled(event.relativeTs, 0) : parseScaled(event.ts, 3))
        addTimed(event, *time);
    else
        ++m_log.counts.skipped["event without a time"];
}

void ChromeInterpreter::compareWithSought(const ChromeEvent& event) {
    // Starts may have been refined or pushed by up to a microsecond each.
    constexpr Nanos kFurthest = 2000;
    SoughtEvent& sought = *m_log.sought;
    const auto start = parseScaled(event.ts, 3);
    if (!start || std::abs(*start - sought.start) > kFurthest || event.phase == "s" || event.phase == "f")
        return;
    const std::string name = asUtf8(unescaped(event.name));
    const Nanos miss =
        std::abs(*start - sought.start) + std::abs(parseScaled(event.dur, 3).value_or(sought.length) - sought.length);
    if ((name != sought.name && withoutLength(name) != sought.name) || miss >= sought.miss)
        return;
    sought.miss = miss;
    sought.arguments.clear();
    const std::string text(event.args);
    JsonCursor cursor(text.data(), text.data() + text.size());
    for (std::string_view key; cursor.nextKey(key);)
        sought.arguments.emplace_back(asUtf8(unescaped(key)), asUtf8(unescaped(cursor.value())));
}

void ChromeInterpreter::addMetadata(const ChromeEvent& event) {
    if (!event.epoch.empty())
        m_log.timeBase = parseScaled(event.epoch, 3).value_or(0);
    else if (event.name == "process_name" && !m_log.processNames.contains(event.pid))
        m_log.processNames.emplace(event.pid, asUtf8(unescaped(event.argName)));
    else if (event.name == "thread_name")
        if (const auto [entry, isNew] =
                m_log.threadNames.try_emplace({std::string(event.pid), std::string(withoutLanguage(event.tid))});
            isNew)
            entry->second = asUtf8(trimmed(withoutLanguage(unescaped(event.argName))));
}

void ChromeInterpreter::addIteration(const ChromeEvent& event) {
    m_log.dialect = "Megatron";
    if (event.phase == "B")
        m_log.iterations.push_back({numberOr<Nanos>(event.padBefore, 0)});
    else if (!m_log.iterations.empty())
        m_log.iterations.back().length = numberOr<Nanos>(event.wallTime, 0);
}

void ChromeInterpreter::addTimed(const ChromeEvent& event, Nanos time) {
    m_latest = std::max(m_latest, time);
    const char phase = event.phase.empty() ? (event.dur.empty() ? '?' : 'X') : event.phase.front();
    switch (phase) {
    case 'X':
        addComplete(event, time);
        break;
    case 'B':
    case 'b':
    case 'S':
        m_begun[{threadOf(event, false), std::string(phase == 'B' ? "" : event.id)}].push_back(
            {time, time, labelOf(event, false), noteOf(event)});
        break;
    case 'E':
    case 'e':
    case 'F':
        addEnd(event, time);
        break;
    case 's':
    case 'f':
        // Launches are joined by their correlation ids, which are there even where these events were left out.
        if (event.category != "ac2g" && event.category != "async_cpu_to_gpu" && event.name != "launch") {
            const auto hashed = static_cast<std::int64_t>(std::hash<std::string_view>()(event.id));
            (phase == 's' ? m_log.flowStarts : m_log.flowEnds)
                .push_back({numberOr(event.id, hashed), time, threadOf(event, false), labelOf(event, false)});
        }
        break;
    case 'C':
        addCounters(event, time);
        break;
    case 'i':
    case 'I':
    case 'n':
    case 'R':
        if (event.name == "[memory]") {
            const std::string device = event.deviceType == "0" ? "cpu" : "gpu:" + std::string(event.deviceId);
            m_log.addMemory(event.place.empty() ? device : event.place, time, numberOr(event.allocated, kUnknownBytes),
                            numberOr(event.peak, kUnknownBytes));
        } else if (event.pid != "Traces" && event.name != "Record Window End") {
            const std::uint32_t label = m_log.labelOf(unescaped(event.name), kInstantCategory, false);
            m_log.threads[threadOf(event, false)].events.push_back({time, time, label});
        }
        break;
    case 't':
        break;
    default:
        ++m_log.counts.skipped["event of a kind that is not shown"];
    }
}

/// Paddle's `ts` is cut to whole microseconds. Its `start_time` is finer, but counts from the trace's start and is a
/// float, so it is used only while it agrees with `ts`.
Nanos ChromeInterpreter::refinedStart(const ChromeEvent& event, Nanos time) {
    const auto fine = event.fineStart.ends_with(" us")
                          ? parseScaled(event.fineStart.substr(0, event.fineStart.size() - 3), 3)
                          : std::nullopt;
    if (!fine)
        return time;
    if (!m_fineBase)
        m_fineBase = time - *fine;
    return std::abs(*m_fineBase + *fine - time) <= 1000 ? *m_fineBase + *fine : time;
}

void ChromeInterpreter::addComplete(const ChromeEvent& event, Nanos time) {
    // Kineto wraps the whole file in one such span.
    if (event.category == "Trace")
        return;
    const auto length = parseScaled(event.dur, 3);
    if (!length)
        ++m_log.counts.repaired["span without a length"];
    const Nanos start = refinedStart(event, time);
    const bool onDevice = numberOr<std::int64_t>(event.stream, -1) >= 0 && event.category != "cuda_runtime";
    const std::uint32_t thread = threadOf(event, onDevice);
    const std::uint32_t label = labelOf(event, onDevice);
    m_log.addSpan(thread, {start, start + length.value_or(0), label, noteOf(event)});
    m_latest = std::max(m_latest, start + length.value_or(0));
    if (const auto id = numberOr<std::int64_t>(event.correlation, -1); id >= 0)
        (onDevice ? m_log.launched : m_log.launches).push_back({id, start, thread, label});
}

void ChromeInterpreter::addEnd(const ChromeEvent& event, Nanos time) {
    const std::uint32_t thread = threadOf(event, false);
    const auto begun = m_begun.find({thread, std::string(event.phase == "E" ? "" : event.id)});
    if (begun == m_begun.end()) {
        ++m_log.counts.skipped["end without a beginning"];
        return;
    }
    RawEvent span = begun->second.back();
    begun->second.pop_back();
    if (begun->second.empty())
        m_begun.erase(begun);
    span.end = time;
    span.note = noteOf(event, span.note);
    m_log.addSpan(thread, span);
}

void ChromeInterpreter::addCounters(const ChromeEvent& event, Nanos time) {
    const std::string text(event.args);
    JsonCursor cursor(text.data(), text.data() + text.size());
    for (std::string_view key; cursor.nextKey(key);) {
        const std::string name =
            unescaped(event.name) + (key == event.name || key == "value" ? "" : " " + unescaped(key));
        if (const auto value = parseReal(cursor.value()))
            m_log.addSample(event.pid, name, lowerCase(name).find("bytes") != std::string::npos, time, *value);
    }
}

void ChromeInterpreter::finish() {
    for (auto& [key, spans] : m_begun) {
        for (RawEvent& span : spans) {
            ++m_log.counts.repaired["span that never ends"];
            span.end = m_log.iterations.empty() ? m_latest : span.start;
            m_log.addSpan(key.first, span);
        }
    }
}

std::uint32_t ChromeInterpreter::threadOf(const ChromeEvent& event, bool onDevice) {
    return m_log.threadOf(event.pid, onDevice ? event.stream : withoutLanguage(event.tid), onDevice);
}

std::uint32_t ChromeInterpreter::labelOf(const ChromeEvent& event, bool onDevice) {
    const std::string_view name = m_log.startSlack > 0 ? withoutLength(event.name) : event.name;
    return name.find('\\') == std::string_view::npos ? m_log.labelOf(name, event.category, onDevice)
                                                     : m_log.labelOf(unescaped(name), event.category, onDevice);
}

std::uint32_t ChromeInterpreter::noteOf(const ChromeEvent& event, std::uint32_t earlier) {
    if (event.step.empty() && event.microBatch.empty() && event.stage.empty() && event.collective.empty() &&
        event.relativeTs.empty())
        return earlier;
    const std::uint32_t id = earlier == kNoDetail ? m_log.addNote({}) : earlier;
    EventNote& note = m_log.notes[id];
    note.step =
        event.relativeTs.empty() ? numberOr(event.step, note.step) : static_cast<int>(m_log.iterations.size()) - 1;
    note.microBatch = numberOr(event.microBatch, note.microBatch);
    note.chunk = numberOr(event.chunk, note.chunk);
    note.stage = numberOr(event.stage, note.stage);
    if (event.collective.empty())
        return id;
    note.kind = commKindIn(event.collective);
    const auto elements = numberOr<std::int64_t>(event.elements, -1);
    if (const int size = torchElementSize(event.dtype); size > 0 && elements >= 0 && elements < INT64_MAX / size)
        note.bytes = elements * size;
    if (!event.groupName.empty() || !event.groupRanks.empty()) {
        note.group = m_log.groupOf(event.groupName.empty() ? event.groupRanks : event.groupName);
        if (m_log.groups[note.group].ranks.empty())
            m_log.groups[note.group].ranks = ranksIn(event.groupRanks);
    }
    return id;
}

} // namespace shardscope
