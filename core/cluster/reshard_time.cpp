#include "cluster/reshard_time.h"

#include "cluster/link_ledger.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

using Kind = ReshardStep::Kind;

struct Call {
    CommKind kind = CommKind::Send;
    std::vector<Rank> group;
    Bytes bytes = 0;
};

Call callOf(Rank rank, const ReshardStep& step) {
    if (step.kind == Kind::Barrier)
        return {CommKind::AllReduce, step.group, sizeOf(DType::Int64)};
    return {*step.communication(), step.group.empty() ? std::vector{rank, step.peer} : step.group, step.bytes};
}

std::vector<Call> callsInOrder(const ReshardPlan& plan, const ReshardSchedule& schedule) {
    std::vector<Call> calls;
    for (const ReshardEvent& event : schedule.events)
        if (event.size() > 1)
            calls.push_back(callOf(event.front().rank, stepAt(plan, event.front())));
    return calls;
}

/// Paddle puts each send and gather in the first bucket whose ranks it touches, and drops it if those are exactly its
/// group. A bucket keeps the ranks of the op that opened it, so a gather that each member lists can count many times.
std::vector<Call> callsAsPaddleCounts(const ReshardPlan& plan) {
    std::vector<std::pair<std::set<Rank>, std::vector<Call>>> buckets;
    for (const Rank rank : plan.visitOrder) {
        for (const ReshardStep& step : plan.ranks.at(rank).steps) {
            if (step.kind != Kind::Send && (step.kind != Kind::AllGather || step.fusedConcat))
                continue;
            Call call = callOf(rank, step);
            std::set<Rank> members(call.group.begin(), call.group.end());
            const auto bucket = std::ranges::find_if(buckets, [&](const auto& candidate) {
                return std::ranges::any_of(members, [&](Rank member) { return candidate.first.contains(member); });
            });
            if (bucket == buckets.end())
                buckets.emplace_back(std::move(members), std::vector{std::move(call)});
            else if (bucket->first != members)
                bucket->second.push_back(std::move(call));
        }
    }
    std::vector<Call> calls;
    for (const auto& bucket : buckets)
        calls.insert(calls.end(), bucket.second.begin(), bucket.second.end());
    return calls;
}

ReshardTime clocksAtZero(const ReshardPlan& plan) {
    ReshardTime time;
    for (const auto& entry : plan.ranks)
        time.ranks[entry.first] = 0;
    return time;
}

double startOf(const ReshardTime& time, const Call& call) {
    double start = 0;
    for (const Rank rank : call.group)
        start = std::max(start, time.ranks.at(rank));
    return start;
}

/// A call starts at the latest clock of its group, and sets them all to its end.
void advance(ReshardTime& time, const Call& call, double micros) {
    const double start = startOf(time, call);
    for (const Rank rank : call.group)
        time.ranks.at(rank) = start + micros;
}

ReshardTime noPrice(std::string message) {
    return {{},
            {{.severity = Severity::Warning,
              .code = "no_paddle_cost",
              .message = std::move(message),
              .fix = "Leave out --cost paddle to use Shardscope's own model."}}};
}

/// The ways in which Paddle's figure for this plan misleads.
std::vector<std::string> quirksOf(const ReshardPlan& plan, const std::vector<Call>& charged,
                                  const std::vector<Call>& real, const PaddleCluster& cluster) {
    std::vector<std::string> quirks;
    if (std::ranges::count(charged, CommKind::AllGather, &Call::kind) > 0)
        quirks.emplace_back("It counts one shard's bytes for an all_gather, and not those of all n.");
    if (charged.size() != real.size())
        quirks.push_back(fmt::format("It charges for {} calls, where the plan makes {}.", charged.size(), real.size()));
    for (const auto& entry : plan.ranks) {
        const auto device = cluster.deviceOfRank.find(entry.first);
        if (!charged.empty() && device != cluster.deviceOfRank.end() && device->second != entry.first) {
            quirks.push_back(fmt::format("It takes rank {0} for device {0} when it counts machines and hops, but that "
                                         "rank is device {1}.",
                                         entry.first, device->second));
            break;
        }
    }
    return quirks;
}

} // namespace

std::optional<double> ReshardTime::total() const {
    std::optional<double> latest;
    for (const auto& entry : ranks)
        latest = std::max(latest.value_or(0), entry.second);
    return latest;
}

ReshardTime reshardTime(const ReshardPlan& plan, const ReshardSchedule& schedule, const Cluster& cluster) {
    if (!schedule.stuck.empty())
        return {};
    ReshardTime time = clocksAtZero(plan);
    // A rank makes one call at a time, so only a NIC that several devices use can be wanted by two.
    const bool sharesNics = costsOf(cluster).nicsPerHost > 0;
    LinkLedger links;
    std::size_t booked = 0;
    for (const Call& call : callsInOrder(plan, schedule)) {
        const CallPrice price = priceCall(cluster, call.kind, call.group, call.bytes);
        Nanos nanos = price.time;
        if (sharesNics && price.nicBusy > 0) {
            links.addGroup(cluster, call.group, call.kind == CommKind::Send);
            nanos += links.book(booked++, price, std::llround(startOf(time, call) * 1e3));
        }
        advance(time, call, static_cast<double>(nanos) / 1e3);
    }
    return time;
}

Result<ReshardTime> paddleReshardTime(const ReshardPlan& plan, const ReshardSchedule& schedule,
                                      const PaddleCluster& cluster) {
    const DType dtype = plan.request.dtype;
    constexpr DType kPriced[] = {DType::Float32, DType::Int32, DType::Int64, DType::Bool, DType::Float16, DType::UInt8};
    if (std::ranges::count(kPriced, dtype) == 0)
        return noPrice(
            fmt::format("Paddle's cost model raises an error for {}, so this move has no time.", nameOf(dtype)));
    const bool isPaddle2 = plan.request.planner.starts_with("paddle2") && !plan.substituted;
    if (!isPaddle2 && !schedule.stuck.empty())
        return ReshardTime{};

    const std::vector<Call> real = callsInOrder(plan, schedule);
    const std::vector<Call> charged = isPaddle2 ? callsAsPaddleCounts(plan) : real;
    ReshardTime time = clocksAtZero(plan);
    // Paddle 2's steps have already widened bool to the 8 bytes that the model counts for it.
    const Bytes widening = dtype == DType::Bool && !isPaddle2 ? 8 : 1;
    for (const Call& call : charged) {
        const std::optional<double> micros =
            SS_TRY(paddleOpTime(cluster, call.kind, call.group, call.bytes * widening));
        if (!micros)
            return noPrice(
                fmt::format("Paddle's cost model has no formula for {}, so this move has no time.", nameOf(call.kind)));
        advance(time, call, *micros);
    }
    if (std::vector<std::string> quirks = quirksOf(plan, charged, real, cluster); !quirks.empty())
        time.findings.push_back({.code = "paddle_cost_quirk",
                                 .message = "Paddle's estimate for this move is not what the move would take.",
                                 .evidence = std::move(quirks),
                                 .fix = "Leave out --cost paddle to use Shardscope's own model."});
    return time;
}

} // namespace shardscope
