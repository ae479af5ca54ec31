#include "ui/shell/style.h"

#include "ui/widgets/controls.h"

#include <QApplication>
#include <QFileDialog>
#include <QHeaderView>
#include <QProxyStyle>
#include <QTreeView>

namespace shardscope {
namespace {

/// Fusion, without the habits that date it.
class CalmStyle : public QProxyStyle {
public:
    CalmStyle() : QProxyStyle("Fusion") {}

    int styleHint(StyleHint hint, const QStyleOption* option, const QWidget* widget,
                  QStyleHintReturn* extra) const override {
        switch (hint) {
        case SH_UnderlineShortcut:
        case SH_DialogButtonBox_ButtonsHaveIcons:
        case SH_EtchDisabledText:
        case SH_ComboBox_Popup:
        case SH_Widget_Animation_Duration:
            return 0;
        default:
            return QProxyStyle::styleHint(hint, option, widget, extra);
        }
    }

    using QProxyStyle::polish;
    /// Qt's own file dialog, which serves where the desktop has none, starts too narrow for its columns.
    void polish(QWidget* widget) override {
        QProxyStyle::polish(widget);
        auto* dialog = qobject_cast<QFileDialog*>(widget);
        auto* files = dialog != nullptr ? dialog->findChild<QTreeView*>() : nullptr;
        if (files == nullptr)
            return;
        dialog->setMinimumSize(800, 480);
        files->header()->setStretchLastSection(false);
        files->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
        files->header()->setSectionResizeMode(0, QHeaderView::Stretch);
        files->header()->setResizeContentsPrecision(0);
    }

