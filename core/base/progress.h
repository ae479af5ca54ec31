#pragma once

#include <atomic>
#include <mutex>
#include <stop_token>
#include <string>

namespace shardscope {

/// Slow work says how far it is, and learns that it should stop. Any thread may read it, on a timer of its own.
class Progress {
public:
    Progress() = default;
    explicit Progress(std::stop_token stop) : m_stop(std::move(stop)) {}

    /// Starts a phase such as "Reading main.pdmodel", of unknown length.
    void begin(std::string phase) {
        const std::scoped_lock lock(m_mutex);
        m_phase = std::move(phase);
        m_fraction = -1;
    }
    void setFraction(double fraction) { m_fraction.store(fraction, std::memory_order_relaxed); }
    bool stopRequested() const { return m_stop.stop_requested(); }
    std::stop_token stopToken() const { return m_stop; }

    std::string phase() const {
        const std::scoped_lock lock(m_mutex);
        return m_phase;
    }
    /// From 0 to 1 within the phase, or negative if unknown.
    double fraction() const { return m_fraction.load(std::memory_order_relaxed); }

private:
    std::stop_token m_stop;
    mutable std::mutex m_mutex;
    std::string m_phase;
    std::atomic<double> m_fraction = -1;
};

} // namespace shardscope
