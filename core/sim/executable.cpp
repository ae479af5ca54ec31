#include "sim/executable.h"

#include "ops/registry.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

Instruction instructionFor(const Op& op, OpRef ref) {
    Instruction instruction{.op = &op,
                            .ref = ref,
                            .control = controlOf(op),
                            .comm = communicationOf(op),
                            .setUp = isCommunicationSetUp(op)};
    instruction.lastMicroBatchOnly = op.attributes.flag(kLastMicroBatchAttribute).value_or(false);
    instruction.chunk = static_cast<int>(op.attributes.integer(kChunkAttribute).value_or(0));
    if (waitsForCommunication(op))
        instruction.waitsFor = CommOp{.ring = static_cast<int>(op.attributes.integer("ring_id").value_or(0))};
    if (instruction.setUp)
        return instruction;
    instruction.inputs = op.allInputs();
    instruction.outputs = op.allOutputs();
    instruction.reads = instruction.inputs;
    if (const auto& comm = instruction.comm) {
        if (comm->inPlace && comm->input != kNoVar && comm->output != kNoVar)
            instruction.aliases.push_back({comm->output, comm->input, true});
    } else if (instruction.control == Control::None) {
        instruction.aliases = aliasesOf(op);
        instruction.updatesOutput = updatesItsOutput(op) && !instruction.outputs.empty();
        for (const VarId unread : shapeOnlyInputsOf(op))
            if (const auto found = std::ranges::find(instruction.reads, unread); found != instruction.reads.end())
                instruction.reads.erase(found);
    }
    return instruction;
}

/// The variable that tells an op from others of its type.
std::string labelOf(const Program& program, const Instruction& instruction) {
    VarId variable = instruction.outputs.empty() ? kNoVar : instruction.outputs.front();
    for (const std::string_view slot : {"Y", "Loss", "X@GRAD", "ParamOut", "Out"})
        if (const auto variables = instruction.op->output(slot); !variables.empty())
            variable = variables.front();
    if (instruction.comm && instruction.comm->input != kNoVar)
        variable = instruction.comm->input;
    else if (instruction.control == Control::While || instruction.control == Control::If)
        variable = conditionOf(*instruction.op);
    else if (!instruction.aliases.empty() && instruction.aliases.front().writes)
        variable = instruction.aliases.front().input;
    return variable == kNoVar ? "" : program.variable(variable).name;
}

std::size_t partOf(OpRole role) {
    return static_cast<std::size_t>(role == OpRole::Other ? OpRole::Optimize : role);
}

/// A constant belongs to the first part that needs it, whatever role it was given.
std::array<std::vector<int>, 3> cutIntoParts(const std::vector<Instruction>& block, std::size_t variableCount) {
    std::vector<std::size_t> firstNeed(variableCount, partOf(OpRole::Optimize));
    for (const Instruction& instruction : block)
        for (const VarId input : instruction.inputs)
            firstNeed[input] = std::min(firstNeed[input], partOf(instruction.op->role));
    std::array<std::vector<int>, 3> parts;
    for (const Instruction& instruction : block) {
        std::size_t part = partOf(instruction.op->role);
        if (instruction.op->dialect == Dialect::Pir && instruction.inputs.empty() && !instruction.comm)
            for (const VarId output : instruction.outputs)
                part = std::min(part, firstNeed[output]);
        parts[part].push_back(instruction.ref.index);
    }
    return parts;
}

/// Finds where each temporary is last needed, by walking each block backwards.
class Liveness {
public:
    explicit Liveness(Executable& executable)
        : m_executable(executable), m_home(executable.program->variables().size(), kUnused) {
        for (int block = 0; block < std::ssize(executable.blocks); ++block)
            for (const Instruction& instruction : executable.blocks[block])
                for (const auto* list : {&instruction.inputs, &instruction.outputs})
                    for (const VarId variable : *list)
                        m_home[variable] = m_home[variable] == kUnused || m_home[variable] == block ? block : 0;
    }

    void mark(int block, const std::vector<int>& order) {
        std::vector<bool> live(m_home.size());
        for (auto index = order.rbegin(); index != order.rend(); ++index) {
            Instruction& instruction = m_executable.blocks[block][*index];
            std::vector<VarId> needed = instruction.reads;
            addNested(*instruction.op, needed);
            for (const auto* list : {&instruction.outputs, &needed})
                for (const VarId variable : *list)
                    if (!live[variable] && m_home[variable] == block &&
                        !m_executable.program->variable(variable).persistable)
                        instruction.frees.push_back(variable);
            // A block that may not run leaves its outputs as they were.
            if (instruction.op->blocks.empty())
                for (const VarId output : instruction.outputs)
                    live[output] = false;
            for (const VarId variable : needed)
                live[variable] = true;
        }
    }

private:
    static constexpr int kUnused = -1;

    void addNested(const Op& op, std::vector<VarId>& needed) const {
        for (const int block : op.blocks) {
            for (const Instruction& inner : m_executable.blocks[block]) {
                needed.insert(needed.end(), inner.reads.begin(), inner.reads.end());
                addNested(*inner.op, needed);
            }
        }
    }

    Executable& m_executable;
    /// The block that frees a variable: the only one that names it, or else block 0.
    std::vector<int> m_home;
};

std::vector<int> inOrder(const std::vector<Instruction>& block) {
    std::vector<int> order(block.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
}

} // namespace

Executable::Executable(ProgramPtr source, Recording& recording, bool cutByRole)
    : program(std::move(source)), index(static_cast<std::int32_t>(recording.programs.size())),
      blocks(program->blocks.size()), storage(program->variables().size(), kNoVar), isRead(storage.size()),
      isComputed(storage.size()) {
    recording.programs.push_back(program);
    for (int block = 0; block < std::ssize(blocks); ++block) {
        for (const VarId argument : program->blocks[block].arguments)
            isComputed[argument] = isComputed[argument] || block > 0;
        for (const Op& op : program->blocks[block].ops) {
            Instruction instruction = instructionFor(op, {block, static_cast<std::int32_t>(blocks[block].size())});
            instruction.site = static_cast<SiteId>(recording.sites.size());
            recording.sites.push_back({std::string(instruction.comm ? nameOf(instruction.comm->kind) : op.shortType()),
                                       labelOf(*program, instruction),
                                       instruction.comm ? SpanKind::Communication : SpanKind::Compute, op.role, index,
                                       instruction.ref});
            for (const VarId input : instruction.inputs)
                isRead[input] = isRead[input] || instruction.control != Control::Declaration;
            if (instruction.control != Control::Feed && instruction.control != Control::Declaration)
                for (const VarId output : instruction.outputs)
                    isComputed[output] = true;
            for (const OpAlias& alias : instruction.aliases)
                if (alias.writes && alias.output != alias.input)
                    storage[alias.output] = storage[alias.input] == kNoVar ? alias.input : storage[alias.input];
            blocks[block].push_back(std::move(instruction));
        }
    }

    parts = cutByRole ? cutIntoParts(blocks[0], storage.size()) : decltype(parts){inOrder(blocks[0])};
    std::vector<int> order;
    for (const std::vector<int>& part : parts)
        order.insert(order.end(), part.begin(), part.end());
    Liveness liveness(*this);
    for (int block = 0; block < std::ssize(blocks); ++block)
        liveness.mark(block, block == 0 ? order : inOrder(blocks[block]));
}

} // namespace shardscope
