#pragma once

// From meshes of any number of axes to tables of two.

#include "recording/folding.h"
#include "sharding/mesh.h"

#include <QString>

namespace shardscope::mesh_grids {

/// A mesh, or some hosts. A place with no process holds -1.
struct Grid {
    QString name;
    std::vector<std::string> axes;
    Shape shape;
    std::vector<ProcessId> members;
    /// For each axis, the indices that each of its rows, columns or tables stands for.
    std::vector<std::vector<AxisIndices>> folds;
    /// For each axis, the widths of its name and of its widest number.
    std::vector<std::pair<qreal, qreal>> labelWidths;
};

/// Two axes of a grid, at one place on its other axes. A grid of one axis has no rows.
struct Table {
    const Grid* grid = nullptr;
    QString title;
    std::vector<const AxisIndices*> place;
    int rowAxis = -1;
    int columnAxis = 0;
};

/// Whether the ranks talk to servers. Then a process's role matters more than its host.
bool hasServers(const Recording& recording);
/// One for each distinct mesh, and then the other processes by host, or by role where there are servers.
std::vector<Grid> gridsOf(const Recording& recording, std::span<const NamedMesh> meshes);
/// With no likeness, every index stands alone.
void foldGrid(Grid& grid, const std::vector<int>& likeness);
/// The two longest axes make the rows and columns, so that there are as few tables as can be.
void addTables(const Grid& grid, std::vector<Table>& tables);

/// "3", "0–7", "1, 5"; or "other" for scattered indices that are most of an axis.
QString textOf(const AxisIndices& indices, std::int64_t length);
/// The same with the name of the axis.
QString textOf(const Grid& grid, int axis, const AxisIndices& indices);

} // namespace shardscope::mesh_grids
