#pragma once

// The steps of importTraces, in order.

#include "io/trace/import.h"

namespace shardscope::trace {

/// The threads of one log that belong to one rank.
struct Worker {
    std::size_t log = 0;
    std::vector<std::uint32_t> threads;
    /// -1 until it is known.
    Rank rank = -1;
    /// Its place in a pipeline, where the file says.
    int stage = -1;
    int replica = 0;
    int tensorRank = 0;
};

/// Most files are one rank. Some hold a whole job, and tell its ranks apart by the names of processes and threads.
/// It also marks the threads that stand for a device.
std::vector<Worker> workersOf(EventLog& log, std::size_t index);

/// Puts the iterations of Megatron's per-rank files on one clock: each begins after the longest pause of any rank, and
/// lasts as long as it does on the slowest.
void placeIterations(std::span<EventLog> logs);

/// One rank's part in a collective or a transfer.
struct CommSpan {
    ProcessId process = -1;
    LaneId lane = -1;
    int depth = 0;
    std::size_t row = 0;
    Nanos start = 0;
    Nanos end = 0;
    CommKind kind = CommKind::AllReduce;
    Bytes bytes = kUnknownBytes;
};

/// The spans that can be parts of the same calls.
struct Channel {
    /// In the order of their starts.
    std::map<ProcessId, std::vector<CommSpan>> spans;
    /// The file names the group, so all who appear here take part in every call.
    bool certain = false;
    /// The group's members, where the file lists them.
    std::vector<Rank> members;
};

/// The recording while each rank's times are still its own.
struct Draft {
    Recording recording;
    std::map<std::string, Channel> channels;
    int firstStep = 1;
};

/// Consumes the logs' events.
Result<Draft> layOut(std::span<EventLog> logs, std::span<const Worker> workers, int rankCount, Progress& progress);

/// `clockOf` gives each process a number; processes that share one share a clock.
std::vector<RankClock> fitClocks(const Draft& draft, std::span<const int> clockOf, const std::map<Rank, Nanos>& chosen);

/// Moves the ranks on to one clock that starts at 0, and gives that moment's time on the first rank's.
Nanos moveToOneClock(Recording& recording, std::span<const RankClock> clocks);

/// Fills the calls and groups of a draft that has been moved to one clock. It gives the number of spans left alone.
std::int64_t matchCalls(Draft& draft, std::span<const RankClock> clocks);

} // namespace shardscope::trace
