#include "ui/scene/mesh_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/mesh_grids.h"
#include "ui/scene/timeline_scene.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kMargin = 10;
constexpr int kPictureMargin = 16;
constexpr int kPictureWidth = 960;
/// Below this, a cell is a plain dot of colour.
constexpr int kLowestShapedCell = 10;

/// In a low picture, a few ranks keep the room to name their own states. Many have only the legend to do so.
int legendRows(QSize size, std::size_t processes) {
    const int lowestForTwo = processes > 8 ? 150 : 200;
    return size.height() < 130 ? 0 : size.width() >= 520 || size.height() < lowestForTwo ? 1 : 2;
}

int captionHeight(QSize size) {
    return size.height() < 170 ? 0 : size.width() >= 520 || size.height() < 230 ? 18 : 30;
}

int footerHeight(QSize size, std::size_t processes) {
    return legendRows(size, processes) * static_cast<int>(kLegendRowHeight) + captionHeight(size) + 4;
}

class CellPainter {
public:
    CellPainter(QPainter& painter, const RecordingSummary& summary, const MeshLayout& layout, const MeshLooks& looks,
                const Theme& theme)
        : m_painter(painter), m_summary(summary), m_layout(layout), m_looks(looks), m_theme(theme) {}

    void paint(const MeshCell& cell) {
        const std::span<const ProcessId> members = m_layout.membersOf(cell);
        if (cell.rect.height() < kLowestShapedCell) {
            const CellLook look = m_looks.lookOf(m_looks.highestOf(members).value_or(members.front()));
            const bool patterned =
                look.pattern == CellLook::Pattern::Hatched || look.pattern == CellLook::Pattern::Stuck;
            m_painter.fillRect(cell.rect, patterned ? m_theme.tint(lineOf(look), 0.3) : QColor(look.fill));
            return;
        }
        std::map<CellLook, int> shares;
        if (const std::optional<ProcessId> highest = m_looks.highestOf(members))
            shares[m_looks.lookOf(*highest)] = 1;
        else
            for (const ProcessId member : members)
                ++shares[m_looks.lookOf(member)];
        const CellLook look = std::ranges::max_element(shares, {}, &std::pair<const CellLook, int>::second)->first;
        QRectF rect = cell.rect;
        const qreal radius = std::min(rect.height() / 6, 5.0);
        if (members.size() > 1) { // a pile of cards
            drawBox(m_painter, rect.adjusted(2, 2, 0, 0), m_theme.surface, m_theme.waiting, radius);
            rect.adjust(0, 0, -2.5, -2.5);
        }
        paintFace(rect, look, radius);
        if (shares.size() > 1) {
            const qreal bar = std::min(rect.height() / 4, 6.0);
            paintShares({rect.left() + 3, rect.bottom() - bar - 2, rect.width() - 6, bar}, shares, members.size());
            rect.setBottom(rect.bottom() - bar - 1);
        }
        paintText(rect, members, look);
    }

    /// A culprit has its own fill, so it needs a ring only where it is too small for a badge.
    void paintOddness(const MeshCell& cell) {
        const bool culprit = oddnessOf(cell) == Oddness::Kind::Culprit;
        if (!culprit || !holdsBadge(cell))
            ring(cell, culprit ? m_theme.failure : m_theme.warning);
        paintBadge(cell);
    }

    void paintBadge(const MeshCell& cell) {
        const Oddness::Kind kind = oddnessOf(cell);
        if (kind == Oddness::Kind::None || !holdsBadge(cell))
            return;
        const bool culprit = kind == Oddness::Kind::Culprit;
        const QColor hue = culprit ? m_theme.failure : m_theme.warning;
        const QRectF badge(cell.rect.right() - 10, cell.rect.top() - 4, 15, 15);
        drawBox(m_painter, badge, hue, m_theme.canvas, culprit ? 7.5 : 3, 1.5);
        drawLabel(m_painter, badge,
                  kind == Oddness::Kind::NoData ? "?"
                  : culprit                     ? "!"
                                                : "≠",
                  Theme::font(10, QFont::Bold), Theme::textOn(hue), Qt::AlignCenter);
    }