    QIcon standardIcon(StandardPixmap icon, const QStyleOption* option, const QWidget* widget) const override {
        switch (icon) {
        case SP_ToolBarHorizontalExtensionButton:
            return themedIcon("more");
        case SP_LineEditClearButton:
            return themedIcon("close");
        case SP_ArrowBack:
        case SP_FileDialogBack:
            return themedIcon("back");
        case SP_ArrowForward:
            return themedIcon("forward");
        case SP_FileDialogToParent:
            return themedIcon("chevron-up");
        case SP_FileDialogNewFolder:
            return themedIcon("plus");
        case SP_FileDialogListView:
            return themedIcon("mesh");
        case SP_FileDialogDetailedView:
            return themedIcon("table");
        default:
            return QProxyStyle::standardIcon(icon, option, widget);
        }
    }
};

constexpr const char* kSheet = R"(
QMainWindow::separator, QSplitter::handle { background: $line; width: 1px; height: 1px; }
QMainWindow::separator:hover, QSplitter::handle:hover { background: $accent; }
QToolTip { background: $raised; color: $text; border: 1px solid $border; padding: 5px 7px; }
QLabel[tone="dim"] { color: $dim; }
QLabel[tone="heading"] { font-weight: 600; }
#topBar, #transport { background: $window; }
#topBar, #summary, #panelHeader { border-bottom: 1px solid $line; }
#transport { border-top: 1px solid $line; }
#summary, #panelHeader, #ground { background: $canvas; }
#rule { background: $line; }
#banner { background: $failureTint; border-bottom: 1px solid $line; }
#banner[severity="warning"] { background: $warningTint; }
#banner[severity="info"] { background: $canvas; }
#floating { background: $raised; border: 1px solid $border; border-radius: 8px; }

QMenuBar { background: transparent; }
QMenuBar::item { padding: 5px 8px; border-radius: 5px; background: transparent; }
QMenuBar::item:selected, QMenuBar::item:pressed { background: $hover; }
QMenu { background: $raised; border: 1px solid $border; padding: 5px; }
QMenu::item { padding: 5px 20px 5px 8px; border-radius: 4px; }
QMenu::item:selected { background: $selected; color: $text; }
QMenu::item:disabled { color: $faint; }
QMenu::icon, QMenu::indicator { left: 5px; width: 16px; height: 16px; }
QMenu::indicator:non-exclusive { width: 13px; height: 13px; border: 1px solid $border; border-radius: 3px; }
QMenu::indicator:checked { image: url(:/icons/check.svg); }
QMenu::right-arrow { image: url(:/icons/chevron-right.svg); width: 14px; height: 14px; right: 4px; }
QMenu::separator { height: 1px; background: $line; margin: 5px 4px; }

QToolBar { background: transparent; border: none; spacing: 1px; padding: 0; }
QToolBar::separator { background: $line; width: 1px; margin: 5px 4px; }
QToolButton { background: transparent; border: 1px solid transparent; border-radius: 5px; padding: 2px; color: $text; }
QToolButton:hover { background: $hover; }
QToolButton:pressed, QToolButton:checked { background: $selected; }
QToolButton:focus { border-color: $accent; }
QToolButton:disabled { color: $faint; }
QToolButton[popupMode="2"] { padding-right: 14px; }
QToolButton::menu-indicator { image: url(:/icons/chevron-down.svg); width: 12px; height: 12px;
                              subcontrol-position: right center; right: 2px; }
QToolButton#qt_toolbar_ext_button { padding: 0; border: none; }
#topBar > QToolButton, #transport > QToolButton[popupMode="0"] { padding: 4px; }
QToolButton#play { background: $accent; border-radius: 6px; }
QToolButton#play:disabled { background: $hover; }
QToolButton#play:focus { border-color: $text; }
QPushButton { background: $raised; border: 1px solid $border; border-radius: 6px; padding: 5px 12px; outline: none; }
QPushButton:hover { background: $hover; }
QPushButton:pressed, QPushButton:checked { background: $selected; }
QPushButton:focus { border-color: $accent; }
QPushButton:disabled { color: $faint; }
QPushButton:default, QPushButton#primary { background: $accent; border-color: $accent; color: $onAccent; }
QPushButton:default:focus, QPushButton#primary:focus { border-color: $text; }
QPushButton:default:disabled, QPushButton#primary:disabled { background: $hover; border-color: $line; color: $faint; }
QPushButton#search { background: $canvas; border-color: $line; color: $dim; text-align: left; padding: 4px 10px; }
QPushButton#search:hover, QPushButton#search:focus { border-color: $accent; }

QLineEdit, QAbstractSpinBox, QComboBox { background: $canvas; border: 1px solid $border; border-radius: 5px;
                                         padding: 2px 6px; min-height: 17px; }
QLineEdit:focus, QAbstractSpinBox:focus, QComboBox:focus { border-color: $accent; }
QLineEdit:disabled, QAbstractSpinBox:disabled, QComboBox:disabled { background: $window; border-color: $line; }
QComboBox::drop-down { border: none; width: 18px; }
QComboBox::down-arrow, QAbstractSpinBox::down-arrow { image: url(:/icons/chevron-down.svg); width: 12px; height: 12px; }
QAbstractSpinBox::up-arrow { image: url(:/icons/chevron-up.svg); width: 12px; height: 12px; }
QAbstractSpinBox::up-button, QAbstractSpinBox::down-button { border: none; width: 16px; }
QComboBox QAbstractItemView { background: $raised; border: 1px solid $border; padding: 3px; }
QCheckBox::indicator, QRadioButton::indicator { width: 13px; height: 13px; border: 1px solid $border;
                                                border-radius: 3px; background: $canvas; }
QCheckBox::indicator:checked, QRadioButton::indicator:checked { image: url(:/icons/check.svg); border-color: $accent; }
QSlider::groove:horizontal { height: 4px; background: $line; border-radius: 2px; }
QSlider::handle:horizontal { width: 12px; margin: -4px 0; border-radius: 6px; background: $accent; }
QProgressBar { background: $line; border: none; border-radius: 2px; max-height: 4px; }
QProgressBar::chunk { background: $accent; border-radius: 2px; }

QAbstractScrollArea { border: none; }
QAbstractScrollArea::corner { background: transparent; border: none; }
QAbstractItemView { outline: none; gridline-color: $grid; selection-background-color: $selected; selection-color: $text; }
QTreeView::item, QListView::item { padding: 3px 2px; border: none; }
QTreeView::item:hover, QListView::item:hover { background: $hover; }
QTreeView::item:selected, QListView::item:selected, QTreeView::branch:selected { background: $selected; color: $text; }
QTreeView::branch:has-children:closed { image: url(:/icons/chevron-right.svg); }
QTreeView::branch:has-children:open { image: url(:/icons/chevron-down.svg); }
QHeaderView, QTableCornerButton::section { background: $canvas; border: none; }
QHeaderView::section { background: $canvas; color: $dim; border: none; padding: 2px 5px; }
QHeaderView::section:horizontal { border-bottom: 1px solid $line; }
QHeaderView[showSortIndicator="true"]::down-arrow { image: url(:/icons/chevron-down.svg); width: 12px; height: 12px; }
QHeaderView[showSortIndicator="true"]::up-arrow { image: url(:/icons/chevron-up.svg); width: 12px; height: 12px; }
QScrollBar { background: $canvas; border: none; }
QScrollBar:vertical { width: 10px; }
QScrollBar:horizontal { height: 10px; }
QScrollBar::handle { background: $border; border-radius: 3px; margin: 2px; }
QScrollBar::handle:vertical { min-height: 28px; }
QScrollBar::handle:horizontal { min-width: 28px; }
QScrollBar::handle:hover { background: $dim; }
QScrollBar::handle:disabled { background: none; }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0; }
QScrollBar::add-page, QScrollBar::sub-page { background: none; }

QTabBar { qproperty-drawBase: 0; outline: none; }
QTabWidget::pane { border: none; }
QTabBar::tab { background: transparent; color: $dim; padding: 6px 11px; border-bottom: 2px solid transparent; }
QTabBar::tab:hover { color: $text; }
QTabBar::tab:selected { color: $text; border-bottom-color: $accent; }
QTabBar::tab:selected:focus { background: $selected; }
QTabBar#perspectives::tab { height: 23px; padding: 7px 11px; }
)";

