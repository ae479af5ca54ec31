#include "ui/shell/stop_search.h"

#include <QElapsedTimer>

namespace shardscope {

void BreakSearch::start(Moment from, Direction direction, std::size_t most,
                        const std::function<void(std::vector<Stop>)>& done) {
    constexpr qint64 kMostMillisecondsAtOnce = 60;
    m_task.stop();
    const WorkspacePtr workspace = m_document.state().workspace;
    std::vector<Breakpoint> breakpoints;
    for (const BreakpointMark& mark : m_document.marks().breakpoints)
        if (mark.enabled && m_document.recording() != nullptr)
            parseBreakpoint(mark.text, *workspace).map([&](Breakpoint parsed) {
                breakpoints.push_back(std::move(parsed));
            });
    if (breakpoints.empty())
        return done({});

    QElapsedTimer clock;
    clock.start();
    StopSearch search{from, direction, most, m_document.focusedProcess(),
                      [&] { return !clock.hasExpired(kMostMillisecondsAtOnce); }};
    if (auto stops = findStops(*workspace, breakpoints, search))
        return done(std::move(*stops));
    search.goOn = nullptr;
    m_task.start(
        [workspace, breakpoints, search](Progress& progress) {
            StopSearch patient = search;
            patient.goOn = [&] { return !progress.stopRequested(); };
            return findStops(*workspace, breakpoints, patient).value_or(std::vector<Stop>());
        },
        done);
}

} // namespace shardscope
