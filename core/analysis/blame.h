#pragma once

// Follows values that are each sound, but wrong together, back to the op that made them so.

#include "analysis/counterparts.h"
#include "analysis/divergence.h"

namespace shardscope {

class Blame {
public:
    Blame(const Recording& recording, Counterparts& counterparts) : m_ours(recording), m_counterparts(counterparts) {}

    const Making& makingOf(const Held& value);
    /// Blames the op that wrote `value`, or else `reader`. `relation` says what to compare it with.
    Divergence at(const Held& value, const Relation* relation, std::optional<Span> reader = std::nullopt);

    /// For a partial sum that is used as if it were whole: the first op to read it.
    Divergence forPartialSum(const Held& value, const Relation& relation);
    /// For a multiple of the right value: the op that scaled it wrongly. If none did and `mustBeOne`, the op before
    /// which a scale is missing.
    std::optional<Divergence> forFactor(const Held& value, const Relation& relation, bool mustBeOne);
    /// For a block that is not the one its reader needs: the op that chose it.
    std::optional<Divergence> forBlock(const Held& value);
    /// For a result that is another block than its layout says: where the rank began to hold that one. Nothing if it
    /// is the right block.
    std::optional<Divergence> forMisplaced(const Held& value, const Relation& relation, const NamedLayouts& layouts);
    /// For a value that is what one device has just before it makes `wanted`: the op before which that step is missing.
    /// `reader` is the op that takes it for `wanted`, if that is known.
    std::optional<Divergence> forSkippedOp(const Held& value, const TwinValue& wanted, std::optional<Span> reader);
    /// For a value that ops have only moved, and that is no longer sound: the move that spoilt it.
    Divergence forMove(const Held& value, const TwinValue* wanted);

private:
    struct Link {
        Held value;
        Relation relation;
    };

    /// The sound values that `value` was made from, looking through those that are only on their way.
    std::vector<Link> soundSources(const Held& value);
    /// From `last` back for as long as a source has an `interest` above 0; the latest of the most interesting each
    /// time.
    std::vector<Link> chainTo(Link last, const std::function<int(const Link&)>& interest);
    Divergence atReaderOf(const Link& link);
    Divergence forMissingScale(const std::vector<Link>& chain);
    std::string_view kindOf(const Held& value) const;

    const Recording& m_ours;
    Counterparts& m_counterparts;
    std::map<Held::Key, Making> m_makings;
};

} // namespace shardscope
