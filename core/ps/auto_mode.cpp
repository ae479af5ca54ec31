#include "ps/auto_mode.h"

#include "base/units.h"
#include "ps/planning.h"

#include <algorithm>
#include <set>

namespace shardscope::ps {
namespace {

constexpr std::int64_t kAutoGeoSteps = 800;
constexpr double kAutoBatch = 1024, kCopiesOfParameters = 5;

/// As a double, since a declared table may be past any integer.
double declaredBytes(const Variable& variable) {
    if ((variable.kind != VarKind::Dense && variable.kind != VarKind::SelectedRows) || !variable.shape)
        return 0;
    auto bytes = static_cast<double>(Tensor::shapeOnly(variable.dtype, {1}).bytes());
    for (const std::int64_t length : *variable.shape)
        bytes *= length < 0 ? kAutoBatch : static_cast<double>(length);
    return std::max(bytes, 0.0);
}

/// Paddle measures the program before it has gradient ops.
double geoMemoryOf(const Program& program) {
    std::set<VarId> seen = {kNoVar};
    double bytes = 0;
    for (const Op& op : program.blocks.front().ops) {
        if (op.role != OpRole::Forward)
            continue;
        for (const VarId id : op.allInputs())
            if (id != kNoVar && program.variable(id).persistable && seen.insert(id).second)
                bytes += kCopiesOfParameters * declaredBytes(program.variable(id));
        for (const VarId id : op.allOutputs())
            if (seen.insert(id).second)
                bytes += declaredBytes(program.variable(id));
    }
    return bytes;
}

} // namespace

Finding chooseAutoMode(Request& request, Bytes memory) {
    const Program& program = *request.programs.front().main;
    Config& config = request.config;
    const bool sgd = std::ranges::all_of(program.blocks.front().ops, [](const Op& op) {
        return !isOptimizerOp(op) || op.input("Param").empty() || op.type == "sgd";
    });
    const auto needed = static_cast<Bytes>(std::min(geoMemoryOf(program), 9e18));
    const bool eligible = !config.isSplit() && !config.gpu, geo = eligible && sgd && needed < memory;
    config.mode = geo ? Mode::Geo : Mode::Async;
    config.kSteps = geo ? kAutoGeoSteps : 0;
    const std::string why =
        !eligible ? "a split or GPU-PS job cannot use GEO"
        : !sgd    ? "the optimizer is not SGD"
                  : fmt::format("a GEO trainer needs {}, and has {}", formatBytes(needed), formatBytes(memory));
    return {.severity = Severity::Info,
            .code = "auto_mode",
            .message = fmt::format("The strategy's auto chooses {}: {}.", geo ? "GEO with 800 steps" : "async", why),
            .fix = "Paddle goes by the memory that is free at the start; set a_sync and k_steps to be sure.",
            .place = {.source = config.where}};
}

} // namespace shardscope::ps
