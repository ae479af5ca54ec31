#pragma once

#include "base/communication.h"
#include "base/result.h"
#include "tensor/value.h"

#include <functional>
#include <optional>

namespace shardscope {

/// One thing that is done to a run. Nothing before its start is changed by it.
struct Intervention {
    enum class Kind : std::uint8_t { Slow, Kill, Restart, CapMemory, SlowLink, CutLink, Drop, Edit };
    enum class Change : std::uint8_t { Set, Scale, Add };

    Kind kind = Kind::Slow;
    /// A process by name, such as "rank 3" or "server 0", or all those of a "host 1".
    std::string who;
    /// The other end of a link or a message; "" for any.
    std::string peer;

    /// It starts at this moment, or else when `who` begins this step, counted from 0. A process that has no steps, such
    /// as a server, goes by those of the first process.
    Moment at = 0;
    std::optional<int> step;
    /// How long a slowness or a cut lasts, or a restarted server is down. A slowness or a cut with none has no end.
    std::optional<Nanos> length;

    /// Slow and SlowLink: how many times as long things take.
    double factor = 1;
    /// CapMemory.
    Bytes bytes = 0;
    /// Drop: the name of the messages or calls, "" for any; and how many in a row.
    std::string message;
    int count = 1;

    /// Edit: a variable, or a table with one of its keys; and one element of it, or else all.
    std::string variable;
    std::optional<std::uint64_t> key;
    std::optional<std::int64_t> element;
    Change change = Change::Set;
    double operand = 0;

    Location where;

    /// What an Edit makes of the element at `index`.
    double edited(std::int64_t index, double old) const;
    bool isOnLink() const { return kind == Kind::SlowLink || kind == Kind::CutLink || kind == Kind::Drop; }
};

/// "rank 3 computes 4 times slower from 1.2 ms on".
std::string describe(const Intervention& intervention);

/// One of the ways in which a correct library and device may run the same programs.
struct Ordering {
    /// A send holds its stream until it is received, or else hands its data to a buffer and goes on.
    enum class Sends : std::uint8_t { Held, Buffered };
    /// A device runs the collectives of its streams side by side, or else one at a time.
    enum class Streams : std::uint8_t { Concurrent, Serial };

    Sends sends = Sends::Held;
    Streams streams = Streams::Concurrent;
    /// Other than 0, it draws the delay of each message, and which waiting collective a serial device takes next.
    std::uint64_t seed = 0;

    bool operator==(const Ordering&) const = default;
};

/// "buffered sends, one collective at a time".
std::string describe(const Ordering& ordering);

/// A call as a rank issues it, or a wait of the rank for one of its side streams.
struct IssuedCall {
    Rank rank = 0;
    /// Nothing for a wait.
    std::optional<CommKind> kind;
    ReduceOp reduce = ReduceOp::Sum;
    /// For a send or a recv, the sender and the receiver.
    std::vector<Rank> members;
    /// The root, or the other end; else -1.
    Rank peer = -1;
    DType dtype = DType::Unknown;
    std::int64_t count = -1;
    /// The rank's own number for the side stream; nothing for the compute stream.
    std::optional<int> stream;
    std::uint32_t site = 0;
};

struct Interventions {
    std::vector<Intervention> faults;
    Ordering ordering;
    /// Whole values, with or without a first axis for the step, for the outputs that an op leaves unknown.
    NamedTensors supplied;
    /// If set, it hears of each rank's calls in the rank's own order.
    std::function<void(IssuedCall)> listener;
};

} // namespace shardscope
