#include "workspace/saved_inputs.h"

#include "base/text.h"
#include "io/files.h"
#include "io/settings_file.h"

#include <yaml-cpp/binary.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMostBytesInside = 2 << 20;

struct ListedInput {
    fs::path path;
    std::string hash;
    std::int64_t bytes = 0;
    const YamlField* copy = nullptr;
};

/// Of the whole of a file up to 16 MiB, and of 256 evenly spread pieces of a longer one. Empty if it cannot be read.
std::string hashOfInput(const fs::path& file) {
    constexpr std::uintmax_t kPiece = 64 << 10, kPieces = 256;
    std::error_code error;
    const std::uintmax_t size = fs::file_size(file, error);
    if (error)
        return {};
    std::ifstream in(file, std::ios::binary);
    std::string bytes(std::min(size, kPiece * kPieces), '\0');
    if (bytes.size() == size)
        in.read(bytes.data(), std::ssize(bytes));
    for (std::uintmax_t piece = 0; bytes.size() < size && piece < kPieces; ++piece)
        in.seekg(static_cast<std::streamoff>((size - kPiece) * piece / (kPieces - 1)))
            .read(&bytes[piece * kPiece], kPiece);
    return in ? checksumOf(bytes) : "";
}

std::vector<fs::path> filesWithPrefix(const fs::path& prefix) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::directory_iterator at(prefix.parent_path(), error); !error && at != fs::directory_iterator();
         at.increment(error))
        if (at->is_regular_file(error) && at->path().filename().string().starts_with(prefix.filename().string()))
            files.push_back(at->path());
    return files;
}

void addNamedPaths(const YamlField& field, const fs::path& folder, bool mayBePrefix, std::vector<fs::path>& paths) {
    // Prose, the names of variables, and what the job writes.
    static const std::set<std::string> others = {"title", "about",           "sketch", "fetch",
                                                 "shard", "save_checkpoint", "save"};
    if (others.contains(field.key))
        return;
    mayBePrefix = mayBePrefix || field.key == "load_checkpoint";
    for (const YamlField& child : field.children)
        addNamedPaths(child, folder, mayBePrefix, paths);
    std::error_code error;
    const fs::path path = folder / field.scalar;
    if (!field.scalar.empty() && !parseReal(field.scalar) &&
        (fs::exists(path, error) || (mayBePrefix && !filesWithPrefix(path).empty())))
        paths.push_back(realPathOf(path));
}

struct InputCheck {
    fs::path folder;
    std::vector<std::string> missing, changed;
};

Result<InputCheck> checkInputs(const std::vector<ListedInput>& inputs, const fs::path& folder, Progress& progress) {
    InputCheck check{folder};
    for (const ListedInput& input : inputs) {
        if (progress.stopRequested())
            return cancelled();
        std::error_code error;
        const std::uintmax_t size = fs::file_size(folder / input.path, error);
        if (error)
            check.missing.push_back(input.path.string());
        else if (std::cmp_not_equal(size, input.bytes) || hashOfInput(folder / input.path) != input.hash)
            check.changed.push_back(input.path.string());
    }
    return check;
}

Result<fs::path> unpackInputs(const std::vector<ListedInput>& inputs, const fs::path& file) {
    const char* cache = std::getenv("XDG_CACHE_HOME");
    const char* home = std::getenv("HOME");
    if ((cache == nullptr || *cache == '\0') && home == nullptr)
        return fail(Location{file.string()}, "there is no folder to unpack its inputs into; set XDG_CACHE_HOME");
    std::string all;
    for (const ListedInput& input : inputs)
        all += input.path.string() + input.hash;
    const fs::path folder = (cache != nullptr && *cache != '\0' ? fs::path(cache) : fs::path(home) / ".cache") /
                            "shardscope" / "inputs" / checksumOf(all);
    for (const ListedInput& input : inputs) {
        const std::vector<unsigned char> decoded =
            input.copy != nullptr ? YAML::DecodeBase64(input.copy->scalar) : std::vector<unsigned char>();
        const std::string bytes(decoded.begin(), decoded.end());
        if (checksumOf(bytes) != input.hash)
            return fail(input.copy != nullptr ? input.copy->where : Location{file.string()},
                        "the copy of {} is damaged", input.path.string());
        if (readFile(folder / input.path) != bytes)
            SS_TRY(writeFile(folder / input.path, bytes));
    }
    return folder;
}

