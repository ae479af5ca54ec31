#include "base/units.h"
#include "graph/forest.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace shardscope::graph {
namespace {

/// A list this short reads well as it is.
constexpr int kComfortable = 14;
/// Query, key and value are three alike chains, and should stay in sight.
constexpr std::size_t kFewestParallel = 4;
constexpr int kLongestPeriod = 256;

Items slice(const Items& items, int from, int to) {
    return {items.begin() + from, items.begin() + to};
}

NodeId blockOf(Forest& forest, Items items) {
    return items.size() == 1 ? items[0] : forest.addGroup(NodeKind::Block, foldByStructure(forest, std::move(items)));
}

/// Runs of items in which each feeds only the next. An input that many items share does not break a run.
std::vector<std::vector<int>> chainsOf(const Links& links) {
    std::vector<std::vector<int>> chains;
    std::vector<std::size_t> chainOf(links.before.size());
    for (int item = 0; item < std::ssize(links.before); ++item) {
        std::vector<int> own = links.before[item];
        std::erase_if(own, [&](int from) { return links.after[from].size() >= kFewestParallel; });
        if (own.size() == 1 && links.after[own[0]].size() == 1) {
            chainOf[item] = chainOf[own[0]];
        } else {
            chainOf[item] = chains.size();
            chains.emplace_back();
        }
        chains[chainOf[item]].push_back(item);
    }
    return chains;
}

/// Alike chains cannot depend on each other if they start at the same depth, or if nothing reads them.
Items foldParallel(Forest& forest, const Items& items, bool foldEnds) {
    const Links links = forest.linksOf(items);
    std::vector<int> depths(items.size());
    for (std::size_t item = 0; item < items.size(); ++item)
        for (const int from : links.before[item])
            depths[item] = std::max(depths[item], depths[from] + 1);

    std::map<std::pair<int, std::vector<std::uint64_t>>, std::vector<Items>> alike;
    for (const std::vector<int>& chain : chainsOf(links)) {
        Items members;
        std::vector<std::uint64_t> signatures;
        for (const int item : chain) {
            members.push_back(items[item]);
            signatures.push_back(forest[items[item]].signature);
        }
        const int depth = foldEnds && links.after[chain.back()].empty() ? -1 : depths[chain.front()];
        alike[{depth, signatures}].push_back(std::move(members));
    }
    Items folded;
    for (const auto& [key, chains] : alike) {
        Items members;
        for (const Items& chain : chains)
            if (chains.size() >= kFewestParallel)
                members.push_back(blockOf(forest, chain));
            else
                folded.insert(folded.end(), chain.begin(), chain.end());
        if (!members.empty())
            folded.push_back(stackOf(forest, NodeKind::Parallel, members));
    }
    // A stack stands where its last member starts, which is after all that feeds it.
    std::ranges::sort(folded, {}, [&](NodeId id) {
        const Node& node = forest[id];
        return node.kind == NodeKind::Parallel ? forest[node.children.back()].ops.front() : node.ops.front();
    });
    return folded;
}

/// For each item, how many earlier items' results are still needed by it or after it. Masks and the like, which
/// are made once and read throughout, do not count.
std::vector<int> widthsOf(Forest& forest, const Items& items) {
    const Links links = forest.linksOf(items);
    const int count = static_cast<int>(items.size());
    std::vector<int> widths(count + 1);
    for (int item = 0; item < count; ++item) {
        const std::vector<int>& readers = links.after[item];
        if (readers.empty())
            continue;
        const int reach = readers.back() - item;
        const bool throughout = readers.size() >= 2 && readers.front() > item + 1 && 2 * reach > count;
        if (throughout || (readers.size() >= 5 && 2 * reach > count) || (!links.fed[item] && reach > 1))
            continue;
        ++widths[item + 1];
        --widths[readers.back() + 1];
    }
    std::partial_sum(widths.begin(), widths.end(), widths.begin());
    return widths;
}

bool isActivation(const Node& node) {
    static const std::set<std::string, std::less<>> names = {"relu",      "relu6", "gelu",  "hard_swish",
                                                             "hardswish", "silu",  "swish", "leaky_relu"};
    return names.contains(node.title);
}

/// Between two places where a single value carries everything lies a block, such as a residual one.
Items foldBlocks(Forest& forest, const Items& items) {
    constexpr int kSmallestBlock = 4;
    const std::vector<int> widths = widthsOf(forest, items);
    const int count = static_cast<int>(items.size());
    Items folded;
    for (int start = 0, end = 0; start < count; start = end) {
        for (end = start + 1; end < count && widths[end] > 1;)
            ++end;
        if (end - start >= kSmallestBlock && end < count && isActivation(forest[items[end]]) && widths[end + 1] <= 1)
            ++end;
        if (end - start >= kSmallestBlock && 4 * (end - start) <= 3 * count)
            folded.push_back(blockOf(forest, slice(items, start, end)));
        else
            folded.insert(folded.end(), items.begin() + start, items.begin() + end);
    }
    return folded;
}

struct Tandem {
    int start = 0;
    int period = 0;
    int turns = 0;

