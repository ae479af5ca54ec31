#pragma once

#include "cluster/cluster.h"
#include "ui/scene/plot.h"

namespace shardscope {

/// How many of the cluster's devices the job fills, in order. 0 where each process has a host to itself, as a parameter
/// server's trainers do on CPUs.
int ranksOnDevices(const Workspace& workspace);

/// The first and the last host of a job with their devices, links and NICs, above what calls and matrix products
/// reach on them.
class ClusterScene : public Scene {
public:
    /// `ranks` is the job's, or 0 if there is none. The picture fills `room`, unless that is too small to read.
    ClusterScene(Cluster cluster, int ranks, QSizeF room = {960, 640});

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    struct DeviceCell {
        Rank rank = 0;
        int nic = 0;
        QRectF box;
    };
    struct HostCard {
        int host = 0;
        int deviceCount = 0;
        QRectF box;
        QRectF fabric;
        std::vector<DeviceCell> devices;
        std::map<int, QRectF> nics;
    };

    HostCard layOutHost(Rank member, const QRectF& box) const;
    void paintHost(QPainter& painter, const HostCard& card, const Theme& theme) const;
    QString oddLinksText() const;

    Cluster m_cluster;
    int m_ranks;
    QSizeF m_size;
    QString m_trust;
    QRectF m_network;
    std::vector<HostCard> m_hosts;
    std::vector<PlotFigure> m_plots;
};

/// The cluster that a workspace ran on or was fitted to; null if it has none.
const Cluster* clusterShownBy(const Workspace& workspace);

} // namespace shardscope