std::string inputsThat(const std::vector<std::string>& names, std::string_view one, std::string_view several) {
    return fmt::format("{} {} {}", names.size() == 1 ? "input" : "inputs", listInWords(names, 3),
                       names.size() == 1 ? one : several);
}

} // namespace

std::string checksumOf(std::string_view bytes) {
    return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

fs::path realPathOf(const fs::path& path) {
    std::error_code error;
    const fs::path whole = fs::absolute(path, error);
    const bool named = whole.has_filename() && whole.filename() != "." && whole.filename() != "..";
    const fs::path real = named ? fs::weakly_canonical(whole.parent_path(), error) / whole.filename()
                                : fs::weakly_canonical(whole, error);
    return real.has_filename() ? real : real.parent_path();
}

std::vector<fs::path> pathsNamedIn(const std::string& text, const fs::path& scenarioFile) {
    std::vector<fs::path> paths;
    if (const Result<YamlField> root = parseSettings(text, ""))
        addNamedPaths(*root, scenarioFile.parent_path(), false, paths);
    return paths;
}

std::vector<fs::path> inputFilesOf(const std::vector<fs::path>& paths) {
    constexpr int kDeepest = 4;
    std::set<fs::path> files;
    for (const fs::path& path : paths) {
        std::error_code error;
        if (fs::is_regular_file(path, error)) {
            files.insert(path);
        } else if (!fs::is_directory(path, error)) {
            for (const fs::path& file : filesWithPrefix(path))
                files.insert(file);
        } else {
            for (fs::recursive_directory_iterator at(path, fs::directory_options::skip_permission_denied, error);
                 !error && at != fs::recursive_directory_iterator(); at.increment(error)) {
                const bool hidden = at->path().filename().string().starts_with('.');
                if (hidden || at.depth() >= kDeepest)
                    at.disable_recursion_pending();
                if (std::error_code ignored;
                    !hidden && at->is_regular_file(ignored) && at->path().extension() != kWorkspaceExtension)
                    files.insert(at->path());
            }
        }
    }
    return {files.begin(), files.end()};
}

fs::path commonFolderOf(const std::vector<fs::path>& paths) {
    std::optional<fs::path> common;
    for (const fs::path& path : paths) {
        std::error_code error;
        const fs::path folder = fs::is_directory(path, error) ? path : path.parent_path();
        common = common.value_or(folder);
        while (common->has_relative_path() &&
               std::mismatch(common->begin(), common->end(), folder.begin(), folder.end()).first != common->end())
            common = common->parent_path();
    }
    return common.value_or("/");
}

Result<SavedInputs> listInputs(YamlDraft& root, const std::vector<fs::path>& files, const fs::path& folder,
                               Progress& progress) {
    std::error_code error;
    std::uintmax_t total = 0;
    for (const fs::path& file : files)
        total += std::min(fs::file_size(file, error), kMostBytesInside + 1);
    const bool inside = total <= kMostBytesInside;
    std::vector<YamlDraft> listed;
    progress.begin("Checking the inputs");
    for (const fs::path& file : files) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(listed.size()) / static_cast<double>(files.size()));
        const std::string hash = hashOfInput(file);
        if (hash.empty())
            return fail(Location{file.string()}, "this input cannot be read, so the workspace was not saved");
        YamlDraft& entry = listed.emplace_back();
        entry.text("path", file.lexically_relative(folder).string())
            .number("bytes", static_cast<std::int64_t>(fs::file_size(file, error)))
            .text("crc32", hash);
        if (inside) {
            const std::string bytes = SS_TRY(readFile(file));
            entry.text("base64",
                       YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()));
        }
    }
    root.list("inputs", std::move(listed));
    return SavedInputs{files.size(), inside};
}

