#include "base/text.h"
#include "graph/forest.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cctype>

namespace shardscope::graph {
namespace {

/// One level of an op's address. Neighbours with equal keys are in one group.
struct Step {
    std::string key;
    std::string title;
    /// The line of the called function at which the op was made, if known.
    int line = 0;
    NodeKind kind = NodeKind::Scope;
};
using Path = std::vector<Step>;

struct Placed {
    NodeId item = -1;
    Path path;
};

struct Frame {
    std::string_view place;
    std::string_view function;
    std::string_view code;
    int line = 0;
};

/// Reads `File "net.py", line 12, in forward`, and the code that follows it in the same string or the next.
std::vector<Frame> framesOf(const std::vector<std::string>& stack) {
    std::vector<Frame> frames;
    for (const std::string& entry : stack)
        for (std::string_view text : split(entry, '\n')) {
            text = trimmed(text);
            const std::size_t line = text.find(", line ");
            const std::size_t in = text.rfind(", in ");
            if (text.starts_with("File ") && in != std::string_view::npos && line < in)
                frames.push_back({text,
                                  text.substr(in + 5),
                                  {},
                                  static_cast<int>(parseInteger(text.substr(line + 7, in - line - 7)).value_or(0))});
            else if (!frames.empty() && frames.back().code.empty())
                frames.back().code = text;
        }
    return frames;
}

/// Every layer's function is called `forward`, so the caller's `x = self.backbone(x)` names it better.
std::string titleOfCall(const Frame& caller, const Frame& callee) {
    if (callee.function != "forward" && !callee.function.starts_with("__") && !callee.function.starts_with('<'))
        return std::string(callee.function);
    const std::size_t self = caller.code.find("self.");
    if (self == std::string_view::npos)
        return {};
    const std::string_view rest = caller.code.substr(self + 5);
    const std::size_t end = rest.find_first_of("([ ,:).");
    const bool called = end != std::string_view::npos && (rest[end] == '(' || rest[end] == '[');
    return called ? std::string(rest.substr(0, end)) : std::string();
}

Path pathOfNames(std::string_view names, bool dropNumbers) {
    Path path;
    for (std::string_view name : split(names, '/')) {
        if (dropNumbers && !name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) != 0)
            if (const std::size_t last = name.find_last_not_of("0123456789"); last < name.size() && name[last] == '_')
                name = name.substr(0, last);
        if (!name.empty())
            path.push_back({std::string(name), std::string(name)});
    }
    return path;
}

std::optional<Path> pathOf(const Op& op) {
    if (const auto names = op.attributes.string("struct_name"))
        return pathOfNames(*names, false);
    const std::string scope = op.attributes.string("op_namescope").value_or("");
    if (scope.starts_with("/auto_parallel/"))
        return std::nullopt;
    constexpr std::int64_t kLearningRateRole = 16;
    if (op.attributes.integer("op_role") == kLearningRateRole)
        return pathOfNames("learning rate", false);
    // Paddle numbers a scope anew for each parameter: "/optimizer_12/".
    if (op.role == OpRole::Optimize)
        return scope.starts_with("/optimizer") ? Path() : pathOfNames(scope, true);
    const auto* stack = std::get_if<std::vector<std::string>>(op.attributes.find("op_callstack"));
    const std::vector<Frame> frames = stack != nullptr ? framesOf(*stack) : std::vector<Frame>();
    if (frames.empty() || scope.size() > 1)
        return scope.empty() || !op.reason.empty() ? std::nullopt : std::optional(pathOfNames(scope, false));
    Path path;
    for (std::size_t i = 1; i < frames.size(); ++i)
        path.push_back({std::string(frames[i - 1].place), titleOfCall(frames[i - 1], frames[i]), frames[i].line});
    return path;
}

std::size_t commonDepth(const Path& a, const Path& b) {
    std::size_t depth = 0;
    while (depth < a.size() && depth < b.size() && a[depth].key == b[depth].key)
        ++depth;
    return depth;
}

/// An item with no address of its own, such as an inserted one, goes with the item before it if it carries on from
/// there, and else into the innermost group that is around it.
std::vector<Placed> fillPaths(Forest& forest, const Items& items, std::vector<std::optional<Path>> paths) {
    const Links links = forest.linksOf(items);
    std::vector<Placed> placed;
    for (std::size_t i = 0, next = 0; i < items.size(); ++i) {
        while (next < items.size() && (next < i || !paths[next]))
            ++next;
        Path path = paths[i] ? std::move(*paths[i]) : i > 0 ? placed.back().path : Path();
        const bool carriesOn = std::ranges::any_of(
            links.before[i], [&](int from) { return commonDepth(placed[from].path, path) == path.size(); });
        // What the user wrote after the last layer, such as the loss, is not part of that layer.
        const OpNode& node = forest.ops()[forest[items[i]].op];
        const bool follows = next == items.size() && node.phase == OpRole::Forward && !node.communicates &&
                             forest.ops().program().op(node.ref).reason.empty();
        if (!paths[i] && (!carriesOn || follows))
            path.resize(next < items.size() ? commonDepth(path, *paths[next]) : 0);
        placed.push_back({items[i], std::move(path)});
    }
    return placed;
}

Items groupFrom(Forest& forest, std::span<const Placed> placed, std::size_t depth);

NodeId groupOfCall(Forest& forest, std::span<const Placed> call, std::size_t depth) {
    Items children = groupFrom(forest, call, depth + 1);
    if (children.size() == 1)
        return children[0];
    // A block that is most of a named layer would only repeat its name.
    const auto main = std::ranges::find_if(children, [&](NodeId child) {
        return forest[child].kind == NodeKind::Block && 2 * forest[child].ops.size() > call.size();
    });
    if (main != children.end() && children.size() + forest[*main].children.size() <= kMostChildren) {
        const NodeId block = *main;
        children.insert(children.erase(main), forest[block].children.begin(), forest[block].children.end());
    }
    const std::string& title = call[0].path[depth].title;
    return forest.addGroup(title.empty() ? NodeKind::Block : call[0].path[depth].kind, std::move(children), title);
}

/// A loop calls a function from one line many times. Each call begins where the first call's first line comes again.
NodeId groupOfCalls(Forest& forest, std::span<const Placed> run, std::size_t depth) {
    constexpr std::size_t kFewestToStack = 7;
    if (run.size() < kFewestToStack)
        return groupOfCall(forest, run, depth);
    Items calls;
    const int firstLine = run[0].path[depth].line;
    std::size_t start = 0;
    for (std::size_t i = 1; i <= run.size(); ++i)
        if (i == run.size() || (run[i].path[depth].line == firstLine && run[i - 1].path[depth].line != firstLine)) {
            calls.push_back(groupOfCall(forest, run.subspan(start, i - start), depth));
            start = i;
        }
    if (calls.size() == 1)
        return calls[0];
    const bool independent = std::ranges::all_of(forest.linksOf(calls).before, &std::vector<int>::empty);
    return stackOf(forest, independent ? NodeKind::Parallel : NodeKind::Repeat, calls);
}

/// A group of two or three ops, or a call without a name, hides more than it helps. It is opened for good if there is
/// room.
Items withoutIdleGroups(const Forest& forest, Items items) {
    constexpr std::size_t kTiny = 3;
    constexpr std::size_t kRoom = 20;
    for (const NodeKind kind : {NodeKind::Block, NodeKind::Scope}) {
        Items opened;
        for (const NodeId item : items)
            if (forest[item].kind == kind && (kind == NodeKind::Block || forest[item].ops.size() <= kTiny))
                opened.insert(opened.end(), forest[item].children.begin(), forest[item].children.end());
            else
                opened.push_back(item);
        if (opened.size() <= kRoom)
            items = std::move(opened);
    }
    return items;
}

Items groupFrom(Forest& forest, std::span<const Placed> placed, std::size_t depth) {
    Items items;
    for (std::size_t start = 0, end = 0; start < placed.size(); start = end) {
        end = start + 1;
        if (placed[start].path.size() <= depth) {
            items.push_back(placed[start].item);
            continue;
        }
        while (end < placed.size() && placed[end].path.size() > depth &&
               placed[end].path[depth].key == placed[start].path[depth].key)
            ++end;
        items.push_back(groupOfCalls(forest, placed.subspan(start, end - start), depth));
    }
    return foldByStructure(forest, withoutIdleGroups(forest, items));
}

void collectPaths(const Forest& forest, NodeId id, Path& path, absl::flat_hash_map<OpId, Path>& paths) {
    const Node& node = forest[id];
    if (node.op >= 0) {
        paths[node.op] = path;
        return;
    }
    path.push_back(
        {std::to_string(id), node.title + " grad", 0, node.kind == NodeKind::Block ? NodeKind::Scope : node.kind});
    for (const NodeId child : node.children)
        collectPaths(forest, child, path, paths);
    path.pop_back();
}

/// The forward op that a gradient op differentiates: one of its type that wrote or read one of its operands.
OpId forwardOpOf(const OpGraph& ops, OpId gradient) {
    std::string_view type = ops.op(gradient).shortType();
    const std::size_t suffix = type.rfind("_grad");
    if (suffix == std::string_view::npos)
        return -1;
    type = type.substr(0, suffix);
    absl::flat_hash_map<OpId, int> votes;
    const auto vote = [&](OpRef ref) {
        if (!ref.valid())
            return;
        const OpId id = ops.flow().positionOf(ref);
        std::string_view other = ops.op(id).shortType();
        other.remove_suffix(other.ends_with('_') ? 1 : 0);
        if (other == type && ops[id].phase == OpRole::Forward)
            ++votes[id];
    };
    constexpr std::size_t kMostReaders = 16; // a value that everything reads says nothing
    for (const VersionRead& read : ops.flow().readsOf(ops[gradient].ref)) {
        const Version& version = ops.flow().version(read.version);
        vote(version.writer);
        if (version.readers.size() <= kMostReaders)
            std::ranges::for_each(version.readers, vote);
    }
    std::pair<int, OpId> best(0, -1);
    for (const auto& [id, count] : votes)
        best = std::max(best, std::pair(count, id));
    return best.second;
}

} // namespace

Items groupByScope(Forest& forest, const Items& items) {
    std::vector<std::optional<Path>> paths;
    for (const NodeId item : items)
        paths.push_back(pathOf(forest.ops().op(forest[item].op)));
    return groupFrom(forest, fillPaths(forest, items, std::move(paths)), 0);
}

Items groupLikeForward(Forest& forest, const Items& backward, const Items& forward) {
    absl::flat_hash_map<OpId, Path> forwardPaths;
    Path prefix;
    for (const NodeId item : forward)
        collectPaths(forest, item, prefix, forwardPaths);
    std::vector<std::optional<Path>> paths;
    for (const NodeId item : backward) {
        const auto found = forwardPaths.find(forwardOpOf(forest.ops(), forest[item].op));
        paths.push_back(found == forwardPaths.end() ? std::nullopt : std::optional(found->second));
    }
    return groupFrom(forest, fillPaths(forest, backward, std::move(paths)), 0);
}

} // namespace shardscope::graph
