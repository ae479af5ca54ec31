#include "ops/control.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/spread.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

bool isSplit(const Layout& layout) {
    for (int axis = 0; axis < std::ssize(layout.placements); ++axis)
        if (layout.placements[axis].isShard() && layout.mesh.shape()[axis] > 1)
            return true;
    return false;
}

/// One sweep in program order: as in Paddle 3, an op follows from its operands and nothing flows backwards. But a feed
/// or a piece of state without a layout *waits*, and takes the one that its first reader needs.
class Completion {
public:
    Completion(Program& program, Context& context)
        : m_program(program), m_context(context), m_producers(program), m_pushed(pushedVariables(program)),
          m_lastMesh(context.meshes.front().mesh) {
        forEachOp(program, 0, [&](const Op& op) {
            if (canonicalName(op) != "assign_value")
                for (const VarId written : writtenInPlace(op))
                    m_mutated.insert(written);
            if (controlOf(op) == Control::StackCreate)
                for (const VarId end : op.allOutputs())
                    m_stackOf[end] = firstOutput(op);
        });
    }

    Result<void> run() {
        SS_TRY(completeBlock(0, nullptr));
        editEachOp(m_program, 0, [&](Op& op) {
            if (!isDeclaration(op) || firstOutput(op) == kNoVar)
                return;
            settle(firstOutput(op), Layout::replicated(m_context.meshes.front().mesh), "Nothing reads it.");
            shardAsVariables(m_program, op);
        });
        return {};
    }

private:
    const std::optional<Layout>& layoutOf(VarId id) const { return m_program.variable(id).layout; }

    /// State that nothing writes, such as the learning rate, does not wait: every rank that reads it has its own.
    bool waits(VarId id) const {
        const Variable& variable = m_program.variable(id);
        if (variable.layout)
            return false;
        return variable.persistable ? variable.parameter || m_mutated.contains(id)
                                    : variable.feed && !m_context.placedByPaddle;
    }

    void setLayout(VarId id, const Layout& layout, std::string reason, VarId source = kNoVar) {
        Variable& variable = m_program.variable(id);
        if (variable.layout || layout.mesh.empty())
            return;
        variable.layout = layout;
        variable.layoutReason = std::move(reason);
        variable.layoutSource = source == kNoVar ? "" : m_program.variable(source).name;
    }

    void settle(VarId id, const Layout& layout, std::string reason, VarId source = kNoVar) {
        if (waits(id))
            setLayout(id, withoutPartial(layout), std::move(reason), source);
    }

    /// `fixed` is the mesh of an enclosing `if` or `while` that our rules placed.
    Result<void> completeBlock(int block, const ProcessMesh* fixed) {
        for (Op& op : m_program.blocks[block].ops) {
            const Control control = controlOf(op);
            if (!op.blocks.empty())
                SS_TRY(isTyped(op) ? completeTypedControl(op) : spreadControl(op, fixed));
            else if (control == Control::StackPush)
                push(op, fixed);
            else if (control == Control::StackPop)
                pop(op);
            else if (control == Control::None)
                SS_TRY(completeOp(op, fixed));
            else if (const auto pin = m_context.pins.find(op.origin); isDeclaration(op) && pin != m_context.pins.end())
                m_homes[firstOutput(op)] = pin->second.mesh;
        }
        return {};
    }

    bool isTyped(const Op& op) const {
        const std::vector<VarId> results = op.allOutputs();
        return op.sharding || (m_context.placedByPaddle && !results.empty() &&
                               std::ranges::all_of(results, [&](VarId id) { return layoutOf(id).has_value(); }));
    }

