#include "io/trace/execution_trace.h"

#include "base/text.h"
#include "io/data_tree.h"
#include "io/trace/flight_dump.h"
#include "io/trace/formats.h"
#include "io/trace/json_cursor.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
/// No size or time beyond these is believed, so that sums of them cannot overflow.
constexpr std::uint64_t kMostBytes = 1ULL << 46, kMostMicroseconds = 1ULL << 33;

/// The node "## process_group:init ##" has the groups as JSON inside a string.
void readGroups(std::string text, ExecutionTrace& trace) {
    std::erase(text, '\\');
    const std::size_t start = text.find("[{");
    if (start == kNone)
        return;
    JsonCursor cursor(text.data() + start, text.data() + text.size());
    const DataTree tree = readJsonData(cursor);
    for (const Datum* group : tree.root().elements()) {
        std::vector<Rank> ranks;
        for (const Datum* item : (*group)["ranks"].elements())
            if (const auto rank = item->asInteger(); rank && *rank >= 0 && *rank <= kHighestRecordedRank)
                ranks.push_back(static_cast<Rank>(*rank));
        trace.groups[(*group)["pg_name"].asText()] = std::move(ranks);
    }
}

std::optional<std::uint64_t> takeVarint(std::string_view& bytes) {
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < std::min<std::size_t>(bytes.size(), 10); ++i) {
        value |= static_cast<std::uint64_t>(bytes[i] & 0x7f) << (7 * i);
        if ((bytes[i] & 0x80) == 0) {
            bytes.remove_prefix(i + 1);
            return value;
        }
    }
    return std::nullopt;
}

std::optional<std::string_view> takeBytes(std::string_view& bytes, std::optional<std::uint64_t> size) {
    if (!size || *size > bytes.size())
        return std::nullopt;
    const std::string_view taken = bytes.substr(0, *size);
    bytes.remove_prefix(*size);
    return taken;
}

struct Field {
    std::uint64_t id = 0;
    std::optional<std::uint64_t> number;
    std::string_view bytes;
};

/// Chakra's schema has changed its attributes' types between versions, so messages are read by field number alone.
std::optional<std::vector<Field>> fieldsOf(std::string_view message) {
    std::vector<Field> fields;
    while (!message.empty()) {
        const std::uint64_t tag = takeVarint(message).value_or(0);
        Field field{tag >> 3};
        std::optional<std::string_view> bytes;
        if (tag % 8 == 0)
            field.number = takeVarint(message);
        else if (tag % 8 == 2)
            bytes = takeBytes(message, takeVarint(message));
        else if (tag % 8 == 1 || tag % 8 == 5)
            bytes = takeBytes(message, tag % 8 == 1 ? 8 : 4);
        if (field.id == 0 || (!field.number && !bytes))
            return std::nullopt;
        field.bytes = bytes.value_or("");
        fields.push_back(field);
    }
    return fields;
}

std::optional<std::vector<Field>> takeMessage(std::string_view& bytes) {
    const auto message = takeBytes(bytes, takeVarint(bytes));
    return message ? fieldsOf(*message) : std::nullopt;
}

struct ChakraNode {
    ExecutionNode node;
    std::vector<std::uint64_t> needs;
};

