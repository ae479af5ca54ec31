#pragma once

#include "ir/program.h"

namespace shardscope::paddle2 {

/// Makes a ProgramDesc op whose attributes have the types that Paddle expects when it loads them.
class OpBuilder {
public:
    /// The op serves `cause`, and takes its origin and source line.
    OpBuilder(std::string type, OpRole role, const Op& cause, std::string reason);

    OpBuilder& input(std::string slot, std::vector<VarId> variables);
    OpBuilder& output(std::string slot, std::vector<VarId> variables);
    /// Reads `X` and writes `Out`.
    OpBuilder& unary(VarId x, VarId out) { return input("X", {x}).output("Out", {out}); }
    OpBuilder& flag(std::string_view name, bool value) { return set(name, value, 6); }
    OpBuilder& int32(std::string_view name, std::int64_t value) { return set(name, value, 0); }
    OpBuilder& int64(std::string_view name, std::int64_t value) { return set(name, value, 9); }
    OpBuilder& int32s(std::string_view name, std::vector<std::int64_t> list) { return set(name, std::move(list), 3); }
    OpBuilder& int64s(std::string_view name, std::vector<std::int64_t> list) { return set(name, std::move(list), 11); }
    OpBuilder& real(std::string_view name, double value) { return set(name, value, 1); }
    OpBuilder& scalars(std::string_view name, std::vector<double> list) { return set(name, std::move(list), 17); }
    OpBuilder& text(std::string_view name, std::string value) { return set(name, std::move(value), 2); }
    OpBuilder& scope(std::string name) { return text("op_namescope", std::move(name)); }
    OpBuilder& block(int index);

    /// The operands and attributes of a `scale` in place.
    OpBuilder& scaling(VarId variable, double factor);
    /// Those of a `fill_constant`.
    OpBuilder& filling(VarId out, Shape shape, DType dtype, double value);
    /// Those that every collective has.
    OpBuilder& onRing(int ring) { return int32("ring_id", ring).flag("use_calc_stream", true); }

    Op take() { return std::move(m_op); }

private:
    /// `descType` is a number of ProgramDesc's AttrType.
    OpBuilder& set(std::string_view name, AttributeValue value, int descType);

    Op m_op;
};

/// Sets the role and the `op_role` attribute.
void setRole(Op& op, OpRole role);

} // namespace shardscope::paddle2
