#include "ops/call.h"

#include "base/text.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace shardscope::ops {
namespace {

constexpr std::int64_t kMostControlElements = 4096;
/// A larger result stays shape-only even in the Values fidelity: it would take over 2 GiB while it is computed.
constexpr std::int64_t kMostComputedElements = std::int64_t{1} << 28;
constexpr std::int64_t kLongestLength = std::int64_t{1} << 59;

/// A rule that has let unfitting operands through must not leave a tensor that is read past its end.
bool fillsExactly(const Tensor& result, std::int64_t count, std::optional<Error>& error) {
    if (result.count() != count && !error)
        error = fail("its operands give {} elements for a result of {}", count, formatShape(result.shape())).value();
    return result.count() == count;
}

const Value& missingValue() {
    static const Value missing;
    return missing;
}

/// Anything but a number, a list of numbers or an empty list gives nothing.
std::optional<Reals> numbersIn(const AttributeValue& value) {
    if (const auto* truth = std::get_if<bool>(&value))
        return Reals{*truth ? 1.0 : 0.0};
    if (const auto* number = std::get_if<std::int64_t>(&value))
        return Reals{static_cast<double>(*number)};
    if (const auto* number = std::get_if<double>(&value))
        return Reals{*number};
    if (const auto* list = std::get_if<Integers>(&value))
        return Reals(list->begin(), list->end());
    if (const auto* list = std::get_if<Reals>(&value))
        return *list;
    if (const auto* list = std::get_if<std::vector<std::string>>(&value); list != nullptr && list->empty())
        return Reals();
    // Listings print infinities as words.
    if (const auto* text = std::get_if<std::string>(&value))
        if (const auto number = parseReal(*text))
            return Reals{*number};
    return std::nullopt;
}

} // namespace

bool isControlTensor(const Tensor& tensor) {
    return tensor.sized() && tensor.count() <= (isInteger(tensor.dtype()) ? kMostControlElements : 1);
}

Call::Call(const Program& program, const Op& op, const Definition& definition, const EvalOptions& options)
    : program(program), op(op), definition(definition), options(options), m_inputs(definition.inputs.size()),
      m_outputs(definition.outputs.size()) {}

std::span<const Value> Call::values(std::string_view port) const {
    const int index = definition.inputIndex(port);
    return index < 0 ? std::span<const Value>() : m_inputs[index];
}

const Value& Call::value(std::string_view port) const {
    const auto all = values(port);
    return all.empty() ? missingValue() : all[0];
}

std::vector<Tensor> Call::inputs(std::string_view port) const {
    std::vector<Tensor> tensors;
    for (const Value& item : values(port))
        tensors.push_back(item.tensor());
    return tensors;
}

Result<void> Call::expect(std::string_view port, const Shape& shape) const {
    if (has(port) && input(port).count() != elementCount(shape))
        return fail("'{}' has shape {}, but {} is needed", port, formatShape(input(port).shape()), formatShape(shape));
    return {};
}

std::span<const Value> Call::setting(std::string_view name) const {
    const int index = definition.inputIndex(name);
    return index >= 0 && definition.inputs[index].setting ? m_inputs[index] : std::span<const Value>();
}

bool Call::given(std::string_view name) const {
    const AttributeSchema* schema = attributeNamed(definition, name);
    return !setting(name).empty() || (schema != nullptr && storedNameOf(op, *schema) != nullptr);
}

const AttributeValue* Call::attribute(std::string_view name) {
    const AttributeSchema* schema = attributeNamed(definition, name);
    assert(schema != nullptr);
    if (const std::string* stored = storedNameOf(op, *schema))
        return op.attributes.find(*stored);
    if (!std::holds_alternative<std::monostate>(schema->fallback))
        return &schema->fallback;
    if (!m_error)
        m_error =
            fail("the attribute '{}' is missing", op.dialect == Dialect::Desc ? schema->descNames[0] : name).value();
    return nullptr;
}

void Call::noteWrongType(std::string_view name, std::string_view wanted) {
    if (!m_error)
        m_error = fail("'{}' must be {}", name, wanted).value();
}

Reals Call::reals(std::string_view name) {
    if (const auto operands = setting(name); !operands.empty()) {
        Reals numbers;
        for (const Value& operand : operands) {
            // An unknown value setting keeps the kernel from running, so what stands in for it reaches no result.
            const Reals part = operand.tensor().known() ? operand.tensor().toDoubles() : Reals{0};
            numbers.insert(numbers.end(), part.begin(), part.end());
        }
        return numbers;
    }
    const AttributeValue* value = attribute(name);
    auto numbers = value != nullptr ? numbersIn(*value) : Reals();
    if (!numbers)
        noteWrongType(name, "a number or a list of numbers");
    return std::move(numbers).value_or(Reals());
}

