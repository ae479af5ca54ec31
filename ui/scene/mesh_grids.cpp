#include "ui/scene/mesh_grids.h"

#include "ui/scene/paint.h"
#include "ui/scene/scene.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope::mesh_grids {
namespace {

constexpr const char* kOther = "other";
/// Up to this many hosts, each is a table of its own; beyond, each is a row.
constexpr std::size_t kMostTitledHosts = 4;

void addHostGrids(const Recording& recording, const std::vector<ProcessId>& processes, std::vector<Grid>& grids) {
    std::map<int, std::vector<ProcessId>> byHost;
    for (const ProcessId process : processes)
        byHost[recording.processes[process].host].push_back(process);
    if (byHost.size() <= kMostTitledHosts || byHost.begin()->first < 0 ||
        byHost.rbegin()->first > 4 * std::ssize(byHost)) {
        for (auto& [host, members] : byHost) {
            const QString name = host >= 0                             ? QString("host %1").arg(host)
                                 : grids.empty() && byHost.size() == 1 ? ""
                                                                       : "others";
            grids.push_back({name, {""}, {std::ssize(members)}, std::move(members)});
        }
        return;
    }
    Grid grid{{}, {"host", "device"}, {byHost.rbegin()->first + 1, 0}};
    for (const auto& [host, members] : byHost)
        grid.shape[1] = std::max(grid.shape[1], std::ssize(members));
    grid.members.assign(elementCount(grid.shape), -1);
    for (const auto& [host, members] : byHost)
        std::ranges::copy(members, grid.members.begin() + host * grid.shape[1]);
    grids.push_back(std::move(grid));
}

/// A few ranks face their servers across an empty column, which the messages cross. Many get a table for each side.
void addRoleGrids(const Recording& recording, const std::vector<ProcessId>& processes, std::vector<Grid>& grids) {
    constexpr std::int64_t kMostFacing = 8;
    std::vector<ProcessId> ranks;
    std::vector<ProcessId> servers;
    for (const ProcessId process : processes)
        (recording.processes[process].rank >= 0 ? ranks : servers).push_back(process);
    const std::int64_t rows = std::max(std::ssize(ranks), std::ssize(servers));
    if (rows > kMostFacing) {
        if (!ranks.empty())
            grids.push_back({"workers", {""}, {std::ssize(ranks)}, ranks});
        grids.push_back({"servers", {""}, {std::ssize(servers)}, servers});
        return;
    }
    Grid grid{{}, {"", ""}, {rows, 3}, std::vector<ProcessId>(rows * 3, -1)};
    const auto fill = [&](const std::vector<ProcessId>& side, int column) {
        for (std::int64_t i = 0; i < std::ssize(side); ++i)
            grid.members[((rows - std::ssize(side)) / 2 + i) * 3 + column] = side[i];
    };
    fill(ranks, 0);
    fill(servers, 2);
    grids.push_back(std::move(grid));
}

/// Whether `part` is `whole` again, or one of the tables that it is drawn as, such as a stage of a pipeline.
bool showsAsTable(const Grid& whole, const Grid& part) {
    if (whole.shape == part.shape)
        return whole.members == part.members;
    if (part.shape.size() != 2 || whole.shape.size() != 3 ||
        !std::ranges::equal(part.shape, std::span(whole.shape).last(2)) ||
        !std::ranges::equal(part.axes, std::span(whole.axes).last(2)))
        return false;
    for (auto table = whole.members.begin(); table != whole.members.end(); table += std::ssize(part.members))
        if (std::equal(part.members.begin(), part.members.end(), table))
            return true;
    return false;
}

/// Enough for the number of any index along this axis.
qreal widestNumber(const Grid& grid, int axis) {
    const QFont font = Theme::font(10);
    qreal width = textWidth(QString(QString::number(grid.shape[axis] - 1).size(), '4'), font);
    for (const AxisIndices& indices : grid.folds[axis])
        if (indices.size() > 1)
            width = std::max(width, textWidth(textOf(indices, grid.shape[axis]), font));
    return std::ceil(width);
}

} // namespace

