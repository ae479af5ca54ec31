// Ops on sequences that LoD marks out, the click-through ops that go with them, and recurrent layers.

#include "ops/indexing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope::ops {
namespace {

Result<void> checkOffsets(const Integers& offsets, const Shape& shape) {
    if (shape.empty() || offsets.empty() || offsets[0] != 0 || !std::ranges::is_sorted(offsets) ||
        offsets.back() != shape[0])
        return fail("the sequence offsets do not run from 0 to the rows of {}", formatShape(shape));
    return {};
}

/// The innermost offsets. Without LoD each row is a sequence, as it is in a feed that gives no lengths.
Result<Integers> offsetsOf(const Tensor& tensor) {
    if (!tensor.lod().empty()) {
        SS_TRY(checkOffsets(tensor.lod().back(), tensor.shape()));
        return tensor.lod().back();
    }
    Integers offsets(tensor.shape()[0] + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    return offsets;
}

std::int64_t sequenceCount(const Tensor& tensor) {
    return tensor.lod().empty() ? tensor.shape()[0] : std::ssize(tensor.lod().back()) - 1;
}

Result<void> sequencePool(Call& call) {
    const Tensor& x = call.input("x");
    const std::string type = call.text("pooltype");
    if (x.shape().empty())
        return fail("a scalar holds no sequences");
    const bool picks = type == "MAX" || type == "FIRST" || type == "LAST";
    if (!picks && type != "SUM" && type != "AVERAGE" && type != "SQRT")
        return fail("there is no pooling called '{}'", type);
    const bool gradient = call.definition.forward != nullptr;
    const Shape shape = withLength(x.shape(), 0, sequenceCount(x));
    SS_TRY(call.expect("out_grad", shape));
    call.sharesLod = false;
    call.set(
        "out",
        Tensor::shapeOnly(x.dtype(), shape).withLod(x.lod().empty() ? Lod() : Lod(x.lod().begin(), x.lod().end() - 1)));
    call.declare("max_index", DType::Int32, type == "MAX" ? shape : Shape{0});
    if (!call.computes())
        return {};
    const Integers offsets = SS_TRY(offsetsOf(x));
    const std::int64_t width = countOf(shape, 1, shape.size());
    Reals rows = x.toDoubles();
    Reals pooled = gradient ? call.elements("out_grad") : Reals(elementCount(shape), 0.0);
    Reals back(gradient ? rows.size() : 0, 0.0);
    Integers winners(type == "MAX" ? pooled.size() : 0, -1);
    for (std::int64_t sequence = 0; sequence < shape[0]; ++sequence) {
        const std::int64_t start = offsets[sequence];
        const std::int64_t end = offsets[sequence + 1];
        const auto length = static_cast<double>(end - start);
        const double weight = type == "AVERAGE" ? 1 / length : type == "SQRT" ? 1 / std::sqrt(length) : 1;
        double* out = pooled.data() + sequence * width;
        if (start == end) {
            std::fill_n(out, width, call.real("pad_value"));
            continue;
        }
        const std::int64_t picked = type == "LAST" ? end - 1 : start;
        for (std::int64_t column = 0; column < width; ++column) {
            std::int64_t first = picked;
            for (std::int64_t row = start; !winners.empty() && row < end; ++row)
                winners[sequence * width + column] = first =
                    rows[row * width + column] > rows[first * width + column] ? row : first;
            for (std::int64_t row = first; row < (picks ? first + 1 : end); ++row) {
                if (gradient)
                    back[row * width + column] = weight * out[column];
                else
                    out[column] += weight * rows[row * width + column];
            }
        }
    }
    call.fill("out", std::move(pooled));
    call.fill("max_index", std::move(winners));
    call.fill("x_grad", std::move(back));
    return {};
}

/// The new LoD is `y`'s own, or `y`'s elements, or the attribute.
Result<void> resetLod(Call& call) {
    const Tensor& x = call.input("x");
    const Tensor& y = call.input("y");
    call.sharesLod = false;
    if (call.has("y") && y.lod().empty() && !y.known()) {
        call.set("out", x.withLod({}));
        return {};
    }
    const Lod fresh = !y.lod().empty() ? y.lod() : Lod{call.has("y") ? y.toIntegers() : call.integers("target_lod")};
    SS_TRY(checkOffsets(fresh.back(), x.shape()));
    Lod lod = call.flag("append") ? x.lod() : Lod();
    lod.insert(lod.end(), fresh.begin(), fresh.end());
    call.set("out", x.withLod(std::move(lod)));
    return {};
}

Result<void> resetLodGradient(Call& call) {
    call.sharesLod = false;
    call.set("x_grad", call.input("out_grad").withLodOf(call.input("x")));
    return {};
}

/// Repeats each row of `x` for the length of its sequence in `y`.
Result<void> expandAsSequences(Call& call) {
    const Tensor& x = call.input("x");
    const Tensor& y = call.input("y");
    if (x.shape().empty() || y.shape().empty() || x.shape()[0] != sequenceCount(y))
        return fail("shape {} does not have a row for each sequence of {}", formatShape(x.shape()),
                    formatShape(y.shape()));
    const Shape shape = withLength(x.shape(), 0, y.shape()[0]);
    SS_TRY(call.expect("out_grad", shape));
    call.sharesLod = false;
    call.set("out", Tensor::shapeOnly(x.dtype(), shape).withLodOf(y));
    if (!call.computes())
        return {};
    const Integers offsets = SS_TRY(offsetsOf(y));
    Integers rows;
    for (std::int64_t row = 0; row < x.shape()[0]; ++row)
        rows.resize(offsets[row + 1], row);
    if (call.definition.forward != nullptr)
        call.fill("x_grad", addAlong(x.shape(), 0, rows, call.elements("out_grad")));
    else
        call.fill("out", takeAlong(x, 0, rows));
    return {};
}

Result<void> sequenceMask(Call& call) {
    const Tensor& x = call.input("x");
    const Integers lengths = x.known() ? x.toIntegers() : Integers();
    std::int64_t width = call.integer("max_len");
    if (width < 0)
        width = lengths.empty() ? -1 : std::max<std::int64_t>(std::ranges::max(lengths), 0);
    Shape shape = x.shape();
    shape.push_back(width);
    call.declare("y", call.dtype(DType::Int64), shape);
    if (!call.computes())
        return {};
    Integers out;
    for (const std::int64_t length : lengths)
        for (std::int64_t i = 0; i < width; ++i)
            out.push_back(i < length);
    call.fill("y", std::move(out));
    return {};
}

/// The first two columns count shows and clicks. They become log(shows + 1) and the log of the click rate, or are cut.
Result<void> clickValues(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() != 2 || x.shape()[1] < 2)
        return fail("shape {} has no columns for shows and clicks", formatShape(x.shape()));
    const bool keeps = call.flag("use_cvm");
    const std::int64_t width = x.shape()[1];
    call.declare("out", x.dtype(), {x.shape()[0], keeps ? width : width - 2});
    if (!call.computes())
        return {};
    if (!keeps) {
        call.fill("out", readView(x, {{x.shape()[0], width - 2}, {width, 1}, 2}));
        return {};
    }
    Reals out = x.toDoubles();
    for (std::size_t first = 0; first < out.size(); first += width) {
        out[first] = std::log1p(out[first]);
        out[first + 1] = std::log1p(out[first + 1]) - out[first];
    }
    call.fill("out", std::move(out));
    return {};
}

/// In place of a gradient, the first two columns carry the sample's show and click to the table.
Result<void> clickValuesGradient(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() != 2 || x.shape()[1] < 2)
        return fail("shape {} has no columns for shows and clicks", formatShape(x.shape()));
    const std::int64_t width = x.shape()[1];
    const std::int64_t given = call.flag("use_cvm") ? width : width - 2;
    SS_TRY(call.expect("out_grad", {x.shape()[0], given}));
    if (call.input("cvm").count() < 2 * sequenceCount(x) || !call.computes())
        return {};
    const Integers offsets = SS_TRY(offsetsOf(x));
    const Reals incoming = call.elements("out_grad");
    const Reals counts = call.elements("cvm");
    Reals out(x.count());
    for (std::size_t sample = 0; sample + 1 < offsets.size(); ++sample) {
        for (std::int64_t row = offsets[sample]; row < offsets[sample + 1]; ++row) {
            std::copy_n(incoming.data() + row * given, given, out.data() + (row + 1) * width - given);
            std::copy_n(counts.data() + 2 * sample, 2, out.data() + row * width);
        }
    }
    call.fill("x_grad", std::move(out));
    return {};
}

