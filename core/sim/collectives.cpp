#include "sim/collectives.h"

#include "tensor/pieces.h"

#include <algorithm>

namespace shardscope {
namespace {

int axisIn(const Tensor& tensor, int axis) {
    return axis < 0 ? axis + static_cast<int>(tensor.shape().size()) : axis;
}

Tensor partOf(const Tensor& tensor, int axis, std::int64_t index, std::int64_t parts) {
    const std::int64_t length = tensor.shape()[axis] / parts;
    return slice(tensor, axis, {index * length, (index + 1) * length});
}

/// One member's result, where every input is known. Each input is seen in that member's own shape.
Tensor outputFor(const CallRequest& request, std::vector<Tensor> inputs) {
    const Shape shape = request.input->shape().empty() && request.attempt.kind == CommKind::AllGather
                            ? Shape{1}
                            : request.input->shape();
    for (Tensor& input : inputs)
        input = input.reshaped(shape);
    const int axis = axisIn(inputs.front(), request.axis);
    switch (request.attempt.kind) {
    case CommKind::AllGather:
        return concat(inputs, axis).value();
    case CommKind::AllToAll:
        for (Tensor& input : inputs)
            input = partOf(input, axis, request.position, std::ssize(inputs));
        return concat(inputs, axis).value();
    default:
        return reduce(inputs, request.attempt.reduce);
    }
}

/// The input of the member whose value the others get.
const Tensor& rootInput(std::span<const CallRequest> requests) {
    const auto isSource = [](const CallRequest& request) {
        return request.attempt.kind == CommKind::Send ||
               (request.attempt.kind == CommKind::Broadcast && request.attempt.root == request.attempt.process);
    };
    return *std::ranges::find_if(requests, isSource)->input;
}

} // namespace

Result<Tensor> collectiveShape(CommKind kind, const Tensor& input, int members, int axis) {
    const bool cuts = kind == CommKind::ReduceScatter || kind == CommKind::AllToAll;
    if (!input.hasAxes() || (!cuts && kind != CommKind::AllGather))
        return input.withoutElements();
    Shape shape = input.shape().empty() && !cuts ? Shape{1} : input.shape();
    const int at = axis < 0 ? axis + static_cast<int>(shape.size()) : axis;
    if (at < 0 || at >= std::ssize(shape))
        return fail("a tensor of shape {} has no axis {}", formatShape(input.shape()), axis);
    if (shape[at] >= 0 && cuts && shape[at] % members != 0)
        return fail("axis {} of shape {} cannot be cut into {} equal parts", at, formatShape(shape), members);
    if (shape[at] >= 0 && kind != CommKind::AllToAll)
        shape[at] = cuts ? shape[at] / members : shape[at] * members;
    return Tensor::shapeOnly(input.dtype(), std::move(shape));
}

std::vector<std::shared_ptr<const Tensor>> collectiveOutputs(std::span<const CallRequest> requests) {
    std::vector<std::shared_ptr<const Tensor>> outputs(requests.size());
    const int members = static_cast<int>(requests.size());
    std::vector<Tensor> known;
    for (const CallRequest& request : requests)
        if (request.input && request.input->known())
            known.push_back(*request.input);

    // Members that see the tensor alike share one result.
    const CallRequest* last = nullptr;
    Tensor common;
    for (const CallRequest& request : requests) {
        const CommKind kind = request.attempt.kind;
        if (!request.wantsOutput)
            continue;
        Tensor output;
        if (kind == CommKind::Recv || kind == CommKind::Broadcast) {
            output = rootInput(requests);
            if (request.input && request.input->sized() && request.input->count() == output.count())
                output = output.reshaped(request.input->shape());
        } else if (kind == CommKind::Reduce && request.attempt.root != request.attempt.process) {
            output = *request.input;
        } else if (known.size() < requests.size()) {
            output = collectiveShape(kind, *request.input, members, request.axis).value_or(Tensor());
        } else {
            if (last == nullptr || kind == CommKind::AllToAll || last->axis != request.axis ||
                last->input->shape() != request.input->shape())
                common = outputFor(request, known);
            last = &request;
            output = kind == CommKind::ReduceScatter
                         ? partOf(common, axisIn(common, request.axis), request.position, members)
                         : common;
        }
        outputs[request.position] = std::make_shared<const Tensor>(std::move(output));
    }
    return outputs;
}

} // namespace shardscope
