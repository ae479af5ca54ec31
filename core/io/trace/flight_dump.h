#pragma once

// What PyTorch's NCCL flight recorder writes for one rank: its latest calls, and the state of its groups.

#include "base/communication.h"
#include "base/finding.h"
#include "io/trace/source.h"
#include "recording/recording.h"

#include <map>

namespace shardscope {

/// No rank in a dump, a log or an execution trace is taken to be higher.
inline constexpr Rank kHighestRecordedRank = (1 << 20) - 1;

struct FlightEntry {
    std::string group;
    /// The group's number on this rank alone.
    std::string localId;
    /// Counts the group's collectives from 1, alike on all members.
    std::int64_t sequence = 0;
    /// Without "nccl:", and without the ends of a send.
    std::string name;
    CommKind kind = CommKind::AllReduce;
    /// The other end of a send or a recv, by its position in the group.
    std::int64_t peer = -1;
    DType dtype = DType::Unknown;
    /// The elements put in, or -1.
    std::int64_t count = -1;
    /// Members may put in different numbers of elements.
    bool uneven = false;
    /// Since 1970. The last two are 0 unless timing was on.
    Nanos created = 0;
    Nanos started = 0;
    Nanos completed = 0;
    bool done = false;
    /// The innermost frame outside PyTorch, if stacks were dumped.
    Location source;
};

struct FlightGroup {
    std::string description;
    /// Empty for a group of all ranks.
    std::vector<Rank> ranks;
};

struct FlightDump {
    Rank rank = 0;
    std::map<std::string, FlightGroup> groups;
    /// By local id.
    std::map<std::string, std::int64_t> lastCompleted;
    /// In the order in which the host enqueued them.
    std::vector<FlightEntry> entries;
    std::int64_t skipped = 0;
    std::optional<std::int64_t> cutAt;
};

/// JSON or pickle. The rank is only in the file's name, so the caller sets it.
Result<FlightDump> readFlightDump(const TraceFile& file);

/// What PyTorch calls a collective ("_all_gather_base", "allreduce_coalesced") and a type ("BFloat16", "long int").
std::optional<CommKind> torchCommKind(std::string_view name);
DType torchDType(std::string_view name);

struct FlightRecording {
    Recording recording;
    /// By stall: its group and its number there, in the dump's own terms, and the line that made the call.
    std::vector<std::pair<std::string, Location>> stallOrigins;
    /// Ranks that still have several collectives pending which their peers have finished.
    std::vector<Rank> behind;
    bool timed = false;
};

/// Matches the calls of dumps of different ranks, and finds those that cannot begin. Culprits are not yet marked.
FlightRecording recordFlight(const std::vector<FlightDump>& dumps);

} // namespace shardscope
