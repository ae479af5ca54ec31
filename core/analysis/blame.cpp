#include "analysis/blame.h"

#include "recording/naming.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

bool isSameFactor(double a, double b, double rounding) {
    return std::abs(a - b) <= 4 * rounding * std::abs(b);
}

/// Such an op divides by the number of elements that it sees, which a split batch makes smaller.
bool takesMean(std::string_view kind) {
    return kind.find("mean") != std::string_view::npos || kind.find("loss") != std::string_view::npos ||
           kind.starts_with("divide");
}

} // namespace

const Making& Blame::makingOf(const Held& value) {
    const auto [entry, added] = m_makings.try_emplace(value.key());
    if (added)
        entry->second = shardscope::makingOf(m_ours, value);
    return entry->second;
}

std::string_view Blame::kindOf(const Held& value) const {
    return value.writer ? shardscope::kindOf(m_ours, *value.writer) : "";
}

Divergence Blame::at(const Held& value, const Relation* relation, std::optional<Span> reader) {
    Divergence divergence{.value = value, .got = value.tensor};
    if (const std::optional<Span> span = reader ? reader : makingOf(value).span) {
        divergence.place = placeOf(m_ours, *span);
        divergence.op = m_ours.sites[span->site].name;
    } else {
        placeAtWriter(divergence, m_ours, m_counterparts.stepOf(value));
    }
    if (relation == nullptr)
        return divergence;
    divergence.counterpart = relation->twin->held.variable;
    divergence.got = relation->sum();
    divergence.expected = relation->expected();
    divergence.bound = relation->twin->bound;
    if (relation->isPartial())
        divergence.terms = relation->terms;
    return divergence;
}

Divergence Blame::atReaderOf(const Link& link) {
    return at(link.value, &link.relation, firstReaderOf(m_ours, link.value));
}

std::vector<Blame::Link> Blame::soundSources(const Held& value) {
    constexpr std::size_t kMostOnTheWay = 256;
    std::vector<Link> found;
    std::vector<Held> open = {value};
    std::set<Held::Key> seen;
    while (!open.empty() && seen.size() < kMostOnTheWay) {
        const Held next = open.back();
        open.pop_back();
        for (const Source& source : makingOf(next).sources) {
            if (!isFloating(source.held.tensor.dtype()) || !seen.insert(source.held.key()).second ||
                m_counterparts.stepOf(source.held) != m_counterparts.stepOf(value) ||
                largestMagnitude(source.held.tensor) == 0)
                continue;
            if (const Relation* relation = m_counterparts.relationOf(source.held))
                found.push_back({source.held, *relation});
            else
                open.push_back(source.held);
        }
    }
    // The process's own come first, the latest before the others.
    std::ranges::stable_sort(found, std::greater<>(), [&](const Link& link) {
        return std::pair(link.value.process == value.process, link.value.written);
    });
    return found;
}

std::vector<Blame::Link> Blame::chainTo(Link last, const std::function<int(const Link&)>& interest) {
    std::vector<Link> chain = {std::move(last)};
    while (true) {
        const std::vector<Link> sources = soundSources(chain.back().value);
        const auto next = std::ranges::max_element(sources, {}, interest);
        if (next == sources.end() || interest(*next) == 0)
            break;
        chain.push_back(*next);
    }
    std::ranges::reverse(chain);
    return chain;
}

Divergence Blame::forPartialSum(const Held& value, const Relation& relation) {
    const std::vector<ProcessId> holders = relation.processes();
    const std::vector<Link> chain = chainTo({value, relation}, [&](const Link& link) {
        const std::vector<ProcessId> others = link.relation.processes();
        // A message carries on the partial sum of as many other ranks.
        return std::ranges::includes(others, holders) ||
               (others.size() >= holders.size() && !std::ranges::binary_search(holders, link.value.process));
    });
    // The place for the reduction is after any that the sum has been through, over other ranks.
    std::size_t origin = 0;
    for (std::size_t i = 1; i < chain.size(); ++i)
        origin = makingOf(chain[i].value).kind == Making::Kind::Reduce ? i : origin;
    const bool reducedBadly = makingOf(chain[origin].value).kind == Making::Kind::Reduce && origin == 0;
    const bool goesOn = origin + 1 < chain.size() &&
                        makingOf(chain[origin + 1].value).span == firstReaderOf(m_ours, chain[origin].value);
    const Link& shown = chain[goesOn && !reducedBadly ? origin + 1 : origin];
    Relation alone = shown.relation;
    alone.terms = {shown.value};
    Divergence divergence = goesOn || reducedBadly ? at(shown.value, &alone) : atReaderOf({shown.value, alone});
    divergence.pattern = Divergence::Pattern::MissingReduction;
    divergence.cause =
        fmt::format("A reduction is missing: '{}' is a partial sum over {}, and {} reads it as if it "
                    "were whole.",
                    chain[origin].value.variable, describeProcesses(m_ours, chain[origin].relation.processes()),
                    divergence.op.empty() ? "the job" : divergence.op);
    divergence.fix = fmt::format("All-reduce '{}' over those ranks before this op.", chain[origin].value.variable);
    return divergence;
}

