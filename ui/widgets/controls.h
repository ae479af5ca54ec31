#pragma once

// Small parts that panels share. The window's style sheet gives stock widgets their look: set no colours on them.

#include "ui/scene/theme.h"

#include <QIcon>
#include <QKeySequence>

class QAction;
class QLabel;
class QPainter;
class QToolButton;
class QWidget;

namespace shardscope {

/// resources/icons/<name>.svg, tinted by the palette whenever it is painted, or else in `color`.
QIcon themedIcon(const QString& name, const QColor& color = {});
QIcon applicationIcon();

/// A named action, added to `owner`, whose tooltip has its shortcut. With no icon, a header shows its text.
QAction* addNamedAction(QWidget* owner, const QString& text, const QString& icon = {},
                        const QKeySequence& shortcut = {});
/// A flat button for an action, which leaves the keyboard focus where it is when it is clicked.
QToolButton* buttonFor(QAction* action, Qt::ToolButtonStyle style = Qt::ToolButtonIconOnly);

/// Qt reads a tooltip as markup if it looks like markup. This makes it show exactly `text`.
QString plainTooltip(const QString& text);

enum class Tone : std::uint8_t { Normal, Dim, Heading };
/// A label that never reads its text as markup.
QLabel* plainLabel(const QString& text = {}, Tone tone = Tone::Normal);

/// A dim sentence in the middle of `area`, for a view with nothing to show.
void drawEmptyState(QPainter& painter, const QRectF& area, const QString& text, const Theme& theme);

} // namespace shardscope
