#include "graph/nesting.h"
#include "tests/bench/bench.h"
#include "tests/graph/programs.h"
#include "ui/scene/export.h"
#include "ui/scene/graph_scene.h"

#include <QElapsedTimer>
#include <QProcess>
#include <QTemporaryDir>

namespace shardscope {
namespace {

/// The time for each op should stay about level as the program grows.
void nestProgram(benchmark::State& state) {
    const ProgramPtr program = test::transformerOf(static_cast<int>(state.range(0) / 32));
    bench::measure(state, [&] { benchmark::DoNotOptimize(graph::Nesting(program).size()); });
    state.SetItemsProcessed(state.iterations() * program->opCount());
}
BENCHMARK(nestProgram)->Arg(5'000)->Arg(50'000)->Unit(benchmark::kMillisecond);

/// Lays out the graph with these groups open, and paints a window's worth of it.
void showGraph(benchmark::State& state, const graph::NestingPtr& nesting, graph::OpenGroups open,
               graph::LayoutProcess& process) {
    Result<graph::Drawing> drawing =
        graph::draw({.program = nesting->ops().programPtr()}, nesting, std::move(open), graphMeasure(), process);
    if (!drawing)
        return state.SkipWithError(drawing.error().text().c_str());
    const GraphScene scene(std::make_shared<const graph::Drawing>(std::move(*drawing)), {}, GraphScene::Framing::Bare);
    benchmark::DoNotOptimize(renderScene(scene, {0, 0, 1100, 700}, Theme::light()));
}

/// Nesting, starting Graphviz's process, layout and paint.
void showFoldedGraphOf50000Ops(benchmark::State& state) {
    const ProgramPtr program = test::transformerOf(50'000 / 32 + 1);
    bench::measure(state, [&] {
        const auto nesting = std::make_shared<const graph::Nesting>(program);
        graph::LayoutProcess process;
        showGraph(state, nesting, nesting->overview(), process);
    });
    state.counters["ops"] = static_cast<double>(program->opCount());
}
BENCHMARK(showFoldedGraphOf50000Ops)->Iterations(3)->UseRealTime();

/// Opens the groups around an op of the forward, backward and update ops, one by one. The mean and the slowest count.
void openGroupAmong50000Ops(benchmark::State& state) {
    const auto nesting = std::make_shared<const graph::Nesting>(test::transformerOf(50'000 / 32 + 1));
    graph::LayoutProcess process;
    std::vector<graph::OpenGroups> foldings = {nesting->overview()};
    showGraph(state, nesting, foldings.front(), process);
    for (const int index : {10'000, 30'000, 49'000})
        for (const graph::NodeId node : nesting->pathTo(nesting->nodeOf(OpRef{0, index})))
            if (graph::OpenGroups open = foldings.back(); (*nesting)[node].isGroup() && open.insert(node).second)
                foldings.push_back(std::move(open));
    std::size_t opened = 0;
    double slowest = 0;
    bench::measure(state, [&] {
        QElapsedTimer timer;
        timer.start();
        showGraph(state, nesting, foldings[1 + opened++ % (foldings.size() - 1)], process);
        slowest = std::max(slowest, static_cast<double>(timer.nsecsElapsed()) / 1e6);
    });
    state.counters["slowest_ms"] = slowest;
}
BENCHMARK(openGroupAmong50000Ops)->Iterations(12)->UseRealTime();

/// The whole process: reading, running, nesting, Graphviz and the PNG.
void exportFoldedResnet(benchmark::State& state) {
    if (!bench::needsShared(state))
        return;
    const QTemporaryDir folder;
    const auto input = test::sharedPath("corpus/public/programs/resnet50-train/trainer_0_main_program.desc");
    bench::measure(state, [&] {
        QProcess process;
        process.start(qt(test::executablePath().string()),
                      {"export", qt(input.string()), "--view", "graph", "--out", folder.filePath("graph.png")});
        if (!process.waitForFinished(-1) || process.exitCode() != 0)
            state.SkipWithError("the export failed");
    });
}
BENCHMARK(exportFoldedResnet)->UseRealTime()->Unit(benchmark::kMillisecond);

/// What the graph does for one cursor step, over a window's worth of an unfolded GPT.
void repaintGraphAfterStep(benchmark::State& state) {
    Progress progress;
    const Result<WorkspacePtr> workspace = openWorkspace({test::sourcePath("samples/gpt-on-8-ranks")}, {}, progress);
    const auto first = workspace
                           ? makeGraphScene({*workspace, openingMoment(**workspace)}, {.unfolded = true}, progress)
                           : Failure(workspace.error());
    if (!first) {
        state.SkipWithError(first.error().text().c_str());
        return;
    }
    const auto& scene = static_cast<const GraphScene&>(**first);
    const auto drawing = std::make_shared<const graph::Drawing>(scene.drawing());
    GraphMarks marks = scene.marks();
    const Moment start = marks.cursor;
    int steps = 0;
    bench::measure(state, [&] {
        const std::array<ProcessId, 1> process = {0};
        marks.cursor = ++steps % 20 == 0 ? start
                                         : nextStop(*(*workspace)->recording, process, marks.cursor, StepUnit::Op,
                                                    Direction::Forwards);
        marks.standpoint = graph::standpointOf(**workspace, 0, marks.cursor);
        benchmark::DoNotOptimize(renderScene(GraphScene(drawing, marks, GraphScene::Framing::Bare), {0, 0, 1100, 700},
                                             Theme::light(), 0.85));
    });
}
BENCHMARK(repaintGraphAfterStep)->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope
