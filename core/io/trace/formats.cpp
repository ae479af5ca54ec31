#include "io/trace/formats.h"

namespace shardscope {

Result<const TraceFormat*> traceFormatOf(const TraceFile& file) {
    static const std::vector<TraceFormat> formats = {
#define EVENT_FORMAT(X, name) {name, is##X, read##X},
#define JOB_FORMAT(X, name) {name, is##X, nullptr},
#include "io/trace/formats.def"
#undef EVENT_FORMAT
#undef JOB_FORMAT
    };
    constexpr std::size_t kHeadBytes = 1 << 18;
    const std::string head = SS_TRY(readUnpacked(file, kHeadBytes));
    for (const TraceFormat& format : formats)
        if (format.matches({file, head}))
            return &format;
    return nullptr;
}

} // namespace shardscope
