#pragma once

#include "ui/scene/scene.h"

class QHelpEvent;
class QWidget;

namespace shardscope {

/// Says what is under the pointer until the pointer leaves it, or hides the tooltip if nothing is. The hit's bounds are
/// in the widget's coordinates.
void showTooltip(QWidget& widget, const QHelpEvent& event, const std::optional<Hit>& hit);

} // namespace shardscope
