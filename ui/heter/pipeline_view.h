#pragma once

#include "ui/scene/heter_scene.h"
#include "ui/widgets/scene_view.h"

namespace shardscope {

/// The picture of the stages, in which blocks and cuts open and cuts can be dragged.
class PipelineView : public SceneView {
    Q_OBJECT

public:
    explicit PipelineView(Document& document);

    /// Draws the document's state anew.
    void redraw();
    /// Opens or closes the selected block or cut.
    void toggleSelected();
    /// Opens all blocks and cuts, or closes them if all are open.
    void toggleAll();
    void closeAll();
    /// Null while there is nothing to draw.
    const HeterScene* scene() const { return m_picture.get(); }

signals:
    /// The user let go of a cut just before this position among the forward ops.
    void cutDropped(int cut, int above);

protected:
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    const HeterReport& report() const { return *m_owner.workspace()->heter; }
    void selectAt(QPointF point);
    /// Goes through the blocks, the forward ops of open ones, and the cuts, from the top down.
    void stepSelection(int step);
    /// Opening keeps the size of the text, where fitting would shrink it.
    void keepZoom(const std::function<void()>& change);

    Document& m_owner;
    HeterLook m_look;
    std::shared_ptr<const HeterScene> m_picture;
    /// The cut under the button, and where it was pressed.
    std::optional<int> m_held;
    qreal m_heldAt = 0;
};

/// The stage that has the selected block or op.
std::optional<int> selectedStage(const HeterReport& report, const Selection& selection);
/// The selected op's index in the one-device program, or -1.
int selectedOrigin(const Selection& selection);

} // namespace shardscope
