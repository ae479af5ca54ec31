#include "base/units.h"
#include "ui/scene/colors.h"
#include "ui/scene/graph_scene.h"

#include <QFontMetricsF>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using namespace graph::metric;

constexpr double kRadius = 6;
/// Below these zooms, text of each size cannot be read and is left out.
constexpr double kDetailZoom = 0.42;
constexpr double kTitleZoom = 0.25;

QFont fontOf(graph::TextStyle style) {
    return style == graph::TextStyle::Title ? Theme::font(12, QFont::DemiBold) : Theme::font(10);
}

QColor hueOf(const graph::Caption& caption, const Theme& theme) {
    return caption.communicates ? theme.communication
           : caption.sparse     ? theme.sparse
                                : theme.colorOf(SpanKind::Compute, caption.role);
}

QColor fillOf(const QColor& hue, bool done, const Theme& theme) {
    return theme.tint(hue, theme.isDark ? (done ? 0.27 : 0.07) : (done ? 0.32 : 0.09));
}

QColor trafficInk(const Theme& theme) {
    return theme.isDark ? theme.communication.lighter(115) : theme.communication.darker(165);
}

QString signOf(Severity severity) {
    return severity == Severity::Info ? "i" : "!";
}

QColor withAlpha(QColor color, int alpha) {
    color.setAlpha(alpha);
    return color;
}

/// Slants become S-curves, and right angles are rounded.
QPainterPath pathOf(const std::vector<graph::Point>& route, QPointF origin, double shortenBy) {
    std::vector<QPointF> points;
    for (const graph::Point& point : route)
        if (const QPointF at = QPointF(point.x, point.y) + origin;
            points.empty() || (at - points.back()).manhattanLength() > 0.01)
            points.push_back(at);
    const bool level = points.size() == 2 && points[0].y() == points[1].y();
    (level ? points.back().rx() : points.back().ry()) -= shortenBy;
    QPainterPath path(points[0]);
    const auto unit = [](QPointF step) { return step / std::max(step.manhattanLength(), 0.01); };
    for (std::size_t i = 1; i < points.size(); ++i) {
        const QPointF from = points[i - 1];
        const QPointF to = points[i];
        const QPointF next = i + 1 < points.size() ? points[i + 1] : to;
        if (from.x() != to.x() && from.y() != to.y()) {
            const double middle = (from.y() + to.y()) / 2;
            path.cubicTo({from.x(), middle + (to.y() - middle) / 2}, {to.x(), middle - (to.y() - middle) / 2}, to);
        } else if (next != to && (from.y() == to.y() || to.y() == next.y())) {
            const double radius = std::min({7.0, (to - from).manhattanLength() / 2, (next - to).manhattanLength() / 2});
            path.lineTo(to - unit(to - from) * radius);
            path.quadTo(to, to + unit(next - to) * radius);
        } else {
            path.lineTo(to);
        }
    }
    return path;
}

} // namespace

graph::Measure graphMeasure() {
    return [title = QFontMetricsF(fontOf(graph::TextStyle::Title)),
            detail = QFontMetricsF(fontOf(graph::TextStyle::Detail))](std::string_view text, graph::TextStyle style) {
        return (style == graph::TextStyle::Title ? title : detail).horizontalAdvance(qt(text));
    };
}

struct GraphScene::Brush {
    QPainter& painter;
    const Theme& theme;
    double zoom = 1;
    QFont title = fontOf(graph::TextStyle::Title);
    QFont detail = fontOf(graph::TextStyle::Detail);

    /// The name gives way to the shape and the placement.
    void tensor(QRectF row, const graph::TensorCaption& caption, const QColor& ink, const QColor& dimInk) const {
        const double badge = caption.placement.empty() ? 0 : textWidth(qt(caption.placement), detail) + kBadgePadding;
        const double shape = caption.shape.empty() ? 0 : textWidth(qt(caption.shape), detail);
        if (!caption.name.empty()) {
            const double room = row.width() - (badge > 0 ? badge + kSpace : 0) - (shape > 0 ? shape + kSpace : 0);
            row.setLeft(row.left() + kSpace +
                        drawLabel(painter, {row.topLeft(), QSizeF(room, row.height())}, qt(caption.name), detail, ink,
                                  Qt::AlignLeft | Qt::AlignVCenter, Qt::ElideMiddle));
        }
        if (shape > 0)
            row.setLeft(row.left() + kSpace + drawLabel(painter, row, qt(caption.shape), detail, dimInk));
        if (badge > 0) {
            const bool partial = caption.placement.find('P') != std::string::npos;
            const bool split = caption.placement.find('S') != std::string::npos;
            const QRectF bounds(row.left(), row.center().y() - 6.5, badge, 13);
            drawBox(painter, bounds,
                    theme.tint(partial ? theme.communication
                               : split ? theme.memory
                                       : theme.waiting,
                               partial || split ? 0.3 : 0.16),
                    {}, 3);
            drawLabel(painter, bounds, qt(caption.placement), detail, partial || split ? theme.text : theme.dimText,
                      Qt::AlignCenter);
        }
    }

