#include "parallel/paddle3/rules.h"

#include "ops/registry.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace shardscope::pir_plan {
namespace {

std::string forwardName(std::string_view port) {
    return std::string(port.ends_with("_grad") ? port.substr(0, port.size() - 5) : port);
}

Letters lettersFor(std::size_t axes) {
    Letters letters(axes);
    std::iota(letters.begin(), letters.end(), 0);
    return letters;
}

bool isAnyOf(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
}

/// Gives letters to the ports of a forward op, from the shapes that it or its gradient op has for them.
class Lettering {
public:
    Lettering(const Program& program, const Op& op, const OpSchema& schema, const Attributes& settings,
              bool splitsVocabulary)
        : m_program(program), m_op(op), m_forward(schema.forward != nullptr ? *schema.forward : schema),
          m_isGradient(schema.forward != nullptr), m_splitsVocabulary(splitsVocabulary), m_settings(settings) {}

    std::optional<Rule> rule() {
        if (m_forward.inputs.empty() || m_forward.outputs.empty() || !collectShapes() || !nameAxes())
            return std::nullopt;
        for (int slot = 0; slot < std::ssize(m_op.inputs); ++slot)
            if (!addSlot(m_op.inputs[slot], inputPortOf(m_op, slot), m_rule.inputs))
                return std::nullopt;
        for (int slot = 0; slot < std::ssize(m_op.outputs); ++slot)
            if (!addSlot(m_op.outputs[slot], outputPortOf(m_op, slot), m_rule.outputs))
                return std::nullopt;
        for (int slot = 0; m_linear && slot < std::ssize(m_op.inputs); ++slot) {
            const Port* port = inputPortOf(m_op, slot);
            if (port != nullptr && !m_op.inputs[slot].variables.empty() && !port->setting &&
                (!m_isGradient || port->name.ends_with("_grad")))
                m_rule.linearIn.push_back(slot);
        }
        return m_rule;
    }

private:
    bool collectShapes() {
        const auto note = [&](const Slot& slot, const Port* port) {
            for (const VarId id : slot.variables) {
                if (port == nullptr || !(port->setting || m_program.variable(id).shape))
                    return false;
                if (!port->setting)
                    m_shapes.try_emplace(forwardName(port->name), *m_program.variable(id).shape);
                else if (!m_settings.has(port->name))
                    m_unknown.push_back(port->name);
            }
            return true;
        };
        for (int slot = 0; slot < std::ssize(m_op.inputs); ++slot)
            if (!note(m_op.inputs[slot], inputPortOf(m_op, slot)))
                return false;
        for (int slot = 0; slot < std::ssize(m_op.outputs); ++slot)
            if (!note(m_op.outputs[slot], outputPortOf(m_op, slot)))
                return false;
        return true;
    }

    bool addSlot(const Slot& slot, const Port* port, std::vector<Letters>& side) const {
        Letters& letters = side.emplace_back();
        if (slot.variables.empty() || port->setting)
            return true;
        const auto found = m_letters.find(forwardName(port->name));
        if (found == m_letters.end())
            return false;
        letters = found->second;
        return std::ranges::all_of(slot.variables,
                                   [&](VarId id) { return m_program.variable(id).shape->size() == letters.size(); });
    }

    const std::string& in(std::size_t index) const {
        return m_forward.inputs[std::min(index, m_forward.inputs.size() - 1)].name;
    }
    const std::string& out(std::size_t index = 0) const {
        return m_forward.outputs[std::min(index, m_forward.outputs.size() - 1)].name;
    }
    const Shape* shapeOf(const std::string& port) const {
        const auto found = m_shapes.find(port);
        return found == m_shapes.end() ? nullptr : &found->second;
    }

