#pragma once

// Where the mesh's cells lie. The cursor and the selection play no part, so cells stay put while the user steps.

#include "recording/summary.h"
#include "sharding/mesh.h"

#include <QLineF>
#include <QRect>
#include <QString>

namespace shardscope {

struct MeshCell {
    QRect rect;
    /// Positions in `MeshLayout::members`: one process, or several alike ones.
    Interval members;
    /// Cells that are drawn as one table have the same number.
    int block = 0;
};

struct MeshLabel {
    QRectF rect;
    QString text;
    Qt::Alignment alignment = Qt::AlignCenter;
    bool heading = false;
};

struct MeshLayout {
    /// From (0, 0), with the labels.
    QSize size;
    QSize cellSize;
    int gap = 0;
    bool folded = false;
    std::vector<MeshCell> cells;
    std::vector<ProcessId> members;
    /// By process: its first cell. A rank that is on several meshes has several.
    std::vector<int> cellOf;
    std::vector<MeshLabel> labels;
    std::vector<QLineF> hostBoundaries;

    std::span<const ProcessId> membersOf(const MeshCell& cell) const {
        return std::span(members).subspan(cell.members.start, cell.members.length());
    }
    /// The gap around a cell counts as part of it.
    const MeshCell* cellAt(QPointF point) const;
    /// The nearest cell in a direction such as (1, 0), or null.
    const MeshCell* neighbourOf(const MeshCell& cell, QPoint direction) const;
};

/// The largest cells that fit in `room`. Processes that are on no mesh go by host. With `fold`, slices of
/// alike ranks become one, where there are too many ranks to number each.
MeshLayout layOutMesh(const RecordingSummary& summary, std::span<const NamedMesh> meshes, QSize room, bool fold);

} // namespace shardscope
