// Hides the calls of data parallelism behind compute: each goes to a side stream, and starts well before its result is
// read. Distances count in *runs*: the consecutive ops of one layer in one pass.

#include "parallel/paddle3/passes.h"
#include "parallel/training_parts.h"
#include "sim/executable.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

class Overlapping {
public:
    Overlapping(Program& program, const Context& context)
        : m_program(program), m_ops(program.blocks[0].ops), m_moved(m_ops.size()) {
        findRuns();
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            if (m_ops[index].role != OpRole::Backward)
                continue;
            for (const VarId id : m_ops[index].allOutputs())
                m_lastWriter[id] = index;
            for (const VarId id : m_ops[index].allInputs())
                m_readers[id].push_back(index);
        }
        for (const GradientBucket& bucket : context.buckets)
            m_lastWriter[program.find(bucket.buffer)] = m_lastWriter.at(program.find(bucket.lastWritten));
    }

    std::int64_t run() {
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const auto change = m_moved[index] ? std::nullopt : placementsOverData(m_ops[index]);
            if (!change)
                continue;
            if (change->first.isShard() && change->second.isReplicate())
                overlapGather(index);
            else if (change->first.isPartial() && !change->second.isPartial())
                overlapSum(index);
        }
        std::vector<Op> ops;
        for (std::size_t index = 0; index <= m_ops.size(); ++index) {
            for (auto [added, end] = m_before.equal_range(index); added != end; ++added)
                ops.push_back(std::move(added->second));
            if (index < m_ops.size() && !m_moved[index])
                ops.push_back(std::move(m_ops[index]));
        }
        m_ops = std::move(ops);
        return m_count;
    }

private:
    struct Run {
        std::size_t first = 0;
        std::size_t end = 0;
        /// The ranks that run it go straight on to the next.
        bool leadsOn = false;
    };

    void findRuns() {
        const Op* last = nullptr;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            if (op.sharding && !crossesMeshes(op)) {
                const bool together =
                    last != nullptr && last->role == op.role && last->sharding->mesh == op.sharding->mesh &&
                    last->attributes.integer(kChunkAttribute) == op.attributes.integer(kChunkAttribute);
                if (!together || unitOf(*last) != unitOf(op)) {
                    if (together)
                        m_runs.back().leadsOn = true;
                    m_runs.push_back({index});
                }
                m_runs.back().end = index + 1;
                last = &op;
            }
            m_runOf.push_back(std::max<std::size_t>(m_runs.size(), 1) - 1);
        }
    }

    /// A layer's gradients are summed together, once it has made them all.
    std::size_t endOfRun(std::size_t index) const { return std::max(m_runs[m_runOf[index]].end, index + 1); }

    Op& aside(std::size_t index, std::string_view why) {
        Op& op = m_ops[index];
        op.attributes.set(kComputeStreamAttribute, false);
        op.reason += fmt::format(" It runs on a side stream, {}.", why);
        ++m_count;
        return op;
    }

    void moveTo(std::size_t index, std::size_t before) {
        m_moved[index] = true;
        m_before.emplace(before, m_ops[index]);
    }

    void overlapGather(std::size_t index) {
        const Op& op = m_ops[index];
        if (m_program.variable(firstOutput(op)).parameter) {
            aside(index, "while the next weights are updated");
        } else if (op.role != OpRole::Optimize && m_program.variable(firstInput(op)).parameter) {
            const std::size_t run = m_runOf[index];
            const bool early = run > 0 && m_runs[run - 1].leadsOn;
            // In the graph it is a group of its own, since it stands apart from its layer's ops.
            if (const std::string unit = unitOf(op); !unit.empty())
                m_ops[index].attributes.set("struct_name", "/gather " + unit.substr(1));
            aside(index, early ? "a layer ahead" : "as its pass begins");
            moveTo(index, m_runs[run - (early ? 1 : 0)].first);
        }
    }

    void overlapSum(std::size_t index) {
        const Op& op = m_ops[index];
        if (const auto writer = m_lastWriter.find(firstInput(op));
            op.role == OpRole::Optimize && writer != m_lastWriter.end()) {
            Op& sum = aside(index, "while the last backward pass goes on");
            training::setRole(sum, OpRole::Backward);
            sum.attributes.set(kLastMicroBatchAttribute, true);
            if (const auto chunk = m_ops[writer->second].attributes.integer(kChunkAttribute))
                sum.attributes.set(kChunkAttribute, *chunk);
            const auto delayed = m_delayedTo.find(writer->second);
            moveTo(index, delayed != m_delayedTo.end() ? delayed->second : endOfRun(writer->second));
            return;
        }
        const std::vector<std::size_t>& readers = m_readers[firstOutput(op)];
        const auto addsToSum = [&](std::size_t reader) {
            return m_program.variable(firstOutput(m_ops[reader])).persistable && m_ops[reader].inputs.size() == 2;
        };
        if (op.role != OpRole::Backward || !std::ranges::all_of(readers, addsToSum))
            return;
        aside(index, "while the backward pass goes on");
        moveTo(index, endOfRun(index));
        // What adds the result to the micro-batches' sum comes a layer later, by when it has arrived.
        for (const std::size_t reader : readers) {
            const std::size_t run = m_runOf[reader];
            moveTo(reader, m_delayedTo[reader] = m_runs[run + (m_runs[run].leadsOn ? 1 : 0)].end);
        }
    }

    Program& m_program;
    std::vector<Op>& m_ops;
    std::vector<Run> m_runs;
    std::vector<std::size_t> m_runOf;
    /// In the backward pass.
    std::map<VarId, std::size_t> m_lastWriter;
    std::map<VarId, std::vector<std::size_t>> m_readers;
    std::vector<bool> m_moved;
    std::map<std::size_t, std::size_t> m_delayedTo;
    std::multimap<std::size_t, Op> m_before;
    std::int64_t m_count = 0;
};

} // namespace

std::int64_t overlapCalls(Program& program, const Context& context) {
    return Overlapping(program, context).run();
}

} // namespace shardscope::pir_plan
