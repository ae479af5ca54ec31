#pragma once

// What a design can reach at best, in closed form.

#include "heter/placement.h"

namespace shardscope::heter {

/// What one micro-batch costs along a program's forward ops. The lists are sums up to each position.
struct Profile {
    Outline outline;
    /// By device. A remote lookup and its gradient cost nothing here, since the servers do their work.
    std::map<std::string, std::vector<Nanos>> forward;
    std::map<std::string, std::vector<Nanos>> backward;
    std::vector<int> gradientOps;
    /// The dense parameters with their gradients, and what the forward ops make.
    std::vector<Bytes> weights;
    std::vector<Bytes> activations;
    /// Not sums: what a cut just before each position carries down and up, relays included.
    std::vector<Bytes> down;
    std::vector<Bytes> up;
    /// Suggestions keep this many ops on the trainers: the remote lookups, and the two that Paddle needs.
    int pinned = 0;
    double flops = 0;
};

/// Follows the shapes of one micro-batch of `feeds` through the one-device program.
Result<Profile> profileOf(const Program& program, const NamedTensors& feeds, std::int64_t rows,
                          const Settings& settings);

/// How the trainers feed the pipeline.
struct Pace {
    int microBatches = 1;
    /// Every step ends in a barrier, so the pipeline fills and drains each time.
    bool sync = false;
};

/// One micro-batch in one stage.
struct StageCost {
    Nanos forward = 0;
    Nanos backward = 0;
    /// What it sends to the next stage, and to the one before.
    Bytes down = 0;
    Bytes up = 0;
    int workers = 1;
    /// How many threads a worker runs at once.
    int atOnce = 1;
};
std::vector<StageCost> costsOf(const Design& design, const Profile& profile, const Settings& settings);

/// What holds the throughput down. The bound knows nothing of the servers.
enum class Limit : std::uint8_t { Device, Link, RoundTrip, Servers };
std::string_view nameOf(Limit limit);

struct Bound {
    /// Micro-batches a second, over all trainers.
    double rate = 0;
    Limit limit = Limit::Device;
    int stage = 0;
    /// By stage: the time in which its fullest worker could do its share of a step.
    std::vector<double> stageNanos;
};

/// No run is faster. With N threads in all and M micro-batches, a stage of w workers has one that serves ceil(N / w)
/// threads, and so M times as many micro-batches, on its device and on its link. A thread also has at most M in flight
/// and waits for all of them, so its step takes a round trip and M - 1 turns of the slowest half.
Bound boundOf(std::span<const StageCost> stages, const Settings& settings, Pace pace);

/// Whether each stage's fullest worker has the memory for its weights, and for the activations of all micro-batches
/// that can be between their halves there: M for each thread that it serves, or in the last stage one for each that
/// runs.
bool fitsMemory(const Design& design, const Profile& profile, const Settings& settings, Pace pace);

/// What crosses all cuts for one micro-batch.
Bytes crossingBytes(const Design& design, const Profile& profile);

} // namespace shardscope::heter
