// From each rank's raw events to lanes of nested spans, steps, arrows and counters.

#include "base/text.h"
#include "io/file_content.h"
#include "io/trace/assembly.h"
#include "io/trace/event_kinds.h"

#include <algorithm>
#include <numeric>

namespace shardscope::trace {
namespace {

/// Spans that overlap deeper than this share the last track, cut where the next begins.
constexpr std::size_t kDeepest = 256;

struct SiteFacts {
    std::optional<int> step;
    std::optional<Phase::Kind> part;
    std::optional<CommKind> comm;
};

/// A pipeline's job, by which the next stage's is found: step, kind, micro-batch, replica, tensor rank, chunk, stage.
using JobKey = std::array<int, 7>;
struct JobSpan {
    LaneId lane;
    RawEvent event;
};

std::string laneName(const EventLog& log, const EventThread& thread, bool namesProcess) {
    const auto named = log.threadNames.find({thread.pid, thread.tid});
    const auto process = log.processNames.find(thread.pid);
    std::string name = named != log.threadNames.end() ? named->second : "";
    if (name.starts_with("PP rank"))
        return name.substr(name.rfind(' ') + 1);
    if (name.empty() && !thread.tid.empty())
        name = (!parseInteger(thread.tid) ? "" : thread.onDevice ? "stream " : "thread ") + thread.tid;
    if (!thread.onDevice && name.starts_with("stream "))
        name += " ranges";
    if (process != log.processNames.end() && (name.empty() || namesProcess))
        name = process->second + (name.empty() ? "" : " " + name);
    return !name.empty() ? asUtf8(name) : thread.onDevice ? "device" : "process " + asUtf8(thread.pid);
}

class Layout {
public:
    Layout(std::span<const Worker> workers, int rankCount) {
        for (Rank rank = 0; rank < rankCount; ++rank)
            m_recording.processes.push_back(
                {.name = fmt::format("rank {}", rank), .rank = rank, .end = ProcessEnd::NoData});
        for (const Worker& worker : workers)
            m_stages = std::max(m_stages, worker.stage + 1);
    }

    void beginLog(EventLog& log) {
        m_log = &log;
        m_siteOfLabel.assign(2 * log.labels.size(), kNoDetail);
        m_laneOfThread.assign(log.threads.size(), -1);
    }

    void addThread(const Worker& worker, std::uint32_t id) {
        EventThread& thread = m_log->threads[id];
        std::vector<RawEvent> events = std::move(thread.events);
        const auto parentsFirst = [](const RawEvent& a, const RawEvent& b) {
            return a.start != b.start ? a.start < b.start : a.end != b.end ? a.end > b.end : a.label < b.label;
        };
        if (!std::is_sorted(events.begin(), events.end(), parentsFirst))
            std::sort(events.begin(), events.end(), parentsFirst);
        const LaneId lane = laneFor(worker, thread);
        m_laneOfThread[id] = lane;
        if (Track& top = m_recording.lanes[lane].tracks.front(); top.size() == 0) {
            // Pages that are never written cost nothing, and growing would copy them all.
            for (auto* column : {&top.starts, &top.ends})
                column->reserve(events.size());
            for (auto* column : {&top.sites, &top.details})
                column->reserve(events.size());
        }
        std::size_t communication = 0;
        std::size_t compute = 0;
        for (RawEvent& event : events) {
            event.start += m_log->timeBase;
            event.end += m_log->timeBase;
            event.label = siteFor(event.label, thread.onDevice);
            const SpanKind kind = m_recording.sites[event.label].kind;
            communication += kind == SpanKind::Communication ? 1 : 0;
            compute += kind == SpanKind::Compute ? 1 : 0;
            const int depth = place(m_recording.lanes[lane].tracks, event);
            takeNote(worker, lane, depth, event);
        }
        m_computeSpans[lane] += compute;
        if (thread.onDevice)
            m_recording.lanes[lane].kind = communication > 2 * compute ? LaneKind::Communication : LaneKind::Compute;
    }

