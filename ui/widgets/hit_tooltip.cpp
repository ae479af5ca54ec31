#include "ui/widgets/hit_tooltip.h"

#include "ui/widgets/controls.h"

#include <QHelpEvent>
#include <QToolTip>

namespace shardscope {

void showTooltip(QWidget& widget, const QHelpEvent& event, const std::optional<Hit>& hit) {
    if (!hit || hit->tooltip.isEmpty())
        return QToolTip::hideText();
    // A thin thing is also hit from beside it, and Qt would hide at once a tooltip whose pointer is out of bounds.
    QToolTip::showText(event.globalPos(), plainTooltip(hit->tooltip), &widget,
                       hit->bounds.toAlignedRect().united(QRect(event.pos(), QSize(1, 1))));
}

} // namespace shardscope
