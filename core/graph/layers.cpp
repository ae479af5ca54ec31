#include "graph/layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope::graph {
namespace {

constexpr double kLayerGap = 15;
constexpr double kBoxGap = 16;
constexpr double kGutter = 30;
/// Between edges that run side by side from one column to the next.
constexpr double kLane = 6;
constexpr double kShortestColumn = 440;

/// The members of each connected part, in order of their first.
template <typename Edges>
std::vector<std::vector<int>> partsOf(std::size_t count, const Edges& edges) {
    std::vector<int> leaders(count);
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leaderOf = [&](int member) {
        while (leaders[member] != member)
            member = leaders[member] = leaders[leaders[member]];
        return member;
    };
    for (const auto& edge : edges) {
        const int a = leaderOf(edge.from);
        const int b = leaderOf(edge.to);
        leaders[std::max(a, b)] = std::min(a, b);
    }
    std::vector<std::vector<int>> parts(count);
    for (int member = 0; member < std::ssize(leaders); ++member)
        parts[leaderOf(member)].push_back(member);
    std::erase_if(parts, [](const std::vector<int>& part) { return part.empty(); });
    return parts;
}

/// Longest paths, except that a box with no more edges in than out sinks to just above its first reader.
void assignLayers(std::vector<Cell>& cells, std::vector<Link> links) {
    std::ranges::sort(links, {}, &Link::from);
    std::vector<int> surplus(cells.size());
    for (const Link& link : links) {
        cells[link.to].layer = std::max(cells[link.to].layer, cells[link.from].layer + 1);
        ++surplus[link.from];
        --surplus[link.to];
    }
    for (int box = static_cast<int>(cells.size()) - 1; box >= 0; --box) {
        std::optional<int> reader;
        for (const Link& link : links)
            if (link.from == box)
                reader = std::min(reader.value_or(cells[link.to].layer), cells[link.to].layer);
        if (reader && surplus[box] >= 0)
            cells[box].layer = *reader - 1;
    }
}

/// Unconnected parts fill rows, so that many of them make a grid.
void stackParts(std::vector<Cell>& cells, std::span<const Rect> boxes, const std::vector<Link>& links, double aspect) {
    double area = 0;
    for (const Rect& box : boxes)
        area += (box.width + kBoxGap) * (box.height + kLayerGap);
    const double room = std::max(std::sqrt(area * aspect) * 1.1, 320 * aspect);
    double used = 0;
    int top = 0;
    int bottom = 0;
    for (const std::vector<int>& part : partsOf(boxes.size(), links)) {
        double width = 0;
        for (const int box : part)
            width = std::max(width, boxes[box].width + kBoxGap);
        if (used > 0 && used + width > room) {
            used = 0;
            top = bottom + 2; // the layer between is for stubs
        }
        used += width;
        for (const int box : part)
            bottom = std::max(bottom, cells[box].layer += top);
    }
}

struct Band {
    double top = 0;
    double height = 0;
    double width = 0;
    /// The edges that come in from above.
    int crossing = 0;
};

/// The column of each layer, for columns of about equal height that are cut where few edges cross.
std::vector<int> cutInto(int columns, const std::vector<Band>& bands, double total) {
    constexpr double kCostOfCrossing = 60;
    std::vector<int> columnOf(bands.size());
    std::size_t start = 0;
    for (int column = 1; column < columns && start + 1 < bands.size(); ++column) {
        const double wanted = bands[start].top + (total - bands[start].top) / (columns - column + 1);
        const auto cost = [&](const Band& band) {
            return std::abs(band.top - wanted) + kCostOfCrossing * band.crossing;
        };
        start = static_cast<std::size_t>(
            std::ranges::min_element(bands.begin() + static_cast<std::ptrdiff_t>(start) + 1, bands.end(), {}, cost) -
            bands.begin());
        std::fill(columnOf.begin() + static_cast<std::ptrdiff_t>(start), columnOf.end(), column);
    }
    return columnOf;
}

void assignColumns(std::vector<Cell>& cells, std::span<const Rect> boxes, const std::vector<Link>& links,
                   double aspect) {
    std::vector<Band> bands(std::ranges::max(cells, {}, &Cell::layer).layer + 1);
    for (std::size_t box = 0; box < boxes.size(); ++box) {
        Band& band = bands[cells[box].layer];
        band.height = std::max(band.height, boxes[box].height + kLayerGap);
        band.width += (boxes[box].width + kBoxGap) * (band.width > 0 ? 1.5 : 1); // neighbours are seldom snug
    }
    for (const Link& link : links)
        if (!isLong(cells[link.from], cells[link.to]))
            for (int layer = cells[link.from].layer + 1; layer <= cells[link.to].layer; ++layer)
                ++bands[layer].crossing;
    double total = 0;
    for (Band& band : bands)
        band.top = std::exchange(total, total + band.height);

    std::vector<int> best;
    double leastExtent = 0;
    for (int columns = 1; columns <= std::ssize(bands); ++columns) {
        const std::vector<int> columnOf = cutInto(columns, bands, total);
        std::vector<Band> sizes(columns);
        for (std::size_t layer = 0; layer < bands.size(); ++layer) {
            sizes[columnOf[layer]].height += bands[layer].height;
            sizes[columnOf[layer]].width = std::max(sizes[columnOf[layer]].width, bands[layer].width + kGutter);
        }
        double width = 0;
        double height = kShortestColumn;
        for (const Band& size : sizes) {
            width += size.width;
            height = std::max(height, size.height);
        }
        // Another column has to be worth the jump that the eye makes to it.
        if (const double extent = std::max(width / aspect, height); best.empty() || extent < 0.88 * leastExtent) {
            best = columnOf;
            leastExtent = extent;
        }
    }
    for (Cell& cell : cells)
        cell.column = best[cell.layer];
}

/// A box, or the place where an edge passes through a layer.
struct Vertex {
    Cell cell;
    double width = 0;
    double x = 0;
};

struct Column {
    std::map<int, Band> bands;
    double left = 0;
    double width = 0;
    double bottom = 0;
};

class Arranger {
public:
    Arranger(std::span<Rect> boxes, std::span<const Cell> cells, std::span<const Link> links)
        : m_boxes(boxes), m_links(links), m_columns(std::ranges::max(cells, {}, &Cell::column).column + 1),
          m_leaving(m_columns.size()) {
        for (std::size_t box = 0; box < boxes.size(); ++box) {
            m_vertices.push_back({cells[box], boxes[box].width});
            Band& band = m_columns[cells[box].column].bands[cells[box].layer];
            band.height = std::max(band.height, boxes[box].height);
        }
        for (const Link& link : links)
            addPath(link);
    }

