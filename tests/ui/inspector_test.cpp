#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/inspector/description.h"
#include "ui/inspector/value_table.h"
#include "ui/inspector/values_view.h"
#include "ui/scene/export.h"
#include "ui/widgets/text_block.h"

#include <QAbstractItemModelTester>
#include <QClipboard>
#include <QDockWidget>
#include <QTableView>

#include <cmath>

namespace shardscope {
using namespace test;

class InspectorTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    std::filesystem::path job(const std::string& more = {}) const {
        return m_scratch.write("scenario.yaml", std::string(kSplitMatmul) + more);
    }
    static std::string textOf(Window& window, const QString& block) {
        return window.find<TextBlock>(block).toPlainText().toStdString();
    }
    static const RankValues& valuesOf(Window& window) { return window.find<ValuesView>().values(); }
    static RankValue holding(const Tensor& tensor) {
        return {
            .process = 0, .name = "rank 0", .version = ValueVersion{tensor}, .statistics = ValueStatistics::of(tensor)};
    }
    static QSet<QRgb> colorsOf(const RankValue& value) {
        const ValuesScene scene({.ranks = {value}, .holders = 1, .statistics = value.statistics}, 0, 300);
        const QImage image = renderScene(scene, {4, 36, 292, 20}, Theme::light());
        QSet<QRgb> colors;
        for (int y = 0; y < image.height(); ++y)
            for (int x = 0; x < image.width(); ++x)
                colors << image.pixel(x, y);
        return colors;
    }

private slots:
    void steppingShowsWhatTheOpJustWrote() {
        Window window(job());
        window.document().setCursor(window.document().recording()->calls[0].end);
        QVERIFY(textOf(window, "Subject").starts_with("all_reduce"));
        VERIFY_CONTAINS(textOf(window, "Subject"), "simulated");
        const RankValues& values = valuesOf(window);
        QCOMPARE(values.variable, "z");
        QCOMPARE(values.ranks.size(), 2U);
        QVERIFY(values.ranks[0].justChanged);
        QVERIFY(identical(*values.ranks[0].elements(), *values.ranks[1].elements()));

        window.click("Follow the Cursor", window.area().find("inspector")->dock);
        window.press(Qt::Key_F10);
        QCOMPARE(valuesOf(window).variable, "z");
        QVERIFY(!valuesOf(window).ranks[0].justChanged);
        window.press(Qt::Key_Escape);
        QCOMPARE(valuesOf(window).variable, "out");
    }

    void aLinkLeadsToTheOperand() {
        Window window(job());
        window.document().setCursor(window.document().recording()->calls[0].end);
        window.waitUntilIdle();
        auto& facts = window.find<TextBlock>("Facts");
        QTextCursor word = facts.document()->find("y", 0, QTextDocument::FindWholeWords);
        word.setPosition(word.selectionStart());
        QTest::mouseClick(facts.viewport(), Qt::LeftButton, {}, facts.cursorRect(word).center() + QPoint(3, 0));
        QCOMPARE(window.document().selection().variable, "y");
        VERIFY_CONTAINS(textOf(window, "Facts"), "partial over mp");
        window.click("Copy as Text");
        VERIFY_CONTAINS(QApplication::clipboard()->text().toStdString(), "Size: 24 B");
    }

    void eachRankHasItsIndexRange() {
        Window window(job());
        window.document().jumpTo({{.process = 1, .variable = "w"}, kNever});
        QCOMPARE(formatRegion(valuesOf(window).ranks[1].region.value()), "[2:4, 0:3]");
        window.click("Values as a Table");
        QAbstractItemModel& model = *window.find<QTableView>("Table of the values").model();
        const QAbstractItemModelTester tester(&model);
        QCOMPARE(model.headerData(0, Qt::Vertical).toString(), "2");
        QCOMPARE(model.index(1, 2).data(Qt::EditRole).toFloat(), float(valuesOf(window).ranks[1].elements()->at(5)));
        window.picture("table");
        window.document().select({.variable = "b"});
        QCOMPARE(model.rowCount(), 3);
    }

    void unknownValuesSaySo() {
        Window window(job("fidelity: shapes\n"));
        window.document().jumpTo({{.variable = "out"}, 0});
        QCOMPARE(valuesOf(window).ranks[0].absence(), "not written yet");
        window.document().setCursor(kNever);
        QCOMPARE(valuesOf(window).ranks[0].absence(), "shape only");
        QCOMPARE(valuesOf(window).statistics.text(), "");
    }

