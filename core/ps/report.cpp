#include "ps/report.h"

#include "base/units.h"
#include "ps/table_store.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

using EventKind = KeyEvent::Kind;

const SparseLayout& layoutIn(const PsReport& report, int table) {
    return report.specs->layouts.at(table);
}

std::optional<std::size_t> placeIn(const Exchange& message, Key key) {
    if (!message.rows)
        return std::nullopt;
    const auto found = std::ranges::lower_bound(message.rows->keys, key);
    if (found == message.rows->keys.end() || *found != key)
        return std::nullopt;
    return found - message.rows->keys.begin();
}

/// Calls `visit` with each message of the table that the server had served by `moment`, while it gives true.
template <typename Visit>
void forEachServed(const PsReport& report, int table, int server, Moment moment, Visit visit) {
    for (const MessageId id : report.servedOrder[server]) {
        const Exchange& message = report.messages[id];
        if (message.served > std::min(moment, report.detailUntil) || (message.table == table && !visit(id, message)))
            return;
    }
}

/// Does to one key what a message did, and gives what the message carried for it.
Floats replayKey(SparseStore& store, MessageId id, const Exchange& message, std::size_t place) {
    const Rows& rows = *message.rows;
    const Key key = rows.keys[place];
    if (isPull(message.command)) {
        Floats pulled(store.layout().pulledSize());
        store.pull(key, pulled.data());
        return pulled;
    }
    if (message.command == Command::BeginPass) {
        store.reserve(key);
        return {};
    }
    if (message.command == Command::Load)
        store.put(key, rows.row(place).first(rows.counts[place]));
    else
        store.push(rows, place, id);
    return {rows.row(place).begin(), rows.row(place).end()};
}

/// The same for a message that concerns all rows. True if it saved one.
bool replayAll(SparseStore& store, const Exchange& message, std::uint64_t seed) {
    bool saved = false;
    if (message.command == Command::Save)
        store.save(message.mode, [&](Key, std::span<const float>) { saved = true; });
    else if (message.command == Command::Shrink)
        store.shrink();
    else if (message.command == Command::SetDate)
        store.passDays(message.mode);
    else if (message.command == Command::Revert)
        store.startPatch();
    else if (message.command == Command::Restart)
        store = SparseStore(store.layout(), seed);
    else if (message.command == Command::PushSparse && message.rows)
        store.decayOthers(*message.rows);
    return saved;
}

bool changesRows(const SparseLayout& layout, const Exchange& message) {
    return message.rows && (!isPull(message.command) || layout.createsOnPull);
}

std::string ruleText(const SparseRule& rule, const char* part, float gradient, float show, float before, float after) {
    return fmt::format("{} at the rate {:g} takes {} from {:g} to {:g}, on the gradient {:g}{}.", rule.name(),
                       rule.rate, part, before, after, gradient,
                       rule.dividesByShow() ? fmt::format(" over the show {:g}", show) : "");
}

std::string decayText(const SparseLayout& layout) {
    return fmt::format("Weight decay adds {:g} of the weight and {:g} of its sign to the gradient, for each sample.",
                       layout.l2, layout.l1);
}

