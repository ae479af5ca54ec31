#include "parallel/paddle3/edit.h"

#include "ops/control.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "sim/executable.h"

#include <algorithm>
#include <set>

namespace shardscope::pir_plan {
namespace {

VarId firstOf(const std::vector<Slot>& all) {
    return all.empty() || all.front().variables.empty() ? kNoVar : all.front().variables.front();
}

void replaceIn(std::vector<Slot>& all, const Substitution& substitution) {
    for (Slot& slot : all)
        for (VarId& variable : slot.variables)
            if (const auto found = substitution.find(variable); found != substitution.end())
                variable = found->second;
}

/// Copies blocks, and the variables that they name, into an empty program.
class Compaction {
public:
    explicit Compaction(Program& from) : m_from(from), m_ids(from.variables().size(), kNoVar) {}

    Program run() {
        m_to.format = m_from.format;
        m_to.file = m_from.file;
        m_to.version = m_from.version;
        copyBlock(0, 0);
        return std::move(m_to);
    }

private:
    void copyBlock(int from, int to) {
        for (const VarId argument : m_from.blocks[from].arguments) {
            const VarId copy = idOf(argument, to);
            m_to.blocks[to].arguments.push_back(copy);
        }
        std::vector<Op> ops = std::move(m_from.blocks[from].ops);
        for (Op& op : ops) {
            for (std::vector<Slot>* side : {&op.inputs, &op.outputs})
                for (Slot& slot : *side)
                    for (VarId& variable : slot.variables)
                        variable = idOf(variable, to);
            for (int& inner : op.blocks) {
                const int copy = static_cast<int>(m_to.blocks.size());
                m_to.blocks.push_back({.parent = to});
                copyBlock(inner, copy);
                inner = copy;
            }
        }
        m_to.blocks[to].ops = std::move(ops);
    }

    VarId idOf(VarId old, int block) {
        if (m_ids[old] == kNoVar) {
            const int home = m_from.variable(old).persistable ? 0 : block;
            m_ids[old] = m_to.add(std::move(m_from.variable(old)), home);
        }
        return m_ids[old];
    }

