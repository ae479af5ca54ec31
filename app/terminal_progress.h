#pragma once

#include "base/progress.h"

#include <thread>

namespace shardscope {

/// While it lives, Ctrl+C asks its `Progress` to stop, and a second Ctrl+C ends the process at once. Where standard
/// error is a terminal, work that proves not to be quick shows its phase there, on one line that is cleared afterwards.
class TerminalProgress {
public:
    TerminalProgress();
    ~TerminalProgress();

    Progress& progress() { return m_progress; }
    /// Clears the line. If the work was interrupted, it says so and ends the process by that signal, as shells expect.
    void finish();

private:
    void watch(const std::stop_token& done);

    std::stop_source m_stop;
    Progress m_progress{m_stop.get_token()};
    std::jthread m_watcher;
};

} // namespace shardscope
