#pragma once

// Which of a job's moves the shared selection and cursor point at.

#include "ui/scene/reshard_story.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// The one-device program whose tensors can be annotated; null for a trace or for programs that are already split.
ProgramPtr annotatableProgram(const Workspace& workspace);

/// What a job's moves are planned with.
struct MoveSettings {
    Cluster cluster;
    bool corrected = false;
    std::int64_t batch = 1;
};
MoveSettings moveSettingsOf(const Workspace& workspace);

/// The move that is selected, or whose finding, op or tensor is. Else a selected tensor that stays where it is, the
/// move that is under way at the cursor, or the largest move. Nothing if the job has none of them.
/// A caller that knows the largest move passes it, to spare the search.
std::optional<ReshardSubject> subjectOf(const ViewState& state, std::optional<std::size_t> largest = std::nullopt);

/// The beats that are over at the cursor while the move is under way; at other times, all of them.
int beatsAtCursor(const ViewState& state, const ReshardStory& story);

/// The selection of a move, and the moment at which the ranks have first finished it.
Located locateMove(const ViewState& state, std::size_t move);

/// The rank of the selected process.
std::optional<Rank> selectedRank(const ViewState& state);

} // namespace shardscope
