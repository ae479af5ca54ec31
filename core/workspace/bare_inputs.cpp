#include "workspace/bare_inputs.h"

#include "base/text.h"
#include "io/npz.h"
#include "io/recognise.h"
#include "ops/control.h"
#include "workspace/saved.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using FilesByKind = std::map<FileKind, std::vector<fs::path>>;

/// In a folder, what is not ours is passed over. A file that is named is always expected to be.
Result<FilesByKind> recogniseAll(const std::vector<fs::path>& paths) {
    FilesByKind files;
    for (const fs::path& path : paths) {
        std::error_code error;
        if (!fs::is_directory(path, error)) {
            const FileKind kind = SS_TRY(recognise(path));
            // The program reader has the best words for a file that is nothing we know.
            files[kind == FileKind::Unknown ? FileKind::Program : kind].push_back(path);
            continue;
        }
        std::vector<fs::path> entries;
        for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
             entry.increment(error))
            if (entry->is_regular_file(error) && !entry->path().filename().string().starts_with('.'))
                entries.push_back(entry->path());
        if (error)
            return fail(Location{path.string()}, "the folder cannot be read: {}", error.message());
        std::ranges::sort(entries);
        for (const fs::path& entry : entries)
            files[recognise(entry).value_or(FileKind::Unknown)].push_back(entry);
    }
    return files;
}

std::optional<Rank> rankInName(const fs::path& file) {
    const std::string name = file.filename().string();
    const auto last = name.find_last_of("0123456789");
    if (last == std::string::npos)
        return std::nullopt;
    const auto first = name.find_last_not_of("0123456789", last) + 1;
    const auto number = parseInteger(std::string_view(name).substr(first, last + 1 - first));
    return number && *number <= INT32_MAX ? std::optional(static_cast<Rank>(*number)) : std::nullopt;
}

/// A startup takes nothing from outside: it writes persistable variables, or sets up communicators, from nothing.
bool isStartup(const Program& program) {
    std::vector<bool> written(program.variables().size());
    bool leavesState = false;
    for (const Op& op : program.blocks.front().ops) {
        const auto isWritten = [&](VarId id) { return written[id]; };
        if (controlOf(op) != Control::None || !std::ranges::all_of(op.allInputs(), isWritten))
            return false;
        for (const VarId output : op.allOutputs()) {
            written[output] = true;
            leavesState = leavesState || program.variable(output).persistable;
        }
    }
    return leavesState || program.opCount() == 0;
}

/// Of several files for one rank, such as a binary and its text, the first by name counts.
std::map<Rank, fs::path> byRank(const std::vector<fs::path>& files, std::vector<Assumed>& assumed) {
    const bool numbered = std::ranges::any_of(files, [](const fs::path& file) { return rankInName(file).has_value(); });
    std::map<Rank, fs::path> ranks;
    std::vector<std::string> unused;
    for (const fs::path& file : files) {
        const auto rank = rankInName(file);
        if ((numbered && !rank) || !ranks.try_emplace(rank.value_or(0), file).second)
            unused.push_back(file.filename().string());
    }
    if (!unused.empty())
        assumed.push_back({"program", ranks.begin()->second.filename().string(),
                           fmt::format("{} {} left out, as another file stands for the same rank.",
                                       listInWords(unused, 3), unused.size() == 1 ? "is" : "are")});
    return ranks;
}

/// An archive holds parameters if the program keeps any of its names from step to step, and else feeds.
Result<void> addValues(Scenario& scenario, const fs::path& file, const Program& program) {
    for (const auto& [name, tensor] : SS_TRY(readNpz(file))) {
        if (const VarId id = program.find(name); id != kNoVar) {
            (program.variable(id).persistable ? scenario.parameters : scenario.feeds) = file;
            break;
        }
    }
    return {};
}

Result<Scenario> chooseScenario(const std::vector<fs::path>& files, const fs::path& given) {
    const auto usual = std::ranges::find(files, fs::path("scenario"), &fs::path::stem);
    if (files.size() == 1 || usual != files.end())
        return readScenario(usual != files.end() ? *usual : files.front());
    std::vector<std::string> names;
    for (const fs::path& file : files)
        names.push_back(file.filename().string());
    return fail(Location{given.string()}, "there are several scenarios here ({}); name the one to open",
                listInWords(names));
}

} // namespace

Result<Scenario> scenarioOf(const std::vector<fs::path>& paths, ProgramCache& programs, std::vector<Assumed>& assumed) {
    if (paths.empty())
        return fail("no file is named");
    if (isSavedWorkspace(paths))
        return savedScenario(paths.front());
    const Location where{paths.front().string()};
    FilesByKind files = SS_TRY(recogniseAll(paths));
    if (!files[FileKind::Scenario].empty())
        return chooseScenario(files[FileKind::Scenario], paths.front());
    if (files[FileKind::Program].empty()) {
        std::error_code error;
        return fail(where, "{}",
                    fs::is_directory(paths.front(), error)
                        ? "the folder holds no scenario or program; folders inside it are not searched"
                        : "this file is not a job by itself; name it in a scenario, or open it with its program");
    }

    std::vector<fs::path> mainFiles;
    std::vector<fs::path> startupFiles;
    for (const fs::path& file : files[FileKind::Program])
        (isStartup(*SS_TRY(programs.read({.file = file}))) ? startupFiles : mainFiles).push_back(file);
    if (mainFiles.empty())
        mainFiles.swap(startupFiles);
    const auto mains = byRank(mainFiles, assumed);
    const auto startups = byRank(startupFiles, assumed);
    const auto sourceOf = [&](Rank rank, const fs::path& file) {
        const auto startup = startups.size() == 1 ? startups.begin() : startups.find(rank);
        return ProgramSource{.file = file,
                             .startup = startup == startups.end() ? fs::path() : startup->second,
                             .where = {file.string()}};
    };

    Scenario scenario;
    for (const auto& [rank, file] : mains) {
        if (mains.size() == 1)
            scenario.program = sourceOf(rank, file);
        else if (rank != std::ssize(scenario.ranks))
            return fail(where, "there is a program for rank {} ({}), but none for rank {}", rank,
                        file.filename().string(), scenario.ranks.size());
        else
            scenario.ranks.push_back({rank, rank, sourceOf(rank, file)});
    }
    for (const fs::path& file : files[FileKind::Values])
        SS_TRY(addValues(scenario, file, *SS_TRY(programs.read({.file = mains.begin()->second}))));
    if (files[FileKind::Cluster].size() == 1)
        scenario.cluster = files[FileKind::Cluster].front().string();
    return scenario;
}

} // namespace shardscope
