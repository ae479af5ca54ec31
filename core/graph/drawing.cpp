#include "graph/drawing.h"

#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope::graph {
namespace {

using namespace metric;

constexpr double kWidestBox = 250;
constexpr double kWidestName = 130;
constexpr double kStem = 4;
constexpr double kFramePadding = 12;
constexpr double kPhaseGap = 30;
/// More tensors than this share one label.
constexpr std::size_t kMostLabels = 3;

/// A value that a child of a group reads, from another child or from outside (-1).
struct Wire {
    VersionId version = -1;
    int from = -1;
    int to = 0;
    /// A weight, or a value saved in an earlier phase: there are too many to give each a stub.
    bool minor = false;
};

/// A box with all that moves with it, from its own top left corner.
struct Piece {
    Drawing parts;
    /// The labels of what it writes, as indices into `parts.tensors`.
    std::vector<std::size_t> outlets;
};

void shift(Rect& rect, double x, double y) {
    rect.x += x;
    rect.y += y;
}

void append(Drawing& whole, Drawing part, double x, double y) {
    for (Box& box : part.boxes) {
        shift(box.rect, x, y);
        whole.boxes.push_back(std::move(box));
    }
    for (TensorLabel& label : part.tensors) {
        shift(label.rect, x, y);
        whole.tensors.push_back(std::move(label));
    }
    for (Edge& edge : part.edges) {
        for (Point& point : edge.route)
            point = {point.x + x, point.y + y};
        whole.edges.push_back(std::move(edge));
    }
}

std::vector<std::vector<VersionId>> bundled(const std::vector<VersionId>& versions, std::size_t most) {
    if (versions.size() > most)
        return {versions};
    std::vector<std::vector<VersionId>> bundles;
    for (const VersionId version : versions)
        bundles.push_back({version});
    return bundles;
}

bool carries(const TensorLabel& label, VersionId version) {
    return std::ranges::find(label.versions, version) != label.versions.end();
}

/// Graphviz does not know where on a box an edge starts, so a box's labels are put in the order of their readers.
void untangle(Piece& piece, const Rect& place, int index, const std::vector<Link>& links,
              std::vector<std::vector<Point>>& routes) {
    std::vector<TensorLabel>& labels = piece.parts.tensors;
    if (piece.outlets.size() < 2)
        return;
    std::vector<std::vector<std::size_t>> leaving(labels.size());
    std::multimap<double, std::size_t> byReader;
    for (std::size_t label = 0; label < labels.size(); ++label) {
        double reader = -std::numeric_limits<double>::infinity();
        for (std::size_t link = 0; link < links.size(); ++link)
            if (links[link].from == index && links[link].fromX == labels[label].rect.middle()) {
                leaving[label].push_back(link);
                reader = routes[link][2].x;
            }
        byReader.emplace(reader, label);
    }
    double left = labels.front().rect.x;
    for (const auto& [reader, label] : byReader) {
        labels[label].rect.x = std::exchange(left, left + labels[label].rect.width + 2 * kSpace);
        const double x = labels[label].rect.middle();
        for (Point& point : piece.parts.edges[label].route)
            point.x = x;
        for (const std::size_t link : leaving[label]) {
            if (routes[link][1].x == routes[link][0].x)
                routes[link][1].x = place.x + x;
            routes[link][0].x = place.x + x;
        }
    }
}

class Drawer {
public:
    Drawer(const Drawing& request, const Measure& measure, LayoutProcess& process, const std::stop_token& stop)
        : m_request(request), m_nesting(*request.nesting), m_ops(m_nesting.ops()), m_measure(measure),
          m_process(process), m_stop(stop) {}

    Result<Drawing> contentOf(NodeId group) {
        if (m_stop.stop_requested())
            return cancelled();
        const std::vector<NodeId>& children = m_nesting[group].children;
        if (!children.empty() && m_nesting[children[0]].kind == NodeKind::Phase)
            return rowOf(children);
        const std::vector<Wire> wires = wiresOf(group);
        std::vector<Piece> pieces;
        std::vector<Rect> rects;
        for (const NodeId child : children) {
            pieces.push_back(SS_TRY(pieceOf(child, outletsOf(child), {})));
            rects.push_back({0, 0, pieces.back().parts.width, pieces.back().parts.height});
        }
        std::vector<Link> links;
        std::set<std::pair<int, int>> linked;
        for (const Wire& wire : wires)
            if (wire.from >= 0 && linked.insert({wire.from, wire.to}).second)
                links.push_back({wire.from, wire.to});
        const double aspect = group == kRoot ? 1.8 : m_nesting[group].kind == NodeKind::Phase ? 0.85 : 1.15;
        std::vector<Cell> cells = assignCells(rects, links, aspect);
        return connect(group, wires, std::move(pieces), std::move(cells));
    }

private:
    bool isOpen(NodeId node) const { return m_nesting[node].isGroup() && m_request.open.contains(node); }

