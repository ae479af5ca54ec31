#include "ui/outline/outline_model.h"

#include "base/text.h"
#include "base/units.h"
#include "ops/communication.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <algorithm>

namespace shardscope {

void OutlineModel::setProgram(graph::Subject subject, graph::NestingPtr nesting) {
    beginResetModel();
    m_subject = std::move(subject);
    m_nesting = std::move(nesting);
    findMatches();
    endResetModel();
}

void OutlineModel::setSearch(const QString& text) {
    beginResetModel();
    m_words.clear();
    for (const QString& word : text.simplified().split(' ', Qt::SkipEmptyParts))
        m_words.push_back(lowerCase(word.toStdString()));
    findMatches();
    endResetModel();
}

void OutlineModel::findMatches() {
    m_matches.clear();
    if (!m_nesting || !searching())
        return;
    const auto matches = [&](const std::string& text) {
        const std::string lower = lowerCase(text);
        return std::ranges::all_of(m_words,
                                   [&](const std::string& word) { return lower.find(word) != std::string::npos; });
    };
    // Ops that match by their own name come first, then tensors, then the ops that only touch those.
    const Program& program = m_nesting->program();
    std::vector<Entry> touching;
    for (graph::NodeId id = graph::kRoot + 1; id < m_nesting->size(); ++id) {
        const graph::Node& node = (*m_nesting)[id];
        std::string text = node.title;
        const Op* op = node.op >= 0 ? &m_nesting->ops().op(node.op) : nullptr;
        if (op != nullptr && m_nesting->ops()[node.op].communicates)
            text += fmt::format(" {}", nameOf(communicationOf(*op)->kind));
        if (matches(text)) {
            m_matches.push_back({id});
        } else if (op != nullptr) {
            for (const std::vector<VarId>& variables : {op->allInputs(), op->allOutputs()})
                for (const VarId variable : variables)
                    text += variable == kNoVar ? "" : " " + program.variable(variable).name;
            if (matches(text))
                touching.push_back({id});
        }
    }
    for (VarId id = 0; id < std::ssize(program.variables()); ++id)
        if (matches(program.variable(id).name))
            m_matches.push_back({-1, id});
    m_matches.insert(m_matches.end(), touching.begin(), touching.end());
}

OutlineModel::Entry OutlineModel::entryAt(const QModelIndex& index) const {
    if (!index.isValid())
        return {graph::kRoot};
    return searching() ? m_matches[index.row()] : Entry{static_cast<graph::NodeId>(index.internalId())};
}

QModelIndex OutlineModel::indexOf(const Entry& entry) const {
    if (searching()) {
        const auto found = std::ranges::find_if(m_matches, [&](const Entry& match) {
            return entry.node >= 0 ? match.node == entry.node : match.node < 0 && match.variable == entry.variable;
        });
        return found == m_matches.end() ? QModelIndex() : createIndex(static_cast<int>(found - m_matches.begin()), 0);
    }
    if (!m_nesting || entry.node <= graph::kRoot)
        return {};
    const std::vector<graph::NodeId>& siblings = (*m_nesting)[(*m_nesting)[entry.node].parent].children;
    return createIndex(static_cast<int>(std::ranges::lower_bound(siblings, entry.node) - siblings.begin()), 0,
                       static_cast<quintptr>(entry.node));
}

QModelIndex OutlineModel::index(int row, int column, const QModelIndex& parent) const {
    if (!hasIndex(row, column, parent))
        return {};
    return searching() ? createIndex(row, 0)
                       : createIndex(row, 0, static_cast<quintptr>((*m_nesting)[entryAt(parent).node].children[row]));
}

QModelIndex OutlineModel::parent(const QModelIndex& index) const {
    return !index.isValid() || searching() ? QModelIndex() : indexOf({(*m_nesting)[entryAt(index).node].parent});
}

int OutlineModel::rowCount(const QModelIndex& parent) const {
    if (!m_nesting || (searching() && parent.isValid()))
        return 0;
    return static_cast<int>(searching() ? m_matches.size() : (*m_nesting)[entryAt(parent).node].children.size());
}

QVariant OutlineModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid())
        return {};
    const Entry entry = entryAt(index);
    if (entry.node < 0) {
        const graph::TensorCaption caption = graph::captionOf(m_subject, m_nesting->program().variable(entry.variable));
        const std::string detail(trimmed(caption.shape + " " + caption.placement));
        return role == Qt::DisplayRole   ? qt(caption.name)
               : role == DetailRole      ? qt(detail)
               : role == Qt::ToolTipRole ? plainTooltip(qt(caption.name + "  " + detail))
                                         : QVariant();
    }
    const graph::Node& node = (*m_nesting)[entry.node];
    const graph::OpGraph& ops = m_nesting->ops();
    switch (role) {
    case Qt::DisplayRole:
        return qt(node.title);
    case Qt::ToolTipRole:
        return plainTooltip(qt(graph::describeNode(m_subject, *m_nesting, entry.node)));
    case HueRole:
        return std::ranges::all_of(node.ops, [&](graph::OpId op) { return ops[op].communicates; })
                   ? m_theme->communication
                   : m_theme->colorOf(SpanKind::Compute, ops[node.ops.front()].phase);
    case DetailRole: {
        if (node.isGroup())
            return qt(formatCount(node.opCount));
        const std::vector<VersionId> results = ops.resultsOf(node.op);
        return results.empty() ? QString() : qt(ops.variableOf(results[0]).name);
    }
    default:
        return {};
    }
}

} // namespace shardscope
