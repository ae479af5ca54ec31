#pragma once

#include "ops/communication.h"
#include "sim/actor.h"

namespace shardscope {

/// Why a rank stopped short.
struct Fault {
    Yield yield = Yield::Failed;
    std::string code;
    /// What is wrong, as a clause without the op or the rank.
    std::string cause;
    std::string fix;
    std::string variable;
};

/// The next thing that a rank does. It does not depend on time or on which rank asks, so alike ranks can share it.
struct Action {
    enum class Kind : std::uint8_t {
        Compute,
        Call,
        /// Wait for the call with `ticket`; for those of `comm`'s ring if that is set; or for all, if neither is.
        Await,
        BeginPhase,
        EndPhase,
        /// The op at `site` cannot run.
        Fault,
        Finish,
    };
    static constexpr std::uint32_t kNoTicket = UINT32_MAX;

    Kind kind = Kind::Finish;
    SiteId site = 0;
    /// For a Compute of many ops, its index in `Recording::runs`.
    std::uint32_t run = kNoDetail;
    std::uint32_t ticket = kNoTicket;
    Nanos duration = 0;
    /// The most memory that is held during it, or -1 if that has not changed.
    Bytes memory = kUnknownBytes;
    const CommOp* comm = nullptr;
    /// What a call puts in; for a recv, what it expects.
    std::shared_ptr<const Tensor> tensor;
    /// A call that the rank does not wait for.
    bool async = false;
    Phase phase;
    std::shared_ptr<const Fault> fault;
};

/// What a rank does, apart from when it does it.
class Script {
public:
    virtual ~Script() = default;

    /// Called once, before `next`, by a rank that runs it in an engine. A script that is recorded on a tape has none.
    virtual void attach(Context& /*context*/) {}
    /// `now` is when the previous action ended. The result is valid until the next call.
    virtual const Action& next(Moment now) = 0;
    /// Whether `deliver` has any use for a call's output.
    virtual bool wantsOutputs() const = 0;
    virtual void deliver(const Completion& completion) = 0;
    /// How many rows the compute lane will get, if that is known; else 0.
    virtual std::size_t expectedRows() const { return 0; }
    virtual std::unique_ptr<Script> clone() const = 0;
};

} // namespace shardscope
