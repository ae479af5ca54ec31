#pragma once

#include "io/scenario.h"
#include "ps/config.h"

namespace shardscope {

/// A scenario's `ps` section. Paths are resolved.
struct PsSection {
    ps::Config config;
    /// `other_programs`, which share the first one's sparse tables.
    std::vector<ProgramSource> others;
    std::filesystem::path inference;
    /// The strategy's text proto, if it is a file.
    std::filesystem::path strategy;
    /// The strategy has `auto`, and nothing else names a mode.
    bool choosesMode = false;
};

/// `text` is the whole scenario; `file` names it in errors, and paths are relative to it. Heter and federated
/// jobs are refused without `allowSplit`, so that no caller takes one for a plain job.
Result<PsSection> parsePsSection(std::string_view text, const std::filesystem::path& file, bool allowSplit = false);
/// The same from the section itself.
Result<PsSection> readPsSection(const YamlField& section, const std::filesystem::path& file, bool allowSplit = false);

} // namespace shardscope
