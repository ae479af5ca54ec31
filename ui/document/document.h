#pragma once

#include "ui/document/background_task.h"
#include "ui/scene/scene.h"
#include "workspace/marks.h"

#include <QObject>

#include <functional>

class QUndoStack;

namespace shardscope {

/// The one owner of what is open, the cursor and the selection. Views talk to it, and never to each other.
class Document : public QObject {
    Q_OBJECT

public:
    using Opener = std::function<Result<WorkspacePtr>(Progress&)>;

    explicit Document(QObject* parent = nullptr);
    ~Document() override;

    const ViewState& state() const { return m_state; }
    /// Null while nothing is open.
    const Workspace* workspace() const { return m_state.workspace.get(); }
    /// Null while nothing is open, and for a workspace in which nothing ran.
    const Recording* recording() const;
    Moment cursor() const { return m_state.cursor; }
    const Selection& selection() const { return m_state.selection; }
    /// The selected process, or else the first: the one whose program the graph shows.
    ProcessId focusedProcess() const;
    const Theme& theme() const { return *m_theme; }

    /// Opens in the background. The newest request wins, and what is open stays until it succeeds.
    void open(const std::vector<std::filesystem::path>& paths);
    /// The same with options that override the scenario.
    void open(const std::vector<std::filesystem::path>& paths, const OpenOptions& options);
    /// Reads the open files again, and keeps the cursor.
    void reload();
    /// Reads the open traces again with other options, as one step of the undo stack.
    void reopen(const OpenOptions& options, const QString& text);
    /// Makes another run of what is open in the background, as one step of the undo stack. The scenario's text
    /// becomes that of the new workspace.
    void derive(Opener opener, const QString& text);
    /// Runs an edited scenario in the background, as one step of the undo stack. `text` is as in "Undo <text>".
    void edit(const Scenario& scenario, const QString& text);
    /// The same from YAML, which is kept as typed. Text that does not parse is an error at once, and changes nothing.
    Result<void> editText(const std::string& yaml);
    /// The scenario as YAML: the user's own text where that still says what is open. Empty if there is no scenario.
    const std::string& scenarioText() const { return m_source.text; }
    /// What errors in that text call it.
    const std::filesystem::path& scenarioFile() const { return m_source.file; }
    /// Shows a workspace that is already made.
    void setWorkspace(WorkspacePtr workspace);
    void cancel();
    bool busy() const;
    /// How far the background work is. Null unless busy.
    const Progress* progress() const;
    /// What `reload` reads.
    const std::vector<std::filesystem::path>& paths() const { return m_paths; }
    /// Writes the scenario as edited. From then on, that file is what is open.
    Result<void> saveScenario(const std::filesystem::path& file);
    QUndoStack* undoStack() const { return m_undoStack; }

    void setCursor(Moment moment);
    /// Steps in the focused process, so that the graph and the inspector follow one story; or in all, if that is set.
    void step(StepUnit unit, Direction direction);
    /// Where one step from `from` would land.
    Moment stopAfter(Moment from, StepUnit unit, Direction direction) const;
    bool stepsInAllRanks() const { return m_stepsInAllRanks; }
    void setStepsInAllRanks(bool all);
    void select(const Selection& selection);
    /// Selects and moves the cursor as one jump, which Back retraces.
    void jumpTo(const Located& target);
    /// A jump with its reason, such as the breakpoint that was hit. The reason lasts until the cursor moves on.
    void stopAt(const Located& target, const QString& reason);
    const QString& stopReason() const { return m_stopReason; }
    bool canRetrace(Direction direction) const;
    /// Back and Forward.
    void retrace(Direction direction);
    void setTheme(const Theme& theme);

    /// Breakpoints, watches, bookmarks and notes. Opening something else clears them; an edit or a reload does not.
    const Marks& marks() const { return m_marks; }
    void setMarks(Marks marks);

signals:
    void workspaceChanged();
    /// Follows `workspaceChanged` when something new was opened, as opposed to an edit or a reload.
    void opened();
    void historyChanged();
    void cursorChanged();
    void selectionChanged();
    void themeChanged();
    void busyChanged();
    void marksChanged();
    void stopReasonChanged();
    /// A view asks the window to bring a panel on screen, by its name in panels.def.
    void panelWanted(const QString& id);
    /// Opening or editing failed, and what was open is still open.
    void failed(const shardscope::Error& error);

private:
    class Edit;
    struct Source {
        /// Paths in the text are relative to it. It need not exist.
        std::filesystem::path file;
        std::string text;
    };

    void start(Opener opener, std::function<void(WorkspacePtr)> done);
    static Source sourceOf(const Workspace& workspace, const std::vector<std::filesystem::path>& paths);
    void run(const Scenario& scenario, Source source, const QString& text);
    void show(WorkspacePtr workspace, std::vector<std::filesystem::path> paths);
    /// Shows another run of the same job, with as much of the cursor and the selection as still means something.
    void replace(WorkspacePtr workspace);
    void moveTo(const Located& target);
    void setStopReason(const QString& reason);

    ViewState m_state;
    Marks m_marks;
    QString m_stopReason;
    const Theme* m_theme = &Theme::light();
    QUndoStack* m_undoStack = nullptr;
    std::vector<std::filesystem::path> m_paths;
    Source m_source;
    std::vector<Located> m_back;
    std::vector<Located> m_forward;
    bool m_stepsInAllRanks = false;
    /// A new request must not queue behind cancelled ones that have yet to notice.
    BackgroundTask m_task{nullptr, BackgroundTask::Overlap::Allowed};
};

} // namespace shardscope