    std::vector<Wire> wiresOf(NodeId group) const {
        const std::vector<NodeId>& children = m_nesting[group].children;
        std::vector<Wire> wires;
        std::set<NodeId> gaveWeights;
        for (int to = 0; to < std::ssize(children); ++to) {
            std::set<VersionId> seen;
            for (const OpId op : m_nesting[children[to]].ops)
                for (const Operand& operand : m_ops[op].operands) {
                    const NodeId child =
                        operand.from < 0 ? -1 : m_nesting.childHolding(group, m_nesting.nodeOf(operand.from));
                    if (child == children[to] || (operand.weight && child < 0) || !seen.insert(operand.version).second)
                        continue;
                    if (operand.weight && !gaveWeights.insert(child).second)
                        continue; // one edge is enough to show where the weights come from
                    const OpRole origin = operand.from < 0 ? OpRole::Forward : m_ops[operand.from].phase;
                    const auto from = child < 0 ? -1 : std::ranges::lower_bound(children, child) - children.begin();
                    wires.push_back(
                        {operand.version, static_cast<int>(from), to, operand.weight || origin != m_ops[op].phase});
                }
        }
        return wires;
    }

    /// What others of its phase read of a node. An op that nobody reads shows its main result.
    std::vector<VersionId> outletsOf(NodeId node) const {
        std::vector<VersionId> outlets;
        OpRole phase = OpRole::Forward;
        const std::function<bool(VersionId)> isRead = [&](VersionId version) {
            return std::ranges::any_of(m_ops.usersOf(version), [&](OpId user) {
                return m_ops[user].phase == phase && !m_nesting.holds(node, m_nesting.nodeOf(user));
            });
        };
        for (const OpId op : m_nesting[node].ops) {
            phase = m_ops[op].phase;
            std::ranges::copy(m_ops.resultsOf(op, isRead), std::back_inserter(outlets));
        }
        if (outlets.empty() && !m_nesting[node].isGroup()) {
            outlets = m_ops.resultsOf(m_nesting[node].op);
            const bool updatesWeight = !outlets.empty() && m_ops.variableOf(outlets[0]).persistable &&
                                       std::ranges::any_of(m_ops[m_nesting[node].op].operands, &Operand::weight);
            outlets.resize(outlets.empty() || updatesWeight ? 0 : 1);
        }
        return outlets;
    }

    double widthOf(const TensorCaption& caption) const {
        double width = -kSpace;
        if (!caption.name.empty())
            width += std::min(m_measure(caption.name, TextStyle::Detail), kWidestName) + kSpace;
        if (!caption.shape.empty())
            width += m_measure(caption.shape, TextStyle::Detail) + kSpace;
        if (!caption.placement.empty())
            width += m_measure(caption.placement, TextStyle::Detail) + kBadgePadding + kSpace;
        return std::ceil(width) + 1;
    }

    TensorLabel labelOf(NodeId node, std::vector<VersionId> versions, bool named, bool stub) const {
        TensorCaption caption = captionOf(m_request.subject, m_ops.variableOf(versions[0]));
        if (versions.size() > 1) {
            const bool alike = std::ranges::all_of(versions, [&](VersionId version) {
                return m_ops.variableOf(version).shape == m_ops.variableOf(versions[0]).shape;
            });
            caption = {formatCount(std::ssize(versions), "tensor"), alike ? caption.shape : "", ""};
        } else if (!named && !caption.shape.empty()) {
            caption.name.clear();
        }
        const double width = widthOf(caption) + (stub ? 2 * kSpace : 0);
        return {node, {0, 0, width, kTensorRow + (stub ? 3 : 0)}, stub, std::move(versions), std::move(caption)};
    }

    double headWidthOf(NodeId node, const Caption& caption) const {
        return m_measure(caption.title, TextStyle::Title) + (m_nesting[node].isGroup() ? kArrow : 0) +
               (caption.count.empty() ? 0 : 2 * kSpace + m_measure(caption.count, TextStyle::Detail)) + 2 * kInset + 2;
    }

