#include "base/text.h"
#include "ops/communication.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/rings.h"
#include "sim/executable.h"

#include <algorithm>
#include <numeric>

namespace shardscope::pir_plan {
namespace {

constexpr std::string_view kScrambles = "reshard_all_to_all_scrambles";

Shape axesInOrder(std::size_t count) {
    Shape order(count);
    std::iota(order.begin(), order.end(), 0);
    return order;
}

/// One rank's steps of one move, as ops. Collectives work on axis 0, so other axes are brought there and back;
/// but in a tuned plan a gather or a scatter names its axis, as if the tensor were stored with that one first.
class MoveLowering {
public:
    MoveLowering(Program& program, int block, std::vector<Op>& ops, Rings& rings, const Op& reshard, Rank rank,
                 const Context& context)
        : m_program(program), m_block(block), m_ops(ops), m_rings(rings), m_reshard(reshard), m_rank(rank),
          m_context(context), m_anyAxis(context.tuning != nullptr),
          m_stem(program.variable(firstOutput(reshard)).name) {}

    void run(const ReshardPlan& plan) {
        const auto found = plan.ranks.find(m_rank);
        if (found == plan.ranks.end())
            return;
        const RankReshard& own = found->second;
        m_dtype = plan.request.dtype;
        m_scrambles = !plan.request.corrected && std::ranges::count(plan.findings, kScrambles, &Finding::code) > 0;
        m_buffers.assign(own.buffers.size(), kNoVar);
        if (own.source != kNoBuffer)
            m_buffers[own.source] = firstInput(m_reshard);
        m_sends = own.source != kNoBuffer;
        const std::size_t first = m_ops.size();
        for (const ReshardStep& step : own.steps) {
            // A step's own reason may name ranks.
            const std::string why = m_context.foldsRanks ? "step: " + plan.phases[step.phase] : step.reason;
            m_reason = why.empty() ? m_reshard.reason : m_reshard.reason + " " + asSentence(why);
            lowerStep(step, own, plan);
        }
        if (own.result != kNoBuffer)
            deliver(m_buffers[own.result], first);
    }

private:
    const Shape& shapeOfVariable(VarId id) const { return *m_program.variable(id).shape; }

    VarId temporary(Shape shape, DType dtype) {
        const std::string name = m_program.freshName(fmt::format("{}@{}", m_stem, m_temporaries++));
        return m_program.add({.name = name, .dtype = dtype, .shape = std::move(shape)}, m_block);
    }

    Op& add(Op op) {
        op.attributes.set("move", *m_reshard.attributes.find("move"));
        const Attributes& asked = m_reshard.attributes;
        op = serving(m_reshard, std::move(op), m_reason);
        if (asked.has(kLastMicroBatchAttribute))
            op.attributes.set(kLastMicroBatchAttribute, true);
        if (asked.has(kComputeStreamAttribute) && !op.attributes.has(kComputeStreamAttribute) && communicationOf(op))
            op.attributes.set(kComputeStreamAttribute, false);
        if (const auto chunk = asked.integer(kSenderChunkAttribute); chunk && m_sends)
            op.attributes.set(kChunkAttribute, *chunk);
        return m_ops.emplace_back(std::move(op));
    }

    VarId apply(std::string_view type, VarId input, Shape shape, Attributes attributes = {}) {
        const VarId output = temporary(std::move(shape), m_program.variable(input).dtype);
        add(pirOp(type, {input}, {output}, std::move(attributes)));
        return output;
    }

    /// The op that made the last buffer writes the reshard's result itself, if nothing else has read that buffer.
    void deliver(VarId buffer, std::size_t first) {
        if (m_ops.size() > first && m_ops.back().allOutputs() == std::vector{buffer}) {
            m_ops.back().outputs.front().variables = {firstOutput(m_reshard)};
            return;
        }
        m_reason = m_reshard.reason + " This rank's piece needs no further work.";
        add(pirOp("pd_op.share_data_", {buffer}, {firstOutput(m_reshard)}));
    }

