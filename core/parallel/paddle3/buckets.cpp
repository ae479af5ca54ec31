// The gradients of a tuned plan: summed over micro-batches in place, and over dp in buckets.

#include "base/units.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "sim/executable.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

Op zerosIn(const Program& program, VarId id) {
    const Variable& variable = program.variable(id);
    return makeOp(
        Dialect::Desc, "full", {}, {{"out", {id}}},
        attributesOf({{"shape", *variable.shape}, {"value", 0.0}, {"dtype", std::string(nameOf(variable.dtype))}}));
}

/// Makes a variable outlive the step, and start as zeros.
void keepBetweenSteps(Variable& variable, Program& startup) {
    if (std::exchange(variable.persistable, true))
        return;
    const VarId id =
        startup.add({.name = variable.name, .dtype = variable.dtype, .shape = variable.shape, .persistable = true});
    startup.blocks[0].ops.emplace_back(zerosIn(startup, id)).reason = "It holds a gradient from step to step.";
}

Op clearing(const Program& program, VarId id, const Op& served) {
    Op op = serving(served, zerosIn(program, id), "The next step's sum starts from zero.");
    op.role = OpRole::Optimize;
    shardAsVariables(program, op);
    return op;
}

class Bucketing {
public:
    Bucketing(Program& main, Program& startup, Context& context)
        : m_main(main), m_startup(startup), m_context(context), m_ops(main.blocks[0].ops) {}

    void run() {
        findGradients();
        std::vector<VarId> members;
        Bytes bytes = 0;
        for (auto next = m_gradients.begin(); next != m_gradients.end();) {
            const auto [writer, id] = *next++;
            members.push_back(id);
            bytes += localCount(id) * sizeOf(m_main.variable(id).dtype);
            const bool full = bytes >= m_context.tuning->bucketBytes;
            if (next != m_gradients.end() && goTogether(writer, id, next->first, next->second) &&
                !(full && unitOf(m_ops[writer]) != unitOf(m_ops[next->first])))
                continue;
            addBucket(std::exchange(members, {}), std::exchange(bytes, 0), writer);
        }
        rewrite();
    }

private:
    std::int64_t localCount(VarId id) const {
        const Variable& variable = m_main.variable(id);
        return elementCount(shapeOf(variable.layout->regionOf(*variable.shape, variable.layout->mesh.ranks().front())));
    }

    bool goTogether(std::size_t writer, VarId id, std::size_t otherWriter, VarId other) const {
        return m_main.variable(id).layout->mesh == m_main.variable(other).layout->mesh &&
               m_main.variable(id).dtype == m_main.variable(other).dtype &&
               m_ops[writer].attributes.integer(kChunkAttribute) ==
                   m_ops[otherWriter].attributes.integer(kChunkAttribute);
    }

    /// Those that the backward pass leaves as terms over dp, and that the update reads only as their whole sums.
    void findGradients() {
        std::map<VarId, std::size_t> writers;
        std::set<VarId> summed, readOtherwise;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            if (op.role == OpRole::Backward)
                for (const VarId id : op.allOutputs())
                    writers[id] = index;
            const bool sums = op.role == OpRole::Optimize &&
                              placementsOverData(op) == std::pair(Placement::partial(), Placement::replicate());
            for (const VarId id : op.allInputs())
                if (sums)
                    summed.insert(id);
                else if (op.role == OpRole::Optimize || std::ranges::count(op.allOutputs(), id) == 0)
                    readOtherwise.insert(id);
            if (sums)
                m_firstReader.try_emplace(firstInput(op), index);
        }
        for (const VarId id : summed)
            if (writers.contains(id) && !readOtherwise.contains(id))
                m_gradients.emplace(writers[id], id);
    }

    void addBucket(const std::vector<VarId>& members, Bytes bytes, std::size_t lastWriter) {
        const Variable like = m_main.variable(members.front());
        const ProcessMesh& mesh = like.layout->mesh;
        const int dp = *mesh.axisNamed("dp");
        // The ranks along another axis each have a bucket of their own.
        Layout whole = Layout::replicated(mesh);
        for (int axis = 0; axis < mesh.axisCount(); ++axis)
            if (axis != dp && mesh.shape()[axis] > 1)
                whole.placements[axis] = Placement::shard(0);
        const VarId buffer = m_main.add({.name = fmt::format("bucket.{}@GRAD", m_context.buckets.size()),
                                         .dtype = like.dtype,
                                         .shape = whole.wholeShape({bytes / static_cast<Bytes>(sizeOf(like.dtype))}),
                                         .persistable = true,
                                         .layout = whole,
                                         .layoutReason = "It holds a rank's pieces of several gradients, end to end."});
        GradientBucket& bucket = m_context.buckets.emplace_back(GradientBucket{m_main.variable(buffer).name, {}});
        std::size_t reader = m_ops.size();
        for (const VarId id : members) {
            Variable& member = m_main.variable(id);
            keepBetweenSteps(member, m_startup);
            member.layout->placements[dp] = Placement::replicate();
            member.layoutReason = fmt::format("It is a part of '{}', which is summed over dp in place.", bucket.buffer);
            bucket.members.push_back(member.name);
            m_bucketed.insert(id);
            reader = std::min(reader, m_firstReader.at(id));
        }
        Layout terms = whole;
        terms.placements[dp] = Placement::partial();
        Op sum = serving(m_ops[reader], reshardOp(m_main, buffer, terms, buffer),
                         fmt::format("One call sums {} over dp, {} on each rank.",
                                     formatCount(std::ssize(members), "gradient"), formatBytes(bytes)));
        sum.attributes.set("struct_name", std::string("/"));
        if (m_context.microBatches() > 1)
            m_clears.push_back(clearing(m_main, buffer, sum));
        m_context.buckets.back().lastWritten = m_main.variable(firstOutputIn(m_ops[lastWriter], members)).name;
        m_before.emplace(reader, std::move(sum));
    }

    static VarId firstOutputIn(const Op& op, const std::vector<VarId>& ids) {
        const std::vector<VarId> outputs = op.allOutputs();
        return *std::ranges::find_first_of(outputs, ids);
    }

    /// A member's own reshard keeps what it did along the other mesh axes, and goes if that is nothing.
    void rewrite() {
        std::vector<Op> ops;
        Substitution replaced;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            Op& op = m_ops[index];
            for (auto [added, end] = m_before.equal_range(index); added != end; ++added)
                ops.push_back(std::move(added->second));
            substitute(m_main, op, replaced);
            if (op.role == OpRole::Optimize && op.inputs.empty() && m_bucketed.contains(firstOutput(op)))
                continue;
            if (op.role == OpRole::Optimize && op.type == kReshard && m_bucketed.contains(firstInput(op))) {
                const Layout& now = op.sharding->inputs[0][0] = *m_main.variable(firstInput(op)).layout;
                if (now == op.sharding->outputs[0][0]) {
                    replaced[firstOutput(op)] = firstInput(op);
                    continue;
                }
            }
            ops.push_back(std::move(op));
        }
        std::ranges::move(m_clears, std::back_inserter(ops));
        m_ops = std::move(ops);
    }

    Program& m_main;
    Program& m_startup;
    Context& m_context;
    std::vector<Op>& m_ops;
    /// By the op that completes them.
    std::multimap<std::size_t, VarId> m_gradients;
    std::map<VarId, std::size_t> m_firstReader;
    std::set<VarId> m_bucketed;
    std::multimap<std::size_t, Op> m_before;
    std::vector<Op> m_clears;
};

} // namespace