double Call::real(std::string_view name) {
    const Reals numbers = reals(name);
    if (numbers.size() == 1)
        return numbers[0];
    noteWrongType(name, "one number");
    return 0;
}

Integers Call::integers(std::string_view name) {
    Integers numbers;
    for (const double number : reals(name)) {
        if (std::trunc(number) != number) {
            noteWrongType(name, "whole");
            return {};
        }
        numbers.push_back(static_cast<std::int64_t>(std::clamp<double>(number, -kLongestLength, kLongestLength)));
    }
    return numbers;
}

std::int64_t Call::integer(std::string_view name) {
    const Integers numbers = integers(name);
    if (numbers.size() == 1)
        return numbers[0];
    noteWrongType(name, "one whole number");
    return 0;
}

std::string Call::text(std::string_view name) {
    const AttributeValue* value = attribute(name);
    return value != nullptr ? formatAttribute(*value) : std::string();
}

DType Call::dtype(DType otherwise) {
    const std::string* stored = storedNameOf(op, *attributeNamed(definition, "dtype"));
    const DType named = stored != nullptr ? dtypeOf(op.attributes, *stored) : DType::Unknown;
    if (named == DType::Unknown && stored != nullptr && program.format == ProgramFormat::Sketch)
        noteWrongType("dtype", "the name of a type, such as float32");
    return named == DType::Unknown ? otherwise : named;
}

VarId Call::variableOf(std::string_view port) const {
    const int index = definition.outputIndex(port);
    return index < 0 ? kNoVar : m_outputs[index].variable;
}

void Call::declare(std::string_view port, DType dtype, Shape shape) {
    set(port, Tensor::shapeOnly(dtype, std::move(shape)));
}

void Call::set(std::string_view port, Value value) {
    if (const int index = definition.outputIndex(port); index >= 0) {
        m_outputs[index].values.clear();
        m_outputs[index].values.push_back(std::move(value));
    }
}

void Call::setList(std::string_view port, std::vector<Value> values) {
    m_outputs[definition.outputIndex(port)].values = std::move(values);
}

const Tensor& Call::result(std::string_view port) const {
    const int index = definition.outputIndex(port);
    return (index < 0 || m_outputs[index].values.empty() ? missingValue() : m_outputs[index].values[0]).tensor();
}

bool Call::computes() {
    if (m_error)
        return false;
    for (std::size_t port = 0; port < m_inputs.size(); ++port)
        for (const Value& operand : m_inputs[port])
            if (!definition.inputs[port].shapeOnly && !operand.tensor().known())
                return false;
    bool anyElement = false;
    for (const Outcome& outcome : m_outputs) {
        for (const Value& value : outcome.values) {
            const Tensor& tensor = value.tensor();
            if (value.missing() || tensor.known())
                continue;
            if (!tensor.sized() || tensor.count() > kMostComputedElements)
                return false;
            if (outcome.variable == kNoVar)
                continue;
            if (!options.values && !isControlTensor(tensor))
                return false;
            anyElement |= tensor.count() > 0;
        }
    }
    if (anyElement)
        return true;
    // Kernels never run for empty results, and so need not guard against them.
    for (Outcome& outcome : m_outputs)
        for (Value& value : outcome.values)
            if (value.kind() == Value::Kind::Dense && value.tensor().count() == 0)
                value = Tensor::filled(value.tensor().dtype(), value.tensor().shape(), 0).withLodOf(value.tensor());
    return false;
}

void Call::fill(std::string_view port, Reals elements) {
    if (const Tensor& like = result(port);
        like.sized() && wants(port) && fillsExactly(like, std::ssize(elements), m_error))
        set(port, Tensor::of(like.dtype(), like.shape(), std::move(elements)).withLodOf(like));
}

void Call::fill(std::string_view port, Integers elements) {
    if (const Tensor& like = result(port);
        like.sized() && wants(port) && fillsExactly(like, std::ssize(elements), m_error))
        set(port, Tensor::of(like.dtype(), like.shape(), std::move(elements)).withLodOf(like));
}

void Call::fill(std::string_view port, const Tensor& elements) {
    if (const Tensor& like = result(port);
        like.sized() && wants(port) && (!elements.known() || fillsExactly(like, elements.count(), m_error)))
        set(port, elements.cast(like.dtype()).reshaped(like.shape()).withLodOf(like));
}

} // namespace shardscope::ops
