#include "ui/scene/footprint_scene.h"

#include "base/units.h"
#include "cluster/prediction.h"
#include "ui/scene/paint.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kFootprintInset = 12;
constexpr qreal kFootprintRow = 18;
constexpr qreal kFootprintChart = 104;

/// Each kind has a pattern as well as a colour.
void fillMemoryKind(QPainter& painter, const QRectF& box, std::size_t kind, const Theme& theme) {
    const std::array colors = {theme.compute, theme.backward, theme.optimize, theme.memory};
    constexpr std::array patterns = {Qt::NoBrush, Qt::FDiagPattern, Qt::Dense7Pattern, Qt::NoBrush};
    painter.fillRect(box, kind == 3 ? theme.tint(colors[kind], 0.55) : colors[kind]);
    painter.fillRect(box, QBrush(theme.canvas, patterns[kind]));
}

/// A swatch's label, and its value at the right.
void drawFootprintRow(QPainter& painter, const QRectF& row, const QString& label, const std::string& value,
                      const Theme& theme) {
    const qreal used = drawLabel(painter, row, qt(value), Theme::font(), theme.text, Qt::AlignRight | Qt::AlignVCenter);
    drawLabel(painter, row.adjusted(18, 0, -used - 8, 0), label, Theme::font(), theme.dimText);
}

QRectF swatchOfRow(const QRectF& row) {
    return {row.left(), row.center().y() - 5.5, 11, 11};
}

} // namespace

FootprintScene::FootprintScene(ModelReport report, const Cluster& cluster, int stage, qreal width)
    : m_report(std::move(report)), m_limit(cluster.device.memory), m_stage(stage), m_width(std::max<qreal>(width, 200)),
      m_layout(qt(describeLayout(m_report.job))), m_source(qt(predictionOf(cluster).summary())) {
    const std::vector<MemoryByKind>& stages = m_report.step.stages;
    if (stage < 0 || stage >= std::ssize(stages))
        m_stage = static_cast<int>(std::ranges::max_element(stages, {}, &MemoryByKind::total) - stages.begin());
    const Bytes peak = std::max<Bytes>(m_report.step.memory.total(), 1);
    m_scale = m_limit > 2 * peak ? peak : std::max(peak, m_limit);
    const qreal inner = m_width - 2 * kFootprintInset;
    m_chart = {kFootprintInset, 50 + paragraphHeight(m_layout, Theme::font(11), inner), inner, kFootprintChart};
    m_stepTop = m_chart.bottom() + 22 + 5 * kFootprintRow + 10;
}

QRectF FootprintScene::columnOf(int stage) const {
    const qreal width = m_chart.width() / m_report.job.layout.pp;
    return {m_chart.left() + stage * width, m_chart.top(), width, m_chart.height()};
}

qreal FootprintScene::heightOf(Bytes bytes) const {
    return m_chart.height() * static_cast<double>(bytes) / static_cast<double>(m_scale);
}

void FootprintScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    const QRectF line(m_chart.left(), 8, m_chart.width(), 20);
    drawLabel(painter, line, qt(describeModel(m_report.job.model, m_report.step.parameters)),
              Theme::font(13, QFont::DemiBold), theme.text);
    drawParagraph(painter, line.translated(0, 21).adjusted(0, 0, 0, 60), m_layout, Theme::font(11), theme.dimText);
    paintStages(painter, theme);
    paintKinds(painter, theme);
    paintStep(painter, theme);
}

void FootprintScene::paintStages(QPainter& painter, const Theme& theme) const {
    const int stages = m_report.job.layout.pp;
    const qreal width = columnOf(0).width();
    const int labelEvery = static_cast<int>(std::ceil(24 / width));
    for (int stage = 0; stage < stages; ++stage) {
        const qreal gap = width < 4 ? 0 : std::max(width * 0.12, (width - 72) / 2);
        QRectF bar = columnOf(stage).adjusted(gap, m_chart.height(), -gap, 0);
        for (std::size_t kind = 0; kind < memoryKinds().size(); ++kind) {
            const qreal height = heightOf(m_report.step.stages[stage].*memoryKinds()[kind].bytes);
            fillMemoryKind(painter, {bar.left(), bar.top() - height, bar.width(), height}, kind, theme);
            bar.setTop(bar.top() - height);
        }
        if (stage == m_stage && stages > 1)
            drawBox(painter, bar.adjusted(-1.5, -1.5, 1.5, 1.5), Qt::NoBrush, theme.text, 1, 1.5);
        if (stage % labelEvery == 0)
            drawLabel(painter, {bar.center().x() - 40, m_chart.bottom() + 2, 80, 16},
                      stages == 1  ? "each rank"
                      : width > 56 ? QString("stage %1").arg(stage)
                                   : QString::number(stage),
                      Theme::font(10), theme.dimText, Qt::AlignCenter);
    }
    if (m_limit <= 0)
        return;
    const bool over = m_report.step.memory.total() > m_limit;
    const qreal y = m_chart.bottom() - heightOf(m_limit);
    if (m_limit <= m_scale) {
        painter.setPen(QPen(over ? theme.failure : theme.dimText, 1, Qt::DashLine));
        painter.drawLine(QPointF(m_chart.left(), y), QPointF(m_chart.right(), y));
    }
    const Bytes spare = m_limit - m_report.step.memory.total();
    drawLabel(painter, {m_chart.left(), m_chart.top() - 18, m_chart.width(), 16},
              qt(fmt::format("{} {} of the device's {}", formatBytes(std::abs(spare)), over ? "in excess" : "to spare",
                             formatBytes(m_limit))),
              Theme::font(11, over ? QFont::DemiBold : QFont::Normal), over ? theme.failure : theme.dimText,
              Qt::AlignRight | Qt::AlignVCenter);
}

