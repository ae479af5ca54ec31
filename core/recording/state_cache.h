#pragma once

#include "recording/summary.h"

namespace shardscope {

/// What `activityAt` says of every process, without a search in those that a small move of the cursor leaves as they
/// were. On thousands of ranks, that is nearly all of them.
class StateCache {
public:
    struct State {
        ActivityState state = ActivityState::Idle;
        /// Of the op, while computing; else Forward.
        TimeUse use = TimeUse::Forward;

        bool operator==(const State&) const = default;
    };

    explicit StateCache(SummaryPtr summary) : m_summary(std::move(summary)), m_entries(m_summary->totals().size()) {}

    State at(ProcessId process, Moment moment);

private:
    /// The state holds throughout [first, last].
    struct Entry {
        State state;
        Moment first = 0;
        Moment last = -1;
    };

    SummaryPtr m_summary;
    std::vector<Entry> m_entries;
};

} // namespace shardscope
