#include "parallel/dialects.h"

#include "ops/registry.h"
#include "parallel/paddle3/edit.h"

namespace shardscope {

Op inDialect(const Op& op, Dialect dialect) {
    const OpSchema* schema = schemaOf(op);
    if (schema == nullptr || op.dialect == dialect)
        return op;
    std::vector<PortVariables> inputs, outputs;
    for (const Port& port : schema->inputs)
        inputs.push_back({port.name, {inputsOf(op, port.name).begin(), inputsOf(op, port.name).end()}});
    for (const Port& port : schema->outputs)
        outputs.push_back({port.name, {outputsOf(op, port.name).begin(), outputsOf(op, port.name).end()}});
    return pir_plan::serving(op, makeOp(dialect, schema->name, inputs, outputs, canonicalAttributes(op)), op.reason);
}

} // namespace shardscope
