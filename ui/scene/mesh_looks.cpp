#include "ui/scene/mesh_looks.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

static_assert(static_cast<int>(ActivityState::NoData) == 8, "MeshLooks::Status goes on from the last ActivityState");

const Variable* variableOf(const Recording& recording, ProcessId process, const std::string& name) {
    const std::int32_t program = recording.processes[process].program;
    const VarId id = program >= 0 ? recording.programs[program]->find(name) : -1;
    return id >= 0 ? &recording.programs[program]->variable(id) : nullptr;
}

bool isStartingUp(const Process& process, Moment moment) {
    return !process.steps.empty() && process.steps.front().kind == Phase::Kind::Startup &&
           moment <= process.steps.front().end;
}

std::int64_t countHosts(const Recording& recording) {
    std::vector<int> hosts;
    for (const Process& process : recording.processes)
        if (process.host >= 0 && (hosts.empty() || hosts.back() != process.host))
            hosts.push_back(process.host);
    std::ranges::sort(hosts);
    return std::unique(hosts.begin(), hosts.end()) - hosts.begin();
}

/// As it ran; else as declared.
std::optional<Shape> localShape(const Recording& recording, ProcessId process, const std::string& name, Moment moment) {
    if (process < 0)
        return std::nullopt;
    for (const Moment when : {moment, recording.end})
        if (const auto version = recording.values ? recording.values->peek(process, name, when) : std::nullopt;
            version && version->value.kind() == Value::Kind::Dense && version->value.tensor().sized())
            return version->value.tensor().shape();
    const Variable* variable = variableOf(recording, process, name);
    return variable != nullptr && variable->shape && elementCount(*variable->shape) >= 0 ? variable->shape
                                                                                         : std::nullopt;
}

/// Adds up the pieces along each mesh axis, since they need not be equal.
std::optional<Shape> wholeShapeOf(const Recording& recording, const Layout& layout, const std::string& name,
                                  Moment moment) {
    const Rank first = layout.mesh.ranks().front();
    const std::optional<Shape> corner = localShape(recording, processOfRank(recording, first), name, moment);
    std::optional<Shape> whole = corner;
    for (int meshAxis = 0; whole && meshAxis < layout.mesh.axisCount(); ++meshAxis) {
        const int axis = layout.placements[meshAxis].axis;
        if (!layout.placements[meshAxis].isShard())
            continue;
        if (axis >= std::ssize(*whole))
            return std::nullopt;
        std::int64_t length = 0;
        for (const Rank rank : layout.mesh.groupAlong(first, meshAxis)) {
            const std::optional<Shape> piece = localShape(recording, processOfRank(recording, rank), name, moment);
            if (!piece || piece->size() != corner->size())
                return std::nullopt;
            length += (*piece)[axis];
        }
        (*whole)[axis] = (*whole)[axis] / std::max<std::int64_t>((*corner)[axis], 1) * length;
    }
    return whole;
}

/// A long range gives whole axes as ":", so that a cell has room for those that are split: "[:, 12800:25600]".
QString rangeInCell(const Region& region, const Shape& whole) {
    constexpr std::size_t kLongestInFull = 14;
    if (const std::string full = formatRegion(region); full.size() <= kLongestInFull)
        return qt(full);
    QStringList axes;
    for (std::size_t axis = 0; axis < region.size(); ++axis) {
        const auto [start, end] = region[axis];
        axes << (start == 0 && end == whole[axis] ? ":" : QString("%1:%2").arg(start).arg(end));
    }
    return '[' + axes.join(", ") + ']';
}

} // namespace

