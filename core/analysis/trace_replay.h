#pragma once

// What a step would have taken had some ranks been typical. The method is that of ByteDance's StragglerAnalysis:
// replay the dependencies with other lengths.

#include "analysis/trace_graph.h"

namespace shardscope {

/// The time between a span's causes and its start, which in a trace is the host's doing.
enum class Delays : std::uint8_t { Kept, Dropped };

struct Excess {
    std::string name;
    /// The mean of one span.
    Nanos recorded = 0;
    Nanos typical = 0;
};

class Replay {
public:
    explicit Replay(const Recording& recording);

    const std::vector<WorkGraph>& steps() const { return m_steps; }
    /// False if the later steps were left out for their size.
    bool whole() const { return m_whole; }
    std::size_t nodeCount() const { return m_nodeCount; }
    /// The mean step time if the `typical` processes took the job's mean for each type of op, and its median for each
    /// type of transfer and delay. With none typical and delays kept, it is the recorded time.
    Nanos stepTime(std::span<const ProcessId> typical, Delays delays) const;
    /// The recorded step time, less what it saves to make these processes typical.
    Nanos stepIfTypical(std::span<const ProcessId> processes) const;
    /// The op in which these processes spend the most beyond what is typical, if there is one.
    std::optional<Excess> largestExcess(const Recording& recording, std::span<const ProcessId> processes) const;

private:
    struct Typical {
        Nanos length = 0;
        Nanos delay = 0;
    };

    std::vector<WorkGraph> m_steps;
    bool m_whole = true;
    /// By step and node: an index into `m_typical`.
    std::vector<std::vector<std::uint32_t>> m_types;
    std::vector<Typical> m_typical;
    std::size_t m_processCount = 0;
    std::size_t m_nodeCount = 0;
    /// In a pipeline: what the delays add to a step.
    std::optional<Nanos> m_pipelineDelay;
};

/// Ranks that may be slow together.
struct Suspect {
    enum class Kind : std::uint8_t { Rank, Stage, Replica, Host };

    Kind kind = Kind::Rank;
    int number = 0;
    std::vector<ProcessId> processes;
    /// The ideal step with only these as recorded, over the ideal step.
    double slowdown = 1;
    /// The recorded step with only these made typical.
    Nanos stepIfTypical = 0;

    /// "stage 3".
    std::string name() const;
};

struct WhatIf {
    /// Mean step times: as it was; with each span starting as soon as it can; and with all ranks typical too.
    Nanos recorded = 0;
    Nanos noDelay = 0;
    Nanos ideal = 0;
    /// Stages, replicas, hosts and then ranks. Where there are too many to replay them all, the last are left out.
    std::vector<Suspect> suspects;

    double slowdown() const { return static_cast<double>(noDelay) / static_cast<double>(std::max<Nanos>(ideal, 1)); }
    /// The one of its kind with the largest slowdown, or null.
    const Suspect* worst(Suspect::Kind kind) const;
};

/// `likely` are ranks that are replayed before the others.
WhatIf whatIf(const Recording& recording, const Replay& replay, std::span<const ProcessId> likely = {});

/// More than one stage has data.
bool isPipeline(const Recording& recording);

} // namespace shardscope
