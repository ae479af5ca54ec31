#include "analysis/counterparts.h"

#include "analysis/divergence.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace shardscope {
namespace {

/// A gradient that is truly zero comes out as rounding of its neighbours, which are about this part of the largest.
constexpr double kNeighbourShare = 0.02;

constexpr std::size_t kMostInSmallGroup = 64;

/// An attention mask adds -10,000 or less, which says nothing about the rounding of the scores beside it.
double magnitudeBesideMasks(const Tensor& tensor) {
    constexpr double kMask = -9000;
    const double all = largestMagnitude(tensor);
    double largest = 0;
    for (std::int64_t i = 0; all > -kMask && i < tensor.count(); ++i)
        if (const double element = tensor.at(i); element > kMask && std::isfinite(element))
            largest = std::max(largest, std::abs(element));
    return largest > 0 ? largest : all;
}

bool isFlat(const Tensor& tensor) {
    for (std::int64_t i = 1; i < tensor.count(); ++i)
        if (tensor.at(i) != tensor.at(0))
            return false;
    return true;
}

std::pair<Moment, Moment> boundsOfStep(const Process& process, int step) {
    const auto phase = std::ranges::find(process.steps, step, &Phase::step);
    return phase == process.steps.end() ? std::pair<Moment, Moment>(0, 0) : std::pair(phase->start, phase->end);
}

/// The row-major index in `whole` of element `index` of `region`. A region with one axis may be of the flat tensor.
std::int64_t indexInWhole(const Region& region, const Shape& whole, std::int64_t index) {
    if (region.size() != whole.size())
        return region.empty() ? 0 : region.front().start + index;
    const Interval* intervals = region.data();
    const std::int64_t* lengths = whole.data();
    std::int64_t found = 0, stride = 1;
    for (std::size_t axis = region.size(); axis-- > 0; stride *= lengths[axis]) {
        const std::int64_t length = intervals[axis].end - intervals[axis].start;
        found += (intervals[axis].start + index % length) * stride;
        index /= length;
    }
    return found;
}

double sumAt(const std::vector<Held>& terms, std::int64_t index) {
    double sum = 0;
    for (const Held& term : terms)
        sum += term.tensor.at(index);
    return sum;
}

Tensor blockInShape(const Tensor& whole, const Region& region, const Shape& shape) {
    return slice(region.size() == whole.shape().size() ? whole : whole.reshaped({whole.count()}), region)
        .reshaped(shape);
}

Tensor sumOfTerms(const std::vector<Held>& terms) {
    const Tensor& first = terms.front().tensor;
    if (terms.size() == 1)
        return first;
    std::vector<double> sums(first.count());
    for (const Held& term : terms)
        term.tensor.visit([&](const auto& elements) {
            for (std::size_t i = 0; i < sums.size(); ++i)
                sums[i] += static_cast<double>(elements[i]);
        });
    return Tensor::of(first.dtype(), first.shape(), std::move(sums));
}

std::set<ProcessId> processesOfTerms(const std::vector<Held>& terms) {
    std::set<ProcessId> found;
    for (const Held& term : terms)
        found.insert(term.process);
    return found;
}

bool isOverLargeGroup(const std::vector<Held>& terms) {
    return processesOfTerms(terms).size() > kMostInSmallGroup;
}

/// Every group and mesh that the job names, and all processes.
std::vector<std::vector<ProcessId>> groupsOf(const Job& job, const Recording& recording) {
    std::set<std::vector<ProcessId>> groups;
    const auto add = [&](std::vector<ProcessId> members) {
        std::ranges::sort(members);
        members.erase(std::unique(members.begin(), members.end()), members.end());
        if (members.size() > 1 && members.back() < std::ssize(recording.processes))
            groups.insert(std::move(members));
    };
    std::ranges::for_each(recording.groups, add);
    for (const RankSpec& rank : job.ranks)
        for (const auto& [ring, members] : rank.groups)
            add(*members);
    for (const auto& [name, layout] : job.layouts)
        add(layout.mesh.ranks());
    std::vector<ProcessId> all(recording.processes.size());
    std::iota(all.begin(), all.end(), 0);
    add(all);
    return {groups.begin(), groups.end()};
}

} // namespace

std::vector<ProcessId> Relation::processes() const {
    const std::set<ProcessId> found = processesOfTerms(terms);
    return {found.begin(), found.end()};
}

Tensor Relation::sum() const {
    return sumOfTerms(terms);
}

Tensor Relation::expected() const {
    return blockInShape(twin->held.tensor, region, terms.front().tensor.shape());
}

