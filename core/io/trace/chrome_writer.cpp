#include "io/trace/chrome_writer.h"

#include "recording/queries.h"

#include <cmath>

namespace shardscope {
namespace {

/// The length of the UTF-8 character that `text` starts with, or 0 if it is not one.
std::size_t characterLength(std::string_view text) {
    const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0; };
    const int lead = byte(0);
    const std::size_t length = lead < 0x80   ? 1
                               : lead < 0xc2 ? 0
                               : lead < 0xe0 ? 2
                               : lead < 0xf0 ? 3
                               : lead < 0xf5 ? 4
                                             : 0;
    for (std::size_t at = 1; at < length; ++at)
        if (byte(at) >> 6 != 2)
            return 0;
    const bool outOfRange = (lead == 0xe0 && byte(1) < 0xa0) || (lead == 0xed && byte(1) > 0x9f) ||
                            (lead == 0xf0 && byte(1) < 0x90) || (lead == 0xf4 && byte(1) > 0x8f);
    return outOfRange ? 0 : length;
}

std::string jsonString(std::string_view text) {
    std::string out = "\"";
    while (!text.empty()) {
        const std::size_t length = characterLength(text);
        if (length == 0)
            out += "\\ufffd";
        else if (text[0] == '"' || text[0] == '\\')
            out += {'\\', text[0]};
        else if (static_cast<unsigned char>(text[0]) < ' ')
            out += fmt::format("\\u{:04x}", static_cast<int>(text[0]));
        else
            out += text.substr(0, length);
        text.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return out + '"';
}

std::string microseconds(Nanos time) {
    return fmt::format("{}{}.{:03}", time < 0 ? "-" : "", std::abs(time / 1000), std::abs(time % 1000));
}

std::string_view categoryOf(SpanKind kind) {
    switch (kind) {
    case SpanKind::Communication:
    case SpanKind::Sparse:
        return "communication";
    case SpanKind::Wait:
        return "wait";
    case SpanKind::Memory:
        return "memory";
    case SpanKind::Annotation:
        return "annotation";
    case SpanKind::Compute:
    case SpanKind::Run:
        break;
    }
    return "compute";
}

class ChromeWriter {
public:
    explicit ChromeWriter(const Recording& recording) : m_recording(recording) {}

    std::string write() {
        for (ProcessId process = 0; process < std::ssize(m_recording.processes); ++process)
            if (!m_recording.processes[process].lanes.empty())
                writeProcess(process);
        for (std::size_t id = 0; id < m_recording.flows.size(); ++id) {
            const Flow& flow = m_recording.flows[id];
            const std::string rest = fmt::format(R"("cat":"flow","id":{},"bp":"e")", id + 1);
            event('s', m_recording.sites[flow.site].name, m_recording.lanes[flow.from].process, flow.from + 1,
                  flow.sent, rest);
            event('f', m_recording.sites[flow.site].name, m_recording.lanes[flow.to].process, flow.to + 1, flow.arrived,
                  rest);
        }
        return fmt::format("{{\"displayTimeUnit\":\"ns\",\"otherData\":{{\"times\":\"{}\"}},\"traceEvents\":[{}\n]}}\n",
                           m_recording.measured ? "measured" : "simulated", m_events);
    }

private:
    /// Thread 0 has the steps, and a lane's thread is its id plus 1.
    void event(char phase, std::string_view name, ProcessId process, int thread, Moment time, const std::string& rest) {
        m_events +=
            fmt::format(R"({}{{"ph":"{}","name":{},"pid":{},"tid":{},"ts":{},{}}})", m_events.empty() ? "\n" : ",\n",
                        phase, jsonString(name), process, thread, microseconds(time), rest);
    }

    void label(std::string_view what, ProcessId process, int thread, std::string_view name) {
        event('M', what, process, thread, 0, fmt::format(R"("args":{{"name":{}}})", jsonString(name)));
    }

    void writeProcess(ProcessId id) {
        const Process& process = m_recording.processes[id];
        label("process_name", id, 0, process.name);
        if (!process.steps.empty())
            label("thread_name", id, 0, "steps");
        for (const Phase& phase : process.steps)
            event('X', phase.step < 0 ? "startup" : fmt::format("ProfileStep#{}", phase.step), id, 0, phase.start,
                  fmt::format(R"("dur":{},"cat":"ProfileStep")", microseconds(phase.end - phase.start)));
        for (const LaneId lane : process.lanes) {
            label("thread_name", id, lane + 1, m_recording.lanes[lane].name);
            for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth)
                forEachSpan(m_recording, lane, depth, 0, m_recording.end, [&](const Span& span) {
                    writeSpan(span);
                    return true;
                });
        }
        for (const Counter& counter : process.counters)
            for (std::size_t i = 0; i < counter.times.size(); ++i)
                if (std::isfinite(counter.values[i]))
                    event('C', counter.name, id, 0, counter.times[i],
                          fmt::format(R"("args":{{"{}":{}}})", counter.isBytes ? "bytes" : "value", counter.values[i]));
    }

    void writeSpan(const Span& span) {
        const Site& site = m_recording.sites[span.site];
        const Lane& lane = m_recording.lanes[span.lane];
        std::string args = "\"label\":" + jsonString(site.label);
        if (lane.kind != LaneKind::Host)
            args += fmt::format(R"(,"stream":{})", span.lane + 1);
        if (span.open)
            args += R"(,"never_ends":true)";
        if (span.call) {
            const Call& call = m_recording.calls[*span.call];
            args += fmt::format(R"(,"call":{},"members":{})", *span.call, m_recording.groups[call.group].size());
            // In Kineto's words, so that a reader need not guess the groups.
            if (!isPointToPoint(call.kind))
                args +=
                    fmt::format(R"(,"Collective name":"{}","Process Group Name":"{}")", nameOf(call.kind), call.group);
            if (call.bytes >= 0)
                args += fmt::format(R"(,"bytes":{})", call.bytes);
            if (call.transferStart != kNever)
                args += R"(,"waited_us":)" +
                        microseconds(std::max<Nanos>(std::min(call.transferStart, span.end) - span.start, 0));
        }
        event('X', site.name, lane.process, span.lane + 1, span.start,
              fmt::format(R"("dur":{},"cat":"{}","args":{{{}}})", microseconds(span.end - span.start),
                          categoryOf(site.kind), args));
    }

    const Recording& m_recording;
    std::string m_events;
};

} // namespace

std::string encodeChromeJson(const Recording& recording) {
    return ChromeWriter(recording).write();
}

} // namespace shardscope
