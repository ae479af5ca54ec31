#include "app/trace_compare.h"
#include "app/trace_json.h"
#include "app/view_options.h"
#include "base/text.h"
#include "base/units.h"
#include "io/csv.h"
#include "io/files.h"
#include "io/recognise.h"
#include "io/trace/chrome_writer.h"
#include "workspace/trace_tables.h"
#include "workspace/trace_workspace.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// "3=-120.5,4=80", in microseconds.
std::string tableText(TraceTable table, std::size_t mostRows, std::string_view name) {
    constexpr std::size_t kLongestName = 60;
    const std::size_t more = table.rows.size() - std::min(table.rows.size(), mostRows);
    table.rows.resize(table.rows.size() - more);
    TextTable text = asTextTable(table, false);
    for (std::vector<std::string>& row : text.rows) {
        if (row.front().size() <= kLongestName)
            continue;
        std::size_t cut = kLongestName;
        while (cut > 0 && (row.front()[cut] & 0xc0) == 0x80)
            --cut;
        row.front() = row.front().substr(0, cut) + "…";
    }
    return formatTable(text, "  ") +
           (more > 0 ? fmt::format("  and {} more: --table {}\n", formatCount(static_cast<std::int64_t>(more)), name)
                     : "");
}

std::string headline(const Workspace& workspace, const std::string& counts) {
    const Recording& recording = *workspace.recording;
    std::string text = fmt::format("{}: {} over {} ({})\n", workspace.title, counts, formatTime(recording.end),
                                   recording.measured ? "measured" : "simulated");
    if (!workspace.culprits.empty())
        text += fmt::format("culprits: {}\n", describeRanks(workspace.culprits));
    for (const Assumed& assumed : workspace.assumed)
        text += assumed.text + "\n";
    return text;
}

std::string overview(const Workspace& workspace, const TraceReport& report) {
    const Recording& recording = *workspace.recording;
    const auto missing = std::ssize(missingRanks(recording));
    std::string text = headline(
        workspace,
        fmt::format("{}{}, {}", missing > 0 ? formatCount(std::ssize(recording.processes) - missing) + " of " : "",
                    formatCount(std::ssize(recording.processes), "rank"),
                    formatCount(std::ssize(report.steps), "step")));
    constexpr std::pair<TraceTableKind, std::size_t> kShown[] = {
        {TraceTableKind::Ranks, 16}, {TraceTableKind::Ops, 8}, {TraceTableKind::WhatIf, 6}};
    for (const auto& [kind, rows] : kShown) {
        TraceTable table = traceTable(kind, recording, report);
        std::erase_if(table.rows, [&](const TraceRow& row) {
            return row.process >= 0 && recording.processes[row.process].lanes.empty();
        });
        if (!table.rows.empty())
            text += "\n" + tableText(std::move(table), rows, traceTableNames()[static_cast<std::size_t>(kind)]);
    }
    return text;
}

class TraceCommand : public Command {
public:
    std::string name() const override { return "trace"; }
    std::string summary() const override { return "Analyse recorded traces, dumps or logs as one job"; }
    std::vector<Option> options() override {
        return {
            {"paths", "Files, folders or zip archives; or a scenario, to analyse its simulation", &m_paths, true},
            {"--table", "Print this table in full", &m_table, false, traceTableNames()},
            {"--csv", "Write that table, or else the ranks', to this file", &m_csv},
            {"--offset", "Set ranks' clock offsets in microseconds, as in 3=-120.5,4=80", &m_offsets},
            {"--out", "Write the recording to this file as Chrome JSON", &m_out},
            {"--compare", "Compare with this second recording or scenario, by op and rank", &m_compare},
            {"--cluster", "A preset or a file: where to simulate execution traces and scenarios", &m_cluster},
        };
    }

