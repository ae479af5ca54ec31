// Wu and He, 2018: each sample's channels fall into groups, and each group is standardized on its own.

#include "ops/group_norm.h"

#include "ops/indexing.h"

#include <cmath>

namespace shardscope::ops {
namespace {

/// The gradient works out the moments again, and so needs no more than `x`.
Result<void> groupNorm(Call& call) {
    const Tensor& x = call.input("x");
    const Shape& shape = x.shape();
    if (shape.size() < 2)
        return fail("shape {} has no channel axis", formatShape(shape));
    const std::size_t axis = call.text("data_format").ends_with('C') ? shape.size() - 1 : 1;
    const std::int64_t channels = shape[axis], groups = call.integer("groups");
    if (groups < 1 || channels % groups != 0)
        return fail("{} channels cannot fall into {} equal groups", channels, groups);
    SS_TRY(call.expect("scale", {channels}));
    SS_TRY(call.expect("bias", {channels}));
    SS_TRY(call.expect("out_grad", shape));
    call.declareLike("out", x);
    for (const std::string_view port : {"mean", "variance"})
        call.declare(port, x.dtype() == DType::Float64 ? x.dtype() : DType::Float32, {shape[0], groups});
    const double epsilon = call.real("epsilon");
    if (!call.computes())
        return {};

    const std::int64_t stride = countOf(shape, axis + 1, shape.size()), sample = countOf(shape, 1, shape.size());
    const auto channelOf = [&](std::int64_t i) { return i / stride % channels; };
    const auto groupOf = [&](std::int64_t i) { return i / sample * groups + channelOf(i) / (channels / groups); };
    const auto meansOf = [&](const auto& term) {
        Reals means(shape[0] * groups, 0.0);
        for (std::int64_t i = 0; i < x.count(); ++i)
            means[groupOf(i)] += term(i) * static_cast<double>(groups) / static_cast<double>(sample);
        return means;
    };
    Reals out = x.toDoubles();
    const Reals mean = meansOf([&](std::int64_t i) { return out[i]; });
    const Reals variance = meansOf([&](std::int64_t i) { return std::pow(out[i] - mean[groupOf(i)], 2); });
    const auto deviationAt = [&](std::int64_t i) { return std::sqrt(variance[groupOf(i)] + epsilon); };
    for (std::int64_t i = 0; i < x.count(); ++i)
        out[i] = (out[i] - mean[groupOf(i)]) / deviationAt(i);
    const Reals scale = call.has("scale") ? call.elements("scale") : Reals(channels, 1.0);
    if (call.definition.forward == nullptr) {
        const Reals bias = call.has("bias") ? call.elements("bias") : Reals(channels, 0.0);
        for (std::int64_t i = 0; i < x.count(); ++i)
            out[i] = out[i] * scale[channelOf(i)] + bias[channelOf(i)];
        call.fill("out", std::move(out));
        call.fill("mean", mean);
        call.fill("variance", variance);
        return {};
    }

    Reals gradient = call.elements("out_grad"), scaleGradient(channels, 0.0), biasGradient(channels, 0.0);
    for (std::int64_t i = 0; i < x.count(); ++i) {
        scaleGradient[channelOf(i)] += gradient[i] * out[i];
        biasGradient[channelOf(i)] += gradient[i];
        gradient[i] *= scale[channelOf(i)];
    }
    const Reals plain = meansOf([&](std::int64_t i) { return gradient[i]; });
    const Reals weighted = meansOf([&](std::int64_t i) { return gradient[i] * out[i]; });
    for (std::int64_t i = 0; i < x.count(); ++i)
        gradient[i] = (gradient[i] - plain[groupOf(i)] - out[i] * weighted[groupOf(i)]) / deviationAt(i);
    call.fill("x_grad", std::move(gradient));
    call.fill("scale_grad", std::move(scaleGradient));
    call.fill("bias_grad", std::move(biasGradient));
    return {};
}

} // namespace

void addGroupNorm(Registry& registry) {
    registry.add(
        {.name = "group_norm",
         .inputs = "x scale? bias?",
         .outputs = "out:Y mean variance",
         .attributes = "epsilon=1e-5 groups=-1 data_format:data_layout=NCHW",
         .rule = groupNorm,
         .gradient = {"x scale bias~ out?~ mean? variance? out_grad", "x_grad scale_grad bias_grad", groupNorm},
         .flops = 8});
}

} // namespace shardscope::ops
