#include "ui/scene/report_page.h"

#include "analysis/provenance.h"
#include "base/text.h"
#include "base/units.h"
#include "cluster/prediction.h"
#include "debug/expression.h"
#include "io/files.h"
#include "ui/scene/export.h"
#include "ui/scene/html.h"
#include "workspace/model_report.h"
#include "workspace/summary.h"
#include "workspace/tables_report.h"
#include "workspace/trace_tables.h"

#include <QBuffer>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using html::element;

constexpr std::size_t kMostReportRows = 32;
constexpr int kReportPictureWidth = 1140;

struct ReportView {
    const char* name;
    const char* title;
    /// It changes with the cursor, so it can show a bookmark.
    bool moves;
    bool (*suits)(const Workspace&);
};

/// What is particular to the job comes first.
constexpr ReportView kReportViews[] = {
    {"wrong", "The first wrong value", false, [](const Workspace& open) { return open.divergence != nullptr; }},
    {"fork", "With and without the faults", false,
     [](const Workspace& open) {
         return open.run && (open.parent || (open.scenario && open.scenario->section("faults") != nullptr));
     }},
    {"heter", "Stages", true, [](const Workspace& open) { return open.heter != nullptr; }},
    {"tables", "Tables", true, [](const Workspace& open) { return !open.heter && tablesPlanOf(open) != nullptr; }},
    {"checkpoint", "Checkpoint", false, [](const Workspace& open) { return open.checkpoint != nullptr; }},
    {"calibration", "Calibration", false,
     [](const Workspace& open) { return open.prediction && open.prediction->report; }},
    {"timeline", "Timeline", true, [](const Workspace& open) { return open.recording != nullptr; }},
    {"mesh", "Ranks", true, [](const Workspace& open) { return open.recording && !open.ps; }},
    {"memory", "Memory and time", false, [](const Workspace& open) { return hasBuiltInModel(open); }},
    {"reshard", "Reshard", true, [](const Workspace& open) { return open.plan && !open.plan->moves.empty(); }},
    {"graph", "Program", true, [](const Workspace& open) { return open.job && !open.heter; }},
};

std::string cardOf(const std::string& markup, std::string_view style = {}) {
    return markup.empty() ? "" : fmt::format("<div class=\"card {}\">{}</div>\n", style, markup);
}

std::string listOf(std::span<const std::string> lines) {
    std::string items;
    for (const std::string& line : lines)
        items += element("li", line);
    return items.empty() ? "" : "<ul>" + items + "</ul>";
}

std::string figuresOf(const Workspace& workspace) {
    std::string out;
    const auto add = [&](std::string_view caption, std::string_view value, std::string_view style = {}) {
        out += fmt::format("<div class=\"figure {}\">{}{}</div>", style, element("span", caption, "dim"),
                           element("b", value));
    };
    const RunVerdict verdict = verdictOfRun(workspace);
    add("Outcome", verdict.text, verdict.severity == Severity::Info ? "fine" : nameOf(verdict.severity));
    for (const SummaryFigure& figure : summaryFigures(workspace))
        add(figure.caption, figure.value);
    return "<div class=\"figures\">" + out + "</div>\n";
}

std::string findingsMarkup(const Workspace& workspace) {
    std::string out;
    for (const Finding& finding : workspace.findings) {
        const Place& place = finding.place;
        std::vector<std::string> where;
        if (place.rank)
            where.push_back(fmt::format("rank {}", *place.rank));
        if (place.moment)
            where.push_back("at " + formatTime(*place.moment));
        if (!place.source.file.empty())
            where.push_back(place.source.text());
        out +=
            cardOf(element("span", nameOf(finding.severity), "tag") + element("code", finding.code, "dim") +
                       element("p", finding.message, "message") + element("p", join(where, ", "), "dim") +
                       listOf(finding.evidence) + (finding.table ? html::table(*finding.table, kMostReportRows) : "") +
                       (finding.fix.empty() ? "" : "<p><b>Fix:</b> " + html::escaped(finding.fix) + "</p>"),
                   nameOf(finding.severity));
    }
    return out.empty() ? cardOf(element("p", "Nothing was found to be wrong."), "fine") : out;
}

