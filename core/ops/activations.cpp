// Functions of one element, with their gradients.

#include "ops/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace shardscope::ops {
namespace {

/// The op's attributes, in the order of its entry.
using Settings = std::array<double, 3>;
using Loop = void (*)(double* elements, std::int64_t count, const Settings& settings);

/// The loop holds the function inline, so that only the loop is called through a pointer.
template <typename Function>
Loop loopOf(Function) {
    return [](double* elements, std::int64_t count, const Settings& settings) {
        for (double *x = elements, *end = x + count; x != end; ++x) {
            if constexpr (std::is_invocable_v<Function, double>)
                *x = Function()(*x);
            else
                *x = Function()(*x, settings);
        }
    };
}

Settings settingsOf(Call& call) {
    Settings settings{};
    for (std::size_t i = 0; i < call.definition.attributes.size(); ++i)
        settings.at(i) = call.real(call.definition.attributes[i].name);
    return settings;
}

struct Activation {
    std::string_view name;
    std::string_view desc;
    std::string_view inputs = "x";
    std::string_view attributes;
    Loop value = nullptr;
    /// The gradient's operands. The derivative is a function of the first of them.
    std::string_view gradientInputs = "x out_grad";
    Loop derivative = nullptr;
    double flops = 1;
    bool givesBool = false;
};

Result<void> activate(Call& call, Loop loop, bool givesBool) {
    const Tensor& x = call.input("x");
    const Settings settings = settingsOf(call);
    call.declare("out", givesBool ? DType::Bool : x.dtype(), x.shape());
    if (call.computes())
        fillInBlocks(call, "out", {x}, [&](const ElementBlock& block) { loop(block.of[0], block.count, settings); });
    return {};
}

Result<void> activationGradient(Call& call, Loop derivative) {
    const Tensor& source = call.input(call.definition.inputs[0].name);
    SS_TRY(call.expect("out_grad", source.shape()));
    const Settings settings = settingsOf(call);
    call.declareLike("x_grad", source);
    if (call.computes()) {
        fillInBlocks(call, "x_grad", {source, call.input("out_grad")}, [&](const ElementBlock& block) {
            derivative(block.of[0], block.count, settings);
#pragma omp simd
            for (std::int64_t i = 0; i < block.count; ++i)
                block.of[0][i] *= block.of[1][i];
        });
    }
    return {};
}

void add(Registry& registry, const Activation& activation) {
    Entry entry{.name = activation.name,
                .desc = activation.desc,
                .inputs = activation.inputs,
                .attributes = activation.attributes,
                .rule = [activation](Call& call) { return activate(call, activation.value, activation.givesBool); },
                .pattern = OpPattern::Elementwise,
                .flops = activation.flops};
    if (const Loop derivative = activation.derivative)
        entry.gradient = {activation.gradientInputs, "x_grad",
                          [derivative](Call& call) { return activationGradient(call, derivative); }};
    registry.add(entry);
}

double sigmoid(double x) {
    return 1 / (1 + std::exp(-x));
}

double softplus(double x) {
    return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

/// Unlike std::clamp, it takes bounds in any order.
double clamped(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

// GELU and its tanh form (Hendrycks and Gimpel, 2016).
constexpr double kGeluCubic = 0.044715;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// What GELU multiplies x by: Φ(x), or (1 + tanh u) / 2, which is the sigmoid of 2u.
Reals geluGates(const double* x, std::int64_t count, bool approximate) {
    Reals gates(x, x + count);
    if (!approximate) {
        normalIntegrals(gates.data(), count);
        return gates;
    }
    for (double& gate : gates)
        gate = -2 * kRootTwoOverPi * (gate + kGeluCubic * gate * gate * gate);
    exponentials(gates.data(), count);
    for (double& gate : gates)
        gate = 1 / (1 + gate);
    return gates;
}

void gelu(double* x, std::int64_t count, const Settings& settings) {
    const Reals gates = geluGates(x, count, settings[0] != 0);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
        x[i] *= gates[i];
}

void geluDerivative(double* x, std::int64_t count, const Settings& settings) {
    const Reals gates = geluGates(x, count, settings[0] != 0);
    if (settings[0] != 0) {
        for (std::int64_t i = 0; i < count; ++i)
            x[i] = gates[i] * (1 + 2 * x[i] * (1 - gates[i]) * kRootTwoOverPi * (1 + 3 * kGeluCubic * x[i] * x[i]));
        return;
    }
    Reals densities(count);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
        densities[i] = -0.5 * x[i] * x[i];
    exponentials(densities.data(), count);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
        x[i] = gates[i] + x[i] * (kRootTwoOverPi / 2) * densities[i];
}

constexpr std::string_view kFromOut = "out out_grad";

void addNeuralActivations(Registry& registry) {
    using S = const Settings&;
    const Loop silu = loopOf([](double x) { return x * sigmoid(x); });
    const Loop siluDerivative = loopOf([](double x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); });
    add(registry, {.name = "relu",
                   .value = loopOf([](double x) { return x < 0 ? 0 : x; }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return y > 0; })});
    add(registry, {.name = "relu6",
                   .value = loopOf([](double x) { return clamped(x, 0, 6); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return y > 0 && y < 6; })});
    add(registry, {.name = "leaky_relu",
                   .attributes = "negative_slope:alpha=0.01",
                   .value = loopOf([](double x, S s) { return x < 0 ? s[0] * x : x; }),
                   .derivative = loopOf([](double x, S s) { return x > 0 ? 1 : s[0]; })});
    add(registry, {.name = "elu",
                   .attributes = "alpha=1.0",
                   .value = loopOf([](double x, S s) { return x > 0 ? x : s[0] * std::expm1(x); }),
                   .gradientInputs = "x out? out_grad",
                   .derivative = loopOf([](double x, S s) { return x > 0 ? 1 : s[0] * std::exp(x); }),
                   .flops = 4});
    add(registry, {.name = "selu",
                   .attributes = "scale=1.0507009873554805 alpha=1.6732632423543772",
                   .value = loopOf([](double x, S s) { return s[0] * (x > 0 ? x : s[1] * std::expm1(x)); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y, S s) { return y > 0 ? s[0] : y + s[0] * s[1]; }),
                   .flops = 4});
    add(registry,
        {.name = "gelu", .attributes = "approximate=false", .value = gelu, .derivative = geluDerivative, .flops = 8});
    add(registry, {.name = "sigmoid",
                   .value = loopOf([](double x) { return sigmoid(x); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return y * (1 - y); }),
                   .flops = 4});
    add(registry, {.name = "logsigmoid",
                   .value = loopOf([](double x) { return -softplus(-x); }),
                   .derivative = loopOf([](double x) { return sigmoid(-x); }),
                   .flops = 4});
    add(registry, {.name = "tanh",
                   .value = loopOf([](double x) { return std::tanh(x); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return 1 - y * y; }),
                   .flops = 4});
    add(registry,
        {.name = "silu", .value = silu, .gradientInputs = "x out? out_grad", .derivative = siluDerivative, .flops = 5});
    add(registry, {.name = "swish", .value = silu, .derivative = siluDerivative, .flops = 5});
    add(registry, {.name = "mish",
                   .value = loopOf([](double x) { return x * std::tanh(softplus(x)); }),
                   .derivative = loopOf([](double x) {
                       const double t = std::tanh(softplus(x));
                       return t + x * (1 - t * t) * sigmoid(x);
                   }),
                   .flops = 8});
    add(registry, {.name = "softplus",
                   .attributes = "beta=1.0 threshold=20.0",
                   .value = loopOf([](double x, S s) { return s[0] * x > s[1] ? x : softplus(s[0] * x) / s[0]; }),
                   .derivative = loopOf([](double x, S s) { return s[0] * x > s[1] ? 1 : sigmoid(s[0] * x); }),
                   .flops = 4});
    add(registry, {.name = "softsign",
                   .value = loopOf([](double x) { return x / (1 + std::abs(x)); }),
                   .derivative = loopOf([](double x) { return 1 / ((1 + std::abs(x)) * (1 + std::abs(x))); })});
    add(registry, {.name = "hardsigmoid",
                   .desc = "hard_sigmoid",
                   .attributes = "slope=0.2 offset=0.5",
                   .value = loopOf([](double x, S s) { return clamped(s[0] * x + s[1], 0, 1); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y, S s) { return y > 0 && y < 1 ? s[0] : 0; })});
    add(registry, {.name = "hardswish",
                   .desc = "hard_swish",
                   .attributes = "threshold=6.0 scale=6.0 offset=3.0",
                   .value = loopOf([](double x, S s) { return x * clamped(x + s[2], 0, s[0]) / s[1]; }),
                   .derivative = loopOf([](double x, S s) {
                       return x + s[2] <= 0 ? 0 : x + s[2] >= s[0] ? s[0] / s[1] : (2 * x + s[2]) / s[1];
                   })});
    add(registry, {.name = "hardtanh",
                   .desc = "brelu",
                   .attributes = "t_min=0.0 t_max=24.0",
                   .value = loopOf([](double x, S s) { return clamped(x, s[0], s[1]); }),
                   .derivative = loopOf([](double x, S s) { return x > s[0] && x < s[1]; })});
    add(registry, {.name = "clip",
                   .inputs = "x min$ max$",
                   .attributes = "min=-3.4028234e38 max=3.4028234e38",
                   .value = loopOf([](double x, S s) { return clamped(x, s[0], s[1]); }),
                   .gradientInputs = "x out_grad min max",
                   .derivative = loopOf([](double x, S s) { return x > s[0] && x < s[1]; })});
}

void addMathematics(Registry& registry) {
    using S = const Settings&;
    const Loop flat = loopOf([](double) { return 0; });
    const Loop sign = loopOf([](double x) { return (x > 0) - (x < 0); });
    add(registry, {.name = "abs", .value = loopOf([](double x) { return std::abs(x); }), .derivative = sign});
    add(registry, {.name = "square",
                   .value = loopOf([](double x) { return x * x; }),
                   .derivative = loopOf([](double x) { return 2 * x; })});
    add(registry, {.name = "sqrt",
                   .value = loopOf([](double x) { return std::sqrt(x); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return 0.5 / y; })});
    add(registry, {.name = "rsqrt",
                   .value = loopOf([](double x) { return 1 / std::sqrt(x); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return -0.5 * y * y * y; })});
    add(registry, {.name = "reciprocal",
                   .value = loopOf([](double x) { return 1 / x; }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return -y * y; })});
    add(registry, {.name = "pow",
                   .inputs = "x y$^:FactorTensor",
                   .attributes = "y:factor=1.0",
                   .value = loopOf([](double x, S s) { return std::pow(x, s[0]); }),
                   .gradientInputs = "x out_grad y",
                   .derivative = loopOf([](double x, S s) { return s[0] == 0 ? 0 : s[0] * std::pow(x, s[0] - 1); }),
                   .flops = 4});
    add(registry, {.name = "exp",
                   .value = loopOf([](double x) { return std::exp(x); }),
                   .gradientInputs = kFromOut,
                   .derivative = loopOf([](double y) { return y; }),
                   .flops = 4});
    add(registry, {.name = "log",
                   .value = loopOf([](double x) { return std::log(x); }),
                   .derivative = loopOf([](double x) { return 1 / x; }),
                   .flops = 4});
    add(registry, {.name = "log1p",
                   .value = loopOf([](double x) { return std::log1p(x); }),
                   .derivative = loopOf([](double x) { return 1 / (1 + x); }),
                   .flops = 4});
    add(registry, {.name = "sin",
                   .value = loopOf([](double x) { return std::sin(x); }),
                   .derivative = loopOf([](double x) { return std::cos(x); }),
                   .flops = 4});
    add(registry, {.name = "cos",
                   .value = loopOf([](double x) { return std::cos(x); }),
                   .derivative = loopOf([](double x) { return -std::sin(x); }),
                   .flops = 4});
    add(registry, {.name = "erf",
                   .value = loopOf([](double x) { return std::erf(x); }),
                   .derivative = loopOf([](double x) { return 2 * std::numbers::inv_sqrtpi * std::exp(-x * x); }),
                   .flops = 4});
    add(registry, {.name = "floor",
                   .value = loopOf([](double x) { return std::floor(x); }),
                   .gradientInputs = "out_grad",
                   .derivative = flat});
    add(registry, {.name = "ceil",
                   .value = loopOf([](double x) { return std::ceil(x); }),
                   .gradientInputs = "out_grad",
                   .derivative = flat});
    add(registry, {.name = "round",
                   .value = loopOf([](double x) { return std::round(x); }),
                   .gradientInputs = "out_grad",
                   .derivative = flat});
    add(registry, {.name = "sign", .value = sign});
    add(registry, {.name = "logical_not", .value = loopOf([](double x) { return x == 0; }), .givesBool = true});
    add(registry, {.name = "isnan",
                   .desc = "isnan_v2",
                   .value = loopOf([](double x) { return std::isnan(x); }),
                   .givesBool = true});
    add(registry, {.name = "isinf",
                   .desc = "isinf_v2",
                   .value = loopOf([](double x) { return std::isinf(x); }),
                   .givesBool = true});
    add(registry, {.name = "isfinite",
                   .desc = "isfinite_v2",
                   .value = loopOf([](double x) { return std::isfinite(x); }),
                   .givesBool = true});
}

