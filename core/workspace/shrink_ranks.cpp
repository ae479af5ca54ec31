#include "analysis/traffic.h"
#include "base/text.h"
#include "io/faults.h"
#include "ops/communication.h"
#include "sim/simulate.h"
#include "workspace/forks.h"
#include "workspace/shrinker.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

/// Writes the calls that one rank issued as a sketch. Each tensor is flat, and keeps the name that it had.
class CallSketch {
public:
    void add(const IssuedCall& call, const Recording& recording) {
        const std::string stream = call.stream ? fmt::format("ring_id={}", ringOf(*call.stream)) : "";
        if (!call.kind) {
            m_calls += fmt::format("wait({})\n", stream);
            return;
        }
        const std::string shape = fmt::format("[{}]{}", call.count < 0 ? 1 : call.count,
                                              call.dtype == DType::Float32 || call.dtype == DType::Unknown
                                                  ? ""
                                                  : fmt::format(", dtype={}", nameOf(call.dtype)));
        std::vector<std::string> arguments = {
            call.kind == CommKind::Recv ? shape : inputFor(recording.sites[call.site].label, shape)};
        const bool paired = isPointToPoint(*call.kind);
        if (!paired || call.stream)
            arguments.push_back("group=" +
                                formatAttribute(std::vector<std::int64_t>(call.members.begin(), call.members.end())));
        // Beside a ring id, the other end counts within the group.
        if (call.peer >= 0)
            arguments.push_back(fmt::format(
                "{}={}",
                !paired                       ? "root"
                : call.stream                 ? "peer"
                : call.kind == CommKind::Send ? "to"
                                              : "from",
                call.stream ? std::ranges::find(call.members, call.peer) - call.members.begin() : call.peer));
        if (call.reduce != ReduceOp::Sum)
            arguments.push_back(fmt::format("op=\"{}\"", nameOf(call.reduce)));
        if (call.stream)
            arguments.insert(arguments.end(), {stream, "sync=false"});
        m_calls += fmt::format("{}({})\n", nameOf(*call.kind), join(arguments, ", "));
    }

    std::string text() const { return m_calls.empty() ? "idle = input([1])\n" : m_inputs + m_calls; }

private:
    int ringOf(int stream) { return m_rings.try_emplace(stream, static_cast<int>(m_rings.size()) + 1).first->second; }

    std::string inputFor(std::string name, const std::string& shape) {
        std::ranges::replace_if(
            name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '@'; }, '_');
        if (name.empty() || std::isalpha(static_cast<unsigned char>(name.front())) == 0)
            name.insert(0, "x");
        while (m_shapes.contains(name) && m_shapes[name] != shape)
            name += '_';
        if (m_shapes.try_emplace(name, shape).second)
            m_inputs += fmt::format("{} = input({})\n", name, shape);
        return name;
    }

    std::map<std::string, std::string> m_shapes;
    std::map<int, int> m_rings;
    std::string m_inputs;
    std::string m_calls;
};

/// The collectives of the same group that the rank would have made after the one it is stuck in. They are what shows
/// that an earlier call was left out.
void addCallsAhead(const Job& job, const Recording& recording, IssuedCall call, std::vector<IssuedCall>& calls) {
    constexpr std::size_t kMostAhead = 12;
    const Site stuck = recording.sites[call.site];
    const Program& program = *job.ranks[call.rank].main;
    if (stuck.program != recording.processes[call.rank].program || stuck.op.block != 0)
        return;
    const std::size_t most = calls.size() + kMostAhead;
    const SiteId firstSite = call.site - stuck.op.index;
    for (const PlannedCall& planned : plannedCalls(job, call.rank)) {
        if (planned.op.block != 0 || planned.op <= stuck.op || isPointToPoint(planned.kind) || calls.size() == most ||
            (planned.group ? *planned.group != call.members : call.members.size() != job.ranks.size()))
            continue;
        const CommOp comm = communicationOf(program.op(planned.op)).value_or(CommOp());
        call.kind = planned.kind;
        call.reduce = comm.reduce;
        call.peer = planned.peer;
        call.dtype = comm.input == kNoVar ? DType::Unknown : program.variable(comm.input).dtype;
        call.count = planned.shape ? elementCount(*planned.shape) : -1;
        call.site = firstSite + planned.op.index;
        calls.push_back(call);
    }
}

