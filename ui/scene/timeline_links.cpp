#include "ui/scene/timeline_links.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Beyond these counts, links hide more than they tell.
constexpr std::size_t kMostCallBands = 160;
constexpr std::size_t kMostArrows = 200;

} // namespace

void TimelineLinks::add(const TimelineRow& row, const ZoomedTrack& zoomed) {
    const QRect rect = m_frame.rectOf(row);
    if (!m_frame.clipOf(row.top).contains(rect.center()))
        return;
    for (const TrackRef track : row.tracks)
        m_laneRows[track.lane].emplace_back(track.depth, rect);
    for (const std::vector<Span>* spans : {&zoomed.wide, &zoomed.thinCalls})
        for (const Span& span : *spans)
            if (span.call && m_recording.sites[span.site].kind == SpanKind::Communication)
                m_calls[*span.call].push_back({row.process, m_frame.rectOf(row, span.start, span.end)});
}

void TimelineLinks::paintBehind() {
    m_collectives = widestCollectives();
    for (const CallId call : m_collectives)
        paintBand(m_recording.calls[call], m_calls[call]);
}

void TimelineLinks::paintOver() {
    for (const CallId call : m_collectives)
        paintJoin(m_recording.calls[call], m_calls[call]);
    paintArrows();
}

/// Those with several members in sight that are wider than some bound, which is as low as keeps them few.
std::vector<CallId> TimelineLinks::widestCollectives() const {
    std::vector<CallId> calls;
    for (int least = 3; least == 3 || calls.size() > kMostCallBands; least *= 2) {
        calls.clear();
        for (const auto& [call, members] : m_calls)
            if (members.size() > 1 && !isPointToPoint(m_recording.calls[call].kind) &&
                std::ranges::any_of(members, [&](const Member& each) { return each.rect.width() >= least; }))
                calls.push_back(call);
    }
    return calls;
}

/// Behind the rows: the transfer, from the first member in sight to the last.
void TimelineLinks::paintBand(const Call& call, const std::vector<Member>& members) {
    if (call.end == kNever)
        return;
    const double left = std::max<double>(m_frame.xOf(call.transferStart), m_frame.body.left());
    const double right = std::min<double>(m_frame.xOf(call.end), m_frame.body.right() + 1);
    QColor veil = m_theme.communication;
    veil.setAlpha(m_theme.isDark ? 58 : 66);
    if (right > left)
        m_painter.fillRect(QRect(QPoint(qRound(left), members.front().rect.top()),
                                 QPoint(std::max(qRound(right) - 2, qRound(left)), members.back().rect.bottom())),
                           veil);
}

/// Over the rows: the member that the others waited for.
void TimelineLinks::paintJoin(const Call& call, const std::vector<Member>& members) {
    if (!m_frame.window.contains(call.transferStart) || members.front().rect.height() < 3)
        return;
    const double x = m_frame.xOf(call.transferStart);
    const auto last = std::ranges::find(members, call.lastArrival, &Member::process);
    if (last != members.end() &&
        std::ranges::any_of(members, [&](const Member& each) { return each.rect.left() < x - 4; }))
        paintLastArrival(m_painter, {std::round(x), QRectF(last->rect).center().y()}, m_theme);
}

/// The row of the innermost span there. A flow often leaves at the very start of one.
QRect TimelineLinks::deepestAt(LaneId lane, Moment moment) const {
    const auto& rows = m_laneRows.at(lane);
    const auto row = std::find_if(rows.rbegin(), rows.rend() - 1, [&](const auto& each) {
        return spanAt(m_recording, lane, each.first, moment + 1) || spanAt(m_recording, lane, each.first, moment);
    });
    return row->second;
}

void TimelineLinks::paintArrows() {
    std::vector<QLineF> arrows;
    const auto add = [&](const QRectF& from, Moment sent, const QRectF& to, Moment arrived) {
        const bool down = to.top() > from.top();
        const QLineF line(m_frame.xOf(sent), from.center().y(), m_frame.xOf(arrived),
                          down ? to.top() + 2 : to.bottom() - 2);
        // Far ends are cut off, since the painter's coordinates are limited.
        const auto cut = [&](QPointF end) {
            const double x = std::clamp<double>(end.x(), m_frame.body.left() - 20, m_frame.body.right() + 30);
            return x == end.x() ? end : line.pointAt((x - line.x1()) / line.dx());
        };
        if (line.x2() >= m_frame.body.left() && line.x1() <= m_frame.body.right() + 1 && from != to)
            arrows.emplace_back(cut(line.p1()), cut(line.p2()));
    };
    for (const auto& [id, members] : m_calls) {
        const Call& call = m_recording.calls[id];
        if (!isPointToPoint(call.kind) || members.size() != 2 || call.end == kNever)
            continue;
        const bool down = members[0].process == m_recording.groups[call.group].front();
        add(members[down ? 0 : 1].rect, call.transferStart, members[down ? 1 : 0].rect, call.end);
    }
    if (arrows.size() > kMostArrows)
        arrows.clear();
    const std::size_t sends = arrows.size();
    const std::span<const Flow> flows =
        m_frame.summary->flowsNear(static_cast<Moment>(m_frame.window.from), static_cast<Moment>(m_frame.window.to()));
    for (const Flow& flow : flows.size() <= 250 * kMostArrows ? flows : flows.first(0)) {
        if (m_laneRows.contains(flow.from) && m_laneRows.contains(flow.to) && flow.arrived != kNever)
            add(deepestAt(flow.from, flow.sent), flow.sent, deepestAt(flow.to, flow.arrived), flow.arrived);
        if (arrows.size() > sends + std::min<std::size_t>(kMostArrows, m_frame.body.width() / 12)) {
            arrows.resize(sends);
            break;
        }
    }
    QColor color = m_theme.text;
    color.setAlpha(arrows.size() > 60 ? 110 : 185);
    for (const QLineF& arrow : arrows)
        drawArrow(m_painter, arrow.p1(), arrow.p2(), color, 0.9);
}

} // namespace shardscope
