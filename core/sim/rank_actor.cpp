#include "sim/rank_actor.h"

#include "base/random.h"
#include "base/units.h"
#include "cluster/cost_model.h"
#include "sim/active_faults.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

bool isRooted(CommKind kind) {
    return kind == CommKind::Broadcast || kind == CommKind::Reduce;
}

bool sameRoute(const CommOp& a, const CommOp& b) {
    return a.ring == b.ring && a.kind == b.kind && a.peer == b.peer && a.peerIsRank == b.peerIsRank &&
           a.statedSize == b.statedSize && a.group == b.group;
}

} // namespace

RankActor::RankActor(const RunSetting& setting, std::int32_t program, std::unique_ptr<Script> script)
    : m_setting(&setting), m_program(program), m_script(std::move(script)) {}

void RankActor::start(Context& context) {
    const Job& job = m_setting->job;
    m_rank = context.self();
    m_speed = job.ranks[m_rank].speed;
    m_dispatch = costsOf(job.cluster).dispatch;
    m_skewed = costsOf(job.cluster).skew > 0;
    m_ordering = context.faults().interventions().ordering;
    m_lane = context.addLane(LaneKind::Compute, "compute");
    Process& process = context.recording().processes[m_rank];
    process.name = fmt::format("rank {}", m_rank);
    process.rank = m_rank;
    process.host = job.cluster.hostOf(m_rank);
    process.stage = m_setting->stages > 1 ? job.ranks[m_rank].stage : -1;
    process.program = m_program;
    process.memoryLimit = job.cluster.device.memory > 0 ? job.cluster.device.memory : kUnknownBytes;
    process.counters.push_back({.name = "memory"});

    script().attach(context);
    const std::size_t rows = script().expectedRows();
    if (rows > 0 && job.pipeline)
        process.parts.reserve(std::size_t{1} * job.steps *
                              (2 * job.pipeline->microBatches * job.pipeline->virtualStages + 1));
    Track& track = context.recording().lanes[m_lane].tracks.front();
    track.starts.reserve(rows);
    track.ends.reserve(rows);
    track.sites.reserve(rows);
    track.details.reserve(rows);
}

Yield RankActor::resume(Context& context, const Wakeup& wakeup) {
    if (const auto* completion = std::get_if<Completion>(&wakeup.cause))
        finishCall(context, *completion);
    else
        start(context);
    while (!m_over && !context.stopRequested()) {
        if (m_blockedIn && (m_blockedIn->kind == Action::Kind::Call || !awaitEnded(context)))
            break;
        if (m_setting->job.interventions && m_now > context.killedAt())
            break;
        m_over = perform(context, script().next(m_now));
    }
    if (m_ordering.streams == Ordering::Streams::Serial)
        launchNextCollective(context);
    context.recording().processes[m_rank].endedAt = m_now;
    return m_over.value_or(Yield::Wait);
}

std::optional<Yield> RankActor::perform(Context& context, const Action& action) {
    Process& process = context.recording().processes[m_rank];
    if (m_setting->job.interventions)
        if (const auto cap = context.faults().memoryCap(m_rank, m_now))
            process.memoryLimit = *cap;
    noteMemory(process, action);
    switch (action.kind) {
    case Action::Kind::Compute: {
        const Nanos onDevice = std::max<Nanos>(1, std::llround(static_cast<double>(action.duration) / m_speed));
        const Nanos duration =
            context.stretch(m_now, m_dispatch > 0 || m_issued > m_now ? issue(context, action, onDevice) : onDevice);
        addRow(context, m_lane, m_now, m_now + duration, action.site, action.run);
        m_now += duration;
        break;
    }
    case Action::Kind::Call:
        return call(context, action);
    case Action::Kind::Await:
        m_blockedIn = Block{action.kind, m_setting->waitSite, action.ticket, action.comm};
        tellListenerOfWait(*m_blockedIn);
        break;
    case Action::Kind::BeginPhase:
    case Action::Kind::EndPhase:
        markPhase(process, action);
        break;
    case Action::Kind::Fault:
        return stop(context, action.site, action.fault);
    case Action::Kind::Finish:
        if (m_ordering.sends == Ordering::Sends::Held || std::exchange(m_exiting, true))
            return Yield::Done;
        m_blockedIn = Block{Action::Kind::Await, m_setting->waitSite, Action::kNoTicket};
    }
    return std::nullopt;
}

