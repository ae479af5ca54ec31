// What must hold in every perspective, whichever panels it is made of.

#include "tests/support/window.h"
#include "ui/widgets/text_block.h"

#include <QAbstractButton>
#include <QAction>
#include <QComboBox>
#include <QMenu>
#include <QScrollBar>
#include <QTabBar>

namespace shardscope {
using namespace test;
namespace {

/// "mesh/QToolBar/QToolButton", for a failure's message.
QString ancestryOf(const QWidget* widget) {
    QStringList names;
    for (; widget != nullptr && names.size() < 5; widget = widget->parentWidget())
        names.prepend(widget->objectName().isEmpty() ? widget->metaObject()->className() : widget->objectName());
    return names.join('/');
}

/// Qt makes these itself, as parts of a control that has a name.
bool isPartOfAControl(const QWidget& widget) {
    for (const QWidget* above = widget.parentWidget(); above != nullptr; above = above->parentWidget())
        if (above->inherits("QComboBox") || above->inherits("QAbstractSpinBox") || above->inherits("QLineEdit") ||
            above->inherits("QAbstractItemView") || above->inherits("QTabBar"))
            return true;
    return widget.objectName().startsWith("qt_") || widget.inherits("QScrollBar");
}

QStringList unnamedControls(const QWidget& window) {
    QStringList unnamed;
    for (QWidget* widget : window.findChildren<QWidget*>()) {
        const bool isControl = widget->focusPolicy() != Qt::NoFocus || widget->inherits("QAbstractButton");
        if (!isControl || widget->focusProxy() != nullptr || widget->isWindow() || isPartOfAControl(*widget) ||
            widget->inherits("QLabel"))
            continue;
        // A button is named by the text that it is shown with. Qt would name a combo box by its value, which does not
        // say what it sets.
        const auto* button = qobject_cast<QAbstractButton*>(widget);
        if (widget->accessibleName().isEmpty() &&
            (button == nullptr || (button->isVisible() && button->text().isEmpty())))
            unnamed << ancestryOf(widget);
    }
    return unnamed;
}

/// Whether the action's keys are live while `focus` has the keyboard.
bool listensAt(const QAction& action, const QWidget* focus) {
    for (QObject* owner : action.associatedObjects()) {
        const auto* widget = qobject_cast<QWidget*>(owner);
        if (widget == nullptr)
            continue;
        if (const auto* menu = qobject_cast<const QMenu*>(widget)) {
            if (action.shortcutContext() == Qt::WindowShortcut && !menu->menuAction()->associatedObjects().empty())
                return true;
        } else if (widget->isVisible() &&
                   (action.shortcutContext() == Qt::WindowShortcut || widget == focus ||
                    (action.shortcutContext() == Qt::WidgetWithChildrenShortcut && widget->isAncestorOf(focus)))) {
            return true;
        }
    }
    return false;
}

/// Qt runs neither of two actions that share a key.
QStringList ambiguousKeys(const QWidget& window) {
    QMultiMap<QKeySequence, const QAction*> byKey;
    for (const QAction* action : window.findChildren<QAction*>())
        for (const QKeySequence& key : action->isVisible() ? action->shortcuts() : QList<QKeySequence>())
            byKey.insert(key, action);
    QStringList ambiguous;
    for (const QWidget* focus : window.findChildren<QWidget*>()) {
        if (!focus->isVisible() || focus->focusPolicy() == Qt::NoFocus)
            continue;
        for (const QKeySequence& key : byKey.uniqueKeys()) {
            QStringList live;
            for (const QAction* action : byKey.values(key))
                if (listensAt(*action, focus))
                    live << action->text();
            if (live.size() > 1)
                ambiguous << key.toString() + " is " + live.join(" and ");
        }
    }
    return ambiguous;
}

QStringList cutOffTabs(const QWidget& window) {
    QStringList cut;
    for (const QTabBar* bar : window.findChildren<QTabBar*>())
        if (bar->isVisible() && bar->sizeHint().width() > bar->width())
            cut << bar->tabText(bar->count() - 1) + " in " + ancestryOf(bar);
    return cut;
}

} // namespace

class WholeWindowTest : public QObject {
    Q_OBJECT

    static QStringList faultsOf(const QWidget& window) {
        QStringList faults;
        for (const QString& control : unnamedControls(window))
            faults << "unnamed: " + control;
        for (const QString& key : ambiguousKeys(window))
            faults << "ambiguous: " + key;
        for (const QString& tab : cutOffTabs(window))
            faults << "cut off: " + tab;
        if (window.width() > 1366 || window.height() > 768)
            faults << "the window outgrew the screen";
        return faults;
    }

private slots:
    void everyPerspectiveIsUsable_data() {
        QTest::addColumn<QString>("sample");
        for (const char* sample :
             {"which-stage-limits", "which-rank-is-slow", "checkpoint-to-four-ranks", "how-stages-interleave"})
            QTest::newRow(sample) << sample;
    }

    void everyPerspectiveIsUsable() {
        QFETCH(QString, sample);
        Window window;
        QStringList faults = faultsOf(window);
        window.click("sample " + sample);
        auto& tabs = window.find<QTabBar>("perspectives");
        QVERIFY(tabs.count() > 1);
        for (int tab = 0; tab < tabs.count(); ++tab) {
            tabs.setCurrentIndex(tab);
            window.waitUntilIdle();
            faults += faultsOf(window);
        }
        faults.removeDuplicates();
        for (const QString& fault : faults)
            qWarning("%s", qPrintable(fault));
        QCOMPARE(faults.size(), 0);
    }

    void keysStayDistinctWithEveryPanelOnScreen() {
        Window window;
        window.click("sample both-send-first");
        for (const PanelArea::Entry& entry : window.area().entries())
            window.area().reveal(entry.id);
        window.waitUntilIdle();
        QStringList ambiguous = ambiguousKeys(window);
        ambiguous.removeDuplicates();
        QCOMPARE(ambiguous.join("; "), "");
    }

    void aWrongValueIsSelectedOnOpening() {
        for (const QString sample : {"bias-counted-twice", "where-is-the-nan-born"}) {
            Window window;
            window.click("sample " + sample);
            QCOMPARE(window.area().perspective()->id, "debug");
            QCOMPARE(qt(window.document().selection().variable), sample.startsWith("bias") ? "z" : "weights");
            QVERIFY(window.document().selection().element.has_value());
        }
    }

    void aFindingLeadsToItsPicture() {
        Window window;
        window.click("sample why-does-it-gather");
        window.click("Show the Move");
        QCOMPARE(window.area().perspective()->id, "reshard");
        QVERIFY(window.document().selection().move.has_value());
    }

    void textIsNotScrolledInAPanelThatAppearsLate() {
        Window window;
        window.click("sample hot-server");
        window.showPerspective("program");
        window.waitUntilIdle();
        QCOMPARE(window.find<TextBlock>("Subject").verticalScrollBar()->value(), 0);
    }

    void theChecksNoticeFaults() {
        Window window;
        new QComboBox(&window);
        window.addAction("Twin", QKeySequence(Qt::CTRL | Qt::Key_K));
        QCOMPARE(unnamedControls(window).filter("QComboBox").size(), 1);
        QVERIFY(!ambiguousKeys(window).filter("Twin").empty());
    }
};

SHARDSCOPE_TEST(WholeWindowTest)

} // namespace shardscope

#include "whole_window_test.moc"
