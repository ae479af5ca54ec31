#include "app/qt_start.h"

#include <QApplication>
#include <QDir>
#include <QFontDatabase>

#include <cstdio>
#include <cstdlib>

namespace shardscope {
namespace {

/// Qt aborts when it cannot reach the display that is named. That is the user's to mend, and no crash.
int (*refuseToStart)() = nullptr;

void printStartMessage(QtMsgType type, const QMessageLogContext&, const QString& message) {
    if (type == QtFatalMsg && refuseToStart != nullptr)
        std::_Exit(refuseToStart());
    // Qt looks into XDG_RUNTIME_DIR on any platform, and complains if it is unset or another user's, as it is in a
    // container, a batch job or after `su`. We keep nothing there.
    if (type != QtDebugMsg && type != QtInfoMsg && !message.startsWith("QStandardPaths:"))
        std::fprintf(stderr, "%s\n", qPrintable(message));
}

/// An installation carries its fonts, in a folder for each family, so that pictures are the same on a machine that
/// has none.
void addMissingFonts() {
    const QDir fonts(QCoreApplication::applicationDirPath() + "/../share/shardscope/fonts");
    for (const QFileInfo& family : fonts.entryInfoList(QDir::Dirs | QDir::NoDotAndDotDot, QDir::Name)) {
        if (QFontDatabase::hasFamily(family.fileName().replace('-', ' ')))
            continue;
        for (const QFileInfo& file : QDir(family.filePath()).entryInfoList({"*.otf", "*.ttf"}, QDir::Files, QDir::Name))
            QFontDatabase::addApplicationFont(file.filePath());
    }
}

template <typename Application>
std::unique_ptr<QGuiApplication> startQt() {
    // Qt keeps references to these, and must not see our own arguments.
    static int argc = 1;
    static char name[] = "shardscope";
    static char* argv[] = {name, nullptr};
    const QtMessageHandler usual = qInstallMessageHandler(printStartMessage);
    auto application = std::make_unique<Application>(argc, argv);
    qInstallMessageHandler(usual);
    addMissingFonts();
    return application;
}

} // namespace

std::unique_ptr<QGuiApplication> startQtForPictures() {
    qputenv("QT_QPA_PLATFORM", "offscreen");
    qputenv("QT_QPA_PLATFORMTHEME", "");
    return startQt<QGuiApplication>();
}

std::unique_ptr<QGuiApplication> startQtForWindow(int (*refuse)()) {
    refuseToStart = refuse;
    return startQt<QApplication>();
}

} // namespace shardscope
