#include "ui/scene/cluster_scene.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/paint.h"
#include "workspace/calibration.h"

#include <QPainter>

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

constexpr qreal kClusterMargin = 16, kHostCardHeight = 146, kHostCardGap = 84;
constexpr int kMostDevicesDrawn = 16;

std::string rateText(double bandwidth) {
    return bandwidth > 0 ? formatBandwidth(bandwidth) : std::string(kUnknownText);
}

std::string clusterLinkText(const Link& link) {
    return fmt::format("{}, {} a hop", rateText(link.bandwidth), formatTime(link.latency));
}

std::string clusterDeviceText(const Device& device) {
    const auto peak = [](double flops) {
        return flops > 0 ? fmt::format("{:.4g}", flops / 1e12) : std::string(kUnknownText);
    };
    return fmt::format("Each {}: {} at {}; {} TFLOPS in float16 and {} in float32", device.model,
                       formatBytes(device.memory > 0 ? device.memory : kUnknownBytes), rateText(device.memoryBandwidth),
                       peak(device.flops16), peak(device.flops32));
}

/// Bus bandwidth, as nccl-tests reports it.
Plot callRatePlot(const Cluster& cluster, int ranks) {
    Plot plot{.title = "What calls reach",
              .x = {.label = "message", .unit = PlotUnit::Bytes, .log = true},
              .y = {.label = "bus bandwidth", .unit = PlotUnit::Bandwidth, .low = 0}};
    const auto sweep = [&](const std::string& name, CommKind kind, const std::vector<Rank>& members) {
        PlotSeries series{.name = qt(name)};
        const auto n = static_cast<double>(members.size());
        for (Bytes bytes = 1 << 14; bytes <= Bytes{1} << 32; bytes *= 2) {
            const CallPrice price = priceCall(cluster, kind, members, bytes);
            const double moved = static_cast<double>(bytes) * 2 * (n - 1) / n;
            series.points.emplace_back(bytes, moved / static_cast<double>(price.time) * 1e9);
            series.notes << qt(fmt::format("{}, {}", formatTime(price.time), nameOf(price.algorithm)));
        }
        plot.series.push_back(std::move(series));
    };
    const auto firstRanks = [](int count) {
        std::vector<Rank> members(count);
        std::iota(members.begin(), members.end(), 0);
        return members;
    };
    int onFirstHost = 1;
    while (cluster.hostOf(onFirstHost) == cluster.hostOf(0))
        ++onFirstHost;
    const int everyone = std::max(ranks, 2 * onFirstHost);
    if (onFirstHost > 1)
        sweep(fmt::format("all_reduce of {}", onFirstHost), CommKind::AllReduce, firstRanks(onFirstHost));
    sweep("of " + formatCount(everyone), CommKind::AllReduce, firstRanks(everyone));
    if (onFirstHost == 1)
        plot.series.back().name.prepend("all_reduce ");
    sweep("send off host", CommKind::Send, {0, onFirstHost});
    return plot;
}

Plot productRatePlot(const Cluster& cluster) {
    Plot plot{.title = "What square matrix products reach",
              .x = {.label = "side", .unit = PlotUnit::Count, .log = true},
              .y = {.label = "share of the peak", .unit = PlotUnit::Percent, .low = 0, .high = 1}};
    for (const auto& [dtype, peak] :
         {std::pair(DType::Float16, cluster.device.flops16), {DType::Float32, cluster.device.flops32}}) {
        PlotSeries series{.name = qt(nameOf(dtype))};
        for (std::int64_t side = 64; side <= 16384 && peak > 0; side *= 2) {
            const double flops = 2 * static_cast<double>(side * side * side);
            const Nanos time = cluster.computeTime({flops, 3 * side * side * sizeOf(dtype), dtype, side, side, side});
            series.points.emplace_back(side, flops / static_cast<double>(time) * 1e9 / peak);
            series.notes << qt(formatTime(time));
        }
        plot.series.push_back(std::move(series));
    }
    return plot;
}

} // namespace

int ranksOnDevices(const Workspace& workspace) {
    const int ranks = workspace.job ? static_cast<int>(workspace.job->ranks.size()) : 0;
    if (ranks == 0 || !workspace.ps || !workspace.recording)
        return ranks;
    const auto isElsewhere = [&](const Process& process) {
        return process.rank >= 0 && process.host != workspace.job->cluster.hostOf(process.rank);
    };
    return std::ranges::any_of(workspace.recording->processes, isElsewhere) ? 0 : ranks;
}

