#pragma once

#include "base/progress.h"
#include "io/trace/source.h"

namespace shardscope {

class EventLog;

/// The first unpacked bytes of a file, by which its format is known.
struct TraceHead {
    const TraceFile& file;
    std::string_view bytes;

    bool has(std::string_view part) const { return bytes.find(part) != std::string_view::npos; }
};

/// A line of formats.def.
struct TraceFormat {
    std::string_view name;
    bool (*matches)(const TraceHead&);
    /// Null for a format that is not a list of events.
    Result<void> (*read)(ByteSource&, EventLog&, Progress&);
};

/// Null if the file is no trace, dump or log that we know.
Result<const TraceFormat*> traceFormatOf(const TraceFile& file);

#define EVENT_FORMAT(X, name)                                                                                          \
    bool is##X(const TraceHead&);                                                                                      \
    Result<void> read##X(ByteSource&, EventLog&, Progress&);
#define JOB_FORMAT(X, name) bool is##X(const TraceHead&);
#include "io/trace/formats.def"
#undef EVENT_FORMAT
#undef JOB_FORMAT

} // namespace shardscope