/// How long ops take from now, given that the host must first issue them.
Nanos RankActor::issue(Context& context, const Action& action, Nanos onDevice) {
    const std::span<const Nanos> ends = action.run == kNoDetail ? std::span<const Nanos>(&action.duration, 1)
                                                                : context.recording().runs[action.run].ends;
    const Moment from = std::exchange(m_issued, m_issued + m_dispatch * std::ssize(ends));
    return m_issued <= m_now ? onDevice : std::max(onDevice, from + issuedTime(ends, m_dispatch, m_speed) - m_now);
}

Result<RankActor::Route> RankActor::findRoute(Context& context, const CommOp& comm) {
    for (const Route& route : m_routes)
        if (sameRoute(*route.comm, comm))
            return route;
    return m_routes.emplace_back(SS_TRY(makeRoute(context, comm)));
}

Result<RankActor::Route> RankActor::makeRoute(Context& context, const CommOp& comm) const {
    const Job& job = m_setting->job;
    const auto world = static_cast<Rank>(job.ranks.size());
    if (job.peersUnknown && isPointToPoint(comm.kind))
        return Route{&comm};
    const auto ring = job.ranks[m_rank].groups.find(comm.ring);
    const bool listed = ring != job.ranks[m_rank].groups.end();
    const Members members = !comm.group.empty() ? std::make_shared<const std::vector<Rank>>(comm.group)
                            : listed            ? ring->second
                                                : m_setting->everyone;
    const auto inJob = [&](Rank rank) { return rank >= 0 && rank < world; };
    const auto own = members == m_setting->everyone ? members->begin() + m_rank : std::ranges::find(*members, m_rank);
    if (own == members->end() && job.peersUnknown)
        return Route{&comm};
    if (own == members->end())
        return fail("its group is {}, and does not hold the rank itself", describeRanks(*members));
    if (members != m_setting->everyone && !std::ranges::all_of(*members, inJob))
        return fail("its group is {}, but the job has only {}", describeRanks(*members), formatCount(world, "rank"));
    if (comm.statedSize > 1 && comm.statedSize != std::ssize(*members) && !isPointToPoint(comm.kind))
        return fail("it expects {} ranks, but ring {} has {}", comm.statedSize, comm.ring, describeRanks(*members));

    Route route{&comm, std::nullopt, static_cast<int>(own - members->begin())};
    if (isPointToPoint(comm.kind) || isRooted(comm.kind)) {
        const bool indexed = !comm.peerIsRank && comm.peer >= 0 && comm.peer < std::ssize(*members);
        route.peer = indexed ? (*members)[comm.peer] : comm.peer;
        if (!indexed && (!comm.peerIsRank || std::ranges::count(*members, comm.peer) == 0))
            return fail("its {} is {}, but it can reach only {}", isRooted(comm.kind) ? "root" : "peer", comm.peer,
                        describeRanks(*members));
    }
    if (isPointToPoint(comm.kind)) {
        const bool sends = comm.kind == CommKind::Send;
        route.position = sends ? 0 : 1;
        route.group = sends ? context.channel(m_rank, route.peer) : context.channel(route.peer, m_rank);
    } else {
        route.group = context.collectiveGroup(members);
    }
    return route;
}

