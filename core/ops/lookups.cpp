// Ops that pick elements by index, or find the indices: embeddings, gathers and top-k.

#include "ops/indexing.h"
#include "ops/own_piece.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope::ops {
namespace {

Result<void> expectIntegers(const Call& call, std::string_view port) {
    if (isFloating(call.input(port).dtype()))
        return fail("'{}' must hold integers, but is {}", port, describe(call.input(port)));
    return {};
}

struct TableLookup {
    Shape result;
    /// The table's row for each id, or -1 where the result is zeros. Absent if that cannot be told.
    std::optional<Integers> rows;
};

Result<TableLookup> lookUp(Call& call) {
    const Tensor& ids = call.input("x");
    const Shape& table = call.input("weight").shape();
    const std::string_view name =
        (call.definition.forward != nullptr ? *call.definition.forward : call.definition).name;
    SS_TRY(expectIntegers(call, "x"));
    if (table.size() != 2)
        return fail("a table needs two axes, but has shape {}", formatShape(table));
    TableLookup lookup{ids.shape(), {}};
    if (name == "lookup_table" && !lookup.result.empty() && lookup.result.back() == 1)
        lookup.result.pop_back();
    lookup.result.push_back(table[1]);
    if (!ids.known())
        return lookup;
    Integers rows = ids.toIntegers();
    if (name == "c_embedding") {
        // The other ranks hold the other rows.
        const std::int64_t stated = call.integer("start_index");
        const std::int64_t first =
            stated == kFromLayout ? startOfPiece(call, inputOf(call.op, "weight"), table, 0) : stated;
        for (std::int64_t& row : rows)
            row = row >= first && row < first + table[0] ? row - first : -1;
    } else {
        const std::int64_t padding = call.integer("padding_idx");
        for (std::int64_t& row : rows) {
            if (padding != -1 && row == padding) {
                row = -1;
            } else if (row < 0 || row >= table[0]) {
                // A table that lives on servers is declared with a token height.
                if (call.op.attributes.flag("is_distributed").value_or(false))
                    return lookup;
                return fail("the id {} is outside the table's {} rows", row, table[0]);
            }
        }
    }
    lookup.rows = std::move(rows);
    return lookup;
}

Result<void> embed(Call& call) {
    const TableLookup lookup = SS_TRY(lookUp(call));
    call.declare("out", call.input("weight").dtype(), lookup.result);
    call.flops = 0;
    call.bytes = 2 * std::max<Bytes>(call.result("out").bytes(), 0);
    if (lookup.rows && call.computes())
        call.fill("out", takeAlong(call.input("weight"), 0, *lookup.rows));
    return {};
}

Result<void> embedGradient(Call& call) {
    const TableLookup lookup = SS_TRY(lookUp(call));
    SS_TRY(call.expect("out_grad", lookup.result));
    const Shape& table = call.input("weight").shape();
    const Tensor& incoming = call.input("out_grad");
    call.sharesLod = false;
    call.flops = static_cast<double>(incoming.count());
    const bool sparse = call.op.shortType() == "embedding_sparse_grad" ||
                        (call.op.dialect == Dialect::Desc && call.op.attributes.flag("is_sparse").value_or(false));
    if (sparse) {
        const Tensor& ids = call.input("x");
        const Tensor rows = incoming.reshaped({ids.count(), table[1]}).withLod({});
        const bool ownRows = lookup.rows && call.definition.name == "c_embedding_grad";
        call.set("weight_grad", Value::selectedRows(lookup.rows ? rows : rows.withoutElements(),
                                                    ownRows       ? *lookup.rows
                                                    : ids.known() ? ids.toIntegers()
                                                                  : Integers(),
                                                    table[0]));
    } else if (lookup.rows && call.computes()) {
        call.fill("weight_grad", addAlong(table, 0, *lookup.rows, incoming.toDoubles()));
    }
    return {};
}

/// Negative indices count from the end.
Result<Integers> positionsIn(const Tensor& index, const Shape& shape, int axis) {
    Integers positions = index.known() ? index.toIntegers() : Integers();
    for (std::int64_t& position : positions) {
        if (position < -shape[axis] || position >= shape[axis])
            return fail("axis {} of {} has no index {}", axis, formatShape(shape), position);
        position += position < 0 ? shape[axis] : 0;
    }
    return positions;
}

/// Runs an op that takes `positions` along an axis of its operand seen as `shape`, or that op's gradient.
Result<void> take(Call& call, const Shape& shape, int axis, const Integers& positions, const Shape& result) {
    const Tensor& x = call.input("x");
    SS_TRY(call.expect("out_grad", result));
    call.declare("out", x.dtype(), result);
    call.sharesLod = false;
    if (!call.computes())
        return {};
    if (call.definition.forward != nullptr)
        call.fill("x_grad", addAlong(shape, axis, positions, call.elements("out_grad")));
    else
        call.fill("out", takeAlong(x.reshaped(shape), axis, positions));
    return {};
}

Result<void> gather(Call& call) {
    const Shape& shape = call.input("x").shape();
    const Tensor& index = call.input("index");
    SS_TRY(expectIntegers(call, "index"));
    if (shape.empty())
        return fail("a scalar cannot be indexed");
    const int axis = SS_TRY(axisOf(call.integer("axis"), shape));
    Shape result = withLength(shape, axis, index.count());
    if (index.shape().empty())
        result.erase(result.begin() + axis);
    return take(call, shape, axis, SS_TRY(positionsIn(index, shape, axis)), result);
}

/// The last axis of `index` holds coordinates on the leading axes of `x`.
Result<void> gatherByCoordinates(Call& call) {
    const Shape& shape = call.input("x").shape();
    const Tensor& index = call.input("index");
    SS_TRY(expectIntegers(call, "index"));
    if (index.shape().empty() || index.shape().back() < 1 || index.shape().back() > std::ssize(shape))
        return fail("an index of shape {} does not address shape {}", formatShape(index.shape()), formatShape(shape));
    const std::int64_t depth = index.shape().back();
    Shape result(index.shape().begin(), index.shape().end() - 1);
    result.insert(result.end(), shape.begin() + depth, shape.end());
    Integers positions(index.known() ? index.count() / depth : 0, 0);
    for (int axis = 0; axis < depth && index.known(); ++axis) {
        const Tensor column = takeAlong(index, static_cast<int>(index.shape().size()) - 1, {axis});
        const Integers coordinates = SS_TRY(positionsIn(column, shape, axis));
        for (std::size_t i = 0; i < positions.size(); ++i)
            positions[i] = positions[i] * shape[axis] + coordinates[i];
    }
    return take(call, {countOf(shape, 0, depth), countOf(shape, depth, shape.size())}, 0, positions, result);
}

/// Each element of `index` picks along `axis` at its own place on the other axes.
Result<void> takeAlongAxis(Call& call) {
    const Shape& shape = call.input("x").shape();
    const Tensor& index = call.input("index");
    SS_TRY(expectIntegers(call, "index"));
    const int axis = SS_TRY(axisOf(call.integer("axis"), shape));
    if (shape.empty() || index.shape().size() != shape.size() || withLength(index.shape(), axis, shape[axis]) != shape)
        return fail("an index of shape {} does not address shape {}", formatShape(index.shape()), formatShape(shape));
    Integers positions = SS_TRY(positionsIn(index, shape, axis));
    const AroundAxis parts(index.shape(), axis);
    for (std::int64_t outer = 0, next = 0; next < std::ssize(positions); ++outer)
        for (std::int64_t i = 0; i < parts.length; ++i)
            for (std::int64_t inner = 0; inner < parts.inner; ++inner, ++next)
                positions[next] = (outer * shape[axis] + positions[next]) * parts.inner + inner;
    return take(call, {elementCount(shape)}, 0, positions, index.shape());
}

Result<void> oneHot(Call& call) {
    const Tensor& x = call.input("x");
    const std::int64_t depth = call.integer("num_classes");
    if (depth < 1)
        return fail("there cannot be {} classes", depth);
    Shape shape = x.shape();
    if (call.op.type == "one_hot" && !shape.empty() && shape.back() == 1)
        shape.pop_back();
    shape.push_back(depth);
    call.declare("out", call.dtype(DType::Float32), shape);
    if (!call.computes())
        return {};
    const bool lenient = call.flag("allow_out_of_range");
    Reals out(elementCount(shape), 0.0);
    for (std::int64_t i = 0; i < x.count(); ++i) {
        if (const std::int64_t label = x.integerAt(i); label >= 0 && label < depth)
            out[i * depth + label] = 1;
        else if (!lenient)
            return fail("the label {} is outside the {} classes", label, depth);
    }
    call.fill("out", std::move(out));
    return {};
}

/// Top-k and argsort. Ties keep their order, and NaN counts as the largest.
Result<void> rankAlongAxis(Call& call) {
    const Tensor& x = call.input("x");
    const int axis = SS_TRY(axisOf(call.integer("axis"), x.shape()));
    const AroundAxis parts(x.shape(), axis);
    const bool sorts = call.definition.name == "argsort";
    const std::int64_t k = sorts ? parts.length : call.integer("k");
    if (k < 0 || k > parts.length || (k == 0 && x.shape().empty()))
        return fail("axis {} of {} has no top {}", axis, formatShape(x.shape()), k);
    const bool descending = call.flag(sorts ? "descending" : "largest");
    call.declare("out", x.dtype(), withLength(x.shape(), axis, k));
    call.declare("indices", DType::Int64, withLength(x.shape(), axis, k));
    if (!call.computes())
        return {};
    const Reals elements = x.toDoubles();
    Integers indices(parts.outer * k * parts.inner);
    Integers sources(indices.size());
    Integers order(parts.length);
    for (std::int64_t outer = 0; outer < parts.outer; ++outer) {
        for (std::int64_t inner = 0; inner < parts.inner; ++inner) {
            const std::int64_t first = outer * parts.length * parts.inner + inner;
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
                const double low = elements[first + (descending ? b : a) * parts.inner];
                const double high = elements[first + (descending ? a : b) * parts.inner];
                return low < high || (std::isnan(high) && !std::isnan(low));
            });
            for (std::int64_t i = 0; i < k; ++i) {
                indices[(outer * k + i) * parts.inner + inner] = order[i];
                sources[(outer * k + i) * parts.inner + inner] = first + order[i] * parts.inner;
            }
        }
    }
    call.fill("out", takeAlong(x.reshaped({x.count()}), 0, sources));
    call.fill("indices", std::move(indices));
    return {};
}

