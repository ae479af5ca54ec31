#include "ui/scene/checkpoint_figure.h"

#include "base/units.h"
#include "ui/scene/cell_image.h"
#include "ui/scene/paint.h"

#include <QImage>
#include <QPainter>

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

/// The first of `texts` that fits, centred.
void drawFirstFitting(QPainter& painter, const QRectF& box, const QStringList& texts, const QFont& font,
                      const QColor& color) {
    for (const QString& text : texts)
        if (box.height() >= 12 && textWidth(text, font) + 4 <= box.width()) {
            drawLabel(painter, box, text, font, color, Qt::AlignCenter);
            return;
        }
}

QStringList namesOfHolders(const HeldBox& held) {
    return {qt(describeRanks(held.ranks)), qt(formatRanks(held.ranks)),
            QString::number(held.ranks.front()) + (held.ranks.size() > 1 ? "+" : "")};
}

} // namespace

QRectF rectInPlane(const QRectF& box, const Shape& shape, checkpoint::Plane plane, const Region& region) {
    QRectF rect = box;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const auto share = [&](std::int64_t at) { return static_cast<qreal>(at) / static_cast<qreal>(shape[axis]); };
        if (region[axis].length() <= 0 || (axis != plane.columnAxis && axis != plane.rowAxis && region[axis].start > 0))
            return {};
        if (axis == plane.columnAxis) {
            rect.setLeft(box.left() + box.width() * share(region[axis].start));
            rect.setRight(box.left() + box.width() * share(region[axis].end));
        } else if (axis == plane.rowAxis) {
            rect.setTop(box.top() + box.height() * share(region[axis].start));
            rect.setBottom(box.top() + box.height() * share(region[axis].end));
        }
    }
    return rect;
}

std::optional<ValueScale> scaleOf(const checkpoint::ValueGrid& grid) {
    std::optional<ValueScale> scale;
    for (const std::optional<double>& value : grid.values)
        if (value && std::isfinite(*value))
            scale = scale ? ValueScale{std::min(scale->least, *value), std::max(scale->most, *value)}
                          : ValueScale{*value, *value};
    return scale;
}

std::span<const checkpoint::ColumnRun> TensorFigure::runs() const {
    if (subject->fused == nullptr)
        return {};
    return isTarget ? subject->fused->after : subject->fused->before;
}

bool TensorFigure::inStrips() const {
    const int across = sideways ? subject->plane.columnAxis : subject->plane.rowAxis;
    return across < 0 || std::ranges::all_of(held(), [&](const HeldBox& one) {
               return one.region[across].length() == subject->tensor->shape[across];
           });
}

qreal TensorFigure::labelsHeight() const {
    return (runs().empty() ? 0 : kStrip) + (inStrips() && !sideways ? kStrip + 2 : 0);
}

QRectF TensorFigure::rectOf(const Region& region) const {
    return rectInPlane(box, subject->tensor->shape, subject->plane, region);
}

QRectF TensorFigure::columnsRect(Interval columns, qreal top, qreal height) const {
    return rectInPlane({box.left(), top, box.width(), height}, {subject->tensor->shape.back()}, {-1, 0}, {columns});
}

QRectF TensorFigure::bandRect(Interval columns) const {
    return columnsRect(columns, isTarget ? box.bottom() : box.top() - kStrip, kStrip);
}

std::pair<QString, QRectF> TensorFigure::chipOf(const HeldBox& one) const {
    const QRectF rect = rectOf(one.region);
    for (const QString& name : namesOfHolders(one).mid(colors == CheckpointColors::Values ? 1 : 0))
        if (chipWidth(name) + 6 <= rect.width() && kChipHeight + 6 <= rect.height())
            return {name, {rect.left() + 3, rect.top() + 3, chipWidth(name), kChipHeight}};
    return {};
}

QColor TensorFigure::colorOfRun(const checkpoint::ColumnRun& run, const Theme& theme) const {
    if (!subject->fused->weight.heads)
        return theme.tint(Theme::shardColor(run.part), 0.6);
    constexpr std::array kStrengths{0.3, 0.62, 0.9};
    return theme.tint(Theme::shardColor(run.group), kStrengths[run.part]);
}

std::vector<std::int64_t> TensorFigure::badCuts() const {
    const auto all = runs();
    std::set<std::int64_t> cuts;
    for (const HeldBox& one : all.empty() ? std::span<const HeldBox>() : std::span(held())) {
        const std::int64_t cut = one.region.back().start, width = all.front().columns.length();
        // Neighbours on one rank, as after a fusion here, have no boundary between them.
        const auto isNeighbour = [&](const HeldBox& other) {
            return other.region.back().end == cut && other.ranks == one.ranks;
        };
        if (cut > 0 && all[cut / width].group == all[(cut - 1) / width].group &&
            std::ranges::none_of(held(), isNeighbour))
            cuts.insert(cut);
    }
    return {cuts.begin(), cuts.end()};
}

