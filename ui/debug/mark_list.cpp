#include "ui/debug/mark_list.h"

#include "base/text.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QTreeWidget>

namespace shardscope {

MarkList::MarkList(const QString& noun, const QString& example, const QString& figure,
                   std::function<Result<void>(const std::string&)> check, QWidget* parent)
    : QWidget(parent), m_check(std::move(check)), m_field(new QLineEdit), m_problem(plainLabel()),
      m_hint(plainLabel({}, Tone::Dim)), m_list(new QTreeWidget) {
    const QString title = noun.front().toUpper() + noun.mid(1);
    m_field->setAccessibleName("New " + noun);
    m_field->setPlaceholderText("Add: " + example);
    m_problem->setObjectName(noun + "Problem");
    m_problem->setWordWrap(true);
    m_problem->hide();
    m_list->setAccessibleName(title + " list");
    m_list->setHeaderLabels({title, figure});
    m_list->headerItem()->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
    m_list->setRootIsDecorated(false);
    m_list->setUniformRowHeights(true);
    m_list->setMinimumHeight(50);
    m_list->header()->setStretchLastSection(false);
    m_list->header()->setSectionResizeMode(QHeaderView::Stretch);
    m_list->setContextMenuPolicy(Qt::ActionsContextMenu);

    const auto addCommand = [&](const QString& verb, const QString& icon, Qt::Key key,
                                const std::function<void(int)>& run) {
        QAction* action = addNamedAction(m_list, verb + " " + title, icon, key);
        action->setShortcutContext(Qt::WidgetShortcut);
        connect(action, &QAction::triggered, this, [this, run] {
            if (const int row = m_list->currentIndex().row(); row >= 0)
                run(row);
        });
    };
    addCommand("Edit", "edit", Qt::Key_F2, [this](int row) {
        propose(m_list->topLevelItem(row)->text(0));
        m_edited = row;
    });
    addCommand("Remove", "close", Qt::Key_Delete, [this](int row) {
        m_edited = -1;
        Q_EMIT removed(row);
    });
    connect(m_field, &QLineEdit::returnPressed, this, &MarkList::enter);
    connect(m_field, &QLineEdit::textEdited, this, [this](const QString& text) {
        m_problem->hide();
        m_edited = text.isEmpty() ? -1 : m_edited;
    });
    connect(m_list, &QTreeWidget::itemChanged, this, [this](QTreeWidgetItem* item) {
        Q_EMIT toggled(m_list->indexOfTopLevelItem(item), item->checkState(0) == Qt::Checked);
    });
    connect(m_list, &QTreeWidget::itemActivated, this,
            [this](QTreeWidgetItem* item) { Q_EMIT activated(m_list->indexOfTopLevelItem(item)); });

    auto* column = new QVBoxLayout(this);
    column->setContentsMargins(8, 6, 8, 4);
    column->setSpacing(4);
    column->addWidget(m_field);
    column->addWidget(m_problem);
    column->addWidget(m_list, 1);
    column->addWidget(m_hint, 1);
    m_hint->setWordWrap(true);
    m_hint->setAlignment(Qt::AlignTop);
    m_hint->setContentsMargins(2, 4, 2, 0);
    m_list->hide();
}

void MarkList::setHint(const QString& hint) {
    m_hint->setText(hint);
}

void MarkList::setRows(const std::vector<Row>& rows) {
    const QSignalBlocker blocker(m_list);
    m_list->setVisible(!rows.empty());
    m_hint->setVisible(rows.empty());
    while (m_list->topLevelItemCount() > std::ssize(rows))
        delete m_list->takeTopLevelItem(m_list->topLevelItemCount() - 1);
    for (int index = 0; index < std::ssize(rows); ++index) {
        const Row& row = rows[index];
        QTreeWidgetItem* item =
            index < m_list->topLevelItemCount() ? m_list->topLevelItem(index) : new QTreeWidgetItem(m_list);
        item->setText(0, row.text);
        item->setText(1, row.figure);
        item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
        item->setData(1, Qt::ForegroundRole, row.color.isValid() ? QVariant(row.color) : QVariant());
        for (const int column : {0, 1})
            item->setToolTip(column, plainTooltip(row.text + "\n" + row.tooltip));
        if (row.checked) {
            item->setCheckState(0, *row.checked ? Qt::Checked : Qt::Unchecked);
            m_list->header()->setSectionResizeMode(1, QHeaderView::ResizeToContents);
        }
    }
}

void MarkList::propose(const QString& text) {
    m_edited = -1;
    m_problem->hide();
    m_field->setText(text);
    m_field->setFocus();
    if (const qsizetype space = text.indexOf(' '); space >= 0)
        m_field->setSelection(static_cast<int>(space + 1), static_cast<int>(text.size()));
}

void MarkList::enter() {
    const QString text = m_field->text().simplified();
    if (text.isEmpty())
        return;
    const Result<void> checked = m_check(text.toStdString());
    m_problem->setText(checked ? QString() : qt(asSentence(checked.error().message)));
    m_problem->setVisible(!checked);
    if (!checked)
        return;
    m_field->clear();
    const int row = std::exchange(m_edited, -1);
    Q_EMIT entered(row < m_list->topLevelItemCount() ? row : -1, text);
}

} // namespace shardscope
