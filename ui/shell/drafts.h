#pragma once

// Unsaved work is written to a draft, which a window removes when it no longer needs it. A draft that no living window
// holds was left by a crash.

#include "ui/document/background_task.h"
#include "workspace/saved.h"

#include <QLockFile>

namespace shardscope {

class Drafts {
public:
    Drafts();
    ~Drafts();

    static QString folder();
    /// The newest that a crash left, or "".
    static QString abandoned();
    /// The title of the job in a draft.
    static QString titleOf(const QString& draft);

    /// Writes this window's draft in the background.
    void keep(WorkspacePtr workspace, SavedView view);
    void drop();
    /// Makes an abandoned draft this window's own.
    void adopt(const QString& draft);
    bool busy() const { return m_task.busy(); }

private:
    bool hold();

    QString m_file;
    QLockFile m_lock;
    BackgroundTask m_task;
};

} // namespace shardscope
