#pragma once

#include <QStringList>

#include <optional>
#include <vector>

namespace shardscope {

/// Time is in nanoseconds, a percentage is a fraction of 1, and bandwidth is in bytes a second.
enum class PlotUnit : std::uint8_t { Number, Count, Bytes, Time, Percent, Bandwidth };

struct PlotAxis {
    QString label;
    PlotUnit unit = PlotUnit::Number;
    bool log = false;
    /// Values that the axis reaches at least, such as 0 or the end of the run.
    std::optional<double> low = {};
    std::optional<double> high = {};
    /// Names for 0, 1, 2... in the place of numbers.
    QStringList categories = {};
};

/// A value with its unit, or its category's name.
QString formatPlotValue(const PlotAxis& axis, double value);

struct PlotTick {
    double value = 0;
    QString label;
};

/// An axis fitted to its data.
struct PlotScale {
    /// Covers `least` to `most` with about `ticks` round values. With `roundEnds` it starts and ends on a tick.
    static PlotScale fit(const PlotAxis& axis, double least, double most, int ticks, bool roundEnds);

    /// From 0 at `low` to 1 at `high`, and back.
    double fractionOf(double value) const;
    double valueAt(double fraction) const;

    double low = 0;
    double high = 1;
    bool log = false;
    std::vector<PlotTick> ticks;
};

} // namespace shardscope
