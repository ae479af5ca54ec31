#pragma once

// What a model's ops and calls are, apart from the cluster that prices them.

#include "models/outline.h"
#include "models/predict.h"
#include "sim/schedule.h"

namespace shardscope {
namespace models {

struct CallProfile {
    CommKind kind = CommKind::AllReduce;
    Ring ring = kModelRing;
    Bytes bytes = 0;
    bool onSideStream = false;
    bool lastMicroBatchOnly = false;
};

/// Compute ops, and then maybe a call.
struct Stretch {
    std::vector<Work> ops;
    std::optional<CallProfile> call;
};

struct UnitProfile {
    std::array<std::vector<Stretch>, kPieces> pieces;
    MemoryByKind state;
    std::int64_t parameters = 0;
    Bytes bucketedBytes = 0;
    Bytes outputBytes = 0;
    /// Of one micro-batch: what the unit keeps for its backward pass, and the most that it holds in each piece.
    Bytes kept = 0;
    std::array<Bytes, kPieces> peaks = {};
    /// What a piece's calls put out.
    std::array<Bytes, kPieces> received = {};
    double forwardFlops = 0;
};

using UnitProfiles = std::array<UnitProfile, 3>;

/// Like `makeUnits`, it does not depend on the number of layers or stages.
Result<std::shared_ptr<const UnitProfiles>> profileUnits(const ModelSpec& model, const ParallelLayout& layout);

} // namespace models

struct StepProfile {
    struct Stage {
        models::StageOutline outline;
        MemoryByKind memory;
    };

    StepProfile(const ModelSpec& spec, const ParallelLayout& parallel,
                std::shared_ptr<const models::UnitProfiles> made);
    const models::UnitProfile& unitAt(int unit) const { return (*units)[models::kindOfUnit(unit, model.layers)]; }

    ModelSpec model;
    ParallelLayout layout;
    Pipeline pipeline;
    std::shared_ptr<const models::UnitProfiles> units;
    std::vector<Stage> stages;
    std::vector<std::vector<SchedulePart>> schedules;
};

} // namespace shardscope
