#include "analysis/provenance.h"

#include "ops/communication.h"
#include "ops/control.h"
#include "ops/evaluate.h"
#include "ops/registry.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

using Kind = Making::Kind;

void addTensors(std::vector<Held>& list, ProcessId process, const std::string& name, const ValueVersion& version) {
    const auto add = [&](const Value& value, int item) {
        if (value.kind() == Value::Kind::Dense || value.kind() == Value::Kind::SelectedRows)
            list.push_back({process, name, item, version.written, version.writer, value.tensor()});
    };
    add(version.value, -1);
    if (version.value.kind() == Value::Kind::Array)
        for (int item = 0; item < std::ssize(version.value.items()); ++item)
            add(version.value.items()[item], item);
}

/// The version that an op read. Micro-batches share names, so under a pipeline it is the latest of the op's own.
std::optional<ValueVersion> versionRead(const Recording& recording, const Span& span, const Variable& variable) {
    const ProcessId process = recording.lanes[span.lane].process;
    const ValueSource& values = *recording.values;
    // A feed is stamped just after the start of its step, and so of the step's first op.
    auto latest = values.peek(process, variable.name, span.start + 1);
    if (latest && latest->writer && latest->written > span.start)
        latest = values.peek(process, variable.name, span.start);
    const Process& record = recording.processes[process];
    const int batch = variable.persistable ? -1 : microBatchAt(record, span.start + 1);
    const int step = stepAt(record, span.start + 1);
    for (auto version = latest; batch >= 0 && version && stepAt(record, version->written) == step;
         version = values.peek(process, variable.name, version->written - 1))
        if (microBatchAt(record, version->written) == batch)
            return version;
    return latest;
}

std::optional<Span> writingSpan(const Recording& recording, const Held& held) {
    for (const LaneId lane : held.writer ? recording.processes[held.process].lanes : std::vector<LaneId>())
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
            if (const auto span = spanAt(recording, lane, depth, held.written); span && span->site == *held.writer)
                return span;
    return std::nullopt;
}

Kind kindOfOp(const Op& op) {
    static const std::set<std::string_view> copies = {
        "assign",       "assign_out", "memcpy",     "memcpy_d2h",  "memcpy_h2d",
        "print",        "share_data", "c_identity", "shadow_feed", "builtin.shadow_output",
        "share_buffer", "fetch",      "cast",       "cast_grad",   "builtin.set_parameter",
        "depend",       "lod_reset"};
    static const std::set<std::string_view> moves = {
        "concat",         "concat_grad",    "split",           "split_with_num", "split_grad",
        "stack",          "stack_grad",     "unstack",         "unbind",         "split_with_num_grad",
        "c_split",        "slice",          "slice_grad",      "strided_slice",  "coalesce_tensor",
        "transpose",      "transpose_grad", "expand",          "expand_as",      "tile",
        "flip",           "embedding",      "lookup_table",    "c_embedding",    "gather",
        "index_select",   "gather_nd",      "take_along_axis", "unpack",         "builtin.combine",
        "member",         "select_input",   "select_output",   "array_write",    "array_read",
        "array_to_tensor"};
    const OpSchema* schema = schemaOf(op);
    const std::string_view name = canonicalName(op);
    if (copies.contains(name) || (schema != nullptr && schema->pattern == OpPattern::Reshape))
        return Kind::Copy;
    return moves.contains(name) ? Kind::Move : Kind::Compute;
}

void addOperands(const Recording& recording, Making& making) {
    const Op& op = *making.op;
    const ProcessId process = recording.lanes[making.span->lane].process;
    const auto add = [&](VarId id, bool isRead) {
        const Variable& variable = making.program->variable(id);
        const auto version = versionRead(recording, *making.span, variable);
        std::vector<Held> tensors;
        if (version && isRead)
            addTensors(tensors, process, variable.name, *version);
        for (Held& held : tensors)
            making.sources.push_back({std::move(held), static_cast<int>(making.inputs.size())});
        making.inputs.push_back(version ? version->value : Value());
    };
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
        const Port* port = inputPortOf(op, slot);
        for (const VarId id : op.inputs[slot].variables)
            add(id, port == nullptr || !(port->setting || port->shapeOnly));
    }
    if (updatesItsOutput(op) && !op.allOutputs().empty())
        add(op.allOutputs().front(), true);
}

