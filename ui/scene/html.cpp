#include "ui/scene/html.h"

#include "base/units.h"
#include "io/file_content.h"

#include <algorithm>
#include <cctype>

namespace shardscope::html {
namespace {

constexpr std::string_view kStyleSheet = R"css(
* { box-sizing: border-box; }
body { margin: 0; background: var(--window); color: var(--text); overflow-wrap: break-word;
       font: 15px/1.5 Inter, system-ui, Helvetica, Arial, sans-serif; }
main { max-width: 1240px; margin: 0 auto; padding: 32px 28px 48px; }
h1 { font-size: 28px; line-height: 1.2; margin: 4px 0 10px; }
h2 { font-size: 19px; margin: 36px 0 12px; }
h3 { font-size: 15px; margin: 0 0 6px; }
p { margin: 6px 0; }
a { color: var(--accent); text-decoration: none; }
nav { margin-top: 16px; }
nav a { display: inline-block; margin-right: 20px; font-weight: 500; }
code, pre { font: 13px/1.5 "JetBrains Mono", ui-monospace, monospace; font-variant-ligatures: none; }
pre { margin: 0; white-space: pre-wrap; }
ul { margin: 8px 0; padding-left: 20px; }
.dim { color: var(--dim); }
.prose { white-space: pre-wrap; }
.card, .figure { background: var(--canvas); border: 1px solid var(--border); border-radius: 8px; }
.card { padding: 14px 18px; margin: 0 0 12px; overflow-x: auto; break-inside: avoid; }
.figures { display: flex; flex-wrap: wrap; margin: 14px -10px 0 0; }
.figure { padding: 10px 16px; margin: 0 10px 10px 0; flex: 1 1 auto; }
.figure span { display: block; font-size: 13px; }
.figure b { font-size: 19px; font-weight: 600; }
.error { border-left: 5px solid var(--error); } .error .tag { color: var(--error); }
.warning { border-left: 5px solid var(--warning); } .warning .tag { color: var(--warning); }
.info { border-left: 5px solid var(--accent); } .info .tag { color: var(--accent); }
.fine { border-left: 5px solid var(--fine); }
.tag { font-weight: 600; text-transform: capitalize; margin-right: 10px; }
.message { font-size: 16px; font-weight: 600; }
.picture { max-height: 1100px; overflow: auto; }
img { display: block; max-width: 100%; height: auto; margin: 0 auto; }
table { border-collapse: collapse; margin: 8px 0; font-size: 14px; font-variant-numeric: tabular-nums; }
th { color: var(--dim); font-weight: 500; }
th, td { padding: 4px 12px; text-align: left; border-bottom: 1px solid var(--grid); }
.number { text-align: right; white-space: nowrap; }
.marked td { font-weight: 700; background: var(--window); }
@media print { body { background: var(--canvas); } nav { display: none; } .picture { max-height: none; } }
)css";

bool isFigure(std::string_view cell) {
    const std::size_t start = cell.find_first_not_of("+-");
    return start == std::string_view::npos || cell == kUnknownText ||
           std::isdigit(static_cast<unsigned char>(cell[start])) != 0;
}

} // namespace

std::string escaped(std::string_view text) {
    std::string out;
    for (const char c : asUtf8(text)) {
        if (std::string_view("&<>\"'").find(c) != std::string_view::npos)
            out += fmt::format("&#{};", static_cast<int>(c));
        else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t')
            out += "\uFFFD";
        else
            out += c;
    }
    return out;
}

std::string element(std::string_view name, std::string_view text, std::string_view style) {
    if (text.empty())
        return {};
    return fmt::format("<{0}{1}>{2}</{0}>", name, style.empty() ? "" : fmt::format(" class=\"{}\"", style),
                       escaped(text));
}

std::string table(const TextTable& table, std::size_t most) {
    std::vector<bool> figures;
    for (std::size_t column = 0; column < table.header.size(); ++column)
        figures.push_back(std::ranges::all_of(
            table.rows, [&](const auto& row) { return column >= row.size() || isFigure(row[column]); }));
    const auto line = [&](std::string_view name, const std::vector<std::string>& cells, bool marked) {
        std::string out = marked ? "<tr class=\"marked\">" : "<tr>";
        for (std::size_t column = 0; column < cells.size(); ++column)
            out += fmt::format("<{0}{1}>{2}</{0}>", name,
                               column < figures.size() && figures[column] ? " class=\"number\"" : "",
                               escaped(cells[column]));
        return out + "</tr>\n";
    };
    std::string out = "<table>" + line("th", table.header, false);
    std::int64_t more = 0;
    for (std::size_t row = 0; row < table.rows.size(); ++row) {
        const bool marked = std::cmp_equal(row, table.markedRow);
        if (row < most || marked)
            out += line("td", table.rows[row], marked);
        else
            ++more;
    }
    return out + "</table>" + (more > 0 ? element("p", "And " + formatCount(more, "more row") + ".", "dim") : "");
}

std::string page(std::string_view title, std::string_view body, const Theme& theme) {
    const std::pair<const char*, QColor> colors[] = {
        {"window", theme.window}, {"canvas", theme.canvas},  {"border", theme.border}, {"grid", theme.grid},
        {"text", theme.text},     {"dim", theme.dimText},    {"accent", theme.accent}, {"error", theme.failure},
        {"fine", theme.memory},   {"warning", theme.warning}};
    std::string variables;
    for (const auto& [name, color] : colors)
        variables += fmt::format(" --{}: {};", name, color.name().toStdString());
    return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{}</title>
<style>:root {{ color-scheme: {};{} }}{}</style></head>
<body><main>
{}</main></body></html>
)",
                       escaped(title), theme.isDark ? "dark" : "light", variables, kStyleSheet, body);
}

} // namespace shardscope::html