    /// A setting's axes, counted from the front. Nothing if it is computed at run time or out of range.
    std::optional<std::vector<std::int64_t>> axes(std::string_view name, std::size_t count) const {
        if (std::ranges::find(m_unknown, name) != m_unknown.end())
            return std::nullopt;
        std::vector<std::int64_t> found = m_settings.integers(name).value_or(Shape());
        if (const auto number = m_settings.real(name); number && found.empty())
            found = {static_cast<std::int64_t>(*number)};
        for (std::int64_t& axis : found) {
            axis += axis < 0 ? static_cast<std::int64_t>(count) : 0;
            if (axis < 0 || axis >= static_cast<std::int64_t>(count))
                return std::nullopt;
        }
        return found;
    }

    static Letters withWhole(Letters letters, const std::vector<std::int64_t>& whole) {
        for (const std::int64_t axis : whole)
            letters[axis] = kWhole;
        return letters;
    }

    static Letters without(const Letters& letters, const std::vector<std::int64_t>& dropped) {
        Letters kept;
        for (std::int64_t axis = 0; axis < std::ssize(letters); ++axis)
            if (std::ranges::find(dropped, axis) == dropped.end())
                kept.push_back(letters[axis]);
        return kept;
    }

    bool nameAxes() {
        const std::string& name = m_forward.name;
        const Shape* x = shapeOf(in(0));
        const Shape* result = shapeOf(out());
        if (m_forward.pattern == OpPattern::Optimizer)
            return x != nullptr && !isAnyOf(name, {"lamb", "lars_momentum", "dpsgd"}) && optimizer(*x);
        if (name == "fused_rotary_position_embedding" || name == "flash_attn")
            return attention();
        if (x == nullptr || result == nullptr)
            return false;
        if (m_splitsVocabulary && isAnyOf(name, {"embedding", "c_embedding", "cross_entropy_with_softmax"}))
            return name.ends_with("embedding") ? splitRows(*result) : splitClasses(*x);
        m_linear = m_forward.pattern == OpPattern::Reshape ||
                   isAnyOf(name, {"add", "subtract", "add_n", "assign", "transpose", "sum", "mean", "slice"}) ||
                   (name == "scale" && m_settings.real("bias").value_or(0) == 0);
        // A Partial gradient that fans out would be reduced once for each branch.
        m_linear &= !(m_isGradient && isAnyOf(name, {"add", "subtract", "sum", "mean", "slice"}));

        if (m_forward.pattern == OpPattern::Elementwise || m_forward.pattern == OpPattern::Broadcast ||
            isAnyOf(name, {"full_like", "ones_like", "where", "swiglu", "dropout", "add_n", "assign_out", "expand"}))
            return broadcast(*result);
        if (m_forward.pattern == OpPattern::Reduction || isAnyOf(name, {"squared_l2_norm", "mean_all"}))
            return reduction(*x, *result);
        if (m_forward.pattern == OpPattern::Reshape)
            return reshape(*x, *result);
        if (isAnyOf(name, {"matmul", "bmm"}))
            return matmul(*x, *result);
        if (isAnyOf(name, {"softmax", "log_softmax", "cumsum", "flip", "concat", "split", "split_with_num",
                           "split_grad", "argmax", "argmin", "cross_entropy_with_softmax"}))
            return !m_settings.flag("flatten").value_or(false) && alongAxes(axes("axis", x->size()), x->size());
        if (isAnyOf(name, {"stack", "unstack", "unbind"})) {
            const std::size_t count = std::max(x->size(), result->size());
            return alongAxes(axes("axis", count), count);
        }
        if (isAnyOf(name, {"triu", "tril", "fused_softmax_mask_upper_triangle"}) && x->size() >= 2)
            return alongAxes(Shape{std::ssize(*x) - 2, std::ssize(*x) - 1}, x->size());
        if (isAnyOf(name, {"slice", "strided_slice"}))
            return slice(*x, *result);
        if (name == "transpose")
            return transpose(*x);
        if (name == "tile")
            return tile(*x, *result);
        if (isAnyOf(name, {"embedding", "one_hot"}))
            return lookUp(*x, *result);
        if (name == "layer_norm")
            return layerNorm(*x);
        if (name == "group_norm")
            return bySample();
        if (name == "rms_norm")
            return rmsNorm(*x);
        if (isAnyOf(name, {"conv2d", "depthwise_conv2d", "pool2d"}))
            return image(*x);
        return false;
    }