/// Keeps only the source that shares its elements with `held`, if one does.
bool keepSharer(Making& making, const Held& held) {
    const auto found = std::ranges::find_if(making.sources, [&](const Source& source) {
        return held.tensor.known() && source.held.tensor.identity() == held.tensor.identity();
    });
    if (found == making.sources.end())
        return false;
    making.sources = {Source(*found)};
    making.kind = Kind::Copy;
    return true;
}

/// A loop and a stack hand on what an earlier `yield` or push took.
void traceControl(const Recording& recording, const Held& held, Making& making) {
    for (std::optional<Span> span = making.span; span && !keepSharer(making, held);) {
        do
            span = span->start > 0 ? latestSpan(recording, span->lane, 0, span->start) : std::nullopt;
        while (span && opOf(recording, span->site) != nullptr &&
               controlOf(*opOf(recording, span->site)) == Control::None);
        making.sources = span ? operandsOf(recording, *span).sources : std::vector<Source>();
        making.kind = Kind::Given;
    }
}

/// What each member put into the call. For a slice of a fused buffer, that is the member's own slice.
void traceCall(const Recording& recording, const Held& held, bool isSlice, Making& making) {
    const Call& call = recording.calls[*making.span->call];
    const bool fromOne = call.kind == CommKind::Send || call.kind == CommKind::Broadcast;
    const bool keepsOwn = call.kind == CommKind::Reduce && call.root != held.process;
    const bool gathers = call.kind == CommKind::AllGather || call.kind == CommKind::AllToAll;
    making.kind = keepsOwn || (fromOne && call.root == held.process) ? Kind::Copy
                  : fromOne                                          ? Kind::Message
                  : gathers                                          ? Kind::Gather
                                                                     : Kind::Reduce;
    making.sources.clear();
    const std::vector<ProcessId>& members = recording.groups[call.group];
    for (int position = 0; position < std::ssize(members); ++position) {
        const ProcessId member = members[position];
        const auto span = (fromOne && member != call.root) || (keepsOwn && member != held.process)
                              ? std::nullopt
                              : spanOf(recording, *making.span->call, member);
        const Op* op = span ? opOf(recording, span->site) : nullptr;
        const auto comm = op != nullptr ? communicationOf(*op) : std::nullopt;
        if (!comm || comm->input == kNoVar)
            continue;
        const Program& program = *recording.programs[recording.sites[span->site].program];
        const VarId slice = isSlice ? program.find(held.variable) : kNoVar;
        const Variable& variable = program.variable(slice == kNoVar ? comm->input : slice);
        auto version = versionRead(recording, *span, variable);
        // A send may leave its side stream after the next micro-batch has taken the name.
        constexpr int kVersionsTried = 64;
        auto earlier = fromOne ? recording.values->peek(member, variable.name, span->start) : std::nullopt;
        for (int tries = 0; earlier && held.tensor.known() && tries < kVersionsTried; ++tries) {
            if (earlier->value.tensor().identity() == held.tensor.identity()) {
                version = earlier;
                break;
            }
            earlier = recording.values->peek(member, variable.name, earlier->written - 1);
        }
        if (version)
            making.sources.push_back(
                {{member, variable.name, -1, version->written, version->writer, version->value.tensor()}, position});
    }
}

/// Whether a stage worker or a trainer got the value under its own name from another process.
bool traceFlow(const Recording& recording, const Held& held, Making& making) {
    constexpr int kFlowsTried = 256;
    auto flow = std::ranges::upper_bound(recording.flows, held.written, {}, &Flow::sent);
    for (int tries = 0; flow != recording.flows.begin() && tries < kFlowsTried;) {
        if (--flow; flow->to < 0 || flow->from < 0 || recording.lanes[flow->to].process != held.process)
            continue;
        ++tries;
        const auto sent = flow->arrived <= held.written
                              ? heldAt(recording, recording.lanes[flow->from].process, held.variable, flow->sent)
                              : std::nullopt;
        // Another micro-batch may have taken the name while the message was being packed.
        constexpr int kVersionsTried = 8;
        auto version = sent;
        for (int back = 0; version && back < kVersionsTried; ++back) {
            if (version->written < held.written && identical(version->tensor, held.tensor)) {
                making.kind = Kind::Message;
                making.sources = {{std::move(*version), 0}};
                return true;
            }
            version = heldAt(recording, version->process, held.variable, version->written - 1);
        }
    }
    return false;
}