bool hasServers(const Recording& recording) {
    return !recording.measured && !recording.processes.empty() && recording.processes.front().rank >= 0 &&
           recording.processes.back().rank < 0;
}

std::vector<Grid> gridsOf(const Recording& recording, std::span<const NamedMesh> meshes) {
    std::vector<Grid> grids;
    std::vector<bool> placed(recording.processes.size(), false);
    for (const NamedMesh& named : meshes) {
        Grid grid{qt(named.name), named.mesh.axisNames(), named.mesh.shape()};
        for (const Rank rank : named.mesh.ranks())
            grid.members.push_back(processOfRank(recording, rank));
        const auto shows = [&](const Grid& other) { return showsAsTable(other, grid); };
        if (grid.members.empty() || grid.shape.empty() || std::ranges::any_of(grids, shows))
            continue;
        for (const ProcessId member : grid.members)
            if (member >= 0)
                placed[member] = true;
        grids.push_back(std::move(grid));
    }
    std::vector<ProcessId> others;
    for (ProcessId process = 0; process < std::ssize(placed); ++process)
        if (!placed[process])
            others.push_back(process);
    if (grids.size() == 1 && others.empty())
        grids[0].name.clear();
    if (hasServers(recording))
        addRoleGrids(recording, others, grids);
    else if (!others.empty())
        addHostGrids(recording, others, grids);
    return grids;
}

QString textOf(const AxisIndices& indices, std::int64_t length) {
    if (indices.size() == 1)
        return QString::number(indices[0]);
    if (indices.back() - indices.front() + 1 == std::ssize(indices))
        return QString("%1–%2").arg(indices.front()).arg(indices.back());
    if (std::ssize(indices) * 2 > length)
        return kOther;
    return QString("%1, %2").arg(indices[0]).arg(indices[1]) + (indices.size() > 2 ? "…" : "");
}

QString textOf(const Grid& grid, int axis, const AxisIndices& indices) {
    const QString name = qt(grid.axes[axis]);
    const QString text = textOf(indices, grid.shape[axis]);
    return (text == kOther ? text + " " + name : name + " " + text).trimmed();
}

void foldGrid(Grid& grid, const std::vector<int>& likeness) {
    std::vector<int> values(grid.members.size());
    std::iota(values.begin(), values.end(), 0);
    for (std::size_t place = 0; place < values.size() && !likeness.empty(); ++place)
        values[place] = grid.members[place] < 0 ? -1 : likeness[grid.members[place]];
    grid.folds = foldAxes(grid.shape, values);
    grid.labelWidths.clear();
    for (int axis = 0; axis < std::ssize(grid.shape); ++axis)
        grid.labelWidths.emplace_back(textWidth(qt(grid.axes[axis]), Theme::font(10)) + 4, widestNumber(grid, axis));
}

void addTables(const Grid& grid, std::vector<Table>& tables) {
    std::vector<int> axes(grid.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::stable_sort(axes, {}, [&](int axis) { return grid.folds[axis].size(); });
    const auto outer = std::max<std::ptrdiff_t>(std::ssize(axes) - 2, 0);
    std::sort(axes.begin(), axes.begin() + outer);
    std::sort(axes.begin() + outer, axes.end());
    std::vector<Table> made = {{&grid, grid.name, std::vector<const AxisIndices*>(axes.size()),
                                axes.size() > 1 ? axes[outer] : -1, axes.back()}};
    for (const int axis : std::span(axes).first(outer)) {
        std::vector<Table> split;
        for (const Table& table : made) {
            for (const AxisIndices& indices : grid.folds[axis]) {
                Table& part = split.emplace_back(table);
                part.place[axis] = &indices;
                part.title += (part.title.isEmpty() ? "" : ", ") + textOf(grid, axis, indices);
            }
        }
        made = std::move(split);
    }
    std::ranges::move(made, std::back_inserter(tables));
}

} // namespace shardscope::mesh_grids
