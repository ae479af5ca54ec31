#include "base/units.h"

#include "base/text.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

namespace shardscope {
namespace {

/// Three significant digits, without trailing zeros.
std::string threeDigits(double value) {
    const double size = std::abs(value);
    std::string text = fmt::format("{:.{}f}", value, size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2);
    if (text.find('.') != std::string::npos) {
        text.erase(text.find_last_not_of('0') + 1);
        if (text.back() == '.')
            text.pop_back();
    }
    return text;
}

std::string scaled(double value, double factor, std::span<const std::string_view> units) {
    std::size_t unit = 0;
    for (; std::abs(value) >= factor - 0.5 && unit + 1 < units.size(); ++unit)
        value /= factor;
    return fmt::format("{} {}", threeDigits(value), units[unit]);
}

} // namespace

std::string formatBytes(Bytes bytes) {
    static constexpr std::array<std::string_view, 6> units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    return bytes < 0 ? std::string(kUnknownText) : scaled(static_cast<double>(bytes), 1024, units);
}

std::string formatTime(Nanos time) {
    static constexpr std::array<std::string_view, 4> units = {"ns", "µs", "ms", "s"};
    return time == kNever ? std::string(kUnknownText) : scaled(static_cast<double>(time), 1000, units);
}

std::string formatBandwidth(double bytesPerSecond) {
    static constexpr std::array<std::string_view, 5> units = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
    return bytesPerSecond >= 0 ? scaled(bytesPerSecond, 1000, units) : std::string(kUnknownText);
}

std::string formatCount(std::int64_t count) {
    std::string text = std::to_string(count);
    const int firstDigit = count < 0 ? 1 : 0;
    for (int at = static_cast<int>(text.size()) - 3; at > firstDigit; at -= 3)
        text.insert(at, 1, ',');
    return text;
}

std::string formatCount(std::int64_t count, std::string_view singular, std::string_view plural) {
    if (count == 1 || !plural.empty())
        return fmt::format("{} {}", formatCount(count), count == 1 ? singular : plural);
    return fmt::format("{} {}s", formatCount(count), singular);
}

std::string formatPercent(double fraction) {
    if (!std::isfinite(fraction))
        return std::string(kUnknownText);
    const double percent = fraction * 100;
    if (percent > 0 && percent < 0.05)
        return "<0.1%";
    return fmt::format("{:.{}f}%", percent, percent != 0 && std::abs(percent) < 9.95 ? 1 : 0);
}

std::string formatRanks(std::span<const Rank> ranks) {
    constexpr int kMostRuns = 8;
    std::string out;
    int runs = 0;
    for (std::size_t first = 0; first < ranks.size();) {
        if (first > 0)
            out += ", ";
        if (++runs > kMostRuns)
            return out + fmt::format("… ({} in all)", formatCount(std::ssize(ranks)));
        std::size_t last = first;
        while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1)
            ++last;
        if (last - first < 2)
            last = first;
        out += last == first ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]);
        first = last + 1;
    }
    return out;
}

std::string describeRanks(std::span<const Rank> ranks) {
    return ranks.empty() ? "no rank" : (ranks.size() == 1 ? "rank " : "ranks ") + formatRanks(ranks);
}

std::optional<Bytes> parseBytes(std::string_view text) {
    text = trimmed(text);
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || !(value >= 0))
        return std::nullopt;
    const std::string lower = lowerCase(trimmed(text.substr(end - text.data())));
    std::string_view unit = lower;
    if (unit.ends_with('b'))
        unit.remove_suffix(1);
    if (!unit.empty()) {
        const auto power = std::string_view("kmgtp").find(unit.front());
        if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "i"))
            return std::nullopt;
        value *= std::pow(unit.size() > 1 ? 1024.0 : 1000.0, static_cast<double>(power + 1));
    }
    return value < 9e18 ? std::optional<Bytes>(std::llround(value)) : std::nullopt;
}

} // namespace shardscope
