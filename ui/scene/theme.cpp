#include "ui/scene/theme.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace shardscope {
namespace {

QColor mixed(const QColor& from, const QColor& to, double fraction) {
    const auto mix = [&](int a, int b) { return static_cast<int>(std::lround(a + (b - a) * fraction)); };
    return {mix(from.red(), to.red()), mix(from.green(), to.green()), mix(from.blue(), to.blue())};
}

Theme withHues(Theme theme) {
    theme.compute = QColor(0x0072B2);
    theme.backward = QColor(0x56B4E9);
    theme.optimize = QColor(0x8C7AC9);
    theme.communication = QColor(0xE69F00);
    theme.memory = QColor(0x009E73);
    theme.sparse = QColor(0xCC79A7);
    theme.failure = QColor(0xD55E00);
    return theme;
}

QFont fontOf(const QStringList& families, QFont::StyleHint hint, int pixelSize, QFont::Weight weight) {
    QFont font(families);
    font.setStyleHint(hint);
    font.setPixelSize(pixelSize);
    font.setWeight(weight);
    font.setHintingPreference(QFont::PreferVerticalHinting); // widths then scale with the zoom
    return font;
}

} // namespace

const Theme& Theme::light() {
    static const Theme theme = withHues({.isDark = false,
                                         .window = QColor(0xF1F3F6),
                                         .canvas = QColor(0xFFFFFF),
                                         .surface = QColor(0xF7F8FA),
                                         .border = QColor(0xD0D5DD),
                                         .grid = QColor(0xE9ECF0),
                                         .text = QColor(0x1B2028),
                                         .dimText = QColor(0x616B7A),
                                         .accent = QColor(0x2F6FEB),
                                         .cursor = QColor(0xC2188B),
                                         .waiting = QColor(0x8A93A0),
                                         .warning = QColor(0xA86F00)});
    return theme;
}

const Theme& Theme::dark() {
    static const Theme theme = withHues({.isDark = true,
                                         .window = QColor(0x1D2128),
                                         .canvas = QColor(0x14171C),
                                         .surface = QColor(0x232831),
                                         .border = QColor(0x39414D),
                                         .grid = QColor(0x252A33),
                                         .text = QColor(0xE6E9EE),
                                         .dimText = QColor(0x97A1B0),
                                         .accent = QColor(0x6EA1FF),
                                         .cursor = QColor(0xFF6EC7),
                                         .waiting = QColor(0x7D8795),
                                         .warning = QColor(0xF0B840)});
    return theme;
}

QColor Theme::colorOf(SpanKind kind, OpRole role) const {
    switch (kind) {
    case SpanKind::Compute:
    case SpanKind::Run:
        return role == OpRole::Backward ? backward : role == OpRole::Optimize ? optimize : compute;
    case SpanKind::Communication:
        return communication;
    case SpanKind::Memory:
        return memory;
    case SpanKind::Sparse:
        return sparse;
    case SpanKind::Wait:
    case SpanKind::Annotation:
        break;
    }
    return waiting;
}

QColor Theme::colorOf(ActivityState state) const {
    switch (state) {
    case ActivityState::Computing:
        return compute;
    case ActivityState::Communicating:
        return communication;
    case ActivityState::Waiting:
    case ActivityState::Stuck:
        return waiting;
    case ActivityState::Failed:
        return failure;
    case ActivityState::Undecided:
        return warning;
    case ActivityState::Finished:
        return border;
    case ActivityState::Idle:
    case ActivityState::NoData:
        break;
    }
    return surface;
}

QColor Theme::tint(const QColor& color, double strength) const {
    return mixed(canvas, color, isDark ? std::min(1.0, strength * 1.4) : strength);
}

QColor Theme::shardColor(std::int64_t index) {
    static constexpr std::array<QRgb, 8> hues = {0x0072B2, 0xE69F00, 0x009E73, 0xCC79A7,
                                                 0x56B4E9, 0xD55E00, 0xF0E442, 0x8C7AC9};
    const auto position = static_cast<std::uint64_t>(index);
    const QColor hue(hues[position % hues.size()]);
    const auto round = position / hues.size() % 3;
    return round == 0 ? hue : mixed(hue, round == 1 ? Qt::white : Qt::black, 0.35);
}

QColor Theme::magnitudeColor(double fraction) {
    static constexpr std::array<QRgb, 9> stops = {0x440154, 0x472D7B, 0x3B528B, 0x2C728E, 0x21918C,
                                                  0x28AE80, 0x5EC962, 0xADDC30, 0xFDE725};
    const double position = (fraction > 0 ? std::min(fraction, 1.0) : 0.0) * (stops.size() - 1);
    const auto below = std::min(static_cast<std::size_t>(position), stops.size() - 2);
    return mixed(QColor(stops[below]), QColor(stops[below + 1]), position - static_cast<double>(below));
}

QColor Theme::textOn(const QColor& fill) {
    const double luma = 0.299 * fill.redF() + 0.587 * fill.greenF() + 0.114 * fill.blueF();
    return luma > 0.56 ? QColor(0x14171C) : QColor(0xFFFFFF);
}

QFont Theme::font(int pixelSize, QFont::Weight weight) {
    return fontOf({"Inter", "Noto Sans", "DejaVu Sans"}, QFont::SansSerif, pixelSize, weight);
}

QFont Theme::monoFont(int pixelSize) {
    return fontOf({"JetBrains Mono", "DejaVu Sans Mono"}, QFont::Monospace, pixelSize, QFont::Normal);
}

} // namespace shardscope
