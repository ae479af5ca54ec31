#include "sim/interpreter.h"

#include "base/units.h"
#include "sim/value_vault.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr int kMostTurns = 100'000;

} // namespace

Interpreter::Interpreter(std::shared_ptr<const Executable> executable, const Assumptions& assume)
    : m_executable(std::move(executable)), m_assume(&assume), m_store(m_executable->program) {}

void Interpreter::changeProgram(std::shared_ptr<const Executable> executable) {
    m_executable = std::move(executable);
    m_store.changeProgram(m_executable->program);
}

void Interpreter::shareResults(ValueVault* vault, Rank rank) {
    m_vault = vault;
    m_rank = rank;
}

void Interpreter::begin(OpRole part, EvalOptions options) {
    m_part = part;
    m_options = std::move(options);
    m_frames = {Frame{}};
    m_store.enter(m_options.microBatch);
    narrow(-1, true);
}

void Interpreter::narrow(int chunk, bool lastMicroBatch) {
    m_chunk = chunk;
    m_lastMicroBatch = lastMicroBatch;
}

const Instruction& Interpreter::instructionAt(const Frame& frame) const {
    const auto& part = m_executable->parts[static_cast<std::size_t>(m_part)];
    return m_executable->blocks[frame.block][frame.block == 0 ? part[frame.position] : frame.position];
}

const Instruction* Interpreter::next() {
    while (!m_frames.empty()) {
        Frame& frame = m_frames.back();
        const std::size_t size = frame.block == 0 ? m_executable->parts[static_cast<std::size_t>(m_part)].size()
                                                  : m_executable->blocks[frame.block].size();
        for (; frame.position < size; ++frame.position)
            if (const Instruction& instruction = instructionAt(frame);
                (m_chunk < 0 || frame.block != 0 || instruction.chunk == m_chunk) &&
                (m_lastMicroBatch || !instruction.lastMicroBatchOnly))
                return &instruction;
        m_frames.pop_back();
        if (!m_frames.empty() && instructionAt(m_frames.back()).control != Control::While)
            skip();
    }
    return nullptr;
}

void Interpreter::skip() {
    Frame& frame = m_frames.back();
    m_peak = std::max(m_peak, m_store.used());
    for (const VarId variable : instructionAt(frame).frees)
        m_store.free(variable);
    ++frame.position;
    frame.turns = 0;
}

Bytes Interpreter::takePeak() {
    return std::max(std::exchange(m_peak, 0), m_store.used());
}

void Interpreter::write(VarId variable, Value value) {
    const VarId storage = m_executable->storage[variable];
    if (storage == kNoVar)
        return m_store.write(variable, std::move(value));
    m_store.write(storage, value);
    m_store.writeShared(variable, std::move(value), storage);
}

Result<Work> Interpreter::execute() {
    const Instruction& instruction = instructionAt(m_frames.back());
    switch (instruction.control) {
    case Control::None:
        if (!instruction.setUp)
            return compute(instruction);
        break;
    case Control::While:
        SS_TRY(runWhile(instruction));
        return Work{};
    case Control::If:
        SS_TRY(runIf(instruction));
        return Work{};
    case Control::Call:
        m_frames.push_back({instruction.op->blocks.front()});
        return Work{};
    case Control::Yield:
        m_yielded = take(instruction.inputs);
        if (m_frames.size() > 1)
            if (const Instruction& owner = instructionAt(m_frames.end()[-2]); owner.control != Control::While)
                put(owner.outputs, std::exchange(m_yielded, {}));
        break;
    case Control::StackCreate:
    case Control::StackPush:
    case Control::StackPop:
    case Control::StackHasElements:
        SS_TRY(runStackOp(instruction));
        break;
    case Control::Feed:
        put(instruction.outputs, take(instruction.outputs));
        break;
    case Control::Declaration:
        break;
    }
    skip();
    return Work{};
}

Result<Work> Interpreter::compute(const Instruction& instruction) {
    std::vector<Value> inputs;
    inputs.reserve(instruction.inputs.size());
    for (const VarId input : instruction.inputs)
        inputs.push_back(m_store.read(input));
    if (instruction.updatesOutput)
        inputs.push_back(m_store.read(instruction.outputs.front()));
    Evaluation result = SS_TRY(evaluate(*m_executable->program, *instruction.op, inputs, m_options));

    for (std::size_t i = 0; i < std::min(instruction.outputs.size(), result.outputs.size()); ++i) {
        const VarId output = instruction.outputs[i];
        if (result.outputs[i].missing())
            continue;
        if (m_vault != nullptr && result.outputs[i].kind() == Value::Kind::Dense && result.outputs[i].tensor().known())
            result.outputs[i] = m_vault->share(result.outputs[i].tensor(), m_rank);
        const auto alias = std::ranges::find(instruction.aliases, output, &OpAlias::output);
        if (alias != instruction.aliases.end() && !alias->writes && alias->input != output &&
            m_store.fusedInto(output) == kNoVar)
            m_store.writeShared(output, std::move(result.outputs[i]), alias->input);
        else
            write(output, std::move(result.outputs[i]));
    }
    if (const auto whole = instruction.op->output("FusedOutput"); !whole.empty())
        m_store.fuse(whole.front(), instruction.op->output("Output"));
    skip();
    return result.work;
}

