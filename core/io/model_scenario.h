#pragma once

// The `model`, `parallel` and `search` sections of a scenario.

#include "io/scenario.h"
#include "models/search.h"

namespace shardscope {

/// The scenario must have a `model`. Each key is checked by itself; `checkLayout` says whether they go together.
Result<ModelJob> readModelJob(const Scenario& scenario);

/// Without `search`, all layouts on as many devices as `parallel` uses.
Result<SearchSpace> readSearchSpace(const Scenario& scenario);
/// The keys of `search` beside `devices`, each of which takes a value or a list.
const std::vector<std::string>& searchChoiceKeys();
/// Reads one key of `search`.
Result<void> narrowSearch(SearchSpace& space, const std::string& key, const YamlField& field);

/// The scenario with this layout, micro-batch size and recompute. The model's other keys stay as they were written.
Scenario withLayout(Scenario scenario, const ModelJob& job);

} // namespace shardscope
