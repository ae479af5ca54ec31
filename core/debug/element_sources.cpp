#include "debug/element_sources.h"

#include "base/random.h"
#include "ops/communication.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope {
namespace {

std::int64_t flatIndex(const Shape& shape, const Shape& position) {
    const Shape strides = stridesOf(shape);
    return std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
}

ElementSource partOfSource(const Held& held, Region region) {
    const Tensor part = slice(held.tensor, region);
    std::int64_t chosen = 0;
    for (std::int64_t i = 0; part.known() && i < part.count() && std::isfinite(part.at(chosen)); ++i)
        chosen = std::abs(part.at(i)) <= std::abs(part.at(chosen)) ? chosen : i;
    Shape position = positionOf(part.shape(), chosen);
    for (std::size_t axis = 0; axis < position.size(); ++axis)
        position[axis] += region[axis].start;
    return {held, flatIndex(held.tensor.shape(), position), part.count() == 1 ? Region() : std::move(region)};
}

std::vector<ElementSource> sourcesInCall(const Recording& recording, const Held& held, const Making& making,
                                         std::int64_t element) {
    const CommOp comm = communicationOf(*making.op).value();
    const std::vector<ProcessId>& members = recording.groups[recording.calls[*making.span->call].group];
    const std::int64_t count = std::ssize(members), own = std::ranges::find(members, held.process) - members.begin();
    Shape position = positionOf(held.tensor.shape(), element);
    const auto axis = static_cast<std::size_t>(comm.axis < 0 ? comm.axis + std::ssize(position) : comm.axis);
    const bool cuts =
        comm.kind == CommKind::ReduceScatter || comm.kind == CommKind::AllToAll || comm.kind == CommKind::AllGather;
    std::optional<std::int64_t> member;
    if (comm.parts > 1) {
        const std::int64_t part = element / std::max<std::int64_t>(held.tensor.count() / comm.parts, 1);
        if (comm.kind == CommKind::Recv && part != comm.part)
            return {};
        member = comm.kind == CommKind::AllGather ? std::optional(part) : std::nullopt;
    } else if (cuts && axis < position.size() && !making.sources.empty()) {
        Shape shape = held.tensor.shape();
        const std::int64_t length = comm.kind == CommKind::ReduceScatter ? shape[axis] : shape[axis] / count;
        if (comm.kind != CommKind::ReduceScatter)
            member = position[axis] / length;
        position[axis] = position[axis] % length + (comm.kind == CommKind::AllGather ? 0 : own * length);
        shape[axis] = comm.kind == CommKind::AllGather ? length : length * count;
        element = flatIndex(shape, position);
    }
    std::vector<ElementSource> found;
    for (const Source& source : making.sources)
        if (member.value_or(source.input) == source.input && element < source.held.tensor.count())
            found.push_back({source.held, element});
    return found;
}

/// Runs the op again with other elements in its sources.
class Rerun {
public:
    Rerun(const Held& held, const Making& making, std::int64_t element)
        : m_held(held), m_making(making), m_element(element), m_inputs(making.inputs) {}

    void replace(const Source& source, const Tensor& tensor) {
        Value& input = m_inputs[source.input];
        if (source.held.item < 0) {
            input = input.kind() == Value::Kind::SelectedRows
                        ? Value::selectedRows(tensor, {input.rows().begin(), input.rows().end()}, input.height())
                        : Value(tensor.withLodOf(source.held.tensor));
            return;
        }
        std::vector<Value> items(input.items().begin(), input.items().end());
        items[source.held.item] = tensor;
        input = Value::array(std::move(items));
    }

    /// The element, unless the op fails or the reruns have cost too much.
    std::optional<double> result() {
        constexpr double kMostWork = 4e9;
        constexpr double kWorkOfAByte = 4;
        const auto made = m_work < kMostWork && m_making.output >= 0
                              ? evaluate(*m_making.program, *m_making.op, m_inputs, {})
                              : Result<Evaluation>(cancelled());
        if (!made || m_making.output >= std::ssize(made->outputs))
            return std::nullopt;
        m_work += made->work.flops + kWorkOfAByte * static_cast<double>(made->work.bytes);
        const Value& output = made->outputs[m_making.output];
        const bool isItem = m_held.item >= 0 && m_held.item < std::ssize(output.items());
        const Tensor& tensor = isItem ? output.items()[m_held.item].tensor() : output.tensor();
        return tensor.known() && m_element < tensor.count() ? std::optional(tensor.at(m_element)) : std::nullopt;
    }

private:
    const Held& m_held;
    const Making& m_making;
    std::int64_t m_element;
    std::vector<Value> m_inputs;
    double m_work = 0;
};

std::optional<std::vector<ElementSource>> sourcesOfMove(const Held& held, const Making& making, std::int64_t element) {
    Rerun rerun(held, making, element);
    // Ids only say where to look, so they stay as they are.
    const auto isMoved = [&](const Source& source) {
        return isFloating(source.held.tensor.dtype()) == isFloating(held.tensor.dtype());
    };
    double next = 1;
    for (const Source& source : making.sources) {
        if (!isMoved(source))
            continue;
        std::vector<double> numbers(source.held.tensor.count());
        std::iota(numbers.begin(), numbers.end(), next);
        next += static_cast<double>(numbers.size());
        rerun.replace(source, Tensor::of(isFloating(held.tensor.dtype()) ? DType::Float64 : DType::Int64,
                                         source.held.tensor.shape(), std::move(numbers)));
    }
    const std::optional<double> number = rerun.result();
    if (!number || !(*number >= 0 && *number < next))
        return std::nullopt;
    auto index = static_cast<std::int64_t>(*number) - 1;
    for (const Source& source : making.sources) {
        if (isMoved(source) && index >= 0 && index < source.held.tensor.count())
            return std::vector<ElementSource>{{source.held, index}};
        index -= isMoved(source) ? source.held.tensor.count() : 0;
    }
    return std::vector<ElementSource>();
}

/// Finds the box of each operand that the element depends on, by spoiling parts of made-up operands. Real ones would
/// hide a dependence behind a zero or a NaN.
class Prober {
public:
    Prober(const Recording& recording, const Held& held, const Making& making, std::int64_t element)
        : m_rerun(held, making, element) {
        const std::string_view kind = kindOf(recording, *held.writer);
        for (const std::string_view word : {"max", "min", "pool", "relu", "clip"})
            if (kind.find(word) != std::string_view::npos && kind.find("softmax") == std::string_view::npos)
                m_spoilers = {1e4, -1e4};
        for (const Source& source : making.sources) {
            std::vector<double> numbers(isFloating(source.held.tensor.dtype()) ? source.held.tensor.count() : 0);
            for (std::size_t i = 0; i < numbers.size(); ++i)
                numbers[i] = 0.25 + 0.5 * RandomKey(m_plain.size()).uniform(i);
            m_plain.push_back(numbers.empty() ? Tensor()
                                              : Tensor::of(source.held.tensor.dtype(), source.held.tensor.shape(),
                                                           std::move(numbers)));
            if (m_plain.back().known())
                m_rerun.replace(source, m_plain.back());
        }
        m_baseline = m_rerun.result();
    }

