#include "io/trace/flight_dump.h"

#include "base/text.h"
#include "io/pickle.h"
#include "io/trace/formats.h"
#include "io/trace/json_cursor.h"

#include <algorithm>

namespace shardscope {
namespace {

bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

/// A list, or a list printed as text.
std::vector<Rank> ranksOf(const Datum& datum) {
    std::vector<Rank> ranks;
    const auto add = [&](std::optional<std::int64_t> rank) {
        if (rank && *rank >= 0 && *rank <= kHighestRecordedRank)
            ranks.push_back(static_cast<Rank>(*rank));
    };
    for (const Datum* item : datum.elements())
        add(item->asInteger());
    if (datum.text.size() > 2)
        for (const std::string_view item : split(std::string_view(datum.text).substr(1, datum.text.size() - 2), ','))
            add(parseInteger(item));
    return ranks;
}

std::int64_t elementsIn(const Datum& shapes) {
    constexpr double kMost = 1e15;
    double total = 0;
    for (const Datum* shape : shapes.elements()) {
        double count = 1;
        for (const Datum* length : shape->elements())
            count *= static_cast<double>(length->asInteger().value_or(0));
        total += count;
    }
    return !shapes.elements().empty() && total >= 0 && total < kMost ? static_cast<std::int64_t>(total) : -1;
}

Nanos timeOf(const Datum& datum) {
    const Nanos time = datum.asInteger().value_or(0);
    return time > 0 && time < kNever / 2 ? time : 0;
}

Location userFrame(const Datum& frames) {
    for (const Datum* frame : frames.elements())
        if (const std::string file = (*frame)["filename"].asText(); !file.empty() && !contains(file, "/torch/"))
            return {file, static_cast<int>((*frame)["line"].asInteger().value_or(0))};
    return {};
}

/// `name` is "all_reduce", "send 0->3" or "recv 0<-3": the peer comes last.
std::optional<FlightEntry> entryOf(const Datum& datum, const std::string& name) {
    const Datum& group = datum["process_group"];
    FlightEntry entry{.group = (group.elements().empty() ? group : group.at(0)).asText(),
                      .localId = datum["pg_id"].asText(),
                      .name = name.substr(0, name.find(' '))};
    const auto sequence = datum[datum["seq_id"].isNone() ? "collective_seq_id" : "seq_id"].asInteger();
    const std::string state = datum["state"].asText();
    entry.created = timeOf(datum["time_created_ns"]);
    if (entry.group.empty())
        entry.group = entry.localId;
    if (!sequence || *sequence < 0 || entry.name.empty() || entry.group.empty() || entry.created == 0 || state.empty())
        return std::nullopt;
    entry.sequence = *sequence;
    const std::optional<CommKind> kind = torchCommKind(entry.name);
    entry.kind = kind.value_or(CommKind::AllReduce);
    if (isPointToPoint(entry.kind))
        entry.peer = parseInteger(name.substr(name.find_last_of("->") + 1)).value_or(-1);
    entry.dtype = torchDType(datum["input_dtypes"].at(0).asText());
    entry.count = elementsIn(datum["input_sizes"]);
    entry.uneven = !kind || entry.kind == CommKind::AllToAll || entry.name == "all_gather" || entry.name == "scatter" ||
                   entry.name == "gather";
    entry.started = timeOf(datum["time_discovered_started_ns"]);
    entry.completed = timeOf(datum["time_discovered_completed_ns"]);
    // Without device events, as under gloo, a finished call is retired but stays "scheduled".
    entry.done = state == "completed" || (state == "scheduled" && datum["retired"].integer != 0);
    entry.source = userFrame(datum["frames"]);
    return entry;
}

Result<DataTree> dataOf(const std::string& bytes, const TraceFile& file) {
    if (bytes.starts_with('\x80'))
        return readPickle(bytes, file.where().file, {.keepTruncated = true});
    JsonCursor cursor(bytes.data(), bytes.data() + bytes.size());
    return readJsonData(cursor);
}

} // namespace

std::optional<CommKind> torchCommKind(std::string_view name) {
    std::string word = lowerCase(name);
    std::erase(word, '_');
    constexpr std::pair<std::string_view, CommKind> kWords[] = {{"reducescatter", CommKind::ReduceScatter},
                                                                {"allreduce", CommKind::AllReduce},
                                                                {"barrier", CommKind::AllReduce},
                                                                {"gather", CommKind::AllGather},
                                                                {"alltoall", CommKind::AllToAll},
                                                                {"broadcast", CommKind::Broadcast},
                                                                {"scatter", CommKind::Broadcast},
                                                                {"reduce", CommKind::Reduce},
                                                                {"send", CommKind::Send},
                                                                {"recv", CommKind::Recv}};
    for (const auto& [part, kind] : kWords)
        if (contains(word, part))
            return kind;
    return std::nullopt;
}

DType torchDType(std::string_view name) {
    const std::string word = lowerCase(name.starts_with("c10::") ? name.substr(5) : name);
    constexpr std::pair<std::string_view, DType> kNames[] = {
        {"float", DType::Float32},  {"double", DType::Float64},     {"half", DType::Float16}, {"long", DType::Int64},
        {"long int", DType::Int64}, {"int", DType::Int32},          {"short", DType::Int16},  {"char", DType::Int8},
        {"byte", DType::UInt8},     {"unsigned char", DType::UInt8}};
    for (const auto& [known, dtype] : kNames)
        if (word == known)
            return dtype;
    return parseDType(word).value_or(DType::Unknown);
}

bool isFlightDump(const TraceHead& head) {
    return (head.bytes.starts_with('\x80') || trimmed(head.bytes).starts_with('{')) &&
           (head.has("pg_status") || (head.has("entries") && (head.has("profiling_name") || head.has("pg_config"))));
}

Result<FlightDump> readFlightDump(const TraceFile& file) {
    const std::string bytes = SS_TRY(readUnpacked(file));
    const DataTree tree = SS_TRY(dataOf(bytes, file));
    const Datum& root = tree.root();
    if (root.kind != Datum::Kind::Dict)
        return fail(file.where(), "a flight-recorder dump is a dictionary, and this is not");
    FlightDump dump{.cutAt = tree.cutAt};
    const auto& groups = root["pg_config"].items;
    for (std::size_t i = 0; i + 1 < groups.size(); i += 2)
        dump.groups[groups[i]->asText()] = {(*groups[i + 1])["desc"].asText(), ranksOf((*groups[i + 1])["ranks"])};
    const auto& states = root["pg_status"].items;
    for (std::size_t i = 0; i + 1 < states.size(); i += 2)
        dump.lastCompleted[states[i]->asText()] =
            (*states[i + 1])["last_completed_collective"].asInteger().value_or(-1);
    for (const Datum* datum : root["entries"].elements()) {
        const std::string fullName = (*datum)["profiling_name"].asText();
        const std::string name = fullName.substr(fullName.find(':') + 1);
        // This entry only closes a batch, whose calls have entries of their own but are never timed.
        if (name == "coalesced") {
            const bool done = (*datum)["state"].asText() == "completed";
            for (auto entry = dump.entries.rbegin();
                 done && entry != dump.entries.rend() && !entry->done && entry->localId == (*datum)["pg_id"].asText();
                 ++entry)
                entry->done = true;
        } else if (auto entry = entryOf(*datum, name)) {
            dump.entries.push_back(std::move(*entry));
        } else {
            ++dump.skipped;
        }
    }
    return dump;
}

} // namespace shardscope