/// The input is [rows, 3 * hidden].
Result<void> gru(Call& call) {
    const Tensor& x = call.input("input");
    if (x.shape().size() != 2 || x.shape()[1] % 3 != 0)
        return fail("shape {} does not hold three gates", formatShape(x.shape()));
    call.declareLike("batch_gate", x);
    for (const std::string_view port : {"batch_reset_hidden_prev", "batch_hidden", "hidden"})
        call.declare(port, x.dtype(), {x.shape()[0], x.shape()[1] / 3});
    call.flops = 2 * static_cast<double>(x.shape()[0]) * static_cast<double>(call.input("weight").count());
    return {};
}

/// The input is [time, batch, features].
Result<void> recurrent(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().size() != 3)
        return fail("'x' needs three axes, but has shape {}", formatShape(x.shape()));
    call.declare("out", x.dtype(),
                 withLength(x.shape(), 2, call.integer("hidden_size") * (call.flag("is_bidirec") ? 2 : 1)));
    call.declare("dropout_state_out", DType::UInt8, {0});
    call.declare("reserve", DType::UInt8, {0});
    std::vector<Value> states;
    for (const Tensor& state : call.inputs("pre_state"))
        states.emplace_back(state.withoutElements());
    call.setList("state", std::move(states));
    call.flops = 0;
    for (const Tensor& weight : call.inputs("weight_list"))
        *call.flops += 2 * static_cast<double>(countOf(x.shape(), 0, 2)) * static_cast<double>(weight.count());
    return {};
}

