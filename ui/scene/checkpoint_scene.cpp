#include "ui/scene/checkpoint_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "sharding/mesh_algebra.h"
#include "ui/scene/checkpoint_ranks.h"

#include <QPainter>

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

constexpr qreal kCheckpointMargin = 18;
constexpr qreal kCheckpointLine = 24;

/// Whether only its rows are ever split.
bool movesRowsOnly(const CheckpointSubject& subject) {
    const auto cuts = [&](int axis) {
        const auto isCut = [&](const HeldBox& one) { return one.region[axis].length() < subject.tensor->shape[axis]; };
        return axis >= 0 && (std::ranges::any_of(subject.before, isCut) || std::ranges::any_of(subject.after, isCut));
    };
    return subject.fused == nullptr && cuts(subject.plane.rowAxis) && !cuts(subject.plane.columnAxis);
}

std::string layoutCaption(const Layout& layout) {
    return fmt::format("{} on {}", layout.placementsText(), compactText(layout.mesh));
}

/// One picture above another.
class StackedScenes : public Scene {
public:
    StackedScenes(std::unique_ptr<Scene> upper, std::unique_ptr<Scene> lower)
        : m_upper(std::move(upper)), m_lower(std::move(lower)) {}

    QSizeF size() const override { return m_upper->size() + QSizeF(0, m_lower->size().height()); }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override {
        const qreal top = m_upper->size().height();
        m_upper->paint(painter, visible, theme);
        painter.setPen(theme.border);
        painter.drawLine(QPointF(kCheckpointMargin, top), QPointF(size().width() - kCheckpointMargin, top));
        painter.translate(0, top);
        m_lower->paint(painter, visible.translated(0, -top), theme);
        painter.translate(0, -top);
    }

private:
    std::unique_ptr<Scene> m_upper, m_lower;
};

} // namespace

CheckpointScene::CheckpointScene(std::shared_ptr<const CheckpointSubject> subject, CheckpointColors colors,
                                 std::optional<std::size_t> move, QSizeF room)
    : m_subject(std::move(subject)), m_move(move) {
    constexpr qreal kGap = 64, kSideGap = 120, kLeast = 56;
    if (colors == CheckpointColors::Heads && m_subject->fused == nullptr)
        colors = CheckpointColors::Ranks;
    const bool sideways = movesRowsOnly(*m_subject), paired = m_subject->target != nullptr;
    m_source = {m_subject.get(), false, colors, sideways};
    m_target = {m_subject.get(), true, colors, sideways};
    const qreal width = std::max<qreal>(room.width(), 560), inner = width - 2 * kCheckpointMargin;
    const qreal top = kCheckpointMargin + kTitleHeight + 2 * kCheckpointLine + m_source.labelsHeight();
    const qreal footer =
        legendHeight(legend(Theme::light()), inner) + (colors == CheckpointColors::Values ? kCheckpointLine : 0);
    const qreal below = paired && !sideways ? m_target.labelsHeight() + kCheckpointLine : 0;
    const qreal free = room.height() - top - below - 12 - footer - kCheckpointMargin;
    const qreal tallest = m_subject->plane.rowAxis < 0 ? kLeast : 440;
    if (sideways) {
        const qreal boxes = inner - TensorFigure::kSideStrip * (paired ? 2 : 1);
        const QSizeF size(paired ? (boxes - kSideGap) / 2 : boxes, std::clamp<qreal>(free, 140, tallest));
        m_source.box = {{kCheckpointMargin + TensorFigure::kSideStrip, top}, size};
        m_target.box = m_source.box.translated(size.width() + kSideGap, 0);
    } else {
        m_source.box = {kCheckpointMargin, top, inner, std::clamp(paired ? (free - kGap) / 2 : free, kLeast, tallest)};
        m_target.box = m_source.box.translated(0, m_source.box.height() + kGap);
    }
    m_footer = {kCheckpointMargin, (paired ? m_target : m_source).box.bottom() + below + 12, inner, footer};
    m_size = {width, m_footer.bottom() + kCheckpointMargin};
}

