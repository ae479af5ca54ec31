#pragma once

// A workspace as one file. It holds what to run and where to look, and no result: opening it runs the job again.
// docs/workspaces.md has the format.

#include "workspace/marks.h"
#include "workspace/workspace.h"

namespace shardscope {

inline constexpr int kWorkspaceFormat = 1;
inline constexpr std::string_view kWorkspaceExtension = ".shardscope";

/// What a saved workspace has besides the job.
struct SavedView {
    /// By its id. Empty for the one that suits best.
    std::string perspective;
    Moment cursor = 0;
    Selection selection;
    Marks marks;

    /// The scenario as the user typed it, and the file that its paths are relative to, which need not exist. Text that
    /// does not say what ran is written anew.
    std::string scenarioText;
    std::filesystem::path scenarioFile;
    /// The text is not that of the file.
    bool edited = false;

    /// The workspace file that it came from, if any; and in a draft, the one that it is a draft of.
    std::filesystem::path file;
    std::filesystem::path draftOf;
    /// What is not as it was when it was saved. They are among the workspace's findings too.
    std::vector<Finding> changes;
};

/// As it was saved; or else as it first opens.
SavedView viewOf(const Workspace& workspace);
/// The scenario that ran, as typed where that says the same. Empty if there is none.
std::string scenarioTextOf(const Workspace& workspace, const SavedView& view);

/// A draft is for this machine after a crash: it neither checks nor holds the inputs.
enum class SaveAs : std::uint8_t { Workspace, Draft };

struct SavedInputs {
    std::size_t files = 0;
    /// The workspace holds a copy of each.
    bool inside = false;
};

/// Replaces `file` atomically, unless it is one of the inputs.
Result<SavedInputs> saveWorkspace(const Workspace& workspace, const SavedView& view, const std::filesystem::path& file,
                                  Progress& progress, SaveAs kind = SaveAs::Workspace);

/// Whether the paths are one file, and that is a saved workspace.
bool isSavedWorkspace(const std::vector<std::filesystem::path>& paths);
/// `options` override the saved ones. The result has `saved` set.
Result<WorkspacePtr> openSavedWorkspace(const std::filesystem::path& file, const OpenOptions& options,
                                        Progress& progress);
/// Its scenario alone, with nothing run.
Result<Scenario> savedScenario(const std::filesystem::path& file);

/// "Saved to a.shardscope, with its 3 input files inside."
std::string describeSave(const std::filesystem::path& file, const SavedInputs& inputs);

} // namespace shardscope
