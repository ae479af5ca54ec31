// Ops that pass values on unchanged: copies, lists, tensor arrays and the two ends of a branch.

#include "ops/indexing.h"
#include "tensor/pieces.h"

#include <algorithm>

namespace shardscope::ops {
namespace {

/// A tensor array longer than this is a mistake, and would only exhaust memory.
constexpr std::int64_t kLongestArray = 1 << 24;

/// A value that nothing wrote is passed on as the result's declared shape.
Result<void> copy(Call& call) {
    if (!call.value("x").missing())
        call.set("out", call.value("x"));
    return {};
}

Result<void> name(Call& call) {
    call.bytes = 0;
    return copy(call);
}

Result<void> shareBuffers(Call& call) {
    const auto values = call.values("x");
    call.setList("xout", {values.begin(), values.end()});
    call.bytes = 0;
    return {};
}

/// These only order other ops. Each result is an operand's own variable.
Result<void> keepOrder(Call& call) {
    if (call.op.dialect == Dialect::Desc)
        call.leave("out");
    else
        call.set("out", call.value("x"));
    call.bytes = 0;
    return {};
}

Result<void> combine(Call& call) {
    std::vector<Value> items(call.values("x").begin(), call.values("x").end());
    const std::vector<VarId> variables = call.op.allInputs();
    for (std::size_t i = 0; i < items.size(); ++i)
        if (const Variable& variable = call.program.variable(variables[i]); items[i].missing())
            items[i] =
                variable.shape ? Tensor::shapeOnly(variable.dtype, *variable.shape) : Tensor::unsized(variable.dtype);
    call.set("out", Value::array(std::move(items)));
    call.bytes = 0;
    return {};
}

Result<void> unpack(Call& call) {
    const auto items = call.value("x").items();
    call.setList("out", {items.begin(), items.end()});
    call.bytes = 0;
    return {};
}

Result<void> pickMember(Call& call) {
    const Value& list = call.value("x");
    const std::int64_t index = call.integer("index");
    call.bytes = 0;
    if (list.kind() != Value::Kind::Array)
        return {};
    if (index < 0 || index >= std::ssize(list.items()))
        return fail("a list of {} has no member {}", list.items().size(), index);
    call.set("out", list.items()[index]);
    return {};
}

std::optional<std::int64_t> indexIn(const Tensor& tensor) {
    return tensor.known() && tensor.count() == 1 ? std::optional(tensor.integerAt(0)) : std::nullopt;
}

/// What a choice among `values` is when the choice is not known: their shape, if they agree on it.
void setCommonShape(Call& call, std::span<const Value> values) {
    const Tensor* common = nullptr;
    for (const Value& value : values) {
        if (value.missing())
            continue;
        if (value.kind() != Value::Kind::Dense || (common != nullptr && common->shape() != value.tensor().shape()))
            return;
        common = &value.tensor();
    }
    if (common != nullptr)
        call.declareLike("out", *common);
}

Result<void> selectInput(Call& call) {
    const auto branches = call.values("x");
    const auto index = indexIn(call.input("mask"));
    call.bytes = 0;
    if (!index)
        setCommonShape(call, branches);
    else if (*index < 0 || *index >= std::ssize(branches))
        return fail("there is no branch {} among {}", *index, branches.size());
    else if (!branches[*index].missing())
        call.set("out", branches[*index]);
    return {};
}

Result<void> selectOutput(Call& call) {
    const auto index = indexIn(call.input("mask"));
    std::vector<Value> branches(call.op.allOutputs().size(),
                                index ? Value() : Value(call.input("x").withoutElements()));
    if (index && (*index < 0 || *index >= std::ssize(branches)))
        return fail("there is no branch {} among {}", *index, branches.size());
    if (index)
        branches[*index] = call.value("x");
    call.setList("out", std::move(branches));
    call.bytes = 0;
    return {};
}

Result<void> createArray(Call& call) {
    call.set("out", Value::array({}));
    return {};
}

/// After a write at an unknown place the array is opaque: not even its length is known.
Result<void> writeArray(Call& call) {
    const Value& before = call.value("array");
    const auto index = indexIn(call.input("i"));
    call.bytes = 2 * std::max<Bytes>(call.value("x").bytes(), 0);
    if (!index || before.kind() == Value::Kind::Opaque) {
        call.set("out", Value::opaque());
        return {};
    }
    if (*index < 0 || *index > kLongestArray)
        return fail("an array cannot have a member {}", *index);
    std::vector<Value> items(before.items().begin(), before.items().end());
    items.resize(std::max<std::size_t>(items.size(), *index + 1));
    items[*index] = call.value("x");
    call.set("out", Value::array(std::move(items)));
    return {};
}

Result<void> readArray(Call& call) {
    const Value& array = call.value("array");
    const auto index = indexIn(call.input("i"));
    if (!index || array.kind() != Value::Kind::Array)
        setCommonShape(call, array.items());
    else if (*index < 0 || *index >= std::ssize(array.items()))
        return fail("an array of {} has no member {}", array.items().size(), *index);
    else if (!array.items()[*index].missing())
        call.set("out", array.items()[*index]);
    call.bytes = 2 * std::max<Bytes>(call.result("out").bytes(), 0);
    return {};
}

Result<void> arrayLength(Call& call) {
    const Value& array = call.value("x");
    call.bytes = 0;
    if (array.kind() == Value::Kind::Opaque)
        call.declare("out", DType::Int64, {1});
    else
        call.set("out", Tensor::of(DType::Int64, {1}, Integers{std::ssize(array.items())}));
    return {};
}

Result<void> arrayToTensor(Call& call) {
    const bool stacks = call.flag("use_stack");
    std::vector<Tensor> pieces;
    Integers lengths;
    int axis = 0;
    for (const Value& item : call.value("x").items()) {
        if (!item.tensor().sized())
            return {};
        Shape shape = item.tensor().shape();
        axis = SS_TRY(axisOf(call.integer("axis"), Shape(shape.size() + (stacks ? 1 : 0), 1)));
        if (stacks)
            shape.insert(shape.begin() + axis, 1);
        lengths.push_back(AroundAxis(shape, axis).length);
        pieces.push_back(item.tensor().reshaped(shape));
    }
    if (pieces.empty())
        return {};
    call.set("out", SS_TRY(concat(pieces, axis)));
    call.set("out_index", Tensor::of(DType::Int32, {std::ssize(pieces)}, lengths));
    return {};
}

/// Sums the rows that repeat, and sorts them.
Result<void> mergeRows(Call& call) {
    const Value& x = call.value("x");
    const Tensor& tensor = x.tensor();
    call.set("out", x);
    if (x.kind() != Value::Kind::SelectedRows || tensor.shape().empty() || tensor.shape()[0] != std::ssize(x.rows()))
        return {};
    Integers rows(x.rows().begin(), x.rows().end());
    std::ranges::sort(rows);
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    Integers positions;
    for (const std::int64_t row : x.rows())
        positions.push_back(std::ranges::lower_bound(rows, row) - rows.begin());
    const Shape shape = withLength(tensor.shape(), 0, std::ssize(rows));
    const Tensor merged = tensor.known()
                              ? Tensor::of(tensor.dtype(), shape, addAlong(shape, 0, positions, tensor.toDoubles()))
                              : Tensor::shapeOnly(tensor.dtype(), shape);
    call.set("out", Value::selectedRows(merged, rows, x.height()));
    return {};
}

Result<void> rowsAsTensor(Call& call) {
    call.set("out", call.input("x"));
    return {};
}

void addRaw(Registry& registry, Entry entry) {
    entry.flops = 0;
    entry.raw = true;
    registry.add(entry);
}

} // namespace

void addPlumbing(Registry& registry) {
    constexpr OpPattern kElementwise = OpPattern::Elementwise;
    addRaw(registry, {.name = "assign", .inputs = "x?", .rule = copy, .pattern = kElementwise});
    addRaw(registry, {.name = "assign_out_",
                      .desc = "-",
                      .inputs = "x output~",
                      .outputs = "out>output",
                      .rule = copy,
                      .pattern = kElementwise});
    addRaw(registry, {.name = "memcpy memcpy_d2h memcpy_h2d",
                      .desc = "memcpy memcpy_d2h memcpy_h2d",
                      .rule = copy,
                      .pattern = kElementwise});
    addRaw(registry, {.name = "print", .inputs = "x:In", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "share_data_", .outputs = "out=x", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "c_identity", .outputs = "out=x", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "shadow_feed", .desc = "-", .outputs = "out=x", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "share_buffer", .inputs = "x*", .outputs = "out* xout*:XOut", .rule = shareBuffers});
    addRaw(registry, {.name = "depend", .inputs = "x~ dep?*~", .outputs = "out=x", .rule = keepOrder});
    addRaw(registry, {.name = "nop", .inputs = "x?~", .outputs = "out=x", .rule = keepOrder});
    addRaw(registry, {.name = "builtin.shadow_output", .desc = "-", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "builtin.set_parameter", .desc = "-", .rule = name, .pattern = kElementwise});
    addRaw(registry, {.name = "fetch", .desc = "-", .rule = name, .pattern = kElementwise});

    addRaw(registry, {.name = "builtin.combine", .desc = "-", .inputs = "x?*", .rule = combine});
    addRaw(registry, {.name = "unpack=builtin.split", .desc = "-", .outputs = "out*", .rule = unpack});
    addRaw(registry, {.name = "member=builtin.slice", .desc = "-", .attributes = "index", .rule = pickMember});
    addRaw(registry, {.name = "select_input", .inputs = "mask x*", .rule = selectInput});
    addRaw(registry, {.name = "select_output", .inputs = "mask x", .outputs = "out*", .rule = selectOutput});

    addRaw(registry, {.name = "create_array", .desc = "-", .inputs = "", .rule = createArray});
    addRaw(registry, {.name = "array_write_",
                      .desc = "write_to_array",
                      .inputs = "array? x i",
                      .outputs = "out>array",
                      .rule = writeArray});
    addRaw(registry, {.name = "array_read", .desc = "read_from_array", .inputs = "array:X i", .rule = readArray});
    addRaw(registry, {.name = "array_length", .desc = "lod_array_length", .rule = arrayLength});
    addRaw(registry, {.name = "array_to_tensor",
                      .desc = "tensor_array_to_tensor",
                      .outputs = "out out_index",
                      .attributes = "axis=0 use_stack=false",
                      .rule = arrayToTensor});
    registry.add({.name = "merge_selected_rows", .rule = mergeRows});
    registry.add({.name = "get_tensor_from_selected_rows", .rule = rowsAsTensor, .flops = 0});
}

} // namespace shardscope::ops
