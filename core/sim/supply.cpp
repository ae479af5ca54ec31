#include "sim/supply.h"

#include "sim/interventions.h"
#include "tensor/pieces.h"

namespace shardscope {

std::vector<VarId> supplyOutputs(const Job& job, const JobInputs& inputs, Interpreter& interpreter,
                                 const Instruction& instruction, BatchPart batch) {
    std::vector<VarId> written;
    if (!job.interventions || job.interventions->supplied.empty())
        return written;
    for (const VarId id : instruction.outputs) {
        const Variable& variable = interpreter.executable().program->variable(id);
        const auto given = job.interventions->supplied.find(variable.name);
        const Tensor left = interpreter.store().read(id).tensor();
        if (given == job.interventions->supplied.end() || left.known())
            continue;
        Tensor value = inputs.supplied(given->second, variable, batch.rank, batch.step);
        // One that is already as large as the op's own result has no batch axis to cut.
        if (const std::int64_t rows = value.shape().empty() ? 0 : value.shape().front() / batch.parts;
            rows > 0 && value.shape().front() % batch.parts == 0 && value.shape() != left.shape())
            value = slice(value, 0, {batch.part * rows, (batch.part + 1) * rows});
        interpreter.write(id, std::move(value));
        written.push_back(id);
    }
    return written;
}

} // namespace shardscope