MeshLooks::MeshLooks(const ViewState& state, const RecordingSummary& summary, StateCache& states, MeshMode mode,
                     const Theme& theme)
    : m_state(state), m_summary(summary), m_recording(summary.recording()), m_mode(mode), m_theme(theme) {
    for (int status = 0; status < kStatuses; ++status)
        m_looks[status] = lookOfStatus(status);
    findShards();
    if (m_shards)
        return;
    if (mode != MeshMode::State) {
        measure();
        return;
    }
    for (ProcessId id = 0; id < std::ssize(m_recording.processes); ++id) {
        const StateCache::State now = states.at(id, state.cursor);
        auto status = static_cast<std::uint8_t>(now.state);
        const bool over = now.state == ActivityState::Stuck || now.state == ActivityState::Finished ||
                          state.cursor == m_recording.end;
        if (over && summary.oddness()[id].kind == Oddness::Kind::Culprit && now.state != ActivityState::Failed)
            status = kCulprit;
        else if (now.use == TimeUse::Backward || now.use == TimeUse::Optimize)
            status = now.use == TimeUse::Backward ? kBackward : kOptimizing;
        else if (now.use == TimeUse::Annotation || now.use == TimeUse::Memory)
            status = now.use == TimeUse::Memory ? kCopying : kOnHost;
        else if (now.state == ActivityState::Computing && isStartingUp(m_recording.processes[id], state.cursor))
            status = kStartingUp;
        m_statuses.push_back(status);
    }
}

void MeshLooks::findShards() {
    const std::string& name = m_state.selection.variable;
    // A finding about a call names its variable too, but then the user is looking at the group.
    if (name.empty() || m_state.selection.call)
        return;
    std::optional<Layout> layout;
    if (const auto named = m_state.workspace->layouts.find(name); named != m_state.workspace->layouts.end())
        layout = named->second;
    else if (const Variable* variable = variableOf(m_recording, m_state.selection.process.value_or(0), name))
        layout = variable->layout;
    if (layout && !layout->mesh.empty() && std::ssize(layout->placements) == layout->mesh.axisCount())
        m_shards = {*layout, wholeShapeOf(m_recording, *layout, name, m_state.cursor)};
}

void MeshLooks::measure() {
    m_lowest = std::numeric_limits<double>::max();
    for (ProcessId id = 0; id < std::ssize(m_recording.processes); ++id) {
        const ProcessTotals& totals = m_summary.totals()[id];
        auto figure = static_cast<double>(m_mode == MeshMode::Wait ? totals.wait : totals.sent);
        const Counter* memory = memoryOf(m_recording.processes[id]);
        if (m_mode == MeshMode::Memory)
            figure = memory != nullptr ? counterAt(*memory, m_state.cursor).value_or(-1) : -1;
        m_figures.push_back(m_recording.processes[id].end == ProcessEnd::NoData ? -1 : figure);
        if (m_figures.back() >= 0) {
            m_lowest = std::min(m_lowest, figure);
            m_highest = std::max(m_highest, figure);
        }
    }
    // Memory keeps one scale as the cursor moves. A spread of a few percent is not blown up to the whole scale.
    if (const ProcessId fullest = m_summary.fullestProcess(); m_mode == MeshMode::Memory && fullest >= 0)
        m_highest = memoryOf(m_recording.processes[fullest])->values[m_summary.totals()[fullest].counterPeaks[0]];
    if (m_mode == MeshMode::Memory || m_lowest > 0.95 * m_highest || m_lowest < 0.5 * m_highest)
        m_lowest = 0;
}

CellLook MeshLooks::lookOfStatus(int status) const {
    using Pattern = CellLook::Pattern;
    const auto tinted = [&](const QColor& hue) {
        return CellLook{m_theme.tint(hue, m_theme.isDark ? 0.46 : 0.5).rgb()};
    };
    if (status == kCopying || status == kOnHost || status == kStartingUp)
        return tinted(status == kCopying ? m_theme.memory : m_theme.tint(m_theme.compute, 0.45));
    if (status >= kBackward)
        return status == kCulprit ? CellLook{m_theme.failure.rgb()}
                                  : tinted(status == kBackward ? m_theme.backward : m_theme.optimize);
    switch (const auto state = static_cast<ActivityState>(status)) {
    case ActivityState::Computing:
        return {m_theme.tint(m_theme.compute, m_theme.isDark ? 0.58 : 0.76).rgb()};
    case ActivityState::Communicating:
        return {m_theme.tint(m_theme.communication, 0.62).rgb()};
    case ActivityState::Waiting:
        return {m_theme.tint(m_theme.waiting, 0.14).rgb(), Pattern::Hatched};
    case ActivityState::Stuck:
        return {m_theme.tint(m_theme.failure, 0.1).rgb(), Pattern::Stuck};
    case ActivityState::NoData:
        return {m_theme.canvas.rgb(), Pattern::Dashed};
    case ActivityState::Failed:
        return {m_theme.failure.rgb()};
    case ActivityState::Idle:
        return {m_theme.tint(m_theme.waiting, 0.1).rgb()};
    case ActivityState::Finished:
        return {m_theme.tint(m_theme.waiting, 0.34).rgb()};
    default:
        return tinted(m_theme.colorOf(state));
    }
}

