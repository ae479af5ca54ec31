#pragma once

#include "cluster/cluster.h"

#include <map>

namespace shardscope::heter {

/// What the coordinator tells a client to do with a round.
enum class Strategy : std::uint8_t { Join, Wait, Finish };
std::string_view nameOf(Strategy strategy);

struct CoordinatorSettings {
    int stepsPerRound = 1;
    /// How many of the clients that have reported are told to join; 0 for all.
    int clientsPerRound = 0;
    /// By round and client. They count over the selection.
    std::vector<std::vector<Strategy>> strategies;
    /// By client: the first round, from 0, for which it does not report.
    std::map<int, int> drops;
    /// How long a query waits for reports, how long the coordinator then sleeps, and how often a client looks for mail.
    Nanos timeout = 60'000'000'000;
    Nanos interval = 5'000'000'000;
    Nanos poll = 1'000'000'000;
    Location where;
};

/// Forward ops, by their indices in block 0, that run on another device than the program says.
struct Move {
    int first = 0;
    int last = 0;
    std::string device;
    Location where;
};

/// What one micro-batch takes in a stage, where the user has measured it.
struct StageTime {
    Nanos forward = 0;
    Nanos backward = 0;
};

/// Workers by device: "cpu", "gpu" or "xpu".
using Machines = std::map<std::string, int>;

/// What a heter or federated job says beside its tables and its workers.
struct Settings {
    /// In each trainer.
    int threads = 1;
    /// How many threads a CPU worker runs at once. An accelerator runs one.
    int cores = 1;
    std::vector<Move> moves;
    /// In a federated job: the op that is party A's joint in place of the program's own.
    std::optional<int> joint;
    Location jointPlace;
    /// Empty, or one for each stage.
    std::vector<StageTime> stageTimes;
    /// What prices the ops of each device. It has all three.
    std::map<std::string, Cluster> devices;
    Link link;
    /// What suggestions may use; empty for what the job uses.
    Machines available;
    std::optional<CoordinatorSettings> coordinator;
    Location where;

    /// A party, which has no device, is a CPU.
    const Cluster& deviceOf(const std::string& device) const { return devices.at(device.empty() ? "cpu" : device); }
    int slotsOf(const std::string& device) const { return device.empty() || device == "cpu" ? cores : 1; }
};

} // namespace shardscope::heter
