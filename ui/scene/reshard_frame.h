#pragma once

// A tensor of any number of axes as a flat frame, and a rank's holdings as coloured tiles in it.

#include "ui/scene/reshard_story.h"
#include "ui/scene/theme.h"

#include <QRectF>

class QPainter;

namespace shardscope {

/// Two axes run down and across, the split ones first. Any further split axes are laid side by side, as slabs.
class TensorProjection {
public:
    explicit TensorProjection(const ReshardPlan& plan);

    /// In the unit square: a rectangle for each slab that the region touches, and none if it is empty.
    std::vector<QRectF> rectsOf(const Region& region) const;
    /// "axis 0 down, axis 1 across".
    std::string description() const;

private:
    Shape m_shape;
    int m_down = -1;
    int m_across = -1;
    std::vector<int> m_slabAxes;
    std::vector<Region> m_slabs;
};

struct Patch {
    enum class Kind : std::uint8_t {
        Value,
        /// Some of a Partial's terms.
        Term,
        /// All of them, reduced.
        Reduced,
        Filled,
        NeverArrives,
    };

    /// In the unit square.
    QRectF rect;
    Rank owner = -1;
    Kind kind = Kind::Value;
};

/// Of tiles that start within the same 1/`resolution` of the frame, only the first is kept, and widened to that.
/// A prime keeps that sample from falling in step with the colours, which repeat.
std::vector<Patch> patchesOf(const ReshardStory& story, const TensorProjection& projection,
                             const std::vector<ReshardStory::Held>& held, int resolution);
/// The source's shards where they belong within `region`.
std::vector<Patch> wantedPatches(const ReshardStory& story, const TensorProjection& projection, const Region& region);

/// The colour of a shard follows from its index among the source's distinct shards and terms.
QColor colorOfOwner(const ReshardStory& story, Rank owner);
/// `unit` within `frame`, and at least thick enough to see.
QRectF placeIn(const QRectF& frame, const QRectF& unit);
void paintPatch(QPainter& painter, const QRectF& rect, const Patch& patch, const ReshardStory& story,
                const Theme& theme);

} // namespace shardscope