QString MeshLooks::nameOfStatus(int status) const {
    static constexpr const char* names[] = {"backward",    "optimizer",   "copying",
                                            "on the host", "starting up", "culprit"};
    if (status >= kBackward)
        return names[status - kBackward];
    const auto state = static_cast<ActivityState>(status);
    return state == ActivityState::Computing && m_summary.has(TimeUse::Backward) ? "forward" : qt(nameOf(state));
}

std::pair<std::int64_t, std::int64_t> MeshLooks::pieceOf(Rank rank) const {
    const Layout& layout = m_shards->layout;
    const Shape coordinates = layout.mesh.coordinatesOf(rank);
    std::pair<std::int64_t, std::int64_t> piece(0, 1);
    for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
        if (const std::int64_t parts = layout.mesh.shape()[axis]; layout.placements[axis].isShard())
            piece = {piece.first * parts + coordinates[axis], piece.second * parts};
    return piece;
}

CellLook MeshLooks::lookOf(ProcessId process) const {
    const CellLook& unknown = m_looks[static_cast<int>(ActivityState::NoData)];
    if (m_shards) {
        const Rank rank = m_recording.processes[process].rank;
        return m_shards->layout.mesh.contains(rank) ? CellLook{Theme::shardColor(pieceOf(rank).first).rgb()} : unknown;
    }
    if (m_mode == MeshMode::State)
        return m_looks[m_statuses[process]];
    if (m_figures[process] < 0)
        return unknown;
    return {Theme::magnitudeColor(m_highest > m_lowest ? (m_figures[process] - m_lowest) / (m_highest - m_lowest) : 0)
                .rgb()};
}

bool MeshLooks::stuck(ProcessId process) const {
    return !m_statuses.empty() && m_recording.processes[process].end == ProcessEnd::Waiting &&
           (m_statuses[process] == kCulprit || m_statuses[process] == static_cast<int>(ActivityState::Stuck));
}

std::optional<ProcessId> MeshLooks::highestOf(std::span<const ProcessId> members) const {
    if (m_figures.empty())
        return std::nullopt;
    return std::ranges::max(members, {}, [&](ProcessId member) { return m_figures[member]; });
}

QString MeshLooks::figureText(double figure) const {
    if (figure < 0)
        return qt(kUnknownText);
    return qt(m_mode == MeshMode::Wait ? formatTime(std::llround(figure)) : formatBytes(std::llround(figure)));
}

QStringList MeshLooks::linesOf(std::span<const ProcessId> members) const {
    if (const std::optional<ProcessId> highest = highestOf(members))
        return {(members.size() > 1 ? "≤ " : "") + figureText(m_figures[*highest])};
    const ProcessId first = members.front();
    const bool alike = std::ranges::all_of(members, [&](ProcessId member) { return lookOf(member) == lookOf(first); });
    if (m_shards) {
        const Rank rank = m_recording.processes[first].rank;
        if (!alike || !m_shards->layout.mesh.contains(rank))
            return {alike ? "none" : "several pieces"};
        const auto [piece, pieces] = pieceOf(rank);
        QString kind = pieces == 1 ? "whole" : QString("piece %1 of %2").arg(piece + 1).arg(pieces);
        if (m_shards->layout.hasPartial())
            kind = pieces == 1 ? "partial" : kind + ", partial";
        if (!m_shards->whole)
            return {kind};
        return {rangeInCell(m_shards->layout.regionOf(*m_shards->whole, rank), *m_shards->whole), kind};
    }
    if (members.size() > 1)
        return {alike ? nameOfStatus(m_statuses[first]) : "mixed"};
    const Activity activity = activityAt(m_recording, first, m_state.cursor);
    QString status = nameOfStatus(m_statuses[first]);
    if (!activity.span || activity.state == ActivityState::Finished || activity.state == ActivityState::Idle) {
        if (m_statuses[first] == kCulprit)
            return {status, qt(nameOf(activity.state))};
        return {status};
    }
    const Phase* part = phaseAt(m_recording.processes[first].parts, m_state.cursor);
    if (part != nullptr && part->microBatch >= 0 && activity.state == ActivityState::Computing)
        status += QString(" %1").arg(part->microBatch);
    return {qt(m_recording.sites[activity.span->site].name), status};
}

