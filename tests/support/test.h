#pragma once

#include "base/result.h"
#include "tests/support/paths.h"

#include <QTemporaryDir>
#include <QTest>

#include <stdexcept>

namespace shardscope::test {

bool registerTest(const char* file, const QMetaObject& meta, QObject* (*make)());

/// The value, or else the test fails with the error's text.
template <typename T>
T must(Result<T> result) {
    if (!result)
        throw std::runtime_error(result.error().text());
    return detail::unwrap(std::move(result));
}

/// The error's text with its place, or "no error".
template <typename T>
std::string errorOf(const Result<T>& result) {
    return result ? "no error" : result.error().text();
}

/// A folder that is removed with this object.
class Scratch {
public:
    std::filesystem::path path(const std::filesystem::path& relative = {}) const;
    /// Writes a file, and gives its path.
    std::filesystem::path write(const std::filesystem::path& relative, std::string_view bytes) const;

private:
    QTemporaryDir m_folder;
};

struct CommandResult {
    int exitCode = -1;
    std::string out;
    std::string err;
};

/// Runs the `shardscope` executable.
CommandResult runShardscope(const std::vector<std::string>& arguments);

} // namespace shardscope::test

namespace QTest {
template <>
inline char* toString(const std::string& text) {
    return qstrdup(text.c_str());
}
} // namespace QTest

/// Registers a Qt Test class. `shardscope_tests io` runs those under tests/io, and `shardscope_tests NpzTest` one.
#define SHARDSCOPE_TEST(Class)                                                                                         \
    static const bool registered##Class =                                                                              \
        ::shardscope::test::registerTest(__FILE__, Class::staticMetaObject, []() -> QObject* { return new Class; });

#define SKIP_WITHOUT_SHARED()                                                                                          \
    if (!std::filesystem::exists(::shardscope::test::sharedPath("corpus")))                                            \
    QSKIP("the shared corpus is not beside this checkout")

#define VERIFY_CONTAINS(text, part)                                                                                    \
    do {                                                                                                               \
        const std::string& verifiedText = std::string(text);                                                           \
        QVERIFY2(verifiedText.find(part) != std::string::npos, verifiedText.c_str());                                  \
    } while (false)