    Result<Arrangement> run(LayoutProcess& process, const std::stop_token& stop) {
        std::vector<std::map<int, double>> rightEdges(m_columns.size());
        for (const std::vector<int>& part : partsOf(m_vertices.size(), m_edges)) {
            SS_TRY(solve(part, process, stop));
            pushLeft(part, rightEdges[m_vertices[part[0]].cell.column]);
        }
        for (int column = 0; column < std::ssize(m_leaving); ++column)
            std::ranges::stable_sort(m_leaving[column], std::greater(),
                                     [&](std::size_t link) { return exitOf(link, column); });
        Arrangement arrangement;
        for (std::size_t index = 0; index < m_columns.size(); ++index) {
            Column& column = m_columns[index];
            const double lanes = kLane * static_cast<double>(m_leaving[index].size());
            column.left = index == 0 ? 0 : arrangement.width + kGutter + kLane * std::ssize(m_leaving[index - 1]);
            stackBands(static_cast<int>(index));
            arrangement.width = column.left + column.width;
            arrangement.height = std::max(arrangement.height, column.bottom + (lanes > 0 ? lanes + 4 : 0));
        }
        for (Vertex& vertex : m_vertices)
            vertex.x += m_columns[vertex.cell.column].left;
        for (std::size_t box = 0; box < m_boxes.size(); ++box) {
            m_boxes[box].x = m_vertices[box].x - m_boxes[box].width / 2;
            m_boxes[box].y = bandOf(static_cast<int>(box)).top;
        }
        // A box that only feeds others, such as a stub, stays close to them beside a tall neighbour.
        for (const Link& link : m_links)
            if (std::ranges::find(m_links, link.from, &Link::to) == m_links.end())
                m_boxes[link.from].y = bandOf(link.from).top + bandOf(link.from).height - m_boxes[link.from].height;
        for (std::size_t link = 0; link < m_links.size(); ++link)
            arrangement.routes.push_back(routeOf(link));
        separateArrivals(arrangement.routes);
        return arrangement;
    }

private:
    Band& bandOf(int vertex) { return m_columns[m_vertices[vertex].cell.column].bands[m_vertices[vertex].cell.layer]; }

