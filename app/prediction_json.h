#pragma once

#include "app/command.h"
#include "cluster/prediction.h"

namespace shardscope {

/// The `prediction` of any command that prints a predicted time.
inline Json predictionJson(const Prediction& prediction) {
    const Accuracy* headline = prediction.headline();
    Json json = {{"cluster", prediction.cluster},
                 {"calibrated", prediction.calibration && !prediction.edited},
                 {"sources", prediction.calibration ? Json(prediction.calibration->sources) : Json::array()},
                 {"mean_error", headline != nullptr ? Json(headline->meanError) : Json()},
                 {"errors", Json::object()},
                 {"text", prediction.summary()}};
    if (headline != nullptr)
        for (const Accuracy& one : prediction.calibration->accuracies)
            if (one.judged > 0)
                json["errors"][timingKindKeys()[static_cast<std::size_t>(one.kind)]] = {
                    {"held_out", one.judged}, {"mean_error", one.meanError}, {"worst_error", one.worstError}};
    return json;
}

} // namespace shardscope
