#include "io/trace/import.h"

#include "base/text.h"
#include "base/units.h"
#include "io/trace/assembly.h"

#include <algorithm>
#include <array>
#include <set>

namespace shardscope {
namespace {

using trace::Worker;

/// Ranks past this are taken for a slip, since each one below gets a process.
constexpr int kMostRanks = 1 << 18;

struct Candidate {
    std::size_t file = 0;
    std::vector<Worker> workers;
    Nanos start = kNever;
    Nanos end = -kNever;
};

std::string stemOf(const TraceFile& file) {
    std::string name = file.where().file;
    for (const std::string_view ending : {".gz", ".json", ".pb"})
        if (name.ends_with(ending))
            name.resize(name.size() - ending.size());
    return name;
}

Result<void> readInto(EventLog& log, const KnownTraceFile& known, Progress& progress) {
    const auto source = SS_TRY(openSource(known.file));
    SS_TRY(known.format->read(*source, log, progress));
    log.counts.truncated = log.counts.truncated || source->cutShort();
    if (log.rank >= kMostRanks)
        log.rank.reset();
    for (const EventThread& thread : log.threads)
        for (const RawEvent& event : thread.events)
            if (std::abs(event.start + log.timeBase) > kLatestTraceTime || event.end > kLatestTraceTime - log.timeBase)
                return fail(known.file.where(),
                            "its times are out of range: they must be microseconds, within 126 years of 0");
    return {};
}

/// One run may have been exported twice, as JSON and as protobuf. The protobuf has the finer times.
Result<std::vector<EventLog>> readAll(std::span<const KnownTraceFile> files, const ImportOptions& options,
                                      TraceFacts& facts, Progress& progress) {
    std::map<std::string, const KnownTraceFile*> byStem;
    for (const KnownTraceFile& known : files)
        if (const KnownTraceFile*& kept = byStem[stemOf(known.file)];
            kept == nullptr || known.format->read == readPaddleProfile)
            kept = &known;
    std::vector<EventLog> logs(files.size());
    for (const KnownTraceFile& known : files) {
        EventLog& log = logs[facts.files.size()];
        ImportedFile& imported = facts.files.emplace_back(ImportedFile{known.file, std::string(known.format->name)});
        if (const KnownTraceFile* kept = byStem[stemOf(known.file)]; kept != &known && !known.file.named) {
            imported.leftOut = fmt::format("{} is the same trace", kept->file.name());
            imported.isCopy = true;
            continue;
        }
        progress.begin(files.size() == 1
                           ? "Reading " + known.file.name()
                           : fmt::format("Reading {} ({} of {})", known.file.name(), facts.files.size(), files.size()));
        log.byteLimit = options.previewBytes == 0 ? 0 : options.previewBytes / std::ssize(files) + 1;
        if (const Result<void> read = readInto(log, known, progress); !read) {
            if (read.error().cancelled() || files.size() == 1)
                return Failure(read.error());
            imported.leftOut = read.error().message;
            log = {};
        }
        imported.timeBase = log.timeBase;
        facts.preview = facts.preview || log.stoppedAtLimit;
        imported.format += log.dialect.empty() ? "" : " (" + log.dialect + ")";
    }
    return logs;
}

std::vector<Candidate> candidatesOf(std::vector<EventLog>& logs, TraceFacts& facts) {
    std::vector<Candidate> candidates;
    for (std::size_t file = 0; file < logs.size(); ++file) {
        Candidate candidate{file, trace::workersOf(logs[file], file)};
        std::erase_if(candidate.workers, [](const Worker& worker) { return worker.rank >= kMostRanks; });
        for (const EventThread& thread : logs[file].threads) {
            for (const RawEvent& event : thread.events) {
                candidate.start = std::min(candidate.start, event.start + logs[file].timeBase);
                candidate.end = std::max(candidate.end, event.end + logs[file].timeBase);
            }
        }
        facts.files[file].statesRank = !candidate.workers.empty() && candidate.workers.front().rank >= 0;
        if (!candidate.workers.empty())
            candidates.push_back(std::move(candidate));
        else if (facts.files[file].leftOut.empty())
            facts.files[file].leftOut =
                logs[file].counts.truncated ? "it is cut short before its first timed event" : "it has no timed event";
    }
    return candidates;
}

/// Files that the user lists are ranks in that order. In a folder their names decide, if they can.
void giveRanks(std::vector<Candidate>& candidates, TraceFacts& facts) {
    std::vector<Candidate*> unranked;
    std::set<Rank> taken, named;
    bool byName = true;
    for (Candidate& candidate : candidates) {
        const TraceFile& file = facts.files[candidate.file].file;
        if (candidate.workers.front().rank < 0) {
            unranked.push_back(&candidate);
            // A name may also end in a time or a process id.
            const auto rank = file.rankInName();
            const bool plausible =
                rank && *rank < (lowerCase(file.name()).find("rank") != std::string::npos ? kMostRanks
                                                                                          : 8 * std::ssize(candidates));
            byName = byName && !file.named && plausible && named.insert(*rank).second;
        } else if (candidate.workers.size() == 1) {
            taken.insert(candidate.workers.front().rank);
        }
    }
    const bool allStaged =
        std::ranges::all_of(unranked, [](const Candidate* one) { return one->workers.front().stage >= 0; });
    if (allStaged) {
        std::ranges::stable_sort(unranked, {}, [](const Candidate* one) { return one->workers.front().stage; });
        std::map<int, int> replicas;
        for (Candidate* candidate : unranked)
            candidate->workers.front().replica = replicas[candidate->workers.front().stage]++;
    }
    Rank next = 0;
    for (Candidate* candidate : unranked) {
        // A listed file that could not be read still holds its place.
        if (facts.files[candidate->file].file.named && taken.empty() && !allStaged)
            next = static_cast<Rank>(candidate->file);
        while (taken.contains(next))
            ++next;
        candidate->workers.front().rank =
            byName && !allStaged ? *facts.files[candidate->file].file.rankInName() : next++;
    }
    if (std::ranges::any_of(candidates, [](const Candidate& one) { return one.workers.front().stage >= 0; }))
        facts.rankRule = "The trace names stages and not ranks, so ranks are numbered stage by stage.";
    else if (unranked.size() > 1)
        facts.rankRule = byName ? "The files state no rank, so the number in each name is taken."
                                : "The files state no rank, so they are numbered in order.";
}

/// Files of one rank add up if they follow each other in time. Otherwise the files of single ranks go first, and then
/// the longest.
std::vector<Worker> chooseWorkers(std::vector<Candidate> candidates, TraceFacts& facts) {
    std::ranges::stable_sort(candidates, {}, [](const Candidate& one) {
        return std::pair(one.workers.size() > 1, one.workers.size() > 1 ? one.start - one.end : one.start);
    });
    std::map<Rank, const Candidate*> latest;
    std::vector<Worker> workers;
    for (const Candidate& candidate : candidates) {
        ImportedFile& imported = facts.files[candidate.file];
        for (const Worker& worker : candidate.workers) {
            const auto earlier = latest.find(worker.rank);
            if (earlier != latest.end() && (candidate.start < earlier->second->end || candidate.workers.size() > 1))
                imported.leftOut = fmt::format("{} stands for rank {} too",
                                               facts.files[earlier->second->file].file.name(), worker.rank);
        }
        for (const Worker& worker : imported.leftOut.empty() ? candidate.workers : std::vector<Worker>()) {
            latest[worker.rank] = &candidate;
            imported.ranks.push_back(worker.rank);
            workers.push_back(worker);
        }
    }
    return workers;
}

} // namespace

std::string_view nameOf(RankClock::Basis basis) {
    static constexpr std::array<std::string_view, 4> kNames = {"as recorded", "fitted", "starts aligned", "chosen"};
    return kNames[static_cast<std::size_t>(basis)];
}

Result<TraceImport> importTraces(std::span<const KnownTraceFile> files, const ImportOptions& options,
                                 Progress& progress) {
    if (files.empty())
        return fail("no trace is named");
    TraceFacts facts;
    std::vector<EventLog> logs = SS_TRY(readAll(files, options, facts, progress));
    progress.begin("Laying out the ranks");
    trace::placeIterations(logs);
    std::vector<Candidate> candidates = candidatesOf(logs, facts);
    if (candidates.empty() && facts.preview)
        return importTraces(files, {options.clockOffsets}, progress);
    if (candidates.empty())
        return fail(Location{.file = files.front().file.where().file, .offset = logs.front().counts.firstFault},
                    "the trace cannot be shown: {}", facts.files.front().leftOut);
    giveRanks(candidates, facts);
    const std::vector<Worker> workers = chooseWorkers(std::move(candidates), facts);

    const EventLog& first = logs[workers.front().log];
    facts.worldSize = first.worldSize;
    facts.backend = first.backend;
    facts.groupCount = first.listedGroups;
    int rankCount = first.worldSize <= kMostRanks ? first.worldSize.value_or(0) : 0;
    for (const Worker& worker : workers)
        rankCount = std::max(rankCount, worker.rank + 1);
    std::vector<int> clockOf(rankCount);
    for (const Worker& worker : workers)
        clockOf[worker.rank] = logs[worker.log].iterations.empty() ? static_cast<int>(worker.log) : -1;
    for (const auto& [rank, offset] : options.clockOffsets)
        if (std::ranges::find(workers, rank, &Worker::rank) == workers.end())
            return fail("a clock offset is given for rank {}, which has no trace", rank);

    trace::Draft draft = SS_TRY(trace::layOut(logs, workers, rankCount, progress));
    for (std::size_t file = 0; file < logs.size(); ++file)
        facts.files[file].counts = std::move(logs[file].counts);
    logs.clear();
    progress.begin("Matching collectives");
    facts.firstStep = draft.firstStep;
    facts.clocks = trace::fitClocks(draft, clockOf, options.clockOffsets);
    facts.origin = trace::moveToOneClock(draft.recording, facts.clocks);
    if (progress.stopRequested())
        return cancelled();
    facts.unmatched = trace::matchCalls(draft, facts.clocks);
    return TraceImport{std::move(draft.recording), std::move(facts)};
}

} // namespace shardscope