    int end() const { return start + period * turns; }
};

/// Every stretch that is some period over and over, shifted to start where the least crosses.
std::vector<Tandem> tandemsOf(const std::vector<std::uint64_t>& signatures, const std::vector<int>& widths) {
    const int count = static_cast<int>(signatures.size());
    std::vector<Tandem> tandems;
    for (int period = 1; period <= std::min(kLongestPeriod, count / 2); ++period)
        for (int start = 0, end = 0; start + period < count; start = end + 1) {
            for (end = start; end + period < count && signatures[end] == signatures[end + period];)
                ++end;
            const int length = end - start + period;
            if (length < 2 * period || length < 3)
                continue;
            const auto first = widths.begin() + start;
            const auto shift = std::min_element(first, first + length % period + 1) - first;
            tandems.push_back({start + static_cast<int>(shift), period, length / period});
        }
    std::ranges::stable_sort(tandems, std::greater(), [](const Tandem& t) { return t.period * (t.turns - 1); });
    return tandems;
}

Items foldRepeats(Forest& forest, const Items& items) {
    std::vector<std::uint64_t> signatures;
    for (const NodeId item : items)
        signatures.push_back(forest[item].signature);
    std::map<int, Tandem> chosen;
    for (const Tandem& tandem : tandemsOf(signatures, widthsOf(forest, items))) {
        const auto next = chosen.lower_bound(tandem.start);
        if ((next == chosen.end() || next->first >= tandem.end()) &&
            (next == chosen.begin() || std::prev(next)->second.end() <= tandem.start))
            chosen[tandem.start] = tandem;
    }
    Items folded;
    for (int item = 0; item < std::ssize(items);) {
        const auto found = chosen.find(item);
        if (found == chosen.end()) {
            folded.push_back(items[item++]);
            continue;
        }
        Items turns;
        for (const Tandem& tandem = found->second; item < tandem.end(); item += tandem.period)
            turns.push_back(blockOf(forest, slice(items, item, item + tandem.period)));
        folded.push_back(stackOf(forest, NodeKind::Repeat, turns));
    }
    return folded;
}

/// The last resort: stretches of about equal length, cut where the least crosses.
Items foldStretches(Forest& forest, const Items& items) {
    const std::vector<int> widths = widthsOf(forest, items);
    const int count = static_cast<int>(items.size());
    const int length = std::max(kComfortable, count / kComfortable);
    Items folded;
    for (int start = 0, end = 0; start < count; start = end) {
        end = count;
        if (2 * (count - start) > 3 * length) {
            end = start + length;
            for (int cut = start + 2 * length / 3; cut < start + 4 * length / 3; ++cut)
                if (widths[cut] < widths[end])
                    end = cut;
        }
        folded.push_back(blockOf(forest, slice(items, start, end)));
    }
    return folded;
}

} // namespace

NodeId stackOf(Forest& forest, NodeKind kind, Items members) {
    const auto count = std::ssize(members);
    const std::string first = forest[members.front()].title;
    const std::string last = forest[members.back()].title;
    const std::string title = first == last || count > kMostChildren ? fmt::format("{} × {}", formatCount(count), first)
                                                                     : fmt::format("{} … {}", first, last);
    if (count > kMostChildren) {
        int length = 10;
        while (length * 24 < count)
            length = length % 3 == 1 && length % 20 != 0 ? 2 * length : 5 * length;
        Items ranges;
        for (int start = 0; start < count; start += length) {
            const int end = std::min(start + length, static_cast<int>(count));
            ranges.push_back(end - start == 1 ? members[start] : stackOf(forest, kind, slice(members, start, end)));
            if (end - start > 1)
                forest[ranges.back()].title = fmt::format("{} to {}", formatCount(start + 1), formatCount(end));
        }
        members = std::move(ranges);
    }
    return forest.addGroup(kind, std::move(members), title);
}

Items foldByStructure(Forest& forest, Items items) {
    if (std::ssize(items) > kComfortable / 2)
        items = foldParallel(forest, items, false);
    if (std::ssize(items) > kComfortable + 4)
        items = foldBlocks(forest, items);
    for (std::size_t before = 0; std::ssize(items) > kComfortable + 4 && items.size() != before;) {
        before = items.size();
        if (std::ssize(items) > kMostChildren)
            items = foldParallel(forest, items, true);
        items = foldRepeats(forest, items);
    }
    while (std::ssize(items) > kMostChildren)
        items = foldStretches(forest, items);
    return items;
}

} // namespace shardscope::graph
