#pragma once

// Every number of a cluster, in one table that the file format, the editor and the fit all follow.

#include "cluster/cost_model.h"

#include <functional>

namespace shardscope {

struct ClusterParameter {
    enum class Unit : std::uint8_t { Count, Size, Flops, Bandwidth, Time, Share, Number };

    /// Its place in a cluster file. The section is "" at the top.
    std::string section;
    std::string key;
    std::string label;
    std::string help;
    Unit unit = Unit::Number;
    /// Times are in nanoseconds, and the rest in plain bytes, operations and seconds.
    double least = 0;
    double most = 0;
    /// By how much a fit expects it to be off, as a standard deviation of its logarithm; 0 if it is never fitted.
    double doubt = 0;
    std::function<double(const Cluster&, const CostModel&)> read;
    std::function<void(Cluster&, CostModel&, double)> write;

    /// "device.launch".
    std::string path() const { return section.empty() ? key : section + "." + key; }
    double get(const Cluster& cluster) const { return read(cluster, costsOf(cluster)); }
    void set(Cluster& cluster, double value) const;

    /// With its unit: "312 TFLOPS", "5 us". A size or a count is exact, and the rest has five digits.
    std::string format(double value) const;
    /// Nothing for text that is not what `wanted` says.
    std::optional<double> parse(std::string_view text) const;
    /// "a time with its unit, such as 5us".
    std::string wanted() const;
};

/// In the order of a file, each section's together.
std::span<const ClusterParameter> clusterParameters();
/// `path` must be in the table.
const ClusterParameter& clusterParameter(std::string_view path);

/// Changes whenever a figure that a fit stands on does. Memory and the lists of odd hosts and links do not count.
std::string fingerprintOf(const Cluster& cluster);

} // namespace shardscope
