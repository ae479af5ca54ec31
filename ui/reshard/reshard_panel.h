#pragma once

#include "analysis/job_moves.h"
#include "sharding/paddle_code.h"
#include "ui/scene/reshard_scene.h"
#include "ui/widgets/panel.h"

class QCheckBox;
class QComboBox;
class QLabel;
class QLineEdit;
class QMenu;
class QSpinBox;

namespace shardscope {

class MovesTable;
class SceneView;
class TilePlayer;

/// The moves of the open job or, as a workbench, one that the user makes up. reshard_panel_edits.cpp has the editing.
class ReshardPanel : public Panel {
    Q_OBJECT

public:
    explicit ReshardPanel(Document& document);

    std::optional<Picture> picture(bool asSeen) const override;
    bool busy() const override;
    /// Null while there is nothing to draw.
    const ReshardScene* scene() const { return m_scene.get(); }

protected:
    void refresh(Changes changes) override;
    void showEvent(QShowEvent* event) override;
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    using Side = ReshardScene::Side;

    QWidget* makeJobBar();
    QWidget* makeBenchBar();
    void addHeaderActions();

    bool onBench() const;
    void switchToBench(bool wanted);
    void loadJob();
    void showJob(bool cursorMoved);
    void showBench();
    void readBenchFields();
    /// Plans in the background, unless this is what is shown already. The newest request wins.
    void tell(std::optional<ReshardSubject> subject);
    void showStory(const Result<ReshardStoryPtr>& story);
    void layOutScene();
    void say(const QString& note);

    void click(QPointF point);
    void follow(Rank rank);
    /// The move as the user has set it, which the picture may not have caught up with.
    const ReshardRequest& request() const;
    const Layout& layoutOf(Side side) const;
    /// The side that is the tensor's own layout; the other is an op's.
    Side ownSide() const;
    /// Why this side cannot be edited, or "".
    QString obstacleTo(Side side) const;
    void fillLayoutMenu(QMenu& menu);
    void fillPlacementMenu(QMenu& menu, Side side, int meshAxis);
    void fillMeshMenu(QMenu& menu, Side side);
    void editMesh(Side side);
    void setLayoutOf(Side side, const Layout& layout);
    void setMesh(Side side, const ProcessMesh& mesh, bool bothSides);
    /// Runs the edited job, and stays with the tensor that is shown.
    void commit(const Scenario& scenario, const QString& text);
    void copyCode(PaddleApi api);
    QPoint below(Side side, std::optional<int> meshAxis) const;

    SceneView* m_view;
    MovesTable* m_table;
    TilePlayer* m_player = nullptr;
    QLabel* m_note;
    QLabel* m_noMoves = nullptr;
    QAction* m_passesAction = nullptr;
    QAction* m_benchAction = nullptr;
    QWidget* m_jobBar = nullptr;
    QComboBox* m_tensors = nullptr;
    QComboBox* m_jobPlanner = nullptr;
    QWidget* m_benchBar = nullptr;
    QLineEdit* m_shape = nullptr;
    QComboBox* m_dtype = nullptr;
    QComboBox* m_benchPlanner = nullptr;
    QSpinBox* m_perHost = nullptr;
    QCheckBox* m_corrected = nullptr;

    ReshardSubject m_bench;
    bool m_benchWanted = false;
    std::optional<Rank> m_benchFocus;
    /// What was last asked for, and the story and scene of what was last planned.
    std::optional<ReshardSubject> m_subject;
    ReshardStoryPtr m_story;
    std::shared_ptr<ReshardScene> m_scene;
    std::vector<MoveTraffic> m_traffic;
    BackgroundTask m_storyWork{nullptr, BackgroundTask::Overlap::Allowed};
    BackgroundTask m_trafficWork;
};

} // namespace shardscope
