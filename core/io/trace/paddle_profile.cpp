// paddle.profiler's protobuf. The file is one message, and one thread's tree can be nearly all of it. So we walk the
// two outer levels of the wire format here, and let the library parse one node at a time: memory stays flat, and a file
// that is cut short gives all its whole nodes.

#include "io/trace/event_log.h"
#include "io/trace/formats.h"
#include "profiler.pb.h"

#include <array>

namespace shardscope {
namespace {

namespace pb = profile;

constexpr std::uint64_t kVarint = 0, kBytes = 2;
constexpr std::uint64_t tagOf(std::uint64_t field, std::uint64_t type) {
    return field << 3 | type;
}

std::string typeName(std::int32_t type) {
    static constexpr std::array<std::string_view, 17> kNames = {"Operator",
                                                                "Dataloader",
                                                                "ProfileStep",
                                                                "CudaRuntime",
                                                                "Kernel",
                                                                "Memcpy",
                                                                "Memset",
                                                                "UserDefined",
                                                                "OperatorInner",
                                                                "Forward",
                                                                "Backward",
                                                                "Optimization",
                                                                "Communication",
                                                                "PythonOp",
                                                                "PythonUserDefined",
                                                                "DygraphKernelLaunch",
                                                                "StaticKernelLaunch"};
    return type >= 0 && type < std::ssize(kNames) ? std::string(kNames[type]) : fmt::format("type {}", type);
}

class ProfileReader {
public:
    ProfileReader(ByteSource& source, EventLog& log, Progress& progress)
        : m_source(source), m_log(log), m_progress(progress) {}

    Result<void> read() {
        std::int64_t treeEnd = 0;
        while (SS_TRY(fill(1)) && !m_log.stoppedAtLimit) {
            const std::int64_t start = offset();
            const bool inTree = start < treeEnd;
            const auto tag = SS_TRY(varint());
            const auto size = SS_TRY(varint());
            constexpr std::uint64_t kLongestNode = 1 << 30;
            if (tag && size && *tag % 8 == kVarint && *tag != 0)
                continue;
            if (size && !inTree && tag == tagOf(3, kBytes)) {
                treeEnd = offset() + static_cast<std::int64_t>(*size % (1ULL << 60));
                continue;
            }
            if (!tag || !size || *tag % 8 != kBytes || *size > kLongestNode || !SS_TRY(fill(*size))) {
                ++m_log.counts.skipped["event that is cut short"];
                m_log.counts.firstFault = start;
                m_log.counts.truncated = true;
                return {};
            }
            readMessage(*tag / 8, inTree, static_cast<int>(*size));
            m_at += *size;
        }
        m_log.counts.truncated = offset() < treeEnd && !m_log.stoppedAtLimit;
        return {};
    }

private:
    std::int64_t offset() const { return m_passed + static_cast<std::int64_t>(m_at); }

    /// Whether `count` bytes are there to read.
    Result<bool> fill(std::size_t count) {
        constexpr std::size_t kBlock = 1 << 20;
        while (m_bytes.size() - m_at < count && !m_ended) {
            if (m_progress.stopRequested())
                return cancelled();
            m_progress.setFraction(m_source.fraction());
            m_passed = offset();
            m_log.stoppedAtLimit = m_log.byteLimit > 0 && m_passed >= m_log.byteLimit;
            m_bytes.erase(0, std::exchange(m_at, 0));
            const std::size_t kept = m_bytes.size();
            m_bytes.resize(kept + kBlock);
            m_bytes.resize(kept + SS_TRY(m_source.read({m_bytes.data() + kept, kBlock})));
            m_ended = m_bytes.size() < kept + kBlock;
        }
        return m_bytes.size() - m_at >= count;
    }

    Result<std::optional<std::uint64_t>> varint() {
        std::uint64_t value = 0;
        for (int shift = 0; shift < 64 && SS_TRY(fill(1)); shift += 7) {
            const auto byte = static_cast<std::uint8_t>(m_bytes[m_at++]);
            value |= std::uint64_t{byte & 0x7fU} << shift;
            if (byte < 0x80)
                return value;
        }
        return std::nullopt;
    }

