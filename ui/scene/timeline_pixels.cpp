#include "ui/scene/timeline_pixels.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

/// In a pixel of at least this many spans, one this many times as long as the usual longest is an outlier.
constexpr std::uint32_t kCrowdedPixel = 4;
constexpr float kOutlierFactor = 4;

float totalOf(const MergedSpans& pixel) {
    return std::accumulate(pixel.time.begin(), pixel.time.end(), 0.0F);
}

/// The use with the most time; but a transfer is what the user looks for, so a fair share of one wins.
std::size_t plainestUse(const MergedSpans& pixel, float total) {
    constexpr auto kTransfer = static_cast<std::size_t>(TimeUse::Transfer);
    return pixel.time[kTransfer] > total / 3 ? kTransfer : std::ranges::max_element(pixel.time) - pixel.time.begin();
}

} // namespace

QRgb blendColors(QRgb from, QRgb to, float share) {
    const auto part = static_cast<std::uint32_t>(share * 256);
    const std::uint32_t redBlue = ((from & 0xFF00FFU) * (256 - part) + (to & 0xFF00FFU) * part) >> 8;
    const std::uint32_t green = ((from & 0xFF00U) * (256 - part) + (to & 0xFF00U) * part) >> 8;
    return 0xFF000000U | (redBlue & 0xFF00FFU) | (green & 0xFF00U);
}

TimelinePixels::TimelinePixels(const TimelineFrame& frame, const Theme& theme)
    : m_frame(frame), m_theme(theme), m_grid(frame.grid()), m_ground(theme.canvas.rgb()) {
    for (std::size_t use = 0; use < kTimeUses; ++use)
        m_fills[use] = fillOf(static_cast<TimeUse>(use), frame.recording().measured, theme).rgb();
}

void TimelinePixels::zoom(const TimelineRow& row, double narrowest) {
    m_zoomed.narrowest = narrowest;
    m_zoomed.wide.clear();
    m_zoomed.thinCalls.clear();
    m_zoomed.merged.assign(m_grid.width, {});
    for (const TrackRef track : row.tracks)
        m_frame.summary->zoom(track.lane, track.depth, m_grid, m_zoomed);
}

float TimelinePixels::outlierLength() const {
    std::vector<float> longest;
    for (const MergedSpans& pixel : m_zoomed.merged)
        if (pixel.count >= kCrowdedPixel)
            longest.push_back(pixel.longest);
    if (longest.size() < 50)
        return std::numeric_limits<float>::max();
    const auto usual = longest.begin() + std::ssize(longest) * 49 / 50;
    std::ranges::nth_element(longest, usual);
    return *usual * kOutlierFactor;
}

/// A crowded pixel is a stack of what its time went on, in which even the rarest use has a dot. It is the paler
/// the more of it was idle.
QImage TimelinePixels::thinImage(int height, float outlier) const {
    if (std::ranges::none_of(m_zoomed.merged, [](const MergedSpans& pixel) { return pixel.count > 0; }))
        return {};
    QImage image(m_grid.width, height, QImage::Format_ARGB32_Premultiplied);
    image.fill(0);
    auto* const bits = reinterpret_cast<QRgb*>(image.bits());
    for (int x = 0; x < m_grid.width; ++x) {
        const MergedSpans& pixel = m_zoomed.merged[x];
        const float total = pixel.count > 0 ? totalOf(pixel) : 0;
        if (total <= 0)
            continue;
        const float busy = std::min(total / static_cast<float>(m_grid.nanosPerPixel), 1.0F);
        const float strength = (0.55F + 0.45F * busy) * (m_frame.search ? 0.3F : 1.0F);
        if (pixel.count < kCrowdedPixel) {
            // A few spans keep their edges: a stack would only fray them.
            const QRgb color = blendColors(m_ground, m_fills[plainestUse(pixel, total)], strength);
            for (int y = 0; y < height; ++y)
                bits[y * m_grid.width + x] = color;
            continue;
        }
        auto left = static_cast<int>(std::ranges::count_if(pixel.time, [](float time) { return time > 0; }));
        float done = 0;
        for (int use = 0, y = 0; use < static_cast<int>(kTimeUses) && y < height; ++use) {
            if (pixel.time[use] <= 0)
                continue;
            done += pixel.time[use];
            const auto fair = static_cast<int>(done / total * static_cast<float>(height) + 0.5F);
            const int to = std::max(y + 1, std::min(fair, height - --left));
            for (const QRgb color = blendColors(m_ground, m_fills[use], strength); y < to; ++y)
                bits[y * m_grid.width + x] = color;
        }
        for (int y = 0; pixel.longest > outlier && y < height; ++y)
            bits[y * m_grid.width + x] = m_theme.text.rgb();
    }
    return image;
}

/// The colour of the main work, fading into that of waiting as the work's share falls.
QRgb TimelinePixels::heatAt(int x, float strength) const {
    const MergedSpans& pixel = m_zoomed.merged[x];
    if (pixel.count == 0)
        return m_ground;
    constexpr auto kWait = static_cast<std::size_t>(TimeUse::Wait);
    std::size_t most = 0;
    float work = 0;
    for (std::size_t use = 0; use < kTimeUses; ++use) {
        if (use == kWait)
            continue;
        work += pixel.time[use];
        most = pixel.time[use] > pixel.time[most] ? use : most;
    }
    const float share = std::min(work / static_cast<float>(m_grid.nanosPerPixel), 1.0F);
    return blendColors(pixel.time[kWait] > 0 ? m_fills[kWait] : m_ground, m_fills[most], share * strength);
}

} // namespace shardscope
