#include "analysis/traffic.h"
#include "app/command.h"
#include "app/ps_plan_report.h"
#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "io/plan_writer.h"
#include "sim/schedule.h"
#include "workspace/workspace.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

/// Tables for people end here; the JSON has everything.
constexpr std::size_t kMostRows = 40;

/// Each tensor that has a layout, as the first program that has it declares it: the whole job's if there is one.
std::map<std::string_view, const Variable*> declarations(const Workspace& workspace) {
    std::vector<const Program*> programs;
    if (workspace.plan)
        for (auto stage = workspace.plan->stages.rbegin(); stage != workspace.plan->stages.rend(); ++stage)
            if (stage->programs.size() == 1)
                programs.push_back(stage->programs.front().get());
    for (const RankSpec& rank : workspace.job->ranks)
        programs.push_back(rank.main.get());
    std::map<std::string_view, const Variable*> found;
    std::set<const Program*> seen = {nullptr};
    for (const Program* program : programs)
        if (seen.insert(program).second)
            for (const Variable& variable : program->variables())
                if (workspace.layouts.contains(variable.name))
                    found.emplace(variable.name, &variable);
    return found;
}

std::vector<std::string> scheduleNames(const Job& job, int stage, int stages) {
    std::vector<std::string> names;
    for (const SchedulePart& part : scheduleOf(*job.pipeline, stage, stages))
        names.push_back(part.text());
    return names;
}

Json bytesJson(Bytes bytes) {
    return bytes < 0 ? Json() : Json(bytes);
}

Json layoutJson(const Layout& layout, std::size_t axes) {
    Json partial = Json::array();
    for (std::size_t axis = 0; axis < layout.placements.size(); ++axis)
        if (layout.placements[axis].isPartial())
            partial.push_back({{"axis", axis}, {"reduce", nameOf(layout.placements[axis].op)}});
    return {{"mesh", meshJson(layout.mesh)},
            {"dims_mapping", layout.mapping(axes)},
            {"partial", std::move(partial)},
            {"placements", layout.placementsText()}};
}

/// Appends without the search for an equal key, which is linear in an ordered object.
void appendMember(Json& object, std::string key, Json value) {
    object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

Json tensorsJson(const Workspace& workspace) {
    Json tensors = Json::object();
    for (const auto& [name, variable] : declarations(workspace)) {
        Json entry = layoutJson(workspace.layouts.find(name)->second, variable->shape ? variable->shape->size() : 0);
        if (!variable->layoutReason.empty())
            entry["reason"] = variable->layoutReason;
        appendMember(tensors, variable->name, std::move(entry));
    }
    return tensors;
}

Json callJson(const Job& job, const PlannedCall& call) {
    Json json = {{"op", nameOf(call.kind)}};
    if (isPointToPoint(call.kind)) {
        json[call.kind == CommKind::Send ? "to" : "from"] = call.peer;
    } else {
        Json& group = json["group"] = call.group ? Json(*call.group) : Json::array();
        for (Rank rank = 0; !call.group && rank < std::ssize(job.ranks); ++rank)
            group.push_back(rank);
        if (call.peer >= 0)
            json["root"] = call.peer;
    }
    if (call.shape)
        json["shape"] = *call.shape;
    json["bytes"] = bytesJson(call.bytes);
    json["tensor"] = call.tensor;
    return json;
}

Json ranksJson(const Job& job) {
    Json ranks = Json::object();
    const int stages = stageCount(job.ranks);
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
        const RankSpec& spec = job.ranks[rank];
        Json parameters = Json::object(), calls = Json::array(), groups = Json::object();
        for (const Variable& variable : spec.main->variables())
            if (variable.parameter)
                appendMember(parameters, variable.name, variable.shape ? Json(*variable.shape) : Json());
        for (const PlannedCall& call : plannedCalls(job, rank))
            calls.push_back(callJson(job, call));
        for (const auto& [ring, members] : spec.groups)
            appendMember(groups, std::to_string(ring), *members);
        Json entry = {{"ops", spec.main->opCount()}};
        entry["parameters"] = std::move(parameters);
        entry["communication"] = std::move(calls);
        entry["groups"] = std::move(groups);
        if (job.pipeline) {
            entry["stage"] = spec.stage;
            entry["schedule"] = scheduleNames(job, spec.stage, stages);
        }
        appendMember(ranks, std::to_string(rank), std::move(entry));
    }
    return ranks;
}