    /// Axes line up from the right, and one of length 1 is whole.
    bool broadcast(const Shape& result) {
        if (m_forward.pattern == OpPattern::Broadcast && m_settings.integer("axis").value_or(-1) != -1)
            return false;
        for (const auto& [port, shape] : m_shapes) {
            if (shape.size() > result.size() && elementCount(shape) != 1)
                return false;
            Letters& letters = m_letters[port] = Letters(shape.size(), kWhole);
            for (int axis = 0; axis < std::ssize(shape); ++axis) {
                const int letter = axis + static_cast<int>(std::ssize(result) - std::ssize(shape));
                if (shape[axis] != 1 && shape[axis] != result[letter])
                    return false;
                letters[axis] = shape[axis] == 1 ? kWhole : letter;
            }
        }
        if (m_forward.name == "expand")
            m_letters[out()] = keptOf(m_letters[in(0)], result.size());
        return true;
    }

    /// The letters of a result that has only those of its operand.
    static Letters keptOf(const Letters& operand, std::size_t axisCount) {
        Letters letters(axisCount, kWhole);
        for (const int letter : operand)
            if (letter != kWhole)
                letters[letter] = letter;
        return letters;
    }

    /// The mean of equal pieces' means is the whole mean. Ties make the gradient of a maximum need the whole axis.
    bool reduction(const Shape& x, const Shape& result) {
        auto folded = axes("axis", x.size());
        if (!folded)
            return false;
        if (folded->empty())
            for (std::int64_t axis = 0; axis < std::ssize(x); ++axis)
                folded->push_back(axis);
        const std::string& name = m_forward.name;
        const bool sums = isAnyOf(name, {"sum", "squared_l2_norm"});
        const bool averages = isAnyOf(name, {"mean", "mean_all"});
        const bool picks = !m_isGradient && isAnyOf(name, {"max", "min"});
        if (!m_isGradient && !sums)
            m_rule.reduce = averages ? ReduceOp::Avg : name == "max" ? ReduceOp::Max : ReduceOp::Min;
        const Letters all = lettersFor(x.size());
        m_letters[in(0)] = sums || averages || picks ? all : withWhole(all, *folded);
        m_letters[out()] = result.size() == x.size() ? withWhole(all, *folded) : without(all, *folded);
        if (m_letters[out()].empty())
            m_letters[out()].resize(result.size(), kWhole);
        return true;
    }

    /// Axes fall into runs with equal products, as [4, 6 | 16] and [24 | 4, 4] do. Splitting the first axis of a run
    /// cuts its elements into consecutive parts on both sides, so those two share a letter.
    bool reshape(const Shape& x, const Shape& result) {
        if (elementCount(x) <= 0 || elementCount(x) != elementCount(result))
            return false;
        Letters& from = m_letters[in(0)] = Letters(x.size(), kWhole);
        Letters& to = m_letters[out()] = Letters(result.size(), kWhole);
        std::map<std::int64_t, int> startingAt;
        std::int64_t before = 1;
        for (int axis = 0; axis < std::ssize(x); before *= x[axis++])
            if (x[axis] > 1)
                startingAt[before] = axis;
        before = 1;
        for (int axis = 0; axis < std::ssize(result); before *= result[axis++])
            if (const auto found = startingAt.find(before); result[axis] > 1 && found != startingAt.end())
                from[found->second] = to[axis] = found->second;
        return true;
    }

