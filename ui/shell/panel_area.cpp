#include "ui/shell/panel_area.h"

#include "ui/widgets/controls.h"

#include <QActionEvent>
#include <QBoxLayout>
#include <QDockWidget>
#include <QLabel>
#include <QMenu>
#include <QSettings>
#include <QToolBar>
#include <QToolButton>

#include <algorithm>

namespace shardscope {

#define PANEL(id, title, Name) Panel* make##Name##Panel(Document&);
#include "ui/shell/panels.def"
#undef PANEL

namespace {

/// A dock's title and its panel's actions, on one slim line.
class PanelHeader : public QFrame {
public:
    PanelHeader(const QString& title, QWidget& panel, QDockWidget& dock) : m_tools(new QToolBar) {
        setObjectName("panelHeader");
        setFixedHeight(kHeight);
        m_tools->setIconSize({16, 16});
        m_tools->setAccessibleName(title + " actions");
        m_tools->addActions(panel.actions());
        m_tools->setSizePolicy(QSizePolicy::Maximum, QSizePolicy::Fixed);
        adoptButtons();
        panel.installEventFilter(this);

        auto* close = new QAction(themedIcon("close"), "Close " + title, this);
        connect(close, &QAction::triggered, &dock, &QWidget::close);
        QToolButton* closeButton = buttonFor(close);
        connect(&dock, &QDockWidget::featuresChanged, closeButton, [closeButton](auto features) {
            closeButton->setVisible(features.testFlag(QDockWidget::DockWidgetClosable));
        });

        auto* row = new QHBoxLayout(this);
        row->setContentsMargins(12, 0, 4, 0);
        row->setSpacing(0);
        row->addWidget(plainLabel(title, Tone::Heading));
        row->addSpacing(8);
        row->addStretch();
        row->addWidget(m_tools);
        row->addWidget(closeButton);
    }

    QSize sizeHint() const override { return {QFrame::sizeHint().width(), kHeight}; }
    QSize minimumSizeHint() const override { return {140, kHeight}; }

protected:
    bool eventFilter(QObject*, QEvent* event) override {
        if (event->type() == QEvent::ActionAdded) {
            const auto* added = static_cast<QActionEvent*>(event);
            m_tools->insertAction(added->before(), added->action());
            adoptButtons();
        } else if (event->type() == QEvent::ActionRemoved) {
            m_tools->removeAction(static_cast<QActionEvent*>(event)->action());
        } else if (event->type() == QEvent::ActionChanged) {
            adoptButtons();
        }
        return false;
    }

private:
    static constexpr int kHeight = 31;

    void adoptButtons() {
        for (QAction* action : m_tools->actions())
            if (auto* button = qobject_cast<QToolButton*>(m_tools->widgetForAction(action));
                button != nullptr && button->defaultAction() == action) {
                button->setAccessibleName(action->iconText());
                button->setFocusPolicy(Qt::TabFocus);
                if (action->menu() != nullptr)
                    button->setPopupMode(QToolButton::InstantPopup);
            }
    }

