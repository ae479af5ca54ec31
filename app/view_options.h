#pragma once

// What `export`, `report` and `save` share.

#include "app/command.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// `--at`, `--step`, `--rank` and `--select`.
class CursorFlags {
public:
    std::vector<Option> options();
    Result<void> check() const;
    bool placesCursor() const { return !m_at.empty() || m_step; }
    /// What no flag says is as it was saved; or else as the window would open, or with `atEnd` at the end of the run.
    Result<ViewState> stateOf(const WorkspacePtr& workspace, bool atEnd = false) const;

private:
    std::string m_at, m_variable;
    std::optional<std::int64_t> m_step, m_rank;
};

/// Reads "3=-120.5,4=80": ranks with microseconds.
Result<std::map<Rank, Nanos>> parseClockOffsets(std::string_view text);

} // namespace shardscope
