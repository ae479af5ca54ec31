// Optimizers, and the loss scaling of mixed precision.

#include "ops/blocks.h"
#include "ops/indexing.h"
#include "tensor/speed.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardscope::ops {
namespace {

/// A step of any optimizer, with the parameter in its master precision and the gradient dense.
struct Update {
    Tensor parameter;
    Tensor gradient;
    double rate = 0;
};

bool usesMaster(Call& call) {
    return call.has("master_param") && call.flag("multi_precision");
}

/// A setting as the kernel holds it. Next to 1, as beta2 is, rounding to float32 shows in 1 - beta2.
double held(Call& call, std::string_view name) {
    const double value = call.real(name);
    return call.input("param").dtype() == DType::Float64 ? value : static_cast<float>(value);
}

/// Declares the results, and gives nothing if there is nothing to compute. `state` is shaped like the parameter.
Result<std::optional<Update>> beginUpdate(Call& call, std::initializer_list<std::string_view> state) {
    const Tensor& parameter = call.input("param");
    const Value& sparse = call.value("grad");
    const Shape gradientShape = sparse.kind() == Value::Kind::SelectedRows
                                    ? withLength(sparse.tensor().shape(), 0, sparse.height())
                                    : sparse.tensor().shape();
    if (elementCount(gradientShape) != parameter.count())
        return fail("the gradient has shape {}, but its parameter has {}", formatShape(gradientShape),
                    formatShape(parameter.shape()));
    for (const std::string_view port : state)
        SS_TRY(call.expect(port, parameter.shape()));
    if (usesMaster(call))
        SS_TRY(call.expect("master_param", parameter.shape()));
    SS_TRY(call.expect("learning_rate", {1}));
    SS_TRY(call.expect("skip_update", {1}));
    const Tensor& skip = call.input("skip_update");
    const bool skipped = skip.known() && skip.at(0) != 0;
    for (const Port& port : call.definition.outputs) {
        const Tensor& before = call.input(call.definition.inputs[port.aliasOf].name);
        if (before.sized())
            call.set(port.name, skipped ? before : before.withoutElements());
    }
    if (call.has("master_param") && !usesMaster(call))
        call.set("master_param_out", call.input("master_param"));
    if (skipped || !call.computes())
        return std::nullopt;
    const Tensor gradient = densified(sparse);
    if (!gradient.known())
        return std::nullopt;
    return Update{call.input(usesMaster(call) ? "master_param" : "param"), gradient, call.input("learning_rate").at(0)};
}

/// The kernel gets the parameter, the gradient and then `state`, and updates all but the gradient.
void applyUpdate(Call& call, const Update& update, const std::vector<std::string>& state,
                 const std::function<void(const ElementBlock&)>& kernel) {
    Blockwise work{
        {update.parameter, update.gradient}, update.parameter.count(), {update.parameter.dtype(), DType::Unknown}};
    for (const std::string& port : state) {
        work.operands.push_back(call.input(port));
        work.results.push_back(call.input(port).dtype());
    }
    const std::vector<Tensor> results = runInBlocks(work, kernel).tensors;
    if (usesMaster(call))
        call.fill("master_param_out", results[0]);
    call.fill("param_out", results[0]);
    for (std::size_t i = 0; i < state.size(); ++i)
        call.fill(state[i] + "_out", results[2 + i]);
}

Result<void> sgd(Call& call) {
    // A sparse step reads its gradient, and reads and writes only those rows.
    if (const Value& gradient = call.value("grad"); gradient.kind() == Value::Kind::SelectedRows) {
        call.flops = 2 * static_cast<double>(gradient.tensor().count());
        call.bytes = 3 * gradient.tensor().bytes();
    }
    auto update = SS_TRY(beginUpdate(call, {}));
    if (!update)
        return {};
    applyUpdate(call, *update, {}, [rate = update->rate](const ElementBlock& block) {
#pragma omp simd
        for (std::int64_t i = 0; i < block.count; ++i)
            block.of[0][i] -= rate * block.of[1][i];
    });
    return {};
}

Result<void> momentum(Call& call) {
    auto update = SS_TRY(beginUpdate(call, {"velocity"}));
    if (!update)
        return {};
    const double mu = held(call, "mu");
    const double rescale = held(call, "rescale_grad");
    const double decay = call.text("regularization_method") == "l2_decay" ? held(call, "regularization_coeff") : 0;
    const bool nesterov = call.flag("use_nesterov");
    applyUpdate(call, *update, {"velocity"}, [&](const ElementBlock& block) {
        double* parameter = block.of[0];
        double* velocity = block.of[2];
        for (std::int64_t i = 0; i < block.count; ++i) {
            const double gradient = rescale * block.of[1][i] + decay * parameter[i];
            velocity[i] = mu * velocity[i] + gradient;
            parameter[i] -= update->rate * (nesterov ? gradient + mu * velocity[i] : velocity[i]);
        }
    });
    return {};
}

/// In lazy mode only the rows that a sparse gradient names move. Empty where all do.
std::vector<bool> elementsToMove(Call& call) {
    const Value& gradient = call.value("grad");
    if (gradient.kind() != Value::Kind::SelectedRows || !call.flag("lazy_mode"))
        return {};
    std::vector<bool> moves(call.input("param").count(), false);
    const std::int64_t width = std::ssize(moves) / gradient.height();
    for (const std::int64_t row : gradient.rows())
        if (row >= 0)
            std::fill_n(moves.begin() + row * width, width, true);
    return moves;
}

/// Adam (Kingma and Ba, 2015), and AdamW (Loshchilov and Hutter, 2019), which first shrinks the parameter.
Result<void> adam(Call& call) {
    const bool amsgrad = call.flag("amsgrad") && call.has("moment2_max");
    SS_TRY(call.expect("beta1_pow", {1}));
    SS_TRY(call.expect("beta2_pow", {1}));
    auto update = SS_TRY(beginUpdate(call, {"moment1", "moment2", amsgrad ? "moment2_max" : "moment2"}));
    if (!amsgrad && call.has("moment2_max"))
        call.set("moment2_max_out", call.input("moment2_max"));
    if (!update)
        return {};
    const double beta1 = held(call, "beta1");
    const double beta2 = held(call, "beta2");
    const double epsilon = held(call, "epsilon");
    const double power1 = call.input("beta1_pow").at(0);
    const double power2 = call.input("beta2_pow").at(0);
    const bool decoupled = call.definition.name == "adamw";
    const double rate = update->rate * (decoupled ? held(call, "lr_ratio") : 1);
    const double shrink = decoupled && call.flag("with_decay") ? 1 - rate * held(call, "coeff") : 1;
    const double root = std::sqrt(1 - power2);
    const double step = rate * root / (1 - power1);
    const std::vector<bool> moves = elementsToMove(call);
    std::vector<std::string> state{"moment1", "moment2"};
    if (amsgrad)
        state.emplace_back("moment2_max");
    applyUpdate(call, *update, state, [&](const ElementBlock& block) {
        double* parameter = block.of[0];
        const double* gradient = block.of[1];
        double* first = block.of[2];
        double* second = block.of[3];
        double* largest = block.of[4];
        const auto move = [=](std::int64_t i, bool keepsLargest) {
            const double m = first[i] = beta1 * first[i] + (1 - beta1) * gradient[i];
            double v = second[i] = beta2 * second[i] + (1 - beta2) * gradient[i] * gradient[i];
            if (keepsLargest)
                v = largest[i] = std::max(largest[i], v);
            parameter[i] = shrink * parameter[i] - step * m / (std::sqrt(v) + epsilon * root);
        };
        if (moves.empty() && !amsgrad)
            return vectorized([move, count = block.count] {
#pragma omp simd
                for (std::int64_t i = 0; i < count; ++i)
                    move(i, false);
            });
        for (std::int64_t i = 0; i < block.count; ++i)
            if (moves.empty() || moves[block.first + i])
                move(i, amsgrad);
    });
    const bool shared = call.flag("use_global_beta_pow");
    call.fill("beta1_pow_out", Reals{shared ? power1 : power1 * beta1});
    call.fill("beta2_pow_out", Reals{shared ? power2 : power2 * beta2});
    return {};
}

Result<void> adagrad(Call& call) {
    auto update = SS_TRY(beginUpdate(call, {"moment"}));
    if (!update)
        return {};
    const double epsilon = held(call, "epsilon");
    applyUpdate(call, *update, {"moment"}, [&](const ElementBlock& block) {
        const double* gradient = block.of[1];
        double* moment = block.of[2];
        for (std::int64_t i = 0; i < block.count; ++i) {
            moment[i] += gradient[i] * gradient[i];
            block.of[0][i] -= update->rate * gradient[i] / (std::sqrt(moment[i]) + epsilon);
        }
    });
    return {};
}

std::vector<Value> shapesOf(std::span<const Value> values) {
    std::vector<Value> shapes;
    for (const Value& value : values)
        shapes.emplace_back(value.tensor().withoutElements());
    return shapes;
}

Result<void> checkFiniteAndUnscale(Call& call) {
    SS_TRY(call.expect("scale", {1}));
    call.setList("out", shapesOf(call.values("x")));
    call.declare("found_infinite", DType::Bool, {1});
    if (!call.computes())
        return {};
    const double inverse = 1 / call.input("scale").at(0);
    bool found = false;
    std::vector<Value> out;
    for (const Tensor& x : call.inputs("x")) {
        Reals elements = x.toDoubles();
        for (double& element : elements) {
            found |= !std::isfinite(element);
            element *= inverse;
        }
        out.emplace_back(Tensor::of(x.dtype(), x.shape(), std::move(elements)));
    }
    call.setList("out", std::move(out));
    call.fill("found_infinite", Integers{found});
    return {};
}

/// Zeroes the gradients of a step that overflowed, and moves the scale after enough good or bad steps in a row.
Result<void> updateLossScaling(Call& call) {
    for (const std::string_view port : {"found_infinite", "prev_loss_scaling", "in_good_steps", "in_bad_steps"})
        SS_TRY(call.expect(port, {1}));
    call.setList("out", shapesOf(call.values("x")));
    call.declareLike("loss_scaling", call.input("prev_loss_scaling"));
    call.declareLike("out_good_steps", call.input("in_good_steps"));
    call.declareLike("out_bad_steps", call.input("in_bad_steps"));
    if (!call.computes())
        return {};
    const bool overflowed = call.input("found_infinite").at(0) != 0;
    std::vector<Value> out;
    for (const Tensor& x : call.inputs("x"))
        out.emplace_back(overflowed ? Tensor::filled(x.dtype(), x.shape(), 0) : x);
    call.setList("out", std::move(out));
    double scale = call.input("prev_loss_scaling").at(0);
    double good = call.input("in_good_steps").at(0);
    double bad = call.input("in_bad_steps").at(0);
    if (!call.flag("stop_update")) {
        good = overflowed ? 0 : good + 1;
        bad = overflowed ? bad + 1 : 0;
        if (overflowed && bad == call.real("decr_every_n_nan_or_inf")) {
            scale = std::max(scale * call.real("decr_ratio"), 1.0);
            bad = 0;
        } else if (!overflowed && good == call.real("incr_every_n_steps")) {
            const double raised = scale * call.real("incr_ratio");
            scale = raised <= std::numeric_limits<float>::max() ? raised : scale;
            good = 0;
        }
    }
    call.fill("loss_scaling", Reals{scale});
    call.fill("out_good_steps", Reals{good});
    call.fill("out_bad_steps", Reals{bad});
    return {};
}

} // namespace