std::optional<Yield> RankActor::call(Context& context, const Action& action) {
    const CommOp& comm = *action.comm;
    const Result<Route> route = findRoute(context, comm);
    if (!route)
        return stop(context, action.site,
                    std::make_shared<const Fault>(Fault{Yield::Failed, "bad_group", route.error().message,
                                                        "List each ring's members under the rank's `groups`."}));
    if (!route->group) {
        const Moment end =
            m_now + m_setting->job.cluster.transferTime(0, 1, std::max<Bytes>(action.tensor->bytes(), 0));
        addRow(context, m_lane, m_now, end, action.site, kNoDetail);
        m_now = end;
        script().deliver({.ticket = action.ticket, .end = end});
        return std::nullopt;
    }

    if (m_skewed && !isPointToPoint(comm.kind))
        m_issued += callIssueTime(m_setting->job.cluster, std::ssize(context.recording().groups[*route->group]));
    const bool wantsOutput = script().wantsOutputs() && comm.kind != CommKind::Send;
    CallRequest request{.group = *route->group,
                        .position = route->position,
                        .attempt = {m_rank, comm.kind, comm.reduce, route->peer, action.tensor->dtype(),
                                    action.tensor->count(), action.site},
                        .arrival = m_now,
                        .input = comm.kind == CommKind::Recv ? nullptr : action.tensor,
                        .axis = comm.axis,
                        .wantsOutput = wantsOutput,
                        .ticket = action.ticket};
    const bool buffered = comm.kind == CommKind::Send && m_ordering.sends == Ordering::Sends::Buffered;
    if (!action.async && !buffered) {
        m_blockedIn = Block{action.kind, action.site, action.ticket, &comm, request.group};
        tellListener(context, request, std::nullopt);
        if (takesTurns(request))
            m_unlaunched = std::move(request);
        else
            context.join(std::move(request));
        return std::nullopt;
    }

    const int key = comm.onComputeStream || buffered ? -1 - route->peer : comm.ring;
    tellListener(context, request, key);
    auto stream = std::ranges::find(m_streams, key, &SideStream::key);
    if (stream == m_streams.end()) {
        std::string name = key < 0 ? fmt::format("send to {}", route->peer) : fmt::format("ring {}", key);
        stream = m_streams.insert(stream, {key, context.addLane(LaneKind::Communication, std::move(name))});
    }
    stream->buffered = buffered;
    stream->calls.push_back(std::move(request));
    joinReadyCalls(context, *stream);
    return std::nullopt;
}

void RankActor::tellListener(Context& context, const CallRequest& request, std::optional<int> stream) const {
    const Attempt& attempt = request.attempt;
    if (const auto& given = m_setting->job.interventions; given && given->listener)
        given->listener({m_rank, attempt.kind, attempt.reduce, context.recording().groups[request.group], attempt.root,
                         attempt.dtype, attempt.count, stream, attempt.site});
}

void RankActor::tellListenerOfWait(const Block& wait) const {
    if (const auto& given = m_setting->job.interventions; given && given->listener)
        for (const SideStream& stream : m_streams)
            if (holdsUp(stream, wait))
                given->listener({.rank = m_rank, .stream = stream.key});
}

/// Sends and receives are left out: a schedule relies on their running beside everything else.
bool RankActor::takesTurns(const CallRequest& request) const {
    return m_ordering.streams == Ordering::Streams::Serial && !isPointToPoint(request.attempt.kind);
}

/// Called when the rank can issue nothing more, so that the device has the widest choice. It takes the collective that
/// was issued first, or with a seed any that is first in its stream.
void RankActor::launchNextCollective(Context& context) {
    std::vector<std::pair<CallRequest*, SideStream*>> heads;
    if (m_unlaunched)
        heads.emplace_back(&*m_unlaunched, nullptr);
    for (SideStream& stream : m_streams)
        if (!stream.calls.empty() && stream.joined == 0)
            heads.emplace_back(&stream.calls.front(), &stream);
    if (m_launched || heads.empty())
        return;
    std::ranges::sort(heads, {}, [](const auto& head) { return head.first->ticket; });
    // Calls of one group match in the order in which they were issued, whatever their streams.
    const RandomKey key = RandomKey(m_ordering.seed).with(static_cast<std::uint64_t>(m_rank));
    const CallRequest& drawn =
        *heads[m_ordering.seed == 0 ? 0 : key.bits(heads.front().first->ticket) % heads.size()].first;
    const auto [request, stream] =
        *std::ranges::find(heads, drawn.group, [](const auto& head) { return head.first->group; });
    request->arrival = std::max({request->arrival, m_deviceFree, stream && stream->last ? stream->last->end : 0});
    m_launched = request->ticket;
    context.join(*request);
    if (stream != nullptr)
        ++stream->joined;
    else
        m_unlaunched.reset();
}

