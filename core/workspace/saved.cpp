#include "workspace/saved.h"

#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/recognise.h"
#include "workspace/saved_inputs.h"
#include "workspace/saved_places.h"
#include "workspace/saved_settings.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// Of when everything happened. While it holds, a saved time is the same moment.
std::string digestOfTimes(const Workspace& workspace) {
    const Recording* recording = workspace.recording.get();
    if (recording == nullptr)
        return {};
    std::string facts = std::to_string(recording->end);
    for (const Process& process : recording->processes)
        facts += fmt::format(" {} {}", process.name, process.endedAt);
    for (const Call& call : recording->calls)
        facts += fmt::format(" {}", call.end);
    return checksumOf(facts);
}

/// Of the outcome and the fetched values, to four digits, since the last bits follow the compiler and the processor.
std::string digestOfValues(const Workspace& workspace) {
    if (!workspace.run)
        return {};
    std::string facts(nameOf(workspace.run->outcome));
    for (const auto& [name, values] : workspace.run->fetched) {
        double total = 0;
        for (const Tensor& value : values)
            for (const double element : value.known() ? value.toDoubles() : std::vector<double>())
                total += std::abs(element);
        facts += fmt::format(" {} {:.3e}", name, total);
    }
    return checksumOf(facts);
}

/// The scenario with the options that overrode it.
Scenario scenarioAsRun(const Workspace& workspace) {
    Scenario scenario = *workspace.scenario;
    const OpenOptions& options = workspace.options;
    scenario.corrected = scenario.corrected || options.corrected;
    scenario.fidelity = options.fidelity ? options.fidelity : scenario.fidelity;
    scenario.steps = options.steps ? options.steps : scenario.steps;
    scenario.cluster = options.cluster.empty() ? scenario.cluster : options.cluster;
    return scenario;
}

/// `typed` if that says what ran.
std::string textThatRan(const Workspace& workspace, const std::string& typed, const fs::path& file) {
    const std::string written = writeScenario(scenarioAsRun(workspace), file.parent_path());
    const Result<Scenario> read = parseScenario(typed, file);
    return read && writeScenario(*read, file.parent_path()) == written ? typed : written;
}

YamlDraft& addPlace(YamlDraft& draft, const Workspace& workspace, Moment moment, const Selection& selection) {
    return draft.mapping("at", nameMoment(workspace, moment, selection))
        .mapping("select", nameSelection(workspace, selection));
}

void addMarks(YamlDraft& root, const Workspace& workspace, const Marks& marks) {
    std::vector<YamlDraft> bookmarks, breakpoints;
    for (const Bookmark& bookmark : marks.bookmarks)
        addPlace(bookmarks.emplace_back().text("name", bookmark.name), workspace, bookmark.moment, bookmark.selection);
    for (const BreakpointMark& breakpoint : marks.breakpoints)
        breakpoints.emplace_back().text("text", breakpoint.text).flag("disabled", !breakpoint.enabled);
    root.text("notes", marks.notes)
        .list("bookmarks", std::move(bookmarks))
        .list("breakpoints", std::move(breakpoints))
        .texts("watches", marks.watches);
}

Result<Bookmark> readPlace(const YamlField& field, const Workspace& workspace, bool sameTimes) {
    SS_TRY(field.entries());
    std::string name = SS_TRY(textUnder(field, "name"));
    const auto moment = SS_TRY(findMoment(workspace, *SS_TRY(mappingUnder(field, "at")), sameTimes));
    auto selection = SS_TRY(findSelection(workspace, *SS_TRY(mappingUnder(field, "select"))));
    return Bookmark{std::move(name), moment, std::move(selection)};
}