Result<void> crfDecoding(Call& call) {
    const Shape& shape = call.input("emission").shape();
    if (shape.size() < 2)
        return fail("shape {} holds no scores by tag", formatShape(shape));
    call.declare("viterbi_path", DType::Int64, {shape[0], call.has("length") ? shape[1] : 1});
    return {};
}

/// The path is as long as the longest sequence, and so at most as long as the input.
Result<void> viterbiDecoding(Call& call) {
    const Tensor& x = call.input("potentials");
    if (x.shape().size() != 3)
        return fail("'potentials' needs three axes, but has shape {}", formatShape(x.shape()));
    call.declare("scores", x.dtype(), {x.shape()[0]});
    call.declare("path", DType::Int64, {x.shape()[0], x.shape()[1]});
    return {};
}

/// Keeps the samples that have one of the filter's tags. How many pass depends on the data; without it, all of them is
/// the most that memory and time must allow for. If none passes, one row with no weight stands in.
Result<void> filterByTag(Call& call) {
    const Tensor& x = call.input("ins");
    const std::int64_t rows = x.shape().empty() ? 1 : x.shape()[0];
    call.declareLike("out", x);
    call.declare("loss_weight", x.dtype(), {rows, 1});
    call.declare("index_map", DType::Int64, {rows, 3});
    if (x.shape().empty() || call.input("ins_tag").shape().empty() || !call.computes())
        return {};
    const Integers samples = SS_TRY(offsetsOf(call.flag("is_lod") ? x : x.withLod({})));
    const Integers tagOffsets = SS_TRY(offsetsOf(call.input("ins_tag")));
    const Integers tags = call.input("ins_tag").toIntegers(), wanted = call.input("filter_tag").toIntegers();
    if (tagOffsets.size() != samples.size() || tagOffsets.back() > std::ssize(tags))
        return fail("there are {} samples, but tags for {}", samples.size() - 1, tagOffsets.size() - 1);
    const std::int64_t width = countOf(x.shape(), 1, x.shape().size());
    const Reals all = x.toDoubles();
    Reals kept;
    Integers map, offsets = {0};
    for (std::size_t sample = 0; sample + 1 < samples.size(); ++sample) {
        const auto end = tags.begin() + tagOffsets[sample + 1];
        if (std::find_first_of(tags.begin() + tagOffsets[sample], end, wanted.begin(), wanted.end()) == end)
            continue;
        const std::int64_t first = samples[sample], length = samples[sample + 1] - first;
        map.insert(map.end(), {offsets.back(), first, length});
        offsets.push_back(offsets.back() + length);
        kept.insert(kept.end(), all.begin() + first * width, all.begin() + (first + length) * width);
    }
    const bool none = map.empty();
    if (none) {
        kept.assign(width, call.real("out_val_if_empty"));
        map = {0, 1, 1};
        offsets = {0, 1};
    }
    const std::int64_t count = std::ssize(offsets) - 1;
    call.sharesLod = false;
    call.set("out",
             Tensor::of(x.dtype(), withLength(x.shape(), 0, offsets.back()), std::move(kept)).withLod({offsets}));
    call.set("loss_weight", Tensor::filled(x.dtype(), {count, 1}, none ? 0 : 1));
    call.set("index_map", Tensor::of(DType::Int64, {count, 3}, std::move(map)));
    return {};
}