    QToolBar* m_tools;
};

/// [ and ] go to the previous and the next of whatever a panel steps through. Several panels have them.
bool isStepper(const QAction* action) {
    return action->shortcut() == QKeySequence(Qt::Key_BracketLeft) ||
           action->shortcut() == QKeySequence(Qt::Key_BracketRight);
}

/// The main panel's [ and ] also work from the panels that accompany it.
void lendSteppers(const QWidget& main, const QList<QDockWidget*>& docks) {
    for (QAction* action : main.actions())
        if (isStepper(action))
            for (QDockWidget* dock : docks)
                dock->addAction(action);
}

constexpr auto kDockFeatures = QDockWidget::DockWidgetClosable | QDockWidget::DockWidgetMovable;

} // namespace

PanelArea::PanelArea([[maybe_unused]] Document& document, QWidget* parent) : QMainWindow(parent) {
    setWindowFlags(Qt::Widget);
    setDockOptions(AllowNestedDocks | AllowTabbedDocks);
    setTabPosition(Qt::AllDockWidgetAreas, QTabWidget::North);
    // The right column has the full height: the inspector needs it more than the timeline needs the width.
    setCorner(Qt::BottomRightCorner, Qt::RightDockWidgetArea);
    setCentralWidget(new QWidget);
    (new QVBoxLayout(centralWidget()))->setContentsMargins({});
#define PANEL(id, title, Name) add(id, title, make##Name##Panel(document));
#include "ui/shell/panels.def"
#undef PANEL
}

void PanelArea::add(const QString& id, const QString& title, Panel* panel) {
    auto* dock = new QDockWidget(title, this);
    dock->setObjectName(id + "Dock");
    panel->setObjectName(id);
    panel->setAccessibleName(title);
    for (QAction* action : panel->actions())
        if (isStepper(action))
            action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
    dock->setTitleBarWidget(new PanelHeader(title, *panel, *dock));
    dock->setWidget(panel);
    dock->setFeatures(kDockFeatures);
    dock->hide();
    m_entries.push_back({id, title, panel, dock});
}

const PanelArea::Entry* PanelArea::find(const QString& id) const {
    const auto found = std::ranges::find(m_entries, id, &Entry::id);
    return found == m_entries.end() ? nullptr : &*found;
}

QList<QDockWidget*> PanelArea::docksOf(const QStringList& ids) const {
    QList<QDockWidget*> docks;
    for (const QString& id : ids)
        if (const Entry* entry = find(id))
            docks << entry->dock;
    return docks;
}

void PanelArea::placeByDefault() {
    m_enlarged = {};
    const Perspective& wanted = *m_perspective;
    for (const Entry& entry : m_entries) {
        entry.dock->hide();
        for (QAction* lent : entry.dock->actions())
            entry.dock->removeAction(lent);
        removeDockWidget(entry.dock);
        centralWidget()->layout()->removeWidget(entry.dock);
    }
    for (const Entry& entry : m_entries) {
        entry.dock->setFeatures(entry.id == wanted.main ? QDockWidget::NoDockWidgetFeatures : kDockFeatures);
        if (entry.id == wanted.main) {
            centralWidget()->layout()->addWidget(entry.dock);
            entry.dock->show();
        } else if (!(wanted.left + wanted.right + wanted.bottom).contains(entry.id)) {
            addDockWidget(Qt::RightDockWidgetArea, entry.dock);
            entry.dock->hide();
        }
    }
    if (const Entry* main = find(wanted.main))
        lendSteppers(*main->panel, docksOf(wanted.left + wanted.right + wanted.bottom));
    const auto fill = [this](Qt::DockWidgetArea area, const QStringList& ids, int across, int firstShare) {
        const QList<QDockWidget*> docks = docksOf(ids);
        const bool isColumn = area != Qt::BottomDockWidgetArea;
        QList<int> shares;
        for (QDockWidget* dock : docks) {
            addDockWidget(area, dock);
            dock->show();
            shares << (isColumn ? height() : width()) * (shares.empty() ? firstShare : 100 - firstShare) / 100;
        }
        resizeDocks(docks, QList<int>(docks.size(), across), isColumn ? Qt::Horizontal : Qt::Vertical);
        resizeDocks(docks, shares, isColumn ? Qt::Vertical : Qt::Horizontal);
    };
    fill(Qt::LeftDockWidgetArea, wanted.left, std::clamp(width() / 5, 230, 380), 50);
    fill(Qt::RightDockWidgetArea, wanted.right, std::clamp(width() * 27 / 100, 300, 500), 66);
    fill(Qt::BottomDockWidgetArea, wanted.bottom, std::clamp(height() * 35 / 100, 160, 380), 50);
    layout()->activate();
}

int PanelArea::layoutVersion() const {
    QStringList names = m_perspective->left + m_perspective->right + m_perspective->bottom;
    for (const Entry& entry : m_entries)
        names << entry.id;
    return qChecksum(names.join(' ').toUtf8());
}

void PanelArea::arrange(const Perspective& perspective) {
    if (m_perspective == &perspective)
        return;
    saveLayout();
    m_perspective = &perspective;
    placeByDefault();
    restoreState(QSettings().value("layouts/" + perspective.id).toByteArray(), layoutVersion());
    layout()->activate();
}

void PanelArea::resetLayout() {
    if (m_perspective == nullptr)
        return;
    QSettings().remove("layouts/" + m_perspective->id);
    placeByDefault();
}

void PanelArea::saveLayout() {
    if (m_perspective == nullptr)
        return;
    shrinkRevealed();
    QSettings().setValue("layouts/" + m_perspective->id, saveState(layoutVersion()));
}

QList<QDockWidget*> PanelArea::columnOf(QDockWidget* dock) const {
    QList<QDockWidget*> column;
    for (const Entry& entry : m_entries)
        if (!entry.dock->isHidden() && entry.dock->parent() == this && entry.dock->x() == dock->x() &&
            dockWidgetArea(entry.dock) == dockWidgetArea(dock))
            column << entry.dock;
    return column;
}

void PanelArea::reveal(const QString& id, bool enlarge) {
    const Entry* entry = find(id);
    if (entry == nullptr)
        return;
    entry->dock->show();
    entry->dock->raise();
    layout()->activate();
    const QList<QDockWidget*> column = columnOf(entry->dock);
    const int wanted = height() * 62 / 100;
    if (!enlarge || column.size() < 2 || entry->dock->height() >= wanted)
        return;
    const QByteArray before = saveState();
    QList<int> heights;
    for (const QDockWidget* dock : column)
        heights << (dock == entry->dock ? wanted : (height() - wanted) / static_cast<int>(column.size() - 1));
    resizeDocks(column, heights, Qt::Vertical);
    layout()->activate();
    m_enlarged = {before, saveState()};
}

void PanelArea::shrinkRevealed() {
    const Enlarged enlarged = std::exchange(m_enlarged, {});
    if (!enlarged.after.isEmpty() && saveState() == enlarged.after) {
        restoreState(enlarged.before);
        layout()->activate();
    }
}

} // namespace shardscope