    Result<Piece> frameOf(NodeId node) {
        Drawing content = SS_TRY(contentOf(node));
        Caption caption = captionOf(m_request.subject, m_nesting, node);
        Piece piece;
        piece.parts.width = std::ceil(
            std::max(content.width + 2 * kFramePadding, std::min(headWidthOf(node, caption), 1.5 * kWidestBox)));
        piece.parts.height = content.height + kTitleRow + 6 + kFramePadding;
        piece.parts.boxes.push_back({node, {0, 0, piece.parts.width, piece.parts.height}, true, std::move(caption)});
        const double left = std::round((piece.parts.width - content.width) / 2);
        append(piece.parts, std::move(content), left, kTitleRow + 6);
        return piece;
    }

    /// A tensor is named where no edge shows who reads it.
    Result<Piece> pieceOf(NodeId node, const std::vector<VersionId>& outlets, const std::set<VersionId>& named) {
        if (isOpen(node))
            return frameOf(node);
        Box box{.node = node, .caption = captionOf(m_request.subject, m_nesting, node)};
        double width = std::max(headWidthOf(node, box.caption), 64.0);
        int details = 0;
        for (const std::string& line : {box.caption.note, box.caption.traffic})
            if (!line.empty()) {
                width = std::max(width, m_measure(line, TextStyle::Detail) + 2 * kInset + 2);
                ++details;
            }
        for (const TensorCaption& weight : box.caption.weights) {
            width = std::max(width, widthOf(weight) + 2 * kInset);
            ++details;
        }
        box.rect = {0, 0, std::ceil(std::min(width, kWidestBox * (m_nesting[node].isGroup() ? 1.4 : 1)) / 2) * 2,
                    kTitleRow + details * kDetailRow};

        Piece piece;
        double row = -2 * kSpace;
        for (std::vector<VersionId>& bundle : bundled(outlets, kMostLabels)) {
            const bool isNamed = named.contains(bundle[0]);
            TensorLabel label = labelOf(node, std::move(bundle), isNamed, false);
            shift(label.rect, row + 2 * kSpace, box.rect.height + kStem);
            row = label.rect.right();
            piece.outlets.push_back(piece.parts.tensors.size());
            piece.parts.tensors.push_back(std::move(label));
        }
        for (const TensorLabel& label : piece.parts.tensors) // every stem must start at the box, in any order
            box.rect.width = std::max(box.rect.width, std::ceil((row - label.rect.width) / 2) * 2 + 2 * kInset);
        piece.parts.width = std::max(box.rect.width, std::ceil(row / 2) * 2);
        piece.parts.height = box.rect.height + (outlets.empty() ? 0 : kStem + kTensorRow);
        box.rect.x = (piece.parts.width - box.rect.width) / 2;
        for (TensorLabel& label : piece.parts.tensors) {
            label.rect.x += (piece.parts.width - row) / 2;
            const double x = label.rect.middle();
            piece.parts.edges.push_back(
                {node, node, label.versions[0], false, {{x, box.rect.height}, {x, label.rect.y + 1}}});
        }
        piece.parts.boxes.push_back(std::move(box));
        return piece;
    }

    /// Where a value leaves or enters a piece: at its label, which in an open group is the last or the first.
    static std::optional<double> portOf(const Piece& piece, VersionId version, bool entering) {
        const TensorLabel* port = nullptr;
        for (const TensorLabel& label : piece.parts.tensors)
            if (label.stub == entering && carries(label, version) && (port == nullptr || label.rect.y < port->rect.y))
                port = &label;
        return port != nullptr ? std::optional(port->rect.middle()) : std::nullopt;
    }