    void ring(const MeshCell& cell, const QColor& color) {
        const bool dot = cell.rect.height() < kLowestShapedCell;
        const qreal out = dot ? 5 : 2;
        const QRectF rect = QRectF(cell.rect).adjusted(-out, -out, out, out);
        const qreal radius = dot ? rect.height() / 2 : std::min(rect.height() / 6, 5.0) + 1;
        drawBox(m_painter, rect.adjusted(dot ? -1 : 1, dot ? -1 : 1, dot ? 1 : -1, dot ? 1 : -1), Qt::NoBrush,
                m_theme.canvas, radius, dot ? 4 : 2);
        drawBox(m_painter, rect, Qt::NoBrush, color, radius, 2);
    }

private:
    static bool holdsBadge(const MeshCell& cell) { return cell.rect.height() >= 26 && cell.rect.width() >= 44; }

    Oddness::Kind oddnessOf(const MeshCell& cell) const {
        return m_summary.oddness()[m_layout.members[cell.members.start]].kind;
    }

    QColor lineOf(const CellLook& look) const {
        return look.pattern == CellLook::Pattern::Stuck ? m_theme.failure : m_theme.waiting;
    }

    void paintFace(const QRectF& rect, const CellLook& look, qreal radius) {
        drawBox(m_painter, rect, QColor(look.fill), {}, radius);
        if (look.pattern == CellLook::Pattern::Dashed) {
            m_painter.setPen(QPen(m_theme.waiting, 1, Qt::DashLine));
            m_painter.drawRoundedRect(rect.adjusted(0.5, 0.5, -0.5, -0.5), radius, radius);
        } else if (look.pattern != CellLook::Pattern::Plain) {
            drawBox(m_painter, rect, m_theme.hatch(m_theme.tint(lineOf(look), 0.34)), m_theme.tint(lineOf(look), 0.6),
                    radius);
        }
    }

    /// Even one rank in a thousand gets a visible share.
    void paintShares(const QRectF& bar, const std::map<CellLook, int>& shares, std::size_t members) {
        const qreal least = std::min(3.0, bar.width() / static_cast<qreal>(shares.size()));
        const qreal spare = bar.width() - least * static_cast<qreal>(shares.size());
        drawBox(m_painter, bar.adjusted(-1, -1, 1, 1), m_theme.canvas, {}, 2);
        qreal left = bar.left();
        for (const auto& [look, count] : shares) {
            const qreal width = least + spare * count / static_cast<qreal>(members);
            m_painter.fillRect(QRectF(left, bar.top(), width, bar.height()), look.pattern == CellLook::Pattern::Plain
                                                                                 ? QColor(look.fill)
                                                                                 : m_theme.tint(lineOf(look), 0.5));
            left += width;
        }
    }

