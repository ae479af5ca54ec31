#include "base/units.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/passes.h"
#include "parallel/recompute_segments.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// Which forward ops the loss depends on.
std::vector<bool> opsOnPathToLoss(const Program& program, const Op& seed) {
    const std::vector<Op>& ops = program.blocks[0].ops;
    std::set<VarId> needed;
    for (const VarId gradient : seed.allOutputs())
        needed.insert(primalOf(program, gradient));
    std::vector<bool> onPath(ops.size());
    for (std::size_t index = ops.size(); index-- > 0;) {
        onPath[index] = ops[index].role == OpRole::Forward &&
                        std::ranges::any_of(ops[index].allOutputs(), [&](VarId id) { return needed.contains(id); });
        for (const VarId id : onPath[index] ? ops[index].allInputs() : std::vector<VarId>())
            needed.insert(id);
    }
    return onPath;
}

class Recomputer {
public:
    Recomputer(Planning& job, std::vector<OpSegment> segments)
        : m_job(job), m_ops(job.program.blocks[0].ops), m_segments(std::move(segments)), m_before(m_ops.size()) {}

    /// Gives the number of ops that run twice.
    std::int64_t run() {
        storeDropoutSeeds();
        findDropped();
        std::int64_t count = 0;
        std::vector<std::vector<Op>> copies;
        for (std::size_t segment = 0; segment < m_segments.size(); ++segment)
            copies.push_back(copySegment(segment));
        std::map<OpRef, std::size_t> endsSegment;
        for (std::size_t segment = 0; segment < m_segments.size(); ++segment)
            endsSegment[m_ops[m_segments[segment].back()].origin] = segment;

        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            if (m_ops[index].role != OpRole::Backward)
                continue;
            std::set<std::size_t> due;
            if (const auto forward = m_job.forwardOf.find(m_ops[index].origin); forward != m_job.forwardOf.end())
                if (const auto ended = endsSegment.find(forward->second); ended != endsSegment.end())
                    due.insert(ended->second);
            for (const Operand& operand : inputsOf(m_ops[index]))
                if (const auto copy = m_copies.find(operand.id); copy != m_copies.end()) {
                    due.insert(m_droppedIn[operand.id]);
                    operand.id = copy->second;
                }
            std::size_t at = index;
            while (!due.empty() && at > 0 && m_ops[at - 1].type == "sum" && m_ops[at - 1].role == OpRole::Backward)
                --at;
            for (const std::size_t segment : due) {
                count += std::ssize(copies[segment]);
                std::ranges::move(std::exchange(copies[segment], {}), std::back_inserter(m_before[at]));
            }
        }
        std::vector<Op> ops;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            std::ranges::move(m_before[index], std::back_inserter(ops));
            ops.push_back(std::move(m_ops[index]));
        }
        m_ops = std::move(ops);
        return count;
    }

