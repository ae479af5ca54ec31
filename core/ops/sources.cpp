// Ops that make tensors: constants, ranges and random numbers. Dropout is here for its keyed mask.

#include "base/random.h"
#include "base/text.h"
#include "ops/blocks.h"
#include "ops/indexing.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ops {
namespace {

DType declaredType(const Call& call, DType otherwise = DType::Float32) {
    const DType declared = call.wants("out") ? call.program.variable(call.variableOf("out")).dtype : DType::Unknown;
    return declared == DType::Unknown ? otherwise : declared;
}

/// A leading -1 is the batch.
Result<Shape> shapeSetting(Call& call) {
    Shape shape = call.integers("shape");
    if (!shape.empty() && shape[0] == -1)
        shape[0] = call.options.batchSize;
    if (std::ranges::any_of(shape, [](std::int64_t length) { return length < -1; }))
        return fail("a shape cannot have the length {}", std::ranges::min(shape));
    return shape;
}

Result<void> fillWithValue(Call& call, DType dtype, const Shape& shape) {
    // `fill_constant` repeats its value as a string, which keeps the digits that a float attribute loses.
    const AttributeValue* exact = call.has("value") ? nullptr : call.op.attributes.find("str_value");
    const std::string digits = exact != nullptr ? formatAttribute(*exact) : std::string();
    const double value = parseReal(digits).value_or(call.real("value"));
    call.declare("out", dtype, shape);
    call.flops = 0;
    if (!call.computes())
        return {};
    if (const auto whole = parseInteger(digits); whole && isInteger(dtype))
        call.fill("out", Integers(elementCount(shape), *whole));
    else
        call.fill("out", Tensor::filled(dtype, shape, value));
    return {};
}

Result<void> full(Call& call) {
    const Shape shape = SS_TRY(shapeSetting(call));
    return fillWithValue(call, call.dtype(declaredType(call)), shape);
}

Result<void> fullLike(Call& call) {
    return fillWithValue(call, call.dtype(call.input("x").dtype()), call.input("x").shape());
}

Result<void> fullBatchSizeLike(Call& call) {
    const Tensor& like = call.input("input");
    const Shape shape = call.integers("shape");
    const int from = SS_TRY(axisOf(call.integer("input_dim_idx"), like.shape()));
    const int to = SS_TRY(axisOf(call.integer("output_dim_idx"), shape));
    const bool countsSequences = from == 0 && !like.lod().empty();
    call.sharesLod = false;
    return fillWithValue(
        call, call.dtype(DType::Float32),
        withLength(shape, to,
                   countsSequences ? std::ssize(like.lod().back()) - 1 : AroundAxis(like.shape(), from).length));
}

Result<void> fullIntArray(Call& call) {
    const auto exact = call.op.attributes.integers("value");
    Integers values = exact ? *exact : call.integers("value");
    const Shape shape{std::ssize(values)};
    call.set("out", Tensor::of(call.dtype(DType::Int64), shape, std::move(values)));
    call.flops = 0;
    call.bytes = 0;
    return {};
}

Result<void> assignValue(Call& call) {
    const Shape shape = SS_TRY(shapeSetting(call));
    call.declare("out", call.dtype(declaredType(call)), shape);
    for (const std::string_view name :
         {"values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"}) {
        const auto values = call.op.attributes.reals(name);
        if (!values || values->empty())
            continue;
        if (std::ssize(*values) != elementCount(shape))
            return fail("{} values do not fill the shape {}", values->size(), formatShape(shape));
        if (!call.computes())
            return {};
        if (const auto* whole = std::get_if<Integers>(call.op.attributes.find(name)))
            call.fill("out", *whole);
        else
            call.fill("out", *values);
        break;
    }
    return {};
}

Result<void> arange(Call& call) {
    const double start = call.real("start");
    const double end = call.real("end");
    const double step = call.real("step");
    const double count = std::max(std::ceil((end - start) / step), 0.0);
    if (step == 0 || !(count < 0x1p58))
        return fail("there is no range from {} to {} in steps of {}", start, end, step);
    const DType dtype = call.dtype(call.has("start") ? call.input("start").dtype() : DType::Int64);
    call.declare("out", dtype, {static_cast<std::int64_t>(count)});
    if (!call.computes())
        return {};
    Reals out(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = start + static_cast<double>(i) * step;
    call.fill("out", std::move(out));
    return {};
}

Result<void> shapeOfTensor(Call& call) {
    const Value& value = call.value("input");
    const Shape shape = value.kind() == Value::Kind::SelectedRows
                            ? withLength(value.tensor().shape(), 0, value.height())
                            : value.tensor().shape();
    call.set("out",
             Tensor::of(call.definition.name == "shape" ? DType::Int32 : DType::Int64, {std::ssize(shape)}, shape));
    call.sharesLod = false;
    return {};
}

Result<void> countElements(Call& call) {
    call.set("out", Tensor::of(DType::Int64, {}, Integers{call.input("x").count()}));
    return {};
}

/// The random stream of the result "out", and each of its elements' index in the whole tensor.
struct Draws {
    RandomKey key;
    Integers indices;
};

Draws drawsFor(const Call& call) {
    const VarId variable = call.variableOf("out");
    // A recomputed or redirected copy must draw what the original drew.
    std::string_view name = variable == kNoVar ? std::string_view() : call.program.variable(variable).name;
    name = name.substr(0, std::min(name.find('@'), name.find(".subprog_")));
    Draws draws{RandomKey(call.options.seed).with(call.options.step).with(call.options.microBatch).with(name), {0}};

    const Shape& shape = call.result("out").shape();
    auto piece = call.options.pieceOf && variable != kNoVar ? call.options.pieceOf(variable, shape) : std::nullopt;
    if (!piece || piece->whole.size() != shape.size() || piece->region.size() != shape.size())
        piece = PieceOfWhole{shape, wholeRegion(shape)};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        Integers longer;
        longer.reserve(draws.indices.size() * shape[axis]);
        for (const std::int64_t outer : draws.indices)
            for (std::int64_t i = 0; i < shape[axis]; ++i)
                longer.push_back(outer * piece->whole[axis] + piece->region[axis].start + i);
        draws.indices = std::move(longer);
    }
    return draws;
}

template <typename Draw>
Result<void> random(Call& call, DType otherwise, Draw draw) {
    const Shape shape = SS_TRY(shapeSetting(call));
    call.declare("out", call.dtype(declaredType(call, otherwise)), shape);
    if (!call.computes())
        return {};
    const Draws draws = drawsFor(call);
    fillInBlocks(call, "out", {}, [&](const ElementBlock& block) {
        for (std::int64_t i = 0; i < block.count; ++i)
            block.of[0][i] = draw(draws.key, draws.indices[block.first + i]);
    });
    return {};
}

Result<void> uniform(Call& call) {
    const double low = call.real("min");
    const double span = call.real("max") - low;
    return random(call, DType::Float32,
                  [=](const RandomKey& key, std::int64_t i) { return low + span * key.uniform(i); });
}

Result<void> randomInteger(Call& call) {
    const double low = call.real("low");
    const double span = call.real("high") - low;
    if (span <= 0)
        return fail("'high' must be above 'low'");
    return random(call, DType::Int64,
                  [=](const RandomKey& key, std::int64_t i) { return low + std::floor(span * key.uniform(i)); });
}

/// The truncated form draws again while a number is over two deviations out.
Result<void> gaussian(Call& call) {
    const double mean = call.real("mean");
    const double deviation = call.real("std");
    const bool truncated = call.definition.name != "gaussian";
    return random(call, DType::Float32, [=](const RandomKey& key, std::int64_t i) {
        double number = key.normal(i);
        for (std::uint64_t attempt = 1; truncated && std::abs(number) > 2; ++attempt)
            number = key.with(attempt).normal(i);
        return mean + deviation * number;
    });
}

Result<void> seed(Call& call) {
    call.set("out", Tensor::filled(DType::Int32, {1}, call.real("seed")));
    return {};
}

/// What a kept element is multiplied by.
Result<double> dropoutFactor(Call& call) {
    const double p = call.real("p");
    if (!(p >= 0 && p <= 1))
        return fail("the probability {} is not between 0 and 1", p);
    const bool upscales = call.text("mode") == "upscale_in_train";
    if (call.flag("is_test"))
        return upscales ? 1 : 1 - p;
    return upscales && p < 1 ? 1 / (1 - p) : 1;
}

Result<void> dropout(Call& call) {
    const Tensor& x = call.input("x");
    const double factor = SS_TRY(dropoutFactor(call));
    const bool testing = call.flag("is_test");
    call.declareLike("out", x);
    call.declare("mask", DType::UInt8, testing ? Shape{0} : x.shape());
    if (!call.computes())
        return {};
    Reals out = x.toDoubles();
    Integers mask;
    if (!testing) {
        const double p = call.real("p");
        const Draws draws = drawsFor(call);
        for (const std::int64_t index : draws.indices)
            mask.push_back(draws.key.uniform(index) >= p);
    }
    for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = testing || mask[i] != 0 ? out[i] * factor : 0;
    call.fill("out", std::move(out));
    call.fill("mask", std::move(mask));
    return {};
}

Result<void> dropoutGradient(Call& call) {
    const Tensor& incoming = call.input("out_grad");
    const double factor = SS_TRY(dropoutFactor(call));
    const bool testing = call.flag("is_test");
    if (!testing)
        SS_TRY(call.expect("mask", incoming.shape()));
    call.declareLike("x_grad", incoming);
    if (!call.computes())
        return {};
    Reals out = incoming.toDoubles();
    const Integers mask = call.input("mask").toIntegers();
    for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = testing || mask[i] != 0 ? out[i] * factor : 0;
    call.fill("x_grad", std::move(out));
    return {};
}

} // namespace