void addPlanJson(const Workspace& workspace, Json& json) {
    json["release"] = workspace.release.empty() ? Json() : Json(workspace.release);
    json["tensors"] = tensorsJson(workspace);
    json["ranks"] = ranksJson(*workspace.job);
    if (!workspace.plan)
        return;
    Json passes = Json::array(), moves = Json::array();
    for (const PassStage& stage : workspace.plan->stages)
        passes.push_back({{"name", stage.name}, {"summary", stage.summary}});
    for (const TensorMove& move : workspace.plan->moves)
        moves.push_back({{"variable", move.variable},
                         {"shape", move.shape},
                         {"from", layoutJson(move.from, move.shape.size())},
                         {"to", layoutJson(move.to, move.shape.size())},
                         {"planner", move.planner},
                         {"reason", move.reason}});
    json["passes"] = std::move(passes);
    json["moves"] = std::move(moves);
}

std::string shortSection(std::string_view title, TextTable table) {
    const std::size_t count = table.rows.size();
    if (count == 0)
        return "";
    table.rows.resize(std::min(count, kMostRows));
    return fmt::format("\n{}\n{}{}", title, formatTable(table, "  "),
                       count > kMostRows ? fmt::format("  and {} more; --json has all\n", count - kMostRows) : "");
}

std::string meshText(const Workspace& workspace, const ProcessMesh& mesh) {
    const auto named = std::ranges::find(workspace.meshes, mesh, &NamedMesh::mesh);
    return named != workspace.meshes.end() ? named->name : describeRanks(mesh.ranks());
}

std::string layoutText(const Workspace& workspace, const Layout& layout) {
    return layout.placementsText() + " on " + meshText(workspace, layout.mesh);
}

/// A row for the ranks that run one program in one stage.
TextTable ranksTable(const Job& job) {
    std::map<std::pair<const Program*, int>, std::size_t> indices;
    std::vector<std::vector<Rank>> alike;
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
        const auto [entry, added] =
            indices.try_emplace({job.ranks[rank].main.get(), job.ranks[rank].stage}, alike.size());
        (added ? alike.emplace_back() : alike[entry->second]).push_back(rank);
    }
    TextTable table{{"ranks", "ops", "parameters", "calls a step", "sent a step"}};
    if (job.pipeline)
        table.header.emplace_back("stage");
    for (const std::vector<Rank>& ranks : alike) {
        const RankSpec& spec = job.ranks[ranks.front()];
        Bytes held = 0, sent = 0;
        std::int64_t calls = 0;
        for (const Variable& variable : spec.main->variables())
            if (variable.parameter)
                held = addBytes(held, variable.shape ? elementCount(*variable.shape) * sizeOf(variable.dtype) : -1);
        for (const PlannedCall& call : plannedCalls(job, ranks.front())) {
            calls += call.timesPerStep;
            sent = addBytes(sent, call.sent * call.timesPerStep);
        }
        table.rows.push_back({formatRanks(ranks), formatCount(spec.main->opCount()), formatBytes(held),
                              formatCount(calls), formatBytes(sent)});
        if (job.pipeline)
            table.rows.back().push_back(std::to_string(spec.stage));
    }
    return table;
}

std::string headline(const Workspace& workspace) {
    const Job& job = *workspace.job;
    std::string text = formatCount(std::ssize(job.ranks), "rank");
    if (!workspace.release.empty())
        text += fmt::format(", as in Paddle {}", workspace.release);
    if (job.pipeline)
        text += fmt::format("; {} with {}", job.pipeline->schedule == Schedule::FThenB ? "FThenB" : "1F1B",
                            formatCount(job.pipeline->microBatches, "micro-batch", "micro-batches"));
    return text + "\n";
}

std::string planText(const Workspace& workspace) {
    const Job& job = *workspace.job;
    TextTable meshes, passes, tensors{{"name", "layout", "why"}}, moves{{"tensor", "shape", "from", "to"}}, schedules;
    for (const NamedMesh& named : workspace.meshes) {
        std::vector<std::string> axes;
        for (int axis = 0; axis < named.mesh.axisCount(); ++axis)
            axes.push_back(fmt::format("{} {}", named.mesh.axisNames()[axis], named.mesh.shape()[axis]));
        meshes.rows.push_back({named.name, join(axes, " x "), describeRanks(named.mesh.ranks())});
    }
    for (const auto& [name, variable] : declarations(workspace))
        if (variable->feed || variable->parameter || variable->annotated)
            tensors.rows.push_back(
                {variable->name, layoutText(workspace, workspace.layouts.find(name)->second), variable->layoutReason});
    if (workspace.plan) {
        for (const PassStage& stage : workspace.plan->stages)
            passes.rows.push_back({stage.name, stage.summary});
        for (const TensorMove& move : workspace.plan->moves)
            moves.rows.push_back({move.variable, formatShape(move.shape), layoutText(workspace, move.from),
                                  layoutText(workspace, move.to)});
    }
    for (int stage = 0, stages = stageCount(job.ranks); job.pipeline && stage < stages; ++stage)
        schedules.rows.push_back({fmt::format("stage {}", stage), join(scheduleNames(job, stage, stages), " ")});
    return shortSection("Meshes", std::move(meshes)) + shortSection("Passes", std::move(passes)) +
           shortSection("Feeds, parameters and annotated tensors", std::move(tensors)) +
           shortSection("Moves", std::move(moves)) + shortSection("Ranks", ranksTable(job)) +
           shortSection("Schedule", std::move(schedules));
}

