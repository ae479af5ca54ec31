#include "tests/support/recordings.h"
#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/mesh/mesh_panel.h"
#include "ui/scene/export.h"

namespace shardscope {
using namespace test;

class MeshPanelTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    static MeshPanel& meshOf(Window& window) { return static_cast<MeshPanel&>(window.panel("mesh")); }
    static void clickRank(MeshPanel& mesh, ProcessId rank) {
        QTest::mouseClick(&mesh, Qt::LeftButton, {}, mesh.scene().value().rectOf(rank).center());
    }
    /// The looks of a state, with what they refer to.
    struct Looks {
        explicit Looks(ViewState from, MeshMode mode = MeshMode::State)
            : state(std::move(from)), summary(RecordingSummary::build(state.workspace->recording)), states(summary),
              of(state, *summary, states, mode, Theme::light()) {}
        QString text(ProcessId process) const { return of.linesOf({&process, 1}).join(" | "); }

        ViewState state;
        SummaryPtr summary;
        StateCache states;
        MeshLooks of;
    };
    WorkspacePtr open(std::string_view scenario) const {
        Progress progress;
        return must(openWorkspace({m_scratch.write("scenario.yaml", scenario)}, {}, progress));
    }

private slots:
    void aStageOfAModelIsDrawnOnce() {
        const WorkspacePtr workspace = open("model: {layers: 2, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\n"
                                            "parallel: {dp: 2, mp: 2, pp: 2}\nfidelity: shapes");
        QCOMPARE(workspace->meshes.size(), 3);
        const MeshLayout layout =
            layOutMesh(*RecordingSummary::build(workspace->recording), workspace->meshes, {600, 400}, false);
        QCOMPARE(layout.cells.size(), 8);
    }

    void trainersFaceTheirServers() {
        Window window;
        window.click("sample hot-server");
        window.showPerspective("program");
        const MeshScene scene = meshOf(window).scene().value();
        for (ProcessId trainer = 0; trainer < 4; ++trainer) {
            QCOMPARE(scene.rectOf(trainer).top(), scene.rectOf(trainer + 4).top());
            QVERIFY(scene.rectOf(trainer + 4).left() - scene.rectOf(trainer).right() > scene.rectOf(trainer).width());
        }
    }

    void theStartupIsNotCalledForward() {
        Window window;
        window.click("sample gpt-on-8-ranks");
        ViewState state = window.document().state();
        const ProcessId first = 0;
        state.cursor = nextStop(*state.workspace->recording, {&first, 1}, 0, StepUnit::Op, Direction::Forwards);
        while (activityAt(*state.workspace->recording, 0, state.cursor).state != ActivityState::Computing)
            state.cursor =
                nextStop(*state.workspace->recording, {&first, 1}, state.cursor, StepUnit::Op, Direction::Forwards);
        VERIFY_CONTAINS(Looks(state).text(0).toStdString(), "starting up");
    }

    void clicksAndArrowsSelect() {
        Window window;
        window.show(workspaceOf(layeredRecording(6, 2), {2, 3}));
        MeshPanel& mesh = meshOf(window);
        const Selection& selection = window.document().selection();
        clickRank(mesh, 1);
        QVERIFY(selection.process == 1);
        window.press(Qt::Key_Down);
        QVERIFY(selection.process == 4);
        window.press(Qt::Key_Right);
        window.press(Qt::Key_Right);
        QVERIFY(selection.process == 5);
        VERIFY_CONTAINS(mesh.scene()->hitAt(mesh.scene()->rectOf(5).center())->tooltip.toStdString(), "pp 1, mp 2");
        clickRank(mesh, 5);
        QVERIFY(!selection.process);
        clickRank(mesh, 0);
        window.press(Qt::Key_Escape);
        QVERIFY(!selection.process);
    }

    void stepsBackExactlyInEveryMode() {
        Window window(m_scratch.write("scenario.yaml", kSplitMatmul));
        MeshPanel& mesh = meshOf(window);
        QImage lastMode;
        for (const char* mode : {"Colour by Wait", "Colour by Bytes", "Colour by Memory", "Colour by State"}) {
            window.trigger(mode);
            const QImage before = window.picture({}, &mesh);
            QVERIFY(std::exchange(lastMode, before) != before);
            for (int step = 0; step < 3; ++step)
                window.press(Qt::Key_F11);
            QCOMPARE(window.picture({}, &mesh) != before,
                     QString(mode).endsWith("State") || QString(mode).endsWith("Memory"));
            for (int step = 0; step < 3; ++step)
                window.press(Qt::Key_F11, Qt::ShiftModifier);
            QCOMPARE(window.picture({}, &mesh), before);
        }
    }

    void aTensorShowsEachRanksRange() {
        const Looks looks({.workspace = open(kSplitMatmul), .selection = {.variable = "w"}});
        QCOMPARE(looks.text(0), "[0:2, 0:3] | piece 1 of 2");
        QCOMPARE(looks.text(1), "[2:4, 0:3] | piece 2 of 2");
        QCOMPARE(looks.of.lookOf(1).fill, Theme::shardColor(1).rgb());
        QCOMPARE(looks.of.caption(), "w [4, 3] is S0");
    }

