// No text of an export or of the window runs into another, or over the edge.

#include "tests/support/text_marks.h"
#include "tests/support/window.h"
#include "ui/scene/export.h"

#include <QAbstractButton>
#include <QLabel>
#include <QPainter>
#include <QTabBar>

namespace shardscope {

using namespace test;

class LegibilityTest : public QObject {
    Q_OBJECT

    /// The samples, and built-in models at three sizes. SHARDSCOPE_LARGE adds the jobs of 16,384 ranks.
    static void addJobs() {
        QTest::addColumn<QString>("sample");
        QTest::addColumn<QString>("text");
        const bool large = qEnvironmentVariableIsSet("SHARDSCOPE_LARGE");
        for (const QString& sample :
             QDir(qt(sourcePath("samples").string())).entryList(QDir::Dirs | QDir::NoDotAndDotDot))
            if (large || !sample.contains("16384"))
                QTest::newRow(qPrintable(sample)) << sample << "";
        const QString model =
            "model: {layers: 4, hidden: 16, heads: 4, sequence: 4, vocabulary: 16, global_batch: %1}\n"
            "parallel: {%2}\njitter: 0.03\nfaults: [{slow: rank 1, factor: 2}]";
        QTest::newRow("2 ranks") << "" << model.arg(2).arg("mp: 2");
        QTest::newRow("64 ranks") << "" << model.arg(8).arg("dp: 4, mp: 4, pp: 4, zero: 1, sequence_parallel: true");
        if (large)
            QTest::newRow("16,384 ranks") << "" << model.arg(2048).arg("dp: 1024, mp: 4, pp: 4, route: passes");
    }

    static std::filesystem::path jobOfRow(const Scratch& scratch) {
        QFETCH(QString, sample);
        QFETCH(QString, text);
        return text.isEmpty() ? sourcePath("samples") / sample.toStdString()
                              : scratch.write("job.yaml", text.toStdString());
    }

    static QStringList squeezedControls(const QWidget& window) {
        QStringList squeezed;
        for (const QWidget* widget : window.findChildren<QWidget*>()) {
            const auto* label = qobject_cast<const QLabel*>(widget);
            const QString text = widget->property("text").toString();
            if (!widget->isVisible() || text.isEmpty() || (label == nullptr && !widget->inherits("QAbstractButton")))
                continue;
            if (label != nullptr && label->wordWrap() ? widget->heightForWidth(widget->width()) > widget->height()
                                                      : widget->minimumSizeHint().width() > widget->width() + 2)
                squeezed << "'" + text + "' is cut off";
        }
        return squeezed;
    }

    static void report(QStringList faults) {
        faults.removeDuplicates();
        QVERIFY2(faults.empty(), qPrintable(QString::number(faults.size()) + "\n" + faults.mid(0, 8).join("\n")));
    }

private slots:
    void theCheckNoticesFaults() {
        const auto faultsWith = [](QPoint second, bool covered) {
            return illegibleTexts({100, 60}, [&](QPainter& painter) {
                painter.drawText(10, 20, "first");
                if (covered)
                    painter.fillRect(0, 0, 100, 30, Qt::white);
                painter.drawText(second, "second");
            });
        };
        QCOMPARE(faultsWith({10, 45}, false).size(), 0);
        QCOMPARE(faultsWith({20, 24}, false).filter("overlaps").size(), 1);
        QCOMPARE(faultsWith({20, 24}, true).size(), 0);
        QCOMPARE(faultsWith({80, 45}, false).filter("edge").size(), 1);
    }

    void everyViewAndPerspectiveCanBeRead_data() { addJobs(); }

    void everyViewAndPerspectiveCanBeRead() {
        const Scratch scratch;
        Window window(jobOfRow(scratch));
        QStringList faults;
        const auto note = [&](const QString& where, const QStringList& found) {
            for (const QString& fault : found)
                faults << where + ": " + fault;
        };
        int views = 0;
        for (const std::string& view : viewNames()) {
            Progress progress;
            const auto scene = makeScene(view, window.document().state(), {}, progress);
            if (!scene)
                continue;
            ++views;
            note(qt(view), illegibleTexts((*scene)->size().toSize(), [&](QPainter& painter) {
                     (*scene)->paint(painter, {{}, (*scene)->size()}, Theme::light());
                 }));
        }
        QVERIFY(views > 0);
        auto& tabs = window.find<QTabBar>("perspectives");
        for (int tab = 0; tab < tabs.count(); ++tab) {
            tabs.setCurrentIndex(tab);
            window.waitUntilIdle();
            note(tabs.tabText(tab), squeezedControls(window));
            note(tabs.tabText(tab), illegibleTexts(window.size(), [&](QPainter& painter) { window.render(&painter); }));
        }
        report(faults);
    }
};

SHARDSCOPE_TEST(LegibilityTest)

} // namespace shardscope

#include "legibility_test.moc"
