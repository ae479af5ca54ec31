#include "io/csv.h"

#include "base/text.h"

namespace shardscope {
namespace {

void appendRow(std::string& csv, const std::vector<std::string>& cells) {
    for (const std::string& cell : cells) {
        const bool quoted = cell.find_first_of(",\"\r\n") != std::string::npos;
        csv += &cell == &cells.front() ? "" : ",";
        csv += quoted ? "\"" : "";
        for (const char letter : withoutFormula(cell))
            csv.append(letter == '"' ? 2 : 1, letter);
        csv += quoted ? "\"" : "";
    }
    csv += "\r\n";
}

} // namespace

std::string withoutFormula(std::string cell) {
    return cell.find_first_of("=+-@\t\r") == 0 && !parseReal(cell) ? "'" + cell : std::move(cell);
}

std::string encodeCsv(const TextTable& table) {
    std::string csv;
    if (!table.header.empty())
        appendRow(csv, table.header);
    for (const std::vector<std::string>& row : table.rows)
        appendRow(csv, row);
    return csv;
}

} // namespace shardscope