    Result<Drawing> connect(NodeId group, const std::vector<Wire>& wires, std::vector<Piece> pieces,
                            std::vector<Cell> cells) {
        const std::vector<NodeId>& children = m_nesting[group].children;
        std::vector<Wire> drawn;
        std::vector<std::vector<VersionId>> stubs(children.size());
        std::vector<std::vector<VersionId>> minorStubs(children.size());
        std::set<VersionId> carried;
        std::set<VersionId> cut;
        for (const Wire& wire : wires) {
            if (wire.from >= 0 && !isLong(cells[wire.from], cells[wire.to])) {
                drawn.push_back(wire);
                carried.insert(wire.version);
                continue;
            }
            cut.insert(wire.version);
            if (!isOpen(children[wire.to]) && (!wire.minor || wire.from < 0))
                (wire.minor ? minorStubs : stubs)[wire.to].push_back(wire.version);
        }
        for (const Wire& wire : drawn)
            minorStubs[wire.to].clear();

        std::vector<Link> links;
        std::vector<Edge> edges;
        for (int child = 0; child < std::ssize(children); ++child) {
            if (isOpen(children[child]))
                continue;
            const std::vector<VersionId> outlets = outletsOf(children[child]);
            std::set<VersionId> named;
            for (const VersionId outlet : outlets)
                if (cut.contains(outlet) || !carried.contains(outlet))
                    named.insert(outlet);
            if (!named.empty())
                pieces[child] = SS_TRY(pieceOf(children[child], outlets, named));
            for (std::vector<VersionId>& bundle : bundled(stubs[child].empty() ? minorStubs[child] : stubs[child], 2)) {
                Drawing stub;
                stub.tensors.push_back(labelOf(children[child], std::move(bundle), true, true));
                stub.width = stub.tensors[0].rect.width;
                stub.height = stub.tensors[0].rect.height;
                links.push_back({static_cast<int>(pieces.size()), child, stub.width / 2});
                edges.push_back({children[child], children[child], stub.tensors[0].versions[0]});
                cells.push_back({cells[child].layer - 1, cells[child].column});
                pieces.push_back({std::move(stub)});
            }
        }
        std::set<std::tuple<int, int, double>> linked;
        for (const Wire& wire : drawn) {
            const Piece& from = pieces[wire.from];
            const double fromX = portOf(from, wire.version, false).value_or(from.parts.width / 2);
            if (!linked.insert({wire.from, wire.to, isOpen(children[wire.from]) ? 0 : fromX}).second)
                continue;
            links.push_back({wire.from, wire.to, fromX, portOf(pieces[wire.to], wire.version, true)});
            edges.push_back({children[wire.from], children[wire.to], wire.version});
        }

        std::vector<Rect> rects;
        for (const Piece& piece : pieces)
            rects.push_back({0, 0, piece.parts.width, piece.parts.height});
        Arrangement arrangement = SS_TRY(arrange(rects, cells, links, m_process, m_stop));
        for (int child = 0; child < std::ssize(children); ++child)
            untangle(pieces[child], rects[child], child, links, arrangement.routes);
        Drawing content{.width = std::ceil(arrangement.width), .height = arrangement.height};
        for (std::size_t i = 0; i < edges.size(); ++i) {
            edges[i].route = std::move(arrangement.routes[i]);
            // A long label makes a piece wider than its box.
            const Rect& box = pieces[links[i].to].parts.boxes[0].rect;
            const double left = rects[links[i].to].x + box.x;
            std::vector<Point>& route = edges[i].route;
            const bool alone =
                route.size() == 3 && !links[i].toX && std::ranges::count(links, links[i].to, &Link::to) == 1;
            const double inset = alone ? std::max(14.0, box.width / 2 - 40) : 7;
            route.back().x = std::clamp(alone ? route[1].x : route.back().x, left + inset, left + box.width - inset);
        }
        content.edges = std::move(edges);
        for (std::size_t i = 0; i < pieces.size(); ++i)
            append(content, std::move(pieces[i].parts), rects[i].x, rects[i].y);
        return content;
    }

    /// The phases stand side by side.
    Result<Drawing> rowOf(const std::vector<NodeId>& phases) {
        Drawing row;
        for (std::size_t i = 0; i < phases.size(); ++i) {
            Drawing parts = SS_TRY(pieceOf(phases[i], {}, {})).parts;
            const double left = i == 0 ? 0 : row.width + kPhaseGap;
            if (i > 0 && m_nesting[phases[i]].kind == NodeKind::Phase)
                row.edges.push_back(
                    {phases[i - 1], phases[i], -1, true, {{row.width, kTitleRow / 2}, {left, kTitleRow / 2}}});
            row.width = left + parts.width;
            row.height = std::max(row.height, parts.height);
            append(row, std::move(parts), left, 0);
        }
        return row;
    }

    const Drawing& m_request;
    const Nesting& m_nesting;
    const OpGraph& m_ops;
    const Measure& m_measure;
    LayoutProcess& m_process;
    const std::stop_token& m_stop;
};

} // namespace

const Box* Drawing::boxShowing(NodeId node) const {
    for (; node > kRoot; node = (*nesting)[node].parent)
        if (const auto found = std::ranges::lower_bound(boxes, node, {}, &Box::node);
            found != boxes.end() && found->node == node)
            return &*found;
    return nullptr;
}

Result<Drawing> draw(Subject subject, NestingPtr nesting, OpenGroups open, const Measure& measure,
                     LayoutProcess& process, const std::stop_token& stop) {
    Drawing drawing{std::move(subject), std::move(nesting), std::move(open)};
    Drawing content = SS_TRY(Drawer(drawing, measure, process, stop).contentOf(kRoot));
    drawing.width = content.width;
    drawing.height = content.height;
    append(drawing, std::move(content), 0, 0);
    return drawing;
}

} // namespace shardscope::graph
