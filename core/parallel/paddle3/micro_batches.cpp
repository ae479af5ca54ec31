#include "base/units.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/shapes.h"

#include <algorithm>
#include <numeric>

namespace shardscope::pir_plan {
namespace {

constexpr std::int64_t kUsualBatch = 8;
/// Image models halve their input up to six times.
constexpr std::int64_t kUsualLength = 64;

bool isBatched(const Variable& variable) {
    return variable.feed && !variable.persistable && variable.shape && !variable.shape->empty();
}

/// A length that any split of any mesh divides.
std::int64_t lengthThatDivides(const Program& program, const Context& context) {
    std::int64_t length = 1;
    const auto note = [&](const ProcessMesh& mesh) {
        for (const std::int64_t size : mesh.shape())
            length = std::lcm(length, std::max<std::int64_t>(size, 1));
    };
    for (const NamedMesh& named : context.request.annotations.meshes)
        note(named.mesh);
    for (const Variable& variable : program.variables())
        if (variable.layout)
            note(variable.layout->mesh);
    return length;
}

} // namespace

void settleFeeds(Program& program, Context& context) {
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        Variable& variable = program.variable(id);
        if (!isBatched(variable) || std::ranges::min(*variable.shape) >= 0)
            continue;
        Shape& shape = *variable.shape;
        const auto fed = context.request.feedShapes.find(variable.name);
        const bool isFed = fed != context.request.feedShapes.end() && fed->second.size() == shape.size();
        const std::string declared = formatShape(shape);
        bool guessed = false;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] >= 0)
                continue;
            if (isFed && fed->second[axis] >= 0) {
                shape[axis] = fed->second[axis] / (axis == 0 ? context.microBatches() : 1);
            } else {
                shape[axis] = std::lcm(lengthThatDivides(program, context), axis == 0 ? kUsualBatch : kUsualLength);
                guessed = true;
            }
        }
        if (guessed)
            context.findings.push_back(
                {.code = "feed_length_assumed",
                 .message = fmt::format("'{}' is declared as {} and is not fed, so it was planned as {}.",
                                        variable.name, declared, formatShape(shape)),
                 .fix = "Give it in 'feeds', or its shape under 'assume'.",
                 .place = {.variable = variable.name}});
    }
}

bool holdsWholeBatch(const Program& program, const Context& context) {
    if (context.microBatches() == 1)
        return false;
    bool anyFeed = false;
    for (const Variable& variable : program.variables()) {
        if (!isBatched(variable))
            continue;
        const auto fed = context.request.feedShapes.find(variable.name);
        if (variable.shape->front() < 0)
            return false;
        if (fed != context.request.feedShapes.end() && !fed->second.empty())
            return fed->second.front() == variable.shape->front();
        anyFeed = true;
    }
    // Nothing is fed. `dist.to_static` builds its program for one micro-batch; a person writes the whole batch.
    return anyFeed && !context.placedByPaddle;
}

Result<void> cutToMicroBatch(Program& program, const Context& context) {
    const int count = context.microBatches();
    const std::vector<Variable> before = program.variables();
    for (VarId id = 0; id < std::ssize(before); ++id) {
        Variable& variable = program.variable(id);
        if (!isBatched(variable))
            continue;
        if (variable.shape->front() % count != 0)
            return fail(Location{program.file}, "axis 0 of '{}' has length {}, which {} do not divide", variable.name,
                        variable.shape->front(), formatCount(count, "micro-batch", "micro-batches"));
        variable.shape->front() /= count;
    }
    // A reshape often spells out the batch size, which must shrink with its operand.
    const auto adjust = [&](Op& op) {
        const VarId operand = firstInput(op);
        const VarId result = firstOutput(op);
        if (result == kNoVar || !before[result].shape)
            return;
        if (op.type == "pd_op.data")
            op.attributes.set("shape", *program.variable(result).shape);
        if (canonicalName(op) != "reshape" || operand == kNoVar)
            return;
        const std::optional<Shape>& was = before[operand].shape;
        const std::optional<Shape>& now = program.variable(operand).shape;
        Shape shape = *before[result].shape;
        if (was && now && !was->empty() && !now->empty() && was->front() != now->front() && !shape.empty() &&
            shape.front() % count == 0) {
            shape.front() /= count;
            setCanonicalAttribute(op, "shape", shape);
            op.reason = "Its shape is that of one micro-batch.";
        }
    };
    if (auto inferred = inferShapes(program, adjust); !inferred)
        return fail(inferred.error().where, "the program cannot be cut into {}: {}",
                    formatCount(count, "micro-batch", "micro-batches"), inferred.error().message);
    return {};
}

} // namespace shardscope::pir_plan