void sumGradientsInPlace(Program& main, Program& startup, int count) {
    std::set<VarId> readByUpdate;
    for (const Op& op : main.blocks[0].ops)
        for (const VarId id : op.role == OpRole::Optimize ? op.allInputs() : std::vector<VarId>())
            readByUpdate.insert(id);
    if (count == 1) {
        for (const Op& op : main.blocks[0].ops)
            for (const VarId gradient : op.role == OpRole::Backward ? op.allOutputs() : std::vector<VarId>())
                if (readByUpdate.contains(gradient) && main.variable(gradient).kind == VarKind::Dense)
                    keepBetweenSteps(main.variable(gradient), startup);
        return;
    }
    Op& seed = *std::ranges::find(main.blocks[0].ops, OpRole::Backward, &Op::role);
    setCanonicalAttribute(seed, "value", canonicalAttributes(seed).real("value").value_or(1) / count);
    seed.reason += fmt::format(" Each of {} micro-batches counts for its share of the mean.", count);

    std::vector<Op> ops, clears;
    Substitution sums;
    for (Op& op : main.blocks[0].ops) {
        if (op.role == OpRole::Optimize)
            substitute(main, op, sums);
        ops.push_back(op);
        for (const VarId gradient : op.role == OpRole::Backward ? op.allOutputs() : std::vector<VarId>()) {
            if (!readByUpdate.contains(gradient))
                continue;
            const VarId sum = sums[gradient] = addTemporary(main, gradient, "@MERGE");
            keepBetweenSteps(main.variable(sum), startup);
            ops.push_back(serving(op, makeOp(Dialect::Desc, "add", {{"x", {sum}}, {"y", {gradient}}}, {{"out", {sum}}}),
                                  "It adds up the micro-batches' gradients."));
            shardAsVariables(main, ops.back());
            clears.push_back(clearing(main, sum, op));
        }
    }
    std::ranges::move(clears, std::back_inserter(ops));
    main.blocks[0].ops = std::move(ops);
}

void bucketGradients(Program& main, Program& startup, Context& context) {
    Bucketing(main, startup, context).run();
}

void joinBuckets(Program& startup, const Program& dense, const Context& context) {
    for (const GradientBucket& bucket : context.buckets) {
        const VarId buffer = dense.find(bucket.buffer);
        if (buffer == kNoVar)
            continue;
        std::vector<VarId> members;
        for (const std::string& name : bucket.members)
            members.push_back(startup.find(name));
        const Variable& variable = dense.variable(buffer);
        Op op = makeOp(Dialect::Desc, "coalesce_tensor", {{"input", members}},
                       {{"output", members}, {"fused_output", {startup.add(variable)}}},
                       attributesOf({{"dtype", std::string(nameOf(variable.dtype))}}));
        op.reason = "From now on these gradients are parts of one buffer.";
        startup.blocks[0].ops.push_back(std::move(op));
    }
}

} // namespace shardscope::pir_plan
