#include "ui/scene/plot_axis.h"

#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Beyond this a value does not fit the integers that the unit formatters take.
constexpr double kLargestWhole = 9e18;

bool isWholeUnit(PlotUnit unit) {
    return unit == PlotUnit::Count || unit == PlotUnit::Bytes || unit == PlotUnit::Time;
}

/// 1, 2 or 5 times a power of ten; for bytes a power of two, so that ticks are round in KiB and MiB.
double roundTickStep(double rough, PlotUnit unit) {
    if (isWholeUnit(unit) && rough <= 1)
        return 1;
    if (unit == PlotUnit::Bytes)
        return std::exp2(std::ceil(std::log2(rough)));
    const double power = std::pow(10.0, std::floor(std::log10(rough)));
    const double lead = rough / power;
    return power * (lead <= 1.1 ? 1 : lead <= 2.2 ? 2 : lead <= 5.5 ? 5 : 10);
}

QString linearTickLabel(const PlotAxis& axis, double value, double step) {
    const double size = std::abs(value);
    if (value == 0)
        return "0";
    if (axis.unit == PlotUnit::Count && size >= 1e6 && step >= 1e5 && size < 1e12)
        return QString::number(value / 1e6, 'g', 6) + "M";
    if (axis.unit == PlotUnit::Percent)
        return QString::number(value * 100, 'g', 6) + "%";
    return axis.unit == PlotUnit::Number ? QString::number(value, 'g', 6) : formatPlotValue(axis, value);
}

PlotScale fitCategories(const PlotAxis& axis) {
    PlotScale scale{.low = -0.5, .high = static_cast<double>(axis.categories.size()) - 0.5};
    for (int index = 0; index < axis.categories.size(); ++index)
        scale.ticks.push_back({static_cast<double>(index), axis.categories[index]});
    return scale;
}

PlotScale fitLogarithmic(const PlotAxis& axis, double least, double most, int ticks) {
    const double base = axis.unit == PlotUnit::Bytes ? 2 : 10;
    const double margin = std::pow(most / least, 0.04) * (most > least * 1.01 ? 1 : 2);
    PlotScale scale{.low = least / margin, .high = most * margin, .log = true};
    const int first = static_cast<int>(std::floor(std::log(scale.low) / std::log(base)));
    const int last = static_cast<int>(std::ceil(std::log(scale.high) / std::log(base)));
    const int stride = std::max(1, (last - first + ticks - 1) / (ticks + 1));
    const bool between = base == 10 && std::log10(scale.high / scale.low) * 2 <= ticks;
    for (int power = first; power <= last; ++power)
        for (const double lead : {1, 2, 5}) {
            const double value = lead * std::pow(base, power);
            const bool wanted = lead == 1 ? power % stride == 0 : between;
            if (wanted && value >= scale.low && value <= scale.high && (value >= 1 || !isWholeUnit(axis.unit)))
                scale.ticks.push_back({value, linearTickLabel(axis, value, value)});
        }
    if (scale.ticks.size() < 2) {
        scale.ticks = {{least, formatPlotValue(axis, least)}};
        if (most > least)
            scale.ticks.push_back({most, formatPlotValue(axis, most)});
    }
    return scale;
}

} // namespace

QString formatPlotValue(const PlotAxis& axis, double value) {
    if (!std::isfinite(value))
        return QString::fromStdString(std::string(kUnknownText));
    if (!axis.categories.isEmpty())
        return axis.categories.value(std::lround(value));
    if (std::abs(value) > kLargestWhole)
        return QString::number(value, 'g', 5);
    const std::int64_t whole = std::llround(value);
    switch (axis.unit) {
    case PlotUnit::Count:
        return static_cast<double>(whole) == value || std::abs(value) >= 1000
                   ? QString::fromStdString(formatCount(whole))
                   : QString::number(value, 'g', 4);
    case PlotUnit::Bytes:
        return QString::fromStdString((whole < 0 ? "-" : "") + formatBytes(std::abs(whole)));
    case PlotUnit::Time:
        return QString::fromStdString(formatTime(whole));
    case PlotUnit::Percent:
        return QString::fromStdString(formatPercent(value));
    case PlotUnit::Bandwidth:
        return QString::fromStdString(formatBandwidth(value));
    case PlotUnit::Number:
        break;
    }
    return QString::number(value, 'g', 5);
}

PlotScale PlotScale::fit(const PlotAxis& axis, double least, double most, int ticks, bool roundEnds) {
    if (!axis.categories.isEmpty())
        return fitCategories(axis);
    for (const std::optional<double>& reach : {axis.low, axis.high})
        if (reach && std::isfinite(*reach) && (!axis.log || *reach > 0)) {
            least = std::min(least, *reach);
            most = std::max(most, *reach);
        }
    if (!(least <= most))
        least = most = axis.log ? 1 : 0;
    ticks = std::max(ticks, 2);
    constexpr double kLargest = 1e150; // so that spans and ratios stay finite
    least = std::clamp(least, axis.log ? 1 / kLargest : -kLargest, kLargest);
    most = std::clamp(most, least, kLargest);
    if (axis.log)
        return fitLogarithmic(axis, least, most, ticks);
    if (most - least <= std::abs(most) * 1e-9 + 1 / kLargest) {
        const double margin = std::max(std::abs(most) * 0.1, isWholeUnit(axis.unit) || most == 0 ? 1.0 : 0.0);
        least = least >= 0 ? std::max(0.0, least - margin) : least - margin;
        most += margin;
    }
    const double step = roundTickStep((most - least) / ticks, axis.unit);
    constexpr double kSlack = 1e-9;
    PlotScale scale{.low = roundEnds ? std::floor(least / step + kSlack) * step : least,
                    .high = roundEnds ? std::ceil(most / step - kSlack) * step : most};
    if (scale.high <= scale.low) // less than one whole unit was spanned
        scale.high = scale.low + step;
    const auto last = static_cast<std::int64_t>(std::floor(scale.high / step + kSlack));
    for (auto index = static_cast<std::int64_t>(std::ceil(scale.low / step - kSlack)); index <= last; ++index) {
        const double value = static_cast<double>(index) * step;
        scale.ticks.push_back({value, linearTickLabel(axis, value, step)});
    }
    return scale;
}

double PlotScale::fractionOf(double value) const {
    return log ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

double PlotScale::valueAt(double fraction) const {
    return log ? low * std::pow(high / low, fraction) : low + (high - low) * fraction;
}

} // namespace shardscope
