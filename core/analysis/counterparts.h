#pragma once

// Finds what a rank's tensor is in the one-device run, by its numbers. Names and layouts only break ties, since
// programs that are already split rename their values and do not say how the temporaries lie.

#include "analysis/provenance.h"
#include "sim/job.h"

#include <deque>
#include <map>
#include <set>

namespace shardscope {

/// A tensor of the one-device run.
struct TwinValue {
    Held held;
    /// Of the op that wrote it; empty for a feed or a parameter.
    std::string_view kind;
    OpRole role = OpRole::Forward;
    double magnitude = 0;
    /// What a tensor may be off by and still be this one.
    double bound = 0;
    /// All its elements are equal, so any other such tensor is a multiple of it.
    bool flat = false;
};

/// The sum of `terms` is `factor` times a block of a one-device tensor.
struct Relation {
    const TwinValue* twin = nullptr;
    Region region;
    double factor = 1;
    /// The value alone; or, if it is a partial sum, with its like on other ranks and in other micro-batches.
    std::vector<Held> terms;

    bool isPartial() const { return terms.size() > 1; }
    /// The sorted processes of the terms.
    std::vector<ProcessId> processes() const;
    Tensor sum() const;
    Tensor expected() const;
};

struct TwinOp {
    Making making;
    std::string_view kind;
    /// One for each of `making.sources`.
    std::vector<const TwinValue*> operands;
    std::vector<const TwinValue*> results;
};

class Counterparts {
public:
    Counterparts(const Job& job, const Recording& ours, const Recording& twin);

    /// The likeliest relation to any tensor of the same step; null if there is none.
    const Relation* relationOf(const Held& value);
    /// Whether there is one. In a large job, ranks share what was learnt about a variable and about its sum over a
    /// large group, so that asking for all of them does not cost their number squared.
    bool hasRelation(const Held& value);
    std::optional<Relation> relate(const Held& value, const TwinValue& twin);
    /// For a wrong value: the block, and the terms, that come closest to `twin`.
    std::optional<Relation> nearest(const Held& value, const TwinValue& twin);
    /// Whether it is as small as a gradient that is truly zero, and the twin has such a value from the same kind of op.
    bool isNoise(const Held& value);

    const std::vector<TwinOp>& opsOf(int step) { return twinStep(step).ops; }
    const std::deque<TwinValue>& valuesOf(int step) { return twinStep(step).values; }
    const TwinValue* find(const Held& held, int step);
    /// Null for a value from before the step.
    const TwinOp* writerOf(const TwinValue& value, int step);
    /// What the same op wrote on another process or in another micro-batch.
    const Held* peerOf(const Held& value, ProcessId process, int microBatch);

    int stepOf(const Held& value) const;
    int microBatchOf(const Held& value) const;
    /// Whether a factor is one that splitting the batch makes: a divisor of ranks times micro-batches, or its inverse.
    bool isSplitFactor(double factor) const;
    double rounding(int step) const { return m_rounding * (step + 1); }

private:
    struct TwinStep {
        std::deque<TwinValue> values;
        std::map<Held::Key, TwinValue*> byKey;
        std::vector<TwinOp> ops;
        double noise = 0;
        std::map<Shape, std::vector<std::pair<const TwinValue*, std::vector<Region>>>> fitting;
    };
    /// The results of one process in one step, each under its micro-batch and a name for its op.
    struct OwnStep {
        std::map<std::pair<int, std::string>, Held> byLabel;
        std::map<Held::Key, std::vector<std::string>> labels;
    };

    /// What other ranks' values of one variable turned out to be, and how often a full search found nothing.
    struct Precedent {
        std::set<const TwinValue*> twins;
        int failures = 0;
    };
    class Sum;

    TwinStep& twinStep(int step);
    OwnStep& ownStep(ProcessId process, int step);
    std::vector<Region> blocksOf(const Shape& piece, const Shape& whole) const;
    /// The value alone, and then each set of terms that it may be one of, the smallest first.
    const std::vector<std::vector<Held>>& termSetsOf(const Held& value);
    std::vector<std::vector<Held>> findTermSets(const Held& value, std::size_t mostMembers);
    /// The likeliest relation of the terms' sum, the first of which is the value. With `among`, only to one of those.
    std::optional<Relation> bestFit(const std::vector<Held>& terms, const std::set<const TwinValue*>* among = nullptr);
    std::optional<Relation> fit(Sum& sum, const TwinValue& twin, std::span<const Region> blocks);

    const Recording& m_ours;
    const Recording& m_twin;
    double m_rounding;
    int m_microBatches;
    std::int64_t m_instances;
    std::vector<std::vector<ProcessId>> m_groups;
    std::map<int, TwinStep> m_twinSteps;
    std::map<std::pair<ProcessId, int>, OwnStep> m_ownSteps;
    std::map<Held::Key, std::optional<Relation>> m_relations;
    std::map<Held::Key, std::vector<std::vector<Held>>> m_termSets;
    /// For a term of a large group: whether their sum has a relation.
    std::map<Held::Key, bool> m_largeSumFits;
    std::map<std::string, Precedent> m_precedents;
};

} // namespace shardscope
