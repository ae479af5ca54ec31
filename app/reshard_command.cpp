#include "app/prediction_json.h"
#include "app/qt_start.h"
#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "cluster/reshard_time.h"
#include "io/cluster_file.h"
#include "sharding/mesh_algebra.h"
#include "ui/scene/export.h"
#include "ui/scene/reshard_scene.h"

#include <cmath>

namespace shardscope {
namespace {

using Kind = ReshardStep::Kind;

Json callJson(const ReshardStep& step) {
    Json json = {{"op", nameOf(step.kind)}};
    if (step.kind == Kind::Send || step.kind == Kind::Recv)
        json[step.kind == Kind::Send ? "to" : "from"] = step.peer;
    if (!step.group.empty())
        json["group"] = step.group;
    if (step.kind == Kind::Broadcast)
        json["root"] = step.peer;
    if (step.communication())
        json["bytes"] = step.bytes;
    return json;
}

Json stepJson(const RankReshard& own, const ReshardStep& step) {
    Json json = callJson(step);
    if (step.kind == Kind::Send)
        json["region"] = regionJson(own.buffers[step.inputs[0]]);
    else if (step.outputs.size() == 1)
        json["region"] = regionJson(own.buffers[step.outputs[0]]);
    if (step.kind == Kind::Concat)
        for (const BufferId input : step.inputs)
            json["regions"].push_back(regionJson(own.buffers[input]));
    if (step.joinAxis >= 0)
        json["axis"] = step.joinAxis;
    if (step.splitAxis >= 0)
        json["split_axis"] = step.splitAxis;
    if (step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter)
        json["reduce"] = nameOf(step.reduce);
    if (step.kind == Kind::Fill)
        json["value"] = step.fillValue;
    if (step.communication())
        json["dtype"] = nameOf(step.wire);
    json["reason"] = step.reason;
    return json;
}

void addSteps(const ReshardPlan& plan, Json& json) {
    Json ranks, communication, regions, received;
    for (const auto& [rank, own] : plan.ranks) {
        const std::string key = std::to_string(rank);
        Json& steps = ranks[key] = Json::array();
        Json& calls = communication[key] = Json::array();
        Bytes bytes = 0;
        for (const ReshardStep& step : own.steps) {
            steps.push_back(stepJson(own, step));
            if (step.communication())
                calls.push_back(callJson(step));
            bytes += receivedBytes(step, rank);
        }
        received[key] = bytes;
        if (plan.request.to.mesh.contains(rank))
            regions[key] = regionJson(regionUnder(plan.rule, plan.request.to, plan.request.shape, rank));
    }
    json["ranks"] = std::move(ranks);
    json["communication"] = std::move(communication);
    json["regions"] = std::move(regions);
    json["received_bytes"] = std::move(received);
}

Json totalsJson(const ReshardTotals& totals) {
    return {{"received_bytes", totals.received},
            {"bytes_between_hosts", totals.betweenHosts},
            {"peak_memory_bytes", totals.peakMemory}};
}

std::vector<std::string> totalsRow(const std::string& planner, const ReshardTotals& totals, const ReshardTime& time) {
    const std::optional<double> micros = time.total();
    return {planner, formatBytes(totals.received), formatBytes(totals.betweenHosts), formatBytes(totals.peakMemory),
            formatTime(micros ? std::llround(*micros * 1e3) : kNever)};
}

/// Lists the first ranks and the first steps of each, so that a large move stays readable.
std::string stepsText(const ReshardPlan& plan, bool all) {
    constexpr std::size_t kMost = 16;
    std::string text;
    std::size_t listed = 0;
    for (const auto& [rank, own] : plan.ranks) {
        if (listed++ == kMost && !all)
            return text + fmt::format("and {} (--all lists them)\n",
                                      formatCount(std::ssize(plan.ranks) - std::int64_t{kMost}, "more rank"));
        const auto held = [&own = own](BufferId buffer) {
            return buffer == kNoBuffer ? "nothing" : formatRegion(own.buffers[buffer]);
        };
        text += fmt::format("rank {}: {} -> {}\n", rank, held(own.source), held(own.result));
        for (std::size_t i = 0; i < own.steps.size() && (all || i <= kMost); ++i)
            text +=
                i < kMost || all
                    ? fmt::format("  {}\n", describeStep(own, own.steps[i]))
                    : fmt::format("  and {}\n", formatCount(std::ssize(own.steps) - std::int64_t{kMost}, "more step"));
    }
    return text;
}

class ReshardCommand : public Command {
public:
    std::string name() const override { return "reshard"; }
    std::string summary() const override { return "Plan, check and price one tensor's move between two layouts"; }

    std::vector<Option> options() override {
        return {
            {"--shape", "The whole tensor's shape, such as 8,8", &m_shape, true},
            {"--dtype", "Its type; float32 by default", &m_dtype},
            {"--from-mesh", "Nested lists of ranks, a range (0-7) or a shape (2x4, or 2x4+8 to start at rank 8)",
             &m_fromMesh, true},
            {"--from", "A placement for each mesh axis: S<tensor axis>, R or P", &m_from, true},
            {"--to-mesh", "The target's mesh; the same by default", &m_toMesh},
            {"--to", "The target's placements", &m_to, true},
            {"--planner", "Who plans the move; cheapest by default", &m_planner, false, reshardPlanners()},
            {"--corrected", "Plan as designed, without Paddle's defects", &m_corrected},
            {"--cluster", "A preset or a cluster file; a100 by default", &m_cluster},
            {"--cost", "Whose model gives the time; shardscope by default", &m_cost, false, {"shardscope", "paddle"}},
            {"--all", "List and draw every rank, however many", &m_all},
            {"--out", "Also draw the move, as PNG, SVG or PDF", &m_out},
            {"--theme", "The picture's colours; light by default", &m_theme, false, {"light", "dark"}}};
    }

