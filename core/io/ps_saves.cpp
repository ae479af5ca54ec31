#include "io/ps_saves.h"

#include "base/units.h"
#include "io/files.h"
#include "io/program_writer.h"

#include <unistd.h>
#include <zlib.h>

#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// A LoDTensor: its version and no LoD, then a tensor's version, its TensorDesc and its elements.
std::string tensorFileOf(const Tensor& tensor) {
    const bool wide = tensor.dtype() == DType::Float64, whole = !isFloating(tensor.dtype());
    // ProgramDesc's numbers for int64, float64 and float32.
    std::string description = {'\x08', whole ? '\x03' : wide ? '\x06' : '\x05'};
    for (const std::int64_t length : tensor.shape()) {
        description += '\x10';
        auto rest = static_cast<std::uint64_t>(length);
        for (; rest >= 0x80; rest >>= 7)
            description += static_cast<char>(rest | 0x80);
        description += static_cast<char>(rest);
    }
    const auto size = static_cast<std::int32_t>(description.size());
    std::string bytes(16, '\0');
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size) += description;
    tensor.visit([&](const auto& elements) {
        bytes.append(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(elements[0]));
    });
    return bytes;
}

/// Files that grow in a hidden folder, and are then moved into place. Each move can be taken back.
class StagedSave {
public:
    explicit StagedSave(const fs::path& folder)
        : m_folder(folder), m_stage(folder / fmt::format(".shardscope-save-{}", getpid())) {}
    StagedSave(const StagedSave&) = delete;
    StagedSave& operator=(const StagedSave&) = delete;
    ~StagedSave() {
        std::error_code error;
        bool restored = true;
        for (auto move = m_moves.rbegin(); move != m_moves.rend(); ++move) {
            fs::rename(move->second, move->first, error);
            restored = restored && !error;
        }
        if (restored)
            fs::remove_all(m_stage, error);
    }

    Result<void> write(const fs::path& relative, std::string_view bytes) {
        m_files.push_back(relative);
        if (const Result<void> written = writeFile(m_stage / "new" / relative, bytes); !written)
            return fail(Location{(m_folder / relative).string()}, "{}", written.error().message);
        return {};
    }

    Result<void> commit() {
        std::set<fs::path> earlier, shardFolders;
        std::error_code error;
        for (const fs::path& relative : m_files) {
            if (fs::is_directory(m_folder / relative, error))
                return fail(Location{(m_folder / relative).string()},
                            "the job saves a file here, but this is a folder");
            if (fs::exists(m_folder / relative, error))
                earlier.insert(relative);
            if (isShard(relative))
                shardFolders.insert(relative.parent_path());
        }
        for (const fs::path& shards : shardFolders)
            for (fs::directory_iterator entry(m_folder / shards, error); !error && entry != fs::directory_iterator();
                 entry.increment(error))
                if (isShard(entry->path()) && entry->is_regular_file(error))
                    earlier.insert(shards / entry->path().filename());
        for (const fs::path& relative : earlier)
            SS_TRY(move(m_folder / relative, m_stage / "old" / relative, relative));
        for (const fs::path& relative : m_files)
            SS_TRY(move(m_stage / "new" / relative, m_folder / relative, relative));
        m_moves.clear();
        return {};
    }

private:
    /// Only servers' shards: those lie in a folder that is named by a table's id.
    static bool isShard(const fs::path& file) {
        const std::string table = file.parent_path().filename().string();
        return file.filename().string().starts_with("part-") && table.size() >= 3 &&
               table.find_first_not_of("0123456789") >= 3;
    }

    Result<void> move(const fs::path& from, const fs::path& to, const fs::path& relative) {
        std::error_code error;
        fs::create_directories(to.parent_path(), error);
        if (!error)
            fs::rename(from, to, error);
        if (error)
            return fail(Location{(m_folder / relative).string()}, "it cannot be saved: {}", error.message());
        m_moves.emplace_back(from, to);
        return {};
    }

    fs::path m_folder;
    fs::path m_stage;
    std::vector<fs::path> m_files;
    std::vector<std::pair<fs::path, fs::path>> m_moves;
};

} // namespace

Result<void> encodeSaves(ps::PsRun& run, Progress& progress) {
    for (auto& [name, bytes] : run.files) {
        if (progress.stopRequested())
            return cancelled();
        if (name.ends_with(".gz"))
            bytes = SS_TRY(gzipped(bytes));
    }
    for (const auto& [name, tensor] : run.savedTensors)
        run.files[name] = tensorFileOf(tensor);
    for (const auto& [name, program] : run.savedPrograms)
        run.files[name] = SS_TRY(encodeProgramDesc(*program));
    return {};
}

Result<void> writeSavedFiles(const std::map<std::string, std::string>& files, const fs::path& folder,
                             Progress& progress) {
    progress.begin("Writing " + formatCount(std::ssize(files), "file"));
    StagedSave save(folder);
    double done = 0;
    for (const auto& [name, bytes] : files) {
        const fs::path relative = fs::path(name).lexically_normal().relative_path();
        // Files are named after variables, and such a name must not lead out of its own save either.
        if (relative.empty() || std::ranges::count(fs::path(name), "..") > 0)
            return fail(Location{folder.string()}, "the job saves '{}', which lies outside its folder", name);
        SS_TRY(save.write(relative, bytes));
        progress.setFraction(++done / static_cast<double>(files.size()));
        if (progress.stopRequested())
            return cancelled();
    }
    return save.commit();
}

Result<std::string> gzipped(std::string_view text) {
    // zlib's largest window, with a gzip header.
    constexpr int kWindow = 15 + 16, kMemoryLevel = 8;
    constexpr std::size_t kMostBytes = std::size_t{1} << 31;
    z_stream stream{};
    if (text.size() > kMostBytes ||
        deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kWindow, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
        return fail("a saved file of {} cannot be compressed", formatBytes(std::ssize(text)));
    std::string input(text), bytes(deflateBound(&stream, text.size()), '\0');
    stream.next_in = reinterpret_cast<Bytef*>(input.data());
    stream.avail_in = static_cast<uInt>(input.size());
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_out = static_cast<uInt>(bytes.size());
    const int status = deflate(&stream, Z_FINISH);
    bytes.resize(stream.total_out);
    deflateEnd(&stream);
    if (status != Z_STREAM_END)
        return fail("a saved file cannot be compressed");
    return bytes;
}

} // namespace shardscope