/// The new number of each rank, or -1 for one that goes.
using Renumbering = std::vector<Rank>;

std::vector<Rank> renumbered(std::span<const Rank> members, const Renumbering& numbers) {
    std::vector<Rank> left;
    for (const Rank member : members)
        if (member >= 0 && member < std::ssize(numbers) && numbers[member] >= 0)
            left.push_back(numbers[member]);
    return left;
}

/// False for a call whose root or other end goes.
bool renumberCall(Op& op, const CommOp& comm, const RankSpec& spec, const Renumbering& numbers) {
    std::vector<Rank> members = comm.group;
    if (const auto ring = spec.groups.find(comm.ring); members.empty() && ring != spec.groups.end()) {
        members = *ring->second;
    } else if (members.empty()) {
        members.resize(numbers.size());
        std::iota(members.begin(), members.end(), 0);
    }
    const std::vector<Rank> left = renumbered(members, numbers);
    if (!comm.group.empty())
        op.attributes.set("group", std::vector<std::int64_t>(left.begin(), left.end()));
    if (comm.statedSize == std::ssize(members))
        op.attributes.set("nranks", std::ssize(left));
    if (!isPointToPoint(comm.kind) && comm.kind != CommKind::Broadcast && comm.kind != CommKind::Reduce)
        return true;
    const bool indexed = !comm.peerIsRank && comm.peer >= 0 && comm.peer < std::ssize(members);
    const std::vector<Rank> peer = renumbered({indexed ? &members[comm.peer] : &comm.peer, 1}, numbers);
    for (const std::string_view name : {"peer", "to", "from", "root", "root_id"})
        if (op.attributes.has(name) && !peer.empty())
            op.attributes.set(name, std::int64_t{indexed ? std::ranges::find(left, peer[0]) - left.begin() : peer[0]});
    return !peer.empty();
}

/// False if a fault needs a rank that goes.
bool renumberFaults(std::vector<Intervention>& faults, const Renumbering& numbers) {
    for (Intervention& fault : faults) {
        for (std::string* name : {&fault.who, &fault.peer}) {
            const auto rank = name->starts_with("rank ") ? parseInteger(name->substr(5)) : std::nullopt;
            if (rank && (*rank < 0 || *rank >= std::ssize(numbers) || numbers[*rank] < 0))
                return false;
            if (rank)
                *name = fmt::format("rank {}", numbers[*rank]);
        }
    }
    return true;
}

bool attemptWithout(Shrinker& shrinker, Rank first, Rank end) {
    const Job& job = *shrinker.open().job;
    Renumbering numbers(job.ranks.size(), -1);
    std::vector<Rank> kept;
    for (Rank rank = 0; rank < std::ssize(numbers); ++rank) {
        if (rank < first || rank >= end) {
            numbers[rank] = static_cast<Rank>(kept.size());
            kept.push_back(rank);
        }
    }
    std::vector<Intervention> faults = interventionsOf(shrinker.open()).faults;
    if (kept.empty() || !renumberFaults(faults, numbers))
        return false;
    Scenario candidate = withFaults(shrinker.scenario(), faults);
    candidate.ranks.clear();
    for (const RankEntry& entry : shrinker.scenario().ranks) {
        const ProgramPtr program = shrinker.load(entry.program);
        for (Rank rank = entry.first; rank <= entry.last && program; ++rank) {
            if (numbers[rank] < 0)
                continue;
            RankEntry& own = candidate.ranks.emplace_back(entry);
            own.first = own.last = numbers[rank];
            own.groups.clear();
            for (const auto& [ring, members] : job.ranks[rank].groups)
                if (std::vector<Rank> left = renumbered(*members, numbers); !left.empty())
                    own.groups[ring] = std::move(left);
            Program edited = *program;
            for (Block& block : edited.blocks) {
                for (Op& op : std::exchange(block.ops, {}))
                    if (const auto comm = communicationOf(op);
                        !comm || renumberCall(op, *comm, job.ranks[rank], numbers))
                        block.ops.push_back(std::move(op));
            }
            if (!shrinker.store(edited, own.program))
                return false;
        }
    }
    return candidate.ranks.size() == kept.size() && shrinker.attempt(std::move(candidate), kept);
}

} // namespace