/// The view as a PNG inside an `img`, with twice the pixels while that is cheap.
Result<std::string> pictureMarkup(const std::string& view, const ViewState& state, const Theme& theme,
                                  Progress& progress) {
    constexpr double kMostPixels = 12e6, kLongestSide = 16'000, kSmallestScale = 0.6;
    if (progress.stopRequested())
        return cancelled();
    progress.begin(fmt::format("Drawing the {} view", view));
    const int width = view == "mesh" || view == "memory" || view == "wrong" ? 0 : kReportPictureWidth;
    const std::unique_ptr<Scene> scene = SS_TRY(makeScene(view, state, {.width = width}, progress));
    const QSizeF size = scene->size();
    if (size.isEmpty())
        return fail("this view has nothing to draw");
    const double scale = std::min({2.0, std::sqrt(kMostPixels / (size.width() * size.height())),
                                   kLongestSide / std::max(size.width(), size.height())});
    QBuffer png;
    if (scale < kSmallestScale || !renderScene(*scene, {{}, size}, theme, scale).save(&png, "PNG"))
        return fail("the picture is too large for a page; 'shardscope export --view {}' writes it as SVG or PDF", view);
    // Shrunk to the page, a very wide picture could not be read, so it scrolls.
    const bool scrolls = size.width() > 1.5 * kReportPictureWidth;
    return fmt::format(
        R"(<div class="picture" tabindex="0"><img alt="The {} view" width="{}" height="{}"{} src="data:image/png;base64,{}"></div>)",
        html::escaped(view), std::lround(size.width()), std::lround(size.height()),
        scrolls ? R"( style="max-width: none")" : "", png.data().toBase64().toStdString());
}

std::string watchesMarkup(const ViewState& state, const Marks& marks) {
    const Workspace& workspace = *state.workspace;
    if (marks.watches.empty() || !workspace.recording || workspace.recording->processes.empty())
        return {};
    TextTable table{.header = {"Watch", "Value"}};
    for (const std::string& text : marks.watches) {
        const Result<Watch> watch = parseWatch(text, workspace);
        table.rows.push_back(
            {text, watch ? readWatch(workspace, *watch, state.selection.process.value_or(0), state.cursor).text
                         : watch.error().message});
    }
    return html::table(table, table.rows.size());
}

Result<std::string> bookmarksMarkup(const ReportRequest& request, const std::string& view, Progress& progress) {
    constexpr int kMostPictures = 12;
    const WorkspacePtr& workspace = request.state.workspace;
    std::string out;
    int pictures = 0;
    for (const Bookmark& bookmark : request.marks.bookmarks) {
        const ViewState state{workspace, bookmark.moment, bookmark.moment, bookmark.selection};
        std::string markup = element("h3", bookmark.name) + element("p", describeBookmark(*workspace, bookmark), "dim");
        if (workspace->recording && bookmark.selection.process)
            markup +=
                element("p", describeActivity(*workspace->recording, *bookmark.selection.process, bookmark.moment));
        markup += watchesMarkup(state, request.marks);
        if (!view.empty() && ++pictures <= kMostPictures)
            markup += pictureMarkup(view, state, *request.theme, progress).value_or("");
        if (progress.stopRequested())
            return cancelled();
        out += cardOf(markup);
    }
    return out;
}

std::string tablesMarkup(const Workspace& workspace) {
    std::string out;
    if (workspace.trace && workspace.recording) {
        const std::pair<TraceTableKind, const char*> kinds[] = {{TraceTableKind::Ranks, "Ranks"},
                                                                {TraceTableKind::Steps, "Steps"},
                                                                {TraceTableKind::Collectives, "Collectives"},
                                                                {TraceTableKind::Ops, "Ops"}};
        for (const auto& [kind, title] : kinds)
            if (const TraceTable table = traceTable(kind, *workspace.recording, *workspace.trace); !table.rows.empty())
                out += cardOf(element("h3", title) + html::table(asTextTable(table, false), kMostReportRows));
    }
    if (!workspace.run)
        return out;
    TextTable fetched{.header = {"Step"}};
    for (const auto& [name, values] : workspace.run->fetched) {
        if (std::ranges::none_of(values, [](const Tensor& value) { return value.known() && value.count() == 1; }))
            continue;
        fetched.header.push_back(name);
        fetched.rows.resize(std::max(fetched.rows.size(), values.size()));
        for (std::size_t step = 0; step < values.size(); ++step) {
            std::vector<std::string>& row = fetched.rows[step];
            row.resize(fetched.header.size(), std::string(kUnknownText));
            row.front() = std::to_string(step + 1);
            if (values[step].known() && values[step].count() == 1)
                row.back() = formatReal(values[step].at(0));
        }
    }
    return fetched.rows.empty() ? out : out + cardOf(element("h3", "Fetched values") + html::table(fetched, 100));
}

