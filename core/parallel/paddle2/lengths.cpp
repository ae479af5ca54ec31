#include "parallel/paddle2/lengths.h"

#include "parallel/paddle2/labels.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

void fillFrom(Shape& shape, const Shape& known) {
    for (std::size_t axis = 0; axis < shape.size() && shape.size() == known.size(); ++axis)
        if (shape[axis] < 0)
            shape[axis] = known[axis];
}

/// A reshape keeps the number of elements, which settles its one open length.
void fillReshaped(Shape& out, const Shape& x) {
    if (std::ranges::count(out, -1) != 1 || elementCount(x) < 0)
        return;
    std::int64_t& open = *std::ranges::find(out, -1);
    open = 1;
    open = elementCount(x) / std::max<std::int64_t>(elementCount(out), 1);
}

void fillByLabel(const Op& op, const OpLabels& labels, std::vector<Shape>& shapes) {
    std::map<int, std::int64_t> lengths;
    const std::vector<VarId> inputs = op.allInputs(), outputs = op.allOutputs();
    for (std::size_t i = 0; i < inputs.size(); ++i)
        for (std::size_t axis = 0; axis < labels.inputs[i].size(); ++axis)
            if (labels.inputs[i][axis] != kWhole && shapes[inputs[i]][axis] >= 0)
                lengths[labels.inputs[i][axis]] = shapes[inputs[i]][axis];
    for (std::size_t i = 0; i < outputs.size(); ++i)
        for (std::size_t axis = 0; axis < labels.outputs[i].size(); ++axis)
            if (const auto found = lengths.find(labels.outputs[i][axis]);
                found != lengths.end() && shapes[outputs[i]][axis] < 0)
                shapes[outputs[i]][axis] = found->second;
}

} // namespace

std::vector<Shape> shapesGivenFeeds(const Planning& job) {
    const Program& program = job.program;
    std::vector<Shape> shapes;
    for (const Variable& variable : program.variables()) {
        Shape& shape = shapes.emplace_back(variable.shape.value_or(Shape()));
        const auto given = job.request.feedShapes.find(variable.name);
        if (given == job.request.feedShapes.end() || given->second.empty())
            continue;
        Shape known = given->second;
        known.front() /= job.request.pipeline && known.front() > 0 ? job.request.pipeline->microBatches : 1;
        fillFrom(shape, known);
    }
    const auto isOpen = [&](VarId id) { return std::ranges::count(shapes[id], -1) > 0; };
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops) {
            if (std::ranges::none_of(op.allOutputs(), isOpen))
                continue;
            if (!op.output("XShape").empty() && op.type != "transpose2") {
                if (!op.input("X").empty() && !op.output("Out").empty())
                    fillReshaped(shapes[op.output("Out").front()], shapes[op.input("X").front()]);
            } else if (const auto labels = labelsOf(program, op)) {
                fillByLabel(op, *labels, shapes);
            }
            for (const VarId id : op.allOutputs())
                if (const VarId primal = primalOf(program, id); primal != kNoVar)
                    fillFrom(shapes[id], shapes[primal]);
        }
    return shapes;
}

} // namespace shardscope::paddle2
