#include "ui/scene/fork_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "workspace/forks.h"

#include <QPainter>

#include <algorithm>

namespace shardscope {
namespace {

constexpr int kForkMargin = 12;
constexpr int kForkGap = 6;
constexpr int kForkTileHeight = 60;
constexpr int kForkCaptionHeight = 26;

QFont forkValueFont() {
    return Theme::font(12, QFont::DemiBold);
}

QString bothSides(const ComparedFigure& figure) {
    return qt(figure.sides[0] == figure.sides[1] ? figure.sides[1] : figure.sides[0] + " → " + figure.sides[1]);
}

} // namespace

Moment ComparedRuns::end() const {
    return std::max({summaries[0] ? summaries[0]->recording().end : 0, summaries[1]->recording().end, Moment{1}});
}

Result<std::shared_ptr<const ComparedRuns>> prepareComparison(const WorkspacePtr& open, const WorkspacePtr& other,
                                                              Progress& progress) {
    if (!open || !open->recording || open->recording->processes.empty())
        return fail("nothing ran, so there is nothing to compare");
    const WorkspacePtr first = other ? other : SS_TRY(baselineOf(open, progress));
    ComparedRuns runs{.captions = {QString(), qt(open->title)}};
    if (first) {
        runs.comparison = SS_TRY(compareRuns(first, open, progress));
        if (first->recording->processes.empty())
            return fail("nothing ran in '{}', so there is nothing to compare", first->title);
        runs.summaries[0] = RecordingSummary::build(first->recording, progress.stopToken());
        runs.captions[0] = other ? qt(other->title) : open->parent ? "The parent" : "Without faults";
        if (!other)
            runs.captions[1] = qt(asSentence(describeFork(*first, *open))).chopped(1);
    }
    runs.summaries[1] = RecordingSummary::build(open->recording, progress.stopToken());
    if (progress.stopRequested())
        return cancelled();
    return std::make_shared<const ComparedRuns>(std::move(runs));
}

ForkScene::ForkScene(ViewState state, std::shared_ptr<const ComparedRuns> runs, QSize size,
                     std::optional<TimeWindow> window)
    : m_runs(std::move(runs)), m_size(size.expandedTo({360, 360})) {
    const int width = m_size.width() - 2 * kForkMargin;
    int top = kForkMargin;
    if (m_runs->comparison) {
        m_figures = headlinesOf(*m_runs->comparison);
        // Each tile is as wide as its text, and they share what is left over or lacking.
        std::vector<qreal> wanted;
        qreal sum = 0;
        for (const ComparedFigure& figure : m_figures)
            sum += wanted.emplace_back(18 + std::max({textWidth(bothSides(figure), forkValueFont()),
                                                      textWidth(qt(figure.change), Theme::font(11)),
                                                      textWidth(qt(figure.name), Theme::font(11))}));
        const qreal room = width - kForkGap * (static_cast<qreal>(wanted.size()) - 1);
        qreal left = kForkMargin;
        for (const qreal own : wanted) {
            const qreal given = sum < room ? own + (room - sum) / static_cast<qreal>(wanted.size()) : own * room / sum;
            left += m_tiles.emplace_back(left, top, given, kForkTileHeight).width() + kForkGap;
        }
        top += kForkTileHeight + 8;
    }
    m_sentence = QRectF(kForkMargin, top, width, paragraphHeight(sentence(), Theme::font(12), width));
    top = static_cast<int>(m_sentence.bottom()) + 4;

    const int sides = m_runs->comparison ? 2 : 1;
    const int height = (m_size.height() - top) / sides - kForkCaptionHeight;
    std::array<TimelineLayout, 2> layouts;
    for (int side = 1; side >= 2 - sides; --side) {
        const RecordingSummary& summary = *m_runs->summaries[side];
        const int room = height - TimelineFrame::chromeHeight(summary, height);
        // Nothing scrolls here, so rows that do not fit give way to thinner ones.
        for (const TimelineDetail detail : {side == 1 ? TimelineDetail::Automatic : layouts[1].detail,
                                            TimelineDetail::Strips, TimelineDetail::HeatMap})
            if (layouts[side] = layOutTimeline(summary, {.detail = detail}, room, std::nullopt);
                layouts[side].height <= room)
                break;
    }
    const std::size_t names = std::max(layouts[0].longestRowName, layouts[1].longestRowName);
    for (int side = 2 - sides; side < 2; ++side) {
        layouts[side].longestRowName = names;
        TimelineFrame frame{
            .state = side == 1 ? state : ViewState{m_runs->comparison->sides[0], state.cursor, state.previousCursor},
            .summary = m_runs->summaries[side],
            .layout = std::make_shared<const TimelineLayout>(std::move(layouts[side])),
            .window = window.value_or(TimeWindow{0, static_cast<double>(m_runs->end())})};
        // Both show the memory of the selected process, where both have it.
        const auto& own = frame.recording().processes;
        if (const auto picked = state.selection.process;
            picked && *picked < std::ssize(own) &&
            own[*picked].name == state.workspace->recording->processes[*picked].name)
            frame.state.selection.process = picked;
        frame.place({0, top + kForkCaptionHeight, m_size.width(), height});
        m_timelines.emplace_back(std::move(frame));
        top += kForkCaptionHeight + height;
    }
}

QString ForkScene::sentence() const {
    const auto& comparison = m_runs->comparison;
    if (!comparison)
        return "There is no fork yet. Click a moment below, choose a fault, and press Fork: the new run appears "
               "beneath "
               "this one.";
    if (comparison->identical())
        return comparison->sameValues ? "The two are identical." : "The two are identical in time, bytes and memory.";
    std::string text =
        comparison->partsAt == kNever ? "The timelines are the same. "
        : comparison->partsAt == 0
            ? "The timelines differ from the start. "
            : fmt::format("The timelines are the same until {}, at the dashed line. ", formatTime(comparison->partsAt));
    return qt(text + describeFirstDifference(*comparison));
}

QRectF ForkScene::differenceBounds() const {
    return m_runs->comparison && m_runs->comparison->firstDifference ? m_sentence : QRectF();
}

void ForkScene::paintFigures(QPainter& painter, const Theme& theme) const {
    for (std::size_t i = 0; i < m_figures.size(); ++i) {
        const ComparedFigure& figure = m_figures[i];
        const QColor& tone = figure.verdict > 0 ? theme.failure : theme.memory;
        drawBox(painter, m_tiles[i], figure.verdict == 0 ? theme.surface : theme.tint(tone, 0.12),
                figure.verdict == 0 ? theme.grid : tone, 6);
        const QRectF line(m_tiles[i].left() + 8, m_tiles[i].top() + 5, m_tiles[i].width() - 15, 17);
        drawLabel(painter, line, qt(figure.name), Theme::font(11), theme.dimText);
        drawLabel(painter, line.translated(0, 16), bothSides(figure), forkValueFont(), theme.text);
        drawLabel(painter, line.translated(0, 33), qt(figure.change), Theme::font(11),
                  figure.verdict == 0 ? theme.dimText : theme.text);
    }
}

void ForkScene::paintParting(QPainter& painter, const Theme& theme) const {
    const Moment parting = m_runs->comparison ? m_runs->comparison->partsAt : kNever;
    if (parting == kNever || parting == 0 || !frame().window.contains(parting))
        return;
    const double x = frame().xOf(parting);
    for (const TimelineScene& timeline : m_timelines) {
        const QLineF line(x, timeline.frame().body.top(), x, timeline.frame().memory.bottom());
        painter.setPen(QPen(theme.canvas, 3.5));
        painter.drawLine(line);
        painter.setPen(QPen(theme.text, 1.5, Qt::DashLine));
        painter.drawLine(line);
    }
}

void ForkScene::paint(QPainter& painter, const QRectF& /*visible*/, const Theme& theme) const {
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    // From the top down, since a timeline that is too tall covers all that lies beneath it.
    for (const TimelineScene& timeline : m_timelines)
        timeline.paintBase(painter, theme);
    paintParting(painter, theme);
    for (std::size_t i = 0; i < m_timelines.size(); ++i) {
        const std::size_t side = i + 2 - m_timelines.size();
        m_timelines[i].paintOverlay(painter, theme);
        QRectF line(kForkMargin, m_timelines[i].frame().bounds.top() - kForkCaptionHeight + 4,
                    m_size.width() - 2 * kForkMargin, kChipHeight);
        if (m_runs->comparison)
            line.setLeft(drawChip(painter, line.topLeft(), side == 0 ? "A" : "B", theme.accent, theme).right() + 8);
        drawLabel(painter, line, m_runs->captions[side], forkValueFont(), theme.text);
    }
    paintFigures(painter, theme);
    drawParagraph(painter, m_sentence, sentence(), Theme::font(12), theme.text);
    painter.restore();
}

std::optional<Hit> ForkScene::hitAt(QPointF point) const {
    const Selection& kept = frame().state.selection;
    for (std::size_t i = 0; i < m_tiles.size(); ++i)
        if (const ComparedFigure& figure = m_figures[i]; m_tiles[i].contains(point))
            return Hit{kept,
                       qt(fmt::format("{}: {} in A and {} in B; {}", figure.name, figure.sides[0], figure.sides[1],
                                      figure.change)),
                       m_tiles[i]};
    if (differenceBounds().contains(point))
        return Hit{kept, "Click to go to the first value that differs.", m_sentence};
    for (const TimelineScene& timeline : m_timelines) {
        std::optional<Hit> hit =
            timeline.frame().bounds.contains(point.toPoint()) ? timeline.hitAt(point) : std::nullopt;
        if (hit && &timeline != &m_timelines.back())
            hit->selection = kept;
        if (hit)
            return hit;
    }
    return std::nullopt;
}

Result<std::unique_ptr<Scene>> makeForkScene(const ViewState& state, const SceneOptions& options, Progress& progress) {
    auto runs = SS_TRY(prepareComparison(state.workspace, nullptr, progress));
    if (!runs->comparison)
        return fail("the scenario has no 'faults' and no 'ordering', so there is no fork to draw");
    const auto rows = static_cast<int>(std::min<std::size_t>(state.workspace->recording->lanes.size(), 16));
    return std::make_unique<ForkScene>(state, std::move(runs),
                                       QSize(options.width > 0 ? options.width : 1100, 420 + 40 * rows));
}

} // namespace shardscope
