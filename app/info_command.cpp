#include "app/checkpoint_summary.h"
#include "app/command.h"
#include "app/saved_summary.h"
#include "app/tables_report.h"
#include "app/trace_json.h"
#include "base/text.h"
#include "base/units.h"
#include "io/checkpoint/reader.h"
#include "io/npz.h"
#include "io/program_reader.h"
#include "io/recognise.h"
#include "io/timing/timings.h"
#include "ops/evaluate.h"

#include <algorithm>
#include <map>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

std::string_view nameOf(FileKind kind) {
    switch (kind) {
    case FileKind::Program:
        return "program";
    case FileKind::Scenario:
        return "scenario";
    case FileKind::Values:
        return "values";
    case FileKind::Cluster:
        return "cluster";
    case FileKind::Trace:
        return "trace";
    case FileKind::Checkpoint:
        return "checkpoint";
    case FileKind::Layout:
        return "layout";
    case FileKind::Workspace:
        return "workspace";
    case FileKind::Unknown:
        break;
    }
    return "unknown";
}

void addLine(Report& report, std::string_view label, std::string_view value) {
    if (!value.empty())
        report.text += fmt::format("  {:<16}{}\n", label, value);
}

/// "PIR (JSON), 29 ops".
std::string summaryOf(const Program& program) {
    return fmt::format("{}, {}", nameOf(program.format), formatCount(program.opCount(), "op"));
}

void describeOps(const Program& program, Report& report) {
    std::map<std::string, std::int64_t> counts;
    std::set<std::string> withoutKernel;
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            if (++counts[op.type] == 1 && supportOf(op) != OpSupport::Kernel)
                withoutKernel.insert(op.type);
    report.json["op_types"] = counts.size();
    report.json["op_counts"] = counts;
    report.json["op_types_without_kernel"] = withoutKernel;

    std::vector<std::pair<std::string, std::int64_t>> commonest(counts.begin(), counts.end());
    std::ranges::stable_sort(commonest, std::greater(), &std::pair<std::string, std::int64_t>::second);
    std::vector<std::string> shown;
    shown.reserve(commonest.size());
    for (const auto& [type, count] : commonest)
        shown.push_back(fmt::format("{} {}", formatCount(count), type));
    addLine(report, "op types", formatCount(std::ssize(counts)));
    addLine(report, "commonest", listInWords(shown, 5));
    const std::vector<std::string> lacking(withoutKernel.begin(), withoutKernel.end());
    addLine(report, "shapes only", join(lacking, ", "));
}

void describeVariables(const Program& program, Report& report) {
    std::int64_t declared = 0, parameters = 0, placed = 0;
    for (const Block& block : program.blocks)
        declared += std::ssize(block.declared);
    std::vector<std::string> feeds, shown;
    for (const Variable& variable : program.variables()) {
        parameters += variable.parameter ? 1 : 0;
        placed += variable.layout ? 1 : 0;
        if (!variable.feed)
            continue;
        feeds.push_back(variable.name);
        shown.push_back(variable.shape ? variable.name + " " + formatShape(*variable.shape) : variable.name);
    }
    report.json["variables"] = declared;
    report.json["placed_variables"] = placed;
    report.json["feeds"] = feeds;
    addLine(report, "variables", formatCount(declared));
    addLine(report, "parameters", parameters > 0 ? formatCount(parameters) : "");
    addLine(report, "on a mesh", placed > 0 ? formatCount(placed) : "");
    addLine(report, "feeds", listInWords(shown, 5));
}

Result<void> describeProgram(const fs::path& file, Report& report) {
    const Program program = SS_TRY(readProgram(file));
    report.json["format"] = nameOf(program.format);
    report.json["version"] = program.version ? Json(*program.version) : Json();
    report.json["blocks"] = program.blocks.size();
    report.json["ops"] = program.opCount();
    addLine(report, "format", nameOf(program.format));
    addLine(report, "version", program.version ? std::to_string(*program.version) : "");
    addLine(report, "blocks", formatCount(std::ssize(program.blocks)));
    addLine(report, "ops", formatCount(program.opCount()));
    describeOps(program, report);
    describeVariables(program, report);
    return {};
}

