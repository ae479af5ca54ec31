#include "ui/trace/figures_model.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <QPainter>

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

constexpr int kOffsetColumn = 1;

/// The columns that make up a row's bar, where the row has no breakdown.
std::vector<std::string_view> barredColumns(TraceTableKind kind) {
    switch (kind) {
    case TraceTableKind::Ops:
        return {"total"};
    case TraceTableKind::Collectives:
        return {"wait", "transfer"};
    case TraceTableKind::Stragglers:
        return {"late", "waited"};
    case TraceTableKind::WhatIf:
        return {"step", "saves"};
    case TraceTableKind::Path:
        return {"time"};
    case TraceTableKind::Streams:
        return {"host wait", "launch gaps", "other gaps"};
    default:
        return {};
    }
}

LegendItem lookOf(std::string_view piece, const Theme& theme) {
    const QString label = qt(piece);
    if (piece == "waiting" || piece == "wait" || piece == "waited" || piece == "host wait")
        return {label, theme.hatch(theme.waiting), theme.waiting};
    if (piece == "idle" || piece == "other gaps")
        return {label, theme.tint(theme.waiting, 0.25)};
    if (piece == "saves" || piece == "less in B")
        return {label, theme.tint(theme.memory, 0.45)};
    return {label, piece == "transfer"                           ? theme.communication
                   : piece == "late" || piece == "more in B"     ? theme.failure
                   : piece == "copies" || piece == "launch gaps" ? theme.memory
                                                                 : theme.compute};
}

} // namespace

void FiguresModel::setTable(TraceTableKind kind, TraceTable table) {
    reset(kind, std::move(table));
}

void FiguresModel::setComparison(TraceTable table) {
    reset(std::nullopt, std::move(table));
}

void FiguresModel::reset(std::optional<TraceTableKind> kind, TraceTable table) {
    beginResetModel();
    m_kind = kind;
    m_table = std::move(table);
    m_longest = 0;
    for (const TraceRow& row : m_table.rows) {
        const std::vector<Piece> pieces = piecesOf(row);
        m_longest =
            std::max(m_longest, std::accumulate(pieces.begin(), pieces.end(), Nanos{0},
                                                [](Nanos sum, const Piece& piece) { return sum + piece.time; }));
    }
    endResetModel();
}

std::vector<FiguresModel::Piece> FiguresModel::piecesOf(const TraceRow& row) const {
    if (const auto& figures = row.breakdown)
        return {{"compute", figures->compute},
                {"transfer", figures->exposedTransfer()},
                {"waiting", figures->exposedWaiting},
                {"copies", figures->other()},
                {"idle", figures->idle}};
    const auto timeIn = [&](std::string_view name) -> Nanos {
        const auto* time = std::get_if<std::int64_t>(
            &row.cells[std::ranges::find(m_table.columns, name, &TraceColumn::name) - m_table.columns.begin()]);
        return time != nullptr ? *time : 0;
    };
    if (!m_kind)
        return {{"more in B", std::max<Nanos>(timeIn("change"), 0)},
                {"less in B", std::max<Nanos>(-timeIn("change"), 0)}};
    std::vector<Piece> pieces;
    for (const std::string_view name : barredColumns(*m_kind))
        pieces.push_back({name, std::max<Nanos>(timeIn(name), 0)});
    return pieces;
}

std::vector<LegendItem> FiguresModel::legend(const Theme& theme) const {
    std::vector<LegendItem> items;
    const auto row = std::ranges::find_if(m_table.rows, [this](const TraceRow& one) { return !piecesOf(one).empty(); });
    for (const Piece& piece : row == m_table.rows.end() ? std::vector<Piece>() : piecesOf(*row))
        items.push_back(lookOf(piece.name, theme));
    return items.size() > 1 ? items : std::vector<LegendItem>();
}

