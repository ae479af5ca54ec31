#include "parallel/portable.h"

#include "ops/communication.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/dialects.h"
#include "parallel/paddle3/edit.h"
#include "sim/executable.h"

#include <numeric>

namespace shardscope {
namespace {

using pir_plan::attributesOf;
using pir_plan::firstInput;
using pir_plan::firstOutput;

/// Where the rank's piece starts along the axis that the op looks up in a layout; 0 for any other op.
std::int64_t ownStartOf(const Program& program, const Op& op, Rank rank) {
    const std::string_view name = canonicalName(op);
    const auto startOf = [&](VarId id, std::int64_t axis) -> std::int64_t {
        const Variable& variable = program.variable(id);
        if (!variable.layout)
            return 0;
        const Region piece = variable.layout->regionOf(variable.layout->wholeShape(*variable.shape), rank);
        return (axis < 0 ? piece.back() : piece[axis]).start;
    };
    if (name.starts_with("c_embedding"))
        return startOf(inputOf(op, "weight"), 0);
    if (name == "take_shard")
        return startOf(firstOutput(op), *op.attributes.integer("axis"));
    if (name == "c_softmax_statistics" || name == "c_softmax_with_cross_entropy_grad")
        return startOf(inputOf(op, name.ends_with("_grad") ? "softmax" : "logits"), -1);
    return 0;
}

class SpellingOut {
public:
    SpellingOut(Program program, const RankSpec& spec, Rank rank)
        : m_program(std::move(program)), m_spec(spec), m_rank(rank) {}

    Program run() {
        // Paddle's lookup in a part of a table has only a dense gradient.
        for (VarId id = 0; id < std::ssize(m_program.variables()); ++id)
            m_program.variable(id).kind = VarKind::Dense;
        for (const Op& op : std::exchange(m_program.blocks[0].ops, {})) {
            m_op = &op;
            if (const std::optional<CommOp> comm = communicationOf(op))
                writeCall(*comm);
            else
                writeOp(canonicalName(op), ownStartOf(m_program, op, m_rank));
        }
        return std::move(m_program);
    }

private:
    Shape shapeOf(VarId id) const { return *m_program.variable(id).shape; }

    VarId temporary(VarId like, Shape shape, std::optional<DType> dtype = {}) {
        const Variable& model = m_program.variable(like);
        return m_program.add({.name = m_program.freshName(fmt::format("{}@{}", model.name, m_temporaries++)),
                              .dtype = dtype.value_or(model.dtype),
                              .shape = std::move(shape)});
    }

    void add(Op op) {
        op = pir_plan::serving(*m_op, completed(std::move(op)), m_op->reason);
        if (m_op->attributes.has(kLastMicroBatchAttribute))
            op.attributes.set(kLastMicroBatchAttribute, true);
        m_program.blocks[0].ops.push_back(std::move(op));
    }

    /// Without `result`, it makes one like the first operand.
    VarId apply(std::string_view type, const std::vector<PortVariables>& inputs, const Attributes& attributes = {},
                VarId result = kNoVar) {
        if (result == kNoVar)
            result = temporary(inputs[0].variables[0], shapeOf(inputs[0].variables[0]));
        add(makeOp(Dialect::Desc, type, inputs, {{"out", {result}}}, attributes));
        return result;
    }

    std::vector<VarId> split(VarId whole, std::int64_t count, std::int64_t axis) {
        Shape shape = shapeOf(whole);
        shape[axis] /= count;
        std::vector<VarId> parts(count);
        for (VarId& part : parts)
            part = temporary(whole, shape);
        add(makeOp(Dialect::Desc, "split", {{"x", {whole}}}, {{"out", parts}},
                   attributesOf({{"sections", Shape(count, shape[axis])}, {"axis", axis}})));
        return parts;
    }

    VarId concat(const std::vector<VarId>& parts, std::int64_t axis, VarId result = kNoVar) {
        Shape shape = shapeOf(parts.front());
        shape[axis] *= std::ssize(parts);
        return apply("concat", {{"x", parts}}, attributesOf({{"axis", axis}}),
                     result != kNoVar ? result : temporary(parts.front(), shape));
    }