void FootprintScene::paintKinds(QPainter& painter, const Theme& theme) const {
    const MemoryByKind& memory = m_report.step.stages[m_stage];
    QRectF row(m_chart.left(), m_chart.bottom() + 22, m_chart.width(), kFootprintRow);
    const QFont heading = Theme::font(12, QFont::DemiBold);
    drawLabel(painter, row, m_report.job.layout.pp == 1 ? "Peak memory" : QString("Peak of stage %1").arg(m_stage),
              heading, theme.text);
    drawLabel(painter, row, qt(formatBytes(memory.total())), heading, theme.text, Qt::AlignRight | Qt::AlignVCenter);
    for (std::size_t kind = memoryKinds().size(); kind-- > 0;) {
        row.translate(0, kFootprintRow);
        fillMemoryKind(painter, swatchOfRow(row), kind, theme);
        drawFootprintRow(painter, row, qt(memoryKinds()[kind].name), formatBytes(memory.*memoryKinds()[kind].bytes),
                         theme);
    }
}

void FootprintScene::paintStep(QPainter& painter, const Theme& theme) const {
    const StepPrediction& step = m_report.step;
    QRectF row(m_chart.left(), m_stepTop, m_chart.width(), kFootprintRow);
    const QFont heading = Theme::font(12, QFont::DemiBold);
    drawLabel(painter, row, qt(fmt::format("Step, at {} of peak flops", formatPercent(step.utilization))), heading,
              theme.text);
    drawLabel(painter, row, qt(formatTime(step.stepTime)), heading, theme.text, Qt::AlignRight | Qt::AlignVCenter);
    const Nanos compute = std::min(step.compute, step.stepTime);
    const Nanos calls = std::min(step.communication, step.stepTime - compute);
    const std::tuple<QString, Nanos, QBrush> parts[] = {
        {"compute", compute, theme.compute},
        {"calls not hidden", calls, theme.communication},
        {"waiting for others", step.stepTime - compute - calls, theme.hatch(theme.waiting)}};
    QRectF bar(row.left(), row.bottom() + 4, 0, 12);
    row.translate(0, 20);
    for (const auto& [label, time, brush] : parts) {
        bar = {bar.right(), bar.top(), row.width() * static_cast<double>(time) / static_cast<double>(step.stepTime),
               bar.height()};
        painter.fillRect(bar, brush);
        row.translate(0, kFootprintRow);
        painter.fillRect(swatchOfRow(row), brush);
        drawFootprintRow(painter, row, label, formatTime(time), theme);
    }
}

std::optional<Hit> FootprintScene::hitAt(QPointF point) const {
    const ParallelLayout& layout = m_report.job.layout;
    if (point.y() >= m_stepTop)
        return Hit{{}, "The busiest stage's step, " + m_source, {0, m_stepTop, m_width, size().height() - m_stepTop}};
    for (int stage = 0; stage < layout.pp; ++stage) {
        if (!columnOf(stage).contains(point))
            continue;
        const MemoryByKind& memory = m_report.step.stages[stage];
        return Hit{{.process = stage * layout.dp * layout.mp},
                   qt(fmt::format("Stage {}: {}\n{}", stage, formatBytes(memory.total()), describeMemory(memory))),
                   columnOf(stage)};
    }
    return std::nullopt;
}

int selectedStage(const ViewState& state) {
    const auto& recording = state.workspace->recording;
    return recording && state.selection.process ? recording->processes[*state.selection.process].stage : -1;
}

Result<std::unique_ptr<Scene>> makeFootprintScene(const ViewState& state, const SceneOptions& options, Progress&) {
    std::optional<ModelReport> report = reportOfModel(*state.workspace);
    if (!report)
        return fail("memory is told by kind for a built-in model, and this input has no 'model'");
    return std::make_unique<FootprintScene>(std::move(*report), state.workspace->job->cluster, selectedStage(state),
                                            options.width > 0 ? options.width : 520);
}

} // namespace shardscope
