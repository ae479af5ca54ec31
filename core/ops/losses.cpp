// Losses and the AUC metric.

#include "ops/blocks.h"
#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardscope::ops {
namespace {

/// Classes along one axis, and a label for each line of them or, if soft, a weight for each class.
struct Classes {
    AroundAxis parts;
    Shape loss;
    bool soft = false;
    /// Known hard labels, with -1 for those to ignore.
    Integers labels;
};

Result<Classes> classesOf(Call& call, const Shape& shape, std::int64_t axisAsked) {
    const int axis = SS_TRY(axisOf(axisAsked, shape));
    Classes classes{AroundAxis(shape, axis), withLength(shape, axis, 1), call.flag("soft_label"), {}};
    SS_TRY(call.expect("label", classes.soft ? shape : classes.loss));
    SS_TRY(call.expect("loss_grad", classes.loss));
    if (classes.soft || !call.input("label").known())
        return classes;
    const std::int64_t ignored = call.integer("ignore_index");
    classes.labels = call.input("label").toIntegers();
    for (std::int64_t& label : classes.labels) {
        if (label == ignored)
            label = -1;
        else if (label < 0 || label >= classes.parts.length)
            return fail("the label {} is outside the {} classes", label, classes.parts.length);
    }
    return classes;
}

/// Calls `function(element, line, weight)` for each class that the labels give weight to.
template <typename Function>
void forEachLabelled(const Call& call, const Classes& classes, Function function) {
    const Reals weights = classes.soft ? call.elements("label") : Reals();
    const std::int64_t step = classes.parts.inner;
    forEachLine(classes.parts, [&](std::int64_t first, std::int64_t line) {
        if (classes.soft)
            for (std::int64_t i = first; i < first + classes.parts.length * step; i += step)
                function(i, line, weights[i]);
        else if (classes.labels[line] >= 0)
            function(first + classes.labels[line] * step, line, 1.0);
    });
}

/// `cross_entropy` is this op without the softmax, on the last axis.
bool appliesSoftmax(Call& call) {
    return attributeNamed(call.definition, "use_softmax") != nullptr && call.flag("use_softmax");
}

std::int64_t classAxis(Call& call) {
    return attributeNamed(call.definition, "axis") != nullptr ? call.integer("axis") : -1;
}

/// Hard labels along the last axis, as language models have them, go by blocks.
void hardCrossEntropy(Call& call, const Classes& classes) {
    const Tensor& x = call.input("input");
    const std::int64_t length = classes.parts.length;
    Reals loss(classes.labels.size(), 0.0);
    const BlockResults results = runInBlocks({{x}, x.count(), {x.dtype()}, length}, [&](const ElementBlock& block) {
        for (std::int64_t start = 0; start < block.count; start += length) {
            const std::int64_t line = (block.first + start) / length;
            const std::int64_t label = classes.labels[line];
            const double logit = block.of[0][start + std::max<std::int64_t>(label, 0)];
            const double logTotal = softmaxOfLine(block.of[0] + start, length);
            loss[line] = label < 0 ? 0 : std::min(logTotal - logit, 1e20);
        }
    });
    call.fill("softmax", results.tensors[0]);
    call.fill("loss", std::move(loss));
}

void hardCrossEntropyGradient(Call& call, const Classes& classes, const Tensor& probabilities) {
    const std::int64_t length = classes.parts.length;
    const Reals incoming = call.elements("loss_grad");
    const auto kernel = [&](const ElementBlock& block) {
        for (std::int64_t start = 0; start < block.count; start += length) {
            const std::int64_t line = (block.first + start) / length;
            const double factor = incoming[line];
            double* out = block.of[0] + start;
            if (classes.labels[line] < 0) {
                std::fill_n(out, length, 0.0);
                continue;
            }
#pragma omp simd
            for (std::int64_t i = 0; i < length; ++i)
                out[i] *= factor;
            out[classes.labels[line]] -= factor;
        }
    };
    fillInBlocks(call, "input_grad", {probabilities}, kernel, length);
}

Result<void> crossEntropy(Call& call) {
    const Tensor& x = call.input("input");
    const Classes classes = SS_TRY(classesOf(call, x.shape(), classAxis(call)));
    call.declareLike("softmax", x);
    call.declare("loss", x.dtype(), classes.loss);
    call.declare("match_x", x.dtype(), classes.loss);
    Shape marker = x.shape();
    marker.push_back(0);
    call.declare("input_shape", x.dtype(), marker);
    if (!call.computes())
        return {};
    const bool fromLogits = appliesSoftmax(call);
    if (fromLogits && !classes.soft && classes.parts.inner == 1) {
        hardCrossEntropy(call, classes);
        return {};
    }
    Reals elements = fromLogits ? logSoftmax(x.toDoubles(), classes.parts) : x.toDoubles();
    Reals loss(elementCount(classes.loss), 0.0);
    Reals matched(loss.size(), 0.0);
    forEachLabelled(call, classes, [&](std::int64_t i, std::int64_t line, double weight) {
        // Paddle stands 1e20 in for an infinite logarithm.
        loss[line] -= weight * std::max(fromLogits ? elements[i] : std::log(elements[i]), -1e20);
        matched[line] = elements[i];
    });
    if (fromLogits)
        for (double& element : elements)
            element = std::exp(element);
    call.fill("softmax", std::move(elements));
    call.fill("loss", std::move(loss));
    call.fill("match_x", std::move(matched));
    return {};
}

Result<void> crossEntropyGradient(Call& call) {
    const Tensor& probabilities = call.input(call.has("softmax") ? "softmax" : "input");
    const Classes classes = SS_TRY(classesOf(call, probabilities.shape(), classAxis(call)));
    call.declareLike("input_grad", probabilities);
    if (!call.computes())
        return {};
    const bool fromLogits = appliesSoftmax(call);
    if (fromLogits && !classes.soft && classes.parts.inner == 1) {
        hardCrossEntropyGradient(call, classes, probabilities);
        return {};
    }
    const Reals p = probabilities.toDoubles();
    const Reals incoming = call.elements("loss_grad");
    Reals out(p.size(), 0.0);
    // Paddle takes soft labels to sum to 1.
    if (fromLogits)
        forEachLine(classes.parts, [&](std::int64_t first, std::int64_t line) {
            if (classes.soft || classes.labels[line] >= 0)
                for (std::int64_t i = first; i < first + classes.parts.length * classes.parts.inner;
                     i += classes.parts.inner)
                    out[i] = incoming[line] * p[i];
        });
    forEachLabelled(call, classes, [&](std::int64_t i, std::int64_t line, double weight) {
        out[i] -= incoming[line] * (fromLogits ? weight : weight / p[i]);
    });
    call.fill("input_grad", std::move(out));
    return {};
}

/// `cross_entropy2` keeps only the labelled probabilities, and its operand's shape followed by a 0.
Result<void> matchedEntropyGradient(Call& call) {
    Shape shape = call.input("input_shape").shape();
    if (!shape.empty())
        shape.pop_back();
    const Classes classes = SS_TRY(classesOf(call, shape, -1));
    SS_TRY(call.expect("match_x", classes.loss));
    call.declare("input_grad", call.input("match_x").dtype(), shape);
    if (!call.computes())
        return {};
    const Reals matched = call.elements("match_x");
    const Reals incoming = call.elements("loss_grad");
    Reals out(elementCount(shape), 0.0);
    forEachLabelled(call, classes,
                    [&](std::int64_t i, std::int64_t line, double) { out[i] = -incoming[line] / matched[line]; });
    call.fill("input_grad", std::move(out));
    return {};
}

/// Runs a loss of each element and its label, or the gradient of that loss.
template <typename Loss, typename Slope>
Result<void> pointwiseLoss(Call& call, Loss loss, Slope slope) {
    const Tensor& x = call.input(call.definition.inputs[0].name);
    SS_TRY(call.expect("label", x.shape()));
    SS_TRY(call.expect("out_grad", x.shape()));
    call.declareLike("out", x);
    if (!call.computes())
        return {};
    const bool gradient = call.definition.forward != nullptr;
    const Reals labels = call.elements("label");
    const Reals incoming = gradient ? call.elements("out_grad") : Reals();
    Reals out = x.toDoubles();
    for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = gradient ? incoming[i] * slope(out[i], labels[i]) : loss(out[i], labels[i]);
    call.fill(call.definition.outputs[0].name, std::move(out));
    return {};
}

Result<void> logLoss(Call& call) {
    const double e = call.real("epsilon");
    return pointwiseLoss(
        call, [e](double p, double y) { return -y * std::log(p + e) - (1 - y) * std::log(1 - p + e); },
        [e](double p, double y) { return -y / (p + e) + (1 - y) / (1 - p + e); });
}

/// The limits are Paddle's.
Result<void> binaryEntropy(Call& call) {
    return pointwiseLoss(
        call,
        [](double p, double y) {
            return -y * std::max(std::log(p), -100.0) - (1 - y) * std::max(std::log(1 - p), -100.0);
        },
        [](double p, double y) { return (p - y) / std::max(p * (1 - p), 1e-12); });
}

Result<void> sigmoidEntropy(Call& call) {
    const double ignored = call.real("ignore_index");
    double share = 1;
    if (call.flag("normalize") && call.input("label").known()) {
        const Reals labels = call.elements("label");
        share = 1 / std::max(static_cast<double>(std::ssize(labels) - std::ranges::count(labels, ignored)), 1e-5);
    }
    // The form with weights for the positives has no kernel here.
    if (call.has("pos_weight")) {
        call.declareLike("out", call.input("x"));
        return {};
    }
    return pointwiseLoss(
        call,
        [=](double x, double y) {
            return y == ignored ? 0 : share * (std::max(x, 0.0) - x * y + std::log1p(std::exp(-std::abs(x))));
        },
        [=](double x, double y) { return y == ignored ? 0 : share * (1 / (1 + std::exp(-x)) - y); });
}

/// The area under the ROC curve of two histograms, by trapezoids from the highest score down.
double areaUnderCurve(const std::int64_t* positives, const std::int64_t* negatives, std::int64_t buckets) {
    double area = 0;
    double positive = 0;
    double negative = 0;
    for (std::int64_t bucket = buckets; bucket-- > 0;) {
        area += static_cast<double>(negatives[bucket]) * (positive + static_cast<double>(positives[bucket]) / 2);
        positive += static_cast<double>(positives[bucket]);
        negative += static_cast<double>(negatives[bucket]);
    }
    return positive > 0 && negative > 0 ? area / positive / negative : 0;
}

/// With `slide_steps`, the state is a ring of that many histograms, their sum, and a count of steps.
Result<void> auc(Call& call) {
    const Tensor& x = call.input("x");
    const std::int64_t rows = call.input("label").count();
    const std::int64_t buckets = call.integer("num_thresholds") + 1;
    const std::int64_t window = call.integer("slide_steps");
    call.declare("auc", DType::Float64, {});
    call.declareLike("stat_pos_out", call.input("stat_pos"));
    call.declareLike("stat_neg_out", call.input("stat_neg"));
    const std::int64_t needed = window > 0 ? timesLength(window + 1, buckets) + 1 : buckets;
    // Old releases lay the state out otherwise.
    const bool fits = buckets > 1 && window >= 0 && needed > 1 && call.input("stat_pos").count() == needed &&
                      call.input("stat_neg").count() == needed;
    if (!fits || rows == 0 || x.count() == 0 || x.count() % rows != 0 || !call.computes())
        return {};
    Integers states[] = {call.input("stat_neg").toIntegers(), call.input("stat_pos").toIntegers()};
    const std::int64_t current = window > 0 ? std::max<std::int64_t>(states[1].back(), 0) % window * buckets : 0;
    const std::int64_t sum = window * buckets;
    for (Integers& state : states) {
        for (std::int64_t i = 0; window > 0 && i < buckets; ++i)
            state[sum + i] -= std::exchange(state[current + i], 0);
        state.back() += window > 0 ? 1 : 0;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
        const double score = x.at((row + 1) * (x.count() / rows) - 1);
        if (!(score >= 0 && score <= 1))
            return fail("the prediction {} is not between 0 and 1", score);
        const double label = call.input("label").at(row);
        if (label < 0)
            continue;
        const auto bucket = static_cast<std::int64_t>(static_cast<float>(score) * static_cast<float>(buckets - 1));
        Integers& state = states[label > 0 ? 1 : 0];
        ++state[sum + std::min(bucket, buckets - 1)];
        state[current + std::min(bucket, buckets - 1)] += window > 0 ? 1 : 0;
    }
    call.fill("auc", Reals{areaUnderCurve(states[1].data() + sum, states[0].data() + sum, buckets)});
    call.fill("stat_neg_out", std::move(states[0]));
    call.fill("stat_pos_out", std::move(states[1]));
    return {};
}

} // namespace