/// The engine keeps one group's calls in order, so they all join at once. One on another group must wait for the
/// stream, as a recv waits behind a send that nobody takes.
void RankActor::joinReadyCalls(Context& context, SideStream& stream) {
    for (; stream.joined < stream.calls.size(); ++stream.joined) {
        CallRequest& request = stream.calls[stream.joined];
        if (request.group != stream.calls.front().group || takesTurns(request))
            return;
        if (stream.last)
            request.arrival = std::max(request.arrival, stream.last->end);
        context.join(request);
    }
}

void RankActor::finishCall(Context& context, const Completion& completion) {
    script().deliver(completion);
    if (m_launched == completion.ticket) {
        m_launched.reset();
        m_deviceFree = completion.end;
    }
    if (m_blockedIn && m_blockedIn->kind == Action::Kind::Call && m_blockedIn->ticket == completion.ticket) {
        addRow(context, m_lane, m_now, completion.end, m_blockedIn->site, completion.call);
        m_now = completion.end;
        // The host waits for what another stage sends, and loses its lead.
        if (m_blockedIn->comm->kind == CommKind::Recv)
            m_issued = m_now;
        m_blockedIn.reset();
        return;
    }
    for (SideStream& stream : m_streams) {
        if (stream.calls.empty() || stream.calls.front().ticket != completion.ticket)
            continue;
        addRow(context, stream.lane, completion.start, completion.end, stream.calls.front().attempt.site,
               completion.call);
        stream.last = {completion.ticket, completion.call, completion.start, completion.end};
        // Nothing waits for one send by its ticket. On thousands of ranks, what is kept here adds up.
        if (stream.calls.front().attempt.kind != CommKind::Send)
            m_ended[completion.ticket] = *stream.last;
        stream.calls.erase(stream.calls.begin());
        if (stream.calls.empty())
            stream.calls.shrink_to_fit();
        --stream.joined;
        return joinReadyCalls(context, stream);
    }
}

bool RankActor::holdsUp(const SideStream& stream, const Block& wait) const {
    if (wait.ticket != Action::kNoTicket)
        return std::ranges::count(stream.calls, wait.ticket, &CallRequest::ticket) > 0;
    return !stream.calls.empty() && (!stream.buffered || m_exiting) &&
           (wait.comm == nullptr || wait.comm->ring == stream.key);
}

/// The stream that holds up the current Await, or null if none does.
const RankActor::SideStream* RankActor::awaitedStream() const {
    for (const SideStream& stream : m_streams)
        if (holdsUp(stream, *m_blockedIn))
            return &stream;
    return nullptr;
}

bool RankActor::awaitEnded(Context& context) {
    if (awaitedStream() != nullptr)
        return false;
    const Block wait = *std::exchange(m_blockedIn, std::nullopt);
    std::optional<Completion> latest;
    if (const auto ended = m_ended.find(wait.ticket); ended != m_ended.end())
        latest = ended->second;
    for (const SideStream& stream : m_streams)
        if (wait.ticket == Action::kNoTicket && (wait.comm == nullptr || wait.comm->ring == stream.key) &&
            (!stream.buffered || m_exiting) && stream.last && (!latest || stream.last->end > latest->end))
            latest = stream.last;
    if (latest && latest->end > m_now) {
        addRow(context, m_lane, m_now, latest->end, wait.site, latest->call);
        m_now = latest->end;
    }
    if (wait.ticket == Action::kNoTicket && wait.comm == nullptr)
        m_ended.clear();
    return true;
}

