#pragma once

#include "ui/scene/mesh_layout.h"
#include "ui/scene/mesh_looks.h"

namespace shardscope {

/// The ranks as cells, at the cursor. It is cheap to make, so a view makes one for each picture and keeps the layout
/// and the states.
class MeshScene : public Scene {
public:
    /// The room that a picture of this size has for its layout.
    static QSize roomIn(QSize size, std::size_t processes = 0);

    MeshScene(ViewState state, SummaryPtr summary, std::shared_ptr<const MeshLayout> layout, MeshMode mode, QSize size,
              std::shared_ptr<StateCache> states = nullptr);
    /// Under a title, to be read as a still image, and no larger than it needs to be.
    static std::unique_ptr<MeshScene> whole(ViewState state, SummaryPtr summary, MeshMode mode, bool fold, int width);
    std::unique_ptr<MeshScene> titled() const;

    QSizeF size() const override;
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;
    /// Where a process's first cell is.
    QRect rectOf(ProcessId process) const;

private:
    QPoint layoutOrigin() const;
    /// The caption and the legend in full, which a small picture cuts short.
    std::optional<Hit> footerAt(QPointF point) const;
    void paintFooter(QPainter& painter, const MeshLooks& looks, const Theme& theme) const;

    ViewState m_state;
    SummaryPtr m_summary;
    std::shared_ptr<const MeshLayout> m_layout;
    std::shared_ptr<StateCache> m_states;
    MeshMode m_mode;
    /// Without the title.
    QRect m_bounds;
};

/// Group outlines, waits and messages, over cells that are painted from (0, 0).
void paintMeshLinks(QPainter& painter, const ViewState& state, const RecordingSummary& summary,
                    const MeshLayout& layout, const MeshLooks& looks, const Theme& theme);

} // namespace shardscope
