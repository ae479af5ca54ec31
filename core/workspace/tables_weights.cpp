#include "workspace/tables_weights.h"

#include "ps/dense_store.h"
#include "workspace/ps_run.h"

#include <algorithm>

namespace shardscope {

std::string DenseSlice::nameOf(std::int64_t row) const {
    const auto& [start, parameter] = *std::prev(parameters.upper_bound(first + row));
    std::string index;
    std::int64_t rest = first + row - start;
    for (auto length = parameter.second.rbegin(); length != parameter.second.rend(); rest /= *length++)
        index = std::to_string(rest % *length) + (index.empty() ? "" : ",") + index;
    return index.empty() ? parameter.first : fmt::format("{}[{}]", parameter.first, index);
}

DenseSlice denseSliceAt(const Workspace& workspace, int table, int server, Moment moment) {
    const ps::Plan& plan = *workspace.ps->plan;
    const std::int64_t height = plan.tables[table].height, servers = plan.config.servers;
    DenseSlice slice{.first = std::min(height, server * (height / servers + 1)),
                     .count = ps::denseSlice(height, server, plan.config.servers),
                     .fields = ps::denseFields(plan.tables[table])};
    const ps::SendContext& context = plan.sends[table];
    const Program& program = *plan.trainers[context.program].stages.front().programs.main;
    std::int64_t next = 0;
    for (const std::string& name : context.parameters) {
        const Shape shape = program.variable(program.find(name)).shape.value_or(Shape());
        slice.parameters[next] = {name, shape};
        next += elementCount(shape);
    }
    const ps::DenseHistory& history = psRunOf(workspace)->dense;
    if (const auto versions = history.find({table, server}); versions != history.end())
        if (const auto after = std::ranges::upper_bound(versions->second, moment, {}, &ps::DenseVersion::since);
            after != versions->second.begin())
            slice.rows = std::prev(after)->rows;
    return slice;
}

} // namespace shardscope
