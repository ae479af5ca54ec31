#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/document/cursor.h"
#include "ui/shell/scrubber.h"
#include "ui/shell/transport_bar.h"
#include "ui/widgets/elided_label.h"

#include <QAbstractButton>

namespace shardscope {
using namespace test;

class TransportTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    std::filesystem::path job() const { return m_scratch.write("scenario.yaml", kSplitMatmul); }
    static std::string opAtCursor(Window& window) {
        const Document& document = window.document();
        const Span span = spanAtCursor(*document.recording(), 0, document.cursor()).value();
        const std::string& name = document.recording()->sites[span.site].name;
        return name.substr(name.find('.') + 1);
    }
    static void stepTo(Window& window, std::string_view op) {
        for (int tries = 0; tries < 10 && opAtCursor(window) != op; ++tries)
            window.press(Qt::Key_F11);
    }

private slots:
    void stepsByEachUnit() {
        Window window(job());
        stepTo(window, "matmul");
        window.click("Step Over");
        QCOMPARE(opAtCursor(window), "all_reduce");
        VERIFY_CONTAINS(window.find<ElidedLabel>("sentence").text().toStdString(), "all_reduce");
        QVERIFY(window.find<ElidedLabel>("position").text().startsWith("step 1, "));

        window.trigger("By Communication");
        window.press(Qt::Key_F10);
        QCOMPARE(window.document().cursor(), window.document().recording()->calls[1].end);
        QVERIFY(window.find<ElidedLabel>("position").text().startsWith("step 2, "));

        window.trigger("By Training Step");
        window.press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(opAtCursor(window), "add");
        QVERIFY(window.find<ElidedLabel>("position").text().startsWith("step 1, "));
        window.click("Go to the End");
        QCOMPARE(window.document().cursor(), window.document().recording()->end);
        window.click("Restart");
        QCOMPARE(window.document().cursor(), 0);
    }

    void goingBackShowsExactlyWhatWasThere() {
        Window window(job());
        std::vector<QImage> seen;
        for (int i = 0; i < 5; ++i) {
            seen.push_back(window.picture());
            window.press(Qt::Key_F10);
            QVERIFY(window.picture() != seen.back());
        }
        for (; !seen.empty(); seen.pop_back()) {
            window.press(Qt::Key_F10, Qt::ShiftModifier);
            QCOMPARE(window.picture(), seen.back());
        }
    }

    void stepsInTheSelectedRankOrInAll() {
        Window window(m_scratch.write("uneven.yaml", std::string(kSplitMatmul) + "jitter: 0.3\n"));
        Document& document = window.document();
        document.select({.process = 1});
        const auto stopsToTheEnd = [&] {
            int stops = 0;
            for (document.setCursor(0); document.cursor() < document.recording()->end; ++stops)
                window.press(Qt::Key_Period);
            return stops;
        };
        const int own = stopsToTheEnd();
        window.trigger("All Ranks");
        QVERIFY(stopsToTheEnd() > own);
    }

    void playsBothWaysAndStopsAtTheEnds() {
        Window window(job());
        auto& transport = window.find<TransportBar>();
        window.press(Qt::Key_Space);
        QVERIFY(transport.playing());
        window.press(Qt::Key_Space);
        QVERIFY(!transport.playing());
        window.trigger("64×");
        window.click("play");
        QTRY_VERIFY(!transport.playing());
        QCOMPARE(window.document().cursor(), window.document().recording()->end);
        window.click("Play Backwards");
        QTRY_VERIFY(!transport.playing());
        QCOMPARE(window.document().cursor(), 0);
    }

    void runsToBreakpointsAndBackRetraces() {
        Window window(job());
        Document& document = window.document();
        stepTo(window, "all_reduce");
        const Moment first = document.cursor();
        window.press(Qt::Key_F9);
        window.press(Qt::Key_F5);
        QCOMPARE(document.cursor(), document.recording()->calls[1].end);
        window.press(Qt::Key_F5);
        QCOMPARE(document.cursor(), document.recording()->end);
        window.click("Back");
        window.click("Back");
        QCOMPARE(document.cursor(), first);
        window.click("Forward");
        window.press(Qt::Key_F5, Qt::ShiftModifier);
        QCOMPARE(document.cursor(), first);
        window.press(Qt::Key_F10, Qt::ControlModifier);
        QCOMPARE(document.cursor(), document.recording()->calls[1].end);
    }

    void theScrubberSpansTheRun() {
        Window window(job());
        auto& scrubber = window.find<Scrubber>();
        const Moment end = window.document().recording()->end;
        QTest::mouseClick(&scrubber, Qt::LeftButton);
        QVERIFY(std::abs(window.document().cursor() - end / 2) < end / 50);
        QTest::mouseClick(&scrubber, Qt::LeftButton, {}, {scrubber.width() - 1, 10});
        QCOMPARE(window.document().cursor(), end);
    }
};

SHARDSCOPE_TEST(TransportTest)

} // namespace shardscope

#include "transport_test.moc"
