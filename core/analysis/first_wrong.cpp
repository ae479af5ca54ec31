#include "analysis/first_wrong.h"

#include "analysis/blame.h"
#include "analysis/op_match.h"
#include "analysis/stale_copies.h"
#include "recording/naming.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

/// A place where the run may have gone wrong. One that is `certain` has more against it than being first.
struct Suspect {
    Divergence divergence;
    bool certain = true;
};

class Tracer {
public:
    Tracer(const Job& job, const Run& run, const Run& twin, const std::stop_token& stop)
        : m_job(job), m_ours(*run.recording), m_twin(twin), m_stop(stop), m_counterparts(job, m_ours, *twin.recording),
          m_blame(m_ours, m_counterparts) {}

    Divergence trace(std::span<const WrongResult> results) {
        m_step = results.front().step;
        std::vector<Suspect> suspects;
        std::vector<Held> unsound;
        // In a large job, a few ranks stand for all that have the same wrong result.
        constexpr int kMostRanksInFull = 64, kRanksFollowed = 4;
        std::map<std::string, std::set<ProcessId>> followed;
        for (const WrongResult& result : results) {
            std::set<ProcessId>& ranks = followed[result.value.variable];
            if (std::ssize(m_job.ranks) <= kMostRanksInFull || std::ssize(ranks) < kRanksFollowed)
                ranks.insert(result.value.process);
            if (!ranks.contains(result.value.process))
                continue;
            const TwinValue* wanted = m_counterparts.find(result.twin, m_step);
            const auto relation = wanted != nullptr ? m_counterparts.relate(result.value, *wanted) : std::nullopt;
            if (!relation) {
                unsound.push_back(result.value);
                m_wanted[result.value.key()] = wanted;
            } else if (auto blamed = blameResult(result.value, *relation)) {
                suspects.push_back({std::move(*blamed)});
            }
        }
        Divergence found =
            likeliest(std::move(suspects), unsound).value_or(compare(results.front().value, results.front().twin));
        // An op may scale wrongly only because it was given a wrong factor, as a clip is by a wrong norm.
        std::vector<Held> factors;
        if (const Making& making = m_blame.makingOf(found.value);
            found.pattern == Pattern::ConstantFactor && making.kind == Kind::Compute)
            for (const Source& source : making.sources)
                if (source.held.tensor.count() == 1 && !isSound(source.held))
                    factors.push_back(source.held);
        found = likeliest({}, factors).value_or(found);
        completeDivergence(found, m_counterparts.rounding(m_step));
        // The nearest block may be the value itself, which is then wrong only in being that block.
        if (found.wrongCount == 0 && found.expected.count() == found.got.count())
            found.expected = Tensor();
        noteStaleOrDrift(found, m_ours, m_counterparts);
        if (!found.value.writer) {
            found.cause +=
                fmt::format("{}No op made it: it was given, loaded or edited so.", found.cause.empty() ? "" : " ");
            found.fix = "Check the feeds and parameters, how 'shard' cuts them, and any edit under 'faults'.";
        }
        return found;
    }

private:
    using Pattern = Divergence::Pattern;
    using Kind = Making::Kind;

    std::optional<Divergence> likeliest(std::vector<Suspect> suspects, const std::vector<Held>& unsound) {
        constexpr std::size_t kMostRoots = 24;
        // The steps before gave right results, so their state is suspected only if nothing in this one is.
        for (const bool trusts : {true, false}) {
            if (!trusts && (m_step == 0 || std::ranges::any_of(suspects, &Suspect::certain)))
                break;
            m_trustsEarlierSteps = trusts;
            const std::vector<Held> roots = rootsOf(unsound);
            for (const Held& root : std::span(roots).first(std::min(roots.size(), kMostRoots))) {
                Suspect suspect = examine(root);
                const bool certain = suspect.certain;
                if (certain || trusts)
                    suspects.push_back(std::move(suspect));
                if (certain)
                    break;
            }
        }
        const auto best = std::ranges::min_element(suspects, {}, [](const Suspect& suspect) {
            return std::pair(!suspect.certain, suspect.divergence.place.moment.value_or(kNever));
        });
        return best == suspects.end() ? std::nullopt : std::optional(best->divergence);
    }

    Divergence compare(const Held& value, const Held& twin) {
        const TwinValue* wanted = m_counterparts.find(twin, m_step);
        const auto relation = wanted != nullptr ? m_counterparts.nearest(value, *wanted) : std::nullopt;
        Divergence divergence = m_blame.at(value, relation ? &*relation : nullptr);
        if (!relation)
            divergence.expected = twin.tensor;
        return divergence;
    }