    void paintText(const QRectF& rect, std::span<const ProcessId> members, const CellLook& look) {
        const Process& process = m_summary.recording().processes[members.front()];
        // Beside servers, "trainer 0" says more than a bare rank does.
        const bool named = process.rank < 0 || (mesh_grids::hasServers(m_summary.recording()) && rect.width() >= 44);
        const QString number = members.size() > 1 ? "×" + qt(formatCount(std::ssize(members)))
                               : named            ? qt(process.name)
                                                  : QString::number(process.rank);
        QColor color = Theme::textOn(QColor(look.fill));
        const int lines = rect.width() < 40 ? 1 : std::min(static_cast<int>(rect.height() - 1) / 13, 3);
        if (lines < 2 && rect.width() >= (named ? 110 : 60) && rect.height() >= 13) {
            const QRectF line = rect.adjusted(5, 0, -3, 0);
            const qreal used = drawLabel(m_painter, line, number, Theme::font(10, QFont::DemiBold), color);
            drawLabel(m_painter, line.adjusted(used + 5, 0, 0, 0), m_looks.linesOf(members).front(), Theme::font(10),
                      color);
            return;
        }
        if (lines < 2) {
            if (rect.height() >= 11)
                drawLabel(m_painter, rect, number,
                          Theme::font(rect.height() >= 20 && rect.width() >= 30 ? 11 : 9, QFont::Medium), color,
                          Qt::AlignCenter, named ? Qt::ElideMiddle : Qt::ElideNone);
            return;
        }
        const bool large = rect.height() >= 62 && rect.width() >= 110;
        const QStringList texts = m_looks.linesOf(members).mid(0, lines - 1);
        const qreal pitch = large ? 18 : rect.height() >= 13 * lines + 10 ? 14 : 13;
        QRectF line(rect.left() + 3, std::round(rect.center().y() - pitch * static_cast<qreal>(texts.size() + 1) / 2),
                    rect.width() - 6, pitch);
        const QString name = members.size() > 1 ? qt(formatCount(std::ssize(members), "rank")) : qt(process.name);
        const QFont nameFont = Theme::font(large ? 13 : 11, QFont::DemiBold);
        drawLabel(m_painter, line,
                  textWidth(members.size() > 1 ? name : m_longestName, nameFont) + 4 <= line.width() ? name : number,
                  nameFont, color, Qt::AlignCenter);
        for (const QString& text : texts) {
            line.translate(0, pitch);
            const int size = large ? 12 : textWidth(text, Theme::font(10)) <= line.width() ? 10 : 9;
            drawLabel(m_painter, line, text, Theme::font(size), color, Qt::AlignCenter);
            color.setAlpha(195);
        }
    }

    QPainter& m_painter;
    const RecordingSummary& m_summary;
    const MeshLayout& m_layout;
    const MeshLooks& m_looks;
    const Theme& m_theme;
    /// All cells give their ranks' names, or all only the numbers.
    QString m_longestName = qt(m_summary.recording().processes.back().name);
};

std::string placeOnMeshes(const Workspace& workspace, Rank rank) {
    std::string text;
    for (const NamedMesh& named : workspace.meshes) {
        if (!named.mesh.contains(rank))
            continue;
        const Shape coordinates = named.mesh.coordinatesOf(rank);
        std::vector<std::string> parts;
        for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
            parts.push_back(fmt::format("{} {}", named.mesh.axisNames()[axis], coordinates[axis]));
        text += fmt::format("\nOn {}: {}", named.name, join(parts, ", "));
    }
    return text;
}

} // namespace

QSize MeshScene::roomIn(QSize size, std::size_t processes) {
    return (size - QSize(2 * kMargin, kMargin + footerHeight(size, processes) + 4)).expandedTo({16, 16});
}

MeshScene::MeshScene(ViewState state, SummaryPtr summary, std::shared_ptr<const MeshLayout> layout, MeshMode mode,
                     QSize size, std::shared_ptr<StateCache> states)
    : m_state(std::move(state)), m_summary(std::move(summary)), m_layout(std::move(layout)),
      m_states(states ? std::move(states) : std::make_shared<StateCache>(m_summary)), m_mode(mode), m_bounds({}, size) {
}

std::unique_ptr<MeshScene> MeshScene::whole(ViewState state, SummaryPtr summary, MeshMode mode, bool fold, int width) {
    constexpr int kNarrowest = 560;
    const int widest = std::max(width > 0 ? width : kPictureWidth, 240) - 2 * (kPictureMargin - kMargin);
    const QSize largest(widest, widest * 3 / 4);
    const std::size_t processes = summary->recording().processes.size();
    auto layout = std::make_shared<const MeshLayout>(
        layOutMesh(*summary, state.workspace->meshes, roomIn(largest, processes), fold));
    QSize size(width > 0 ? widest : std::max(layout->size.width() + 2 * kMargin, kNarrowest), largest.height());
    size.setHeight(std::max(layout->size.height() + 2 * kMargin + footerHeight(size, processes) + 4, 170));
    return MeshScene(std::move(state), std::move(summary), std::move(layout), mode, size).titled();
}