void FiguresModel::paintBar(QPainter& painter, const QRectF& box, int row, const Theme& theme) const {
    const TraceRow& figures = m_table.rows[row];
    if (m_kind == TraceTableKind::Ranks && !figures.breakdown)
        drawLabel(painter, box.adjusted(0, -4, 0, 4), "no data", Theme::font(11), theme.dimText);
    const double scale = box.width() / static_cast<double>(std::max<Nanos>(m_longest, 1));
    qreal left = box.left();
    for (const Piece& piece : piecesOf(figures)) {
        const qreal right = left + static_cast<double>(piece.time) * scale;
        const QRect rect(qRound(left), qRound(box.top()), qRound(right) - qRound(left), qRound(box.height()));
        const LegendItem look = lookOf(piece.name, theme);
        painter.fillRect(rect, look.fill);
        if (look.outline.isValid() && rect.width() > 1) {
            painter.setPen(look.outline);
            painter.drawRect(rect.adjusted(0, 0, -1, -1));
        }
        left = right;
    }
}

int FiguresModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(m_table.rows.size());
}

int FiguresModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : barColumn() + 1;
}

Qt::Alignment FiguresModel::alignmentOf(int column) const {
    return Qt::AlignVCenter | (m_table.columns[column].unit == FigureUnit::Text ? Qt::AlignLeft : Qt::AlignRight);
}

QVariant FiguresModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid())
        return {};
    const TraceRow& row = m_table.rows[index.row()];
    if (index.column() == barColumn()) {
        if (role != Qt::ToolTipRole && role != Qt::AccessibleTextRole)
            return {};
        std::vector<std::string> lines;
        for (const Piece& piece : piecesOf(row))
            lines.push_back(fmt::format("{} {}", piece.name, formatTime(piece.time)));
        return role == Qt::ToolTipRole && !lines.empty() ? plainTooltip(qt(join(lines, "\n"))) : qt(join(lines, ", "));
    }
    const TraceCell& cell = row.cells[index.column()];
    const FigureUnit unit = m_table.columns[index.column()].unit;
    switch (role) {
    case Qt::DisplayRole:
        return qt(cellText(cell, unit));
    case Qt::EditRole:
        return qt(exactCellText(cell, unit));
    case Qt::ToolTipRole:
        return plainTooltip(cell.index() == 0 ? "Not known"
                                              : qt(exactCellText(cell, unit)) + (unit == FigureUnit::Time   ? " µs"
                                                                                 : unit == FigureUnit::Size ? " bytes"
                                                                                                            : ""));
    case Qt::TextAlignmentRole:
        return static_cast<int>(alignmentOf(index.column()));
    default:
        return {};
    }
}

QVariant FiguresModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || section < 0 || section >= barColumn())
        return {};
    const TraceColumn& column = m_table.columns[section];
    if (role == Qt::DisplayRole)
        return qt(column.name).left(1).toUpper() + qt(column.name).mid(1);
    if (role == Qt::ToolTipRole && !column.about.empty())
        return plainTooltip(qt(column.about));
    return role == Qt::TextAlignmentRole ? static_cast<int>(alignmentOf(section)) : QVariant();
}

Qt::ItemFlags FiguresModel::flags(const QModelIndex& index) const {
    const bool editable =
        index.isValid() && m_kind == TraceTableKind::Clocks && index.column() == kOffsetColumn && offsetEdited;
    return QAbstractTableModel::flags(index) | (editable ? Qt::ItemIsEditable : Qt::NoItemFlags);
}

bool FiguresModel::setData(const QModelIndex& index, const QVariant& value, int role) {
    if (role != Qt::EditRole || !flags(index).testFlag(Qt::ItemIsEditable))
        return false;
    const std::string text = value.toString().trimmed().toStdString();
    const std::optional<Nanos> offset = parseScaled(text, 3);
    if (!offset && !text.empty())
        return false;
    if (offset != std::get<std::int64_t>(m_table.rows[index.row()].cells[kOffsetColumn]))
        offsetEdited(m_table.rows[index.row()].process, offset);
    return true;
}

void FiguresModel::sort(int column, Qt::SortOrder order) {
    if (column < 0 || column >= barColumn())
        return;
    // Ranks go by number, so that "rank 2" comes before "rank 10".
    const bool byProcess = m_table.columns[column].name == "rank";
    const auto less = [&](const TraceRow& a, const TraceRow& b) {
        return byProcess ? a.process < b.process : a.cells[column] < b.cells[column];
    };
    beginResetModel();
    std::stable_sort(m_table.rows.begin(), m_table.rows.end(), [&](const TraceRow& a, const TraceRow& b) {
        return order == Qt::AscendingOrder ? less(a, b) : less(b, a);
    });
    endResetModel();
}

} // namespace shardscope
