#include "app/view_options.h"

#include "base/text.h"
#include "base/units.h"
#include "debug/expression.h"
#include "io/trace/event_log.h"
#include "workspace/checkpoint_report.h"
#include "workspace/saved.h"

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

} // namespace

std::vector<Option> CursorFlags::options() {
    return {{"--at", "Put the cursor at a time, such as 1.84ms, or at 'start' or 'end'", &m_at},
            {"--step", "Put the cursor at the end of this training step, counted from 1", &m_step},
            {"--rank", "Select this rank", &m_rank},
            {"--select", "Select this variable, or one element, as in h[1,2]", &m_variable}};
}

Result<void> CursorFlags::check() const {
    if (!m_at.empty() && m_step)
        return fail("--at and --step both place the cursor; give one of them");
    return {};
}

Result<ViewState> CursorFlags::stateOf(const WorkspacePtr& workspace, bool atEnd) const {
    const SavedView* saved = workspace->saved.get();
    ViewState state{.workspace = workspace, .selection = {.variable = m_variable}};
    if (saved != nullptr && m_variable.empty() && !m_rank)
        state.selection = saved->selection;
    const bool namesElement = m_variable.ends_with(']') && workspace->recording;
    if (!m_variable.empty() && !namesElement)
        SS_TRY(checkVariable(*workspace, m_variable));
    const Recording* recording = workspace->recording.get();
    if (recording == nullptr) {
        if (placesCursor() || m_rank)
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
    else if (!m_at.empty())
        state.cursor = SS_TRY(parseMoment(m_at, *recording));
    else
        state.cursor = saved != nullptr ? saved->cursor : atEnd ? recording->end : openingMoment(*workspace);
    if (namesElement)
        state.selection =
            SS_TRY(selectElement(*workspace, m_variable, state.selection.process.value_or(0), state.cursor));
    state.previousCursor = state.cursor;
    return state;
}

Result<std::map<Rank, Nanos>> parseClockOffsets(std::string_view text) {
    std::map<Rank, Nanos> offsets;
    for (const std::string_view entry : text.empty() ? std::vector<std::string_view>() : split(text, ',')) {
        const std::vector<std::string_view> parts = split(entry, '=');
        const auto rank = parseInteger(parts.front());
        const auto offset = parts.size() == 2 ? parseScaled(trimmed(parts.back()), 3) : std::nullopt;
        if (!rank || *rank < 0 || *rank > INT32_MAX || !offset)
            return fail("--offset takes a rank and microseconds, as in 3=-120.5, and not '{}'", entry);
        offsets[static_cast<Rank>(*rank)] = *offset;
    }
    return offsets;
}

} // namespace shardscope
