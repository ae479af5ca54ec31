#pragma once

#include <QObject>
#include <QThreadPool>

#include <functional>
#include <stop_token>

namespace shardscope {

/// Does one piece of work at a time off the UI thread. The newest request wins.
class LatestJob : public QObject {
public:
    /// What to do on the UI thread with the result.
    using Delivery = std::function<void()>;

    LatestJob() { m_pool.setMaxThreadCount(1); }
    ~LatestJob() override {
        cancel();
        m_pool.waitForDone();
    }

    void start(std::function<Delivery(const std::stop_token&)> work) {
        cancel();
        m_stop = std::stop_source();
        m_busy = true;
        m_pool.start([this, stop = m_stop.get_token(), work = std::move(work)] {
            if (stop.stop_requested())
                return;
            QMetaObject::invokeMethod(this, [this, stop, deliver = work(stop)] {
                if (stop.stop_requested())
                    return;
                m_busy = false;
                deliver();
            });
        });
    }
    void cancel() {
        m_stop.request_stop();
        m_busy = false;
    }
    bool busy() const { return m_busy; }

private:
    QThreadPool m_pool;
    std::stop_source m_stop;
    bool m_busy = false;
};

} // namespace shardscope