    /// Paddle's collectives work on axis 0.
    void writeCall(const CommOp& comm) {
        const bool gathers = comm.kind == CommKind::AllGather, scatters = comm.kind == CommKind::ReduceScatter;
        const bool averages = comm.kind == CommKind::AllReduce && comm.reduce == ReduceOp::Avg;
        Op call{.type = m_op->dialect == Dialect::Desc ? m_op->type : typeOfCall(comm), .attributes = m_op->attributes};
        for (const std::string_view name : {"axis", "move", "reduce_type"})
            call.attributes.erase(name);
        call.attributes.set("use_calc_stream", comm.onComputeStream);
        VarId input = comm.input, output = comm.output;
        std::int64_t members = 1;
        if (gathers || scatters) {
            members = shapeOf(gathers ? output : input)[comm.axis] / shapeOf(gathers ? input : output)[comm.axis];
            call.attributes.set("nranks", members);
        }
        if (scatters && comm.axis != 0)
            input = concat(split(input, members, comm.axis), 0);
        if (gathers && comm.axis != 0) {
            Shape stacked = shapeOf(input);
            stacked.front() *= members;
            output = temporary(output, stacked);
        }
        if (comm.kind == CommKind::Recv) {
            call.attributes.set("out_shape", shapeOf(output));
            call.attributes.set("dtype", std::int64_t{descCodeOf(m_program.variable(output).dtype)});
        }
        if (input != kNoVar)
            call.inputs = {{"X", {input}}};
        if (output != kNoVar)
            call.outputs = {{"Out", {output}}};
        add(std::move(call));
        if (output != comm.output)
            concat(split(output, members, 0), comm.axis, comm.output);
        if (averages)
            apply("scale", {{"x", {output}}},
                  attributesOf({{"scale", 1.0 / static_cast<double>(m_spec.groups.at(comm.ring)->size())}}), output);
    }

    static std::string typeOfCall(const CommOp& comm) {
        switch (comm.kind) {
        case CommKind::AllReduce:
            return fmt::format("c_allreduce_{}", nameOf(comm.reduce == ReduceOp::Avg ? ReduceOp::Sum : comm.reduce));
        case CommKind::AllGather:
            return "c_allgather";
        case CommKind::ReduceScatter:
            return "c_reducescatter";
        case CommKind::AllToAll:
            return "alltoall";
        case CommKind::Broadcast:
            return "c_broadcast";
        default:
            return comm.kind == CommKind::Send ? "send_v2" : "recv_v2";
        }
    }

    VarId fold(std::string_view type, VarId x) {
        Shape shape = shapeOf(x);
        shape.back() = 1;
        return apply(type, {{"x", {x}}}, attributesOf({{"axis", Shape{std::ssize(shape) - 1}}, {"keepdim", true}}),
                     temporary(x, shape));
    }

    VarId binary(std::string_view type, VarId x, VarId y, VarId result = kNoVar) {
        return apply(type, {{"x", {x}}, {"y", {y}}}, {}, result);
    }

    VarId logSumExp(VarId x) {
        const VarId largest = fold("max", x);
        const VarId total = fold("sum", apply("exp", {{"x", {binary("subtract", x, largest)}}}));
        return binary("add", apply("log", {{"x", {total}}}), largest);
    }

    /// Like `classes`, with 1 at each row's label if this rank has that class.
    VarId labelMask(VarId classes, std::int64_t first) {
        const VarId label = inputOf(*m_op, "label");
        Shape own(shapeOf(classes).back());
        std::iota(own.begin(), own.end(), first);
        const Shape length = {std::ssize(own)};
        const VarId numbers = apply("assign_value", {},
                                    attributesOf({{"shape", length}, {"dtype", std::string("int64")}, {"values", own}}),
                                    temporary(label, length));
        const VarId hits = binary("equal", label, numbers, temporary(classes, shapeOf(classes), DType::Bool));
        return apply("cast", {{"x", {hits}}},
                     attributesOf({{"dtype", std::string(nameOf(m_program.variable(classes).dtype))}}),
                     temporary(classes, shapeOf(classes)));
    }

