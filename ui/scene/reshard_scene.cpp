// Where everything is. reshard_scene_paint.cpp draws it.

#include "ui/scene/reshard_scene.h"

#include "base/units.h"
#include "sharding/mesh_algebra.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kTitlesHeight = 52;
constexpr qreal kThinnestRow = 36;
constexpr qreal kTallestRow = 104;
/// What a chip grows by to show that it opens a menu.
constexpr qreal kChevronWidth = 11;

/// Cards lie as the mesh does, where that is not too long and thin.
int cardsAcross(const ReshardPlan& plan) {
    const auto count = std::ssize(plan.ranks);
    const std::int64_t last = plan.request.from.mesh.shape().back();
    if (plan.request.from.mesh.axisCount() > 1 && last <= 32 && count <= last * last)
        return static_cast<int>(last);
    int across = 4;
    while (std::int64_t{across} * across < count)
        across *= 2;
    return across;
}

QString localWorkOf(const RankReshard& own, int phase) {
    const auto last = std::find_if(own.steps.rbegin(), own.steps.rend(), [&](const ReshardStep& step) {
        return step.phase == phase && !step.outputs.empty() &&
               (step.outputs[0] == own.result || step.kind == ReshardStep::Kind::Fill ||
                std::ranges::none_of(own.steps, [&](const ReshardStep& other) {
                    return other.phase == phase && other.communication();
                }));
    });
    return last == own.steps.rend() || last->communication() ? QString() : qt(describeStep(own, *last));
}

QString meshText(const ProcessMesh& mesh) {
    const std::string text = compactText(mesh);
    return qt(text.size() <= 22 ? text : fmt::format("{} mesh", fmt::join(mesh.shape(), "x")));
}

QString placementText(const Layout& layout, int meshAxis) {
    return qt(layout.mesh.axisNames()[meshAxis]).left(10) + "  " + qt(layout.placements[meshAxis].text());
}

} // namespace

ReshardScene::ReshardScene(ReshardStoryPtr story, Options options)
    : m_story(std::move(story)), m_options(options), m_projection(m_story->plan),
      m_position(static_cast<double>(m_story->beats.size())) {
    m_focus = m_options.focus && m_story->plan.ranks.contains(*m_options.focus) ? *m_options.focus
                                                                                : m_story->mostTellingRank();
    layOut();
}

const Layout& ReshardScene::layoutOf(Side side) const {
    return side == Side::Source ? m_story->plan.request.from : m_story->plan.request.to;
}

/// The rank that is followed, then those that send to it, then those that it sends to, then any.
void ReshardScene::chooseRows(std::size_t most) {
    const ReshardPlan& plan = m_story->plan;
    std::vector<Rank> ranks = {m_focus};
    const auto add = [&](Rank rank) {
        if (ranks.size() < most && std::ranges::count(ranks, rank) == 0)
            ranks.push_back(rank);
    };
    // Senders of both kinds, so that arrows within the host and arrows that leave it both show.
    for (int phase = 0; phase < m_story->phaseCount(); ++phase) {
        const std::vector<Flow> flows = m_story->flowsTo(m_focus, phase);
        for (const bool leavesHost : {false, true})
            if (const auto flow = std::ranges::find(flows, leavesHost, &Flow::leavesHost); flow != flows.end())
                add(flow->arrival.from);
    }
    for (int phase = 0; phase < m_story->phaseCount(); ++phase)
        for (const Flow& flow : m_story->flowsTo(m_focus, phase))
            add(flow.arrival.from);
    for (const ReshardStep& step : plan.ranks.at(m_focus).steps)
        if (step.kind == ReshardStep::Kind::Send)
            add(step.peer);
    for (const auto& entry : plan.ranks)
        add(entry.first);
    std::ranges::sort(ranks);

    constexpr int kFinest = 61;
    for (const Rank rank : ranks) {
        Row& row = m_rows.emplace_back(Row{.rank = rank});
        for (int column = 0; column <= m_story->phaseCount(); ++column)
            row.patches.push_back(patchesOf(*m_story, m_projection, m_story->heldBy(rank, column), kFinest));
        for (int phase = 0; phase < m_story->phaseCount(); ++phase)
            row.inflows.push_back({m_story->flowsTo(rank, phase), localWorkOf(plan.ranks.at(rank), phase)});
        if (!m_story->trace.delivery.delivers() && plan.request.to.mesh.contains(rank))
            row.wanted = wantedPatches(*m_story, m_projection, plan.request.to.regionOf(plan.request.shape, rank));
    }
}

