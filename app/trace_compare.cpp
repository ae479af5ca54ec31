#include "app/trace_compare.h"

#include "base/units.h"
#include "io/csv.h"
#include "io/files.h"
#include "workspace/run_comparison.h"

namespace shardscope {
namespace {

double microseconds(Nanos time) {
    return static_cast<double>(time) / 1e3;
}

std::string shortName(const std::string& name) {
    std::size_t cut = 60;
    if (name.size() <= cut)
        return name;
    while (cut > 0 && (name[cut] & 0xc0) == 0x80)
        --cut;
    return name.substr(0, cut) + "…";
}

std::string changesText(std::vector<OpChange> changes, std::string heading, std::size_t most, bool onlyChanged) {
    std::erase_if(
        changes, [&](const OpChange& one) { return onlyChanged && one.change() == 0 && one.calls[0] == one.calls[1]; });
    TextTable table{{std::move(heading), "calls in A", "calls in B", "time in A", "time in B", "change"}};
    for (const OpChange& change : std::span(changes).first(std::min(changes.size(), most))) {
        const auto time = [&](int side) { return formatTime(change.calls[side] > 0 ? change.time[side] : kNever); };
        const bool both = !change.op.empty() && !change.process.empty();
        table.rows.push_back({shortName(change.op) + (both ? " on " : "") + change.process,
                              formatCount(change.calls[0]), formatCount(change.calls[1]), time(0), time(1),
                              change.calls[0] == change.calls[1] || (change.calls[0] > 0 && change.calls[1] > 0)
                                  ? describeChange(change.time[0], change.time[1], formatTime)
                              : change.calls[0] == 0 ? "only in B"
                                                     : "only in A"});
    }
    const std::int64_t more = std::ssize(changes) - std::ssize(table.rows);
    return changes.empty()
               ? ""
               : "\n" + formatTable(table, "  ") + (more > 0 ? fmt::format("  and {} more\n", formatCount(more)) : "");
}

std::string sizeChangesText(std::vector<SizeChange> changes, std::string heading, bool onlyChanged) {
    constexpr std::size_t kMostSizesShown = 12;
    std::erase_if(changes, [&](const SizeChange& one) {
        return one.bytes[0] == one.bytes[1] && (onlyChanged || one.bytes[0] <= 0);
    });
    const std::size_t shown = std::min(changes.size(), kMostSizesShown);
    const TextTable table = asTextTable(sizeTable(std::span(changes).first(shown), std::move(heading)), false);
    return changes.empty() ? ""
                           : "\n" + formatTable(table, "  ") +
                                 (shown < changes.size() ? fmt::format("  and {} more\n", changes.size() - shown) : "");
}

Json bothSizesJson(const SizeChange& change) {
    const auto size = [&](int side) { return change.bytes[side] < 0 ? Json() : Json(change.bytes[side]); };
    return Json::array({size(0), size(1)});
}

Json sizeChangesJson(std::span<const SizeChange> changes) {
    Json list = Json::array();
    for (const SizeChange& change : changes)
        list.push_back({{"name", change.name}, {"bytes", bothSizesJson(change)}});
    return list;
}

Json changesJson(std::span<const OpChange> changes) {
    Json list = Json::array();
    for (const OpChange& change : changes) {
        Json row;
        if (!change.process.empty())
            row["process"] = change.process;
        if (!change.op.empty())
            row["op"] = change.op;
        row["calls"] = change.calls;
        for (const int side : {0, 1})
            row["time_us"].push_back(change.calls[side] > 0 ? Json(microseconds(change.time[side])) : Json());
        list.push_back(std::move(row));
    }
    return list;
}

TextTable csvTable(const RecordingComparison& comparison) {
    const std::string unit = comparison.perStep ? "_us_per_step" : "_us";
    TextTable table{{"process", "op", "calls_a", "calls_b", "a" + unit, "b" + unit, "change" + unit}};
    const auto exact = [](Nanos time) { return fmt::format("{:.3f}", microseconds(time)); };
    for (const OpChange& change : comparison.byOpAndProcess)
        table.rows.push_back({change.process, change.op, std::to_string(change.calls[0]),
                              std::to_string(change.calls[1]), change.calls[0] > 0 ? exact(change.time[0]) : "",
                              change.calls[1] > 0 ? exact(change.time[1]) : "", exact(change.change())});
    return table;
}

} // namespace

std::string describeChanges(const RecordingComparison& comparison, bool onlyChanged) {
    std::string text = changesText(comparison.byProcess, "busy", 16, onlyChanged) +
                       changesText(comparison.byOp, "op", 12, onlyChanged);
    if (comparison.byProcess.size() > 1)
        text += changesText(comparison.byOpAndProcess, "op and process", 8, onlyChanged);
    return text + sizeChangesText(comparison.sentByKind, "sent in", onlyChanged) +
           sizeChangesText(comparison.sentByProcess, "sent by", onlyChanged) +
           sizeChangesText(comparison.memoryByProcess, "peak memory of", onlyChanged);
}

Result<Report> reportComparison(const Recording& first, const Recording& second, const std::string& csvFile) {
    return reportComparison(compareRecordings(first, second), csvFile);
}

Result<Report> reportComparison(const RecordingComparison& comparison, const std::string& csvFile) {
    if (!csvFile.empty())
        SS_TRY(writeFile(csvFile, encodeCsv(csvTable(comparison))));
    Report report;
    Json& json = report.json["comparison"];
    json["measured"] = comparison.measured;
    json["steps"] = comparison.steps;
    json["per_step"] = comparison.perStep;
    json["length_us"] = {microseconds(comparison.length[0]), microseconds(comparison.length[1])};
    json["processes"] = changesJson(comparison.byProcess);
    json["ops"] = changesJson(comparison.byOp);
    json["ops_by_process"] = changesJson(comparison.byOpAndProcess);
    json["sent_bytes"] = bothSizesJson(comparison.sent);
    json["sent_by_kind"] = sizeChangesJson(comparison.sentByKind);
    json["sent_by_process"] = sizeChangesJson(comparison.sentByProcess);
    json["peak_memory_bytes"] = bothSizesJson(comparison.peakMemory);
    json["memory_by_process"] = sizeChangesJson(comparison.memoryByProcess);

    const auto origin = [&](int side) { return comparison.measured[side] ? "measured" : "simulated"; };
    report.text =
        fmt::format("{} takes {} in A ({}) and {} in B ({}): {}\n", comparison.perStep ? "A step" : "The whole",
                    formatTime(comparison.length[0]), origin(0), formatTime(comparison.length[1]), origin(1),
                    describeChange(comparison.length[0], comparison.length[1], formatTime));
    if (comparison.perStep)
        report.text += fmt::format("Times are per step. Calls are totals over {} in A and {} in B.\n",
                                   formatCount(comparison.steps[0], "step"), formatCount(comparison.steps[1]));
    report.text += describeChanges(comparison, false);
    if (comparison.byOp.empty())
        report.findings.push_back({.severity = Severity::Warning,
                                   .code = "nothing_to_compare",
                                   .message = "No process has ops in both recordings."});
    return report;
}

} // namespace shardscope
