#pragma once

// The lines and cells of a data file, as people and spreadsheets save them.

#include <string>
#include <string_view>
#include <vector>

namespace shardscope {

inline constexpr std::string_view kCellSeparators = ",;\t";
/// The most lines of titles and header that a file may start with.
inline constexpr int kMostHeadings = 10;

/// Without their blanks and quotes. A separator between quotes is text.
std::vector<std::string_view> cellsOf(std::string_view line, char separator);
/// Takes the next value off the front of a cell such as "4 7" or "4, 7"; empty at its end.
std::string_view takeValue(std::string_view& cell);
/// Nothing but blanks, quotes and separators, which is how a spreadsheet saves an empty row.
bool isEmptyRow(std::string_view line);
/// A title, a comment or a header: it starts with a word, and is no sample with a slip in it.
bool isHeading(std::string_view line);
/// A header's names, or nothing if the line has fewer than `columns` of them and so is a title.
std::vector<std::string> namesInHeader(std::string_view line, char separator, std::size_t columns);
/// "4.764E+03": a whole number with an exponent.
bool isScientificId(std::string_view word);
/// Why a spreadsheet or a locale would have made an id or a number into `word`, and the way out; or "".
std::string_view howItWasRespelt(std::string_view word);

} // namespace shardscope
