#pragma once

// Fits a cluster to a part of some measurements, and judges it on the rest.

#include "cluster/fit.h"
#include "workspace/workspace.h"

#include <cmath>

namespace shardscope {

struct CalibrationOptions {
    /// What to start from. By default, the preset that the files name or that lies nearest to them.
    std::optional<Cluster> start;
    /// Of the fitted cluster; by default the start's with "-fitted".
    std::string name;
    /// Fit the first point of each series and every so-manyth after it. With 0, two points of each three are fitted.
    int fitEvery = 0;
    /// Instead, fit all but the points that were measured on this many ranks.
    int leaveOutRanks = 0;
    /// For the -1 in the shapes of a trace's program; 0 if it is not known.
    std::int64_t batchSize = 0;
};

struct CalibratedPoint {
    enum class Role : std::uint8_t {
        Fitted,
        Judged,
        /// It was not fitted, but the same thing measured again was, so it is not judged either.
        Repeat
    };

    TimingKind kind = TimingKind::Collective;
    std::string series;
    std::string label;
    Location where;
    Role role = Role::Fitted;
    double measured = 0;
    double predicted = 0;
    /// On the cluster that the fit started from.
    double predictedBefore = 0;

    double error() const { return std::abs(predicted - measured) / measured; }
    /// What it is, where it stands, and both times.
    std::string text() const;
};
std::string_view nameOf(CalibratedPoint::Role role);

/// How the judged points of one kind, or of one series, came out.
struct Judgement {
    /// The kind in words, or the series.
    std::string name;
    Accuracy accuracy;
    double meanErrorBefore = 0;
    std::optional<double> rankCorrelation;
    /// An index into the points.
    std::size_t worst = 0;
};

struct CalibrationReport {
    Cluster start;
    Cluster cluster;
    /// Which points were held out, as a sentence.
    std::string method;
    std::vector<CalibratedPoint> points;
    std::vector<Judgement> kinds;
    std::vector<Judgement> series;
    std::vector<Finding> findings;
    std::vector<std::string> assumed;

    /// The figures that the fit moved.
    std::vector<const ClusterParameter*> changed() const;
    /// A row for each kind, or for each series.
    static TextTable tableOf(std::span<const Judgement> judgements);
};

Result<CalibrationReport> calibrate(const std::vector<std::filesystem::path>& paths, const CalibrationOptions& options,
                                    Progress& progress);

/// A workspace whose prediction has the report. Null unless every path is a file of timings or a folder of only those.
Result<WorkspacePtr> openTimings(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                 Progress& progress);

} // namespace shardscope
