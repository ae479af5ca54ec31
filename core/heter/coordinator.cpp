#include "heter/coordinator.h"

#include "base/random.h"
#include "base/units.h"

#include <algorithm>

namespace shardscope::heter {

std::string ClientRound::text() const {
    return !strategy ? std::string(dropped ? "dropped" : "no answer")
                     : fmt::format("{}{}", nameOf(*strategy), stale ? " (stale)" : "");
}

Yield CoordinatorActor::resume(Context& context, const Wakeup& wakeup) {
    m_context = &context;
    m_now = wakeup.time;
    if (std::holds_alternative<Start>(wakeup.cause)) {
        m_lane = context.addLane(LaneKind::Compute, "rounds");
        Process& process = context.recording().processes[context.self()];
        process.name = "coordinator";
        process.host = context.self();
    } else if (const auto* message = std::get_if<Message>(&wakeup.cause)) {
        const auto& report = static_cast<const Note&>(*message->payload);
        if (m_state == State::Dormant)
            rouse();
        if (m_state == State::Querying && !corrected())
            m_held.push_back(report);
        else
            accept(report);
        if (m_state == State::Querying && hasEnough())
            endQuery(false);
    } else if (const auto* timer = std::get_if<Timer>(&wakeup.cause); timer != nullptr && timer->token == m_token) {
        if (m_state == State::Querying)
            endQuery(true);
        else
            beginQuery();
    }
    return Yield::Idle;
}

/// Paddle counts messages, not clients.
bool CoordinatorActor::hasEnough() const {
    const int clients = m_world->config().trainers;
    return corrected() ? !m_owed.empty() && std::ssize(m_owed) + std::ssize(m_gone) >= clients
                       : std::ssize(m_counted) >= clients;
}

/// Finds where the loop of empty queries and sleeps would be by now.
void CoordinatorActor::rouse() {
    const Nanos cycle = settings().timeout + settings().interval;
    m_since += (m_now - m_since) / cycle * cycle;
    m_state = m_now - m_since < settings().timeout ? State::Querying : State::Sleeping;
    wakeAt(m_since + (m_state == State::Querying ? settings().timeout : cycle));
    if (m_state == State::Sleeping)
        m_since += settings().timeout;
}

void CoordinatorActor::accept(const Note& report) {
    m_stored[report.client] = report.round;
    m_counted.push_back(report.client);
    m_owed.insert(report.client);
    m_gone.erase(report.client);
    tell(Note::Kind::Receipt, report.client);
}

void CoordinatorActor::beginQuery() {
    if (m_owed.empty()) {
        m_state = State::Dormant;
        m_since = m_now;
        return;
    }
    addRow(m_world->sites.sleep);
    m_state = State::Querying;
    if (hasEnough())
        endQuery(false);
    else
        wakeAt(m_now + settings().timeout);
}

void CoordinatorActor::endQuery(bool timedOut) {
    Query query{.start = m_since, .end = m_now, .timedOut = timedOut};
    addRow(m_world->sites.query);
    for (const Note& report : m_held)
        query.stalled.push_back(report.client);
    std::ranges::sort(query.stalled);
    std::vector<int> clients;
    for (int client = 0; client < m_world->config().trainers; ++client) {
        if (corrected() ? m_owed.contains(client) : m_stored.contains(client))
            clients.push_back(client);
        if (timedOut && !m_owed.contains(client) && std::ranges::count(query.stalled, client) == 0 &&
            (m_gone.insert(client).second || !corrected()))
            query.missing.push_back(client);
    }
    m_counted.clear();
    query.lost = !corrected() && !clients.empty() && !std::exchange(m_hasSent, true);
    for (const auto& [client, strategy] : query.lost ? std::map<int, Strategy>() : select(clients)) {
        tell(Note::Kind::Answer, client, strategy);
        m_owed.erase(client);
        if (strategy == Strategy::Finish)
            m_gone.insert(client);
    }
    m_queries.push_back(std::move(query));
    for (const Note& report : std::exchange(m_held, {}))
        accept(report);
    m_state = State::Sleeping;
    wakeAt(m_now + settings().interval);
}

std::map<int, Strategy> CoordinatorActor::select(const std::vector<int>& clients) const {
    int round = 0;
    for (const int client : clients)
        round = std::max(round, m_stored.at(client));
    const RandomKey key = RandomKey(m_world->job.seed).with("selection").with(static_cast<std::uint64_t>(round));
    std::vector<int> drawn = clients;
    std::ranges::sort(drawn, {}, [&](int client) { return key.bits(static_cast<std::uint64_t>(client)); });
    std::map<int, Strategy> chosen;
    for (int place = 0; place < std::ssize(drawn); ++place) {
        const int client = drawn[place], own = m_stored.at(client);
        const bool selected = settings().clientsPerRound == 0 || place < settings().clientsPerRound;
        chosen[client] = own < std::ssize(settings().strategies) ? settings().strategies[own][client]
                         : selected                              ? Strategy::Join
                                                                 : Strategy::Wait;
    }
    return chosen;
}

void CoordinatorActor::tell(Note::Kind kind, int client, Strategy strategy) {
    const auto note = std::make_shared<Note>();
    note->kind = kind;
    note->client = client;
    note->round = m_stored.at(client);
    note->strategy = strategy;
    const bool answer = kind == Note::Kind::Answer;
    m_context->post({m_lane, m_context->recording().processes[client].lanes.front(), answer ? kNoteBytes : 0,
                     answer ? m_world->sites.answer : m_world->sites.receipt, note},
                    m_world->settings().link, m_now);
}

void CoordinatorActor::wakeAt(Moment time) {
    m_context->setTimer(time, ++m_token);
}

void CoordinatorActor::addRow(SiteId site) {
    Recording& recording = m_context->recording();
    if (m_now > m_since)
        recording.lanes[m_lane].tracks.front().append(m_since, m_now, site);
    recording.processes[m_context->self()].endedAt = m_since = m_now;
}

std::vector<Finding> coordinatorFindings(const Flows& flows, const CoordinatorSettings& settings,
                                         ProcessId coordinator) {
    std::vector<Finding> findings;
    const auto warn = [&](const char* code, std::string message, std::string fix, Moment moment, ProcessId process) {
        findings.push_back({.severity = Severity::Warning,
                            .code = code,
                            .message = std::move(message),
                            .fix = std::move(fix),
                            .place = {.moment = moment, .source = settings.where, .process = process}});
    };
    const auto first = [&](const char* code) { return std::ranges::count(findings, code, &Finding::code) == 0; };
    const auto clients = [](const std::vector<int>& numbers) {
        return fmt::format("client{} {}", numbers.size() > 1 ? "s" : "", formatRanks(numbers));
    };
    const auto missed = std::ranges::count_if(flows.queries, [](const Query& query) { return !query.missing.empty(); });
    for (const Query& query : flows.queries) {
        if (!query.stalled.empty() && first("report_stalls"))
            warn("report_stalls",
                 fmt::format("Paddle's query holds the lock that reports need, so {} waited out its {}.",
                             clients(query.stalled), formatTime(settings.timeout)),
                 "Report while the coordinator sleeps. 'corrected: true' takes reports at any time.", query.end,
                 coordinator);
        if (query.lost)
            warn("first_strategy_lost",
                 "Paddle's sender lists the clients before any has reported, so the first strategies go to nobody.",
                 "Expect the first round to start one timeout late. 'corrected: true' delivers them.", query.end,
                 coordinator);
        if (!query.missing.empty() && first("coordinator_timeout"))
            warn(
                "coordinator_timeout",
                fmt::format("{} of {} ran out of time, the first without a report from {}.",
                            formatCount(missed, "query", "queries"), formatTime(settings.timeout),
                            clients(query.missing)),
                "Paddle waits for every client, also for one that has left. Keep a client that has finished reporting.",
                query.end, coordinator);
    }
    for (const ClientRound& round : flows.rounds) {
        if (round.dropped)
            warn("client_dropped",
                 fmt::format("Client {} drops out before round {}, so the rest of its data is never trained on.",
                             round.client, round.round + 1),
                 "", round.reported, round.client);
        if (round.stale && first("stale_strategy"))
            warn("stale_strategy",
                 fmt::format("In round {}, client {} follows a strategy that answers an earlier report.",
                             round.round + 1, round.client),
                 "Paddle's query returns old reports too. Put the round in the report, and check it in the selector.",
                 round.answered, round.client);
    }
    return findings;
}

} // namespace shardscope::heter
