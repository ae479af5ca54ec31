#include "parallel/paddle3/shapes.h"

#include "ops/communication.h"
#include "ops/control.h"
#include "ops/evaluate.h"
#include "parallel/paddle3/edit.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

bool isSized(const Variable& variable) {
    return variable.shape && elementCount(*variable.shape) >= 0;
}

class Inference {
public:
    Inference(Program& program, const std::function<void(Op&)>& beforeOp)
        : m_program(program), m_beforeOp(beforeOp), m_values(program.variables().size()),
          m_pushed(pushedVariables(program)) {}

    Result<std::vector<Value>> run() {
        SS_TRY(runBlock(0));
        return std::move(m_values);
    }

private:
    Result<void> runBlock(int block) {
        for (Op& op : m_program.blocks[block].ops) {
            if (m_beforeOp)
                m_beforeOp(op);
            SS_TRY(runOp(op));
        }
        return {};
    }

    Result<void> runOp(const Op& op) {
        const Control control = controlOf(op);
        if (!op.blocks.empty())
            return runBlocks(op, control == Control::While);
        if (control == Control::StackPop) {
            for (const VarId result : op.allOutputs())
                if (const auto pushed = m_pushed.find(result); pushed != m_pushed.end())
                    set(result, valueOf(pushed->second));
        } else if (op.type == kReshard || op.type == kShardTensor || isNaming(op)) {
            if (firstInput(op) != kNoVar && firstOutput(op) != kNoVar)
                set(firstOutput(op), valueOf(firstInput(op)));
        } else if (const auto comm = communicationOf(op)) {
            runCommunication(*comm);
        } else if (control == Control::None) {
            return runKernel(op);
        }
        return {};
    }

    void runCommunication(const CommOp& comm) {
        if (comm.output == kNoVar)
            return;
        if (comm.kind == CommKind::Recv) {
            if (comm.shape)
                set(comm.output,
                    Tensor::shapeOnly(comm.dtype == DType::Unknown ? DType::Float32 : comm.dtype, *comm.shape));
            return;
        }
        const Tensor input = comm.input == kNoVar ? Tensor() : valueOf(comm.input).tensor();
        if (!input.sized())
            return;
        Shape shape = input.shape();
        if (comm.kind == CommKind::AllGather || comm.kind == CommKind::ReduceScatter) {
            const std::int64_t members = comm.group.empty() ? comm.statedSize : std::ssize(comm.group);
            const std::int64_t axis = comm.axis < 0 ? comm.axis + std::ssize(shape) : comm.axis;
            if (members <= 0 || axis < 0 || axis >= std::ssize(shape))
                return;
            shape[axis] = comm.kind == CommKind::AllGather ? shape[axis] * members : shape[axis] / members;
        }
        set(comm.output, Tensor::shapeOnly(input.dtype(), shape));
    }

    Result<void> runKernel(const Op& op) {
        std::vector<Value> inputs;
        for (const VarId operand : op.allInputs())
            inputs.push_back(valueOf(operand));
        const std::vector<VarId> results = op.allOutputs();
        const Result<Evaluation> evaluation = evaluate(m_program, op, inputs, {.values = false});
        if (!evaluation) {
            // A file's own types outrank our shape rules.
            if (!m_beforeOp && std::ranges::all_of(results, [&](VarId id) { return isSized(m_program.variable(id)); }))
                return {};
            return fail(m_program.locationOf(op), "{}: {}", op.shortType(), evaluation.error().message);
        }
        for (std::size_t i = 0; i < std::min(results.size(), evaluation->outputs.size()); ++i)
            set(results[i], evaluation->outputs[i]);
        for (const VarId written : writtenInPlace(op))
            m_values[written] = forgotten(valueOf(written));
        return {};
    }

    /// One turn of a loop, or each arm of a branch, shows the shapes; the elements depend on the path taken.
    Result<void> runBlocks(const Op& op, bool loops) {
        std::vector<VarId> sources;
        if (loops) {
            sources = op.allInputs();
            sources.erase(sources.begin());
            copyShapes(sources, m_program.blocks[op.blocks.front()].arguments);
        }
        for (const int inner : op.blocks)
            SS_TRY(runBlock(inner));
        if (const std::vector<Op>& ops = m_program.blocks[op.blocks.front()].ops; !loops && !ops.empty())
            sources = ops.back().allInputs();
        copyShapes(sources, op.allOutputs());
        return {};
    }

    void copyShapes(const std::vector<VarId>& from, const std::vector<VarId>& to) {
        for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i)
            set(to[i], forgotten(valueOf(from[i])));
    }

    static Value forgotten(const Value& value) {
        return value.kind() == Value::Kind::Dense ? Value(value.tensor().withoutElements()) : value;
    }

    Value valueOf(VarId id) const {
        if (!m_values[id].missing())
            return m_values[id];
        const Variable& variable = m_program.variable(id);
        return variable.shape ? Tensor::shapeOnly(variable.dtype, *variable.shape) : Tensor::unsized(variable.dtype);
    }

    void set(VarId id, const Value& value) {
        Variable& variable = m_program.variable(id);
        m_values[id] = value;
        if (value.kind() != Value::Kind::Dense)
            return;
        const Tensor& tensor = value.tensor();
        if (variable.dtype == DType::Unknown)
            variable.dtype = tensor.dtype();
        if (tensor.hasAxes() && (m_beforeOp || !isSized(variable)))
            variable.shape = tensor.shape();
        else if (variable.shape && (!tensor.hasAxes() || *variable.shape != tensor.shape()))
            m_values[id] = Value();
    }

    Program& m_program;
    const std::function<void(Op&)>& m_beforeOp;
    std::vector<Value> m_values;
    Substitution m_pushed;
};

} // namespace

Result<std::vector<Value>> inferShapes(Program& program, const std::function<void(Op&)>& beforeOp) {
    editEachOp(program, 0, [&](Op& op) { joinListResults(program, op); });
    return Inference(program, beforeOp).run();
}

} // namespace shardscope::pir_plan
