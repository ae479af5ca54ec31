#include "ui/scene/mesh_layout.h"

#include "ui/scene/mesh_grids.h"
#include "ui/scene/paint.h"
#include "ui/scene/scene.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace shardscope {
namespace {

using namespace mesh_grids;

constexpr int kLine = 15;
constexpr std::size_t kFewestRanksFolded = 65;
constexpr int kLowestNumberedCell = 16;
/// Labels would take more room than the cells.
constexpr int kLowestLabelledCell = 6;

/// Flows the tables into lines at one size of cell, and cuts those that are too large into blocks.
class Placer {
public:
    Placer(const Recording& recording, std::span<const Table> tables, QSize room, QSize pitch)
        : m_recording(recording), m_room(room), m_pitch(pitch), m_labelled(pitch.height() >= kLowestLabelledCell),
          m_gap(pitch.height() >= 44   ? 8
                : pitch.height() >= 24 ? 4
                : pitch.height() >= 12 ? 2
                : pitch.height() >= 4  ? 1
                                       : 0) {
        for (const Table& table : tables.first(std::min<std::size_t>(tables.size(), 16)))
            m_cornerWidth = std::clamp(static_cast<int>(textWidth(table.title, m_titleFont)) + 7, m_cornerWidth, 60);
        for (const Table& table : tables)
            if (fits() || pitch == QSize(1, 1))
                cut(table);
    }

    bool fits() const { return m_size.width() <= m_room.width() && m_size.height() <= m_room.height(); }
    /// From 0 to 1. A table in one piece reads better than larger cells do, the more so if it is small.
    double wholeness() const { return m_wholeness; }

    MeshLayout build() {
        m_layout = {.size = m_size, .cellSize = m_pitch - QSize(m_gap, m_gap), .gap = m_gap};
        m_layout.cellOf.assign(m_recording.processes.size(), -1);
        for (std::size_t block = 0; block < m_blocks.size(); ++block) {
            addCells(m_blocks[block], static_cast<int>(block));
            if (m_labelled)
                addLabels(m_blocks[block]);
        }
        return std::move(m_layout);
    }

private:
    struct Block {
        const Table* table = nullptr;
        /// In a table with no rows, the columns wrap at `columns.length()`, and `rows` counts the lines.
        Interval rows;
        Interval columns;
        /// The room for labels, and the first cell's corner.
        QSize margin;
        /// The title stands in the corner, on the line of the columns' labels.
        bool titleInCorner = false;
        QPoint corner;
    };

    static bool hasHeader(const Table& table) {
        return !table.grid->axes[table.columnAxis].empty() && elementCount(table.grid->shape) > 1;
    }

