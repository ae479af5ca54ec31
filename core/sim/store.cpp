#include "sim/store.h"

#include "tensor/pieces.h"

#include <algorithm>

namespace shardscope {

Store::Store(ProgramPtr program) : m_program(std::move(program)), m_persistent(m_program->variables().size()) {}

Store::Cell& Store::cell(VarId variable) {
    if (m_program->variable(variable).persistable)
        return m_persistent[variable];
    return m_temporaries.try_emplace(m_microBatch, m_persistent.size()).first->second[variable];
}

void Store::enter(int microBatch) {
    m_microBatch = microBatch;
}

void Store::drop(int microBatch) {
    if (auto node = m_temporaries.extract(microBatch))
        for (Cell& dropped : node.mapped())
            release(dropped);
}

void Store::dropTemporaries() {
    while (!m_temporaries.empty())
        drop(m_temporaries.begin()->first);
}

void Store::changeProgram(ProgramPtr program) {
    dropTemporaries();
    const auto kept = [&](VarId before) {
        const VarId after = program->find(m_program->variable(before).name);
        return after != kNoVar && program->variable(after).persistable ? after : kNoVar;
    };
    std::vector<Cell> persistent(program->variables().size());
    for (VarId before = 0; before < std::ssize(m_persistent); ++before) {
        read(before);
        if (kept(before) == kNoVar)
            release(m_persistent[before]);
    }
    for (VarId before = 0; before < std::ssize(m_persistent); ++before)
        if (const VarId after = kept(before); after != kNoVar)
            persistent[after] = std::move(m_persistent[before]);

    m_fusedInto.clear();
    for (auto& [whole, fusion] : std::exchange(m_fusions, {})) {
        std::ranges::transform(fusion.members, fusion.members.begin(), kept);
        if (kept(whole) == kNoVar || std::ranges::count(fusion.members, kNoVar) > 0)
            continue;
        for (const VarId member : fusion.members)
            m_fusedInto[member] = kept(whole);
        m_fusions[kept(whole)] = std::move(fusion);
    }
    m_persistent = std::move(persistent);
    m_program = std::move(program);
    m_written.clear();
}

const Value& Store::read(VarId variable) {
    Cell& found = cell(variable);
    const auto fusion = m_fusions.find(variable);
    if (fusion == m_fusions.end() || !fusion->second.stale || found.value.missing())
        return found.value;
    fusion->second.stale = false;
    std::vector<Tensor> flat;
    for (const VarId member : fusion->second.members) {
        const Tensor& tensor = cell(member).value.tensor();
        flat.push_back(tensor.reshaped({tensor.count()}));
    }
    found.value = concat(flat, 0).value_or(found.value.tensor().withoutElements());
    return found.value;
}

void Store::release(Cell& cell) {
    const int allocation = std::exchange(cell.allocation, -1);
    if (allocation >= 0 && --m_allocations[allocation].owners == 0) {
        m_used -= m_allocations[allocation].bytes;
        m_spareAllocations.push_back(allocation);
    }
}

void Store::write(VarId variable, Value value) {
    if (const VarId whole = fusedInto(variable); whole != kNoVar && cell(whole).allocation >= 0) {
        m_fusions[whole].stale = true;
        return writeShared(variable, std::move(value), whole);
    }
    const Bytes bytes = std::max<Bytes>(value.bytes(), 0);
    Cell& target = cell(variable);
    if (target.allocation < 0 || m_allocations[target.allocation].bytes != bytes) {
        release(target);
        if (m_spareAllocations.empty()) {
            m_spareAllocations.push_back(static_cast<int>(m_allocations.size()));
            m_allocations.emplace_back();
        }
        target.allocation = m_spareAllocations.back();
        m_spareAllocations.pop_back();
        m_allocations[target.allocation] = {bytes, 1};
        m_used += bytes;
    }
    target.value = std::move(value);
    m_written.push_back(variable);
    if (m_fusions.contains(variable))
        spread(variable);
}

void Store::spread(VarId whole) {
    Fusion& fusion = m_fusions[whole];
    fusion.stale = false;
    const Tensor source = cell(whole).value.tensor();
    std::int64_t offset = 0;
    for (const VarId member : fusion.members) {
        const Tensor before = cell(member).value.tensor();
        if (offset < 0 || !before.sized() || offset + before.count() > source.count()) {
            offset = -1;
            writeShared(member, before.withoutElements(), whole);
            continue;
        }
        const Tensor part = slice(source.reshaped({source.count()}), 0, {offset, offset + before.count()});
        writeShared(member, part.reshaped(before.shape()), whole);
        offset += before.count();
    }
}

void Store::writeShared(VarId variable, Value value, VarId owner) {
    const int allocation = cell(owner).allocation;
    if (allocation >= 0)
        ++m_allocations[allocation].owners;
    put(variable, {std::move(value), allocation});
}

void Store::free(VarId variable) {
    // A buffer holds its memory for as long as any of its slices may be written.
    if (!m_fusions.contains(variable))
        release(cell(variable));
}

void Store::fuse(VarId whole, std::span<const VarId> members) {
    m_fusions[whole] = {{members.begin(), members.end()}};
    for (const VarId member : members) {
        m_fusedInto[member] = whole;
        writeShared(member, cell(member).value, whole);
    }
}

VarId Store::fusedInto(VarId variable) const {
    const auto found = m_fusedInto.find(variable);
    return found == m_fusedInto.end() ? kNoVar : found->second;
}

Store::Cell Store::take(VarId variable) {
    Cell copy{read(variable), cell(variable).allocation};
    if (copy.allocation >= 0)
        ++m_allocations[copy.allocation].owners;
    return copy;
}

void Store::put(VarId variable, Cell given) {
    Cell& target = cell(variable);
    release(target);
    target = std::move(given);
    m_written.push_back(variable);
}

std::vector<std::pair<std::string, Bytes>> Store::largest(std::size_t count) const {
    std::vector<std::pair<std::string, Bytes>> holders;
    std::vector<bool> counted(m_allocations.size());
    const auto collect = [&](const std::vector<Cell>& cells) {
        for (VarId variable = 0; variable < std::ssize(cells); ++variable) {
            const int allocation = cells[variable].allocation;
            if (allocation < 0 || counted[allocation])
                continue;
            counted[allocation] = true;
            holders.emplace_back(m_program->variable(variable).name, m_allocations[allocation].bytes);
        }
    };
    collect(m_persistent);
    for (const auto& [microBatch, cells] : m_temporaries)
        collect(cells);
    std::ranges::stable_sort(holders, std::greater<>(), &std::pair<std::string, Bytes>::second);
    holders.resize(std::min(count, holders.size()));
    return holders;
}

} // namespace shardscope
