#include "ops/communication.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

struct CommName {
    std::string_view name;
    CommKind kind;
};

/// The names of all releases. `c_allreduce_` and `c_reduce_` go on with their reduction, and are matched apart.
constexpr std::array kCommNames = {
    CommName{"all_reduce", CommKind::AllReduce},
    CommName{"allreduce", CommKind::AllReduce},
    CommName{"mp_allreduce_sum", CommKind::AllReduce},
    CommName{"barrier", CommKind::AllReduce},
    CommName{"all_gather", CommKind::AllGather},
    CommName{"c_allgather", CommKind::AllGather},
    CommName{"c_concat", CommKind::AllGather},
    CommName{"partial_allgather", CommKind::AllGather},
    CommName{"reduce_scatter", CommKind::ReduceScatter},
    CommName{"c_reducescatter", CommKind::ReduceScatter},
    CommName{"all_to_all", CommKind::AllToAll},
    CommName{"alltoall", CommKind::AllToAll},
    CommName{"broadcast", CommKind::Broadcast},
    CommName{"c_broadcast", CommKind::Broadcast},
    CommName{"reduce", CommKind::Reduce},
    CommName{"send", CommKind::Send},
    CommName{"send_v2", CommKind::Send},
    CommName{"p_send", CommKind::Send},
    CommName{"partial_send", CommKind::Send},
    CommName{"recv", CommKind::Recv},
    CommName{"recv_v2", CommKind::Recv},
    CommName{"p_recv", CommKind::Recv},
    CommName{"partial_recv", CommKind::Recv},
};

std::string_view baseName(const Op& op) {
    std::string_view name = op.shortType();
    if (name.ends_with('_'))
        name.remove_suffix(1);
    return name;
}

std::optional<CommOp> kindOf(const Op& op) {
    const std::string_view name = baseName(op);
    // In a ProgramDesc these two talk to a parameter server.
    if (op.dialect == Dialect::Desc && (name == "send" || name == "recv"))
        return std::nullopt;
    for (const CommName& prefix : {CommName{"c_allreduce_", CommKind::AllReduce}, {"c_reduce_", CommKind::Reduce}})
        if (name.starts_with(prefix.name))
            if (const auto reduce = parseReduceOp(name.substr(prefix.name.size())))
                return CommOp{.kind = prefix.kind, .reduce = *reduce};
    const auto* found = std::ranges::find(kCommNames, name, &CommName::name);
    return found == kCommNames.end() ? std::nullopt : std::optional(CommOp{.kind = found->kind});
}

/// The slot with one of these names in a ProgramDesc, and the first in PIR.
VarId mainVariable(const std::vector<Slot>& all, std::string_view upper, std::string_view lower) {
    for (const Slot& slot : all)
        if (slot.name.empty() || slot.name == upper || slot.name == lower)
            return slot.variables.empty() ? kNoVar : slot.variables.front();
    return kNoVar;
}

int integerOr(const Attributes& attributes, std::initializer_list<std::string_view> names, int otherwise) {
    for (const std::string_view name : names)
        if (const auto value = attributes.integer(name))
            return static_cast<int>(std::clamp<std::int64_t>(*value, INT32_MIN, INT32_MAX));
    return otherwise;
}

} // namespace

std::optional<CommOp> communicationOf(const Op& op) {
    std::optional<CommOp> comm = kindOf(op);
    if (!comm)
        return std::nullopt;
    const Attributes& attributes = op.attributes;
    const std::string_view name = baseName(op);

    if (const int code = integerOr(attributes, {"reduce_type"}, -1);
        code >= 0 && code <= static_cast<int>(ReduceOp::Avg))
        comm->reduce = static_cast<ReduceOp>(code);
    comm->reduce = parseReduceOp(attributes.string("op").value_or("")).value_or(comm->reduce);
    for (const std::int64_t member : attributes.integers("group").value_or(std::vector<std::int64_t>()))
        comm->group.push_back(static_cast<Rank>(std::clamp<std::int64_t>(member, -1, INT32_MAX)));
    comm->ring = integerOr(attributes, {"ring_id"}, 0);
    comm->statedSize = integerOr(attributes, {"nranks"}, 0);
    comm->peerIsRank = !attributes.has("ring_id") && !attributes.has("peer");
    comm->peer = integerOr(attributes, {"peer", "to", "from", "root", "root_id"},
                           comm->peerIsRank && !comm->group.empty() ? comm->group.front() : 0);
    comm->axis = name == "c_concat" ? -1 : integerOr(attributes, {"axis"}, 0);
    comm->onComputeStream = integerOr(attributes, {"use_calc_stream", "sync"}, 1) != 0;
    comm->input = comm->kind == CommKind::Recv ? kNoVar : mainVariable(op.inputs, "X", "x");
    comm->output = comm->kind == CommKind::Send ? kNoVar : mainVariable(op.outputs, "Out", "out");
    comm->inPlace = op.type.ends_with('_');
    if (name.starts_with("partial_")) {
        comm->parts = std::max(1, integerOr(attributes, {"num", "nranks"}, 1));
        comm->part = std::clamp(integerOr(attributes, {"id", "rank"}, 0), 0, comm->parts - 1);
    }
    if (comm->kind == CommKind::Recv) {
        comm->shape = attributes.has("out_shape") ? attributes.integers("out_shape") : attributes.integers("shape");
        if (const auto code = attributes.integer("dtype"))
            comm->dtype = dtypeFromDescCode(*code);
        else
            comm->dtype = parseDType(attributes.string("dtype").value_or("")).value_or(DType::Unknown);
    }
    return comm;
}

bool waitsForCommunication(const Op& op) {
    const std::string_view name = baseName(op);
    return name == "c_sync_comm_stream" || name == "sync_comm_stream" || name == "c_wait_comm" || name == "wait";
}

bool isCommunicationSetUp(const Op& op) {
    static constexpr std::array<std::string_view, 11> names = {
        "c_gen_nccl_id",  "c_gen_bkcl_id",      "c_gen_xccl_id",   "c_gen_hccl_id",
        "gen_nccl_id",    "c_comm_init",        "c_comm_init_all", "c_comm_init_multitrainer",
        "c_wait_compute", "c_sync_calc_stream", "sync_calc_stream"};
    return waitsForCommunication(op) || std::ranges::find(names, baseName(op)) != names.end();
}

} // namespace shardscope