Result<void> readView(const YamlField& root, const Workspace& workspace, bool sameTimes, SavedView& view) {
    const YamlField& shown = *SS_TRY(mappingUnder(root, "view"));
    const Bookmark place = SS_TRY(readPlace(shown, workspace, sameTimes));
    view.cursor = place.moment;
    view.selection = place.selection;
    view.perspective = SS_TRY(textUnder(shown, "perspective"));
    view.marks.notes = SS_TRY(textUnder(root, "notes"));
    for (const YamlField& item : SS_TRY(itemsUnder(root, "bookmarks")))
        view.marks.bookmarks.push_back(SS_TRY(readPlace(item, workspace, sameTimes)));
    std::ranges::stable_sort(view.marks.bookmarks, {}, &Bookmark::moment);
    for (const YamlField& item : SS_TRY(itemsUnder(root, "breakpoints"))) {
        std::string text = SS_TRY(SS_TRY(item.require("text"))->text());
        const bool disabled = SS_TRY(flagUnder(item, "disabled"));
        view.marks.breakpoints.push_back({std::move(text), !disabled});
    }
    for (const YamlField& item : SS_TRY(itemsUnder(root, "watches")))
        view.marks.watches.push_back(SS_TRY(item.text()));
    return {};
}

Failure newerFormat(const fs::path& file, std::int64_t version) {
    return Failure(Error{fmt::format("a newer Shardscope saved this workspace, in format {}, and this release reads "
                                     "up to format {}; update Shardscope to open it",
                                     version, kWorkspaceFormat),
                         {file.string()},
                         "newer_workspace"});
}

Result<YamlField> readWorkspaceFile(const fs::path& file) {
    const std::string text = decodeText(SS_TRY(readContent(file)));
    // The version is read first, since what follows it need not be YAML in a later format.
    constexpr std::string_view kKey = "shardscope_workspace:";
    for (const std::string_view line : split(std::string_view(text).substr(0, 4096), '\n'))
        if (line.starts_with(kKey))
            if (const auto version = parseInteger(line.substr(kKey.size())); version > kWorkspaceFormat)
                return newerFormat(file, *version);
    YamlField root = SS_TRY(parseYaml(text, file.string()));
    if (const int version = SS_TRY(SS_TRY(root.require("shardscope_workspace"))->count(1)); version > kWorkspaceFormat)
        return newerFormat(file, version);
    if (root.find("complete") == nullptr)
        return fail(Location{file.string()}, "the workspace is cut short: its last line, 'complete: true', is missing");
    return root;
}

/// An error in the text is the workspace's, since the file that the text is named after may say something else.
Result<Scenario> readSavedScenario(const YamlField& text, const fs::path& scenarioFile) {
    Result<Scenario> scenario = parseScenario(SS_TRY(text.text()), scenarioFile);
    if (!scenario)
        return fail(text.where, "in its scenario, at line {}: {}", scenario.error().where.line,
                    scenario.error().message);
    return scenario;
}

Result<WorkspacePtr> runSavedJob(const YamlField& root, const fs::path& folder, const OpenOptions& options,
                                 SavedView& view, Progress& progress) {
    std::vector<fs::path> paths;
    for (const YamlField& item : SS_TRY(itemsUnder(root, "open")))
        paths.push_back(realPathOf(folder / SS_TRY(innerPathOf(item))));
    const YamlField& settings = *SS_TRY(mappingUnder(root, "settings"));
    const YamlField* stated = root.find("scenario");
    if (stated == nullptr) {
        if (paths.empty() || isSavedWorkspace(paths))
            return fail(root.where, "the workspace names no job: it needs 'scenario', or other files under 'open'");
        return withSavedTarget(SS_TRY(openWithSettings(paths, settings, options, progress)), settings);
    }
    const YamlField& text = *SS_TRY(stated->require("text"));
    view.scenarioFile = folder / SS_TRY(innerPathOf(*SS_TRY(stated->require("file"))));
    view.scenarioText = text.scalar;
    view.edited = SS_TRY(flagUnder(*stated, "edited"));
    Workspace workspace = *SS_TRY(openScenario(SS_TRY(readSavedScenario(text, view.scenarioFile)), options, progress));
    workspace.paths = paths;
    if (const YamlField* parent = stated->find("forked_from"))
        workspace.parent =
            SS_TRY(openScenario(SS_TRY(readSavedScenario(*parent, view.scenarioFile)), options, progress));
    if (const auto now = readFile(view.scenarioFile); now && !view.edited && decodeText(*now) != view.scenarioText)
        view.changes.push_back(
            {.severity = Severity::Info,
             .code = "scenario_changed",
             .message = fmt::format("The scenario {} has changed since the workspace was saved; this is the job as it "
                                    "was then.",
                                    view.scenarioFile.string())});
    return withSavedTarget(std::make_shared<const Workspace>(std::move(workspace)), settings);
}

} // namespace

