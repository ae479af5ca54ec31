#include "graph/captions.h"

#include "base/text.h"
#include "base/units.h"
#include "ops/communication.h"
#include "ops/control.h"
#include "ops/evaluate.h"
#include "ps/client.h"

#include <algorithm>
#include <numeric>

namespace shardscope::graph {
namespace {

const Layout* layoutOf(const Subject& subject, const Variable& variable) {
    if (variable.layout)
        return &*variable.layout;
    if (!subject.layouts)
        return nullptr;
    const auto found = subject.layouts->find(variable.name);
    return found == subject.layouts->end() ? nullptr : &found->second;
}

/// The variable's last value in the run, if that is a tensor with a shape.
std::optional<Tensor> seenInRun(const Subject& subject, const Variable& variable) {
    if (!subject.recording || !subject.recording->values)
        return std::nullopt;
    const auto version = subject.recording->values->peek(subject.process, variable.name, subject.recording->end);
    const bool sized = version && version->value.kind() == Value::Kind::Dense && version->value.tensor().sized();
    return sized ? std::optional(version->value.tensor()) : std::nullopt;
}

/// The buffer of a `coalesce_tensor` is declared empty, and is as long as its slices together.
std::optional<Shape> shapeOf(const Subject& subject, const Variable& variable) {
    const Program& program = *subject.program;
    if (const auto seen = variable.shape ? std::nullopt : seenInRun(subject, variable))
        return seen->shape();
    if (variable.shape != Shape{0} && variable.name.find("Fused") == std::string::npos)
        return variable.shape;
    for (const Op& op : program.blocks[0].ops)
        if (const auto fused = op.output("FusedOutput");
            fused.size() == 1 && program.variable(fused[0]).name == variable.name) {
            std::int64_t length = 0;
            for (const VarId slice : op.input("Input")) {
                const std::int64_t count = elementCount(program.variable(slice).shape.value_or(Shape{-1}));
                length = length < 0 || count < 0 ? -1 : length + count;
            }
            return Shape{length};
        }
    return variable.shape;
}

Bytes bytesOf(const std::optional<Shape>& shape, DType dtype) {
    const std::int64_t count = shape ? elementCount(*shape) : -1;
    return count < 0 || dtype == DType::Unknown ? kUnknownBytes : count * sizeOf(dtype);
}

/// What this rank puts in, or for a recv what it gets.
Bytes bytesOf(const Subject& subject, const CommOp& comm) {
    const VarId id = comm.input != kNoVar ? comm.input : comm.output;
    if (id == kNoVar)
        return kUnknownBytes;
    const Variable& variable = subject.program->variable(id);
    Bytes bytes =
        bytesOf(comm.kind == CommKind::Recv && comm.shape ? comm.shape : shapeOf(subject, variable), variable.dtype);
    if (const auto seen = bytes < 0 ? seenInRun(subject, variable) : std::nullopt)
        bytes = bytesOf(seen->shape(), seen->dtype());
    return bytes < 0 ? kUnknownBytes : bytes / std::max(comm.parts, 1);
}

std::string partnersOf(const Subject& subject, const CommOp& comm) {
    std::vector<Rank> members = comm.group;
    if (const auto ring = subject.groups.find(comm.ring); members.empty() && ring != subject.groups.end())
        members = *ring->second;
    if (members.empty() && (comm.statedSize == 0 || comm.statedSize == subject.ranks) && subject.ranks > 1) {
        members.resize(subject.ranks);
        std::iota(members.begin(), members.end(), 0);
    }
    const bool listed = comm.peer >= 0 && comm.peer < std::ssize(members);
    const std::string peer = comm.peerIsRank ? fmt::format("rank {}", comm.peer)
                             : listed        ? fmt::format("rank {}", members[comm.peer])
                                             : fmt::format("member {}", comm.peer);
    if (isPointToPoint(comm.kind))
        return (comm.kind == CommKind::Send ? "to " : "from ") + peer;
    // A long list would push the bytes out of the box.
    constexpr std::size_t kLongestList = 24;
    std::string group = members.empty() ? fmt::format("ring {}", comm.ring) : describeRanks(members);
    if (group.size() > kLongestList)
        group = fmt::format("{} ranks: {}, {}, …", formatCount(std::ssize(members)), members[0], members[1]);
    return comm.kind == CommKind::Broadcast ? fmt::format("{} from {}", group, peer)
           : comm.kind == CommKind::Reduce  ? fmt::format("{} to {}", group, peer)
                                            : group;
}

std::string withBytes(const std::string& text, Bytes bytes) {
    return bytes < 0 ? text : fmt::format("{} · {}", text, formatBytes(bytes));
}

std::string trafficOf(const Subject& subject, const OpGraph& ops, const Node& group) {
    std::map<CommKind, int> counts;
    int calls = 0;
    Bytes total = 0;
    for (const OpId op : group.ops)
        if (ops[op].communicates) {
            const CommOp comm = *communicationOf(ops.op(op));
            const Bytes bytes = bytesOf(subject, comm);
            total = total < 0 || bytes < 0 ? kUnknownBytes : total + bytes;
            ++counts[comm.kind];
            ++calls;
        }
    std::vector<std::string> kinds;
    for (const auto& [kind, count] : counts)
        kinds.push_back(fmt::format("{} {}", formatCount(count), nameOf(kind)));
    return calls == 0 ? "" : withBytes(kinds.size() > 2 ? formatCount(calls, "call") : join(kinds, ", "), total);
}

bool lacksKernel(const OpGraph& ops, OpId id) {
    return !ops[id].hasKernel && !ps::isTableOp(ops.op(id));
}

/// Whether a pass of ours, or of Paddle's, put the op there.
bool isInserted(const Subject& subject, const Op& op) {
    if (op.reason.empty())
        return op.attributes.string("op_namescope").value_or("").starts_with("/auto_parallel/");
    if (!subject.source || !subject.source->has(op.origin))
        return true;
    // A pass may also make the user's op into its own kind, as an embedding becomes c_embedding.
    const Op& origin = subject.source->op(op.origin);
    const auto shares = [&](const std::vector<VarId>& own, const std::vector<VarId>& before) {
        return std::ranges::any_of(own, [&](VarId id) {
            return std::ranges::count(before, subject.source->find(subject.program->variable(id).name)) > 0;
        });
    };
    return origin.type != op.type &&
           !(shares(op.allInputs(), origin.allInputs()) && shares(op.allOutputs(), origin.allOutputs()));
}

bool isSparse(const Op& op) {
    return op.attributes.flag("is_sparse").value_or(false) || op.attributes.flag("is_distributed").value_or(false) ||
           op.type.find("_sparse") != std::string::npos || op.type.find("distributed_lookup") != std::string::npos;
}

std::string lineOf(const Subject& subject, const Variable& variable) {
    const TensorCaption caption = captionOf(subject, variable);
    std::vector<std::string> parts = {caption.name,
                                      variable.dtype == DType::Unknown ? "" : std::string(nameOf(variable.dtype)),
                                      caption.shape, caption.placement};
    std::erase(parts, "");
    return join(parts, "  ");
}

void listTensors(std::vector<std::string>& lines, const Subject& subject, std::string_view verb,
                 std::vector<VarId> ids) {
    constexpr std::size_t kMostListed = 5;
    std::erase(ids, kNoVar);
    for (std::size_t i = 0; i < std::min(ids.size(), kMostListed); ++i)
        lines.push_back(fmt::format("{} {}", verb, lineOf(subject, subject.program->variable(ids[i]))));
    if (ids.size() > kMostListed)
        lines.push_back(fmt::format("{} {} more", verb, formatCount(std::ssize(ids) - std::ptrdiff_t{kMostListed})));
}

} // namespace

TensorCaption captionOf(const Subject& subject, const Variable& variable) {
    const Layout* layout = layoutOf(subject, variable);
    const std::optional<Shape> shape = shapeOf(subject, variable);
    return {variable.name, shape ? formatShape(*shape) : "", layout ? layout->placementsText() : ""};
}

Caption captionOf(const Subject& subject, const Nesting& nesting, NodeId id) {
    const OpGraph& ops = nesting.ops();
    const Node& node = nesting[id];
    Caption caption{.title = node.title, .note = node.note == node.title ? "" : node.note};
    if (node.ops.empty())
        return caption;
    const auto all = [&](auto holds) { return std::ranges::all_of(node.ops, holds); };
    caption.role = node.isGroup() ? ops[node.ops.front()].phase : ops.op(node.op).role;
    caption.communicates = all([&](OpId op) { return ops[op].communicates; });
    caption.sparse = all([&](OpId op) { return isSparse(ops.op(op)); });
    caption.inserted = all([&](OpId op) { return isInserted(subject, ops.op(op)); });
    caption.lacksKernel = !all([&](OpId op) { return !lacksKernel(ops, op); });
    if (node.isGroup()) {
        caption.count = formatCount(node.opCount, "op");
        caption.traffic = trafficOf(subject, ops, node);
        return caption;
    }
    if (const auto comm = communicationOf(ops.op(node.op))) {
        caption.title = nameOf(comm->kind);
        caption.traffic = withBytes(partnersOf(subject, *comm), bytesOf(subject, *comm));
    }
    // An optimizer's moments and a norm's statistics would crowd out the parameter itself.
    std::vector<const Variable*> weights;
    for (const Operand& operand : ops[node.op].operands)
        if (operand.weight)
            weights.push_back(&ops.variableOf(operand.version));
    std::ranges::stable_sort(weights, std::greater(), [](const Variable* weight) {
        const std::int64_t size = weight->shape ? elementCount(*weight->shape) : 0;
        const bool scales = weight->name.ends_with(".w_0") || weight->name.ends_with("scale");
        return std::tuple(weight->parameter, size, scales, -std::ssize(weight->name));
    });
    if (!weights.empty())
        caption.weights.push_back(captionOf(subject, *weights[0]));
    if (weights.size() > 1)
        caption.count = fmt::format("{} weights", formatCount(std::ssize(weights)));
    return caption;
}

std::string describeNode(const Subject& subject, const Nesting& nesting, NodeId id) {
    const Node& node = nesting[id];
    const Caption caption = captionOf(subject, nesting, id);
    std::vector<std::string> lines;
    if (node.isGroup()) {
        lines = {fmt::format("{}: {}", caption.title, caption.count), caption.note, caption.traffic};
        if (caption.lacksKernel)
            lines.emplace_back("Some of its ops have no kernel, so only their shapes are known.");
    } else {
        const Op& op = nesting.ops().op(node.op);
        const OpRef ref = nesting.ops()[node.op].ref;
        lines = {fmt::format("{}: {} op {} of block {}", op.type, nameOf(op.role), ref.index, ref.block),
                 caption.communicates ? fmt::format("{}, {}", caption.title, caption.traffic) : ""};
        listTensors(lines, subject, "reads", op.allInputs());
        listTensors(lines, subject, "writes", op.allOutputs());
        lines.push_back(op.reason.empty() && caption.inserted ? "Paddle's auto-parallel passes inserted it."
                                                              : op.reason);
        if (caption.lacksKernel)
            lines.emplace_back("It has no kernel, so only its shapes are known.");
        if (const Location source = subject.program->locationOf(op); source.line > 0)
            lines.push_back(source.text());
    }
    std::erase(lines, "");
    return join(lines, "\n");
}

std::string describeVersion(const Subject& subject, const OpGraph& ops, VersionId id) {
    const Version& version = ops.flow().version(id);
    const Variable& variable = ops.variableOf(id);
    std::vector<std::string> lines = {lineOf(subject, variable)};
    if (const Bytes bytes = bytesOf(shapeOf(subject, variable), variable.dtype); bytes >= 0)
        lines.push_back(fmt::format("{} ({})", formatBytes(bytes), formatCount(bytes, "byte")));
    if (const Layout* layout = layoutOf(subject, variable))
        lines.insert(lines.end(), {layout->text(), variable.layoutReason});
    lines.push_back(version.writer.valid() ? fmt::format("Written by {} (op {})", ops.program().op(version.writer).type,
                                                         version.writer.index)
                                           : "There before the program starts");
    std::vector<std::string> readers;
    for (const OpRef reader : version.readers)
        readers.push_back(ops.program().op(reader).type);
    if (!readers.empty())
        lines.push_back("Read by " + listInWords(readers, 4));
    std::erase(lines, "");
    return join(lines, "\n");
}

} // namespace shardscope::graph
