#include "ui/widgets/background_task.h"

namespace shardscope {

void BackgroundTask::stop() {
    m_worker = {};
    m_progress = nullptr;
}

void BackgroundTask::run(std::function<std::function<void()>(Progress&)> work) {
    stop();
    m_stop = {};
    m_progress = std::make_shared<Progress>(m_stop.get_token());
    m_worker = std::jthread([this, work = std::move(work), progress = m_progress](const std::stop_token& stopped) {
        const std::stop_callback passOn(stopped, [this] { m_stop.request_stop(); });
        const auto deliver = [this, progress, done = work(*progress)] {
            if (progress != m_progress)
                return;
            stop();
            done();
        };
        QMetaObject::invokeMethod(this, deliver, Qt::QueuedConnection);
    });
}

} // namespace shardscope