void TensorFigure::paint(QPainter& painter, std::optional<std::size_t> current, const Theme& theme) const {
    // What no piece covers shows through.
    painter.fillRect(box, theme.tint(theme.failure, 0.1));
    painter.fillRect(box, theme.hatch(theme.failure));
    if (colors == CheckpointColors::Values)
        paintValues(painter, theme);
    else
        paintRegions(painter, isTarget || !current, theme);
    paintHeads(painter, theme);
    for (std::size_t i = current ? *current + 1 : subject->moves.size(); isTarget && i < subject->moves.size(); ++i) {
        const QRectF open = rectOf(subject->moves[i].target);
        painter.setPen(QPen(theme.border, 1, Qt::DashLine));
        painter.setBrush(theme.canvas);
        painter.drawRect(open);
    }
    paintRanks(painter, theme);
}

void TensorFigure::paintRegions(QPainter& painter, bool named, const Theme& theme) const {
    const bool strips = inStrips();
    const auto fill = [&](const Region& region, Rank rank, const QStringList& texts) {
        const QRectF rect = rectOf(region);
        painter.fillRect(rect, theme.tint(Theme::shardColor(rank), 0.42));
        if (colors != CheckpointColors::Ranks)
            return;
        if (rect.width() > 6 && rect.height() > 6) {
            painter.setPen(QPen(theme.canvas, 1));
            painter.setBrush(Qt::NoBrush);
            painter.drawRect(rect);
        }
        if (named)
            drawFirstFitting(painter, rect.adjusted(0, strips ? 0 : kChipHeight, 0, 0), texts, Theme::monoFont(),
                             theme.text);
    };
    if (!isTarget)
        for (const HeldBox& one : held())
            fill(one.region, one.ranks.front(), {qt(formatRegion(one.region)), qt(formatShape(shapeOf(one.region)))});
    else
        for (const checkpoint::Move& move : subject->moves)
            fill(move.target, move.from,
                 {QString("from rank %1").arg(move.from), QString("from %1").arg(move.from),
                  QString::number(move.from)});
}

void TensorFigure::paintValues(QPainter& painter, const Theme& theme) const {
    const checkpoint::ValueGrid& values = grid();
    if (values.values.empty())
        return;
    const ValueScale scale = scaleOf(subject->valuesBefore).value_or(ValueScale());
    const auto colorOf = [&](double value) {
        const double span = scale.most - scale.least;
        return std::isfinite(value)
                   ? Theme::magnitudeColor(span > 0 ? std::clamp((value - scale.least) / span, 0.0, 1.0) : 0.5)
                   : theme.failure;
    };
    QImage image(values.columns, values.rows, QImage::Format_ARGB32);
    image.fill(Qt::transparent);
    for (int i = 0; i < std::ssize(values.values); ++i)
        if (values.values[i])
            image.setPixelColor(i % values.columns, i / values.columns, colorOf(*values.values[i]));
    drawCellImage(painter, box, image);

    QPainterPath chips;
    for (const HeldBox& one : inStrips() ? std::span<const HeldBox>() : std::span(held()))
        chips.addRect(chipOf(one).second);
    const QSizeF cell(box.width() / values.columns, box.height() / values.rows);
    for (int i = 0; cell.width() >= 30 && cell.height() >= 13 && i < std::ssize(values.values); ++i)
        if (const std::optional<double>& value = values.values[i]) {
            const int row = i / values.columns;
            const QPointF corner(cell.width() * (i % values.columns), cell.height() * row);
            const QRectF place(box.topLeft() + corner, cell);
            if (chips.intersects(QRectF(place.center() - QPointF(18, 5), QSizeF(36, 10))))
                continue;
            drawFirstFitting(
                painter, place,
                {QString::number(*value, 'g', 4), QString::number(*value, 'g', 2), QString::number(*value, 'g', 1)},
                Theme::monoFont(10), Theme::textOn(colorOf(*value)));
        }
}

void TensorFigure::paintHeads(QPainter& painter, const Theme& theme) const {
    std::vector<QRectF> stored;
    if (isTarget)
        for (const checkpoint::Move& move : subject->moves)
            stored.push_back(rectOf(move.target));
    else
        for (const HeldBox& one : held())
            stored.push_back(rectOf(one.region));
    for (const checkpoint::ColumnRun& run : runs()) {
        const QColor color = colorOfRun(run, theme);
        const QRectF band = bandRect(run.columns);
        const qreal gap = band.width() > 5 ? 0.5 : 0;
        drawBox(painter, band.adjusted(gap, 1, -gap, -1), color, {}, 0);
        drawFirstFitting(
            painter, band,
            {qt(nameOfRun(subject->fused->weight, run)), qt(nameOfRun(subject->fused->weight, run)).left(1)},
            Theme::font(11, QFont::DemiBold), Theme::textOn(color));
    }
    if (colors != CheckpointColors::Heads)
        return;
    // Qt writes no clipping into SVG, so the columns are cut to each stored piece here.
    for (const QRectF& piece : stored) {
        painter.fillRect(piece, theme.canvas);
        for (const checkpoint::ColumnRun& run : runs()) {
            const QRectF columns = columnsRect(run.columns, box.top(), box.height());
            const qreal gap = columns.width() > 5 ? 0.5 : 0;
            if (const QRectF part = columns.adjusted(gap, 0, -gap, 0) & piece; !part.isEmpty())
                painter.fillRect(part, colorOfRun(run, theme));
        }
    }
}

