#pragma once

#include "base/progress.h"

#include <QObject>

#include <functional>
#include <memory>
#include <vector>

namespace shardscope {

/// Slow work, off the window's thread. The newest request wins: an earlier one is asked to stop, and its result is
/// dropped. Only the destructor and `stopAndWait` wait, so the work must own what it reads, and should heed its
/// `Progress`.
class BackgroundTask : public QObject {
public:
    /// What to do with a result, on the window's thread.
    using Delivery = std::function<void()>;
    /// Whether new work may begin while stopped work has yet to end.
    enum class Overlap : std::uint8_t { Never, Allowed };

    explicit BackgroundTask(QObject* parent = nullptr, Overlap overlap = Overlap::Never);
    ~BackgroundTask() override;

    /// `done` gets what `work` gives, on the window's thread, unless the task was stopped first.
    template <typename Work, typename Done>
    void start(Work work, Done done) {
        start([work = std::move(work), done = std::move(done)](Progress& progress) -> Delivery {
            return [done, result = std::make_shared<decltype(work(progress))>(work(progress))] {
                done(std::move(*result));
            };
        });
    }
    void start(std::function<Delivery(Progress&)> work);
    void stop();
    /// For work that writes a file which the caller is about to touch.
    void stopAndWait();

    bool busy() const { return m_newest != nullptr; }
    /// Null unless busy.
    const Progress* progress() const;

private:
    struct Request;

    void customEvent(QEvent* event) override;
    void beginIfFree();

    Overlap m_overlap;
    /// Those whose threads run, and at most one that waits for them.
    std::vector<std::unique_ptr<Request>> m_requests;
    /// The one whose result is wanted.
    Request* m_newest = nullptr;
};

} // namespace shardscope
