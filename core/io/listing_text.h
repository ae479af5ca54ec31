#pragma once

// What the readers of printed programs share. They find each statement by marks of its own, and not by the start of
// its line, so that whatever a log puts before it does no harm.

#include "ir/attribute.h"

namespace shardscope::formats {

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

/// Drops a terminal's colour codes.
std::string withoutColours(std::string_view text);
/// Also turns a web page's no-break spaces and curly quotes into plain ones.
std::string plainText(std::string_view text);

/// The index of the bracket that closes the one at `open`, passing over quoted text; npos if there is none.
std::size_t closingBracket(std::string_view text, std::size_t open);
/// The trimmed parts between the commas that are outside brackets and quotes. Blank text has no parts.
std::vector<std::string_view> splitAtCommas(std::string_view text);
/// What is inside the first bracket after `key`: "2, 3" of "shape: [2, 3]".
std::optional<std::string_view> bracketAfter(std::string_view text, std::string_view key);
std::optional<std::vector<std::int64_t>> integersAfter(std::string_view text, std::string_view key);

/// A flag, a whole number or a real one if the text is that, and else the text.
AttributeValue naturalValue(std::string_view text);

/// Whether the line, but for a log's prefix, is a lone "}".
bool closesBlock(std::string_view line);

} // namespace shardscope::formats