void TensorFigure::paintRanks(QPainter& painter, const Theme& theme) const {
    const qreal band = runs().empty() ? 0 : kStrip;
    const bool strips = inStrips();
    for (const HeldBox& one : held()) {
        const QRectF rect = rectOf(one.region);
        if (rect.isEmpty())
            continue;
        const qreal narrowest = std::min(rect.width(), rect.height());
        painter.setPen(QPen(theme.text, narrowest < 8 ? 0.25 : 1.5, Qt::SolidLine, Qt::SquareCap, Qt::MiterJoin));
        painter.setBrush(Qt::NoBrush);
        painter.drawRect(!strips ? rect : isTarget ? rect.adjusted(0, 0, 0, band) : rect.adjusted(0, -band, 0, 0));

        const bool tinted = colors == CheckpointColors::Ranks && !isTarget;
        const QColor color = tinted ? Theme::shardColor(one.ranks.front()) : theme.dimText;
        if (!strips) {
            if (const auto [name, bounds] = chipOf(one); !bounds.isEmpty())
                drawChip(painter, bounds.topLeft(), name, color, theme);
            continue;
        }
        const QRectF label =
            sideways ? QRectF(isTarget ? box.right() + 4 : box.left() - kSideStrip, rect.top() + 1, kSideStrip - 4,
                              rect.height() - 2)
                     : QRectF(rect.left() + 1, isTarget ? box.bottom() + band + 4 : box.top() - band - kStrip - 2,
                              rect.width() - 2, kStrip - 2);
        if (narrowest >= 8)
            drawBox(painter, label, theme.tint(color, tinted ? 0.22 : 0.14));
        drawFirstFitting(painter, label, namesOfHolders(one), Theme::font(12, QFont::DemiBold), theme.text);
    }
    for (const std::int64_t cut : badCuts()) {
        const qreal x = columnsRect({cut, cut + 1}, 0, 1).left();
        const QPointF middle(x, box.center().y());
        painter.setPen(QPen(theme.failure, 3, Qt::SolidLine, Qt::FlatCap));
        painter.drawLine(QPointF(x, box.top() - (isTarget ? 0 : band)),
                         QPointF(x, box.bottom() + (isTarget ? band : 0)));
        painter.setBrush(theme.canvas);
        painter.setPen(QPen(theme.failure, 2));
        painter.drawEllipse(middle, 9, 9);
        painter.drawLine(middle + QPointF(-4, -4), middle + QPointF(4, 4));
        painter.drawLine(middle + QPointF(-4, 4), middle + QPointF(4, -4));
    }
}

std::optional<Hit> TensorFigure::hitAt(QPointF point) const {
    const checkpoint::SavedTensor& tensor = *subject->tensor;
    const qreal labels = labelsHeight();
    if (!box.adjusted(0, isTarget ? 0 : -labels, 0, isTarget ? labels : 0).contains(point))
        return std::nullopt;
    point.setY(std::clamp(point.y(), box.top(), box.bottom()));
    Hit hit{.selection = {.variable = tensor.name}, .bounds = box};
    QStringList lines;
    for (const HeldBox& one : held())
        if (lines.empty() && rectOf(one.region).contains(point)) {
            hit.bounds = rectOf(one.region);
            lines << qt(fmt::format("{} on {}: {}", formatRegion(one.region), describeRanks(one.ranks),
                                    formatCount(elementCount(shapeOf(one.region)) * sizeOf(tensor.dtype), "byte")));
        }
    if (lines.empty())
        lines << "No file holds this part.";
    const auto indexAt = [](qreal share, std::size_t count) {
        return std::min(static_cast<std::size_t>(share * static_cast<qreal>(count)), count - 1);
    };
    const qreal across = (point.x() - box.left()) / box.width(), down = (point.y() - box.top()) / box.height();
    if (!runs().empty()) {
        const checkpoint::ColumnRun& run = runs()[indexAt(across, runs().size())];
        lines << qt(fmt::format("{}: columns {}:{}", nameOfRun(subject->fused->weight, run), run.columns.start,
                                run.columns.end));
    }
    if (const checkpoint::ValueGrid& values = grid(); !values.values.empty()) {
        const std::size_t row = indexAt(down, values.rows), column = indexAt(across, values.columns);
        Shape position(tensor.shape.size());
        if (subject->plane.rowAxis >= 0)
            position[subject->plane.rowAxis] = values.rowIndices[row];
        if (subject->plane.columnAxis >= 0)
            position[subject->plane.columnAxis] = values.columnIndices[column];
        if (const auto& value = values.values[row * values.columns + column])
            lines << qt(fmt::format("At {}: {}", formatShape(position), *value));
        hit.bounds = {point - QPointF(2, 2), QSizeF(4, 4)};
    }
    hit.tooltip = lines.join('\n');
    return hit;
}

} // namespace shardscope
