#pragma once

// What an event is, from the names that profilers give.

#include "io/trace/event_log.h"

namespace shardscope {

/// The category of events that have no length.
inline constexpr std::string_view kInstantCategory = "instant";

/// The collective that a name mentions: "ncclKernel_AllReduce_RING", "_allgather_base", "forward-send". NCCL runs
/// all-to-all and single transfers as one kernel, SendRecv, which counts as all-to-all.
std::optional<CommKind> commKindIn(std::string_view name);
/// Of PyTorch's "Float" or "BFloat16", in bytes; 0 if unknown.
int torchElementSize(std::string_view dtype);
/// `onDevice` says that the event ran on a stream.
Site siteOf(const EventLabel& label, bool onDevice);
/// 2 for "ProfileStep#2" and "ProfilerStep#2".
std::optional<int> stepNumberOf(const EventLabel& label);
/// The part of a step that the event stands for as a whole: a pipeline's job, or one of Paddle's phases.
std::optional<Phase::Kind> partOf(const EventLabel& label);

} // namespace shardscope
