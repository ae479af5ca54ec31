#pragma once

#include "ui/inspector/description.h"

namespace shardscope {

/// Of the selected block or cut of a heter or federated job. Nothing if something else, or something in it, is
/// selected.
std::optional<Description> describeHeterPart(const ViewState& state);

/// Adds the sets and messages of the split that have the selected variable, each with its reason.
void addHeterReasons(const ViewState& state, Description& description);

} // namespace shardscope
