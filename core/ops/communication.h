#pragma once

#include "base/communication.h"
#include "ir/program.h"

namespace shardscope {

/// A communication op, read the same way under each release's names.
struct CommOp {
    CommKind kind = CommKind::AllReduce;
    ReduceOp reduce = ReduceOp::Sum;
    /// The members, where the op lists them in a `group` attribute, as sketches do. Else they are `ring`'s.
    std::vector<Rank> group;
    int ring = 0;
    /// The group's size where the op states it, else 0.
    int statedSize = 0;
    /// The root of a broadcast or reduce, or the other end of a send or recv; an index into the group.
    int peer = 0;
    /// A sketch's `to`, `from` and `root` are ranks, not indices.
    bool peerIsRank = false;
    /// An all_gather joins, and a reduce_scatter cuts, along this axis; -1 is the last.
    int axis = 0;
    /// On the compute stream. If not, the rank goes on while its group's own stream does the call.
    bool onComputeStream = true;
    VarId input = kNoVar;
    VarId output = kNoVar;
    /// The output is the input's storage, as for PIR's `all_reduce_`.
    bool inPlace = false;
    /// What a recv expects, if it says.
    std::optional<Shape> shape;
    DType dtype = DType::Unknown;
    /// `partial_send`, `partial_recv` and `partial_allgather` move only part `part` of `parts` equal ones.
    int part = 0;
    int parts = 1;
};

/// Nothing if `op` does not communicate.
std::optional<CommOp> communicationOf(const Op& op);

/// Whether the op makes the compute stream wait for the communication streams (`c_sync_comm_stream`).
bool waitsForCommunication(const Op& op);

/// Whether the op only sets up communicators or orders streams, and so touches no value.
bool isCommunicationSetUp(const Op& op);

} // namespace shardscope
