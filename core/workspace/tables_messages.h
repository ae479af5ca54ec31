#pragma once

// Stepping through a parameter-server run one message at a time.

#include "ps/report.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Where the cursor stands for a message: when it took effect, or else the last that is known of it.
Moment stopOf(const ps::Exchange& message);

/// The messages of one table and one process, where those are given, by their stops.
std::vector<ps::MessageId> messageOrder(const PsReport& report, std::optional<int> table = {},
                                        std::optional<ProcessId> process = {});

/// The selected message while the cursor is within its life; else the last of `order` that has taken effect.
std::optional<ps::MessageId> messageAt(const Workspace& workspace, std::span<const ps::MessageId> order, Moment cursor,
                                       const Selection& selection);
/// The one after or before that.
std::optional<ps::MessageId> messageBeside(const Workspace& workspace, std::span<const ps::MessageId> order,
                                           Moment cursor, const Selection& selection, Direction direction);
/// Its index in `order`, or that of the first message that follows it.
std::size_t placeInOrder(const PsReport& report, std::span<const ps::MessageId> order, ps::MessageId message);

/// The jump to a message, which keeps the table, key and process of `selection`.
Located locateMessage(const Workspace& workspace, ps::MessageId message, const Selection& selection);

/// When the largest of the last pushes of rows takes effect, which is where a run has most to show.
std::optional<Moment> latePushOfRows(const PsReport& report);

} // namespace shardscope
