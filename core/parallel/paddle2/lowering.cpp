#include "parallel/paddle2/lowering.h"

#include <algorithm>
#include <numeric>

namespace shardscope::paddle2 {
namespace {

using Kind = ReshardStep::Kind;

std::int64_t indexIn(const std::vector<Rank>& group, Rank rank) {
    return (std::ranges::find(group, rank) - group.begin()) % std::max<std::int64_t>(std::ssize(group), 1);
}

Shape scaled(Shape shape, int axis, std::int64_t times, std::int64_t over = 1) {
    if (shape[axis] >= 0)
        shape[axis] = shape[axis] * times / over;
    return shape;
}

} // namespace

void MoveLowering::sign(const ReshardPlan& plan, Rank rank, const Rings& rings, std::vector<std::int64_t>& signature) {
    const auto found = plan.ranks.find(rank);
    if (found == plan.ranks.end())
        return signature.push_back(-1);
    const auto add = [&](const auto& list) {
        signature.push_back(std::ssize(list));
        signature.insert(signature.end(), list.begin(), list.end());
    };
    const RankReshard& own = found->second;
    add(Shape{own.source, own.result, std::ssize(own.steps)});
    for (const Region& buffer : own.buffers)
        add(shapeOf(buffer));
    for (const ReshardStep& step : own.steps) {
        const std::vector<Rank> group = groupOf(step, rank);
        add(Shape{static_cast<int>(step.kind), group.empty() ? -1 : rings.idOf(group), step.joinAxis, step.splitAxis,
                  step.fusedConcat ? indexIn(group, rank) : -1, indexIn(group, step.peer)});
        add(step.inputs);
        add(step.outputs);
        for (const Interval& interval : step.cut)
            add(Shape{interval.start, interval.end});
        for (const ReshardJoin& join : step.joins) {
            signature.push_back(join.axis);
            add(join.parts);
        }
    }
}

void MoveLowering::lower(const Move& move, const Op& reshard, const Variable& like, VarId source, VarId target,
                         int block) {
    m_move = &move;
    m_steps = &move.plan->ranks.at(m_rank);
    m_reshard = &reshard;
    m_like = &like;
    m_target = target;
    m_block = block;
    m_buffers.assign(m_steps->buffers.size(), kNoVar);
    if (m_steps->source != kNoBuffer)
        m_buffers[m_steps->source] = source;
    for (const ReshardStep& step : m_steps->steps)
        lowerStep(step);
    if (target != kNoVar && m_buffers[m_steps->result] != target)
        append(op("assign").unary(m_buffers[m_steps->result], target));
}

OpBuilder MoveLowering::op(std::string type) const {
    OpBuilder builder(std::move(type), m_reshard->role, *m_reshard, m_reshard->reason);
    builder.scope("/auto_parallel/reshard");
    return builder;
}

VarId MoveLowering::result(VarId into, std::string_view stem, Shape shape, DType dtype) {
    if (into != kNoVar)
        return into;
    const std::string name = stem == "recv" ? m_like->name + "@recv" : fmt::format("{}@RESHARD", stem);
    return m_program.add({.name = m_program.freshName(fmt::format("{}_{}", name, m_nameCounts[name]++)),
                          .dtype = dtype,
                          .shape = std::move(shape),
                          .lodLevel = m_like->lodLevel,
                          .layoutReason = fmt::format("It is a piece of '{}' on its way.", m_like->name),
                          .layoutSource = m_like->name},
                         m_block);
}

Shape MoveLowering::shapeOfBuffer(BufferId buffer) const {
    Shape shape = shapeOf(m_steps->buffers[buffer]);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
        if ((*m_like->shape)[axis] < 0)
            shape[axis] = -1;
    return shape;
}

VarId MoveLowering::destinationOf(const ReshardStep& step) const {
    return step.outputs.size() == 1 && step.outputs.front() == m_steps->result ? m_target : kNoVar;
}

void MoveLowering::lowerStep(const ReshardStep& step) {
    const VarId into = destinationOf(step);
    if (step.kind == Kind::Slice) {
        const BufferId input = step.inputs.front();
        m_buffers[step.outputs.front()] = cut(m_buffers[input], m_steps->buffers[input], step.cut, into);
    } else if (step.kind == Kind::Concat) {
        std::vector<VarId> parts;
        for (const BufferId input : step.inputs)
            parts.push_back(m_buffers[input]);
        for (const ReshardJoin& join : step.joins) {
            std::vector<VarId> joined;
            for (const int part : join.parts)
                joined.push_back(parts[part]);
            parts.push_back(concat(std::move(joined), join.axis, &join == &step.joins.back() ? into : kNoVar));
        }
        m_buffers[step.outputs.front()] = parts.back();
    } else if (step.kind == Kind::Fill) {
        const Shape shape = shapeOf(m_steps->buffers[step.outputs.front()]);
        const VarId out = m_buffers[step.outputs.front()] = result(into, "fill_constant", shape, m_like->dtype);
        append(op("fill_constant").filling(out, shape, m_like->dtype, step.fillValue));
    } else if (step.kind == Kind::Barrier) {
        const VarId token = result(kNoVar, "barrier", {1}, DType::Int64);
        append(op("fill_constant").filling(token, {1}, DType::Int64, 1));
        append(op("c_allreduce_sum").unary(token, token).onRing(m_rings.idOf(step.group)));
        append(op("c_sync_calc_stream").unary(token, token));
    } else {
        communicate(step);
    }
}

void MoveLowering::communicate(const ReshardStep& step) {
    const std::vector<Rank> group = groupOf(step, m_rank);
    const int ring = m_rings.idOf(group);
    const std::tuple key(m_move->cacheKey, ring, static_cast<int>(step.kind) * 64 + step.joinAxis);
    const bool cached = m_move->cacheKey != -1 && !step.fusedConcat;
    if (const auto earlier = m_travelled.find(key);
        cached && earlier != m_travelled.end() && (earlier->second.block == 0 || earlier->second.block == m_block)) {
        for (std::size_t i = 0; i < step.outputs.size(); ++i)
            m_buffers[step.outputs[i]] = earlier->second.outputs[i];
        return;
    }

    const DType dtype = m_like->dtype, wire = step.wire == DType::Unknown || step.fusedConcat ? dtype : step.wire;
    const VarId lodFeed = step.kind == Kind::Recv && m_like->lodLevel > 0 ? m_lodFeedOf(m_like->lodLevel) : kNoVar;
    const VarId destination = destinationOf(step);
    const VarId into = wire == dtype && lodFeed == kNoVar ? destination : kNoVar;
    VarId input = step.inputs.empty() ? kNoVar : m_buffers[step.inputs.front()];
    if (input != kNoVar && wire != dtype)
        input = cast(input, wire, kNoVar);

    std::vector<VarId> outputs;
    if (step.kind == Kind::Send) {
        append(op("send_v2").input("X", {input}).onRing(ring).int32("peer", 1).flag("dynamic_shape", true));
    } else if (step.kind == Kind::AllGather) {
        outputs = gather(step, input, ring, into);
    } else if (step.kind == Kind::AllToAll) {
        outputs = {exchange(step, input, ring, into)};
    } else if (step.kind == Kind::Recv) {
        const Shape shape = shapeOfBuffer(step.outputs.front());
        outputs = {result(into, "recv", shape, wire)};
        OpBuilder recv = op("recv_v2");
        recv.output("Out", outputs).onRing(ring).int32("peer", 0).flag("dynamic_shape", true);
        append(recv.int32s("out_shape", shape).int32("dtype", descCodeOf(wire)));
    } else {
        // No layout of a Paddle 2 job is partial, so what is left is a broadcast. All members need a buffer for it.
        const Shape shape = shapeOfBuffer(step.outputs.front());
        outputs = {result(into, "c_broadcast", shape, wire)};
        if (input == kNoVar)
            append(op("fill_constant").filling(input = outputs.front(), shape, wire, 0));
        append(op("c_broadcast").unary(input, outputs.front()).onRing(ring).int32("root", indexIn(group, step.peer)));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (wire != dtype)
            outputs[i] = cast(outputs[i], dtype, lodFeed == kNoVar ? destination : kNoVar);
        if (lodFeed != kNoVar) {
            const VarId out = result(destination, "reset_lod", shapeOfVariable(outputs[i]), dtype);
            append(op("lod_reset").unary(outputs[i], out).input("Y", {lodFeed}).flag("append", false));
            outputs[i] = out;
        }
        m_buffers[step.outputs[i]] = outputs[i];
    }
    if (cached)
        m_travelled[key] = {m_block, std::move(outputs)};
}

std::vector<VarId> MoveLowering::gather(const ReshardStep& step, VarId input, int ring, VarId into) {
    const std::int64_t members = std::ssize(step.group);
    const Shape shape = shapeOfVariable(input);
    if (step.fusedConcat) {
        const VarId out = result(into, "c_concat", scaled(shape, step.joinAxis, members), dtypeOf(input));
        OpBuilder builder = op("c_concat");
        builder.unary(input, out).onRing(ring).int32("nranks", members).int32("rank", indexIn(step.group, m_rank));
        append(builder.flag("use_model_parallel", true));
        return {out};
    }
    const VarId stacked =
        result(step.joinAxis == 0 ? into : kNoVar, "c_allgather", scaled(shape, 0, members), dtypeOf(input));
    append(op("c_allgather").unary(input, stacked).onRing(ring).int32("nranks", members));
    if (step.joinAxis == 0)
        return {stacked};
    std::vector<VarId> parts = split(stacked, members, 0);
    return step.joinAxis < 0 ? parts : std::vector{concat(std::move(parts), step.joinAxis, into)};
}

/// `alltoall` cuts and joins along axis 0, so other axes are restacked before and after it.
VarId MoveLowering::exchange(const ReshardStep& step, VarId input, int ring, VarId into) {
    const std::int64_t members = std::ssize(step.group);
    if (step.splitAxis != 0)
        input = concat(split(input, members, step.splitAxis), 0, kNoVar);
    const VarId out = result(step.joinAxis == 0 ? into : kNoVar, "alltoall", shapeOfVariable(input), dtypeOf(input));
    append(op("alltoall").unary(input, out).onRing(ring));
    return step.joinAxis == 0 ? out : concat(split(out, members, 0), step.joinAxis, into);
}

/// Paddle's cut is an `assign`, a `split` or a `slice`, for no, one or more axes.
VarId MoveLowering::cut(VarId input, const Region& frame, const Region& region, VarId into) {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(region); ++axis)
        if (region[axis].length() != frame[axis].length())
            axes.push_back(axis);
    if (axes.empty()) {
        const VarId out = result(into, "assign", shapeOfVariable(input), dtypeOf(input));
        append(op("assign").unary(input, out));
        return out;
    }
    const Interval only = region[axes.front()];
    const std::int64_t length = frame[axes.front()].length();
    if (axes.size() == 1 && only.length() > 0 &&
        (m_move->cutsLikePaddle || (length % only.length() == 0 && only.start % only.length() == 0))) {
        const std::int64_t kept = only.start / only.length();
        return split(input, length / only.length(), axes.front(), kept, into)[kept];
    }

