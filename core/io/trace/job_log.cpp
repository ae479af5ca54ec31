// The lines that Paddle's executor logs for each pipeline job under `enable_job_schedule_profiler`.

#include "base/text.h"
#include "io/trace/event_log.h"
#include "io/trace/formats.h"

#include <algorithm>
#include <functional>

namespace shardscope {
namespace {

constexpr std::string_view kJobMark = "Profiler Info: Job (";
constexpr std::string_view kStartMark = "Schedule Profiler start at step ";

/// Visits whole lines, many at a time, until `visit` gives false. Only the last text may lack its line end.
Result<void> forEachBlock(ByteSource& source, const std::function<bool(std::string_view)>& visit) {
    constexpr std::size_t kBlock = 1 << 20;
    std::string text;
    for (bool more = true; more;) {
        const std::size_t kept = text.size();
        text.resize(kept + kBlock);
        text.resize(kept + SS_TRY(source.read({text.data() + kept, kBlock})));
        more = text.size() == kept + kBlock;
        std::replace(text.begin(), text.end(), '\r', '\n');
        const std::size_t lineEnd = text.rfind('\n');
        const std::size_t whole = more && lineEnd != std::string::npos ? lineEnd + 1 : text.size();
        more = visit(std::string_view(text).substr(0, whole)) && more;
        text.erase(0, whole);
    }
    return {};
}

std::string_view wordAfter(std::string_view line, std::string_view mark) {
    const std::size_t at = line.find(mark);
    line = at == std::string_view::npos ? "" : line.substr(at + mark.size());
    return line.substr(0, line.find_first_of(", \t\r\x1b"));
}

std::optional<int> countAfter(std::string_view line, std::string_view mark) {
    const auto number = parseInteger(wordAfter(line, mark));
    return number && *number >= 0 && *number < INT32_MAX / 2 ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

class JobLogReader {
public:
    explicit JobLogReader(EventLog& log) : m_log(log) {}

    void read(std::string_view line) {
        // That line is repeated at each step.
        if (const auto first = countAfter(line, kStartMark); first && first != m_firstStep) {
            m_firstStep = first;
            m_step = *first - 1;
            m_firstType.clear();
        }
        if (line.find(kJobMark) == std::string_view::npos)
            return;
        ++m_log.counts.events;
        const std::string_view type = wordAfter(line, " type = ");
        const auto microBatch = countAfter(line, "micro_batch_id = ");
        const auto start = parseScaled(wordAfter(line, "job_start_time = "), 6);
        const auto end = parseScaled(wordAfter(line, "job_end_time = "), 6);
        if (type.empty() || !microBatch || !start || !end || *end < *start) {
            ++m_log.counts.skipped["malformed line"];
            return;
        }
        // A step starts when its first job comes round again.
        if (m_firstType.empty() || (type == m_firstType && *microBatch == 0)) {
            m_firstType = type;
            ++m_step;
        }
        const std::uint32_t note = m_log.addNote({.step = m_step, .microBatch = *microBatch});
        m_log.addSpan(m_log.threadOf("", "jobs", true), {*start, *end, m_log.labelOf(type, "", false), note});
    }

private:
    EventLog& m_log;
    std::string m_firstType;
    std::optional<int> m_firstStep;
    int m_step = -1;
};

} // namespace

bool isJobLog(const TraceHead& head) {
    if (head.has(kJobMark))
        return true;
    // The first job may be logged long after the launch.
    if (!head.has(kStartMark) && !head.has("enable_job_schedule_profiler") &&
        !head.file.name().starts_with("workerlog"))
        return false;
    bool found = false;
    if (const auto source = openSource(head.file))
        std::ignore = forEachBlock(**source, [&](std::string_view text) {
            found = text.find(kJobMark) != std::string_view::npos;
            return !found;
        });
    return found;
}

Result<void> readJobLog(ByteSource& source, EventLog& log, Progress& progress) {
    JobLogReader reader(log);
    SS_TRY(forEachBlock(source, [&](std::string_view text) {
        for (const std::string_view line : split(text, '\n'))
            reader.read(line);
        progress.setFraction(source.fraction());
        return !progress.stopRequested();
    }));
    if (progress.stopRequested())
        return cancelled();
    return {};
}

} // namespace shardscope
