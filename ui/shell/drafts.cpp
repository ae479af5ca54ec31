#include "ui/shell/drafts.h"

#include "io/files.h"
#include "io/yaml_writer.h"

#include <QDir>
#include <QStandardPaths>
#include <QUuid>

namespace shardscope {

Drafts::Drafts()
    : m_file(folder() + '/' + QUuid::createUuid().toString(QUuid::Id128) + ".shardscope"), m_lock(m_file + ".lock") {}

Drafts::~Drafts() {
    drop();
}

QString Drafts::folder() {
    return QStandardPaths::writableLocation(QStandardPaths::GenericConfigLocation) + "/Shardscope/drafts";
}

QString Drafts::abandoned() {
    for (const QFileInfo& draft : QDir(folder()).entryInfoList({"*.shardscope"}, QDir::Files, QDir::Time)) {
        QLockFile lock(draft.filePath() + ".lock");
        lock.setStaleLockTime(0); // only its owner's death makes it stale, and never its age
        if (lock.tryLock())
            return draft.filePath();
    }
    return {};
}

QString Drafts::titleOf(const QString& draft) {
    const Result<YamlField> root = parseYaml(readFile(draft.toStdString()).value_or(""), "");
    return QString::fromStdString(root ? textUnder(*root, "title").value_or("") : "");
}

bool Drafts::hold() {
    return m_lock.isLocked() || (QDir().mkpath(folder()) && m_lock.tryLock());
}

void Drafts::keep(WorkspacePtr workspace, SavedView view) {
    if (hold())
        m_task.start([workspace = std::move(workspace), view = std::move(view), file = m_file.toStdString()](
                         Progress& progress) { return saveWorkspace(*workspace, view, file, progress, SaveAs::Draft); },
                     [](const Result<SavedInputs>& saved) {
                         if (!saved)
                             qWarning("%s", saved.error().text().c_str());
                     });
}

void Drafts::drop() {
    m_task.stopAndWait();
    if (m_lock.isLocked())
        QFile::remove(m_file);
}

void Drafts::adopt(const QString& draft) {
    drop();
    if (hold())
        QFile::rename(draft, m_file);
}

} // namespace shardscope