std::unique_ptr<MeshScene> MeshScene::titled() const {
    auto scene = std::make_unique<MeshScene>(m_state, m_summary, m_layout, m_mode, m_bounds.size());
    scene->m_bounds.moveTopLeft({kPictureMargin - kMargin, kPictureMargin + static_cast<int>(kTitleHeight)});
    return scene;
}

QSizeF MeshScene::size() const {
    return QSize(m_bounds.right() + 1 + m_bounds.left(), m_bounds.bottom() + 1 + m_bounds.left());
}

QPoint MeshScene::layoutOrigin() const {
    const QSize spare = (roomIn(m_bounds.size(), m_layout->cellOf.size()) - m_layout->size).expandedTo({0, 0});
    return m_bounds.topLeft() + QPoint(kMargin + spare.width() / 2, kMargin + spare.height() / 2);
}

QRect MeshScene::rectOf(ProcessId process) const {
    return m_layout->cells[m_layout->cellOf[process]].rect.translated(layoutOrigin());
}

void MeshScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    const Recording& recording = m_summary->recording();
    const MeshLooks looks(m_state, *m_summary, *m_states, m_mode, theme);
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    if (m_bounds.top() > 0) {
        const Phase* step = phaseAt(m_summary->steps(), m_state.cursor);
        const std::string& title = m_state.workspace->title;
        drawTitle(painter, QRectF(kPictureMargin, kPictureMargin, m_bounds.width() - 2 * kMargin, kTitleHeight),
                  title.empty() ? "Mesh" : "Mesh: " + qt(title),
                  qt(fmt::format("At {} of {}{}, {}", formatTime(m_state.cursor), formatTime(recording.end),
                                 step != nullptr ? ", in " + nameOf(*step).toStdString() : "",
                                 recording.measured ? "as measured" : "as predicted by simulation")),
                  theme);
    }
    paintFooter(painter, looks, theme);
    painter.translate(layoutOrigin());
    const QFont heading = Theme::font(11, QFont::DemiBold);
    const QFont plain = Theme::font(10);
    for (const MeshLabel& label : m_layout->labels)
        drawLabel(painter, label.rect, label.text, label.heading ? heading : plain,
                  label.heading ? theme.text : theme.dimText, label.alignment);
    CellPainter cells(painter, *m_summary, *m_layout, looks, theme);
    for (const MeshCell& cell : m_layout->cells)
        cells.paint(cell);
    painter.setPen(QPen(theme.dimText, 1, Qt::SolidLine, Qt::FlatCap));
    for (const QLineF& line : m_layout->hostBoundaries)
        painter.drawLine(line.translated(-0.5, -0.5));
    paintMeshLinks(painter, m_state, *m_summary, *m_layout, looks, theme);
    constexpr int kMostMarks = 256;
    int marks = 0;
    for (const MeshCell& cell : m_layout->cells)
        if (m_summary->oddness()[m_layout->members[cell.members.start]].odd() && ++marks <= kMostMarks)
            cells.paintOddness(cell);
    if (const std::optional<ProcessId> selected = m_state.selection.process) {
        for (const MeshCell& cell : m_layout->cells) {
            if (const auto members = m_layout->membersOf(cell);
                std::ranges::find(members, *selected) != members.end()) {
                cells.ring(cell, theme.text);
                cells.paintBadge(cell);
            }
        }
    }
    painter.restore();
}

