#include "ui/scene/tables_scene.h"

#include "base/units.h"
#include "ui/scene/tables_parts.h"
#include "ui/scene/tables_plots.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QImage>
#include <QPainter>

namespace shardscope {
namespace {

constexpr qreal kTablesMargin = 14, kTablesGap = 26;

QString subtitleOf(const TablesPicture& picture) {
    const Workspace& workspace = *picture.state.workspace;
    const ps::Plan& plan = *tablesPlanOf(workspace);
    if (!workspace.ps)
        return qt(workspace.tables->estimate
                      ? describeCluster(plan) + ". Counted from " + describeData(*workspace.tables)
                      : "Saved rows, on " + formatCount(plan.config.servers, "server"));
    return qt(fmt::format("{}. At {}, simulated{}", describeCluster(plan), formatTime(picture.state.cursor),
                          picture.message ? ": " + describeMessage(workspace, workspace.ps->messages[*picture.message])
                                          : ""));
}

} // namespace

QRectF TablesCanvas::heading(const QRectF& box, const QString& title, const QString& note) const {
    const QRectF line(box.topLeft(), QSizeF(box.width(), 16));
    const qreal used = drawLabel(painter, line, title, Theme::font(12, QFont::DemiBold), theme.text);
    small(line.adjusted(used + 8, 0, 0, 0), note, theme.dimText);
    return box.adjusted(0, 22, 0, 0);
}

void TablesCanvas::small(const QRectF& box, const QString& text, const QColor& color, Qt::Alignment alignment) const {
    drawLabel(painter, box, text, Theme::font(11), color, alignment);
}

Selection TablesCanvas::picking(std::optional<ProcessId> process) const {
    const Selection& now = picture.state.selection;
    return {.process = process, .table = now.table, .key = now.key};
}

QString TablesBins::label(int bin) const {
    return end(bin) - first(bin) == 1 ? QString::number(first(bin))
                                      : QString("%1–%2").arg(first(bin)).arg(end(bin) - 1);
}

std::optional<TablesPicture> tablesPictureOf(const ViewState& state, std::optional<ps::MessageId> message) {
    const Workspace* workspace = state.workspace.get();
    if (workspace != nullptr && workspace->ps && workspace->recording)
        return TablesPicture{state, ps::loadAt(*workspace->ps, state.cursor, state.selection.table), message};
    if (workspace != nullptr && workspace->tables && workspace->tables->load)
        return TablesPicture{state, *workspace->tables->load};
    return std::nullopt;
}

TablesScene::TablesScene(TablesPicture picture, QSizeF size, bool titled)
    : m_picture(std::move(picture)), m_size(size.expandedTo(kSmallest)), m_titled(titled) {
    const QRectF all =
        QRectF({}, m_size).adjusted(kTablesMargin, titled ? kTablesMargin + kTitleHeight + 6 : 8, -kTablesMargin, -8);
    const Workspace& workspace = *m_picture.state.workspace;
    if (m_picture.load.workers == 0) {
        m_servers = QRectF(all.topLeft(), QSizeF(std::min(all.width(), 760.0), all.height()));
        return;
    }
    const qreal upper = std::round(all.height() * 0.54), lower = all.height() - upper - 16;
    const qreal third = std::floor((all.width() - 2 * kTablesGap) / 3);
    const qreal matrices = std::max(third + 30, all.width() * 0.38), keys = std::max(third + 30, 290.0);
    const qreal rest = (all.width() - keys - 2 * kTablesGap) / 2;
    m_flow = {all.left(), all.top(), all.width() - matrices - kTablesGap, upper};
    m_matrices = {all.right() - matrices, all.top(), matrices, upper};
    m_servers = {all.left(), all.bottom() - lower, rest, lower};
    m_keys = {all.right() - keys, m_servers.top(), keys, lower};
    m_plot.emplace(workspace.ps ? queueWaitPlot(workspace, m_picture.state.selection.table) : growthPlot(workspace, {}),
                   m_servers.translated(rest + kTablesGap, 0));
    if (workspace.ps)
        m_plot->setCursor(static_cast<double>(m_picture.state.cursor));
}

void TablesScene::setPicture(TablesPicture picture) {
    m_picture = std::move(picture);
    if (m_plot && m_picture.state.workspace->ps)
        m_plot->setCursor(static_cast<double>(m_picture.state.cursor));
}

std::optional<Moment> TablesScene::momentAt(QPointF point) const {
    const std::optional<double> x = m_plot && m_picture.state.workspace->ps ? m_plot->xAt(point) : std::nullopt;
    return x ? std::optional<Moment>(std::llround(*x)) : std::nullopt;
}

void TablesScene::draw(QPainter& painter, const Theme& theme, std::vector<Hit>* hits) const {
    const TablesCanvas canvas{painter, theme, m_picture, hits};
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    if (m_picture.load.workers > 0) {
        drawTablesFlow(canvas, m_flow);
        drawTablesMatrices(canvas, m_matrices);
        drawTablesKeys(canvas, m_keys);
    }
    drawTablesServers(canvas, m_servers);
    painter.restore();
}

void TablesScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    const Workspace& workspace = *m_picture.state.workspace;
    if (m_titled) {
        const std::optional<int> table = workspace.ps ? m_picture.state.selection.table : std::nullopt;
        drawTitle(painter, {kTablesMargin, kTablesMargin, m_size.width() - 2 * kTablesMargin, kTitleHeight},
                  qt(workspace.title + (table ? " · " + nameOfTable(*tablesPlanOf(workspace), *table) : "")),
                  subtitleOf(m_picture), theme);
    }
    draw(painter, theme, nullptr);
    if (m_plot)
        m_plot->paint(painter, theme);
}

