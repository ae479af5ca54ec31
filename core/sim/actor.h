#pragma once

#include "base/finding.h"
#include "recording/recording.h"
#include "sim/job.h"

namespace shardscope {

class ActiveFaults;
class ValueVault;

/// A member's request to take part in a collective, or in one end of a send.
struct CallRequest {
    /// For a send or a recv, the group [sender, receiver].
    GroupId group = 0;
    /// The member's index in the group.
    int position = 0;
    Attempt attempt;
    Moment arrival = 0;
    /// What it puts in; null for a recv.
    std::shared_ptr<const Tensor> input;
    /// The axis that an all_gather joins or a reduce_scatter cuts.
    int axis = 0;
    /// False if the member only needs to know when the call ends.
    bool wantsOutput = true;
    /// The actor's own number for it, which comes back in the Completion.
    std::uint32_t ticket = 0;
};

struct Completion {
    std::uint32_t ticket = 0;
    CallId call = 0;
    /// The member's arrival, or the end of the group's previous call if that is later.
    Moment start = 0;
    /// `kNever` for a call that stalled.
    Moment end = 0;
    std::shared_ptr<const Tensor> output;
};

/// What actors say to each other. The engine never looks inside.
struct Payload {
    virtual ~Payload() = default;
};

struct Message {
    LaneId from = -1;
    /// A lane of the actor that gets it.
    LaneId to = -1;
    Bytes bytes = 0;
    SiteId site = 0;
    std::shared_ptr<const Payload> payload;
};

struct Start {};
struct Timer {
    std::uint64_t token = 0;
};

struct Wakeup {
    Moment time = 0;
    std::variant<Start, Timer, Message, Completion> cause;
};

/// All that an actor may do to the world.
class Context {
public:
    virtual ~Context() = default;

    virtual ProcessId self() const = 0;
    virtual bool stopRequested() const = 0;

    /// The same members in the same order are the same group, whoever asks.
    virtual GroupId collectiveGroup(const Members& members) = 0;
    virtual GroupId channel(Rank sender, Rank receiver) = 0;
    /// A group's calls match in the order in which each member joins them. The actor is woken when this one ends.
    virtual void join(CallRequest request) = 0;
    /// Sends at `time`. An actor's messages leave one after another, so a large one delays those behind it.
    virtual void post(Message message, const Link& link, Moment time) = 0;
    virtual void setTimer(Moment time, std::uint64_t token) = 0;

    /// The actor writes its own Process, and the rows of its own lanes.
    virtual Recording& recording() = 0;
    virtual LaneId addLane(LaneKind kind, std::string name) = 0;
    virtual void report(Finding finding) = 0;
    /// The virtual file store.
    virtual std::map<std::string, std::string>& files() = 0;

    /// How long the actor's own work takes from `start`, where a healthy process would need `duration`.
    virtual Nanos stretch(Moment start, Nanos duration) = 0;
    /// When the actor is killed, or `kNever`. The engine discards its rows, calls and messages after that; an actor
    /// that keeps results of its own should stop once its clock is past it.
    virtual Moment killedAt() const = 0;
    virtual ActiveFaults& faults() = 0;
    /// For `History::keepIn`. Null if the job has no budget for values.
    virtual std::shared_ptr<ValueVault> vault() = 0;
};

enum class Yield : std::uint8_t {
    /// It cannot finish without another wakeup. If none comes, the job hangs.
    Wait,
    /// It would serve another message, but needs none.
    Idle,
    Done,
    Undecided,
    Failed,
};

/// A process, as a state machine that can be copied.
///
/// An actor has its own clock, and runs ahead until it needs something from another. Messages and timers come in time
/// order. The end of a call comes as soon as it is known, which may be ahead of them.
class Actor {
public:
    virtual ~Actor() = default;

    virtual Yield resume(Context& context, const Wakeup& wakeup) = 0;
    /// Nothing more will happen. `stalled` has the actor's calls that are first in their group and never began; the
    /// rows of its waits should reach `end`.
    virtual void halt(Context&, std::span<const Completion> /*stalled*/, Moment /*end*/) {}
    /// Loses its state at `down`, and goes on from its last save at `up`; its messages wait until then. False for an
    /// actor that cannot.
    virtual bool restart(Context&, Moment /*down*/, Moment /*up*/) { return false; }
    virtual std::unique_ptr<Actor> clone() const = 0;
};

} // namespace shardscope