void addLosses(Registry& registry) {
    registry.add({.name = "cross_entropy_with_softmax",
                  .desc = "softmax_with_cross_entropy",
                  .inputs = "input:Logits label",
                  .outputs = "softmax loss",
                  .attributes = "soft_label=false use_softmax=true numeric_stable_mode=true ignore_index=-100 axis=-1",
                  .rule = crossEntropy,
                  .gradient = {"label softmax loss_grad", "input_grad", crossEntropyGradient},
                  .flops = 5});
    registry.add({.name = "cross_entropy",
                  .inputs = "input:X label",
                  .outputs = "loss:Y",
                  .attributes = "soft_label=false ignore_index=-100",
                  .rule = crossEntropy,
                  .gradient = {"input label loss_grad", "input_grad", crossEntropyGradient}});
    registry.add({.name = "cross_entropy2",
                  .inputs = "input:X label",
                  .outputs = "loss:Y input_shape:XShape match_x",
                  .attributes = "soft_label=false ignore_index=-100",
                  .rule = crossEntropy});
    registry.add({.name = "cross_entropy_grad2",
                  .inputs = "input_shape~:XShape label match_x loss_grad:Y@GRAD",
                  .outputs = "input_grad:X@GRAD",
                  .attributes = "soft_label=false ignore_index=-100",
                  .rule = matchedEntropyGradient});
    registry.add({.name = "log_loss",
                  .inputs = "input:Predicted label:Labels",
                  .outputs = "out:Loss",
                  .attributes = "epsilon=1e-4",
                  .rule = logLoss,
                  .gradient = {"input label out_grad", "input_grad", logLoss},
                  .pattern = OpPattern::Elementwise,
                  .flops = 8});
    registry.add({.name = "bce_loss",
                  .inputs = "input:X label",
                  .rule = binaryEntropy,
                  .gradient = {"input label out_grad", "input_grad", binaryEntropy},
                  .pattern = OpPattern::Elementwise,
                  .flops = 8});
    registry.add({.name = "sigmoid_cross_entropy_with_logits",
                  .inputs = "x label pos_weight?:pos_weight",
                  .attributes = "normalize=false ignore_index=-100",
                  .rule = sigmoidEntropy,
                  .gradient = {"x label pos_weight out_grad", "x_grad", sigmoidEntropy},
                  .pattern = OpPattern::Elementwise,
                  .flops = 8});
    registry.add({.name = "auc",
                  .inputs = "x:Predict label stat_pos stat_neg ins_tag_weight?",
                  .outputs = "auc:AUC stat_pos_out>stat_pos stat_neg_out>stat_neg",
                  .attributes = "num_thresholds=4095 slide_steps=1",
                  .rule = auc});
}

} // namespace shardscope::ops