/// Each row of the map is a sample's first row in the result, its first in the operand, and their number.
Result<void> filterByTagGradient(Call& call) {
    const Tensor& x = call.input("ins");
    call.declareLike("ins_grad", x);
    if (x.shape().empty() || !call.computes())
        return {};
    const std::int64_t width = countOf(x.shape(), 1, x.shape().size());
    const Integers map = call.input("index_map").toIntegers();
    const Reals incoming = call.elements("out_grad"), weights = call.elements("loss_weight");
    Reals out(x.count());
    for (std::size_t at = 0; at + 2 < map.size() && weights != Reals{0}; at += 3) {
        const std::int64_t from = map[at], to = map[at + 1], length = map[at + 2];
        if (std::min({from, to, length}) < 0 || std::max({from, to, length}) > x.shape()[0] ||
            (from + length) * width > std::ssize(incoming) || to + length > x.shape()[0])
            return fail("its index map names rows that are not there");
        std::copy_n(incoming.begin() + from * width, length * width, out.begin() + to * width);
    }
    call.fill("ins_grad", std::move(out));
    return {};
}

} // namespace

void addSequences(Registry& registry) {
    registry.add({.name = "sequence_pool",
                  .outputs = "out max_index",
                  .attributes = "pooltype=AVERAGE pad_value=0.0",
                  .rule = sequencePool,
                  .gradient = {"x max_index?~ out_grad", "x_grad", sequencePool}});
    registry.add({.name = "lod_reset",
                  .inputs = "x y?",
                  .attributes = "target_lod=[] append=false",
                  .rule = resetLod,
                  .gradient = {"x~ out_grad", "x_grad", resetLodGradient},
                  .flops = 0});
    registry.add({.name = "sequence_expand_as",
                  .inputs = "x y~",
                  .rule = expandAsSequences,
                  .gradient = {"x~ y out_grad", "x_grad", expandAsSequences},
                  .flops = 0});
    registry.add({.name = "sequence_mask",
                  .inputs = "x max_len#:MaxLenTensor",
                  .outputs = "y",
                  .attributes = "max_len:maxlen=-1 dtype:out_dtype",
                  .rule = sequenceMask});
    registry.add({.name = "cvm",
                  .inputs = "x cvm:CVM",
                  .outputs = "out:Y",
                  .attributes = "use_cvm=true",
                  .rule = clickValues,
                  .gradient = {"x~ cvm out_grad", "x_grad", clickValuesGradient}});

    registry.add({.name = "gru",
                  .inputs = "input h0? weight bias?",
                  .outputs = "batch_gate batch_reset_hidden_prev batch_hidden hidden",
                  .rule = gru,
                  .kernel = false});
    registry.add({.name = "rnn",
                  .inputs = "x:Input pre_state* weight_list* sequence_length? dropout_state_in?~",
                  .outputs = "out dropout_state_out:DropoutState state* reserve",
                  .attributes = "hidden_size is_bidirec=false",
                  .rule = recurrent,
                  .kernel = false});
    registry.add({.name = "crf_decoding",
                  .inputs = "emission transition label? length?",
                  .outputs = "viterbi_path",
                  .rule = crfDecoding,
                  .kernel = false});
    registry.add({.name = "viterbi_decode",
                  .inputs = "potentials:Input transition_params:Transition lengths:Length",
                  .outputs = "scores path",
                  .rule = viterbiDecoding,
                  .kernel = false});
    registry.add({.name = "filter_by_instag",
                  .inputs = "ins ins_tag:Ins_tag filter_tag:Filter_tag",
                  .outputs = "out loss_weight index_map",
                  .attributes = "is_lod=true out_val_if_empty=0",
                  .rule = filterByTag,
                  .gradient = {"ins~ index_map loss_weight out_grad", "ins_grad", filterByTagGradient}});
}

} // namespace shardscope::ops