    Program& m_from;
    Program m_to;
    std::vector<VarId> m_ids;
};

} // namespace

bool isDeclaration(const Op& op) {
    const Control control = controlOf(op);
    return control == Control::Feed || control == Control::Declaration;
}

bool isNaming(const Op& op) {
    return op.type == "builtin.shadow_output" || op.type == "builtin.set_parameter" || op.type == "pd_op.fetch";
}

bool canMakePiece(const Op& op) {
    const std::string_view name = canonicalName(op);
    return name == "full" || name == "uniform" || name == "gaussian" || name == "randint";
}

VarId firstInput(const Op& op) {
    return firstOf(op.inputs);
}

VarId firstOutput(const Op& op) {
    return firstOf(op.outputs);
}

std::string unitOf(const Op& op) {
    const std::string scope = op.attributes.string("struct_name").value_or("");
    return scope.substr(0, scope.find('/', 1) + 1);
}

bool crossesMeshes(const Op& op) {
    return op.type == kReshard && op.sharding && op.sharding->inputs[0][0].mesh != op.sharding->outputs[0][0].mesh;
}

bool isGather(const Op& op) {
    return op.type == kReshard && op.sharding && !crossesMeshes(op) &&
           std::ranges::equal(op.sharding->inputs[0][0].placements, op.sharding->outputs[0][0].placements,
                              [](const Placement& from, const Placement& to) {
                                  return from == to || (from.isShard() && to.isReplicate());
                              });
}

std::optional<std::pair<Placement, Placement>> placementsOverData(const Op& op) {
    const auto axis =
        op.type == kReshard && op.sharding && !crossesMeshes(op) ? op.sharding->mesh.axisNamed("dp") : std::nullopt;
    if (!axis)
        return std::nullopt;
    return std::pair(op.sharding->inputs[0][0].placements[*axis], op.sharding->outputs[0][0].placements[*axis]);
}

void forEachOp(const Program& program, int block, const std::function<void(const Op&)>& visit) {
    for (const Op& op : program.blocks[block].ops) {
        visit(op);
        for (const int inner : op.blocks)
            forEachOp(program, inner, visit);
    }
}

void editEachOp(Program& program, int block, const std::function<void(Op&)>& edit) {
    for (Op& op : program.blocks[block].ops) {
        edit(op);
        for (const int inner : op.blocks)
            editEachOp(program, inner, edit);
    }
}

std::vector<VarId> writtenInPlace(const Op& op) {
    std::vector<VarId> written;
    for (const OpAlias& alias : aliasesOf(op))
        if (alias.writes)
            written.push_back(alias.input);
    // A ProgramDesc names the variable on both sides.
    for (const VarId id : op.dialect == Dialect::Desc ? op.allOutputs() : std::vector<VarId>())
        if (std::ranges::count(op.allInputs(), id) > 0)
            written.push_back(id);
    return written;
}

std::vector<VarId> writesOf(const Program& program, const Op& op) {
    std::vector<VarId> written;
    const auto note = [&](const Op& writer) {
        std::ranges::copy(writer.allOutputs(), std::back_inserter(written));
        std::ranges::copy(writtenInPlace(writer), std::back_inserter(written));
    };
    note(op);
    for (const int inner : op.blocks)
        forEachOp(program, inner, note);
    return written;
}

std::vector<VarId> capturesOf(const Program& program, const Op& op) {
    std::vector<VarId> captured;
    std::set<VarId> seen;
    const auto noteArguments = [&](const Op& owner) {
        for (const int inner : owner.blocks)
            seen.insert(program.blocks[inner].arguments.begin(), program.blocks[inner].arguments.end());
    };
    noteArguments(op);
    for (const int inner : op.blocks)
        forEachOp(program, inner, [&](const Op& reader) {
            for (const VarId variable : reader.allInputs())
                if (seen.insert(variable).second)
                    captured.push_back(variable);
            noteArguments(reader);
            for (const VarId variable : reader.allOutputs())
                seen.insert(variable);
        });
    return captured;
}

std::vector<VarId> readsOf(const Program& program, const Op& op) {
    std::vector<VarId> read = op.allInputs();
    std::ranges::copy(capturesOf(program, op), std::back_inserter(read));
    return read;
}

void substitute(Program& program, Op& op, const Substitution& substitution) {
    if (substitution.empty())
        return;
    replaceIn(op.inputs, substitution);
    for (const int inner : op.blocks)
        editEachOp(program, inner, [&](Op& reader) { replaceIn(reader.inputs, substitution); });
}

void joinListResults(Program& program, Op& op) {
    const OpSchema* schema = op.dialect == Dialect::Pir && op.outputs.size() > 1 ? schemaOf(op) : nullptr;
    if (schema == nullptr || op.type.starts_with("builtin.") || schema->outputs.size() != 1 || !schema->outputs[0].list)
        return;
    Slot joined;
    for (const Slot& slot : op.outputs)
        joined.variables.push_back(slot.variables.empty() ? program.add({.name = program.freshName("%unused")})
                                                          : slot.variables.front());
    op.outputs = {joined};
}

Substitution pushedVariables(const Program& program) {
    Substitution inletOf;
    Substitution pushed;
    std::map<VarId, const Op*> pushes;
    forEachOp(program, 0, [&](const Op& op) {
        const Control control = controlOf(op);
        if (control == Control::StackCreate) {
            if (const std::vector<VarId> ends = op.allOutputs(); ends.size() == 3)
                inletOf[ends[2]] = ends[1];
        } else if (control == Control::StackPush) {
            pushes[firstInput(op)] = &op;
        } else if (control == Control::StackPop && inletOf.contains(firstInput(op))) {
            const Op* push = pushes[inletOf[firstInput(op)]];
            for (std::size_t slot = 0; push != nullptr && slot < op.outputs.size(); ++slot) {
                if (slot + 1 >= push->inputs.size())
                    break;
                const std::vector<VarId>& in = push->inputs[slot + 1].variables;
                const std::vector<VarId>& out = op.outputs[slot].variables;
                for (std::size_t i = 0; i < std::min(in.size(), out.size()); ++i)
                    pushed[out[i]] = in[i];
            }
        }
    });
    return pushed;
}

Producers::Producers(const Program& program) : m_ops(program.variables().size(), nullptr) {
    const Substitution pushed = pushedVariables(program);
    forEachOp(program, 0, [&](const Op& op) {
        for (const VarId variable : op.allOutputs()) {
            const auto found = pushed.find(variable);
            m_ops[variable] = found == pushed.end() ? &op : m_ops[found->second];
        }
    });
}

Attributes Producers::settingsOf(const Op& op) const {
    return canonicalAttributes(op, [this](VarId variable) { return of(variable); });
}

Program compacted(Program program) {
    return Compaction(program).run();
}

Attributes attributesOf(std::initializer_list<Attribute> items) {
    Attributes attributes;
    for (const Attribute& item : items)
        attributes.append(item);
    return attributes;
}

Op pirOp(std::string_view type, const std::vector<VarId>& inputs, const std::vector<VarId>& outputs,
         Attributes attributes) {
    Op op{.type = std::string(type), .dialect = Dialect::Pir, .attributes = std::move(attributes)};
    for (const VarId variable : inputs)
        op.inputs.push_back({.variables = {variable}});
    for (const VarId variable : outputs)
        op.outputs.push_back({.variables = {variable}});
    return op;
}

VarId addTemporary(Program& program, VarId model, std::string_view suffix, int block) {
    const Variable& like = program.variable(model);
    return program.add({.name = program.freshName(like.name + std::string(suffix)),
                        .kind = like.kind,
                        .dtype = like.dtype,
                        .shape = like.shape,
                        .layout = like.layout,
                        .layoutReason = like.layout ? fmt::format("It is laid out as '{}'.", like.name) : "",
                        .layoutSource = like.layout ? like.name : ""},
                       block);
}

Op serving(const Op& served, Op op, std::string reason) {
    op.role = served.role;
    op.origin = served.origin;
    op.source = served.source;
    op.line = served.line;
    op.reason = std::move(reason);
    if (const auto scope = served.attributes.string("struct_name"))
        op.attributes.set("struct_name", *scope);
    if (const auto chunk = served.attributes.integer(kChunkAttribute))
        op.attributes.set(kChunkAttribute, *chunk);
    return op;
}

void shardAsVariables(const Program& program, Op& op) {
    OpSharding sharding;
    std::set<Rank> ranks;
    bool several = false;
    const auto layoutsOf = [&](const std::vector<Slot>& side) {
        std::vector<std::vector<Layout>> layouts(side.size());
        for (std::size_t slot = 0; slot < side.size(); ++slot)
            for (const VarId variable : side[slot].variables) {
                const Layout& layout = layouts[slot].emplace_back(program.variable(variable).layout.value_or(Layout()));
                if (layout.mesh.empty() || layout.mesh == sharding.mesh)
                    continue;
                several = !sharding.mesh.empty();
                sharding.mesh = layout.mesh;
                ranks.insert(layout.mesh.ranks().begin(), layout.mesh.ranks().end());
            }
        return layouts;
    };
    sharding.inputs = layoutsOf(op.inputs);
    sharding.outputs = layoutsOf(op.outputs);
    if (several)
        sharding.mesh = ProcessMesh::line({ranks.begin(), ranks.end()});
    if (!sharding.mesh.empty())
        op.sharding = std::move(sharding);
}

VarId addState(Program& main, std::vector<Op>& ops, Program& startup, Variable state, double value, const Op& served,
               const std::string& reason) {
    state.persistable = true;
    state.stopGradient = true;
    const Attribute shape{"shape", state.shape.value_or(Shape())};
    const Attribute dtype{"dtype", std::string(nameOf(state.dtype))};
    const VarId id = main.add(state);
    ops.push_back(
        serving(served, pirOp("pd_op.data", {}, {id}, attributesOf({{"name", state.name}, shape, dtype})), reason));
    shardAsVariables(main, ops.back());

    state.layout.reset();
    const VarId named = startup.add(state);
    const VarId filled = addTemporary(startup, named, "@INIT");
    for (Op op : {pirOp("pd_op.full", {}, {filled}, attributesOf({shape, {"value", value}, dtype})),
                  pirOp("builtin.shadow_output", {filled}, {named}, attributesOf({{"output_name", state.name}}))}) {
        op.reason = reason;
        startup.blocks[0].ops.push_back(std::move(op));
    }
    return id;
}

bool isUneven(const Variable& variable) {
    if (!variable.layout || !variable.shape || variable.layout->isReplicated())
        return false;
    const Layout& layout = *variable.layout;
    return layout.wholeShape(shapeOf(layout.regionOf(*variable.shape, layout.mesh.ranks().front()))) != *variable.shape;
}

Layout withoutPartial(Layout layout) {
    std::ranges::replace_if(layout.placements, &Placement::isPartial, Placement::replicate());
    return layout;
}

Layout carriedTo(const ProcessMesh& mesh, const Layout& layout, const std::optional<Shape>& shape) {
    if (layout.mesh.shape() == mesh.shape())
        return {mesh, layout.placements};
    Layout carried = Layout::replicated(mesh);
    for (int axis = 0; axis < mesh.axisCount() && shape; ++axis) {
        const auto namesake = layout.mesh.axisNamed(mesh.axisNames()[axis]);
        const Placement placement = namesake ? layout.placements[*namesake] : Placement::replicate();
        if (placement.isShard() && placement.axis < std::ssize(*shape) &&
            (*shape)[placement.axis] % mesh.shape()[axis] == 0)
            carried.placements[axis] = placement;
    }
    return carried;
}

} // namespace shardscope::pir_plan
