#include "ui/inspector/value_table.h"

#include <algorithm>
#include <cmath>

namespace shardscope {

void ValueTableModel::show(const RankValue& value, const Shape& leading, const Theme& theme) {
    const Tensor* tensor = value.elements();
    const Shape shape = tensor != nullptr ? tensor->shape() : Shape{0, 0};
    const std::size_t axes = shape.size();
    // A vector runs down the table, which is the way that scrolls well.
    const auto rows =
        static_cast<int>(std::min<std::int64_t>(axes == 0 ? 1 : shape[axes == 1 ? 0 : axes - 2], INT_MAX));
    const auto columns = static_cast<int>(std::min<std::int64_t>(axes < 2 ? 1 : shape.back(), INT_MAX));
    // While the shape stays, so do the view's place and selection.
    const bool resized = rows != m_rows || columns != m_columns;
    if (resized)
        beginResetModel();
    m_value = value;
    m_theme = &theme;
    m_rows = rows;
    m_columns = columns;
    m_offset = 0;
    const Shape strides = stridesOf(shape);
    for (std::size_t axis = 0; axis + 2 < axes && axis < leading.size(); ++axis)
        m_offset += std::clamp<std::int64_t>(leading[axis], 0, shape[axis] - 1) * strides[axis];
    if (resized) {
        endResetModel();
    } else if (rows > 0) {
        Q_EMIT dataChanged(index(0, 0), index(rows - 1, columns - 1));
        Q_EMIT headerDataChanged(Qt::Vertical, 0, rows - 1);
        Q_EMIT headerDataChanged(Qt::Horizontal, 0, columns - 1);
    }
}

QVariant ValueTableModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid())
        return {};
    const Tensor& tensor = *m_value.elements();
    const std::int64_t at = elementAt(index);
    switch (role) {
    case Qt::DisplayRole:
        return qt(formatElement(tensor, at));
    case Qt::EditRole:
        return qt(formatElement(tensor, at, true));
    case Qt::ToolTipRole:
        return qt(formatElement(tensor, at, true) +
                  (m_value.changedAt(at) ? ", was " + formatElement(m_value.before, at, true) : ""));
    case Qt::TextAlignmentRole:
        return (Qt::AlignRight | Qt::AlignVCenter).toInt();
    case Qt::BackgroundRole:
        return m_value.justChanged && (!m_value.before.known() || m_value.changedAt(at))
                   ? QVariant(m_theme->tint(m_theme->cursor, 0.12))
                   : QVariant();
    case Qt::ForegroundRole:
        return std::isfinite(tensor.at(at)) ? QVariant() : QVariant(m_theme->failure);
    default:
        return {};
    }
}

QVariant ValueTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
    const bool isRow = orientation == Qt::Vertical;
    if (role == Qt::TextAlignmentRole)
        return (Qt::AlignRight | Qt::AlignVCenter).toInt();
    if (role != Qt::DisplayRole || section < 0 || section >= (isRow ? m_rows : m_columns))
        return {};
    const std::size_t axes = m_value.elements()->shape().size();
    if (axes == 0 || (axes == 1 && !isRow))
        return isRow ? "" : "value";
    const std::size_t axis = isRow && axes > 1 ? axes - 2 : axes - 1;
    if (const auto rows = m_value.version->value.rows(); axis == 0 && section < std::ssize(rows))
        return QString::number(rows[section]);
    return QString::number(section + (m_value.region ? (*m_value.region)[axis].start : 0));
}

} // namespace shardscope
