#include "ui/welcome/library.h"

#include "base/text.h"
#include "io/files.h"
#include "io/scenario.h"

#include <QCoreApplication>
#include <QDir>
#include <QHash>
#include <QSettings>

#include <algorithm>

namespace shardscope {
namespace {

constexpr qsizetype kMostRecent = 8;

} // namespace

std::filesystem::path samplesFolder() {
    return QDir::cleanPath(QCoreApplication::applicationDirPath() + "/../share/shardscope/samples").toStdString();
}

std::vector<Sample> findSamples(const std::filesystem::path& folder) {
    QStringList names;
    const std::string order = decodeText(readFile(folder / "order.txt").value_or(""));
    QHash<QString, QString> groups;
    QString heading;
    for (const std::string_view line : split(order, '\n')) {
        const QString name = QString::fromStdString(std::string(trimmed(line)));
        if (name.startsWith('[') && name.endsWith(']')) {
            heading = name.mid(1, name.size() - 2);
        } else if (!name.isEmpty() && !name.startsWith('#') && !groups.contains(name)) {
            names << name;
            groups[name] = heading;
        }
    }
    names += QDir(QString::fromStdString(folder.string())).entryList(QDir::Dirs | QDir::NoDotAndDotDot, QDir::Name);
    names.removeDuplicates();

    std::vector<Sample> samples;
    for (const QString& name : names) {
        const std::filesystem::path file = folder / name.toStdString() / "scenario.yaml";
        const QString group = groups.value(name, "More");
        // A recorded job has no scenario. Its title is the first line of a note, and the whole folder is opened.
        if (const auto note = readFile(file.parent_path() / "about.txt")) {
            const QString text = QString::fromStdString(decodeText(*note));
            samples.push_back(
                {name, text.section('\n', 0, 0), text.section('\n', 1).simplified(), file.parent_path(), group});
            continue;
        }
        if (std::error_code ignored; !std::filesystem::exists(file, ignored))
            continue;
        // One that cannot be read is still offered: opening it says why.
        const Scenario scenario = readScenario(file).value_or(Scenario());
        samples.push_back({name, scenario.title.empty() ? name : QString::fromStdString(scenario.title),
                           QString::fromStdString(scenario.about).simplified(), file, group});
    }
    return samples;
}

QList<QStringList> recentInputs() {
    QList<QStringList> inputs;
    for (const QVariant& entry : QSettings().value("recent").toList())
        if (const QStringList input = entry.toStringList(); !input.empty() && QFileInfo::exists(input.front()))
            inputs << input;
    return inputs;
}

void rememberInput(const std::vector<std::filesystem::path>& paths) {
    QStringList input;
    for (const std::filesystem::path& path : paths)
        input << QDir::cleanPath(QFileInfo(QString::fromStdString(path.string())).absoluteFilePath());
    if (input.empty() || input.front().startsWith(QString::fromStdString(samplesFolder().string())))
        return;
    QVariantList entries{QVariant(input)};
    for (const QStringList& earlier : recentInputs())
        if (earlier != input && entries.size() < kMostRecent)
            entries << QVariant(earlier);
    QSettings().setValue("recent", entries);
}

void forgetInputs() {
    QSettings().remove("recent");
}

QString shortNameOf(const QStringList& input) {
    const QFileInfo first(input.front());
    const QString name = first.isDir() ? first.fileName() + '/' : first.dir().dirName() + '/' + first.fileName();
    return input.size() == 1 ? name : QString("%1 and %2 more").arg(name, QString::number(input.size() - 1));
}

std::vector<std::filesystem::path> pathsOf(const QStringList& input) {
    std::vector<std::filesystem::path> paths;
    for (const QString& path : input)
        paths.emplace_back(path.toStdString());
    return paths;
}

} // namespace shardscope
