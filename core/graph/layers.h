#pragma once

// Lays out the boxes of one group from top to bottom, in columns like a newspaper's.

#include "graph/layout_process.h"

#include <span>

namespace shardscope::graph {

struct Point {
    double x = 0;
    double y = 0;
};

struct Rect {
    double x = 0;
    double y = 0;
    double width = 0;
    double height = 0;

    double right() const { return x + width; }
    double bottom() const { return y + height; }
    double middle() const { return x + width / 2; }
};

/// An edge may span this many layers. Graphviz's time grows quickly with longer ones, and nobody can follow them.
inline constexpr int kLongestEdge = 8;

struct Link {
    int from = 0;
    int to = 0;
    /// Where it leaves its box, from the box's left; and where it arrives, if that matters.
    double fromX = 0;
    std::optional<double> toX;
};

struct Cell {
    int layer = 0;
    int column = 0;
};

/// Gives each box its layer, and cuts the layers into as many columns as bring the whole nearest to `aspect`, its
/// width over its height. Links that do not go to a later box are ignored.
std::vector<Cell> assignCells(std::span<const Rect> boxes, std::span<const Link> links, double aspect);

/// Whether a link is too long to draw, and must be cut into stubs.
bool isLong(const Cell& from, const Cell& to);

struct Arrangement {
    double width = 0;
    double height = 0;
    /// For each link. Points that differ in both x and y are joined by a curve that is upright at both ends.
    std::vector<std::vector<Point>> routes;
};

/// Sets each box's position. No link may be long.
Result<Arrangement> arrange(std::span<Rect> boxes, std::span<const Cell> cells, std::span<const Link> links,
                            LayoutProcess& process, const std::stop_token& stop);

} // namespace shardscope::graph
