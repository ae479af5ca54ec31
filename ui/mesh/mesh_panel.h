#pragma once

#include "ui/scene/mesh_scene.h"
#include "ui/widgets/panel.h"

namespace shardscope {

class SummarySource;

/// Shows the ranks as cells. It fills its room, and so has no zoom.
class MeshPanel : public Panel {
    Q_OBJECT

public:
    explicit MeshPanel(Document& document);

    /// What is on screen. Nothing while nothing ran.
    std::optional<MeshScene> scene() const;
    std::optional<Picture> picture(bool asSeen) const override;
    bool busy() const override;
    QSize sizeHint() const override { return {260, 280}; }

protected:
    void refresh(Changes changes) override;
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    /// A magnitude is a heat map, in which the odd rank stands out as it is.
    bool folds() const;
    void layOut();
    /// Keeps a selected tensor, so that the user can look at one rank's piece after another.
    void selectProcess(std::optional<ProcessId> process);

    SummarySource& m_source;
    SummaryPtr m_summary;
    std::shared_ptr<const MeshLayout> m_layout;
    std::shared_ptr<StateCache> m_states;
    MeshMode m_mode = MeshMode::State;
    QAction* m_fold = nullptr;
};

} // namespace shardscope
