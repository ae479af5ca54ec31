// Arithmetic, comparison and logic between tensors, element by element.

#include "ops/blocks.h"
#include "ops/indexing.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ops {
namespace {

/// Leaves the result in `x`.
template <typename T>
using PairLoop = void (*)(T* x, const T* y, std::int64_t count);

template <typename T, typename Function>
PairLoop<T> pairLoopOf(Function) {
    return [](T* x, const T* y, std::int64_t count) {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i)
            x[i] = static_cast<T>(Function()(x[i], y[i]));
    };
}

struct Binary {
    std::string_view name;
    std::string_view desc;
    PairLoop<double> real = nullptr;
    /// Ids are 64 bits wide, which a double cannot hold. Without this loop, integers go through `real`.
    PairLoop<std::int64_t> whole = nullptr;
    /// Empty if there is no gradient.
    std::string_view gradientInputs;
    /// The derivatives. Null stands for 1, and for `ySign`.
    PairLoop<double> byX = nullptr;
    PairLoop<double> byY = nullptr;
    double ySign = 1;
    bool givesBool = false;
    bool divides = false;
};

DType promoted(DType a, DType b) {
    if (a == b || b == DType::Unknown)
        return a;
    if (isFloating(a) != isFloating(b))
        return isFloating(a) ? a : b;
    if (isFloating(a) && sizeOf(a) == sizeOf(b))
        return DType::Float32;
    return sizeOf(a) >= sizeOf(b) && a != DType::Bool ? a : b;
}

struct Operands {
    Tensor x;
    Tensor y;
    Shape shape;
};

/// ProgramDesc's `axis` says where the shorter shape starts: [3] meets [2, 3, 4] at axis 1 as [3, 1].
Result<Operands> aligned(Call& call) {
    Operands operands{call.input("x"), call.input("y"), {}};
    const std::int64_t axis = call.integer("axis");
    if (axis >= 0 && operands.x.shape().size() != operands.y.shape().size()) {
        Tensor& shorter = operands.x.shape().size() < operands.y.shape().size() ? operands.x : operands.y;
        const std::int64_t rank = std::max(std::ssize(operands.x.shape()), std::ssize(operands.y.shape()));
        Shape shape = shorter.shape();
        while (!shape.empty() && shape.back() == 1)
            shape.pop_back();
        if (axis + std::ssize(shape) > rank)
            return fail("shapes {} and {} do not meet at axis {}", formatShape(operands.x.shape()),
                        formatShape(operands.y.shape()), axis);
        shape.resize(rank - axis, 1);
        shorter = shorter.reshaped(shape);
    }
    operands.shape = SS_TRY(broadcastShapes(operands.x.shape(), operands.y.shape()));
    return operands;
}

Result<void> combine(Call& call, const Binary& binary) {
    const Operands operands = SS_TRY(aligned(call));
    const DType dtype = promoted(operands.x.dtype(), operands.y.dtype());
    call.declare("out", binary.givesBool ? DType::Bool : dtype, operands.shape);
    if (!call.computes())
        return {};
    if (isInteger(dtype) && binary.whole != nullptr) {
        Integers out = expanded(operands.x, operands.shape).toIntegers();
        const Integers right = expanded(operands.y, operands.shape).toIntegers();
        if (binary.divides && std::ranges::find(right, 0) != right.end())
            return fail("an integer is divided by zero");
        binary.whole(out.data(), right.data(), std::ssize(out));
        call.fill("out", std::move(out));
    } else {
        fillInBlocks(call, "out", {repeatable(operands.x, operands.shape), repeatable(operands.y, operands.shape)},
                     [&](const ElementBlock& block) { binary.real(block.of[0], block.of[1], block.count); });
    }
    return {};
}

Result<void> combineGradient(Call& call, const Binary& binary) {
    const Operands operands = SS_TRY(aligned(call));
    SS_TRY(call.expect("out_grad", operands.shape));
    if (!call.computes())
        return {};
    const Tensor& incoming = call.input("out_grad");
    const auto give = [&](std::string_view port, const Tensor& operand, PairLoop<double> derivative, double sign) {
        if (!call.wants(port))
            return;
        if (derivative == nullptr && sign == 1 && operand.count() == incoming.count())
            return call.fill(port, incoming);
        if (incoming.count() == 0)
            return call.fill(port, Reals(operand.count(), 0.0));
        Blockwise work{{incoming}, incoming.count()};
        if (derivative != nullptr)
            work.operands = {incoming, repeatable(operands.x, operands.shape), repeatable(operands.y, operands.shape)};
        const bool whole = operand.count() == incoming.count();
        if (!whole && repeatsTo(operand.shape(), operands.shape))
            work.row = work.sumCount = operand.count();
        else
            work.results = {whole ? call.result(port).dtype() : DType::Float64};
        const BlockResults results = runInBlocks(work, [&](const ElementBlock& block) {
            double* out = block.of[0];
            if (derivative != nullptr) {
                derivative(block.of[1], block.of[2], block.count);
                pairLoopOf<double>(std::multiplies())(out, block.of[1], block.count);
            }
            for (std::int64_t i = 0; sign != 1 && i < block.count; ++i)
                out[i] *= sign;
            for (std::int64_t start = 0; work.sumCount > 0 && start < block.count; start += work.row)
                pairLoopOf<double>(std::plus())(block.sums, out + start, work.row);
        });
        if (work.sumCount > 0)
            call.fill(port, results.sums);
        else if (whole)
            call.fill(port, results.tensors[0]);
        else
            call.fill(port, summedTo(results.tensors[0].toDoubles(), operands.shape, operand.shape()));
    };
    give("x_grad", operands.x, binary.byX, 1);
    give("y_grad", operands.y, binary.byY, binary.ySign);
    return {};
}

