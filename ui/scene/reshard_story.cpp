#include "ui/scene/reshard_story.h"

#include "base/text.h"
#include "base/units.h"
#include "cluster/reshard_time.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using Kind = ReshardStep::Kind;

/// A gather among n ranks has n² tiles, and each is followed.
constexpr std::size_t kMostRanks = 1024;
constexpr std::int64_t kMostSingleTiles = 96;

Nanos nanosOf(const ReshardTime& time) {
    const std::optional<double> micros = time.total();
    return micros ? std::llround(*micros * 1e3) : kNever;
}

std::int64_t arrivalCount(const ReshardStep& step, Rank rank) {
    if (receivedBytes(step, rank) == 0)
        return 0;
    return step.kind == Kind::Recv || step.kind == Kind::Broadcast ? 1 : std::ssize(step.group) - 1;
}

} // namespace

Result<ReshardStoryPtr> ReshardStory::make(ReshardSubject subject) {
    ReshardRequest request = subject.request;
    for (const Layout* layout : {&request.from, &request.to})
        if (layout->mesh.ranks().size() > kMostRanks)
            return fail("a mesh of {} is too large to draw tile by tile; the most is {}",
                        formatCount(std::ssize(layout->mesh.ranks()), "rank"), formatCount(kMostRanks));
    const auto story = std::make_shared<ReshardStory>();
    story->subject = std::move(subject);
    const Cluster& cluster = story->subject.cluster;
    request.hostOf = [&cluster](Rank rank) { return cluster.hostOf(rank); };

    story->plan = SS_TRY(planReshard(request));
    story->trace = traceReshard(story->plan);
    story->totals = runningTotals(story->plan);
    story->time = nanosOf(reshardTime(story->plan, story->trace.schedule, cluster));
    request.planner = "cheapest";
    const ReshardPlan cheapest = SS_TRY(planReshard(request));
    story->cheapest = runningTotals(cheapest).back();
    story->cheapestTime = nanosOf(reshardTime(cheapest, scheduleOf(cheapest), cluster));
    for (int phase = 0; phase < std::ssize(story->plan.phases); ++phase)
        story->addBeats(phase);
    return story;
}

void ReshardStory::addBeats(int phase) {
    std::vector<std::pair<StepRef, const ReshardEvent*>> receipts;
    std::int64_t tiles = 0;
    for (const ReshardEvent& event : trace.schedule.events) {
        for (const StepRef ref : event) {
            const ReshardStep& step = stepAt(plan, ref);
            if (step.phase == phase && arrivalCount(step, ref.rank) > 0) {
                receipts.emplace_back(ref, &event);
                tiles += arrivalCount(step, ref.rank);
            }
        }
    }
    const auto begin = [&](Rank rank) {
        beats.push_back(
            {phase, rank, beats.empty() ? 0 : beats.back().received, beats.empty() ? 0 : beats.back().betweenHosts});
    };
    const bool byRank = tiles > kMostSingleTiles;
    if (byRank)
        std::ranges::stable_sort(receipts, {}, [](const auto& receipt) { return receipt.first.rank; });
    if (receipts.empty())
        begin(-1);
    for (const auto& [ref, event] : receipts) {
        const ReshardStep& step = stepAt(plan, ref);
        std::int64_t first = std::ssize(beats);
        if (byRank) {
            if (beats.empty() || beats.back().phase != phase || beats.back().rank != ref.rank)
                begin(ref.rank);
            first = std::ssize(beats) - 1;
            beats.back().received += receivedBytes(step, ref.rank);
            beats.back().betweenHosts += bytesBetweenHosts(plan, ref.rank, step);
        } else {
            for (const Arrival& arrival : arrivalsOf(plan, ref.rank, step)) {
                begin(ref.rank);
                beats.back().received += arrival.bytes;
                beats.back().betweenHosts +=
                    subject.cluster.hostOf(arrival.from) == subject.cluster.hostOf(ref.rank) ? 0 : arrival.bytes;
            }
        }
        m_beatsOfStep[{ref.rank, ref.step}] = {first, std::ssize(beats)};
        if (step.kind == Kind::Recv)
            m_beatsOfStep[{event->front().rank, event->front().step}] = {first, std::ssize(beats)};
    }
}

