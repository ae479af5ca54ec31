#include "ui/shell/scrubber.h"

#include "ui/debug/bookmarks.h"
#include "ui/document/cursor.h"
#include "ui/scene/paint.h"
#include "ui/widgets/controls.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kMargin = 8;
constexpr qreal kClosestMarks = 6;

} // namespace

Scrubber::Scrubber(Document& document, QWidget* parent) : QWidget(parent), m_document(document) {
    setAccessibleName("Time cursor");
    setMinimumWidth(120);
    setCursor(Qt::PointingHandCursor);
    for (const auto signal :
         {&Document::cursorChanged, &Document::workspaceChanged, &Document::selectionChanged, &Document::marksChanged})
        connect(&document, signal, this, qOverload<>(&QWidget::update));
}

void Scrubber::setMarks(std::vector<Moment> marks) {
    m_marks = std::move(marks);
    update();
}

qreal Scrubber::xOf(Moment moment) const {
    const auto end = static_cast<qreal>(std::max<Moment>(m_document.recording()->end, 1));
    return kMargin + (width() - 2 * kMargin) * std::min(static_cast<qreal>(moment) / end, 1.0);
}

Moment Scrubber::momentAt(qreal x) const {
    const qreal fraction = std::clamp((x - kMargin) / (width() - 2 * kMargin), 0.0, 1.0);
    return std::llround(fraction * static_cast<qreal>(m_document.recording()->end));
}

std::optional<std::size_t> Scrubber::bookmarkAt(QPointF point) const {
    const std::vector<Bookmark>& all = m_document.marks().bookmarks;
    const auto distance = [&](const Bookmark& bookmark) { return std::abs(xOf(bookmark.moment) - point.x()); };
    const auto nearest = std::ranges::min_element(all, {}, distance);
    if (nearest == all.end() || distance(*nearest) > kClosestMarks || point.y() < height() / 2.0 + 4)
        return std::nullopt;
    return static_cast<std::size_t>(nearest - all.begin());
}

void Scrubber::paintEvent(QPaintEvent*) {
    const Recording* recording = m_document.recording();
    if (recording == nullptr || recording->processes.empty())
        return;
    const Theme& theme = m_document.theme();
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    const qreal middle = std::floor(height() / 2.0);
    const qreal at = xOf(m_document.cursor());
    drawBox(painter, {kMargin, middle - 2, width() - 2 * kMargin, 4}, theme.border, {}, 2);
    drawBox(painter, {kMargin, middle - 2, at - kMargin, 4}, theme.tint(theme.cursor, 0.6), {}, 2);

    qreal last = kMargin;
    for (const Phase& step : recording->processes[m_document.focusedProcess()].steps)
        if (const qreal x = std::round(xOf(step.end)); x - last >= kClosestMarks && x < width() - kMargin - 2) {
            painter.fillRect(QRectF(x, middle - 5, 1, 10), theme.dimText);
            last = x;
        }
    painter.setPen(Qt::NoPen);
    painter.setBrush(theme.failure);
    last = -kClosestMarks;
    for (const Moment mark : m_marks)
        if (const qreal x = xOf(mark); x - last >= kClosestMarks) {
            painter.drawEllipse(QPointF(x, middle - 9), 2.5, 2.5);
            last = x;
        }
    painter.setBrush(theme.accent);
    for (const Bookmark& bookmark : m_document.marks().bookmarks) {
        const qreal x = xOf(bookmark.moment);
        painter.drawPolygon(QPolygonF({{x, middle + 6}, {x + 4.5, middle + 13}, {x - 4.5, middle + 13}}));
    }
    painter.setPen(QPen(theme.window, 2));
    painter.setBrush(theme.cursor);
    painter.drawEllipse(QPointF(at, middle), 6.5, 6.5);
}

bool Scrubber::event(QEvent* event) {
    if (const Recording* recording = m_document.recording();
        event->type() == QEvent::ToolTip && recording != nullptr && !recording->processes.empty()) {
        const auto* help = static_cast<QHelpEvent*>(event);
        const auto index = bookmarkAt(help->pos());
        const Bookmark* bookmark = index ? &m_document.marks().bookmarks[*index] : nullptr;
        const std::string position =
            describePosition(*recording, m_document.focusedProcess(),
                             bookmark != nullptr ? bookmark->moment : momentAt(help->pos().x()));
        QToolTip::showText(help->globalPos(),
                           plainTooltip(qt(bookmark != nullptr ? bookmark->name + '\n' + position : position)), this);
        return true;
    }
    return QWidget::event(event);
}

void Scrubber::mousePressEvent(QMouseEvent* event) {
    const auto index = m_document.recording() != nullptr ? bookmarkAt(event->position()) : std::nullopt;
    m_drags = !index;
    if (index)
        goToBookmark(m_document, *index);
    mouseMoveEvent(event);
}

void Scrubber::mouseMoveEvent(QMouseEvent* event) {
    if (m_drags && m_document.recording() != nullptr && event->buttons().testFlag(Qt::LeftButton))
        m_document.setCursor(momentAt(event->position().x()));
}

} // namespace shardscope
