#pragma once

#include "base/communication.h"
#include "ir/program.h"
#include "recording/value_source.h"

namespace shardscope {

using LaneId = std::int32_t;
using CallId = std::uint32_t;
using GroupId = std::uint32_t;

enum class SpanKind : std::uint8_t {
    Compute,
    /// One member's part in a Call, from its arrival to the end. It waits until the call's `transferStart`.
    Communication,
    /// The lane is blocked on something that another lane does: a Call, if it has one.
    Wait,
    /// A copy or an allocation.
    Memory,
    /// Table traffic.
    Sparse,
    /// A range that only names what is inside it, or host-side work in a trace.
    Annotation,
    /// Many compute ops in one row; see OpRun. Queries never give this kind: they open the row.
    Run,
};

/// What a row is. Rows of many ranks and steps share one site, so its strings are stored once.
struct Site {
    /// The op's type, or a trace event's name.
    std::string name;
    /// What tells it from others of its name: an op's main variable, or a trace event's category.
    std::string label;
    SpanKind kind = SpanKind::Compute;
    OpRole role = OpRole::Other;
    /// An index into `Recording::programs`, or -1, and the op there.
    std::int32_t program = -1;
    OpRef op;
};

/// A straight run of compute ops that alike ranks share. A row that points to it stretches it to its own length.
struct OpRun {
    std::vector<SiteId> sites;
    /// From the start of the run.
    std::vector<Nanos> ends;
};

/// One collective, or one send with its recv, across its members.
struct Call {
    /// A send with its recv is a Send, in the group [sender, receiver].
    CommKind kind = CommKind::AllReduce;
    GroupId group = 0;
    /// Counts the group's calls from 0.
    std::uint32_t sequence = 0;
    /// The member that came last, or -1 if one never came.
    ProcessId lastArrival = -1;
    /// The root or the sender, else -1.
    ProcessId root = -1;
    /// What one member puts in.
    Bytes bytes = kUnknownBytes;
    /// Both are `kNever` for a call that never began.
    Moment transferStart = kNever;
    Moment end = kNever;
};

/// What one member asked of a call that never began.
struct Attempt {
    ProcessId process = -1;
    CommKind kind = CommKind::AllReduce;
    ReduceOp reduce = ReduceOp::Sum;
    /// The root, or the other end of a send or recv; else -1.
    ProcessId root = -1;
    DType dtype = DType::Unknown;
    /// Elements, or -1 if unknown or if any number will do.
    std::int64_t count = -1;
    SiteId site = 0;
};

/// A call that never began, because a member never came or because those who came disagree.
struct Stall {
    CallId call = 0;
    std::vector<Attempt> attempts;
};

/// A message between two lanes that is not part of a Call.
struct Flow {
    LaneId from = -1;
    LaneId to = -1;
    Moment sent = 0;
    Moment arrived = 0;
    Bytes bytes = kUnknownBytes;
    SiteId site = 0;
    std::uint32_t detail = kNoDetail;
};

enum class LaneKind : std::uint8_t { Compute, Communication, Host };

/// A stream or a thread. A simulation has one track in each; a trace has one for each depth of nesting.
struct Lane {
    ProcessId process = -1;
    LaneKind kind = LaneKind::Compute;
    std::string name;
    std::vector<Track> tracks = std::vector<Track>(1);
};

/// A step function: each value holds from its time until the next.
struct Counter {
    std::string name;
    bool isBytes = true;
    std::vector<Moment> times;
    std::vector<double> values;
};

struct Phase {
    enum class Kind : std::uint8_t { Startup, Step, Forward, Backward, Update };

    Moment start = 0;
    Moment end = 0;
    /// From 0, or -1 in the startup. People see it counted from 1.
    std::int32_t step = -1;
    std::int16_t microBatch = -1;
    Kind kind = Kind::Step;
};

enum class ProcessEnd : std::uint8_t { Finished, Waiting, Failed, Undecided, NoData };

struct Process {
    /// "rank 3", "server 0".
    std::string name;
    /// -1 for a process that is not a rank.
    Rank rank = -1;
    /// -1 if unknown.
    int host = -1;
    int stage = -1;
    /// Its main program in `Recording::programs`, or -1.
    std::int32_t program = -1;
    /// The main compute lane first.
    std::vector<LaneId> lanes;
    /// Device memory first, if it was tracked.
    std::vector<Counter> counters;
    Bytes memoryLimit = kUnknownBytes;
    /// The startup and the steps, in order; and, under a schedule, the parts of the steps, in order.
    std::vector<Phase> steps;
    std::vector<Phase> parts;
    ProcessEnd end = ProcessEnd::Finished;
    /// When it finished, failed or began its last wait.
    Moment endedAt = 0;
    /// At the root of a hang, a mismatch or a failure.
    bool culprit = false;
};

/// All that happened, on one clock. A simulation and an imported trace fill the same store, and after that it is
/// immutable. recording/queries.h reads it.
struct Recording {
    /// False for a simulation, whose times are predictions.
    bool measured = false;
    /// It starts at 0. After a hang `end` lies beyond the last event, and the rows of the waits reach it.
    Moment end = 0;
    std::vector<Process> processes;
    std::vector<Lane> lanes;
    std::vector<Site> sites;
    std::vector<OpRun> runs;
    std::vector<Call> calls;
    std::vector<Stall> stalls;
    /// Members in the group's own order.
    std::vector<std::vector<ProcessId>> groups;
    /// By time sent.
    std::vector<Flow> flows;
    std::vector<ProgramPtr> programs;
    /// Null for a trace.
    std::shared_ptr<const ValueSource> values;
};

} // namespace shardscope
