#include "app/command.h"
#include "app/qt_start.h"
#include "app/report.h"
#include "ui/shell/main_window.h"

#include <QApplication>

namespace shardscope {
namespace {

int refuseWithoutDisplay() {
    return printRefusal({"there is no display to open the window on; 'shardscope run INPUT' and 'shardscope export' "
                         "need none, and 'shardscope --help' lists all commands"},
                        false);
}

} // namespace

int runWindow(const std::vector<std::string>& paths) {
    if (qEnvironmentVariableIsEmpty("DISPLAY") && qEnvironmentVariableIsEmpty("WAYLAND_DISPLAY") &&
        qEnvironmentVariableIsEmpty("QT_QPA_PLATFORM"))
        return refuseWithoutDisplay();
    const auto application = startQtForWindow(refuseWithoutDisplay);
    QApplication::setApplicationVersion(SHARDSCOPE_VERSION);
    QApplication::setDesktopFileName("shardscope");

    MainWindow window;
    window.show();
    window.open({paths.begin(), paths.end()});
    return QApplication::exec();
}

} // namespace shardscope