    /// Where a link leaves the foot of a column. The rightmost takes the innermost lane, so that none cross.
    double exitOf(std::size_t link, int column) const {
        const std::vector<int>& path = m_paths[link];
        const int last = *std::find_if(path.rbegin(), path.rend(),
                                       [&](int vertex) { return m_vertices[vertex].cell.column == column; });
        return m_vertices[last].x + (last == path.front() ? m_links[link].fromX - m_vertices[last].width / 2 : 0);
    }

    void addPath(const Link& link) {
        std::vector<int> path = {link.from};
        const Cell goal = m_vertices[link.to].cell;
        for (Cell cell = m_vertices[link.from].cell; path.back() != link.to;) {
            const bool turns = cell.column < goal.column && cell.layer >= m_columns[cell.column].bands.rbegin()->first;
            if (turns)
                m_leaving[cell.column].push_back(m_paths.size());
            cell = turns ? Cell{m_columns[cell.column + 1].bands.begin()->first, cell.column + 1}
                         : Cell{cell.layer + 1, cell.column};
            const bool arrived = cell.column == goal.column && cell.layer >= goal.layer;
            if (!arrived) {
                m_vertices.push_back({cell, 2});
                m_columns[cell.column].bands.try_emplace(cell.layer);
            }
            const int next = arrived ? link.to : static_cast<int>(m_vertices.size()) - 1;
            if (!turns)
                m_edges.push_back({path.back(), next, arrived && path.size() == 1 ? 4 : arrived ? 1 : 2});
            path.push_back(next);
        }
        m_paths.push_back(std::move(path));
    }

    Result<void> solve(const std::vector<int>& part, LayoutProcess& process, const std::stop_token& stop) {
        const auto layerOf = [&](int vertex) { return m_vertices[vertex].cell.layer; };
        if (layerOf(std::ranges::max(part, {}, layerOf)) - layerOf(std::ranges::min(part, {}, layerOf)) + 1 ==
            std::ssize(part))
            return {}; // a plain chain
        LayerProblem problem;
        const auto indexOf = [&](int vertex) {
            return static_cast<int>(std::ranges::lower_bound(part, vertex) - part.begin());
        };
        for (const int vertex : part)
            problem.widths.push_back(static_cast<int>(std::ceil(m_vertices[vertex].width)));
        for (const LayerProblem::Edge& edge : m_edges)
            if (std::ranges::binary_search(part, edge.from))
                problem.edges.push_back({indexOf(edge.from), indexOf(edge.to), edge.weight});
        const std::vector<double> middles = SS_TRY(process.solve(problem, stop));
        for (std::size_t i = 0; i < part.size(); ++i)
            m_vertices[part[i]].x = middles[i];
        return {};
    }

    /// Moves a part as far left as the parts before it allow.
    void pushLeft(const std::vector<int>& part, std::map<int, double>& rightEdges) {
        double shift = -std::numeric_limits<double>::infinity();
        for (const int vertex : part)
            shift = std::max(shift, rightEdges[m_vertices[vertex].cell.layer] - m_vertices[vertex].x +
                                        m_vertices[vertex].width / 2);
        for (const int index : part) {
            Vertex& vertex = m_vertices[index];
            vertex.x += std::round(shift);
            const double right = vertex.x + vertex.width / 2;
            rightEdges[vertex.cell.layer] = std::max(rightEdges[vertex.cell.layer], right + kBoxGap);
            m_columns[vertex.cell.column].width = std::max(m_columns[vertex.cell.column].width, right);
        }
    }

    /// Edges that go far sideways get more room to do it in.
    void stackBands(int index) {
        std::map<int, double> slants;
        for (std::size_t link = 0; link < m_links.size(); ++link)
            for (std::size_t i = 1; i < m_paths[link].size(); ++i) {
                const Vertex& from = m_vertices[m_paths[link][i - 1]];
                const Vertex& to = m_vertices[m_paths[link][i]];
                const bool ported = i + 1 == m_paths[link].size() && m_links[link].toX;
                const double start = i == 1 ? from.x - from.width / 2 + m_links[link].fromX : from.x;
                const double end = ported ? to.x - to.width / 2 + *m_links[link].toX : to.x;
                if (from.cell.column == index && to.cell.column == index)
                    slants[to.cell.layer] = std::max(slants[to.cell.layer], std::abs(end - start) - 30);
            }
        Column& column = m_columns[index];
        column.bottom =
            index > 0 && !m_leaving[index - 1].empty() ? kLane * std::ssize(m_leaving[index - 1]) - 4 : -kLayerGap;
        for (auto& [layer, band] : column.bands) {
            band.top = std::round(column.bottom + kLayerGap + std::min(30.0, slants[layer] * 0.13));
            column.bottom = band.top + band.height;
        }
    }

