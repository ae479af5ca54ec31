#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/graph/graph_view.h"

#include <QAbstractItemModelTester>
#include <QComboBox>
#include <QLineEdit>
#include <QMenu>
#include <QTabBar>
#include <QTableView>
#include <QTreeWidget>

#include <algorithm>

namespace shardscope {
using namespace test;

class GraphPanelTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;
    WorkspacePtr m_gpt;

    static GraphView& viewOf(Window& window, const QString& panel = "graph") {
        return window.find<GraphView>({}, &window.panel(panel));
    }

    static const graph::Box* boxCalled(const GraphView& view, std::string_view title) {
        const auto& boxes = view.scene()->drawing().boxes;
        const auto found = std::ranges::find(boxes, title, [](const graph::Box& box) { return box.caption.title; });
        return found == boxes.end() ? nullptr : &*found;
    }

    /// A point on the title of a box, after bringing it into sight.
    static QPoint pointOn(GraphView& view, std::string_view title) {
        const graph::Box* box = boxCalled(view, title);
        if (box == nullptr)
            throw std::runtime_error(fmt::format("no box is called {}", title));
        const QRectF bounds = view.scene()->boundsOf(box->rect);
        view.centreOn(bounds.topLeft(), 1);
        return view.fromScene(bounds.topLeft() + QPointF(24, 10)).toPoint();
    }

    std::filesystem::path annotatedSketch() const {
        return m_scratch.write("annotated.yaml", R"(sketch: |
  x = input([4, 8])
  w = parameter([8, 2])
  y = matmul(x, w)
  z = relu(y)
meshes:
  all: {ranks: [0, 1], axes: [mp]}
shard:
  x: {mesh: all, spec: [null, mp]}
  w: {mesh: all, spec: [mp, null]}
)");
    }

private slots:
    void initTestCase() {
        Progress progress;
        m_gpt = must(openWorkspace({sourcePath("samples/gpt-on-8-ranks")}, {.fidelity = Fidelity::Shapes, .steps = 1},
                                   progress));
    }

    void clicksSelectOpsAndTensors() {
        Window window(m_scratch.write("split.yaml", kSplitMatmul));
        GraphView& view = viewOf(window);
        QCOMPARE(boxCalled(view, "all_reduce")->caption.traffic, "ranks 0, 1 · 24 B");
        QTest::mouseClick(&view, Qt::LeftButton, {}, pointOn(view, "all_reduce"));
        QCOMPARE(window.document().selection().op->op().shortType(), "all_reduce");

        const auto& labels = view.scene()->drawing().tensors;
        const auto partial =
            std::ranges::find(labels, "P", [](const graph::TensorLabel& label) { return label.caption.placement; });
        QVERIFY(partial != labels.end());
        QCOMPARE(partial->caption.shape, "[2, 3]");
        const QPointF point = view.scene()->boundsOf(partial->rect).center();
        VERIFY_CONTAINS(view.scene()->hitAt(point)->tooltip.toStdString(), "Read by pd_op.all_reduce");
        QTest::mouseClick(&view, Qt::LeftButton, {}, view.fromScene(point).toPoint());
        QCOMPARE(window.document().selection().variable, "y");
    }

    void theMenuRunsToAnOp() {
        Window window(m_scratch.write("split.yaml", kSplitMatmul));
        GraphView& view = viewOf(window);
        const QPoint point = pointOn(view, "all_reduce");
        QContextMenuEvent event(QContextMenuEvent::Mouse, point, view.mapToGlobal(point));
        QApplication::sendEvent(&view, &event);
        QMenu* menu = view.findChild<QMenu*>();
        QCOMPARE(menu->actions()[0]->text(), "Run to all_reduce");
        menu->actions()[0]->trigger();
        menu->close();
        window.waitUntilIdle();
        QCOMPARE(window.document().cursor(), window.document().recording()->calls[0].end);
        QCOMPARE(view.scene()->cursorBox(), boxCalled(view, "all_reduce"));
    }

    void aHangMarksItsOp() {
        Window window(m_scratch.write("hang.yaml", kBothSendFirst));
        GraphView& view = viewOf(window);
        QCOMPARE(view.scene()->cursorBox(), boxCalled(view, "send"));
        QCOMPARE(boxCalled(view, "send")->caption.traffic, "to rank 1 · 16 B");
        QCOMPARE(view.scene()->legend(Theme::light()).back().label, "has a finding");
    }

    void groupsOpenInPlace() {
        Window window;
        window.show(m_gpt);
        GraphView& view = viewOf(window);
        QVERIFY(boxCalled(view, "softmax") == nullptr);
        const QPoint point = pointOn(view, "attention");
        QTest::mouseClick(&view, Qt::LeftButton, {}, point);
        QTest::mouseDClick(&view, Qt::LeftButton, {}, point);
        window.waitUntilIdle();
        QVERIFY(boxCalled(view, "softmax") != nullptr);
        QTest::keyClick(&view, Qt::Key_Return);
        window.waitUntilIdle();
        QVERIFY(boxCalled(view, "softmax") == nullptr);

        window.action("Expand All").trigger(); // overtaken before it is laid out
        window.trigger("Collapse All");
        QCOMPARE(view.scene()->drawing().boxes.size(), std::size_t{3});
        window.trigger("Expand All");
        QVERIFY(boxCalled(view, "softmax_grad") != nullptr);
        VERIFY_CONTAINS(window.panel("graph").picture(false)->scene->dot().value(), "softmax_grad");
    }

