#include "cluster/cost_model.h"
#include "models/profile.h"

#include <algorithm>

namespace shardscope {
namespace models {
namespace {

struct StretchTime {
    Nanos onDevice = 0;
    /// See `issuedTime`.
    Nanos whenIssued = 0;
};
/// The time of each `Stretch`'s ops, by kind of unit and piece. All stages share it.
using ComputeTimes = std::array<std::array<std::vector<StretchTime>, kPieces>, 3>;

ComputeTimes priceOps(const UnitProfiles& units, const Cluster& cluster) {
    ComputeTimes times;
    std::vector<Nanos> ends;
    for (std::size_t kind = 0; kind < units.size(); ++kind) {
        for (std::size_t piece = 0; piece < kPieces; ++piece) {
            for (const Stretch& stretch : units[kind].pieces[piece]) {
                Nanos total = 0;
                ends.clear();
                for (const Work& work : stretch.ops)
                    ends.push_back(total += cluster.computeTime(work));
                times[kind][piece].push_back({total, issuedTime(ends, costsOf(cluster).dispatch)});
            }
        }
    }
    return times;
}

/// A forward, backward or update pass, from when its operand has arrived.
struct PassTime {
    Nanos untilSend = 0;
    Nanos total = 0;
    Nanos compute = 0;
};

/// One rank of a stage: a compute stream, and a side stream for dp.
class StageClock {
public:
    StageClock(const StepProfile& profile, const Cluster& cluster, const ComputeTimes& times, int stage)
        : m_profile(profile), m_cluster(cluster), m_times(times), m_outline(profile.stages[stage].outline),
          m_first(stage * profile.layout.dp * profile.layout.mp), m_ready(profile.model.layers + 2),
          m_passes(2 * m_outline.chunks.size()) {
        // All ranks wait for the slowest group, which is one that straddles hosts if any does.
        const ParallelLayout& layout = profile.layout;
        Rank slowest = m_first;
        const auto hosts = [&](Rank first) { return cluster.hostOf(first + layout.mp - 1) - cluster.hostOf(first); };
        for (int replica = 1; replica < std::min(layout.dp, cluster.devicesPerHost); ++replica)
            if (const Rank first = m_first + replica * layout.mp; hosts(first) > hosts(slowest))
                slowest = first;
        m_members = {ringMembers(layout, kModelRing, slowest), ringMembers(layout, kDataRing, m_first)};
    }

    Nanos now = 0;
    Nanos compute = 0;
    Nanos busy = 0;
    std::size_t next = 0;

    Rank lastRank() const { return m_first + m_profile.layout.dp * m_profile.layout.mp - 1; }

    /// Gives the time at which the pass sends its result.
    Nanos run(const SchedulePart& part) {
        const Chunk& chunk = m_outline.chunks[std::max(part.chunk, 0)];
        const bool forward = part.role == OpRole::Forward;
        PassTime pass;
        if (part.role == OpRole::Optimize) {
            pass = walk(m_outline.update, true, true);
        } else if (!forward && part.microBatch == m_profile.pipeline.microBatches - 1) {
            pass = walk(chunk.backward, true, false);
        } else {
            // Any other pass waits for its own calls, so it takes the same time whenever it runs.
            std::optional<PassTime>& known = m_passes[2 * std::max(part.chunk, 0) + (forward ? 0 : 1)];
            pass = *(known ? known : known = walk(forward ? chunk.forward : chunk.backward, false, true));
        }
        compute += pass.compute;
        busy += pass.total;
        return std::exchange(now, now + pass.total) + pass.untilSend;
    }

private:
    struct Cursor {
        Nanos time = 0;
        Nanos compute = 0;
        /// When the host has issued all so far.
        Nanos issued = 0;
    };

    void runOps(const StretchTime& time, std::int64_t ops, Cursor& cursor) const {
        cursor.time = std::max(cursor.time + time.onDevice, cursor.issued + time.whenIssued);
        cursor.compute += time.onDevice;
        cursor.issued += ops * m_dispatch;
    }

    Nanos price(CommKind kind, Ring ring, Bytes bytes) {
        const auto [entry, added] = m_prices.try_emplace(std::tuple(kind, ring, bytes));
        if (added)
            entry->second = crowdedTime(m_cluster, kind, m_members[ring == kModelRing ? 0 : 1], bytes);
        return entry->second;
    }

    /// Gives the call's end. The calls of dp go in order, on whichever stream they are.
    Nanos call(const CallProfile& call, Cursor& cursor) {
        cursor.issued += callIssueTime(m_cluster, std::ssize(m_members[call.ring == kModelRing ? 0 : 1]));
        const Nanos start = call.ring == kDataRing ? std::max(cursor.time, m_sideStream) : cursor.time;
        const Nanos end = start + price(call.kind, call.ring, call.bytes);
        if (call.ring == kDataRing)
            m_sideStream = end;
        if (!call.onSideStream)
            cursor.time = end;
        return end;
    }

    void runPiece(const Item& item, bool last, Cursor& cursor) {
        const auto piece = static_cast<std::size_t>(item.piece);
        const std::vector<Stretch>& stretches = m_profile.unitAt(item.index).pieces[piece];
        const std::vector<StretchTime>& times = m_times[kindOfUnit(item.index, m_profile.model.layers)][piece];
        const Nanos operandsReady = m_ready[item.index];
        for (std::size_t i = 0; i < stretches.size(); ++i) {
            const Stretch& stretch = stretches[i];
            if (!stretch.ops.empty()) {
                cursor.time = std::max(cursor.time, operandsReady);
                runOps(times[i], std::ssize(stretch.ops), cursor);
            }
            if (stretch.call && (last || !stretch.call->lastMicroBatchOnly))
                if (const Nanos end = call(*stretch.call, cursor); stretch.call->onSideStream)
                    m_ready[item.index] = end;
        }
    }

    void onBucket(const Item& item, bool last, Cursor& cursor) {
        const Bucket& bucket = m_outline.buckets[item.index];
        if (item.kind == Item::Kind::ClearBucket) {
            const DType dtype = m_profile.model.dtype;
            const double elements = static_cast<double>(bucket.bytes) / static_cast<double>(sizeOf(dtype));
            const Nanos time = m_cluster.computeTime({elements, bucket.bytes, dtype});
            runOps({time, std::max(time, m_dispatch)}, 1, cursor);
        } else if (last) {
            const Nanos end = call({CommKind::AllReduce, kDataRing, bucket.bytes, m_profile.layout.overlap}, cursor);
            for (const int unit : bucket.units)
                m_ready[unit] = end;
        }
    }

    PassTime walk(const std::vector<Item>& items, bool last, bool drains) {
        Cursor cursor{now, 0, now};
        PassTime pass;
        for (const Item& item : items) {
            if (item.kind == Item::Kind::Piece)
                runPiece(item, last, cursor);
            else if (item.kind == Item::Kind::Send)
                pass.untilSend = cursor.time - now;
            else if (item.kind != Item::Kind::Receive)
                onBucket(item, last, cursor);
        }
        pass.total = std::max(cursor.time, drains ? m_sideStream : 0) - now;
        pass.compute = cursor.compute;
        return pass;
    }

