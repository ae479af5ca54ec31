#pragma once

// What there is to open: the samples, and what was opened before.

#include <QStringList>

#include <filesystem>
#include <vector>

namespace shardscope {

struct Sample {
    /// The folder's name.
    QString id;
    QString title;
    QString about;
    std::filesystem::path scenario;
    /// The heading that it stands under; empty for those before the first.
    QString group;
};

/// ../share/shardscope/samples, from the executable.
std::filesystem::path samplesFolder();
/// Each folder with a scenario.yaml, as order.txt lists them and then by name. A group's samples stand together.
std::vector<Sample> findSamples(const std::filesystem::path& folder);

/// Each entry is the paths that were opened together; the newest comes first.
QList<QStringList> recentInputs();
void rememberInput(const std::vector<std::filesystem::path>& paths);
void forgetInputs();
/// "gpt/scenario.yaml": many files share a name, so the folder is part of it.
QString shortNameOf(const QStringList& input);
std::vector<std::filesystem::path> pathsOf(const QStringList& input);

} // namespace shardscope
