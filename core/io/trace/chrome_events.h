#pragma once

// What Chrome's trace events mean, in each profiler's dialect. chrome_json.cpp finds them in the text.

#include "io/trace/event_log.h"
#include "io/trace/json_cursor.h"

namespace shardscope {

/// Views into the text; each is empty if the event lacks it.
struct ChromeEvent {
    std::string_view phase, name, category, pid, tid, ts, dur, id, args;
    // From `args`, or for Megatron from the event itself.
    std::string_view argName, stream, correlation, fineStart, step, microBatch, chunk, stage;
    std::string_view relativeTs, padBefore, wallTime, epoch;
    std::string_view collective, elements, dtype, groupName, groupRanks;
    std::string_view place, deviceType, deviceId, allocated, peak;
    bool empty = true;
};

/// Reads the object at the cursor, which reports any fault.
void parseChromeEvent(JsonCursor& cursor, ChromeEvent& event);

class ChromeInterpreter {
public:
    explicit ChromeInterpreter(EventLog& log) : m_log(log) {}

    void add(const ChromeEvent& event);
    /// A member of the file's own object, other than the events.
    void addProperty(std::string_view key, std::string_view value);
    /// Ends the spans that never did.
    void finish();

private:
    void compareWithSought(const ChromeEvent& event);
    void addMetadata(const ChromeEvent& event);
    void addTimed(const ChromeEvent& event, Nanos time);
    void addComplete(const ChromeEvent& event, Nanos time);
    void addEnd(const ChromeEvent& event, Nanos time);
    void addIteration(const ChromeEvent& event);
    void addCounters(const ChromeEvent& event, Nanos time);
    Nanos refinedStart(const ChromeEvent& event, Nanos time);
    std::uint32_t threadOf(const ChromeEvent& event, bool onDevice);
    std::uint32_t labelOf(const ChromeEvent& event, bool onDevice);
    std::uint32_t noteOf(const ChromeEvent& event, std::uint32_t earlier = kNoDetail);

    EventLog& m_log;
    /// By thread, and for asynchronous pairs by id: the spans that have begun.
    std::map<std::pair<std::uint32_t, std::string>, std::vector<RawEvent>> m_begun;
    std::optional<Nanos> m_fineBase;
    Nanos m_latest = -kLatestTraceTime;
};

} // namespace shardscope
