#pragma once

#include "ir/program.h"

namespace shardscope {

/// A program that was read from a sketch, as a sketch again, with a line for each op. A result that had no name, "%3",
/// is called "t3".
std::string writeSketch(const Program& program);

} // namespace shardscope
