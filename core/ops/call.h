#pragma once

// What a rule sees of the op that it runs.

#include "ops/definition.h"
#include "ops/evaluate.h"

namespace shardscope::ops {

/// Arithmetic kernels work in double and round once, to the result's type. For one add, multiply or root that is
/// exactly what a float gives, and it spares each kernel a second compilation.
using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;

class Call {
public:
    Call(const Program& program, const Op& op, const Definition& definition, const EvalOptions& options);

    const Program& program;
    const Op& op;
    const Definition& definition;
    const EvalOptions& options;
    /// A rule sets these where the entry's count for each element, or the sum of all tensors' bytes, would be wrong.
    std::optional<double> flops;
    std::optional<Bytes> bytes;
    /// For a matrix product: see `Work`.
    std::int64_t productRows = 0;
    std::int64_t productDepth = 0;
    std::int64_t productColumns = 0;
    /// Whether a result with as many rows as an operand takes over its LoD.
    bool sharesLod = true;

    // Operands. An absent one reads as an unsized tensor.
    bool has(std::string_view port) const { return !values(port).empty(); }
    std::span<const Value> values(std::string_view port) const;
    const Value& value(std::string_view port) const;
    const Tensor& input(std::string_view port) const { return value(port).tensor(); }
    std::vector<Tensor> inputs(std::string_view port) const;
    Reals elements(std::string_view port) const { return input(port).toDoubles(); }
    /// Fails unless the operand, if it is there, has as many elements as `shape`. Counting lets [1] stand for [].
    Result<void> expect(std::string_view port, const Shape& shape) const;

    // Attributes and settings, from the operand, the op or the default. One that is absent or of the wrong type reads
    // as zero or empty, and makes the evaluation fail.
    bool given(std::string_view name) const;
    bool flag(std::string_view name) { return real(name) != 0; }
    std::int64_t integer(std::string_view name);
    double real(std::string_view name);
    std::string text(std::string_view name);
    /// Clamped to 2^59 either way, so that sums of lengths cannot overflow.
    Integers integers(std::string_view name);
    Reals reals(std::string_view name);
    /// The `dtype` attribute, or `otherwise` where it names none.
    DType dtype(DType otherwise);

    // Results. One that the rule does not set gets its declared shape.
    bool wants(std::string_view port) const { return variableOf(port) != kNoVar; }
    /// The first variable of a result, or `kNoVar`.
    VarId variableOf(std::string_view port) const;
    void declare(std::string_view port, DType dtype, Shape shape);
    void declareLike(std::string_view port, const Tensor& tensor) { set(port, tensor.withoutElements()); }
    void set(std::string_view port, Value value);
    void setList(std::string_view port, std::vector<Value> values);
    /// Sets the result to be missing, so that its variable stays as it was.
    void leave(std::string_view port) { set(port, Value()); }
    const Tensor& result(std::string_view port) const;
    /// Whether to go on and fill the declared results: the operands are known and the fidelity asks for values.
    bool computes();
    /// Gives a declared result its elements, rounded to its type.
    void fill(std::string_view port, Reals elements);
    void fill(std::string_view port, Integers elements);
    void fill(std::string_view port, const Tensor& elements);

    /// Binds the operands, runs the rule where it can run, and hands the results to the op's variables.
    Result<Evaluation> run(std::span<const Value> operands);

private:
    struct Outcome {
        std::vector<Value> values;
        VarId variable = kNoVar;
        int variableCount = 0;
    };

    /// False if the rule cannot run on these operands.
    Result<bool> bind(std::span<const Value> operands);
    void declareGradients();
    Result<std::vector<Value>> handOut(std::span<const Value> operands);
    Value finished(Value value, VarId variable) const;
    Work work(std::span<const Value> operands, std::span<const Value> results) const;
    /// The attribute's value or default; notes a failure and gives null if there is neither.
    const AttributeValue* attribute(std::string_view name);
    std::span<const Value> setting(std::string_view name) const;
    void noteWrongType(std::string_view name, std::string_view wanted);

    std::vector<std::vector<Value>> m_inputs;
    std::vector<Outcome> m_outputs;
    std::optional<Error> m_error;
};

/// Whether the Shapes fidelity keeps the elements of such a tensor: ids, shapes, conditions and lone numbers.
bool isControlTensor(const Tensor& tensor);

} // namespace shardscope::ops
