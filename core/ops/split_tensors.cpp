// Ops on one rank's piece of a tensor, and writing rows by index.

#include "ops/indexing.h"
#include "ops/own_piece.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ops {
namespace {

/// Logits whose classes are split over ranks.
struct SplitClasses {
    std::int64_t rows = 0;
    std::int64_t width = 0;
    /// The class of this rank's first column.
    std::int64_t first = 0;
    Shape perRow;
};

Result<SplitClasses> splitClassesOf(Call& call, std::string_view port) {
    const Shape& shape = call.input(port).shape();
    if (shape.empty() || shape.back() == 0)
        return fail("shape {} has no classes", formatShape(shape));
    const std::size_t last = shape.size() - 1;
    const std::int64_t rank = call.integer("rank");
    SplitClasses classes{countOf(shape, 0, last), shape.back(),
                         rank == kFromLayout ? startOfPiece(call, inputOf(call.op, port), shape, last)
                                             : timesLength(rank, shape.back()),
                         withLength(shape, static_cast<int>(last), 1)};
    SS_TRY(call.expect("label", classes.perRow));
    return classes;
}

double logSumExp(const double* first, std::int64_t count, std::int64_t stride) {
    double largest = first[0], total = 0;
    for (std::int64_t i = 0; i < count; ++i)
        largest = std::max(largest, first[i * stride]);
    for (std::int64_t i = 0; i < count; ++i)
        total += std::exp(first[i * stride] - largest);
    return largest + std::log(total);
}

/// For each row: the logarithm of the sum of this rank's exponentials, and the label's logit or else 0.
Reals statisticsOf(const Reals& logits, const Integers& labels, const SplitClasses& classes) {
    Reals statistics;
    for (std::int64_t row = 0; row < classes.rows; ++row) {
        const double* line = logits.data() + row * classes.width;
        const bool own = labels[row] >= classes.first && labels[row] - classes.first < classes.width;
        statistics.push_back(logSumExp(line, classes.width, 1));
        statistics.push_back(own ? line[labels[row] - classes.first] : 0);
    }
    return statistics;
}

Result<void> softmaxStatistics(Call& call) {
    const SplitClasses classes = SS_TRY(splitClassesOf(call, "logits"));
    const DType dtype = call.input("logits").dtype();
    call.declare("out", dtype == DType::Float64 ? dtype : DType::Float32,
                 withLength(classes.perRow, static_cast<int>(classes.perRow.size()) - 1, 2));
    if (call.computes())
        call.fill("out", statisticsOf(call.elements("logits"), call.input("label").toIntegers(), classes));
    return {};
}

/// Paddle's op exchanges the statistics inside its kernel. Here they are an operand, gathered by a call that the
/// timeline shows; without them only a rank that holds all classes has values.
Result<void> splitCrossEntropy(Call& call) {
    const SplitClasses classes = SS_TRY(splitClassesOf(call, "logits"));
    const Tensor& logits = call.input("logits");
    const std::int64_t ranks = std::max<std::int64_t>(call.integer("nranks"), 1);
    const bool gathered = call.has("statistics");
    SS_TRY(call.expect("statistics", {classes.rows, 2, ranks}));
    call.declareLike("softmax", logits);
    call.declare("loss", logits.dtype(), classes.perRow);
    if ((ranks > 1 && !gathered) || !call.computes())
        return {};
    const Integers labels = call.input("label").toIntegers();
    const std::int64_t ignored = call.integer("ignore_index");
    Reals elements = logits.toDoubles(), loss(classes.rows, 0.0);
    const Reals statistics = gathered ? call.elements("statistics") : statisticsOf(elements, labels, classes);
    for (std::int64_t row = 0; row < classes.rows; ++row) {
        const double* pairs = statistics.data() + row * 2 * ranks;
        const double logTotal = logSumExp(pairs, ranks, 2);
        for (std::int64_t i = row * classes.width; i < (row + 1) * classes.width; ++i)
            elements[i] = std::exp(elements[i] - logTotal);
        if (labels[row] == ignored)
            continue;
        if (labels[row] < 0 || labels[row] / ranks >= classes.width)
            return fail("the label {} is outside the {} classes", labels[row], ranks * classes.width);
        loss[row] = logTotal;
        for (std::int64_t rank = 0; rank < ranks; ++rank)
            loss[row] -= pairs[2 * rank + 1];
    }
    call.fill("softmax", std::move(elements));
    call.fill("loss", std::move(loss));
    return {};
}

Result<void> splitCrossEntropyGradient(Call& call) {
    const SplitClasses classes = SS_TRY(splitClassesOf(call, "softmax"));
    SS_TRY(call.expect("loss_grad", classes.perRow));
    call.declareLike("logits_grad", call.input("softmax"));
    if (!call.computes())
        return {};
    const Integers labels = call.input("label").toIntegers();
    const std::int64_t ignored = call.integer("ignore_index");
    const Reals incoming = call.elements("loss_grad");
    Reals out = call.elements("softmax");
    for (std::int64_t row = 0; row < classes.rows; ++row) {
        for (std::int64_t i = 0; i < classes.width; ++i) {
            double& element = out[row * classes.width + i];
            element = labels[row] == ignored ? 0 : incoming[row] * (element - (classes.first + i == labels[row]));
        }
    }
    call.fill("logits_grad", std::move(out));
    return {};
}

/// The one of `parts` equal parts along `axis` that the result's layout gives to this rank.
Result<void> takeShard(Call& call) {
    const Tensor& x = call.input("x");
    const int axis = SS_TRY(axisOf(call.integer("axis"), x.shape()));
    const std::int64_t parts = call.integer("parts");
    if (x.shape().empty() || parts < 1 || x.shape()[axis] % parts != 0)
        return fail("axis {} of shape {} cannot be cut into {} equal parts", axis, formatShape(x.shape()), parts);
    const std::int64_t length = x.shape()[axis] / parts;
    call.declare("out", x.dtype(), withLength(x.shape(), axis, length));
    call.bytes = call.flag("copies") ? 2 * std::max<Bytes>(call.result("out").bytes(), 0) : 0;
    if (!call.computes())
        return {};
    const std::int64_t start = startOfPiece(call, call.variableOf("out"), call.result("out").shape(), axis);
    if (start + length > x.shape()[axis])
        return fail("the result's layout has more than {} parts", parts);
    call.fill("out", slice(x, axis, {start, start + length}));
    return {};
}

/// Replaces the rows that `index` names. Where it repeats, the last update wins, or without `overwrite` their sum.
/// As in Paddle, each of the repeats gets the row's gradient.
Result<void> scatterRows(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& x = call.input(gradient ? "out_grad" : "x");
    const Tensor& index = call.input("index");
    if (x.shape().empty() || isFloating(index.dtype()))
        return fail("{} cannot index the rows of {}", describe(index), describe(x));
    SS_TRY(call.expect("updates", withLength(x.shape(), 0, index.count())));
    call.declareLike(gradient ? "x_grad" : "out", x);
    Integers rows = index.known() ? index.toIntegers() : Integers();
    for (std::int64_t& row : rows) {
        if (row < -x.shape()[0] || row >= x.shape()[0])
            return fail("axis 0 of {} has no index {}", formatShape(x.shape()), row);
        row += row < 0 ? x.shape()[0] : 0;
    }
    if (!call.computes())
        return {};
    const std::int64_t width = countOf(x.shape(), 1, x.shape().size());
    Reals out = x.toDoubles();
    for (const std::int64_t row : rows)
        std::fill_n(out.begin() + row * width, width, 0.0);
    if (gradient) {
        call.fill("updates_grad", takeAlong(x, 0, rows));
    } else {
        const Reals updates = call.elements("updates");
        const bool overwrites = call.flag("overwrite");
        for (std::int64_t i = 0; i < std::ssize(updates); ++i) {
            double& element = out[rows[i / width] * width + i % width];
            element = updates[i] + (overwrites ? 0 : element);
        }
    }
    call.fill(gradient ? "x_grad" : "out", std::move(out));
    return {};
}

} // namespace

void addSplitTensors(Registry& registry) {
    registry.add({.name = "c_softmax_statistics",
                  .inputs = "logits label",
                  .attributes = "rank=0",
                  .rule = softmaxStatistics,
                  .flops = 3});
    registry.add({.name = "c_softmax_with_cross_entropy",
                  .inputs = "logits label statistics?",
                  .outputs = "softmax loss",
                  .attributes = "ignore_index=-100 rank=0 nranks=1",
                  .rule = splitCrossEntropy,
                  .gradient = {"softmax label loss_grad", "logits_grad", splitCrossEntropyGradient},
                  .flops = 5});
    registry.add({.name = "take_shard", .attributes = "axis=0 parts=1 copies=false", .rule = takeShard, .flops = 0});
    registry.add({.name = "scatter",
                  .inputs = "x index:Ids updates",
                  .attributes = "overwrite=true",
                  .rule = scatterRows,
                  .gradient = {"index updates~ out_grad", "x_grad updates_grad", scatterRows}});
}

} // namespace shardscope::ops