/// Terms that are tried against many blocks, and added up only once.
class Counterparts::Sum {
public:
    explicit Sum(const std::vector<Held>& given) : terms(given) {
        const std::int64_t count = terms.front().tensor.count();
        probes = {0, count - 1, count / 2, count / 3};
        for (std::size_t i = 0; count > 0 && i < probes.size(); ++i)
            atProbes[i] = sumAt(terms, probes[i]);
    }

    const Tensor& whole() {
        if (!m_whole.known())
            m_whole = sumOfTerms(terms);
        return m_whole;
    }

    const std::vector<Held>& terms;
    /// A few elements rule nearly every block out.
    std::array<std::int64_t, 4> probes = {};
    std::array<double, 4> atProbes = {};

private:
    Tensor m_whole;
};

Counterparts::Counterparts(const Job& job, const Recording& ours, const Recording& twin)
    : m_ours(ours), m_twin(twin), m_rounding(roundingOf(*twin.programs[twin.processes.front().program])),
      m_microBatches(job.pipeline ? job.pipeline->microBatches : 1),
      m_instances(std::ssize(ours.processes) * m_microBatches), m_groups(groupsOf(job, ours)) {
    for (const ProgramPtr& program : ours.programs)
        m_rounding = std::max(m_rounding, roundingOf(*program));
    // Tighter than the verdict, so that a fault shows at its own op before later ones magnify it.
    m_rounding /= m_rounding < 1e-3 ? 4 : 2;
}

int Counterparts::stepOf(const Held& value) const {
    return std::max(0, stepAt(m_ours.processes[value.process], value.written));
}

int Counterparts::microBatchOf(const Held& value) const {
    return microBatchAt(m_ours.processes[value.process], value.written);
}

bool Counterparts::isSplitFactor(double factor) const {
    const double size = factor < 1 ? 1 / factor : factor;
    return size >= 1 && size <= static_cast<double>(m_instances) && size == std::round(size) &&
           m_instances % static_cast<std::int64_t>(size) == 0;
}

Counterparts::TwinStep& Counterparts::twinStep(int step) {
    const auto [entry, added] = m_twinSteps.try_emplace(step);
    TwinStep& made = entry->second;
    if (!added)
        return made;
    const auto add = [&](const Held& held) {
        TwinValue*& value = made.byKey[held.key()];
        if (value == nullptr)
            value = &made.values.emplace_back(
                TwinValue{.held = held,
                          .kind = held.writer ? kindOf(m_twin, *held.writer) : "",
                          .role = held.writer ? m_twin.sites[*held.writer].role : OpRole::Forward,
                          .magnitude = magnitudeBesideMasks(held.tensor),
                          .flat = held.tensor.known() && isFlat(held.tensor)});
        return value;
    };
    const auto [from, to] = boundsOfStep(m_twin.processes.front(), step);
    double largestGradient = 0;
    for (const Span& span : opSpans(m_twin, 0, from, to)) {
        TwinOp op{operandsOf(m_twin, span), kindOf(m_twin, span.site)};
        for (const Source& source : op.making.sources) {
            op.operands.push_back(add(source.held));
            if (op.making.op->role == OpRole::Optimize && op.operands.back()->role == OpRole::Backward)
                largestGradient = std::max(largestGradient, op.operands.back()->magnitude);
        }
        for (const Held& result : resultsOf(m_twin, span))
            op.results.push_back(add(result));
        made.ops.push_back(std::move(op));
    }
    made.noise = rounding(step) * kNeighbourShare * largestGradient;
    for (TwinValue& value : made.values)
        value.bound = std::max(rounding(step) * value.magnitude, value.role == OpRole::Backward ? made.noise : 0);
    return made;
}

const TwinValue* Counterparts::find(const Held& held, int step) {
    const auto& byKey = twinStep(step).byKey;
    const auto found = byKey.find(held.key());
    return found == byKey.end() ? nullptr : found->second;
}

const TwinOp* Counterparts::writerOf(const TwinValue& value, int step) {
    for (const TwinOp& op : opsOf(step))
        if (std::ranges::count(op.results, &value) > 0)
            return &op;
    return nullptr;
}