    /// A result that is sound, and wrong only as a result: it is partial, scaled, or another rank's block.
    std::optional<Divergence> blameResult(const Held& value, const Relation& relation) {
        const auto layout = m_job.layouts.find(value.variable);
        const bool mayBePartial = layout != m_job.layouts.end() && layout->second.hasPartial();
        if (relation.processes().size() > 1 && !mayBePartial)
            return m_blame.forPartialSum(value, relation);
        if (relation.factor != 1)
            return m_blame.forFactor(value, relation, true);
        if (layout != m_job.layouts.end() && !m_job.pipeline && !mayBePartial)
            return m_blame.forMisplaced(value, relation, m_job.layouts);
        return m_blame.forBlock(value);
    }

    /// The verdict has passed the parameters of earlier steps, and knows which elements Adam leaves to chance.
    bool isPassed(const Held& value) const {
        const int step = stepAt(m_ours.processes[value.process], value.written);
        return m_step > 0 && step < m_step && (m_trustsEarlierSteps || m_twin.parameters.contains(value.variable));
    }

    bool isSound(const Held& value) {
        const bool passed = isPassed(value);
        return passed || !value.tensor.known() || value.tensor.count() == 0 || m_stop.stop_requested() ||
               m_counterparts.hasRelation(value) || m_counterparts.isNoise(value);
    }

    /// Whether an unsound value may be a step on the way to a sound one, as stacked pieces and running totals are.
    bool isOnTheWay(const Held& value) {
        const Making& making = m_blame.makingOf(value);
        if (making.kind != Kind::Compute && making.kind != Kind::Reduce)
            return !isTwinsOwnMove(value, making);
        if (making.sources.empty())
            return true;
        const VarId id = making.program->find(value.variable);
        const std::string_view kind = kindOf(m_ours, *value.writer);
        const bool keepsTotal = making.program->variable(id).persistable || making.op->role != OpRole::Forward;
        return m_counterparts.microBatchOf(value) >= 0 && keepsTotal && (kind == "add" || kind == "add_n") &&
               std::ranges::any_of(making.sources, [&](const Source& source) {
                   return making.program->variable(making.program->find(source.held.variable)).persistable &&
                          (source.held.variable == value.variable || value.variable.starts_with('%'));
               });
    }

    /// A transpose or a lookup of the model itself, as opposed to one that a reshard added.
    bool isTwinsOwnMove(const Held& value, const Making& making) {
        if (making.kind != Kind::Move && making.kind != Kind::Copy)
            return false;
        const OpMatch match = matchOp(m_ours, m_counterparts, value, making);
        return match.result != nullptr && match.result->held.variable == value.variable &&
               !value.variable.starts_with('%') && match.twin->kind == kindOf(m_ours, *value.writer);
    }

    /// The unsound values that `results` come from, and that are themselves made of nothing wrong; earliest first.
    std::vector<Held> rootsOf(const std::vector<Held>& results) {
        std::map<Held::Key, Held> unsound;
        for (std::vector<Held> open = results; !open.empty();) {
            const Held value = open.back();
            open.pop_back();
            if (unsound.emplace(value.key(), value).second)
                for (const Source& source : m_blame.makingOf(value).sources)
                    if (!unsound.contains(source.held.key()) && !isSound(source.held))
                        open.push_back(source.held);
        }
        std::vector<Held> roots;
        std::set<Held::Key> wrong;
        for (const auto& [key, value] : unsound) {
            const bool inherits = std::ranges::any_of(m_blame.makingOf(value).sources, [&](const Source& source) {
                return wrong.contains(source.held.key());
            });
            if (!inherits && !m_wanted.contains(key) && isOnTheWay(value))
                continue;
            wrong.insert(key);
            if (!inherits)
                roots.push_back(value);
        }
        return roots;
    }