bool distilCalls(Shrinker& shrinker) {
    const Workspace& open = shrinker.open();
    if (!shrinker.aboutCalls() || open.scenario->keys.contains("ps") || open.job->peersUnknown)
        return false;
    std::vector<IssuedCall> calls;
    Job job = *open.job;
    Interventions listening = job.interventions ? *job.interventions : Interventions();
    listening.listener = [&calls](IssuedCall call) { calls.push_back(std::move(call)); };
    job.interventions = std::make_shared<const Interventions>(std::move(listening));
    const Result<Run> run = simulate(job, shrinker.progress());
    if (!run)
        return false;

    // First only the calls that never ended, which is enough unless an earlier one was left out.
    std::set<std::pair<Rank, SiteId>> stalled;
    for (const Stall& stall : run->recording->stalls)
        for (const Attempt& attempt : stall.attempts)
            stalled.emplace(attempt.process, attempt.site);
    std::map<Rank, IssuedCall> lastCalls;
    for (const IssuedCall& call : calls)
        if (call.kind)
            lastCalls.insert_or_assign(call.rank, call);
    for (const auto& [rank, call] : lastCalls)
        if (stalled.contains({rank, call.site}))
            addCallsAhead(job, *run->recording, call, calls);
    const std::int64_t ops = sizeOf(open).ops;
    const bool sketched =
        std::ranges::all_of(job.ranks, [](const RankSpec& rank) { return rank.main->format == ProgramFormat::Sketch; });
    const Interventions stated = interventionsOf(open);
    const Scenario original = *open.scenario;
    for (const bool all : {false, true}) {
        std::vector<CallSketch> sketches(job.ranks.size());
        std::set<std::pair<Rank, SiteId>> left = stalled;
        for (const IssuedCall& call : calls)
            if (all ? !call.kind || run->recording->sites[call.site].program >= 0
                    : call.kind && left.erase({call.rank, call.site}) > 0)
                sketches[call.rank].add(call, *run->recording);
        Scenario candidate{.file = original.file, .title = original.title, .cluster = original.cluster};
        for (Rank rank = 0; rank < std::ssize(sketches); ++rank)
            candidate.ranks.push_back({.first = rank, .last = rank, .program = {.sketch = sketches[rank].text()}});
        std::int64_t lines = 0;
        for (const RankEntry& entry : candidate.ranks)
            lines += std::ranges::count(entry.program.sketch, '\n');
        if (sketched && lines >= ops)
            continue;
        candidate.fidelity = Fidelity::Shapes;
        // All of the steps become one, and the times change, so faults begin at once.
        std::vector<Intervention> faults = stated.faults;
        for (Intervention& fault : faults) {
            fault.step.reset();
            fault.at = 0;
        }
        if (shrinker.attempt(withOrdering(withFaults(std::move(candidate), faults), stated.ordering)))
            return true;
    }
    return false;
}

bool shrinkRanks(Shrinker& shrinker) {
    // A rank of a mesh holds a piece of the whole, which no other would then hold.
    if (shrinker.scenario().ranks.empty() || !shrinker.scenario().annotations.meshes.empty())
        return false;
    const auto world = [&] { return static_cast<Rank>(shrinker.open().job->ranks.size()); };
    bool changed = false;
    for (Rank size = world() / 2; size >= 1; size /= 2)
        for (Rank end = world(); end > 0 && !shrinker.exhausted(); end -= size)
            changed = attemptWithout(shrinker, std::max(end - size, 0), end) || changed;
    return changed;
}

} // namespace shardscope