Counterparts::OwnStep& Counterparts::ownStep(ProcessId process, int step) {
    const auto [entry, added] = m_ownSteps.try_emplace({process, step});
    OwnStep& made = entry->second;
    if (!added)
        return made;
    std::map<std::pair<int, std::string>, int> turns;
    const auto [from, to] = boundsOfStep(m_ours.processes[process], step);
    for (const Span& span : opSpans(m_ours, process, from, to)) {
        const std::string_view kind = kindOf(m_ours, span.site);
        int position = 0;
        for (const Held& result : resultsOf(m_ours, span)) {
            const int batch = microBatchOf(result);
            // By its name if the other process has that, and else by how many such ops came before.
            for (std::string label : {fmt::format("{} {} {}", kind, result.variable, result.item),
                                      fmt::format("{} #{}", kind, position++)}) {
                label += fmt::format(" {}", turns[{batch, label}]++);
                made.byLabel.emplace(std::pair(batch, label), result);
                made.labels[result.key()].push_back(std::move(label));
            }
        }
    }
    return made;
}

const Held* Counterparts::peerOf(const Held& value, ProcessId process, int microBatch) {
    const int step = stepOf(value);
    const OwnStep& theirs = ownStep(process, step);
    const std::vector<std::string>& labels = ownStep(value.process, step).labels[value.key()];
    const bool sameProgram = m_ours.processes[process].stage == m_ours.processes[value.process].stage;
    for (std::size_t i = 0; i < labels.size() && (i == 0 || (sameProgram && value.variable.starts_with('%'))); ++i)
        if (const auto found = theirs.byLabel.find({microBatch, labels[i]});
            found != theirs.byLabel.end() && found->second.tensor.known() &&
            found->second.tensor.shape() == value.tensor.shape())
            return &found->second;
    return nullptr;
}

const std::vector<std::vector<Held>>& Counterparts::termSetsOf(const Held& value) {
    const auto [entry, added] = m_termSets.try_emplace(value.key());
    if (added)
        entry->second = findTermSets(value, m_ours.processes.size());
    return entry->second;
}

std::vector<std::vector<Held>> Counterparts::findTermSets(const Held& value, std::size_t mostMembers) {
    std::vector<std::vector<Held>> sets;
    const int own = microBatchOf(value);
    std::set<std::vector<Held::Key>> seen;
    const auto add = [&](const std::vector<ProcessId>& members, bool overBatches) {
        std::vector<Held> terms = {value};
        std::vector<Held::Key> keys;
        for (const ProcessId member : members) {
            for (int batch = overBatches ? 0 : own; batch <= (overBatches ? m_microBatches - 1 : own); ++batch) {
                if (const Held* peer =
                        member == value.process && batch == own ? nullptr : peerOf(value, member, batch)) {
                    terms.push_back(*peer);
                    keys.push_back(peer->key());
                }
            }
        }
        if (seen.insert(std::move(keys)).second)
            sets.push_back(std::move(terms));
    };
    for (const bool overBatches : {false, true}) {
        if (overBatches && own < 0)
            break;
        add({value.process}, overBatches);
        for (const std::vector<ProcessId>& group : m_groups)
            if (isFloating(value.tensor.dtype()) && group.size() <= mostMembers &&
                std::ranges::binary_search(group, value.process))
                add(group, overBatches);
    }
    std::ranges::stable_sort(sets, {}, &std::vector<Held>::size);
    return sets;
}

std::vector<Region> Counterparts::blocksOf(const Shape& piece, const Shape& whole) const {
    constexpr std::size_t kMostBlocks = 4096;
    const std::int64_t count = elementCount(piece), all = elementCount(whole);
    if (count <= 0 || count > all)
        return {};
    if (count == all)
        return {wholeRegion(whole)};
    if (piece.size() != whole.size())
        return piece.size() == 1 && count > 1 ? blocksOf(piece, {all}) : std::vector<Region>();
    std::vector<Region> blocks(1);
    for (std::size_t axis = 0; axis < piece.size(); ++axis) {
        std::set<std::int64_t> starts;
        const std::int64_t length = piece[axis], total = whole[axis];
        for (std::int64_t parts = 1; parts <= std::min(m_instances, total); ++parts)
            for (std::int64_t size = (total + parts - 1) / parts, start = 0; start < total; start += size)
                if (std::min(size, total - start) == length)
                    starts.insert(start);
        std::vector<Region> longer;
        for (const Region& block : blocks) {
            for (const std::int64_t start : starts) {
                longer.push_back(block);
                longer.back().push_back({start, start + length});
            }
        }
        if (longer.size() > kMostBlocks)
            return {};
        blocks = std::move(longer);
    }
    return blocks;
}