void addOptimizers(Registry& registry) {
    constexpr OpPattern kOptimizer = OpPattern::Optimizer;
    registry.add({.name = "sgd_",
                  .inputs = "param learning_rate grad master_param?",
                  .outputs = "param_out>param master_param_out?>master_param",
                  .attributes = "multi_precision=false",
                  .rule = sgd,
                  .pattern = kOptimizer,
                  .flops = 2});
    registry.add({.name = "momentum_",
                  .inputs = "param grad velocity learning_rate master_param?",
                  .outputs = "param_out>param velocity_out>velocity master_param_out?>master_param",
                  .attributes = "mu=0.9 use_nesterov=false regularization_method= regularization_coeff=0.0 "
                                "multi_precision=false rescale_grad=1.0",
                  .rule = momentum,
                  .pattern = kOptimizer,
                  .flops = 6});
    constexpr std::string_view kAdamInputs =
        "param grad learning_rate moment1 moment2 moment2_max? beta1_pow beta2_pow master_param? "
        "skip_update? beta1$:Beta1Tensor beta2$:Beta2Tensor epsilon$:EpsilonTensor";
    constexpr std::string_view kAdamOutputs =
        "param_out>param moment1_out>moment1 moment2_out>moment2 moment2_max_out?>moment2_max "
        "beta1_pow_out>beta1_pow beta2_pow_out>beta2_pow master_param_out?>master_param";
    const std::string adamSettings = "beta1=0.9 beta2=0.999 epsilon=1e-8 lazy_mode=false multi_precision=false "
                                     "use_global_beta_pow=false amsgrad=false";
    const std::string adamwSettings = adamSettings + " lr_ratio=1.0 coeff=0.01 with_decay=false";
    registry.add({.name = "adam_",
                  .inputs = kAdamInputs,
                  .outputs = kAdamOutputs,
                  .attributes = adamSettings,
                  .rule = adam,
                  .pattern = kOptimizer,
                  .flops = 12});
    registry.add({.name = "adamw_",
                  .inputs = kAdamInputs,
                  .outputs = kAdamOutputs,
                  .attributes = adamwSettings,
                  .rule = adam,
                  .pattern = kOptimizer,
                  .flops = 14});
    registry.add({.name = "adagrad_",
                  .inputs = "param grad moment learning_rate master_param?",
                  .outputs = "param_out>param moment_out>moment master_param_out?>master_param",
                  .attributes = "epsilon=1e-6 multi_precision=false",
                  .rule = adagrad,
                  .pattern = kOptimizer,
                  .flops = 6});

    registry.add({.name = "check_finite_and_unscale_",
                  .inputs = "x* scale",
                  .outputs = "out*>x found_infinite",
                  .rule = checkFiniteAndUnscale});
    registry.add(
        {.name = "update_loss_scaling_",
         .inputs = "x* found_infinite prev_loss_scaling in_good_steps in_bad_steps stop_update$",
         .outputs = "out*>x loss_scaling>prev_loss_scaling out_good_steps>in_good_steps out_bad_steps>in_bad_steps",
         .attributes =
             "incr_every_n_steps=1000 decr_every_n_nan_or_inf=2 incr_ratio=2.0 decr_ratio=0.5 stop_update=false",
         .rule = updateLossScaling});
}

} // namespace shardscope::ops
