#include "ui/widgets/panel.h"

namespace shardscope {

Panel::Panel(Document& document, QWidget* parent)
    : QWidget(parent), m_document(document), m_pending(WorkspaceChange | CursorChange | SelectionChange | ThemeChange) {
    connect(&document, &Document::workspaceChanged, this,
            [this] { notice(WorkspaceChange | CursorChange | SelectionChange); });
    connect(&document, &Document::cursorChanged, this, [this] { notice(CursorChange); });
    connect(&document, &Document::selectionChanged, this, [this] { notice(SelectionChange); });
    connect(&document, &Document::themeChanged, this, [this] { notice(ThemeChange); });
}

void Panel::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    notice({});
}

void Panel::notice(Changes changes) {
    m_pending |= changes;
    if (isVisible() && m_pending)
        refresh(std::exchange(m_pending, {}));
}

} // namespace shardscope