SavedView viewOf(const Workspace& workspace) {
    if (workspace.saved)
        return *workspace.saved;
    SavedView view{.cursor = openingMoment(workspace)};
    if (!workspace.scenario)
        return view;
    view.scenarioFile = workspace.scenario->file;
    if (const auto bytes = readFile(view.scenarioFile); bytes && !view.scenarioFile.empty())
        view.scenarioText = decodeText(*bytes);
    if (view.scenarioFile.empty()) {
        std::error_code error;
        const fs::path input = workspace.paths.empty() ? "." : workspace.paths.front();
        view.scenarioFile = (fs::is_directory(input, error) ? input : input.parent_path()) / "scenario.yaml";
    }
    return view;
}

std::string scenarioTextOf(const Workspace& workspace, const SavedView& view) {
    return workspace.scenario ? textThatRan(workspace, view.scenarioText, view.scenarioFile) : "";
}

Result<SavedInputs> saveWorkspace(const Workspace& workspace, const SavedView& view, const fs::path& file,
                                  Progress& progress, SaveAs kind) {
    std::vector<fs::path> opened;
    for (const fs::path& path : workspace.paths)
        opened.push_back(realPathOf(path));
    // An Engine's checkpoint stands for its own scenario, and for more than that.
    const bool byScenario =
        workspace.scenario && (view.edited || !workspace.checkpoint || !workspace.scenario->file.empty());
    if (!byScenario && opened.empty())
        return fail("what is open came from no file, so it cannot be saved as a workspace");
    const fs::path scenarioFile = realPathOf(view.scenarioFile.empty() ? "scenario.yaml" : view.scenarioFile);
    // Written anew, its absolute paths become relative, and so can move with the workspace.
    const bool asTyped = kind == SaveAs::Draft || view.scenarioText.find(": /") == std::string::npos;
    const std::string text = byScenario ? textThatRan(workspace, asTyped ? view.scenarioText : "", scenarioFile) : "";
    const std::vector<fs::path> named = byScenario ? pathsNamedIn(text, scenarioFile) : opened;
    std::vector<fs::path> all = named;
    all.insert(all.end(), opened.begin(), opened.end());
    if (byScenario)
        all.push_back(scenarioFile);
    const fs::path folder = commonFolderOf(all);
    const std::vector<fs::path> files = kind == SaveAs::Draft ? std::vector<fs::path>() : inputFilesOf(named);
    const auto isTarget = [&](const fs::path& input) {
        std::error_code error;
        return fs::equivalent(input, file, error);
    };
    if (std::ranges::any_of(all, isTarget) || std::ranges::any_of(files, isTarget))
        return fail(Location{file.string()}, "this is one of the job's own files; choose another name, such as job{}",
                    kWorkspaceExtension);

    YamlDraft root, shown;
    shown.text("perspective", view.perspective);
    root.number("shardscope_workspace", kWorkspaceFormat).text("title", workspace.title);
    addMarks(root, workspace, view.marks);
    root.mapping("view", addPlace(shown, workspace, view.cursor, view.selection));
    std::vector<std::string> paths;
    for (const fs::path& path : opened)
        paths.push_back(path.lexically_relative(folder).string());
    root.text("folder", folder.lexically_relative(realPathOf(file).parent_path()).string())
        .text("folder_was", folder.string())
        .text("draft_of", kind == SaveAs::Draft ? view.file.string() : "")
        .texts("open", paths);
    if (byScenario) {
        const Workspace* parent = workspace.parent && workspace.parent->scenario ? workspace.parent.get() : nullptr;
        root.mapping("scenario",
                     YamlDraft()
                         .text("file", scenarioFile.lexically_relative(folder).string())
                         .flag("edited", view.edited || text != view.scenarioText)
                         .text("text", text)
                         .text("forked_from", parent != nullptr ? textThatRan(*parent, "", scenarioFile) : ""));
    }
    root.mapping("settings", settingsOf(workspace))
        .mapping("result",
                 YamlDraft().text("times", digestOfTimes(workspace)).text("values", digestOfValues(workspace)));
    const SavedInputs inputs = SS_TRY(listInputs(root, files, folder, progress));
    SS_TRY(writeFile(file, root.flag("complete", true).write()));
    return inputs;
}

