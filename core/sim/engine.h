#pragma once

#include "base/progress.h"
#include "cluster/link_ledger.h"
#include "sim/active_faults.h"
#include "sim/actor.h"

#include <absl/container/flat_hash_map.h>

#include <map>
#include <queue>

namespace shardscope {

/// A deterministic discrete-event simulator. It knows actors, calls, messages and timers, and nothing of programs.
class Engine final : private Context {
public:
    /// `recording` may already hold the sites and programs that the actors will name.
    Engine(const Job& job, Recording& recording, Progress& progress);
    /// With no interventions and no budget for values.
    Engine(const Cluster& cluster, Recording& recording, Progress& progress);

    /// The actor becomes the next process.
    void add(std::unique_ptr<Actor> actor);
    /// Runs until nothing more can happen, and closes the recording. False if it was cancelled.
    bool run();

    Actor& actor(ProcessId process) { return *m_actors[process]; }
    std::vector<Finding>& findings() { return m_findings; }
    std::map<std::string, std::string>& files() override { return m_files; }
    std::shared_ptr<ValueVault> vault() override { return m_vault; }

private:
    /// A call that some members have joined.
    struct Gathering {
        /// By position; `attempt.process` is -1 for a member that has not come.
        std::vector<CallRequest> requests;
        std::size_t joined = 0;
    };
    struct GroupState {
        bool isChannel = false;
        std::uint32_t completed = 0;
        Moment lastEnd = 0;
        std::vector<std::uint32_t> joinedBy;
        std::vector<Gathering> open;
        /// The last cost that was worked out: most of a group's calls repeat it.
        CommKind costedKind = CommKind::Send;
        Bytes costedBytes = -2;
        CallPrice cost;
    };
    struct Delivery {
        ProcessId process;
        Wakeup wakeup;
    };

    /// What one process sends to another, under interventions.
    struct Wire {
        Moment free = 0;
        Moment lastArrival = 0;
    };

    ProcessId self() const override { return m_current; }
    bool stopRequested() const override { return m_progress.stopRequested(); }
    GroupId collectiveGroup(const Members& members) override;
    GroupId channel(Rank sender, Rank receiver) override;
    void join(CallRequest request) override;
    void post(Message message, const Link& link, Moment time) override;
    void setTimer(Moment time, std::uint64_t token) override;
    Recording& recording() override { return m_recording; }
    LaneId addLane(LaneKind kind, std::string name) override;
    void report(Finding finding) override { m_findings.push_back(std::move(finding)); }
    Nanos stretch(Moment start, Nanos duration) override;
    Moment killedAt() const override { return m_faults.any() ? m_faults.killedAt(m_current) : kNever; }
    ActiveFaults& faults() override { return m_faults; }

    GroupId addGroup(std::vector<Rank> members, bool isChannel);
    Call describeCall(GroupId group, const Gathering& gathering) const;
    void begin(GroupId group);
    void complete(GroupId group);
    void wake(const Delivery& delivery);
    void close();

    // What interventions change; in engine_faults.cpp.
    Moment endUnderFaults(const Call& call);
    Moment arrivalUnderFaults(const Message& message, Moment sent, Nanos onWire, Nanos latency);
    void restartIfDue(Moment now);
    bool holdsBack(const Delivery& delivery);
    std::vector<bool> findTheDead();
    void reportInterventions(const std::vector<bool>& dead);

    const Cluster& m_cluster;
    Recording& m_recording;
    Progress& m_progress;
    std::vector<std::unique_ptr<Actor>> m_actors;
    std::vector<Yield> m_states;
    /// When each process's outgoing link is next free.
    std::vector<Moment> m_linkFree;
    ProcessId m_current = -1;

    /// Each process's calls that have ended, and the processes that have some. These go first, in any order.
    std::vector<std::vector<Completion>> m_inboxes;
    std::vector<ProcessId> m_ready;
    /// The groups whose next call has all its members and shares links, by its start. They are booked in that order
    /// once nobody can go on, so that no call gives way to a later one. Ties go by bytes, so that alike groups fare
    /// alike.
    using Contender = std::tuple<Moment, Bytes, GroupId>;
    std::priority_queue<Contender, std::vector<Contender>, std::greater<>> m_contenders;
    /// By time, and then by order of making.
    std::multimap<Moment, Delivery> m_timed;

    std::vector<GroupState> m_groups;
    LinkLedger m_links;
    std::map<std::vector<Rank>, GroupId> m_groupsByMembers;
    absl::flat_hash_map<Members, GroupId> m_groupsByList;
    absl::flat_hash_map<std::pair<Rank, Rank>, GroupId> m_channels;
    std::vector<Finding> m_findings;
    std::map<std::string, std::string> m_files;

    ActiveFaults m_faults;
    std::shared_ptr<ValueVault> m_vault;
    absl::flat_hash_map<std::pair<ProcessId, ProcessId>, Wire> m_wires;
    /// When each process that has restarted is back.
    absl::flat_hash_map<ProcessId, Moment> m_upAt;
};

} // namespace shardscope
