#include "base/units.h"
#include "parallel/paddle2/labels.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>
#include <numeric>

namespace shardscope::paddle2 {
namespace {

/// The feeds whose axis 0 is the batch: those as long there as the first annotated one, else as the first. A feed of
/// one row, such as a mask, is not taken for it.
std::vector<VarId> batchFeeds(const Planning& job) {
    const Program& program = job.program;
    const auto rowsOf = [&](VarId id) {
        if (id == kNoVar || !program.variable(id).feed || axisCountOf(program.variable(id)) == 0)
            return std::int64_t{1};
        const auto given = job.request.feedShapes.find(job.nameOf(id));
        const bool isGiven = given != job.request.feedShapes.end() && !given->second.empty();
        return (isGiven ? given->second : *program.variable(id).shape).front();
    };
    std::int64_t batch = 1;
    for (const ShardAnnotation& shard : job.request.annotations.shards)
        batch = batch == 1 ? rowsOf(program.find(shard.variable)) : batch;
    std::vector<VarId> feeds;
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        batch = batch == 1 ? rowsOf(id) : batch;
        if (batch != 1 && rowsOf(id) == batch)
            feeds.push_back(id);
    }
    return feeds;
}

/// Finds the axes that grow with the batch: those that some chain of ops ties to axis 0 of a feed.
class BatchAxes {
public:
    BatchAxes(const Program& program, const std::vector<VarId>& feeds) : m_program(program) {
        int count = 1;
        for (const Variable& variable : program.variables()) {
            m_firstAxis.push_back(count);
            count += axisCountOf(variable);
        }
        m_parents.resize(count);
        std::iota(m_parents.begin(), m_parents.end(), 0);
        for (const Block& block : program.blocks)
            for (const Op& op : block.ops)
                if (op.role == OpRole::Forward)
                    tieOperands(op);
        for (VarId id = 0; id < std::ssize(m_firstAxis); ++id) {
            const int axes = axisCountOf(program.variable(id));
            if (std::ranges::count(feeds, id) > 0)
                tie(m_firstAxis[id], kBatch);
            if (const VarId primal = primalOf(program, id); primal != kNoVar)
                for (int axis = 0; axis < std::min(axes, axisCountOf(program.variable(primal))); ++axis)
                    tie(m_firstAxis[id] + axis, m_firstAxis[primal] + axis);
        }
    }

    bool has(VarId id, int axis) { return rootOf(m_firstAxis[id] + axis) == rootOf(kBatch); }

private:
    static constexpr int kBatch = 0;

    int rootOf(int node) {
        while (m_parents[node] != node)
            node = m_parents[node] = m_parents[m_parents[node]];
        return node;
    }
    void tie(int a, int b) {
        const int root = rootOf(a);
        m_parents[root] = rootOf(b);
    }

    void tieOperands(const Op& op) {
        const std::vector<VarId> inputs = op.allInputs(), outputs = op.allOutputs();
        if (const auto labels = labelsOf(m_program, op)) {
            std::map<int, int> firstWithLabel;
            const auto tieAll = [&](const std::vector<VarId>& ids, const std::vector<Labels>& operands) {
                for (std::size_t i = 0; i < ids.size(); ++i)
                    for (int axis = 0; axis < std::ssize(operands[i]); ++axis)
                        if (const int node = m_firstAxis[ids[i]] + axis; operands[i][axis] != kWhole)
                            tie(node, firstWithLabel.try_emplace(operands[i][axis], node).first->second);
            };
            tieAll(inputs, labels->inputs);
            tieAll(outputs, labels->outputs);
            if (!firstWithLabel.empty())
                return;
        }
        // Without a rule, leading axes of equal length are taken to be the same rows.
        const auto rowsOf = [&](VarId id) {
            const Variable& variable = m_program.variable(id);
            return axisCountOf(variable) == 0 || variable.persistable ? 0 : variable.shape->front();
        };
        for (const VarId output : op.blocks.empty() ? outputs : std::vector<VarId>())
            for (const VarId input : inputs)
                if (rowsOf(input) != 0 && rowsOf(input) == rowsOf(output) &&
                    (axisCountOf(m_program.variable(output)) > 1 || axisCountOf(m_program.variable(input)) == 1))
                    tie(m_firstAxis[input], m_firstAxis[output]);
    }

