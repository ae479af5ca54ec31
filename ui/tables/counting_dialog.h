#pragma once

#include "workspace/tables_report.h"

#include <functional>

class QWidget;

namespace shardscope {

/// Asks for the format, slots, padding and limits with which a workspace's ids are counted. It does not block.
void askHowToCount(QWidget* parent, const WorkspacePtr& workspace, std::function<void(const TablesRequest&)> accepted);

} // namespace shardscope
