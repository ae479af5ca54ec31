#pragma once

#include <QGuiApplication>

#include <memory>

namespace shardscope {

/// Starts Qt for a command that draws. It needs no display. A scene needs fonts, so make it while this lives.
[[nodiscard]] std::unique_ptr<QGuiApplication> startQtForPictures();

/// Starts Qt for the window. If the display cannot be reached, the process ends with the code that `refuse` gives.
[[nodiscard]] std::unique_ptr<QGuiApplication> startQtForWindow(int (*refuse)());

} // namespace shardscope
