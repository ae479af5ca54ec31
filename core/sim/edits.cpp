#include "sim/edits.h"

#include "sim/active_faults.h"

namespace shardscope {
namespace {

/// Elements that the edit leaves alone keep their bits, also integers too large for a double.
Tensor editedTensor(const Tensor& tensor, const Intervention& edit) {
    const auto change = [&](auto elements) {
        using Element = typename decltype(elements)::value_type;
        const std::int64_t last = edit.element.value_or(tensor.count() - 1);
        for (std::int64_t i = edit.element.value_or(0); i <= last; ++i) {
            const Tensor one = Tensor::filled(tensor.dtype(), {}, edit.edited(i, static_cast<double>(elements[i])));
            elements[i] = one.elements<Element>().front();
        }
        return Tensor::of(tensor.dtype(), tensor.shape(), std::move(elements));
    };
    return tensor.visit(change).withLodOf(tensor);
}

} // namespace

void applyEdits(Context& context, Interpreter& interpreter, Moment now) {
    if (!context.faults().any())
        return;
    context.faults().edit(context.self(), now, [&](const Intervention& edit) {
        const VarId id = interpreter.executable().program->find(edit.variable);
        if (id == kNoVar || edit.key)
            return false;
        const Value value = interpreter.store().read(id);
        if (!value.tensor().known() || edit.element.value_or(0) >= value.tensor().count())
            return false;
        const bool wasFreed = !interpreter.store().holdsMemory(id);
        Tensor tensor = editedTensor(value.tensor(), edit);
        interpreter.write(
            id, value.kind() == Value::Kind::SelectedRows
                    ? Value::selectedRows(std::move(tensor), {value.rows().begin(), value.rows().end()}, value.height())
                    : Value(std::move(tensor)));
        if (wasFreed)
            interpreter.store().free(id);
        return true;
    });
}

} // namespace shardscope