    void cut(const Table& table) {
        const Grid& grid = *table.grid;
        const std::int64_t columns = std::ssize(grid.folds[table.columnAxis]);
        const auto fullWidth = [&](int axis) { return grid.labelWidths[axis].first + grid.labelWidths[axis].second; };
        const auto labelWidth = [&](int axis) {
            return m_labelled && !grid.axes[axis].empty() ? static_cast<int>(std::min(fullWidth(axis), 90.0)) + 7 : 0;
        };
        const auto most = [](int room, int pitch) { return std::max<std::int64_t>(room / pitch, 1); };
        const int title = m_labelled && !table.title.isEmpty() ? kLine + 4 : 0;
        const int header = m_labelled && hasHeader(table) ? kLine + m_gap / 2 : 0;
        if (table.rowAxis < 0) {
            if (columns * m_pitch.width() - m_gap <= m_room.width())
                return place({&table, {0, 1}, {0, columns}, {0, title + header}});
            const int left = labelWidth(0);
            const auto wrap = static_cast<std::int64_t>(
                std::bit_floor(static_cast<std::uint64_t>(most(m_room.width() - left + m_gap, m_pitch.width()))));
            m_wholeness = std::min(m_wholeness, wrap < 4 ? 0.7 : 1);
            return place({&table, {0, (columns + wrap - 1) / wrap}, {0, wrap}, {left, title}});
        }
        const int titleWidth = static_cast<int>(textWidth(table.title, m_titleFont)) + 7;
        const bool inCorner =
            title > 0 && header > 0 && titleWidth <= 60 && fullWidth(table.columnAxis) + 4 <= m_pitch.width();
        const QSize margin(std::max(labelWidth(table.rowAxis), inCorner ? std::max(titleWidth, m_cornerWidth) : 0),
                           (inCorner ? 0 : title) + header);
        const auto even = [](std::int64_t count, std::int64_t limit) {
            const std::int64_t parts = (count + limit - 1) / limit;
            return (count + parts - 1) / parts;
        };
        const std::int64_t rows = std::ssize(grid.folds[table.rowAxis]);
        const std::int64_t tall = even(rows, most(m_room.height() - margin.height() + m_gap, m_pitch.height()));
        const std::int64_t wide = even(columns, most(m_room.width() - margin.width() + m_gap, m_pitch.width()));
        if (tall < rows || wide < columns)
            m_wholeness = std::min(m_wholeness, std::max(rows, columns) <= 16 ? 0.3 : 0.7);
        for (std::int64_t row = 0; row < rows; row += tall)
            for (std::int64_t column = 0; column < columns; column += wide)
                place({&table,
                       {row, std::min(row + tall, rows)},
                       {column, std::min(column + wide, columns)},
                       margin,
                       inCorner});
    }

    void place(Block block) {
        const QSize size = block.margin + QSize(static_cast<int>(block.columns.length()) * m_pitch.width() - m_gap,
                                                static_cast<int>(block.rows.length()) * m_pitch.height() - m_gap);
        const int apart = m_labelled ? 6 + m_gap : 2;
        if (m_next.x() > 0 && m_next.x() + size.width() > m_room.width())
            m_next = {0, m_size.height() + apart * 2 / 3 + 1};
        block.corner = m_next + QPoint(block.margin.width(), block.margin.height());
        m_size = m_size.expandedTo(size + QSize(m_next.x(), m_next.y()));
        m_next.rx() += size.width() + apart;
        m_blocks.push_back(block);
    }

    void addMembers(const Grid& grid, std::span<const AxisIndices* const> place, std::size_t axis,
                    std::int64_t position) {
        for (const std::int64_t index : *place[axis]) {
            const std::int64_t at = position * grid.shape[axis] + index;
            if (axis + 1 < place.size())
                addMembers(grid, place, axis + 1, at);
            else if (grid.members[at] >= 0)
                m_layout.members.push_back(grid.members[at]);
        }
    }

    void addCells(const Block& block, int number) {
        const Table& table = *block.table;
        const std::vector<AxisIndices>& columns = table.grid->folds[table.columnAxis];
        std::vector<const AxisIndices*> place = table.place;
        // The host of each cell in the row above and of those so far in this one; -1 if it has none, or several.
        std::vector<int> hosts(block.columns.length(), -1);
        for (int row = 0; row < block.rows.length(); ++row) {
            for (int column = 0; column < block.columns.length(); ++column) {
                const std::int64_t index =
                    block.columns.start + column + (table.rowAxis < 0 ? row * block.columns.length() : 0);
                if (index >= std::ssize(columns))
                    break;
                place[table.columnAxis] = &columns[index];
                if (table.rowAxis >= 0)
                    place[table.rowAxis] = &table.grid->folds[table.rowAxis][block.rows.start + row];
                const std::int64_t first = std::ssize(m_layout.members);
                addMembers(*table.grid, place, 0, 0);
                const MeshCell cell{
                    {block.corner + QPoint(column * m_pitch.width(), row * m_pitch.height()), m_layout.cellSize},
                    {first, std::ssize(m_layout.members)},
                    number};
                const int above = std::exchange(hosts[column], hostOf(cell));
                if (cell.members.length() == 0)
                    continue;
                for (const ProcessId member : m_layout.membersOf(cell))
                    if (m_layout.cellOf[member] < 0)
                        m_layout.cellOf[member] = static_cast<int>(m_layout.cells.size());
                m_layout.cells.push_back(cell);
                addBoundaries(cell.rect, hosts[column], column > 0 ? hosts[column - 1] : -1, above);
            }
        }
    }