void ReshardScene::layOut() {
    const auto ranks = static_cast<qreal>(m_story->plan.ranks.size());

    const qreal bannerHeight = 28 + 16 * static_cast<qreal>(bannerNotes().size());
    const qreal titlesHeight = kTitlesHeight + (m_story->trace.delivery.delivers() ? 0 : 8);
    const qreal top = 12 + kTitleHeight + bannerHeight + 12 + titlesHeight;
    const qreal bottom = 10 + kMetersHeight + kLegendRowHeight + 10;

    constexpr qreal kFreeHeight = 8 * 72;
    const bool free = m_options.room.height() <= 0;
    qreal room = free ? kFreeHeight : m_options.room.height() - top - bottom;
    // Up to 8 ranks always have rows, even if the view must then shrink the picture a little.
    const bool banded = !m_options.allRanks && ranks > std::max(8.0, room / kThinnestRow);
    const int across = cardsAcross(m_story->plan);
    const qreal down = std::ceil(ranks / across);
    const qreal cardSide =
        std::max(std::floor(std::min({26.0, 176.0 / across, std::clamp(room * 0.45, 96.0, 176.0) / down})), 4.0);
    const qreal bandHeight = banded ? std::max(down * cardSide, 44.0) + 18 : 0;
    room -= bandHeight;
    const qreal rows = banded ? std::clamp(std::floor(room / 50), 3.0, 6.0) : ranks;
    chooseRows(static_cast<std::size_t>(rows));

    const auto sizeRows = [&](qreal height) {
        m_rowHeight =
            std::floor(std::clamp(height / rows, m_options.allRanks || free ? 48 : kThinnestRow, kTallestRow));
        m_frame.setHeight(m_rowHeight - std::clamp(std::round(m_rowHeight / 6), 6.0, 16.0));
    };
    sizeRows(room);
    m_frame.setWidth(banded ? std::max(across * cardSide, 96.0)
                            : std::round(std::clamp(m_frame.height() * 1.4, 84.0, 120.0)));
    const qreal width = layOutColumns(banded ? m_frame.width() : 64);
    // A picture that is too wide will be shrunk to fit, which leaves it more height.
    const qreal height =
        free ? 0 : m_options.room.height() * std::max(width / std::max(m_options.room.width(), 1.0), 1.0);
    if (!free)
        sizeRows(room + height - m_options.room.height());

    m_banner = {kMargin, 12 + kTitleHeight, width - 2 * kMargin, bannerHeight};
    m_titlesTop = top - titlesHeight;
    addControls(Side::Source, {kMargin, m_titlesTop});
    addControls(Side::Target, {m_columns.back(), m_titlesTop});
    if (banded) {
        m_band = {kMargin, top, width - 2 * kMargin, bandHeight - 18};
        addCards(across, cardSide);
    }
    for (std::size_t i = 0; i < m_rows.size(); ++i)
        m_rows[i].top = top + bandHeight + static_cast<qreal>(i) * m_rowHeight;
    m_metersTop = m_rows.back().top + m_rowHeight + 10;
    m_size = {width, m_metersTop + kMetersHeight + legendHeight(legend(Theme::light()), width - 2 * kMargin) + 10};
    if (m_size.height() < height) {
        m_metersTop += std::floor(height - m_size.height());
        m_size.setHeight(height);
    }
}

/// The room that a phase's labels need, up to what the longest useful one does.
qreal ReshardScene::labelsWidth(int phase) const {
    const QFont font = Theme::font(10);
    qreal widest = 90;
    for (const Row& row : m_rows) {
        const Inflow& inflow = row.inflows[phase];
        widest = std::max(widest, inflow.flows.empty() ? textWidth(inflow.localWork, font) - 26 : 0);
        for (std::size_t i = 0; i < inflow.flows.size() && i < 8; ++i)
            widest = std::max(widest, textWidth(labelOf(inflow.flows[i]), font));
    }
    const std::vector<std::string>& phases = m_story->plan.phases;
    if (phase < std::ssize(phases))
        widest = std::max(widest, textWidth(qt(phases[phase]), Theme::font(12, QFont::DemiBold)) - 20);
    return std::ceil(std::min(widest, 230.0)) + 16;
}