    std::vector<Point> routeOf(std::size_t index) {
        const Link& link = m_links[index];
        const std::vector<int>& path = m_paths[index];
        std::vector<Point> route = {{m_boxes[link.from].x + link.fromX, m_boxes[link.from].bottom()}};
        for (std::size_t i = 1; i < path.size(); ++i) {
            const int column = m_vertices[path[i - 1]].cell.column;
            const Vertex& next = m_vertices[path[i]];
            const bool turns = next.cell.column != column;
            double x = next.x;
            if (const Rect& box = m_boxes[link.to]; path[i] == link.to) {
                const double inset = std::min(box.width / 2, std::max(14.0, box.width / 2 - 40));
                x = link.toX ? box.x + *link.toX
                    : turns  ? x
                             : std::clamp(route.back().x, box.x + inset, box.right() - inset);
            }
            if (turns) {
                const auto lane =
                    static_cast<double>(std::ranges::find(m_leaving[column], index) - m_leaving[column].begin());
                const double below = m_columns[column].bottom + 4 + kLane * (lane + 1);
                const double gutter = m_columns[column].left + m_columns[column].width + kGutter / 2 + kLane * lane;
                x -= path[i] == link.to ? 2 * kLane * lane : 0;
                route.insert(route.end(),
                             {{route.back().x, below}, {gutter, below}, {gutter, kLane * lane}, {x, kLane * lane}});
            } else {
                const Band& above = bandOf(path[i - 1]);
                route.push_back({route.back().x, above.top + above.height});
            }
            route.push_back({x, bandOf(path[i]).top});
        }
        return route;
    }

    /// Arrowheads on one box do not cover each other.
    void separateArrivals(std::vector<std::vector<Point>>& routes) const {
        std::map<int, std::vector<std::vector<Point>*>> byBox;
        for (std::size_t link = 0; link < m_links.size(); ++link)
            if (const std::vector<Point>& route = routes[link];
                !m_links[link].toX && route.end()[-3].y != route.end()[-2].y)
                byBox[m_links[link].to].push_back(&routes[link]);
        for (auto& [box, arriving] : byBox) {
            std::ranges::stable_sort(arriving, {}, [](const auto* route) { return route->end()[-2].x; });
            const double apart = std::min(12.0, (m_boxes[box].width - 16) / static_cast<double>(arriving.size()));
            for (std::size_t i = 1; i < arriving.size(); ++i)
                arriving[i]->back().x = std::max(arriving[i]->back().x, arriving[i - 1]->back().x + apart);
            double limit = m_boxes[box].right() - 8;
            for (std::size_t i = arriving.size(); i-- > 0 && arriving.size() > 1; limit -= apart)
                limit = arriving[i]->back().x = std::min(arriving[i]->back().x, limit);
        }
    }

    std::span<Rect> m_boxes;
    std::span<const Link> m_links;
    std::vector<Column> m_columns;
    /// For each column, the links that go on to the next.
    std::vector<std::vector<std::size_t>> m_leaving;
    std::vector<Vertex> m_vertices;
    std::vector<LayerProblem::Edge> m_edges;
    std::vector<std::vector<int>> m_paths;
};

} // namespace

bool isLong(const Cell& from, const Cell& to) {
    const int span = to.layer - from.layer;
    return span < 1 || span > kLongestEdge || (to.column != from.column && (span > 2 || to.column > from.column + 1));
}

std::vector<Cell> assignCells(std::span<const Rect> boxes, std::span<const Link> links, double aspect) {
    std::vector<Cell> cells(boxes.size());
    if (cells.empty())
        return cells;
    std::vector<Link> forwards(links.begin(), links.end());
    std::erase_if(forwards, [](const Link& link) { return link.from >= link.to; });
    assignLayers(cells, forwards);
    stackParts(cells, boxes, forwards, aspect);
    assignColumns(cells, boxes, forwards, aspect);
    return cells;
}

Result<Arrangement> arrange(std::span<Rect> boxes, std::span<const Cell> cells, std::span<const Link> links,
                            LayoutProcess& process, const std::stop_token& stop) {
    return boxes.empty() ? Arrangement() : Arranger(boxes, cells, links).run(process, stop);
}

} // namespace shardscope::graph
