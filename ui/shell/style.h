#pragma once

#include "ui/scene/theme.h"

class QWidget;

namespace shardscope {

/// The theme that suits the desktop's own colours.
const Theme& systemTheme();

/// Gives the application the theme's palette and font, and `window` and all in it their flat look.
void applyTheme(const Theme& theme, QWidget& window);

} // namespace shardscope