qreal ReshardScene::layOutColumns(qreal narrowestFrame) {
    qreal widestRegion = 60;
    for (const Row& row : m_rows) {
        const RankReshard& own = m_story->plan.ranks.at(row.rank);
        for (const BufferId buffer : {own.source, own.result})
            if (buffer != kNoBuffer)
                widestRegion =
                    std::max(widestRegion, textWidth(qt(formatRegion(own.buffers[buffer])), Theme::font(10)));
    }
    widestRegion = std::min(widestRegion, 170.0);
    const bool delivers = m_story->trace.delivery.delivers();
    const qreal gutter = std::ceil(std::max(widestRegion + 38, controlsWidth(Side::Source) - narrowestFrame));
    const qreal notes = std::ceil(std::max(std::max(widestRegion, delivers ? 0 : 88.0) + (delivers ? 34 : 48),
                                           controlsWidth(Side::Target) - narrowestFrame));

    // Frames give way first. Room that is left over goes to the arrows' bends, and a little to their labels.
    constexpr qreal kShortestBend = 38;
    const int phases = m_story->phaseCount();
    const int frames = phases + (delivers ? 1 : 2);
    qreal fixed = 2 * kMargin + gutter + notes;
    for (int phase = 0; phase < phases; ++phase)
        fixed += labelsWidth(phase) + kShortestBend;
    const qreal aim = m_options.room.width() > 0 ? m_options.room.width()
                                                 : std::max(880.0, fixed + frames * m_frame.width() + phases * 50);
    m_frame.setWidth(std::clamp(std::floor((aim - fixed) / frames), narrowestFrame, m_frame.width()));
    const qreal spare = std::floor(std::max(aim - fixed - frames * m_frame.width(), 0.0) / phases);
    m_bend = kShortestBend + std::floor(spare * 0.8);
    m_columns = {kMargin + gutter};
    for (int phase = 0; phase < phases; ++phase)
        m_columns.push_back(m_columns.back() + m_frame.width() + kShortestBend + spare + labelsWidth(phase));
    m_wantedLeft = delivers ? 0 : m_columns.back() + m_frame.width() + 14;
    m_notesLeft = std::max(m_columns.back(), m_wantedLeft) + m_frame.width() + 10;
    return std::max(aim, fixed + frames * m_frame.width());
}

qreal ReshardScene::controlsWidth(Side side) const {
    const Layout& layout = layoutOf(side);
    qreal chips = 0;
    for (int axis = 0; axis < layout.mesh.axisCount(); ++axis)
        chips += chipWidth(placementText(layout, axis)) + kChevronWidth + 4;
    return std::max(chips, 54 + chipWidth(meshText(layout.mesh)) + kChevronWidth);
}

void ReshardScene::addControls(Side side, QPointF topLeft) {
    const Layout& layout = layoutOf(side);
    const auto add = [&](std::optional<int> meshAxis, const QString& text, QPointF at) {
        m_controls.push_back({side,
                              meshAxis,
                              text,
                              {at, QSizeF(chipWidth(text) + (m_options.editable ? kChevronWidth : 0), kChipHeight)}});
        return m_controls.back().bounds.right();
    };
    add(std::nullopt, meshText(layout.mesh), topLeft + QPointF(54, 0));
    QPointF at = topLeft + QPointF(0, kChipHeight + 5);
    for (int axis = 0; axis < layout.mesh.axisCount(); ++axis)
        at.setX(add(axis, placementText(layout, axis), at) + 4);
}