QString CheckpointScene::subtitle() const {
    const checkpoint::SavedTensor& tensor = *m_subject->tensor;
    std::string text =
        fmt::format("{} {} · {}", nameOf(tensor.dtype), formatShape(tensor.shape), formatBytes(tensor.bytes()));
    if (const checkpoint::FusedColumns* fused = m_subject->fused; fused != nullptr && fused->weight.heads)
        text += fmt::format(" · {} and {}", formatCount(*fused->weight.heads, "query head"),
                            formatCount(fused->weight.kvHeads.value_or(*fused->weight.heads), "key/value head"));
    else if (fused != nullptr)
        text += fmt::format(" · {} fused on {}", formatCount(fused->weight.parts, "part"),
                            formatCount(fused->before.back().group + 1, "rank"));
    if (tensor.shape.size() > 2)
        text += fmt::format(" · axes {} and {}, at index 0 of the others", m_subject->plane.rowAxis,
                            m_subject->plane.columnAxis);
    return qt(text);
}

std::vector<LegendItem> CheckpointScene::legend(const Theme& theme) const {
    constexpr std::size_t kMostRanks = 8;
    std::vector<LegendItem> items;
    if (m_source.colors == CheckpointColors::Ranks) {
        std::set<Rank> ranks;
        for (const HeldBox& one : m_subject->before)
            ranks.insert(one.ranks.front());
        for (const Rank rank : ranks)
            if (ranks.size() <= kMostRanks)
                items.push_back({QString("saved by rank %1").arg(rank), theme.tint(Theme::shardColor(rank), 0.42)});
    }
    if (const checkpoint::FusedColumns* fused = m_subject->fused; fused != nullptr && fused->weight.heads) {
        constexpr std::array kParts{"query head", "key head", "value head; a hue for each group"};
        for (int part = 0; part < 3; ++part)
            items.push_back({kParts[part], m_source.colorOfRun({.part = part}, theme)});
    }
    items.push_back({"a rank's boundary", Qt::NoBrush, theme.text});
    if (!m_source.badCuts().empty() || !m_target.badCuts().empty())
        items.push_back({"a cut through columns that belong together", Qt::NoBrush, theme.failure});
    if (std::ranges::any_of(m_subject->valuesBefore.values,
                            [](const auto& value) { return value && !std::isfinite(*value); }))
        items.push_back({"NaN or infinite", theme.failure});
    if (firstGap(*m_subject->tensor))
        items.push_back({"in no file", theme.hatch(theme.failure), theme.failure});
    return items;
}

void CheckpointScene::paintCaptions(QPainter& painter, const Theme& theme) const {
    const checkpoint::SavedTensor& tensor = *m_subject->tensor;
    const auto caption = [&](QPointF corner, qreal width, const QString& name, const std::string& text) {
        QRectF line(corner, QSizeF(width, kCheckpointLine));
        line.setLeft(line.left() + 8 + drawLabel(painter, line, name, Theme::font(12, QFont::DemiBold), theme.text));
        drawLabel(painter, line, qt(text), Theme::font(12), theme.dimText);
    };
    const qreal top = m_source.box.top() - m_source.labelsHeight() - kCheckpointLine;
    caption({m_source.box.left(), top}, m_source.box.width(), "As saved",
            tensor.layout                                  ? layoutCaption(*tensor.layout)
            : isSharded(m_subject->report->saved().format) ? formatCount(std::ssize(tensor.pieces), "stored piece")
                                                           : "in one file");
    const QRectF sentence(kCheckpointMargin, top - kCheckpointLine, m_footer.width(), kCheckpointLine - 4);
    if (m_subject->target == nullptr) {
        drawLabel(painter, sentence, "Give a target layout to see which piece would go where.", Theme::font(12),
                  theme.dimText);
        return;
    }
    drawLabel(painter, sentence, qt(describeMoves(*m_subject, m_move)), Theme::font(13), theme.text);
    caption({m_target.box.left(), m_target.sideways ? top : m_target.box.bottom() + m_target.labelsHeight() + 2},
            m_target.box.width(), "Target", layoutCaption(*m_subject->target));
}

