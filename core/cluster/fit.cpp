#include "cluster/fit.h"

#include "tensor/speed.h"

#include <Eigen/Cholesky>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardscope {
namespace {

/// Errors are taken to follow Student's t distribution of this scale and these degrees of freedom. Its tails are heavy,
/// so that a run on a bad day does not bend the fit.
constexpr double kNoise = 0.04, kFreedom = 3, kSpread = kFreedom * kNoise * kNoise;
/// The points of one sweep share their faults, so a thousand of them say no more than this many.
constexpr double kMostOfOneSeries = 40;

struct Unknown {
    const ClusterParameter* parameter = nullptr;
    /// The value at which its logarithmic offset is 0, and the limits of that offset.
    double centre = 1;
    double low = 0;
    double high = 0;
};

/// A host's overheads are 0 in a preset, from which no factor leads anywhere. These are a framework's usual ones.
double centreOf(const ClusterParameter& parameter, const Cluster& start) {
    const double value = parameter.get(start);
    if (value > 0 || parameter.section != "host")
        return value;
    return parameter.key == "skew"            ? 3e3
           : parameter.key == "dispatch"      ? 20e3
           : parameter.key == "pass_overhead" ? 200e3
                                              : 2e6;
}

bool bearsOn(const ClusterParameter& parameter, TimingKind kind) {
    if (kind == TimingKind::Op)
        return parameter.section == "device";
    return kind != TimingKind::Collective || (parameter.section != "device" && parameter.section != "host");
}

/// Levenberg and Marquardt's method on reweighted squares, over the logarithms of the figures. Times are maxima and
/// minima of several terms, so that a figure may have no slope where it stands: a coarse search comes before each run.
class Fitter {
public:
    Fitter(const Cluster& start, std::span<const Measurement* const> measurements, Progress& progress)
        : m_start(start), m_measurements(measurements), m_progress(progress), m_weights(std::ssize(measurements)) {
        constexpr double kFarthest = 7;
        for (const ClusterParameter& parameter : clusterParameters()) {
            const double centre = centreOf(parameter, start);
            const auto matters = [&](const Measurement* one) { return bearsOn(parameter, one->kind); };
            if (parameter.doubt > 0 && centre > 0 && std::ranges::any_of(measurements, matters))
                m_unknowns.push_back({&parameter, centre, std::max(std::log(parameter.least / centre), -kFarthest),
                                      std::min(std::log(parameter.most / centre), kFarthest)});
        }
        std::map<std::string_view, double> sizes;
        for (const Measurement* measurement : measurements)
            ++sizes[measurement->series];
        for (Eigen::Index i = 0; i < m_weights.size(); ++i)
            m_weights[i] = std::min(1.0, kMostOfOneSeries / sizes[measurements[i]->series]) * (kFreedom + 1);
        m_best = trialAt(Eigen::VectorXd::Zero(std::ssize(m_unknowns)));
    }

    Result<Cluster> run() {
        constexpr int kRounds = 3, kMostSteps = 20;
        for (int round = 0; round < kRounds; ++round) {
            if (!searchCoarsely() && round > 0)
                break;
            double damping = 1;
            for (int step = 0; step < kMostSteps && descend(damping); ++step)
                m_progress.setFraction((round + static_cast<double>(step) / kMostSteps) / kRounds);
        }
        if (m_progress.stopRequested())
            return cancelled();
        Cluster fitted = clusterAt(m_best.offsets);
        for (const Unknown& unknown : m_unknowns) {
            const ClusterParameter& parameter = *unknown.parameter;
            Cluster without = fitted;
            parameter.set(without, parameter.get(m_start));
            if (residualsOn(without) == m_best.residuals)
                fitted = std::move(without);
        }
        for (const Unknown& unknown : m_unknowns)
            if (const auto rounded =
                    unknown.parameter->parse(unknown.parameter->format(unknown.parameter->get(fitted))))
                unknown.parameter->set(fitted, *rounded);
        return fitted;
    }

private:
    struct Trial {
        Eigen::VectorXd offsets;
        /// log(predicted / measured)
        Eigen::VectorXd residuals;
        double loss = 0;
    };

    Cluster clusterAt(const Eigen::VectorXd& offsets) const {
        Cluster cluster = m_start;
        auto costs = std::make_shared<CostModel>(costsOf(m_start));
        for (Eigen::Index j = 0; j < offsets.size(); ++j)
            m_unknowns[j].parameter->write(cluster, *costs, m_unknowns[j].centre * std::exp(offsets[j]));
        cluster.costs = std::move(costs);
        return cluster;
    }

    Eigen::VectorXd residualsOn(const Cluster& cluster) const {
        Eigen::VectorXd residuals = Eigen::VectorXd::Zero(m_weights.size());
        for (Eigen::Index i = 0; i < residuals.size() && !m_progress.stopRequested(); ++i) {
            const auto predicted = static_cast<double>(std::max<Nanos>(m_measurements[i]->predict(cluster), 1));
            residuals[i] = std::log(predicted / m_measurements[i]->nanos);
        }
        return residuals;
    }

