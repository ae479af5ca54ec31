#include "base/units.h"
#include "ui/scene/tables_parts.h"
#include "workspace/tables_text.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

ps::ServerLoad sumOfServers(const ps::Load& load, const TablesBins& bins, int bin) {
    ps::Load part(0, 0);
    part.byServer.assign(load.byServer.begin() + bins.first(bin), load.byServer.begin() + bins.end(bin));
    return part.total();
}

/// "9,999", "12.3k", "4.56M". Tooltips have the exact figure.
QString briefCount(std::int64_t count) {
    if (count < 10'000)
        return qt(formatCount(count));
    auto scaled = static_cast<double>(count) / 1000;
    std::size_t unit = 0;
    for (; scaled >= 999.5; ++unit)
        scaled /= 1000;
    return QString::number(scaled, 'g', 3) + "kMGTPE"[unit];
}

double shareOfMost(std::int64_t value, std::int64_t most) {
    return most > 0 ? static_cast<double>(value) / static_cast<double>(most) : 0;
}

void drawByteMatrix(const TablesCanvas& canvas, const QRectF& box, bool pulls, const TablesBins& workers,
                    const TablesBins& servers, Bytes most) {
    const ps::Load& load = canvas.load();
    const Theme& theme = canvas.theme;
    const std::vector<Bytes> bytes = binnedBytes(load, pulls ? load.pulled : load.pushed, workers, servers);
    drawPlotMarker(canvas.painter, box.topLeft() + QPointF(5, 8), pulls ? 0 : 1,
                   pulls ? canvas.pullColor() : canvas.pushColor(), {}, 4);
    canvas.small({box.left() + 14, box.top(), box.width() - 14, 16},
                 (pulls ? "pulled " : "pushed ") + qt(formatBytes(pulls ? load.total().pulled : load.total().pushed)),
                 theme.text);
    const qreal left = box.left() + std::ceil(textWidth("t" + QString::number(load.workers - 1), Theme::font(10))) + 5;
    const qreal top = box.top() + 32;
    const QSizeF cell(std::min((box.right() - left) / servers.count(), 90.0),
                      std::min((box.bottom() - top) / workers.count(), 44.0));
    const int labelledRows = static_cast<int>(std::ceil(12 / cell.height()));
    const int labelledColumns = static_cast<int>(
        std::ceil((textWidth("s" + QString::number(load.servers - 1), Theme::font(10)) + 3) / cell.width()));
    const qreal gap = std::min(cell.width(), cell.height()) >= 8 ? 1 : 0;
    const ps::Exchange* current =
        canvas.picture.message ? &canvas.workspace().ps->messages[*canvas.picture.message] : nullptr;
    std::optional<QRectF> marked;
    for (int worker = 0; worker < workers.count(); ++worker)
        for (int server = 0; server < servers.count(); ++server) {
            const QRectF at(QPointF(std::round(left + server * cell.width()), std::round(top + worker * cell.height())),
                            QPointF(std::round(left + (server + 1) * cell.width()) - gap,
                                    std::round(top + (worker + 1) * cell.height()) - gap));
            if (server == 0 && worker % labelledRows == 0)
                drawLabel(canvas.painter, {box.left(), at.center().y() - 6, left - box.left() - 4, 12},
                          "t" + QString::number(workers.first(worker)), Theme::font(10), theme.dimText, Qt::AlignRight);
            if (worker == 0 && server % labelledColumns == 0)
                drawLabel(canvas.painter, {at.center().x() - 20, top - 14, 40, 12},
                          "s" + QString::number(servers.first(server)), Theme::font(10), theme.dimText,
                          Qt::AlignCenter);
            const Bytes value = bytes[worker * servers.count() + server];
            const QColor fill = value > 0 ? Theme::magnitudeColor(shareOfMost(value, most)) : theme.surface;
            canvas.painter.fillRect(at, fill);
            if (cell.height() >= 13 && cell.width() >= 44)
                drawLabel(canvas.painter, at, value > 0 ? qt(formatBytes(value)) : "none", Theme::font(10),
                          value > 0 ? Theme::textOn(fill) : theme.dimText, Qt::AlignCenter, Qt::ElideNone);
            if (current != nullptr && (pulls ? ps::isPull(current->command) : ps::isPush(current->command)) &&
                workers.of(current->worker) == worker && servers.of(current->server) == server)
                marked = at;
            if (canvas.hits != nullptr)
                canvas.hits->push_back({canvas.picking(load.workers + servers.first(server)),
                                        QString(pulls ? "trainer %1 pulled from server %2\n%3 (%4 bytes, both ways)"
                                                      : "trainer %1 pushed to server %2\n%3 (%4 bytes, both ways)")
                                            .arg(workers.label(worker), servers.label(server), qt(formatBytes(value)),
                                                 qt(formatCount(value))),
                                        at});
        }
    if (marked) {
        drawBox(canvas.painter, *marked, Qt::NoBrush, theme.canvas, 0, 2);
        drawBox(canvas.painter, marked->adjusted(-1.5, -1.5, 1.5, 1.5), Qt::NoBrush, theme.cursor, 2, 2);
    }
}

} // namespace

