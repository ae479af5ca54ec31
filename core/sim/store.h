#pragma once

#include "ir/program.h"
#include "tensor/value.h"

#include <map>
#include <utility>

namespace shardscope {

/// A process's variables, and the device memory that they hold.
///
/// Persistable variables exist once, and the others once for each micro-batch. Freeing a variable gives back its
/// memory but keeps its value, which a fetch or a gradient's shape rule may still ask for.
class Store {
public:
    /// A value with the allocation that it lives in, or -1.
    struct Cell {
        Value value;
        int allocation = -1;
    };

    explicit Store(ProgramPtr program);

    /// Makes this micro-batch's temporaries the current ones.
    void enter(int microBatch);
    /// Forgets a micro-batch's temporaries.
    void drop(int microBatch);
    void dropTemporaries();
    /// Goes on with another program, keeping the persistable variables that it shares by name.
    void changeProgram(ProgramPtr program);

    const Value& read(VarId variable);
    /// Takes new memory, unless the variable already has as much.
    void write(VarId variable, Value value);
    /// Writes a value that lives in `owner`'s memory.
    void writeShared(VarId variable, Value value, VarId owner);
    void free(VarId variable);
    /// From now on `members` are consecutive slices of the flat `whole`: a write to either is seen in the other.
    void fuse(VarId whole, std::span<const VarId> members);
    /// The buffer that `variable` is a slice of, or `kNoVar`.
    VarId fusedInto(VarId variable) const;

    /// A copy that keeps the memory alive until it is given to `put` or `discard`.
    Cell take(VarId variable);
    void put(VarId variable, Cell cell);
    void discard(Cell cell) { release(cell); }

    /// The variables that changed since the last call, with repeats.
    std::vector<VarId> takeWritten() { return std::exchange(m_written, {}); }
    void markWritten(std::span<const VarId> variables) { m_written.assign(variables.begin(), variables.end()); }
    bool holdsMemory(VarId variable) { return cell(variable).allocation >= 0; }
    Bytes used() const { return m_used; }
    /// The variables that hold the most memory now, largest first.
    std::vector<std::pair<std::string, Bytes>> largest(std::size_t count) const;

private:
    struct Allocation {
        Bytes bytes = 0;
        int owners = 0;
    };
    struct Fusion {
        std::vector<VarId> members;
        /// A member was written since the whole was last put together.
        bool stale = false;
    };

    Cell& cell(VarId variable);
    void release(Cell& cell);
    void spread(VarId whole);

    ProgramPtr m_program;
    std::vector<Cell> m_persistent;
    std::map<int, std::vector<Cell>> m_temporaries;
    int m_microBatch = 0;
    std::vector<Allocation> m_allocations;
    std::vector<int> m_spareAllocations;
    Bytes m_used = 0;
    std::map<VarId, Fusion> m_fusions;
    std::map<VarId, VarId> m_fusedInto;
    std::vector<VarId> m_written;
};

} // namespace shardscope
