#include "ui/inspector/values_view.h"

#include "ui/inspector/value_table.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/hit_tooltip.h"

#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QComboBox>
#include <QHeaderView>
#include <QMouseEvent>
#include <QPainter>
#include <QSpinBox>
#include <QTableView>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kRowHeight = 20;

void setItems(QComboBox& combo, const QStringList& items) {
    bool same = combo.count() == items.size();
    for (int i = 0; same && i < combo.count(); ++i)
        same = combo.itemText(i) == items[i];
    if (same)
        return;
    combo.clear();
    combo.addItems(items);
}

} // namespace

class ValuesView::HeatMap : public QWidget {
public:
    explicit HeatMap(ValuesView& owner) : m_owner(owner) {
        setObjectName("heatMap");
        setAccessibleName("Heat map of the values");
    }

    void rebuild() {
        m_scene.emplace(m_owner.m_values, m_owner.m_focus, std::max(width(), 120));
        setFixedHeight(static_cast<int>(std::ceil(m_scene->size().height())));
        update();
    }

protected:
    void resizeEvent(QResizeEvent* event) override {
        if (event->size().width() != event->oldSize().width())
            rebuild();
    }

    void paintEvent(QPaintEvent* event) override {
        QPainter painter(this);
        if (m_scene)
            m_scene->paint(painter, event->rect(), m_owner.m_document.theme());
    }

    void mouseReleaseEvent(QMouseEvent* event) override {
        if (const auto hit = hitAt(event->position()); hit && event->button() == Qt::LeftButton)
            m_owner.m_document.jumpTo({hit->selection});
    }

    void mouseDoubleClickEvent(QMouseEvent*) override {
        if (m_owner.m_document.selection().element)
            Q_EMIT m_owner.m_document.panelWanted("history");
    }

    bool event(QEvent* event) override {
        if (event->type() != QEvent::ToolTip)
            return QWidget::event(event);
        const auto* help = static_cast<QHelpEvent*>(event);
        showTooltip(*this, *help, hitAt(help->pos()));
        return true;
    }

private:
    std::optional<Hit> hitAt(QPointF point) const { return m_scene ? m_scene->hitAt(point) : std::nullopt; }

    ValuesView& m_owner;
    std::optional<ValuesScene> m_scene;
};

ValuesView::ValuesView(Document& document, QWidget* parent)
    : QWidget(parent), m_document(document), m_variable(new QComboBox), m_caption(new ElidedLabel(document)),
      m_heatMap(new HeatMap(*this)), m_tablePage(new QWidget), m_rank(new QComboBox), m_sliceRow(new QHBoxLayout),
      m_model(new ValueTableModel(this)), m_table(new QTableView), m_statistics(new ElidedLabel(document)) {
    m_variable->setAccessibleName("Output to show");
    m_variable->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    m_rank->setAccessibleName("Rank to show");
    m_rank->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    m_statistics->setObjectName("statistics");
    m_table->setAccessibleName("Table of the values");
    m_table->setModel(m_model);
    m_table->setTabKeyNavigation(false);
    m_table->setSelectionMode(QAbstractItemView::ContiguousSelection);
    m_table->horizontalHeader()->setDefaultSectionSize(74);
    m_table->verticalHeader()->setMinimumSectionSize(kRowHeight);
    m_table->verticalHeader()->setDefaultSectionSize(kRowHeight);
    m_table->verticalHeader()->setSectionResizeMode(QHeaderView::Fixed);
    m_table->setContextMenuPolicy(Qt::ActionsContextMenu);
    QAction* copy = addNamedAction(m_table, "Copy Cells", "copy", QKeySequence::Copy);
    copy->setShortcutContext(Qt::WidgetShortcut);
    connect(copy, &QAction::triggered, this, &ValuesView::copyCells);
    const auto pick = [this](const QModelIndex& cell) {
        m_document.select(
            {.process = m_model->process(), .variable = m_values.variable, .element = m_model->elementAt(cell)});
    };
    connect(m_table, &QTableView::clicked, this, pick);
    connect(m_table, &QTableView::activated, this, [this, pick](const QModelIndex& cell) {
        pick(cell);
        Q_EMIT m_document.panelWanted("history");
    });

    m_sliceRow->setSpacing(4);
    m_sliceRow->addWidget(m_rank);
    m_sliceRow->addStretch();
    auto* page = new QVBoxLayout(m_tablePage);
    page->setContentsMargins({});
    page->setSpacing(4);
    page->addLayout(m_sliceRow);
    page->addWidget(m_table);
    page->addWidget(m_statistics);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(3);
    for (QWidget* part : std::initializer_list<QWidget*>{m_variable, m_caption, m_heatMap, m_tablePage})
        column->addWidget(part);
    m_tablePage->hide();
    connect(m_variable, &QComboBox::activated, this, &ValuesView::gather);
    connect(m_rank, &QComboBox::activated, this, &ValuesView::refreshTable);
}

