#include "io/checkpoint/reader.h"

#include "base/text.h"
#include "io/checkpoint/folders.h"
#include "io/checkpoint/tensor_file.h"

#include <algorithm>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

Result<Checkpoint> readFolder(const fs::path& folder, const fs::path& attributes) {
    const Location where{folder.string()};
    const std::vector<fs::path> files = SS_TRY(filesIn(folder));
    if (const RankFiles saves = numbered(files, "", ".metadata"); !saves.empty()) {
        const fs::path& newest = saves.rbegin()->second;
        Checkpoint checkpoint = SS_TRY(readDistcp(folder, files, newest));
        if (saves.size() > 1)
            checkpoint.findings.push_back(
                {.severity = Severity::Warning,
                 .code = "several_saves",
                 .message = fmt::format("The folder holds {} saves; the newest, {}, is read.", saves.size(),
                                        newest.filename().string()),
                 .fix =
                     "Open a .metadata file to pick another. Paddle 3.3 loads this folder only if given a unique_id."});
        return checkpoint;
    }
    if (const RankFiles states = numbered(files, "model_state_rank", ".pdmodel"); !states.empty())
        return readModelState(folder, states, attributes.empty() ? folder : attributes);
    const std::vector<std::string> prefixes = enginePrefixes(files);
    if (prefixes.size() == 1)
        return readEngine(folder, files, prefixes.front());
    if (prefixes.size() > 1)
        return fail(where, "the folder holds the checkpoints {}; name one, as in {}", listInWords(prefixes),
                    (folder / prefixes.back()).string());
    std::vector<std::string> plain;
    for (const fs::path& file : files) {
        if (file.extension() == ".distcp")
            return fail(where, "there is no ID.metadata to say where the pieces of the .distcp files belong");
        for (const char* extension : {".pdparams", ".pdopt", ".pdiparams", ".safetensors"})
            if (file.extension() == extension)
                plain.push_back(file.filename().string());
    }
    if (plain.size() == 1)
        return readTensorFile(folder / plain.front());
    return fail(where, "the folder holds no distributed checkpoint{}",
                plain.empty() ? "" : "; name one of its files " + listInWords(plain));
}

Result<Checkpoint> readAny(const fs::path& path, const fs::path& attributes) {
    std::error_code error;
    if (fs::is_directory(path, error))
        return readFolder(path, attributes);
    const std::vector<fs::path> beside = filesIn(path.parent_path()).value_or(std::vector<fs::path>());
    const std::string name = path.filename().string();
    if (!fs::exists(path, error) && std::ranges::count(enginePrefixes(beside), name) > 0)
        return readEngine(path, beside, name);
    return path.extension() == ".metadata" ? readDistcp(path, beside, path) : readTensorFile(path);
}

} // namespace

Result<Checkpoint> readCheckpoint(const fs::path& path, const fs::path& attributes) {
    Checkpoint checkpoint = SS_TRY(readAny(path, attributes));
    if (checkpoint.tensors.empty() && checkpoint.findings.empty())
        return fail(Location{path.string()}, "this holds no tensors");
    return checkpoint;
}

std::optional<fs::path> shardedCheckpointAt(const fs::path& path) {
    std::error_code error;
    const bool isFolder = fs::is_directory(path, error);
    const fs::path folder = isFolder ? path : path.parent_path();
    const std::vector<fs::path> files = filesIn(folder).value_or(std::vector<fs::path>());
    const std::vector<std::string> prefixes = enginePrefixes(files);
    const RankFiles saves = numbered(files, "", ".metadata"), states = numbered(files, "model_state_rank", ".pdmodel");
    if (isFolder) {
        const bool hasPieces = std::ranges::count(files, fs::path(".distcp"), &fs::path::extension) > 0;
        return hasPieces || !saves.empty() || !states.empty() || !prefixes.empty() ? std::optional(path) : std::nullopt;
    }
    const std::string name = path.filename().string();
    for (const std::string& prefix : prefixes) {
        const auto isPart = [&](const char* end) { return !numbered({&path, 1}, prefix + "_dist", end).empty(); };
        if (fs::exists(path, error) ? isPart(".pdattr") || isPart(".pdparams") || isPart(".pdopt") : name == prefix)
            return folder / prefix;
    }
    for (const auto& [id, metadata] : saves)
        for (const char* end : {".distcp", ".safetensors"})
            if (name == metadata.filename() || name.ends_with(fmt::format("_{}{}", id, end)))
                return metadata;
    if (!states.empty() && (name.starts_with("model_state_rank") || name.starts_with("dist_attr_rank")))
        return folder.empty() ? "." : folder;
    return std::nullopt;
}

} // namespace shardscope::checkpoint