    void aLongRangeShowsTheAxesThatAreSplit() {
        const WorkspacePtr wide =
            open("ranks:\n  0-1:\n    sketch: |\n      w = parameter([128, 500])\n      y = relu(w)\n"
                 "meshes: {all: {ranks: [0, 1], axes: [mp]}}\n"
                 "shard: {w: {mesh: all, spec: [null, mp]}}\n");
        QCOMPARE(Looks({.workspace = wide, .selection = {.variable = "w"}}).text(1), "[:, 500:1000] | piece 2 of 2");
    }

    void culpritWaiterAndNoDataDifferInPattern() {
        const WorkspacePtr hung =
            open("ranks:\n"
                 "  0:\n    sketch: |\n      x = input([4])\n      y = all_reduce(x, group=[0, 1])\n"
                 "  1:\n    sketch: |\n      x = input([4])\n");
        const auto recording = std::make_shared<Recording>(*hung->recording);
        recording->processes.push_back({.name = "rank 2", .rank = 2, .end = ProcessEnd::NoData});
        const Looks looks({workspaceOf(recording), recording->end});
        QCOMPARE(looks.text(0), "all_reduce | stuck");
        QCOMPARE(looks.text(1), "culprit | finished");
        QCOMPARE(looks.text(2), "no data");
        QCOMPARE(looks.of.lookOf(0).pattern, CellLook::Pattern::Stuck);
        QCOMPARE(looks.of.lookOf(1).pattern, CellLook::Pattern::Plain);
        QCOMPARE(looks.of.lookOf(2).pattern, CellLook::Pattern::Dashed);
        QCOMPARE(Looks({workspaceOf(recording)}, MeshMode::Bytes).text(2), "–");
    }

    void theFooterNamesWhatItHasNoRoomFor() {
        const WorkspacePtr split = open(kSplitMatmul);
        const SummaryPtr summary = RecordingSummary::build(split->recording);
        const QSize size(140, 180);
        const auto layout =
            std::make_shared<const MeshLayout>(layOutMesh(*summary, split->meshes, MeshScene::roomIn(size), true));
        const MeshScene scene({.workspace = split, .selection = {.variable = "w"}}, summary, layout, MeshMode::State,
                              size);
        const Hit footer = scene.hitAt({20, 170}).value();
        QCOMPARE(footer.tooltip, "w [4, 3] is S0\npiece 1\npiece 2");
        QVERIFY(!footer.selection.process);
    }

    void oneOddRankInAThousandStandsAlone() {
        const WorkspacePtr workspace = workspaceOf(layeredRecording(1024, 2, 421), {16, 8, 8});
        const MeshLayout layout = layOutMesh(*RecordingSummary::build(workspace->recording), workspace->meshes,
                                             MeshScene::roomIn({260, 280}), true);
        QCOMPARE(layout.cells.size(), 8U);
        QCOMPARE(layout.cells[layout.cellOf[421]].members.length(), 1);
        QVERIFY(layout.cellSize.height() >= 26);
    }

    void everyRankHasACellThatFits() {
        for (const Shape& shape :
             {Shape{1}, Shape{2}, Shape{7}, Shape{2, 2, 2}, Shape{3, 5}, Shape{100}, Shape{64, 2, 8}}) {
            const auto ranks = static_cast<int>(elementCount(shape));
            const WorkspacePtr workspace = workspaceOf(layeredRecording(ranks, 1), shape);
            const SummaryPtr summary = RecordingSummary::build(workspace->recording);
            for (const bool byHost : {false, true}) {
                for (const QSize room : {QSize(120, 90), QSize(240, 196), QSize(900, 600)}) {
                    const MeshLayout layout =
                        layOutMesh(*summary, std::span(workspace->meshes).first(byHost ? 0 : 1), room, false);
                    QCOMPARE(std::ssize(layout.cells), ranks);
                    for (ProcessId rank = 0; rank < ranks; rank += 1 + ranks / 20) {
                        const MeshCell& cell = layout.cells.at(layout.cellOf[rank]);
                        QVERIFY(QRect({}, room).contains(cell.rect));
                        QCOMPARE(layout.cellAt(QRectF(cell.rect).center()), &cell);
                    }
                }
            }
        }
    }

    void marksWhereHostsMeet() {
        const WorkspacePtr workspace = workspaceOf(layeredRecording(16, 1), {4, 4});
        const MeshLayout layout =
            layOutMesh(*RecordingSummary::build(workspace->recording), workspace->meshes, {400, 400}, true);
        QCOMPARE(layout.hostBoundaries.size(), 4U);
        for (const QLineF& line : layout.hostBoundaries)
            QVERIFY(line.y1() > layout.cells[7].rect.bottom() && line.y2() < layout.cells[8].rect.top());
    }

    void refusesAnUnknownMode() {
        Progress progress;
        VERIFY_CONTAINS(errorOf(makeScene("mesh", {workspaceOf(layeredRecording(2, 1))}, {.mode = "heat"}, progress)),
                        "use state, wait, bytes or memory");
    }
};

SHARDSCOPE_TEST(MeshPanelTest)

} // namespace shardscope

#include "mesh_panel_test.moc"