    const StepProfile& m_profile;
    const Cluster& m_cluster;
    Nanos m_dispatch = costsOf(m_cluster).dispatch;
    const ComputeTimes& m_times;
    const StageOutline& m_outline;
    Rank m_first;
    std::array<std::vector<Rank>, 2> m_members;
    Nanos m_sideStream = 0;
    /// By unit: when the last call for it on the side stream ends.
    std::vector<Nanos> m_ready;
    std::vector<std::optional<PassTime>> m_passes;
    std::map<std::tuple<CommKind, Ring, Bytes>, Nanos> m_prices;
};

/// Lets each stage run until it needs what another has not sent yet. A transfer starts when both ends are there.
void runSchedules(const StepProfile& profile, const Cluster& cluster, std::vector<StageClock>& clocks) {
    const int stages = profile.layout.pp, chunks = stages * profile.layout.virtualStages;
    const std::size_t microBatches = profile.pipeline.microBatches;
    std::vector<std::array<Nanos, 2>> transfers(stages);
    for (int stage = 0; stage < stages && stages > 1; ++stage) {
        for (const int backward : {0, 1}) {
            const std::array ends = {clocks[(stage + (backward != 0 ? 1 : stages - 1)) % stages].lastRank(),
                                     clocks[stage].lastRank()};
            transfers[stage][backward] = crowdedTime(cluster, CommKind::Send, ends, (*profile.units)[1].outputBytes);
        }
    }
    std::vector<Nanos> sent(2 * microBatches * chunks, kNever);
    for (bool moved = true; std::exchange(moved, false);) {
        for (int stage = 0; stage < stages; ++stage) {
            StageClock& clock = clocks[stage];
            const std::vector<SchedulePart>& parts = profile.schedules[stage];
            for (; clock.next < parts.size(); ++clock.next, moved = true) {
                const SchedulePart& part = parts[clock.next];
                const Nanos ready = clock.now + costsOf(cluster).passOverhead;
                if (part.role == OpRole::Optimize) {
                    clock.now = ready;
                    clock.run(part);
                    continue;
                }
                const int backward = part.role == OpRole::Backward ? 1 : 0;
                const int chunk = std::max(part.chunk, 0) * stages + stage;
                Nanos* const byChunk = &sent[(backward * microBatches + part.microBatch) * chunks];
                if (const int from = chunk + (backward != 0 ? 1 : -1); from >= 0 && from < chunks) {
                    if (byChunk[from] == kNever)
                        break;
                    clock.now = std::max(ready, byChunk[from]) + transfers[stage][backward];
                } else {
                    clock.now = ready;
                }
                byChunk[chunk] = clock.run(part);
            }
        }
    }
}

} // namespace
} // namespace models

StepPrediction predictStep(const StepProfile& profile, const Cluster& cluster) {
    const models::UnitProfiles& units = *profile.units;
    const models::ComputeTimes times = models::priceOps(units, cluster);
    std::vector<models::StageClock> clocks;
    clocks.reserve(profile.layout.pp);
    for (int stage = 0; stage < profile.layout.pp; ++stage)
        clocks.emplace_back(profile, cluster, times, stage);
    models::runSchedules(profile, cluster, clocks);

    StepPrediction prediction;
    prediction.stepTime =
        costsOf(cluster).stepOverhead + std::ranges::max_element(clocks, {}, &models::StageClock::now)->now;
    const auto busiest = std::ranges::max_element(clocks, {}, &models::StageClock::busy);
    prediction.compute = busiest->compute;
    prediction.communication = busiest->busy - busiest->compute;
    for (const StepProfile::Stage& stage : profile.stages)
        prediction.stages.push_back(stage.memory);
    prediction.memory = std::ranges::max(prediction.stages, {}, &MemoryByKind::total);

    const int layers = profile.model.layers;
    prediction.parameters = units[0].parameters + layers * units[1].parameters + units[2].parameters;
    if (profile.model.tiedEmbeddings)
        prediction.parameters -= paddedFor(profile.model, profile.layout).vocabulary * profile.model.hidden;
    // A backward pass does twice the forward one's work.
    const double flopsOfRank = 3 * (units[0].forwardFlops + layers * units[1].forwardFlops + units[2].forwardFlops) *
                               profile.pipeline.microBatches / profile.layout.pp;
    const std::size_t width = sizeOf(profile.model.dtype);
    const double peak = width == 2   ? cluster.device.flops16
                        : width == 4 ? cluster.device.flops32
                                     : cluster.device.flops64;
    prediction.utilization = secondsAtRate(flopsOfRank, peak) * 1e9 / static_cast<double>(prediction.stepTime);
    return prediction;
}

Result<StepPrediction> predictStep(const ModelSpec& model, const ParallelLayout& layout, const Cluster& cluster) {
    return predictStep(*SS_TRY(profileStep(model, layout)), cluster);
}

} // namespace shardscope
