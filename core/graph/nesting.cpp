#include "graph/nesting.h"

#include "graph/forest.h"

#include <algorithm>
#include <map>

namespace shardscope::graph {
namespace {

/// A program with no more boxes than this shows them all.
constexpr int kOverviewBoxes = 40;

std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
    return (hash ^ value ^ (value >> 29)) * 0x100000001B3ULL;
}

std::uint64_t signatureOf(std::string_view text) {
    std::uint64_t hash = 0xCBF29CE484222325ULL;
    for (const char letter : text)
        hash = mixed(hash, static_cast<unsigned char>(letter));
    return hash;
}

/// A lone group would only put a frame around its parent's whole content.
Items unwrapped(const Forest& forest, Items items) {
    while (items.size() == 1 && (forest[items[0]].kind == NodeKind::Scope || forest[items[0]].kind == NodeKind::Block))
        items = Items(forest[items[0]].children);
    return items;
}

Items itemsOfBlock(Forest& forest, int block);

NodeId controlFlowNode(Forest& forest, OpId id) {
    const OpGraph& ops = forest.ops();
    std::vector<Items> bodies;
    for (const int block : ops.op(id).blocks)
        if (block >= 0 && block < std::ssize(ops.program().blocks) && ops.flow().ownerOf(block) == ops[id].ref)
            if (Items body = unwrapped(forest, groupByScope(forest, itemsOfBlock(forest, block))); !body.empty())
                bodies.push_back(std::move(body));
    if (bodies.empty())
        return forest.addOp(id);
    const std::string type(ops.op(id).shortType());
    if (bodies.size() == 1)
        return forest.addGroup(NodeKind::ControlFlow, bodies[0], type, id);
    Items branches;
    for (const Items& body : bodies) {
        const std::string title = type != "if"       ? fmt::format("block {}", branches.size() + 1)
                                  : branches.empty() ? "then"
                                                     : "else";
        branches.push_back(forest.addGroup(NodeKind::Scope, body, title));
    }
    return forest.addGroup(NodeKind::ControlFlow, branches, type, id);
}

Items itemsOfBlock(Forest& forest, int block) {
    const OpGraph& ops = forest.ops();
    Items items;
    for (int index = 0; index < std::ssize(ops.program().blocks[block].ops); ++index)
        if (const OpId id = ops.flow().positionOf({block, index}); ops[id].host == id)
            items.push_back(ops.op(id).blocks.empty() ? forest.addOp(id) : controlFlowNode(forest, id));
    return items;
}

/// Takes out the ops that lead only to a metric or a running total, unless they are much of the list.
Items takeMetrics(const Forest& forest, Items& items) {
    const OpGraph& ops = forest.ops();
    std::set<OpId> metrics;
    for (auto item = items.rbegin(); item != items.rend(); ++item) {
        const OpId id = forest[*item].op;
        bool measures = ops.op(id).shortType() == "auc" || ops.op(id).shortType() == "accuracy";
        bool servesOthers = false;
        for (const VersionId result : ops.resultsOf(id)) {
            measures = measures || (ops.op(id).type == "elementwise_add" && ops.variableOf(result).persistable);
            for (const OpId user : ops.usersOf(result))
                (metrics.contains(user) ? measures : servesOthers) = true;
        }
        if (measures && !servesOthers)
            metrics.insert(id);
    }
    Items taken;
    if (metrics.size() >= 4 && 3 * metrics.size() <= items.size()) {
        const auto isMetric = [&](NodeId item) { return metrics.contains(forest[item].op); };
        std::ranges::copy_if(items, std::back_inserter(taken), isMetric);
        std::erase_if(items, isMetric);
    }
    return taken;
}

Items groupForward(Forest& forest, Items items) {
    const Items metrics = takeMetrics(forest, items);
    Items grouped = unwrapped(forest, groupByScope(forest, items));
    if (!metrics.empty())
        grouped.push_back(forest.addGroup(NodeKind::Scope, foldByStructure(forest, metrics), "metrics"));
    return std::ssize(grouped) > kMostChildren ? foldByStructure(forest, grouped) : grouped;
}

NodeId buildRoot(Forest& forest) {
    std::map<OpRole, Items> byPhase;
    for (const NodeId item : itemsOfBlock(forest, 0))
        byPhase[forest.ops()[forest[item].op].phase].push_back(item);
    Items top;
    Items forward;
    for (const auto& [phase, items] : byPhase) {
        const Items grouped =
            phase == OpRole::Forward
                ? groupForward(forest, items)
                : unwrapped(forest, phase == OpRole::Backward ? groupLikeForward(forest, items, forward)
                                                              : groupByScope(forest, items));
        if (phase == OpRole::Forward)
            forward = grouped;
        if (byPhase.size() == 1)
            top = grouped;
        else
            top.push_back(forest.addGroup(NodeKind::Phase, grouped,
                                          phase == OpRole::Forward    ? "Forward"
                                          : phase == OpRole::Backward ? "Backward"
                                                                      : "Optimize"));
    }
    for (int block = 1; block < std::ssize(forest.ops().program().blocks); ++block)
        if (!forest.ops().flow().ownerOf(block).valid())
            if (const Items items = itemsOfBlock(forest, block); !items.empty())
                top.push_back(
                    forest.addGroup(NodeKind::Scope, groupByScope(forest, items), fmt::format("block {}", block)));
    if (std::ssize(top) > kMostChildren)
        top = foldByStructure(forest, top);
    return forest.addGroup(NodeKind::Part, top, "Program");
}

/// Tells apart the groups of one parent that have the same title: "attention 1", "attention 2".
void numberAlike(std::vector<Node>& nodes, const Items& siblings) {
    std::map<std::string, Items> byTitle;
    for (const NodeId sibling : siblings)
        if (nodes[sibling].kind == NodeKind::Scope || nodes[sibling].kind == NodeKind::Block)
            byTitle[nodes[sibling].title].push_back(sibling);
    for (const auto& [title, alike] : byTitle)
        for (std::size_t i = 0; i < alike.size() && alike.size() > 1 && title.find("›") == std::string::npos; ++i)
            nodes[alike[i]].title = title.ends_with(" grad")
                                        ? fmt::format("{} {} grad", title.substr(0, title.size() - 5), alike.size() - i)
                                        : fmt::format("{} {}", title, i + 1);
}

} // namespace

