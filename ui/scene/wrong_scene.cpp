#include "ui/scene/wrong_scene.h"

#include "analysis/divergence.h"
#include "base/units.h"
#include "debug/stops.h"
#include "ui/scene/cell_image.h"
#include "ui/scene/paint.h"
#include "ui/scene/rank_values.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kWrongMargin = 12, kMapSide = 88, kMapGap = 8, kMapCaption = 18;
constexpr int kMostMapCells = 44;

} // namespace

WrongScene::WrongScene(WorkspacePtr workspace, qreal width) : m_workspace(std::move(workspace)) {
    const Divergence& wrong = *m_workspace->divergence;
    const bool hasMaps = wrong.wrongCount > 0;
    const qreal mapsWidth = hasMaps ? 3 * kMapSide + 2 * kMapGap : 0;
    const bool beside = width - mapsWidth > 340;
    const qreal textWidth = width - 2 * kWrongMargin - (hasMaps && beside ? mapsWidth + 16 : 0);
    const Finding finding = findingOf(*m_workspace->recording, wrong);
    qreal y = kWrongMargin + kChipHeight + 6;
    const auto add = [&](const std::string& text, const QFont& font, bool dim) {
        const qreal height = paragraphHeight(qt(text), font, textWidth);
        m_paragraphs.push_back({qt(text), font, dim, {kWrongMargin, y, textWidth, height}});
        y += height + 4;
    };
    add(finding.message, Theme::font(12, QFont::DemiBold), false);
    if (!wrong.cause.empty())
        add(wrong.cause, Theme::font(12), false);
    add(finding.fix, Theme::font(12), true);

    if (hasMaps) {
        const QPointF corner = beside ? QPointF(width - kWrongMargin - mapsWidth, kWrongMargin + kMapCaption)
                                      : QPointF(kWrongMargin, y + kMapCaption);
        m_columns = wrong.got.shape().empty() ? 1 : wrong.got.shape().back();
        m_rows = wrong.got.count() / m_columns;
        m_cells = {static_cast<int>(std::min<std::int64_t>(m_columns, kMostMapCells)),
                   static_cast<int>(std::min<std::int64_t>(m_rows, kMostMapCells))};
        ValueStatistics range = ValueStatistics::of(wrong.got);
        range.add(ValueStatistics::of(wrong.expected));
        m_least = range.least;
        m_greatest = range.greatest;
        for (int map = 0; map < 3; ++map) {
            m_maps.emplace_back(corner + QPointF(map * (kMapSide + kMapGap), 0), QSizeF(kMapSide, kMapSide));
            m_images.emplace_back(m_cells, QImage::Format_ARGB32).fill(Qt::transparent);
        }
        const auto gapAt = [&](std::int64_t index) { return std::abs(wrong.got.at(index) - wrong.expected.at(index)); };
        double widest = std::numeric_limits<double>::min();
        for (std::int64_t index = 0; index < wrong.got.count(); ++index)
            widest = std::isfinite(gapAt(index)) ? std::max(widest, gapAt(index)) : widest;
        for (int row = 0; row < m_cells.height(); ++row) {
            for (int column = 0; column < m_cells.width(); ++column) {
                const std::int64_t index = elementAt(row, column);
                for (const int map : {0, 1})
                    if (const double value = (map == 0 ? wrong.got : wrong.expected).at(index); std::isfinite(value))
                        m_images[map].setPixelColor(
                            column, row,
                            Theme::magnitudeColor(m_greatest > m_least ? (value - m_least) / (m_greatest - m_least)
                                                                       : 0.5));
                QColor mark = Theme::light().failure;
                mark.setAlphaF(
                    static_cast<float>(0.3 + 0.7 * (std::isfinite(gapAt(index)) ? gapAt(index) / widest : 1)));
                if (wrong.wrongAt(index))
                    m_images[2].setPixelColor(column, row, mark);
            }
        }
        y = std::max(y, m_maps.front().bottom() + 22);
    }
    m_size = {width, y + kWrongMargin - 4};
}

std::int64_t WrongScene::elementAt(int row, int column) const {
    const std::int64_t top = row * m_rows / m_cells.height(), left = column * m_columns / m_cells.width();
    for (std::int64_t r = top; r < (row + 1) * m_rows / m_cells.height(); ++r)
        for (std::int64_t c = left; c < (column + 1) * m_columns / m_cells.width(); ++c)
            if (m_workspace->divergence->wrongAt(r * m_columns + c))
                return r * m_columns + c;
    return top * m_columns + left;
}

void WrongScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    const Divergence& wrong = *m_workspace->divergence;
    painter.setRenderHint(QPainter::Antialiasing);
    qreal x = drawChip(painter, {kWrongMargin, kWrongMargin}, "first wrong value", theme.failure, theme).right();
    for (const QString& word :
         {qt(nameOf(wrong.pattern)).replace('_', ' '), wrong.op.empty() ? QString() : "at " + qt(wrong.op)})
        if (!word.isEmpty() && x + 6 + chipWidth(word) <= m_paragraphs.front().box.right())
            x = drawChip(painter, {x + 6, kWrongMargin}, word, theme.dimText, theme).right();
    for (const Paragraph& paragraph : m_paragraphs)
        drawParagraph(painter, paragraph.box, paragraph.text, paragraph.font,
                      paragraph.dim ? theme.dimText : theme.text);
    if (m_maps.empty())
        return;
    const std::array<std::string, 3> captions = {
        wrong.terms.empty() ? m_workspace->recording->processes[wrong.value.process].name
                            : fmt::format("sum of {} terms", wrong.terms.size()),
        wrong.reference == Divergence::Reference::WithoutFaults ? "without fault"
                                                                : std::string(nameOf(wrong.reference)),
        fmt::format("{} off", formatCount(wrong.wrongCount))};
    for (std::size_t map = 0; map < m_maps.size(); ++map) {
        const QRectF& box = m_maps[map];
        drawLabel(painter, {box.left(), box.top() - kMapCaption, box.width(), kMapCaption - 2}, qt(captions[map]),
                  Theme::font(11), theme.dimText);
        painter.fillRect(box, map == 2 ? QBrush(theme.surface) : theme.hatch(theme.failure));
        painter.setRenderHint(QPainter::SmoothPixmapTransform, false);
        drawCellImage(painter, box, m_images[map]);
        drawBox(painter, box, Qt::NoBrush, theme.border, 0);
        if (const auto first = wrong.place.element) {
            const QSizeF cell(box.width() / m_cells.width(), box.height() / m_cells.height());
            const std::int64_t column = *first % m_columns * m_cells.width() / m_columns,
                               row = *first / m_columns * m_cells.height() / m_rows;
            drawBox(painter,
                    QRectF(box.topLeft() + QPointF(static_cast<qreal>(column) * cell.width(),
                                                   static_cast<qreal>(row) * cell.height()),
                           cell)
                        .adjusted(-1, -1, 1, 1),
                    Qt::NoBrush, theme.text, 1, 1.5);
        }
    }
    drawColorScale(painter, {m_maps[0].left(), m_maps[0].bottom() + 4, 2 * kMapSide + kMapGap, 16},
                   qt(formatNumber(m_least)), qt(formatNumber(m_greatest)), theme);
}

std::optional<Hit> WrongScene::hitAt(QPointF point) const {
    const Divergence& wrong = *m_workspace->divergence;
    Hit hit{locateDivergence(*m_workspace).selection, qt(wrong.symptom), {{}, m_size}};
    for (const QRectF& box : m_maps) {
        if (!box.contains(point))
            continue;
        const auto along = [](qreal fraction, int cells) {
            return std::min(static_cast<int>(fraction * cells), cells - 1);
        };
        const std::int64_t index = elementAt(along((point.y() - box.top()) / box.height(), m_cells.height()),
                                             along((point.x() - box.left()) / box.width(), m_cells.width()));
        if (wrong.got.count() == wrong.value.tensor.count())
            hit.selection.element = index;
        hit.tooltip = qt(fmt::format("{}{} = {}\nThe reference has {}", wrong.value.variable,
                                     formatIndex(wrong.got.shape(), index), formatReal(wrong.got.at(index)),
                                     formatReal(wrong.expected.at(index))));
        hit.bounds = {point - QPointF(1, 1), QSizeF(2, 2)};
    }
    return hit;
}

Result<std::unique_ptr<Scene>> makeWrongScene(const ViewState& state, const SceneOptions& options, Progress&) {
    if (!state.workspace->divergence)
        return fail("no value of this job is known to be wrong");
    return std::make_unique<WrongScene>(state.workspace, options.width > 0 ? options.width : 820);
}

} // namespace shardscope
