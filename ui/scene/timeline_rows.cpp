// The spans of the timeline's rows.

#include "base/units.h"
#include "ui/scene/timeline_links.h"
#include "ui/scene/timeline_pixels.h"

#include <QImage>
#include <QPainter>

#include <algorithm>
#include <cmath>

#include <unordered_map>

namespace shardscope {
namespace {

constexpr int kLowestLabelledRow = 11;
constexpr int kNarrowestLabelledSpan = 26;
class RowPainter {
public:
    RowPainter(QPainter& painter, const TimelineFrame& frame, const Theme& theme)
        : m_painter(painter), m_frame(frame), m_recording(frame.recording()), m_theme(theme), m_grid(frame.grid()),
          m_ground(theme.canvas.rgb()), m_pixels(frame, theme), m_links(painter, frame, theme) {}

    void paint() {
        std::vector<Gathered> rows;
        std::vector<const TimelineRow*> bands;
        for (const TimelineRow* row : m_frame.visibleRows()) {
            if (row->kind == TimelineRow::Kind::Heat)
                bands.push_back(row);
            else
                rows.push_back(gather(*row));
        }
        m_painter.setClipRect(m_frame.body);
        m_links.paintBehind();
        for (const Gathered& row : rows)
            paintRow(row);
        paintHeatMap(bands);
        m_painter.setClipRect(m_frame.body.adjusted(0, 0, 4, 0));
        m_links.paintOver();
        // No mark may strike out what is said of a rank.
        for (const auto& [tag, clip] : m_verdicts) {
            m_painter.setClipRect(clip);
            paintTag(tag);
        }
    }

private:
    struct Gathered {
        const TimelineRow* row = nullptr;
        std::vector<Span> wide;
        /// The merged spans; null if there are none.
        QImage thin;
        /// A span longer than this stands out from the crowd around it.
        float outlier = 0;
    };
    struct SiteLook {
        QString name;
        QString label;
        QColor fill;
    };
    struct Tag {
        QRectF rect;
        QString text;
        QColor fill;
        bool isVerdict = false;
    };

    Gathered gather(const TimelineRow& row) {
        if (row.kind != TimelineRow::Kind::Spans)
            return {&row};
        m_pixels.zoom(row, row.height >= kLowestLabelledRow ? 4 : 6);
        const QRect rect = m_frame.rectOf(row);
        m_links.add(row, m_pixels.zoomed());
        const float outlier = m_pixels.outlierLength();
        return {&row, m_pixels.zoomed().wide, m_pixels.thinImage(rect.height(), outlier), outlier};
    }

    void paintHeatMap(const std::vector<const TimelineRow*>& bands) {
        if (bands.empty())
            return;
        const auto oddness = [&](const TimelineRow* band) { return m_frame.summary->oddness()[band->process]; };
        const bool anyOdd = std::ranges::any_of(bands, [&](const TimelineRow* band) { return oddness(band).odd(); });
        const int top = bands.front()->top;
        QImage image(m_grid.width, bands.back()->top + bands.back()->height - top, QImage::Format_RGB32);
        for (const TimelineRow* band : bands) {
            m_pixels.zoom(*band, std::numeric_limits<double>::infinity());
            const float strength = anyOdd && !oddness(band).odd() ? 0.6F : 1.0F;
            auto* const line = reinterpret_cast<QRgb*>(image.scanLine(band->top - top));
            for (int x = 0; x < m_grid.width; ++x)
                line[x] = m_pixels.heatAt(x, strength);
            for (int y = 1; y < band->height; ++y)
                std::copy_n(line, m_grid.width, reinterpret_cast<QRgb*>(image.scanLine(band->top - top + y)));
        }
        m_painter.setClipRect(m_frame.clipOf(top) & m_frame.body);
        m_painter.drawImage(m_frame.body.left(), m_frame.yOf(top), image);
        // Many outlines would cover the map. Those bands still stand out, since the others are paler.
        constexpr std::ptrdiff_t kMostBandsOutlined = 6;
        const bool few = std::ranges::count_if(bands, [&](const TimelineRow* band) { return oddness(band).odd(); }) <=
                         kMostBandsOutlined;
        for (const TimelineRow* band : bands)
            if (few ? oddness(band).odd() : oddness(band).kind == Oddness::Kind::Culprit)
                drawBox(m_painter, QRectF(m_frame.rectOf(*band)).adjusted(0, -1, 0, 1), Qt::NoBrush,
                        oddness(band).kind == Oddness::Kind::Culprit ? m_theme.failure : m_theme.warning, 0);
    }

