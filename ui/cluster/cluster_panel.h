#pragma once

#include "ui/document/background_task.h"
#include "ui/widgets/panel.h"
#include "workspace/calibration.h"

class QCheckBox;
class QLabel;
class QPushButton;
class QTabBar;
class QTimer;

namespace shardscope {

class ClusterForm;
class SceneView;

/// The cluster as a picture beside its editor, and the fitting of a cluster to measurements. With a job open, each
/// edit runs the job again; with none, it is a bench for making a cluster file.
class ClusterPanel : public Panel {
    Q_OBJECT

public:
    explicit ClusterPanel(Document& document);

    const Cluster& cluster() const { return m_cluster; }
    void calibrateFrom(const std::vector<std::filesystem::path>& paths);
    void openCluster(const std::filesystem::path& file);
    void saveCluster(const std::filesystem::path& file);

    std::optional<Picture> picture(bool asSeen) const override;
    bool busy() const override { return m_task.busy(); }

protected:
    void refresh(Changes changes) override;
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    class BenchEdit;

    void addActions();
    void arrange();
    bool hasJob() const;
    /// `named` is what a scenario should say, if not the cluster's figures.
    void apply(const Cluster& cluster, const QString& what, std::string named = {});
    void showCluster(const Cluster& cluster);
    void showPicture();
    void showStatus(const QString& text = {}, bool isError = false);

    Cluster m_cluster;
    std::shared_ptr<const CalibrationReport> m_report;
    QTabBar* m_tabs;
    SceneView* m_view;
    ClusterForm* m_form;
    QLabel* m_status;
    QCheckBox* m_fromThis;
    QPushButton* m_use;
    QPushButton* m_cancel;
    QTimer* m_ticker;
    std::shared_ptr<const Scene> m_scene;
    BackgroundTask m_task;
};

} // namespace shardscope