    void head(const QRectF& bounds, const graph::Box& box, bool isGroup, const QColor& ink,
              const QColor& dimInk) const {
        QRectF row(bounds.left() + kInset, bounds.top(), bounds.width() - 2 * kInset + 1, kTitleRow);
        if (isGroup) {
            const QPointF at(row.left() + 3.5, row.center().y());
            const QPointF open[] = {at + QPointF(-3.5, -2), at + QPointF(0, 2), at + QPointF(3.5, -2)};
            const QPointF closed[] = {at + QPointF(-2, -3.5), at + QPointF(2, 0), at + QPointF(-2, 3.5)};
            painter.setPen(QPen(dimInk, 1.5, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
            painter.drawPolyline(box.open ? open : closed, 3);
            row.setLeft(row.left() + kArrow);
        }
        const QString count = qt(box.caption.count);
        const double countWidth = count.isEmpty() ? 0 : textWidth(count, detail) + kSpace;
        const double used =
            drawLabel(painter, row.adjusted(0, 0, -countWidth, 0), qt(box.caption.title), title, ink,
                      Qt::AlignVCenter | (isGroup || bounds.height() > kTitleRow ? Qt::AlignLeft : Qt::AlignHCenter));
        if (zoom >= kDetailZoom && !count.isEmpty())
            drawLabel(painter, row.adjusted(used + kSpace, 1, 0, 0), count, detail, dimInk,
                      Qt::AlignVCenter | (box.open ? Qt::AlignLeft : Qt::AlignRight));
    }

    void badge(QPointF centre, const QString& sign, const QColor& color) const {
        const QRectF bounds(centre.x() - 7.5, centre.y() - 7.5, 15, 15);
        drawBox(painter, bounds, color, theme.canvas, 7.5);
        drawLabel(painter, bounds, sign, Theme::font(10, QFont::Bold), Theme::textOn(color), Qt::AlignCenter);
    }
};

bool GraphScene::isSelected(VersionId version) const {
    return version >= 0 && m_drawing->nesting->ops().flow().version(version).variable == m_marks.selectedVariable;
}

void GraphScene::paintFrame(const Brush& brush, const graph::Box& box) const {
    const Theme& theme = brush.theme;
    const QRectF bounds = boundsOf(box.rect);
    const QColor hue = theme.colorOf(SpanKind::Compute, box.caption.role);
    const bool isPhase = (*m_drawing->nesting)[box.node].kind == graph::NodeKind::Phase;
    const bool shaded = m_drawing->nesting->pathTo(box.node).size() % 2 == 1;
    drawBox(brush.painter, bounds, shaded ? theme.tint(theme.dimText, theme.isDark ? 0.04 : 0.055) : theme.canvas,
            isPhase ? theme.grid : theme.tint(hue, 0.4), kRadius + 3);
    if (brush.zoom >= kTitleZoom)
        brush.head(bounds.adjusted(2, 2, 0, 0), box, true, theme.text, theme.dimText);
    else if (const int size = static_cast<int>(11 / brush.zoom); bounds.height() > 5 * size && shaded)
        drawLabel(brush.painter, {bounds.left() + kInset, bounds.top(), bounds.width() - kInset, 1.3 * size},
                  qt(box.caption.title), Theme::font(size, QFont::DemiBold), theme.text);
}

void GraphScene::paintBox(const Brush& brush, const graph::Box& box) const {
    const Theme& theme = brush.theme;
    QPainter& painter = brush.painter;
    const graph::Caption& caption = box.caption;
    const graph::Node& node = (*m_drawing->nesting)[box.node];
    const QRectF bounds = boundsOf(box.rect);
    const Tally tally = tallyOf(box.node);
    const QColor hue = hueOf(caption, theme);
    const bool byTime = m_mostSpent > 0;
    const QColor fill = byTime
                            ? Theme::magnitudeColor(static_cast<double>(tally.spent) / static_cast<double>(m_mostSpent))
                            : fillOf(hue, tally.done >= 1, theme);
    if (brush.zoom < kTitleZoom) {
        painter.fillRect(bounds, byTime ? fill : theme.tint(hue, tally.done >= 1 ? 0.7 : 0.35));
        return;
    }
    const QColor outline = tally.done > 0 || caption.communicates ? hue : theme.tint(hue, theme.isDark ? 0.5 : 0.65);
    if (node.kind == graph::NodeKind::Repeat || node.kind == graph::NodeKind::Parallel)
        for (const double offset : {7.0, 3.5})
            drawBox(painter, bounds.adjusted(offset, offset * 0.7, offset, -offset * 0.7), theme.canvas,
                    theme.tint(hue, 0.55), kRadius);
    painter.setBrush(fill);
    QPen pen(outline, caption.inserted ? 1.25 : 1);
    if (caption.inserted)
        pen.setDashPattern({3, 2.5});
    painter.setPen(pen);
    painter.drawRoundedRect(bounds.adjusted(0.5, 0.5, -0.5, -0.5), kRadius, kRadius);
    if (!byTime && tally.done > 0 && tally.done < 1)
        drawBox(painter,
                {bounds.left() + 1, bounds.top() + 1, std::max(2 * kRadius, (bounds.width() - 2) * tally.done),
                 bounds.height() - 2},
                fillOf(hue, true, theme), {}, kRadius - 1);

    const QColor ink = byTime ? Theme::textOn(fill) : theme.text;
    const QColor dimInk = byTime ? ink : tally.done > 0 ? withAlpha(theme.text, 205) : theme.dimText;
    brush.head(bounds, box, node.isGroup(), ink, dimInk);
    if (brush.zoom < kDetailZoom)
        return;
    QRectF row(bounds.left() + kInset, bounds.top() + kTitleRow - 4, bounds.width() - 2 * kInset + 1, kDetailRow);
    const auto nextRow = [&] { return std::exchange(row, row.translated(0, kDetailRow)); };
    if (!caption.note.empty())
        drawLabel(painter, nextRow(), qt(caption.note), brush.detail, dimInk, Qt::AlignLeft | Qt::AlignVCenter,
                  Qt::ElideMiddle);
    if (!caption.traffic.empty())
        drawLabel(painter, nextRow(), qt(caption.traffic), brush.detail,
                  byTime || caption.communicates ? ink : trafficInk(theme));
    for (const graph::TensorCaption& weight : caption.weights) {
        const bool selected = m_drawing->nesting->program().find(weight.name) == m_marks.selectedVariable;
        brush.tensor(nextRow(), weight, selected ? theme.accent : dimInk, selected ? theme.accent : dimInk);
    }
}

void GraphScene::paintMarks(const Brush& brush, const graph::Box& box) const {
    const Theme& theme = brush.theme;
    const QRectF bounds = boundsOf(box.rect);
    const double least = 1.5 / brush.zoom;
    const auto ring = [&](double out, const QColor& color, double width) {
        drawBox(brush.painter, bounds.adjusted(-out, -out, out, out), Qt::NoBrush, color,
                kRadius + out + (box.open ? 3 : 0), width);
    };
    if (m_emphasised.contains(box.node))
        ring(3, withAlpha(theme.memory, 170), std::max(3.0, least));
    if (&box == m_cursorBox) {
        ring(5, withAlpha(theme.cursor, 56), 5);
        ring(1, theme.cursor, std::max(2.0, least));
    }
    if (&box == m_selectedBox)
        ring(&box == m_cursorBox ? 5 : 2, theme.accent, std::max(2.0, least));
    QPointF corner = bounds.topRight() + QPointF(-2, 1);
    if (const auto flag = m_flagged.find(box.node); flag != m_flagged.end()) {
        brush.badge(corner, signOf(flag->second), colorOf(flag->second, theme));
        corner.rx() -= 16;
    }
    if (box.caption.lacksKernel && !box.open && brush.zoom >= kDetailZoom)
        brush.badge(corner, "?", theme.waiting);
}

void GraphScene::paintEdges(const Brush& brush, const QRectF& visible) const {
    constexpr double kHead = 5.5;
    const Theme& theme = brush.theme;
    const QRectF sight = visible.translated(-m_origin);
    const auto touches = [](const graph::Edge& edge, const graph::Box* box) {
        return box != nullptr && (edge.from == box->node || edge.to == box->node);
    };
    for (const graph::Edge& edge : m_drawing->edges) {
        const auto [left, right] = std::ranges::minmax(edge.route, {}, &graph::Point::x);
        const auto [top, bottom] = std::ranges::minmax(edge.route, {}, &graph::Point::y);
        if (right.x < sight.left() || left.x > sight.right() || bottom.y < sight.top() || top.y > sight.bottom() ||
            (edge.from == edge.to && brush.zoom < kTitleZoom))
            continue;
        const bool selected = isSelected(edge.version) || touches(edge, m_selectedBox);
        const bool lit = touches(edge, m_cursorBox);
        const QColor color = selected ? theme.accent
                             : lit    ? theme.cursor
                                      : theme.tint(theme.waiting, theme.isDark ? 0.66 : 0.9);
        brush.painter.strokePath(pathOf(edge.route, m_origin, edge.arrow ? kHead - 1 : 0),
                                 QPen(color, selected || lit ? 1.6 : 1.1));
        if (edge.arrow && brush.zoom >= kTitleZoom) {
            const QPointF tip = QPointF(edge.route.back().x, edge.route.back().y) + m_origin;
            drawArrowHead(brush.painter, tip - (edge.version < 0 ? QPointF(1, 0) : QPointF(0, 1)), tip, color, kHead);
        }
    }
}

void GraphScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    const Brush brush{painter, theme, std::sqrt(std::abs(painter.worldTransform().determinant()))};
    const QRectF sight = visible.adjusted(-12, -12, 12, 12);
    std::vector<const graph::Box*> boxes;
    for (const graph::Box& box : m_drawing->boxes)
        if (sight.intersects(boundsOf(box.rect)))
            boxes.push_back(&box);
    for (const graph::Box* box : boxes)
        if (box->open)
            paintFrame(brush, *box);
    paintEdges(brush, sight);
    for (const graph::Box* box : boxes)
        if (!box->open)
            paintBox(brush, *box);
    for (const graph::TensorLabel& label : m_drawing->tensors) {
        const QRectF bounds = boundsOf(label.rect);
        if (brush.zoom < kTitleZoom || !sight.intersects(bounds))
            continue;
        const bool selected =
            std::ranges::any_of(label.versions, [&](VersionId version) { return isSelected(version); });
        if (label.stub || selected)
            drawBox(painter, label.stub ? bounds : bounds.adjusted(-4, 0, 4, 0),
                    selected ? theme.tint(theme.accent, 0.15) : theme.canvas, selected ? theme.accent : theme.border,
                    bounds.height() / 2);
        if (brush.zoom >= kDetailZoom)
            brush.tensor(label.stub ? bounds.adjusted(kSpace, 0, -kSpace, 0) : bounds, label.caption, theme.text,
                         theme.dimText);
    }
    for (const graph::Box* box : boxes)
        paintMarks(brush, *box);
    if (m_framing == Framing::Titled) {
        const QRectF page = QRectF({}, m_size).adjusted(16, 14, -16, -12);
        const QString job = m_marks.workspace ? qt(m_marks.workspace->title) : QString();
        drawTitle(painter, page, job.isEmpty() ? graphTitleOf(m_marks) : job,
                  (job.isEmpty() ? QString() : graphTitleOf(m_marks) + " · ") + graphSubtitleOf(m_marks), theme);
        drawLegend(painter, page.adjusted(0, m_origin.y() + m_drawing->height + 4, 0, 0), legend(theme), theme);
    }
}

std::vector<LegendItem> GraphScene::legend(const Theme& theme) const {
    std::vector<LegendItem> items;
    const auto any = [&](auto holds) {
        return std::ranges::any_of(m_drawing->boxes, [&](const graph::Box& box) { return holds(box.caption); });
    };
    const auto addHue = [&](const QString& label, const QColor& hue) {
        items.push_back({label, fillOf(hue, true, theme), hue});
    };
    if (m_mostSpent > 0) {
        items.push_back({"no time", Theme::magnitudeColor(0)});
        items.push_back({qt(formatTime(m_mostSpent / 2)), Theme::magnitudeColor(0.5)});
        items.push_back(
            {qt(formatTime(m_mostSpent) + (m_marks.workspace->recording->measured ? ", measured" : ", simulated")),
             Theme::magnitudeColor(1)});
    } else {
        for (const OpRole role : {OpRole::Forward, OpRole::Backward, OpRole::Optimize})
            if (any([&](const graph::Caption& caption) { return caption.role == role; }))
                addHue(qt(nameOf(role)), theme.colorOf(SpanKind::Compute, role));
        if (any([](const graph::Caption& caption) { return !caption.traffic.empty(); }))
            addHue("communication", theme.communication);
        if (any([](const graph::Caption& caption) { return caption.sparse; }))
            addHue("sparse", theme.sparse);
        if (m_marks.standpoint.process >= 0)
            items.push_back(
                {"pale: not yet run", fillOf(theme.compute, false, theme), theme.tint(theme.compute, 0.55)});
    }
    if (m_marks.standpoint.process >= 0)
        items.push_back({"at the cursor", theme.canvas, theme.cursor});
    if (!m_emphasised.empty())
        items.push_back({"changed", theme.canvas, theme.memory});
    if (any([](const graph::Caption& caption) { return caption.inserted; }))
        items.push_back({"dashed: inserted", theme.canvas, theme.dimText});
    if (any([](const graph::Caption& caption) { return caption.lacksKernel; }))
        items.push_back({"? no kernel", theme.waiting});
    Severity worst = Severity::Info;
    for (const auto& [node, severity] : m_flagged)
        worst = std::min(worst, severity);
    if (!m_flagged.empty())
        items.push_back({"has a finding", colorOf(worst, theme)});
    return items;
}

} // namespace shardscope