    /// Names shift the shade a little, so that neighbours can be told apart. Host work has no role, so it gets a hue.
    const SiteLook& lookOf(SiteId id) {
        const auto [entry, added] = m_looks.try_emplace(id);
        if (added) {
            const Site& site = m_recording.sites[id];
            std::uint32_t hash = 2166136261U;
            for (const char letter : site.name)
                hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619U;
            hash >>= 8;
            QColor fill(m_pixels.fill(timeUseOf(site)));
            if (site.kind == SpanKind::Annotation)
                fill = QColor::fromHsl(static_cast<int>(185 + hash % 170), m_theme.isDark ? 46 : 66,
                                       m_theme.isDark ? 78 : 204);
            else if (site.kind == SpanKind::Compute)
                fill = QColor(blendColors(fill.rgb(), m_ground, static_cast<float>(hash % 4) * 0.045F));
            entry->second = {qt(site.name), m_recording.measured ? QString() : qt(site.label), fill};
        }
        return entry->second;
    }

    std::vector<Tag> tagsOf(const TimelineRow& row) const {
        std::vector<Tag> tags;
        const QRectF rect = m_frame.rectOf(row);
        if (!row.main || rect.height() < kLowestLabelledRow - 1)
            return tags;
        const Process& process = m_recording.processes[row.process];
        const auto tag = [&](qreal left, qreal room, const QString& text, const QColor& fill, bool isVerdict) {
            const qreal width = std::ceil(textWidth(text, m_tagFont)) + 6;
            if (width <= room)
                tags.push_back({{left, rect.top(), width, std::min(rect.height(), 14.0)}, text, fill, isVerdict});
        };
        const Oddness& oddness = m_frame.summary->oddness()[row.process];
        const QString verdict = process.end == ProcessEnd::Failed      ? "failed"
                                : process.end == ProcessEnd::Undecided ? "undecided"
                                : process.end == ProcessEnd::NoData    ? "no data"
                                                                       : qt(nameOf(oddness.kind));
        qreal right = rect.right();
        if (!verdict.isEmpty()) {
            right -= std::ceil(textWidth(verdict, m_tagFont)) + 18;
            tag(right, rect.width(), verdict,
                oddness.kind == Oddness::Kind::Culprit ? m_theme.failure : m_theme.warning, true);
        }
        if (row.namesParts)
            forEachPart(row, [&](const Phase& part, const QRect& box) {
                if (box.width() >= 16)
                    tag(box.left(), std::min<qreal>(box.width(), right - box.left()), nameOf(part),
                        m_theme.tint(m_theme.waiting, 0.16), false);
            });
        std::ranges::sort(tags, {}, [](const Tag& each) { return each.rect.left(); });
        return tags;
    }

    void forEachPart(const TimelineRow& row, const std::function<void(const Phase&, const QRect&)>& visit) const {
        const std::vector<Phase>& parts = m_recording.processes[row.process].parts;
        auto part = std::ranges::lower_bound(parts, static_cast<Moment>(m_frame.window.from), {}, &Phase::end);
        for (; part != parts.end() && static_cast<double>(part->start) < m_frame.window.to(); ++part)
            visit(*part, m_frame.rectOf(row, part->start, part->end) & m_frame.rectOf(row));
    }

    void paintRow(const Gathered& gathered) {
        const TimelineRow& row = *gathered.row;
        const QRect rect = m_frame.rectOf(row);
        m_painter.setClipRect(m_frame.clipOf(row.top) & m_frame.body);
        if (row.kind == TimelineRow::Kind::Counter)
            return paintCounter(m_painter, m_frame, rect, row.process, row.counter, m_theme);
        if (row.kind == TimelineRow::Kind::Parts)
            return paintParts(row);
        if (m_recording.processes[row.process].end == ProcessEnd::NoData)
            m_painter.fillRect(rect, QBrush(m_theme.border, Qt::Dense6Pattern));

        m_tags = tagsOf(row);
        // Spans lie over one another in a strip of several tracks, where a label would be half covered.
        m_labels = rect.height() >= kLowestLabelledRow && row.tracks.size() == 1;
        const bool layered = row.tracks.size() > 1;
        if (!layered && !gathered.thin.isNull())
            m_painter.drawImage(rect.topLeft(), gathered.thin);
        for (const Span& span : gathered.wide)
            paintSpan(row, span);
        if (layered && !gathered.thin.isNull())
            m_painter.drawImage(rect.topLeft(), gathered.thin);
        if (!layered)
            outlineOutliers(gathered);
        for (const Tag& tag : m_tags) {
            if (tag.isVerdict)
                m_verdicts.emplace_back(tag, m_frame.clipOf(row.top) & m_frame.body);
            else
                paintTag(tag);
        }
    }

