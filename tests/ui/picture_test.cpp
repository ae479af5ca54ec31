#include "io/files.h"
#include "tests/support/test.h"
#include "ui/scene/cell_image.h"
#include "ui/scene/export.h"
#include "ui/scene/paint.h"
#include "ui/widgets/scene_view.h"

#include <QPainter>
#include <QSignalSpy>
#include <QWheelEvent>
#include <QXmlStreamReader>

namespace shardscope {
using namespace test;

namespace {

/// A label at the top left, and a red square in the far corner.
class CornerScene : public Scene {
public:
    explicit CornerScene(QSizeF size, QString label = {}) : m_size(size), m_label(std::move(label)) {}

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF&, const Theme& theme) const override {
        drawLabel(painter, {0, 0, 300, 20}, m_label, Theme::font(), theme.text);
        painter.fillRect(QRectF(m_size.width() - 10, m_size.height() - 10, 10, 10), Qt::red);
    }

private:
    QSizeF m_size;
    QString m_label;
};

} // namespace

class PictureTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    Result<ExportedPicture> write(const CornerScene& scene, const char* name, double scale = 1) const {
        return exportPicture(scene, {{}, scene.size()}, Theme::light(), m_scratch.path(name), scale);
    }

private slots:
    void labelsElideAndThenVanish() {
        QImage image(200, 20, QImage::Format_RGB32);
        QPainter painter(&image);
        const QString text = "a_rather_long_variable_name";
        const auto drawn = [&](qreal room) {
            return drawLabel(painter, {0, 0, room, 20}, text, Theme::font(), Qt::black);
        };
        QCOMPARE(drawn(200), textWidth(text, Theme::font()));
        QVERIFY(drawn(70) > 40 && drawn(70) <= 70);
        QCOMPARE(drawn(14), 0.0);
    }

    void svgKeepsAnyTextAsText() {
        must(write(CornerScene({400, 40}, "<b>&amp;\"x\"\x01"), "text.SVG"));
        QXmlStreamReader reader(QByteArray::fromStdString(must(readFile(m_scratch.path("text.SVG")))));
        QString text;
        while (!reader.atEnd())
            if (reader.readNext() == QXmlStreamReader::StartElement && reader.name() == QString("text"))
                text += reader.readElementText();
        QVERIFY2(!reader.hasError(), qPrintable(reader.errorString()));
        QVERIFY2(text.startsWith("<b>&amp;\"x\""), qPrintable(text));
    }

    void cellsAreEnlargedForViewersThatWouldBlurThem() {
        struct Cells : Scene {
            QSizeF size() const override { return {60, 40}; }
            void paint(QPainter& painter, const QRectF&, const Theme&) const override {
                QImage cells(3, 2, QImage::Format_RGB32);
                cells.fill(Qt::red);
                drawCellImage(painter, {{}, size()}, cells);
            }
        };
        must(exportPicture(Cells(), {0, 0, 60, 40}, Theme::light(), m_scratch.path("cells.svg")));
        const QString svg = qt(must(readFile(m_scratch.path("cells.svg"))));
        const QByteArray png = QByteArray::fromBase64(svg.section("base64,", 1).section('"', 0, 0).toLatin1());
        QCOMPARE(QImage::fromData(png).size(), QSize(240, 160));
    }

    void aLargePngIsScaledAndNeverCropped() {
        const ExportedPicture picture = must(write(CornerScene({40'000, 40}), "wide.png"));
        QCOMPARE(picture.findings.at(0).code, "picture_scaled_down");
        const QImage image(qt(m_scratch.path("wide.png").string()));
        QCOMPARE(image.size(), QSize(32'000, 32));
        QCOMPARE(image.pixelColor(image.width() - 2, image.height() - 2), QColor(Qt::red));
    }

    void aHugePngIsRefusedAndTheOldFileKept() {
        const CornerScene scene({400'000, 400});
        const auto file = m_scratch.write("huge.png", "earlier");
        VERIFY_CONTAINS(errorOf(write(scene, "huge.png")), "too large for PNG; export it as SVG or PDF");
        QCOMPARE(must(readFile(file)), "earlier");
        must(write(scene, "huge.pdf"));
        VERIFY_CONTAINS(must(readFile(m_scratch.path("huge.pdf"))), "/MediaBox [0 0 14400");
    }

    void theViewZoomsAboutThePointerPansAndFits() {
        Document document;
        SceneView view(document);
        view.resize(400, 300);
        view.show();
        view.setScene(std::make_shared<CornerScene>(QSizeF(1600, 1200)));
        QCOMPARE(view.zoom(), 0.25);

        const QPointF pointer(100, 80);
        const QPointF under = view.toScene(pointer);
        QWheelEvent wheel(pointer, pointer, {}, {0, 480}, {}, {}, Qt::NoScrollPhase, false);
        QApplication::sendEvent(&view, &wheel);
        QVERIFY(view.zoom() > 0.6);
        QVERIFY((view.fromScene(under) - pointer).manhattanLength() <= 1);
        QCOMPARE(view.picture(true)->area, view.visibleArea());

        QSignalSpy clicked(&view, &SceneView::clicked);
        const QPointF before = view.fromScene(under);
        QTest::mousePress(&view, Qt::LeftButton, {}, {100, 80});
        QTest::mouseMove(&view, {60, 50});
        QTest::mouseRelease(&view, Qt::LeftButton, {}, {60, 50});
        QCOMPARE(view.fromScene(under), before - QPointF(40, 30));
        QTest::mouseClick(&view, Qt::LeftButton, {}, {385, 285}); // the minimap's far corner
        QVERIFY(view.visibleArea().contains(1590, 1190));
        QCOMPARE(clicked.size(), 0);

        const QRectF underMinimap(view.toScene({350, 250}), QSizeF(20, 20));
        view.reveal(underMinimap);
        QVERIFY(view.fromScene(underMinimap.topRight()).x() < 320);
        view.reveal({0, 0, 50, 50});
        QVERIFY(view.visibleArea().contains(QRectF(0, 0, 50, 50)));
        QTest::keyClick(&view, Qt::Key_F);
        QTest::mouseClick(&view, Qt::LeftButton, {}, {100, 80});
        QCOMPARE(clicked.at(0).at(0).toPointF(), QPointF(400, 320));
    }
};

SHARDSCOPE_TEST(PictureTest)

} // namespace shardscope

#include "picture_test.moc"
