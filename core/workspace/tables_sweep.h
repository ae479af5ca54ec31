#pragma once

// The same job once for each value of one setting.

#include "workspace/tables_report.h"

#include <cmath>

namespace shardscope {

enum class SweepKey : std::uint8_t { Servers, Trainers, Mode, GeoSteps, Seed };

/// "servers", "trainers", "mode", "geo_steps" and "seed".
const std::vector<std::string>& sweepKeyNames();

struct SweepSetting {
    SweepKey key = SweepKey::Servers;
    /// A mode is its number in `ps::Mode`.
    std::int64_t value = 0;
};

struct SweepPoint {
    /// The value as it is typed.
    std::string label;
    /// Why there are no figures, or "".
    std::string problem;
    ps::ServerLoad total;
    /// The largest of each figure over the servers.
    ps::ServerLoad most;
    double imbalance = 0;
    /// These need a run, and are `kNever`, NaN or empty without one.
    Nanos time = kNever;
    double loss = NAN;
    double staleness = NAN;
    /// The trainers' mean loss in each step.
    std::vector<double> losses;
    /// Of its warnings and errors.
    std::vector<std::string> codes;
};

struct Sweep {
    SweepKey key = SweepKey::Servers;
    bool ran = false;
    std::vector<SweepPoint> points;
};

/// Reads "servers=4,8,16".
Result<std::vector<SweepSetting>> parseSweep(std::string_view text);
void applySetting(const SweepSetting& setting, TablesRequest& request);
void applySetting(const SweepSetting& setting, Scenario& scenario);

/// Each of these fails only if no value works. One that Paddle refuses is a point with a `problem`.
Result<Sweep> sweepScenario(const Scenario& scenario, const OpenOptions& options, std::span<const SweepSetting> values,
                            Progress& progress);
Result<Sweep> sweepRequest(const TablesRequest& request, std::span<const SweepSetting> values, Progress& progress);

/// With `exact`, numbers stand without units, for CSV.
TextTable tableOfSweep(const Sweep& sweep, bool exact = false);

} // namespace shardscope
