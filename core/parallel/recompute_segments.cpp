#include "parallel/recompute_segments.h"

#include "base/text.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

Result<std::vector<OpSegment>> listedSegments(const Program& program, const Annotations& annotations) {
    std::map<OpRef, int> indexOf;
    const std::vector<Op>& ops = program.blocks[0].ops;
    for (int index = 0; index < std::ssize(ops); ++index)
        if (ops[index].role == OpRole::Forward)
            indexOf.try_emplace(ops[index].origin, index);
    std::vector<OpSegment> segments;
    std::set<int> taken;
    for (const RecomputeSegment& listed : annotations.recompute) {
        std::set<int> indices;
        for (const int op : listed.ops) {
            const auto found = indexOf.find({listed.block, op});
            if (found == indexOf.end())
                return fail(listed.where, "op {} of block {} cannot be recomputed: only forward ops of block 0 can", op,
                            listed.block);
            if (indices.insert(found->second).second && !taken.insert(found->second).second)
                return fail(listed.where, "op {} is in two recompute segments", op);
        }
        if (!indices.empty() && *indices.rbegin() - *indices.begin() + 1 != std::ssize(indices))
            return fail(listed.where, "the recompute segment from op {} to op {} has a gap: it must be one run of ops",
                        ops[*indices.begin()].origin.index, ops[*indices.rbegin()].origin.index);
        segments.emplace_back(indices.begin(), indices.end());
    }
    return segments;
}

std::vector<OpSegment> scopedSegments(const std::vector<Op>& ops) {
    std::vector<OpSegment> segments;
    std::string open;
    for (int index = 0; index < std::ssize(ops); ++index) {
        const std::string scope = ops[index].attributes.string("op_namescope").value_or("");
        if (ops[index].role == OpRole::Forward && scope.starts_with("/auto_parallel/rc_")) {
            if (scope != open)
                segments.emplace_back();
            segments.back().push_back(index);
        }
        open = scope;
    }
    return segments;
}

/// A segment runs from the first reader of one checkpoint to the last writer of the next.
Result<std::vector<OpSegment>> checkpointSegments(const Program& program, const Annotations& annotations) {
    const std::vector<Op>& ops = program.blocks[0].ops;
    std::map<VarId, int> firstReader, lastWriter;
    for (int index = 0; index < std::ssize(ops); ++index) {
        if (ops[index].role != OpRole::Forward)
            continue;
        for (const VarId id : ops[index].allInputs())
            firstReader.try_emplace(id, index);
        for (const VarId id : ops[index].allOutputs())
            lastWriter[id] = index;
    }
    std::vector<std::pair<int, VarId>> checkpoints;
    for (const std::string& name : annotations.checkpoints) {
        const VarId id = program.find(name);
        if (!firstReader.contains(id) && !lastWriter.contains(id)) {
            std::vector<std::string> names;
            for (const auto& [written, index] : lastWriter)
                names.push_back(program.variable(written).name);
            return fail(Location{program.file}, "the checkpoint '{}' is not a variable of the forward pass{}", name,
                        suggestion(name, names));
        }
        checkpoints.emplace_back(lastWriter.contains(id) ? lastWriter[id] : -1, id);
    }
    std::ranges::sort(checkpoints);
    std::vector<OpSegment> segments;
    int start = 0;
    for (const auto& [writer, id] : checkpoints) {
        segments.emplace_back();
        for (int index = start; index <= writer; ++index)
            segments.back().push_back(index);
        start = std::max(writer + 1, firstReader.contains(id) ? firstReader[id] : static_cast<int>(ops.size()));
    }
    return segments;
}

} // namespace

Result<std::vector<OpSegment>> recomputeSegments(const Program& program, const Annotations& annotations) {
    if (!annotations.recompute.empty())
        return listedSegments(program, annotations);
    if (!annotations.checkpoints.empty())
        return checkpointSegments(program, annotations);
    return scopedSegments(program.blocks[0].ops);
}

} // namespace shardscope
