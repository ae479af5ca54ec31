#include "ui/trace/figures_view.h"

#include "ui/widgets/controls.h"

#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QRegularExpressionValidator>
#include <QResizeEvent>
#include <QStyledItemDelegate>
#include <QtMath>

#include <algorithm>

namespace shardscope {
namespace {

constexpr int kCellMargin = 5;
constexpr int kSortArrow = 12;

class FigureDelegate : public QStyledItemDelegate {
public:
    FigureDelegate(const FiguresModel& model, const Document& document, QObject* parent)
        : QStyledItemDelegate(parent), m_model(model), m_document(document) {}

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyledItemDelegate::paint(painter, option, index);
        painter->save();
        if (index.column() == m_model.barColumn())
            m_model.paintBar(*painter, option.rect.adjusted(12, 5, -10, -5), index.row(), m_document.theme());
        else if (index.column() == 0 && m_model.table().rows[index.row()].marked)
            painter->fillRect(QRect(option.rect.left(), option.rect.top() + 2, 2, option.rect.height() - 4),
                              m_document.theme().failure);
        painter->restore();
    }

    QWidget* createEditor(QWidget* parent, const QStyleOptionViewItem& /*option*/,
                          const QModelIndex& /*index*/) const override {
        auto* editor = new QLineEdit(parent);
        editor->setAccessibleName("Clock offset in microseconds");
        editor->setAlignment(Qt::AlignRight);
        editor->setStyleSheet("padding: 0 2px; min-height: 0;");
        editor->setValidator(
            new QRegularExpressionValidator(QRegularExpression(R"((-?\d{1,16}(\.\d{0,3})?)?)"), editor));
        return editor;
    }

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        QStyledItemDelegate::initStyleOption(option, index);
        option->font.setBold(index.column() == 0 && m_model.table().rows[index.row()].marked);
    }

private:
    const FiguresModel& m_model;
    const Document& m_document;
};

/// Its last section holds the bars' legend, or a hint.
class FiguresHeader : public QHeaderView {
public:
    FiguresHeader(const FiguresModel& model, const Document& document, const QString& hint)
        : QHeaderView(Qt::Horizontal), m_model(model), m_document(document), m_hint(hint) {}

protected:
    void paintSection(QPainter* painter, const QRect& rect, int section) const override {
        const Theme& theme = m_document.theme();
        painter->fillRect(rect, theme.canvas);
        painter->fillRect(rect.left(), rect.bottom(), rect.width(), 1, theme.grid);
        if (section != m_model.barColumn())
            return paintTitle(*painter, rect, section);
        const QRectF box(rect.left() + 12, rect.center().y() - kLegendRowHeight / 2, rect.width() - 12,
                         kLegendRowHeight);
        painter->save();
        // Half a legend would mislead, so one that has no room leaves the bars to their tooltips.
        if (const std::vector<LegendItem> legend = m_model.legend(theme);
            legendHeight(legend, box.width()) <= box.height())
            drawLegend(*painter, box, legend, theme);
        drawLabel(*painter, box, m_hint, Theme::font(11), theme.dimText);
        painter->restore();
    }

private:
    /// The style would keep room for a sort arrow after every title, which sets it off from its figures.
    void paintTitle(QPainter& painter, const QRect& rect, int section) const {
        const Theme& theme = m_document.theme();
        const bool sorted = sortIndicatorSection() == section;
        const auto alignment =
            Qt::Alignment(m_model.headerData(section, Qt::Horizontal, Qt::TextAlignmentRole).toInt());
        const QRect box = rect.adjusted(kCellMargin, 0, -kCellMargin, 0);
        painter.save();
        const int used =
            qRound(drawLabel(painter, box, m_model.headerData(section, Qt::Horizontal, Qt::DisplayRole).toString(),
                             Theme::font(12), sorted ? theme.text : theme.dimText, alignment));
        const int left = alignment.testFlag(Qt::AlignRight) ? box.right() - used - kSortArrow : box.left() + used;
        if (sorted)
            themedIcon(sortIndicatorOrder() == Qt::AscendingOrder ? "chevron-up" : "chevron-down")
                .paint(&painter, {left, rect.center().y() - kSortArrow / 2, kSortArrow, kSortArrow});
        painter.restore();
    }

    const FiguresModel& m_model;
    const Document& m_document;
    const QString& m_hint;
};

} // namespace

FiguresView::FiguresView(FiguresModel& model, const Document& document) : m_model(model), m_document(document) {
    setHeader(new FiguresHeader(model, document, hint));
    setModel(&model);
    setItemDelegate(new FigureDelegate(model, document, this));
    setFrameShape(QFrame::NoFrame);
    setRootIsDecorated(false);
    setUniformRowHeights(true);
    setAllColumnsShowFocus(true);
    setEditTriggers(QAbstractItemView::DoubleClicked | QAbstractItemView::EditKeyPressed);
    header()->setStretchLastSection(true);
    header()->setSortIndicator(-1, Qt::DescendingOrder);
    setSortingEnabled(true);
}

void FiguresView::fitColumns(bool withBars) {
    constexpr int kWidestColumn = 380, kEditableColumn = 150, kShortestBar = 90, kGap = 6;
    // A header gives a section that was once its last the width that it then had, unless it does not stretch meanwhile.
    header()->setStretchLastSection(false);
    header()->setVisible(m_model.rowCount() > 0);
    // A table that was empty a moment ago has not laid out its rows, and would measure none.
    doItemsLayout();
    const int bars = m_model.barColumn();
    for (int column = 0; column < bars; ++column) {
        const auto isUnknown = [column](const TraceRow& row) { return row.cells[column].index() == 0; };
        setColumnHidden(column, false);
        const QString title = m_model.headerData(column, Qt::Horizontal, Qt::DisplayRole).toString();
        const int least = m_model.flags(m_model.index(0, column)).testFlag(Qt::ItemIsEditable)
                              ? kEditableColumn
                              : qCeil(textWidth(title, Theme::font(12))) + 2 * kCellMargin + kSortArrow;
        setColumnWidth(column, std::max(least, std::min(sizeHintForColumn(column) + kGap, kWidestColumn)));
        setColumnHidden(column, std::ranges::all_of(m_model.table().rows, isUnknown));
    }
    setColumnHidden(bars, false);
    setColumnWidth(bars, kShortestBar);
    setColumnHidden(bars, !withBars);
    header()->setStretchLastSection(withBars);
}

void FiguresView::resizeEvent(QResizeEvent* event) {
    QTreeView::resizeEvent(event);
    // A dock is given its size after its panel has revealed the selection.
    if (selectionModel()->hasSelection() && event->size().height() != event->oldSize().height())
        scrollTo(currentIndex());
}

void FiguresView::paintEvent(QPaintEvent* event) {
    QTreeView::paintEvent(event);
    if (m_model.rowCount() > 0)
        return;
    QPainter painter(viewport());
    drawEmptyState(painter, viewport()->rect(), qt(m_model.table().whenEmpty), m_document.theme());
}

} // namespace shardscope