    Result<Report> run(Progress&) override {
        const Cluster cluster = SS_TRY(loadCluster(m_cluster));
        ReshardRequest request = SS_TRY(readRequest());
        request.hostOf = [&cluster](Rank rank) { return cluster.hostOf(rank); };
        const ReshardPlan plan = SS_TRY(planReshard(request));
        const ReshardTrace trace = traceReshard(plan);
        const ReshardTime time = SS_TRY(timeOf(plan, trace.schedule, cluster));
        const ReshardTotals totals = runningTotals(plan).back();

        Report report{.findings = plan.findings};
        report.findings.insert(report.findings.end(), time.findings.begin(), time.findings.end());
        Json& json = report.json;
        json = {
            {"planner", m_planner}, {"delivers", trace.delivery.delivers() && !plan.refused}, {"phases", plan.phases}};
        if (!trace.delivery.delivers())
            json["why"] = trace.delivery.why;
        json["substituted"] = plan.substituted;
        addSteps(plan, json);
        json["total"] = totalsJson(totals);
        json["time_us"] = time.total() ? Json(*time.total()) : Json();
        for (const auto& [rank, micros] : time.ranks)
            json["rank_time_us"][std::to_string(rank)] = micros;

        TextTable table{
            {"plan", "received", "between hosts", "peak memory", m_cost == "paddle" ? "time (Paddle's model)" : "time"},
            {}};
        table.rows.push_back(totalsRow(plan.substituted ? "cheapest" : m_planner, totals, time));
        if (m_planner != "cheapest" && !plan.substituted) {
            request.planner = "cheapest";
            const ReshardPlan cheapest = SS_TRY(planReshard(request));
            const ReshardTotals least = runningTotals(cheapest).back();
            json["cheapest"] = totalsJson(least);
            table.rows.push_back(totalsRow("cheapest", least, SS_TRY(timeOf(cheapest, scheduleOf(cheapest), cluster))));
        }
        report.text = fmt::format(
            "{} {} from {} on {} to {} on {}\n\n{}\n{}\n{}\n", nameOf(request.dtype), formatShape(request.shape),
            request.from.placementsText(), compactText(request.from.mesh), request.to.placementsText(),
            compactText(request.to.mesh), stepsText(plan, m_all), formatTable(table), verdictOf(plan, trace.delivery));
        if (time.total() && m_cost != "paddle") {
            json["prediction"] = predictionJson(predictionOf(cluster));
            report.text += fmt::format("Times are {}.\n", predictionOf(cluster).summary());
        }
        if (!m_out.empty())
            SS_TRY(draw({plan.request, cluster}, report));
        return report;
    }

private:
    Result<ReshardRequest> readRequest() const {
        const std::optional<DType> dtype = parseDType(m_dtype);
        if (!dtype)
            return fail("--dtype: '{}' is not a type such as float32, bfloat16, int64 or bool", m_dtype);
        ReshardRequest request{.planner = m_planner, .dtype = *dtype, .corrected = m_corrected};
        request.shape = SS_TRY(fromOption("--shape", parseShape(m_shape)));
        request.from.mesh = SS_TRY(fromOption("--from-mesh", parseMesh(m_fromMesh)));
        request.from.placements = SS_TRY(fromOption("--from", parsePlacements(m_from)));
        request.to.mesh = m_toMesh.empty() ? request.from.mesh : SS_TRY(fromOption("--to-mesh", parseMesh(m_toMesh)));
        request.to.placements = SS_TRY(fromOption("--to", parsePlacements(m_to)));
        // A gather among n ranks has n² parts, and each is listed and checked.
        constexpr std::int64_t kMostRanks = 2048;
        if (const auto ranks = std::max(std::ssize(request.from.mesh.ranks()), std::ssize(request.to.mesh.ranks()));
            ranks > kMostRanks)
            return fail("a mesh of {} is too large to list step by step; the most is {}", formatCount(ranks, "rank"),
                        formatCount(kMostRanks));
        return request;
    }

    Result<void> draw(ReshardSubject subject, Report& report) const {
        SS_TRY(pictureFormatOf(m_out));
        const ReshardStoryPtr story = SS_TRY(ReshardStory::make(std::move(subject)));
        const auto application = startQtForPictures();
        const ReshardScene scene(story, {.allRanks = m_all});
        const ExportedPicture picture =
            SS_TRY(exportPicture(scene, {{}, scene.size()}, m_theme == "dark" ? Theme::dark() : Theme::light(), m_out));
        report.findings.insert(report.findings.end(), picture.findings.begin(), picture.findings.end());
        report.json["file"] = m_out;
        report.text += fmt::format("Wrote the picture to {}.\n", m_out);
        return {};
    }

    Result<ReshardTime> timeOf(const ReshardPlan& plan, const ReshardSchedule& schedule, const Cluster& cluster) const {
        if (m_cost != "paddle")
            return reshardTime(plan, schedule, cluster);
        const ProcessMesh meshes[] = {plan.request.from.mesh, plan.request.to.mesh};
        return paddleReshardTime(plan, schedule, SS_TRY(loadPaddleCluster(m_cluster, mergedRanks(meshes))));
    }

    std::string m_shape, m_fromMesh, m_from, m_toMesh, m_to, m_cost, m_out, m_theme;
    std::string m_dtype = "float32";
    std::string m_planner = "cheapest";
    std::string m_cluster = "a100";
    bool m_corrected = false;
    bool m_all = false;
};

} // namespace

std::unique_ptr<Command> makeReshardCommand() {
    return std::make_unique<ReshardCommand>();
}

} // namespace shardscope