void ReshardScene::addCards(int across, qreal side) {
    constexpr int kFinest = 7;
    for (int column = 0; column <= m_story->phaseCount(); ++column) {
        std::map<Rank, int> readyAt;
        const Interval beats = m_story->beatsOfPhase(column - 1);
        for (std::int64_t beat = beats.start; beat < beats.end; ++beat)
            readyAt[m_story->beats[beat].rank] = static_cast<int>(beat) + 1;
        // After a gather many ranks hold the same tiles.
        std::map<std::vector<const Tiling*>, std::vector<Patch>> known;
        const QPointF corner(m_columns[column] + (m_frame.width() - across * side) / 2, m_band.top());
        int index = 0;
        for (const auto& entry : m_story->plan.ranks) {
            const std::vector<ReshardStory::Held> held = m_story->heldBy(entry.first, column);
            std::vector<const Tiling*> key;
            for (const ReshardStory::Held& buffer : held)
                key.push_back(buffer.tiling);
            const auto [patches, isNew] = known.try_emplace(std::move(key));
            if (isNew) {
                patches->second = patchesOf(*m_story, m_projection, held, kFinest);
                QRectF bounds;
                for (const Patch& patch : patches->second)
                    bounds |= patch.rect;
                for (Patch& patch : patches->second)
                    patch.rect = {(patch.rect.left() - bounds.left()) / bounds.width(),
                                  (patch.rect.top() - bounds.top()) / bounds.height(),
                                  patch.rect.width() / bounds.width(), patch.rect.height() / bounds.height()};
            }
            const auto ready = readyAt.find(entry.first);
            const int line = index / across;
            m_cards.push_back({entry.first,
                               column,
                               {corner + QPointF(index % across, line) * side, QSizeF(side, side)},
                               patches->second,
                               ready == readyAt.end() ? static_cast<int>(beats.end) : ready->second});
            ++index;
        }
    }
}

const ReshardScene::Control* ReshardScene::controlAt(QPointF point) const {
    const auto found =
        std::ranges::find_if(m_controls, [&](const Control& control) { return control.bounds.contains(point); });
    return m_options.editable && found != m_controls.end() ? &*found : nullptr;
}

const ReshardScene::Row* ReshardScene::rowOf(Rank rank) const {
    const auto found = std::ranges::lower_bound(m_rows, rank, {}, &Row::rank);
    return found != m_rows.end() && found->rank == rank ? &*found : nullptr;
}

std::vector<Rank> ReshardScene::shownRanks() const {
    std::vector<Rank> ranks;
    for (const Row& row : m_rows)
        ranks.push_back(row.rank);
    return ranks;
}

QRectF ReshardScene::frameAt(const Row& row, int column) const {
    return {QPointF(m_columns[column], row.top + std::floor((m_rowHeight - m_frame.height()) / 2)), m_frame};
}

QRectF ReshardScene::frameOf(Rank rank, int column) const {
    const Row* row = rowOf(rank);
    return row ? frameAt(*row, column) : QRectF();
}

int ReshardScene::laneCount() const {
    return std::max(static_cast<int>((m_frame.height() + 4) / kLaneHeight), 1);
}

qreal ReshardScene::laneY(const Row& row, std::size_t lane, std::size_t lanes) const {
    const QRectF frame = frameAt(row, 0);
    const qreal pitch = std::min((frame.height() + 4) / static_cast<qreal>(lanes), kLaneHeight + 8);
    const qreal offset = (static_cast<qreal>(lane) - static_cast<qreal>(lanes - 1) / 2) * pitch;
    return std::floor(frame.center().y() + offset + (lanes > 1 ? 4 : 0)) + 0.5;
}

QString ReshardScene::labelOf(const Flow& flow) const {
    const std::string sender = rowOf(flow.arrival.from) ? "" : fmt::format("from {}  ", flow.arrival.from);
    return qt(fmt::format("{}{}  {}", sender, formatRegion(flow.arrival.region), formatBytes(flow.arrival.bytes)));
}

std::optional<int> ReshardScene::currentBeat() const {
    if (m_position <= 0 || m_position >= static_cast<double>(m_story->beats.size()))
        return std::nullopt;
    return static_cast<int>(std::ceil(m_position)) - 1;
}

bool ReshardScene::goesWrong(Rank rank) const {
    return std::ranges::binary_search(m_story->trace.delivery.ranks, rank);
}

