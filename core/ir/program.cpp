#include "ir/program.h"

#include <array>

namespace shardscope {
namespace {

std::span<const VarId> slotNamed(const std::vector<Slot>& slots, std::string_view name) {
    for (const Slot& slot : slots)
        if (slot.name == name)
            return slot.variables;
    return {};
}

std::vector<VarId> flattened(const std::vector<Slot>& slots) {
    std::vector<VarId> all;
    for (const Slot& slot : slots)
        all.insert(all.end(), slot.variables.begin(), slot.variables.end());
    return all;
}

} // namespace

std::string_view Op::shortType() const {
    return std::string_view(type).substr(dialect == Dialect::Pir ? type.find('.') + 1 : 0);
}

std::span<const VarId> Op::input(std::string_view slot) const {
    return slotNamed(inputs, slot);
}

std::span<const VarId> Op::output(std::string_view slot) const {
    return slotNamed(outputs, slot);
}

std::vector<VarId> Op::allInputs() const {
    return flattened(inputs);
}

std::vector<VarId> Op::allOutputs() const {
    return flattened(outputs);
}

std::string_view nameOf(ProgramFormat format) {
    static constexpr std::array<std::string_view, 7> names = {"ProgramDesc (binary)",  "ProgramDesc (text proto)",
                                                              "ProgramDesc (printed)", "PIR (JSON)",
                                                              "PIR (printed)",         "sketch",
                                                              "built program"};
    return names[static_cast<std::size_t>(format)];
}

VarId Program::find(std::string_view name) const {
    const auto found = m_byName.find(absl::string_view(name.data(), name.size()));
    return found == m_byName.end() ? kNoVar : found->second;
}

VarId Program::add(Variable variable, int block) {
    const auto [entry, added] = m_byName.try_emplace(variable.name, static_cast<VarId>(m_variables.size()));
    if (added) {
        m_variables.push_back(std::move(variable));
        blocks[block].declared.push_back(entry->second);
    }
    return entry->second;
}

void Program::rename(VarId id, std::string name) {
    m_byName.erase(m_variables[id].name);
    m_byName[name] = id;
    m_variables[id].name = std::move(name);
}

std::string Program::freshName(std::string_view stem) const {
    std::string name(stem);
    for (int suffix = 1; find(name) != kNoVar; ++suffix)
        name = fmt::format("{}_{}", stem, suffix);
    return name;
}

bool Program::has(OpRef ref) const {
    return ref.block >= 0 && ref.block < std::ssize(blocks) && ref.index >= 0 &&
           ref.index < std::ssize(blocks[ref.block].ops);
}

std::int64_t Program::opCount() const {
    std::int64_t count = 0;
    for (const Block& block : blocks)
        count += std::ssize(block.ops);
    return count;
}

Location Program::locationOf(const Op& op) const {
    return op.source.file.empty() ? Location{file, op.line} : op.source;
}

std::string_view nameOf(OpRole role) {
    static constexpr std::array<std::string_view, 4> names = {"forward", "backward", "optimize", "other"};
    return names[static_cast<std::size_t>(role)];
}

OpRole roleFromCode(std::int64_t code) {
    constexpr std::int64_t kBackward = 1, kOptimize = 2, kRpc = 4, kDistributed = 8, kLearningRate = 16;
    if (code < 0)
        return OpRole::Forward;
    if ((code & kBackward) != 0)
        return OpRole::Backward;
    if ((code & (kOptimize | kLearningRate)) != 0)
        return OpRole::Optimize;
    return (code & (kRpc | kDistributed)) != 0 ? OpRole::Other : OpRole::Forward;
}

} // namespace shardscope
