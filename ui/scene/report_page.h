#pragma once

#include "ui/scene/scene.h"
#include "workspace/marks.h"

namespace shardscope {

struct ReportRequest {
    /// The pictures are drawn at its cursor.
    ViewState state;
    Marks marks;
    /// As in scenes.def. Empty for those that suit the job.
    std::vector<std::string> views;
    const Theme* theme = &Theme::light();
    std::string scenarioText;
};

/// Replaces `file` atomically with one HTML page that needs no other file, and gives the views that it shows. Any
/// thread may call it.
Result<std::vector<std::string>> writeReport(const ReportRequest& request, const std::filesystem::path& file,
                                             Progress& progress);

/// "rank 1, step 2, 1.84 ms".
std::string describeBookmark(const Workspace& workspace, const Bookmark& bookmark);

} // namespace shardscope