    Result<void> completeOp(Op& op, const ProcessMesh* fixed) {
        if (op.type == kReshard) {
            settle(firstInput(op), *layoutOf(firstOutput(op)), "It is resharded to this layout.", firstOutput(op));
            shardAsVariables(m_program, op);
        } else if (isNaming(op) && firstInput(op) != kNoVar && firstOutput(op) != kNoVar) {
            settle(firstInput(op), Layout::replicated(fixed != nullptr ? *fixed : m_lastMesh), "It is only named.");
            setLayout(firstOutput(op), layoutOf(firstInput(op)).value_or(Layout()),
                      "It is another name for the same tensor.", firstInput(op));
            shardAsVariables(m_program, op);
        } else if (isTyped(op)) {
            if (!op.sharding)
                shardAsVariables(m_program, op);
            adopt(op, "Paddle's");
            if (lacksRuleInPaddle(op))
                m_context.withoutRule.insert(op.origin);
        } else {
            SS_TRY(spread(op, fixed));
        }
        if (op.role == OpRole::Forward && op.sharding)
            for (const VarId operand : op.allInputs())
                m_readers[operand].push_back(&op);
        return {};
    }

    /// Gives the op's waiting operands and its new results the layouts that it has for them.
    void adopt(Op& op, std::string_view whose) {
        OpSharding& sharding = *op.sharding;
        sharding.inputs.resize(op.inputs.size());
        sharding.outputs.resize(op.outputs.size());
        VarId source = kNoVar;
        for (const VarId operand : op.allInputs())
            if (layoutOf(operand) &&
                (source == kNoVar || (layoutOf(source)->isReplicated() && !layoutOf(operand)->isReplicated())))
                source = operand;
        for (std::size_t slot = 0; slot < op.inputs.size(); ++slot) {
            sharding.inputs[slot].resize(op.inputs[slot].variables.size());
            for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i)
                if (const VarId operand = op.inputs[slot].variables[i]; waits(operand))
                    settleOperand(op, operand, sharding.inputs[slot][i], source);
        }
        const std::string reason =
            m_context.withoutRule.contains(op.origin)
                ? fmt::format("{} has no sharding rule, so it works on whole tensors.", op.shortType())
                : fmt::format("{} rule for {} makes it so from its operands.", whose, op.shortType());
        for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
            sharding.outputs[slot].resize(op.outputs[slot].variables.size());
            for (std::size_t i = 0; i < op.outputs[slot].variables.size(); ++i)
                setLayout(op.outputs[slot].variables[i], sharding.outputs[slot][i], reason, source);
        }
    }

    void settleOperand(const Op& op, VarId operand, const Layout& needed, VarId source) {
        if (const auto home = m_homes.find(operand); home != m_homes.end())
            settle(operand, carriedTo(home->second, needed, m_program.variable(operand).shape),
                   "The scenario places the op that declares it.", source);
        else
            settle(operand, needed, fmt::format("{}, its first reader, needs it so.", op.shortType()), source);
    }

    /// A file does not say that Paddle has no rule. It shows when an op takes everything whole although a split
    /// operand could have stayed split.
    bool lacksRuleInPaddle(const Op& op) const {
        for (const auto* side : {&op.sharding->inputs, &op.sharding->outputs})
            for (const std::vector<Layout>& layouts : *side)
                if (!std::ranges::all_of(layouts, &Layout::isReplicated))
                    return false;
        if (std::ranges::none_of(op.allInputs(), [&](VarId id) { return layoutOf(id) && isSplit(*layoutOf(id)); }))
            return false;
        const std::optional<Rule> rule = ruleOf(m_program, op, m_producers.settingsOf(op));
        const ProcessMesh& mesh = op.sharding->mesh;
        const OpSharding ours = applyRule(m_program, op, mesh, rule, preferencesOf(op, mesh, nullptr));
        return !rule || std::ranges::any_of(ours.inputs, [](const std::vector<Layout>& layouts) {
            return std::ranges::any_of(layouts, isSplit);
        });
    }

    /// The forward op of a gradient op is the one of its kind with the same tensors at the ports that they share.
    const Op* forwardOf(const Op& op) const {
        const OpSchema* schema = schemaOf(op);
        if (schema == nullptr || schema->forward == nullptr)
            return nullptr;
        const auto original = [&](VarId id) { return m_pushed.contains(id) ? m_pushed.at(id) : id; };
        std::vector<const Op*> candidates;
        for (const VarId operand : op.allInputs()) {
            candidates.push_back(m_producers.of(operand));
            if (const auto readers = m_readers.find(original(operand)); readers != m_readers.end())
                candidates.insert(candidates.end(), readers->second.begin(), readers->second.end());
        }
        for (const Op* candidate : candidates) {
            if (candidate == nullptr || !candidate->sharding || schemaOf(*candidate) != schema->forward)
                continue;
            const auto agrees = [&](const Port& port) {
                const VarId own = inputOf(op, port.name);
                return own == kNoVar || port.setting || port.name.ends_with("_grad") ||
                       original(own) == inputOf(*candidate, port.name) ||
                       original(own) == outputOf(*candidate, port.name);
            };
            if (std::ranges::all_of(schema->inputs, agrees))
                return candidate;
        }
        return nullptr;
    }

    /// How the forward op saw the tensor at a port of its gradient op.
    static std::optional<Layout> forwardView(const Op& forward, const Port* port, std::size_t element) {
        if (port == nullptr)
            return std::nullopt;
        const bool isGradient = port->name.ends_with("_grad");
        const std::string name = port->name.substr(0, port->name.size() - (isGradient ? 5 : 0));
        const int input = inputSlotOf(forward, name);
        const int output = outputSlotOf(forward, name);
        if (input < 0 && output < 0)
            return std::nullopt;
        const std::vector<Layout>& views =
            input >= 0 ? forward.sharding->inputs[input] : forward.sharding->outputs[output];
        if (element >= views.size() || views[element].mesh != forward.sharding->mesh)
            return std::nullopt;
        return isGradient ? withoutPartial(views[element]) : views[element];
    }

    Preferences preferencesOf(const Op& op, const ProcessMesh& mesh, const Op* forward) const {
        const auto current = [&](VarId id) -> std::optional<Layout> {
            if (!layoutOf(id))
                return std::nullopt;
            return carriedTo(mesh, *layoutOf(id), m_program.variable(id).shape);
        };
        const std::vector<VarId> updated = writtenInPlace(op);
        Preferences preferences;
        for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
            std::vector<Preference>& row = preferences.inputs.emplace_back();
            const Port* port = inputPortOf(op, slot);
            for (const VarId id : op.inputs[slot].variables) {
                // A gradient op splits as its forward op did, and so reuses the copies that were made for that.
                const auto seen = forward == nullptr ? std::nullopt : forwardView(*forward, port, row.size());
                if (seen && !(port->name.ends_with("_grad") && current(id) && current(id)->hasPartial() &&
                              withoutPartial(*current(id)) == *seen))
                    row.push_back({seen});
                else if (updated.empty() || std::ranges::find(updated, id) != updated.end())
                    row.push_back({current(id)});
                else
                    row.emplace_back();
            }
        }
        // Random numbers are keyed by the name of the result, so the op must make the annotated tensor itself.
        const bool isRandom = canonicalName(op) == "dropout";
        for (const Slot& slot : op.outputs) {
            std::vector<Preference>& row = preferences.outputs.emplace_back();
            for (const VarId id : slot.variables)
                row.push_back(m_program.variable(id).annotated ? Preference{current(id), isRandom} : Preference());
        }
        return preferences;
    }

    int stageOf(const ProcessMesh& mesh) const {
        return static_cast<int>(std::ranges::find(m_context.meshes, mesh, &NamedMesh::mesh) - m_context.meshes.begin());
    }

    /// Activations flow to the latest stage among an op's operands, and gradients back to the earliest. An update stays
    /// with its largest operand, the first of equals.
    ProcessMesh meshOfOperands(const Op& op, const std::vector<VarId>& operands) const {
        std::optional<ProcessMesh> best;
        std::int64_t highest = 0;
        for (const VarId id : operands) {
            const auto home = m_homes.find(id);
            if (!layoutOf(id) && home == m_homes.end())
                continue;
            const ProcessMesh& mesh = layoutOf(id) ? layoutOf(id)->mesh : home->second;
            std::int64_t score = op.role == OpRole::Backward ? -stageOf(mesh) : stageOf(mesh);
            if (op.role == OpRole::Optimize)
                score = elementCount(m_program.variable(id).shape.value_or(Shape()));
            if (!best || score > highest) {
                best = mesh;
                highest = score;
            }
        }
        return best.value_or(m_lastMesh);
    }

    Result<void> spread(Op& op, const ProcessMesh* fixed) {
        const auto pin = m_context.pins.find(op.origin);
        const bool pinned = pin != m_context.pins.end();
        const std::vector<VarId> operands = op.allInputs();
        const std::vector<VarId> results = op.allOutputs();
        const bool reads = std::ranges::any_of(operands, [&](VarId id) { return layoutOf(id) || waits(id); });
        const auto annotated = std::ranges::find_if(results, [&](VarId id) { return layoutOf(id).has_value(); });
        if (!reads && annotated == results.end() &&
            std::ranges::none_of(results, [&](VarId id) { return m_mutated.contains(id); }))
            return {};

        const Op* forward = forwardOf(op);
        const std::vector<VarId> updated = writtenInPlace(op);
        ProcessMesh mesh = meshOfOperands(op, updated.empty() || !layoutOf(updated.front()) ? operands : updated);
        if (fixed != nullptr)
            mesh = *fixed;
        else if (pinned)
            mesh = pin->second.mesh;
        else if (forward != nullptr)
            mesh = forward->sharding->mesh;
        else if (annotated != results.end() &&
                 (canonicalName(op) == "dropout" ||
                  std::ranges::none_of(operands, [&](VarId id) { return layoutOf(id).has_value(); })))
            mesh = layoutOf(*annotated)->mesh;
        if (forward != nullptr && forward->sharding->mesh != mesh)
            forward = nullptr;

        Preferences preferences = preferencesOf(op, mesh, forward);
        if (pinned)
            bindViews(op, pin->second, preferences);
        const std::optional<Rule> rule = ruleOf(m_program, op, m_producers.settingsOf(op));
        op.sharding = applyRule(m_program, op, mesh, rule, preferences);
        op.sharding->annotated = pinned;
        const OpSchema* schema = schemaOf(op);
        if (schema != nullptr && schema->pattern == OpPattern::Source && !reads)
            makeOwnPiece(op);
        else if (!rule)
            m_context.withoutRule.insert(op.origin);
        if (pinned)
            SS_TRY(checkViews(op, pin->second, rule.has_value()));
        m_context.spread.insert(op.origin);
        m_lastMesh = mesh;
        adopt(op, "The");
        return {};
    }

    void makeOwnPiece(Op& op) const {
        const VarId result = firstOutput(op);
        if (canMakePiece(op) && result != kNoVar && layoutOf(result) && layoutOf(result)->mesh == op.sharding->mesh)
            op.sharding->outputs[0][0] = withoutPartial(*layoutOf(result));
    }

    static void bindViews(const Op& op, const Pin& pin, Preferences& preferences) {
        for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
            for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i)
                if (const auto view = pin.views.find(op.inputs[slot].variables[i]); view != pin.views.end())
                    preferences.inputs[slot][i] = {view->second, true};
    }

    Result<void> checkViews(const Op& op, const Pin& pin, bool hasRule) const {
        for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
            for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i) {
                const auto view = pin.views.find(op.inputs[slot].variables[i]);
                for (int axis = 0; view != pin.views.end() && axis < pin.mesh.axisCount(); ++axis) {
                    const Placement& wanted = view->second.placements[axis];
                    if (wanted.isShard() && wanted != op.sharding->inputs[slot][i].placements[axis])
                        return fail(pin.where, "{} must see axis {} of '{}' split over '{}', but {}", op.shortType(),
                                    wanted.axis, m_program.variable(view->first).name, pin.mesh.axisNames()[axis],
                                    hasRule ? "its rule cannot split that axis beside its other operands"
                                            : "it has no sharding rule and takes whole operands");
                }
            }
        return {};
    }

    void push(const Op& op, const ProcessMesh* fixed) {
        const ProcessMesh& mesh = fixed != nullptr ? *fixed : m_lastMesh;
        m_stackMeshes[m_stackOf[firstInput(op)]] = mesh;
        for (const VarId id : op.allInputs()) {
            settle(id, Layout::replicated(mesh), "A nested block saves it for the backward pass.");
            if (layoutOf(id))
                m_saved[id] =
                    fixed == nullptr ? *layoutOf(id) : carriedTo(mesh, *layoutOf(id), m_program.variable(id).shape);
        }
    }

    void pop(const Op& op) {
        for (const VarId id : op.allOutputs())
            if (m_pushed.contains(id) && m_saved.contains(m_pushed.at(id)))
                setLayout(id, m_saved.at(m_pushed.at(id)), "It was saved in this layout.", m_pushed.at(id));
    }

    Op* yieldOf(int block) {
        std::vector<Op>& ops = m_program.blocks[block].ops;
        return !ops.empty() && controlOf(ops.back()) == Control::Yield ? &ops.back() : nullptr;
    }

    /// A layout for each variable of `side`, taken in order from `layouts`.
    static std::vector<std::vector<Layout>> bySlot(const std::vector<Slot>& side, const std::vector<Layout>& layouts) {
        std::vector<std::vector<Layout>> rows;
        std::size_t next = 0;
        for (const Slot& slot : side) {
            rows.emplace_back();
            for (std::size_t i = 0; i < slot.variables.size(); ++i, ++next)
                rows.back().push_back(next < layouts.size() ? layouts[next] : Layout());
        }
        return rows;
    }

    /// Paddle never reshards what a block yields, so a value that differs from the op's result is misread.
    Result<void> completeTypedControl(Op& op) {
        const bool loops = controlOf(op) == Control::While;
        if (!op.sharding && controlOf(op) != Control::Call)
            shardAsVariables(m_program, op);
        std::vector<Layout> wanted;
        if (loops)
            wanted.push_back(withoutPartial(layoutOf(firstInput(op)).value_or(Layout())));
        for (const VarId result : op.allOutputs())
            wanted.push_back(layoutOf(result).value_or(Layout()));
        for (const int inner : op.blocks) {
            if (op.sharding)
                m_lastMesh = op.sharding->mesh;
            SS_TRY(completeBlock(inner, nullptr));
            Op* yield = yieldOf(inner);
            const std::vector<VarId> given = yield == nullptr ? std::vector<VarId>() : yield->allInputs();
            for (std::size_t i = 0; i < std::min(given.size(), wanted.size()); ++i) {
                if (!layoutOf(given[i]) || wanted[i].mesh.empty() || *layoutOf(given[i]) == wanted[i])
                    continue;
                reportYield(op, given[i], wanted[i]);
                if (!m_context.hasDefects())
                    yield->sharding = {.mesh = wanted[i].mesh, .inputs = bySlot(yield->inputs, wanted)};
            }
        }
        if (op.sharding)
            adopt(op, "Paddle's");
        return {};
    }

    void reportYield(const Op& op, VarId given, const Layout& wanted) {
        m_context.reportDefect(
            {.severity = Severity::Warning,
             .code = "yield_not_resharded",
             .message =
                 fmt::format("A block of {} yields '{}' as {} where {} is expected, and Paddle does not move it.",
                             op.shortType(), m_program.variable(given).name, layoutOf(given)->text(), wanted.text()),
             .fix = "Call dist.reshard on the value at the end of the block.",
             .place = placeOf(m_program, op)});
    }

    /// The pin on the op or inside it, else the mesh of the forward op whose stack it reads, else its operands'.
    Result<ProcessMesh> meshOfControl(const Op& op) {
        std::vector<const Pin*> pins;
        std::optional<ProcessMesh> saved;
        const auto note = [&](const Op& member) {
            if (const auto pin = m_context.pins.find(member.origin); pin != m_context.pins.end())
                pins.push_back(&pin->second);
            if (controlOf(member) == Control::StackPop && m_stackMeshes.contains(m_stackOf[firstInput(member)]))
                saved = m_stackMeshes.at(m_stackOf[firstInput(member)]);
        };
        note(op);
        for (const int inner : op.blocks)
            forEachOp(m_program, inner, note);
        for (const Pin* pin : pins)
            if (const ProcessMesh& first = saved ? *saved : pins.front()->mesh; pin->mesh != first)
                return fail(pin->where, "ops of one {} are placed on {} and on {}, but a nested block has one mesh",
                            op.shortType(), first.text(), pin->mesh.text());
        if (saved || !pins.empty())
            return saved ? *saved : pins.front()->mesh;
        std::vector<VarId> operands = op.allInputs();
        std::ranges::copy(capturesOf(m_program, op), std::back_inserter(operands));
        return meshOfOperands(op, operands);
    }

    /// All ranks of one mesh take the same path, so the condition is whole. A loop's values keep the layouts that they
    /// enter with, and a branch's results have the first arm's.
    Result<void> spreadControl(Op& op, const ProcessMesh* fixed) {
        const ProcessMesh mesh = fixed != nullptr ? *fixed : SS_TRY(meshOfControl(op));
        const Control control = controlOf(op);
        const auto settled = [&](const std::vector<VarId>& ids) {
            std::vector<Layout> layouts;
            for (const VarId id : ids) {
                settle(id, Layout::replicated(mesh), fmt::format("{} takes it as it is.", op.shortType()));
                layouts.push_back(withoutPartial(
                    carriedTo(mesh, layoutOf(id).value_or(Layout::replicated(mesh)), m_program.variable(id).shape)));
            }
            return layouts;
        };
        std::vector<Layout> needed = control == Control::Call ? std::vector<Layout>() : settled(op.allInputs());
        if (!needed.empty())
            needed.front() = Layout::replicated(mesh);
        std::optional<std::vector<Layout>> yielded;
        if (control == Control::While) {
            const std::vector<VarId> operands = op.allInputs();
            const std::vector<VarId>& arguments = m_program.blocks[op.blocks.front()].arguments;
            for (std::size_t i = 0; i < arguments.size() && i + 1 < needed.size(); ++i) {
                setLayout(arguments[i], needed[i + 1], "It enters the loop in this layout.", operands[i + 1]);
                needed[i + 1] = *layoutOf(arguments[i]);
            }
            yielded = needed;
        }
        for (const int inner : op.blocks) {
            SS_TRY(completeBlock(inner, &mesh));
            if (Op* yield = yieldOf(inner)) {
                if (std::vector<Layout> own = settled(yield->allInputs()); !yielded)
                    yielded = std::move(own);
                yield->sharding = {.mesh = mesh, .inputs = bySlot(yield->inputs, *yielded)};
            }
        }
        std::vector<Layout> made = yielded.value_or(std::vector<Layout>());
        if (control == Control::While)
            made.erase(made.begin());
        op.sharding = {.mesh = mesh, .inputs = bySlot(op.inputs, needed), .outputs = bySlot(op.outputs, made)};
        m_context.spread.insert(op.origin);
        m_lastMesh = mesh;
        adopt(op, "The");
        return {};
    }

    Program& m_program;
    Context& m_context;
    Producers m_producers;
    Substitution m_pushed;
    ProcessMesh m_lastMesh;
    std::set<VarId> m_mutated;
    /// The meshes of feeds and parameters whose declaring op is pinned.
    std::map<VarId, ProcessMesh> m_homes;
    std::map<VarId, std::vector<const Op*>> m_readers;
    /// From a stack's inlet or outlet to the stack.
    Substitution m_stackOf;
    std::map<VarId, ProcessMesh> m_stackMeshes;
    std::map<VarId, Layout> m_saved;
};

} // namespace

Result<void> complete(Program& program, Context& context) {
    return Completion(program, context).run();
}

} // namespace shardscope::pir_plan
