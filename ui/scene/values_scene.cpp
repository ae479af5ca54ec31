#include "ui/scene/values_scene.h"

#include "base/units.h"
#include "ui/scene/cell_image.h"

#include <QPainter>

#include <algorithm>
#include <array>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kGap = 8;
constexpr qreal kLine = 15;
/// Neither occurs in viridis, and they differ in lightness as well as in hue.
constexpr QRgb kNanColor = 0xFFE5322D;
constexpr QRgb kInfinityColor = 0xFFFFD9F4;

struct Grid {
    std::int64_t rows = 1;
    std::int64_t columns = 1;
};

Grid gridOf(const Tensor& tensor) {
    const std::int64_t columns = tensor.shape().empty() ? 1 : std::max<std::int64_t>(tensor.shape().back(), 1);
    return {std::max<std::int64_t>(tensor.count() / columns, 1), columns};
}

QRgb colorOf(double value, const ValueStatistics& scale) {
    static const auto table = [] {
        std::array<QRgb, 256> colors{};
        for (std::size_t i = 0; i < colors.size(); ++i)
            colors[i] = Theme::magnitudeColor(static_cast<double>(i) / 255).rgb();
        return colors;
    }();
    if (!std::isfinite(value))
        return std::isnan(value) ? kNanColor : kInfinityColor;
    // Halving first keeps the range of two huge values finite.
    const double range = scale.greatest / 2 - scale.least / 2;
    const double fraction = range > 0 ? (value / 2 - scale.least / 2) / range : 0.5;
    return table[static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * 255)];
}

QString captionOf(const RankValue& value) {
    if (value.region && !value.region->empty())
        return qt(formatRegion(*value.region)).remove(' ');
    return value.version && value.version->value.tensor().hasAxes() && !value.version->value.tensor().shape().empty()
               ? qt(formatShape(value.version->value.tensor().shape()))
               : QString();
}

} // namespace

ValuesScene::ValuesScene(RankValues values, ProcessId focus, qreal width, QString subtitle)
    : m_values(std::move(values)), m_focus(focus), m_subtitle(std::move(subtitle)) {
    const qreal margin = m_subtitle.isEmpty() ? 2 : 20;
    const qreal top = m_subtitle.isEmpty() ? 0 : margin + kTitleHeight;
    const qreal room = width - 2 * margin;
    qreal narrowest = 64;
    Grid largest;
    m_captionHeight = kLine + 3;
    for (const RankValue& value : m_values.ranks) {
        if (const QString caption = captionOf(value); !caption.isEmpty()) {
            narrowest = std::max(narrowest, textWidth(caption, Theme::font(10)));
            m_captionHeight = 2 * kLine + 1;
        }
        if (const Tensor* tensor = value.elements())
            largest = {std::max(largest.rows, gridOf(*tensor).rows),
                       std::max(largest.columns, gridOf(*tensor).columns)};
    }
    // Columns come in powers of two, as meshes do, so that neighbours on the mesh line up.
    const auto count = static_cast<int>(m_values.ranks.size());
    const int most = count <= 8 ? 4 : 8;
    int columns = 1;
    while (columns < std::min(count, most) && (room + kGap) / (columns * 2) - kGap >= narrowest)
        columns *= 2;
    columns = std::max(1, std::min(columns, count));
    const qreal tileWidth = std::floor((room + kGap) / columns - kGap);
    const qreal squareCells = tileWidth * static_cast<qreal>(largest.rows) / static_cast<qreal>(largest.columns);
    const qreal tallest = std::max(24.0, std::min(tileWidth * 0.7, room * 0.36));
    const qreal tileHeight = std::floor(std::clamp(
        std::min(squareCells, static_cast<qreal>(largest.rows) * (m_subtitle.isEmpty() ? 26 : 44)), 24.0, tallest));

    qreal bottom = top;
    for (int i = 0; i < count; ++i) {
        const int row = i / columns;
        Tile tile{.box = {margin + (i % columns) * (tileWidth + kGap),
                          top + row * (m_captionHeight + tileHeight + kGap - 2) + m_captionHeight, tileWidth,
                          tileHeight}};
        colorIn(tile, m_values.ranks[i]);
        bottom = tile.box.bottom();
        m_tiles.push_back(std::move(tile));
    }
    const qreal footer =
        (m_values.statistics.finite > 0 ? kLegendRowHeight : 0) + legendHeight(legend(Theme::light()), room);
    m_footer = {margin, bottom + 6, room, footer};
    m_size = {width, m_footer.bottom() + margin};
}

