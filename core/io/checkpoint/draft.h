#pragma once

#include "base/result.h"

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

namespace shardscope::checkpoint {

/// Output that grows in a hidden folder beside its target, and takes the target's place in one step. Without a
/// `commit`, it is removed. It keeps its first error, and writes nothing after it.
class Draft {
public:
    Draft(const std::filesystem::path& target, bool isFolder, bool replace);
    Draft(const Draft&) = delete;
    Draft& operator=(const Draft&) = delete;
    ~Draft();

    /// Refuses a target that is or holds one of `inputs`, or that exists and may not be replaced.
    Result<void> begin(std::span<const std::filesystem::path> inputs);
    /// Ends the current file and starts another. Where the target is a file, there is one, of any name.
    void startFile(const std::string& name);
    void write(std::string_view bytes);
    const Result<void>& status() const { return m_status; }
    Result<void> commit();

private:
    void endFile();
    /// Records `errno` unless `succeeded`.
    void require(bool succeeded);

    Location m_where;
    std::filesystem::path m_target, m_folder, m_lastFile;
    bool m_isFolder, m_replace;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> m_file{nullptr, &std::fclose};
    /// Bytes of the current file that the disk has not been asked to take yet.
    std::size_t m_waiting = 0;
    Result<void> m_status;
};

} // namespace shardscope::checkpoint
