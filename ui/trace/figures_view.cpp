#include "ui/trace/figures_view.h"

#include "ui/widgets/controls.h"

#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QRegularExpressionValidator>
#include <QStyledItemDelegate>

namespace shardscope {
namespace {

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
        painter->save();
        QHeaderView::paintSection(painter, rect, section);
        painter->restore();
        if (section != m_model.barColumn())
            return;
        const Theme& theme = m_document.theme();
        const QRectF box(rect.left() + 12, rect.center().y() - kLegendRowHeight / 2, rect.width() - 12,
                         kLegendRowHeight);
        painter->save();
        painter->setClipRect(box);
        drawLegend(*painter, box, m_model.legend(theme), theme);
        drawLabel(*painter, box, m_hint, Theme::font(11), theme.dimText);
        painter->restore();
    }

private:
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

void FiguresView::paintEvent(QPaintEvent* event) {
    QTreeView::paintEvent(event);
    if (m_model.rowCount() > 0)
        return;
    QPainter painter(viewport());
    drawEmptyState(painter, viewport()->rect(), qt(m_model.table().whenEmpty), m_document.theme());
}

} // namespace shardscope