void MeshScene::paintFooter(QPainter& painter, const MeshLooks& looks, const Theme& theme) const {
    const QSize size = m_bounds.size();
    QRectF box(m_bounds.left() + kMargin, m_bounds.bottom() + 1 - footerHeight(size, m_layout->cellOf.size()),
               size.width() - 2 * kMargin, captionHeight(size));
    const QFont font = Theme::font(11);
    QString caption = looks.caption();
    if (m_layout->folded && !caption.endsWith('.'))
        caption += ", folded";
    const bool tooLong = textWidth(caption, font) > box.width();
    const bool wraps = tooLong && box.height() > 20 && paragraphHeight(caption, font, box.width()) <= box.height();
    // A sentence reads better without its last clause than cut in a word.
    if (const qsizetype clause = caption.lastIndexOf(", by "); tooLong && !wraps && clause > 0)
        caption = caption.left(clause) + '.';
    if (wraps)
        drawParagraph(painter, box, caption, font, theme.text);
    else if (!box.isEmpty())
        drawLabel(painter, box.adjusted(0, box.height() - 18, 0, 0), caption, font, theme.text);

    box = {box.left(), box.bottom(), box.width(), legendRows(size, m_layout->cellOf.size()) * kLegendRowHeight};
    if (const auto scale = looks.scale(); scale && !box.isEmpty())
        return drawColorScale(painter, {box.topLeft(), QSizeF(std::min(box.width(), 320.0), kLegendRowHeight)},
                              scale->first, scale->second, theme);
    std::vector<LegendItem> items = looks.legend();
    const std::size_t all = items.size();
    const auto fits = [&] { return legendHeight(items, box.width()) <= box.height(); };
    if (!m_layout->hostBoundaries.empty()) {
        items.push_back({"host boundary", QBrush(theme.dimText, Qt::HorPattern)});
        if (!fits())
            items.pop_back();
    }
    // What has no room is counted, and named by the footer's tooltip.
    for (std::size_t kept = all; kept > 0 && !fits(); --kept) {
        items.resize(kept - 1);
        items.push_back({QString("%1 more…").arg(all - items.size()), Qt::NoBrush});
    }
    if (fits())
        drawLegend(painter, box, items, theme);
}

std::optional<Hit> MeshScene::footerAt(QPointF point) const {
    const QRectF footer =
        m_bounds.adjusted(0, m_bounds.height() - footerHeight(m_bounds.size(), m_layout->cellOf.size()), 0, 0);
    if (!footer.contains(point))
        return std::nullopt;
    const MeshLooks looks(m_state, *m_summary, *m_states, m_mode, Theme::light());
    QStringList lines{looks.caption()};
    for (const LegendItem& item : looks.legend())
        lines << item.label;
    return Hit{{}, lines.join('\n'), footer};
}

std::optional<Hit> MeshScene::hitAt(QPointF point) const {
    const MeshCell* cell = m_layout->cellAt(point - layoutOrigin());
    if (cell == nullptr)
        return footerAt(point);
    const Recording& recording = m_summary->recording();
    const std::span<const ProcessId> members = m_layout->membersOf(*cell);
    const ProcessId process = members.front();
    QString text;
    if (members.size() > 1) {
        std::vector<Rank> ranks;
        for (const ProcessId member : members)
            ranks.push_back(recording.processes[member].rank);
        text =
            qt(fmt::format("{} alike ranks: {}\nThe first is ", formatCount(std::ssize(members)), formatRanks(ranks)));
    }
    text += describeProcess(*m_summary, process) +
            qt(placeOnMeshes(*m_state.workspace, recording.processes[process].rank)) + "\n" +
            qt(describeActivity(recording, process, m_state.cursor));
    if (m_mode == MeshMode::Memory || !m_state.selection.variable.empty())
        text += "\n" +
                MeshLooks(m_state, *m_summary, *m_states, m_mode, Theme::light()).linesOf(members.first(1)).join(", ");
    return Hit{
        {.process = process, .variable = m_state.selection.variable}, text, cell->rect.translated(layoutOrigin())};
}

Result<std::unique_ptr<Scene>> makeMeshScene(const ViewState& state, const SceneOptions& options, Progress&) {
    if (!state.workspace || !state.workspace->recording || state.workspace->recording->processes.empty())
        return fail("nothing ran, so there are no ranks to draw");
    const std::vector<std::string> modes = {"state", "wait", "bytes", "memory"};
    const auto named = std::ranges::find(modes, options.mode.empty() ? modes[0] : options.mode);
    if (named == modes.end())
        return fail("the mesh cannot be coloured by '{}'; use state, wait, bytes or memory", options.mode);
    const auto mode = static_cast<MeshMode>(named - modes.begin());
    return MeshScene::whole(state, RecordingSummary::build(state.workspace->recording), mode,
                            !options.unfolded && mode == MeshMode::State, options.width);
}

} // namespace shardscope