std::optional<Relation> Counterparts::fit(Sum& sum, const TwinValue& twin, std::span<const Region> blocks) {
    const std::vector<Held>& terms = sum.terms;
    const Held& value = terms.front();
    const Tensor& whole = twin.held.tensor;
    const std::int64_t count = value.tensor.count();
    if (!whole.known() || isFloating(whole.dtype()) != isFloating(value.tensor.dtype()))
        return std::nullopt;
    const auto& probes = sum.probes;
    const auto& ours = sum.atProbes;
    for (const Region& block : blocks) {
        std::array<double, 4> theirs = {};
        std::size_t pivot = 0;
        for (std::size_t i = 0; i < probes.size(); ++i) {
            theirs[i] = whole.at(indexInWhole(block, whole.shape(), probes[i]));
            pivot = std::abs(theirs[i]) > std::abs(theirs[pivot]) ? i : pivot;
        }
        const bool tells = std::abs(theirs[pivot]) > 8 * twin.bound;
        const double guess = tells ? ours[pivot] / theirs[pivot] : 1;
        bool possible = true;
        for (std::size_t i = 0; tells && possible && i < probes.size(); ++i)
            possible = !(std::abs(ours[i] - guess * theirs[i]) > 3 * std::abs(guess) * twin.bound);
        if (!possible)
            continue;

        const Tensor got = sum.whole(), expected = blockInShape(whole, block, value.tensor.shape());
        Divergence plain{.got = got, .expected = expected, .bound = twin.bound};
        std::int64_t agreeing = 0;
        while (agreeing < count && !plain.wrongAt(agreeing))
            ++agreeing;
        if (agreeing == count)
            return Relation{&twin, block, 1, terms};
        const double size = largestMagnitude(expected);
        const auto factor = size > 8 * twin.bound ? constantFactor(got, expected, twin.bound / size) : std::nullopt;
        if (!factor)
            continue;
        // One number is a multiple of any other, so there the op and the factor must be likely too.
        const bool sameOp = value.writer && kindOf(m_ours, *value.writer) == twin.kind;
        const bool sameName = value.variable == twin.held.variable && !value.variable.starts_with('%');
        const bool likely =
            isSplitFactor(*factor) && (twin.role == OpRole::Backward || *factor == static_cast<double>(terms.size()));
        if ((count > 1 && !twin.flat) || (sameOp && twin.role == OpRole::Backward && terms.size() == 1) ||
            (likely && (count == whole.count() || sameOp || sameName) && (twin.role != OpRole::Optimize || sameOp)))
            return Relation{&twin, block, *factor, terms};
    }
    return std::nullopt;
}

std::optional<Relation> Counterparts::relate(const Held& value, const TwinValue& twin) {
    const std::vector<Region> blocks =
        value.tensor.known() ? blocksOf(value.tensor.shape(), twin.held.tensor.shape()) : std::vector<Region>();
    if (blocks.empty())
        return std::nullopt;
    const auto fitOf = [&](const std::vector<Held>& terms) {
        Sum sum(terms);
        return fit(sum, twin, blocks);
    };
    if (auto alone = fitOf({value}))
        return alone;
    for (const std::vector<Held>& terms : std::span(termSetsOf(value)).subspan(1))
        if (auto relation = fitOf(terms))
            return relation;
    return std::nullopt;
}

std::optional<Relation> Counterparts::bestFit(const std::vector<Held>& terms, const std::set<const TwinValue*>* among) {
    const Held& value = terms.front();
    TwinStep& step = twinStep(stepOf(value));
    const bool isNew = !step.fitting.contains(value.tensor.shape());
    auto& fitting = step.fitting[value.tensor.shape()];
    for (auto twin = step.values.begin(); isNew && twin != step.values.end(); ++twin)
        if (auto blocks = blocksOf(value.tensor.shape(), twin->held.tensor.shape()); !blocks.empty())
            fitting.emplace_back(&*twin, std::move(blocks));

    const std::string_view kind = value.writer ? kindOf(m_ours, *value.writer) : "";
    const auto likelihood = [&](const Relation& relation) {
        const bool sameName = value.variable == relation.twin->held.variable && !value.variable.starts_with('%');
        const bool sameOp = kind == relation.twin->kind;
        return std::tuple(sameName && sameOp, isSplitFactor(relation.factor), sameOp, sameName, relation.factor == 1);
    };
    std::optional<Relation> best;
    Sum sum(terms);
    for (const auto& [twin, blocks] : fitting) {
        if (among != nullptr && !among->contains(twin))
            continue;
        // One number of many is too easily some other.
        if (value.tensor.count() == 1 && twin->held.tensor.count() > 1 && twin->kind != kind)
            continue;
        if (auto found = fit(sum, *twin, blocks); found && (!best || likelihood(*found) > likelihood(*best)))
            best = std::move(found);
    }
    return best;
}

