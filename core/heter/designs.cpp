#include "heter/designs.h"

#include <algorithm>
#include <cmath>

namespace shardscope::heter {
namespace {

constexpr std::size_t kMostListed = 256;
/// For each order of devices. Past it the cuts lie on a grid.
constexpr double kMostCutSets = 1500;

class DesignSearch {
public:
    DesignSearch(const Profile& profile, const Settings& settings, Pace pace, const DesignSpace& space,
                 Progress& progress)
        : m_profile(profile), m_settings(settings), m_pace(pace), m_space(space), m_progress(progress) {}

    Ranking run() {
        if (m_space.fixedCuts) {
            weigh(*m_space.fixedCuts);
        } else {
            Design design{.starts = {0}, .devices = {"cpu"}, .workers = {1}};
            extendDevices(design);
        }
        trim();
        return std::move(m_out);
    }

private:
    int size() const { return m_profile.outline.size(); }

    void extendDevices(Design& design) {
        if (design.stages() > 1)
            searchCuts(design);
        if (design.stages() >= m_space.mostStages)
            return;
        for (const auto& [device, count] : m_space.available) {
            if (device == design.devices.back() || std::ranges::count(design.devices, device) >= count)
                continue;
            Design longer = design;
            longer.starts.push_back(0);
            longer.devices.push_back(device);
            longer.workers.push_back(1);
            extendDevices(longer);
        }
    }

    /// All positions, or else the narrowest cut in each of as many stretches as can be afforded.
    std::vector<int> gridFor(int cuts) const {
        double orders = 1;
        for (int factor = 2; factor <= cuts; ++factor)
            orders *= factor;
        const int first = m_profile.pinned, span = std::max(size() - first, 0);
        const int count = std::min(span, static_cast<int>(std::pow(kMostCutSets * orders, 1.0 / cuts)) + cuts / 2);
        std::vector<int> grid;
        for (std::int64_t part = 0; part < count; ++part) {
            auto best = static_cast<int>(first + part * span / count);
            for (int at = best; at < first + (part + 1) * span / count; ++at)
                if (m_profile.down[at] + m_profile.up[at] < m_profile.down[best] + m_profile.up[best])
                    best = at;
            grid.push_back(best);
        }
        return grid;
    }

    void searchCuts(Design design) {
        const std::vector<int> grid = gridFor(design.stages() - 1);
        m_best = {};
        placeCuts(design, 1, grid);
        if (std::ssize(grid) >= size() - m_profile.pinned || m_best.design.stages() == 0)
            return;
        m_out.complete = false;
        for (int stride = size() / static_cast<int>(grid.size()) + 1; stride > 0 && !m_progress.stopRequested();) {
            const double before = m_best.rate;
            for (int cut = 0; cut + 1 < design.stages(); ++cut)
                for (const int step : {-stride, stride})
                    weigh(withCutAt(m_best.design, m_profile.outline, cut, m_best.design.starts[cut + 1] + step));
            stride = m_best.rate > before ? stride : stride / 2;
        }
    }

    void placeCuts(Design& design, int stage, std::span<const int> grid) {
        if (stage == design.stages())
            return weigh(design);
        for (std::size_t at = 0; at < grid.size() && !m_progress.stopRequested(); ++at) {
            design.starts[stage] = grid[at];
            placeCuts(design, stage + 1, grid.subspan(at + 1));
        }
    }

    bool splits(const Design& design) const {
        for (int stage = 1; stage < design.stages(); ++stage)
            if (m_profile.gradientOps[design.endOf(stage, m_profile.outline)] ==
                m_profile.gradientOps[design.starts[stage]])
                return false;
        return design.starts[1] >= m_profile.pinned;
    }

    void weigh(Design design) {
        if (!m_space.fixedCuts && !splits(design))
            return;
        std::vector<StageCost> costs = costsOf(design, m_profile, m_settings);
        for (const int trainers : m_space.trainers) {
            std::ranges::fill(design.workers, 1);
            design.workers.front() = trainers;
            const double rate = staff(design, costs);
            if (rate <= 0)
                continue;
            ++m_out.weighed;
            if (!fitsMemory(design, m_profile, m_settings, m_pace)) {
                ++m_out.tooLarge;
                continue;
            }
            if (rate > m_best.rate)
                m_best = {design, rate};
            if (rate > m_out.unlistedRate)
                m_out.designs.push_back({design, rate});
            if (m_out.designs.size() > 4 * kMostListed)
                trim();
        }
    }

    /// Gives workers to the fullest stage that more would relieve, which makes the fullest as light as it can be.
    /// It gives the bound, or 0 if there are too few machines.
    double staff(Design& design, std::vector<StageCost>& costs) const {
        Machines spare = m_space.available;
        for (int stage = 0; stage < design.stages(); ++stage)
            if ((spare[design.devices[stage]] -= design.workers[stage]) < 0)
                return 0;
        const int threads = design.workers.front() * m_settings.threads;
        for (;;) {
            for (int stage = 0; stage < design.stages(); ++stage)
                costs[stage].workers = design.workers[stage];
            const Bound bound = boundOf(costs, m_settings, m_pace);
            int chosen = 0, extra = 0;
            for (int stage = 1; stage < design.stages(); ++stage) {
                const int fewer = (threads + design.workers[stage] - 1) / design.workers[stage] - 1;
                const int more = fewer > 0 ? (threads + fewer - 1) / fewer - design.workers[stage] : 0;
                if (more > 0 && more <= spare[design.devices[stage]] &&
                    (chosen == 0 || bound.stageNanos[stage] > bound.stageNanos[chosen])) {
                    chosen = stage;
                    extra = more;
                }
            }
            if (chosen == 0)
                return bound.rate;
            design.workers[chosen] += extra;
            spare[design.devices[chosen]] -= extra;
        }
    }

    void trim() {
        std::vector<RankedDesign>& designs = m_out.designs;
        const auto order = [&](const RankedDesign& one) {
            return std::tuple(-one.rate, one.design.stages(), crossingBytes(one.design, m_profile), one.design.starts,
                              one.design.workers.front());
        };
        std::ranges::stable_sort(designs, [&](const RankedDesign& a, const RankedDesign& b) {
            return a.rate != b.rate ? a.rate > b.rate : order(a) < order(b);
        });
        const auto same = [](const RankedDesign& a, const RankedDesign& b) { return a.design == b.design; };
        designs.erase(std::unique(designs.begin(), designs.end(), same), designs.end());
        if (designs.size() <= kMostListed)
            return;
        m_out.unlistedRate = std::max(m_out.unlistedRate, designs[kMostListed].rate);
        designs.resize(kMostListed);
    }

    const Profile& m_profile;
    const Settings& m_settings;
    Pace m_pace;
    const DesignSpace& m_space;
    Progress& m_progress;
    /// For the order of devices that is being searched.
    RankedDesign m_best;
    Ranking m_out;
};

} // namespace

Ranking rankDesigns(const Profile& profile, const Settings& settings, Pace pace, const DesignSpace& space,
                    Progress& progress) {
    return DesignSearch(profile, settings, pace, space, progress).run();
}

Design withoutSpareWorkers(Design design, const Profile& profile, const Settings& settings, Pace pace) {
    std::vector<StageCost> costs = costsOf(design, profile, settings);
    const double rate = boundOf(costs, settings, pace).rate;
    for (int stage = 1; stage < design.stages(); ++stage) {
        for (costs[stage].workers = 1; boundOf(costs, settings, pace).rate < rate;)
            ++costs[stage].workers;
        design.workers[stage] = costs[stage].workers;
    }
    return design;
}

} // namespace shardscope::heter
