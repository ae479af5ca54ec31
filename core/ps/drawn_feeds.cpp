#include "ps/drawn_feeds.h"

#include "base/random.h"
#include "base/units.h"
#include "ps/planning.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope::ps {
namespace {

/// Few enough that ids come again, and so learn.
constexpr std::int64_t kIdsInSlot = 1000;

} // namespace

DrawnFeeds::DrawnFeeds(const Plan& plan, const Job& job) : m_seed(job.seed) {
    std::set<std::string> usedOtherwise, usedAsSequence, sequences;
    bool pools = false;
    for (const Trainer& trainer : plan.trainers) {
        const Program& program = *trainer.stages.front().programs.main;
        for (const Op& op : program.blocks.front().ops) {
            pools = pools || op.type == "sequence_pool";
            const std::string table = isRemoteLookup(op) ? inputName(program, op, "W") : "";
            for (const VarId id : op.allInputs()) {
                if (id == kNoVar || op.role != OpRole::Forward || op.type.ends_with("_grad"))
                    continue;
                const Variable& input = program.variable(id);
                if (!input.feed || job.feeds.contains(input.name))
                    continue;
                if (input.lodLevel == 1)
                    (isLookup(op) || op.type.starts_with("sequence_") ? usedAsSequence : sequences).insert(input.name);
                const std::int64_t height =
                    table.empty() ? 0 : program.variable(program.find(table)).shape.value_or(Shape{0}).front();
                if (height < 1)
                    usedOtherwise.insert(input.name);
                else if (const auto [entry, added] = m_heights.emplace(input.name, height); !added)
                    entry->second = std::min(entry->second, height);
            }
        }
    }
    std::erase_if(m_heights, [&](const auto& entry) { return usedOtherwise.contains(entry.first); });
    if (pools)
        std::ranges::set_difference(sequences, usedAsSequence, std::back_inserter(m_labels));
}

Tensor DrawnFeeds::fitted(const std::string& name, Tensor feed, int step, int part) const {
    if (!feed.known())
        return feed;
    if (const auto height = m_heights.find(name); height != m_heights.end()) {
        const RandomKey slot = RandomKey(m_seed).with(name), batch = slot.with(step).with(part);
        std::vector<std::int64_t> ids(feed.count());
        for (std::size_t i = 0; i < ids.size(); ++i)
            ids[i] = static_cast<std::int64_t>(slot.bits(batch.bits(i) % kIdsInSlot) % height->second);
        return Tensor::of(feed.dtype(), feed.shape(), std::move(ids)).withLodOf(feed);
    }
    if (feed.lod().empty() || !std::ranges::binary_search(m_labels, name))
        return feed;
    Lod lod = feed.lod();
    std::iota(lod.front().begin(), lod.front().end(), 0);
    const std::int64_t samples = lod.front().back();
    return slice(feed, 0, {0, samples}).withLod(std::move(lod));
}

std::optional<Assumed> DrawnFeeds::assumed() const {
    if (m_heights.empty())
        return std::nullopt;
    return Assumed{"data", "seeded",
                   fmt::format("Each slot draws evenly from up to {}, spread over its table. Real ids are skewed, so "
                               "their traffic differs.",
                               formatCount(kIdsInSlot, "id"))};
}

} // namespace shardscope::ps
