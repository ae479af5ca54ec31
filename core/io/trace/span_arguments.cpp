#include "io/trace/span_arguments.h"

#include <algorithm>

namespace shardscope {

Result<EventArguments> readSpanArguments(const Recording& recording, const TraceFacts& facts, const Span& span,
                                         Progress& progress) {
    const ProcessId process = recording.lanes[span.lane].process;
    if (process >= std::ssize(facts.clocks))
        return EventArguments();
    for (const ImportedFile& file : facts.files) {
        if (std::ranges::count(file.ranks, process) == 0)
            continue;
        const TraceFormat* format = SS_TRY(traceFormatOf(file.file));
        if (format == nullptr || format->read != readChromeJson)
            continue;
        EventLog log;
        log.sought = {.name = recording.sites[span.site].name,
                      .start = span.start + facts.origin - facts.clocks[process].offset - file.timeBase,
                      .length = span.end - span.start};
        SS_TRY(readChromeJson(*SS_TRY(openSource(file.file)), log, progress));
        if (log.sought->miss != kNever)
            return std::move(log.sought->arguments);
    }
    return EventArguments();
}

} // namespace shardscope
