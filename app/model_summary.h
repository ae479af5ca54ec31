#pragma once

#include "app/command.h"
#include "workspace/model_report.h"

namespace shardscope {

/// The keys of a layout, as a scenario spells them, with its time and memory.
Json layoutJson(const ModelJob& job, const StepPrediction& step);
/// Rows for a table of results, and the key `model` of its JSON. They add nothing unless the job is a built-in model.
void addModelRows(const Workspace& workspace, TextTable& table);
void addModelJson(const Workspace& workspace, Json& json);

} // namespace shardscope
