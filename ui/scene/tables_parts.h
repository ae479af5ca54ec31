#pragma once

// The parts of the picture of the tables. Each paints into a box, and notes what is under the pointer as it goes.

#include "ui/scene/paint.h"
#include "ui/scene/tables_scene.h"

namespace shardscope {

struct TablesCanvas {
    QPainter& painter;
    const Theme& theme;
    const TablesPicture& picture;
    /// Null while only painting.
    std::vector<Hit>* hits = nullptr;

    const Workspace& workspace() const { return *picture.state.workspace; }
    const ps::Load& load() const { return picture.load; }
    /// Pulls and pushes keep these colours in every part.
    QColor pullColor() const { return theme.isDark ? theme.backward : theme.compute; }
    QColor pushColor() const { return theme.communication; }
    /// Draws a part's heading, and gives the rest of its box.
    QRectF heading(const QRectF& box, const QString& title, const QString& note) const;
    void small(const QRectF& box, const QString& text, const QColor& color,
               Qt::Alignment alignment = Qt::AlignLeft) const;
    /// The selection that picking this process makes: the table and the key stay.
    Selection picking(std::optional<ProcessId> process) const;
};

/// `items` in at most `most` runs of equal length, so that any number of processes fits.
struct TablesBins {
    TablesBins(int itemCount, int most)
        : items(itemCount), each(std::max(1, (items + std::max(most, 1) - 1) / std::max(most, 1))) {}

    int count() const { return (items + each - 1) / each; }
    int of(int item) const { return item / each; }
    int first(int bin) const { return bin * each; }
    int end(int bin) const { return std::min(items, (bin + 1) * each); }
    /// "3" or "4–7".
    QString label(int bin) const;

    int items;
    int each;
};

/// The sums of `cells`, which is `Load::pulled` or `pushed`, by bin of workers and then of servers.
std::vector<Bytes> binnedBytes(const ps::Load& load, std::span<const Bytes> cells, const TablesBins& workers,
                               const TablesBins& servers);
QString serverTooltip(const ps::Load& load, const TablesBins& bins, int bin);

void drawTablesFlow(const TablesCanvas& canvas, const QRectF& box);
void drawTablesMatrices(const TablesCanvas& canvas, const QRectF& box);
void drawTablesServers(const TablesCanvas& canvas, const QRectF& box);
void drawTablesKeys(const TablesCanvas& canvas, const QRectF& box);

} // namespace shardscope
