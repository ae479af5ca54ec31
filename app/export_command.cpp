#include "app/command.h"
#include "app/qt_start.h"
#include "base/text.h"
#include "base/units.h"
#include "debug/expression.h"
#include "ui/scene/export.h"
#include "workspace/checkpoint_report.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Reads "1.84ms", "340 us", "start" or "end".
Result<Moment> parseMoment(const std::string& text, const Recording& recording) {
    const std::string word = lowerCase(trimmed(text));
    if (word == "start" || word == "0")
        return 0;
    if (word == "end")
        return recording.end;
    const std::pair<std::string_view, double> units[] = {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    for (const auto& [unit, nanos] : units) {
        if (!word.ends_with(unit))
            continue;
        const std::optional<double> number = parseReal(word.substr(0, word.size() - unit.size()));
        if (!number || !(*number >= 0))
            break;
        if (std::round(*number * nanos) > static_cast<double>(recording.end))
            return fail("--at {} is past the end of the run, at {}; use --at end", text, formatTime(recording.end));
        return std::llround(*number * nanos);
    }
    return fail("--at needs a time with its unit, such as 1.84ms or 340us, or 'start' or 'end', but got '{}'", text);
}

/// When the last process ends this step, which people count from 1.
Result<Moment> endOfStep(std::int64_t step, const Recording& recording) {
    Moment end = -1;
    int steps = 0;
    for (const Process& process : recording.processes)
        for (const Phase& phase : process.steps) {
            steps = std::max(steps, phase.step + 1);
            if (phase.step >= 0 && phase.step + 1 == step)
                end = std::max(end, phase.end);
        }
    if (end < 0)
        return fail("there is no step {}: the run has {}, counted from 1", step, formatCount(steps, "step"));
    return std::min(end, recording.end);
}

Result<void> checkVariable(const Workspace& workspace, const std::string& name) {
    if (workspace.checkpoint)
        if (const auto saved = workspace.checkpoint->saved().tensor(name); saved || !workspace.job)
            return saved ? Result<void>() : Failure(saved.error());
    std::vector<ProgramPtr> programs = workspace.recording ? workspace.recording->programs : std::vector<ProgramPtr>();
    if (workspace.plan && workspace.plan->source)
        programs.push_back(workspace.plan->source);
    if (std::ranges::any_of(programs, [&](const ProgramPtr& program) { return program->find(name) != kNoVar; }))
        return {};
    std::vector<std::string> names;
    for (const ProgramPtr& program : programs)
        for (const Variable& variable : program->variables())
            names.push_back(variable.name);
    return fail("no program here has a variable called '{}'{}", name, suggestion(name, names));
}

class ExportCommand : public Command {
public:
    std::string name() const override { return "export"; }
    std::string summary() const override { return "Draw a view as PNG, SVG, PDF or DOT"; }

    std::vector<Option> options() override {
        return {{"input", "A scenario, program or folder", &m_inputs, true},
                {"--view", "The picture to draw", &m_view, true, viewNames()},
                {"--out", "The file to write; its extension picks the format", &m_out, true},
                {"--theme", "The colours; light by default", &m_theme, false, {"light", "dark"}},
                {"--at", "Put the cursor at a time, such as 1.84ms, or at 'start' or 'end'", &m_at},
                {"--step", "Put the cursor at the end of this training step, counted from 1", &m_step},
                {"--rank", "Select this rank", &m_rank},
                {"--select", "Select this variable, or one element, as in h[1,2]", &m_variable},
                {"--width", "The width of a view that fills what it is given", &m_width},
                {"--scale", "A PNG's pixels to the unit; 1 by default", &m_scale},
                {"--unfold", "Open every folded group", &m_unfold},
                {"--mode", "The view's own variant, such as what the mesh is coloured by", &m_mode},
                {"--corrected", "Run the job as designed, without Paddle's defects", &m_corrected}};
    }

    Result<Report> run(Progress& progress) override {
        SS_TRY(checkOptions());
        const WorkspacePtr workspace = SS_TRY(openWorkspace({m_inputs.begin(), m_inputs.end()}, opening(), progress));
        const ViewState state = SS_TRY(stateOf(workspace));

        const auto application = startQtForPictures();

        const SceneOptions options{
            .width = static_cast<int>(m_width.value_or(0)), .unfolded = m_unfold, .mode = m_mode};
        const auto scene = SS_TRY(makeScene(m_view, state, options, progress));
        const Theme& theme = m_theme == "dark" ? Theme::dark() : Theme::light();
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
        if (!m_at.empty() && m_step)
            return fail("--at and --step both place the cursor; give one of them");
        if (m_width && (*m_width < 200 || *m_width > 1'000'000))
            return fail("--width must be from 200 to 1,000,000, but is {}", *m_width);
        if (m_scale && !(*m_scale >= 0.05 && *m_scale <= 16))
            return fail("--scale must be from 0.05 to 16, but is {}", *m_scale);
        return {};
    }

    OpenOptions opening() const {
        OpenOptions options{.corrected = m_corrected};
        // A graph draws shapes and never values, and is the same in every step.
        if (m_view == "graph" && m_at.empty() && !m_step) {
            options.fidelity = Fidelity::Shapes;
            options.steps = 1;
        }
        return options;
    }

    Result<ViewState> stateOf(const WorkspacePtr& workspace) const {
        ViewState state{.workspace = workspace, .selection = {.variable = m_variable}};
        const bool namesElement = m_variable.ends_with(']') && workspace->recording;
        if (!m_variable.empty() && !namesElement)
            SS_TRY(checkVariable(*workspace, m_variable));
        const Recording* recording = workspace->recording.get();
        if (recording == nullptr) {
            if (!m_at.empty() || m_step || m_rank)
                return fail("nothing ran, so there is no time, step or rank to choose");
            return state;
        }
        if (m_rank) {
            const bool plausible = *m_rank >= 0 && *m_rank <= std::numeric_limits<Rank>::max();
            state.selection.process = plausible ? processOfRank(*recording, static_cast<Rank>(*m_rank)) : -1;
            if (*state.selection.process < 0) {
                const auto ranks = std::ranges::count_if(recording->processes, [](auto& one) { return one.rank >= 0; });
                return fail("there is no rank {}: the job has {}", *m_rank, formatCount(ranks, "rank"));
            }
        }
        if (m_step)
            state.cursor = SS_TRY(endOfStep(*m_step, *recording));
        else
            state.cursor = m_at.empty() ? openingMoment(*workspace) : SS_TRY(parseMoment(m_at, *recording));
        // A history is asked of a number that is there, and at the opening moment few are.
        if (m_view == "history" && m_at.empty() && !m_step)
            state.cursor = recording->end;
        if (namesElement)
            state.selection =
                SS_TRY(selectElement(*workspace, m_variable, state.selection.process.value_or(0), state.cursor));
        state.previousCursor = state.cursor;
        return state;
    }

    std::vector<std::string> m_inputs;
    std::string m_view, m_out, m_theme, m_at, m_variable, m_mode;
    std::optional<std::int64_t> m_step, m_rank, m_width;
    std::optional<double> m_scale;
    bool m_unfold = false;
    bool m_corrected = false;
};

} // namespace

std::unique_ptr<Command> makeExportCommand() {
    return std::make_unique<ExportCommand>();
}

} // namespace shardscope
