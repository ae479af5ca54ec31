// Softmax and the normalizing layers.

#include "ops/blocks.h"
#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardscope::ops {

double softmaxOfLine(double* line, std::int64_t length) {
    double largest = -std::numeric_limits<double>::infinity();
#pragma omp simd reduction(max : largest)
    for (std::int64_t i = 0; i < length; ++i)
        largest = line[i] > largest ? line[i] : largest;
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i)
        line[i] -= largest;
    exponentials(line, length);
    const double total = sumOfProducts(line, nullptr, length);
    const double share = 1 / total;
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i)
        line[i] *= share;
    return largest + std::log(total);
}

Reals logSoftmax(Reals elements, const AroundAxis& parts) {
    const std::int64_t end = parts.length * parts.inner;
    forEachLine(parts, [&](std::int64_t first, std::int64_t) {
        double* line = elements.data() + first;
        double largest = -std::numeric_limits<double>::infinity();
        for (std::int64_t i = 0; i < end; i += parts.inner)
            largest = line[i] > largest ? line[i] : largest;
        double total = 0;
        for (std::int64_t i = 0; i < end; i += parts.inner)
            total += std::exp(line[i] -= largest);
        const double logTotal = std::log(total);
        for (std::int64_t i = 0; i < end; i += parts.inner)
            line[i] -= logTotal;
    });
    return elements;
}

