#pragma once

// From files of timed events to one Recording: ranks on one clock, with their collectives matched.

#include "io/trace/event_log.h"
#include "io/trace/formats.h"

namespace shardscope {

struct KnownTraceFile {
    TraceFile file;
    const TraceFormat* format = nullptr;
};

struct ImportedFile {
    TraceFile file;
    /// "Chrome JSON (Kineto)".
    std::string format;
    std::vector<Rank> ranks;
    /// Whether the file says which rank it is.
    bool statesRank = false;
    EventCounts counts;
    /// Why nothing of it is shown, or "".
    std::string leftOut;
    /// It is another export of a file that is shown.
    bool isCopy = false;
    Nanos timeBase = 0;
};

struct RankClock {
    enum class Basis : std::uint8_t { AsRecorded, Fitted, StartsAligned, Chosen };

    /// What was added to the rank's own times.
    Nanos offset = 0;
    Basis basis = Basis::AsRecorded;
    /// The median by which its collectives end before the same ones of the ranks before it, if any were matched.
    std::optional<Nanos> fitted;
    /// The median distance between those ends that remains with `offset`.
    std::optional<Nanos> residual;
    std::int64_t samples = 0;
};
std::string_view nameOf(RankClock::Basis basis);

/// What the files say beyond the Recording.
struct TraceFacts {
    std::vector<ImportedFile> files;
    /// By process.
    std::vector<RankClock> clocks;
    /// Moment 0 on the first rank's own clock.
    Nanos origin = 0;
    /// The files' number of the step whose `Phase::step` is 0. It is 1, so that people see the files' own numbers,
    /// unless the files have a step 0.
    int firstStep = 1;
    std::optional<int> worldSize;
    std::string backend;
    /// Those that the first file lists.
    std::int64_t groupCount = 0;
    /// How ranks were given to files that state none, as a sentence; else "".
    std::string rankRule;
    /// Spans of collectives for which no other member was found.
    std::int64_t unmatched = 0;
    /// Only the start of the files was read.
    bool preview = false;
};

struct TraceImport {
    Recording recording;
    TraceFacts facts;
};

struct ImportOptions {
    std::map<Rank, Nanos> clockOffsets;
    Bytes previewBytes = 0;
};

/// A process's number is its rank. Ranks of the job that left no file are there too, as `ProcessEnd::NoData`.
Result<TraceImport> importTraces(std::span<const KnownTraceFile> files, const ImportOptions& options,
                                 Progress& progress);

} // namespace shardscope
