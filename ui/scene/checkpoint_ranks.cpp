#include "ui/scene/checkpoint_ranks.h"

#include "base/units.h"
#include "ui/scene/checkpoint_figure.h"
#include "ui/scene/paint.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kRanksMargin = 18;
constexpr qreal kRanksRow = 24;
constexpr qreal kRanksTop = kRanksMargin + kTitleHeight + kRanksRow;

} // namespace

RankCells::RankCells(const checkpoint::Checkpoint& saved) : m_count(rankCountOf(saved)) {
    for (const Finding& finding : saved.findings)
        if (finding.code == "missing_rank")
            for (const std::int64_t rank : std::get<std::vector<std::int64_t>>(finding.details.front().value))
                m_missing.insert(static_cast<Rank>(rank));
}

QRectF RankCells::cellOf(const QRectF& box, Rank rank) const {
    const qreal pitch = std::min<qreal>(box.width() / m_count, 44),
                gap = pitch >= 8 ? std::min<qreal>(pitch / 6, 4) : 0;
    return {box.left() + pitch * rank, box.top(), std::max<qreal>(pitch - gap, 1), box.height()};
}

void RankCells::paintHeader(QPainter& painter, const QRectF& box, const Theme& theme) const {
    const QFont font = Theme::font(11);
    const qreal needed = textWidth(QString::number(m_count - 1), font) + 4;
    const qreal pitch = cellOf(box, 1).left() - box.left();
    Rank stride = 1;
    while (stride * pitch < needed)
        stride *= 2;
    for (Rank rank = 0; rank < m_count; rank += stride) {
        QRectF cell = cellOf(box, rank);
        cell.setWidth(std::max(cell.width(), needed));
        drawLabel(painter, cell, QString::number(rank), font, m_missing.contains(rank) ? theme.failure : theme.dimText,
                  stride == 1 ? Qt::AlignCenter : Qt::AlignLeft | Qt::AlignVCenter);
    }
}

void RankCells::paintRow(QPainter& painter, const QRectF& box, const checkpoint::SavedTensor& tensor,
                         const Theme& theme) const {
    const bool detailed = cellOf(box, 0).width() >= 7;
    if (!detailed)
        painter.fillRect(box, theme.grid);
    for (Rank rank = 0; detailed && rank < m_count; ++rank)
        drawBox(painter, cellOf(box, rank), theme.canvas, theme.border, 0);
    const checkpoint::Plane plane = planeOf(tensor, nullptr);
    for (const checkpoint::Piece& piece : tensor.pieces) {
        const QRectF cell = cellOf(box, piece.rank);
        const QColor color = Theme::shardColor(piece.replicaOf ? tensor.pieces[*piece.replicaOf].rank : piece.rank);
        for (const checkpoint::Block& block : piece.blocks) {
            QRectF part = detailed ? rectInPlane(cell, tensor.shape, plane, block.region) : QRectF();
            part = part.isEmpty() ? cell : QRectF(part.topLeft(), part.size().expandedTo({2, 2}));
            if (piece.replicaOf)
                drawBox(painter, part, theme.tint(color, 0.25), detailed ? color : QColor(), 0);
            else
                painter.fillRect(part, color);
        }
    }
    for (const Rank rank : m_missing)
        drawBox(painter, cellOf(box, rank), detailed ? theme.hatch(theme.failure) : QBrush(theme.failure),
                theme.failure, 0);
}

CheckpointRanksScene::CheckpointRanksScene(std::shared_ptr<const CheckpointReport> report, std::string marked,
                                           qreal width, std::size_t mostRows)
    : m_report(std::move(report)), m_marked(std::move(marked)), m_width(width), m_cells(m_report->saved()) {
    const auto& tensors = m_report->saved().tensors;
    const auto count = static_cast<std::ptrdiff_t>(std::min(mostRows, tensors.size()));
    const std::ptrdiff_t at = std::distance(tensors.begin(), tensors.lower_bound(m_marked));
    auto row = std::next(tensors.begin(), std::clamp<std::ptrdiff_t>(at - count / 2, 0, std::ssize(tensors) - count));
    for (; std::ssize(m_rows) < count; ++row)
        m_rows.push_back(&row->second);
}

QSizeF CheckpointRanksScene::size() const {
    return {m_width, kRanksTop + kRanksRow * static_cast<qreal>(m_rows.size()) + 10 + kLegendRowHeight + kRanksMargin};
}

void CheckpointRanksScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    const checkpoint::Checkpoint& saved = m_report->saved();
    const qreal inner = m_width - 2 * kRanksMargin;
    const std::string part = m_rows.size() < saved.tensors.size() ? fmt::format("; {} are shown", m_rows.size()) : "";
    drawTitle(painter, {kRanksMargin, kRanksMargin, inner, kTitleHeight}, "Tensors by ranks",
              qt(summaryOf(saved) + part), theme);
    const auto column = [&](qreal top, qreal from, qreal to) {
        return QRectF(kRanksMargin + inner * from, top, inner * (to - from) - 8, kRanksRow);
    };
    const auto line = [&](qreal top, const QStringList& texts, const QFont& font, const QColor& color) {
        drawLabel(painter, column(top, 0, 0.36), texts[0], font, color, Qt::AlignLeft | Qt::AlignVCenter,
                  Qt::ElideMiddle);
        drawLabel(painter, column(top, 0.36, 0.54), texts[1], Theme::font(11), theme.dimText);
        drawLabel(painter, column(top, 0.54, 0.62), texts[2], Theme::font(11), theme.dimText,
                  Qt::AlignRight | Qt::AlignVCenter);
    };
    qreal top = kRanksTop - kRanksRow;
    line(top, {"tensor", "type and shape", "size"}, Theme::font(11), theme.dimText);
    m_cells.paintHeader(painter, column(top, 0.64, 1), theme);
    for (const checkpoint::SavedTensor* tensor : m_rows) {
        top += kRanksRow;
        if (top > visible.bottom() || top + kRanksRow < visible.top())
            continue;
        if (tensor->name == m_marked)
            drawBox(painter, {kRanksMargin - 6, top, inner + 12, kRanksRow}, theme.tint(theme.accent, 0.14));
        line(top,
             {qt(tensor->name), qt(fmt::format("{} {}", nameOf(tensor->dtype), formatShape(tensor->shape))),
              qt(formatBytes(tensor->bytes()))},
             Theme::font(12, tensor->name == m_marked ? QFont::DemiBold : QFont::Normal), theme.text);
        m_cells.paintRow(painter, column(top, 0.64, 1).adjusted(0, 4, 0, -4), *tensor, theme);
    }
    const QColor color = Theme::shardColor(0);
    const LegendItem items[] = {{"the part that a rank stored", color},
                                {"a replica", theme.tint(color, 0.25), color},
                                {"its file is missing", theme.hatch(theme.failure), theme.failure}};
    drawLegend(painter, {kRanksMargin, top + kRanksRow + 10, inner, kLegendRowHeight}, items, theme);
}

} // namespace shardscope