    bool matmul(const Shape& x, const Shape& result) {
        const Shape* y = shapeOf(in(1));
        if (y == nullptr || x.empty() || y->empty())
            return false;
        const int batch = static_cast<int>(std::max<std::size_t>({x.size(), y->size(), 2})) - 2;
        const int m = batch, k = batch + 1, n = batch + 2;
        const auto operand = [&](const Shape& shape, int rows, int columns, std::string_view transposed) {
            if (shape.size() == 1)
                return Letters{k};
            Letters letters;
            for (int axis = 0; axis < std::ssize(shape) - 2; ++axis)
                letters.push_back(shape[axis] == 1 ? kWhole : axis + batch + 2 - static_cast<int>(shape.size()));
            const bool swapped = m_settings.flag(transposed).value_or(false);
            letters.insert(letters.end(), {swapped ? columns : rows, swapped ? rows : columns});
            return letters;
        };
        m_letters[in(0)] = operand(x, m, k, "transpose_x");
        m_letters[in(1)] = operand(*y, k, n, "transpose_y");
        Letters& letters = m_letters[out()] = lettersFor(batch);
        if (x.size() > 1)
            letters.push_back(m);
        if (y->size() > 1)
            letters.push_back(n);
        return letters.size() == result.size();
    }

    /// The op works along some axes, which must be whole. Each of its tensors has them all, or none of them.
    bool alongAxes(const std::optional<Shape>& along, std::size_t count) {
        if (!along || along->empty())
            return false;
        const Letters all = lettersFor(count);
        for (const auto& [port, shape] : m_shapes)
            m_letters[port] = shape.size() == count ? withWhole(all, *along) : without(all, *along);
        return true;
    }

    bool slice(const Shape& x, const Shape& result) {
        const auto cut = axes("axes", x.size());
        const auto dropped = axes("decrease_axis", x.size());
        if (!cut || !dropped)
            return false;
        const Letters& letters = m_letters[in(0)] = withWhole(lettersFor(x.size()), *cut);
        m_letters[out()] = result.size() == x.size() ? letters : without(letters, *dropped);
        return true;
    }

    bool transpose(const Shape& x) {
        const auto order = axes("perm", x.size());
        if (!order)
            return false;
        m_letters[in(0)] = lettersFor(x.size());
        m_letters[out()] = Letters(order->begin(), order->end());
        return true;
    }

    /// Only the axes that are not repeated can stay split.
    bool tile(const Shape& x, const Shape& result) {
        if (x.size() > result.size())
            return false;
        Letters& letters = m_letters[in(0)] = Letters(x.size(), kWhole);
        const int added = static_cast<int>(result.size() - x.size());
        for (int axis = 0; axis < std::ssize(x); ++axis)
            if (x[axis] == result[axis + added])
                letters[axis] = axis + added;
        m_letters[out()] = keptOf(letters, result.size());
        return true;
    }

    /// Any id may name any row, so a table can be split only by column.
    bool lookUp(const Shape& ids, const Shape& result) {
        if (result.size() != ids.size() + 1)
            return false;
        m_letters[in(0)] = lettersFor(ids.size());
        m_letters[out()] = lettersFor(result.size());
        if (m_forward.name == "embedding")
            m_letters[in(1)] = {kWhole, static_cast<int>(ids.size())};
        else
            m_letters[out()].back() = kWhole;
        return !m_settings.flag("sparse").value_or(false);
    }

    /// Mean and variance have the leading axes, or those flattened into one, which follows only the first.
    bool layerNorm(const Shape& x) {
        const auto begin = axes("begin_norm_axis", x.size());
        if (!begin || begin->size() != 1)
            return false;
        const Shape* statistic = shapeOf(out(1));
        const Letters leading =
            lettersFor(statistic != nullptr && statistic->size() == 1 ? std::min<std::int64_t>(begin->front(), 1)
                                                                      : begin->front());
        for (const auto& [port, shape] : m_shapes) {
            Letters& letters = m_letters[port] = port == in(1) || port == in(2) ? Letters() : leading;
            letters.resize(shape.size(), kWhole);
        }
        return true;
    }

    /// Each sample is worked on alone, and with all of the scale and the bias.
    bool bySample() {
        for (const auto& [port, shape] : m_shapes) {
            Letters& letters = m_letters[port] = lettersFor(port == "scale" || port == "bias" ? 0 : 1);
            letters.resize(shape.size(), kWhole);
        }
        return true;
    }

