#include "ui/scene/layouts_scene.h"

#include "base/units.h"
#include "cluster/prediction.h"
#include "io/model_scenario.h"
#include "ui/scene/paint.h"
#include "workspace/model_report.h"

#include <algorithm>

namespace shardscope {
namespace {

/// How far past the best time, and past the device's memory, the plot reaches.
constexpr double kSlowestLayoutShown = 3;
constexpr double kLargestLayoutShown = 2;

class SearchPicture : public Scene {
public:
    SearchPicture(std::shared_ptr<const SearchResult> result, const Cluster& cluster, int width)
        : m_result(std::move(result)), m_size(width > 0 ? std::max(width, 480) : 860, 560),
          m_source(qt("Times are " + predictionOf(cluster).summary() + ".")) {}

    QSizeF size() const override { return m_size; }

    void paint(QPainter& painter, const QRectF&, const Theme& theme) const override {
        const Candidate& best = m_result->candidates.front();
        QRectF box = QRectF({}, m_size).adjusted(16, 12, -16, -12);
        drawTitle(painter, box,
                  qt(fmt::format("{}, on {}", describeModel(best.job.model, best.prediction.parameters),
                                 formatCount(m_result->devices, "device"))),
                  summarizeSearch(*m_result) +
                      qt(fmt::format(". {}: {}", best.fits ? "Fastest" : "Smallest", describeLayout(best.job))),
                  theme);
        const qreal foot = paragraphHeight(m_source, Theme::font(11), box.width());
        drawParagraph(painter, {box.left(), box.bottom() - foot, box.width(), foot}, m_source, Theme::font(11),
                      theme.dimText);
        LayoutsPlot layouts(*m_result, theme);
        layouts.plot.selected = layouts.pointOf(0);
        PlotFigure(std::move(layouts.plot), box.adjusted(0, kTitleHeight, 0, -foot - 6)).paint(painter, theme);
    }

private:
    std::shared_ptr<const SearchResult> m_result;
    QSizeF m_size;
    QString m_source;
};

} // namespace

LayoutsPlot::LayoutsPlot(const SearchResult& result, const Theme& theme, int kept)
    : plot{.x = {.label = "step time", .unit = PlotUnit::Time},
           .y = {.label = "peak memory of a device", .unit = PlotUnit::Bytes, .low = 0},
           .series = {{.name = "fits", .kind = PlotKind::Scatter, .color = theme.compute},
                      {.name = "too large", .kind = PlotKind::Scatter, .color = theme.waiting},
                      {.name = "best for its memory", .kind = PlotKind::Scatter, .color = theme.communication}}},
      candidates(plot.series.size()) {
    const StepPrediction& best = result.candidates.front().prediction;
    const auto room = static_cast<double>(std::max(result.memoryLimit, best.memory.total()));
    for (std::size_t index = 0; index < result.candidates.size(); ++index) {
        const Candidate& candidate = result.candidates[index];
        const QPointF point(static_cast<double>(candidate.prediction.stepTime),
                            static_cast<double>(candidate.prediction.memory.total()));
        const bool far = point.x() > kSlowestLayoutShown * static_cast<double>(best.stepTime) ||
                         (!candidate.fits && point.y() > kLargestLayoutShown * room);
        if (far && static_cast<int>(index) != kept)
            continue;
        const std::size_t series = candidate.onFrontier ? 2 : candidate.fits ? 0 : 1;
        plot.series[series].points.push_back(point);
        plot.series[series].notes << qt(describeLayout(candidate.job));
        candidates[series].push_back(index);
    }
    // A limit far above every layout would only flatten them.
    const auto near = [&](const Candidate& one) { return 4 * one.prediction.memory.total() > result.memoryLimit; };
    if (result.memoryLimit > 0 && std::ranges::any_of(result.candidates, near))
        plot.levels.push_back(
            {static_cast<double>(result.memoryLimit), qt("device: " + formatBytes(result.memoryLimit))});
}

std::optional<PlotIndex> LayoutsPlot::pointOf(std::size_t candidate) const {
    for (int series = 0; series < std::ssize(candidates); ++series)
        if (const auto found = std::ranges::find(candidates[series], candidate); found != candidates[series].end())
            return PlotIndex{series, static_cast<int>(found - candidates[series].begin())};
    return std::nullopt;
}

QString summarizeSearch(const SearchResult& result) {
    const std::string tried = formatCount(std::ssize(result.candidates), "layout");
    if (result.memoryLimit <= 0)
        return qt(tried + ", with no limit of memory");
    const auto fitting = static_cast<std::int64_t>(result.fitting);
    return qt(fmt::format("{} of {} fit{} {}", fitting == 0 ? "None" : formatCount(fitting), tried,
                          fitting > 1 ? "" : "s", formatBytes(result.memoryLimit)));
}

std::unique_ptr<Scene> makeSearchPicture(std::shared_ptr<const SearchResult> result, const Cluster& cluster,
                                         int width) {
    return std::make_unique<SearchPicture>(std::move(result), cluster, width);
}

Result<std::unique_ptr<Scene>> makeLayoutsScene(const ViewState& state, const SceneOptions& options,
                                                Progress& progress) {
    const Workspace& workspace = *state.workspace;
    if (!hasBuiltInModel(workspace))
        return fail("layouts are searched for a built-in model, and this input has no 'model'");
    const ModelJob job = SS_TRY(readModelJob(*workspace.scenario));
    const SearchSpace space = SS_TRY(readSearchSpace(*workspace.scenario));
    const Cluster& cluster = workspace.job->cluster;
    return makeSearchPicture(std::make_shared<const SearchResult>(SS_TRY(searchLayouts(job, space, cluster, progress))),
                             cluster, options.width);
}

} // namespace shardscope