std::optional<Divergence> Blame::forFactor(const Held& value, const Relation& relation, bool mustBeOne) {
    const std::vector<Link> chain = chainTo({value, relation}, [&](const Link& link) {
        return link.relation.factor == 1 ? 0 : m_counterparts.isSplitFactor(link.relation.factor) ? 1 : 2;
    });
    const double rounding = m_counterparts.rounding(m_counterparts.stepOf(value));
    // Means over a part of the batch make gradients too large, and the job's own scales rightly take that back.
    double owed = 1, before = 1;
    std::optional<std::pair<const Link*, double>> overdone;
    for (std::size_t index = 0; index < chain.size(); ++index) {
        double change = chain[index].relation.factor / std::exchange(before, chain[index].relation.factor);
        if (isSameFactor(change, 1, rounding))
            continue;
        const std::string_view kind = kindOf(chain[index].value);
        const bool isAdded = kind != chain[index].relation.twin->kind;
        const double summed = index < 2 ? 1
                                        : static_cast<double>(chain[index - 2].relation.terms.size()) /
                                              static_cast<double>(chain[index - 1].relation.terms.size());
        if (m_counterparts.isSplitFactor(change) && (change > 1 ? takesMean(kind) : isAdded && owed * change >= 1)) {
            owed *= change;
            if (summed > 1 && summed * change < 1)
                overdone = {&chain[index], change};
            continue;
        }
        // A scale that just suits its own sum is not at fault, if an earlier one took back more than its share.
        const bool blamesEarlier = overdone && summed * change == 1;
        const Link& link = blamesEarlier ? *overdone->first : chain[index];
        change = blamesEarlier ? overdone->second : change;
        const Making& making = makingOf(link.value);
        if (auto skipped = forSkippedOp(link.value, *link.relation.twin, std::nullopt))
            return skipped;
        Divergence divergence = at(link.value, &link.relation);
        divergence.factor = link.relation.factor;
        if (making.kind == Making::Kind::Reduce && change == static_cast<double>(making.sources.size())) {
            divergence.pattern = Divergence::Pattern::DoubleReduction;
            divergence.cause = fmt::format("It is reduced twice: each of the {} ranks already had the whole value, so "
                                           "{} multiplies it by {}.",
                                           making.sources.size(), divergence.op, formatFactor(change));
            divergence.fix = "Remove this reduction, or the one before it.";
        } else {
            divergence.pattern = Divergence::Pattern::ConstantFactor;
            divergence.cause = fmt::format("{} multiplies it by {}, which leaves it {} times the reference.",
                                           divergence.op.empty() ? "Its source" : "This " + divergence.op,
                                           formatFactor(change), formatFactor(link.relation.factor));
            divergence.fix = "Check the op's factor, and whether it is needed here at all.";
        }
        return divergence;
    }
    return mustBeOne ? std::optional(forMissingScale(chain)) : std::nullopt;
}

/// The scale belongs after a sum of as many terms as the factor, which no scale follows yet.
Divergence Blame::forMissingScale(const std::vector<Link>& chain) {
    const double factor = chain.back().relation.factor;
    std::size_t chosen = chain.size() - 1;
    std::size_t terms = 1;
    int best = -1;
    for (std::size_t i = 1; i < chain.size(); ++i) {
        const std::size_t summed = chain[i - 1].relation.terms.size() / chain[i].relation.terms.size();
        const bool isScaled = i + 1 < chain.size() && chain[i + 1].relation.factor < chain[i].relation.factor;
        const int score = (static_cast<double>(summed) == factor ? 1 : 0) + (isScaled ? 0 : 2) +
                          (chain[i].relation.twin == chain.back().relation.twin ? 4 : 0);
        if (summed > 1 && score >= best)
            std::tie(best, chosen, terms) = std::tuple(score, i, summed);
    }
    Divergence divergence = atReaderOf(chain[chosen]);
    divergence.pattern = Divergence::Pattern::ConstantFactor;
    divergence.factor = factor;
    divergence.cause =
        terms > 1 ? fmt::format("{} sums {} terms that are each a mean over a part of the batch, and nothing divides "
                                "by {} before {} reads the sum.",
                                kindOf(chain[chosen].value), terms, formatFactor(factor),
                                divergence.op.empty() ? "the job" : divergence.op)
                  : fmt::format("It is {} times the reference throughout.", formatFactor(factor));
    divergence.fix =
        fmt::format("Scale '{}' by {} before this op.", divergence.value.variable, formatFactor(1 / factor));
    return divergence;
}

