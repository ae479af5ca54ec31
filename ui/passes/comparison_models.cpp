#include "ui/passes/comparison_models.h"

#include "base/text.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

QColor hueOf(Difference difference, const Theme& theme) {
    return difference == Difference::Added     ? theme.memory
           : difference == Difference::Removed ? theme.failure
           : difference == Difference::Moved   ? theme.optimize
                                               : theme.backward;
}

QString stageHeading(const std::string& name) {
    return name.empty() ? QString() : qt("After " + name);
}

} // namespace

void OpPairModel::show(ComparedStagesPtr stages, bool onlyDifferences) {
    beginResetModel();
    m_stages = std::move(stages);
    m_rows.clear();
    if (m_stages)
        for (const OpPair& pair : m_stages->comparison.ops)
            if (!onlyDifferences || pair.difference != Difference::Same)
                m_rows.push_back(&pair);
    endResetModel();
}

SelectedOp OpPairModel::opAt(const QModelIndex& index) const {
    const OpPair& pair = *m_rows[index.row()];
    const bool earlier = !pair.after.valid() || (index.column() == Before && pair.before.valid());
    return earlier ? SelectedOp{m_stages->before, pair.before} : SelectedOp{m_stages->after, pair.after};
}

int OpPairModel::rowOf(const SelectedOp& op) const {
    const auto found = std::ranges::find_if(m_rows, [&](const OpPair* pair) {
        return op == SelectedOp{m_stages->after, pair->after} || op == SelectedOp{m_stages->before, pair->before};
    });
    return found == m_rows.end() ? -1 : static_cast<int>(found - m_rows.begin());
}

bool OpPairModel::isBlank(int column) const {
    return std::ranges::all_of(m_rows, [&](const OpPair* pair) { return textAt(*pair, column, " ").empty(); });
}

std::string OpPairModel::textAt(const OpPair& pair, int column, std::string_view separator) const {
    const Program& program = pair.after.valid() ? *m_stages->after : *m_stages->before;
    const Op& op = program.op(pair.after.valid() ? pair.after : pair.before);
    const auto listed = [](const Program& own, OpRef ref) {
        return !ref.valid() ? ""
                            : (ref.block > 0 ? fmt::format("block {}: ", ref.block) : "") + listingOf(own, own.op(ref));
    };
    switch (column) {
    case Sign: {
        static constexpr std::array<std::string_view, 5> signs = {"", "+", "−", "↕", "~"};
        return std::string(separator == "\n" ? nameOf(pair.difference)
                                             : signs[static_cast<std::size_t>(pair.difference)]);
    }
    case Before:
        return listed(*m_stages->before, pair.before);
    case After:
        return listed(*m_stages->after, pair.after);
    case Why: {
        std::vector<std::string> parts = pair.details;
        if (pair.difference == Difference::Moved)
            parts.insert(parts.begin(), fmt::format("moved from op {} to {}", pair.before.index, pair.after.index));
        if (pair.after.valid() && !op.reason.empty())
            parts.insert(parts.begin(), op.reason);
        return join(parts, separator);
    }
    default: {
        const Location where = program.locationOf(op);
        if (where.line <= 0)
            return "";
        return separator == "\n" ? where.text() : where.shortText();
    }
    }
}

QVariant OpPairModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid())
        return {};
    const OpPair& pair = *m_rows[index.row()];
    const int column = index.column();
    switch (role) {
    case Qt::DisplayRole:
        return qt(textAt(pair, column, " · "));
    case Qt::ToolTipRole: {
        const std::string text = textAt(pair, column, "\n");
        return text.empty() ? QVariant() : plainTooltip(qt(text));
    }
    case Qt::FontRole:
        return column == Before || column == After ? Theme::monoFont() : QVariant();
    case Qt::TextAlignmentRole:
        return static_cast<int>(Qt::AlignVCenter | (column == Sign ? Qt::AlignHCenter : Qt::AlignLeft));
    case Qt::ForegroundRole:
        return column == Source || pair.difference == Difference::Same ? m_theme->dimText : m_theme->text;
    case Qt::BackgroundRole: {
        const bool filled =
            column == Sign || (column == Before && pair.before.valid()) || (column == After && pair.after.valid());
        return filled && pair.difference != Difference::Same
                   ? m_theme->tint(hueOf(pair.difference, *m_theme), column == Sign ? 0.3 : 0.11)
                   : QVariant();
    }
    default:
        return {};
    }
}

QVariant OpPairModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || role != Qt::DisplayRole || !m_stages)
        return {};
    return QStringList{"", stageHeading(m_stages->beforeName), stageHeading(m_stages->afterName),
                       "What changed, and why", "Source"}
        .value(section);
}

void VariableChangeModel::show(ComparedStagesPtr stages) {
    beginResetModel();
    m_stages = std::move(stages);
    endResetModel();
}

int VariableChangeModel::rowOf(std::string_view name) const {
    for (int row = 0; row < rowCount(); ++row)
        if (nameAt(row) == name)
            return row;
    return -1;
}

int VariableChangeModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() || !m_stages ? 0 : static_cast<int>(m_stages->comparison.variables.size());
}

QVariant VariableChangeModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid() || (role != Qt::DisplayRole && role != Qt::ToolTipRole))
        return {};
    const VariableChange& change = m_stages->comparison.variables[index.row()];
    const QString text = qt(*std::array{&change.name, &change.before, &change.after, &change.reason}[index.column()]);
    return role == Qt::DisplayRole || text.isEmpty() ? text : plainTooltip(text);
}

QVariant VariableChangeModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || role != Qt::DisplayRole || !m_stages)
        return {};
    return QStringList{"Tensor", stageHeading(m_stages->beforeName), stageHeading(m_stages->afterName),
                       "Why it is placed so"}
        .value(section);
}

} // namespace shardscope
