#pragma once

#include "tests/support/test.h"
#include "workspace/workspace.h"

namespace shardscope::test {

/// Opens a scenario from its text. Paths in it are relative to `folder`.
WorkspacePtr openText(std::string_view yaml, const OpenOptions& options = {}, const std::filesystem::path& folder = {});
WorkspacePtr openPath(const std::filesystem::path& path, const OpenOptions& options = {});

/// A job in Values with a rank for each sketch, on the default cluster. Ranks with the same text share a program.
Job sketchJob(const std::vector<std::string>& sketches);
Run runJob(const Job& job);

/// The first finding with this code; the test fails, listing the others, if there is none.
const Finding& findingOf(const std::vector<Finding>& findings, std::string_view code);
/// A variable's last value on a rank.
Tensor lastValue(const Run& run, Rank rank, std::string_view variable);

} // namespace shardscope::test
