#include "ui/scene/tables_plots.h"

#include "workspace/tables_text.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

PlotAxis runTimeAxis(const Workspace& workspace) {
    return {.label = "simulated time",
            .unit = PlotUnit::Time,
            .low = 0,
            .high = static_cast<double>(workspace.recording->end)};
}

/// A series for each of `all` that is of this table. Its name says only what tells it from the others.
void addRunSeries(Plot& plot, const Workspace& workspace, const std::vector<ps::Series>& all, std::optional<int> table,
                  PlotKind kind) {
    std::vector<const ps::Series*> shown;
    for (const ps::Series& series : all)
        if ((!table || series.table < 0 || series.table == *table) && !series.points.empty())
            shown.push_back(&series);
    const bool mixed = std::ranges::any_of(shown, [&](const ps::Series* one) { return one->table != shown[0]->table; });
    for (const ps::Series* series : shown) {
        QStringList name;
        if (series->worker >= 0)
            name << qt(nameOfWorker(workspace, series->worker));
        if (series->server >= 0)
            name << QString("server %1").arg(series->server);
        if (mixed || name.isEmpty())
            name << qt(nameOfTable(*tablesPlanOf(workspace), series->table));
        PlotSeries& line = plot.series.emplace_back(PlotSeries{.name = name.join(" · "), .kind = kind});
        constexpr std::size_t kMostNotes = 5000;
        for (const ps::Point& point : series->points) {
            line.points.emplace_back(static_cast<double>(point.time), point.value);
            if (series->worker >= 0 && series->points.size() <= kMostNotes)
                line.notes << QString("step %1").arg(point.step + 1);
        }
    }
}

PlotAxis sweptAxis(const Sweep& sweep) {
    PlotAxis axis{.label = qt(sweepKeyNames()[static_cast<std::size_t>(sweep.key)])};
    for (const SweepPoint& point : sweep.points)
        axis.categories << qt(point.label);
    return axis;
}

template <typename Figure>
PlotSeries sweptBars(const Sweep& sweep, const QString& name, const Figure& figure) {
    PlotSeries series{.name = name, .kind = PlotKind::Bars};
    for (const SweepPoint& point : sweep.points)
        series.points.emplace_back(static_cast<double>(series.points.size()),
                                   point.problem.empty() ? static_cast<double>(figure(point)) : NAN);
    return series;
}

} // namespace

Plot queueWaitPlot(const Workspace& workspace, std::optional<int> table) {
    const PsReport& report = *workspace.ps;
    Plot plot{.title = "Queue wait",
              .x = runTimeAxis(workspace),
              .y = {.label = "the longest, by server", .unit = PlotUnit::Time, .low = 0, .high = 1000},
              .emptyText = "No request was served"};
    // Most requests hardly wait, so each slice of the run shows its worst.
    constexpr std::size_t kSlices = 24;
    const double slice = static_cast<double>(workspace.recording->end + 1) / kSlices;
    for (int server = 0; server < report.servers; ++server)
        plot.series.push_back({.name = QString("s%1").arg(server), .points = std::vector(kSlices, QPointF(0, -1))});
    for (const ps::Exchange& message : report.messages) {
        if (message.worker < 0 || message.serving == kNever || (table && message.table != *table))
            continue;
        const QPointF wait(static_cast<double>(message.serving),
                           static_cast<double>(message.serving - message.arrived));
        QPointF& worst =
            plot.series[message.server].points[std::min(static_cast<std::size_t>(wait.x() / slice), kSlices - 1)];
        worst = wait.y() > worst.y() ? wait : worst;
    }
    for (PlotSeries& series : plot.series)
        std::erase_if(series.points, [](QPointF point) { return point.y() < 0; });
    return plot;
}

Plot growthPlot(const Workspace& workspace, std::optional<int> table) {
    Plot plot{.title = "Table growth",
              .x = {.label = "samples", .unit = PlotUnit::Count, .low = 0},
              .y = {.label = workspace.ps ? "rows" : "distinct keys", .unit = PlotUnit::Count, .low = 0},
              .emptyText = "No table with keys has rows"};
    if (workspace.ps) {
        plot.x = runTimeAxis(workspace);
        addRunSeries(plot, workspace, workspace.ps->growth, table, PlotKind::Steps);
        for (PlotSeries& series : plot.series)
            series.points.emplace_back(static_cast<double>(workspace.recording->end), series.points.back().y());
    } else if (workspace.tables->estimate) {
        addRunSeries(plot, workspace, workspace.tables->estimate->growth, table, PlotKind::Line);
    }
    return plot;
}

std::vector<Plot> tablesPlots(const Workspace& workspace, std::optional<int> table) {
    if (!workspace.ps) {
        Plot skew{.title = "Skew",
                  .x = {.label = "keys, the most frequent first", .unit = PlotUnit::Count, .log = true},
                  .y = {.label = "occurrences", .unit = PlotUnit::Count, .log = true}};
        if (workspace.tables->estimate)
            addRunSeries(skew, workspace, workspace.tables->estimate->popularity, table, PlotKind::Line);
        return {growthPlot(workspace, table), skew};
    }
    const PsReport& report = *workspace.ps;
    const PlotAxis time = runTimeAxis(workspace);
    Plot loss{
        .title = "Loss", .x = time, .y = {.label = qt(report.lossName)}, .emptyText = "The program has no known loss"};
    addRunSeries(loss, workspace, report.loss, {}, PlotKind::Line);
    Plot staleness{
        .title = "Staleness",
        .x = time,
        .y = {.label = "pushes applied since a gradient's weights were read", .unit = PlotUnit::Count, .low = 0},
        .emptyText = "No gradient was pushed"};
    addRunSeries(staleness, workspace, report.staleness, table, PlotKind::Line);
    Plot drift{.title = "GEO drift",
               .x = time,
               .y = {.label = "norm of what a trainer has learnt and the servers lack", .low = 0},
               .emptyText = "This table is not exchanged by GEO"};
    addRunSeries(drift, workspace, report.drift, table, PlotKind::Line);
    const bool geo = report.plan->mode == ps::Mode::Geo;
    std::vector<Plot> plots = {loss, geo ? drift : staleness, growthPlot(workspace, table)};
    plots.push_back(geo && !staleness.series.empty() ? staleness : queueWaitPlot(workspace, table));
    return plots;
}