std::string basisMarkup(const ReportRequest& request) {
    const Workspace& workspace = *request.state.workspace;
    std::vector<std::string> lines;
    if (workspace.prediction && workspace.run)
        lines.push_back("Times are " + workspace.prediction->summary() + ".");
    for (const Assumed& assumed : workspace.assumed)
        lines.push_back(assumed.text);
    for (const std::filesystem::path& path : workspace.paths)
        lines.push_back("Opened from " + path.string());
    return cardOf(listOf(lines)) + cardOf(element("pre", request.scenarioText));
}

} // namespace

std::string describeBookmark(const Workspace& workspace, const Bookmark& bookmark) {
    const Recording* recording = workspace.recording.get();
    std::vector<std::string> parts;
    if (recording != nullptr && !recording->processes.empty()) {
        const Process& process = recording->processes[bookmark.selection.process.value_or(0)];
        if (bookmark.selection.process)
            parts.push_back(process.name);
        if (const Phase* phase = phaseAt(process.steps, bookmark.moment); phase != nullptr && phase->step >= 0)
            parts.push_back(fmt::format("step {}", phase->step + 1));
        parts.push_back(formatTime(bookmark.moment));
    }
    if (!bookmark.selection.variable.empty())
        parts.push_back(bookmark.selection.variable);
    return join(parts, ", ");
}

Result<std::vector<std::string>> writeReport(const ReportRequest& request, const std::filesystem::path& file,
                                             Progress& progress) {
    const Workspace& workspace = *request.state.workspace;
    std::vector<std::string> wanted = request.views;
    for (const ReportView& view : kReportViews)
        if (request.views.empty() && view.suits(workspace))
            wanted.emplace_back(view.name);

    std::vector<std::string> shown;
    std::string pictures, moving;
    for (const std::string& view : wanted) {
        const auto* known = std::ranges::find_if(kReportViews, [&](const ReportView& one) { return one.name == view; });
        const bool listed = known != std::end(kReportViews);
        const Result<std::string> picture = pictureMarkup(view, request.state, *request.theme, progress);
        if (!picture && (picture.error().cancelled() || !request.views.empty()))
            return Failure(picture.error());
        pictures += cardOf(element("h3", listed ? known->title : view) +
                           (picture ? *picture : element("p", asSentence(picture.error().message), "dim")));
        if (picture)
            shown.push_back(view);
        if (picture && moving.empty() && (!listed || known->moves))
            moving = view;
    }
    if (!pictures.empty() && workspace.recording)
        pictures.insert(
            0, element("p",
                       fmt::format("The cursor is at {}.",
                                   describeBookmark(workspace, {"", request.state.cursor, request.state.selection})),
                       "dim") +
                   cardOf(watchesMarkup(request.state, request.marks)));

    const auto bookmarks = SS_TRY(bookmarksMarkup(request, moving, progress));
    const std::pair<const char*, std::string> sections[] = {
        {"Notes", cardOf(element("p", trimmed(request.marks.notes), "prose"))},
        {"Findings", findingsMarkup(workspace)},
        {"Pictures", pictures},
        {"Bookmarks", bookmarks},
        {"Figures", tablesMarkup(workspace)},
        {"Inputs", basisMarkup(request)}};
    const std::string title = workspace.title.empty() ? "Untitled job" : workspace.title;
    std::string links, body;
    for (const auto& [name, markup] : sections) {
        if (markup.empty())
            continue;
        links += fmt::format(R"(<a href="#{}">{}</a>)", lowerCase(name), name);
        body += fmt::format("<h2 id=\"{}\">{}</h2>\n{}", lowerCase(name), name, markup);
    }
    const std::string head = element("p", "Shardscope report", "dim") + element("h1", title) +
                             element("p", workspace.scenario ? workspace.scenario->about : "") + figuresOf(workspace);
    if (progress.stopRequested())
        return cancelled();
    SS_TRY(writeFile(file,
                     html::page(title + " – Shardscope", head + "<nav>" + links + "</nav>\n" + body, *request.theme)));
    return shown;
}

} // namespace shardscope
