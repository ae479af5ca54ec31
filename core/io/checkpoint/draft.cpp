#include "io/checkpoint/draft.h"

#include "base/text.h"
#include "io/checkpoint/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kWriteBackBytes = 16 << 20;

bool isCheckpointFile(const fs::path& file) {
    constexpr std::array kExtensions{".distcp", ".metadata", ".safetensors", ".pdmodel",
                                     ".pdattr", ".pdparams", ".pdopt"};
    std::error_code error;
    return !fs::is_directory(file, error) &&
           (std::ranges::count(kExtensions, file.extension().string()) > 0 || file.filename() == "rank_mapping.csv");
}

} // namespace

Draft::Draft(const fs::path& target, bool isFolder, bool replace)
    : m_where{target.string()}, m_isFolder(isFolder), m_replace(replace) {
    std::error_code error;
    m_target = fs::weakly_canonical(fs::absolute(target, error), error);
    if (error)
        m_status = fail(m_where, "this cannot be written: {}", lowerCase(error.message()));
    if (!m_target.has_filename())
        m_target = m_target.parent_path();
}

Draft::~Draft() {
    std::error_code error;
    if (!m_folder.empty())
        fs::remove_all(m_folder, error);
}

Result<void> Draft::begin(std::span<const fs::path> inputs) {
    SS_TRY(Result<void>(m_status));
    std::error_code error;
    const fs::file_status earlier = fs::status(m_target, error);
    if (fs::exists(earlier)) {
        for (const fs::path& input : inputs)
            for (const fs::path& place :
                 {input, fs::absolute(input, error).parent_path(), fs::weakly_canonical(input, error).parent_path()})
                if (fs::equivalent(place, m_target, error))
                    return fail(m_where, "this is the input, which is never changed; write somewhere else");
        if (m_isFolder ? !fs::is_directory(earlier) : !fs::is_regular_file(earlier))
            return fail(m_where, "this exists, and is not a {}", m_isFolder ? "folder" : "file");
        if (!m_replace && !(m_isFolder && fs::is_empty(m_target, error)))
            return Failure(Error{"this exists already; give --replace to replace it", m_where, kExistsCode});
        if (m_isFolder)
            for (fs::directory_iterator at(m_target, error), end; !error && at != end; at.increment(error))
                if (!isCheckpointFile(at->path()))
                    return fail(m_where, "the folder is not replaced, since '{}' in it is no part of a checkpoint",
                                at->path().filename().string());
    }
    fs::create_directories(m_target.parent_path(), error);
    for (int attempt = 0; !error && m_folder.empty(); ++attempt)
        if (const fs::path folder = m_target.parent_path() / fmt::format(".shardscope-{}-{}.part", getpid(), attempt);
            fs::create_directory(folder, error))
            m_folder = folder;
    if (error)
        return fail(m_where, "this cannot be written: {}", lowerCase(error.message()));
    return {};
}

void Draft::require(bool succeeded) {
    if (!succeeded && m_status) {
        const int cause = errno;
        m_status = fail(m_where, "this cannot be written: {}; nothing was changed",
                        lowerCase(std::generic_category().message(cause)));
    }
}

void Draft::endFile() {
    if (m_file && m_status)
        require(std::fflush(m_file.get()) == 0 && fsync(fileno(m_file.get())) == 0);
    m_file.reset();
    m_waiting = 0;
}

void Draft::startFile(const std::string& name) {
    endFile();
    m_lastFile = m_folder / name;
    m_file.reset(std::fopen(m_lastFile.c_str(), "wbx"));
    require(m_file != nullptr);
}

void Draft::write(std::string_view bytes) {
    if (!m_status || bytes.empty())
        return;
    require(std::fwrite(bytes.data(), 1, bytes.size(), m_file.get()) == bytes.size());
    m_waiting += bytes.size();
    // The disk then works while the next values are cut. It is only a hint: `endFile` waits, and learns of any error.
    if (m_waiting >= kWriteBackBytes) {
        sync_file_range(fileno(m_file.get()), 0, 0, SYNC_FILE_RANGE_WRITE);
        m_waiting = 0;
    }
}

Result<void> Draft::commit() {
    endFile();
    SS_TRY(Result<void>(m_status));
    const fs::path& source = m_isFolder ? m_folder : m_lastFile;
    std::error_code error;
    if (const fs::file_status earlier = fs::status(m_target, error); fs::exists(earlier))
        fs::permissions(source, earlier.permissions(), error);
    if (std::rename(source.c_str(), m_target.c_str()) == 0)
        return {};
    // A folder with files cannot be renamed over. Swapping leaves the earlier one here, to be removed.
    require(m_isFolder && m_replace &&
            renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, m_target.c_str(), RENAME_EXCHANGE) == 0);
    return m_status;
}

} // namespace shardscope::checkpoint
