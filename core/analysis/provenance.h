#pragma once

// Who made a value and from what. All of it is looked up in the recording when it is asked for.

#include "recording/queries.h"

namespace shardscope {

/// One version of one tensor on one process.
struct Held {
    ProcessId process = -1;
    std::string variable;
    /// Its position in the variable's list, or -1 if the variable is the tensor.
    int item = -1;
    Moment written = 0;
    std::optional<SiteId> writer;
    Tensor tensor;

    using Key = std::tuple<Moment, ProcessId, std::string, int>;
    /// Sorts causes first.
    Key key() const { return {written, process, variable, item}; }
};

/// The tensor that a variable holds at `moment`. Nothing if it holds none, or a list.
std::optional<Held> heldAt(const Recording& recording, ProcessId process, std::string_view variable, Moment moment);

/// Null for a row that is no op of a program.
const Op* opOf(const Recording& recording, SiteId site);
/// The op's name in the registry, the one name of its communication, or else the row's.
std::string_view kindOf(const Recording& recording, SiteId site);
/// The step that `moment` lies in or follows; -1 before the first.
int stepAt(const Process& process, Moment moment);
/// -1 outside the forward and backward pass of a micro-batch.
int microBatchAt(const Process& process, Moment moment);

/// The spans of a process that run an op and end in (from, to], in the order in which they end.
std::vector<Span> opSpans(const Recording& recording, ProcessId process, Moment from, Moment to);
/// The tensors that an op wrote, in the order of its results. A write to a fused buffer also gives its slices.
std::vector<Held> resultsOf(const Recording& recording, const Span& span);

struct Source {
    Held held;
    /// An index into `Making::inputs`; for a call, the member's position in its group.
    int input = -1;
};

struct Making {
    enum class Kind : std::uint8_t {
        /// A feed, a loaded parameter, or something else that no op of a program made.
        Given,
        /// The same elements under another name, shape or type.
        Copy,
        /// Elements of the sources in other places: a slice, a join, a transpose, a lookup.
        Move,
        /// The source is on another process.
        Message,
        /// Made of the pieces of a group's members.
        Gather,
        /// Combined from the terms of a group's members.
        Reduce,
        Compute,
    };

    Kind kind = Kind::Given;
    std::optional<Span> span;
    const Program* program = nullptr;
    const Op* op = nullptr;
    /// The tensors whose elements were read. Settings such as an axis are left out.
    std::vector<Source> sources;
    /// For a Move or a Compute, what `evaluate` takes to run the op again, and which of its results the value is.
    std::vector<Value> inputs;
    int output = -1;
};

Making makingOf(const Recording& recording, const Held& held);
/// The same for an op as a whole, whichever of its results is meant.
Making operandsOf(const Recording& recording, const Span& span);

/// The first op of its process to read this version.
std::optional<Span> firstReaderOf(const Recording& recording, const Held& held);

/// "[1, 2]" for row-major element `index`; "" for a scalar.
std::string formatIndex(const Shape& shape, std::int64_t index);
Shape positionOf(const Shape& shape, std::int64_t index);
/// "0.0123457", "NaN", "-Inf".
std::string formatReal(double value);

} // namespace shardscope