    const Program& m_program;
    std::vector<int> m_firstAxis;
    std::vector<int> m_parents;
};

/// Compares the feeds that the program declares with those that it is given. With none given, a program whose batch
/// can be cut is taken to hold all of it.
Result<bool> holdsWholeBatch(const Planning& job, int parts) {
    const std::vector<VarId> feeds = batchFeeds(job);
    bool divisible = !feeds.empty();
    for (const VarId id : feeds) {
        const Variable& variable = job.program.variable(id);
        const std::int64_t declared = variable.shape->front();
        const auto given = job.request.feedShapes.find(variable.name);
        if (given == job.request.feedShapes.end() || given->second.empty()) {
            divisible = divisible && (declared < 0 || declared % parts == 0);
            continue;
        }
        const std::int64_t rows = given->second.front();
        if (rows % parts != 0)
            return fail(Location{job.program.file},
                        "the batch of '{}' has {}, which cannot be cut into {} equal micro-batches", variable.name,
                        formatCount(rows, "row"), parts);
        if (declared >= 0 && declared != rows && declared * parts != rows)
            return fail(Location{job.program.file},
                        "the program declares {} for '{}', which is neither its batch of {} nor a micro-batch of {}",
                        formatCount(declared, "row"), variable.name, rows, rows / parts);
        return declared < 0 || declared == rows;
    }
    return divisible;
}

/// Micro-batches are averaged, so a loss that sums over the batch comes out too small by their number.
void checkSummedLoss(Planning& job, BatchAxes& batch, int parts) {
    std::vector<Op>& ops = job.program.blocks[0].ops;
    const auto seed = std::ranges::find(ops, OpRole::Backward, &Op::role);
    if (seed == ops.end() || seed->type != "fill_constant" || seed->output("Out").empty())
        return;
    const VarId gradient = seed->output("Out").front(), loss = primalOf(job.program, gradient);
    const auto sum = std::ranges::find_if(ops, [&](const Op& op) {
        return op.type == "reduce_sum" && op.allOutputs() == std::vector{loss} && !op.input("X").empty();
    });
    if (sum == ops.end() || axisCountOf(job.program.variable(sum->input("X").front())) == 0 ||
        !batch.has(sum->input("X").front(), 0))
        return;
    job.defect(
        {.severity = Severity::Warning,
         .code = "summed_loss_averaged",
         .message = fmt::format("'{}' sums over the batch, but Paddle averages the {} micro-batches, so loss and "
                                "gradients are {} times too small.",
                                job.nameOf(loss), parts, parts),
         .fix = "Use a mean for the loss, or scale it by the number of micro-batches.",
         .place = job.placeOf(*sum, loss)});
    if (!job.corrected)
        return;
    const std::string reason = "Micro-batches are averaged, and this makes their average the batch's sum.";
    seed->attributes.set("value", seed->attributes.real("value").value_or(1) * parts);
    seed->attributes.set("str_value", std::string());
    seed->reason = reason;
    Op scale = OpBuilder("scale", OpRole::Forward, *sum, reason).scaling(loss, parts).take();
    ops.insert(sum + 1, std::move(scale));
}

} // namespace

void checkFeedSplits(Planning& job) {
    const std::vector<VarId> feeds = batchFeeds(job);
    if (!job.request.pipeline || job.request.pipeline->microBatches == 1)
        return;
    const auto partsOf = [&](VarId id) { return job.homeOf(id).wholeShape({1}).front(); };
    for (const VarId id : feeds)
        if (partsOf(id) != partsOf(feeds.front()))
            job.defect({.severity = Severity::Warning,
                        .code = "micro_batches_misaligned",
                        .message = fmt::format("The rows of '{}' are in {} and those of '{}' in {}. Paddle cuts each "
                                               "rank's piece into micro-batches, and so pairs the wrong rows.",
                                               job.nameOf(feeds.front()), formatCount(partsOf(feeds.front()), "piece"),
                                               job.nameOf(id), partsOf(id)),
                        .evidence = {"Shardscope cuts the whole batch first, so its run does not show this."},
                        .fix = "Split axis 0 of all feeds over the same number of ranks.",
                        .place = {.variable = job.nameOf(id)}});
}

Result<bool> holdsMicroBatch(const Planning& job) {
    const int parts = job.request.pipeline ? job.request.pipeline->microBatches : 1;
    return parts > 1 && !SS_TRY(holdsWholeBatch(job, parts));
}

Result<std::string> cutMicroBatch(Planning& job) {
    const int parts = job.request.pipeline ? job.request.pipeline->microBatches : 1;
    if (parts <= 1 || SS_TRY(holdsMicroBatch(job)))
        return "";
    Program& program = job.program;
    BatchAxes batch(program, batchFeeds(job));
    int changed = 0;
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        Variable& variable = program.variable(id);
        for (int axis = 0; axis < axisCountOf(variable); ++axis) {
            std::int64_t& length = (*variable.shape)[axis];
            if (!batch.has(id, axis) || length <= 0)
                continue;
            if (variable.persistable || length % parts != 0)
                return fail(
                    Location{program.file},
                    "axis {} of '{}' (length {}) is tied to the batch, but cannot be cut into {} micro-batches; "
                    "build the program for one micro-batch",
                    axis, variable.name, length, parts);
            length /= parts;
            ++changed;
        }
    }
    for (Block& block : program.blocks)
        for (Op& op : block.ops) {
            auto shape = op.attributes.integers("shape");
            if (!shape || op.role != OpRole::Forward || op.output("Out").empty() || op.type == "assign_value")
                continue;
            const VarId out = op.output("Out").front();
            for (int axis = 0; axis < std::min<int>(std::ssize(*shape), axisCountOf(program.variable(out))); ++axis)
                if (batch.has(out, axis) && (*shape)[axis] > 0)
                    (*shape)[axis] /= parts;
            op.attributes.set("shape", std::move(*shape));
        }
    checkSummedLoss(job, batch, parts);
    return fmt::format("Cuts the batch into {} micro-batches, which shortens {}.", parts,
                       formatCount(changed, "axis", "axes"));
}

} // namespace shardscope::paddle2
