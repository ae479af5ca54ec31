#pragma once

// A rank whose work is a graph of dependencies, as an execution trace records it, rather than a program.

#include "sim/actor.h"

namespace shardscope {

struct ExecutionNode {
    enum class Kind : std::uint8_t { Host, Device, Call };

    Kind kind = Kind::Device;
    std::string name;
    /// The nodes that must end first, by index.
    std::vector<std::uint32_t> needs;
    /// As recorded. If there is none, the cluster's device is asked what `work` costs.
    std::optional<Nanos> duration;
    Work work;

    CommKind comm = CommKind::AllReduce;
    /// What this rank puts in.
    Bytes bytes = kUnknownBytes;
    /// The members' sizes may differ.
    bool uneven = false;
    /// A collective's group by name, or "" for all ranks; and the other end of a send or a recv, or -1.
    std::string group;
    Rank peer = -1;
};

/// The nodes of one rank, in the order in which it issued them.
using ExecutionGraph = std::vector<ExecutionNode>;

/// Makes the ranks of `job`, whose cluster is set already. A rank without a graph ends as NoData, and is taken to be
/// ready for every call. A group that is not in `groups` has the ranks that use it.
void addGraphActors(Job& job, std::map<Rank, ExecutionGraph> graphs, std::map<std::string, std::vector<Rank>> groups);

} // namespace shardscope
