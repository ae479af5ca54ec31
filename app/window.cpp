#include "app/command.h"
#include "app/report.h"
#include "ui/shell/main_window.h"

#include <QApplication>

#include <cstdio>
#include <cstdlib>

namespace shardscope {
namespace {

int refuseWithoutDisplay() {
    return printRefusal({"there is no display to open the window on; 'shardscope run INPUT' and 'shardscope export' "
                         "need none, and 'shardscope --help' lists all commands"},
                        false);
}

/// Qt aborts when it cannot reach the display that is named. That is the user's to mend, and no crash.
void refuseOnFatalMessage(QtMsgType type, const QMessageLogContext&, const QString& message) {
    if (type == QtFatalMsg)
        std::_Exit(refuseWithoutDisplay());
    if (type == QtWarningMsg || type == QtCriticalMsg)
        std::fprintf(stderr, "%s\n", qPrintable(message));
}

} // namespace

int runWindow(const std::vector<std::string>& paths) {
    if (qEnvironmentVariableIsEmpty("DISPLAY") && qEnvironmentVariableIsEmpty("WAYLAND_DISPLAY") &&
        qEnvironmentVariableIsEmpty("QT_QPA_PLATFORM"))
        return refuseWithoutDisplay();
    int argc = 1;
    char name[] = "shardscope";
    char* argv[] = {name, nullptr};
    const QtMessageHandler usual = qInstallMessageHandler(refuseOnFatalMessage);
    const QApplication application(argc, argv);
    qInstallMessageHandler(usual);
    QApplication::setApplicationVersion(SHARDSCOPE_VERSION);
    QApplication::setDesktopFileName("shardscope");

    MainWindow window;
    window.show();
    window.open({paths.begin(), paths.end()});
    return QApplication::exec();
}

} // namespace shardscope
