#pragma once

#include "base/progress.h"

#include <QObject>

#include <functional>
#include <memory>
#include <thread>

namespace shardscope {

/// One piece of slow work at a time, off the window's thread. Starting another, or being destroyed, stops the one under
/// way and waits for it, so the work must heed its `Progress` and own what it reads.
class BackgroundTask : public QObject {
public:
    using QObject::QObject;

    /// `done` gets what `work` gives, on the window's thread, unless the task was stopped first.
    template <typename Work, typename Done>
    void start(Work work, Done done) {
        run([work = std::move(work), done = std::move(done)](Progress& progress) -> std::function<void()> {
            return [done, result = std::make_shared<decltype(work(progress))>(work(progress))] {
                done(std::move(*result));
            };
        });
    }
    void stop();

    bool busy() const { return m_progress != nullptr; }
    /// Null unless busy.
    const Progress* progress() const { return m_progress.get(); }

private:
    void run(std::function<std::function<void()>(Progress&)> work);

    std::stop_source m_stop;
    std::shared_ptr<Progress> m_progress;
    std::jthread m_worker;
};

} // namespace shardscope
