#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "io/files.h"
#include "tests/support/window.h"
#include "ui/scene/checkpoint_scene.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/scene_view.h"

#include <QAbstractItemModelTester>
#include <QComboBox>
#include <QDialog>
#include <QLineEdit>
#include <QSlider>
#include <QTreeView>
#include <QUndoStack>

using namespace shardscope;
using namespace shardscope::test;

namespace {

std::filesystem::path checkpointSample() {
    return sourcePath("samples/checkpoint-to-four-ranks");
}

std::shared_ptr<const CheckpointScene> shownCheckpoint(Window& window) {
    return std::dynamic_pointer_cast<const CheckpointScene>(window.panel("checkpoint").picture(false)->scene);
}

void typeInto(Window& window, const QString& field, const QString& text) {
    auto& edit = window.find<QLineEdit>(field);
    edit.selectAll();
    QTest::keyClick(&edit, Qt::Key_Delete);
    QTest::keyClicks(&edit, text);
    QTest::keyClick(&edit, Qt::Key_Return);
    window.waitUntilIdle();
}

bool hasFindingCoded(Window& window, const std::string& code) {
    return std::ranges::count(window.document().workspace()->findings, code, &Finding::code) > 0;
}

} // namespace

class CheckpointPanelTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void showsWhereTheTargetCutsHeadsApart() {
        Window window(checkpointSample());
        const QAbstractItemModelTester tester(window.find<QTreeView>("Tensors by ranks").model());
        QCOMPARE(shownCheckpoint(window)->source().badCuts(), std::vector<std::int64_t>());
        QCOMPARE(shownCheckpoint(window)->target().badCuts(), (std::vector<std::int64_t>{6, 18}));
        QVERIFY(hasFindingCoded(window, "fused_order"));
        window.picture("checkpoint-heads");

        typeInto(window, "Target mesh", "2x2");
        QVERIFY(shownCheckpoint(window)->target().badCuts().empty() && !hasFindingCoded(window, "fused_order"));
        QCOMPARE(window.find<QLineEdit>("Placements of this tensor").text(), "R,S1");
        typeInto(window, "Placements of this tensor", "S0,S2");
        VERIFY_CONTAINS(window.banner(), "it has no axis 2");
        window.document().undoStack()->undo();
        window.waitUntilIdle();
        QCOMPARE(window.find<QLineEdit>("Target mesh").text(), "4");
    }

    void stepsThroughThePiecesOfAFusedWeight() {
        Window window(checkpointSample());
        auto& tensors = window.find<QTreeView>("Tensors by ranks");
        QTest::mouseClick(tensors.viewport(), Qt::LeftButton, {},
                          tensors.visualRect(tensors.model()->index(2, 0)).center());
        window.waitUntilIdle();
        QCOMPARE(window.document().selection().variable, std::string("layers.0.gate_up_proj.weight"));
        window.press(Qt::Key_BracketRight);
        window.press(Qt::Key_BracketRight);
        const int piece = window.find<QSlider>("Piece").value();
        QCOMPARE(describeMoves(*shownCheckpoint(window)->source().subject, piece),
                 std::string("Piece 2 of 8: [0:16, 12:18] stays on rank 0, where it is [0:16, 6:12] (384 B)."));
        window.picture("checkpoint-piece");

        auto& colors = window.find<QComboBox>("Colour by");
        QTest::keyClick(&colors, Qt::Key_Up);
        window.waitUntilIdle();
        const auto scene = shownCheckpoint(window);
        const CheckpointSubject& subject = *scene->source().subject;
        QCOMPARE(subject.valuesAfter.values.at(6), subject.valuesBefore.values.at(12));
        VERIFY_CONTAINS(scene->hitAt(scene->target().box.topLeft() + QPointF(2, 2))->tooltip.toStdString(),
                        "gate 0: columns 0:6");
    }

    void writesTheTargetAndReadsItBack() {
        const Scratch scratch;
        Window window(checkpointSample());
        typeInto(window, "Target mesh", "1");
        for (const bool again : {false, true}) {
            window.trigger("Write the Checkpoint…");
            auto& dialog = window.find<QDialog>();
            window.find<QLineEdit>("Write to", &dialog).setText(qt(scratch.path("out").string()));
            window.click("Write", &dialog);
            QCOMPARE(window.find<ElidedLabel>("writing").text(),
                     again ? "Nothing was written." : "Wrote out. Read back, every value is in its place.");
        }
        VERIFY_CONTAINS(window.banner(), "exists already");
        QCOMPARE(must(checkpoint::readCheckpoint(scratch.path("out"))).tensors.size(), 11U);
    }

    void splitsAWeightAndNamesItsColumns() {
        Window window(checkpointSample());
        window.trigger("Split a Fused Weight…");
        window.find<QLineEdit>("Parts", &window.find<QDialog>()).setText("q, k, v");
        window.click("Split", &window.find<QDialog>());
        QCOMPARE(shownCheckpoint(window)->source().subject->tensor->shape, (Shape{16, 16}));

        window.document().select({.variable = "layers.1.o_proj.weight"});
        window.waitUntilIdle();
        QTest::keyClick(&window.find<QComboBox>("Columns"), Qt::Key_End);
        window.waitUntilIdle();
        QVERIFY(window.document().workspace()->checkpoint->conversion.fused.contains("layers.0.o_proj.weight"));
    }

    void exportsEveryMode() {
        const Scratch scratch;
        const auto exported = [&](const std::string& mode) {
            return runShardscope({"export", checkpointSample(), "--view", "checkpoint", "--mode", mode, "--select",
                                  "embed.weight", "--out", scratch.path("c.svg")});
        };
        for (const char* mode : {"tensors", "values", "ranks,piece=2"})
            QCOMPARE(exported(mode).exitCode, 0);
        VERIFY_CONTAINS(must(readFile(scratch.path("c.svg"))), "[8:16, 0:16] goes from rank 0 to rank 1");
        VERIFY_CONTAINS(exported("piece=9").err, "moves in 4 pieces");
        VERIFY_CONTAINS(exported("heads").err, "under 'fused'");
    }
};

SHARDSCOPE_TEST(CheckpointPanelTest)
#include "checkpoint_panel_test.moc"