ClusterScene::ClusterScene(Cluster cluster, int ranks, QSizeF room)
    : m_cluster(std::move(cluster)), m_ranks(ranks), m_size(room.expandedTo({700, 540})),
      m_trust(qt("Times are " + predictionOf(m_cluster).summary() + ".")) {
    const qreal width = m_size.width() - 2 * kClusterMargin;
    m_network = {kClusterMargin, kClusterMargin + kTitleHeight + paragraphHeight(m_trust, Theme::font(), width) + 10,
                 width, 26};
    const qreal cardWidth = (width - kHostCardGap) / 2;
    const QRectF first(kClusterMargin, m_network.bottom() + 18, cardWidth, kHostCardHeight);
    m_hosts.push_back(layOutHost(0, first));
    m_hosts.push_back(
        layOutHost(std::max(ranks - 1, m_hosts.front().deviceCount), first.translated(cardWidth + kHostCardGap, 0)));

    const qreal top = first.bottom() + (m_cluster.links.empty() ? 12 : 32);
    const QRectF left(kClusterMargin, top, width / 2 - 8, std::min(m_size.height() - top - 8, width / 2));
    m_plots.emplace_back(callRatePlot(m_cluster, ranks), left);
    m_plots.emplace_back(productRatePlot(m_cluster), left.translated(width / 2 + 8, 0));
}

ClusterScene::HostCard ClusterScene::layOutHost(Rank member, const QRectF& box) const {
    HostCard card{.host = m_cluster.hostOf(member), .box = box};
    const Rank first = member - placeInHost(m_cluster, member);
    while (m_cluster.hostOf(first + card.deviceCount) == card.host)
        ++card.deviceCount;
    const int drawn = std::min(card.deviceCount, kMostDevicesDrawn);
    const qreal pitch = std::min((box.width() - 16) / drawn, 64.0);
    const qreal left = box.center().x() - pitch * drawn / 2;
    for (int place = 0; place < drawn; ++place) {
        const QRectF cell(left + place * pitch + 2, box.top() + 42, pitch - 4, 34);
        const int nic = nicOf(m_cluster, first + place);
        card.devices.push_back({first + place, nic, cell});
        card.nics[nic] |= QRectF(cell.left(), box.top() + 10, cell.width(), 18);
    }
    card.fabric = {box.left() + 10, box.top() + 90, box.width() - 20, 24};
    return card;
}

QString ClusterScene::oddLinksText() const {
    std::vector<std::string> links;
    for (const auto& [ends, link] : m_cluster.links)
        if (ends.first < ends.second || !m_cluster.links.contains({ends.second, ends.first}))
            links.push_back(fmt::format("{}–{} at {}", ends.first, ends.second, rateText(link.bandwidth)));
    return qt("Links of their own (dashed devices): " + listInWords(links, 4));
}

void ClusterScene::paintHost(QPainter& painter, const HostCard& card, const Theme& theme) const {
    drawBox(painter, card.box, theme.surface, theme.border, 8);
    for (const auto& [index, nic] : card.nics) {
        painter.setPen(QPen(theme.communication, 2));
        painter.drawLine(QPointF(nic.center().x(), m_network.bottom()), QPointF(nic.center().x(), nic.top()));
        drawBox(painter, nic, theme.tint(theme.communication), theme.communication);
        drawLabel(painter, nic, "NIC", Theme::font(10), theme.text, Qt::AlignCenter);
    }
    for (const DeviceCell& device : card.devices) {
        const qreal x = device.box.center().x();
        painter.setPen(QPen(theme.dimText, 1));
        painter.drawLine(QPointF(x, card.nics.at(device.nic).bottom()), QPointF(x, device.box.top()));
        painter.setPen(QPen(theme.memory, 3, Qt::SolidLine, Qt::FlatCap));
        painter.drawLine(QPointF(x, device.box.bottom()), QPointF(x, card.fabric.top()));
        const bool used = m_ranks == 0 || device.rank < m_ranks;
        drawBox(painter, device.box, used ? theme.tint(theme.compute, 0.3) : theme.canvas,
                used ? theme.compute : theme.border);
        drawLabel(painter, device.box, used ? QString::number(device.rank) : "idle",
                  Theme::font(used && device.rank < 1000 ? 12 : 9, used ? QFont::DemiBold : QFont::Normal),
                  used ? theme.text : theme.dimText, Qt::AlignCenter);
        if (const auto odd = m_cluster.links.lower_bound({device.rank, 0});
            odd != m_cluster.links.end() && odd->first.first == device.rank) {
            painter.setPen(QPen(theme.text, 1.5, Qt::DashLine));
            painter.setBrush(Qt::NoBrush);
            painter.drawRoundedRect(device.box.adjusted(2.5, 2.5, -2.5, -2.5), 3, 3);
        }
    }
    drawBox(painter, card.fabric, theme.tint(theme.memory), theme.memory);
    drawLabel(painter, card.fabric, qt("Each device: " + clusterLinkText(m_cluster.withinHost)), Theme::font(),
              theme.text, Qt::AlignCenter);
    const bool used = m_ranks == 0 || card.devices.front().rank < m_ranks;
    const std::string note = !used ? ", not needed by this job"
                             : card.deviceCount > kMostDevicesDrawn
                                 ? fmt::format(", the first {} drawn", kMostDevicesDrawn)
                                 : "";
    drawLabel(painter, QRectF(card.fabric.left(), card.fabric.bottom() + 4, card.fabric.width(), 24),
              qt(fmt::format("Host {}: {}{}", formatCount(card.host), formatCount(card.deviceCount, "device"), note)),
              Theme::font(12, QFont::DemiBold), used ? theme.text : theme.dimText, Qt::AlignCenter);
}

void ClusterScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    painter.setRenderHint(QPainter::Antialiasing);
    const std::string job = m_ranks == 0 ? ""
                                         : fmt::format(": {} on {}", formatCount(m_ranks, "rank"),
                                                       formatCount(m_cluster.hostOf(m_ranks - 1) + 1, "host"));
    const QRectF head(kClusterMargin, kClusterMargin, m_network.width(), kTitleHeight);
    drawTitle(painter, head, qt(m_cluster.name + job), qt(clusterDeviceText(m_cluster.device)), theme);
    drawParagraph(painter, QRectF(head.bottomLeft(), m_network.topRight()), m_trust, Theme::font(), theme.text);

    drawBox(painter, m_network, theme.tint(theme.communication), theme.communication, 13);
    drawLabel(painter, m_network, qt("Network. Each NIC: " + clusterLinkText(m_cluster.betweenHosts)), Theme::font(),
              theme.text, Qt::AlignCenter);
    for (const HostCard& card : m_hosts)
        paintHost(painter, card, theme);
    const QRectF& first = m_hosts.front().box;
    if (const int between = m_hosts.back().host - m_hosts.front().host - 1; between > 0) {
        const QRectF gap(first.right(), first.center().y() - 18, kHostCardGap, 18);
        drawLabel(painter, gap, qt(formatCount(between) + " more"), Theme::font(), theme.dimText, Qt::AlignCenter);
        drawLabel(painter, gap.translated(0, 18), between == 1 ? "host" : "hosts", Theme::font(), theme.dimText,
                  Qt::AlignCenter);
    }
    if (!m_cluster.links.empty())
        drawLabel(painter, QRectF(kClusterMargin, first.bottom() + 6, m_network.width(), 18), oddLinksText(),
                  Theme::font(), theme.text);
    for (const PlotFigure& plot : m_plots)
        plot.paint(painter, theme);
}

std::optional<Hit> ClusterScene::hitAt(QPointF point) const {
    for (const PlotFigure& plot : m_plots)
        if (const std::optional<PlotHit> hit = plot.hitAt(point))
            return Hit{{}, hit->tooltip, hit->bounds};
    for (const HostCard& card : m_hosts) {
        for (const DeviceCell& device : card.devices) {
            const auto sharers = std::ranges::count(card.devices, device.nic, &DeviceCell::nic);
            if (const QRectF& nic = card.nics.at(device.nic); nic.contains(point))
                return Hit{{},
                           qt(fmt::format("NIC {} of host {}, for {}\n{}", device.nic, card.host,
                                          formatCount(sharers, "device"), clusterLinkText(m_cluster.betweenHosts))),
                           nic};
            if (!device.box.contains(point))
                continue;
            Hit hit{{},
                    qt(fmt::format("Rank {}, on host {} and its NIC {}\n{}", device.rank, card.host, device.nic,
                                   clusterDeviceText(m_cluster.device))),
                    device.box};
            if (device.rank < m_ranks)
                hit.selection.process = device.rank;
            return hit;
        }
    }
    return std::nullopt;
}

const Cluster* clusterShownBy(const Workspace& workspace) {
    if (workspace.prediction && workspace.prediction->report)
        return &workspace.prediction->report->cluster;
    return workspace.job ? &workspace.job->cluster : nullptr;
}

Result<std::unique_ptr<Scene>> makeClusterScene(const ViewState& state, const SceneOptions& options, Progress&) {
    const Cluster* cluster = clusterShownBy(*state.workspace);
    if (cluster == nullptr)
        return fail("nothing here is simulated or calibrated, so there is no cluster to draw");
    const int ranks = ranksOnDevices(*state.workspace);
    return std::make_unique<ClusterScene>(*cluster, ranks, QSizeF(options.width > 0 ? options.width : 960, 640));
}

} // namespace shardscope