/// The result that is `variable` or is written into it; else -1.
int outputIndexOf(const Op& op, VarId variable) {
    const std::vector<VarId> outputs = op.allOutputs();
    if (std::ranges::count(outputs, variable) == 0)
        for (const OpAlias& alias : aliasesOf(op))
            if (alias.writes && alias.input == variable)
                variable = alias.output;
    const auto found = std::ranges::find(outputs, variable);
    return found == outputs.end() ? -1 : static_cast<int>(found - outputs.begin());
}

/// The slices of a fused buffer; none if it is not one. One that lives from step to step may be fused in a startup.
std::vector<VarId> slicesOf(const Recording& recording, const Program& program, VarId buffer) {
    const Variable& whole = program.variable(buffer);
    std::vector<VarId> slices;
    for (const ProgramPtr& other : recording.programs) {
        const VarId same = other.get() == &program || whole.persistable ? other->find(whole.name) : kNoVar;
        for (const Op& op : same == kNoVar ? std::span<const Op>() : std::span(other->blocks[0].ops))
            if (op.type == "coalesce_tensor" && std::ranges::count(op.output("FusedOutput"), same) > 0)
                for (const VarId slice : op.output("Output"))
                    if (const VarId own = program.find(other->variable(slice).name); own != kNoVar)
                        slices.push_back(own);
        if (!slices.empty())
            break;
    }
    return slices;
}

/// The buffer that `op` writes and that `variable` is a slice of, if there is one.
VarId bufferOf(const Recording& recording, const Program& program, const Op& op, VarId variable) {
    for (const VarId output : op.allOutputs())
        if (std::ranges::count(slicesOf(recording, program, output), variable) > 0)
            return output;
    return kNoVar;
}

} // namespace

std::optional<Held> heldAt(const Recording& recording, ProcessId process, std::string_view variable, Moment moment) {
    const auto version = recording.values ? recording.values->peek(process, variable, moment) : std::nullopt;
    if (!version || (version->value.kind() != Value::Kind::Dense && version->value.kind() != Value::Kind::SelectedRows))
        return std::nullopt;
    return Held{process, std::string(variable), -1, version->written, version->writer, version->value.tensor()};
}

const Op* opOf(const Recording& recording, SiteId site) {
    const Site& record = recording.sites[site];
    return record.program >= 0 && record.op.valid() && recording.programs[record.program]->has(record.op)
               ? &recording.programs[record.program]->op(record.op)
               : nullptr;
}

std::string_view kindOf(const Recording& recording, SiteId site) {
    const Op* op = opOf(recording, site);
    return op == nullptr || recording.sites[site].kind == SpanKind::Communication
               ? std::string_view(recording.sites[site].name)
               : canonicalName(*op);
}

int stepAt(const Process& process, Moment moment) {
    const auto next = std::ranges::lower_bound(process.steps, moment, {}, &Phase::start);
    return next == process.steps.begin() ? -1 : next[-1].step;
}

int microBatchAt(const Process& process, Moment moment) {
    const Phase* part = phaseAt(process.parts, moment);
    return part == nullptr ? -1 : part->microBatch;
}

std::vector<Span> opSpans(const Recording& recording, ProcessId process, Moment from, Moment to) {
    std::vector<Span> spans;
    for (const LaneId lane : recording.processes[process].lanes)
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
            forEachSpan(recording, lane, depth, from + 1, to, [&](const Span& span) {
                if (span.end <= to && !span.open && recording.sites[span.site].kind != SpanKind::Wait &&
                    opOf(recording, span.site) != nullptr)
                    spans.push_back(span);
                return true;
            });
    std::ranges::stable_sort(spans, {}, &Span::end);
    return spans;
}

std::vector<Held> resultsOf(const Recording& recording, const Span& span) {
    std::vector<Held> results;
    const Op* op = recording.values ? opOf(recording, span.site) : nullptr;
    if (op == nullptr)
        return results;
    const Program& program = *recording.programs[recording.sites[span.site].program];
    std::vector<VarId> written = op->allOutputs();
    for (const OpAlias& alias : aliasesOf(*op))
        if (alias.writes && std::ranges::count(written, alias.input) == 0)
            written.push_back(alias.input);
    // Looking for the buffer takes a search, which most ops need not pay for.
    const auto mayBeFused = [&](const Variable& variable) {
        return variable.name.find("Fused") != std::string::npos ||
               (variable.persistable && op->allOutputs().size() == 1 && variable.shape.value_or(Shape()).size() <= 1);
    };
    if (!written.empty() && mayBeFused(program.variable(written.front())))
        for (const VarId slice : slicesOf(recording, program, written.front()))
            if (std::ranges::count(written, slice) == 0)
                written.push_back(slice);
    const ProcessId process = recording.lanes[span.lane].process;
    for (const VarId id : written) {
        const std::string& name = program.variable(id).name;
        if (const auto version = recording.values->peek(process, name, span.end);
            version && version->written == span.end && version->writer == span.site)
            addTensors(results, process, name, *version);
    }
    return results;
}