    void usersTextIsNeverMarkup() {
        Window window(job("about: '<b>bold</b> & <img src=x>'\n"));
        VERIFY_CONTAINS(textOf(window, "Notes"), "<b>bold</b> & <img src=x>");
        window.document().select({.variable = "<i>%1</i>"});
        QVERIFY(textOf(window, "Subject").starts_with("<i>%1</i>"));
    }

    void aPlacementIsFollowedBackToItsAnnotation() {
        const Layout layout{ProcessMesh::line({0, 1}, "dp"), {Placement::shard(0)}};
        auto program = std::make_shared<Program>();
        program->add({.name = "x", .layout = layout, .annotated = true});
        program->add({.name = "h", .layout = layout, .layoutReason = "It follows x.", .layoutSource = "x"});
        program->add({.name = "y", .layout = layout, .layoutReason = "It follows h.", .layoutSource = "h"});
        auto workspace = std::make_shared<Workspace>();
        workspace->plan = std::make_shared<ParallelPlan>(ParallelPlan{.stages = {{.programs = {program}}}});
        const Description description = describeSubject({.workspace = workspace, .selection = {.variable = "y"}});
        QCOMPARE(description.sentence, "It follows h.");
        VERIFY_CONTAINS(description.text(), "From: h (It follows x.)\n  From: x (You annotated it.)");
    }

    void theTableSlicesAndMarksChanges() {
        RankValue value = holding(
            Tensor::of(DType::Int64, {2, 2, 2}, std::vector<std::int64_t>{0, 1, 2, 3, 4, 5, 6, (1LL << 60) + 1}));
        value.justChanged = true;
        value.before = Tensor::of(DType::Int64, {2, 2, 2}, std::vector<std::int64_t>{0, 1, 2, 3, 4, 5, 6, 1LL << 60});
        ValueTableModel model;
        const QAbstractItemModelTester tester(&model);
        model.show(value, {1}, Theme::light());
        QCOMPARE(model.index(1, 1).data().toString(), "1152921504606846977");
        QVERIFY(model.index(1, 1).data(Qt::BackgroundRole).isValid());
        QVERIFY(!model.index(1, 0).data(Qt::BackgroundRole).isValid());
        model.show({}, {}, Theme::light());
        QCOMPARE(model.rowCount(), 0);
    }

    void oneNanOrInfAmongManyStaysVisible() {
        std::vector<float> elements(100'000, 1);
        const auto valueWith = [&](float odd) {
            elements[30'500] = odd;
            return holding(Tensor::of(DType::Float32, {100, 1000}, elements));
        };
        const QSet<QRgb> plain = colorsOf(valueWith(1));
        const QSet<QRgb> nan = colorsOf(valueWith(NAN)) - plain;
        const QSet<QRgb> infinity = colorsOf(valueWith(INFINITY)) - plain;
        QVERIFY(!nan.empty() && !infinity.empty() && !nan.intersects(infinity));
        QCOMPARE(valueWith(NAN).statistics.text(), "min 1, max 1, mean 1, 1 NaN");
    }

    void activatingAFindingJumpsToIt() {
        Window window(m_scratch.write("hang.yaml", kBothSendFirst));
        const Workspace& workspace = *window.document().workspace();
        const Finding& finding = workspace.findings.front();
        window.picture("hang");
        window.click("Restart");
        window.click(qt(finding.code));
        const Located place = locate(workspace, finding.place);
        QCOMPARE(window.document().selection().finding, 0U);
        QCOMPARE(window.document().selection().process, place.selection.process);
        QCOMPARE(window.document().cursor(), place.moment.value());
        window.click("Copy Findings");
        VERIFY_CONTAINS(QApplication::clipboard()->text().toStdString(), finding.message);
    }

    void noFindingsSaysWhatWasCheckedAndAssumed() {
        Window window(job());
        VERIFY_CONTAINS(textOf(window, "Notes"), "every call matched");
        VERIFY_CONTAINS(textOf(window, "Notes"), window.document().workspace()->assumed.at(0).text);
    }
};

SHARDSCOPE_TEST(InspectorTest)

} // namespace shardscope

#include "inspector_test.moc"