/// Node: 1 id, 2 name, 3 type, 5 data_deps*, 7 duration_micros, 8 inputs, 10 attr* {1 name, one value}.
std::pair<std::uint64_t, ChakraNode> chakraNode(const std::vector<Field>& fields, ExecutionTrace& trace) {
    enum Type : std::uint8_t { Metadata = 1, Send = 5, Recv = 6, Collective = 7 };
    std::map<std::uint64_t, Field> plain;
    std::map<std::string_view, Field> attributes;
    ChakraNode read;
    for (const Field& field : fields) {
        plain[field.id] = field;
        if (field.id == 5 && field.number)
            read.needs.push_back(*field.number);
        for (std::string_view packed = field.id == 5 ? field.bytes : ""; const auto need = takeVarint(packed);)
            read.needs.push_back(*need);
        if (const auto parts = field.id == 10 ? fieldsOf(field.bytes) : std::nullopt; parts && parts->size() > 1)
            attributes[parts->front().bytes] = parts->back();
    }
    const auto number = [&](std::string_view name, std::uint64_t most) {
        const auto value = attributes[name].number;
        return value && *value <= most ? static_cast<std::int64_t>(*value) : -1;
    };
    ExecutionNode& node = read.node;
    node.name = plain[2].bytes;
    if (node.name.find("process_group:init") != kNone)
        readGroups(std::string(plain[8].bytes), trace);
    const std::uint64_t type = plain[3].number.value_or(0);
    const bool onHost = number("is_cpu_op", 1) == 1 || type == Metadata;
    node.kind = onHost ? ExecutionNode::Kind::Host : ExecutionNode::Kind::Device;
    node.work = {static_cast<double>(std::max<std::int64_t>(number("num_ops", 1ULL << 60), 0)),
                 std::max<Bytes>(number("tensor_size", kMostBytes), 0)};
    const std::uint64_t microseconds = std::min(plain[7].number.value_or(0), kMostMicroseconds);
    // The host's side of a collective has the collective's type too, but neither its kind nor its size.
    if (type >= Send && type <= Collective && (!onHost || number("comm_size", kMostBytes) >= 0)) {
        using enum CommKind;
        constexpr std::array kKinds = {AllReduce, Reduce,   AllGather,     AllGather,     Broadcast,
                                       Broadcast, AllToAll, ReduceScatter, ReduceScatter, AllReduce};
        node.kind = ExecutionNode::Kind::Call;
        node.comm = type == Type::Send   ? CommKind::Send
                    : type == Type::Recv ? CommKind::Recv
                                         : kKinds[std::max<std::int64_t>(number("comm_type", kKinds.size() - 1), 0)];
        node.bytes = number("comm_size", kMostBytes);
        node.peer = static_cast<Rank>(number(type == Type::Send ? "comm_dst" : "comm_src", kHighestRecordedRank));
        node.group = attributes["pg_name"].bytes;
        // Sends are matched in order, so one that has a tag may meet a recv of another size.
        node.uneven = node.comm == AllToAll || (type == Type::Recv && number("comm_tag", INT32_MAX) > 0);
    }
    if (microseconds > 0 || (node.kind != ExecutionNode::Kind::Call && node.work.flops == 0 && node.work.bytes == 0))
        node.duration = static_cast<Nanos>(microseconds) * 1000;
    return {plain[1].number.value_or(0), std::move(read)};
}

ExecutionTrace readChakra(std::string_view whole) {
    ExecutionTrace trace;
    std::map<std::uint64_t, ChakraNode> nodes;
    std::string_view bytes = whole;
    takeMessage(bytes);
    while (!bytes.empty() && !trace.cutAt) {
        const auto start = static_cast<std::int64_t>(whole.size() - bytes.size());
        const auto message = takeBytes(bytes, takeVarint(bytes));
        const auto fields = message ? fieldsOf(*message) : std::nullopt;
        if (!message)
            trace.cutAt = start;
        ++(fields && nodes.insert(chakraNode(*fields, trace)).second ? trace.nodes : trace.skipped);
    }
    std::map<std::uint64_t, std::uint32_t> indices;
    for (const auto& [id, read] : nodes)
        indices.emplace(id, indices.size());
    for (auto& [id, read] : nodes) {
        // Converters leave dependencies on nodes that they dropped.
        for (const std::uint64_t need : read.needs)
            if (need != id && indices.contains(need))
                read.node.needs.push_back(indices[need]);
        trace.graph.push_back(std::move(read.node));
    }
    return trace;
}

struct TorchNode {
    std::string name;
    std::int64_t parent = 0;
    bool isOp = false;
    /// Its result is another name for its input.
    bool isView = false;
    bool holdsCall = false;
    Work work;
    Bytes inputBytes = 0;
    std::vector<std::int64_t> storages;
    std::string group;
    Rank peer = -1;
};

/// A tensor is [id, storage, offset, elements, element size, device].
Bytes addTensors(const Datum& value, std::vector<std::int64_t>& storages) {
    if (value.elements().size() == 6 && value.at(5).kind == Datum::Kind::Text &&
        value.at(0).kind == Datum::Kind::Integer) {
        storages.push_back(value.at(1).integer);
        return std::clamp<Bytes>(value.at(3).integer, 0, kMostBytes / 16) *
               std::clamp<Bytes>(value.at(4).integer, 0, 16);
    }
    Bytes bytes = 0;
    for (const Datum* item : value.elements())
        bytes = std::min<Bytes>(bytes + addTensors(*item, storages), kMostBytes);
    return bytes;
}