Result<fs::path> innerPathOf(const YamlField& field) {
    const fs::path path = SS_TRY(field.text());
    if (path.empty() || path.is_absolute() || field.scalar.find('\0') != std::string::npos ||
        std::find(path.begin(), path.end(), "..") != path.end())
        return field.mustBe("a path inside the job's folder");
    return path;
}

Result<fs::path> findInputs(const YamlField& root, const fs::path& file, std::vector<Finding>& changes,
                            Progress& progress) {
    std::vector<ListedInput> inputs;
    for (const YamlField& entry : SS_TRY(itemsUnder(root, "inputs"))) {
        auto path = SS_TRY(innerPathOf(*SS_TRY(entry.require("path"))));
        std::string sum = SS_TRY(textUnder(entry, "crc32"));
        const auto bytes = SS_TRY(numberUnder(entry, "bytes")).value_or(0);
        inputs.push_back({std::move(path), std::move(sum), bytes, entry.find("base64")});
    }
    const fs::path beside = realPathOf(file).parent_path();
    std::vector<fs::path> places = {realPathOf(beside / SS_TRY(textUnder(root, "folder")))};
    if (const fs::path was = SS_TRY(textUnder(root, "folder_was")); was.is_absolute() && was != places.front())
        places.push_back(was);
    if (beside != places.front())
        places.push_back(beside);

    progress.begin("Checking the inputs");
    std::optional<InputCheck> best;
    for (const fs::path& place : places) {
        InputCheck check = SS_TRY(checkInputs(inputs, place, progress));
        if (check.missing.empty() && check.changed.empty())
            return place;
        if (!best || check.missing.size() < best->missing.size())
            best = std::move(check);
    }
    if (std::ranges::all_of(inputs, [](const ListedInput& one) { return one.copy != nullptr || one.bytes == 0; })) {
        // That they are missing is no news to someone who was sent the one file.
        if (!best->changed.empty())
            changes.push_back({.severity = Severity::Warning,
                               .code = "input_changed",
                               .message = fmt::format("The {} changed since the workspace was saved, so its own copies "
                                                      "are used.",
                                                      inputsThat(best->changed, "has", "have")),
                               .fix = "Open the job itself to see it as it is now."});
        const fs::path folder = SS_TRY(unpackInputs(inputs, file));
        // A path such as ../data leads nowhere unless the scenario's own folder is there.
        std::error_code ignored;
        if (const YamlField* scenario = SS_TRY(mappingUnder(root, "scenario"))->find("file"))
            fs::create_directories((folder / SS_TRY(innerPathOf(*scenario))).parent_path(), ignored);
        return folder;
    }
    if (best->missing.size() == inputs.size())
        return Failure(Error{fmt::format("its {} no longer in {}; put {} back, or beside this file, or set 'folder' in "
                                         "this file to where {} now",
                                         inputsThat(best->missing, "is", "are"), best->folder.string(),
                                         inputs.size() == 1 ? "it" : "them", inputs.size() == 1 ? "it is" : "they are"),
                             {file.string()},
                             "input_missing"});
    // A folder may have held files that the job never read. One that it needs makes the reader fail.
    if (!best->missing.empty())
        changes.push_back({.severity = Severity::Warning,
                           .code = "input_missing",
                           .message = fmt::format("The {} no longer in {}.", inputsThat(best->missing, "is", "are"),
                                                  best->folder.string())});
    if (!best->changed.empty())
        changes.push_back({.severity = Severity::Warning,
                           .code = "input_changed",
                           .message = fmt::format("The {} changed since the workspace was saved, so this may not be "
                                                  "what its author saw.",
                                                  inputsThat(best->changed, "has", "have"))});
    return best->folder;
}

} // namespace shardscope
