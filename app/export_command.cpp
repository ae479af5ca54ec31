#include "app/qt_start.h"
#include "app/view_options.h"
#include "app/what_if_options.h"
#include "base/units.h"
#include "ui/scene/export.h"
#include "ui/scene/frames.h"
#include "workspace/saved.h"

#include <algorithm>

namespace shardscope {
namespace {

class ExportCommand : public Command {
public:
    std::string name() const override { return "export"; }
    std::string summary() const override { return "Draw a view as PNG, SVG, PDF or DOT"; }

    std::vector<Option> options() override {
        return joinedOptions(
            {{{"input", "A scenario, program, folder or saved workspace", &m_inputs, true},
              {"--view", "The picture to draw", &m_view, true, viewNames()},
              {"--out", "The file to write; its extension picks the format", &m_out, true},
              {"--theme", "The colours; light by default", &m_theme, false, {"light", "dark"}}},
             m_cursor.options(),
             {{"--frames", "Step on from the cursor, and write at most this many numbered pictures", &m_frames},
              {"--by", "What a frame steps by; op by default", &m_by, false, {"op", "call", "step"}},
              {"--width", "The width of a view that fills what it is given", &m_width},
              {"--scale", "A PNG's pixels to the unit; 1 by default", &m_scale},
              {"--unfold", "Open every folded group", &m_unfold},
              {"--mode", "The view's own variant, such as what the mesh is coloured by", &m_mode},
              {"--corrected", "Run the job as designed, without Paddle's defects", &m_corrected}}});
    }

    Result<Report> run(Progress& progress) override {
        SS_TRY(checkOptions());
        const WorkspacePtr workspace = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, opening(), progress));
        // A history is asked of a number that is there, and at the opening moment few are.
        const ViewState state = SS_TRY(m_cursor.stateOf(workspace, m_view == "history"));

        const auto application = startQtForPictures();

        const SceneOptions options{
            .width = static_cast<int>(m_width.value_or(0)), .unfolded = m_unfold, .mode = m_mode};
        const Theme& theme = m_theme == "dark" ? Theme::dark() : Theme::light();
        if (m_frames)
            return writeFrames(state, options, theme, progress);
        const auto scene = SS_TRY(makeScene(m_view, state, options, progress));
        const ExportedPicture picture =
            SS_TRY(exportPicture(*scene, {{}, scene->size()}, theme, m_out, m_scale.value_or(1)));

        Report report{.findings = workspace->findings};
        report.findings.insert(report.findings.end(), picture.findings.begin(), picture.findings.end());
        report.json = {
            {"view", m_view}, {"file", m_out}, {"width", picture.size.width()}, {"height", picture.size.height()}};
        report.text = fmt::format("Wrote the {} to {} ({} × {}).\n", m_view, m_out, formatCount(picture.size.width()),
                                  formatCount(picture.size.height()));
        return report;
    }

private:
    Result<void> checkOptions() const {
        SS_TRY(pictureFormatOf(m_out));
        SS_TRY(m_cursor.check());
        if (m_frames && (*m_frames < 1 || *m_frames > kMostFrames))
            return fail("--frames must be from 1 to {}, but is {}", formatCount(kMostFrames), *m_frames);
        if (!m_frames && !m_by.empty())
            return fail("--by says how frames step, so it needs --frames");
        if (m_width && (*m_width < 200 || *m_width > 1'000'000))
            return fail("--width must be from 200 to 1,000,000, but is {}", *m_width);
        if (m_scale && !(*m_scale >= 0.05 && *m_scale <= 16))
            return fail("--scale must be from 0.05 to 16, but is {}", *m_scale);
        return {};
    }

    OpenOptions opening() const {
        OpenOptions options{.corrected = m_corrected};
        // A graph draws shapes and never values, and is the same in every step.
        if (m_view == "graph" && !m_cursor.placesCursor() && !m_frames &&
            !isSavedWorkspace({m_inputs.begin(), m_inputs.end()})) {
            options.fidelity = Fidelity::Shapes;
            options.steps = 1;
        }
        return options;
    }

    Result<Report> writeFrames(const ViewState& state, const SceneOptions& options, const Theme& theme,
                               Progress& progress) const {
        if (!state.workspace->recording)
            return fail("nothing ran, so there is no sequence to step through");
        const StepUnit unit = m_by == "step"   ? StepUnit::TrainingStep
                              : m_by == "call" ? StepUnit::Communication
                                               : StepUnit::Op;
        const FrameRequest request{
            m_view, options, frameMoments(state, unit, state.selection.process, static_cast<int>(*m_frames)),
            &theme, m_out,   m_scale.value_or(1)};
        auto findings = SS_TRY(exportFrames(state, request, progress));
        Report report{.json = {{"view", m_view}}, .findings = std::move(findings)};
        report.findings.insert(report.findings.begin(), state.workspace->findings.begin(),
                               state.workspace->findings.end());
        int count = 0;
        for (const Moment moment : request.moments)
            report.json["frames"].push_back(
                {{"file", frameFile(m_out, ++count).string()}, {"time_us", static_cast<double>(moment) / 1e3}});
        report.text = fmt::format("Wrote {} of the {}, from {} to {}.\n", formatCount(count, "frame"), m_view,
                                  frameFile(m_out, 1).string(), frameFile(m_out, count).filename().string());
        return report;
    }

    std::vector<std::string> m_inputs;
    std::string m_view, m_out, m_theme, m_mode, m_by;
    CursorFlags m_cursor;
    std::optional<std::int64_t> m_frames, m_width;
    std::optional<double> m_scale;
    bool m_unfold = false;
    bool m_corrected = false;
};

} // namespace

std::unique_ptr<Command> makeExportCommand() {
    return std::make_unique<ExportCommand>();
}

} // namespace shardscope
