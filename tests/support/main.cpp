#include "graph/layout_process.h"
#include "tests/support/test.h"

#include <QApplication>

#include <map>

namespace shardscope::test {
namespace {

struct TestClass {
    std::string file;
    QObject* (*make)();
};

std::map<std::string, TestClass>& testClasses() {
    static std::map<std::string, TestClass> classes;
    return classes;
}

/// Whether the test's file is under tests/`folder`.
bool isUnder(const TestClass& test, const std::string& folder) {
    const auto top = test.file.rfind("tests/");
    return top != std::string::npos && test.file.substr(top).starts_with("tests/" + folder + "/");
}

} // namespace

bool registerTest(const char* file, const QMetaObject& meta, QObject* (*make)()) {
    const std::string name = meta.className();
    if (!testClasses().emplace(name.substr(name.rfind(':') + 1), TestClass{file, make}).second)
        qFatal("two test classes are called %s", name.c_str());
    return true;
}

} // namespace shardscope::test

/// shardscope_tests [FOLDER | CLASS] [Qt Test's own arguments]
int main(int argc, char** argv) {
    if (const auto code = shardscope::serveLayoutIfAsked(argc, argv))
        return *code;
    // Tests never touch the user's own settings, and need no display.
    const QTemporaryDir home;
    qputenv("XDG_CONFIG_HOME", home.path().toUtf8());
    qputenv("XDG_RUNTIME_DIR", home.path().toUtf8());
    if (!qEnvironmentVariableIsSet("QT_QPA_PLATFORM"))
        qputenv("QT_QPA_PLATFORM", "offscreen");
    const QApplication application(argc, argv);

    QStringList arguments = QApplication::arguments();
    const bool chooses = arguments.size() > 1 && !arguments[1].startsWith('-');
    const std::string wanted = chooses ? arguments.takeAt(1).toStdString() : "";
    // After its first run in a process, Qt Test's handler of a crash reports it without end.
    arguments << "-nocrashhandler";
    int passed = 0;
    int failed = 0;
    for (const auto& [name, test] : shardscope::test::testClasses()) {
        if (chooses && name != wanted && !shardscope::test::isUnder(test, wanted))
            continue;
        try {
            const std::unique_ptr<QObject> object(test.make());
            ++(QTest::qExec(object.get(), arguments) == 0 ? passed : failed);
        } catch (const std::exception& error) {
            fmt::print("FAIL!  : {}: {}\n", name, error.what());
            ++failed;
        }
    }
    fmt::print("classes: {} passed, {} failed\n", passed, failed);
    return failed == 0 && passed > 0 ? 0 : 1;
}
