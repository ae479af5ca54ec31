#include "base/finding.h"

#include <algorithm>

namespace shardscope {
namespace {

std::size_t characterCount(std::string_view utf8) {
    return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

} // namespace

std::string_view nameOf(Severity severity) {
    return severity == Severity::Error ? "error" : severity == Severity::Warning ? "warning" : "info";
}

void sortBySeverity(std::vector<Finding>& findings) {
    std::ranges::stable_sort(findings, {}, &Finding::severity);
}

const Finding* firstError(std::span<const Finding> findings) {
    const auto found = std::ranges::find(findings, Severity::Error, &Finding::severity);
    return found == findings.end() ? nullptr : &*found;
}

std::string formatTable(const TextTable& table, std::string_view indent) {
    std::vector<std::size_t> widths;
    const auto widen = [&](const std::vector<std::string>& row) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t i = 0; i < row.size(); ++i)
            widths[i] = std::max(widths[i], characterCount(row[i]));
    };
    widen(table.header);
    std::ranges::for_each(table.rows, widen);

    std::string out;
    const auto write = [&](const std::vector<std::string>& row, bool marked) {
        out += indent;
        if (table.markedRow >= 0)
            out += marked ? "> " : "  ";
        for (std::size_t i = 0; i < row.size(); ++i) {
            out += row[i];
            if (i + 1 < row.size())
                out.append(widths[i] - characterCount(row[i]) + 2, ' ');
        }
        out += '\n';
    };
    if (!table.header.empty())
        write(table.header, false);
    for (std::size_t i = 0; i < table.rows.size(); ++i)
        write(table.rows[i], static_cast<int>(i) == table.markedRow);
    return out;
}

} // namespace shardscope
