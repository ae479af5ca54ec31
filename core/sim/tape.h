#pragma once

#include "sim/program_script.h"

namespace shardscope {

/// The actions of one rank, recorded without its peers, with each straight run of compute ops as one action. Alike
/// ranks replay it, so a large job costs a row for each call and not for each op.
using Tape = std::vector<Action>;

/// Adds the tape's runs to `recording`. It gives null if the script cannot do without its peers, because a condition
/// or a received size depends on them. The tape points into `script`, which must outlive it.
std::shared_ptr<const Tape> recordTape(ProgramScript& script, const RunSetting& setting, Recording& recording,
                                       const Progress& progress);

/// `progress`, unless it is null, hears how much of the tape is done.
std::unique_ptr<Script> replayTape(std::shared_ptr<const Tape> tape, Progress* progress);

} // namespace shardscope