std::vector<Bytes> binnedBytes(const ps::Load& load, std::span<const Bytes> cells, const TablesBins& workers,
                               const TablesBins& servers) {
    std::vector<Bytes> sums(static_cast<std::size_t>(workers.count()) * servers.count());
    for (int worker = 0; worker < load.workers; ++worker)
        for (int server = 0; server < load.servers; ++server)
            sums[workers.of(worker) * servers.count() + servers.of(server)] += cells[load.cell(worker, server)];
    return sums;
}

QString serverTooltip(const ps::Load& load, const TablesBins& bins, int bin) {
    const ps::ServerLoad sum = sumOfServers(load, bins, bin);
    std::string text =
        "\n" + formatCount(sum.rows, "row") + " stored" + (sum.stored >= 0 ? ", " + formatBytes(sum.stored) : "");
    if (load.workers > 0)
        text += fmt::format("\n{} for {}\n{} pulled, {} pushed", formatCount(sum.requests, "request"),
                            formatCount(sum.keys, "row"), formatBytes(sum.pulled), formatBytes(sum.pushed));
    return (bins.each == 1 ? "server " : "servers ") + bins.label(bin) + qt(text);
}

void drawTablesMatrices(const TablesCanvas& canvas, const QRectF& whole) {
    const ps::Load& load = canvas.load();
    const QRectF box = canvas.heading(whole, "Bytes", "by trainer (t) and server (s)").adjusted(0, 0, 0, -24);
    // Side by side, unless a few trainers on many servers read better one above the other.
    const bool stacked = load.servers > 3 && load.workers * 14 + 38 <= box.height() / 2;
    const QSizeF each = stacked ? QSizeF(box.width(), box.height() / 2 - 3) : QSizeF(box.width() / 2 - 7, box.height());
    const TablesBins workers(load.workers, static_cast<int>((each.height() - 32) / 2.5));
    const TablesBins servers(load.servers, static_cast<int>((each.width() - 30) / 2.5));
    const Bytes most = std::max(std::ranges::max(binnedBytes(load, load.pulled, workers, servers)),
                                std::ranges::max(binnedBytes(load, load.pushed, workers, servers)));
    drawByteMatrix(canvas, {box.topLeft(), each}, true, workers, servers, most);
    drawByteMatrix(canvas, {box.bottomRight() - QPointF(each.width(), each.height()), each}, false, workers, servers,
                   most);
    drawColorScale(canvas.painter, {whole.left(), whole.bottom() - 16, std::min(whole.width(), 240.0), 16}, "0",
                   qt(formatBytes(most)), canvas.theme);
}

