#pragma once

// Fitting a cluster's figures to measured times, and judging the fit.

#include "base/progress.h"
#include "cluster/parameters.h"

namespace shardscope {

struct Measurement {
    TimingKind kind = TimingKind::Collective;
    /// The sweep that it is one point of, such as "all_reduce, 8 ranks on 1 host".
    std::string series;
    /// What tells it from the other points of its series, such as "32 MiB".
    std::string label;
    Location where;
    int ranks = 1;
    double nanos = 0;
    std::function<Nanos(const Cluster&)> predict;
};

/// The most likely figures, given the measurements and that `start` is not far off. Figures on which no measurement
/// depends stay as they are, and all are rounded as a cluster file has them. It fails only if it is cancelled.
Result<Cluster> fitCluster(const Cluster& start, std::span<const Measurement* const> measurements, Progress& progress);

/// Spearman's, with equal values at their mean rank. Nothing for under three pairs, or if one side is constant.
std::optional<double> rankCorrelation(std::span<const double> first, std::span<const double> second);

} // namespace shardscope