NodeId Forest::addOp(OpId op) {
    const std::string_view type = m_ops.op(op).shortType();
    m_nodes.push_back({.op = op,
                       .title = std::string(type),
                       .ops = {op},
                       .opCount = 1 + static_cast<int>(m_ops[op].guests.size()),
                       .signature = signatureOf(type)});
    return static_cast<NodeId>(m_nodes.size()) - 1;
}

NodeId Forest::addGroup(NodeKind kind, Items children, std::string title, OpId op) {
    Node group{.kind = kind, .children = std::move(children), .op = op, .title = std::move(title)};
    if (op >= 0) {
        group.ops = {op};
        group.opCount = 1 + static_cast<int>(m_ops[op].guests.size());
    }
    for (const NodeId child : group.children) {
        group.ops.insert(group.ops.end(), m_nodes[child].ops.begin(), m_nodes[child].ops.end());
        group.opCount += m_nodes[child].opCount;
        group.signature = mixed(group.signature + 1, m_nodes[child].signature);
    }
    if (!std::ranges::is_sorted(group.ops))
        std::ranges::sort(group.ops);
    m_nodes.push_back(std::move(group));
    const auto id = static_cast<NodeId>(m_nodes.size()) - 1;
    describeGroup(*this, id);
    return id;
}

Links Forest::linksOf(const Items& items) {
    const int count = static_cast<int>(items.size());
    Links links{std::vector<std::vector<int>>(count), std::vector<std::vector<int>>(count), std::vector<bool>(count)};
    for (int item = 0; item < count; ++item)
        for (const OpId op : m_nodes[items[item]].ops)
            m_itemOf[op] = item;
    for (int item = 0; item < count; ++item)
        for (const OpId op : m_nodes[items[item]].ops)
            for (const Operand& operand : m_ops[op].operands) {
                const int from = operand.from < 0 ? -1 : m_itemOf[operand.from];
                if (operand.weight || from == item)
                    continue;
                links.fed[item] = true;
                if (from >= 0 && from < item && (links.after[from].empty() || links.after[from].back() != item)) {
                    links.after[from].push_back(item);
                    links.before[item].push_back(from);
                }
            }
    for (const NodeId item : items)
        for (const OpId op : m_nodes[item].ops)
            m_itemOf[op] = -1;
    return links;
}

