#include "app/view_options.h"
#include "app/what_if_options.h"
#include "base/text.h"
#include "debug/breakpoint.h"
#include "ui/shell/perspectives.h"
#include "workspace/forks.h"
#include "workspace/saved.h"

#include <algorithm>

namespace shardscope {
namespace {

std::vector<std::string> perspectiveNames() {
    std::vector<std::string> names;
    for (const Perspective& perspective : perspectives())
        names.push_back(perspective.id.toStdString());
    return names;
}

/// "NAME" at the cursor, or "NAME @ TIME". The blanks tell it from a variable such as w@GRAD.
Result<Bookmark> bookmarkFrom(std::string_view text, const ViewState& state) {
    Bookmark bookmark{std::string(trimmed(text)), state.cursor, state.selection};
    if (const std::size_t at = text.rfind(" @ "); at != std::string_view::npos) {
        if (!state.workspace->recording)
            return fail("nothing ran, so there is no time to choose");
        bookmark.name = trimmed(text.substr(0, at));
        bookmark.moment = SS_TRY(parseTime(text.substr(at + 3), *state.workspace->recording));
        bookmark.selection = {.process = state.selection.process, .variable = state.selection.variable};
    }
    if (bookmark.name.empty())
        return fail("a bookmark needs a name");
    return bookmark;
}

class SaveCommand : public Command {
public:
    std::string name() const override { return "save"; }
    std::string summary() const override {
        return "Save a workspace that opens at a chosen moment, with bookmarks and notes";
    }

    std::vector<Option> options() override {
        return joinedOptions(
            {{{"input", "Anything that the window opens, a saved workspace too", &m_inputs, true},
              {"--out", "The workspace file; without it, a saved workspace is updated", &m_out},
              {"--perspective", "The perspective to open in", &m_perspective, false, perspectiveNames()},
              {"--bookmark", "'NAME' at the cursor, or 'NAME @ 1.84ms', or 'NAME @ step 2'. May repeat", &m_bookmarks},
              {"--note", "A line to add to the notes. May repeat", &m_notes},
              {"--break", "A breakpoint, as for debug. May repeat", &m_breaks},
              {"--watch", "A watch, as for debug. May repeat", &m_watches},
              {"--offset", "A trace's clock offsets in microseconds, as in 3=-120.5,4=80", &m_offsets}},
             m_cursor.options(),
             m_job.options(),
             m_interventions.options()});
    }

    Result<Report> run(Progress& progress) override {
        SS_TRY(m_cursor.check());
        if (m_out.empty() && !isSavedWorkspace({m_inputs.begin(), m_inputs.end()}))
            return fail("--out is needed, as in --out job{}", kWorkspaceExtension);
        const std::string file = m_out.empty() ? m_inputs.front() : m_out;
        SavedView view;
        const WorkspacePtr workspace = SS_TRY(open(view, progress));
        const ViewState state = SS_TRY(m_cursor.stateOf(workspace));
        view.cursor = state.cursor;
        view.selection = state.selection;
        for (const Perspective& perspective : perspectives()) {
            if (perspective.id != qt(m_perspective))
                continue;
            if (perspective.fit(*workspace) == Fit::None)
                return fail("the perspective '{}' is not offered for this input", m_perspective);
            view.perspective = m_perspective;
        }
        SS_TRY(addMarks(view.marks, state));
        const SavedInputs inputs = SS_TRY(saveWorkspace(*workspace, view, file, progress));
        return Report{
            {{"file", file}, {"format", kWorkspaceFormat}, {"inputs", inputs.files}, {"inputs_inside", inputs.inside}},
            describeSave(file, inputs) + '\n',
            workspace->findings};
    }

private:
    Result<WorkspacePtr> open(SavedView& view, Progress& progress) const {
        OpenOptions options = SS_TRY(m_interventions.budgeted(SS_TRY(m_job.read())));
        options.clockOffsets = SS_TRY(parseClockOffsets(m_offsets));
        const WorkspacePtr plain = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, options, progress));
        view = viewOf(*plain);
        const Interventions own = interventionsOf(*plain);
        const Interventions wanted = SS_TRY(m_interventions.addedTo(own));
        if (wanted.faults.size() == own.faults.size() && wanted.ordering == own.ordering)
            return plain;
        view.edited = true;
        Workspace fork = *SS_TRY(forkWorkspace(plain, wanted, progress));
        // Rows and indices of the run before mean nothing in the fork.
        const auto carry = [&](Moment& moment, Selection& selection) {
            moment = std::min(moment, fork.recording ? fork.recording->end : 0);
            selection = {.process = selection.process, .variable = selection.variable};
        };
        carry(view.cursor, view.selection);
        for (Bookmark& bookmark : view.marks.bookmarks)
            carry(bookmark.moment, bookmark.selection);
        if (plain->saved)
            fork.saved = std::make_shared<const SavedView>(view);
        return std::make_shared<const Workspace>(std::move(fork));
    }

    Result<void> addMarks(Marks& marks, const ViewState& state) const {
        const auto refuse = [](std::string_view flag, const std::string& text, const Error& error) {
            return fail("{} '{}': {}", flag, text, error.message);
        };
        if (!state.workspace->recording && !(m_breaks.empty() && m_watches.empty()))
            return fail("nothing ran, so there is nothing to break at or to watch");
        for (const std::string& text : m_bookmarks) {
            const Result<Bookmark> bookmark = bookmarkFrom(text, state);
            if (!bookmark)
                return refuse("--bookmark", text, bookmark.error());
            marks.bookmarks.push_back(*bookmark);
        }
        for (const std::string& text : m_breaks) {
            if (const Result<Breakpoint> read = parseBreakpoint(text, *state.workspace); !read)
                return refuse("--break", text, read.error());
            marks.breakpoints.push_back({text});
        }
        for (const std::string& text : m_watches) {
            if (const Result<Watch> read = parseWatch(text, *state.workspace); !read)
                return refuse("--watch", text, read.error());
            marks.watches.push_back(text);
        }
        for (const std::string& note : m_notes)
            marks.notes += (marks.notes.empty() || marks.notes.ends_with('\n') ? "" : "\n") + note + '\n';
        return {};
    }

    std::vector<std::string> m_inputs, m_bookmarks, m_notes, m_breaks, m_watches;
    std::string m_out, m_perspective, m_offsets;
    CursorFlags m_cursor;
    JobFlags m_job;
    InterventionFlags m_interventions;
};

} // namespace

std::unique_ptr<Command> makeSaveCommand() {
    return std::make_unique<SaveCommand>();
}

} // namespace shardscope
