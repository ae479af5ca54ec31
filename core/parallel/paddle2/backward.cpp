#include "base/units.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

bool has(const std::vector<VarId>& list, VarId id) {
    return std::ranges::find(list, id) != list.end();
}

class BackwardCompleter {
public:
    explicit BackwardCompleter(Planning& job)
        : m_job(job), m_program(job.program), m_writers(job.program.variables().size()) {
        for (Op& op : m_program.blocks[0].ops)
            if (op.role == OpRole::Forward)
                for (const VarId id : op.allOutputs())
                    m_writers[id].push_back(&op);
    }

    void complete(Op& op) {
        const std::vector<VarId> read = primalsOf(op.allInputs()), written = primalsOf(op.allOutputs());
        const bool addsParts = op.type == "sum" && written.size() == 1 && has(read, written.front());
        Op* forward = addsParts ? nullptr : forwardOp(op, read, written);
        if (forward != nullptr) {
            mirror(op, *forward);
        } else if (written.size() == 1 && m_program.variable(written.front()).layout &&
                   isOneOf(op.type, {"sum", "assign", "fill_constant", "fill_any_like", "fill_zeros_like"})) {
            setAllViews(op, m_job.homeOf(written.front()));
        } else {
            // Any op is right on whole operands.
            setAllViews(op, Layout::replicated(m_lastMesh.empty() ? m_job.knownMeshes.back() : m_lastMesh));
        }
        m_lastMesh = op.sharding->mesh;
        for (const Operand& operand : outputsOf(op)) {
            if (m_program.variable(operand.id).layout && (m_job.corrected || primalOf(m_program, operand.id) == kNoVar))
                continue;
            const VarId primal = primalOf(m_program, operand.id);
            m_job.setHome(
                operand.id, operand.view,
                primal == kNoVar ? fmt::format("{} writes it so.", describeOp(op))
                : forward == nullptr
                    ? fmt::format("It is the gradient of '{}', and follows it.", m_job.nameOf(primal))
                    : fmt::format("It is laid out as {} saw '{}'.", describeOp(*forward), m_job.nameOf(primal)),
                primal);
        }
    }

private:
    std::vector<VarId> primalsOf(const std::vector<VarId>& ids) const {
        std::vector<VarId> primals;
        for (const VarId id : ids)
            if (const VarId primal = primalOf(m_program, id); primal != kNoVar)
                primals.push_back(primal);
        return primals;
    }

    /// A program does not store it: it is the op that made the tensors whose gradients this op reads from those whose
    /// gradients it writes. Of several, the last that the backward pass has not gone by.
    Op* forwardOp(const Op& op, const std::vector<VarId>& read, const std::vector<VarId>& written) {
        Op* best = nullptr;
        int bestScore = -1;
        for (const VarId result : read)
            for (Op* writer : m_writers[result]) {
                const std::vector<VarId> inputs = writer->allInputs();
                if (!std::ranges::all_of(written, [&](VarId id) { return has(inputs, id); }))
                    continue;
                const int score =
                    2 * (op.type == writer->type + "_grad") + (m_reached == nullptr || writer < m_reached);
                if (score >= bestScore) {
                    best = writer;
                    bestScore = score;
                }
            }
        if (best != nullptr) {
            m_reached = best;
            m_job.forwardOf[op.origin] = best->origin;
        }
        return best;
    }

    void mirror(Op& op, Op& forward) {
        setAllViews(op, Layout::replicated(forward.sharding->mesh));
        const std::vector<Operand> inputs = inputsOf(forward), outputs = outputsOf(forward);
        // One variable may fill two slots with different views, so a slot of the same name comes first.
        const auto viewIn = [](const std::vector<Operand>& operands, VarId id, std::string_view slot) {
            const Layout* found = nullptr;
            for (const Operand& operand : operands)
                if (operand.id == id && (found == nullptr || operand.slot == slot.substr(0, slot.find('@'))))
                    found = &operand.view;
            return found;
        };
        for (const Operand& operand : inputsOf(op)) {
            const Layout* view = viewIn(inputs, operand.id, operand.slot);
            if (view == nullptr)
                view = viewIn(outputs, operand.id, operand.slot);
            if (view == nullptr)
                view = viewIn(outputs, primalOf(m_program, operand.id), operand.slot);
            if (view != nullptr)
                operand.view = *view;
        }
        for (const Operand& operand : outputsOf(op))
            if (const Layout* view = viewIn(inputs, primalOf(m_program, operand.id), operand.slot))
                operand.view = *view;
    }

    Planning& m_job;
    Program& m_program;
    std::vector<std::vector<Op*>> m_writers;
    const Op* m_reached = nullptr;
    ProcessMesh m_lastMesh;
};

} // namespace

std::string completeBackward(Planning& job) {
    BackwardCompleter completer(job);
    std::int64_t count = 0;
    for (Op& op : job.program.blocks[0].ops)
        if (op.role == OpRole::Backward) {
            completer.complete(op);
            ++count;
        }
    return count == 0 ? ""
                      : fmt::format("Gives each of {} the mesh and the views of its forward op.",
                                    formatCount(count, "backward op"));
}

} // namespace shardscope::paddle2