QPainterPath CheckpointScene::ribbonOf(const checkpoint::Move& move) const {
    const QRectF from = m_source.rectOf(move.source), to = m_target.rectOf(move.target);
    QPainterPath path;
    if (from.isEmpty() || to.isEmpty())
        return path;
    // Along is the way that the pieces go.
    const bool sideways = m_source.sideways;
    const auto at = [&](qreal along, qreal across) {
        return sideways ? QPointF(along, across) : QPointF(across, along);
    };
    const auto edges = [&](const QRectF& rect) {
        const qreal inset = std::min<qreal>(1.5, (sideways ? rect.height() : rect.width()) / 8);
        return sideways ? std::pair(rect.top() + inset, rect.bottom() - inset)
                        : std::pair(rect.left() + inset, rect.right() - inset);
    };
    const qreal start = sideways ? m_source.box.right() : m_source.box.bottom();
    const qreal end = sideways ? m_target.box.left() : m_target.box.top(), middle = (start + end) / 2;
    const auto [fromLow, fromHigh] = edges(from);
    const auto [toLow, toHigh] = edges(to);
    path.moveTo(at(start, fromLow));
    path.cubicTo(at(middle, fromLow), at(middle, toLow), at(end, toLow));
    path.lineTo(at(end, toHigh));
    path.cubicTo(at(middle, toHigh), at(middle, fromHigh), at(start, fromHigh));
    path.closeSubpath();
    return path;
}

void CheckpointScene::paintMoves(QPainter& painter, const Theme& theme) const {
    constexpr std::size_t kMostRibbons = 512;
    const auto& moves = m_subject->moves;
    for (std::size_t i = 0; moves.size() <= kMostRibbons && i < m_move.value_or(moves.size()); ++i) {
        const checkpoint::Move& move = moves[i];
        QColor color = theme.dimText;
        if (m_source.colors == CheckpointColors::Ranks) {
            color = Theme::shardColor(move.from);
        } else if (m_source.colors == CheckpointColors::Heads) {
            const auto& runs = m_subject->fused->before;
            const checkpoint::ColumnRun& run = runs[move.source.back().start / runs.front().columns.length()];
            color = Theme::shardColor(m_subject->fused->weight.heads ? run.group : run.part);
        }
        color.setAlphaF(m_move ? 0.12F : 0.26F);
        const QPainterPath ribbon = ribbonOf(move);
        painter.fillPath(ribbon, color);
        // A label is plain only on a ribbon that runs straight, and has its lane to itself.
        const QRectF lane = ribbon.boundingRect(), from = m_source.rectOf(move.source);
        const bool alone = m_source.sideways ? from.width() > m_source.box.width() - 0.01
                                             : from.height() > m_source.box.height() - 0.01;
        const QString label = qt(fmt::format("{} → {}", move.from, formatRanks(move.to)));
        if (alone && move.source == move.target && lane.height() >= 14 &&
            textWidth(label, Theme::font(11)) + 6 <= lane.width())
            drawLabel(painter, lane, label, Theme::font(11), theme.text, Qt::AlignCenter);
    }
    if (!m_move)
        return;
    const checkpoint::Move& move = moves[*m_move];
    const QRectF from = m_source.rectOf(move.source), to = m_target.rectOf(move.target);
    if (from.isEmpty())
        return;
    QColor color = theme.cursor;
    color.setAlphaF(0.3F);
    painter.fillPath(ribbonOf(move), color);
    painter.setBrush(Qt::NoBrush);
    painter.setPen(QPen(theme.cursor, 3, Qt::SolidLine, Qt::SquareCap, Qt::MiterJoin));
    painter.drawRect(from);
    painter.drawRect(to);
    const bool sideways = m_source.sideways;
    const QPointF start =
        sideways ? QPointF(m_source.box.right(), from.center().y()) : QPointF(from.center().x(), m_source.box.bottom());
    const QPointF end =
        sideways ? QPointF(m_target.box.left() - 2, to.center().y()) : QPointF(to.center().x(), m_target.box.top() - 2);
    const QPointF bend = sideways ? QPointF((end.x() - start.x()) / 2, 0) : QPointF(0, (end.y() - start.y()) / 2);
    QPainterPath path(start);
    path.cubicTo(start + bend, end - bend, end);
    drawArrow(painter, path, theme.cursor, 2);
}