    bool rmsNorm(const Shape& x) {
        const std::size_t normalized =
            std::max<std::size_t>(m_settings.integers("normalized_shape").value_or(Shape()).size(), 1);
        for (const auto& [port, shape] : m_shapes) {
            Letters& letters = m_letters[port] =
                lettersFor(port == "scale" ? 0 : x.size() - std::min(normalized, x.size()));
            letters.resize(shape.size(), kWhole);
        }
        return !m_settings.has("begin_norm_axis");
    }

    /// Tensors are [batch, position, head, feature], and split by batch and head. Keys may have fewer heads.
    bool attention() {
        for (const auto& [port, shape] : m_shapes) {
            if (isAnyOf(port, {"q", "k", "v", "out", "out_q", "out_k", "out_v"}))
                m_letters[port] = {0, kWhole, 1, kWhole};
            else if (port == "softmax_lse")
                m_letters[port] = {0, 1, kWhole};
            else if (port == "seed_offset" || (port == "softmax" && elementCount(shape) == 0))
                m_letters[port] = Letters(shape.size(), kWhole);
        }
        m_rule.reduce.reset();
        return !m_settings.flag("time_major").value_or(false) && m_settings.real("dropout").value_or(0) == 0;
    }

    /// A rank gives zeros for the rows that it lacks, which leaves a Partial sum. Whole tables need no sum.
    bool splitRows(const Shape& result) {
        const int column = static_cast<int>(result.size()) - 1;
        m_letters["x"] = lettersFor(column);
        m_letters["out"] = lettersFor(result.size());
        m_letters["weight"] = {static_cast<int>(m_op.attributes.integer(kTablesAxisAttribute).value_or(column + 1)),
                               column};
        return true;
    }

    bool splitClasses(const Shape& logits) {
        const Letters all = m_letters["input"] = m_letters["softmax"] = lettersFor(logits.size());
        m_letters["label"] = m_letters["loss"] = withWhole(all, {std::ssize(logits) - 1});
        m_rule.reduce.reset();
        return true;
    }

    /// Images split by batch. A plain convolution also splits by channel, as a matmul does by k and n.
    bool image(const Shape& x) {
        if (x.size() != 4)
            return false;
        const int channels = m_settings.string("data_format").value_or("") == "NHWC" ? 3 : 1;
        Letters& from = m_letters[in(0)] = {0, kWhole, kWhole, kWhole};
        Letters& to = m_letters[out()] = from;
        if (m_forward.name == "pool2d") {
            from[channels] = to[channels] = 1;
            return true;
        }
        Letters& filter = m_letters[in(1)] = Letters(4, kWhole);
        if (m_forward.name == "conv2d" && m_settings.integer("groups").value_or(1) == 1) {
            filter[1] = from[channels] = 1;
            filter[0] = to[channels] = 2;
        }
        return true;
    }

    bool optimizer(const Shape& parameter) {
        for (const auto& [port, shape] : m_shapes) {
            const bool isScalar =
                port.find("pow") != std::string::npos || port == "learning_rate" || shape != parameter;
            if (isScalar && elementCount(shape) != 1)
                return false;
            m_letters[port] = isScalar ? Letters(shape.size(), kWhole) : lettersFor(shape.size());
        }
        // Nothing is folded: a result without the letter, such as a power of beta, is the same on every rank.
        m_rule.reduce.reset();
        return true;
    }

    const Program& m_program;
    const Op& m_op;
    const OpSchema& m_forward;
    bool m_isGradient;
    bool m_splitsVocabulary;
    const Attributes& m_settings;
    /// By the forward op's port.
    std::map<std::string, Shape> m_shapes;
    std::map<std::string, Letters> m_letters;
    /// Settings that only a run decides.
    std::vector<std::string> m_unknown;
    bool m_linear = false;
    Rule m_rule;
};

} // namespace

std::optional<Rule> ruleOf(const Program& program, const Op& op, const Attributes& settings, bool splitsVocabulary) {
    const OpSchema* schema = schemaOf(op);
    return schema == nullptr ? std::nullopt : Lettering(program, op, *schema, settings, splitsVocabulary).rule();
}

} // namespace shardscope::pir_plan
