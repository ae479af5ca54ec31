#include "ui/scene/calibration_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/paint.h"

#include <QPainter>

namespace shardscope {
namespace {

constexpr qreal kFitMargin = 16, kFitRowHeight = 22;

/// The held-out points of each kind, and then all that the fit saw.
std::vector<PlotSeries> calibrationSeries(const CalibrationReport& report, bool asErrors) {
    std::vector<PlotSeries> series;
    std::map<TimingKind, std::size_t> indices;
    for (const Judgement& kind : report.kinds) {
        if (kind.accuracy.judged == 0)
            continue;
        indices[kind.accuracy.kind] = series.size();
        series.push_back({.name = qt("held-out " + kind.name), .kind = PlotKind::Scatter});
    }
    series.insert(series.begin(), {.name = "fitted", .kind = PlotKind::Scatter, .color = QColor(150, 150, 150)});
    for (const CalibratedPoint& point : report.points) {
        PlotSeries& own = series[point.role == CalibratedPoint::Role::Judged ? indices.at(point.kind) + 1 : 0];
        own.points.emplace_back(point.measured, asErrors ? point.predicted / point.measured - 1 : point.predicted);
        own.notes << qt(point.series + ": " + point.label);
    }
    return series;
}

QString calibrationNotes(const CalibrationReport& report) {
    std::vector<std::string> lines;
    for (const Judgement& kind : report.kinds)
        if (kind.accuracy.judged > 0)
            lines.push_back(fmt::format("The worst of the {}: {}.", kind.name, report.points[kind.worst].text()));
    for (const Finding& finding : report.findings)
        lines.push_back(finding.message);
    lines.insert(lines.end(), report.assumed.begin(), report.assumed.end());
    return qt(join(lines, "\n"));
}

} // namespace

CalibrationScene::CalibrationScene(const CalibrationReport& report, QSizeF room)
    : m_title(qt(fmt::format("{}, fitted to {}", report.cluster.name,
                             listInWords(costsOf(report.cluster).calibration->sources, 3)))),
      m_method(qt(report.method + " Errors are those of the held-out points.")), m_notes(calibrationNotes(report)),
      m_table(CalibrationReport::tableOf(report.kinds)), m_size(room.expandedTo({700, 0})) {
    const qreal width = m_size.width() - 2 * kFitMargin;
    const qreal top = kFitMargin + kTitleHeight;
    const qreal below = static_cast<qreal>(m_table.rows.size() + 1) * kFitRowHeight + 16 +
                        paragraphHeight(m_notes, Theme::font(), width) + kFitMargin;
    const QRectF left(kFitMargin, top, width / 2 - 8, std::clamp(m_size.height() - top - below, 270.0, width / 2));
    m_size.setHeight(std::max(m_size.height(), left.bottom() + below));
    m_tableTop = left.bottom() + 8;

    const PlotAxis measured{.label = "measured", .unit = PlotUnit::Time, .log = true};
    m_plots.emplace_back(Plot{.title = "Predicted over measured",
                              .x = measured,
                              .y = {.label = "predicted", .unit = PlotUnit::Time, .log = true},
                              .series = calibrationSeries(report, false),
                              .diagonal = true},
                         left);
    m_plots.emplace_back(
        Plot{.title = "Error",
             .x = measured,
             .y = {.label = "predicted too long by", .unit = PlotUnit::Percent, .low = -0.1, .high = 0.1},
             .series = calibrationSeries(report, true),
             .levels = {{0, {}}}},
        left.translated(width / 2 + 8, 0));
}

void CalibrationScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    const qreal width = m_size.width() - 2 * kFitMargin;
    drawTitle(painter, {kFitMargin, kFitMargin, width, kTitleHeight}, m_title, m_method, theme);
    for (const PlotFigure& plot : m_plots)
        plot.paint(painter, theme);

    constexpr qreal kEdges[] = {0, 0.23, 0.32, 0.43, 0.57, 0.67, 0.84, 1};
    constexpr std::size_t kMeanColumn = 3;
    qreal y = m_tableTop;
    const auto drawRow = [&](const std::vector<std::string>& cells, bool isHeader) {
        for (std::size_t column = 0; column < cells.size(); ++column)
            drawLabel(
                painter,
                {kFitMargin + kEdges[column] * width, y, (kEdges[column + 1] - kEdges[column]) * width, kFitRowHeight},
                qt(cells[column]), Theme::font(12, !isHeader && column == kMeanColumn ? QFont::Bold : QFont::Normal),
                isHeader ? theme.dimText : theme.text,
                (column == 0 ? Qt::AlignLeft : Qt::AlignRight) | Qt::AlignVCenter);
        y += kFitRowHeight;
        painter.fillRect(QRectF(kFitMargin, y - 1, width, 1), theme.grid);
    };
    drawRow(m_table.header, true);
    for (const std::vector<std::string>& row : m_table.rows)
        drawRow(row, false);
    drawParagraph(painter, {kFitMargin, y + 8, width, m_size.height() - y - 8}, m_notes, Theme::font(), theme.dimText);
}

std::optional<Hit> CalibrationScene::hitAt(QPointF point) const {
    for (const PlotFigure& plot : m_plots)
        if (const std::optional<PlotHit> hit = plot.hitAt(point))
            return Hit{{}, hit->tooltip, hit->bounds};
    return std::nullopt;
}

Result<std::unique_ptr<Scene>> makeCalibrationScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const std::shared_ptr<const Prediction>& prediction = state.workspace->prediction;
    if (!prediction || !prediction->report)
        return fail("the calibration view needs files of measured times, such as nccl-tests logs");
    return std::make_unique<CalibrationScene>(*prediction->report,
                                              QSizeF(options.width > 0 ? options.width : 1000, 620));
}

} // namespace shardscope