    void paintTag(const Tag& tag) {
        drawBox(m_painter, tag.rect, tag.fill, {}, 2);
        drawLabel(m_painter, tag.rect, tag.text, m_tagFont, Theme::textOn(tag.fill), Qt::AlignCenter);
    }

    /// Where many spans tower over the crowd, as a pull does in every step, only those far above the rest are news.
    void outlineOutliers(const Gathered& gathered) {
        constexpr std::size_t kMostAlikeOutliers = 3;
        std::vector<float> lengths;
        for (const Span& span : gathered.wide)
            if (const auto length = static_cast<float>(span.end - span.start); length > gathered.outlier)
                lengths.push_back(length);
        std::ranges::sort(lengths);
        const float least = lengths.size() > kMostAlikeOutliers ? 4 * lengths[lengths.size() / 2] : gathered.outlier;
        for (const Span& span : gathered.wide)
            if (const QRect box = m_frame.rectOf(*gathered.row, span.start, span.end);
                static_cast<float>(span.end - span.start) > least && box.width() < kNarrowestLabelledSpan)
                drawBox(m_painter, box, Qt::NoBrush, m_theme.text, 0, 1.5);
    }

    void paintParts(const TimelineRow& row) {
        forEachPart(row, [&](const Phase& part, const QRect& box) {
            const QColor hue = part.kind == Phase::Kind::Backward ? m_theme.backward
                               : part.kind == Phase::Kind::Update ? m_theme.optimize
                                                                  : m_theme.compute;
            m_painter.fillRect(box.adjusted(0, 0, box.width() > 3 ? -1 : 0, 0), m_theme.tint(hue, 0.18));
            if (box.width() >= 12)
                drawLabel(m_painter, box.adjusted(1, 0, -2, 0), nameOf(part), m_tagFont, m_theme.text, Qt::AlignCenter,
                          Qt::ElideNone);
        });
    }

    void paintSpan(const TimelineRow& row, const Span& span) {
        QRect rect = m_frame.rectOf(row, span.start, span.end);
        rect.setWidth(std::max(rect.width() - 1, 1));
        const bool faded = m_frame.search && !m_frame.search->matches(span);
        const auto shown = [&](const QColor& fill) {
            return faded ? QColor(blendColors(m_ground, fill.rgb(), 0.25F)) : fill;
        };
        const SpanKind kind = m_recording.sites[span.site].kind;
        if (kind == SpanKind::Run)
            return paintRun(row, span, rect, faded);
        const SiteLook& look = lookOf(span.site);
        if (span.open)
            return paintOpen(span, rect, look.name);

        const Moment waitsUntil = kind == SpanKind::Wait ? span.end
                                  : span.call
                                      ? std::clamp(m_recording.calls[*span.call].transferStart, span.start, span.end)
                                      : span.start;
        QRect waiting = waitsUntil > span.start ? m_frame.rectOf(row, span.start, waitsUntil) & rect : QRect();
        QRect working = rect;
        if (!waiting.isEmpty()) {
            working.setLeft(waitsUntil < span.end ? std::min(waiting.right() + 1, rect.right()) : rect.right() + 1);
            m_painter.fillRect(waiting, m_theme.tint(m_theme.waiting, 0.12));
            m_painter.fillRect(waiting, m_theme.hatch(shown(m_theme.tint(m_theme.waiting, 0.55))));
        }
        if (!working.isEmpty())
            m_painter.fillRect(working, shown(look.fill));
        if (!m_labels || rect.width() < kNarrowestLabelledSpan)
            return;
        if (working.width() >= std::min(waiting.width(), 90))
            label(working.adjusted(span.call && rect.width() > 60 ? 2 : 0, 0, 0, 0), look.name, look.label,
                  faded ? m_theme.dimText : Theme::textOn(look.fill));
        else
            label(waiting, look.name, look.label, m_theme.dimText);
    }

