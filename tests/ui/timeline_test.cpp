#include "tests/support/recordings.h"
#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/scene/export.h"
#include "ui/timeline/timeline_view.h"

#include <QFile>
#include <QLabel>
#include <QLineEdit>
#include <QTreeWidget>
#include <QXmlStreamReader>

namespace shardscope {
using namespace test;

class TimelineTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    static TimelineView& viewOf(Window& window) {
        auto& view = window.find<TimelineView>({}, &window.panel("timeline"));
        view.setFocus();
        return view;
    }
    static TimelineFrame frameOf(const TimelineView& view) { return view.scene().value().frame(); }
    static void drag(QWidget& view, QPoint from, QPoint to, Qt::KeyboardModifiers keys = {}) {
        QTest::mousePress(&view, Qt::LeftButton, keys, from);
        QMouseEvent move(QEvent::MouseMove, to, view.mapToGlobal(to), Qt::NoButton, Qt::LeftButton, keys);
        QCoreApplication::sendEvent(&view, &move);
        QTest::mouseRelease(&view, Qt::LeftButton, keys, to);
    }
    static void wheel(QWidget& view, QPoint at, int notches) {
        QWheelEvent turn(at, view.mapToGlobal(at), {}, {0, 120 * notches}, Qt::NoButton, {}, Qt::NoScrollPhase, false);
        QCoreApplication::sendEvent(&view, &turn);
    }

private slots:
    void clicksSelectAndMoveTheCursor() {
        Window window(m_scratch.write("scenario.yaml", kSplitMatmul));
        TimelineView& view = viewOf(window);
        const Document& document = window.document();
        const Span span = spanOf(*document.recording(), 1, 1).value();
        const QPoint middle = view.scene()->rectOf(span).center();
        const Moment before = document.cursor();
        QTest::mouseClick(&view, Qt::LeftButton, {}, middle);
        QVERIFY(document.selection() == selectionOf(*document.recording(), span));
        QCOMPARE(document.cursor(), before);
        VERIFY_CONTAINS(view.scene()->hitAt(middle)->tooltip.toStdString(), "all_reduce of 24 B among ranks 0");
        VERIFY_CONTAINS(view.scene()->hitAt(middle)->tooltip.toStdString(), "predicted");
        QTest::mouseDClick(&view, Qt::LeftButton, {}, middle);
        QCOMPARE(document.cursor(), span.end);

        window.press(Qt::Key_Left);
        QCOMPARE(document.selection().span->end, span.start);
        window.press(Qt::Key_Right);
        QVERIFY(document.selection().span == span);

        drag(view, {400, 8}, {300, 60});
        QCOMPARE(document.cursor(), frameOf(view).momentAt(300));
        drag(view, {301, 50}, {350, 50}); // by its line
        QCOMPARE(document.cursor(), frameOf(view).momentAt(350));
    }

    void zoomsAboutThePointerAndPans() {
        Window window;
        window.show(workspaceOf(layeredRecording(2, 8)));
        TimelineView& view = viewOf(window);
        const TimeWindow all = view.shownWindow();
        const Moment under = frameOf(view).momentAt(500);
        wheel(view, {500, 60}, 6);
        QVERIFY(view.shownWindow().length < all.length / 4);
        QVERIFY(std::abs(frameOf(view).xOf(under) - 500) < 0.1);
        drag(view, {500, 60}, {400, 60});
        QVERIFY(std::abs(frameOf(view).xOf(under) - 400) < 0.1);

        const TimeWindow zoomed = view.shownWindow();
        window.press(Qt::Key_D);
        QVERIFY(view.shownWindow().from > zoomed.from);
        window.press(Qt::Key_A);
        QCOMPARE(view.shownWindow().from, zoomed.from);
        window.press(Qt::Key_W);
        QVERIFY(view.shownWindow().length < zoomed.length);
        window.press(Qt::Key_S);
        QCOMPARE(view.shownWindow().length, zoomed.length);
        window.press(Qt::Key_F);
        QVERIFY(view.shownWindow() == all);
    }

