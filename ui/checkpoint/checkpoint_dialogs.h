#pragma once

#include "workspace/checkpoint_report.h"

#include <functional>

class QWidget;

namespace shardscope {

// Each opens a dialog and returns at once. `accepted` is called unless the user cancels.

void askHowToWrite(QWidget* parent, const CheckpointReport& report,
                   std::function<void(checkpoint::WriteOptions)> accepted);
/// `request` has what the fields start with.
void askForFusion(QWidget* parent, checkpoint::FusionRequest request,
                  std::function<void(checkpoint::FusionRequest)> accepted);

} // namespace shardscope