void addTraffic(const Workspace& workspace, const std::string& by, Report& report) {
    const TrafficKey key = by == "rank" ? TrafficKey::Rank : by == "op" ? TrafficKey::Op : TrafficKey::Tensor;
    TextTable table{{by, "communication", "calls", "sent", "cause"}};
    if (key == TrafficKey::Rank)
        table.header = {by, "communication", "calls", "sent", "received", "largest cause"};
    Json rows = Json::array();
    Bytes total = 0;
    for (const TrafficRow& row :
         summariseTraffic(*workspace.job, workspace.plan ? workspace.plan->source.get() : nullptr, key)) {
        std::vector<std::string> kinds;
        for (const CommKind kind : row.kinds)
            kinds.emplace_back(nameOf(kind));
        total = addBytes(total, row.sent);
        const std::string source = row.source.text();
        Json entry = {{by, key == TrafficKey::Rank ? Json(rows.size()) : Json(row.key)},
                      {"communication", kinds},
                      {"calls", row.calls},
                      {"bytes", bytesJson(row.sent)},
                      {"cause", row.cause}};
        table.rows.push_back({row.key, join(kinds, ", "), formatCount(row.calls), formatBytes(row.sent)});
        if (key == TrafficKey::Rank) {
            entry["received_bytes"] = bytesJson(row.received);
            table.rows.back().push_back(formatBytes(row.received));
        }
        if (!source.empty())
            entry["source"] = source;
        table.rows.back().push_back(source.empty() ? row.cause : fmt::format("{} ({})", row.cause, source));
        rows.push_back(std::move(entry));
    }
    report.json["traffic"] = std::move(rows);
    report.json["traffic_bytes"] = bytesJson(total);
    report.text += table.rows.empty() ? "\nThe ranks do not communicate.\n"
                                      : shortSection(fmt::format("Traffic of one step: {} in all", formatBytes(total)),
                                                     std::move(table));
}

class PlanCommand : public Command {
public:
    std::string name() const override { return "plan"; }
    std::string summary() const override { return "Derive every rank's program, and show layouts and communication"; }

    std::vector<Option> options() override {
        return {{.name = "input", .help = "A scenario, a program or a folder", .target = &m_input, .required = true},
                {.name = "--corrected", .help = "Plan as designed, without Paddle's defects", .target = &m_corrected},
                {.name = "--out", .help = "Write the ranks' programs and a scenario to this folder", .target = &m_out},
                {.name = "--traffic", .help = "List the communication with bytes and cause", .target = &m_traffic},
                {.name = "--by",
                 .help = "What a row of the traffic stands for (default: tensor)",
                 .target = &m_by,
                 .choices = {"tensor", "op", "rank"}}};
    }

    Result<Report> run(Progress& progress) override {
        const bool traffic = m_traffic || !m_by.empty();
        if (std::optional<Report> report = SS_TRY(reportPsPlan(m_input, m_corrected, traffic ? "" : m_out, progress))) {
            if (traffic)
                return fail(Location{m_input}, "the traffic of a parameter-server job cannot be listed yet");
            return std::move(*report);
        }
        const WorkspacePtr workspace =
            SS_TRY(openWorkspace({m_input}, {.planOnly = true, .corrected = m_corrected}, progress));
        if (!workspace->job || !workspace->scenario)
            return fail(Location{m_input}, "this holds no programs to plan");
        Report report{.text = headline(*workspace), .findings = workspace->findings};
        if (wantsJson)
            addPlanJson(*workspace, report.json);
        if (traffic)
            addTraffic(*workspace, m_by.empty() ? "tensor" : m_by, report);
        else if (!wantsJson)
            report.text += planText(*workspace);
        if (!m_out.empty()) {
            const auto files = SS_TRY(writePlan(*workspace->scenario, *workspace->job, workspace->plan.get(), m_out));
            Json& written = report.json["written"] = Json::array();
            for (const std::filesystem::path& file : files)
                written.push_back(file.string());
            report.text += fmt::format("\nWrote {} to {}.\n", formatCount(std::ssize(files), "file"), m_out);
        }
        return report;
    }

private:
    std::string m_input;
    std::string m_out;
    std::string m_by;
    bool m_corrected = false;
    bool m_traffic = false;
};

} // namespace

std::unique_ptr<Command> makePlanCommand() {
    return std::make_unique<PlanCommand>();
}

} // namespace shardscope