    /// Paddle's op of this name exchanges its sums inside a GPU kernel, where a simulated run could not follow them.
    void writeSplitLoss(std::string_view name, std::int64_t first) {
        const Op& op = *m_op;
        if (name.ends_with("_grad")) {
            const VarId softmax = inputOf(op, "softmax");
            binary("multiply", binary("subtract", softmax, labelMask(softmax, first)), inputOf(op, "loss_grad"),
                   firstOutput(op));
            return;
        }
        const VarId logits = inputOf(op, "logits");
        const std::int64_t last = std::ssize(shapeOf(logits)) - 1;
        if (name == "c_softmax_statistics") {
            const VarId total = logSumExp(logits);
            concat({total, fold("sum", binary("multiply", logits, labelMask(logits, first)))}, last, firstOutput(op));
            return;
        }
        const VarId statistics = inputOf(op, "statistics");
        std::vector<VarId> totals, picked;
        for (const VarId part : split(statistics, shapeOf(statistics).back(), last))
            (totals.size() == picked.size() ? totals : picked).push_back(part);
        const VarId total = logSumExp(concat(totals, last));
        apply("exp", {{"x", {binary("subtract", logits, total)}}}, {}, outputOf(op, "softmax"));
        binary("subtract", total, apply("add_n", {{"inputs", picked}}), outputOf(op, "loss"));
    }

    void writeOp(std::string_view name, std::int64_t start) {
        const Op& op = *m_op;
        const VarId result = firstOutput(op);
        const Attributes settings = canonicalAttributes(op);
        if (name.starts_with("c_softmax")) {
            writeSplitLoss(name, start);
        } else if (name == "take_shard") {
            const std::int64_t axis = *settings.integer("axis");
            apply(
                "slice", {{"input", op.allInputs()}},
                attributesOf(
                    {{"axes", Shape{axis}}, {"starts", Shape{start}}, {"ends", Shape{start + shapeOf(result)[axis]}}}),
                result);
        } else if (name == "reshape_grad") {
            // Paddle's gradients of these two read an XShape, which the forward ops here do not make.
            apply("reshape", {{"x", {inputOf(op, "out_grad")}}}, attributesOf({{"shape", shapeOf(result)}}), result);
        } else if (name == "transpose_grad") {
            const Shape order = *settings.integers("perm");
            Shape back(order.size());
            for (std::int64_t axis = 0; axis < std::ssize(order); ++axis)
                back[order[axis]] = axis;
            apply("transpose", {{"x", {inputOf(op, "out_grad")}}}, attributesOf({{"perm", back}}), result);
        } else if (name == "share_data") {
            apply("assign", {{"x", {firstInput(op)}}}, {}, result);
        } else {
            Op plain = inDialect(op, Dialect::Desc);
            if (name.starts_with("c_embedding")) {
                plain.attributes.set("start_index", start);
                plain.attributes.erase("is_sparse");
            }
            add(std::move(plain));
        }
    }

    /// With the attributes that Paddle asks for and our own kernels do without.
    Op completed(Op op) const {
        if (op.type == "cast")
            op.attributes.set("in_dtype", std::int64_t{descCodeOf(m_program.variable(firstInput(op)).dtype)});
        if (op.type == "coalesce_tensor") {
            op.attributes.set("copy_data", true);
            op.attributes.set("use_align", false);
        }
        if (const auto values = op.attributes.integers("values"); values && op.type == "assign_value") {
            op.attributes.erase("values");
            op.attributes.set("int64_values", *values);
        }
        return op;
    }

    Program m_program;
    const RankSpec& m_spec;
    Rank m_rank;
    const Op* m_op = nullptr;
    int m_temporaries = 0;
};

} // namespace

std::vector<RankSpec> portableRanks(std::vector<RankSpec> ranks) {
    std::map<std::pair<ProgramPtr, Shape>, ProgramPtr> made;
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank) {
        for (ProgramPtr* program : {&ranks[rank].main, &ranks[rank].startup}) {
            if (!*program)
                continue;
            Shape starts;
            for (const Op& op : (*program)->blocks[0].ops)
                if (op.type.starts_with("c_embedding") || op.type.starts_with("c_softmax") || op.type == "take_shard")
                    starts.push_back(ownStartOf(**program, op, rank));
            ProgramPtr& portable = made[{*program, std::move(starts)}];
            if (!portable)
                portable = std::make_shared<const Program>(SpellingOut(**program, ranks[rank], rank).run());
            *program = portable;
        }
    }
    return ranks;
}

} // namespace shardscope