    void paintRun(const TimelineRow& row, const Span& span, const QRect& rect, bool faded) {
        const std::uint32_t run = m_recording.lanes[span.lane].tracks[span.depth].details[span.row];
        const std::vector<RunPiece>& pieces = m_frame.summary->piecesOf(run);
        Moment from = span.start;
        QColor first;
        for (const RunPiece& piece : pieces) {
            const Moment to = span.start + static_cast<Nanos>(piece.end * static_cast<double>(span.end - span.start));
            const QColor fill(blendColors(m_ground, m_pixels.fill(piece.use), faded ? 0.25F : 1.0F));
            m_painter.fillRect(m_frame.rectOf(row, std::exchange(from, to), to) & rect, fill);
            first = first.isValid() ? first : fill;
        }
        if (m_labels && rect.width() >= 56)
            label(rect, qt(formatCount(std::ssize(m_recording.runs[run].sites), "op")), {}, Theme::textOn(first));
    }

    /// A bar with a point in place of an end.
    void paintOpen(const Span& span, const QRect& bounds, const QString& name) {
        const QRectF rect = QRectF(bounds).adjusted(0.5, 0.5, 0, -0.5);
        const qreal point = std::min(rect.height() / 2, rect.width());
        const QPointF outline[] = {rect.bottomLeft(),
                                   rect.topLeft(),
                                   rect.topRight() - QPointF(point, 0),
                                   {rect.right(), rect.center().y()},
                                   rect.bottomRight() - QPointF(point, 0)};
        m_painter.setPen(Qt::NoPen);
        m_painter.setBrush(m_theme.tint(m_theme.failure, 0.08));
        m_painter.drawConvexPolygon(outline, 5);
        m_painter.setPen(QPen(m_theme.tint(m_theme.failure, 0.7), 1));
        m_painter.setBrush(m_theme.hatch(m_theme.tint(m_theme.failure, 0.35)));
        m_painter.drawConvexPolygon(outline, 5);
        if (!m_labels)
            return;
        QString cause;
        constexpr std::size_t kLargestGroupNamed = 64;
        if (span.call && m_recording.groups[m_recording.calls[*span.call].group].size() <= kLargestGroupNamed) {
            const std::vector<ProcessId> absent = absentFrom(m_recording, *span.call, kNever);
            cause = absent.empty()       ? "the calls differ"
                    : absent.size() == 1 ? "waits for " + qt(m_recording.processes[absent[0]].name)
                                         : "waits for " + qt(formatCount(std::ssize(absent), "rank"));
        }
        label(bounds.adjusted(0, 0, -6, 0), name, cause, m_theme.text);
    }

    /// The name, and after it whatever fits of the detail, in the widest stretch that no tag covers.
    void label(const QRect& rect, const QString& name, const QString& detail, QColor color) {
        QRectF box = rect & m_frame.body;
        box.setTop(rect.top());
        box.setHeight(rect.height());
        for (const Tag& tag : m_tags) {
            if (tag.rect.right() <= box.left() || tag.rect.left() >= box.right())
                continue;
            if (tag.rect.left() - box.left() < box.right() - tag.rect.right())
                box.setLeft(tag.rect.right());
            else
                box.setRight(tag.rect.left());
        }
        box.adjust(4, 0, -2, 0);
        const QFont& font = rect.height() >= 16 ? m_font : m_smallFont;
        box.setLeft(box.left() + drawLabel(m_painter, box, name, font, color) + 6);
        color.setAlpha(185);
        if (box.width() >= 44)
            drawLabel(m_painter, box, detail, font, color);
    }

    QPainter& m_painter;
    const TimelineFrame& m_frame;
    const Recording& m_recording;
    const Theme& m_theme;
    PixelGrid m_grid;
    QRgb m_ground;
    TimelinePixels m_pixels;
    TimelineLinks m_links;
    QFont m_font = Theme::font(11);
    QFont m_smallFont = Theme::font(10);
    QFont m_tagFont = Theme::font(10, QFont::DemiBold);

    std::unordered_map<SiteId, SiteLook> m_looks;
    /// Of the row that is being painted.
    std::vector<Tag> m_tags;
    /// Each with its clip.
    std::vector<std::pair<Tag, QRect>> m_verdicts;
    bool m_labels = false;
};

} // namespace

void paintRows(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    painter.save();
    RowPainter(painter, frame, theme).paint();
    painter.restore();
}

} // namespace shardscope
