// The walk-through of docs/first-steps.md, so that it stays true.

#include "tests/support/window.h"
#include "ui/inspector/values_view.h"
#include "ui/scenario/yaml_editor.h"

#include <QAbstractButton>

namespace shardscope {
using namespace test;

class FirstStepsTest : public QObject {
    Q_OBJECT

private slots:
    void stepsThroughTheGpt() {
        Window window;
        window.click("sample gpt-on-8-ranks");
        QCOMPARE(window.find<QAbstractButton>("outcome").text(), "Finished");
        const RankValues& values = window.find<ValuesView>().values();
        const auto alike = [&](int a, int b) {
            return identical(*values.ranks[a].elements(), *values.ranks[b].elements());
        };
        QCOMPARE(values.ranks.size(), 4U);
        QVERIFY(!alike(0, 1));

        const QImage before = window.picture("gpt");
        window.press(Qt::Key_F10);
        QVERIFY(alike(0, 1) && alike(2, 3) && !alike(0, 2));
        window.picture("gpt-reduced");
        window.press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(window.picture(), before);

        window.document().select({.process = 0, .variable = "embedding_0.w_0"});
        QCOMPARE(formatRegion(values.ranks[1].region.value()), "[10:20, 0:16]");
        const Tensor weight = *values.ranks[0].elements();
        window.trigger("By Training Step");
        window.press(Qt::Key_F10);
        QVERIFY(!identical(weight, *values.ranks[0].elements()));
        window.picture("gpt-weight");
    }

    void mendsTheHang() {
        Window window;
        window.click("sample both-send-first");
        window.panel("scenario");
        auto& editor = window.find<YamlEditor>();
        editor.setPlainText(editor.toPlainText().replace("send(x, to=0)\n      y = recv([4], from=0)",
                                                         "y = recv([4], from=0)\n      send(x, to=0)"));
        window.press(Qt::Key_Return, Qt::ControlModifier);
        QCOMPARE(window.find<QAbstractButton>("outcome").text(), "Finished");
        window.trigger("Undo Edit Scenario");
        QCOMPARE(window.find<QAbstractButton>("outcome").text(), "Hang");
    }
};

SHARDSCOPE_TEST(FirstStepsTest)

} // namespace shardscope

#include "first_steps_test.moc"
