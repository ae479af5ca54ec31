#include "sharding/reshard_schedule.h"

#include "base/units.h"
#include "sharding/reshard_builder.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>

namespace shardscope {
namespace {

using Kind = ReshardStep::Kind;

class Scheduler {
public:
    explicit Scheduler(const ReshardPlan& plan) : m_plan(plan) {
        for (const auto& [rank, own] : plan.ranks) {
            m_cursors[rank] = {&own.steps, 0};
            m_ready.push_back(rank);
        }
    }

    ReshardSchedule run() {
        for (; !m_ready.empty(); m_ready.pop_front())
            advance(m_ready.front());
        for (const auto& entry : m_plan.ranks)
            if (pending(entry.first))
                m_schedule.stuck.push_back(refOf(entry.first));
        m_schedule.why = explain();
        return std::move(m_schedule);
    }

private:
    struct Cursor {
        const std::vector<ReshardStep>* steps = nullptr;
        int next = 0;
    };

    StepRef refOf(Rank rank) const { return {rank, m_cursors.at(rank).next}; }

    const ReshardStep* pending(Rank rank) const {
        const Cursor& cursor = m_cursors.at(rank);
        return cursor.next < std::ssize(*cursor.steps) ? &(*cursor.steps)[cursor.next] : nullptr;
    }

    /// Takes the rank's next step, or leaves it waiting there for the partner that completes the call.
    void advance(Rank rank) {
        const ReshardStep* step = pending(rank);
        if (!step)
            return;
        if (step->kind == Kind::Send || step->kind == Kind::Recv) {
            const bool sends = step->kind == Kind::Send;
            const std::pair link = sends ? std::pair(rank, step->peer) : std::pair(step->peer, rank);
            if (++m_pairs[link] == 2) {
                m_pairs.erase(link);
                complete({link.first, link.second});
            }
        } else if (step->group.empty()) {
            complete({rank});
        } else if (std::ranges::find(step->group, rank) != step->group.end()) {
            const auto call = m_calls.try_emplace({step->kind, step->peer, step->group}, 0).first;
            if (++call->second == step->group.size()) {
                m_calls.erase(call);
                complete(step->group);
            }
        }
    }

    void complete(const std::vector<Rank>& members) {
        ReshardEvent& event = m_schedule.events.emplace_back();
        for (const Rank rank : members) {
            event.push_back({rank, m_cursors.at(rank).next++});
            m_ready.push_back(rank);
        }
    }

    std::string explain() const {
        for (const StepRef ref : m_schedule.stuck) {
            const ReshardStep& step = stepAt(m_plan, ref);
            if (step.kind == Kind::Send && step.peer == ref.rank)
                return fmt::format("rank {} sends to itself", ref.rank);
            if (!step.group.empty() && std::ranges::count(step.group, ref.rank) == 0)
                return fmt::format("rank {} calls {} on {}, a group that it is not in", ref.rank, nameOf(step.kind),
                                   describeRanks(step.group));
        }
        if (m_schedule.stuck.empty())
            return {};
        const StepRef ref = m_schedule.stuck.front();
        const ReshardStep& step = stepAt(m_plan, ref);
        return step.group.empty() ? fmt::format("rank {} waits in {} for rank {}, which never comes", ref.rank,
                                                nameOf(step.kind), step.peer)
                                  : fmt::format("rank {} waits in {} on {}, not all of which make that call", ref.rank,
                                                nameOf(step.kind), describeRanks(step.group));
    }