    void readMessage(std::uint64_t field, bool inTree, int size) {
        const char* data = m_bytes.data() + m_at;
        if (inTree && field == 2) {
            if (m_node.ParseFromArray(data, size))
                addNode();
            else
                ++m_log.counts.skipped["malformed event"];
        } else if (pb::ExtraInfo info; !inTree && field == 4 && info.ParseFromArray(data, size)) {
            for (const EventThread& thread : m_log.threads)
                if (!thread.onDevice && thread.tid == info.key())
                    m_log.threadNames[{thread.pid, thread.tid}] = "thread " + thread.tid + ":" + info.value();
        } else if (pb::DeviceProperty device; !inTree && field == 5 && device.ParseFromArray(data, size)) {
            m_log.deviceMemory = device.has_total_global_memory() ? device.total_global_memory() : kUnknownBytes;
        }
    }

    std::optional<ArrowEnd> addSpan(const auto& event, std::int32_t type, std::uint64_t pid, std::uint64_t tid,
                                    bool onDevice) {
        ++m_log.counts.events;
        if (std::max(event.start_ns(), event.end_ns()) > static_cast<std::uint64_t>(kLatestTraceTime)) {
            ++m_log.counts.skipped["event without a time"];
            return std::nullopt;
        }
        const auto start = static_cast<Nanos>(event.start_ns());
        const std::uint32_t thread = m_log.threadOf(std::to_string(pid), std::to_string(tid), onDevice);
        const std::uint32_t label = m_log.labelOf(event.name(), typeName(type), onDevice);
        m_log.addSpan(thread, {start, static_cast<Nanos>(event.end_ns()), label});
        return ArrowEnd{0, start, thread, label};
    }

    void addNode() {
        constexpr std::int32_t kRuntimeType = 3;
        const pb::HostEvent& host = m_node.event();
        // Each thread's root is no span, but it can own memory events and calls.
        if (m_node.parentid() >= 0 && m_node.has_event())
            addSpan(host, host.type(), host.process_id(), host.thread_id(), false);
        for (const pb::MemoryNode& node : m_node.mem_nodes()) {
            const pb::MemoryEvent& memory = node.event();
            ++m_log.counts.events;
            if (memory.timestamp_ns() >= 0 && memory.timestamp_ns() <= kLatestTraceTime)
                m_log.addMemory(memory.place(), memory.timestamp_ns(), memory.current_allocated(),
                                memory.peak_allocated());
        }
        for (const pb::RuntimeNode& node : m_node.runtime_nodes()) {
            const pb::RuntimeEvent& call = node.event();
            if (const auto end = addSpan(call, kRuntimeType, call.process_id(), call.thread_id(), false))
                m_log.launches.push_back({call.correlation_id(), end->time, end->thread, end->label});
            for (const pb::DeviceNode& child : node.device_nodes()) {
                const pb::DeviceEvent& work = child.event();
                if (const auto end = addSpan(work, work.type(), work.device_id(), work.stream_id(), true))
                    m_log.launched.push_back({call.correlation_id(), end->time, end->thread, end->label});
            }
        }
    }

    ByteSource& m_source;
    EventLog& m_log;
    Progress& m_progress;
    pb::HostNode m_node;
    std::string m_bytes;
    std::size_t m_at = 0;
    std::int64_t m_passed = 0;
    bool m_ended = false;
};

} // namespace

/// There are no magic bytes, but the file starts with a version such as "1.0.2", and then the span's index.
bool isPaddleProfile(const TraceHead& head) {
    constexpr std::size_t kLongestVersion = 12;
    const std::string_view bytes = head.bytes;
    if (bytes.size() < 2 || bytes[0] != tagOf(1, kBytes))
        return false;
    const std::size_t size = static_cast<std::uint8_t>(bytes[1]);
    return size >= 3 && size <= kLongestVersion && bytes.size() > size + 2 &&
           bytes.substr(2, size).find_first_not_of("0123456789.") == std::string_view::npos &&
           bytes[size + 2] == tagOf(2, kVarint);
}

Result<void> readPaddleProfile(ByteSource& source, EventLog& log, Progress& progress) {
    return ProfileReader(source, log, progress).read();
}

} // namespace shardscope