/// silu(x) * y. Without `y`, the two are the halves of `x`'s last axis.
Result<void> swiglu(Call& call) {
    const Tensor& x = call.input("x");
    const bool halves = !call.has("y");
    const bool gradient = call.definition.forward != nullptr;
    Shape shape = x.shape();
    if (halves && (shape.empty() || shape.back() % 2 != 0))
        return fail("the last axis of {} cannot be halved", formatShape(shape));
    if (halves)
        shape.back() /= 2;
    SS_TRY(call.expect("y", shape));
    SS_TRY(call.expect("out_grad", shape));
    call.declare("out", x.dtype(), shape);
    if (!call.computes())
        return {};
    const std::int64_t count = elementCount(shape);
    const std::int64_t width = halves ? shape.back() : count;
    Reals first = x.toDoubles();
    Reals second = halves ? Reals() : call.elements("y");
    Reals out = gradient ? call.elements("out_grad") : Reals(count);
    for (std::int64_t start = 0; start < count; start += width) {
        double* gate = first.data() + (halves ? 2 * start : start);
        double* linear = halves ? gate + width : second.data();
        for (std::int64_t i = 0; i < width; ++i) {
            const double s = sigmoid(gate[i]);
            const double silu = gate[i] * s;
            if (gradient) {
                gate[i] = out[start + i] * linear[i] * (s + silu * (1 - s));
                linear[i] = out[start + i] * silu;
            } else {
                out[start + i] = silu * linear[i];
            }
        }
    }
    call.fill("out", std::move(out));
    call.fill("x_grad", std::move(first));
    call.fill("y_grad", std::move(second));
    return {};
}

} // namespace

void addActivations(Registry& registry) {
    addNeuralActivations(registry);
    addMathematics(registry);
    registry.add({.name = "swiglu",
                  .inputs = "x:x|X y?:y|Y",
                  .outputs = "out:out|Out",
                  .rule = swiglu,
                  .gradient = {"x y out_grad", "x_grad y_grad", swiglu},
                  .pattern = OpPattern::Elementwise,
                  .flops = 6});
}

} // namespace shardscope::ops
