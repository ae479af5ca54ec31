#pragma once

#include "sim/executable.h"
#include "sim/job.h"
#include "sim/store.h"

namespace shardscope {

class ValueVault;

/// The error code of a condition that is not known. It ends a run as undecided, not as failed.
inline constexpr std::string_view kUnknownCondition = "unknown_condition";

/// Runs a program's local ops and control flow, one op at a time. It knows nothing of time, and leaves ops that talk
/// to other processes to its owner, which reads and writes the store itself and then calls `skip`.
class Interpreter {
public:
    Interpreter(std::shared_ptr<const Executable> executable, const Assumptions& assume);

    const Executable& executable() const { return *m_executable; }
    Store& store() { return m_store; }
    /// Goes on with another program, such as the main one after the startup.
    void changeProgram(std::shared_ptr<const Executable> executable);
    /// From now on a result that equals another rank's shares its elements. The vault must outlive the run.
    void shareResults(ValueVault* vault, Rank rank);

    /// Starts on the ops of block 0 that have this role, with the temporaries of `options.microBatch`.
    void begin(OpRole part, EvalOptions options);
    /// Until the next `begin`, leaves out the ops of other chunks (none for -1) and, unless this is the last
    /// micro-batch, those that wait for it.
    void narrow(int chunk, bool lastMicroBatch);
    /// The op that runs next, or null at the end of the part.
    const Instruction* next();
    /// Runs it. A loop's op runs once for each test of its condition.
    Result<Work> execute();
    /// Moves past it.
    void skip();

    /// Writes an op's output, and the operand whose storage that is.
    void write(VarId variable, Value value);
    /// The most memory that was held since the last call, counting an op's inputs and outputs together.
    Bytes takePeak();

private:
    struct Frame {
        int block = 0;
        std::size_t position = 0;
        /// How often the loop at `position` has run its body.
        int turns = 0;
    };
    using Tuple = std::vector<Store::Cell>;

    const Instruction& instructionAt(const Frame& frame) const;
    Result<Work> compute(const Instruction& instruction);
    Result<bool> test(const Value& condition, VarId name, int turns) const;
    Result<void> runWhile(const Instruction& instruction);
    Result<void> runIf(const Instruction& instruction);
    Result<void> runStackOp(const Instruction& instruction);
    Tuple take(std::span<const VarId> variables);
    void put(std::span<const VarId> variables, Tuple cells);

    std::shared_ptr<const Executable> m_executable;
    const Assumptions* m_assume;
    Store m_store;
    EvalOptions m_options;
    OpRole m_part = OpRole::Forward;
    int m_chunk = -1;
    bool m_lastMicroBatch = true;
    std::vector<Frame> m_frames;
    /// What the last `yield` gave to the op that owns its block.
    Tuple m_yielded;
    /// A stack's variables hold its index here.
    std::vector<std::vector<Tuple>> m_stacks;
    Bytes m_peak = 0;
    ValueVault* m_vault = nullptr;
    Rank m_rank = 0;
};

} // namespace shardscope
