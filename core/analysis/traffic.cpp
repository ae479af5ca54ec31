#include "analysis/traffic.h"

#include "ops/communication.h"

#include <algorithm>

namespace shardscope {
namespace {

std::string tensorServedBy(const Variable& variable) {
    const std::string& name =
        !variable.layout && !variable.layoutSource.empty() ? variable.layoutSource : variable.name;
    return name.substr(0, std::min({name.find("@recv"), name.find("@RESHARD"), name.find("@LOCAL")}));
}

void countBytes(PlannedCall& call, Rank rank, std::int64_t members) {
    const Bytes size = call.bytes;
    const auto set = [&](std::int64_t sent, std::int64_t received, std::int64_t over = 1) {
        const auto part = [&](std::int64_t times) {
            return times == 0 ? 0 : size < 0 ? kUnknownBytes : size / over * times + size % over * times / over;
        };
        call.sent = part(sent);
        call.received = part(received);
    };
    const std::int64_t others = std::max<std::int64_t>(members - 1, 0);
    const bool root = call.peer == rank;
    switch (call.kind) {
    case CommKind::AllReduce:
        return set(2 * others, 2 * others, others + 1);
    case CommKind::AllGather:
        return set(others, others);
    case CommKind::ReduceScatter:
    case CommKind::AllToAll:
        return set(others, others, others + 1);
    case CommKind::Broadcast:
        return set(root ? others : 0, root ? 0 : 1);
    case CommKind::Reduce:
        return set(root ? 0 : 1, root ? others : 0);
    case CommKind::Send:
        return set(1, 0);
    case CommKind::Recv:
        return set(0, 1);
    }
}

PlannedCall callOf(const Job& job, Rank rank, const CommOp& comm) {
    const RankSpec& spec = job.ranks[rank];
    PlannedCall call{.kind = comm.kind};
    if (!comm.group.empty())
        call.group = std::make_shared<const std::vector<Rank>>(comm.group);
    else if (const auto listed = spec.groups.find(comm.ring); listed != spec.groups.end())
        call.group = listed->second;
    if (isPointToPoint(comm.kind) || comm.kind == CommKind::Broadcast || comm.kind == CommKind::Reduce) {
        const bool isIndex = !comm.peerIsRank && call.group;
        call.peer = !isIndex                                                ? comm.peer
                    : comm.peer >= 0 && comm.peer < std::ssize(*call.group) ? (*call.group)[comm.peer]
                                                                            : -1;
    }

    DType dtype = comm.dtype;
    if (const VarId id = comm.input != kNoVar ? comm.input : comm.output; id != kNoVar) {
        const Variable& variable = spec.main->variable(id);
        call.tensor = tensorServedBy(variable);
        call.shape = variable.shape;
        dtype = dtype == DType::Unknown ? variable.dtype : dtype;
    }
    if (comm.shape)
        call.shape = comm.shape;
    if (call.shape && elementCount(*call.shape) >= 0 && dtype != DType::Unknown)
        call.bytes = elementCount(*call.shape) / comm.parts * sizeOf(dtype);
    countBytes(call, rank, call.group ? std::ssize(*call.group) : std::ssize(job.ranks));
    return call;
}

void collect(const Job& job, Rank rank, int block, int times, std::vector<PlannedCall>& calls) {
    const std::vector<Op>& ops = job.ranks[rank].main->blocks[block].ops;
    for (int index = 0; index < std::ssize(ops); ++index) {
        const Op& op = ops[index];
        if (block == 0)
            times = job.pipeline && op.role != OpRole::Optimize ? job.pipeline->microBatches : 1;
        for (const int inner : op.blocks)
            collect(job, rank, inner, times, calls);
        if (const auto comm = communicationOf(op)) {
            PlannedCall& call = calls.emplace_back(callOf(job, rank, *comm));
            call.op = {block, index};
            call.timesPerStep = times;
        }
    }
}

std::string opKey(const Op& op, OpRef at, const Program* source) {
    const bool hasOrigin = source != nullptr && source->has(op.origin);
    const OpRef ref = hasOrigin ? op.origin : at;
    const std::string_view type = (hasOrigin ? source->op(ref) : op).shortType();
    return ref.block == 0 ? fmt::format("{} (op {})", type, ref.index)
                          : fmt::format("{} (op {} of block {})", type, ref.index, ref.block);
}

} // namespace

Bytes sentInCall(CommKind kind, Bytes bytes, std::int64_t members, bool isRoot) {
    PlannedCall call{.kind = kind, .peer = isRoot ? 0 : -1, .bytes = bytes};
    countBytes(call, 0, members);
    return call.sent;
}

Bytes addBytes(Bytes a, Bytes b) {
    return a < 0 || b < 0 ? kUnknownBytes : a + b;
}

std::vector<PlannedCall> plannedCalls(const Job& job, Rank rank) {
    std::vector<PlannedCall> calls;
    if (job.ranks[rank].main)
        collect(job, rank, 0, 1, calls);
    return calls;
}

std::string causeOf(const Op& op) {
    if (!op.reason.empty())
        return op.reason;
    const std::string scope = op.attributes.string("op_namescope").value_or("");
    for (const auto& [mark, cause] : {std::pair{"reshard", "Paddle inserted it to reshard the tensor."},
                                      {"data_parallel", "Paddle inserted it to synchronise a gradient."},
                                      {"tensor_parallel", "Paddle inserted it for tensor parallelism."},
                                      {"global_norm", "Paddle inserted it for the global norm of the clip."}})
        if (scope.find(mark) != std::string::npos)
            return cause;
    return fmt::format("The program has it among its {} ops.", nameOf(op.role));
}

std::vector<TrafficRow> summariseTraffic(const Job& job, const Program* source, TrafficKey key) {
    std::vector<TrafficRow> rows;
    std::vector<Bytes> largest;
    absl::flat_hash_map<std::string, std::size_t> indices;
    const auto rowOf = [&](const std::string& name) {
        const auto [entry, added] = indices.try_emplace(name, rows.size());
        if (added) {
            rows.push_back({.key = name});
            largest.push_back(std::numeric_limits<Bytes>::min());
        }
        return entry->second;
    };
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
        if (key == TrafficKey::Rank)
            rowOf(std::to_string(rank));
        for (const PlannedCall& call : plannedCalls(job, rank)) {
            if (key != TrafficKey::Rank && call.kind == CommKind::Recv)
                continue;
            const Op& op = job.ranks[rank].main->op(call.op);
            const std::size_t index = key == TrafficKey::Rank
                                          ? static_cast<std::size_t>(rank)
                                          : rowOf(key == TrafficKey::Tensor ? call.tensor : opKey(op, call.op, source));
            TrafficRow& row = rows[index];
            const auto perStep = [&](Bytes bytes) { return bytes < 0 ? bytes : bytes * call.timesPerStep; };
            row.calls += call.timesPerStep;
            row.sent = addBytes(row.sent, perStep(call.sent));
            row.received = addBytes(row.received, perStep(key == TrafficKey::Rank ? call.received : call.sent));
            if (std::ranges::count(row.kinds, call.kind) == 0)
                row.kinds.push_back(call.kind);
            if (perStep(call.sent) > largest[index]) {
                largest[index] = perStep(call.sent);
                row.cause = causeOf(op);
                row.source = op.source;
            }
        }
    }
    if (key != TrafficKey::Rank)
        std::ranges::stable_sort(rows, std::greater<>(), &TrafficRow::sent);
    return rows;
}

} // namespace shardscope