Result<void> describeSource(const std::string& label, const ProgramSource& source, Report& report) {
    const Program program = SS_TRY(readProgram(source));
    if (!source.startup.empty())
        SS_TRY(readProgram(ProgramSource{.file = source.startup, .where = source.where}));
    report.json["programs"].push_back({{"for", label},
                                       {"file", source.file.empty() ? Json() : Json(source.file.string())},
                                       {"format", nameOf(program.format)},
                                       {"ops", program.opCount()}});
    addLine(report, label, (source.file.empty() ? "" : source.file.string() + ": ") + summaryOf(program));
    return {};
}

/// It reads the files that the scenario names too, so that a slip in one shows here.
Result<void> describeScenario(const fs::path& file, Report& report) {
    const Scenario scenario = SS_TRY(readScenario(file));
    report.json["title"] = scenario.title;
    addLine(report, "title", scenario.title);
    if (scenario.program)
        SS_TRY(describeSource("program", *scenario.program, report));
    for (const RankEntry& entry : scenario.ranks)
        SS_TRY(describeSource(entry.first == entry.last ? fmt::format("rank {}", entry.first)
                                                        : fmt::format("ranks {}-{}", entry.first, entry.last),
                              entry.program, report));
    if (scenario.oneDevice)
        SS_TRY(describeSource("one device", *scenario.oneDevice, report));
    if (!scenario.ranks.empty())
        report.json["ranks"] = scenario.ranks.back().last + 1;

    for (const auto& [key, values] : {std::pair("parameters", scenario.parameters), std::pair("feeds", scenario.feeds)})
        if (!values.empty())
            addLine(report, key, values.string() + ": " + formatCount(std::ssize(SS_TRY(readNpz(values))), "array"));
    for (const NamedMesh& named : scenario.annotations.meshes) {
        report.json["meshes"][named.name] = {{"ranks", Json::parse(named.mesh.text(), nullptr, false)},
                                             {"axes", named.mesh.axisNames()}};
        addLine(report, "mesh",
                fmt::format("{}: {} over {}", named.name, formatShape(named.mesh.shape()),
                            join(named.mesh.axisNames(), ", ")));
    }
    const std::int64_t annotated = std::ssize(scenario.annotations.shards);
    report.json["annotated_tensors"] = annotated;
    report.json["steps"] = scenario.steps ? Json(*scenario.steps) : Json();
    report.json["fetch"] = scenario.fetch;
    addLine(report, "annotated", annotated > 0 ? formatCount(annotated, "tensor") : "");
    addLine(report, "steps", scenario.steps ? formatCount(*scenario.steps) : "");
    addLine(report, "fetch", join(scenario.fetch, ", "));
    return {};
}

Result<void> describeValues(const fs::path& file, Report& report) {
    report.json["arrays"] = Json::object();
    for (const auto& [name, tensor] : SS_TRY(readNpz(file))) {
        report.json["arrays"][name] = {{"dtype", nameOf(tensor.dtype())}, {"shape", tensor.shape()}};
        report.text += fmt::format("  {}: {}\n", name, describe(tensor));
    }
    return {};
}