void ValuesScene::colorIn(Tile& tile, const RankValue& value) const {
    const Tensor* tensor = value.elements();
    if (tensor == nullptr)
        return;
    const Grid grid = gridOf(*tensor);
    // A block is two pixels wide, so that a single odd element can still be seen.
    const auto across = static_cast<int>(std::min<std::int64_t>(grid.columns, std::max(1, int(tile.box.width() / 2))));
    const auto down = static_cast<int>(std::min<std::int64_t>(grid.rows, std::max(1, int(tile.box.height() / 2))));
    const double middle = m_values.statistics.mean;
    // A block shows its most unusual element: NaN, then Inf, then the one furthest from the mean.
    std::vector<double> shown(static_cast<std::size_t>(across) * down, middle);
    std::vector<bool> changed(shown.size());
    tensor->visit([&]<typename T>(const std::vector<T>& elements) {
        const std::span<const T> before = value.before.known() ? value.before.elements<T>() : std::span<const T>();
        for (std::int64_t row = 0; row < grid.rows; ++row)
            for (std::int64_t x = 0; x < across; ++x) {
                const auto cell = static_cast<std::size_t>(row * down / grid.rows * across + x);
                const std::int64_t end = row * grid.columns + (x + 1) * grid.columns / across;
                for (std::int64_t i = row * grid.columns + x * grid.columns / across; i < end; ++i) {
                    const auto element = static_cast<double>(elements[i]);
                    if (std::isnan(element) || std::abs(element - middle) > std::abs(shown[cell] - middle))
                        shown[cell] = element;
                    if (!before.empty() && !changed[cell] && before[i] != elements[i])
                        changed[cell] = value.changedAt(i);
                }
            }
    });
    tile.cells = QImage(across, down, QImage::Format_RGB32);
    auto* pixels = reinterpret_cast<QRgb*>(tile.cells.bits());
    const bool someKept = std::ranges::count(changed, true) < std::ssize(changed);
    for (int cell = 0; cell < std::ssize(shown); ++cell) {
        pixels[cell] = colorOf(shown[cell], m_values.statistics);
        if (someKept && changed[cell])
            tile.changed.emplace_back(cell % across, cell / across);
    }
}

std::vector<LegendItem> ValuesScene::legend(const Theme& theme) const {
    std::vector<LegendItem> items;
    const ValueStatistics& statistics = m_values.statistics;
    if (statistics.finite > 0)
        items.push_back({"mean " + qt(formatNumber(statistics.mean)), QColor(colorOf(statistics.mean, statistics))});
    if (std::ranges::any_of(m_values.ranks, &RankValue::justChanged))
        items.push_back({"just changed", Qt::NoBrush, theme.cursor});
    if (statistics.nans > 0)
        items.push_back({qt(formatCount(statistics.nans)) + " NaN", QColor(kNanColor)});
    if (statistics.infinities > 0)
        items.push_back({qt(formatCount(statistics.infinities)) + " Inf", QColor(kInfinityColor), theme.border});
    if (m_values.layout && m_values.layout->hasPartial())
        items.push_back({"partial: each rank holds one term", theme.communication});
    if (m_values.holders > std::ssize(m_values.ranks))
        items.push_back(
            {qt(fmt::format("{} of {} shown", m_values.ranks.size(), formatCount(m_values.holders, "rank"))),
             theme.border});
    return items;
}

void ValuesScene::paintTile(QPainter& painter, const Tile& tile, const RankValue& value, const Theme& theme) const {
    const QRectF& box = tile.box;
    const bool inFocus = value.process == m_focus && m_tiles.size() > 1;
    const QRectF caption(box.left(), box.top() - m_captionHeight, box.width(), kLine);
    drawLabel(painter, caption, qt(value.name), Theme::font(11, inFocus ? QFont::DemiBold : QFont::Medium),
              inFocus ? theme.accent : theme.text);
    drawLabel(painter, caption.translated(0, kLine - 2), captionOf(value), Theme::font(10), theme.dimText);
    if (tile.cells.isNull()) {
        drawBox(painter, box, theme.surface, theme.border, 3);
        const QString absence = qt(value.absence());
        const bool fits = textWidth(absence, Theme::font(10)) <= box.width() - 4;
        drawLabel(painter, box.adjusted(2, 0, -2, 0), fits ? absence : QString(absence).remove(" yet"), Theme::font(10),
                  theme.dimText, Qt::AlignCenter);
    } else {
        drawCellImage(painter, box, tile.cells);
        const QSizeF cell(box.width() / tile.cells.width(), box.height() / tile.cells.height());
        const auto cellAt = [&](int x, int y) {
            return QRectF(box.topLeft() + QPointF(x * cell.width(), y * cell.height()), cell);
        };
        if (cell.width() >= 46 && cell.height() >= 14)
            for (int i = 0; i < value.elements()->count(); ++i) {
                const QPoint at(i % tile.cells.width(), i / tile.cells.width());
                drawLabel(painter, cellAt(at.x(), at.y()), qt(formatElement(*value.elements(), i)), Theme::font(10),
                          Theme::textOn(tile.cells.pixelColor(at)), Qt::AlignCenter, Qt::ElideNone);
            }
        for (const QPoint& at : tile.changed) {
            const QRectF changed = cellAt(at.x(), at.y());
            if (cell.width() >= 8 && cell.height() >= 8)
                drawBox(painter, changed, Qt::NoBrush, theme.cursor, 0, 1.5);
            else
                painter.fillRect(QRectF(changed.center() - QPointF(0.5, 0.5), QSizeF(1, 1)), theme.cursor);
        }
    }
    if (value.justChanged)
        drawBox(painter, box.adjusted(-2, -2, 2, 2), Qt::NoBrush, theme.cursor, 3, 1.25);
}

void ValuesScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    if (!m_subtitle.isEmpty())
        drawTitle(painter, {m_footer.left(), m_footer.left(), m_footer.width(), kTitleHeight}, qt(m_values.variable),
                  m_subtitle, theme);
    for (std::size_t i = 0; i < m_tiles.size(); ++i)
        if (m_tiles[i].box.adjusted(-2, -m_captionHeight, 2, 2).intersects(visible))
            paintTile(painter, m_tiles[i], m_values.ranks[i], theme);
    QRectF footer = m_footer;
    if (const ValueStatistics& statistics = m_values.statistics; statistics.finite > 0) {
        drawColorScale(painter, {footer.topLeft(), QSizeF(std::min(footer.width(), 420.0), kLegendRowHeight)},
                       "min " + qt(formatNumber(statistics.least)), "max " + qt(formatNumber(statistics.greatest)),
                       theme);
        footer.setTop(footer.top() + kLegendRowHeight);
    }
    drawLegend(painter, footer, legend(theme), theme);
}

std::optional<Hit> ValuesScene::hitAt(QPointF point) const {
    for (std::size_t i = 0; i < m_tiles.size(); ++i) {
        const QRectF& box = m_tiles[i].box;
        if (!box.adjusted(0, -m_captionHeight, 0, 0).contains(point))
            continue;
        const RankValue& value = m_values.ranks[i];
        const Tensor* tensor = value.elements();
        std::string text = fmt::format("{} {}\n", value.name, captionOf(value).toStdString());
        std::optional<std::int64_t> element;
        if (tensor != nullptr && box.contains(point)) {
            const Grid grid = gridOf(*tensor);
            const auto along = [](qreal fraction, std::int64_t length) {
                return std::min(static_cast<std::int64_t>(fraction * static_cast<qreal>(length)), length - 1);
            };
            const std::int64_t index = along((point.y() - box.top()) / box.height(), grid.rows) * grid.columns +
                                       along((point.x() - box.left()) / box.width(), grid.columns);
            element = index;
            Shape position = stridesOf(tensor->shape());
            for (std::size_t axis = 0; axis < position.size(); ++axis)
                position[axis] =
                    index / position[axis] % tensor->shape()[axis] + (value.region ? (*value.region)[axis].start : 0);
            text += fmt::format("{} = {}", formatShape(position), formatElement(*tensor, index, true));
            text += value.changedAt(index) ? ", was " + formatElement(value.before, index, true) + "\n" : "\n";
        }
        text += tensor != nullptr ? value.statistics.text() : value.absence();
        return Hit{{.process = value.process, .variable = m_values.variable, .element = element},
                   qt(text),
                   {point - QPointF(1, 1), QSizeF(2, 2)}};
    }
    return std::nullopt;
}

Result<std::unique_ptr<Scene>> makeValuesScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const std::string& variable = state.selection.variable;
    if (variable.empty())
        return fail("the values view draws one variable; name it with --select");
    RankValues values = gatherValues(state, variable, state.selection.process.value_or(0));
    if (values.ranks.empty())
        return fail("no rank holds a value of '{}' in this run", variable);
    const std::string subtitle =
        fmt::format("Values at {}{}", formatTime(state.cursor), values.layout ? " · " + values.layout->text() : "");
    return std::make_unique<ValuesScene>(std::move(values), state.selection.process.value_or(-1),
                                         options.width > 0 ? options.width : 900, qt(subtitle));
}

} // namespace shardscope
