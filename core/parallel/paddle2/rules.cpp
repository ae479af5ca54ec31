#include "parallel/paddle2/rules.h"

#include "parallel/paddle2/planning.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// These infer from the inputs and from the outputs, and overwrite the views.
bool hasNewRule(std::string_view type) {
    return isOneOf(type, {"matmul_v2", "elementwise_add", "elementwise_mul", "elementwise_div", "gelu", "silu",
                          "assign", "scale", "dropout", "reduce_sum", "layer_norm", "lookup_table_v2", "reshape2",
                          "transpose2", "split"});
}

/// These only merge, and accept or reject the result.
bool hasOldRule(std::string_view type) {
    return isOneOf(type, {"softmax", "slice", "matmul", "mul", "lookup_table", "fill_constant_batch_size_like"});
}

bool hasElementwiseRule(std::string_view type) {
    return type.find("elementwise") != std::string_view::npos ||
           isOneOf(type, {"assign", "gelu", "scale", "relu", "cast", "silu", "fused_softmax_mask_upper_triangle"});
}

/// False if the two name different mesh axes.
bool mergeInto(int& into, int meshAxis) {
    if (into == -1)
        into = meshAxis;
    return meshAxis == -1 || into == meshAxis;
}

DimsMapping project(const Labels& labels, const std::vector<int>& splits) {
    DimsMapping mapping;
    for (const int label : labels)
        mapping.push_back(label == kWhole ? -1 : splits[label]);
    return mapping;
}

Views project(const OpLabels& labels, const std::vector<int>& splits) {
    Views views;
    for (const Labels& operand : labels.inputs)
        views.inputs.push_back(project(operand, splits));
    for (const Labels& operand : labels.outputs)
        views.outputs.push_back(project(operand, splits));
    return views;
}

bool isSplit(const DimsMapping& mapping) {
    return std::ranges::any_of(mapping, [](int axis) { return axis != -1; });
}

bool allFit(const Views& views, const ProcessMesh& mesh) {
    const auto fits = [&](const DimsMapping& mapping) { return fitsMesh(mapping, mesh); };
    return std::ranges::all_of(views.inputs, fits) && std::ranges::all_of(views.outputs, fits);
}

bool inSlot(std::span<const VarId> slot, VarId id) {
    return std::ranges::find(slot, id) != slot.end();
}

} // namespace

std::optional<DimsMapping> mergeMappings(const DimsMapping& a, const DimsMapping& b) {
    if (a.size() != b.size())
        return std::nullopt;
    DimsMapping merged = a;
    for (std::size_t axis = 0; axis < a.size(); ++axis)
        if (!mergeInto(merged[axis], b[axis]))
            return std::nullopt;
    return merged;
}

bool fitsMesh(const DimsMapping& mapping, const ProcessMesh& mesh) {
    return std::ranges::all_of(mapping, [&](int axis) {
        return axis == -1 || (axis < mesh.axisCount() && std::ranges::count(mapping, axis) == 1);
    });
}

bool hasOnlyDefaultRule(const Op& op) {
    return !hasNewRule(op.type) && !hasOldRule(op.type) && !hasElementwiseRule(op.type) && op.type != "shape";
}

OpRule::OpRule(const Program& program, const Op& op)
    : m_program(program), m_op(op), m_inputs(op.allInputs()), m_outputs(op.allOutputs()),
      m_labels(labelsOf(program, op)) {
    if (!m_labels)
        return;
    for (const auto* side : {&m_labels->inputs, &m_labels->outputs})
        for (const Labels& operand : *side)
            for (const int label : operand)
                m_labelCount = std::max(m_labelCount, label + 1);
}

OpRule::Outcome OpRule::apply(Views& views, const ProcessMesh& mesh) const {
    if (m_labels && hasNewRule(m_op.type))
        return infer(views, mesh);
    if (m_op.type == "shape")
        return std::ranges::any_of(views.outputs, isSplit) ? Outcome::Rejected : Outcome::Applied;
    const auto accepts = [&](bool (OpRule::*merge)(Views&) const) {
        Views tried = views;
        const bool accepted = (this->*merge)(tried) && allFit(tried, mesh);
        if (accepted)
            views = std::move(tried);
        return accepted;
    };
    const bool accepted = (m_labels && hasOldRule(m_op.type) && accepts(&OpRule::mergeByLabel)) ||
                          (hasElementwiseRule(m_op.type) && accepts(&OpRule::mergeRightAligned)) ||
                          accepts(&OpRule::mergeBatchAxis);
    return accepted ? Outcome::Applied : Outcome::Rejected;
}

