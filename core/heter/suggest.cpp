#include "heter/suggest.h"

#include "base/text.h"
#include "base/units.h"
#include "heter/designs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace shardscope::heter {
namespace {

constexpr int kMostSteps = 16;
constexpr int kMostStages = 5;
constexpr std::size_t kMostShown = 5;
constexpr std::int64_t kFewestSimulations = 4;
/// In ops; moving this many floats to the servers counts as one.
constexpr double kEffort = 600'000;
constexpr double kFloatsInAnOp = 4000;
/// Throughputs this close count as equal.
constexpr double kTie = 0.001;

int workersOf(const Design& design) {
    return std::accumulate(design.workers.begin(), design.workers.end(), 0);
}

/// Every number up to 8, and then steps of a quarter.
std::vector<int> trainerCounts(int most, int current) {
    std::vector<int> counts = {current};
    for (int count = most; count > 0; count = count > 8 && count < most - 3 ? count * 4 / 5 : count - 1)
        if (count != current)
            counts.push_back(count);
    return counts;
}

class Suggester {
public:
    Suggester(Setup setup, Progress& progress) : m_setup(std::move(setup)), m_progress(progress) {
        m_setup.job.fidelity = Fidelity::Shapes;
        m_setup.job.steps = std::min(m_setup.job.steps, kMostSteps);
        m_setup.job.fetch.clear();
        m_setup.job.interventions = nullptr;
    }

    Result<Suggestion> run(Machines available) {
        const ps::Config& config = m_setup.request.config;
        const Planned planned = SS_TRY(planStages(m_setup.request, m_setup.settings));
        m_profile = SS_TRY(profileOf(m_setup));
        const Design current = designOf(m_setup, planned);
        if (available.empty())
            available = m_setup.settings.available.empty() ? current.machines() : m_setup.settings.available;
        std::erase_if(available, [](const auto& entry) { return entry.second == 0; });
        m_out.available = available;
        m_out.current = planned.split ? SS_TRY(attempt(current)) : TriedDesign{.design = current};

        // Other trainers would cut given feeds into other micro-batches, which would not be the same job.
        const DesignSpace space{.available = available,
                                .mostStages = std::clamp(current.stages(), 3, kMostStages),
                                .trainers = m_setup.job.feeds.empty() ? trainerCounts(available["cpu"], config.trainers)
                                                                      : std::vector{config.trainers},
                                .fixedCuts =
                                    m_setup.settings.stageTimes.empty() ? std::nullopt : std::optional(current)};
        m_progress.begin("Bounding every cut");
        const Ranking ranking = rankDesigns(m_profile, m_setup.settings, paceOf(config), space, m_progress);
        m_out.weighed = ranking.weighed;
        m_out.tooLarge = ranking.tooLarge;
        if (planned.split && fits(current) && std::ranges::all_of(current.machines(), [&](const auto& used) {
                return used.second <= available[used.first];
            }))
            keep(m_out.current);

        m_progress.begin("Simulating the best cuts");
        std::multimap<double, Design, std::greater<>> waiting;
        for (const RankedDesign& ranked : ranking.designs)
            waiting.emplace(ranked.rate, ranked.design);
        while (!waiting.empty() && (m_out.simulated <= kFewestSimulations ||
                                    (waiting.begin()->first >= fastest() && m_effort <= kEffort))) {
            const Design design = std::move(waiting.extract(waiting.begin()).mapped());
            m_progress.setFraction(m_effort / kEffort);
            SS_TRY(consider(design));
            // Fewer workers load the servers less, which the bound does not see.
            for (const Design& leaner : leanerThan(design))
                if (m_queued.emplace(leaner.starts, leaner.devices, leaner.workers).second)
                    waiting.emplace(boundFor(leaner), leaner);
        }
        const double untried = std::max(ranking.unlistedRate, waiting.empty() ? 0 : waiting.begin()->first);
        if (!m_out.best.empty())
            SS_TRY(
                consider(withoutSpareWorkers(m_out.best.front().design, m_profile, m_setup.settings, paceOf(config))));
        m_out.proven = ranking.complete && !m_out.best.empty() && untried <= fastest() * (1 + kTie);
        m_out.best.resize(std::min(m_out.best.size(), kMostShown));
        if (m_progress.stopRequested())
            return cancelled();
        return std::move(m_out);
    }

private:
    double fastest() const { return m_out.best.empty() ? 0 : m_out.best.front().throughput.rate(); }

    bool fits(const Design& design) const {
        return fitsMemory(design, m_profile, m_setup.settings, paceOf(m_setup.request.config));
    }

    double boundFor(const Design& design) const {
        return boundOf(costsOf(design, m_profile, m_setup.settings), m_setup.settings, paceOf(m_setup.request.config))
            .rate;
    }