void describePush(const SparseLayout& layout, const Exchange& message, KeyEvent& event) {
    const Floats &before = event.before, &after = event.after, &pushed = event.carried;
    event.kind = after.empty()                  ? EventKind::Refused
                 : before.empty()               ? EventKind::Created
                 : after.size() > before.size() ? EventKind::Extended
                                                : EventKind::Updated;
    if (after.empty()) {
        event.why = layout.admitAfter > 0
                        ? fmt::format("The key has not yet occurred {}.", formatCount(layout.admitAfter, "time"))
                        : "The draw does not admit the key.";
        return;
    }
    if (layout.geo()) {
        event.why = message.command == Command::GeoUpload
                        ? "Trainer 0 uploads its first values."
                        : fmt::format("The server adds the trainer's share of its drift: {:g} to the first value.",
                                      pushed.front());
        return;
    }
    if (layout.inert) {
        event.why = "On a CPU server CtrDymfAccessor updates nothing.";
        return;
    }
    const SparseLayout::Offsets& at = layout.at;
    const float show = layout.scalesByShow ? pushed[1] : 1, score = layout.scoreOf(after);
    const std::span<const float> gradient = std::span(pushed).last(layout.embedxWidth + 1);
    event.why = fmt::format("{} of {} bring show to {:g} and click to {:g}. ", formatCount(event.count, "id"),
                            formatCount(message.batches, "batch", "batches"), after[at.show], after[at.click]);
    if (layout.decaysWeights())
        event.why += decayText(layout) + " ";
    if (before.empty() && !layout.startsAtZero)
        event.why += fmt::format("embed_w is drawn, and {} takes it to {:g}.", layout.embed.name(), after[at.embedW]);
    else
        event.why += ruleText(layout.embed, "embed_w", gradient[0], show, before.empty() ? 0 : before[at.embedW],
                              after[at.embedW]);
    if (layout.embedxWidth == 0)
        return;
    if (before.size() > layout.head)
        event.why +=
            " " + ruleText(layout.embedx, "embedx_w[0]", gradient[1], show, before[at.embedxW], after[at.embedxW]);
    else if (after.size() > layout.head)
        event.why +=
            fmt::format(" The score {:g} reaches embedx_threshold {:g}, so embedx_w is drawn within ±{:g}, and "
                        "this push's gradient for it is dropped.",
                        score, layout.embedxThreshold, layout.embedx.range);
    else
        event.why += fmt::format(" The score {:g} is below embedx_threshold {:g}, so there is no embedx_w to train.",
                                 score, layout.embedxThreshold);
}

/// False if the message left the row alone.
bool describeMaintenance(const SparseLayout& layout, const Exchange& message, bool saved, KeyEvent& event) {
    if (event.before.empty() || (!saved && event.before == event.after))
        return false;
    const SparseLayout::Offsets& at = layout.at;
    if (message.command == Command::Restart) {
        event.kind = EventKind::Lost;
        event.why = "The server restarts without its rows.";
    } else if (message.command == Command::PushSparse) {
        event.kind = EventKind::Decayed;
        event.why = "The push does not name this key. " + decayText(layout);
    } else if (message.command == Command::Save) {
        event.kind = EventKind::Saved;
        event.why = fmt::format("A save in mode {} {} it; delta_score is now {:g} and unseen_days {:g}.", message.mode,
                                saved ? "writes" : "only ages", event.after[at.deltaScore], event.after[at.unseenDays]);
    } else if (event.after.empty()) {
        const float score = layout.scoreOf(event.before) * layout.decay;
        event.kind = EventKind::Evicted;
        event.why = score < layout.deleteThreshold
                        ? fmt::format("After decay by {:g} its score {:g} is below delete_threshold {:g}.",
                                      layout.decay, score, layout.deleteThreshold)
                        : fmt::format("Its unseen_days {:g} are past delete_after_unseen_days {:g}.",
                                      event.before[at.unseenDays], layout.deleteAfterDays);
    } else {
        event.kind = EventKind::Decayed;
        event.why = fmt::format("Show and click decay by {:g}: the score goes from {:g} to {:g}.", layout.decay,
                                layout.scoreOf(event.before), layout.scoreOf(event.after));
    }
    return true;
}

/// The updates of the row since the pusher first read it for this push. A GEO trainer reads before it trains.
int stalenessOf(const PsReport& report, const Exchange& push, std::span<const KeyEvent> earlier) {
    int updates = 0, atRead = -1;
    for (auto event = earlier.rbegin(); event != earlier.rend() && event->time >= push.basedOn; ++event) {
        const Exchange& message = report.messages[event->message];
        updates += isPush(message.command) && event->kind != EventKind::Decayed ? 1 : 0;
        if (message.command == Command::PullSparse && message.worker == push.worker)
            atRead = updates;
    }
    return atRead < 0 ? updates : atRead;
}

} // namespace

std::string_view nameOf(KeyEvent::Kind kind) {
    constexpr std::string_view kNames[] = {"pulled", "created", "extended", "updated", "refused",
                                           "saved",  "loaded",  "decayed",  "evicted", "lost"};
    return kNames[static_cast<int>(kind)];
}

std::vector<RowField> storedFields(const PsReport& report, int table) {
    return layoutIn(report, table).fields();
}