/// The share of rows whose label is among their top indices.
Result<void> accuracy(Call& call) {
    const Tensor& indices = call.input("indices");
    if (indices.shape().size() != 2)
        return fail("'indices' needs two axes, but has shape {}", formatShape(indices.shape()));
    const std::int64_t rows = indices.shape()[0];
    const std::int64_t k = indices.shape()[1];
    SS_TRY(call.expect("label", {rows}));
    call.declare("accuracy", DType::Float32, {});
    call.declare("correct", DType::Int32, {});
    call.declare("total", DType::Int32, {});
    if (!call.computes())
        return {};
    const Integers top = indices.toIntegers();
    const Integers labels = call.input("label").toIntegers();
    std::int64_t correct = 0;
    for (std::int64_t row = 0; row < rows; ++row)
        correct += std::count(top.begin() + row * k, top.begin() + (row + 1) * k, labels[row]) > 0;
    call.fill("accuracy", Reals{rows == 0 ? 0 : static_cast<double>(correct) / static_cast<double>(rows)});
    call.fill("correct", Integers{correct});
    call.fill("total", Integers{rows});
    return {};
}

/// How many there are depends on the values, so without them the result is unsized.
Result<void> nonzero(Call& call) {
    const Tensor& x = call.input("condition");
    const std::int64_t rank = std::ssize(x.shape());
    call.declare("out", DType::Int64, {-1, rank});
    if (!x.known())
        return {};
    const Shape strides = stridesOf(x.shape());
    Integers out;
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < x.count(); ++i) {
        if (x.at(i) == 0)
            continue;
        ++found;
        for (std::int64_t axis = 0; axis < rank; ++axis)
            out.push_back(i / strides[axis] % x.shape()[axis]);
    }
    call.set("out", Tensor::of(DType::Int64, {found, rank}, std::move(out)));
    return {};
}

