#pragma once

#include "sim/interventions.h"
#include "sim/program_script.h"

namespace shardscope {

/// A rank in time: a compute stream that follows a script, and a side stream for each ring or peer that the script
/// calls without waiting.
class RankActor final : public Actor {
public:
    /// Where a rank stopped short, or first held more memory than its device has.
    struct Incident {
        SiteId site = 0;
        Moment moment = 0;
        int step = -1;
    };

    RankActor(const RunSetting& setting, std::int32_t program, std::unique_ptr<Script> script);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    void halt(Context& context, std::span<const Completion> stalled, Moment end) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<RankActor>(*this); }

    Script& script() { return *m_script.owned; }
    /// Null if it did not stop short.
    const Fault* fault() const { return m_fault.get(); }
    const Incident& faultPlace() const { return m_faultPlace; }
    Bytes peakMemory() const { return m_peakMemory; }
    const std::optional<Incident>& outOfMemory() const { return m_outOfMemory; }
    int finishedSteps() const { return m_finishedSteps; }

private:
    struct OwnedScript {
        explicit OwnedScript(std::unique_ptr<Script> script) : owned(std::move(script)) {}
        OwnedScript(const OwnedScript& other) : owned(other.owned->clone()) {}

        std::unique_ptr<Script> owned;
    };
    /// Where calls that name the same ring and peer go, for this rank.
    struct Route {
        const CommOp* comm = nullptr;
        /// Nothing if the other end is outside the job.
        std::optional<GroupId> group;
        int position = 0;
        Rank peer = -1;
    };
    struct SideStream {
        /// A ring, or for a schedule's sends, -1 - the receiver.
        int key = 0;
        LaneId lane = -1;
        /// Unfinished calls in order. The first `joined` are with the engine.
        std::vector<CallRequest> calls;
        std::size_t joined = 0;
        std::optional<Completion> last;
        /// Its sends have left their data in a buffer, so the rank waits for them only before it exits.
        bool buffered = false;
    };
    struct Block {
        Action::Kind kind = Action::Kind::Call;
        SiteId site = 0;
        std::uint32_t ticket = 0;
        const CommOp* comm = nullptr;
        GroupId group = 0;
    };

    void start(Context& context);
    void finishCall(Context& context, const Completion& completion);
    std::optional<Yield> perform(Context& context, const Action& action);
    Nanos issue(Context& context, const Action& action, Nanos onDevice);
    Result<Route> findRoute(Context& context, const CommOp& comm);
    Result<Route> makeRoute(Context& context, const CommOp& comm) const;
    std::optional<Yield> call(Context& context, const Action& action);
    void tellListener(Context& context, const CallRequest& request, std::optional<int> stream) const;
    void tellListenerOfWait(const Block& wait) const;
    bool takesTurns(const CallRequest& request) const;
    void launchNextCollective(Context& context);
    bool holdsUp(const SideStream& stream, const Block& wait) const;
    void joinReadyCalls(Context& context, SideStream& stream);
    const SideStream* awaitedStream() const;
    bool awaitEnded(Context& context);
    void markPhase(Process& process, const Action& action);
    void noteMemory(Process& process, const Action& action);
    Yield stop(Context& context, SiteId site, std::shared_ptr<const Fault> fault);
    void addRow(Context& context, LaneId lane, Moment start, Moment end, SiteId site, std::uint32_t detail) const;

    const RunSetting* m_setting;
    std::int32_t m_program;
    OwnedScript m_script;
    Rank m_rank = 0;
    double m_speed = 1;
    LaneId m_lane = -1;
    Moment m_now = 0;
    /// What the host takes to issue an op, and when it has issued all so far.
    Nanos m_dispatch = 0;
    bool m_skewed = false;
    Moment m_issued = 0;
    int m_step = -1;
    int m_finishedSteps = 0;
    bool m_inStep = false;
    bool m_inPart = false;

    std::vector<Route> m_routes;
    std::vector<SideStream> m_streams;
    /// This step's calls on side streams that have ended, by ticket.
    std::map<std::uint32_t, Completion> m_ended;
    /// The Call or Await that the compute stream is in.
    std::optional<Block> m_blockedIn;
    std::optional<Yield> m_over;

    Ordering m_ordering;
    bool m_exiting = false;
    /// On a serial device: the compute stream's collective while it waits its turn, the ticket of the one that has
    /// the device, and when the last one ended.
    std::optional<CallRequest> m_unlaunched;
    std::optional<std::uint32_t> m_launched;
    Moment m_deviceFree = 0;

    std::shared_ptr<const Fault> m_fault;
    Incident m_faultPlace;
    Bytes m_peakMemory = 0;
    /// A call on a side stream takes no time here, so the next sample falls on its own and must not hide it.
    bool m_sampledCall = false;
    std::optional<Incident> m_outOfMemory;
};

} // namespace shardscope
