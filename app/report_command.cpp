#include "app/qt_start.h"
#include "app/view_options.h"
#include "app/what_if_options.h"
#include "base/text.h"
#include "base/units.h"
#include "ui/scene/export.h"
#include "ui/scene/report_page.h"
#include "workspace/saved.h"

namespace shardscope {
namespace {

class ReportCommand : public Command {
public:
    std::string name() const override { return "report"; }
    std::string summary() const override { return "Write one HTML page with the findings and pictures"; }

    std::vector<Option> options() override {
        return joinedOptions({{{"input", "Anything that the window opens, a saved workspace too", &m_inputs, true},
                               {"--out", "The page to write; report.html by default", &m_out},
                               {"--view", "A picture to show, in place of those that suit the job. May repeat",
                                &m_views, false, viewNames()},
                               {"--theme", "The colours; light by default", &m_theme, false, {"light", "dark"}},
                               {"--note", "A line to add to the notes. May repeat", &m_notes}},
                              m_cursor.options(),
                              m_job.options(),
                              m_interventions.options()});
    }

    Result<Report> run(Progress& progress) override {
        SS_TRY(m_cursor.check());
        if (const std::string type = lowerCase(std::filesystem::path(m_out).extension().string());
            type != ".html" && type != ".htm")
            return fail(Location{m_out}, "the report is a web page, so its name must end in .html");
        const WorkspacePtr workspace = SS_TRY(m_interventions.open(m_inputs, SS_TRY(m_job.read()), progress));
        const SavedView view = viewOf(*workspace);
        ReportRequest request{.state = SS_TRY(m_cursor.stateOf(workspace)),
                              .marks = view.marks,
                              .views = m_views,
                              .theme = m_theme == "dark" ? &Theme::dark() : &Theme::light(),
                              .scenarioText = scenarioTextOf(*workspace, view)};
        for (const std::string& note : m_notes)
            request.marks.notes += '\n' + note;

        const auto application = startQtForPictures();
        const std::vector<std::string> views = SS_TRY(writeReport(request, m_out, progress));
        return Report{{{"file", m_out}, {"views", views}},
                      fmt::format("Wrote {} with {} and {}.\n", m_out,
                                  formatCount(std::ssize(workspace->findings), "finding"),
                                  formatCount(std::ssize(views), "picture")),
                      workspace->findings};
    }

private:
    std::vector<std::string> m_inputs, m_views, m_notes;
    std::string m_out = "report.html";
    std::string m_theme;
    CursorFlags m_cursor;
    JobFlags m_job;
    InterventionFlags m_interventions;
};

} // namespace

std::unique_ptr<Command> makeReportCommand() {
    return std::make_unique<ReportCommand>();
}

} // namespace shardscope