private:
    /// The copy of a dropout must drop the same elements.
    void storeDropoutSeeds() {
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            Op& op = m_ops[index];
            if (op.type != "dropout" || op.role != OpRole::Forward || !op.input("Seed").empty())
                continue;
            const Layout whole = Layout::replicated(op.sharding->mesh);
            const std::string reason = "The seed is stored, so that a recomputed dropout drops the same elements.";
            const VarId seed = m_job.program.add({.name = m_job.program.freshName(fmt::format("rc_seed_{}", index)),
                                                  .dtype = DType::Int32,
                                                  .shape = Shape{1}});
            m_job.setHome(seed, whole, reason);
            const bool fixed = op.attributes.flag("fix_seed").value_or(false);
            OpBuilder builder("seed", OpRole::Forward, op, reason);
            builder.output("Out", {seed}).int32("seed", fixed ? op.attributes.integer("seed").value_or(0) : 0);
            builder.flag("force_cpu", true).flag("deterministic", false).text("rng_name", "");
            m_before[index].push_back(builder.take());
            setAllViews(m_before[index].back(), whole);

            const auto slot = std::ranges::find(op.inputs, "Seed", &Slot::name) - op.inputs.begin();
            if (slot == std::ssize(op.inputs)) {
                op.inputs.push_back({"Seed", {}});
                op.sharding->inputs.emplace_back();
            }
            op.inputs[slot].variables = {seed};
            op.sharding->inputs[slot] = {whole};
        }
    }

    /// A variable is dropped if one segment writes it, before its last op, and no other forward op touches it.
    void findDropped() {
        constexpr std::size_t kOutside = -1;
        std::vector<std::size_t> segmentOf(m_ops.size(), kOutside);
        for (std::size_t segment = 0; segment < m_segments.size(); ++segment)
            for (const int index : m_segments[segment])
                segmentOf[index] = segment;
        std::set<VarId> kept;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            if (m_ops[index].role != OpRole::Forward)
                continue;
            const std::size_t segment = segmentOf[index];
            for (const VarId id : m_ops[index].allInputs())
                if (const auto in = m_droppedIn.find(id); in == m_droppedIn.end() || in->second != segment)
                    kept.insert(id);
            for (const VarId id : m_ops[index].allOutputs())
                if (segment == kOutside || static_cast<int>(index) == m_segments[segment].back() ||
                    m_job.program.variable(id).persistable || !m_ops[index].blocks.empty() ||
                    m_droppedIn.try_emplace(id, segment).first->second != segment)
                    kept.insert(id);
        }
        std::erase_if(m_droppedIn, [&](const auto& entry) { return kept.contains(entry.first); });
    }

    std::vector<Op> copySegment(std::size_t segment) {
        const std::string suffix = fmt::format(".subprog_{}", m_segments.size() - 1 - segment);
        std::vector<Op> copies;
        for (const int index : m_segments[segment]) {
            if (std::ranges::none_of(m_ops[index].allOutputs(), [&](VarId id) { return m_droppedIn.contains(id); }))
                continue;
            Op copy = m_ops[index];
            setRole(copy, OpRole::Backward);
            copy.reason = "It runs again for the backward pass, so that its result need not be kept until then.";
            for (const Operand& operand : inputsOf(copy))
                if (const auto renamed = m_copies.find(operand.id); renamed != m_copies.end())
                    operand.id = renamed->second;
            for (const Operand& operand : outputsOf(copy)) {
                // Paddle writes a kept result a second time, which moves a batch norm's statistics twice.
                const bool dropped = m_droppedIn.contains(operand.id);
                if (!dropped && !m_job.corrected)
                    continue;
                VarId renamed = m_copies.contains(operand.id) ? m_copies[operand.id] : kNoVar;
                if (renamed == kNoVar) {
                    renamed = m_job.addLike(operand.id, m_job.nameOf(operand.id) + suffix, 0);
                    m_job.setHome(renamed, operand.view,
                                  fmt::format("It is '{}', computed again.", m_job.nameOf(operand.id)), operand.id);
                }
                if (dropped)
                    m_copies[operand.id] = renamed;
                operand.id = renamed;
            }
            copies.push_back(std::move(copy));
        }
        return copies;
    }

    Planning& m_job;
    std::vector<Op>& m_ops;
    std::vector<OpSegment> m_segments;
    /// The ops to put before each op.
    std::vector<std::vector<Op>> m_before;
    std::map<VarId, std::size_t> m_droppedIn;
    std::map<VarId, VarId> m_copies;
};

} // namespace

Result<std::string> insertRecompute(Planning& job) {
    const std::vector<Op>& ops = job.program.blocks[0].ops;
    std::vector<OpSegment> segments = SS_TRY(recomputeSegments(job.program, job.request.annotations));
    const auto seed = std::ranges::find(ops, OpRole::Backward, &Op::role);
    if (segments.empty() || seed == ops.end())
        return "";
    const std::vector<bool> onPath = opsOnPathToLoss(job.program, *seed);
    for (OpSegment& segment : segments)
        std::erase_if(segment, [&](int index) { return !onPath[index]; });
    std::erase_if(segments, [](const OpSegment& segment) { return segment.size() < 2; });
    std::ranges::sort(segments);
    if (segments.empty())
        return "";
    const std::int64_t segmentCount = std::ssize(segments);
    const std::int64_t copied = Recomputer(job, std::move(segments)).run();
    return fmt::format("Copies {} of {} into the backward pass.", formatCount(copied, "op"),
                       formatCount(segmentCount, "segment"));
}

} // namespace shardscope::paddle2