void CheckpointScene::paint(QPainter& painter, const QRectF& /*visible*/, const Theme& theme) const {
    painter.save();
    drawTitle(painter, {kCheckpointMargin, kCheckpointMargin - 4, m_footer.width(), kTitleHeight},
              qt(m_subject->tensor->name), subtitle(), theme);
    if (elementCount(m_subject->tensor->shape) == 0) {
        drawLabel(painter, m_source.box, "This tensor has no elements.", Theme::font(12), theme.dimText,
                  Qt::AlignCenter);
        painter.restore();
        return;
    }
    paintCaptions(painter, theme);
    m_source.paint(painter, m_move, theme);
    if (m_subject->target != nullptr) {
        m_target.paint(painter, m_move, theme);
        paintMoves(painter, theme);
    }
    const qreal used = drawLegend(painter, m_footer, legend(theme), theme);
    const checkpoint::ValueGrid& grid = m_subject->valuesBefore;
    if (const auto scale = scaleOf(grid); scale && m_source.colors == CheckpointColors::Values) {
        const QRectF line(m_footer.left(), m_footer.top() + used + 4, 300, kLegendRowHeight);
        drawColorScale(painter, line, QString::number(scale->least, 'g', 4), QString::number(scale->most, 'g', 4),
                       theme);
        if (std::ssize(grid.values) < elementCount(m_subject->tensor->shape))
            drawLabel(painter, line.adjusted(line.width() + 16, 0, m_footer.width() - line.width(), 0),
                      qt(fmt::format("over the {} × {} elements shown", grid.rows, grid.columns)), Theme::font(11),
                      theme.dimText);
    }
    painter.restore();
}

std::optional<Hit> CheckpointScene::hitAt(QPointF point) const {
    const auto hit = m_source.hitAt(point);
    return hit || m_subject->target == nullptr ? hit : m_target.hitAt(point);
}

/// The mode is a list: `tensors`, or a colouring and perhaps `piece=N`.
Result<std::unique_ptr<Scene>> makeCheckpointScene(const ViewState& state, const SceneOptions& options,
                                                   Progress& progress) {
    constexpr std::size_t kRowsBelowATensor = 24;
    const auto report = state.workspace ? state.workspace->checkpoint : nullptr;
    if (!report)
        return fail("this is no checkpoint, and no job that loads or saves one");
    const qreal width = std::max(options.width > 0 ? options.width : 1000, 560);
    if (options.mode == "tensors")
        return std::make_unique<CheckpointRanksScene>(report, "", width, report->saved().tensors.size());
    CheckpointColors colors = CheckpointColors::Heads;
    std::optional<std::int64_t> piece;
    bool wantsHeads = false;
    for (const std::string& word :
         options.mode.empty() ? std::vector<std::string>() : checkpoint::namesIn(options.mode)) {
        if (word == "ranks" || word == "values")
            colors = word == "ranks" ? CheckpointColors::Ranks : CheckpointColors::Values;
        else if (word == "heads")
            wantsHeads = true;
        else if (!word.starts_with("piece=") || !(piece = parseInteger(word.substr(6))))
            return fail("the checkpoint view has the modes tensors, ranks, values, heads and piece=N, but not '{}'",
                        word);
    }
    const std::string name = shownTensorOf(*state.workspace, state.selection.variable);
    if (!state.selection.variable.empty())
        SS_TRY(report->saved().tensor(state.selection.variable));
    auto subject = std::make_shared<const CheckpointSubject>(
        SS_TRY(checkpointSubject(report, name, colors == CheckpointColors::Values, progress)));
    if (wantsHeads && subject->fused == nullptr)
        return fail("no checkpoint records heads; name a layout file that lists '{}' under 'fused'", name);
    if (piece && (*piece < 1 || *piece > std::ssize(subject->moves)))
        return fail("there is no piece {}: '{}' moves in {}{}", *piece, name,
                    formatCount(std::ssize(subject->moves), "piece"),
                    subject->target == nullptr ? ", as no layout file is named" : "");
    const auto move = piece ? std::optional<std::size_t>(*piece - 1) : std::nullopt;
    return std::make_unique<StackedScenes>(
        std::make_unique<CheckpointScene>(std::move(subject), colors, move, QSizeF(width, 560)),
        std::make_unique<CheckpointRanksScene>(report, name, width, kRowsBelowATensor));
}

} // namespace shardscope