    VarId cast(VarId input, DType dtype) {
        if (dtype == DType::Unknown || dtype == m_program.variable(input).dtype)
            return input;
        const VarId output = temporary(shapeOfVariable(input), dtype);
        add(pirOp("pd_op.cast", {input}, {output}, attributesOf({{"dtype", std::string(nameOf(dtype))}})));
        return output;
    }

    VarId fill(const Shape& shape, double value) {
        const VarId output = temporary(shape, m_dtype);
        add(pirOp("pd_op.full", {}, {output},
                  attributesOf({{"shape", shape}, {"value", value}, {"dtype", std::string(nameOf(m_dtype))}})));
        return output;
    }

    VarId reshape(VarId input, const Shape& shape) {
        return shape == shapeOfVariable(input) ? input
                                               : apply("pd_op.reshape", input, shape, attributesOf({{"shape", shape}}));
    }

    VarId transpose(VarId input, const Shape& order) {
        if (std::ranges::is_sorted(order))
            return input;
        Shape shape;
        for (const std::int64_t axis : order)
            shape.push_back(shapeOfVariable(input)[axis]);
        return apply("pd_op.transpose", input, shape, attributesOf({{"perm", order}}));
    }

    VarId slice(VarId input, const Region& cut) {
        Shape axes, starts, ends;
        for (std::int64_t axis = 0; axis < std::ssize(cut); ++axis)
            if (cut[axis] != Interval{0, shapeOfVariable(input)[axis]}) {
                axes.push_back(axis);
                starts.push_back(cut[axis].start);
                ends.push_back(cut[axis].end);
            }
        return axes.empty() ? input
                            : apply("pd_op.slice", input, shapeOf(cut),
                                    attributesOf({{"axes", axes}, {"starts", starts}, {"ends", ends}}));
    }

    VarId concat(const std::vector<VarId>& parts, std::int64_t axis) {
        Shape shape = shapeOfVariable(parts.front());
        shape[axis] = 0;
        for (const VarId part : parts)
            shape[axis] += shapeOfVariable(part)[axis];
        const VarId output = temporary(shape, m_program.variable(parts.front()).dtype);
        add(pirOp("pd_op.concat", {kNoVar}, {output}, attributesOf({{"axis", axis}}))).inputs[0].variables = parts;
        return output;
    }

    Attributes groupOf(const ReshardStep& step, std::int64_t axis) {
        Attributes group = attributesOf({{"ring_id", m_rings.of(step.group)}, {"nranks", std::ssize(step.group)}});
        if (axis != 0)
            group.set("axis", axis);
        return group;
    }

    VarId allReduce(VarId input, const ReshardStep& step) {
        return apply("pd_op.all_reduce", input, shapeOfVariable(input),
                     attributesOf({{"ring_id", m_rings.of(step.group)},
                                   {"reduce_type", static_cast<std::int64_t>(step.reduce)}}));
    }

    std::vector<VarId> allGather(VarId input, const ReshardStep& step) {
        const Shape piece = shapeOfVariable(input);
        input = cast(piece.empty() ? reshape(input, {1}) : input, step.wire);
        const Shape sent = shapeOfVariable(input);
        Shape stacked = sent;
        const int along = m_anyAxis ? std::max(step.joinAxis, 0) : 0;
        stacked[along] *= std::ssize(step.group);
        const VarId all = cast(apply("pd_op.all_gather", input, stacked, groupOf(step, along)), m_dtype);
        if (step.joinAxis == along)
            return {all};
        std::vector<VarId> parts;
        for (std::size_t i = 0; i < step.group.size(); ++i)
            parts.push_back(temporary(sent, m_dtype));
        add(pirOp("pd_op.split_with_num", {all}, {kNoVar},
                  attributesOf({{"num", std::ssize(parts)}, {"axis", std::int64_t{0}}})))
            .outputs[0]
            .variables = parts;
        if (step.joinAxis > 0)
            return {concat(parts, step.joinAxis)};
        for (VarId& part : parts)
            part = reshape(part, piece);
        return parts;
    }

