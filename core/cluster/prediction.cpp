#include "cluster/prediction.h"

#include "base/text.h"
#include "base/units.h"
#include "cluster/parameters.h"

#include <algorithm>

namespace shardscope {
namespace {

bool isStepKind(TimingKind kind) {
    return kind == TimingKind::StepOnOneHost || kind == TimingKind::StepOnSeveralHosts;
}

} // namespace

const std::vector<std::string>& timingKindKeys() {
    static const std::vector<std::string> keys = {"steps_on_one_host", "steps_on_several_hosts", "collectives", "ops"};
    return keys;
}

std::string describe(TimingKind kind) {
    std::string words = timingKindKeys()[static_cast<std::size_t>(kind)];
    std::ranges::replace(words, '_', ' ');
    return words;
}

const Accuracy* Prediction::headline() const {
    if (!calibration || edited)
        return nullptr;
    const auto weight = [](const Accuracy& one) { return std::pair(isStepKind(one.kind), one.meanError); };
    const Accuracy* chosen = nullptr;
    for (const Accuracy& accuracy : calibration->accuracies)
        if (accuracy.judged > 0 && (chosen == nullptr || weight(accuracy) > weight(*chosen)))
            chosen = &accuracy;
    return chosen;
}

std::string Prediction::brief() const {
    if (const Accuracy* accuracy = headline())
        return fmt::format("{}, ±{:.1f}% on {}", cluster, 100 * accuracy->meanError,
                           isStepKind(accuracy->kind) ? "steps" : describe(accuracy->kind));
    return cluster + (!calibration ? ", not calibrated" : edited ? ", edited since its fit" : ", error unknown");
}

std::string Prediction::summary() const {
    if (!calibration)
        return fmt::format("predicted for {} from its peak rates: not calibrated, so the error is unknown", cluster);
    const std::string head =
        fmt::format("predicted for {}, fitted to {}", cluster, listInWords(calibration->sources, 2));
    if (edited)
        return head + " but edited since, so the error is unknown";
    const Accuracy* most = headline();
    if (most == nullptr)
        return head + " with no point left to judge by, so the error is unknown";
    std::vector<std::string> errors;
    for (const Accuracy& one : calibration->accuracies)
        if (one.judged > 0)
            errors.push_back(fmt::format("{:.1f}% on {} held-out {}", 100 * one.meanError, formatCount(one.judged),
                                         describe(one.kind)));
    return fmt::format("{}: mean error {}{}", head, listInWords(errors),
                       isStepKind(most->kind) ? "" : "; whole steps were not checked");
}

Prediction predictionOf(const Cluster& cluster) {
    const std::optional<Calibration>& calibration = costsOf(cluster).calibration;
    return {cluster.name, calibration, calibration && calibration->fingerprint != fingerprintOf(cluster)};
}

} // namespace shardscope
