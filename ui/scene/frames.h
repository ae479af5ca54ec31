#pragma once

// A stepped sequence as numbered pictures.

#include "ui/scene/scene.h"

namespace shardscope {

inline constexpr int kMostFrames = 9999;

/// The cursor, and then each stop after it in `process` (in all, without one): `most` in all, unless the run ends.
std::vector<Moment> frameMoments(const ViewState& state, StepUnit unit, std::optional<ProcessId> process, int most);

/// "walk.png" and 3 give "walk-0003.png".
std::filesystem::path frameFile(const std::filesystem::path& file, int number);

struct FrameRequest {
    /// As in scenes.def.
    std::string view;
    SceneOptions options;
    std::vector<Moment> moments;
    const Theme* theme = &Theme::light();
    /// The frames are numbered from 1 in this name.
    std::filesystem::path file;
    double scale = 1;
};

/// Writes a picture for each moment, all of one size, as a video encoder needs them. It gives the warnings.
Result<std::vector<Finding>> exportFrames(ViewState state, const FrameRequest& request, Progress& progress);

} // namespace shardscope