std::optional<Divergence> Blame::forBlock(const Held& value) {
    const auto isBlock = [](const Relation& relation) {
        return elementCount(shapeOf(relation.region)) < relation.twin->held.tensor.count();
    };
    const Relation* relation = m_counterparts.relationOf(value);
    if (relation == nullptr || !isBlock(*relation))
        return std::nullopt;
    const auto chooses = [&](const Link& link) {
        const Making& making = makingOf(link.value);
        return making.kind == Making::Kind::Message || making.kind == Making::Kind::Gather ||
               making.kind == Making::Kind::Reduce ||
               (making.kind == Making::Kind::Move && kindOf(link.value) != link.relation.twin->kind);
    };
    const std::vector<Link> chain =
        chainTo({value, *relation}, [&](const Link& link) { return isBlock(link.relation) && link.value.writer; });
    const auto chooser = std::find_if(chain.rbegin(), chain.rend(), chooses);
    if (chooser == chain.rend() || makingOf(chooser->value).kind == Making::Kind::Reduce)
        return std::nullopt;
    // What it should have taken is most likely what a neighbour took.
    Relation other = chooser->relation;
    for (ProcessId process = 0; process < std::ssize(m_ours.processes); ++process)
        if (const Held* peer =
                m_counterparts.peerOf(chooser->value, process, m_counterparts.microBatchOf(chooser->value)))
            if (const auto theirs = m_counterparts.relate(*peer, *other.twin);
                theirs && theirs->region != chooser->relation.region)
                other.region = other.region == chooser->relation.region ? theirs->region : other.region;
    Divergence divergence = at(chooser->value, other.region == chooser->relation.region ? nullptr : &other);
    divergence.pattern = Divergence::Pattern::PermutedShards;
    divergence.cause = fmt::format("The shards are permuted: this is the reference's block {}, which does not go with "
                                   "the blocks that it later meets.",
                                   formatRegion(chooser->relation.region));
    divergence.fix = "Check which piece this rank takes, and from whom.";
    return divergence;
}

std::optional<Divergence> Blame::forMisplaced(const Held& value, const Relation& relation,
                                              const NamedLayouts& layouts) {
    const auto rightBlockOf = [&](const Link& link) -> std::optional<Region> {
        const auto layout = layouts.find(link.value.variable);
        const Rank rank = m_ours.processes[link.value.process].rank;
        if (layout == layouts.end() || !layout->second.mesh.contains(rank))
            return std::nullopt;
        return layout->second.regionOf(link.relation.twin->held.tensor.shape(), rank);
    };
    const std::optional<Region> right = rightBlockOf({value, relation});
    if (!right || right == relation.region || shapeOf(*right) != shapeOf(relation.region))
        return std::nullopt;
    Link first = chainTo({value, relation}, [&](const Link& link) {
                     return link.relation.region == relation.region && rightBlockOf(link) != link.relation.region &&
                            link.relation.twin->held.tensor.shape() == relation.twin->held.tensor.shape();
                 }).front();
    first.relation.region = *right;
    Divergence divergence = at(first.value, &first.relation);
    divergence.pattern = Divergence::Pattern::PermutedShards;
    divergence.cause = fmt::format("The shards are permuted: it is the reference's block {}, where this rank needs {}.",
                                   formatRegion(relation.region), formatRegion(*right));
    divergence.fix = "Check which piece this rank takes, and from whom.";
    return divergence;
}