    // An axis of unknown length can only be cut into equal parts.
    Shape sliced, starts, ends;
    for (const int axis : axes) {
        const Interval part = region[axis];
        if (shapeOfVariable(input)[axis] >= 0) {
            sliced.push_back(axis);
            starts.push_back(part.start);
            ends.push_back(part.end);
            continue;
        }
        const std::int64_t unit = std::gcd(std::gcd(part.start, part.end), frame[axis].length());
        const std::vector<VarId> parts = split(input, frame[axis].length() / unit, axis);
        input = concat({parts.begin() + part.start / unit, parts.begin() + part.end / unit}, axis, kNoVar);
    }
    if (sliced.empty())
        return input;
    Shape shape = shapeOfVariable(input);
    for (std::size_t i = 0; i < sliced.size(); ++i)
        shape[sliced[i]] = ends[i] - starts[i];
    const VarId out = result(into, "slice", std::move(shape), dtypeOf(input));
    OpBuilder builder = op("slice");
    builder.input("Input", {input}).output("Out", {out}).int32s("axes", sliced).int32s("starts", starts);
    append(builder.int32s("ends", ends).int32s("infer_flags", Shape(sliced.size(), 1)).int32s("decrease_axis", {}));
    return out;
}

std::vector<VarId> MoveLowering::split(VarId input, std::int64_t parts, int axis, std::int64_t kept, VarId into) {
    const Shape shape = scaled(shapeOfVariable(input), axis, 1, parts);
    std::vector<VarId> outputs;
    for (std::int64_t part = 0; part < parts; ++part)
        outputs.push_back(result(part == kept ? into : kNoVar, "split", shape, dtypeOf(input)));
    // Paddle's shortcut can give the kept part another shape than it should have.
    if (into != kNoVar)
        m_program.variable(into).shape = shape;
    OpBuilder builder = op("split");
    append(builder.input("X", {input})
               .output("Out", outputs)
               .int32("num", parts)
               .int32("axis", axis)
               .int32s("sections", {}));
    return outputs;
}

VarId MoveLowering::concat(std::vector<VarId> parts, int axis, VarId into) {
    Shape shape = shapeOfVariable(parts.front());
    for (std::size_t i = 1; i < parts.size() && shape[axis] >= 0; ++i)
        shape[axis] += shapeOfVariable(parts[i])[axis];
    const VarId out = result(into, "concat", std::move(shape), dtypeOf(parts.front()));
    append(op("concat").input("X", std::move(parts)).output("Out", {out}).int32("axis", axis));
    return out;
}

VarId MoveLowering::cast(VarId input, DType dtype, VarId into) {
    const VarId out = result(into, "cast", shapeOfVariable(input), dtype);
    append(op("cast")
               .unary(input, out)
               .int32("in_dtype", descCodeOf(dtypeOf(input)))
               .int32("out_dtype", descCodeOf(dtype)));
    return out;
}

} // namespace shardscope::paddle2
