#pragma once

// Where predicted times come from, and how far to trust them.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace shardscope {

struct CalibrationReport;
struct Cluster;

enum class TimingKind : std::uint8_t { StepOnOneHost, StepOnSeveralHosts, Collective, Op };
/// "steps_on_one_host", "steps_on_several_hosts", "collectives" and "ops", in the order of the kinds.
const std::vector<std::string>& timingKindKeys();
/// "steps on one host".
std::string describe(TimingKind kind);

/// How well one kind of measurement is predicted, judged on points that the fit did not see.
struct Accuracy {
    TimingKind kind = TimingKind::Collective;
    int fitted = 0;
    int judged = 0;
    /// Of |predicted - measured| / measured. They mean nothing if no point was judged.
    double meanError = 0;
    double worstError = 0;
};

struct Calibration {
    /// The names of the files.
    std::vector<std::string> sources;
    std::vector<Accuracy> accuracies;
    /// Of the figures as they were fitted; see `fingerprintOf`.
    std::string fingerprint;
};

struct Prediction {
    /// The cluster's name.
    std::string cluster;
    /// Absent for a cluster that was never fitted.
    std::optional<Calibration> calibration;
    /// Its figures were changed after the fit, so the calibration's errors no longer hold.
    bool edited = false;
    /// The fit itself, where files of timings are what is open; see workspace/calibration.h.
    std::shared_ptr<const CalibrationReport> report;

    /// The accuracy that says most about a step's time, if any holds: that of the worse kind of step, or else the
    /// worst of the others.
    const Accuracy* headline() const;
    /// "a100, not calibrated" or "lab, ±4.2% on collectives".
    std::string brief() const;
    /// To follow a time: "predicted for lab, fitted to nccl.log: mean error 4.2% on 50 held-out collectives; ...".
    std::string summary() const;
};

Prediction predictionOf(const Cluster& cluster);

} // namespace shardscope
