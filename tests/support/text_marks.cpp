#include "tests/support/text_marks.h"

#include <QFontMetricsF>
#include <QPaintEngine>
#include <QPainter>
#include <QPainterPath>

#include <algorithm>
#include <vector>

namespace shardscope::test {
namespace {

struct TextMark {
    QString text;
    /// Around its ink, as far as that is not clipped.
    QRectF box;
};

/// Paints nothing, and notes where text would be.
class MarkingEngine : public QPaintEngine {
public:
    MarkingEngine() : QPaintEngine(AllFeatures) {}

    std::vector<TextMark> marks;

    bool begin(QPaintDevice*) override { return true; }
    bool end() override { return true; }
    Type type() const override { return User; }
    void updateState(const QPaintEngineState&) override {}
    void drawPixmap(const QRectF&, const QPixmap&, const QRectF&) override {}
    void drawImage(const QRectF&, const QImage&, const QRectF&, Qt::ImageConversionFlags) override {}
    void drawTiledPixmap(const QRectF&, const QPixmap&, const QPointF&) override {}
    void drawPolygon(const QPointF*, int, PolygonDrawMode) override {}
    void drawLines(const QLineF*, int) override {}

    void drawPath(const QPainterPath& path) override {
        if (!painter()->brush().isOpaque() || painter()->opacity() < 1)
            return;
        const QRectF cover = shownPartOf(path.boundingRect());
        std::erase_if(marks, [&](const TextMark& mark) { return cover.intersects(mark.box); });
    }

    void drawTextItem(const QPointF& at, const QTextItem& item) override {
        const QRectF box = shownPartOf(QFontMetricsF(item.font()).tightBoundingRect(item.text()).translated(at));
        if (!item.text().trimmed().isEmpty() && !box.isEmpty())
            marks.push_back({item.text(), box});
    }

private:
    QRectF shownPartOf(QRectF box) const {
        if (painter()->hasClipping())
            box &= painter()->clipBoundingRect();
        box = painter()->deviceTransform().mapRect(box);
        return systemClip().isEmpty() ? box : box & systemClip().boundingRect();
    }
};

class MarkedDevice : public QPaintDevice {
public:
    MarkedDevice(QSize size, MarkingEngine& engine) : m_size(size), m_engine(engine) {}

    QPaintEngine* paintEngine() const override { return &m_engine; }

protected:
    int metric(PaintDeviceMetric metric) const override {
        constexpr int kDotsPerInch = 96;
        switch (metric) {
        case PdmWidth:
            return m_size.width();
        case PdmHeight:
            return m_size.height();
        case PdmDevicePixelRatio:
            return 1;
        case PdmDevicePixelRatioScaled:
            return static_cast<int>(devicePixelRatioFScale());
        case PdmDepth:
            return 32;
        default:
            return kDotsPerInch;
        }
    }

private:
    QSize m_size;
    MarkingEngine& m_engine;
};

} // namespace

QStringList illegibleTexts(QSize size, const std::function<void(QPainter&)>& paint) {
    MarkingEngine engine;
    MarkedDevice device(size, engine);
    QPainter painter(&device);
    paint(painter);
    painter.end();
    std::ranges::sort(engine.marks, {}, [](const TextMark& mark) { return mark.box.top(); });
    QStringList faults;
    if (engine.marks.empty())
        faults << "it has no text";
    for (auto mark = engine.marks.begin(); mark != engine.marks.end(); ++mark) {
        const QString where = QString(" at %1,%2").arg(qRound(mark->box.left())).arg(qRound(mark->box.top()));
        const QRectF core = mark->box.adjusted(1, 1, -1, -1);
        if (core.isEmpty())
            continue;
        if (!QRectF({}, size).contains(core))
            faults << "'" + mark->text + "' crosses the edge" + where;
        for (auto other = mark + 1; other != engine.marks.end() && other->box.top() < core.bottom(); ++other)
            if (core.intersects(other->box.adjusted(0.5, 0, -0.5, 0)))
                faults << "'" + mark->text + "' overlaps '" + other->text + "'" + where;
    }
    return faults;
}

} // namespace shardscope::test
