#pragma once

#include "ir/program.h"

#include <map>

namespace shardscope::test {

/// Builds a small ProgramDesc as Paddle 2's Python would. Variables go by name.
class DescModel {
public:
    using Slots = std::vector<std::pair<std::string, std::string>>;

    std::string feed(const std::string& name, Shape shape);
    std::string parameter(const std::string& name, Shape shape);
    /// Adds an op to the open block, and gives its `Out`. That is a new variable, unless `out` names one.
    std::string op(const std::string& type, const Slots& inputs, Shape shape, std::vector<Attribute> attributes = {},
                   std::string out = "");
    std::string unary(const std::string& type, const std::string& x) { return op(type, {{"X", x}}, shapeOf(x)); }
    /// Multiplies by a new parameter "NAME.w" and adds "NAME.b".
    std::string linear(const std::string& x, const std::string& name, std::int64_t width);
    /// Reduces all axes, by "reduce_mean" or "reduce_sum", into the variable "loss".
    std::string loss(const std::string& x, const std::string& reduction = "reduce_mean");
    /// Appends the gradient ops of "loss", a global-norm clip if `clipNorm` is not 0, and SGD.
    void train(double clipNorm = 0);

    const Shape& shapeOf(const std::string& name) const { return *main.variable(main.find(name)).shape; }
    int opCount() const { return static_cast<int>(main.blocks[block].ops.size()); }

    Program main;
    Program startup;
    /// The open block.
    int block = 0;

private:
    VarId declare(const std::string& name, Shape shape);
    void appendGradient(const Op& forward, std::map<VarId, std::vector<VarId>>& parts);
    VarId gradientOf(VarId id, std::map<VarId, std::vector<VarId>>& parts);
    void appendClip(const std::vector<VarId>& gradients, double norm);
};

} // namespace shardscope::test