void ValuesView::showValues(const std::vector<std::string>& variables, ProcessId focus) {
    m_variables = variables;
    QStringList names;
    for (const std::string& name : variables)
        names << qt(name);
    setItems(*m_variable, names);
    m_variable->setVisible(names.size() > 1);
    m_caption->setText(names.value(0), "Values of");
    m_caption->setVisible(names.size() == 1 && m_document.selection().variable.empty());
    if (std::exchange(m_focus, focus) != focus)
        m_rank->setCurrentIndex(-1);
    gather();
}

void ValuesView::setTabular(bool tabular) {
    m_tabular = tabular;
    m_heatMap->setVisible(!tabular);
    m_tablePage->setVisible(tabular);
    gather();
}

void ValuesView::gather() {
    const int chosen = m_variable->currentIndex();
    m_values = gatherValues(m_document.state(), chosen < 0 ? "" : m_variables[chosen], m_focus, &m_values);
    setVisible(!m_values.ranks.empty() || (m_variables.size() > 1 && chosen > 0));
    if (m_tabular)
        refreshTable();
    else
        m_heatMap->rebuild();
}

void ValuesView::refreshTable() {
    QStringList names;
    for (const RankValue& value : m_values.ranks)
        names << qt(value.name);
    const QString wanted = m_rank->currentText();
    setItems(*m_rank, names);
    const auto focus = std::ranges::find(m_values.ranks, m_focus, &RankValue::process) - m_values.ranks.begin();
    m_rank->setCurrentIndex(static_cast<int>(names.contains(wanted) ? names.indexOf(wanted)
                                             : focus < names.size() ? focus
                                                                    : 0));
    const RankValue value = names.empty() ? RankValue() : m_values.ranks[m_rank->currentIndex()];

    const Shape shape = value.elements() != nullptr ? value.elements()->shape() : Shape();
    Shape leading;
    for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
        if (axis == m_slices.size()) {
            auto* slice = m_slices.emplace_back(new QSpinBox);
            slice->setAccessibleName(QString("Position on axis %1").arg(axis));
            slice->setToolTip(slice->accessibleName());
            slice->setPrefix(QString("axis %1: ").arg(axis));
            slice->setMinimumWidth(56);
            connect(slice, &QSpinBox::valueChanged, this, &ValuesView::refreshTable);
            m_sliceRow->insertWidget(m_sliceRow->count() - 1, slice);
        }
        const QSignalBlocker blocker(m_slices[axis]);
        const auto first = static_cast<int>(value.region ? (*value.region)[axis].start : 0);
        m_slices[axis]->setRange(first, first + static_cast<int>(shape[axis]) - 1);
        leading.push_back(m_slices[axis]->value() - first);
    }
    for (std::size_t axis = 0; axis < m_slices.size(); ++axis)
        m_slices[axis]->setVisible(axis < leading.size());
    m_model->show(value, leading, m_document.theme());
    m_table->setVisible(m_model->rowCount() > 0);
    m_table->setFixedHeight(std::min(m_model->rowCount(), 8) * kRowHeight + 36);
    m_statistics->setText(qt(value.elements() != nullptr ? value.statistics.text() : value.absence()));
}

void ValuesView::copyCells() const {
    QString text;
    for (const QItemSelectionRange& range : m_table->selectionModel()->selection())
        for (int row = range.top(); row <= range.bottom(); ++row)
            for (int column = range.left(); column <= range.right(); ++column)
                text +=
                    m_model->index(row, column).data(Qt::EditRole).toString() + (column == range.right() ? '\n' : '\t');
    QApplication::clipboard()->setText(text);
}

} // namespace shardscope