    void endLog(std::span<const Worker> workers) {
        addArrows(m_log->launches, m_log->launched, true);
        addArrows(m_log->flowStarts, m_log->flowEnds, false);
        std::map<std::string_view, Rank> rankOfPid;
        for (const Worker& worker : workers)
            for (const std::uint32_t thread : worker.threads)
                rankOfPid.emplace(m_log->threads[thread].pid, worker.rank);
        // A rank's processes share its counters.
        std::vector<std::pair<Rank, Counter>> merged;
        std::map<std::pair<Rank, std::string_view>, std::size_t> places;
        for (const auto& [pid, samples] : m_log->counters) {
            const Rank rank = rankOfPid.try_emplace(pid, workers.front().rank).first->second;
            const auto [place, isNew] = places.try_emplace({rank, samples.name}, merged.size());
            if (isNew)
                merged.emplace_back(rank, Counter{samples.name, samples.isBytes});
            Counter& all = merged[place->second].second;
            all.times.insert(all.times.end(), samples.times.begin(), samples.times.end());
            all.values.insert(all.values.end(), samples.values.begin(), samples.values.end());
        }
        for (const auto& [rank, samples] : merged)
            addCounter(m_recording.processes[rank], samples);
    }

    Draft finish() {
        addJobArrows();
        const bool hasStepZero =
            std::ranges::any_of(m_steps, [](const auto& entry) { return entry.first.second == 0; });
        m_draft.firstStep = hasStepZero ? 0 : 1;
        for (const auto& [key, range] : m_steps)
            m_recording.processes[key.first].steps.push_back(
                {range.first, range.second, key.second - m_draft.firstStep});
        for (Process& process : m_recording.processes) {
            tidyPhases(process);
            std::ranges::stable_sort(process.lanes, {}, [&](LaneId lane) {
                return std::pair(m_recording.lanes[lane].kind, -static_cast<std::int64_t>(m_computeSpans[lane]));
            });
            std::ranges::stable_sort(process.counters, {}, [](const Counter& counter) {
                return !counter.isBytes ? 2 : counter.name.starts_with("cpu") ? 1 : 0;
            });
        }
        for (auto& [key, channel] : m_draft.channels)
            for (auto& [process, spans] : channel.spans)
                std::ranges::stable_sort(spans, {}, &CommSpan::start);
        m_recording.measured = true;
        return std::move(m_draft);
    }

private:
    SiteId siteFor(std::uint32_t label, bool onDevice) {
        SiteId& known = m_siteOfLabel[2 * label + (onDevice ? 1 : 0)];
        if (known != kNoDetail)
            return known;
        const EventLabel& text = m_log->labels[label];
        Site site = siteOf(text, onDevice);
        const auto [entry, isNew] = m_sites.try_emplace({site.name, site.label, site.kind}, m_recording.sites.size());
        if (isNew) {
            m_facts.push_back({stepNumberOf(text), partOf(text),
                               site.kind == SpanKind::Communication ? commKindIn(site.name) : std::nullopt});
            m_recording.sites.push_back(std::move(site));
        }
        return known = entry->second;
    }

    /// Files that follow each other in time continue the lanes of their rank.
    LaneId laneFor(const Worker& worker, const EventThread& thread) {
        const auto [entry, isNew] = m_lanes.try_emplace({worker.rank, thread.pid, thread.tid, thread.onDevice},
                                                        static_cast<LaneId>(m_recording.lanes.size()));
        if (!isNew)
            return entry->second;
        const auto named = m_log->processNames.find(thread.pid);
        const bool namesProcess = named != m_log->processNames.end() && named->second.starts_with("/device:");
        m_recording.lanes.push_back({worker.rank, LaneKind::Host, laneName(*m_log, thread, namesProcess)});
        m_computeSpans.push_back(0);
        Process& process = m_recording.processes[worker.rank];
        process.lanes.push_back(entry->second);
        process.end = ProcessEnd::Finished;
        process.stage = worker.stage;
        process.memoryLimit = m_log->deviceMemory;
        if (!m_log->host.empty())
            process.host = m_hosts.try_emplace(m_log->host, m_hosts.size()).first->second;
        return entry->second;
    }

    /// Puts the span on the first track that is free, which for spans that nest is their depth.
    int place(std::vector<Track>& tracks, RawEvent& event) {
        for (std::size_t depth = 0;; ++depth) {
            if (depth == tracks.size())
                tracks.emplace_back();
            Track& track = tracks[depth];
            const Nanos overlap = track.ends.empty() ? 0 : track.ends.back() - event.start;
            if (overlap > 0 && overlap <= m_log->startSlack && event.end > track.ends.back() + overlap) {
                event.start += overlap;
                event.end += overlap;
            } else if (overlap > 0 && depth + 1 < kDeepest) {
                continue;
            } else if (overlap > 0) {
                ++m_log->counts.repaired["span cut for lying too deep"];
                event.start = track.ends.back() = std::max(event.start, track.starts.back());
                event.end = std::max(event.end, event.start);
            }
            track.append(event.start, event.end, event.label);
            return static_cast<int>(depth);
        }
    }

