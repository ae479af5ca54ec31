#include "base/text.h"
#include "io/trace/assembly.h"
#include "io/trace/event_kinds.h"

#include <algorithm>
#include <array>

namespace shardscope::trace {
namespace {

/// The number that follows `mark`, as in "PP rank 3, TP rank 0" or "DP rank [1]"; else -1.
int numberAfter(std::string_view text, std::string_view mark) {
    constexpr std::size_t kMostDigits = 6;
    const std::size_t at = text.find(mark);
    if (at == std::string_view::npos)
        return -1;
    text.remove_prefix(std::min(text.find_first_not_of(" :[", at + mark.size()), text.size()));
    text = text.substr(0, text.find_first_not_of("0123456789"));
    return text.size() > kMostDigits ? -1 : static_cast<int>(parseInteger(text).value_or(-1));
}

std::string processName(const EventLog& log, const EventThread& thread) {
    const auto found = log.processNames.find(thread.pid);
    return found == log.processNames.end() ? "" : found->second;
}

std::string threadName(const EventLog& log, const EventThread& thread) {
    const auto found = log.threadNames.find({thread.pid, thread.tid});
    return found == log.threadNames.end() ? "" : found->second;
}

/// Stage, replica, rank in the tensor group, and rank in the job; -1 for what the thread does not say.
using Seat = std::array<int, 4>;

Seat seatOf(const EventLog& log, EventThread& thread) {
    const std::string process = processName(log, thread);
    const std::string name = threadName(log, thread);
    const RawEvent& first = thread.events.front();

    if (process.starts_with("/device:") && process.find("CPU") == std::string::npos)
        thread.onDevice = name.starts_with("Stream") || name.empty();
    if (log.rank)
        return {-1, -1, -1, -1};
    if (const int stage = numberAfter(name, "PP rank"); stage >= 0) {
        thread.onDevice = true;
        return {stage, std::max(numberAfter(process, "DP rank"), 0), std::max(numberAfter(name, "TP rank"), 0), -1};
    }
    if (lowerCase(process).starts_with("rank "))
        return {-1, -1, -1, numberAfter(lowerCase(process), "rank ")};
    if (first.note != kNoDetail && log.notes[first.note].stage >= 0) {
        thread.onDevice = true;
        return {log.notes[first.note].stage, 0, 0, -1};
    }
    // Paddle's converter of job logs has a thread for each device.
    if (const int device = numberAfter(name.empty() ? thread.tid : name, "GPU");
        device >= 0 && std::ranges::any_of(thread.events, [&](const RawEvent& event) {
            return partOf(log.labels[event.label]).has_value();
        })) {
        thread.onDevice = true;
        return {-1, -1, -1, device};
    }
    return {-1, -1, -1, -1};
}

} // namespace

std::vector<Worker> workersOf(EventLog& log, std::size_t index) {
    std::map<Seat, Worker> seats;
    for (std::uint32_t id = 0; id < log.threads.size(); ++id)
        if (!log.threads[id].events.empty())
            seats[seatOf(log, log.threads[id])].threads.push_back(id);

    std::vector<Worker> workers;
    std::vector<std::uint32_t> unseated;
    for (auto& [seat, worker] : seats) {
        if (seat == Seat{-1, -1, -1, -1} && seats.size() > 1) {
            unseated = worker.threads;
            continue;
        }
        worker.log = index;
        worker.stage = seat[0];
        worker.replica = std::max(seat[1], 0);
        worker.tensorRank = std::max(seat[2], 0);
        worker.rank = log.rank.value_or(seat[3]);
        // As in Megatron, the stage varies slowest.
        if (worker.rank < 0 && seats.size() > 1)
            worker.rank = static_cast<Rank>(workers.size());
        worker.threads.insert(worker.threads.end(), unseated.begin(), unseated.end());
        unseated.clear();
        workers.push_back(std::move(worker));
    }
    return workers;
}

void placeIterations(std::span<EventLog> logs) {
    std::vector<RelativeIteration> longest;
    for (const EventLog& log : logs) {
        longest.resize(std::max(longest.size(), log.iterations.size()));
        for (std::size_t at = 0; at < log.iterations.size(); ++at)
            longest[at] = {std::max(longest[at].padBefore, log.iterations[at].padBefore),
                           std::max(longest[at].length, log.iterations[at].length)};
    }
    constexpr Nanos kLongest = kLatestTraceTime / 4;
    std::vector<Nanos> starts;
    Nanos clock = 0;
    for (const RelativeIteration& iteration : longest) {
        starts.push_back(std::min(clock + std::min(iteration.padBefore, kLongest), kLongest));
        clock = starts.back() + std::min(iteration.length, kLongest);
    }
    for (EventLog& log : logs) {
        if (log.iterations.empty())
            continue;
        for (EventThread& thread : log.threads) {
            for (RawEvent& event : thread.events) {
                const int step = event.note == kNoDetail ? -1 : log.notes[event.note].step;
                if (step >= 0 && step < std::ssize(starts)) {
                    event.start += starts[step];
                    event.end += starts[step];
                }
            }
        }
    }
}

} // namespace shardscope::trace