    /// The op only sums: a mean is scaled afterwards, and any other reduction is made whole and cut.
    VarId reduceScatter(VarId input, const ReshardStep& step) {
        const std::int64_t count = std::ssize(step.group);
        if (step.reduce != ReduceOp::Sum && step.reduce != ReduceOp::Avg) {
            Region cut = wholeRegion(shapeOfVariable(input));
            const std::int64_t length = cut[step.splitAxis].length() / count;
            const std::int64_t start = length * (std::ranges::find(step.group, m_rank) - step.group.begin());
            cut[step.splitAxis] = {start, start + length};
            return slice(allReduce(input, step), cut);
        }
        Shape swapped = axesInOrder(shapeOfVariable(input).size());
        const int along = m_anyAxis ? step.splitAxis : 0;
        std::swap(swapped[along], swapped[step.splitAxis]);
        input = transpose(input, swapped);
        Shape piece = shapeOfVariable(input);
        piece[along] /= count;
        VarId sum = apply("pd_op.reduce_scatter", input, piece, groupOf(step, along));
        if (step.reduce == ReduceOp::Avg)
            sum = apply("pd_op.scale", sum, piece, attributesOf({{"scale", 1 / static_cast<double>(count)}}));
        return transpose(sum, swapped);
    }

    /// With n members, [a, b] split on b goes out as [n, a, b/n], and what comes back is joined along `joinAxis`.
    VarId allToAll(VarId input, const ReshardStep& step, const Shape& result) {
        const std::int64_t count = std::ssize(step.group);
        const Shape sent = shapeOfVariable(input);
        Shape part = sent;
        part[step.splitAxis] /= count;
        Shape stacked = part;
        stacked.front() *= count;
        if (step.splitAxis != 0) {
            Shape opened = part;
            opened.insert(opened.begin() + step.splitAxis, count);
            Shape order = axesInOrder(opened.size());
            std::rotate(order.begin(), order.begin() + step.splitAxis, order.begin() + step.splitAxis + 1);
            input = reshape(transpose(reshape(input, opened), order), stacked);
        }
        VarId received = apply("pd_op.all_to_all", input, stacked, attributesOf({{"ring_id", m_rings.of(step.group)}}));
        if (step.joinAxis != 0) {
            // Paddle takes each part for a share of axis 0 of what it sent, whichever axis was split.
            if (m_scrambles && sent.front() % count == 0) {
                part = sent;
                part.front() /= count;
            }
            part.insert(part.begin(), count);
            Shape order = axesInOrder(part.size());
            std::rotate(order.begin(), order.begin() + 1, order.begin() + step.joinAxis + 1);
            received = transpose(reshape(received, part), order);
        }
        return reshape(received, result);
    }

    /// Each direction of a pair has its own ring, [sender, receiver], and `peer` is an index into it.
    Attributes pairOf(Rank sender, Rank receiver, std::int64_t peer) {
        return attributesOf({{"ring_id", m_rings.of({sender, receiver})}, {"peer", peer}, {"use_calc_stream", true}});
    }

    VarId receive(const ReshardStep& step, const Shape& shape) {
        const DType wire = step.wire == DType::Unknown ? m_dtype : step.wire;
        const VarId output = temporary(shape, wire);
        Attributes attributes = pairOf(step.peer, m_rank, 0);
        attributes.set("out_shape", shape);
        attributes.set("dtype", std::string(nameOf(wire)));
        add(pirOp("pd_op.recv_v2", {}, {output}, std::move(attributes)));
        return cast(output, m_dtype);
    }

