// Results change threads through a join, and not through Qt's queued calls, whose locks ThreadSanitizer cannot see.

#include "ui/document/background_task.h"

#include <QCoreApplication>

#include <thread>
#include <utility>

namespace shardscope {

struct BackgroundTask::Request {
    std::function<Delivery(Progress&)> work;
    std::stop_source stop;
    Progress progress{stop.get_token()};
    Delivery delivery;
    std::atomic<bool> ended = false;
    /// Last, so that it is joined before the rest goes.
    std::jthread thread;
};

BackgroundTask::BackgroundTask(QObject* parent, Overlap overlap) : QObject(parent), m_overlap(overlap) {}

BackgroundTask::~BackgroundTask() {
    stopAndWait();
}

void BackgroundTask::start(std::function<Delivery(Progress&)> work) {
    stop();
    m_newest = m_requests.emplace_back(std::make_unique<Request>()).get();
    m_newest->work = std::move(work);
    beginIfFree();
}

void BackgroundTask::stop() {
    Request* const stopped = std::exchange(m_newest, nullptr);
    if (stopped == nullptr)
        return;
    stopped->stop.request_stop();
    if (!stopped->thread.joinable())
        m_requests.pop_back();
}

void BackgroundTask::stopAndWait() {
    stop();
    m_requests.clear();
}

const Progress* BackgroundTask::progress() const {
    return m_newest != nullptr ? &m_newest->progress : nullptr;
}

void BackgroundTask::beginIfFree() {
    if (m_newest == nullptr || m_newest->thread.joinable() || (m_overlap == Overlap::Never && m_requests.size() > 1))
        return;
    m_newest->thread = std::jthread([this, &request = *m_newest, ending = new QEvent(QEvent::User)] {
        request.delivery = std::exchange(request.work, nullptr)(request.progress);
        // Freeing a large result takes time, which the window should not spend.
        if (request.progress.stopRequested())
            request.delivery = nullptr;
        request.ended = true;
        QCoreApplication::postEvent(this, ending);
    });
}

void BackgroundTask::customEvent(QEvent*) {
    Delivery delivery;
    if (m_newest != nullptr && m_newest->ended)
        delivery = std::move(std::exchange(m_newest, nullptr)->delivery);
    std::erase_if(m_requests, [this](const auto& request) { return request->ended && request.get() != m_newest; });
    beginIfFree();
    if (delivery)
        delivery();
}

} // namespace shardscope