void addSources(Registry& registry) {
    constexpr OpPattern kSource = OpPattern::Source;
    constexpr std::string_view kShapeOperand = "shape#:ShapeTensor|ShapeTensorList";
    constexpr std::string_view kShapeInDesc = "shape#^:ShapeTensor|ShapeTensorList";
    registry.add({.name = "full",
                  .desc = "fill_constant",
                  .inputs = "shape#^:ShapeTensor|ShapeTensorList value$^:ValueTensor",
                  .attributes = "shape=[] value=0.0 dtype",
                  .rule = full,
                  .pattern = kSource});
    registry.add({.name = "full_with_tensor",
                  .desc = "-",
                  .inputs = "value$ shape#",
                  .attributes = "shape value dtype",
                  .rule = full,
                  .pattern = kSource});
    // Paddle leaves these unset; zeros keep a run repeatable.
    registry.add({.name = "empty",
                  .inputs = kShapeOperand,
                  .attributes = "shape=[] value=0.0 dtype",
                  .rule = full,
                  .pattern = kSource});
    registry.add({.name = "zeros",
                  .desc = "-",
                  .inputs = kShapeOperand,
                  .attributes = "shape value=0.0 dtype",
                  .rule = full,
                  .pattern = kSource});
    registry.add({.name = "ones",
                  .desc = "-",
                  .inputs = kShapeOperand,
                  .attributes = "shape value=1.0 dtype",
                  .rule = full,
                  .pattern = kSource});
    registry.add({.name = "full_like zeros_like empty_like",
                  .desc = "fill_any_like fill_zeros_like",
                  .inputs = "x~ value$",
                  .attributes = "value=0.0 dtype",
                  .rule = fullLike,
                  .pattern = OpPattern::Elementwise});
    registry.add({.name = "ones_like",
                  .desc = "-",
                  .inputs = "x~",
                  .attributes = "value=1.0 dtype",
                  .rule = fullLike,
                  .pattern = OpPattern::Elementwise});
    registry.add({.name = "full_batch_size_like",
                  .desc = "fill_constant_batch_size_like",
                  .inputs = "input~",
                  .attributes = "shape value=0.0 dtype input_dim_idx=0 output_dim_idx=0",
                  .rule = fullBatchSizeLike});
    registry.add({.name = "full_int_array",
                  .inputs = "",
                  .attributes = "value=[] dtype",
                  .rule = fullIntArray,
                  .pattern = kSource});
    registry.add({.name = "assign_value",
                  .inputs = "output?~",
                  .outputs = "out>output",
                  .attributes = "shape=[] dtype",
                  .rule = assignValue,
                  .pattern = kSource,
                  .flops = 0});
    registry.add({.name = "arange",
                  .desc = "range",
                  .inputs = "start# end# step#",
                  .attributes = "start=0 end step=1 dtype",
                  .rule = arange,
                  .pattern = kSource});
    registry.add({.name = "shape", .inputs = "input~", .rule = shapeOfTensor, .flops = 0});
    registry.add({.name = "shape64", .desc = "-", .inputs = "input~", .rule = shapeOfTensor, .flops = 0});
    registry.add({.name = "numel", .desc = "size", .inputs = "x~:Input", .rule = countElements, .flops = 0});

    registry.add({.name = "uniform",
                  .desc = "uniform_random",
                  .inputs = "shape#:ShapeTensor|ShapeTensorList min$ max$",
                  .attributes = "shape=[] min=-1.0 max=1.0 dtype",
                  .rule = uniform,
                  .pattern = kSource});
    registry.add({.name = "gaussian",
                  .desc = "gaussian_random",
                  .inputs = kShapeOperand,
                  .attributes = "shape=[] mean=0.0 std=1.0 dtype",
                  .rule = gaussian,
                  .pattern = kSource});
    registry.add({.name = "truncated_gaussian_random",
                  .inputs = kShapeInDesc,
                  .attributes = "shape=[] mean=0.0 std=1.0 dtype",
                  .rule = gaussian,
                  .pattern = kSource});
    registry.add({.name = "randint",
                  .inputs = kShapeOperand,
                  .attributes = "shape=[] low=0 high dtype",
                  .rule = randomInteger,
                  .pattern = kSource});
    registry.add({.name = "seed", .inputs = "", .attributes = "seed=0", .rule = seed, .pattern = kSource});
    registry.add({.name = "dropout",
                  .inputs = "x seed_tensor?~:Seed p$:ProbTensor",
                  .outputs = "out mask",
                  .attributes = "p:dropout_prob=0.5 is_test=false mode:dropout_implementation=downgrade_in_infer",
                  .rule = dropout,
                  .gradient = {"mask out_grad p", "x_grad", dropoutGradient},
                  .pattern = OpPattern::Elementwise});
}

} // namespace shardscope::ops