/// Two operations for each element of the result and each term of its sum. Other ops are priced by their bytes.
double flopsOf(const std::string& name, const Datum& shapes, const Datum& outputs) {
    const auto product = [](const Datum& shape, std::size_t from) {
        double count = 1;
        for (std::size_t axis = from; axis < shape.elements().size(); ++axis)
            count *= static_cast<double>(std::max<std::int64_t>(shape.at(axis).integer, 0));
        return std::min(count, 1e9);
    };
    const auto lastAxis = [&](const Datum& shape) { return product(shape, shape.elements().size() - 1); };
    const double results = 2 * product(outputs.at(0), 0);
    if (name == "aten::mm" || name == "aten::bmm" || name == "aten::matmul" || name == "aten::linear")
        return results * lastAxis(shapes.at(0));
    if (name == "aten::addmm" || name == "aten::baddbmm")
        return results * lastAxis(shapes.at(1));
    if (name == "aten::convolution_backward")
        return 4 * product(shapes.at(0), 0) * product(shapes.at(2), 1);
    return name.starts_with("aten::conv") ? results * product(shapes.at(1), 1) : 0;
}

/// Schema 1.0.1 has flat keys. Later ones nest the values and shapes, and list the rest as attributes.
TorchNode torchNode(const Datum& datum, ExecutionTrace& trace) {
    const bool flat = datum["ctrl_deps"].isNone();
    const Datum& inputs = flat ? datum["inputs"] : datum["inputs"]["values"];
    TorchNode node{datum["name"].asText(), datum[flat ? "parent" : "ctrl_deps"].integer};
    std::string schema = datum["op_schema"].asText();
    for (const Datum* attribute : datum["attrs"].elements()) {
        if ((*attribute)["name"].text == "op_schema")
            schema = (*attribute)["value"].asText();
        else if ((*attribute)["name"].text == "pg_name")
            node.group = (*attribute)["value"].asText();
    }
    node.isOp = !schema.empty();
    node.inputBytes = addTensors(inputs, node.storages);
    const std::vector<std::int64_t> read = node.storages;
    node.work.bytes = node.inputBytes + addTensors(flat ? datum["outputs"] : datum["outputs"]["values"], node.storages);
    // A look-up reads only the rows that it gives, and not its whole table.
    const bool looksUp =
        node.name.find("embedding") != kNone || node.name == "aten::index_select" || node.name == "aten::gather";
    if (looksUp && node.name.find("backward") == kNone)
        node.work.bytes = 2 * (node.work.bytes - node.inputBytes);
    // "aten::to" may or may not copy: only the storages tell.
    node.isView = node.name.starts_with("aten::empty") || node.name == "aten::record_stream" ||
                  (schema.find("-> Tensor(a)") != kNone && !read.empty() && node.storages.back() == read.front());
    node.work.flops = flopsOf(node.name, flat ? datum["input_shapes"] : datum["inputs"]["shapes"],
                              flat ? datum["output_shapes"] : datum["outputs"]["shapes"]);
    const std::string type = (flat ? datum["input_types"] : datum["inputs"]["types"]).at(0).asText();
    if (const DType dtype = type.starts_with("Tensor(") ? torchDType(type.substr(7, type.size() - 8)) : DType::Unknown;
        isFloating(dtype))
        node.work.dtype = dtype;
    if (node.name.find("process_group:init") != kNone)
        readGroups(inputs.at(0).asText(), trace);
    if (const auto peer = inputs.at(2).asInteger();
        node.name.starts_with("c10d::") && peer && *peer >= 0 && *peer <= kHighestRecordedRank)
        node.peer = static_cast<Rank>(*peer);
    for (const Datum* input : inputs.elements())
        if (node.name == "record_param_comms" && input->elements().size() == 2 &&
            input->at(0).kind == Datum::Kind::Text)
            node.group = input->at(0).text;
    return node;
}

bool isBackendCall(const TorchNode& node) {
    return (node.name.starts_with("nccl:") || node.name.starts_with("gloo:")) && torchCommKind(node.name);
}

