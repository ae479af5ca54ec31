#include "parallel/paddle2/op_builder.h"

namespace shardscope::paddle2 {

void setRole(Op& op, OpRole role) {
    op.role = role;
    op.attributes.set("op_role", std::int64_t{role == OpRole::Backward ? 1 : role == OpRole::Optimize ? 2 : 0}, 0);
}

OpBuilder::OpBuilder(std::string type, OpRole role, const Op& cause, std::string reason) {
    m_op.type = std::move(type);
    m_op.origin = cause.origin;
    m_op.source = cause.source;
    m_op.line = cause.line;
    m_op.reason = std::move(reason);
    setRole(m_op, role);
}

OpBuilder& OpBuilder::input(std::string slot, std::vector<VarId> variables) {
    m_op.inputs.push_back({std::move(slot), std::move(variables)});
    return *this;
}

OpBuilder& OpBuilder::output(std::string slot, std::vector<VarId> variables) {
    m_op.outputs.push_back({std::move(slot), std::move(variables)});
    return *this;
}

OpBuilder& OpBuilder::block(int index) {
    m_op.blocks = {index};
    return set("sub_block", std::int64_t{index}, 8);
}

OpBuilder& OpBuilder::scaling(VarId variable, double factor) {
    return unary(variable, variable).real("scale", factor).real("bias", 0).flag("bias_after_scale", true);
}

OpBuilder& OpBuilder::filling(VarId out, Shape shape, DType dtype, double value) {
    output("Out", {out}).int64s("shape", std::move(shape)).int32("dtype", descCodeOf(dtype)).real("value", value);
    return text("str_value", "").flag("force_cpu", false).int32("place_type", -1);
}

OpBuilder& OpBuilder::set(std::string_view name, AttributeValue value, int descType) {
    m_op.attributes.set(name, std::move(value), descType);
    return *this;
}

} // namespace shardscope::paddle2