QString MeshLooks::caption() const {
    const Selection& selection = m_state.selection;
    if (m_shards)
        return qt(fmt::format("{}{} is {}", selection.variable,
                              m_shards->whole ? " " + formatShape(*m_shards->whole) : "",
                              m_shards->layout.placementsText()));
    const std::string_view source = m_recording.measured ? "measured" : "predicted";
    if (m_mode != MeshMode::State)
        return qt(m_mode == MeshMode::Wait ? fmt::format("Time spent waiting for others in the whole run, {}", source)
                  : m_mode == MeshMode::Bytes ? "Bytes put into communication in the whole run"
                                              : fmt::format("Memory in use at the cursor, {}", source));
    if (selection.process)
        return qt(describeActivity(m_recording, *selection.process, m_state.cursor));
    // One that waits for a culprit says more than the culprit does, since its sentence names both.
    for (const int status : {int(ActivityState::Failed), int(ActivityState::Stuck), int{kCulprit}})
        if (const auto found = std::ranges::find(m_statuses, status); found != m_statuses.end())
            return qt(
                describeActivity(m_recording, static_cast<ProcessId>(found - m_statuses.begin()), m_state.cursor));
    if (const auto oddest = std::ranges::max_element(m_summary.oddness()); oddest->odd() && oddest->size > 0)
        return qt(
            asSentence(m_recording.processes[oddest - m_summary.oddness().begin()].name + " " + describe(*oddest)));
    const std::int64_t hosts = countHosts(m_recording);
    const bool allRanks = m_recording.processes.back().rank >= 0;
    return qt(formatCount(std::ssize(m_recording.processes), allRanks ? "rank" : "process",
                          allRanks ? "ranks" : "processes") +
              (hosts == 0 ? "" : " on " + formatCount(hosts, "host")));
}

std::vector<LegendItem> MeshLooks::legend() const {
    std::array<std::int64_t, kStatuses> counts = {};
    for (const std::uint8_t status : m_statuses)
        ++counts[status];
    std::vector<LegendItem> items;
    // What went wrong comes first, in case the legend is cut short.
    using enum ActivityState;
    for (const int status : {int{kCulprit}, int(Failed), int(NoData), int(Stuck), int(Undecided), int(Computing),
                             int{kBackward}, int{kOptimizing}, int{kCopying}, int{kOnHost}, int{kStartingUp},
                             int(Communicating), int(Waiting), int(Idle), int(Finished)}) {
        if (counts[status] == 0)
            continue;
        LegendItem item{qt(formatCount(counts[status])) + " " + nameOfStatus(status), QColor(m_looks[status].fill)};
        if (status == kCulprit && counts[status] > 1)
            item.label += "s";
        if (const CellLook::Pattern pattern = m_looks[status].pattern; pattern != CellLook::Pattern::Plain) {
            item.outline = pattern == CellLook::Pattern::Stuck ? m_theme.failure : m_theme.waiting;
            item.fill = pattern == CellLook::Pattern::Dashed ? QBrush() : m_theme.hatch(item.outline);
        }
        items.push_back(item);
    }
    if (m_shards) {
        const std::int64_t pieces = pieceOf(m_shards->layout.mesh.ranks().front()).second;
        for (std::int64_t piece = 0; piece < std::min<std::int64_t>(pieces, 16); ++piece)
            items.push_back({pieces == 1 ? "whole" : QString("piece %1").arg(piece + 1), Theme::shardColor(piece)});
    }
    return items;
}

std::optional<std::pair<QString, QString>> MeshLooks::scale() const {
    if (m_figures.empty() || m_highest < 0)
        return std::nullopt;
    return std::pair(figureText(m_lowest), figureText(m_highest));
}

} // namespace shardscope