    void takeNote(const Worker& worker, LaneId lane, int depth, const RawEvent& event) {
        static const EventNote nothing;
        const SiteFacts& facts = m_facts[event.label];
        const EventNote& note = event.note == kNoDetail ? nothing : m_log->notes[event.note];
        if (const int step = facts.step.value_or(note.step); step >= 0) {
            auto& range = m_steps.try_emplace({worker.rank, step}, event.start, event.end).first->second;
            range = {std::min(range.first, event.start), std::max(range.second, event.end)};
        }
        if (facts.part) {
            const auto microBatch = static_cast<std::int16_t>(std::clamp(note.microBatch, -1, INT16_MAX));
            m_recording.processes[worker.rank].parts.push_back({event.start, event.end, -1, microBatch, *facts.part});
            if (note.stage >= 0 && note.microBatch >= 0 && facts.part != Phase::Kind::Update)
                m_jobs.try_emplace({note.step, static_cast<int>(*facts.part), note.microBatch, worker.replica,
                                    worker.tensorRank, note.chunk, note.stage},
                                   JobSpan{lane, event});
        }
        if (m_recording.sites[event.label].kind != SpanKind::Communication)
            return;
        const bool namesLayout = worker.stage >= 0 && note.step >= 0;
        const auto kind = note.kind ? note.kind : facts.comm;
        if (!kind && !namesLayout)
            return;
        const CommSpan span{worker.rank,
                            lane,
                            depth,
                            m_recording.lanes[lane].tracks[depth].size() - 1,
                            event.start,
                            event.end,
                            kind.value_or(CommKind::AllReduce),
                            note.bytes};
        channelFor(worker, span, note, m_recording.sites[event.label].name, namesLayout)
            .spans[worker.rank]
            .push_back(span);
    }

    Channel& channelFor(const Worker& worker, const CommSpan& span, const EventNote& note, const std::string& name,
                        bool namesLayout) {
        const std::string_view kind = isPointToPoint(span.kind) ? "send" : nameOf(span.kind);
        if (note.group >= 0) {
            const EventGroup& group = m_log->groups[note.group];
            Channel& channel = m_draft.channels[fmt::format("{} {} of {}", kind, group.name,
                                                            group.ranks.empty() ? -1 : group.ranks.front())];
            channel.certain = !isPointToPoint(span.kind);
            if (channel.certain && channel.members.empty())
                channel.members = group.ranks;
            return channel;
        }
        const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
        if (!namesLayout)
            return m_draft.channels[fmt::format("{} {}", kind, has("backward"))];
        // Megatron's own timers name no group, but the name and the rank's seat decide it.
        std::string key;
        if (isPointToPoint(span.kind)) {
            const int back = span.kind == CommKind::Send ? 0 : has("backward") ? m_stages - 1 : 1;
            key = fmt::format("{} from {} {} {}", has("backward"), (worker.stage + m_stages - back) % m_stages,
                              worker.replica, worker.tensorRank);
        } else if (has("layernorm")) {
            key = fmt::format("{} {} {}", name, worker.stage, worker.replica);
        } else if (has("embedding") || has("clip")) {
            key = fmt::format("{} {} {}", name, worker.replica, has("clip") ? 0 : worker.tensorRank);
        } else {
            key = fmt::format("{} {} {}", name, worker.stage, worker.tensorRank);
        }
        Channel& channel = m_draft.channels[fmt::format("step {} {}", note.step, key)];
        channel.certain = true;
        return channel;
    }

    /// An id may be used again, so an end belongs to the latest start before it.
    void addArrows(std::vector<ArrowEnd>& starts, std::vector<ArrowEnd>& ends, bool areLaunches) {
        const auto keyOf = [](const ArrowEnd& end) { return std::pair(end.id, end.time); };
        std::ranges::sort(starts, {}, keyOf);
        const SiteId launch = areLaunches && !ends.empty() ? arrowSite("launch") : 0;
        m_recording.flows.reserve(m_recording.flows.size() + (m_recording.flows.empty() ? ends.size() : 0));
        for (const ArrowEnd& end : ends) {
            auto start = std::ranges::upper_bound(starts, keyOf(end), {}, keyOf);
            if (start != starts.begin() && std::prev(start)->id == end.id)
                --start;
            if (start == starts.end() || start->id != end.id || m_laneOfThread[start->thread] < 0 ||
                m_laneOfThread[end.thread] < 0)
                continue;
            m_recording.flows.push_back({.from = m_laneOfThread[start->thread],
                                         .to = m_laneOfThread[end.thread],
                                         .sent = std::min(start->time, end.time) + m_log->timeBase,
                                         .arrived = end.time + m_log->timeBase,
                                         .site = areLaunches ? launch : siteFor(end.label, false)});
        }
        starts = std::vector<ArrowEnd>();
        ends = std::vector<ArrowEnd>();
    }

