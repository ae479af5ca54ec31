#include "workspace/values_cost.h"

#include "ops/registry.h"

#include <algorithm>

namespace shardscope {
namespace {

Work declaredWorkOf(const Program& program, const Op& op) {
    std::vector<Value> operands;
    for (const VarId id : op.allInputs()) {
        const Variable& variable = program.variable(id);
        if (variable.kind != VarKind::Dense || !variable.shape || elementCount(*variable.shape) < 0)
            return {};
        operands.emplace_back(Tensor::shapeOnly(variable.dtype, *variable.shape));
    }
    const bool computes = schemaOf(op) != nullptr && !updatesItsOutput(op);
    return computes ? evaluate(program, op, operands, {.values = false}).value_or(Evaluation()).work : Work();
}

} // namespace

Work leastCostOfValues(const Job& job) {
    std::map<const Program*, double> ranksOf;
    for (const RankSpec& rank : job.ranks)
        ++ranksOf[rank.main.get()];
    double bytes = 0, flops = 0;
    for (const RankSpec& rank : job.ranks) {
        const double ranks = std::exchange(ranksOf[rank.main.get()], 0);
        // A file may declare the shapes of a whole batch where a micro-batch runs.
        const int passes = job.pipeline && rank.main->format == ProgramFormat::Built ? job.pipeline->microBatches : 1;
        for (const Op& op : ranks > 0 ? std::span(rank.main->blocks[0].ops) : std::span<const Op>()) {
            const Work work = declaredWorkOf(*rank.main, op);
            const double runs =
                ranks * job.steps * (op.role == OpRole::Forward || op.role == OpRole::Backward ? passes : 1);
            bytes += runs * static_cast<double>(work.bytes);
            flops += runs * work.flops;
        }
    }
    return {flops, static_cast<Bytes>(std::min(bytes, 4e18))};
}

} // namespace shardscope
