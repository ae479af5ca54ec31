#pragma once

#include "ui/scene/timeline_frame.h"

#include <QImage>

namespace shardscope {

/// `share` of the way from one opaque colour to another.
QRgb blendColors(QRgb from, QRgb to, float share);

/// Turns the spans of a row that are too thin to draw one by one into pixels.
class TimelinePixels {
public:
    TimelinePixels(const TimelineFrame& frame, const Theme& theme);

    QRgb fill(TimeUse use) const { return m_fills[static_cast<std::size_t>(use)]; }
    /// Reads a row, which all that follows is about. Spans of `narrowest` pixels or more are left out of the pixels.
    void zoom(const TimelineRow& row, double narrowest);
    const ZoomedTrack& zoomed() const { return m_zoomed; }
    /// The length above which a span stands out from the crowd.
    float outlierLength() const;
    /// Null if no span is thin.
    QImage thinImage(int height, float outlier) const;
    QRgb heatAt(int x, float strength) const;

private:
    const TimelineFrame& m_frame;
    const Theme& m_theme;
    PixelGrid m_grid;
    QRgb m_ground;
    std::array<QRgb, kTimeUses> m_fills = {};
    ZoomedTrack m_zoomed;
};

} // namespace shardscope