const Relation* Counterparts::relationOf(const Held& value) {
    const auto [entry, added] = m_relations.try_emplace(value.key());
    std::optional<Relation>& best = entry->second;
    if (added && value.tensor.known()) {
        best = bestFit({value});
        for (std::size_t i = 1; !best && i < termSetsOf(value).size(); ++i)
            best = bestFit(termSetsOf(value)[i]);
    }
    return best ? &*best : nullptr;
}

bool Counterparts::hasRelation(const Held& value) {
    constexpr int kMostFailures = 8;
    if (m_ours.processes.size() <= kMostInSmallGroup)
        return relationOf(value) != nullptr;
    const auto largeSum = m_largeSumFits.find(value.key());
    if (largeSum != m_largeSumFits.end() && largeSum->second)
        return true;
    Precedent& precedent = m_precedents[value.variable];
    const auto fitsAmongFew = [&](const std::set<const TwinValue*>* among) {
        return std::ranges::any_of(findTermSets(value, kMostInSmallGroup), [&](const std::vector<Held>& terms) {
            const std::optional<Relation> found = bestFit(terms, among);
            if (found)
                precedent.twins.insert(found->twin);
            return found.has_value();
        });
    };
    if (!precedent.twins.empty() && fitsAmongFew(&precedent.twins))
        return true;
    if (largeSum != m_largeSumFits.end()) {
        const bool fits = precedent.failures < kMostFailures && fitsAmongFew(nullptr);
        precedent.failures += fits ? 0 : 1;
        return fits;
    }
    const auto tellOtherTerms = [&](const std::vector<Held>& terms, bool fits) {
        for (const Held& term : std::span(terms).subspan(1))
            m_largeSumFits.emplace(term.key(), fits);
    };
    if (const Relation* relation = relationOf(value)) {
        precedent.twins.insert(relation->twin);
        if (isOverLargeGroup(relation->terms))
            tellOtherTerms(relation->terms, true);
        return true;
    }
    const auto sets = std::span(termSetsOf(value)).subspan(1);
    if (const auto smallest = std::ranges::find_if(sets, isOverLargeGroup); smallest != sets.end())
        tellOtherTerms(*smallest, false);
    return false;
}

std::optional<Relation> Counterparts::nearest(const Held& value, const TwinValue& twin) {
    std::optional<Relation> best;
    double least = 0;
    if (!value.tensor.known() || !twin.held.tensor.known())
        return best;
    const std::vector<Region> blocks = blocksOf(value.tensor.shape(), twin.held.tensor.shape());
    for (const std::vector<Held>& terms : termSetsOf(value)) {
        // Where a peer has the value by itself, they are replicas and not terms.
        const std::vector<Held> peer = {terms.back()};
        if (Sum alone(peer); terms.size() > 1 && !twin.flat && fit(alone, twin, blocks))
            continue;
        const std::vector<double> ours = sumOfTerms(terms).toDoubles();
        for (const Region& block : blocks) {
            const std::vector<double> theirs = blockInShape(twin.held.tensor, block, value.tensor.shape()).toDoubles();
            // The angle between the two, since a gradient may rightly be a multiple of the twin's.
            const auto dot = [](const auto& a, const auto& b) {
                return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
            };
            const double cosine = dot(ours, theirs) / std::sqrt(dot(ours, ours) * dot(theirs, theirs));
            const double distance = std::isfinite(cosine) ? 1 - cosine : 2;
            if (!best || distance < least * (terms.size() > best->terms.size() ? 0.7 : 1) - 1e-9) {
                least = distance;
                best = Relation{&twin, block, 1, terms};
            }
        }
    }
    return best;
}

bool Counterparts::isNoise(const Held& value) {
    const TwinStep& step = twinStep(stepOf(value));
    if (!value.writer || m_ours.sites[*value.writer].role == OpRole::Forward || !isFloating(value.tensor.dtype()))
        return false;
    const double limit = step.noise * static_cast<double>(m_instances);
    for (std::int64_t i = 0; i < value.tensor.count(); ++i)
        if (!(std::abs(value.tensor.at(i)) <= limit))
            return false;
    const std::string_view kind = kindOf(m_ours, *value.writer);
    return std::ranges::any_of(
        step.values, [&](const TwinValue& twin) { return twin.kind == kind && twin.magnitude <= step.noise; });
}

} // namespace shardscope
