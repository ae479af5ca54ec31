#include "ui/layouts/layouts_model.h"

#include "base/units.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"
#include "workspace/model_report.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::pair<const char*, const char*> kLayoutColumns[] = {
    {"#", "Its place among the layouts that fit"},
    {"Step", "The predicted time of one step"},
    {"Memory", "The peak of the fullest device"},
    {"MFU", "The model's own flops, as a share of the devices' peak"},
    {"dp", "Data parallelism"},
    {"mp", "Tensor parallelism"},
    {"pp", "Pipeline stages"},
    {"Micro", "The samples of one micro-batch"},
    {"With", "Interleaved chunks, sequence parallelism, ZeRO and recompute"}};

QVariant alignmentOfLayoutColumn(int column) {
    return static_cast<int>((column == LayoutsModel::Extras ? Qt::AlignLeft : Qt::AlignRight) | Qt::AlignVCenter);
}

/// The text, and the figure that it stands for.
std::pair<std::string, QVariant> layoutCell(const Candidate& candidate, int row, int column) {
    const auto whole = [](qlonglong number) { return std::pair(formatCount(number), QVariant(number)); };
    const auto& [model, layout] = candidate.job;
    const StepPrediction& step = candidate.prediction;
    switch (column) {
    case LayoutsModel::Place:
        return {candidate.fits ? formatCount(row + 1) : "full", row};
    case LayoutsModel::Step:
        return {formatTime(step.stepTime), qlonglong{step.stepTime}};
    case LayoutsModel::Memory:
        return {formatBytes(step.memory.total()), qlonglong{step.memory.total()}};
    case LayoutsModel::Flops:
        return {formatPercent(step.utilization), step.utilization};
    case LayoutsModel::Dp:
        return whole(layout.dp);
    case LayoutsModel::Mp:
        return whole(layout.mp);
    case LayoutsModel::Pp:
        return whole(layout.pp);
    case LayoutsModel::MicroBatch:
        return whole(model.microBatch);
    default:
        return {describeExtras(candidate.job), qt(describeExtras(candidate.job))};
    }
}

} // namespace

void LayoutsModel::setResult(std::shared_ptr<const SearchResult> result) {
    beginResetModel();
    m_result = std::move(result);
    m_open = -1;
    endResetModel();
}

int LayoutsModel::markOpen(const ModelJob& job) {
    if (!m_result)
        return -1;
    const auto found = std::ranges::find(m_result->candidates, job, &Candidate::job);
    const int row = found == m_result->candidates.end() ? -1 : static_cast<int>(found - m_result->candidates.begin());
    for (const int changed : {std::exchange(m_open, row), row})
        if (changed >= 0)
            Q_EMIT dataChanged(index(changed, 0), index(changed, Columns - 1));
    return row;
}

int LayoutsModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() || !m_result ? 0 : static_cast<int>(m_result->candidates.size());
}

int LayoutsModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : Columns;
}

QVariant LayoutsModel::data(const QModelIndex& index, int role) const {
    const Candidate& candidate = m_result->candidates[index.row()];
    switch (role) {
    case Qt::DisplayRole:
        return (index.row() == m_open && index.column() == Place ? "▸ " : "") +
               qt(layoutCell(candidate, index.row(), index.column()).first);
    case kSortRole:
        return layoutCell(candidate, index.row(), index.column()).second;
    case Qt::TextAlignmentRole:
        return alignmentOfLayoutColumn(index.column());
    case Qt::ToolTipRole:
        return plainTooltip(
            qt(fmt::format("{}\n{}\n{}", describeLayout(candidate.job), describeMemory(candidate.prediction.memory),
                           index.row() == m_open ? "It is open in the debugger."
                           : candidate.fits      ? "Click to open it in the debugger."
                                                 : "It does not fit. Click to see where memory runs out.")));
    default:
        return {};
    }
}

QVariant LayoutsModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal)
        return {};
    if (role == Qt::DisplayRole || role == Qt::ToolTipRole)
        return role == Qt::DisplayRole ? kLayoutColumns[section].first : kLayoutColumns[section].second;
    return role == Qt::TextAlignmentRole ? alignmentOfLayoutColumn(section) : QVariant();
}

} // namespace shardscope
