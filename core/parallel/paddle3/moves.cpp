#include "base/units.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

class MovePlanning {
public:
    MovePlanning(Program& program, const Program& source, Context& context)
        : m_program(program), m_source(source), m_context(context) {}

    Result<Moves> run() {
        std::vector<Op*> reshards;
        editEachOp(m_program, 0, [&](Op& op) {
            if (op.type == kReshard) {
                reshards.push_back(&op);
                // A chain of reshards all move the tensor that the user knows.
                const VarId input = firstInput(op);
                m_writers[firstOutput(op)] = m_writers[input];
                m_names[firstOutput(op)] = isInSource(firstOutput(op)) ? firstOutput(op) : namesakeOf(input);
                return;
            }
            for (const VarId id : isDeclaration(op) ? std::vector<VarId>() : op.allOutputs())
                if (op.dialect == Dialect::Pir || !m_program.variable(id).parameter)
                    m_writers[id] = op.origin;
        });
        for (Op* op : reshards)
            SS_TRY(plan(*op));
        for (auto& [finding, count] : m_findings) {
            if (count > 1)
                finding.evidence.push_back(fmt::format("It also holds for {}.", formatCount(count - 1, "other move")));
            m_context.findings.push_back(std::move(finding));
        }
        return std::move(m_moves);
    }

private:
    bool isInSource(VarId id) const { return m_source.find(m_program.variable(id).name) != kNoVar; }
    VarId namesakeOf(VarId id) const { return m_names.contains(id) ? m_names.at(id) : id; }

    Result<void> plan(Op& op) {
        const VarId input = namesakeOf(firstInput(op));
        const Variable& variable = m_program.variable(isInSource(input) ? input : namesakeOf(firstOutput(op)));
        TensorMove move{.variable = variable.name,
                        .shape = variable.shape.value_or(Shape()),
                        .dtype = variable.dtype,
                        .from = op.sharding->inputs[0][0],
                        .to = op.sharding->outputs[0][0],
                        .producer = m_writers[firstInput(op)],
                        .consumer = op.origin,
                        .planner = m_context.planner(),
                        .consumerHasNoRule = op.attributes.flag("no_rule").value_or(false),
                        .reason = op.reason};
        // Paddle's planner gathers a whole tensor to split it anew, where a tuned job would exchange pieces.
        if (const auto change = placementsOverData(op);
            change && change->first.isShard() && change->second.isShard() && change->first != change->second &&
            m_context.tuning != nullptr && m_context.request.planner.empty())
            move.planner = "cheapest";
        if (move.reason.empty())
            move.reason = fmt::format("The program reshards '{}' to {}.", move.variable, move.to.text());
        const Location where = m_program.locationOf(op);
        if (!variable.shape || elementCount(move.shape) < 0)
            return fail(where, "'{}' must move from {} to {}, but a move needs a shape that is known before the run",
                        move.variable, move.from.text(), move.to.text());

        std::shared_ptr<const ReshardPlan>& plan = m_plans[fmt::format(
            "{} {} {} {}", formatShape(move.shape), nameOf(move.dtype), move.from.text(), move.to.text())];
        if (!plan) {
            Result<ReshardPlan> made = planSteps(move);
            if (!made)
                return fail(where, "'{}' cannot move from {} to {}: {}", move.variable, move.from.text(),
                            move.to.text(), made.error().message);
            plan = std::make_shared<const ReshardPlan>(std::move(*made));
        }
        move.planner = plan->request.planner;
        for (const Finding& finding : plan->findings)
            report(finding, op, move);
        op.attributes.set("move", std::ssize(m_moves.moves));
        op.reason = move.reason;
        m_moves.moves.push_back(std::move(move));
        m_moves.plans.push_back(plan);
        m_moves.roles.push_back(op.role);
        return {};
    }

    Result<ReshardPlan> planSteps(const TensorMove& move) const {
        const Cluster& cluster = m_context.request.cluster;
        ReshardRequest request{.planner = move.planner,
                               .shape = move.shape,
                               .dtype = move.dtype,
                               .from = move.from,
                               .to = move.to,
                               .hostOf = [&cluster](Rank rank) { return cluster.hostOf(rank); },
                               .corrected = !m_context.hasDefects(),
                               .variable = move.variable};
        // Paddle 2 knows nothing of Partial, which is left to the release's own planner.
        if (move.planner.starts_with("paddle2") && (move.from.hasPartial() || move.to.hasPartial()))
            request.planner = "paddle3";
        return planReshard(request);
    }

    /// A model repeats its layers, so a defect is told once, with a count.
    void report(Finding finding, const Op& op, const TensorMove& move) {
        const auto known =
            std::ranges::find_if(m_findings, [&](const auto& entry) { return entry.first.code == finding.code; });
        if (known != m_findings.end()) {
            ++known->second;
            return;
        }
        finding.place = placeOf(m_program, op);
        finding.place.variable = move.variable;
        m_findings.emplace_back(std::move(finding), 1);
    }

    Program& m_program;
    const Program& m_source;
    Context& m_context;
    Moves m_moves;
    std::map<VarId, OpRef> m_writers;
    Substitution m_names;
    std::map<std::string, std::shared_ptr<const ReshardPlan>> m_plans;
    std::vector<std::pair<Finding, int>> m_findings;
};

} // namespace

Result<Moves> planMoves(Program& program, const Program& source, Context& context) {
    return MovePlanning(program, source, context).run();
}

} // namespace shardscope::pir_plan
