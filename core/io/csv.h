#pragma once

#include "base/finding.h"

namespace shardscope {

/// RFC 4180. Text that a spreadsheet would run as a formula gets an apostrophe in front; numbers stay as they are.
std::string encodeCsv(const TextTable& table);

/// One cell, with that apostrophe if it needs one.
std::string withoutFormula(std::string cell);

} // namespace shardscope