Result<bool> Interpreter::test(const Value& condition, VarId name, int turns) const {
    if (const Tensor& tensor = condition.tensor(); tensor.known())
        return tensor.count() > 0 && tensor.at(0) != 0;
    const std::string& variable = m_executable->program->variable(name).name;
    if (const auto assumed = m_assume->turns.find(variable); assumed != m_assume->turns.end())
        return turns < assumed->second;
    if (const auto assumed = m_assume->conditions.find(variable); assumed != m_assume->conditions.end())
        return assumed->second;
    return Failure(Error{fmt::format("the value of '{}' is not known", variable), {}, std::string(kUnknownCondition)});
}

Result<void> Interpreter::runWhile(const Instruction& instruction) {
    const int turns = m_frames.back().turns;
    const VarId name = conditionOf(*instruction.op);
    const int body = instruction.op->blocks.front();
    // In PIR the condition and the loop's values come from the operands at first, and then from the body's yield.
    const bool yields = instruction.op->dialect == Dialect::Pir;
    Tuple carried = !yields ? take({&name, 1}) : turns == 0 ? take(instruction.inputs) : std::exchange(m_yielded, {});
    if (carried.empty())
        return fail("the loop's body does not yield a condition");
    const bool again = SS_TRY(test(carried.front().value, name, turns));
    m_store.discard(std::move(carried.front()));
    carried.erase(carried.begin());

    if (!again) {
        put(yields ? instruction.outputs : std::span<const VarId>(), std::move(carried));
        skip();
        return {};
    }
    if (turns >= kMostTurns)
        return fail("the loop has not ended after {} turns", formatCount(kMostTurns));
    put(m_executable->program->blocks[body].arguments, std::move(carried));
    ++m_frames.back().turns;
    m_frames.push_back({body});
    return {};
}

Result<void> Interpreter::runIf(const Instruction& instruction) {
    const Op& op = *instruction.op;
    const VarId name = conditionOf(op);
    const Value& condition = m_store.read(name);
    // Without `is_scalar_condition`, a conditional_block runs if its operand has any elements.
    const bool bySize = !op.attributes.flag("is_scalar_condition").value_or(true) && condition.tensor().sized();
    const bool taken = bySize ? condition.tensor().count() > 0 : SS_TRY(test(condition, name, 0));
    if (taken || op.blocks.size() > 1)
        m_frames.push_back({op.blocks[taken ? 0 : 1]});
    else
        skip();
    return {};
}

Result<void> Interpreter::runStackOp(const Instruction& instruction) {
    if (instruction.control == Control::StackCreate) {
        for (const VarId output : instruction.outputs)
            m_store.put(output, {Tensor::filled(DType::Int64, {}, static_cast<double>(m_stacks.size()))});
        m_stacks.emplace_back();
        return {};
    }
    const Tensor handle = instruction.inputs.empty() ? Tensor() : m_store.read(instruction.inputs.front()).tensor();
    if (!handle.known() || handle.count() != 1 || handle.integerAt(0) < 0 ||
        handle.integerAt(0) >= std::ssize(m_stacks))
        return fail("its first operand is not a stack");
    std::vector<Tuple>& stack = m_stacks[handle.integerAt(0)];
    if (instruction.control == Control::StackPush) {
        stack.push_back(take(std::span(instruction.inputs).subspan(1)));
    } else if (instruction.control == Control::StackHasElements) {
        put(instruction.outputs, {{Tensor::filled(DType::Bool, {1}, stack.empty() ? 0 : 1)}});
    } else if (stack.empty()) {
        return fail("the stack is empty");
    } else {
        put(instruction.outputs, std::move(stack.back()));
        stack.pop_back();
    }
    return {};
}

Interpreter::Tuple Interpreter::take(std::span<const VarId> variables) {
    Tuple cells;
    for (const VarId variable : variables)
        cells.push_back(m_store.take(variable));
    return cells;
}

void Interpreter::put(std::span<const VarId> variables, Tuple cells) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
        if (i < variables.size())
            m_store.put(variables[i], std::move(cells[i]));
        else
            m_store.discard(std::move(cells[i]));
    }
}

} // namespace shardscope
