// Repaints of the timeline and the mesh. Each must stay within 16 ms.

#include "tests/bench/bench.h"
#include "tests/bench/large_job.h"
#include "tests/support/recordings.h"
#include "ui/scene/mesh_scene.h"
#include "ui/scene/timeline_scene.h"

#include <QPainter>

#include <cmath>

namespace shardscope::bench {
namespace {

constexpr QSize kTimelineSize(1400, 800);

/// 8 ranks of 1.25M spans each.
const SummaryPtr& tenMillionSpans() {
    static const SummaryPtr summary = RecordingSummary::build(test::tracedRecording(8, 50, 8334, false));
    return summary;
}

/// 16,384 ranks.
const SummaryPtr& largeRun() {
    static const SummaryPtr summary = [] {
        Progress progress;
        return RecordingSummary::build(simulate(largeJob(128), progress).value().recording);
    }();
    return summary;
}

ViewState stateOf(const SummaryPtr& summary, const Shape& mesh = {}) {
    return {.workspace = test::workspaceOf({summary, &summary->recording()}, mesh),
            .cursor = summary->recording().end / 2};
}

TimelineFrame frameOf(const SummaryPtr& summary, TimelineDetail detail) {
    const int room = kTimelineSize.height() - TimelineFrame::chromeHeight(*summary, kTimelineSize.height());
    TimelineFrame frame{.state = stateOf(summary),
                        .summary = summary,
                        .layout = std::make_shared<const TimelineLayout>(layOutTimeline(*summary, {detail}, room, {})),
                        .window = {0, static_cast<double>(summary->recording().end)}};
    frame.place({{}, kTimelineSize});
    return frame;
}

/// Pans at one zoom, so that no two pictures are alike.
void pan(benchmark::State& state, TimelineFrame frame) {
    const double whole = frame.window.length;
    frame.window.length = whole / static_cast<double>(state.range(0));
    QImage image(kTimelineSize, QImage::Format_RGB32);
    double place = 0;
    measure(state, [&] {
        place = std::fmod(place + 0.0137, 1);
        frame.window.from = place * (whole - frame.window.length);
        image.fill(Theme::light().canvas);
        QPainter painter(&image);
        TimelineScene(frame).paint(painter, image.rect(), Theme::light());
    });
}

void summariseTenMillionSpans(benchmark::State& state) {
    const std::shared_ptr<const Recording> recording(tenMillionSpans(), &tenMillionSpans()->recording());
    measure(state, [&] { benchmark::DoNotOptimize(RecordingSummary::build(recording)); });
}
BENCHMARK(summariseTenMillionSpans)->Iterations(2)->Unit(benchmark::kMillisecond);

void panTenMillionSpans(benchmark::State& state) {
    pan(state, frameOf(tenMillionSpans(), TimelineDetail::Streams));
}
BENCHMARK(panTenMillionSpans)
    ->ArgName("zoom")
    ->RangeMultiplier(4)
    ->Range(1, 16384)
    ->Iterations(30)
    ->Unit(benchmark::kMillisecond);

void panLargeRun(benchmark::State& state) {
    pan(state, frameOf(largeRun(), TimelineDetail::Automatic));
}
BENCHMARK(panLargeRun)->ArgName("zoom")->Arg(1)->Arg(8)->Arg(64)->Iterations(30)->Unit(benchmark::kMillisecond);

/// What a step by op repaints on 16,384 ranks: the timeline's upper layer over its kept base, and all of the mesh.
void stepLargeRun(benchmark::State& state) {
    const SummaryPtr& summary = largeRun();
    TimelineFrame frame = frameOf(summary, TimelineDetail::Automatic);
    frame.state = stateOf(summary, {128, 16, 8});
    const QSize meshSize(260, 280);
    const auto layout = std::make_shared<const MeshLayout>(
        layOutMesh(*summary, frame.state.workspace->meshes, MeshScene::roomIn(meshSize), state.range(0) != 0));
    const auto states = std::make_shared<StateCache>(summary);
    std::vector<Moment> stops = {frame.state.cursor};
    while (std::ssize(stops) <= state.max_iterations)
        stops.push_back(nextStop(summary->recording(), {}, stops.back(), StepUnit::Op, Direction::Forwards));
    QImage base(kTimelineSize, QImage::Format_RGB32);
    base.fill(Qt::white);
    QImage image = base.copy();
    auto stop = stops.begin();
    measure(state, [&] {
        frame.state.cursor = *stop++;
        QPainter painter(&image);
        painter.drawImage(0, 0, base);
        TimelineScene(frame).paintOverlay(painter, Theme::light());
        MeshScene(frame.state, summary, layout, MeshMode::State, meshSize, states).paint(painter, {}, Theme::light());
    });
}
BENCHMARK(stepLargeRun)->ArgName("folded")->Arg(1)->Arg(0)->Iterations(30)->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope::bench
