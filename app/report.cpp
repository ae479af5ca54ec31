#include "app/report.h"

#include <cstdio>

namespace shardscope {
namespace {

Json jsonOf(const Finding& finding) {
    Json json = {{"severity", nameOf(finding.severity)}, {"code", finding.code}, {"message", finding.message}};
    const Place& place = finding.place;
    if (place.rank)
        json["rank"] = *place.rank;
    if (place.step)
        json["step"] = *place.step;
    if (place.moment)
        json["time_us"] = static_cast<double>(*place.moment) / 1e3;
    if (place.op.valid())
        json["op"] = {{"block", place.op.block}, {"index", place.op.index}};
    if (!place.variable.empty())
        json["variable"] = place.variable;
    if (const std::string source = place.source.text(); !source.empty())
        json["source"] = source;
    if (!finding.evidence.empty())
        json["evidence"] = finding.evidence;
    if (finding.table)
        json["table"] = {
            {"header", finding.table->header}, {"rows", finding.table->rows}, {"marked_row", finding.table->markedRow}};
    if (!finding.fix.empty())
        json["fix"] = finding.fix;
    for (const Detail& detail : finding.details)
        std::visit([&](const auto& value) { json[detail.key] = value; }, detail.value);
    return json;
}

std::string textOf(const Finding& finding) {
    std::string text = fmt::format("{} [{}] {}\n", nameOf(finding.severity), finding.code, finding.message);
    if (const std::string source = finding.place.source.text(); !source.empty())
        text += fmt::format("  at {}\n", source);
    for (const std::string& line : finding.evidence)
        text += fmt::format("  {}\n", line);
    if (finding.table)
        text += formatTable(*finding.table, "  ");
    if (!finding.fix.empty())
        text += fmt::format("  fix: {}\n", finding.fix);
    return text;
}

void write(const std::string& text, std::FILE* stream) {
    std::fwrite(text.data(), 1, text.size(), stream);
}

} // namespace

ExitCode printReport(Report report, bool asJson) {
    sortBySeverity(report.findings);
    const Finding* error = firstError(report.findings);
    if (asJson) {
        Json& findings = report.json["findings"] = Json::array();
        for (const Finding& finding : report.findings)
            findings.push_back(jsonOf(finding));
        if (error != nullptr)
            report.json["error"] = jsonOf(*error);
        // Names come from users' files, and need not be UTF-8.
        write(report.json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n", stdout);
    } else {
        write(report.text, stdout);
        for (const Finding& finding : report.findings)
            write("\n" + textOf(finding), stdout);
    }
    return error != nullptr ? FoundError : Fine;
}

ExitCode printRefusal(const Error& error, bool asJson) {
    write(fmt::format("shardscope: {}\n", error.text()), stderr);
    if (asJson) {
        Report report;
        report.findings.push_back({.severity = Severity::Error,
                                   .code = error.code,
                                   .message = error.text(),
                                   .place = {.source = error.where}});
        printReport(std::move(report), true);
    }
    return UnusableInput;
}

} // namespace shardscope