Nesting::Nesting(ProgramPtr program) : m_ops(std::move(program)), m_nodeOf(m_ops.size(), kRoot) {
    Forest forest(m_ops);
    const NodeId root = buildRoot(forest);
    adopt(forest.nodes(), root, -1);
}

NodeId Nesting::adopt(std::vector<Node>& drafts, NodeId draft, NodeId parent) {
    const NodeId id = size();
    numberAlike(drafts, drafts[draft].children);
    m_nodes.push_back(std::move(drafts[draft]));
    m_ends.push_back(0);
    m_nodes[id].parent = parent;
    if (m_nodes[id].op >= 0)
        m_nodeOf[m_nodes[id].op] = id;
    for (std::size_t i = 0; i < m_nodes[id].children.size(); ++i) {
        const NodeId child = adopt(drafts, m_nodes[id].children[i], id);
        m_nodes[id].children[i] = child;
    }
    m_ends[id] = size();
    return id;
}

NodeId Nesting::childHolding(NodeId group, NodeId node) const {
    if (node == group || !holds(group, node))
        return -1;
    return *(std::ranges::upper_bound(m_nodes[group].children, node) - 1);
}

std::vector<NodeId> Nesting::pathTo(NodeId node) const {
    std::vector<NodeId> path;
    for (; node != kRoot; node = m_nodes[node].parent)
        path.push_back(node);
    std::ranges::reverse(path);
    return path;
}

OpenGroups Nesting::allGroups() const {
    OpenGroups all;
    for (NodeId id = kRoot + 1; id < size(); ++id)
        if (m_nodes[id].isGroup())
            all.insert(all.end(), id);
    return all;
}

OpenGroups Nesting::overview() const {
    if (std::ssize(m_nodes[kRoot].ops) <= kOverviewBoxes)
        return allGroups();
    // Opening a long stack would only show the same thing many times.
    const auto worthOpening = [&](NodeId id) {
        const Node& node = m_nodes[id];
        return node.isGroup() && node.kind != NodeKind::Parallel &&
               (node.kind != NodeKind::Repeat || node.children.size() <= 4);
    };
    OpenGroups open;
    Items shown = m_nodes[kRoot].children;
    const auto openIf = [&](const auto& wanted, int most) {
        Items next;
        Items opened;
        for (const NodeId id : shown)
            if (worthOpening(id) && wanted(m_nodes[id])) {
                opened.push_back(id);
                next.insert(next.end(), m_nodes[id].children.begin(), m_nodes[id].children.end());
            } else {
                next.push_back(id);
            }
        if (opened.empty() || std::ssize(next) > most)
            return false;
        open.insert(opened.begin(), opened.end());
        shown = std::move(next);
        return true;
    };
    // A level opens as a whole, so that alike groups look alike; failing that, a group that is most of its parent.
    const auto isPhase = [](const Node& node) { return node.kind == NodeKind::Phase; };
    const auto dominates = [&](const Node& node) {
        return 10 * node.opCount > 7 * m_nodes[node.parent].opCount && node.opCount > 100;
    };
    openIf(isPhase, 3 * kMostChildren);
    while (openIf([](const Node&) { return true; }, kOverviewBoxes - 8) || openIf(dominates, kOverviewBoxes + 8)) {
    }
    return open;
}

} // namespace shardscope::graph
