#include "ui/scene/reshard_frame.h"

#include "ui/scene/paint.h"

#include <QPainter>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

constexpr std::size_t kMostSlabs = 64;

/// How many terms make one value of the source.
int termCount(const Layout& layout) {
    std::int64_t terms = 1;
    for (std::size_t axis = 0; axis < layout.placements.size(); ++axis)
        terms *= layout.placements[axis].isPartial() ? layout.mesh.shape()[axis] : 1;
    return static_cast<int>(terms);
}

} // namespace

TensorProjection::TensorProjection(const ReshardPlan& plan) : m_shape(plan.request.shape) {
    std::vector<std::set<std::int64_t>> cuts;
    for (const std::int64_t length : m_shape)
        cuts.push_back({0, length});
    for (const auto& entry : plan.ranks)
        for (const Region& region : entry.second.buffers)
            for (std::size_t axis = 0; axis < region.size(); ++axis)
                if (region[axis].start > 0 && region[axis].start < m_shape[axis])
                    cuts[axis].insert(region[axis].start);

    std::vector<int> axes;
    for (int axis = static_cast<int>(m_shape.size()); axis-- > 0;)
        axes.push_back(axis);
    std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return cuts[axis].size(); });
    if (!axes.empty())
        m_across = axes.size() == 1 ? axes[0] : std::max(axes[0], axes[1]);
    if (axes.size() > 1)
        m_down = std::min(axes[0], axes[1]);

    m_slabs = {wholeRegion(m_shape)};
    for (std::size_t i = 2; i < axes.size(); ++i) {
        const std::vector<std::int64_t> points(cuts[axes[i]].begin(), cuts[axes[i]].end());
        if (points.size() <= 2 || m_slabs.size() * (points.size() - 1) > kMostSlabs)
            continue;
        std::vector<Region> finer;
        for (Region slab : m_slabs) {
            for (std::size_t cut = 0; cut + 1 < points.size(); ++cut) {
                slab[axes[i]] = {points[cut], points[cut + 1]};
                finer.push_back(slab);
            }
        }
        m_slabs = std::move(finer);
        m_slabAxes.push_back(axes[i]);
    }
}

std::vector<QRectF> TensorProjection::rectsOf(const Region& region) const {
    std::vector<QRectF> rects;
    const auto count = static_cast<double>(m_slabs.size());
    const double gap = count > 1 ? 0.1 : 0;
    const double width = 1 / (count + gap * (count - 1));
    for (std::size_t slab = 0; slab < m_slabs.size(); ++slab) {
        const std::optional<Region> part = intersect(region, m_slabs[slab]);
        if (!part)
            continue;
        const auto fraction = [&](int axis, std::int64_t Interval::*end, double otherwise) {
            return axis < 0 ? otherwise : static_cast<double>((*part)[axis].*end) / static_cast<double>(m_shape[axis]);
        };
        const double left = static_cast<double>(slab) * width * (1 + gap);
        rects.emplace_back(
            QPointF(left + width * fraction(m_across, &Interval::start, 0), fraction(m_down, &Interval::start, 0)),
            QPointF(left + width * fraction(m_across, &Interval::end, 1), fraction(m_down, &Interval::end, 1)));
    }
    return rects;
}

std::string TensorProjection::description() const {
    if (m_across < 0)
        return "a scalar";
    return fmt::format("{}axis {} across{}", m_down < 0 ? "" : fmt::format("axis {} down, ", m_down), m_across,
                       m_slabAxes.empty() ? "" : fmt::format(", axis {} side by side", fmt::join(m_slabAxes, " and ")));
}

