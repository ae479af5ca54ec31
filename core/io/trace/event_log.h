#pragma once

// What a reader of timed events fills: one file's events, still on the file's own clock and in its own terms.

#include "base/ids.h"
#include "recording/recording.h"

#include <absl/container/flat_hash_map.h>

#include <map>

namespace shardscope {

/// Times are within this of 0 (126 years), so that sums and differences of two cannot overflow.
inline constexpr Nanos kLatestTraceTime = 4'000'000'000'000'000'000;

/// Decimal text times 10^`shift`, rounded. It works on the digits, as a double holds microseconds since 1970 only to
/// a quarter: ("1712195495505583.113", 3) gives exactly 1712195495505583113.
std::optional<Nanos> parseScaled(std::string_view text, int shift);

struct RawEvent {
    Nanos start = 0;
    Nanos end = 0;
    /// Indices into `EventLog::labels` and `EventLog::notes`.
    std::uint32_t label = 0;
    std::uint32_t note = kNoDetail;
};

struct EventLabel {
    std::string name;
    std::string category;
    bool onDevice = false;
};

/// What few events say of themselves. Each number is -1 where it is not said.
struct EventNote {
    std::int32_t step = -1;
    std::int32_t microBatch = -1;
    std::int32_t chunk = -1;
    std::int32_t stage = -1;
    /// Of a collective: an index into `EventLog::groups`, its kind, and what this member put in.
    std::int32_t group = -1;
    std::optional<CommKind> kind;
    Bytes bytes = kUnknownBytes;
};

struct EventGroup {
    std::string name;
    /// Empty if the file does not list them in full.
    std::vector<Rank> ranks;
};

struct EventThread {
    std::string pid;
    std::string tid;
    /// A device's stream rather than a host's thread.
    bool onDevice = false;
    std::vector<RawEvent> events;
};

/// One end of an arrow. The two ends share an id.
struct ArrowEnd {
    std::int64_t id = 0;
    Nanos time = 0;
    std::uint32_t thread = 0;
    std::uint32_t label = 0;
};

/// Megatron's per-rank files count time from the start of each iteration.
struct RelativeIteration {
    Nanos padBefore = 0;
    Nanos length = 0;
};

/// A file's totals, and what was wrong with it.
struct EventCounts {
    /// All the records of the file, metadata included.
    std::int64_t events = 0;
    std::int64_t spans = 0;
    std::int64_t memoryEvents = 0;
    Bytes peakAllocated = kUnknownBytes;
    /// By cause, such as "malformed event".
    std::map<std::string, std::int64_t> skipped;
    std::map<std::string, std::int64_t> repaired;
    /// The byte of the first malformed record, or -1.
    std::int64_t firstFault = -1;
    bool truncated = false;
    /// Shardscope wrote it from a simulation.
    bool simulated = false;
};

using EventArguments = std::vector<std::pair<std::string, std::string>>;

/// One span to find again, on its file's own clock.
struct SoughtEvent {
    std::string name;
    Nanos start = 0;
    Nanos length = 0;
    /// Of the nearest event so far: how far off it is, and what it says.
    Nanos miss = kNever;
    EventArguments arguments;
};

class EventLog {
public:
    std::uint32_t threadOf(std::string_view pid, std::string_view tid, bool onDevice);
    std::uint32_t labelOf(std::string_view name, std::string_view category, bool onDevice);
    std::int32_t groupOf(std::string_view name);
    std::uint32_t addNote(const EventNote& note);
    void addSpan(std::uint32_t thread, const RawEvent& event);
    /// Samples may come in any order.
    void addSample(std::string_view pid, std::string_view counter, bool isBytes, Nanos time, double value);
    void addMemory(std::string_view place, Nanos time, Bytes allocated, Bytes peak);

    /// The reader stops after about this many bytes; 0 for no limit.
    Bytes byteLimit = 0;
    bool stoppedAtLimit = false;
    /// With this, the reader of Chrome JSON keeps nothing else.
    std::optional<SoughtEvent> sought;

    /// "Kineto", or "" for plain events.
    std::string dialect;
    std::optional<Rank> rank;
    std::optional<int> worldSize;
    std::string backend;
    std::int64_t listedGroups = 0;
    std::string host;
    Bytes deviceMemory = kUnknownBytes;
    /// To be added to every time.
    Nanos timeBase = 0;
    /// How much too early a start may be, where the format rounds starts down but keeps exact lengths.
    Nanos startSlack = 0;
    EventCounts counts;

    std::vector<EventThread> threads;
    std::vector<EventLabel> labels;
    std::vector<EventNote> notes;
    std::vector<EventGroup> groups;
    /// Each with the pid that it was sampled in, or "".
    std::vector<std::pair<std::string, Counter>> counters;
    /// From a host's call to what it launched on a device, by correlation id.
    std::vector<ArrowEnd> launches, launched;
    std::vector<ArrowEnd> flowStarts, flowEnds;
    std::vector<RelativeIteration> iterations;
    std::map<std::string, std::string, std::less<>> processNames;
    /// By pid and tid.
    absl::flat_hash_map<std::pair<std::string, std::string>, std::string> threadNames;

private:
    using Index = absl::flat_hash_map<std::string, std::uint32_t>;
    /// The key's number, and whether it is new. New keys are numbered in turn.
    std::pair<std::uint32_t, bool> intern(Index& index, std::string_view first, std::string_view second, bool flag);

    Index m_threads, m_labels, m_groups, m_counters;
    std::string m_key;
};

} // namespace shardscope
