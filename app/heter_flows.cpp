// What a heter or federated run adds to a report.

#include "app/heter_report.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/heter_report.h"

#include <algorithm>

namespace shardscope {
namespace {

Json heterMicros(Nanos time) {
    return time == kNever ? Json() : Json(static_cast<double>(time) / 1e3);
}

Json heterBytes(Bytes bytes) {
    return bytes < 0 ? Json() : Json(bytes);
}

void addStageLoads(const heter::Split& split, const heter::Flows& flows, Json& json, std::string& text) {
    TextTable table{{"", "workers", "forward", "backward", "busy", "link", "queue wait", "longest queue"},
                    {},
                    flows.throughput.stage};
    for (int stage = 0; stage < std::ssize(flows.stages); ++stage) {
        const heter::StageLoad& load = flows.stages[stage];
        Json workers = Json::array();
        for (const heter::WorkerLoad& worker : load.workers)
            workers.push_back({{"rank", worker.process},
                               {"threads", worker.threads},
                               {"micro_batches", std::ranges::count(worker.tasks, false, &heter::Task::backward)},
                               {"busy", worker.busy},
                               {"link_busy", worker.linkBusy}});
        json["stages"].push_back({{"forward_us", heterMicros(load.forward)},
                                  {"backward_us", heterMicros(load.backward)},
                                  {"queue_wait_us", heterMicros(load.queueWait)},
                                  {"longest_queue", load.peakQueue},
                                  {"waits_for_servers", load.atServers},
                                  {"workers", std::move(workers)}});
        table.rows.push_back({split.nameOf(stage), formatCount(std::ssize(load.workers)), formatTime(load.forward),
                              formatTime(load.backward), formatPercent(load.busy), formatPercent(load.linkBusy),
                              formatTime(load.queueWait), formatCount(load.peakQueue)});
    }
    text += "\nStages, for one micro-batch (simulated)\n" + formatTable(table, "  ");
}

void addCutLoads(const heter::Split& split, const heter::Flows& flows, Json& json, std::string& text) {
    TextTable table{{"from", "to", "tensor", "bytes", ""}};
    for (std::size_t index = 0; index < split.boundaries.size(); ++index) {
        const heter::Boundary& boundary = split.boundaries[index];
        Json tensors = Json::object();
        for (int variable = 0; variable < std::ssize(boundary.variables); ++variable) {
            const heter::Crossing& crossing = boundary.variables[variable];
            const Bytes bytes = flows.meanBytes(index, variable);
            tensors[crossing.variable.name] = heterBytes(bytes);
            table.rows.push_back({variable == 0 ? split.nameOf(boundary.from) : "",
                                  variable == 0 ? split.nameOf(boundary.to) : "", crossing.variable.name,
                                  formatBytes(bytes),
                                  crossing.unused    ? "unused"
                                  : crossing.relayed ? "relayed"
                                                     : ""});
        }
        json["messages"].push_back({{"message", boundary.message},
                                    {"count", flows.passages[index].size()},
                                    {"bytes", heterBytes(flows.meanBytes(index))},
                                    {"tensors", std::move(tensors)}});
    }
    text += "\nOver the cuts, for one micro-batch\n" + formatTable(table, "  ");
}

void addRounds(const heter::Flows& flows, Json& json, std::string& text) {
    TextTable table{{"round", "client", "reported at", "waited", "strategy"}};
    for (const heter::ClientRound& round : flows.rounds) {
        json["rounds"].push_back({{"round", round.round + 1},
                                  {"client", round.client},
                                  {"reported_us", heterMicros(round.reported)},
                                  {"answered_us", heterMicros(round.answered)},
                                  {"strategy", round.strategy ? Json(nameOf(*round.strategy)) : Json()},
                                  {"stale", round.stale},
                                  {"dropped", round.dropped}});
        table.rows.push_back({std::to_string(round.round + 1), std::to_string(round.client), formatTime(round.reported),
                              formatTime(round.answered == kNever ? kNever : round.answered - round.reported),
                              round.text()});
    }
    for (const heter::Query& query : flows.queries)
        json["queries"].push_back({{"start_us", heterMicros(query.start)},
                                   {"end_us", heterMicros(query.end)},
                                   {"timed_out", query.timedOut},
                                   {"missing", query.missing},
                                   {"stalled", query.stalled},
                                   {"lost", query.lost}});
    text += "\nCoordinator\n" + formatTable(table, "  ");
}

} // namespace

Json throughputJson(const heter::Throughput& throughput, double bound) {
    const bool known = throughput.rate() > 0;
    return {{"samples_per_second", known ? Json(throughput.samples()) : Json()},
            {"micro_batches_per_second", known ? Json(throughput.rate()) : Json()},
            {"bound_micro_batches_per_second", bound > 0 ? Json(bound) : Json()},
            {"micro_batches", throughput.microBatches},
            {"crossing_bytes", heterBytes(throughput.crossing)},
            {"limit", known ? Json(nameOf(throughput.limit)) : Json()},
            {"limiting_stage", known ? Json(throughput.stage) : Json()}};
}

void addFlows(const HeterReport& heter, Report& report) {
    if (!heter.flows)
        return;
    const heter::Flows& flows = *heter.flows;
    const heter::Throughput& throughput = flows.throughput;
    Json& json = report.json["heter"] = throughputJson(throughput, heter.bound ? heter.bound->rate : 0);
    report.text += fmt::format("\nThroughput: {} in {} of {}", heter::formatSamples(throughput.samples()),
                               formatCount(throughput.microBatches, "micro-batch", "micro-batches"),
                               formatCount(throughput.rows, "sample"));
    if (heter.bound)
        report.text += fmt::format("; the bound is {}", heter::formatSamples(heter.boundOf(heter.design.value())));
    report.text += "\n";
    addStageLoads(heter.planned.split.value(), flows, json, report.text);
    addCutLoads(heter.planned.split.value(), flows, json, report.text);
    if (!flows.rounds.empty())
        addRounds(flows, json, report.text);
}

} // namespace shardscope
