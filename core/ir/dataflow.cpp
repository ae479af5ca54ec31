#include "ir/dataflow.h"

#include <algorithm>

namespace shardscope {

class Dataflow::Walker {
public:
    Walker(Dataflow& flow, const Program& program, const AliasRule& aliasesOf)
        : m_flow(flow), m_program(program), m_aliasesOf(aliasesOf), m_states(program.variables().size()),
          m_entered(program.blocks.size()) {
        for (std::size_t block = program.blocks.size(); block-- > 0;)
            for (const VarId variable : program.blocks[block].declared)
                m_states[variable].home = static_cast<int>(block);
        for (State& state : m_states)
            state.storage = newStorage();
    }

    void walk(int block, OpRef owner) {
        if (block < 0 || block >= std::ssize(m_entered) || m_entered[block])
            return;
        m_entered[block] = true;
        m_flow.m_owners[block] = owner;
        if (owner.valid())
            for (const VarId argument : m_program.blocks[block].arguments)
                write(owner, argument, false);
        for (int index = 0; index < std::ssize(m_program.blocks[block].ops); ++index)
            visit({block, index});
    }

private:
    struct Storage {
        VersionId last = -1;
        int whole = -1;
        std::vector<int> slices;
    };
    struct State {
        VersionId current = -1;
        int storage = -1;
        int home = 0;
    };

    int newStorage() {
        m_storages.emplace_back();
        return static_cast<int>(m_storages.size()) - 1;
    }

    VersionId newVersion(VarId variable, OpRef writer) {
        m_flow.m_versions.push_back({variable, writer, {}});
        return m_states[variable].current = static_cast<VersionId>(m_flow.m_versions.size()) - 1;
    }

    void addRead(OpRef op, VarId operand, VersionId version) {
        std::vector<OpRef>& readers = m_flow.m_versions[version].readers;
        if (!readers.empty() && readers.back() == op)
            return;
        readers.push_back(op);
        m_flow.m_reads[m_flow.positionOf(op)].push_back({operand, version});
    }

    void read(OpRef op, VarId variable) {
        const Storage& storage = m_storages[m_states[variable].storage];
        VersionId version = std::max(m_states[variable].current, storage.last);
        if (storage.whole >= 0)
            version = std::max(version, m_storages[storage.whole].last);
        addRead(op, variable, version >= 0 ? version : newVersion(variable, {}));
        for (const int slice : storage.slices)
            if (m_storages[slice].last > storage.last)
                addRead(op, variable, m_storages[slice].last);
    }

    VersionId addWrite(OpRef op, VarId variable) {
        const VersionId version = newVersion(variable, op);
        m_flow.m_writes[m_flow.positionOf(op)].push_back(version);
        return version;
    }

    /// A plain write gives the variable new storage, so that views of the old value keep it. Slices stay in place.
    void write(OpRef op, VarId variable, bool inPlace) {
        int& storage = m_states[variable].storage;
        if (!inPlace && m_storages[storage].whole < 0 && m_storages[storage].slices.empty())
            storage = newStorage();
        m_storages[storage].last = addWrite(op, variable);
    }

    void writeSlices(OpRef ref, int whole, std::span<const VarId> slices) {
        for (const VarId slice : slices) {
            const int storage = m_states[slice].storage = newStorage();
            m_storages[storage].whole = whole;
            m_storages[whole].slices.push_back(storage);
            write(ref, slice, true);
        }
    }

    /// PIR gives the slices as one list, which `builtin.split` then opens.
    bool writeAsSlices(OpRef ref, const Op& op) {
        if (op.type == "builtin.split" && op.allInputs().size() == 1) {
            const int whole = m_storages[m_states[op.allInputs()[0]].storage].whole;
            if (whole >= 0)
                writeSlices(ref, whole, op.allOutputs());
            return whole >= 0;
        }
        if (!op.shortType().starts_with("coalesce_tensor") || op.outputs.size() != 2)
            return false;
        const std::size_t fusedSlot = op.outputs[0].name == "FusedOutput" ? 0 : 1;
        if (op.outputs[fusedSlot].variables.size() != 1)
            return false;
        const VarId fused = op.outputs[fusedSlot].variables[0];
        m_states[fused].storage = newStorage();
        write(ref, fused, true);
        writeSlices(ref, m_states[fused].storage, op.outputs[1 - fusedSlot].variables);
        return true;
    }

    /// Walks the op's blocks, and gives the outer variables that they wrote.
    std::vector<VarId> walkBlocksOf(OpRef ref, const Op& op) {
        const std::size_t firstVersion = m_flow.m_versions.size();
        for (const int block : op.blocks) {
            walk(block, ref);
            if (block >= 0 && block < std::ssize(m_program.blocks) && !m_program.blocks[block].ops.empty() &&
                m_program.blocks[block].ops.back().shortType() == "yield")
                for (const VarId result : m_program.blocks[block].ops.back().allInputs())
                    read(ref, result);
        }
        std::vector<VarId> written;
        for (std::size_t id = firstVersion; id < m_flow.m_versions.size(); ++id) {
            const Version& version = m_flow.m_versions[id];
            if (op.dialect == Dialect::Desc && version.writer.valid() && version.writer != ref &&
                m_states[version.variable].current == static_cast<VersionId>(id) &&
                m_states[version.variable].home != version.writer.block)
                written.push_back(version.variable);
        }
        for (const VarId variable : written)
            read(ref, variable);
        return written;
    }

    void visit(OpRef ref) {
        const Op& op = m_program.op(ref);
        m_flow.m_positions[ref.block][ref.index] = static_cast<int>(m_flow.m_order.size());
        m_flow.m_order.push_back(ref);
        m_flow.m_reads.emplace_back();
        m_flow.m_writes.emplace_back();

        std::vector<VarId> inputs = op.allInputs();
        std::erase(inputs, kNoVar);
        for (const VarId input : inputs)
            read(ref, input);
        if (writeAsSlices(ref, op))
            return;
        std::ranges::sort(inputs);
        std::vector<VarId> outputs = op.allOutputs();
        if (!op.blocks.empty()) {
            const std::vector<VarId> inner = walkBlocksOf(ref, op);
            outputs.insert(outputs.end(), inner.begin(), inner.end());
        }
        const auto firstOwn = static_cast<VersionId>(m_flow.m_versions.size());
        const std::vector<StorageAlias> aliases = m_aliasesOf ? m_aliasesOf(op) : std::vector<StorageAlias>();
        for (const VarId output : outputs) {
            if (output == kNoVar || m_states[output].current >= firstOwn)
                continue;
            const auto alias = std::ranges::find(aliases, output, &StorageAlias::output);
            if (alias == aliases.end() || alias->input == kNoVar) {
                write(ref, output, std::ranges::binary_search(inputs, output));
                continue;
            }
            m_states[output].storage = m_states[alias->input].storage;
            if (alias->writes)
                write(ref, output, true);
            else
                addWrite(ref, output);
        }
    }

    Dataflow& m_flow;
    const Program& m_program;
    const AliasRule& m_aliasesOf;
    std::vector<State> m_states;
    std::vector<Storage> m_storages;
    std::vector<bool> m_entered;
};

Dataflow::Dataflow(const Program& program, const AliasRule& aliasesOf) : m_owners(program.blocks.size()) {
    for (const Block& block : program.blocks)
        m_positions.emplace_back(block.ops.size(), -1);
    Walker walker(*this, program, aliasesOf);
    for (int block = 0; block < std::ssize(program.blocks); ++block)
        walker.walk(block, {});
}

} // namespace shardscope