OpRule::Outcome OpRule::infer(Views& views, const ProcessMesh& mesh) const {
    const bool embedding = m_op.type == "lookup_table_v2";
    bool fatal = false;
    const auto splitsFrom = [&](bool outputs) {
        const std::vector<Labels>& labels = outputs ? m_labels->outputs : m_labels->inputs;
        Splits splits(m_labelCount, -1);
        std::vector<int> claims;
        for (std::size_t i = 0; i < labels.size(); ++i) {
            if (outputs && (inSlot(m_op.output("XShape"), m_outputs[i]) || inSlot(m_op.output("Mask"), m_outputs[i])))
                continue;
            for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
                const int label = labels[i][axis], meshAxis = (outputs ? views.outputs : views.inputs)[i][axis];
                if (meshAxis == -1)
                    continue;
                if (label == kWhole) {
                    fatal |= embedding;
                } else if (m_op.type != "reshape2" || divides(label, mesh.shape()[meshAxis])) {
                    fatal |= !mergeInto(splits[label], meshAxis);
                    claims.push_back(label);
                }
            }
        }
        // Of the labels that want one mesh axis, the earliest keeps it.
        std::map<int, int> owners;
        for (const int label : claims)
            if (splits[label] != -1 && owners.try_emplace(splits[label], label).first->second != label) {
                splits[label] = -1;
                fatal |= embedding;
            }
        return project(*m_labels, splits);
    };
    const Views forward = splitsFrom(false), backward = splitsFrom(true);
    if (fatal)
        return Outcome::Fatal;

    // Paddle keeps a view for each name, so an operand that comes twice ends with its last one.
    for (std::size_t i = 0; i < m_inputs.size(); ++i)
        if (const auto merged = mergeMappings(forward.inputs[i], backward.inputs[i]))
            for (std::size_t same = 0; same < m_inputs.size(); ++same)
                if (m_inputs[same] == m_inputs[i])
                    views.inputs[same] = *merged;
    for (std::size_t i = 0; i < m_outputs.size(); ++i)
        if (const auto merged = mergeMappings(forward.outputs[i], backward.outputs[i]))
            views.outputs[i] = *merged;

    if (m_op.type == "matmul_v2" && splitsRowsAndColumns(views))
        return Outcome::Rejected;
    if (m_op.type == "reduce_sum" && !views.inputs.empty()) {
        const DimsMapping& x = views.inputs.front();
        const auto reduced = m_op.attributes.integers("dim").value_or(Shape());
        for (const std::int64_t axis : reduced) {
            const std::int64_t counted = axis < 0 ? axis + std::ssize(x) : axis;
            if (reduced.size() < x.size() && counted >= 0 && counted < std::ssize(x) && x[counted] != -1)
                return Outcome::Rejected;
        }
    }
    return Outcome::Applied;
}

/// Paddle's matmuls split the summed axis or the columns, never both. Those are the last two labels.
bool OpRule::splitsRowsAndColumns(const Views& views) const {
    const auto isSplitLabel = [&](int label) {
        for (std::size_t i = 0; i < m_inputs.size(); ++i)
            for (std::size_t axis = 0; axis < views.inputs[i].size(); ++axis)
                if (m_labels->inputs[i][axis] == label && views.inputs[i][axis] != -1)
                    return true;
        return false;
    };
    const auto y = m_op.input("Y");
    return !y.empty() && axisCountOf(m_program.variable(y.front())) > 1 && isSplitLabel(m_labelCount - 1) &&
           isSplitLabel(m_labelCount - 2);
}