QString ReshardScene::caption() const {
    if (const std::optional<int> beat = currentBeat())
        return qt(m_story->narrate(*beat));
    if (m_position <= 0 && !m_story->beats.empty())
        return "Before the move: each rank of the source mesh holds its own piece.";
    return m_story->plan.request.from == m_story->plan.request.to && !m_story->broken()
               ? "The layouts are the same, so nothing moves."
               : qt(verdictOf(m_story->plan, m_story->trace.delivery));
}

QStringList ReshardScene::bannerNotes() const {
    if (m_story->plan.findings.empty())
        return {};
    const Finding& defect = m_story->plan.findings.front();
    const std::string& why = m_story->trace.delivery.why;
    const QString fix = qt("Way round: " + defect.fix);
    return !why.empty() && defect.message.find(why) != std::string::npos ? QStringList{fix}
                                                                         : QStringList{qt(defect.message), fix};
}

std::optional<Rank> ReshardScene::rankAt(QPointF point) const {
    for (const Card& card : m_cards)
        if (card.bounds.contains(point))
            return card.rank;
    for (const Row& row : m_rows)
        if (QRectF(0, row.top, m_size.width(), m_rowHeight).contains(point))
            return row.rank;
    return std::nullopt;
}

QString ReshardScene::tooltipOf(const Row& row, int column) const {
    constexpr std::size_t kMostLines = 8;
    std::string text = fmt::format("Rank {}, on host {}", row.rank, m_story->subject.cluster.hostOf(row.rank));
    const std::vector<ReshardStory::Held> held = m_story->heldBy(row.rank, column);
    for (std::size_t i = 0; i < held.size() && i < kMostLines; ++i)
        text += fmt::format("\n{} {}: {} bytes", held[i].tiling ? "holds" : "never gets", formatRegion(*held[i].region),
                            formatCount(elementCount(shapeOf(*held[i].region)) * sizeOf(m_story->plan.request.dtype)));
    if (held.size() > kMostLines)
        text += fmt::format("\nand {} more", held.size() - kMostLines);
    return qt(held.empty() ? text + "\nholds nothing that it still needs" : text);
}

std::optional<Hit> ReshardScene::hitAt(QPointF point) const {
    for (const Control& control : m_controls) {
        if (!control.bounds.contains(point))
            continue;
        const Layout& layout = layoutOf(control.side);
        const std::string what =
            control.meshAxis
                ? fmt::format("Along mesh axis '{}' the tensor is {}.", layout.mesh.axisNames()[*control.meshAxis],
                              describePlacement(layout.placements[*control.meshAxis]))
                : fmt::format("A mesh of shape {}: {}.", formatShape(layout.mesh.shape()),
                              describeRanks(layout.mesh.ranks()));
        return Hit{{}, qt(what + (m_options.editable ? "\nClick to change it." : "")), control.bounds};
    }
    if (m_banner.contains(point)) {
        std::string text = caption().toStdString();
        for (const Finding& finding : m_story->plan.findings)
            text += fmt::format("\n{}\n{}", finding.message, finding.fix);
        return Hit{{}, qt(text), m_banner};
    }
    for (const Card& card : m_cards)
        if (card.bounds.contains(point))
            return Hit{{}, tooltipOf({.rank = card.rank}, card.column), card.bounds};
    const std::optional<Rank> rank = rankAt(point);
    if (!rank)
        return std::nullopt;
    const Row& row = *rowOf(*rank);
    for (int column = 0; column < std::ssize(m_columns); ++column) {
        if (frameAt(row, column).contains(point))
            return Hit{{}, tooltipOf(row, column), frameAt(row, column)};
        const QRectF gap(frameAt(row, column).topRight(),
                         frameAt(row, std::min(column + 1, m_story->phaseCount())).bottomLeft());
        if (gap.width() <= 0 || !gap.contains(point))
            continue;
        const RankReshard& own = m_story->plan.ranks.at(row.rank);
        std::string text = fmt::format("Rank {}", row.rank);
        int lines = 0;
        for (const ReshardStep& step : own.steps)
            if (step.phase == column && ++lines <= 8)
                text += fmt::format("\n{}: {}", describeStep(own, step), step.reason);
        return Hit{{},
                   qt(text + (lines == 0  ? " does nothing here"
                              : lines > 8 ? fmt::format("\nand {} more", lines - 8)
                                          : "")),
                   gap};
    }
    return std::nullopt;
}

} // namespace shardscope
