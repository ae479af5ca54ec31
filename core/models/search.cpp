#include "models/search.h"

#include "base/text.h"
#include "base/units.h"
#include "models/profile.h"
#include "tensor/speed.h"

#include <algorithm>
#include <limits>

namespace shardscope {
namespace {

/// Past these, larger micro-batches and more chunks only cost memory and traffic.
constexpr std::int64_t kMostTokensTried = 1 << 16;
constexpr int kMostChunksTried = 8;

std::vector<int> divisorsUpTo(std::int64_t number, std::int64_t most) {
    std::vector<int> divisors;
    for (int divisor = 1; divisor <= std::min(number, most); ++divisor)
        if (number % divisor == 0)
            divisors.push_back(divisor);
    return divisors;
}

std::vector<int> askedOr(const std::vector<int>& asked, std::vector<int> otherwise) {
    if (asked.empty())
        return otherwise;
    return asked;
}

/// Replaces each job by its copies with each of the values that `valuesFor` gives it.
template <typename Values, typename Setter>
void vary(std::vector<ModelJob>& jobs, Values valuesFor, Setter set) {
    for (const ModelJob& job : std::exchange(jobs, {}))
        for (const int value : valuesFor(job))
            set(jobs.emplace_back(job), value);
}

/// Layouts with the same key are made of the same units.
auto unitsKeyOf(const ModelJob& job) {
    const auto& [model, layout] = job;
    const bool splitsOverData = layout.zero > 0 || model.type == ModelType::Dlrm;
    return std::tuple(layout.mp, splitsOverData ? layout.dp : 0, layout.zero, layout.sequenceParallel, model.microBatch,
                      model.recompute, microBatchesOf(model, layout) > 1);
}

void rankCandidates(SearchResult& result) {
    for (Candidate& candidate : result.candidates)
        candidate.fits = result.memoryLimit <= 0 || candidate.prediction.memory.total() <= result.memoryLimit;
    std::ranges::stable_sort(result.candidates, {}, [](const Candidate& one) {
        return std::tuple(!one.fits, one.fits ? one.prediction.stepTime : 0, one.prediction.memory.total());
    });
    result.fitting = std::ranges::count(result.candidates, true, &Candidate::fits);
    Bytes least = std::numeric_limits<Bytes>::max();
    for (Candidate& candidate : std::span(result.candidates).first(result.fitting)) {
        candidate.onFrontier = candidate.prediction.memory.total() < least;
        least = std::min(least, candidate.prediction.memory.total());
    }
}

} // namespace

std::vector<ModelJob> layoutsOf(const ModelJob& base, const SearchSpace& space, int devicesPerHost) {
    using Tried = const ModelJob&;
    const ModelSpec& model = base.model;
    std::vector<ModelJob> jobs = {base};
    vary(
        jobs, [&](Tried) { return askedOr(space.mp, divisorsUpTo(space.devices, 2 * std::max(devicesPerHost, 4))); },
        [](ModelJob& job, int mp) { job.layout.mp = mp; });
    vary(
        jobs, [&](Tried) { return askedOr(space.pp, divisorsUpTo(space.devices, model.layers)); },
        [&](ModelJob& job, int pp) {
            job.layout.pp = pp;
            job.layout.dp = space.devices / job.layout.mp / pp;
        });
    std::erase_if(jobs, [&](Tried job) {
        return job.layout.dp == 0 || job.layout.ranks() != space.devices || model.globalBatch % job.layout.dp != 0 ||
               (!space.dp.empty() && std::ranges::count(space.dp, job.layout.dp) == 0);
    });
    vary(
        jobs,
        [&](Tried job) {
            const std::int64_t samples = model.globalBatch / job.layout.dp;
            return askedOr(space.microBatch,
                           model.type == ModelType::Dlrm
                               ? std::vector{static_cast<int>(samples)}
                               : divisorsUpTo(samples, std::max<std::int64_t>(kMostTokensTried / model.sequence, 1)));
        },
        [](ModelJob& job, int size) { job.model.microBatch = size; });
    vary(
        jobs,
        [&](Tried job) {
            const bool even = model.layers % job.layout.pp == 0;
            return askedOr(space.virtualStages,
                           divisorsUpTo(even ? model.layers / job.layout.pp : 1, kMostChunksTried));
        },
        [](ModelJob& job, int chunks) { job.layout.virtualStages = chunks; });
    // ZeRO 2 and 3 communicate for every micro-batch, and a pipeline needs many of those.
    vary(
        jobs,
        [&](Tried job) {
            if (job.layout.dp == 1)
                return std::vector{0};
            return askedOr(space.zero, job.layout.pp > 1 ? std::vector{0, 1} : std::vector{0, 1, 2, 3});
        },
        [](ModelJob& job, int zero) { job.layout.zero = zero; });
    vary(
        jobs,
        [&](Tried job) {
            return job.layout.mp == 1 ? std::vector{0} : askedOr(space.sequenceParallel, {0, 1});
        },
        [](ModelJob& job, int on) { job.layout.sequenceParallel = on != 0; });
    vary(
        jobs,
        [&](Tried) {
            return askedOr(space.recompute, {0, 1});
        },
        [](ModelJob& job, int on) { job.model.recompute = on != 0; });
    std::erase_if(jobs, [](Tried job) { return !checkLayout(job.model, job.layout); });
    return jobs;
}

Result<SearchResult> searchLayouts(const ModelJob& base, const SearchSpace& space, const Cluster& cluster,
                                   Progress& progress) {
    SearchResult result{.devices = space.devices, .memoryLimit = cluster.device.memory};
    std::map<decltype(unitsKeyOf(base)), std::size_t> familyOf;
    std::vector<std::vector<std::size_t>> families;
    for (ModelJob& job : layoutsOf(base, space, cluster.devicesPerHost)) {
        const auto [entry, added] = familyOf.try_emplace(unitsKeyOf(job), families.size());
        (added ? families.emplace_back() : families[entry->second]).push_back(result.candidates.size());
        result.candidates.push_back({std::move(job)});
    }
    if (families.empty())
        return fail(
            "no layout uses exactly {}: dp × mp × pp must make that, where dp divides the global batch ({}), mp "
            "divides the heads, and pp is at most the layers ({})",
            formatCount(space.devices, "device"), formatCount(base.model.globalBatch), base.model.layers);

    progress.begin(fmt::format("Trying {}", formatCount(std::ssize(result.candidates), "layout")));
    std::vector<Result<void>> outcomes(families.size());
    std::atomic<std::size_t> done = 0;
    const auto tryFamily = [&](std::span<const std::size_t> family) -> Result<void> {
        if (progress.stopRequested())
            return cancelled();
        const ModelJob& first = result.candidates[family.front()].job;
        const auto units = SS_TRY(models::profileUnits(first.model, first.layout));
        for (const std::size_t index : family) {
            Candidate& candidate = result.candidates[index];
            candidate.prediction = predictStep(StepProfile(candidate.job.model, candidate.job.layout, units), cluster);
        }
        progress.setFraction(static_cast<double>(++done) / static_cast<double>(families.size()));
        return {};
    };
    inParallel(std::ssize(families), [&](std::int64_t index) { outcomes[index] = tryFamily(families[index]); });
    for (const Result<void>& outcome : outcomes)
        SS_TRY(outcome);
    rankCandidates(result);
    return result;
}

std::string describeExtras(const ModelJob& job) {
    std::vector<std::string> extras;
    if (job.layout.virtualStages > 1)
        extras.push_back(fmt::format("{} chunks", job.layout.virtualStages));
    if (job.layout.sequenceParallel && job.layout.mp > 1)
        extras.emplace_back("sequence");
    if (job.layout.zero > 0 && job.layout.dp > 1)
        extras.push_back(fmt::format("ZeRO {}", job.layout.zero));
    if (job.model.recompute)
        extras.emplace_back("recompute");
    return join(extras, ", ");
}

} // namespace shardscope