    /// Nothing if the element does not depend on it. Where the op cannot be asked, it is the whole.
    std::optional<Region> regionOf(const Source& source, std::size_t index) {
        Region region = wholeRegion(source.held.tensor.shape());
        if (!m_plain[index].known() || !m_baseline || !std::isfinite(*m_baseline))
            return region;
        if (!matters(source, m_plain[index], region))
            return std::nullopt;
        for (std::size_t axis = 0; axis < region.size(); ++axis) {
            for (const bool fromStart : {true, false}) {
                // The most that can be cut off this end.
                std::int64_t sure = 0, unsure = region[axis].length() - 1;
                while (sure < unsure) {
                    const std::int64_t cut = (sure + unsure + 1) / 2;
                    Region part = region;
                    (fromStart ? part[axis].end : part[axis].start) =
                        fromStart ? part[axis].start + cut : part[axis].end - cut;
                    matters(source, m_plain[index], part) ? unsure = cut - 1 : sure = cut;
                }
                fromStart ? region[axis].start += sure : region[axis].end -= sure;
            }
        }
        return region;
    }

private:
    bool matters(const Source& source, const Tensor& plain, const Region& part) {
        const bool changes = std::ranges::any_of(m_spoilers, [&](double spoiler) {
            const std::array<Piece, 2> pieces = {Piece{wholeRegion(plain.shape()), plain},
                                                 Piece{part, Tensor::filled(plain.dtype(), shapeOf(part), spoiler)}};
            m_rerun.replace(source, paste(plain.dtype(), plain.shape(), pieces));
            return m_rerun.result() != m_baseline;
        });
        m_rerun.replace(source, plain);
        return changes;
    }

    Rerun m_rerun;
    std::vector<Tensor> m_plain;
    std::vector<double> m_spoilers = {std::numeric_limits<double>::quiet_NaN()};
    std::optional<double> m_baseline;
};

} // namespace

std::vector<ElementSource> sourcesOfElement(const Recording& recording, const Held& held, const Making& making,
                                            std::int64_t element) {
    using Kind = Making::Kind;
    std::vector<ElementSource> found;
    if (making.span && making.span->call && making.op != nullptr && communicationOf(*making.op))
        return sourcesInCall(recording, held, making, element);
    const bool allKnown = std::ranges::all_of(making.sources, [](const Source& s) { return s.held.tensor.known(); });
    if (making.kind == Kind::Given || making.sources.empty())
        return found;
    if ((making.kind == Kind::Copy || making.kind == Kind::Message) && element < making.sources[0].held.tensor.count())
        return {{making.sources[0].held, element}};
    if (auto moved = making.kind == Kind::Move && allKnown ? sourcesOfMove(held, making, element) : std::nullopt)
        return std::move(*moved);

    const OpSchema* schema = making.op != nullptr ? schemaOf(*making.op) : nullptr;
    const bool inPlace = schema != nullptr && schema->forward == nullptr &&
                         (schema->pattern == OpPattern::Elementwise || schema->pattern == OpPattern::Broadcast ||
                          schema->pattern == OpPattern::Optimizer);
    std::optional<Prober> prober;
    for (std::size_t i = 0; i < making.sources.size(); ++i) {
        const Held& source = making.sources[i].held;
        if (source.tensor.count() <= 0 ||
            std::ranges::count(found, source.key(), [](const ElementSource& s) { return s.held.key(); }) > 0)
            continue;
        if (inPlace && (source.tensor.count() == held.tensor.count() || source.tensor.count() == 1)) {
            found.push_back({source, source.tensor.count() == 1 ? 0 : element});
            continue;
        }
        if (!prober && allKnown && making.op != nullptr)
            prober.emplace(recording, held, making, element);
        if (auto region = prober ? prober->regionOf(making.sources[i], i) : wholeRegion(source.tensor.shape()))
            found.push_back(partOfSource(source, std::move(*region)));
    }
    return found;
}

} // namespace shardscope
