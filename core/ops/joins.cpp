// Joining tensors along an axis and cutting them apart.

#include "ops/indexing.h"
#include "tensor/pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace shardscope::ops {
namespace {

/// The operands' elements only if the results are to be computed, so that nothing is copied in vain.
Tensor operand(const Tensor& tensor, bool computes) {
    return (computes ? tensor : tensor.withoutElements()).withLod({});
}

/// Sets a list result to consecutive pieces of `x`, each under its own shape.
void cut(Call& call, std::string_view port, const Tensor& x, int axis, const Integers& lengths,
         const std::vector<Shape>& shapes) {
    const auto piecesOf = [&](const Tensor& source) {
        std::vector<Value> pieces;
        std::int64_t start = 0;
        for (std::size_t i = 0; i < lengths.size(); start += lengths[i++])
            pieces.emplace_back(slice(source, axis, {start, start + lengths[i]}).reshaped(shapes[i]));
        return pieces;
    };
    call.setList(port, piecesOf(operand(x, false)));
    if (call.computes())
        call.setList(port, piecesOf(operand(x, true)));
}

Result<void> join(Call& call, std::string_view port, std::vector<Tensor> pieces, int axis) {
    std::vector<Tensor> shapes;
    for (const Tensor& piece : pieces)
        shapes.push_back(operand(piece, false));
    call.set(port, SS_TRY(concat(shapes, axis)));
    if (call.computes())
        call.fill(port, SS_TRY(concat(pieces, axis)));
    return {};
}

/// Programs from before Paddle had scalars join them as [1].
std::vector<Tensor> concatOperands(const Call& call) {
    std::vector<Tensor> pieces = call.inputs("x");
    for (Tensor& piece : pieces)
        if (piece.shape().empty())
            piece = piece.reshaped({1});
    return pieces;
}

Result<void> concatenate(Call& call) {
    std::vector<Tensor> pieces = concatOperands(call);
    const auto isEmpty = [](const Tensor& piece) { return piece.count() == 0; };
    if (!std::ranges::all_of(pieces, isEmpty))
        std::erase_if(pieces, isEmpty);
    return join(call, "out", pieces, SS_TRY(axisOf(call.integer("axis"), pieces[0].shape())));
}

Result<void> concatenateGradient(Call& call) {
    const Tensor& incoming = call.input("out_grad");
    const int axis = SS_TRY(axisOf(call.integer("axis"), incoming.shape()));
    Integers lengths;
    std::vector<Shape> shapes;
    std::int64_t total = 0;
    for (const Tensor& piece : call.inputs("x")) {
        lengths.push_back(piece.count() == 0 ? 0 : AroundAxis(piece.shape(), axis).length);
        shapes.push_back(piece.shape());
        total += lengths.back();
        if (elementCount(withLength(incoming.shape(), axis, lengths.back())) != piece.count())
            return fail("a gradient of shape {} has no part of shape {}", formatShape(incoming.shape()),
                        formatShape(piece.shape()));
    }
    if (incoming.shape().empty() || total != incoming.shape()[axis])
        return fail("a gradient of shape {} does not cut into lengths [{}]", formatShape(incoming.shape()),
                    fmt::join(lengths, ", "));
    cut(call, "x_grad", incoming, axis, lengths, shapes);
    return {};
}

/// More pieces than this are a mistake, and would only exhaust memory.
constexpr std::int64_t kMostPieces = 1 << 20;

/// Into `num` equal pieces, or by `sections`, of which one may be -1.
Result<void> split(Call& call) {
    const Tensor& x = call.input("x");
    if (x.shape().empty())
        return fail("a scalar cannot be split");
    const int axis = SS_TRY(axisOf(call.integer("axis"), x.shape()));
    const std::int64_t length = x.shape()[axis];
    Integers lengths = call.integers("sections");
    if (const std::int64_t count = call.integer("num"); count > 0 || lengths.empty()) {
        if (count <= 0 || count > kMostPieces || length % count != 0)
            return fail("axis {} of {} does not split into {} equal parts", axis, formatShape(x.shape()), count);
        lengths.assign(count, length / count);
    }
    const Integers asked = lengths;
    std::int64_t rest = length;
    for (const std::int64_t part : lengths)
        rest = std::max<std::int64_t>(rest - std::max<std::int64_t>(part, 0), -1);
    if (const auto open = std::ranges::find(lengths, -1); open != lengths.end())
        *open = std::exchange(rest, 0);
    if (rest != 0 || std::ranges::min(lengths) < 0)
        return fail("axis {} of {} does not split into lengths [{}]", axis, formatShape(x.shape()),
                    fmt::join(asked, ", "));
    std::vector<Shape> shapes;
    for (const std::int64_t part : lengths)
        shapes.push_back(withLength(x.shape(), axis, part));
    cut(call, "out", x, axis, lengths, shapes);
    return {};
}

Result<void> stackFrom(Call& call, std::string_view from, std::string_view to) {
    std::vector<Tensor> pieces = call.inputs(from);
    const Shape first = pieces[0].shape();
    Shape shape = first;
    const std::int64_t asked = call.integer("axis");
    const std::int64_t axis = asked < 0 ? asked + std::ssize(shape) + 1 : asked;
    if (axis < 0 || axis > std::ssize(shape))
        return fail("shape {} cannot take a new axis at {}", formatShape(shape), asked);
    shape.insert(shape.begin() + axis, 1);
    for (Tensor& piece : pieces) {
        if (piece.shape() != first && (piece.count() != 1 || elementCount(first) != 1))
            return fail("shapes {} and {} cannot be stacked", formatShape(first), formatShape(piece.shape()));
        piece = piece.reshaped(shape);
    }
    return join(call, to, pieces, static_cast<int>(axis));
}

Result<void> unstackFrom(Call& call, std::string_view from, std::string_view to) {
    const Tensor& x = call.input(from);
    const int axis = SS_TRY(axisOf(call.integer("axis"), x.shape()));
    if (x.shape().empty() || x.shape()[axis] > kMostPieces)
        return fail("shape {} cannot be unstacked along axis {}", formatShape(x.shape()), axis);
    Shape shape = x.shape();
    shape.erase(shape.begin() + axis);
    cut(call, to, x, axis, Integers(x.shape()[axis], 1), std::vector<Shape>(x.shape()[axis], shape));
    return {};
}

/// This rank's part of the last axis.
Result<void> takeOwnPart(Call& call) {
    const Tensor& x = call.input("x");
    const std::int64_t parts = call.integer("nranks");
    const std::int64_t rank = call.integer("rank");
    if (x.shape().empty() || rank < 0 || rank >= parts || x.shape().back() % parts != 0)
        return fail("the last axis of {} has no part {} of {} equal ones", formatShape(x.shape()), rank, parts);
    const int axis = static_cast<int>(x.shape().size()) - 1;
    const std::int64_t length = x.shape().back() / parts;
    call.declare("out", x.dtype(), withLength(x.shape(), axis, length));
    if (call.computes())
        call.fill("out", slice(x, axis, {rank * length, (rank + 1) * length}));
    return {};
}

/// Lays tensors end to end, without the padding that a device would add.
Result<void> coalesce(Call& call) {
    const auto inputs = call.values("input");
    const std::span<const VarId> variables = inputsOf(call.op, "input");
    const std::span<const VarId> results = outputsOf(call.op, "output");
    std::vector<Tensor> members;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        for (const Value& item : inputs[i].kind() == Value::Kind::Array ? inputs[i].items() : inputs.subspan(i, 1)) {
            const Variable& declared = call.program.variable(variables[i]);
            members.push_back(!item.missing()  ? item.tensor()
                              : declared.shape ? Tensor::shapeOnly(declared.dtype, *declared.shape)
                                               : Tensor::unsized(declared.dtype));
        }
    }
    if (members.empty())
        return fail("there is nothing to join");
    const DType dtype = call.dtype(members[0].dtype());
    const bool constant = call.flag("set_constant");
    // Without `copy_data`, the results of other names are fresh storage; zeros keep a run repeatable.
    const bool fresh = constant || (!call.flag("copy_data") && !std::ranges::equal(variables, results));
    std::vector<Tensor> flat;
    for (Tensor& member : members) {
        if (!call.options.values)
            member = member.withoutElements();
        else if (fresh && member.sized() && (member.known() || member.count() <= (1 << 28)))
            member = Tensor::filled(dtype, member.shape(), constant ? call.real("constant") : 0);
        member = member.cast(dtype);
        flat.push_back(member.reshaped({member.count()}));
    }
    call.set("fused_output", SS_TRY(concat(flat, 0)));
    call.setList("output", {members.begin(), members.end()});
    if (!constant && !call.flag("copy_data"))
        call.bytes = 0;
    return {};
}

} // namespace