    void goingBackShowsWhatWasThere() {
        Window window;
        window.show(m_gpt);
        window.document().select({.process = 0});
        Panel& panel = window.panel("graph");
        GraphView& view = viewOf(window);
        std::vector<QImage> pictures;
        const auto step = [&](Direction direction) {
            for (int op = 0; op < 9; ++op)
                window.document().step(StepUnit::Op, direction);
            window.waitUntilIdle();
        };
        for (int turn = 0; turn < 6; ++turn) {
            pictures.push_back(window.picture({}, &panel));
            step(Direction::Forwards);
            const graph::Box* lit = view.scene()->cursorBox();
            QVERIFY(!(*view.scene()->drawing().nesting)[lit->node].isGroup());
            QVERIFY(view.visibleArea().contains(view.scene()->boundsOf(lit->rect)));
            QVERIFY(view.zoom() > 0.65);
            QVERIFY(window.picture({}, &panel) != pictures.back());
        }
        for (; !pictures.empty(); pictures.pop_back()) {
            step(Direction::Backwards);
            QCOMPARE(window.picture({}, &panel), pictures.back());
        }
    }

    void showsTheChosenRankAndItsStartup() {
        Window window;
        window.show(m_gpt);
        GraphView& view = viewOf(window);
        window.document().setCursor(m_gpt->recording->end);
        QTest::keyClick(&window.find<QComboBox>("Rank", &window.panel("graph")), Qt::Key_End);
        window.waitUntilIdle();
        QCOMPARE(view.scene()->drawing().subject.program, m_gpt->job->ranks[7].main);
        window.document().setCursor(0);
        window.waitUntilIdle();
        QCOMPARE(view.scene()->drawing().subject.program, m_gpt->job->ranks[7].startup);
        QVERIFY(graphSubtitleOf(view.scene()->marks()).startsWith("startup"));
    }

    void theOutlineFindsAndTheGraphReveals() {
        Window window;
        window.show(m_gpt);
        Panel& outline = window.panel("outline");
        auto& tree = window.find<QTreeView>("Outline", &outline);
        const QAbstractItemModelTester tester(tree.model());
        auto& search = window.find<QLineEdit>("Search", &outline);
        search.setText("GELU_grad");
        QCOMPARE(tree.model()->rowCount(), 1);
        QTest::keyClick(&search, Qt::Key_Return);
        window.waitUntilIdle();
        QCOMPARE(window.document().selection().op->op().type, "gelu_grad");
        const GraphView& view = viewOf(window);
        QVERIFY(view.visibleArea().contains(view.scene()->boundsOf(boxCalled(view, "gelu_grad")->rect)));
        search.clear();
        QCOMPARE(tree.currentIndex().parent().data().toString(), "MLP grad");
    }

    void passesCompareAndSelect() {
        Window window(annotatedSketch());
        window.trigger("Passes");
        Panel& panel = window.panel("passes");
        auto& passes = window.find<QTreeWidget>("Passes", &panel);
        auto& table = window.find<QTableView>("Ops", &panel);
        const QAbstractItemModelTester tester(table.model());
        QTest::keyClick(&passes, Qt::Key_End);
        QTest::keyClick(&window.find<QComboBox>("Compare with", &panel), Qt::Key_Down);
        window.waitUntilIdle();
        const QModelIndexList added =
            table.model()->match(table.model()->index(0, 2), Qt::DisplayRole, "all_reduce", 1, Qt::MatchContains);
        QCOMPARE(added.size(), 1);
        QCOMPARE(added[0].siblingAtColumn(0).data().toString(), "+");
        table.scrollTo(added[0]);
        QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(added[0]).center());
        const Op& op = window.document().selection().op->op();
        QVERIFY(!op.reason.empty() && added[0].siblingAtColumn(3).data().toString().contains(qt(op.reason)));

        window.find<QTabBar>("Comparison", &panel).setCurrentIndex(2);
        window.waitUntilIdle();
        const GraphView& view = viewOf(window, "passes");
        QVERIFY(boxCalled(view, "all_reduce")->caption.inserted);
        QVERIFY(!boxCalled(view, "matmul")->caption.inserted);
        QCOMPARE(view.scene()->marks().selectedNode, boxCalled(view, "all_reduce")->node);
    }

    void theCommandLineComparesPasses() {
        const std::string job = annotatedSketch().string();
        VERIFY_CONTAINS(runShardscope({"passes", job}).out, " 1. read: 4 ops");
        const CommandResult compared = runShardscope({"passes", job, "--rank", "1", "--from", "read"});
        QCOMPARE(compared.exitCode, 0);
        VERIFY_CONTAINS(compared.out, "all_reduce");
        VERIFY_CONTAINS(compared.out, "[8, 2] → [4, 2]");
        const CommandResult mistyped = runShardscope({"passes", job, "--to", "raed"});
        QCOMPARE(mistyped.exitCode, 2);
        VERIFY_CONTAINS(mistyped.err, "did you mean 'read'?");
        VERIFY_CONTAINS(runShardscope({"passes", job, "--rank", "2"}).err, "there is no rank 2: the job has 2 ranks");
        VERIFY_CONTAINS(runShardscope({"passes", m_scratch.write("split.yaml", kSplitMatmul).string()}).err,
                        "no pass ran");
    }
};

SHARDSCOPE_TEST(GraphPanelTest)

} // namespace shardscope

#include "graph_panel_test.moc"
