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
    constexpr std::size_t kLongestPlainBlock = 24; // blocks within blocks would all get the same name
    if (items.size() > kLongestPlainBlock)
        items = foldByStructure(forest, items);
    return items.size() == 1 ? items[0] : forest.addGroup(NodeKind::Block, items);
}

/// Indices of items, of which each feeds only the next.
using Chain = std::vector<int>;

/// An input that many items share does not break a chain.
std::vector<Chain> chainsOf(const Links& links) {
    std::vector<Chain> chains;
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

/// Splits alike chains where a long way lies between two of them: those belong to different layers.
std::vector<std::vector<Chain>> bunchesOf(const std::vector<Chain>& chains, bool anyDistance) {
    std::vector<std::vector<Chain>> bunches;
    for (const Chain& chain : chains) {
        if (bunches.empty() ||
            (!anyDistance && chain.front() - bunches.back().back().front() > 2 * std::ssize(chain) + 6))
            bunches.emplace_back();
        bunches.back().push_back(chain);
    }
    return bunches;
}

/// Alike chains cannot depend on each other if they start at the same depth, or if nothing reads them. Those that
/// lie far apart, or only end alike, are folded if it is `pressing`.
Items foldParallel(Forest& forest, const Items& items, bool pressing) {
    const Links links = forest.linksOf(items);
    std::vector<int> depths(items.size());
    for (std::size_t item = 0; item < items.size(); ++item)
        for (const int from : links.before[item])
            depths[item] = std::max(depths[item], depths[from] + 1);

    std::map<std::pair<int, std::vector<std::uint64_t>>, std::vector<Chain>> alike;
    for (const Chain& chain : chainsOf(links)) {
        std::vector<std::uint64_t> signatures;
        for (const int item : chain)
            signatures.push_back(forest[items[item]].signature);
        alike[{pressing && links.after[chain.back()].empty() ? -1 : depths[chain.front()], signatures}].push_back(
            chain);
    }
    std::map<int, std::vector<Chain>> stacks;
    for (const auto& [key, chains] : alike)
        for (const std::vector<Chain>& bunch : bunchesOf(chains, pressing))
            if (bunch.size() >= kFewestParallel)
                stacks[bunch.front().front()] = bunch;

    // A stack stands where its first member did, or else just after the last item that feeds it.
    std::vector<double> places(items.size());
    std::iota(places.begin(), places.end(), 0);
    Items standing = items;
    for (const auto& [first, chains] : stacks) {
        Items members;
        double place = first;
        for (const Chain& chain : chains) {
            Items own;
            for (const int item : chain) {
                own.push_back(std::exchange(standing[item], -1));
                for (const int from : links.before[item])
                    if (!std::ranges::binary_search(chain, from))
                        place = std::max(place, places[from] + 1e-3);
            }
            members.push_back(blockOf(forest, own));
        }
        for (const Chain& chain : chains)
            for (const int item : chain)
                places[item] = place;
        standing[first] = stackOf(forest, NodeKind::Parallel, members);
    }
    std::multimap<double, NodeId> byPlace;
    for (std::size_t item = 0; item < items.size(); ++item)
        if (standing[item] >= 0)
            byPlace.emplace(places[item], standing[item]);
    Items folded;
    for (const auto& [place, item] : byPlace)
        folded.push_back(item);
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
std::vector<Tandem> tandemsOf(const std::vector<std::uint64_t>& signatures, const std::vector<int>& widths,
                              int shortest) {
    const int count = static_cast<int>(signatures.size());
    std::vector<Tandem> tandems;
    for (int period = 1; period <= std::min(kLongestPeriod, count / 2); ++period)
        for (int start = 0, end = 0; start + period < count; start = end + 1) {
            for (end = start; end + period < count && signatures[end] == signatures[end + period];)
                ++end;
            const int length = end - start + period;
            if (length < 2 * period || length / period * period < shortest)
                continue;
            const auto first = widths.begin() + start;
            const auto shift = std::min_element(first, first + length % period + 1) - first;
            tandems.push_back({start + static_cast<int>(shift), period, length / period});
        }
    std::ranges::stable_sort(tandems, std::greater(), [](const Tandem& t) { return t.period * (t.turns - 1); });
    return tandems;
}

Items foldRepeats(Forest& forest, const Items& items, int shortest) {
    std::vector<std::uint64_t> signatures;
    for (const NodeId item : items)
        signatures.push_back(forest[item].signature);
    std::map<int, Tandem> chosen;
    for (const Tandem& tandem : tandemsOf(signatures, widthsOf(forest, items), shortest)) {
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

/// The last resort: stretches of about equal length, cut where the least crosses. A group that holds much of the
/// list stays in sight.
Items foldStretches(Forest& forest, const Items& items) {
    const std::vector<int> widths = widthsOf(forest, items);
    const int count = static_cast<int>(items.size());
    const int length = std::max(kComfortable, count / kComfortable);
    int ops = 0;
    for (const NodeId item : items)
        ops += forest[item].opCount;
    const auto standsAlone = [&](NodeId item) { return 4 * forest[item].opCount > ops; };
    Items folded;
    for (int start = 0, end = 0; start < count; start = end) {
        end = count;
        if (2 * (count - start) > 3 * length) {
            end = start + length;
            for (int cut = start + 2 * length / 3; cut < start + 4 * length / 3; ++cut)
                if (widths[cut] < widths[end])
                    end = cut;
        }
        const auto alone = std::find_if(items.begin() + start, items.begin() + end, standsAlone) - items.begin();
        end = std::max(start + 1, static_cast<int>(alone));
        folded.push_back(blockOf(forest, slice(items, start, end)));
    }
    return folded;
}

} // namespace

NodeId stackOf(Forest& forest, NodeKind kind, Items members) {
    const auto count = std::ssize(members);
    const std::string first = forest[members.front()].title;
    const std::string last = forest[members.back()].title;
    // Members that are named by their weights, as res2a is, have their kind in their note.
    const std::string note = forest[members.front()].note;
    const bool byNote = first != last && !note.empty() && note == forest[members.back()].note;

    const std::string title = first == last || byNote || count > kMostChildren
                                  ? fmt::format("{} × {}", formatCount(count), byNote ? note : first)
                                  : fmt::format("{} … {}", first, last);
    if (count > kMostChildren) {
        int length = 10;
        for (int turn = 0; length * 24 < count; ++turn)
            length = turn % 3 == 1 ? length * 5 / 2 : length * 2; // 10, 20, 50, 100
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
        items = foldRepeats(forest, items, 6);
    }
    if (std::ssize(items) > kMostChildren)
        items = foldParallel(forest, items, true);
    if (std::ssize(items) > kMostChildren)
        items = foldRepeats(forest, items, 3);
    while (std::ssize(items) > kMostChildren)
        items = foldStretches(forest, items);
    return items;
}

} // namespace shardscope::graph
