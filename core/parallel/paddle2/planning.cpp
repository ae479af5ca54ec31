#include "parallel/paddle2/planning.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

void appendOperands(std::vector<Slot>& ports, std::vector<std::vector<Layout>>& views, std::vector<Operand>& out) {
    for (std::size_t slot = 0; slot < ports.size(); ++slot)
        for (std::size_t i = 0; i < ports[slot].variables.size(); ++i)
            out.push_back({ports[slot].name, ports[slot].variables[i], views[slot][i]});
}

} // namespace

void Planning::defect(Finding finding) {
    constexpr std::size_t kMostEvidence = 8;
    if (corrected)
        return;
    const auto first = std::ranges::find(findings, finding.code, &Finding::code);
    if (first == findings.end())
        findings.push_back(std::move(finding));
    else if (first->evidence.size() < kMostEvidence && first->message != finding.message)
        first->evidence.push_back("Also: " + finding.message);
}

void Planning::refuse(Finding finding) {
    refused = !corrected;
    defect(std::move(finding));
}

void Planning::useGroups(const ProcessMesh& mesh, int axis) {
    if (std::ranges::none_of(groupUses, [&](const GroupUse& use) { return use.axis == axis && use.mesh == mesh; }))
        groupUses.push_back({.mesh = mesh, .axis = axis});
}

void Planning::setHome(VarId id, Layout layout, std::string reason, VarId source) {
    Variable& variable = program.variable(id);
    variable.layout = std::move(layout);
    variable.layoutReason = std::move(reason);
    variable.layoutSource = source == kNoVar || source == id ? "" : nameOf(source);
}

VarId Planning::addLike(VarId like, const std::string& stem, int block) {
    Variable copy = program.variable(like);
    copy.name = program.freshName(stem);
    copy.persistable = copy.parameter = copy.feed = copy.annotated = false;
    return program.add(std::move(copy), block);
}

Place Planning::placeOf(const Op& op, VarId variable) const {
    return {.op = op.origin, .variable = variable == kNoVar ? "" : nameOf(variable), .source = program.locationOf(op)};
}

std::string Planning::describe(const ProcessMesh& mesh) const {
    for (const NamedMesh& named : request.annotations.meshes)
        if (named.mesh == mesh)
            return fmt::format("mesh '{}'", named.name);
    constexpr std::size_t kMostListed = 16;
    return mesh.ranks().size() <= kMostListed ? "mesh " + mesh.text()
                                              : fmt::format("a mesh of {} ranks", mesh.ranks().size());
}

std::string Planning::describe(const Layout& layout) const {
    return layout.placementsText() + " on " + describe(layout.mesh);
}

std::vector<Operand> inputsOf(Op& op) {
    std::vector<Operand> operands;
    appendOperands(op.inputs, op.sharding->inputs, operands);
    return operands;
}

std::vector<Operand> outputsOf(Op& op) {
    std::vector<Operand> operands;
    appendOperands(op.outputs, op.sharding->outputs, operands);
    return operands;
}

std::vector<Operand> operandsOf(Op& op) {
    std::vector<Operand> operands = inputsOf(op);
    appendOperands(op.outputs, op.sharding->outputs, operands);
    return operands;
}

void setAllViews(Op& op, const Layout& view) {
    OpSharding sharding{.mesh = view.mesh, .annotated = op.sharding && op.sharding->annotated};
    for (const Slot& slot : op.inputs)
        sharding.inputs.emplace_back(slot.variables.size(), view);
    for (const Slot& slot : op.outputs)
        sharding.outputs.emplace_back(slot.variables.size(), view);
    op.sharding = std::move(sharding);
}

bool isTensor(const Variable& variable) {
    return (variable.kind == VarKind::Dense || variable.kind == VarKind::SelectedRows) && variable.name != "@EMPTY@";
}

int axisCountOf(const Variable& variable) {
    return isTensor(variable) && variable.shape ? static_cast<int>(variable.shape->size()) : 0;
}

VarId primalOf(const Program& program, VarId gradient) {
    const std::string_view name = program.variable(gradient).name;
    const auto mark = name.find("@GRAD");
    return mark == std::string_view::npos ? kNoVar : program.find(name.substr(0, mark));
}

std::set<int> splitAxesOf(const Layout& layout) {
    std::set<int> axes;
    for (int axis = 0; axis < std::ssize(layout.placements); ++axis)
        if (layout.placements[axis].isShard())
            axes.insert(axis);
    return axes;
}

bool covers(const ProcessMesh& outer, const ProcessMesh& inner) {
    return outer == inner || std::ranges::all_of(inner.ranks(), [&](Rank rank) { return outer.contains(rank); });
}

bool overlap(const ProcessMesh& a, const ProcessMesh& b) {
    return std::ranges::any_of(a.ranks(), [&](Rank rank) { return b.contains(rank); });
}

ProcessMesh unionOf(const ProcessMesh& a, const ProcessMesh& b) {
    if (a.axisCount() == 1 && std::ranges::is_sorted(a.ranks()) && covers(a, b))
        return a;
    std::set<Rank> ranks(a.ranks().begin(), a.ranks().end());
    ranks.insert(b.ranks().begin(), b.ranks().end());
    return ProcessMesh::line({ranks.begin(), ranks.end()}, "all");
}

Shape localShape(const Shape& whole, const Layout& layout) {
    Shape local = whole;
    for (std::size_t axis = 0; axis < layout.placements.size(); ++axis) {
        const Placement& placement = layout.placements[axis];
        if (placement.isShard() && placement.axis < std::ssize(local) && local[placement.axis] > 0)
            local[placement.axis] /= layout.mesh.shape()[axis];
    }
    return local;
}

bool isOneOf(std::string_view type, std::initializer_list<std::string_view> types) {
    return std::ranges::find(types, type) != types.end();
}

bool isReader(const Op& op) {
    return isOneOf(op.type, {"create_py_reader", "create_double_buffer_reader", "read"});
}

bool isClipScalar(const Op& op) {
    return op.role == OpRole::Optimize &&
           isOneOf(op.type,
                   {"sum", "sqrt", "fill_constant", "elementwise_max", "elementwise_div", "stack", "reduce_sum"}) &&
           op.attributes.string("op_namescope").value_or("").starts_with("/gradient_clip");
}

std::string describeOp(const Op& op) {
    return op.origin.block > 0 ? fmt::format("{} (op {} of block {})", op.type, op.origin.index, op.origin.block)
                               : fmt::format("{} (op {})", op.type, op.origin.index);
}

} // namespace shardscope::paddle2