std::vector<Patch> patchesOf(const ReshardStory& story, const TensorProjection& projection,
                             const std::vector<ReshardStory::Held>& held, int resolution) {
    const int terms = termCount(story.plan.request.from);
    std::vector<Patch> patches;
    for (const ReshardStory::Held& buffer : held) {
        if (!buffer.tiling) {
            for (const QRectF& rect : projection.rectsOf(*buffer.region))
                patches.push_back({rect, -1, Patch::Kind::NeverArrives});
            continue;
        }
        Region region = *buffer.region;
        for (const Tile& tile : buffer.tiling->tiles) {
            for (std::size_t axis = 0; axis < region.size(); ++axis)
                region[axis] = {(*buffer.region)[axis].start + tile.at[axis].start,
                                (*buffer.region)[axis].start + tile.at[axis].end};
            const Patch::Kind kind = tile.owner < 0       ? Patch::Kind::Filled
                                     : tile.terms < terms ? Patch::Kind::Term
                                     : terms > 1          ? Patch::Kind::Reduced
                                                          : Patch::Kind::Value;
            for (const QRectF& rect : projection.rectsOf(region))
                patches.push_back({rect, tile.owner, kind});
        }
    }
    if (std::ssize(patches) <= resolution)
        return patches;

    QRectF bounds;
    for (const Patch& patch : patches)
        bounds |= patch.rect;
    const QSizeF grain = bounds.size() / resolution;
    std::set<std::pair<int, int>> seen;
    std::vector<Patch> kept;
    for (Patch& patch : patches) {
        const QPointF corner = patch.rect.topLeft() - bounds.topLeft();
        if (!seen.emplace(corner.x() / grain.width() + 1e-6, corner.y() / grain.height() + 1e-6).second)
            continue;
        patch.rect = QRectF(patch.rect.topLeft(), patch.rect.size().expandedTo(grain)) & bounds;
        kept.push_back(patch);
    }
    return kept;
}

std::vector<Patch> wantedPatches(const ReshardStory& story, const TensorProjection& projection, const Region& region) {
    const ReshardRequest& request = story.plan.request;
    const Patch::Kind kind = request.to.hasPartial()     ? Patch::Kind::Term
                             : request.from.hasPartial() ? Patch::Kind::Reduced
                                                         : Patch::Kind::Value;
    std::set<Region> seen;
    std::vector<Patch> patches;
    for (const Rank rank : request.from.mesh.ranks()) {
        const Region shard = request.from.regionOf(request.shape, rank);
        if (const auto part = intersect(shard, region); part && seen.insert(shard).second)
            for (const QRectF& rect : projection.rectsOf(*part))
                patches.push_back({rect, rank, kind});
    }
    return patches;
}

QColor colorOfOwner(const ReshardStory& story, Rank owner) {
    const Layout& layout = story.plan.request.from;
    const Shape coordinates = layout.mesh.coordinatesOf(owner);
    std::int64_t index = 0;
    for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
        if (!layout.placements[axis].isReplicate())
            index = index * layout.mesh.shape()[axis] + coordinates[axis];
    return Theme::shardColor(index);
}

QRectF placeIn(const QRectF& frame, const QRectF& unit) {
    constexpr qreal kThinnest = 5;
    const qreal width = std::max(unit.width() * frame.width(), kThinnest);
    const qreal height = std::max(unit.height() * frame.height(), kThinnest);
    return {std::min(frame.left() + unit.left() * frame.width(), frame.right() - width),
            std::min(frame.top() + unit.top() * frame.height(), frame.bottom() - height), width, height};
}

void paintPatch(QPainter& painter, const QRectF& rect, const Patch& patch, const ReshardStory& story,
                const Theme& theme) {
    using Kind = Patch::Kind;
    const bool roomy = rect.width() >= 7 && rect.height() >= 7;
    const QRectF box = roomy ? rect.adjusted(0.5, 0.5, -0.5, -0.5) : rect;
    const QColor own = patch.owner < 0 ? theme.waiting : colorOfOwner(story, patch.owner);
    const QColor fill = patch.kind == Kind::Value || patch.kind == Kind::Reduced ? own
                        : patch.kind == Kind::Term                               ? theme.tint(own, 0.45)
                                                                                 : theme.tint(own, 0.16);
    if (roomy)
        drawBox(painter, box, fill, patch.kind == Kind::Term ? own : QColor(), 2);
    else
        painter.fillRect(box, fill);
    if (patch.kind == Kind::NeverArrives)
        return painter.fillRect(box, theme.hatch(theme.waiting));

    const QString label = patch.kind == Kind::Filled    ? QStringLiteral("·")
                          : patch.kind == Kind::Reduced ? QStringLiteral("Σ")
                          : patch.kind == Kind::Term    ? QStringLiteral("+%1").arg(patch.owner)
                                                        : QString::number(patch.owner);
    const QFont font = Theme::font(rect.height() < 16 ? 9 : 11, QFont::DemiBold);
    if (rect.height() >= 10.5 && rect.width() >= 9 && textWidth(label, font) + 3 <= rect.width())
        drawLabel(painter, rect.adjusted(-8, -4, 8, 4), label, font, Theme::textOn(fill), Qt::AlignCenter);
}

} // namespace shardscope