    void lowerStep(const ReshardStep& step, const RankReshard& own, const ReshardPlan& plan) {
        std::vector<VarId> inputs;
        for (const BufferId buffer : step.inputs)
            inputs.push_back(m_buffers[buffer]);
        const Shape shape = step.outputs.empty() ? Shape() : shapeOf(own.buffers[step.outputs.front()]);
        std::vector<VarId> outputs;
        switch (step.kind) {
        case ReshardStep::Kind::Slice:
            if (const std::optional<int> axis = axisOfOwnShard(step, own, m_context)) {
                outputs = {temporary(shape, m_program.variable(inputs.front()).dtype)};
                add(takeShard(inputs.front(), outputs.front(), shapeOfVariable(inputs.front()), step.cut, *axis));
            } else {
                outputs = {slice(inputs.front(), step.cut)};
            }
            break;
        case ReshardStep::Kind::Concat:
            for (const ReshardJoin& join : step.joins) {
                std::vector<VarId> parts;
                for (const int part : join.parts)
                    parts.push_back(inputs[part]);
                inputs.push_back(concat(parts, join.axis));
            }
            outputs = {inputs.back()};
            break;
        case ReshardStep::Kind::Fill:
            outputs = {fill(shape, step.fillValue)};
            break;
        case ReshardStep::Kind::Send: {
            const VarId sent = cast(inputs.front(), step.wire);
            add(pirOp("pd_op.send_v2", {sent}, {}, pairOf(m_rank, step.peer, 1)));
            break;
        }
        case ReshardStep::Kind::Recv:
            outputs = {receive(step, shape)};
            break;
        case ReshardStep::Kind::AllGather:
            outputs = allGather(inputs.front(), step);
            break;
        case ReshardStep::Kind::AllReduce:
            outputs = {allReduce(inputs.front(), step)};
            break;
        case ReshardStep::Kind::ReduceScatter:
            outputs = {reduceScatter(inputs.front(), step)};
            break;
        case ReshardStep::Kind::AllToAll:
            outputs = {allToAll(inputs.front(), step, shape)};
            break;
        case ReshardStep::Kind::Broadcast: {
            const VarId buffer = inputs.empty() ? fill(shape, 0) : inputs.front();
            const std::int64_t root = std::ranges::find(step.group, step.peer) - step.group.begin();
            outputs = {apply("pd_op.broadcast", buffer, shape,
                             attributesOf({{"ring_id", m_rings.of(step.group)}, {"root", root}}))};
            break;
        }
        case ReshardStep::Kind::Barrier:
            allReduce(fill({1}, 1), {.group = ranksOf(plan)});
            break;
        }
        for (std::size_t i = 0; i < std::min(outputs.size(), step.outputs.size()); ++i)
            m_buffers[step.outputs[i]] = outputs[i];
    }

    Program& m_program;
    int m_block;
    std::vector<Op>& m_ops;
    Rings& m_rings;
    const Op& m_reshard;
    Rank m_rank;
    const Context& m_context;
    bool m_anyAxis;
    std::string m_stem;
    DType m_dtype = DType::Unknown;
    bool m_scrambles = false;
    bool m_sends = false;
    std::string m_reason;
    std::vector<VarId> m_buffers;
    int m_temporaries = 0;
};

void lowerBlock(Program& program, int block, Rank rank, const Moves& moves, Rings& rings, const Context& context) {
    std::vector<Op> ops;
    for (Op& op : program.blocks[block].ops) {
        for (const int inner : op.blocks)
            lowerBlock(program, inner, rank, moves, rings, context);
        if (op.type == kReshard)
            MoveLowering(program, block, ops, rings, op, rank, context)
                .run(*moves.plans[*op.attributes.integer("move")]);
        else
            ops.push_back(std::move(op));
    }
    program.blocks[block].ops = std::move(ops);
}

} // namespace

Program lower(Program program, Rank rank, Rings& rings, const Moves& moves, const Context& context) {
    lowerBlock(program, 0, rank, moves, rings, context);
    return compacted(std::move(program));
}

} // namespace shardscope::pir_plan
