// Chrome's trace JSON, as an object with "traceEvents", a bare array, or an event on each line. It is read through a
// window that slides along the file, so memory does not grow with the text.

#include "base/text.h"
#include "io/trace/chrome_events.h"
#include "io/trace/formats.h"

namespace shardscope {
namespace {

constexpr std::size_t kWindow = 1 << 20;
/// An "event" that is longer than this is a quote or a bracket that was never closed.
constexpr std::size_t kLongestRecord = 64 << 20;

class ChromeReader {
public:
    ChromeReader(ByteSource& source, EventLog& log, Progress& progress)
        : m_source(source), m_log(log), m_progress(progress), m_interpreter(log) {}

    Result<void> read() {
        SS_TRY(slide());
        while (m_state != State::Done && !(m_log.sought && m_log.sought->miss == 0)) {
            JsonCursor cursor(m_text.data() + m_at, m_text.data() + m_text.size());
            readRecord(cursor);
            if (cursor.ok())
                m_at = cursor.position() - m_text.data();
            else if (cursor.starved() && !m_ended && m_text.size() - m_at < kLongestRecord)
                SS_TRY(slide());
            else
                SS_TRY(recover(cursor.starved()));
        }
        m_interpreter.finish();
        return {};
    }

private:
    enum class State : std::uint8_t { Start, Properties, Events, Done };

    /// Changes nothing unless the whole record is there, so that it can be tried again on a longer window.
    void readRecord(JsonCursor& cursor) {
        if (m_state == State::Start) {
            const std::string_view head(m_text);
            m_wrapped = cursor.peek() == '{' && (head.find("\"traceEvents\"") != std::string_view::npos ||
                                                 head.find("\"ph\"") == std::string_view::npos);
            cursor.take(m_wrapped ? '{' : '[');
            m_state = m_wrapped ? State::Properties : State::Events;
        } else if (m_state == State::Properties) {
            readProperty(cursor);
        } else if (cursor.take(',') || (!m_wrapped && (cursor.take('[') || cursor.take(']')))) {
            return;
        } else if (cursor.take(']')) {
            m_state = State::Properties;
        } else {
            ChromeEvent event;
            parseChromeEvent(cursor, event);
            if (cursor.ok())
                m_interpreter.add(event);
        }
    }

    void readProperty(JsonCursor& cursor) {
        std::string_view key;
        if (!cursor.nextKey(key)) {
            m_state = cursor.ok() ? State::Done : m_state;
        } else if (key == "traceEvents") {
            m_state = cursor.expect('[') ? State::Events : m_state;
        } else if (const std::string_view value = cursor.value(); cursor.ok()) {
            m_interpreter.addProperty(key, value);
        }
    }

    Result<void> slide() {
        if (m_progress.stopRequested())
            return cancelled();
        m_progress.setFraction(m_source.fraction());
        m_passed += static_cast<Bytes>(m_at);
        m_text.erase(0, m_at);
        m_at = 0;
        if (m_log.byteLimit > 0 && m_passed >= m_log.byteLimit) {
            m_log.stoppedAtLimit = true;
            m_state = State::Done;
            return {};
        }
        const std::size_t kept = m_text.size();
        const std::size_t wanted = std::max(kWindow, kept);
        m_text.resize(kept + wanted);
        const std::size_t got = SS_TRY(m_source.read({m_text.data() + kept, wanted}));
        m_text.resize(kept + got);
        m_ended = got < wanted;
        return {};
    }

    /// The next brace that can open an event: it starts a line, or follows "},".
    std::size_t nextEvent() const {
        constexpr std::string_view kBlank = " \t\r\n";
        for (std::size_t at = m_text.find('{', m_at + 1); at != std::string::npos; at = m_text.find('{', at + 1)) {
            const std::size_t before = m_text.find_last_not_of(kBlank, at - 1);
            if (before == std::string::npos || before <= m_at || m_text[before] == ':' || m_text[before] == '[')
                continue;
            if (m_text[before] != ',' || m_text[m_text.find_last_not_of(kBlank, before - 1)] == '}' ||
                m_text[before + 1] == '\n' || m_text[before + 1] == '\r')
                return at;
        }
        return std::string::npos;
    }

    /// Passes over a record that cannot be read.
    Result<void> recover(bool starved) {
        m_at = std::min(m_text.find_first_not_of(std::string_view(" \t\r\n\0", 5), m_at), m_text.size());
        const bool lostText = m_at < m_text.size();
        const Bytes fault = m_passed + static_cast<Bytes>(m_at);
        std::size_t next = nextEvent();
        while (next == std::string::npos && !m_ended && m_state != State::Done) {
            constexpr std::size_t kOverlap = 256;
            m_at = std::max(m_at, m_text.size() - std::min(m_text.size(), kOverlap));
            SS_TRY(slide());
            next = nextEvent();
        }
        const bool atEnd = next == std::string::npos;
        if (lostText && m_state == State::Events) {
            ++m_log.counts.skipped[atEnd && starved ? "event that is cut short" : "malformed event"];
            m_log.counts.firstFault = m_log.counts.firstFault < 0 ? fault : m_log.counts.firstFault;
        }
        // Chrome's format lets a bare array go without its closing bracket.
        m_log.counts.truncated = atEnd && !m_log.stoppedAtLimit && (m_wrapped || (lostText && starved));
        if (atEnd || m_state == State::Done) {
            m_state = State::Done;
        } else {
            m_state = State::Events;
            m_at = next;
        }
        return {};
    }

    ByteSource& m_source;
    EventLog& m_log;
    Progress& m_progress;
    ChromeInterpreter m_interpreter;
    std::string m_text;
    std::size_t m_at = 0;
    /// The bytes that lie before the window.
    Bytes m_passed = 0;
    State m_state = State::Start;
    bool m_wrapped = false;
    bool m_ended = false;
};

} // namespace

bool isChromeJson(const TraceHead& head) {
    const std::string_view text = trimmed(head.bytes);
    if (!text.starts_with('{') && !text.starts_with('['))
        return false;
    return head.has("\"traceEvents\"") || head.has("\"distributedInfo\"") ||
           (head.has("\"ph\"") && (head.has("\"ts\"") || head.has("\"rel_ts\"") || head.has("\"pid\"")));
}

Result<void> readChromeJson(ByteSource& source, EventLog& log, Progress& progress) {
    return ChromeReader(source, log, progress).read();
}

} // namespace shardscope