    int hostOf(const MeshCell& cell) const {
        int host = -1;
        for (const ProcessId member : m_layout.membersOf(cell))
            if (const int next = m_recording.processes[member].host;
                std::exchange(host, next) != next && member != m_layout.members[cell.members.start])
                return -1;
        return host;
    }

    void addBoundaries(const QRect& cell, int host, int left, int above) {
        if (host < 0 || m_gap < 2 || hasServers(m_recording))
            return;
        const QRectF edge = QRectF(cell).adjusted(-m_gap / 2.0, -m_gap / 2.0, m_gap / 2.0, m_gap / 2.0);
        if (left >= 0 && left != host)
            m_layout.hostBoundaries.emplace_back(edge.topLeft(), edge.bottomLeft());
        if (above >= 0 && above != host)
            m_layout.hostBoundaries.emplace_back(edge.topLeft(), edge.topRight());
    }

    void addLabels(const Block& block) {
        const Table& table = *block.table;
        const Grid& grid = *table.grid;
        const QPointF origin = block.corner - QPoint(block.margin.width(), block.margin.height());
        const auto width = static_cast<qreal>(block.columns.length() * m_pitch.width() - m_gap);
        const QSize cell = m_layout.cellSize;
        const std::vector<AxisIndices>& columns = grid.folds[table.columnAxis];
        if (!table.title.isEmpty())
            m_layout.labels.push_back(
                {{origin, QSizeF(block.margin.width() + (block.titleInCorner ? 0 : width + 6), kLine)},
                 table.title,
                 Qt::AlignLeft | Qt::AlignVCenter,
                 true});
        const auto strideFor = [](qreal needed, int pitch) {
            return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::ceil(needed / pitch))));
        };
        for (int row = 0; block.margin.width() > 0 && row < block.rows.length();
             row += strideFor(12, m_pitch.height())) {
            const QString text = table.rowAxis < 0
                                     ? textOf(grid, 0, {columns[row * block.columns.length()].front()})
                                     : textOf(grid, table.rowAxis, grid.folds[table.rowAxis][block.rows.start + row]);
            m_layout.labels.push_back(
                {QRectF(origin.x(), block.corner.y() + row * m_pitch.height(), block.margin.width() - 6, cell.height()),
                 text, Qt::AlignRight | Qt::AlignVCenter});
        }
        if (!hasHeader(table) || (table.rowAxis < 0 && block.margin.width() > 0))
            return;
        // Each column is named in full if there is room. Else the axis is named once, before the numbers.
        const auto [name, widest] = grid.labelWidths[table.columnAxis];
        const QString axis = qt(grid.axes[table.columnAxis]);
        const bool inFull = name + widest + 4 <= m_pitch.width() || block.margin.width() == 0;
        const qreal top = block.corner.y() - kLine - m_gap / 2.0;
        if (!inFull)
            m_layout.labels.push_back(
                {{origin.x(), top, block.margin.width() - 6.0, kLine}, axis, Qt::AlignRight | Qt::AlignVCenter});
        const int stride = strideFor(widest + 3 + (inFull ? name : 0), m_pitch.width());
        for (int column = 0; column < block.columns.length(); column += stride) {
            const AxisIndices& indices = columns[block.columns.start + column];
            const QRectF box(block.corner.x() + column * m_pitch.width(), top, stride * m_pitch.width() - m_gap, kLine);
            m_layout.labels.push_back(
                {stride == 1 ? box.adjusted(-m_gap / 2.0, 0, m_gap / 2.0, 0) : box,
                 inFull ? textOf(grid, table.columnAxis, indices) : textOf(indices, grid.shape[table.columnAxis]),
                 stride == 1 ? Qt::AlignCenter : Qt::AlignLeft | Qt::AlignVCenter});
        }
    }

    const Recording& m_recording;
    QFont m_titleFont = Theme::font(11, QFont::DemiBold);
    /// One for all tables, so that those above one another line up.
    int m_cornerWidth = 0;
    QSize m_room;
    QSize m_pitch;
    bool m_labelled;
    int m_gap;
    std::vector<Block> m_blocks;
    QPoint m_next;
    QSize m_size = {0, 0};
    double m_wholeness = 1;
    MeshLayout m_layout;
};