std::optional<Hit> TablesScene::hitAt(QPointF point) const {
    if (m_plot && m_plot->box().contains(point)) {
        const std::optional<PlotHit> hit = m_plot->hitAt(point);
        return hit ? std::optional(Hit{m_picture.state.selection, hit->tooltip, hit->bounds}) : std::nullopt;
    }
    QImage nowhere(1, 1, QImage::Format_RGB32);
    QPainter painter(&nowhere);
    std::vector<Hit> hits;
    draw(painter, Theme::light(), &hits);
    const auto hit =
        std::find_if(hits.rbegin(), hits.rend(), [&](const Hit& one) { return one.bounds.contains(point); });
    return hit == hits.rend() ? std::nullopt : std::optional(*hit);
}

Result<std::unique_ptr<Scene>> makeTablesScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const Workspace& workspace = *state.workspace;
    if (tablesPlanOf(workspace) == nullptr)
        return fail("this is no parameter-server job, configuration or data, so it has no tables");
    if (!options.mode.empty() && options.mode != "traffic" && options.mode != "plots")
        return fail("the tables have the modes 'traffic' and 'plots', but not '{}'", options.mode);
    ViewState shown = state;
    for (const ps::Table& table : tablesPlanOf(workspace)->tables)
        if (table.name == state.selection.variable)
            shown.selection.table = table.id;
    const bool ran = workspace.ps && workspace.recording;
    std::optional<TablesPicture> picture = tablesPictureOf(
        shown, ran ? messageAt(workspace, messageOrder(*workspace.ps, shown.selection.table, shown.selection.process),
                               shown.cursor, shown.selection)
                   : std::nullopt);
    if (!picture)
        return fail("there is no traffic to draw; name a data file or folder beside the configuration");
    const qreal width = options.width > 0 ? options.width : 1180;
    if (options.mode == "plots") {
        auto plots = std::make_unique<PlotGridScene>(tablesPlots(workspace, shown.selection.table), QSizeF(width, 680));
        plots->setCursor(ran ? std::optional(static_cast<double>(state.cursor)) : std::nullopt);
        return plots;
    }
    if (ran)
        picture->load.hotKeys = ps::hotKeysAt(*workspace.ps, shown.cursor, shown.selection.table, 20);
    const qreal height = picture->load.workers > 0 ? 680 : 0;
    return std::make_unique<TablesScene>(std::move(*picture), QSizeF(width, height), true);
}

} // namespace shardscope