bool OpRule::mergeByLabel(Views& views) const {
    Splits splits(m_labelCount, -1);
    const auto gather = [&](const std::vector<Labels>& labels, const std::vector<DimsMapping>& mappings) {
        for (std::size_t i = 0; i < labels.size(); ++i)
            for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
                const int label = labels[i][axis], meshAxis = mappings[i][axis];
                if (label == kWhole ? meshAxis != -1 : !mergeInto(splits[label], meshAxis))
                    return false;
            }
        return true;
    };
    if (!gather(m_labels->inputs, views.inputs) || !gather(m_labels->outputs, views.outputs))
        return false;
    views = project(*m_labels, splits);
    return !splitsRowsAndColumns(views);
}

bool OpRule::mergeRightAligned(Views& views) const {
    DimsMapping fromTheRight;
    for (const auto* side : {&views.inputs, &views.outputs})
        for (const DimsMapping& mapping : *side) {
            fromTheRight.resize(std::max(fromTheRight.size(), mapping.size()), -1);
            for (std::size_t i = 0; i < mapping.size(); ++i)
                if (!mergeInto(fromTheRight[i], mapping[mapping.size() - 1 - i]))
                    return false;
        }
    for (auto* side : {&views.inputs, &views.outputs})
        for (DimsMapping& mapping : *side)
            std::copy_n(fromTheRight.begin(), mapping.size(), mapping.rbegin());
    return true;
}

bool OpRule::mergeBatchAxis(Views& views) const {
    const auto isParameter = [&](VarId id) { return m_program.variable(id).parameter; };
    const bool likeParameter = m_op.type == "fill_any_like" && std::ranges::any_of(m_inputs, isParameter);
    std::vector<int*> batchAxes;
    int batch = -1;
    for (const bool outputs : {false, true}) {
        const std::vector<VarId>& ids = outputs ? m_outputs : m_inputs;
        for (std::size_t i = 0; i < ids.size(); ++i) {
            DimsMapping& mapping = (outputs ? views.outputs : views.inputs)[i];
            const std::size_t batchAxis = inSlot(m_op.output("XShape"), ids[i]) ? 1 : 0;
            for (std::size_t axis = 0; axis < mapping.size(); ++axis) {
                const bool isBatch = axis == batchAxis && !isParameter(ids[i]) && !likeParameter;
                if (isBatch ? !mergeInto(batch, mapping[axis]) : mapping[axis] != -1)
                    return false;
                if (isBatch)
                    batchAxes.push_back(&mapping[axis]);
            }
        }
    }
    // The default leaves the result of a slice alone, and so takes it only if it already agrees.
    if (m_op.type == "slice" && batch != -1 && !std::ranges::all_of(views.outputs, isSplit))
        return false;
    for (int* axis : batchAxes)
        *axis = batch;
    return true;
}

bool OpRule::divides(int label, std::int64_t parts) const {
    const auto on = [&](const std::vector<Labels>& labels, const std::vector<VarId>& ids) {
        for (std::size_t i = 0; i < labels.size(); ++i)
            for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
                const std::int64_t length = (*m_program.variable(ids[i]).shape)[axis];
                if (labels[i][axis] == label && length > 0 && length % parts != 0)
                    return false;
            }
        return true;
    };
    return on(m_labels->inputs, m_inputs) && on(m_labels->outputs, m_outputs);
}

Views OpRule::soundViews(const Views& views, const ProcessMesh& mesh) const {
    if (!m_labels) {
        Views whole = views;
        for (auto* side : {&whole.inputs, &whole.outputs})
            for (DimsMapping& mapping : *side)
                std::ranges::fill(mapping, -1);
        return whole;
    }
    Splits splits(m_labelCount, -1);
    const auto choose = [&](const std::vector<Labels>& labels, const std::vector<DimsMapping>& mappings) {
        for (std::size_t i = 0; i < labels.size(); ++i)
            for (std::size_t axis = 0; axis < labels[i].size(); ++axis) {
                const int label = labels[i][axis], meshAxis = mappings[i][axis];
                if (label != kWhole && meshAxis != -1 && meshAxis < mesh.axisCount() && splits[label] == -1 &&
                    std::ranges::count(splits, meshAxis) == 0 && divides(label, mesh.shape()[meshAxis]))
                    splits[label] = meshAxis;
            }
    };
    choose(m_labels->inputs, views.inputs);
    choose(m_labels->outputs, views.outputs);
    return project(*m_labels, splits);
}

} // namespace shardscope::paddle2