MeshLayout fitted(const Recording& recording, const std::vector<Grid>& grids, QSize room) {
    std::vector<Table> tables;
    std::int64_t cells = 0;
    for (const Grid& grid : grids) {
        addTables(grid, tables);
        std::int64_t count = 1;
        for (const std::vector<AxisIndices>& folds : grid.folds)
            count *= std::ssize(folds);
        cells += count;
    }
    std::optional<Placer> best;
    double bestWorth = 0;
    for (const int height :
         {104, 88, 76, 66, 58, 52, 46, 42, 38, 35, 32, 29, 26, 23, 20, 18, 16, 14, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1}) {
        for (const double aspect : {3.0, 2.6, 2.3, 2.0, 1.75, 1.5, 1.25, 1.0}) {
            const QSize pitch(std::min(static_cast<int>(height * aspect), 190), height);
            // A cell is as good as the text that it can hold, which wants width more than height.
            double worth = std::min<double>(height, pitch.width() / (height >= 30 ? 1.9 : 1.4)) +
                           0.002 * height * aspect + 0.01 * height;
            if (worth <= bestWorth || cells * pitch.width() * height > std::int64_t{room.width()} * room.height() * 2)
                continue;
            Placer placer(recording, tables, room, pitch);
            worth *= placer.wholeness();
            if (placer.fits() && worth > bestWorth) {
                best.emplace(std::move(placer));
                bestWorth = worth;
            }
        }
    }
    return best ? best->build() : Placer(recording, tables, room, {1, 1}).build();
}

} // namespace

const MeshCell* MeshLayout::cellAt(QPointF point) const {
    const qreal reach = gap / 2.0;
    const auto found = std::ranges::find_if(cells, [&](const MeshCell& cell) {
        const QRectF rect = QRectF(cell.rect).adjusted(-reach, -reach, reach, reach);
        return point.x() >= rect.left() && point.x() < rect.right() && point.y() >= rect.top() &&
               point.y() < rect.bottom();
    });
    return found == cells.end() ? nullptr : &*found;
}

const MeshCell* MeshLayout::neighbourOf(const MeshCell& cell, QPoint direction) const {
    const MeshCell* nearest = nullptr;
    int least = std::numeric_limits<int>::max();
    for (const MeshCell& other : cells) {
        const QPoint offset = other.rect.topLeft() - cell.rect.topLeft();
        const int along = QPoint::dotProduct(offset, direction);
        const int cost = along + 8 * (offset.manhattanLength() - along);
        if (along > 0 && cost < least) {
            nearest = &other;
            least = cost;
        }
    }
    return nearest;
}

MeshLayout layOutMesh(const RecordingSummary& summary, std::span<const NamedMesh> meshes, QSize room, bool fold) {
    const Recording& recording = summary.recording();
    std::vector<Grid> grids = gridsOf(recording, meshes);
    for (Grid& grid : grids)
        foldGrid(grid, {});
    MeshLayout layout = fitted(recording, grids, room);
    if (!fold || recording.processes.size() < kFewestRanksFolded ||
        (recording.processes.size() <= 256 && layout.cellSize.height() >= kLowestNumberedCell))
        return layout;
    const std::vector<int> likeness = likenessOf(recording, summary.oddness());
    for (Grid& grid : grids)
        foldGrid(grid, likeness);
    MeshLayout folded = fitted(recording, grids, room);
    folded.folded = true;
    return folded.cells.size() * 2 <= layout.cells.size() ? folded : layout;
}

} // namespace shardscope