QPalette paletteOf(const Theme& theme, const QColor& faint) {
    QPalette palette(theme.surface, theme.canvas);
    for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText,
                            QPalette::HighlightedText}) {
        palette.setColor(role, theme.text);
        palette.setColor(QPalette::Disabled, role, faint);
    }
    palette.setColor(QPalette::Base, theme.canvas);
    palette.setColor(QPalette::AlternateBase, theme.surface);
    palette.setColor(QPalette::ToolTipBase, theme.surface);
    palette.setColor(QPalette::PlaceholderText, theme.dimText);
    palette.setColor(QPalette::Highlight, theme.tint(theme.accent, 0.22));
    palette.setColor(QPalette::Link, theme.accent);
    palette.setColor(QPalette::LinkVisited, theme.accent);
    palette.setColor(QPalette::Mid, theme.border);
    return palette;
}

} // namespace

const Theme& systemTheme() {
    // Asked before our own palette replaces the desktop's.
    static const bool dark = QApplication::palette().color(QPalette::Window).lightness() < 128 ||
                             qgetenv("GTK_THEME").toLower().contains("dark");
    return dark ? Theme::dark() : Theme::light();
}

void applyTheme(const Theme& theme, QWidget& window) {
    systemTheme();
    if (dynamic_cast<CalmStyle*>(QApplication::style()) == nullptr) {
        QApplication::setAttribute(Qt::AA_UseStyleSheetPropagationInWidgetStyles);
        QApplication::setStyle(new CalmStyle);
        QApplication::setFont(Theme::font(12));
    }
    const QColor faint = theme.tint(theme.dimText, theme.isDark ? 0.36 : 0.5);
    const std::pair<const char*, QColor> colors[] = {
        {"$window", theme.window},
        {"$canvas", theme.canvas},
        {"$raised", theme.isDark ? theme.surface : theme.canvas},
        {"$border", theme.border},
        {"$line", theme.tint(theme.border, theme.isDark ? 0.5 : 0.7)},
        {"$grid", theme.grid},
        {"$text", theme.text},
        {"$dim", theme.dimText},
        {"$faint", faint},
        {"$accent", theme.accent},
        {"$onAccent", Theme::textOn(theme.accent)},
        {"$hover", theme.tint(theme.dimText, 0.14)},
        {"$selected", theme.tint(theme.accent, 0.17)},
        {"$failureTint", theme.tint(theme.failure, 0.14)},
        {"$warningTint", theme.tint(theme.communication, 0.14)},
    };
    QString sheet = kSheet;
    for (const auto& [name, color] : colors)
        sheet.replace(name, color.name());
    // A widget under a style sheet keeps the palette that it was polished with, so the sheet goes first.
    window.setStyleSheet({});
    QApplication::setPalette(paletteOf(theme, faint));
    window.setPalette(QApplication::palette());
    window.setFont(QApplication::font());
    window.setStyleSheet(sheet);
}

} // namespace shardscope
