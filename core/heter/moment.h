#pragma once

// Where the micro-batches are at one moment.

#include "heter/run.h"

namespace shardscope::heter {

struct WorkerMoment {
    /// Forward, and then backward. Queues are in the order of arrival.
    std::array<std::vector<const Task*>, 2> running;
    std::array<std::vector<const Task*>, 2> queued;
    /// The micro-batches whose forward half has begun here and whose backward half has not ended.
    int inFlight = 0;

    int queueDepth() const { return static_cast<int>(queued[0].size() + queued[1].size()); }
};
WorkerMoment workerAt(const WorkerLoad& worker, Moment moment);

/// The messages that have been handed to the link and have not arrived.
std::vector<const Passage*> passagesAt(const Flows& flows, std::size_t boundary, Moment moment);
/// The last one that was sent by `moment`, or null.
const Passage* latestPassage(const Flows& flows, std::size_t boundary, Moment moment);

/// "micro-batch 2 of thread 1 in step 3". Steps count from 1, and the others from 0, as in the timeline.
std::string describe(MicroBatch batch);

} // namespace shardscope::heter