    Suspect examine(const Held& root) {
        const Making& making = m_blame.makingOf(root);
        const OpMatch match = matchOp(m_ours, m_counterparts, root, making);
        const auto result = m_wanted.find(root.key());
        const TwinValue* wanted = match.result != nullptr    ? match.result
                                  : result != m_wanted.end() ? result->second
                                                             : nullptr;
        if (making.kind == Kind::Reduce && wanted == nullptr && !making.sources.empty())
            if (const Relation* term = m_counterparts.relationOf(making.sources.front().held))
                wanted = term->twin;
        std::optional<Relation> relation = wanted != nullptr ? m_counterparts.nearest(root, *wanted) : std::nullopt;
        if (relation && making.kind == Kind::Reduce && making.span->call)
            relation->terms.resize(m_counterparts.microBatchOf(root) < 0 ? 1 : relation->terms.size());
        Divergence own = m_blame.at(root, relation ? &*relation : nullptr);
        if (!relation && wanted != nullptr)
            own.expected = wanted->held.tensor;

        if (auto skipped = findSkippedOp(root, making, match))
            return {std::move(*skipped)};
        if (match.twin == nullptr) {
            const auto moved = std::ranges::find_if(making.sources, [&](const Source& source) {
                return !isSound(source.held) && m_blame.makingOf(source.held).kind != Kind::Compute;
            });
            if (making.kind == Kind::Reduce)
                return examineReduction(making, std::move(own));
            if (making.kind != Kind::Compute && making.kind != Kind::Given)
                return {m_blame.forMove(root, wanted)};
            return {moved != making.sources.end() && moved->held.writer ? m_blame.forMove(moved->held, nullptr) : own};
        }
        if (match.twin->kind != kindOf(m_ours, *root.writer) || behavesOtherwise(making, *match.twin)) {
            completeDivergence(own, m_counterparts.rounding(m_step));
            if (own.pattern == Pattern::None) {
                own.pattern = Pattern::OtherOp;
                own.cause = match.twin->kind == kindOf(m_ours, *root.writer)
                                ? fmt::format("This {} has other attributes than one device's.", own.op)
                                : fmt::format("One device runs {} here, and not {}.",
                                              match.twin->making.op->shortType(), own.op);
                own.fix = "Compare the op with the one-device program's.";
            }
            return {std::move(own)};
        }
        return examineOperands(making, match, std::move(own));
    }

    /// Tries the matching op; or, if that is of another kind, each of the twin's ops of the same.
    std::optional<Divergence> findSkippedOp(const Held& root, const Making& making, const OpMatch& match) {
        const std::string_view kind = root.writer ? kindOf(m_ours, *root.writer) : "";
        const bool isMatched = match.twin != nullptr && match.twin->kind == kind;
        for (const TwinOp& twin : m_counterparts.opsOf(m_counterparts.stepOf(root))) {
            if (twin.kind != kind || twin.operands.size() != making.sources.size() ||
                (isMatched && &twin != match.twin))
                continue;
            for (std::size_t i = 0; i < twin.operands.size(); ++i) {
                const bool isRight = isMatched && match.operands[i] && match.operands[i]->factor == 1;
                if (auto found = isRight ? std::nullopt
                                         : m_blame.forSkippedOp(making.sources[i].held, *twin.operands[i], making.span))
                    return found;
            }
        }
        return std::nullopt;
    }

    /// Sound terms that make no sound sum: the members disagree on what they put in, or it is no sum.
    Suspect examineReduction(const Making& making, Divergence own) {
        std::vector<const Relation*> relations;
        for (const Source& source : making.sources) {
            relations.push_back(m_counterparts.relationOf(source.held));
            if (relations.back() == nullptr && !isSound(source.held))
                return {m_blame.forMove(source.held, nullptr)};
        }
        for (std::size_t i = 0; i < relations.size(); ++i)
            if (relations[i] != nullptr && relations[i]->factor != 1)
                if (auto blamed = m_blame.forFactor(making.sources[i].held, *relations[i], false))
                    return {std::move(*blamed)};
        own.cause =
            "Each member's term is right, so the call combines the wrong ranks or tensors, or in the wrong way.";
        own.fix = "Check the call's group and its reduction.";
        return {std::move(own)};
    }