Plot lifePlot(const Workspace& workspace, int table, std::span<const ps::KeyEvent> life) {
    Plot plot{.title = "Weights", .x = runTimeAxis(workspace), .emptyText = "The key never has a row"};
    plot.x.label.clear();
    constexpr std::size_t kMostWeights = 12;
    const std::vector<ps::RowField> fields = ps::storedFields(*workspace.ps, table);
    const std::vector<std::string> names = columnNames(fields);
    for (const ps::RowField& field : fields) {
        if (fields.size() > 1 && !field.name.ends_with("_w"))
            continue;
        for (std::size_t at = field.offset; at < field.offset + field.count && plot.series.size() < kMostWeights;
             ++at) {
            PlotSeries& series = plot.series.emplace_back(PlotSeries{.name = qt(names[at]), .kind = PlotKind::Steps});
            for (const ps::KeyEvent& event : life)
                if (event.before != event.after)
                    series.points.emplace_back(static_cast<double>(event.time),
                                               at < event.after.size() ? event.after[at] : NAN);
        }
    }
    return plot;
}

std::vector<Plot> sweepPlots(const Sweep& sweep) {
    const PlotAxis x = sweptAxis(sweep), bytes{.unit = PlotUnit::Bytes};
    std::vector<Plot> plots = {
        {.title = "Traffic",
         .x = x,
         .y = bytes,
         .series = {sweptBars(sweep, "pulled", [](const SweepPoint& point) { return point.total.pulled; }),
                    sweptBars(sweep, "pushed", [](const SweepPoint& point) { return point.total.pushed; })}},
        {.title = "Busiest server", .x = x, .y = bytes, .series = {sweptBars(sweep, "", [](const SweepPoint& point) {
                                                            return point.most.pulled + point.most.pushed;
                                                        })}}};
    if (!sweep.ran) {
        plots.push_back({.title = "Fullest server",
                         .x = x,
                         .y = bytes,
                         .series = {sweptBars(sweep, "", [](const SweepPoint& point) { return point.most.stored; })}});
        plots.push_back(
            {.title = "Requests",
             .x = x,
             .y = {.unit = PlotUnit::Count},
             .series = {sweptBars(sweep, "", [](const SweepPoint& point) { return point.total.requests; })}});
        return plots;
    }
    Plot loss{.title = "Loss", .x = {.label = "step", .unit = PlotUnit::Count}, .y = {.label = "mean of the trainers"}};
    for (const SweepPoint& point : sweep.points) {
        PlotSeries& series = loss.series.emplace_back(PlotSeries{.name = x.label + " " + qt(point.label)});
        for (const double value : point.losses)
            series.points.emplace_back(static_cast<double>(series.points.size() + 1), value);
    }
    plots.insert(plots.begin(),
                 {loss,
                  {.title = "Time",
                   .x = x,
                   .y = {.label = "simulated", .unit = PlotUnit::Time},
                   .series = {sweptBars(sweep, "", [](const SweepPoint& point) { return point.time; })}}});
    return plots;
}

PlotGridScene::PlotGridScene(std::vector<Plot> plots, QSizeF size) : m_size(size) {
    constexpr qreal kEdge = 12, kBetween = 24;
    const int columns = plots.size() > 1 ? 2 : 1, rows = std::max(1, (static_cast<int>(plots.size()) + 1) / 2);
    const QSizeF each((size.width() - 2 * kEdge - (columns - 1) * kBetween) / columns,
                      (size.height() - kEdge - (rows - 1) * kEdge) / rows);
    for (int index = 0; index < std::ssize(plots); ++index) {
        const int row = index / columns;
        m_figures.emplace_back(std::move(plots[index]),
                               QRectF(QPointF(kEdge + (index % columns) * (each.width() + kBetween),
                                              kEdge / 2 + row * (each.height() + kEdge)),
                                      each));
    }
}

void PlotGridScene::setCursor(std::optional<double> x) {
    for (PlotFigure& figure : m_figures)
        figure.setCursor(x);
}

std::optional<double> PlotGridScene::xAt(QPointF point) const {
    for (const PlotFigure& figure : m_figures)
        if (figure.box().contains(point)) {
            const std::optional<PlotHit> hit = figure.hitAt(point);
            return hit ? figure.plot().series[hit->index.series].points[hit->index.point].x() : figure.xAt(point);
        }
    return std::nullopt;
}

void PlotGridScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    for (const PlotFigure& figure : m_figures)
        figure.paint(painter, theme);
}

std::optional<Hit> PlotGridScene::hitAt(QPointF point) const {
    for (const PlotFigure& figure : m_figures)
        if (const std::optional<PlotHit> hit = figure.box().contains(point) ? figure.hitAt(point) : std::nullopt)
            return Hit{{}, hit->tooltip, hit->bounds};
    return std::nullopt;
}

} // namespace shardscope