bool isSavedWorkspace(const std::vector<fs::path>& paths) {
    std::error_code error;
    return paths.size() == 1 && fs::is_regular_file(paths.front(), error) && isWorkspaceFile(paths.front());
}

Result<WorkspacePtr> openSavedWorkspace(const fs::path& file, const OpenOptions& options, Progress& progress) {
    const YamlField root = SS_TRY(readWorkspaceFile(file));
    auto draftOf = SS_TRY(textUnder(root, "draft_of"));
    SavedView view{.file = realPathOf(file), .draftOf = std::move(draftOf)};
    const fs::path folder = SS_TRY(findInputs(root, file, view.changes, progress));
    OpenOptions whole = options;
    whole.previewBytes = 0;
    Workspace workspace = *SS_TRY(runSavedJob(root, folder, whole, view, progress));
    if (const std::string title = SS_TRY(textUnder(root, "title")); !title.empty())
        workspace.title = title;

    const YamlField& result = *SS_TRY(mappingUnder(root, "result"));
    const bool sameTimes = SS_TRY(textUnder(result, "times")) == digestOfTimes(workspace);
    const bool sameValues = SS_TRY(textUnder(result, "values")) == digestOfValues(workspace);
    const bool overridden = options.planOnly || options.corrected || options.fidelity || options.steps ||
                            !options.cluster.empty() || !options.clockOffsets.empty();
    if (!overridden && !(sameTimes && sameValues))
        view.changes.push_back(
            {.severity = Severity::Warning,
             .code = "result_changed",
             .message =
                 fmt::format("The {} not what they were when the workspace was saved; the cursor and the bookmarks "
                             "follow their ops.",
                             sameValues ? "times are" : "results are"),
             .evidence = {"An input has changed, or another release of Shardscope saved it."}});
    workspace.findings.insert(workspace.findings.end(), view.changes.begin(), view.changes.end());
    sortBySeverity(workspace.findings);
    SS_TRY(readView(root, workspace, sameTimes, view));
    workspace.saved = std::make_shared<const SavedView>(std::move(view));
    return std::make_shared<const Workspace>(std::move(workspace));
}

Result<Scenario> savedScenario(const fs::path& file) {
    const YamlField root = SS_TRY(readWorkspaceFile(file));
    const YamlField* stated = root.find("scenario");
    if (stated == nullptr)
        return fail(Location{file.string()}, "this workspace holds no job that is simulated");
    Progress unwatched;
    std::vector<Finding> changes;
    const fs::path folder = SS_TRY(findInputs(root, file, changes, unwatched));
    return readSavedScenario(*SS_TRY(stated->require("text")),
                             folder / SS_TRY(innerPathOf(*SS_TRY(stated->require("file")))));
}

std::string describeSave(const fs::path& file, const SavedInputs& inputs) {
    const std::string count = formatCount(static_cast<std::int64_t>(inputs.files), "input file");
    return fmt::format("Saved the workspace to {}. {}", file.string(),
                       inputs.files == 0 ? "It needs no other file."
                       : inputs.inside   ? fmt::format("It holds its {}, and needs no other.", count)
                                         : fmt::format("It names {}, too large to hold, by relative path.", count));
}

} // namespace shardscope
