#include "app/saved_summary.h"

#include "base/text.h"
#include "ui/scene/report_page.h"
#include "workspace/saved.h"

namespace shardscope {

void describeSavedView(const Workspace& workspace, Report& report) {
    const SavedView& view = *workspace.saved;
    const auto line = [&](std::string_view label, std::string_view value) {
        if (!value.empty())
            report.text += fmt::format("  {:12} {}\n", label, value);
    };
    const auto placeOf = [&](const Bookmark& place) {
        return Json{{"time_us", workspace.recording ? Json(static_cast<double>(place.moment) / 1e3) : Json()},
                    {"where", describeBookmark(workspace, place)}};
    };
    const Bookmark cursor{"", view.cursor, view.selection};
    report.json.update({{"title", workspace.title},
                        {"perspective", view.perspective},
                        {"cursor", placeOf(cursor)},
                        {"edited", view.edited},
                        {"bookmarks", Json::array()},
                        {"breakpoints", Json::array()},
                        {"watches", view.marks.watches},
                        {"notes", view.marks.notes}});
    line("title", workspace.title);
    line("perspective", view.perspective);
    line("cursor", describeBookmark(workspace, cursor));
    for (const Bookmark& bookmark : view.marks.bookmarks) {
        report.json["bookmarks"].emplace_back(placeOf(bookmark))["name"] = bookmark.name;
        line("bookmark", fmt::format("{} ({})", bookmark.name, describeBookmark(workspace, bookmark)));
    }
    for (const BreakpointMark& breakpoint : view.marks.breakpoints) {
        report.json["breakpoints"].push_back({{"text", breakpoint.text}, {"enabled", breakpoint.enabled}});
        line("breakpoint", breakpoint.text + (breakpoint.enabled ? "" : " (off)"));
    }
    for (const std::string& watch : view.marks.watches)
        line("watch", watch);
    for (const std::string_view note : split(view.marks.notes, '\n'))
        line("note", note);
    report.findings = view.changes;
}

} // namespace shardscope
