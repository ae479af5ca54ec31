// A cursor step must repaint the whole window within 16 ms.

#include "tests/bench/bench.h"
#include "tests/bench/large_job.h"
#include "ui/shell/main_window.h"

#include <QApplication>
#include <QThread>

namespace shardscope::bench {
namespace {

void settle(const MainWindow& window) {
    for (int calm = 0; calm < 3; calm = window.busy() ? 0 : calm + 1)
        QApplication::processEvents();
}

/// Each iteration steps one op, and then lays out and paints all that the step touched.
void stepThrough(benchmark::State& state, const Result<WorkspacePtr>& workspace) {
    if (!workspace)
        return state.SkipWithError(workspace.error().text().c_str());
    MainWindow window;
    window.resize(1920, 1080);
    window.show();
    Document& document = window.document();
    document.setWorkspace(*workspace);
    settle(window);
    measure(state, [&] {
        if (document.cursor() == document.recording()->end)
            document.setCursor(0);
        document.step(StepUnit::Op, Direction::Forwards);
        settle(window);
    });
}

void cursorStepOfGpt(benchmark::State& state) {
    Progress progress;
    stepThrough(state, openWorkspace({test::sourcePath("samples/gpt-on-8-ranks")}, {}, progress));
}
BENCHMARK(cursorStepOfGpt)->Iterations(300);

void cursorStepOfLargeJob(benchmark::State& state) {
    Progress progress;
    stepThrough(state, openScenario(largeScenario(static_cast<int>(state.range(0)) / 128), {}, progress));
}
BENCHMARK(cursorStepOfLargeJob)->ArgName("ranks")->Arg(1024)->Arg(16384)->Iterations(100);

/// From the file to a window in which every panel has its picture.
void openLargeJobInWindow(benchmark::State& state) {
    MainWindow window;
    window.resize(1920, 1080);
    window.show();
    measure(state, [&] {
        window.document().open({test::sourcePath("samples/gpt-on-16384-ranks")});
        while (window.busy()) {
            QApplication::processEvents();
            QThread::msleep(2);
        }
        settle(window);
    });
    if (window.document().recording() == nullptr)
        state.SkipWithError("the job did not open");
}
BENCHMARK(openLargeJobInWindow)->Iterations(1)->UseRealTime()->MeasureProcessCPUTime();

} // namespace
} // namespace shardscope::bench
