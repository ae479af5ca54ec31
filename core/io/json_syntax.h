#pragma once

#include "base/result.h"

#include <string_view>

namespace shardscope {

/// The line, column and cause of the first slip in `text`, for a fast parser that knows only that there is one.
/// `otherwise` is the cause to give if the syntax is sound.
Failure describeBadJson(std::string_view text, const std::string& name, std::string_view otherwise);

} // namespace shardscope