namespace {

Result<void> softmax(Call& call) {
    const Tensor& x = call.input("x");
    const AroundAxis parts(x.shape(), SS_TRY(axisOf(call.integer("axis"), x.shape())));
    call.declareLike("out", x);
    if (!call.computes())
        return {};
    if (call.definition.name == "softmax" && parts.inner == 1) {
        const auto kernel = [&](const ElementBlock& block) {
            for (std::int64_t start = 0; start < block.count; start += parts.length)
                softmaxOfLine(block.of[0] + start, parts.length);
        };
        fillInBlocks(call, "out", {x}, kernel, parts.length);
        return {};
    }
    Reals out = logSoftmax(x.toDoubles(), parts);
    if (call.definition.name == "softmax")
        for (double& element : out)
            element = std::exp(element);
    call.fill("out", std::move(out));
    return {};
}

Result<void> softmaxGradient(Call& call) {
    const Tensor& result = call.input("out");
    const AroundAxis parts(result.shape(), SS_TRY(axisOf(call.integer("axis"), result.shape())));
    SS_TRY(call.expect("out_grad", result.shape()));
    call.declareLike("x_grad", result);
    if (!call.computes())
        return {};
    const bool logarithmic = call.definition.name == "log_softmax_grad";
    const std::int64_t slab = parts.length * parts.inner;
    const auto kernel = [&](const ElementBlock& block) {
        double* out = block.of[0];
        const double* y = block.of[1];
        forEachLine(AroundAxis({block.count / slab, parts.length, parts.inner}, 1),
                    [&](std::int64_t first, std::int64_t) {
                        double total = 0;
                        for (std::int64_t i = first; i < first + slab; i += parts.inner)
                            total += logarithmic ? out[i] : out[i] * y[i];
                        for (std::int64_t i = first; i < first + slab; i += parts.inner)
                            out[i] = logarithmic ? out[i] - std::exp(y[i]) * total : (out[i] - total) * y[i];
                    });
    };
    fillInBlocks(call, "x_grad", {call.input("out_grad"), result}, kernel, slab);
    return {};
}

/// Statistics are kept in float32 for 16-bit tensors.
DType statisticsType(DType dtype) {
    return dtype == DType::Float64 ? dtype : DType::Float32;
}

Reals elementsOr(const Call& call, std::string_view port, std::int64_t count, double otherwise) {
    return call.has(port) ? call.elements(port) : Reals(count, otherwise);
}

struct Moments {
    Reals mean;
    Reals variance;
};

/// Calls `function(element, group)`, where the group is the position on the middle axis of `parts`.
template <typename Function>
void forEachInGroups(const AroundAxis& parts, Function function) {
    std::int64_t element = 0;
    for (std::int64_t outer = 0; outer < parts.outer; ++outer)
        for (std::int64_t group = 0; group < parts.length; ++group)
            for (std::int64_t inner = 0; inner < parts.inner; ++inner)
                function(element++, group);
}

Moments momentsOf(const Reals& x, const AroundAxis& parts) {
    const auto members = static_cast<double>(parts.outer * parts.inner);
    Moments moments{Reals(parts.length, 0.0), Reals(parts.length, 0.0)};
    double* mean = moments.mean.data();
    double* variance = moments.variance.data();
    forEachInGroups(parts, [&](std::int64_t i, std::int64_t group) { mean[group] += x[i]; });
    for (double& total : moments.mean)
        total /= members;
    forEachInGroups(parts, [&](std::int64_t i, std::int64_t group) {
        variance[group] += (x[i] - mean[group]) * (x[i] - mean[group]);
    });
    for (double& total : moments.variance)
        total /= members;
    return moments;
}

Reals inverseDeviations(Reals variance, double epsilon) {
    for (double& element : variance)
        element = 1 / std::sqrt(element + epsilon);
    return variance;
}

void standardize(Reals& x, const AroundAxis& parts, const Reals& mean, const Reals& inverse) {
    forEachInGroups(parts, [&](std::int64_t i, std::int64_t group) { x[i] = (x[i] - mean[group]) * inverse[group]; });
}

/// Turns the gradient of the standardized elements into that of the raw ones (Ioffe and Szegedy, 2015, section 3).
void throughStandardizing(Reals& gradient, const Reals& standard, const AroundAxis& parts, const Reals& inverse,
                          bool ownMoments) {
    const double share = ownMoments ? 1 / static_cast<double>(parts.outer * parts.inner) : 0;
    Reals total(parts.length, 0.0);
    Reals weighted(parts.length, 0.0);
    forEachInGroups(parts, [&](std::int64_t i, std::int64_t group) {
        total[group] += gradient[i];
        weighted[group] += gradient[i] * standard[i];
    });
    forEachInGroups(parts, [&](std::int64_t i, std::int64_t group) {
        gradient[i] = inverse[group] * (gradient[i] - share * (total[group] + standard[i] * weighted[group]));
    });
}

/// Scales and shifts the standardized elements by channel, or gives the three gradients of that and the standardizing.
void finishNorm(Call& call, Reals standard, const AroundAxis& groups, const AroundAxis& channels, const Reals& inverse,
                bool ownMoments) {
    const Reals scale = elementsOr(call, "scale", channels.length, 1);
    if (call.definition.forward == nullptr) {
        const Reals bias = elementsOr(call, "bias", channels.length, 0);
        forEachInGroups(channels,
                        [&](std::int64_t i, std::int64_t c) { standard[i] = standard[i] * scale[c] + bias[c]; });
        return call.fill("out", std::move(standard));
    }
    Reals gradient = call.elements("out_grad");
    Reals toScale(channels.length, 0.0);
    Reals toBias(channels.length, 0.0);
    forEachInGroups(channels, [&](std::int64_t i, std::int64_t c) {
        toScale[c] += gradient[i] * standard[i];
        toBias[c] += gradient[i];
        gradient[i] *= scale[c];
    });
    throughStandardizing(gradient, standard, groups, inverse, ownMoments);
    call.fill("x_grad", std::move(gradient));
    call.fill("scale_grad", std::move(toScale));
    call.fill("bias_grad", std::move(toBias));
}

Result<void> checkNorm(Call& call, std::int64_t channels) {
    const Tensor& x = call.input("x");
    SS_TRY(call.expect("scale", {channels}));
    SS_TRY(call.expect("bias", {channels}));
    SS_TRY(call.expect("out_grad", x.shape()));
    call.declareLike("out", x);
    if (call.wants("bias_grad") && !call.has("bias"))
        call.declare("bias_grad", call.has("scale") ? call.input("scale").dtype() : x.dtype(), {channels});
    return {};
}

/// Standardizes a row in place, and gives its mean and variance.
std::pair<double, double> standardizeRow(double* x, std::int64_t width, double epsilon) {
    const double mean = sumOfProducts(x, nullptr, width) / static_cast<double>(width);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i)
        x[i] -= mean;
    const double variance = sumOfProducts(x, x, width) / static_cast<double>(width);
    const double inverse = 1 / std::sqrt(variance + epsilon);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i)
        x[i] *= inverse;
    return {mean, variance};
}

void layerNormGradient(Call& call, std::int64_t width, double epsilon) {
    const Tensor& x = call.input("x");
    const Reals scale = elementsOr(call, "scale", width, 1);
    const Blockwise work{{call.input("out_grad"), x}, x.count(), {x.dtype()}, width, 2 * width};
    const BlockResults results = runInBlocks(work, [&](const ElementBlock& block) {
        for (std::int64_t start = 0; start < block.count; start += width) {
            double* gradient = block.of[0] + start;
            double* standard = block.of[1] + start;
            const double inverse = 1 / std::sqrt(standardizeRow(standard, width, epsilon).second + epsilon);
#pragma omp simd
            for (std::int64_t i = 0; i < width; ++i) {
                block.sums[i] += gradient[i] * standard[i];
                block.sums[width + i] += gradient[i];
                gradient[i] *= scale[i];
            }
            const double mean = sumOfProducts(gradient, nullptr, width) / static_cast<double>(width);
            const double weighted = sumOfProducts(gradient, standard, width) / static_cast<double>(width);
#pragma omp simd
            for (std::int64_t i = 0; i < width; ++i)
                gradient[i] = inverse * (gradient[i] - mean - standard[i] * weighted);
        }
    });
    call.fill("x_grad", results.tensors[0]);
    call.fill("scale_grad", Reals(results.sums.begin(), results.sums.begin() + width));
    call.fill("bias_grad", Reals(results.sums.begin() + width, results.sums.end()));
}

