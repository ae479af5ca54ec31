#pragma once

#include "ps/plan.h"
#include "sim/run.h"

namespace shardscope::ps {

/// Fits the inputs that are drawn from the seed to a click model. Elsewhere a drawn integer is 0 or 1, which would
/// give each table two rows, and every sequence is as long as the next, a label's too.
class DrawnFeeds {
public:
    DrawnFeeds() = default;
    DrawnFeeds(const Plan& plan, const Job& job);

    /// `part` is the thread, counted over all trainers. A feed that the job gives comes back as it is.
    Tensor fitted(const std::string& name, Tensor feed, int step, int part) const;
    std::optional<Assumed> assumed() const;

private:
    std::uint64_t m_seed = 0;
    /// The inputs that only tables read, with the height of the lowest.
    std::map<std::string, std::int64_t> m_heights;
    /// The inputs that have a sequence for each sample, but are never pooled.
    std::vector<std::string> m_labels;
};

} // namespace shardscope::ps