/// One file that cannot be read does not hide the others.
Result<void> describeFolder(const fs::path& folder, Report& report) {
    std::error_code error;
    std::set<fs::path> paths;
    for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error))
        if (!at->path().filename().string().starts_with('.'))
            paths.insert(at->path());
    if (error)
        return fail(Location{folder.string()}, "the folder cannot be read: {}", lowerCase(error.message()));
    if (paths.empty())
        return fail(Location{folder.string()}, "the folder is empty");

    for (const fs::path& path : paths) {
        const bool inner = fs::is_directory(path, error);
        const Result<FileKind> kind = inner ? FileKind::Unknown : recognise(path);
        std::string summary(inner ? "folder" : nameOf(kind.value_or(FileKind::Unknown)));
        Json entry = {{"name", path.filename().string()}, {"kind", summary}};
        std::string problem = kind ? "" : kind.error().message;
        if (kind == FileKind::Program) {
            if (const Result<Program> program = readProgram(path)) {
                entry["format"] = nameOf(program->format);
                entry["ops"] = program->opCount();
                summary = summaryOf(*program);
            } else {
                problem = program.error().text();
            }
        }
        if (!problem.empty())
            entry["problem"] = summary = problem;
        report.text += fmt::format("  {}: {}\n", path.filename().string(), summary);
        report.json["files"].push_back(std::move(entry));
    }
    return {};
}

Result<Report> describeTimings(const std::string& file) {
    const Timings timings = SS_TRY(readTimings(file));
    const std::size_t count = timings.calls.size() + timings.steps.size() + timings.ops.size();
    Report report;
    report.json["kind"] = "timings";
    report.json["format"] = timings.format;
    report.json["timings"] = count;
    report.json["skipped"] = timings.skipped.size();
    report.text = fmt::format("{}: measured times\n", file);
    addLine(report, "format", timings.format);
    addLine(report, "timings", std::to_string(count));
    addLine(report, "left out", timings.skipped.empty() ? "" : std::to_string(timings.skipped.size()));
    return report;
}

class InfoCommand : public Command {
public:
    std::string name() const override { return "info"; }
    std::string summary() const override { return "Say what a file or folder is, with its counts"; }
    std::vector<Option> options() override {
        return {{"path", "A program, a scenario, a trace, a checkpoint, an .npz file or a folder", &m_path, true}};
    }

    Result<Report> run(Progress& progress) override {
        if (std::optional<Report> tables = SS_TRY(describeTablesInput(m_path, progress)))
            return std::move(*tables);
        std::error_code ignored;
        const bool folder = fs::is_directory(m_path, ignored);
        const bool sharded = !fs::is_regular_file(m_path, ignored) && checkpoint::shardedCheckpointAt(m_path);
        const FileKind kind = sharded ? FileKind::Checkpoint : folder ? FileKind::Unknown : SS_TRY(recognise(m_path));
        if (kind == FileKind::Unknown && isTimingFile(m_path))
            return describeTimings(m_path);
        Report report;
        report.json["kind"] = folder && !sharded ? "folder" : nameOf(kind);
        report.text = fmt::format("{}: {}\n", m_path, folder && !sharded ? "folder" : nameOf(kind));
        if (kind == FileKind::Checkpoint)
            SS_TRY(describeCheckpoint(m_path, report, progress));
        else if (kind == FileKind::Workspace)
            describeSavedView(*SS_TRY(openWorkspace({m_path}, {}, progress)), report);
        else if (kind == FileKind::Layout)
            SS_TRY(describeLayoutFile(m_path, report));
        if (folder)
            SS_TRY(describeFolder(m_path, report));
        else if (kind == FileKind::Program)
            SS_TRY(describeProgram(m_path, report));
        else if (kind == FileKind::Scenario)
            SS_TRY(describeScenario(m_path, report));
        else if (kind == FileKind::Values)
            SS_TRY(describeValues(m_path, report));
        else if (kind == FileKind::Trace)
            SS_TRY(describeTrace(m_path, report, progress));
        else if (kind == FileKind::Unknown)
            return fail(Location{m_path}, "its content is not that of a program, a scenario or any other file that "
                                          "Shardscope reads");
        return report;
    }

private:
    std::string m_path;
};

} // namespace

std::unique_ptr<Command> makeInfoCommand() {
    return std::make_unique<InfoCommand>();
}

} // namespace shardscope
