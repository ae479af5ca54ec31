#include "io/ps_data_cells.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/ps_data.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

/// A number, a Criteo category, a slot with its value, or what stands for a missing value.
bool isDataWord(std::string_view word) {
    constexpr std::size_t kCategoryDigits = 8;
    const std::string lower = lowerCase(word);
    if (parseReal(word) || lower == "na" || lower == "n/a" || lower == "#n/a" || lower == "null" || lower == "none" ||
        (word.size() == kCategoryDigits && lower.find_first_not_of("0123456789abcdef") == std::string::npos))
        return true;
    const std::size_t colon = word.find(':');
    return colon != std::string_view::npos && (parseReal(word.substr(0, colon)) || parseReal(word.substr(colon + 1)));
}

} // namespace

std::vector<std::string_view> cellsOf(std::string_view line, char separator) {
    std::vector<std::string_view> cells;
    bool quoted = false;
    for (std::size_t start = 0, at = 0; at <= line.size(); ++at) {
        quoted = quoted != (at < line.size() && line[at] == '"');
        if (at < line.size() && (quoted || line[at] != separator))
            continue;
        const std::string_view cell = trimmed(line.substr(start, at - start));
        const bool enclosed = cell.size() >= 2 && cell.front() == '"' && cell.back() == '"';
        cells.push_back(enclosed ? trimmed(cell.substr(1, cell.size() - 2)) : cell);
        start = at + 1;
    }
    return cells;
}

std::string_view takeValue(std::string_view& cell) {
    const std::string_view word = takeWord(cell);
    return word.size() > 1 && word.ends_with(',') ? word.substr(0, word.size() - 1) : word;
}

bool isEmptyRow(std::string_view line) {
    return line.find_first_not_of(",;\" \t\f\v") == std::string_view::npos;
}

bool isHeading(std::string_view line) {
    constexpr std::string_view kBetween = ",;\" \t";
    std::size_t values = 0, words = 0;
    std::set<std::string_view> distinct;
    for (std::size_t start = line.find_first_not_of(kBetween); start != std::string_view::npos;) {
        const std::size_t end = line.find_first_of(kBetween, start);
        const std::string_view word = line.substr(start, end - start);
        ++(isDataWord(word) ? values : words);
        if (words == 0 || (words + values == 1 && word.front() >= '0' && word.front() <= '9'))
            return false;
        distinct.insert(word);
        start = line.find_first_not_of(kBetween, end);
    }
    // Slots are often called by numbers, as in "click,purchase,101,121,122".
    return words >= values || (words >= 2 && distinct.size() == words + values);
}

std::vector<std::string> namesInHeader(std::string_view line, char separator, std::size_t columns) {
    std::vector<std::string> names;
    for (const std::string_view cell : cellsOf(line, separator))
        names.push_back(asUtf8(cell));
    while (!names.empty() && names.back().empty())
        names.pop_back();
    if (names.size() < columns)
        return {};
    // A table's index is saved without a name.
    for (std::size_t column = 0; column < names.size(); ++column)
        if (names[column].empty())
            names[column] = std::to_string(column);
    return names;
}

bool isScientificId(std::string_view word) {
    if (word.find_first_of("eE") == std::string_view::npos)
        return false;
    const double value = parseReal(word).value_or(-1);
    return value >= 0 && value == std::floor(value);
}

std::string_view howItWasRespelt(std::string_view word) {
    if (isScientificId(word))
        return "a spreadsheet writes an id so, and drops its last digits. Save the column as text";
    const bool digits = !word.empty() && word.find_first_not_of("0123456789,.'-+eE") == std::string_view::npos;
    if (digits && word.find_first_of(",'") != std::string_view::npos)
        return "it has a thousands separator or a decimal comma. Save plain numbers, with a decimal point";
    return "";
}

} // namespace shardscope