void drawTablesServers(const TablesCanvas& canvas, const QRectF& whole) {
    const ps::Load& load = canvas.load();
    const Theme& theme = canvas.theme;
    const double imbalance = load.imbalance();
    QRectF box = canvas.heading(whole, "Servers",
                                std::isnan(imbalance) || load.servers == 1
                                    ? qt(formatCount(load.total().rows, "row"))
                                    : QString("busiest: %1 × the mean bytes").arg(imbalance, 0, 'f', 2));
    const bool served = load.workers > 0;
    const TablesBins bins(load.servers, static_cast<int>((box.height() - 16) / 11));
    std::vector<ps::ServerLoad> sums;
    std::int64_t mostRows = 0, mostOther = 0, mostKeys = 0;
    const auto other = [&](const ps::ServerLoad& sum) { return served ? sum.requests : sum.stored; };
    for (int bin = 0; bin < bins.count(); ++bin) {
        mostRows = std::max(mostRows, sums.emplace_back(sumOfServers(load, bins, bin)).rows);
        mostOther = std::max(mostOther, other(sums.back()));
        mostKeys = std::max(mostKeys, sums.back().keys);
    }
    const qreal height = std::min(std::floor((box.height() - 16) / bins.count()), 24.0);
    const QFont font = Theme::font(height < 14 ? 10 : 11);
    const qreal names = std::ceil(textWidth("s" + bins.label(bins.count() - 1), font)) + 10;
    const qreal column = (box.width() - names) / (served ? 3 : 2);
    canvas.small({box.left() + names, box.top(), column, 14}, "rows stored", theme.dimText);
    canvas.small({box.left() + names + column, box.top(), column, 14}, served ? "requests" : "memory", theme.dimText);
    if (served)
        canvas.small({box.left() + names + 2 * column, box.top(), column, 14}, "rows served", theme.dimText);
    const std::optional<ProcessId> chosen = canvas.picture.state.selection.process;
    for (int bin = 0; bin < bins.count(); ++bin) {
        const ps::ServerLoad& sum = sums[bin];
        const QRectF line(box.left(), box.top() + 16 + bin * height, box.width(), height);
        if (chosen && *chosen >= load.workers && bins.of(*chosen - load.workers) == bin)
            drawBox(canvas.painter, line.adjusted(-3, 0, 0, 0), theme.tint(theme.accent, 0.14));
        drawLabel(canvas.painter, line, "s" + bins.label(bin), font, theme.text);
        const auto bar = [&](qreal left, double share, const QString& text, const QString& widest,
                             const QColor& color) {
            const qreal length = share * std::max(0.0, column - textWidth(widest, font) - 16);
            const qreal inset = height >= 16 ? 4 : 2;
            if (share > 0)
                drawBox(canvas.painter, {left, line.top() + inset, std::max(length, 1.5), height - 2 * inset}, color,
                        {}, 2);
            drawLabel(canvas.painter, {left + length + (share > 0 ? 5 : 0), line.top(), column - length - 5, height},
                      text, font, share > 0 ? theme.text : theme.dimText);
        };
        const bool idle = sum.rows == 0 && sum.keys == 0 && mostRows > 0;
        bar(line.left() + names, shareOfMost(sum.rows, mostRows), idle ? "0 · idle" : briefCount(sum.rows),
            briefCount(mostRows), theme.sparse);
        const auto text = [&](std::int64_t value) { return served ? briefCount(value) : qt(formatBytes(value)); };
        bar(line.left() + names + column, shareOfMost(other(sum), mostOther), text(other(sum)), text(mostOther),
            served ? theme.waiting : theme.memory);
        if (served)
            bar(line.left() + names + 2 * column, shareOfMost(sum.keys, mostKeys), briefCount(sum.keys),
                briefCount(mostKeys), theme.memory);
        if (canvas.hits != nullptr)
            canvas.hits->push_back(
                {canvas.picking(load.workers + bins.first(bin)), serverTooltip(load, bins, bin), line});
    }
}