    SiteId arrowSite(const std::string& name) {
        const auto [entry, isNew] = m_sites.try_emplace({name, "flow", SpanKind::Annotation}, m_recording.sites.size());
        if (isNew) {
            m_facts.emplace_back();
            m_recording.sites.push_back({name, "flow", SpanKind::Annotation});
        }
        return entry->second;
    }

    /// Where a pipeline's trace has no transfers, a micro-batch still goes from stage to stage.
    void addJobArrows() {
        for (const auto& [key, job] : m_jobs) {
            const bool forward = key[1] == static_cast<int>(Phase::Kind::Forward);
            JobKey next = key;
            next[6] += forward ? 1 : -1;
            if (next[6] < 0 || next[6] == m_stages) {
                next[5] += forward ? 1 : -1;
                next[6] = forward ? 0 : m_stages - 1;
            }
            if (const auto to = m_jobs.find(next); to != m_jobs.end() && to->second.event.start >= job.event.end)
                m_recording.flows.push_back({.from = job.lane,
                                             .to = to->second.lane,
                                             .sent = job.event.end,
                                             .arrived = to->second.event.start,
                                             .site = arrowSite(forward ? "activation" : "gradient")});
        }
    }

    void addCounter(Process& process, const Counter& samples) const {
        auto counter = std::ranges::find(process.counters, samples.name, &Counter::name);
        if (counter == process.counters.end())
            counter = process.counters.insert(counter, {samples.name, samples.isBytes});
        std::vector<std::size_t> order(samples.times.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, {}, [&](std::size_t at) { return samples.times[at]; });
        for (const std::size_t at : order) {
            counter->times.push_back(samples.times[at] + m_log->timeBase);
            counter->values.push_back(samples.values[at]);
        }
    }

    /// Phases must be in order and apart. Of nested parts, such as a model's layers, the outermost stays.
    static void tidyPhases(Process& process) {
        std::ranges::stable_sort(process.steps, {}, &Phase::start);
        for (std::size_t at = 1; at < process.steps.size(); ++at)
            process.steps[at - 1].end = std::min(process.steps[at - 1].end, process.steps[at].start);
        std::ranges::stable_sort(process.parts, {}, &Phase::start);
        std::vector<Phase> parts;
        for (Phase part : process.parts) {
            if (!parts.empty() && part.end <= parts.back().end)
                continue;
            part.start = parts.empty() ? part.start : std::max(part.start, parts.back().end);
            const auto after = std::ranges::upper_bound(process.steps, part.start, {}, &Phase::start);
            part.step = after == process.steps.begin() ? 0 : std::prev(after)->step;
            parts.push_back(part);
        }
        process.parts = std::move(parts);
    }

    Draft m_draft;
    Recording& m_recording = m_draft.recording;
    int m_stages = 1;
    std::map<std::tuple<std::string, std::string, SpanKind>, SiteId> m_sites;
    std::vector<SiteFacts> m_facts;
    std::map<std::tuple<Rank, std::string, std::string, bool>, LaneId> m_lanes;
    std::vector<std::size_t> m_computeSpans;
    std::map<std::string, int> m_hosts;
    std::map<std::pair<Rank, int>, std::pair<Nanos, Nanos>> m_steps;
    std::map<JobKey, JobSpan> m_jobs;

    EventLog* m_log = nullptr;
    std::vector<SiteId> m_siteOfLabel;
    std::vector<LaneId> m_laneOfThread;
};

} // namespace

Result<Draft> layOut(std::span<EventLog> logs, std::span<const Worker> workers, int rankCount, Progress& progress) {
    Layout layout(workers, rankCount);
    for (std::size_t first = 0, at = 0; first < workers.size(); first = at) {
        layout.beginLog(logs[workers[first].log]);
        for (; at < workers.size() && workers[at].log == workers[first].log; ++at) {
            for (const std::uint32_t thread : workers[at].threads) {
                if (progress.stopRequested())
                    return cancelled();
                layout.addThread(workers[at], thread);
            }
            progress.setFraction(static_cast<double>(at + 1) / static_cast<double>(workers.size()));
        }
        layout.endLog(workers.subspan(first, at - first));
    }
    return layout.finish();
}

} // namespace shardscope::trace