std::vector<ReshardStory::Held> ReshardStory::heldBy(Rank rank, int phases) const {
    const RankReshard& own = plan.ranks.at(rank);
    std::vector<char> made(own.buffers.size(), 0);
    std::vector<char> needed(own.buffers.size(), 0);
    if (own.source != kNoBuffer) {
        made[own.source] = 1;
        needed[own.source] = phases == 0 ? 1 : 0;
    }
    if (own.result != kNoBuffer)
        needed[own.result] = 1;
    for (const ReshardStep& step : own.steps)
        for (const BufferId buffer : step.phase < phases ? step.outputs : step.inputs)
            (step.phase < phases ? made : needed)[buffer] = 1;
    std::vector<Held> held;
    const std::vector<TilingPtr>& tilings = trace.buffers.at(rank);
    for (std::size_t buffer = 0; buffer < made.size(); ++buffer)
        if (made[buffer] != 0 && needed[buffer] != 0)
            held.push_back({&own.buffers[buffer], tilings[buffer].get()});
    return held;
}

std::vector<ReshardStory::Flow> ReshardStory::flowsTo(Rank rank, int phase) const {
    const std::vector<ReshardStep>& steps = plan.ranks.at(rank).steps;
    std::vector<Flow> flows;
    for (int index = 0; index < std::ssize(steps); ++index) {
        if (steps[index].phase != phase)
            continue;
        const std::optional<Interval> range = beatsOf({rank, index});
        std::int64_t beat = range ? range->start : -1;
        for (Arrival& arrival : arrivalsOf(plan, rank, steps[index])) {
            if (elementCount(shapeOf(arrival.region)) == 0)
                continue;
            const bool leavesHost = subject.cluster.hostOf(arrival.from) != subject.cluster.hostOf(rank);
            flows.push_back({std::move(arrival), &steps[index], leavesHost, static_cast<int>(beat)});
            beat += range && beat + 1 < range->end ? 1 : 0;
        }
    }
    return flows;
}

const ReshardStep* ReshardStory::stuckIn(Rank rank) const {
    const auto found = std::ranges::find(trace.schedule.stuck, rank, &StepRef::rank);
    return found == trace.schedule.stuck.end() ? nullptr : &stepAt(plan, *found);
}

std::optional<Interval> ReshardStory::beatsOf(StepRef step) const {
    const auto found = m_beatsOfStep.find({step.rank, step.step});
    return found == m_beatsOfStep.end() ? std::nullopt : std::optional(found->second);
}

Interval ReshardStory::beatsOfPhase(int phase) const {
    return {std::ranges::lower_bound(beats, phase, {}, &Beat::phase) - beats.begin(),
            std::ranges::upper_bound(beats, phase, {}, &Beat::phase) - beats.begin()};
}

std::string ReshardStory::narrate(int beat) const {
    const Beat& now = beats[beat];
    if (now.rank < 0) {
        const auto waits = [&](StepRef ref) { return stepAt(plan, ref).phase <= now.phase; };
        return std::ranges::any_of(trace.schedule.stuck, waits)
                   ? fmt::format("Nothing arrives: {}.", trace.schedule.why)
                   : fmt::format("Nothing travels: each rank works on what it holds ({}).", plan.phases[now.phase]);
    }
    std::vector<Flow> flows = flowsTo(now.rank, now.phase);
    std::erase_if(flows, [&](const Flow& flow) { return flow.beat != beat; });
    const Bytes bytes = now.received - (beat == 0 ? 0 : beats[beat - 1].received);
    if (flows.size() != 1)
        return fmt::format("Rank {} gets {}, {} in all.", now.rank, formatCount(std::ssize(flows), "tile"),
                           formatBytes(bytes));
    const Flow& flow = flows.front();
    const bool reduces = flow.step->kind == Kind::AllReduce || flow.step->kind == Kind::ReduceScatter;
    return fmt::format("Rank {} gets {}{} from rank {}{}, {}: {}.", now.rank, reduces ? "a term of " : "",
                       formatRegion(flow.arrival.region), flow.arrival.from, flow.leavesHost ? " on another host" : "",
                       formatBytes(bytes), flow.step->reason);
}

Rank ReshardStory::mostTellingRank() const {
    if (!trace.delivery.ranks.empty())
        return trace.delivery.ranks.front();
    const std::map<Rank, Bytes> received = receivedBytes(plan);
    return std::ranges::max_element(received, {}, [](const auto& entry) { return entry.second; })->first;
}

} // namespace shardscope
