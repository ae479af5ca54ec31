#include "io/tensor_dump.h"

#include "checkpoint/values.h"
#include "io/checkpoint/tensor_file.h"
#include "io/file_content.h"
#include "io/npz.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

class DumpReader {
public:
    DumpReader(const std::function<bool(const std::string&)>& isVariable, Progress& progress)
        : m_isVariable(isVariable), m_progress(progress) {}

    /// False if the file is of another kind.
    Result<bool> read(const fs::path& file) {
        const std::string head = SS_TRY(readContent(file, 16));
        if (head.starts_with("\x93NUMPY")) {
            SS_TRY(add(file, {}, true, SS_TRY(readNpy(file))));
        } else if (head.starts_with("PK")) {
            NamedTensors arrays = SS_TRY(readNpz(file));
            for (auto& [name, tensor] : arrays)
                SS_TRY(add(file, {name}, arrays.size() == 1, std::move(tensor)));
        } else if (checkpoint::tensorFileFormat(head)) {
            const checkpoint::Checkpoint saved = SS_TRY(checkpoint::readTensorFile(file));
            for (const auto& [name, tensor] : saved.tensors)
                SS_TRY(add(file, {name, tensor.internalName}, saved.tensors.size() == 1,
                           SS_TRY(checkpoint::loadTensor(tensor, m_progress))));
        } else {
            return false;
        }
        return true;
    }

    NamedTensors tensors;

private:
    Result<void> add(const fs::path& file, std::vector<std::string> names, bool alone, Tensor tensor) {
        // The readers make up these keys, which say less than the file's name.
        const bool unnamed = names.empty() || names.front() == "tensor" || names.front() == "tensor_0";
        if (alone)
            names.insert(unnamed ? names.begin() : names.end(), {file.stem().string(), file.filename().string()});
        const auto known = std::ranges::find_if(names, m_isVariable);
        const std::string& name = known == names.end() ? names.front() : *known;
        const auto [earlier, added] = m_files.try_emplace(name, file);
        // Tied weights stand in one file under two keys.
        if (!added && earlier->second != file)
            return fail(Location{file.string()}, "'{}' is in {} too; keep one of them, or stack the steps in one array",
                        name, earlier->second.filename().string());
        tensors[name] = std::move(tensor);
        return {};
    }

    const std::function<bool(const std::string&)>& m_isVariable;
    Progress& m_progress;
    std::map<std::string, fs::path> m_files;
};

} // namespace

Result<NamedTensors> readTensorDump(const fs::path& path, const std::function<bool(const std::string&)>& isVariable,
                                    Progress& progress) {
    constexpr const char* kKinds = ".npz, .npy, paddle.save or safetensors";
    DumpReader reader(isVariable, progress);
    std::error_code error;
    if (!fs::is_directory(path, error)) {
        if (!SS_TRY(reader.read(path)))
            return fail(Location{path.string()}, "this is no {} file", kKinds);
        return std::move(reader.tensors);
    }
    std::vector<fs::path> files;
    for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error))
        if (std::error_code ignored; entry->is_regular_file(ignored) && entry->file_size(ignored) > 0 &&
                                     !entry->path().filename().string().starts_with('.'))
            files.push_back(entry->path());
    std::ranges::sort(files);
    for (const fs::path& file : files) {
        if (progress.stopRequested())
            return cancelled();
        SS_TRY(reader.read(file));
    }
    if (reader.tensors.empty())
        return fail(Location{path.string()},
                    "this folder has no {} file; where each process has a folder, name each, as in 0: rank0", kKinds);
    return std::move(reader.tensors);
}

} // namespace shardscope