std::optional<Divergence> Blame::forSkippedOp(const Held& value, const TwinValue& wanted, std::optional<Span> reader) {
    const auto onlyMoves = [](const Making& making) {
        return making.kind != Making::Kind::Compute && making.kind != Making::Kind::Reduce && !making.sources.empty();
    };
    const TwinValue* made = &wanted;
    const TwinOp* skipped = nullptr;
    while ((skipped = m_counterparts.writerOf(*made, m_counterparts.stepOf(value))) != nullptr &&
           onlyMoves(skipped->making) && skipped->operands.size() == 1)
        made = skipped->operands.front();
    if (skipped == nullptr || onlyMoves(skipped->making))
        return std::nullopt;

    constexpr std::size_t kMostOnTheWay = 256;
    std::vector<std::pair<Held, std::optional<Span>>> open = {{value, reader}};
    for (std::size_t next = 0; next < std::min(open.size(), kMostOnTheWay); ++next) {
        const Held held = open[next].first;
        if (const Making& making = makingOf(held); onlyMoves(making)) {
            for (const Source& source : making.sources)
                open.emplace_back(source.held, making.span && making.span->call
                                                   ? spanOf(m_ours, *making.span->call, source.held.process)
                                                   : making.span);
            continue;
        }
        const auto right = m_counterparts.relate(held, *made);
        for (const TwinValue* operand :
             right && right->factor == 1 ? std::vector<const TwinValue*>() : skipped->operands) {
            const auto relation = operand->flat ? std::nullopt : m_counterparts.relate(held, *operand);
            if (!relation || !m_counterparts.isSplitFactor(relation->factor) ||
                (right && (kindOf(held) != operand->kind || relation->factor == right->factor ||
                           relation->factor > right->factor + 1)))
                continue;
            // If the op is there after all, the reader only takes the wrong tensor.
            const auto nextOp = firstReaderOf(m_ours, value);
            const bool isThere =
                nextOp && shardscope::kindOf(m_ours, nextOp->site) == skipped->kind && nextOp != reader;
            const auto first = firstReaderOf(m_ours, held);
            const bool onlyNames = first && opOf(m_ours, first->site)->type.starts_with("builtin.");
            const std::optional<Span> onTheWay = onlyNames || !open[next].second ? first : open[next].second;
            const Held& shown = isThere && reader ? value : held;
            const auto nearest = m_counterparts.nearest(shown, isThere && reader ? wanted : *made);
            Divergence divergence = at(shown, nearest ? &*nearest : nullptr, isThere && reader ? reader : onTheWay);
            divergence.pattern = isThere ? Divergence::Pattern::WrongOperand : Divergence::Pattern::MissingOp;
            divergence.cause = fmt::format("One device first runs {} on '{}'; here {} reads it as it is.",
                                           skipped->making.op->shortType(), shown.variable, divergence.op);
            divergence.fix = fmt::format("Look for a {} that is missing, or whose result is not used.",
                                         skipped->making.op->shortType());
            if (const Program& program = *skipped->making.program;
                operand->held.variable == wanted.held.variable &&
                program.variable(program.find(wanted.held.variable)).persistable) {
                divergence.pattern = Divergence::Pattern::StaleCopy;
                divergence.cause =
                    fmt::format("It reads a stale copy: '{}' as it was before one device's {} changes it.",
                                wanted.held.variable, skipped->making.op->shortType());
                divergence.fix = "Make the copy after the value changes, in every step.";
            }
            return divergence;
        }
    }
    return std::nullopt;
}

Divergence Blame::forMove(const Held& value, const TwinValue* wanted) {
    if (auto skipped = wanted != nullptr ? forSkippedOp(value, *wanted, std::nullopt) : std::nullopt)
        return std::move(*skipped);
    for (const Link& link : soundSources(value))
        if (auto scaled = link.relation.factor != 1 ? forFactor(link.value, link.relation, false) : std::nullopt)
            return std::move(*scaled);
    // Stacked pieces and lists are steps on the way, and never sound by themselves.
    Held spoilt = value;
    for (std::optional<Held> next = value; next;) {
        const Held current = *std::exchange(next, std::nullopt);
        const Making& making = makingOf(current);
        if (making.kind != Making::Kind::Gather && making.kind != Making::Kind::Message &&
            (making.kind != Making::Kind::Copy || making.sources.empty()))
            spoilt = current;
        for (const Source& source : making.sources)
            if (source.held.writer && m_counterparts.relationOf(source.held) == nullptr &&
                !m_counterparts.isNoise(source.held) && (!next || source.held.written < next->written))
                next = source.held;
        if (!next && spoilt.key() == value.key() && making.kind == Making::Kind::Gather &&
            current.tensor.shape() == value.tensor.shape())
            spoilt = current;
    }
    std::optional<Relation> relation = wanted != nullptr ? m_counterparts.nearest(spoilt, *wanted) : std::nullopt;
    for (const Link& link : relation ? std::vector<Link>() : soundSources(spoilt))
        relation = relation ? relation : m_counterparts.nearest(spoilt, *link.relation.twin);
    return at(spoilt, relation ? &*relation : nullptr);
}

} // namespace shardscope