    /// For each later stage, the design in which its fullest worker serves the next larger number of threads.
    std::vector<Design> leanerThan(const Design& design) const {
        const int threads = design.workers.front() * m_setup.settings.threads;
        std::vector<Design> designs;
        for (int stage = 1; stage < design.stages(); ++stage)
            if (const int fewer = design.workers[stage] - 1; fewer > 0) {
                const int served = (threads + fewer - 1) / fewer;
                designs.emplace_back(design).workers[stage] = (threads + served - 1) / served;
            }
        return designs;
    }

    Result<void> consider(const Design& design) {
        if (fits(design) && std::ranges::count(m_out.best, design, &TriedDesign::design) == 0)
            keep(SS_TRY(attempt(design)));
        return {};
    }

    void keep(const TriedDesign& tried) {
        const double rate = tried.throughput.rate();
        const auto beaten = std::ranges::find_if(m_out.best, [&](const TriedDesign& other) {
            const double gain = rate / other.throughput.rate() - 1;
            return std::abs(gain) > kTie ? gain > 0 : workersOf(tried.design) < workersOf(other.design);
        });
        if (rate > 0)
            m_out.best.insert(beaten, tried);
    }

    /// A design that cannot be split or run has no throughput.
    Result<TriedDesign> attempt(const Design& design) {
        const Setup setup = withDesign(m_setup, design);
        TriedDesign tried{
            .design = design,
            .bound =
                boundOf(costsOf(design, m_profile, setup.settings), setup.settings, paceOf(setup.request.config)).rate};
        const Planned planned = SS_TRY(planStages(setup.request, setup.settings));
        if (!planned.split)
            return tried;
        const HeterRun result = SS_TRY(runStages(setup, planned, m_progress));
        ++m_out.simulated;
        m_effort += static_cast<double>(result.run.simulatedOps);
        for (const auto& entry : result.run.parameters)
            m_effort +=
                static_cast<double>(entry.second.count() * result.flows.throughput.microBatches) / kFloatsInAnOp;
        if (result.run.outcome == Outcome::Finished)
            tried.throughput = result.flows.throughput;
        return tried;
    }

    Setup m_setup;
    Progress& m_progress;
    Profile m_profile;
    double m_effort = 0;
    std::set<std::tuple<std::vector<int>, std::vector<std::string>, std::vector<int>>> m_queued;
    Suggestion m_out;
};

} // namespace

std::string Suggestion::summary() const {
    std::vector<std::string> machines;
    for (const auto& [device, count] : available)
        if (count > 0)
            machines.push_back(fmt::format("{} {}", count, device));
    const std::string list = machines.empty() ? "no machines" : listInWords(machines);
    if (best.empty() && tooLarge > 0)
        return fmt::format("Nothing fits the memory of {}; use smaller or fewer micro-batches.", list);
    if (best.empty())
        return fmt::format("Nothing fits {}: a pipeline needs its trainers on CPUs, and an accelerator.", list);
    return fmt::format("For {}: {} bounded, {}{} simulated. {}", list, formatCount(weighed, "design"),
                       tooLarge > 0 ? formatCount(tooLarge) + " too large for memory, " : "", formatCount(simulated),
                       proven ? "None of the others can be faster." : "One that was not simulated may be faster.");
}

std::string Suggestion::gainOf(const TriedDesign& tried) const {
    const double now = current.throughput.samples();
    return now > 0 ? fmt::format("{:.2f}×", tried.throughput.samples() / now) : std::string(kUnknownText);
}

Setup withDesign(Setup setup, const Design& design) {
    setup.settings.moves = movesOf(design, outlineOf(*setup.request.programs.front().main));
    setup.request.config.trainers = design.workers.front();
    setup.request.config.heterWorkers.assign(design.workers.begin() + 1, design.workers.end());
    return setup;
}

Design designOf(const Setup& setup, const Planned& planned) {
    std::vector<int> workers = setup.request.config.heterWorkers;
    workers.insert(workers.begin(), setup.request.config.trainers);
    return designOf(*planned.source, outlineOf(*planned.source), std::move(workers));
}

Result<Suggestion> suggestDesigns(const Setup& setup, Machines available, Progress& progress) {
    if (setup.request.config.federated)
        return fail(setup.request.config.where,
                    "a federated job is cut where its parties' data meet, so there is no cut to suggest");
    return Suggester(setup, progress).run(std::move(available));
}

std::string describe(const Design& design, const Outline& outline) {
    std::vector<std::string> stages;
    for (const Move& move : movesOf(design, outline))
        stages.push_back(fmt::format("{} {} ×{}", move.device,
                                     move.first == move.last ? fmt::to_string(move.first)
                                                             : fmt::format("{}-{}", move.first, move.last),
                                     design.workers[stages.size()]));
    return join(stages, ", ");
}

} // namespace shardscope::heter