void add(Registry& registry, const Binary& binary) {
    Entry entry{.name = binary.name,
                .desc = binary.desc,
                .inputs = "x y",
                .attributes = "axis=-1",
                .rule = [binary](Call& call) { return combine(call, binary); },
                .pattern = OpPattern::Broadcast};
    if (!binary.gradientInputs.empty())
        entry.gradient = {binary.gradientInputs, "x_grad y_grad",
                          [binary](Call& call) { return combineGradient(call, binary); }};
    registry.add(entry);
}

template <typename Function>
void addTest(Registry& registry, std::string_view name, Function function) {
    add(registry, {.name = name,
                   .real = pairLoopOf<double>(function),
                   .whole = pairLoopOf<std::int64_t>(function),
                   .givesBool = true});
}

/// Integers wrap, as on a device.
using Bits = std::uint64_t;

std::int64_t quotient(std::int64_t x, std::int64_t y) {
    return y == -1 ? static_cast<std::int64_t>(-static_cast<Bits>(x)) : x / y;
}

/// Takes the sign of the divisor, as Python's does.
std::int64_t modulo(std::int64_t x, std::int64_t y) {
    const std::int64_t rest = y == -1 ? 0 : x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

void addBinaries(Registry& registry) {
    using I = std::int64_t;
    add(registry, {.name = "add",
                   .desc = "elementwise_add grad_add",
                   .real = pairLoopOf<double>([](double x, double y) { return x + y; }),
                   .whole = pairLoopOf<I>([](Bits x, Bits y) { return x + y; }),
                   .gradientInputs = "x~ y~ out_grad"});
    add(registry, {.name = "subtract",
                   .desc = "elementwise_sub",
                   .real = pairLoopOf<double>([](double x, double y) { return x - y; }),
                   .whole = pairLoopOf<I>([](Bits x, Bits y) { return x - y; }),
                   .gradientInputs = "x~ y~ out_grad",
                   .ySign = -1});
    add(registry, {.name = "multiply",
                   .desc = "elementwise_mul",
                   .real = pairLoopOf<double>([](double x, double y) { return x * y; }),
                   .whole = pairLoopOf<I>([](Bits x, Bits y) { return x * y; }),
                   .gradientInputs = "x y out_grad",
                   .byX = pairLoopOf<double>([](double, double y) { return y; }),
                   .byY = pairLoopOf<double>([](double x, double) { return x; })});
    add(registry, {.name = "divide",
                   .desc = "elementwise_div",
                   .real = pairLoopOf<double>([](double x, double y) { return x / y; }),
                   .whole = pairLoopOf<I>([](I x, I y) { return quotient(x, y); }),
                   .gradientInputs = "x y out? out_grad",
                   .byX = pairLoopOf<double>([](double, double y) { return 1 / y; }),
                   .byY = pairLoopOf<double>([](double x, double y) { return -x / y / y; }),
                   .divides = true});
    // In a tie the gradient goes to y, as in Paddle 2.
    const auto larger = [](auto x, auto y) { return x > y || x != x ? x : y; };
    const auto smaller = [](auto x, auto y) { return x < y || x != x ? x : y; };
    add(registry, {.name = "maximum",
                   .desc = "elementwise_max",
                   .real = pairLoopOf<double>(larger),
                   .whole = pairLoopOf<I>(larger),
                   .gradientInputs = "x y out_grad",
                   .byX = pairLoopOf<double>([](double x, double y) { return x > y; }),
                   .byY = pairLoopOf<double>([](double x, double y) { return x <= y; })});
    add(registry, {.name = "minimum",
                   .desc = "elementwise_min",
                   .real = pairLoopOf<double>(smaller),
                   .whole = pairLoopOf<I>(smaller),
                   .gradientInputs = "x y out_grad",
                   .byX = pairLoopOf<double>([](double x, double y) { return x < y; }),
                   .byY = pairLoopOf<double>([](double x, double y) { return x >= y; })});
    add(registry, {.name = "elementwise_pow",
                   .real = pairLoopOf<double>([](double x, double y) { return std::pow(x, y); }),
                   .gradientInputs = "x y out_grad",
                   .byX = pairLoopOf<double>([](double x, double y) { return y * std::pow(x, y - 1); }),
                   .byY = pairLoopOf<double>([](double x, double y) { return std::log(x) * std::pow(x, y); })});
    add(registry, {.name = "remainder",
                   .desc = "elementwise_mod",
                   .real = pairLoopOf<double>([](double x, double y) {
                       const double rest = std::fmod(x, y);
                       return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
                   }),
                   .whole = pairLoopOf<I>([](I x, I y) { return modulo(x, y); }),
                   .divides = true});
    add(registry,
        {.name = "floor_divide",
         .desc = "elementwise_floordiv",
         .real = pairLoopOf<double>([](double x, double y) { return std::floor(x / y); }),
         .whole = pairLoopOf<I>([](I x, I y) { return quotient(x, y) - (modulo(x, y) != 0 && (x < 0) != (y < 0)); }),
         .divides = true});
    add(registry, {.name = "bitwise_and",
                   .real = pairLoopOf<double>([](double x, double y) { return x != 0 && y != 0; }),
                   .whole = pairLoopOf<I>([](I x, I y) { return x & y; })});
    add(registry, {.name = "bitwise_or",
                   .real = pairLoopOf<double>([](double x, double y) { return x != 0 || y != 0; }),
                   .whole = pairLoopOf<I>([](I x, I y) { return x | y; })});
    addTest(registry, "equal", [](auto x, auto y) { return x == y; });
    addTest(registry, "not_equal", [](auto x, auto y) { return x != y; });
    addTest(registry, "less_than", [](auto x, auto y) { return x < y; });
    addTest(registry, "less_equal", [](auto x, auto y) { return x <= y; });
    addTest(registry, "greater_than", [](auto x, auto y) { return x > y; });
    addTest(registry, "greater_equal", [](auto x, auto y) { return x >= y; });
    addTest(registry, "logical_and", [](auto x, auto y) { return x != 0 && y != 0; });
    addTest(registry, "logical_or", [](auto x, auto y) { return x != 0 || y != 0; });
    addTest(registry, "logical_xor", [](auto x, auto y) { return (x != 0) != (y != 0); });
}

/// factor * x + shift. An integer tensor takes both as integers, as in Paddle.
Result<void> affine(Call& call, double factor, double shift, bool shiftsLast) {
    const Tensor& x = call.input("x");
    call.declareLike("out", x);
    if (!call.computes())
        return {};
    if (isInteger(x.dtype())) {
        const Integers terms = Tensor::of(DType::Int64, {2}, Reals{factor, shift}).toIntegers();
        const Bits a = terms[0];
        const Bits b = terms[1];
        Integers out = x.toIntegers();
        for (std::int64_t& element : out)
            element = static_cast<std::int64_t>(shiftsLast ? a * element + b : a * (element + b));
        call.fill("out", std::move(out));
        return {};
    }
    fillInBlocks(call, "out", {x}, [=](const ElementBlock& block) {
        // Adding -0.0 changes no number, not even a zero's sign.
        const double before = shiftsLast ? -0.0 : shift;
        const double after = shiftsLast ? shift : -0.0;
        double* out = block.of[0];
#pragma omp simd
        for (std::int64_t i = 0; i < block.count; ++i)
            out[i] = factor * (out[i] + before) + after;
    });
    return {};
}

Result<void> scale(Call& call) {
    const double factor = call.real("scale");
    const double bias = call.real("bias");
    return affine(call, factor, bias, call.flag("bias_after_scale"));
}

Result<void> increment(Call& call) {
    return affine(call, 1, call.real("value"), true);
}

Result<void> cast(Call& call) {
    const Tensor& x = call.input("x");
    const DType dtype = call.dtype(DType::Unknown);
    if (dtype == DType::Unknown)
        return fail("the type to cast to is missing");
    call.declare("out", dtype, x.shape());
    if (call.computes())
        call.fill("out", x);
    return {};
}

/// Sparse gradients add up by putting their rows together.
Result<void> joinSelectedRows(Call& call) {
    Integers rows;
    for (const Value& term : call.values("inputs"))
        rows.insert(rows.end(), term.rows().begin(), term.rows().end());
    call.set("out", Value::selectedRows(SS_TRY(concat(call.inputs("inputs"), 0)), rows, call.value("inputs").height()));
    return {};
}

Result<void> addAll(Call& call) {
    const auto terms = call.values("inputs");
    if (std::ranges::all_of(terms, [](const Value& term) { return term.kind() == Value::Kind::SelectedRows; }))
        return joinSelectedRows(call);
    std::vector<Tensor> dense;
    for (const Value& term : terms) {
        const Tensor tensor = densified(term);
        // Paddle skips an empty term.
        if (tensor.count() == 0 && terms.size() > 1)
            continue;
        if (!dense.empty() && tensor.shape() != dense[0].shape() && (tensor.count() != 1 || dense[0].count() != 1))
            return fail("shapes {} and {} cannot be summed", formatShape(dense[0].shape()),
                        formatShape(tensor.shape()));
        dense.push_back(tensor);
    }
    call.declareLike("out", dense.empty() ? terms[0].tensor() : dense[0]);
    call.flops = static_cast<double>(call.result("out").count()) * static_cast<double>(terms.size() - 1);
    if (!call.computes() || !std::ranges::all_of(dense, &Tensor::known))
        return {};
    // A block has room for only so many operands, so longer sums go on from a total in double.
    const std::size_t most = ElementBlock().of.size();
    while (dense.size() > 1) {
        const auto taken = static_cast<std::ptrdiff_t>(std::min(most, dense.size()));
        const DType dtype = dense.size() > most ? DType::Float64 : call.result("out").dtype();
        const Blockwise work{{dense.begin(), dense.begin() + taken}, dense[0].count(), {dtype}};
        dense.erase(dense.begin() + 1, dense.begin() + taken);
        dense[0] = runInBlocks(work, [&](const ElementBlock& block) {
                       for (std::ptrdiff_t term = 1; term < taken; ++term)
                           pairLoopOf<double>(std::plus())(block.of[0], block.of[term], block.count);
                   }).tensors[0];
    }
    call.fill("out", dense[0]);
    return {};
}

Result<void> addAllGradient(Call& call) {
    call.setList("inputs_grad", std::vector<Value>(call.values("inputs").size(), call.input("out_grad")));
    return {};
}

Result<Shape> whereShape(const Call& call) {
    return broadcastShapes(call.input("condition").shape(),
                           SS_TRY(broadcastShapes(call.input("x").shape(), call.input("y").shape())));
}

Result<void> where(Call& call) {
    const Shape shape = SS_TRY(whereShape(call));
    const DType dtype = promoted(call.input("x").dtype(), call.input("y").dtype());
    call.declare("out", dtype, shape);
    if (!call.computes())
        return {};
    const Integers condition = expanded(call.input("condition"), shape).toIntegers();
    const Tensor y = expanded(call.input("y").cast(dtype), shape);
    call.fill("out", expanded(call.input("x").cast(dtype), shape).visit([&]<typename T>(std::vector<T> out) {
        const std::span<const T> otherwise = y.elements<T>();
        for (std::size_t i = 0; i < out.size(); ++i)
            out[i] = condition[i] != 0 ? out[i] : otherwise[i];
        return Tensor::of(dtype, shape, std::move(out));
    }));
    return {};
}

Result<void> whereGradient(Call& call) {
    const Shape shape = SS_TRY(whereShape(call));
    SS_TRY(call.expect("out_grad", shape));
    if (!call.computes())
        return {};
    const Integers condition = expanded(call.input("condition"), shape).toIntegers();
    Reals toX = call.elements("out_grad");
    Reals toY = toX;
    for (std::size_t i = 0; i < toX.size(); ++i)
        (condition[i] != 0 ? toY : toX)[i] = 0;
    call.fill("x_grad", summedTo(std::move(toX), shape, call.input("x").shape()));
    call.fill("y_grad", summedTo(std::move(toY), shape, call.input("y").shape()));
    return {};
}

} // namespace

void addArithmetic(Registry& registry) {
    addBinaries(registry);
    registry.add({.name = "scale",
                  .inputs = "x scale$:ScaleTensor",
                  .attributes = "scale=1.0 bias=0.0 bias_after_scale=true",
                  .rule = scale,
                  .pattern = OpPattern::Elementwise});
    registry.add(
        {.name = "increment", .attributes = "value:step=1.0", .rule = increment, .pattern = OpPattern::Elementwise});
    registry.add({.name = "cast", .attributes = "dtype:out_dtype", .rule = cast, .pattern = OpPattern::Elementwise});
    registry.add({.name = "add_n",
                  .desc = "sum",
                  .inputs = "inputs*:X",
                  .rule = addAll,
                  .gradient = {"inputs~ out_grad", "inputs_grad", addAllGradient},
                  .pattern = OpPattern::Elementwise});
    registry.add({.name = "where",
                  .inputs = "condition x y",
                  .rule = where,
                  .gradient = {"condition x~ y~ out_grad", "x_grad y_grad", whereGradient},
                  .pattern = OpPattern::Broadcast});
}

} // namespace shardscope::ops