    const ReshardPlan& m_plan;
    absl::flat_hash_map<Rank, Cursor> m_cursors;
    std::deque<Rank> m_ready;
    /// How many ranks wait in each (sender, receiver) pair, and in each collective.
    absl::flat_hash_map<std::pair<Rank, Rank>, int> m_pairs;
    absl::flat_hash_map<std::tuple<Kind, Rank, std::vector<Rank>>, std::size_t> m_calls;
    ReshardSchedule m_schedule;
};

/// The bytes from the `index`-th of `count` senders, such that the shares add up to `total`.
Bytes shareOf(Bytes total, std::int64_t index, std::int64_t count) {
    return total / count + (index < total % count ? 1 : 0);
}

/// Calls `visit(sender, its place in the group, bytes)`.
template <typename Visit>
void forEachSender(Rank rank, const ReshardStep& step, Visit visit) {
    const Bytes total = receivedBytes(step, rank);
    if (step.kind == Kind::Recv || (step.kind == Kind::Broadcast && step.peer != rank))
        return visit(step.peer, 0, total);
    if (total == 0)
        return;
    const std::int64_t senders = std::ssize(step.group) - std::ranges::count(step.group, rank);
    for (std::int64_t place = 0, index = 0; place < std::ssize(step.group); ++place)
        if (step.group[place] != rank)
            visit(step.group[place], place, shareOf(total, index++, senders));
}

/// For each phase, the most that the rank holds during one of its steps.
std::vector<Bytes> peaksOf(const ReshardPlan& plan, const RankReshard& own) {
    std::vector<int> lastUse(own.buffers.size(), -1);
    for (int index = 0; index < std::ssize(own.steps); ++index)
        for (const auto* buffers : {&own.steps[index].inputs, &own.steps[index].outputs})
            for (const BufferId buffer : *buffers)
                lastUse[buffer] = index;
    std::vector<Bytes> sizes;
    for (const Region& region : own.buffers)
        sizes.push_back(elementCount(shapeOf(region)) * sizeOf(plan.request.dtype));

    Bytes live = own.source == kNoBuffer ? 0 : sizes[own.source];
    std::vector<Bytes> peaks(plan.phases.size() + 1, live);
    for (int index = 0; index < std::ssize(own.steps); ++index) {
        const ReshardStep& step = own.steps[index];
        for (const BufferId buffer : step.outputs)
            live += sizes[buffer];
        // These two pass their input on, and copy nothing.
        const bool passesOn =
            (step.kind == Kind::Concat && step.joins.empty()) || (step.kind == Kind::Broadcast && !step.inputs.empty());
        peaks[step.phase + 1] = std::max(peaks[step.phase + 1], live - (passesOn ? sizes[step.outputs[0]] : 0));
        for (const auto* buffers : {&step.inputs, &step.outputs})
            for (const BufferId buffer : *buffers)
                if (lastUse[buffer] == index && buffer != own.source && buffer != own.result)
                    live -= sizes[buffer];
    }
    return peaks;
}

} // namespace

ReshardSchedule scheduleOf(const ReshardPlan& plan) {
    return Scheduler(plan).run();
}

std::vector<Arrival> arrivalsOf(const ReshardPlan& plan, Rank rank, const ReshardStep& step) {
    const std::vector<Region>& buffers = plan.ranks.at(rank).buffers;
    std::vector<Arrival> arrivals;
    forEachSender(rank, step, [&](Rank sender, std::int64_t place, Bytes bytes) {
        const Region& output = buffers[step.outputs[step.outputs.size() > 1 ? place : 0]];
        arrivals.push_back(
            {sender, step.joinAxis < 0 ? output : reshard::partOf(output, step.joinAxis, place, std::ssize(step.group)),
             bytes});
    });
    return arrivals;
}

Bytes bytesBetweenHosts(const ReshardPlan& plan, Rank rank, const ReshardStep& step) {
    const auto& hostOf = plan.request.hostOf;
    Bytes total = 0;
    if (hostOf && step.communication()) {
        const int host = hostOf(rank);
        forEachSender(rank, step,
                      [&](Rank sender, std::int64_t, Bytes bytes) { total += hostOf(sender) == host ? 0 : bytes; });
    }
    return total;
}

std::vector<ReshardTotals> runningTotals(const ReshardPlan& plan) {
    std::vector<ReshardTotals> totals(plan.phases.size() + 1);
    for (const auto& [rank, own] : plan.ranks) {
        for (const ReshardStep& step : own.steps) {
            totals[step.phase + 1].received += receivedBytes(step, rank);
            totals[step.phase + 1].betweenHosts += bytesBetweenHosts(plan, rank, step);
        }
        const std::vector<Bytes> peaks = peaksOf(plan, own);
        for (std::size_t i = 0; i < totals.size(); ++i)
            totals[i].peakMemory = std::max(totals[i].peakMemory, peaks[i]);
    }
    for (std::size_t i = 1; i < totals.size(); ++i) {
        totals[i].received += totals[i - 1].received;
        totals[i].betweenHosts += totals[i - 1].betweenHosts;
        totals[i].peakMemory = std::max(totals[i].peakMemory, totals[i - 1].peakMemory);
    }
    return totals;
}

std::string describeStep(const RankReshard& own, const ReshardStep& step) {
    const auto output = [&] { return formatRegion(own.buffers[step.outputs.front()]); };
    switch (step.kind) {
    case Kind::Slice:
        return "slice " + output();
    case Kind::Concat:
        return fmt::format("concat {} into {}", formatCount(std::ssize(step.inputs), "piece"), output());
    case Kind::Fill:
        return fmt::format("fill {} with {}", output(), step.fillValue);
    case Kind::Send:
        return fmt::format("send {} to rank {}, {}", formatRegion(own.buffers[step.inputs[0]]), step.peer,
                           formatBytes(step.bytes));
    case Kind::Recv:
        return fmt::format("recv {} from rank {}, {}", output(), step.peer, formatBytes(step.bytes));
    case Kind::Broadcast:
        return fmt::format("broadcast {} from rank {} among {}, {}", output(), step.peer, describeRanks(step.group),
                           formatBytes(step.bytes));
    case Kind::Barrier:
        return "barrier";
    default:
        return fmt::format("{} {} among {}, {}", nameOf(step.kind), formatRegion(own.buffers[step.inputs[0]]),
                           describeRanks(step.group), formatBytes(step.bytes));
    }
}

} // namespace shardscope