    Result<Report> run(Progress& progress) override {
        const WorkspacePtr workspace = SS_TRY(open(m_paths, m_offsets, progress));
        if (!m_out.empty())
            SS_TRY(writeChromeJson(*workspace));
        if (!m_compare.empty())
            return compare(*workspace, progress);
        Report report{.findings = workspace->findings};
        // Dumps and logs say too little of where the time went for tables of it, unless one is asked for.
        const bool sparse = workspace->recording && workspace->recording->measured && !workspace->trace;
        if (sparse && m_table.empty() && m_csv.empty())
            report.text =
                headline(*workspace, formatCount(std::ssize(workspace->recording->processes), "process", "processes"));
        else if (workspace->recording)
            SS_TRY(describe(*workspace, report, progress));
        if (!workspace->culprits.empty())
            report.json["culprits"] = workspace->culprits;
        for (const Assumed& assumed : workspace->assumed)
            report.json["assumed"].push_back({{"key", assumed.key}, {"value", assumed.value}, {"text", assumed.text}});
        return report;
    }

private:
    Result<void> writeChromeJson(const Workspace& workspace) const {
        if (!workspace.recording)
            return fail(Location{m_paths.front()}, "nothing ran, so there is no recording to write");
        std::error_code error;
        for (const TraceFile& input : SS_TRY(listTraceFiles(workspace.paths)))
            if (fs::equivalent(input.path, m_out, error))
                return fail(Location{m_out}, "--out would replace one of the inputs");
        return writeFile(m_out, encodeChromeJson(*workspace.recording));
    }

    Result<Report> compare(const Workspace& first, Progress& progress) const {
        const WorkspacePtr second = SS_TRY(open(m_compare, "", progress));
        if (!first.recording || !second->recording)
            return fail(Location{(first.recording ? m_compare : m_paths).front()},
                        "nothing ran, so there is no recording to compare");
        Report report = SS_TRY(reportComparison(*first.recording, *second->recording, m_csv));
        // A hang or a damaged file changes what the figures mean.
        for (const Workspace* side : {&first, second.get()}) {
            for (Finding finding : side->findings) {
                finding.message.insert(0, side == &first ? "In A: " : "In B: ");
                if (finding.severity != Severity::Info)
                    report.findings.push_back(std::move(finding));
            }
        }
        sortBySeverity(report.findings);
        return report;
    }

    Result<WorkspacePtr> open(const std::vector<std::string>& names, std::string_view offsets,
                              Progress& progress) const {
        const std::vector<fs::path> paths(names.begin(), names.end());
        auto chosen = SS_TRY(parseClockOffsets(offsets));
        const OpenOptions options{.cluster = m_cluster, .clockOffsets = std::move(chosen)};
        Result<WorkspacePtr> workspace = openWorkspace(paths, options, progress);
        if (workspace && (*workspace)->checkpoint && !(*workspace)->recording)
            return fail(Location{names.front()}, "this is a checkpoint; `shardscope checkpoint show` lists it");
        if (workspace || workspace.error().cancelled())
            return workspace;
        // What is wrong with it as a program is of no use to someone who meant a trace.
        for (const TraceFile& file : SS_TRY(listTraceFiles(paths)))
            if (!file.member.empty() ? traceFormatOf(file).value_or(nullptr) != nullptr
                : file.named         ? recognise(file.path) != FileKind::Unknown
                                     : recognise(file.path).value_or(FileKind::Unknown) != FileKind::Unknown)
                return workspace;
        return fail(Location{names.front()}, "there is no trace, dump or log here in a format that Shardscope reads");
    }

    Result<void> describe(const Workspace& workspace, Report& report, Progress& progress) const {
        const Recording& recording = *workspace.recording;
        std::shared_ptr<const TraceReport> trace = workspace.trace;
        if (!trace) {
            trace = std::make_shared<const TraceReport>(SS_TRY(analyseRecording(recording, {}, progress)));
            if (trace->stragglers.finding && firstError(report.findings) == nullptr)
                report.findings.push_back(*trace->stragglers.finding);
            sortBySeverity(report.findings);
        }
        report.json = traceJson(recording, *trace);
        report.text = overview(workspace, *trace);
        if (m_table.empty() && m_csv.empty())
            return {};
        const std::vector<std::string> names = traceTableNames();
        const auto kind =
            static_cast<TraceTableKind>(m_table.empty() ? 0 : std::ranges::find(names, m_table) - names.begin());
        const TraceTable table = traceTable(kind, recording, *trace);
        if (!m_csv.empty())
            return writeFile(m_csv, encodeCsv(asTextTable(table, true)));
        report.text = table.rows.empty() ? table.whenEmpty + "\n" : tableText(table, table.rows.size(), m_table);
        return {};
    }

    std::vector<std::string> m_paths;
    std::string m_table;
    std::string m_csv;
    std::string m_offsets;
    std::string m_out;
    std::vector<std::string> m_compare;
    std::string m_cluster;
};

} // namespace

std::unique_ptr<Command> makeTraceCommand() {
    return std::make_unique<TraceCommand>();
}

} // namespace shardscope
