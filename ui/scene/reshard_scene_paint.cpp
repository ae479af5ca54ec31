// The ranks' rows: frames, arrows and the tiles on their way. reshard_scene_text.cpp draws what surrounds them.

#include "base/units.h"
#include "ui/scene/reshard_scene.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

QColor withAlpha(QColor color, double alpha) {
    color.setAlphaF(static_cast<float>(alpha));
    return color;
}

/// Leaves and arrives level.
QPainterPath curve(QPointF from, QPointF to) {
    const qreal middle = (from.x() + to.x()) / 2;
    QPainterPath path(from);
    path.cubicTo({middle, from.y()}, {middle, to.y()}, to);
    return path;
}

/// What leaves the host is heavier as well as of another colour, and what never arrives is dashed.
QPen penOf(bool leavesHost, bool arrives, const Theme& theme) {
    if (!arrives)
        return {theme.failure, 1.25, Qt::DashLine, Qt::FlatCap};
    return {leavesHost ? theme.communication : theme.dimText, leavesHost ? 2.25 : 1.0, Qt::SolidLine, Qt::FlatCap};
}

void drawMark(QPainter& painter, QPointF centre, bool good, const Theme& theme) {
    QPainterPath path;
    if (good) {
        path.addPolygon({{centre + QPointF(-4, 0), centre + QPointF(-1, 3.5), centre + QPointF(4.5, -3.5)}});
    } else {
        path.addPolygon({{centre + QPointF(-3.5, -3.5), centre + QPointF(3.5, 3.5)}});
        path.addPolygon({{centre + QPointF(-3.5, 3.5), centre + QPointF(3.5, -3.5)}});
    }
    painter.strokePath(path, QPen(good ? theme.memory : theme.failure, 2, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
}

/// Two lines about the middle of `box`, or the first alone in the middle.
void drawPair(QPainter& painter, const QRectF& box, const QString& first, const QColor& color, const QString& second,
              const Theme& theme, int size = 12) {
    const qreal middle = box.center().y() + (second.isEmpty() ? 7 : 0);
    drawLabel(painter, {box.left(), middle - 15, box.width(), 16}, first,
              Theme::font(size, size > 10 ? QFont::Medium : QFont::Normal), color);
    drawLabel(painter, {box.left(), middle + 1, box.width(), 13}, second, Theme::font(10), theme.dimText);
}

} // namespace

void ReshardScene::paint(QPainter& painter, const QRectF& visible, const Theme& theme) const {
    painter.save();
    paintHeading(painter, theme);
    paintColumnTitles(painter, theme);
    paintBand(painter, theme);
    paintHosts(painter, theme);
    for (const Row& row : m_rows)
        if (row.top < visible.bottom() && row.top + m_rowHeight > visible.top())
            paintRow(painter, row, theme);
    for (const Row& row : m_rows)
        for (int phase = 0; phase < m_story->phaseCount(); ++phase)
            paintInflow(painter, row, phase, theme);
    paintTilesInFlight(painter, theme);
    paintMeters(painter, theme);
    painter.restore();
}

void ReshardScene::paintBand(QPainter& painter, const Theme& theme) const {
    if (m_cards.empty())
        return;
    drawPair(painter, {m_band.left(), m_band.top(), m_columns[0] - m_band.left() - 6, m_band.height()},
             qt("All " + formatCount(std::ssize(m_story->plan.ranks), "rank")), theme.text,
             m_options.editable ? "click one to follow" : "a square for each", theme);
    for (const Card& card : m_cards) {
        const qreal inset = card.bounds.width() >= 14 ? 1 : 0;
        const QRectF box = card.bounds.adjusted(inset, inset, -1, -1);
        painter.fillRect(box, theme.grid);
        painter.setOpacity(m_position >= card.readyAt ? 1 : 0.15);
        for (const Patch& patch : card.patches) {
            const QColor color = patch.owner < 0 ? theme.tint(theme.waiting, 0.4) : colorOfOwner(*m_story, patch.owner);
            const QRectF part(box.left() + patch.rect.left() * box.width(), box.top() + patch.rect.top() * box.height(),
                              patch.rect.width() * box.width(), patch.rect.height() * box.height());
            painter.fillRect(part, patch.kind == Patch::Kind::Term ? theme.tint(color, 0.45) : color);
        }
        painter.setOpacity(1);
        if (card.column == m_story->phaseCount() && goesWrong(card.rank)) {
            painter.fillRect(box, withAlpha(theme.canvas, 0.75));
            const QPen pen(theme.failure, std::max(box.width() / 10, 1.0));
            const QRectF cross = box.adjusted(box.width() / 5, box.width() / 5, -box.width() / 5, -box.width() / 5);
            painter.setPen(pen);
            painter.drawLine(cross.topLeft(), cross.bottomRight());
            painter.drawLine(cross.topRight(), cross.bottomLeft());
        }
    }
    const std::optional<int> beat = currentBeat();
    for (const Card& card : m_cards) {
        if (beat && m_story->beats[*beat].rank == card.rank && m_story->beats[*beat].phase + 1 == card.column)
            drawBox(painter, card.bounds.adjusted(-3, -3, 2, 2), Qt::NoBrush, theme.cursor, 2, 2);
        else if (card.rank == m_focus)
            drawBox(painter, card.bounds.adjusted(-2, -2, 1, 1), Qt::NoBrush, theme.text, 2, 2);
    }
    for (int phase = 0; phase < std::ssize(m_story->plan.phases); ++phase) {
        const Bytes bytes = m_story->totals[phase + 1].received - m_story->totals[phase].received;
        const Bytes leaving = m_story->totals[phase + 1].betweenHosts - m_story->totals[phase].betweenHosts;
        const QRectF gap(QPointF(m_columns[phase] + m_frame.width() + 14, m_band.top()),
                         QPointF(m_columns[phase + 1] - 14, m_band.bottom()));
        const qreal middle = std::floor(gap.center().y());
        const QFont font = Theme::font(11);
        const auto arrow = [&](qreal y, Bytes part, const char* where, const QColor& color) {
            drawArrow(painter, {gap.left(), y}, {gap.right(), y}, color,
                      1 + 3.0 * static_cast<double>(part) / static_cast<double>(std::max<Bytes>(bytes, 1)));
            drawLabel(painter, {gap.left(), y - 19, gap.width() - 12, 15},
                      qt(part == 0 ? where : formatBytes(part) + where), font, theme.text, Qt::AlignCenter);
        };
        const qreal apart = leaving > 0 && leaving < bytes ? 15 : 0;
        if (leaving < bytes || bytes == 0)
            arrow(middle + 6 - apart, bytes - leaving, bytes == 0 ? "no traffic" : " within hosts", theme.dimText);
        if (leaving > 0)
            arrow(middle + 6 + apart, leaving, " between hosts", theme.communication);
    }
}

void ReshardScene::paintHosts(QPainter& painter, const Theme& theme) const {
    const Cluster& cluster = m_story->subject.cluster;
    for (std::size_t first = 0, end = 0; first < m_rows.size(); first = end) {
        const int host = cluster.hostOf(m_rows[first].rank);
        while (end < m_rows.size() && cluster.hostOf(m_rows[end].rank) == host)
            ++end;
        const QRectF box(QPointF(kMargin, m_rows[first].top + 1),
                         QPointF(m_size.width() - kMargin, m_rows[end - 1].top + m_rowHeight - 1));
        drawBox(painter, box, theme.surface, theme.grid, 6);
        painter.save();
        painter.translate(box.left() + 3, box.bottom());
        painter.rotate(-90);
        drawLabel(painter, {-2, 0, box.height() + 4, 14}, QStringLiteral("host %1").arg(host), Theme::font(10),
                  theme.dimText, Qt::AlignCenter, Qt::ElideNone);
        painter.restore();
    }
}

void ReshardScene::paintRow(QPainter& painter, const Row& row, const Theme& theme) const {
    const RankReshard& own = m_story->plan.ranks.at(row.rank);
    if (row.rank == m_options.focus || (!m_cards.empty() && row.rank == m_focus))
        drawBox(painter, {kMargin + 20, row.top + 2, m_size.width() - 2 * kMargin - 22, m_rowHeight - 4},
                withAlpha(theme.accent, 0.1), {}, 5);
    drawPair(painter, {kMargin + 28, row.top, m_columns[0] - kMargin - 34, m_rowHeight},
             QStringLiteral("rank %1").arg(row.rank), theme.text,
             own.source == kNoBuffer ? "not a source" : qt(formatRegion(own.buffers[own.source])), theme);

    const std::optional<int> beat = currentBeat();
    for (int column = 0; column < std::ssize(m_columns); ++column) {
        const QRectF frame = frameAt(row, column);
        drawBox(painter, frame.adjusted(-1.5, -1.5, 1.5, 1.5), theme.canvas,
                row.patches[column].empty() ? theme.grid : theme.border, 3);
        // What is still to come shows faintly. A tile that is reduced from several waits for the last of them.
        const Interval beats = m_story->beatsOfPhase(column - 1);
        const std::vector<Flow> none;
        const std::vector<Flow>& flows = column == 0 ? none : row.inflows[column - 1].flows;
        const bool begun = column == 0 || m_position >= static_cast<double>(std::min(beats.start + 1, beats.end));
        std::vector<QRectF> awaited;
        for (const Flow& flow : flows)
            if (begun && m_position < flow.beat + 1)
                for (const QRectF& rect : m_projection.rectsOf(flow.arrival.region))
                    awaited.push_back(rect);
        for (const Patch& patch : row.patches[column]) {
            const bool here = begun && std::ranges::none_of(awaited, [&](const QRectF& rect) {
                                  return rect.contains(patch.rect.center());
                              });
            painter.setOpacity(here ? 1 : 0.14);
            paintPatch(painter, placeIn(frame, patch.rect), patch, *m_story, theme);
        }
        painter.setOpacity(1);
        if (beat && std::ranges::count(flows, *beat, &Flow::beat) == 1)
            for (const QRectF& rect :
                 m_projection.rectsOf(std::ranges::find(flows, *beat, &Flow::beat)->arrival.region))
                drawBox(painter, placeIn(frame, rect).adjusted(-1.5, -1.5, 1.5, 1.5), Qt::NoBrush, theme.cursor, 3, 2);
    }
    paintOutcome(painter, row, theme);
}

void ReshardScene::paintOutcome(QPainter& painter, const Row& row, const Theme& theme) const {
    const RankReshard& own = m_story->plan.ranks.at(row.rank);
    const bool isTarget = m_story->plan.request.to.mesh.contains(row.rank);
    if (m_wantedLeft > 0 && isTarget) {
        const QRectF frame = frameAt(row, 0).translated(m_wantedLeft - m_columns[0], 0);
        drawBox(painter, frame.adjusted(-1.5, -1.5, 1.5, 1.5), theme.canvas, theme.border, 3);
        for (const Patch& patch : row.wanted)
            paintPatch(painter, placeIn(frame, patch.rect), patch, *m_story, theme);
    }
    const QRectF notes(QPointF(m_notesLeft + 16, row.top),
                       QPointF(m_size.width() - kMargin - 4, row.top + m_rowHeight));
    const QPointF mark(m_notesLeft + 5, notes.center().y());
    const ReshardRequest& request = m_story->plan.request;
    const QString wanted = isTarget ? qt(formatRegion(request.to.regionOf(request.shape, row.rank))) : QString();
    const bool shortChanged = isTarget && own.result != kNoBuffer && m_wantedLeft > 0 &&
                              own.buffers[own.result] != request.to.regionOf(request.shape, row.rank);
    if (goesWrong(row.rank) || shortChanged) {
        const ReshardStep* stuck = m_story->stuckIn(row.rank);
        drawBox(painter, frameAt(row, stuck ? stuck->phase + 1 : m_story->phaseCount()).adjusted(-2.5, -2.5, 2.5, 2.5),
                Qt::NoBrush, theme.failure, 4, 2);
        drawMark(painter, mark, false, theme);
        drawPair(painter, notes,
                 stuck                     ? "hangs"
                 : own.result == kNoBuffer ? "gets nothing"
                                           : "wrong",
                 theme.failure, stuck ? qt(fmt::format("in {}", nameOf(stuck->kind))) : wanted, theme);
    } else if (isTarget) {
        const bool done = m_position >= static_cast<double>(m_story->beats.size());
        if (done && !m_story->plan.refused)
            drawMark(painter, mark, true, theme);
        drawPair(painter, notes, wanted, done ? theme.text : theme.dimText, {}, theme, 10);
    } else {
        drawPair(painter, notes, "not a target", theme.dimText, {}, theme, 10);
    }
}

void ReshardScene::paintInflow(QPainter& painter, const Row& row, int phase, const Theme& theme) const {
    const Inflow& inflow = row.inflows[phase];
    const QRectF before = frameAt(row, phase);
    const qreal left = before.right() + 3;
    const qreal bend = before.right() + m_bend;
    const qreal right = m_columns[phase + 1] - 3;
    const QFont font = Theme::font(10);
    const std::optional<int> beat = currentBeat();
    const auto label = [&](qreal y, const QString& text, const QColor& color, qreal from) {
        drawLabel(painter, {from, y - 14, right - from - 10, 13}, text, font, color, Qt::AlignRight | Qt::AlignVCenter);
    };

    if (inflow.flows.empty()) {
        if (row.patches[phase + 1].empty())
            return;
        const qreal y = laneY(row, 0, 1);
        painter.setOpacity(m_position >= static_cast<double>(m_story->beatsOfPhase(phase).end) ? 1 : 0.3);
        painter.setPen(QPen(theme.dimText, 1, Qt::DotLine));
        painter.drawLine(QPointF(left, y), QPointF(right - 4, y));
        drawArrowHead(painter, {left, y}, {right, y}, theme.dimText, 6);
        label(y, inflow.localWork.isEmpty() ? "stays" : inflow.localWork, theme.dimText, left + 20);
        painter.setOpacity(1);
        return;
    }

    // The followed rank's arrows stand out from a tangle.
    const bool bundled = std::ssize(inflow.flows) > laneCount();
    const bool tangled = inflow.flows.size() > 2 && m_rows.size() > 4;
    const bool followed = row.rank == m_options.focus || (!m_cards.empty() && row.rank == m_focus);
    const double strength = followed || !tangled ? 1 : 0.35;
    const auto opacityOf = [&](const Flow& flow) {
        return flow.beat == beat ? 1 : m_position > flow.beat ? strength : 0.12;
    };
    const auto drawLane = [&](qreal y, const QPen& pen, const QString& text, bool bright) {
        painter.setPen(pen);
        painter.drawLine(QPointF(bend, y), QPointF(right - 5, y));
        drawArrowHead(painter, {bend, y}, {right, y}, pen.color(), 5.5 + pen.widthF());
        label(y, text, bright ? theme.text : theme.dimText, bend);
    };
    for (std::size_t index = 0; index < inflow.flows.size(); ++index) {
        const Flow& flow = inflow.flows[index];
        const Row* sender = rowOf(flow.arrival.from);
        if (bundled && !sender)
            continue;
        const qreal y = bundled ? laneY(row, 0, 1) : laneY(row, index, inflow.flows.size());
        QPen pen = penOf(flow.leavesHost, flow.beat >= 0, theme);
        if (flow.beat == beat)
            pen = QPen(theme.cursor, 2.25);
        painter.setOpacity(opacityOf(flow));
        if (sender)
            painter.strokePath(curve({left, laneY(*sender, 0, 1)}, {bend, y}), pen);
        painter.setOpacity(m_position > flow.beat ? 1 : 0.25);
        if (!bundled)
            drawLane(y, pen, labelOf(flow), true);
    }
    if (bundled) {
        Bytes bytes = 0;
        for (const Flow& flow : inflow.flows)
            bytes += flow.arrival.bytes;
        const auto leaving = std::ranges::count(inflow.flows, true, &Flow::leavesHost);
        const auto now = std::ranges::count(inflow.flows, beat, &Flow::beat);
        const Flow& first = inflow.flows.front();
        const qreal y = laneY(row, 0, 1);
        painter.setOpacity(m_position > first.beat ? 1 : 0.25);
        drawLane(y, now > 0 ? QPen(theme.cursor, 2.25) : penOf(leaving > 0, first.beat >= 0, theme),
                 now == 1
                     ? labelOf(*std::ranges::find(inflow.flows, beat, &Flow::beat))
                     : qt(fmt::format("{}  {}", formatCount(std::ssize(inflow.flows), "tile"), formatBytes(bytes))),
                 true);
        if (leaving > 0)
            label(y + 16, qt(fmt::format("{} from other hosts", formatCount(leaving))), theme.dimText, bend);
    }
    painter.setOpacity(1);
}

void ReshardScene::paintTilesInFlight(QPainter& painter, const Theme& theme) const {
    const double along = m_position - std::floor(m_position);
    const std::optional<int> beat = currentBeat();
    const Row* row = beat && along > 0 ? rowOf(m_story->beats[*beat].rank) : nullptr;
    if (!row)
        return;
    const int phase = m_story->beats[*beat].phase;
    const double lift = along * along * (3 - 2 * along);
    for (const Flow& flow : row->inflows[phase].flows) {
        const Row* sender = rowOf(flow.arrival.from);
        if (flow.beat != *beat || !sender)
            continue;
        const QRectF from = frameAt(*sender, phase);
        const QRectF to = frameAt(*row, phase + 1);
        const QRectF frame = from.translated((to.left() - from.left()) * along, (to.top() - from.top()) * lift);
        for (const QRectF& region : m_projection.rectsOf(flow.arrival.region))
            for (const Patch& patch : sender->patches[phase])
                if (const QRectF part = patch.rect & region; part.width() > 1e-9 && part.height() > 1e-9)
                    paintPatch(painter, placeIn(frame, part), patch, *m_story, theme);
    }
}

} // namespace shardscope