std::vector<RowField> pushedFields(const PsReport& report, int table) {
    return layoutIn(report, table).pushedFields();
}

std::vector<RowField> pulledFields(const PsReport& report, int table) {
    return layoutIn(report, table).pulledFields();
}

int serverOf(const PsReport& report, int table, Key key) {
    return layoutIn(report, table).serverOf(key);
}

int shardOf(const PsReport& report, int table, Key key) {
    return static_cast<int>(key % layoutIn(report, table).shards);
}

std::pair<int, int> shardsOf(const PsReport& report, int table, int server) {
    const auto [first, end] = layoutIn(report, table).shardsOf(server);
    return {static_cast<int>(first), static_cast<int>(end)};
}

std::int64_t rowCountAt(const PsReport& report, int table, int server, Moment moment) {
    for (const Series& series : report.growth) {
        if (series.table != table || series.server != server)
            continue;
        const auto after = std::ranges::upper_bound(series.points, moment, {}, &Point::time);
        return after == series.points.begin() ? 0 : static_cast<std::int64_t>(after[-1].value);
    }
    return 0;
}

std::vector<Key> keysAt(const PsReport& report, int table, int server, Moment moment) {
    const SparseLayout& layout = layoutIn(report, table);
    std::vector<Key> keys;
    forEachServed(report, table, server, moment, [&](MessageId, const Exchange& message) {
        if (changesRows(layout, message))
            keys.insert(keys.end(), message.rows->keys.begin(), message.rows->keys.end());
        return true;
    });
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    // Only where some were refused or evicted does it take a replay to tell which.
    if (std::ssize(keys) == rowCountAt(report, table, server, std::min(moment, report.detailUntil)))
        return keys;
    std::vector<Key> present;
    for (const StoredRow& row : rowsAt(report, table, keys, moment))
        if (!row.values.empty())
            present.push_back(row.key);
    return present;
}

std::vector<StoredRow> rowsAt(const PsReport& report, int table, std::span<const Key> keys, Moment moment) {
    const SparseLayout& layout = layoutIn(report, table);
    std::map<int, std::vector<Key>> byServer;
    for (const Key key : keys)
        byServer[layout.serverOf(key)].push_back(key);
    std::map<int, SparseStore> stores;
    for (auto& entry : byServer) {
        std::vector<Key>& wanted = entry.second;
        std::ranges::sort(wanted);
        wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
        SparseStore& store = stores.try_emplace(entry.first, layout, report.specs->seed).first->second;
        forEachServed(report, table, entry.first, moment, [&](MessageId id, const Exchange& message) {
            replayAll(store, message, report.specs->seed);
            if (!changesRows(layout, message))
                return true;
            if (wanted.size() < message.rows->keys.size()) {
                for (const Key key : wanted)
                    if (const auto place = placeIn(message, key))
                        replayKey(store, id, message, *place);
            } else {
                for (std::size_t place = 0; place < message.rows->keys.size(); ++place)
                    if (std::ranges::binary_search(wanted, message.rows->keys[place]))
                        replayKey(store, id, message, place);
            }
            return true;
        });
    }
    std::vector<StoredRow> rows;
    for (const Key key : keys) {
        const std::span<const float> values = stores.at(layout.serverOf(key)).find(key);
        rows.push_back({key, {values.begin(), values.end()}});
    }
    return rows;
}

Floats pulledRow(const PsReport& report, MessageId message, Key key) {
    const Exchange& pull = report.messages[message];
    if (pull.served > report.detailUntil || pull.served == kNever)
        return {};
    SparseStore store(layoutIn(report, pull.table), report.specs->seed);
    if (const Floats row = rowsAt(report, pull.table, {&key, 1}, pull.served).front().values; !row.empty())
        store.put(key, row);
    Floats pulled(store.layout().pulledSize());
    store.pull(key, pulled.data());
    return pulled;
}

