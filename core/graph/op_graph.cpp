#include "graph/op_graph.h"

#include "ops/communication.h"
#include "ops/evaluate.h"

#include <algorithm>

namespace shardscope::graph {
namespace {

std::vector<StorageAlias> storageAliasesOf(const Op& op) {
    std::vector<StorageAlias> aliases;
    for (const OpAlias& alias : aliasesOf(op))
        aliases.push_back({alias.output, alias.input, alias.writes});
    return aliases;
}

bool isOneOf(std::string_view type, std::initializer_list<std::string_view> types) {
    return std::ranges::find(types, type) != types.end();
}

bool isConstant(const Op& op) {
    if (op.type == "pd_op.assign_value_") // it overwrites a fresh constant
        return true;
    return isOneOf(op.shortType(), {"full", "full_int_array", "fill_constant", "assign_value", "constant"}) &&
           op.allInputs().empty();
}

/// It only gives a name to something that comes from outside.
bool isSource(const Op& op) {
    return isOneOf(op.shortType(), {"data", "feed", "parameter"});
}

/// Sharding and mixed precision call their copies "fc_0.w_0@BroadCast_1" and "fc_0.w_0.cast_fp16".
bool isWeight(const Program& program, const Variable& variable) {
    if (variable.feed || variable.kind == VarKind::Reader || variable.name.find("@GRAD") != std::string::npos)
        return false;
    if (variable.parameter || variable.persistable)
        return true;
    const std::size_t mark = std::min(variable.name.find('@'), variable.name.find(".cast_"));
    const VarId original = mark == std::string::npos ? kNoVar : program.find(variable.name.substr(0, mark));
    return (original != kNoVar && program.variable(original).persistable) ||
           variable.name.find("@BroadCast") != std::string::npos;
}

} // namespace

OpGraph::OpGraph(ProgramPtr program) : m_program(std::move(program)), m_flow(*m_program, storageAliasesOf) {
    for (const OpRef ref : m_flow.order())
        m_nodes.push_back({.ref = ref,
                           .host = size(),
                           .communicates = communicationOf(m_program->op(ref)).has_value(),
                           .hasKernel = supportOf(m_program->op(ref)) == OpSupport::Kernel});
    findPhases();
    findHosts();
    findOperands();
}

void OpGraph::findPhases() {
    // The backward pass starts where the fewest ops are on the wrong side.
    const std::vector<Op>& ops = m_program->blocks[0].ops;
    int start = 0;
    int lastBackward = -1;
    for (int index = 0, score = 0, best = 0; index < std::ssize(ops); ++index) {
        score += ops[index].role == OpRole::Forward ? 1 : ops[index].role == OpRole::Backward ? -1 : 0;
        if (score > best) {
            best = score;
            start = index + 1;
        }
        if (ops[index].role == OpRole::Backward)
            lastBackward = index;
    }
    OpRole previous = OpRole::Forward;
    for (OpNode& node : m_nodes) {
        const OpRole role = m_program->op(node.ref).role;
        if (node.ref.block != 0 || role == OpRole::Other)
            node.phase = previous;
        else if (role == OpRole::Forward && node.ref.index >= start && node.ref.index < lastBackward)
            node.phase = OpRole::Backward;
        else
            node.phase = role;
        previous = node.phase;
    }
}

void OpGraph::findHosts() {
    // Backwards, so that a constant follows the `combine` that reads it into that one's reader.
    for (OpId id = size() - 1; id >= 0; --id) {
        const Op& guest = op(id);
        const bool constant = isConstant(guest);
        if (!constant && !isSource(guest) && guest.type != "builtin.combine")
            continue;
        // One that a pass left unread goes into the next op.
        const std::span<const VersionId> writes = m_flow.writesOf(m_nodes[id].ref);
        const bool unread =
            guest.shortType() == "full_int_array" && writes.size() == 1 && m_flow.version(writes[0]).readers.empty();
        OpId reader = unread ? id + 1 : size();
        for (const VersionId written : writes) {
            const std::vector<OpRef>& readers = m_flow.version(written).readers;
            if (!readers.empty() && !(constant && variableOf(written).persistable))
                reader = std::min(reader, m_flow.positionOf(readers.front()));
        }
        if (reader > id && reader < size() && (isSource(guest) || m_nodes[reader].ref.block == m_nodes[id].ref.block))
            m_nodes[id].host = m_nodes[reader].host;
    }
    for (OpId id = 0; id < size(); ++id) {
        const std::span<const VersionRead> reads = m_flow.readsOf(m_nodes[id].ref);
        if (isOneOf(op(id).type, {"builtin.split", "builtin.slice", "builtin.shadow_output", "builtin.set_parameter",
                                  "pd_op.fetch", "fetch"}) &&
            reads.size() == 1) {
            const OpRef writer = m_flow.version(reads[0].version).writer;
            if (writer.block == m_nodes[id].ref.block &&
                m_nodes[m_flow.positionOf(writer)].host <= m_flow.positionOf(writer))
                m_nodes[id].host = m_flow.positionOf(writer);
        }
    }
    for (OpId id = 0; id < size(); ++id) {
        OpId& host = m_nodes[id].host;
        while (m_nodes[host].host != host)
            host = m_nodes[host].host;
        if (host != id)
            m_nodes[host].guests.push_back(id);
    }
}

void OpGraph::findOperands() {
    m_users.resize(m_flow.versions().size());
    for (OpId id = 0; id < size(); ++id) {
        if (isSource(op(id)))
            continue;
        const OpId host = m_nodes[id].host;
        const std::vector<VarId> shapeOnly =
            m_nodes[id].phase == OpRole::Forward ? std::vector<VarId>() : shapeOnlyInputsOf(op(id));
        for (const VersionRead& read : m_flow.readsOf(m_nodes[id].ref)) {
            const OpRef source = m_flow.version(read.version).writer;
            const bool saved = !source.valid() || m_nodes[m_flow.positionOf(source)].phase == OpRole::Forward;
            if (saved && std::ranges::find(shapeOnly, read.operand) != shapeOnly.end())
                continue;
            Operand operand{read.version, -1, isWeight(*m_program, m_program->variable(read.operand))};
            if (source.valid()) {
                const OpId writer = m_flow.positionOf(source);
                const bool guest = m_nodes[writer].host != writer;
                if (!guest || !isSource(op(writer)))
                    operand.from = m_nodes[writer].host;
                if (operand.from == host || (guest && isConstant(op(writer))))
                    continue;
            }
            if (m_users[read.version].empty() || m_users[read.version].back() != host) {
                m_users[read.version].push_back(host);
                m_nodes[host].operands.push_back(operand);
            }
        }
    }
}

std::vector<VersionId> OpGraph::resultsOf(OpId id, const std::function<bool(VersionId)>& wanted) const {
    std::vector<VersionId> results;
    const auto addWrites = [&](OpId op) {
        for (const VersionId written : m_flow.writesOf(m_nodes[op].ref))
            if (!wanted || wanted(written))
                results.push_back(written);
    };
    addWrites(id);
    for (const OpId guest : m_nodes[id].guests)
        if (guest > id)
            addWrites(guest);
    // Saved statistics have fewer axes than the result, and an XShape begins with 0.
    const auto importance = [&](VersionId version) {
        const Variable& variable = variableOf(version);
        const bool real = variable.shape && (variable.shape->empty() || variable.shape->front() != 0);
        return std::tuple(real, variable.parameter, real ? variable.shape->size() : 0, !variable.name.starts_with('%'),
                          !m_users[version].empty());
    };
    std::ranges::stable_sort(results, std::greater(), importance);
    return results;
}

} // namespace shardscope::graph
