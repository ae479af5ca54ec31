#pragma once

#include "ops/evaluate.h"
#include "ops/registry.h"

#include <fmt/format.h>

namespace shardscope::test {

inline Tensor reals(Shape shape, std::vector<double> elements, DType dtype = DType::Float32) {
    return Tensor::of(dtype, std::move(shape), std::move(elements));
}

inline Tensor ids(Shape shape, std::vector<std::int64_t> elements) {
    return Tensor::of(DType::Int64, std::move(shape), std::move(elements));
}

/// 0, 1, 2 and so on.
inline Tensor counting(const Shape& shape) {
    std::vector<double> elements(elementCount(shape));
    for (std::size_t i = 0; i < elements.size(); ++i)
        elements[i] = static_cast<double>(i);
    return reals(shape, elements);
}

/// "[2] 0.5 1", or "[2] unknown".
inline std::string shown(const Value& value) {
    const Tensor& tensor = value.tensor();
    return formatShape(tensor.shape()) +
           (tensor.known() ? fmt::format(" {:.5g}", fmt::join(tensor.toDoubles(), " ")) : " unknown");
}

struct Operand {
    std::string_view port;
    Value value;
};

/// One op by its canonical names. A port that is named twice is a list.
struct OpCase {
    std::string_view name;
    std::vector<Operand> operands;
    std::vector<Attribute> attributes;
    std::vector<std::string_view> results = {"out"};
};

/// A program's variables with their values, in which ops run one by one.
class OpRig {
public:
    Program program;
    EvalOptions options;
    std::vector<Value> values;
    Work work;

    VarId add(const Value& value = {}, std::string_view name = "v") {
        values.push_back(value);
        Variable variable{.name = program.freshName(name), .dtype = value.tensor().dtype()};
        return program.add(std::move(variable));
    }

    Op build(Dialect dialect, const OpCase& opCase) {
        const auto append = [](std::vector<PortVariables>& ports, std::string_view port, VarId variable) {
            if (ports.empty() || ports.back().port != port)
                ports.push_back({port, {}});
            ports.back().variables.push_back(variable);
        };
        std::vector<PortVariables> inputs;
        std::vector<PortVariables> outputs;
        for (const Operand& operand : opCase.operands)
            append(inputs, operand.port, add(operand.value));
        for (const std::string_view port : opCase.results)
            append(outputs, port, add({}, port));
        Attributes attributes;
        for (const Attribute& attribute : opCase.attributes)
            attributes.append(attribute);
        return makeOp(dialect, opCase.name, inputs, outputs, attributes);
    }

    Result<std::vector<Value>> run(const Op& op) {
        std::vector<Value> inputs;
        for (const VarId variable : op.allInputs())
            inputs.push_back(values[variable]);
        const std::vector<VarId> outputs = op.allOutputs();
        if (updatesItsOutput(op))
            inputs.push_back(values[outputs[0]]);
        const Evaluation evaluation = SS_TRY(evaluate(program, op, inputs, options));
        for (std::size_t i = 0; i < outputs.size(); ++i)
            values[outputs[i]] = evaluation.outputs.at(i);
        work = evaluation.work;
        return evaluation.outputs;
    }

    /// The results, parted by "; ", or the error. The two dialects must agree on it.
    std::string show(const OpCase& opCase) {
        const auto in = [&](Dialect dialect) {
            const auto results = run(build(dialect, opCase));
            if (!results)
                return results.error().message;
            std::string text;
            for (const Value& result : *results)
                text += (text.empty() ? "" : "; ") + shown(result);
            return text;
        };
        const std::string desc = in(Dialect::Desc);
        const std::string pir = in(Dialect::Pir);
        return desc == pir ? pir : "ProgramDesc: " + desc + ", PIR: " + pir;
    }
};

inline std::string show(const OpCase& opCase) {
    return OpRig().show(opCase);
}

} // namespace shardscope::test