/// The outermost ops run one after another. A call begins after the op before it, and the first op to touch one of its
/// tensors waits for it.
void buildGraph(std::map<std::int64_t, TorchNode>& nodes, ExecutionTrace& trace) {
    const auto ancestorsOf = [&](std::int64_t id) {
        constexpr std::size_t kDeepest = 256;
        std::vector<TorchNode*> chain;
        for (auto up = nodes.find(nodes.at(id).parent); up != nodes.end() && up->first != id && chain.size() < kDeepest;
             up = nodes.find(up->second.parent)) {
            id = up->first;
            chain.push_back(&up->second);
        }
        return chain;
    };
    for (auto& [id, node] : nodes)
        if (isBackendCall(node))
            for (TorchNode* ancestor : ancestorsOf(id))
                ancestor->holdsCall = true;
    std::vector<std::uint32_t> previous;
    std::map<std::int64_t, std::uint32_t> callOfStorage;
    for (auto& [id, node] : nodes) {
        const auto index = static_cast<std::uint32_t>(trace.graph.size());
        const std::vector<TorchNode*> ancestors = ancestorsOf(id);
        ExecutionNode work{.name = node.name, .needs = previous, .work = node.work};
        if (isBackendCall(node)) {
            work.kind = ExecutionNode::Kind::Call;
            work.comm = *torchCommKind(node.name);
            work.bytes = node.inputBytes;
            work.uneven = work.comm == CommKind::AllToAll || work.comm == CommKind::AllGather;
            for (const TorchNode* caller : ancestors) {
                if (caller->name != "record_param_comms" && !caller->name.starts_with("c10d::"))
                    break;
                node.storages.insert(node.storages.end(), caller->storages.begin(), caller->storages.end());
                work.group = work.group.empty() ? caller->group : work.group;
                work.peer = std::max(work.peer, caller->peer);
            }
            if (const auto group = trace.groups.find(work.group);
                group != trace.groups.end() && work.peer >= 0 && work.peer < std::ssize(group->second))
                work.peer = group->second[work.peer];
            for (const std::int64_t storage : node.storages)
                callOfStorage[storage] = index;
        } else if (node.isOp && !node.isView && !node.holdsCall &&
                   std::ranges::none_of(ancestors, [](const TorchNode* up) { return up->isOp && !up->holdsCall; })) {
            for (const std::int64_t storage : node.storages)
                if (auto call = callOfStorage.extract(storage); call && storage != 0)
                    work.needs.push_back(call.mapped());
            previous = {index};
        } else {
            continue;
        }
        trace.graph.push_back(std::move(work));
    }
}

ExecutionTrace readTorch(const std::string& text) {
    ExecutionTrace trace;
    std::map<std::int64_t, TorchNode> nodes;
    JsonCursor cursor(text.data(), text.data() + text.size());
    cursor.expect('{');
    for (std::string_view key; cursor.nextKey(key);) {
        if (key != "nodes" || !cursor.take('[')) {
            cursor.value();
            continue;
        }
        for (; cursor.ok() && !cursor.take(']'); cursor.take(',')) {
            const DataTree tree = readJsonData(cursor);
            const auto id = tree.root()["id"].asInteger();
            ++(cursor.ok() && id && nodes.emplace(*id, torchNode(tree.root(), trace)).second ? trace.nodes
                                                                                             : trace.skipped);
        }
    }
    if (!cursor.ok())
        trace.cutAt = cursor.position() - text.data();
    buildGraph(nodes, trace);
    return trace;
}

bool isTorchTrace(std::string_view bytes) {
    const auto has = [&](std::string_view part) { return bytes.find(part) != kNone; };
    return trimmed(bytes).starts_with('{') && has("\"schema\"") && has("\"nodes\"") && has("\"rf_id\"");
}

} // namespace

/// Chakra has no magic bytes: a file is its metadata (1 version, 2 attr*) and then nodes, each after its length.
bool isExecutionTrace(const TraceHead& head) {
    if (isTorchTrace(head.bytes))
        return true;
    std::string_view bytes = head.bytes;
    const auto metadata = takeMessage(bytes);
    if (!metadata || metadata->empty() ||
        std::ranges::any_of(*metadata, [](const Field& field) { return field.id > 2 || field.number; }))
        return false;
    const auto node = takeMessage(bytes);
    if (!node)
        return head.has("\n\x06schema\xea\x01");
    return std::ranges::any_of(*node,
                               [](const Field& field) { return field.id == 3 && field.number && *field.number <= 7; });
}

Result<ExecutionTrace> readExecutionTrace(const TraceFile& file) {
    const std::string bytes = SS_TRY(readUnpacked(file));
    ExecutionTrace trace = isTorchTrace(bytes) ? readTorch(bytes) : readChakra(bytes);
    if (trace.nodes == 0)
        return fail(file.where(), "the execution trace has no whole node");
    return trace;
}

} // namespace shardscope