std::vector<KeyEvent> lifeOf(const PsReport& report, int table, Key key) {
    const SparseLayout& layout = layoutIn(report, table);
    SparseStore store(layout, report.specs->seed);
    const auto row = [&] { return Floats(store.find(key).begin(), store.find(key).end()); };
    std::vector<KeyEvent> events;
    forEachServed(report, table, layout.serverOf(key), kNever, [&](MessageId id, const Exchange& message) {
        const std::optional<std::size_t> place = placeIn(message, key);
        if (!place && (isPull(message.command) || (isPush(message.command) && !layout.decaysWeights())))
            return true;
        KeyEvent event{.time = message.served, .message = id, .before = row()};
        const bool saved = !place && replayAll(store, message, report.specs->seed);
        if (place) {
            event.carried = replayKey(store, id, message, *place);
            event.count =
                message.rows->counts.empty() || message.command == Command::Load ? 1 : message.rows->counts[*place];
        }
        event.after = row();
        if (place && isPush(message.command)) {
            describePush(layout, message, event);
            event.staleness = message.basedOn < 0 ? -1 : stalenessOf(report, message, events);
        } else if (isPull(message.command)) {
            event.kind = event.before.empty() && !event.after.empty() ? EventKind::Created : EventKind::Pulled;
            event.why = event.kind == EventKind::Created ? "With create_value_when_push off, a pull creates the row."
                        : event.after.empty()            ? "There is no row, so the pull reads zeros and creates none."
                        : event.after.size() < layout.fullSize() ? "The row is short, so embedx_w reads as zeros."
                                                                 : "The pull reads the row, and changes no counter.";
        } else if (place && message.command == Command::BeginPass) {
            if (event.after.empty())
                return true;
            event.kind = event.before.empty() ? EventKind::Created : EventKind::Loaded;
            event.count = 0;
            event.why = event.before.empty()
                            ? "The pass will use this key, so the host makes its row and copies it to a device."
                            : "The pass will use this key, so the host copies its row to a device.";
        } else if (place) {
            event.kind = EventKind::Loaded;
            event.carried.clear();
            event.why = message.worker < 0 ? "The server itself sets the row, after a restart or an edit."
                                           : "The given row replaces any that was there.";
        } else if (!describeMaintenance(layout, message, saved, event)) {
            return true;
        }
        events.push_back(std::move(event));
        return true;
    });
    return events;
}

std::vector<KeyTraffic> topKeys(const PsReport& report, int table, std::size_t count, Moment moment) {
    const SparseLayout& layout = layoutIn(report, table);
    const Command counted = layout.geo() ? Command::GeoDelta : Command::PullSparse;
    std::vector<std::pair<std::int64_t, Key>> best;
    std::int64_t total = 0;
    for (int server = 0; server < report.servers; ++server) {
        absl::flat_hash_map<Key, std::int64_t> ids;
        forEachServed(report, table, server, moment, [&](MessageId, const Exchange& message) {
            for (std::size_t i = 0; message.command == counted && message.rows && i < message.rows->keys.size(); ++i)
                ids[message.rows->keys[i]] += message.rows->counts.empty() ? 1 : message.rows->counts[i];
            total += message.command == counted ? message.ids : 0;
            return true;
        });
        for (const auto& [key, occurrences] : ids)
            best.emplace_back(-occurrences, key);
        const auto kept = static_cast<std::ptrdiff_t>(std::min(count, best.size()));
        std::ranges::partial_sort(best, best.begin() + kept);
        best.resize(kept);
    }
    std::vector<KeyTraffic> top;
    for (const auto& [negated, key] : best) {
        KeyTraffic traffic{.key = key, .server = layout.serverOf(key), .ids = -negated};
        traffic.share = static_cast<double>(traffic.ids) / static_cast<double>(total);
        double staleness = 0, timed = 0;
        for (const KeyEvent& event : lifeOf(report, table, key)) {
            if (event.time > moment)
                break;
            if (event.kind == EventKind::Decayed)
                continue;
            const Command command = report.messages[event.message].command;
            traffic.pulls += isPull(command) ? 1 : 0;
            traffic.pushes += isPush(command) ? 1 : 0;
            if (command == Command::PushSparse)
                traffic.slot = static_cast<int>(event.carried.front());
            staleness += std::max(event.staleness, 0);
            timed += event.staleness >= 0 ? 1 : 0;
        }
        traffic.staleness = timed > 0 ? staleness / timed : -1;
        top.push_back(traffic);
    }
    return top;
}

} // namespace shardscope::ps
