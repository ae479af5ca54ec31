#include "tests/support/test.h"

#include <QProcess>

#include <fstream>

namespace shardscope::test {

std::filesystem::path Scratch::path(const std::filesystem::path& relative) const {
    const std::filesystem::path folder = m_folder.path().toStdString();
    return relative.empty() ? folder : folder / relative;
}

std::filesystem::path Scratch::write(const std::filesystem::path& relative, std::string_view bytes) const {
    std::filesystem::path file = path(relative);
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
}

CommandResult runShardscope(const std::vector<std::string>& arguments) {
    QStringList words;
    for (const std::string& argument : arguments)
        words << QString::fromStdString(argument);
    QProcess process;
    process.start(QString::fromStdString(executablePath().string()), words);
    const bool exited = process.waitForFinished(240'000) && process.exitStatus() == QProcess::NormalExit;
    return {exited ? process.exitCode() : -1, process.readAllStandardOutput().toStdString(),
            process.readAllStandardError().toStdString()};
}

} // namespace shardscope::test
