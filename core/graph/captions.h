#pragma once

// What the graph says about ops, groups and tensors, in the picture, in tooltips and in DOT.

#include "graph/nesting.h"
#include "recording/recording.h"
#include "sim/job.h"

namespace shardscope::graph {

/// A program, and what its job knows about it.
struct Subject {
    ProgramPtr program;
    /// For variables that have no layout of their own. May be null.
    std::shared_ptr<const NamedLayouts> layouts;
    /// The rank's rings.
    std::map<int, Members> groups;
    /// The size of the job, or 0 if it is unknown.
    int ranks = 0;
    /// What the passes started from, which tells an op that they changed from one that they inserted. May be null.
    ProgramPtr source;
    /// The run, for the shapes that the program does not declare. May be null.
    std::shared_ptr<const Recording> recording;
    ProcessId process = -1;

    bool operator==(const Subject&) const = default;
};

/// "linear_0.w_0", "[16, 24]" and "R,S1". Any part may be empty.
struct TensorCaption {
    std::string name;
    std::string shape;
    std::string placement;
};

struct Caption {
    std::string title;
    /// Beside a group's title: "17 ops".
    std::string count;
    /// "all_reduce · ranks 0-1 · 1 KiB" for an op, or "2 all_reduce · 2 KiB" for a group.
    std::string traffic;
    std::string note;
    std::vector<TensorCaption> weights;
    OpRole role = OpRole::Forward;
    /// These three hold of every op in it.
    bool communicates = false;
    bool sparse = false;
    bool inserted = false;
    /// Some op in it computes no values.
    bool lacksKernel = false;
};

TensorCaption captionOf(const Subject& subject, const Variable& variable);
Caption captionOf(const Subject& subject, const Nesting& nesting, NodeId node);

/// Several lines of plain text.
std::string describeNode(const Subject& subject, const Nesting& nesting, NodeId node);
std::string describeVersion(const Subject& subject, const OpGraph& ops, VersionId version);

/// The picture as Graphviz source, with a cluster for each open group.
std::string dotOf(const Subject& subject, const Nesting& nesting, const OpenGroups& open);

} // namespace shardscope::graph
