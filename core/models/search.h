#pragma once

// Trying every layout of a model on a number of devices.

#include "base/progress.h"
#include "models/predict.h"

namespace shardscope {

/// The values to try for each choice. An empty list means all that make sense.
struct SearchSpace {
    int devices = 1;
    std::vector<int> dp = {};
    std::vector<int> mp = {};
    std::vector<int> pp = {};
    std::vector<int> virtualStages = {};
    std::vector<int> microBatch = {};
    std::vector<int> zero = {};
    /// 0 and 1.
    std::vector<int> recompute = {};
    std::vector<int> sequenceParallel = {};

    bool operator==(const SearchSpace&) const = default;
};

struct Candidate {
    ModelJob job;
    StepPrediction prediction = {};
    bool fits = false;
    /// It fits, and every faster layout needs more memory.
    bool onFrontier = false;
};

struct SearchResult {
    /// Those that fit, the fastest first, and then the others, the smallest first. Never empty.
    std::vector<Candidate> candidates;
    std::size_t fitting = 0;
    int devices = 0;
    /// Of one device; 0 if the cluster does not say.
    Bytes memoryLimit = 0;
};

/// The layouts that use all the devices and pass `checkLayout`. They keep the global batch, overlap and buckets of
/// `base`.
std::vector<ModelJob> layoutsOf(const ModelJob& base, const SearchSpace& space, int devicesPerHost);

/// Fails if there is no layout at all. That none fits is a result.
Result<SearchResult> searchLayouts(const ModelJob& base, const SearchSpace& space, const Cluster& cluster,
                                   Progress& progress);

/// What a layout uses beside dp, mp and pp: "2 chunks, sequence, ZeRO 1, recompute", or "" for nothing.
std::string describeExtras(const ModelJob& job);

} // namespace shardscope