    Trial trialAt(Eigen::VectorXd offsets) const {
        Trial trial;
        for (Eigen::Index j = 0; j < offsets.size(); ++j) {
            offsets[j] = std::clamp(offsets[j], m_unknowns[j].low, m_unknowns[j].high);
            trial.loss += std::pow(offsets[j] / m_unknowns[j].parameter->doubt, 2) / 2;
        }
        trial.residuals = residualsOn(clusterAt(offsets));
        for (Eigen::Index i = 0; i < m_weights.size(); ++i)
            trial.loss += m_weights[i] * std::log1p(std::pow(trial.residuals[i], 2) / kSpread) / 2;
        trial.offsets = std::move(offsets);
        return trial;
    }

    Trial moved(Eigen::Index unknown, double by) const {
        Eigen::VectorXd offsets = m_best.offsets;
        offsets[unknown] += by;
        return trialAt(std::move(offsets));
    }

    /// Moves one figure at a time, in strides of its doubt. False if none could move.
    bool searchCoarsely() {
        const double before = m_best.loss;
        for (Eigen::Index j = 0; j < m_best.offsets.size(); ++j) {
            constexpr double kStrides[] = {-1, -0.4, 0.4, 1};
            std::vector<Trial> trials(std::size(kStrides));
            inParallel(std::ssize(trials),
                       [&](std::int64_t i) { trials[i] = moved(j, kStrides[i] * m_unknowns[j].parameter->doubt); });
            for (Trial& trial : trials)
                if (trial.loss < m_best.loss)
                    m_best = std::move(trial);
        }
        return m_best.loss < before;
    }

    /// One step. False once there is next to nothing left to gain.
    bool descend(double& damping) {
        constexpr double kProbe = 0.01, kLeastGain = 2e-4;
        const Eigen::Index count = m_best.offsets.size();
        Eigen::MatrixXd slopes(m_weights.size(), count);
        inParallel(count, [&](Eigen::Index j) {
            const double probe = m_best.offsets[j] + kProbe > m_unknowns[j].high ? -kProbe : kProbe;
            slopes.col(j) = (moved(j, probe).residuals - m_best.residuals) / probe;
        });
        Eigen::MatrixXd curvature = Eigen::MatrixXd::Zero(count, count);
        Eigen::VectorXd gradient = Eigen::VectorXd::Zero(count);
        for (Eigen::Index i = 0; i < m_weights.size(); ++i) {
            const double weight = m_weights[i] / (kSpread + std::pow(m_best.residuals[i], 2));
            for (Eigen::Index j = 0; j < count; ++j) {
                if (const double weighted = weight * slopes(i, j); weighted != 0) {
                    gradient[j] += weighted * m_best.residuals[i];
                    curvature.col(j) += weighted * slopes.row(i).transpose();
                }
            }
        }
        for (Eigen::Index j = 0; j < count; ++j) {
            const double trust = std::pow(m_unknowns[j].parameter->doubt, -2);
            gradient[j] += trust * m_best.offsets[j];
            curvature(j, j) += trust;
            // A figure that presses on its limit is held there, or the others would move as if it could go on.
            if (gradient[j] < 0 ? m_best.offsets[j] >= m_unknowns[j].high : m_best.offsets[j] <= m_unknowns[j].low)
                curvature(j, j) = 1e12;
        }
        for (; damping < 1e6 && !m_progress.stopRequested(); damping *= 5) {
            Eigen::MatrixXd damped = curvature;
            damped.diagonal().array() += damping;
            Trial trial = trialAt(m_best.offsets - damped.llt().solve(gradient));
            if (trial.loss >= m_best.loss)
                continue;
            const bool gained = trial.loss < m_best.loss * (1 - kLeastGain);
            m_best = std::move(trial);
            damping /= 5;
            return gained;
        }
        return false;
    }

    const Cluster& m_start;
    std::span<const Measurement* const> m_measurements;
    Progress& m_progress;
    Eigen::VectorXd m_weights;
    std::vector<Unknown> m_unknowns;
    Trial m_best;
};

/// Each value's rank, less the mean rank.
std::vector<double> centredRanks(std::span<const double> values) {
    std::vector<double> sorted(values.begin(), values.end());
    std::ranges::sort(sorted);
    std::vector<double> ranks;
    for (const double value : values) {
        const auto [first, end] = std::equal_range(sorted.begin(), sorted.end(), value);
        ranks.push_back(static_cast<double>((first - sorted.begin()) + (end - sorted.end())) / 2);
    }
    return ranks;
}

} // namespace

Result<Cluster> fitCluster(const Cluster& start, std::span<const Measurement* const> measurements, Progress& progress) {
    return Fitter(start, measurements, progress).run();
}

std::optional<double> rankCorrelation(std::span<const double> first, std::span<const double> second) {
    const std::vector<double> a = centredRanks(first), b = centredRanks(second);
    const auto dot = [](const auto& x, const auto& y) {
        return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
    };
    const double scale = std::sqrt(dot(a, a) * dot(b, b));
    return a.size() < 3 || scale == 0 ? std::nullopt : std::optional(dot(a, b) / scale);
}

} // namespace shardscope
