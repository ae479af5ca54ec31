#pragma once

#include "sim/job.h"

#include <absl/container/flat_hash_map.h>

namespace shardscope::pir_plan {

/// A rank's rings, numbered as it first needs them. All ranks meet the moves in one order, so they also create the
/// groups that they share in one order.
class Rings {
public:
    /// The lists of members that any rank has asked for, so that a group's ranks share one.
    using Lists = absl::flat_hash_map<std::vector<Rank>, Members>;

    Rings(RankSpec& spec, Lists& lists) : m_spec(spec), m_lists(lists) {}

    std::int64_t of(const std::vector<Rank>& members) {
        // Paddle keeps the lower ids for its own use.
        constexpr int kFirstRing = 12;
        Members& list = m_lists[members];
        if (!list)
            list = std::make_shared<const std::vector<Rank>>(members);
        const auto [entry, added] = m_ids.try_emplace(list.get(), kFirstRing + static_cast<int>(m_ids.size()));
        if (added) {
            m_spec.groups[entry->second] = list;
            m_spec.createdRings.push_back(entry->second);
        }
        return entry->second;
    }

private:
    RankSpec& m_spec;
    Lists& m_lists;
    absl::flat_hash_map<const std::vector<Rank>*, int> m_ids;
};

} // namespace shardscope::pir_plan
