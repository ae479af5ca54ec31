#include "ui/document/document.h"

#include "io/files.h"
#include "workspace/saved.h"
#include "workspace/trace_report.h"

#include <QUndoStack>

#include <algorithm>

namespace shardscope {
namespace {

/// Each step keeps its whole run, so that undoing is instant.
constexpr int kUndoLimit = 16;
constexpr std::size_t kHistoryLimit = 200;

template <typename Function>
Result<WorkspacePtr> guarded(const Function& function) {
    try {
        return function();
    } catch (const std::bad_alloc&) {
        return Failure(Error{"this machine has too little memory for that", {}, "out_of_host_memory"});
    } catch (const std::exception& error) {
        return fail("Shardscope failed on this input: {}", error.what());
    }
}

std::filesystem::path folderOf(const std::filesystem::path& file) {
    std::error_code ignored;
    return absolute(file.empty() ? "scenario.yaml" : file, ignored).lexically_normal().parent_path();
}

/// The comment lines at the top of a scenario, which outlive its being written anew.
std::string headingOf(const std::string& yaml) {
    std::size_t end = 0;
    while (end < yaml.size() && yaml[end] == '#' && yaml.find('\n', end) != std::string::npos)
        end = yaml.find('\n', end) + 1;
    return yaml.substr(0, end);
}

/// What still means something in another run of the job: names do, and indices into a recording do not.
Selection lastingPartOf(const Selection& selection, const Recording* recording) {
    Selection lasting{
        .variable = selection.variable, .element = selection.element, .table = selection.table, .key = selection.key};
    if (recording != nullptr && selection.process && *selection.process < std::ssize(recording->processes))
        lasting.process = selection.process;
    return lasting;
}

} // namespace

class Document::Edit : public QUndoCommand {
public:
    Edit(Document& document, WorkspacePtr after, Source source, const QString& text)
        : QUndoCommand(text), m_document(document), m_other(std::move(after)), m_otherSource(std::move(source)) {}