    /// The op is the twin's, so the fault is in what it was given.
    Suspect examineOperands(const Making& making, const OpMatch& match, Divergence own) {
        const std::size_t count = std::min(making.sources.size(), match.twin->operands.size());
        for (std::size_t i = 0; i < count; ++i) {
            const Held& operand = making.sources[i].held;
            const TwinValue& wanted = *match.twin->operands[i];
            if (match.operands[i] || !operand.tensor.known() || operand.tensor.count() == 0 ||
                m_counterparts.isNoise(operand) ||
                (isPassed(operand) &&
                 (operand.variable == wanted.held.variable || !m_twin.parameters.contains(operand.variable))))
                continue;
            if (!isSound(operand))
                return {m_blame.forMove(operand, &wanted)};
            const Relation* is = m_counterparts.relationOf(operand);
            const bool isStale = is != nullptr && is->twin->held.variable == wanted.held.variable;
            own.pattern = isStale ? Pattern::StaleCopy : Pattern::WrongOperand;
            own.cause = isStale
                            ? fmt::format("It reads a stale copy: '{}' is what one device's '{}' was at another time.",
                                          operand.variable, wanted.held.variable)
                            : fmt::format("It reads '{}', where one device's {} reads its '{}'.", operand.variable,
                                          own.op, wanted.held.variable);
            own.fix = "Check the op's operands, and whether an op before it is missing.";
            return {std::move(own)};
        }
        const auto each = [&](const std::function<std::optional<Divergence>(const Held&, const Relation&)>& blame) {
            std::optional<Divergence> found;
            for (std::size_t i = 0; i < count && !found; ++i)
                if (match.operands[i] && !m_counterparts.isNoise(making.sources[i].held))
                    found = blame(making.sources[i].held, *match.operands[i]);
            return found;
        };
        const bool isUpdate = making.op->role == OpRole::Optimize;
        const bool adds = match.twin->kind == "add" || match.twin->kind == "add_n" || match.twin->kind == "subtract";
        auto found = each([&](const Held& operand, const Relation& relation) {
            return relation.factor != 1 ? m_blame.forFactor(operand, relation, false) : std::nullopt;
        });
        found = found ? found : each([&](const Held& operand, const Relation& relation) {
            const bool isPartial = relation.processes().size() > 1;
            return isPartial ? std::optional(m_blame.forPartialSum(operand, relation)) : std::nullopt;
        });
        if (found && adds && found->pattern == Pattern::MissingReduction && found->place.moment == own.place.moment)
            return {wholeAddedToTerms(making, match, std::move(own), std::move(*found))};
        found = found ? found : each([&](const Held& operand, const Relation& relation) {
            const bool isOdd = relation.factor != 1 && (isUpdate || making.op->role == OpRole::Forward || adds);
            return isOdd ? m_blame.forFactor(operand, relation, true) : std::nullopt;
        });
        if (found)
            return {std::move(*found)};
        found = each([&](const Held& operand, const Relation&) { return m_blame.forBlock(operand); });
        return {found ? std::move(*found) : std::move(own), false};
    }

    /// A whole tensor added to each term counts once for each. Without a reduction after it, it is just unreduced.
    Divergence wholeAddedToTerms(const Making& making, const OpMatch& match, Divergence own, Divergence unreduced) {
        const auto isWhole = [](const std::optional<Relation>& relation) { return relation && !relation->isPartial(); };
        const auto whole = std::ranges::find_if(match.operands, isWhole);
        const auto reader = firstReaderOf(m_ours, own.value);
        if (whole == match.operands.end() || !reader || !reader->call)
            return unreduced;
        const std::string& name = making.sources[whole - match.operands.begin()].held.variable;
        const std::vector<ProcessId>& members = m_ours.groups[m_ours.calls[*reader->call].group];
        Relation summed{
            match.result, m_counterparts.nearest(own.value, *match.result).value_or(Relation()).region, 1, {own.value}};
        for (const ProcessId member : members)
            if (const Held* peer = m_counterparts.peerOf(own.value, member, m_counterparts.microBatchOf(own.value));
                peer != nullptr && member != own.value.process)
                summed.terms.push_back(*peer);
        if (own.expected.count() == own.value.tensor.count())
            own = m_blame.at(own.value, &summed);
        own.pattern = Pattern::DoubleReduction;
        own.cause =
            fmt::format("'{}' is whole, yet {} each add it to a partial sum, so the {} that follows counts it {}.",
                        name, describeProcesses(m_ours, members), m_ours.sites[reader->site].name,
                        members.size() == 2 ? "twice" : fmt::format("{} times", members.size()));
        own.fix = fmt::format("Add '{}' after the reduction, or on one rank only.", name);
        return own;
    }

    const Job& m_job;
    const Recording& m_ours;
    const Run& m_twin;
    const std::stop_token& m_stop;
    Counterparts m_counterparts;
    Blame m_blame;
    int m_step = 0;
    bool m_trustsEarlierSteps = true;
    /// For each unsound result, what it should be.
    std::map<Held::Key, const TwinValue*> m_wanted;
};

} // namespace

Divergence traceFirstWrongValue(const Job& job, const Run& run, const Run& twin, std::span<const WrongResult> results,
                                const std::stop_token& stop) {
    return Tracer(job, run, twin, stop).trace(results);
}

} // namespace shardscope