void RankActor::markPhase(Process& process, const Action& action) {
    const bool isStep = action.phase.kind == Phase::Kind::Step || action.phase.kind == Phase::Kind::Startup;
    std::vector<Phase>& phases = isStep ? process.steps : process.parts;
    const bool begins = action.kind == Action::Kind::BeginPhase;
    (isStep ? m_inStep : m_inPart) = begins;
    if (begins) {
        m_step = action.phase.step;
        phases.push_back(action.phase);
        phases.back().start = m_now;
        const CostModel& costs = costsOf(m_setting->job.cluster);
        m_issued = m_now += isStep ? costs.stepOverhead : costs.passOverhead;
    } else if (action.phase.kind == Phase::Kind::Step) {
        ++m_finishedSteps;
    }
    phases.back().end = m_now;
}

void RankActor::noteMemory(Process& process, const Action& action) {
    if (action.memory < 0)
        return;
    m_peakMemory = std::max(m_peakMemory, action.memory);
    const bool isOp = action.kind == Action::Kind::Compute || action.kind == Action::Kind::Call;
    if (isOp && process.memoryLimit > 0 && action.memory > process.memoryLimit && !m_outOfMemory)
        m_outOfMemory = Incident{action.site, m_now + 1, m_step};
    // A sample stands just inside its op, so that the cursor at the end of an op shows that op's memory.
    Counter& counter = process.counters.front();
    const auto value = static_cast<double>(action.memory);
    const Moment time = counter.times.empty() ? 0 : m_now + 1;
    if (!counter.times.empty() && counter.times.back() == time) {
        counter.values.back() = m_sampledCall ? std::max(value, counter.values.back()) : value;
    } else if (counter.values.empty() || counter.values.back() != value) {
        counter.times.push_back(time);
        counter.values.push_back(value);
    }
    m_sampledCall = action.kind == Action::Kind::Call;
}

Yield RankActor::stop(Context& context, SiteId site, std::shared_ptr<const Fault> fault) {
    const Moment end = m_now + m_setting->job.cluster.computeTime({});
    addRow(context, m_lane, m_now, end, site, kNoDetail);
    m_now = end;
    m_faultPlace = {site, end, m_step};
    m_fault = std::move(fault);
    return m_fault->yield;
}

void RankActor::halt(Context& context, std::span<const Completion> stalled, Moment end) {
    Recording& recording = context.recording();
    for (const SideStream& stream : m_streams)
        for (const Completion& call : stalled)
            if (!stream.calls.empty() && stream.calls.front().ticket == call.ticket)
                addRow(context, stream.lane, call.start, end, stream.calls.front().attempt.site, call.call);

    if (m_blockedIn) {
        const bool inCall = m_blockedIn->kind == Action::Kind::Call;
        const GroupId group = inCall ? m_blockedIn->group : awaitedStream()->calls.front().group;
        auto first =
            std::ranges::find(stalled, group, [&](const Completion& call) { return recording.calls[call.call].group; });
        // On a serial device, a collective that never got its turn waits for the one that did.
        if (m_launched && (inCall ? m_unlaunched.has_value() : awaitedStream()->joined == 0))
            first = std::ranges::find(stalled, *m_launched, &Completion::ticket);
        const bool isOwn = inCall && first != stalled.end() && first->ticket == m_blockedIn->ticket;
        addRow(context, m_lane, m_now, end, isOwn ? m_blockedIn->site : m_setting->waitSite,
               first == stalled.end() ? kNoDetail : first->call);
    }
    Process& process = recording.processes[m_rank];
    if (m_inStep)
        process.steps.back().end = end;
    if (m_inPart)
        process.parts.back().end = end;
}

void RankActor::addRow(Context& context, LaneId lane, Moment start, Moment end, SiteId site,
                       std::uint32_t detail) const {
    context.recording().lanes[lane].tracks.front().append(start, end, site, detail);
}

} // namespace shardscope
