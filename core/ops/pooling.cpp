// Pooling and resizing of images. Each output pixel is made from a few rows and columns of its own plane.

#include "ops/windows.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ops {
namespace {

struct Tap {
    std::int64_t position = 0;
    double weight = 0;
};

/// For each output position along an axis, the input positions that it reads.
using Taps = std::vector<std::vector<Tap>>;

/// Each output pixel is a weighted sum over its taps, or the largest of them. Also runs the gradient.
void resample(Call& call, const Images& from, const Images& to, const std::array<Taps, 2>& taps, bool largest) {
    const bool gradient = call.definition.forward != nullptr;
    const Reals x = gradient && !largest ? Reals() : from.planes(call.input("x"));
    Reals made = gradient ? to.planes(call.input("out_grad")) : Reals(elementCount(to.shape()));
    Reals back(gradient ? elementCount(from.shape()) : 0);
    double* pixel = made.data();
    const auto link = [&](std::int64_t source, double weight) {
        if (gradient)
            back[source] += weight * *pixel;
        else
            *pixel += weight * x[source];
    };
    for (std::int64_t plane = 0; plane < from.batch * from.channels; ++plane) {
        for (const std::vector<Tap>& rows : taps[0]) {
            for (const std::vector<Tap>& columns : taps[1]) {
                std::int64_t best = -1;
                for (const Tap& row : rows) {
                    for (const Tap& column : columns) {
                        const std::int64_t source = plane * from.area() + row.position * from.size[1] + column.position;
                        if (!largest)
                            link(source, row.weight * column.weight);
                        else if (best < 0 || x[source] > x[best])
                            best = source;
                    }
                }
                if (best >= 0)
                    link(best, 1);
                ++pixel;
            }
        }
    }
    if (gradient)
        call.fill("x_grad", from.fromPlanes(std::move(back)));
    else
        call.fill("out", to.fromPlanes(std::move(made)));
}

/// An exclusive average leaves the padding out of its count. Adaptive windows share the axis out evenly.
Taps poolingTaps(const Sliding& sliding, std::int64_t length, std::int64_t positions, bool adaptive, bool exclusive) {
    Taps taps(positions);
    for (std::int64_t i = 0; i < positions; ++i) {
        const std::int64_t start = adaptive ? i * length / positions : i * sliding.stride - sliding.before;
        const std::int64_t end = adaptive ? ((i + 1) * length + positions - 1) / positions
                                          : std::min(start + sliding.window, length + sliding.before);
        const std::int64_t first = std::max<std::int64_t>(start, 0);
        const std::int64_t last = std::min(end, length);
        for (std::int64_t position = first; position < last; ++position)
            taps[i].push_back({position, 1 / static_cast<double>(exclusive ? last - first : end - start)});
    }
    return taps;
}

Result<void> pool(Call& call) {
    const Images from = SS_TRY(imagesOf(call, "x"));
    const bool global = call.flag("global_pooling");
    const bool adaptive = global || call.flag("adaptive");
    const auto slidings = SS_TRY(slidingsOf(call, from, global ? Integers{1, 1} : call.integers("kernel_size")));
    Images to = from;
    for (const int axis : {0, 1}) {
        to.size[axis] =
            adaptive ? slidings[axis].window : slidings[axis].positions(from.size[axis], call.flag("ceil_mode"));
        if (to.size[axis] < 1)
            return fail("a window of {} by {} does not fit an image of {} by {}", slidings[0].window,
                        slidings[1].window, from.size[0], from.size[1]);
    }
    SS_TRY(call.expect("out_grad", to.shape()));
    call.declare("out", call.input("x").dtype(), to.shape());
    if (!call.computes())
        return {};
    std::array<Taps, 2> taps;
    for (const int axis : {0, 1})
        taps[axis] = poolingTaps(slidings[axis], from.size[axis], to.size[axis], adaptive, call.flag("exclusive"));
    resample(call, from, to, taps, call.text("pooling_type") == "max");
    return {};
}

/// `ratio` is input pixels for each output pixel, in float as Paddle has it: it decides which pixel is nearest.
Taps resizingTaps(std::int64_t length, std::int64_t positions, float ratio, bool nearest, bool corners, bool centres) {
    Taps taps;
    for (std::int64_t i = 0; i < positions; ++i) {
        const float at = centres && !nearest ? std::max(ratio * (static_cast<float>(i) + 0.5F) - 0.5F, 0.0F)
                                             : ratio * static_cast<float>(i);
        const auto low = static_cast<std::int64_t>(
            std::min<double>(at + (nearest && corners ? 0.5 : 0), static_cast<double>(length - 1)));
        const double share = at - static_cast<double>(low);
        taps.push_back(nearest ? std::vector<Tap>{{low, 1}}
                               : std::vector<Tap>{{low, 1 - share}, {std::min(low + 1, length - 1), share}});
    }
    return taps;
}

Result<void> resize(Call& call) {
    const Images from = SS_TRY(imagesOf(call, "x"));
    Integers sizes = call.integers(call.has("size_tensor") ? "size_tensor" : "out_size");
    Reals scales = sizes.empty() ? call.reals(call.has("scale_tensor") ? "scale_tensor" : "scale") : Reals();
    if (scales.size() == 1)
        scales.push_back(scales[0]);
    const bool scaled = scales.size() == 2 && scales[0] > 0 && scales[1] > 0;
    if (sizes.empty())
        sizes = {call.integer("out_h"), call.integer("out_w")};
    for (int axis = 0; scaled && axis < 2; ++axis)
        sizes[axis] = static_cast<std::int64_t>(
            std::min(static_cast<float>(from.size[axis]) * static_cast<float>(scales[axis]), 0x1p59F));
    if (sizes.size() != 2 || sizes[0] < 1 || sizes[1] < 1 || from.area() == 0)
        return fail("an image of {} by {} cannot be resized to {}", from.size[0], from.size[1], formatShape(sizes));
    Images to = from;
    to.size = {sizes[0], sizes[1]};
    SS_TRY(call.expect("out_grad", to.shape()));
    call.declare("out", call.input("x").dtype(), to.shape());
    if (!call.computes())
        return {};
    const bool corners = call.flag("align_corners");
    const bool centres = !corners && call.integer("align_mode") == 0;
    std::array<Taps, 2> taps;
    for (const int axis : {0, 1}) {
        const auto in = static_cast<float>(from.size[axis]);
        const auto out = static_cast<float>(to.size[axis]);
        const float ratio = out == 1  ? 0
                            : corners ? (in - 1) / (out - 1)
                            : scaled  ? static_cast<float>(1 / scales[axis])
                                      : in / out;
        taps[axis] = resizingTaps(from.size[axis], to.size[axis], ratio, call.definition.name.starts_with("nearest"),
                                  corners, centres);
    }
    resample(call, from, to, taps, false);
    return {};
}

} // namespace

void addPooling(Registry& registry) {
    registry.add({.name = "pool2d",
                  .inputs = "x kernel_size#",
                  .attributes =
                      "kernel_size:ksize strides=[1,1] paddings=[0,0] ceil_mode=false exclusive=true data_format=NCHW "
                      "pooling_type=max global_pooling=false adaptive=false padding_algorithm=EXPLICIT",
                  .rule = pool,
                  .gradient = {"x out? out_grad kernel_size", "x_grad", pool},
                  .flops = 2});
    for (const auto& [name, desc] : {std::pair("nearest_interp", "nearest_interp_v2 nearest_interp"),
                                     std::pair("bilinear_interp", "bilinear_interp_v2 bilinear_interp")})
        registry.add(
            {.name = name,
             .desc = desc,
             .inputs = "x out_size# size_tensor# scale_tensor#:Scale",
             .attributes =
                 "out_size=[] scale=[] out_h=0 out_w=0 data_format:data_layout=NCHW align_corners=true align_mode=1",
             .rule = resize,
             .gradient = {"x~ out_size size_tensor scale_tensor out_grad", "x_grad", resize},
             .flops = 4});
}

} // namespace shardscope::ops
