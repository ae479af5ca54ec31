#include "sim/run_findings.h"

#include "base/text.h"
#include "base/units.h"
#include "recording/queries.h"

#include <algorithm>

namespace shardscope {
namespace {

std::vector<Finding> faultFindings(const Recording& recording, std::span<RankActor* const> ranks) {
    std::vector<Rank> order;
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank)
        if (ranks[rank]->fault() != nullptr)
            order.push_back(rank);
    std::ranges::stable_sort(order, {}, [&](Rank rank) { return ranks[rank]->faultPlace().moment; });

    std::vector<std::vector<Rank>> sharers;
    std::map<std::pair<std::string, std::string>, std::size_t> byCause;
    for (const Rank rank : order) {
        const std::string& op = recording.sites[ranks[rank]->faultPlace().site].name;
        const auto [entry, added] = byCause.try_emplace({op, ranks[rank]->fault()->cause}, sharers.size());
        if (added)
            sharers.emplace_back();
        sharers[entry->second].push_back(rank);
    }

    constexpr std::size_t kMostFindings = 20;
    sharers.resize(std::min(sharers.size(), kMostFindings));
    std::vector<Finding> findings;
    for (std::vector<Rank>& alike : sharers) {
        const Fault& fault = *ranks[alike.front()]->fault();
        const RankActor::Incident& incident = ranks[alike.front()]->faultPlace();
        const bool failed = fault.yield == Yield::Failed;
        Finding finding{.severity = failed ? Severity::Error : Severity::Warning,
                        .code = fault.code,
                        .fix = fault.fix,
                        .place = placeOf(recording, alike.front(), incident.site, incident.moment)};
        if (!fault.variable.empty())
            finding.place.variable = fault.variable;
        std::ranges::sort(alike);
        finding.message =
            asSentence(fmt::format("the op {} {} on {}: {}", recording.sites[incident.site].name,
                                   failed ? "fails" : "cannot be decided", describeRanks(alike), fault.cause));
        finding.details.push_back({"ranks", std::vector<std::int64_t>(alike.begin(), alike.end())});
        findings.push_back(std::move(finding));
    }
    return findings;
}

std::optional<Finding> memoryFinding(const Recording& recording, std::span<RankActor* const> ranks,
                                     std::span<RankResults* const> results) {
    std::vector<Rank> full;
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank)
        if (ranks[rank]->outOfMemory())
            full.push_back(rank);
    if (full.empty())
        return std::nullopt;
    const Rank worst = *std::ranges::max_element(full, {}, [&](Rank rank) { return ranks[rank]->peakMemory(); });
    const RankActor::Incident& incident = *ranks[worst]->outOfMemory();
    const Bytes limit = recording.processes[worst].memoryLimit;
    const auto span = spanAt(recording, recording.processes[worst].lanes.front(), 0, incident.moment);

    TextTable table{{"largest at that moment", "size"}};
    for (const auto& [name, bytes] : results[worst]->largestWhenFull)
        table.rows.push_back({name, formatBytes(bytes)});
    return Finding{
        .severity = Severity::Error,
        .code = "out_of_memory",
        .message = fmt::format("Memory runs out on {}: rank {} needs {}, and its device has {}.", describeRanks(full),
                               worst, formatBytes(ranks[worst]->peakMemory()), formatBytes(limit)),
        .evidence = {"A real job would stop here. The simulation goes on, to show the whole need."},
        .fix = "Use a smaller batch, more micro-batches under 1F1B, or recompute; or split the largest tensors.",
        .place = placeOf(recording, worst, span ? span->site : incident.site, span ? span->end : incident.moment),
        .table = std::move(table),
        .details = {{"needed_bytes", ranks[worst]->peakMemory()}, {"device_bytes", limit}}};
}

} // namespace

Place placeOf(const Recording& recording, ProcessId process, SiteId site, Moment moment) {
    const Process& record = recording.processes[process];
    const Site& where = recording.sites[site];
    Place place{.moment = moment};
    if (record.rank >= 0)
        place.rank = record.rank;
    if (const Phase* phase = phaseAt(record.steps, moment); phase != nullptr && phase->step >= 0)
        place.step = phase->step;
    if (where.program >= 0) {
        const Program& program = *recording.programs[where.program];
        place.op = where.op;
        place.inStartup = where.program != record.program;
        place.source = program.locationOf(program.op(where.op));
    }
    return place;
}

std::vector<Finding> findingsOfRanks(const Recording& recording, std::span<RankActor* const> ranks,
                                     std::span<RankResults* const> results) {
    std::vector<Finding> findings = faultFindings(recording, ranks);
    if (auto finding = memoryFinding(recording, ranks, results))
        findings.push_back(std::move(*finding));
    for (Rank rank = 0; rank < std::ssize(results); ++rank) {
        const std::string& unsized = results[rank]->firstUnsized;
        if (unsized.empty())
            continue;
        findings.push_back({.severity = Severity::Warning,
                            .code = "unsized_tensor",
                            .message = fmt::format("The size of '{}' is not known, so memory, bytes and times leave "
                                                   "out it and what follows from it.",
                                                   unsized),
                            .fix = "If it is a feed, give its shape under `assume: {shapes: ...}`.",
                            .place = {.rank = rank, .variable = unsized}});
        break;
    }
    return findings;
}

std::optional<Finding> findUnsupportedOps(std::span<const ProgramPtr> programs, Fidelity fidelity) {
    std::set<std::string> seen;
    std::vector<std::string> types;
    Location first;
    for (const ProgramPtr& program : programs) {
        for (const Block& block : program->blocks) {
            for (const Op& op : block.ops) {
                if (!seen.insert(op.type).second)
                    continue;
                const OpSupport support = supportOf(op);
                if (support == OpSupport::Kernel || (support == OpSupport::ShapesOnly && fidelity == Fidelity::Shapes))
                    continue;
                if (types.empty())
                    first = program->locationOf(op);
                types.emplace_back(op.shortType());
            }
        }
    }
    if (types.empty())
        return std::nullopt;
    const bool values = fidelity == Fidelity::Values;
    return Finding{.severity = values ? Severity::Warning : Severity::Info,
                   .code = "no_kernel",
                   .message = fmt::format("There is no {} for {}, so {}.", values ? "kernel" : "shape rule",
                                          listInWords(types),
                                          values ? "what follows from there has shapes but no values"
                                                 : "the shapes that the program declares are used there"),
                   .fix = values ? "Save their outputs in a real run, and name that file under 'supply'." : "",
                   .place = {.source = first},
                   .details = {{"op_types", types}}};
}

} // namespace shardscope
