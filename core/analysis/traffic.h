#pragma once

// What a job's programs communicate, read from the programs alone.

#include "base/communication.h"
#include "sim/job.h"

namespace shardscope {

/// One communication op of one rank's main program.
struct PlannedCall {
    OpRef op;
    CommKind kind = CommKind::AllReduce;
    /// Null for a ring that the rank does not list, which has all ranks.
    Members group;
    /// The other end of a send or recv, or the root of a broadcast or reduce: a rank. Else -1.
    Rank peer = -1;
    /// What the rank puts in; for a recv, what it gets.
    std::optional<Shape> shape;
    Bytes bytes = kUnknownBytes;
    /// What leaves and reaches this rank in one call, if collectives run as rings.
    Bytes sent = kUnknownBytes;
    Bytes received = kUnknownBytes;
    /// The micro-batches for a forward or backward op under a pipeline, else 1. A loop counts as one turn.
    int timesPerStep = 1;
    /// The tensor that it serves, by the name that it had before any move.
    std::string tensor;
};

/// In program order, with a nested block's calls once in its owner's place.
std::vector<PlannedCall> plannedCalls(const Job& job, Rank rank);

/// Why the op communicates: the reason that a pass gave, else what its name scope or role tells.
std::string causeOf(const Op& op);

enum class TrafficKey : std::uint8_t { Tensor, Op, Rank };

/// The calls of one step that share a tensor, an op or a rank.
struct TrafficRow {
    std::string key;
    std::vector<CommKind> kinds;
    /// Over all ranks, and so a collective once for each member. A recv counts only in a row for a rank.
    std::int64_t calls = 0;
    /// Unknown if any call's size is.
    Bytes sent = 0;
    Bytes received = 0;
    /// The cause and the user's line of the call that sends most.
    std::string cause;
    Location source;
};

/// Rows for ranks are in rank order; others have the most bytes first. `source` is the program that the ops' origins
/// point into, and may be null.
std::vector<TrafficRow> summariseTraffic(const Job& job, const Program* source, TrafficKey key);

/// What leaves one member of a call into which each puts `bytes`, if collectives run as rings.
Bytes sentInCall(CommKind kind, Bytes bytes, std::int64_t members, bool isRoot);

/// A sum that stays unknown once a term is.
Bytes addBytes(Bytes a, Bytes b);

} // namespace shardscope
