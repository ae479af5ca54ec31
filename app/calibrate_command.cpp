#include "app/prediction_json.h"
#include "app/qt_start.h"
#include "base/text.h"
#include "io/cluster_file.h"
#include "io/files.h"
#include "ui/scene/calibration_scene.h"
#include "ui/scene/export.h"

namespace shardscope {
namespace {

Json calibratedPointJson(const CalibratedPoint& point) {
    return {{"series", point.series},
            {"label", point.label},
            {"file", point.where.file},
            {"line", point.where.line > 0 ? Json(point.where.line) : Json()},
            {"role", nameOf(point.role)},
            {"measured_us", point.measured / 1e3},
            {"predicted_us", point.predicted / 1e3}};
}

Json judgementJson(const Judgement& judgement, const CalibrationReport& report) {
    const Accuracy& accuracy = judgement.accuracy;
    const auto judged = [&](Json value) { return accuracy.judged > 0 ? std::move(value) : Json(); };
    return {{"fitted", accuracy.fitted},
            {"held_out", accuracy.judged},
            {"mean_error", judged(accuracy.meanError)},
            {"worst_error", judged(accuracy.worstError)},
            {"worst", judged(calibratedPointJson(report.points[judgement.worst]))},
            {"rank_correlation", judgement.rankCorrelation ? Json(*judgement.rankCorrelation) : Json()},
            {"mean_error_before", judged(judgement.meanErrorBefore)}};
}

Json calibrationJson(const CalibrationReport& report) {
    Json json = {{"cluster", report.cluster.name}, {"started_from", report.start.name},
                 {"method", report.method},        {"prediction", predictionJson(predictionOf(report.cluster))},
                 {"parameters", Json::object()},   {"assumed", report.assumed}};
    for (const Judgement& kind : report.kinds)
        json["errors"][timingKindKeys()[static_cast<std::size_t>(kind.accuracy.kind)]] = judgementJson(kind, report);
    for (const Judgement& series : report.series)
        json["series"][series.name] = judgementJson(series, report);
    for (const ClusterParameter* parameter : report.changed())
        json["parameters"][parameter->path()] = {{"before", parameter->format(parameter->get(report.start))},
                                                 {"fitted", parameter->format(parameter->get(report.cluster))}};
    for (const CalibratedPoint& point : report.points)
        json["points"].push_back(calibratedPointJson(point));
    return json;
}

std::string calibrationText(const CalibrationReport& report) {
    std::string text = fmt::format("{}, fitted to {}\n{} Errors are those of the held-out points.\n\n{}",
                                   report.cluster.name, listInWords(costsOf(report.cluster).calibration->sources),
                                   report.method, formatTable(CalibrationReport::tableOf(report.kinds), "  "));
    if (report.series.size() > report.kinds.size())
        text += "\n" + formatTable(CalibrationReport::tableOf(report.series), "  ");
    for (const Judgement& kind : report.kinds)
        if (kind.accuracy.judged > 0)
            text += fmt::format("\nThe worst of the {}: {}.\n", kind.name, report.points[kind.worst].text());
    TextTable figures{{"figure", report.start.name, "fitted"}};
    for (const ClusterParameter* parameter : report.changed())
        figures.rows.push_back({parameter->path(), parameter->format(parameter->get(report.start)),
                                parameter->format(parameter->get(report.cluster))});
    text += "\n" + formatTable(figures, "  ");
    if (!report.assumed.empty())
        text += "\nAssumed:\n  " + join(report.assumed, "\n  ") + "\n";
    return text;
}

class CalibrateCommand final : public Command {
public:
    std::string name() const override { return "calibrate"; }
    std::string summary() const override { return "Fit a cluster to measured times, and say how far to trust it"; }
    std::vector<Option> options() override {
        return {
            {"input", "nccl-tests logs, tables of all-reduce or step times, Paddle's op table, or a trace", &m_inputs,
             true},
            {"--cluster", "The preset or cluster file to start from; by default, the preset that suits", &m_cluster},
            {"--out", "The cluster file to write", &m_out},
            {"--name", "The fitted cluster's name; that file's by default", &m_name},
            {"--plot", "A picture of predicted over measured times: PNG, SVG or PDF", &m_plot},
            {"--theme", "The picture's colours; light by default", &m_theme, false, {"light", "dark"}},
            {"--fit-every", "Fit one point in so many, and judge on the rest; by default two in three are fitted",
             &m_fitEvery},
            {"--leave-out", "Instead, judge on the points that were measured on this many ranks", &m_leaveOut},
            {"--batch-size", "What a -1 stands for in the program beside a trace", &m_batchSize}};
    }

    Result<Report> run(Progress& progress) override {
        const CalibrationReport fit =
            SS_TRY(calibrate({m_inputs.begin(), m_inputs.end()}, SS_TRY(settings()), progress));
        Report report{wantsJson ? calibrationJson(fit) : Json::object(), calibrationText(fit), fit.findings};
        if (m_out.empty()) {
            report.text += "\nGive --out FILE to keep the cluster.\n";
        } else {
            SS_TRY(writeFile(m_out, writeCluster(fit.cluster)));
            report.json["file"] = m_out;
            report.text += fmt::format("\nWrote the cluster to {}.\n", m_out);
        }
        if (!m_plot.empty())
            SS_TRY(draw(fit, report));
        return report;
    }

private:
    Result<CalibrationOptions> settings() const {
        for (const auto& [flag, value] :
             {std::pair("--fit-every", m_fitEvery), {"--leave-out", m_leaveOut}, {"--batch-size", m_batchSize}})
            if (value && (*value < 1 || *value > 1'000'000))
                return fail("{} is {}, but must be from 1 to 1,000,000", flag, *value);
        if (m_fitEvery && m_leaveOut)
            return fail("--fit-every and --leave-out both choose the held-out points; give one of them");
        if (!m_plot.empty())
            SS_TRY(pictureFormatOf(m_plot));
        std::error_code ignored;
        for (const std::string& input : m_inputs)
            if (std::filesystem::equivalent(input, m_out, ignored))
                return fail(Location{m_out}, "--out would overwrite these measurements");
        CalibrationOptions options{.name = m_name.empty() ? std::filesystem::path(m_out).stem().string() : m_name,
                                   .fitEvery = static_cast<int>(m_fitEvery.value_or(0)),
                                   .leaveOutRanks = static_cast<int>(m_leaveOut.value_or(0)),
                                   .batchSize = m_batchSize.value_or(0)};
        if (!m_cluster.empty())
            options.start = SS_TRY(loadCluster(m_cluster));
        return options;
    }

    Result<void> draw(const CalibrationReport& fit, Report& report) const {
        const auto application = startQtForPictures();
        const CalibrationScene scene(fit);
        SS_TRY(exportPicture(scene, {{}, scene.size()}, m_theme == "dark" ? Theme::dark() : Theme::light(), m_plot));
        report.json["plot"] = m_plot;
        report.text += fmt::format("Wrote the plot to {}.\n", m_plot);
        return {};
    }

    std::vector<std::string> m_inputs;
    std::string m_cluster, m_out, m_name, m_plot, m_theme;
    std::optional<std::int64_t> m_fitEvery, m_leaveOut, m_batchSize;
};

} // namespace

std::unique_ptr<Command> makeCalibrateCommand() {
    return std::make_unique<CalibrateCommand>();
}

} // namespace shardscope