    void undo() override { redo(); }
    void redo() override {
        m_document.cancel();
        std::swap(m_otherSource, m_document.m_source);
        m_document.replace(std::exchange(m_other, m_document.m_state.workspace));
    }

private:
    Document& m_document;
    WorkspacePtr m_other;
    Source m_otherSource;
};

Document::Document(QObject* parent) : QObject(parent), m_undoStack(new QUndoStack(this)) {
    m_undoStack->setUndoLimit(kUndoLimit);
}

Document::~Document() {
    m_undoStack->disconnect();
}

const Recording* Document::recording() const {
    return workspace() != nullptr ? workspace()->recording.get() : nullptr;
}

ProcessId Document::focusedProcess() const {
    if (m_state.selection.process || recording() == nullptr)
        return m_state.selection.process.value_or(0);
    const std::vector<Process>& processes = recording()->processes;
    const auto first = std::ranges::find_if(processes, [](const Process& one) { return !one.lanes.empty(); });
    return first == processes.end() ? 0 : static_cast<ProcessId>(first - processes.begin());
}

void Document::start(Opener opener, std::function<void(WorkspacePtr)> done) {
    m_task.start([opener = std::move(opener)](Progress& progress) { return guarded([&] { return opener(progress); }); },
                 [this, done = std::move(done)](const Result<WorkspacePtr>& result) {
                     if (result)
                         done(*result);
                     else if (!result.error().cancelled())
                         Q_EMIT failed(result.error());
                     Q_EMIT busyChanged();
                 });
    Q_EMIT busyChanged();
}

void Document::open(const std::vector<std::filesystem::path>& paths) {
    // The start of a long trace is shown while the whole of it is read.
    constexpr Bytes kPreviewBytes = 32 << 20;
    const Opener whole = [paths](Progress& progress) { return openWorkspace(paths, {}, progress); };
    start([paths](Progress& progress) { return openWorkspace(paths, {.previewBytes = kPreviewBytes}, progress); },
          [this, paths, whole](const WorkspacePtr& first) {
              show(first, paths);
              if (first->trace && first->trace->facts.preview)
                  start(whole, [this, paths](WorkspacePtr workspace) { show(std::move(workspace), paths); });
          });
}

void Document::open(const std::vector<std::filesystem::path>& paths, const OpenOptions& options) {
    start([paths, options](Progress& progress) { return openWorkspace(paths, options, progress); },
          [this, paths](WorkspacePtr workspace) { show(std::move(workspace), paths); });
}

void Document::reopen(const OpenOptions& options, const QString& text) {
    // A saved workspace would bring back its own options.
    const auto paths = workspace() != nullptr && isSavedWorkspace(m_paths) ? workspace()->paths : m_paths;
    start([paths, options](Progress& progress) { return openWorkspace(paths, options, progress); },
          [this, text](WorkspacePtr workspace) {
              m_undoStack->push(new Edit(*this, std::move(workspace), m_source, text));
          });
}

void Document::derive(Opener opener, const QString& text) {
    start(std::move(opener), [this, text](WorkspacePtr workspace) {
        Source source = m_source;
        if (workspace->scenario)
            source.text = headingOf(source.text) + writeScenario(*workspace->scenario, folderOf(source.file));
        m_undoStack->push(new Edit(*this, std::move(workspace), std::move(source), text));
    });
}

void Document::reload() {
    if (m_paths.empty())
        return;
    start([paths = m_paths](Progress& progress) { return openWorkspace(paths, {}, progress); },
          [this](WorkspacePtr workspace) {
              Source source = sourceOf(*workspace, m_paths);
              if (m_undoStack->isClean()) {
                  m_undoStack->clear();
                  m_source = std::move(source);
                  replace(std::move(workspace));
                  return;
              }
              // Unsaved edits stay within reach of Undo.
              m_undoStack->push(new Edit(*this, std::move(workspace), std::move(source), "Reload"));
              m_undoStack->setClean();
          });
}

Document::Source Document::sourceOf(const Workspace& workspace, const std::vector<std::filesystem::path>& paths) {
    if (!workspace.scenario)
        return {};
    if (workspace.saved && !workspace.saved->scenarioText.empty())
        return {workspace.saved->scenarioFile, workspace.saved->scenarioText};
    std::error_code ignored;
    const Scenario& scenario = *workspace.scenario;
    if (const auto bytes = readFile(scenario.file); bytes && !scenario.file.empty())
        return {scenario.file, decodeText(*bytes)};
    const std::filesystem::path input = paths.empty() ? "." : paths.front();
    const auto file = (is_directory(input, ignored) ? input : input.parent_path()) / "scenario.yaml";
    return {file, writeScenario(scenario, folderOf(file))};
}

void Document::edit(const Scenario& scenario, const QString& text) {
    run(scenario, {m_source.file, headingOf(m_source.text) + writeScenario(scenario, folderOf(m_source.file))}, text);
}

Result<void> Document::editText(const std::string& yaml) {
    run(SS_TRY(parseScenario(yaml, m_source.file)), {m_source.file, yaml}, "Edit Scenario");
    return {};
}

void Document::run(const Scenario& scenario, Source source, const QString& text) {
    start([scenario](Progress& progress) { return openScenario(scenario, {}, progress); },
          [this, source = std::move(source), text](WorkspacePtr workspace) {
              if (m_state.workspace)
                  m_undoStack->push(new Edit(*this, std::move(workspace), source, text));
              else
                  show(std::move(workspace), {});
          });
}

void Document::setWorkspace(WorkspacePtr workspace) {
    cancel();
    auto paths = workspace ? workspace->paths : std::vector<std::filesystem::path>();
    show(std::move(workspace), std::move(paths));
}

void Document::show(WorkspacePtr workspace, std::vector<std::filesystem::path> paths) {
    // Views may point into the old workspace until they have heard of the new one.
    const WorkspacePtr old = m_state.workspace;
    const Moment cursor = workspace && workspace->recording ? openingMoment(*workspace) : 0;
    m_state = {.workspace = std::move(workspace), .cursor = cursor, .previousCursor = cursor};
    m_paths = std::move(paths);
    m_source = m_state.workspace ? sourceOf(*m_state.workspace, m_paths) : Source();
    m_back.clear();
    m_forward.clear();
    m_undoStack->clear();
    m_marks = {};
    if (const SavedView* saved = m_state.workspace ? m_state.workspace->saved.get() : nullptr) {
        m_state.previousCursor = m_state.cursor = saved->cursor;
        m_state.selection = saved->selection;
        m_marks = saved->marks;
    }
    setStopReason({});
    Q_EMIT workspaceChanged();
    Q_EMIT historyChanged();
    Q_EMIT marksChanged();
    Q_EMIT opened();
}

void Document::replace(WorkspacePtr workspace) {
    const ViewState old = m_state;
    const bool wasAtEnd = recording() != nullptr && old.cursor == recording()->end;
    m_state = {.workspace = std::move(workspace)};
    m_state.selection = lastingPartOf(old.selection, recording());
    if (const Recording* now = recording())
        m_state.previousCursor = m_state.cursor = wasAtEnd ? now->end : std::min(old.cursor, now->end);
    for (Bookmark& bookmark : m_marks.bookmarks)
        bookmark.selection = lastingPartOf(bookmark.selection, recording());
    setStopReason({});
    m_back.clear();
    m_forward.clear();
    Q_EMIT workspaceChanged();
    Q_EMIT historyChanged();
}

void Document::cancel() {
    if (!busy())
        return;
    m_task.stop();
    Q_EMIT busyChanged();
}

bool Document::busy() const {
    return m_task.busy();
}

const Progress* Document::progress() const {
    return m_task.progress();
}

Result<void> Document::saveScenario(const std::filesystem::path& file) {
    if (workspace() == nullptr || !workspace()->scenario)
        return fail("what is open has no scenario to save");
    // In another folder, the text's relative paths would lead elsewhere.
    Source saved{file, m_source.text};
    if (folderOf(file) != folderOf(m_source.file))
        saved.text = headingOf(m_source.text) + writeScenario(*workspace()->scenario, folderOf(file));
    SS_TRY(writeFile(file, saved.text));
    const bool rewritten = saved.text != m_source.text;
    m_source = std::move(saved);
    m_paths = {file};
    m_undoStack->setClean();
    if (rewritten)
        Q_EMIT workspaceChanged();
    return {};
}

void Document::setCursor(Moment moment) {
    moveTo({m_state.selection, moment});
}

void Document::step(StepUnit unit, Direction direction) {
    setCursor(stopAfter(m_state.cursor, unit, direction));
}

Moment Document::stopAfter(Moment from, StepUnit unit, Direction direction) const {
    if (recording() == nullptr || recording()->processes.empty())
        return 0;
    const ProcessId focused = focusedProcess();
    return nextStop(*recording(), {&focused, m_stepsInAllRanks ? 0U : 1U}, from, unit, direction);
}

void Document::setStepsInAllRanks(bool all) {
    // It changes which process speaks for the cursor.
    if (std::exchange(m_stepsInAllRanks, all) != all)
        Q_EMIT cursorChanged();
}

void Document::select(const Selection& selection) {
    moveTo({selection, std::nullopt});
}

void Document::moveTo(const Located& target) {
    const Moment end = recording() != nullptr ? recording()->end : 0;
    const Moment moment = std::clamp<Moment>(target.moment.value_or(m_state.cursor), 0, end);
    const bool moved = moment != m_state.cursor;
    const bool picked = target.selection != m_state.selection;
    if (moved) {
        m_state.previousCursor = std::exchange(m_state.cursor, moment);
        setStopReason({});
    }
    if (picked) {
        m_state.selection = target.selection;
        Q_EMIT selectionChanged();
    }
    if (moved)
        Q_EMIT cursorChanged();
}

void Document::jumpTo(const Located& target) {
    if (target.selection == m_state.selection && target.moment.value_or(m_state.cursor) == m_state.cursor)
        return;
    if (m_back.size() == kHistoryLimit)
        m_back.erase(m_back.begin());
    m_back.push_back({m_state.selection, m_state.cursor});
    m_forward.clear();
    moveTo(target);
    Q_EMIT historyChanged();
}

void Document::stopAt(const Located& target, const QString& reason) {
    jumpTo(target);
    setStopReason(reason);
}

void Document::setStopReason(const QString& reason) {
    if (std::exchange(m_stopReason, reason) != reason)
        Q_EMIT stopReasonChanged();
}

bool Document::canRetrace(Direction direction) const {
    return !(direction == Direction::Backwards ? m_back : m_forward).empty();
}

void Document::retrace(Direction direction) {
    if (!canRetrace(direction))
        return;
    auto& from = direction == Direction::Backwards ? m_back : m_forward;
    auto& to = direction == Direction::Backwards ? m_forward : m_back;
    const Located target = std::move(from.back());
    from.pop_back();
    to.push_back({m_state.selection, m_state.cursor});
    moveTo(target);
    Q_EMIT historyChanged();
}

void Document::setMarks(Marks marks) {
    if (marks == m_marks)
        return;
    m_marks = std::move(marks);
    Q_EMIT marksChanged();
}

void Document::setTheme(const Theme& theme) {
    if (std::exchange(m_theme, &theme) != &theme)
        Q_EMIT themeChanged();
}

} // namespace shardscope
