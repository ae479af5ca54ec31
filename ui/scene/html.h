#pragma once

// The parts that the report is made of. Whatever they are given is text, and never markup.

#include "ui/scene/theme.h"

#include "base/finding.h"

namespace shardscope::html {

std::string escaped(std::string_view text);
/// `<name class="style">text</name>`, or nothing for no text.
std::string element(std::string_view name, std::string_view text, std::string_view style = {});
/// Columns of figures are aligned to the right. Rows past `most` are counted, and not shown.
std::string table(const TextTable& table, std::size_t most);
/// A whole page around `body`, which is markup. It runs no script, and loads nothing.
std::string page(std::string_view title, std::string_view body, const Theme& theme);

} // namespace shardscope::html
