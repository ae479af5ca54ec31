#pragma once

#include "ir/program.h"

#include <functional>

namespace shardscope {

/// An index into `Dataflow::versions()`. A later version has a greater one.
using VersionId = std::int32_t;

/// What a variable holds from one write until the next.
struct Version {
    VarId variable = kNoVar;
    /// Invalid for what the program starts with: a feed, a parameter, or the last step's state.
    OpRef writer;
    /// In program order, each once.
    std::vector<OpRef> readers;
};

/// One operand's value. The version may belong to another variable with the same storage, and an operand that is
/// made of slices has one read for each slice that was written after the whole.
struct VersionRead {
    VarId operand = kNoVar;
    VersionId version = -1;
};

/// A result that is an operand's storage under another variable. If it `writes`, the operand takes the new value too.
struct StorageAlias {
    VarId output = kNoVar;
    VarId input = kNoVar;
    bool writes = false;
};

/// Who wrote each value that an op reads, in a program whose variables are mutable.
///
/// An op that owns blocks stands for all that happens in them. It writes their arguments, reads the last version of
/// each outer variable that they write, and then writes that variable itself, since a block may run many times or
/// not at all. The outputs of `coalesce_tensor` are slices of its fused output: a write to either is seen in the other.
class Dataflow {
public:
    using AliasRule = std::function<std::vector<StorageAlias>(const Op&)>;

    explicit Dataflow(const Program& program, const AliasRule& aliasesOf = {});

    /// Every op, with the ops of a block straight after its owner. Blocks that no op owns come last.
    const std::vector<OpRef>& order() const { return m_order; }
    /// The index of an op in `order()`.
    int positionOf(OpRef op) const { return m_positions[op.block][op.index]; }
    /// Invalid for block 0, and for a block that no op owns.
    OpRef ownerOf(int block) const { return m_owners[block]; }

    const std::vector<Version>& versions() const { return m_versions; }
    const Version& version(VersionId id) const { return m_versions[id]; }
    std::span<const VersionRead> readsOf(OpRef op) const { return m_reads[positionOf(op)]; }
    std::span<const VersionId> writesOf(OpRef op) const { return m_writes[positionOf(op)]; }

private:
    class Walker;

    std::vector<OpRef> m_order;
    std::vector<std::vector<int>> m_positions;
    std::vector<OpRef> m_owners;
    std::vector<Version> m_versions;
    std::vector<std::vector<VersionRead>> m_reads;
    std::vector<std::vector<VersionId>> m_writes;
};

} // namespace shardscope