Making operandsOf(const Recording& recording, const Span& span) {
    Making making{.span = span, .op = opOf(recording, span.site)};
    if (making.op == nullptr || !recording.values)
        return making;
    making.program = recording.programs[recording.sites[span.site].program].get();
    making.kind = kindOfOp(*making.op);
    addOperands(recording, making);
    return making;
}

Making makingOf(const Recording& recording, const Held& held) {
    // Where threads take turns under the same names, a value is put on record again each time its turn comes.
    constexpr int kVersionsTried = 64;
    std::optional<Held> first;
    auto earlier = held.writer || !held.tensor.known()
                       ? std::nullopt
                       : heldAt(recording, held.process, held.variable, held.written - 1);
    for (int tries = 0; earlier && !(first && first->writer) && tries < kVersionsTried; ++tries) {
        first = earlier->tensor.identity() == held.tensor.identity() ? earlier : first;
        earlier = heldAt(recording, held.process, held.variable, earlier->written - 1);
    }
    if (first && (first->writer || !recording.flows.empty()))
        return {.kind = Kind::Copy, .sources = {{std::move(*first), 0}}};

    const auto span = writingSpan(recording, held);
    Making making = span ? operandsOf(recording, *span) : Making();
    const bool isCall = span && span->call && making.op != nullptr && communicationOf(*making.op);
    const bool computes = making.op != nullptr && recording.sites[span->site].kind == SpanKind::Compute;
    if (!isCall && !computes && !traceFlow(recording, held, making))
        making.kind = Kind::Given;
    if (!isCall && !computes)
        return making;

    const VarId id = making.program->find(held.variable);
    making.output = outputIndexOf(*making.op, id);
    const VarId buffer = making.output < 0 ? bufferOf(recording, *making.program, *making.op, id) : kNoVar;
    if (isCall) {
        traceCall(recording, held, buffer != kNoVar, making);
    } else if (const Control control = controlOf(*making.op); control == Control::Feed) {
        making = {.span = span, .program = making.program, .op = making.op};
    } else if (control != Control::None) {
        traceControl(recording, held, making);
    } else if (buffer != kNoVar) {
        for (Source& source : making.sources)
            if (source.held.variable == making.program->variable(buffer).name)
                source.held = heldAt(recording, held.process, held.variable, span->start).value_or(source.held);
    } else if (making.kind != Kind::Compute && !keepSharer(making, held) && making.sources.empty()) {
        making.kind = Kind::Compute;
    }
    return making;
}

std::optional<Span> firstReaderOf(const Recording& recording, const Held& held) {
    const Process& process = recording.processes[held.process];
    const auto next = std::ranges::find(process.steps, stepAt(process, held.written) + 1, &Phase::step);
    for (const Span& span :
         opSpans(recording, held.process, held.written, next == process.steps.end() ? kNever : next->end)) {
        const Program& program = *recording.programs[recording.sites[span.site].program];
        if (std::ranges::count(opOf(recording, span.site)->allInputs(), program.find(held.variable)) == 0)
            continue;
        for (const Source& source : operandsOf(recording, span).sources)
            if (source.held.key() == held.key())
                return span;
    }
    return std::nullopt;
}

Shape positionOf(const Shape& shape, std::int64_t index) {
    Shape position(shape.size());
    for (std::size_t axis = shape.size(); axis-- > 0 && shape[axis] > 0; index /= shape[axis])
        position[axis] = index % shape[axis];
    return position;
}

std::string formatIndex(const Shape& shape, std::int64_t index) {
    return shape.empty() ? "" : formatShape(positionOf(shape, index));
}

std::string formatReal(double value) {
    return std::isnan(value) ? "NaN" : std::isinf(value) ? (value > 0 ? "Inf" : "-Inf") : fmt::format("{:.6g}", value);
}

} // namespace shardscope
