#pragma once

#include "io/program_reader.h"

#include "base/progress.h"

namespace shardscope {

/// Reads each program once, so that ranks which name the same file share it.
class ProgramCache {
public:
    explicit ProgramCache(Progress& progress) : m_progress(progress) {}

    Result<ProgramPtr> read(const ProgramSource& source) {
        if (m_progress.stopRequested())
            return cancelled();
        ProgramPtr& program = m_programs[{source.file, source.sketch}];
        if (!program) {
            m_progress.begin("Reading " + (source.file.empty() ? "a sketch" : source.file.filename().string()));
            program = std::make_shared<const Program>(SS_TRY(readProgram(source)));
        }
        return program;
    }

    /// Null if the source names no startup.
    Result<ProgramPtr> readStartup(const ProgramSource& source) {
        return source.startup.empty() ? ProgramPtr() : read({.file = source.startup, .where = source.where});
    }

private:
    Progress& m_progress;
    std::map<std::pair<std::filesystem::path, std::string>, ProgramPtr> m_programs;
};

} // namespace shardscope