/// The gradient works out the moments again, and so needs no more than `x`.
Result<void> layerNorm(Call& call) {
    const Tensor& x = call.input("x");
    const int axis = SS_TRY(axisOf(call.integer("begin_norm_axis"), x.shape()));
    const std::int64_t rows = countOf(x.shape(), 0, axis);
    const std::int64_t width = countOf(x.shape(), axis, x.shape().size());
    const double epsilon = call.real("epsilon");
    SS_TRY(checkNorm(call, width));
    const Shape statistics =
        call.op.dialect == Dialect::Desc ? Shape{rows} : Shape(x.shape().begin(), x.shape().begin() + axis);
    call.declare("mean", statisticsType(x.dtype()), statistics);
    call.declare("variance", statisticsType(x.dtype()), statistics);
    if (!call.computes())
        return {};
    if (call.definition.forward != nullptr) {
        layerNormGradient(call, width, epsilon);
        return {};
    }
    const Reals scale = elementsOr(call, "scale", width, 1);
    const Reals bias = elementsOr(call, "bias", width, 0);
    Moments moments{Reals(rows), Reals(rows)};
    const BlockResults results = runInBlocks({{x}, x.count(), {x.dtype()}, width}, [&](const ElementBlock& block) {
        for (std::int64_t start = 0; start < block.count; start += width) {
            const std::int64_t row = (block.first + start) / width;
            double* out = block.of[0] + start;
            std::tie(moments.mean[row], moments.variance[row]) = standardizeRow(out, width, epsilon);
#pragma omp simd
            for (std::int64_t i = 0; i < width; ++i)
                out[i] = out[i] * scale[i] + bias[i];
        }
    });
    call.fill("out", results.tensors[0]);
    call.fill("mean", moments.mean);
    call.fill("variance", moments.variance);
    return {};
}

Result<void> batchNorm(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() < 2)
        return fail("shape {} has no channel axis", formatShape(x.shape()));
    const bool channelsLast = call.text("data_format").ends_with('C');
    const AroundAxis channels(x.shape(), channelsLast ? static_cast<int>(x.shape().size()) - 1 : 1);
    const bool frozen = call.flag("use_global_stats") || (call.flag("is_test") && !call.flag("trainable_statistics"));
    const bool gradient = call.definition.forward != nullptr;
    const std::string_view meanPort = gradient ? "mean_out" : "mean";
    const std::string_view variancePort = gradient ? "variance_out" : "variance";
    const double epsilon = call.real("epsilon");
    const double momentum = call.real("momentum");
    SS_TRY(checkNorm(call, channels.length));
    SS_TRY(call.expect(meanPort, {channels.length}));
    SS_TRY(call.expect(variancePort, {channels.length}));
    call.set("mean_out", frozen ? call.input("mean") : call.input("mean").withoutElements());
    call.set("variance_out", frozen ? call.input("variance") : call.input("variance").withoutElements());
    call.declare("saved_mean", statisticsType(x.dtype()), {channels.length});
    call.declare("saved_variance", statisticsType(x.dtype()), {channels.length});
    call.set("reserve_space", Tensor::filled(DType::UInt8, {0}, 0));
    if ((frozen && !(call.has(meanPort) && call.has(variancePort))) || !call.computes())
        return {};
    Reals elements = x.toDoubles();
    const Moments moments =
        frozen ? Moments{call.elements(meanPort), call.elements(variancePort)} : momentsOf(elements, channels);
    const Reals inverse = inverseDeviations(moments.variance, epsilon);
    standardize(elements, channels, moments.mean, inverse);
    finishNorm(call, std::move(elements), channels, channels, inverse, !frozen);
    call.fill("saved_mean", moments.mean);
    call.fill("saved_variance", inverse);
    if (frozen || gradient)
        return {};
    Moments running{call.elements("mean"), call.elements("variance")};
    for (std::int64_t c = 0; c < channels.length; ++c) {
        running.mean[c] = momentum * running.mean[c] + (1 - momentum) * moments.mean[c];
        running.variance[c] = momentum * running.variance[c] + (1 - momentum) * moments.variance[c];
    }
    call.fill("mean_out", std::move(running.mean));
    call.fill("variance_out", std::move(running.variance));
    return {};
}

