#include "parallel/training.h"

#include "base/text.h"
#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/paddle3/shapes.h"
#include "parallel/training_parts.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace training {
namespace {

bool isScalar(const Variable& variable) {
    return variable.kind == VarKind::Dense && isFloating(variable.dtype) && variable.shape &&
           elementCount(*variable.shape) == 1;
}

Result<void> checkSettings(const Training& training) {
    const std::vector<std::string> optimizers = {"sgd", "momentum", "adam", "adamw"};
    if (std::ranges::find(optimizers, training.optimizer) == optimizers.end())
        return fail(training.where, "there is no optimizer '{}', only {}", training.optimizer, listInWords(optimizers));
    if (!std::isfinite(training.learningRate))
        return fail(training.where, "the learning rate must be a finite number");
    if (training.clipNorm && !(*training.clipNorm > 0))
        return fail(training.where, "the norm to clip to must be above 0");
    return {};
}

Result<void> checkForwardOnly(const Program& program, const Training& training) {
    for (const Op& op : program.blocks[0].ops) {
        const OpSchema* schema = schemaOf(op);
        if (op.role == OpRole::Backward || op.type.ends_with("_grad") ||
            (schema != nullptr && schema->pattern == OpPattern::Optimizer))
            return fail(training.where, "the program already trains (it has {}), so 'train' cannot add to it",
                        op.shortType());
    }
    return {};
}

/// A sketch names only the results that its author wants, but a gradient may need others, such as a dropout's mask.
void nameResultsForGradients(Program& program) {
    pir_plan::editEachOp(program, 0, [&](Op& op) {
        const OpSchema* schema = schemaOf(op);
        if (schema == nullptr || schema->gradient == nullptr || op.allOutputs().empty())
            return;
        const std::string stem = program.variable(op.allOutputs().front()).name;
        for (std::size_t slot = 0; slot < schema->outputs.size(); ++slot) {
            const Port& port = schema->outputs[slot];
            if (port.descOnly || port.writes || schema->gradient->inputIndex(port.name) < 0 ||
                !outputsOf(op, port.name).empty())
                continue;
            const std::string name = stem + "@" + port.name;
            op.outputs.resize(std::max(op.outputs.size(), slot + 1));
            op.outputs[slot].variables = {program.add({.name = program.freshName(name)})};
        }
    });
}

/// Shape rules need lengths. Where a feed leaves one open, the program is tried with two, and each axis that follows
/// stays open.
Result<void> inferOpenShapes(Program& program) {
    const auto isOpen = [](const Variable& v) { return v.feed && v.shape && std::ranges::count(*v.shape, -1) > 0; };
    SS_TRY(pir_plan::inferShapes(program));
    if (std::ranges::none_of(program.variables(), isOpen))
        return {};
    std::vector<Program> trials;
    for (const std::int64_t length : {1920, 3840}) {
        Program& trial = trials.emplace_back(program);
        for (VarId id = 0; id < std::ssize(trial.variables()); ++id)
            if (isOpen(trial.variable(id)))
                std::ranges::replace(*trial.variable(id).shape, -1, length);
        if (!pir_plan::inferShapes(trial))
            return {};
    }
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        const Variable &one = trials[0].variable(id), &other = trials[1].variable(id);
        Variable& variable = program.variable(id);
        if (variable.shape || !one.shape || !other.shape || one.shape->size() != other.shape->size())
            continue;
        variable.dtype = one.dtype;
        variable.shape = one.shape;
        for (std::size_t axis = 0; axis < one.shape->size(); ++axis)
            if ((*one.shape)[axis] != (*other.shape)[axis])
                (*variable.shape)[axis] = -1;
    }
    return {};
}

Result<VarId> findLoss(const Program& program, const Training& training) {
    if (training.loss.empty()) {
        const std::vector<Op>& ops = program.blocks[0].ops;
        for (auto op = ops.rbegin(); op != ops.rend(); ++op)
            for (const VarId result : op->allOutputs())
                if (!op->allInputs().empty() && isScalar(program.variable(result)) &&
                    (pir_plan::isNaming(*op) || !program.variable(result).persistable))
                    return result;
        return fail(training.where,
                    "the program computes no scalar that could be its loss; end it with a mean or a sum");
    }
    const VarId loss = program.find(training.loss);
    if (loss == kNoVar) {
        std::vector<std::string> names;
        for (const Variable& variable : program.variables())
            names.push_back(variable.name);
        return fail(training.where, "the loss '{}' is not in the program{}", training.loss,
                    suggestion(training.loss, names));
    }
    if (const Variable& variable = program.variable(loss); !isScalar(variable))
        return fail(training.where, "the loss '{}' is {} {}, but a loss is one floating-point number", variable.name,
                    nameOf(variable.dtype), variable.shape ? formatShape(*variable.shape) : "of unknown shape");
    return loss;
}

} // namespace

Dialect dialectOf(const Program& program) {
    return program.blocks[0].ops.empty() ? Dialect::Pir : program.blocks[0].ops.front().dialect;
}

void setRole(Op& op, OpRole role, int flags) {
    constexpr int kDescInt = 0;
    op.role = role;
    op.attributes.set("op_role", std::int64_t{static_cast<int>(role) | flags},
                      op.dialect == Dialect::Desc ? kDescInt : -1);
}

VarId addLike(Program& program, VarId model, const std::string& name, int block) {
    const Variable& like = program.variable(model);
    return program.add(
        {.name = program.freshName(name), .dtype = like.dtype, .shape = like.shape, .lodLevel = like.lodLevel}, block);
}

} // namespace training

Result<TrainingPrograms> appendTraining(const Program& main, const Program* startup, const Training& settings) {
    SS_TRY(training::checkSettings(settings));
    SS_TRY(training::checkForwardOnly(main, settings));
    TrainingPrograms programs{main, startup != nullptr ? *startup : Program()};
    if (training::dialectOf(main) == Dialect::Pir) {
        training::nameResultsForGradients(programs.main);
        SS_TRY(training::inferOpenShapes(programs.main));
    }
    const VarId loss = SS_TRY(training::findLoss(programs.main, settings));
    auto gradients = SS_TRY(training::appendBackward(programs.main, loss, settings.where));
    training::appendUpdate(programs.main, programs.startup, std::move(gradients), settings);
    return programs;
}

} // namespace shardscope
