#include "heter/moment.h"

#include <algorithm>

namespace shardscope::heter {

WorkerMoment workerAt(const WorkerLoad& worker, Moment moment) {
    WorkerMoment now;
    for (const Task& task : worker.tasks) {
        if (task.queued >= moment)
            break;
        const int half = task.backward ? 1 : 0;
        if (moment <= task.start)
            now.queued[half].push_back(&task);
        else if (moment <= task.end)
            now.running[half].push_back(&task);
        now.inFlight += task.backward ? -int{task.end < moment} : int{task.start < moment};
    }
    return now;
}

std::vector<const Passage*> passagesAt(const Flows& flows, std::size_t boundary, Moment moment) {
    std::vector<const Passage*> under;
    for (const Passage& passage : flows.passages[boundary]) {
        if (passage.sent >= moment)
            break;
        if (moment <= passage.arrived)
            under.push_back(&passage);
    }
    return under;
}

const Passage* latestPassage(const Flows& flows, std::size_t boundary, Moment moment) {
    const std::vector<Passage>& all = flows.passages[boundary];
    const auto after = std::ranges::upper_bound(all, moment, {}, &Passage::sent);
    return after == all.begin() ? nullptr : &after[-1];
}

std::string describe(MicroBatch batch) {
    return fmt::format("micro-batch {} of thread {} in step {}", batch.index, batch.thread, batch.step + 1);
}

} // namespace shardscope::heter
