#include "workspace/tables_messages.h"

#include <algorithm>

namespace shardscope {
namespace {

std::optional<ps::MessageId> selectedMessage(const Workspace& workspace, Moment cursor, const Selection& selection) {
    const std::vector<Flow>& flows = workspace.recording->flows;
    if (!selection.flow || *selection.flow >= flows.size() ||
        flows[*selection.flow].detail >= workspace.ps->messages.size())
        return std::nullopt;
    const ps::MessageId id = flows[*selection.flow].detail;
    const ps::Exchange& message = workspace.ps->messages[id];
    const Moment last = message.replied != kNever ? message.replied : stopOf(message);
    return cursor >= message.sent && cursor <= last ? std::optional(id) : std::nullopt;
}

/// How many of `order` have taken effect.
std::size_t countUntil(const PsReport& report, std::span<const ps::MessageId> order, Moment moment) {
    return std::ranges::upper_bound(order, moment, {}, [&](ps::MessageId id) { return stopOf(report.messages[id]); }) -
           order.begin();
}

} // namespace

Moment stopOf(const ps::Exchange& message) {
    return message.served != kNever ? message.served : message.arrived != kNever ? message.arrived : message.sent;
}

std::vector<ps::MessageId> messageOrder(const PsReport& report, std::optional<int> table,
                                        std::optional<ProcessId> process) {
    std::vector<std::pair<Moment, ps::MessageId>> stops;
    for (ps::MessageId id = 0; id < report.messages.size(); ++id) {
        const ps::Exchange& message = report.messages[id];
        if (message.worker >= 0 && (!table || message.table == *table) &&
            (!process || message.worker == *process || report.processOf(message.server) == *process))
            stops.emplace_back(stopOf(message), id);
    }
    std::sort(stops.begin(), stops.end());
    std::vector<ps::MessageId> order;
    order.reserve(stops.size());
    for (const auto& stop : stops)
        order.push_back(stop.second);
    return order;
}

std::size_t placeInOrder(const PsReport& report, std::span<const ps::MessageId> order, ps::MessageId message) {
    const auto rank = [&](ps::MessageId id) { return std::pair(stopOf(report.messages[id]), id); };
    return std::ranges::lower_bound(order, rank(message), {}, rank) - order.begin();
}

std::optional<ps::MessageId> messageAt(const Workspace& workspace, std::span<const ps::MessageId> order, Moment cursor,
                                       const Selection& selection) {
    if (const auto selected = selectedMessage(workspace, cursor, selection))
        return selected;
    const std::size_t count = countUntil(*workspace.ps, order, cursor);
    return count > 0 ? std::optional(order[count - 1]) : std::nullopt;
}

std::optional<ps::MessageId> messageBeside(const Workspace& workspace, std::span<const ps::MessageId> order,
                                           Moment cursor, const Selection& selection, Direction direction) {
    const PsReport& report = *workspace.ps;
    const std::optional<ps::MessageId> now = messageAt(workspace, order, cursor, selection);
    // The messages before the cursor's end at `before`, and those after it start at `after`.
    std::size_t after = countUntil(report, order, cursor), before = after;
    if (now && (selectedMessage(workspace, cursor, selection) || stopOf(report.messages[*now]) == cursor)) {
        before = placeInOrder(report, order, *now);
        after = before + (before < order.size() && order[before] == *now ? 1 : 0);
    }
    if (direction == Direction::Forwards)
        return after < order.size() ? std::optional(order[after]) : std::nullopt;
    return before > 0 ? std::optional(order[before - 1]) : std::nullopt;
}

Located locateMessage(const Workspace& workspace, ps::MessageId message, const Selection& selection) {
    const ps::Exchange& exchange = workspace.ps->messages[message];
    Located located{{.process = selection.process, .table = selection.table, .key = selection.key}, stopOf(exchange)};
    const std::vector<Flow>& flows = workspace.recording->flows;
    const auto flow = std::find_if(std::ranges::lower_bound(flows, exchange.sent, {}, &Flow::sent), flows.end(),
                                   [&](const Flow& one) { return one.detail == message; });
    if (flow != flows.end())
        located.selection.flow = flow - flows.begin();
    return located;
}

std::optional<Moment> latePushOfRows(const PsReport& report) {
    std::vector<const ps::Exchange*> pushes;
    for (const ps::Exchange& message : report.messages)
        if (ps::isPush(message.command) && message.keys > 0 && message.step >= 0 && message.served != kNever)
            pushes.push_back(&message);
    if (pushes.empty())
        return std::nullopt;
    return std::ranges::max(std::span(pushes).last((pushes.size() + 4) / 5), {}, &ps::Exchange::keys)->served;
}

} // namespace shardscope