void addJoins(Registry& registry) {
    registry.add({.name = "concat",
                  .inputs = "x* axis#:AxisTensor",
                  .attributes = "axis=0",
                  .rule = concatenate,
                  .gradient = {"x~ out_grad axis", "x_grad", concatenateGradient},
                  .flops = 0});
    constexpr std::string_view kSplitting = "sections=[] num=0 axis=0";
    registry.add({.name = "split",
                  .inputs = "x sections#:SectionsTensorList axis#:AxisTensor",
                  .outputs = "out*",
                  .attributes = kSplitting,
                  .rule = split,
                  .flops = 0});
    registry.add({.name = "split_with_num",
                  .desc = "-",
                  .inputs = "x axis#",
                  .outputs = "out*",
                  .attributes = kSplitting,
                  .rule = split,
                  .flops = 0});
    registry.add({.name = "split_grad split_with_num_grad",
                  .desc = "-",
                  .inputs = "x* axis#",
                  .attributes = "axis=0",
                  .rule = concatenate,
                  .flops = 0});
    registry.add(
        {.name = "stack",
         .inputs = "x*",
         .outputs = "out:Y",
         .attributes = "axis=0",
         .rule = [](Call& call) { return stackFrom(call, "x", "out"); },
         .gradient = {"x?~ out_grad", "x_grad", [](Call& call) { return unstackFrom(call, "out_grad", "x_grad"); }},
         .flops = 0});
    registry.add({.name = "unstack unbind",
                  .desc = "unstack unbind",
                  .outputs = "out*:Y|Out",
                  .attributes = "axis=0",
                  .rule = [](Call& call) { return unstackFrom(call, "x", "out"); },
                  .gradient = {"out_grad", "x_grad", [](Call& call) { return stackFrom(call, "out_grad", "x_grad"); }},
                  .flops = 0});
    registry.add({.name = "c_split", .attributes = "rank=0 nranks=1", .rule = takeOwnPart, .flops = 0});
    registry.add({.name = "coalesce_tensor",
                  .inputs = "input*",
                  .outputs = "output* fused_output",
                  .attributes = "dtype copy_data=false set_constant=false constant=0.0",
                  .rule = coalesce,
                  .flops = 0,
                  .raw = true});
}

} // namespace shardscope::ops