    void followsTheCursorAndComesBackExactly() {
        Window window;
        window.show(workspaceOf(layeredRecording(2, 8)));
        TimelineView& view = viewOf(window);
        view.showTime({0, 150'000});
        std::vector<QImage> seen;
        for (int step = 0; step < 14; ++step) {
            seen.push_back(window.picture({}, &view));
            window.press(Qt::Key_F11);
            QVERIFY(view.shownWindow().contains(window.document().cursor()));
        }
        QVERIFY(view.shownWindow().from > 0);
        QVERIFY(seen.front() != seen.back());
        for (; !seen.empty(); seen.pop_back()) {
            window.press(Qt::Key_F11, Qt::ShiftModifier);
            QCOMPARE(window.picture({}, &view), seen.back());
        }
    }

    void aHangEndsInOpenBarsAndAFlag() {
        Window window(m_scratch.write("hang.yaml", kBothSendFirst));
        TimelineView& view = viewOf(window);
        const Span stuck = spanAt(*window.document().recording(), 0, 0, window.document().cursor()).value();
        const std::string tooltip = view.scene()->hitAt(view.scene()->rectOf(stuck).center())->tooltip.toStdString();
        VERIFY_CONTAINS(tooltip, "never ends");
        VERIFY_CONTAINS(tooltip, "rank 1 never came");
        QTest::mouseClick(&view, Qt::LeftButton, {}, findingMarks(frameOf(view)).at(0).bounds.center().toPoint());
        QVERIFY(window.document().selection().finding == 0U);
    }

    void searchesAndAddsUpAnArea() {
        Window window;
        window.show(workspaceOf(tracedRecording(2, 2, 40)));
        TimelineView& view = viewOf(window);
        const Document& document = window.document();
        view.showTime({static_cast<double>(document.recording()->end) - 1e5, 1e5});
        window.press(Qt::Key_Slash);
        auto& field = window.find<QLineEdit>("Find spans");
        QVERIFY(field.hasFocus());
        QTest::keyClicks(&field, "Stray");
        window.press(Qt::Key_Return);
        QCOMPARE(document.recording()->sites[document.selection().span.value().site].name, "stray");
        QCOMPARE(window.find<QLabel>("matches").text(), "1 of 1");
        QVERIFY(view.shownWindow().contains(document.selection().span->start));

        view.setFocus();
        window.press(Qt::Key_F);
        const QRect stray = view.scene()->rectOf(*document.selection().span);
        drag(view, stray.topLeft() + QPoint(-60, 3), stray.topRight() + QPoint(60, 6), Qt::ShiftModifier);
        window.picture("timeline-area");
        auto& totals = window.find<QTreeWidget>("areaTotals");
        QCOMPARE(totals.topLevelItem(0)->text(0), "stray");
        QCOMPARE(totals.topLevelItem(0)->text(2), "1.2 ms");
        window.press(Qt::Key_Escape);
        QVERIFY(!totals.isVisible() && document.selection().span);
    }

    void pinsSortsAndFolds() {
        Window window;
        window.show(workspaceOf(layeredRecording(8, 4, 5)));
        TimelineView& view = viewOf(window);
        const auto groups = [&] { return frameOf(view).layout->groups; };
        const auto nameOfGroup = [&](int index, int x) {
            return QPoint(x, frameOf(view).yOf(groups()[index].top) + 6);
        };
        window.trigger("Sort by Compute");
        QCOMPARE(groups().front().process, 5);
        window.trigger("Sort by Wait");
        QCOMPARE(groups().back().process, 5);
        QTest::mouseClick(&view, Qt::LeftButton, {}, nameOfGroup(7, 40));
        QVERIFY(window.document().selection().process == 5);
        window.press(Qt::Key_P);
        QVERIFY(groups().front().process == 5 && groups().front().pinned);

        const TimelineGroup before = groups()[1];
        QTest::mouseClick(&view, Qt::LeftButton, {}, nameOfGroup(1, 10));
        QVERIFY(groups()[1].unfolded != before.unfolded && groups()[1].height != before.height);
        QTest::mouseClick(&view, Qt::LeftButton, {}, nameOfGroup(1, 10));
        QCOMPARE(groups()[1].height, before.height);
    }

    void oneOddRankShowsInAHeatMap() {
        Window window;
        window.show(workspaceOf(layeredRecording(2048, 4, 1421)));
        TimelineView& view = viewOf(window);
        const TimelineFrame frame = frameOf(view);
        QCOMPARE(frame.layout->detail, TimelineDetail::HeatMap);
        QCOMPARE(frame.mostScroll(), 0);
        QCOMPARE(frame.layout->groups.front().process, 1421);
        const auto band = std::ranges::find_if(frame.layout->rows, [](const TimelineRow& row) {
            return row.members.start <= 1421 && 1421 < row.members.end;
        });
        QCOMPARE(band->process, 1421);
        QTest::mouseDClick(&view, Qt::LeftButton, {}, {40, frame.yOf(band->top)});
        const TimelineFrame opened = frameOf(view);
        QCOMPARE(opened.layout->detail, TimelineDetail::Strips);
        QVERIFY(std::ranges::count(opened.visibleGroups(), 1421, &TimelineGroup::process) == 1);
    }

    void ranksWithNoDataDoNotCrowdOutTheOthers() {
        const auto recording = tracedRecording(1, 1, 10);
        for (Rank rank = 1; rank < 300; ++rank)
            recording->processes.push_back({.name = "absent", .rank = rank, .end = ProcessEnd::NoData});
        const TimelineLayout layout = layOutTimeline(*RecordingSummary::build(recording), {}, 400, {});
        QCOMPARE(layout.detail, TimelineDetail::Streams);
        QCOMPARE(layout.groups.size(), 1U);
    }

    void aLargeRecordingIsSummarisedInTheBackground() {
        Window window;
        window.document().setWorkspace(workspaceOf(tracedRecording(1, 1, 170'000, false)));
        QVERIFY(window.showPanel("timeline")->busy());
        QVERIFY(viewOf(window).scene());
    }

    void aStillImageSaysWhatItIs() {
        const auto recording = tracedRecording(2, 1, 24);
        Progress progress;
        for (const bool measured : {true, false}) {
            recording->measured = measured;
            const auto scene = must(makeScene("timeline", {workspaceOf(recording)}, {.width = 30'000}, progress));
            must(exportPicture(*scene, {{}, scene->size()}, Theme::dark(), m_scratch.path("timeline.svg")));
            QFile file(m_scratch.path("timeline.svg"));
            QVERIFY(file.open(QIODevice::ReadOnly));
            QXmlStreamReader reader(&file);
            QStringList texts;
            while (!reader.atEnd())
                if (reader.readNext() == QXmlStreamReader::Characters)
                    texts << reader.text().toString();
            QVERIFY(!reader.hasError());
            QCOMPARE(texts.contains("measured"), measured);
            QCOMPARE(texts.contains("predicted"), !measured);
            for (const char* text : {"Timeline", "rank 1", "stream 20", "step 1", "waiting", "<b>&copy"})
                QVERIFY2(texts.contains(text), text);
        }
        VERIFY_CONTAINS(errorOf(makeScene("timeline", {workspaceOf(recording)}, {.mode = "size"}, progress)),
                        "use rank, wait or compute");
    }
};

SHARDSCOPE_TEST(TimelineTest)

} // namespace shardscope

#include "timeline_test.moc"