/// Normalizes each column by the running counts, sums and sums of squares that are its parameters.
Result<void> dataNorm(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() != 2)
        return fail("'x' needs two axes, but has shape {}", formatShape(x.shape()));
    const AroundAxis columns(x.shape(), 1);
    for (const std::string_view port : {"batch_size", "batch_sum", "batch_square_sum"})
        SS_TRY(call.expect(port, {columns.length}));
    call.declareLike("out", x);
    call.declare("means", x.dtype(), {columns.length});
    call.declare("scales", x.dtype(), {columns.length});
    // The forms by slot and with a learned scale have no kernel here.
    if (call.integer("slot_dim") > 0 || call.flag("enable_scale_and_shift") || !call.computes())
        return {};
    const Reals sizes = call.elements("batch_size");
    Reals means = call.elements("batch_sum");
    Reals scales = call.elements("batch_square_sum");
    for (std::int64_t c = 0; c < columns.length; ++c) {
        means[c] /= sizes[c];
        scales[c] = std::sqrt(sizes[c] / scales[c]);
    }
    Reals out = x.toDoubles();
    standardize(out, columns, means, scales);
    call.fill("out", std::move(out));
    call.fill("means", std::move(means));
    call.fill("scales", std::move(scales));
    return {};
}

/// The parameters' "gradients" are this batch's statistics for each sample, which the server adds to them.
Result<void> dataNormGradient(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() != 2)
        return fail("'x' needs two axes, but has shape {}", formatShape(x.shape()));
    const AroundAxis columns(x.shape(), 1);
    SS_TRY(call.expect("out_grad", x.shape()));
    SS_TRY(call.expect("means", {columns.length}));
    SS_TRY(call.expect("scales", {columns.length}));
    for (const std::string_view port : {"batch_size", "batch_sum", "batch_square_sum"}) {
        call.declare(std::string(port) + "_grad", x.dtype(), {columns.length});
        call.leave(std::string(port) + "_out");
    }
    const double epsilon = call.real("epsilon");
    if (call.integer("slot_dim") > 0 || call.flag("enable_scale_and_shift") || !call.computes())
        return {};
    const Reals means = call.elements("means");
    const Reals scales = call.elements("scales");
    Reals gradient = call.elements("out_grad");
    forEachInGroups(columns, [&](std::int64_t i, std::int64_t c) { gradient[i] *= scales[c]; });
    Moments batch = momentsOf(x.toDoubles(), columns);
    for (std::int64_t c = 0; c < columns.length; ++c)
        batch.variance[c] += (batch.mean[c] - means[c]) * (batch.mean[c] - means[c]) + epsilon;
    call.fill("x_grad", std::move(gradient));
    call.fill("batch_size_grad", Reals(columns.length, 1.0));
    call.fill("batch_sum_grad", std::move(batch.mean));
    call.fill("batch_square_sum_grad", std::move(batch.variance));
    return {};
}

} // namespace

void addNormalizations(Registry& registry) {
    const GradientEntry fromResult{"out out_grad", "x_grad", softmaxGradient};
    registry.add({.name = "softmax", .attributes = "axis=-1", .rule = softmax, .gradient = fromResult, .flops = 5});
    registry.add({.name = "log_softmax", .attributes = "axis=-1", .rule = softmax, .gradient = fromResult, .flops = 5});
    registry.add({.name = "layer_norm",
                  .inputs = "x scale? bias?",
                  .outputs = "out:Y mean variance",
                  .attributes = "epsilon=1e-5 begin_norm_axis=1",
                  .rule = layerNorm,
                  .gradient = {"x scale bias~ mean? variance? out_grad", "x_grad scale_grad bias_grad", layerNorm},
                  .flops = 8});
    registry.add({.name = "batch_norm",
                  .inputs = "x mean variance scale? bias?",
                  .outputs = "out:Y mean_out>mean variance_out>variance saved_mean saved_variance reserve_space",
                  .attributes = "is_test=false momentum=0.9 epsilon=1e-5 data_format:data_layout=NCHW "
                                "use_global_stats=false trainable_statistics=false",
                  .rule = batchNorm,
                  .gradient = {"x scale bias~ mean_out?:Mean variance_out?:Variance saved_mean? saved_variance? "
                               "reserve_space?~ out_grad",
                               "x_grad scale_grad bias_grad", batchNorm},
                  .flops = 8});
    registry.add({.name = "data_norm",
                  .inputs = "x batch_size batch_sum batch_square_sum",
                  .outputs = "out:Y means scales",
                  .attributes = "epsilon=1e-4 slot_dim=-1 enable_scale_and_shift=false",
                  .rule = dataNorm,
                  .gradient = {"x means scales out_grad",
                               "x_grad batch_size_grad batch_sum_grad batch_square_sum_grad batch_size_out^:BatchSize "
                               "batch_sum_out^:BatchSum batch_square_sum_out^:BatchSquareSum",
                               dataNormGradient},
                  .flops = 2});
}

} // namespace shardscope::ops