Result<void> maskedSelect(Call& call) {
    const Tensor& mask = call.input("mask");
    SS_TRY(call.expect("mask", call.input("x").shape()));
    call.declare("out", call.input("x").dtype(), {-1});
    if (!mask.known())
        return {};
    Integers positions;
    for (std::int64_t i = 0; i < mask.count(); ++i)
        if (mask.at(i) != 0)
            positions.push_back(i);
    return take(call, {mask.count()}, 0, positions, {std::ssize(positions)});
}

} // namespace

void addLookups(Registry& registry) {
    const GradientEntry tableGradient{"x weight~ out_grad", "weight_grad", embedGradient};
    registry.add({.name = "embedding",
                  .desc = "lookup_table_v2",
                  .inputs = "x:Ids weight:W",
                  .attributes = "padding_idx=-1 sparse:is_sparse=false",
                  .rule = embed,
                  .gradient = tableGradient});
    registry.add({.name = "lookup_table",
                  .inputs = "x:Ids weight:W",
                  .attributes = "padding_idx=-1 sparse:is_sparse=false",
                  .rule = embed,
                  .gradient = tableGradient});
    registry.add({.name = "embedding_sparse_grad",
                  .desc = "-",
                  .inputs = "x weight~ out_grad",
                  .outputs = "weight_grad",
                  .attributes = "padding_idx=-1",
                  .rule = embedGradient});
    registry.add({.name = "c_embedding",
                  .inputs = "weight:W x:Ids",
                  .attributes = "start_index=0",
                  .rule = embed,
                  .gradient = {"weight~ x out_grad", "weight_grad", embedGradient}});

    registry.add({.name = "gather",
                  .inputs = "x index axis#",
                  .attributes = "axis=0",
                  .rule = gather,
                  .gradient = {"x~ index out_grad axis", "x_grad", gather},
                  .flops = 0});
    registry.add({.name = "index_select",
                  .inputs = "x index",
                  .attributes = "axis:dim=0",
                  .rule = gather,
                  .gradient = {"x~ index out_grad", "x_grad", gather},
                  .flops = 0});
    registry.add({.name = "gather_nd",
                  .inputs = "x index",
                  .rule = gatherByCoordinates,
                  .gradient = {"x~ index out_grad", "x_grad", gatherByCoordinates},
                  .flops = 0});
    registry.add({.name = "take_along_axis",
                  .inputs = "x:Input index",
                  .outputs = "out:Result",
                  .attributes = "axis:Axis",
                  .rule = takeAlongAxis,
                  .gradient = {"x~ index out_grad", "x_grad", takeAlongAxis},
                  .flops = 0});
    registry.add({.name = "masked_select",
                  .inputs = "x mask",
                  .outputs = "out:Y",
                  .rule = maskedSelect,
                  .gradient = {"x~ mask out_grad", "x_grad", maskedSelect},
                  .flops = 0});
    registry.add({.name = "nonzero", .desc = "where_index", .inputs = "condition", .rule = nonzero});
    registry.add({.name = "one_hot",
                  .desc = "one_hot_v2 one_hot",
                  .inputs = "x num_classes#:depth_tensor",
                  .attributes = "num_classes:depth dtype allow_out_of_range=false",
                  .rule = oneHot,
                  .flops = 0});
    registry.add({.name = "topk",
                  .desc = "top_k_v2 top_k",
                  .inputs = "x k#",
                  .outputs = "out indices",
                  .attributes = "k=1 axis=-1 largest=true",
                  .rule = rankAlongAxis});
    registry.add(
        {.name = "argsort", .outputs = "out indices", .attributes = "axis=-1 descending=false", .rule = rankAlongAxis});
    registry.add(
        {.name = "accuracy", .inputs = "x~:Out indices label", .outputs = "accuracy correct total", .rule = accuracy});
}

} // namespace shardscope::ops
