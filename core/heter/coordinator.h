#pragma once

#include "heter/world.h"

#include <set>

namespace shardscope::heter {

/// Queries for the clients' reports, answers each with a strategy, sleeps, and queries again.
///
/// Paddle's query holds the lock that reports need, counts every client for ever, and answers stale reports too; and
/// its first strategies go to nobody. A corrected job has none of these.
class CoordinatorActor final : public Actor {
public:
    explicit CoordinatorActor(const World& world) : m_world(&world) {}

    Yield resume(Context& context, const Wakeup& wakeup) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<CoordinatorActor>(*this); }

    const std::vector<Query>& queries() const { return m_queries; }

private:
    /// While no report waits for an answer it is dormant: the queries that would only time out are left out.
    enum class State : std::uint8_t { Dormant, Querying, Sleeping };

    const CoordinatorSettings& settings() const { return *m_world->settings().coordinator; }
    bool corrected() const { return m_world->setup.request.corrected; }
    bool hasEnough() const;
    void rouse();
    void accept(const Note& report);
    void beginQuery();
    void endQuery(bool timedOut);
    std::map<int, Strategy> select(const std::vector<int>& clients) const;
    void tell(Note::Kind kind, int client, Strategy strategy = Strategy::Join);
    void wakeAt(Moment time);
    void addRow(SiteId site);

    const World* m_world;
    /// Valid only while it is being resumed.
    Context* m_context = nullptr;
    Moment m_now = 0;
    LaneId m_lane = -1;
    State m_state = State::Dormant;
    /// When the present query or sleep began.
    Moment m_since = 0;
    std::uint64_t m_token = 0;
    /// By client: the round of its latest report.
    std::map<int, int> m_stored;
    /// Reports since the last query, those that it holds up, and the clients that wait for an answer.
    std::vector<int> m_counted;
    std::vector<Note> m_held;
    std::set<int> m_owed;
    /// Told to finish, or silent through a whole query.
    std::set<int> m_gone;
    bool m_hasSent = false;
    std::vector<Query> m_queries;
};

/// What the rounds cost, and the defects of Paddle's coordinator that they met.
std::vector<Finding> coordinatorFindings(const Flows& flows, const CoordinatorSettings& settings,
                                         ProcessId coordinator);

} // namespace shardscope::heter