void drawTablesKeys(const TablesCanvas& canvas, const QRectF& whole) {
    const Theme& theme = canvas.theme;
    const ps::Plan& plan = *tablesPlanOf(canvas.workspace());
    const bool ran = canvas.workspace().ps != nullptr;
    const QRectF box =
        canvas.heading(whole, "Top keys", ran ? "click one for its life" : "by their share of a table's ids");
    constexpr qreal kLine = 18;
    std::span<const ps::HotKey> keys = canvas.load().hotKeys;
    keys = keys.first(std::min(keys.size(), static_cast<std::size_t>((box.height() - 16) / kLine)));
    if (keys.empty()) {
        drawBox(canvas.painter, box, theme.surface);
        canvas.small(box, canvas.picture.counting ? "Counting…" : "No key has reached a server yet", theme.dimText,
                     Qt::AlignCenter);
        return;
    }
    const bool mixed = std::ranges::any_of(keys, [&](const ps::HotKey& hot) { return hot.table != keys[0].table; });
    const auto keyText = [&](const ps::HotKey& hot) {
        return QString::number(hot.traffic.key) + (mixed ? " · " + qt(nameOfTable(plan, hot.table)) : "");
    };
    const QFont font = Theme::font(11);
    qreal keyWidth = 30, slotWidth = 24;
    double most = 0;
    for (const ps::HotKey& hot : keys) {
        keyWidth = std::max(keyWidth, textWidth(keyText(hot), font));
        slotWidth = std::max(slotWidth, std::min(textWidth(qt(hot.slot), font), 60.0));
        most = std::max(most, hot.traffic.share);
    }
    constexpr qreal kServer = 44, kLast = 58, kShare = 36;
    keyWidth = std::min(keyWidth + 10, box.width() - slotWidth - kServer - kLast - kShare - 10);
    const auto cells = [&](qreal top, const QStringList& texts, const QColor& color) {
        drawLabel(canvas.painter, {box.left(), top, keyWidth - 4, kLine}, texts[0], font, color, Qt::AlignLeft,
                  Qt::ElideMiddle);
        qreal left = box.left() + keyWidth;
        int index = 0;
        for (const qreal width : {slotWidth + 2, kServer, kShare + 6}) {
            canvas.small({left, top, width, kLine}, texts[++index], color, Qt::AlignRight);
            left += width;
        }
        canvas.small({box.right() - kLast, top, kLast, kLine}, texts[4], color, Qt::AlignRight);
        return left + 6;
    };
    cells(box.top() - 2, {"key", "slot", "server", "share", ran ? "staleness" : "pushes"}, theme.dimText);
    const Selection& selection = canvas.picture.state.selection;
    qreal top = box.top() + 16;
    for (const ps::HotKey& hot : keys) {
        const ps::KeyTraffic& key = hot.traffic;
        const QRectF line(box.left() - 3, top, box.width() + 6, kLine);
        if (selection.key == key.key && selection.table == hot.table)
            drawBox(canvas.painter, line, theme.tint(theme.accent, 0.14));
        const QString last = !ran                 ? qt(formatCount(key.pushes))
                             : key.staleness >= 0 ? QString::number(key.staleness, 'f', 1)
                                                  : qt(kUnknownText);
        const qreal left = cells(top,
                                 {keyText(hot), qt(hot.slot.empty() ? kUnknownText : hot.slot),
                                  QString::number(key.server), qt(formatPercent(key.share)), last},
                                 theme.text);
        if (const qreal room = box.right() - 34 - left; room >= 16 && most > 0)
            drawBox(canvas.painter, {left, top + 5, std::max(1.5, room * key.share / most), kLine - 10}, theme.sparse,
                    {}, 2);
        if (canvas.hits != nullptr)
            canvas.hits->push_back(
                {{.process = selection.process, .table = hot.table, .key = key.key},
                 qt(fmt::format("key {} of {}, on server {}\n{}, in {} and {}", key.key, nameOfTable(plan, hot.table),
                                key.server, formatCount(key.ids, "id"), formatCount(key.pulls, "pull"),
                                formatCount(key.pushes, "push", "pushes"))),
                 line});
        top += kLine;
    }
}

} // namespace shardscope
