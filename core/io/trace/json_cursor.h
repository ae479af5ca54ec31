#pragma once

// Traces need what JSON libraries refuse: files past 4 GiB, files that stop mid-event, stray bytes in names, and NaN.
// This walks one window of such text, and hands out views into it. Numbers stay text, so no digit is lost.

#include <cstring>
#include <string>
#include <string_view>

namespace shardscope {

/// The text must be followed by a NUL. After a fault, `ok()` is false and every call gives nothing.
class JsonCursor {
public:
    JsonCursor(const char* at, const char* end) : m_at(at), m_end(end) {}

    bool ok() const { return m_ok; }
    /// The fault is only that the window ended: more text may cure it.
    bool starved() const { return !m_ok && m_at == m_end; }
    const char* position() const { return m_at; }

    /// The next character that is not blank.
    char peek() {
        const char* at = m_at;
        while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
            ++at;
        m_at = at;
        return *at;
    }
    bool take(char wanted) {
        if (!m_ok || peek() != wanted)
            return false;
        ++m_at;
        return true;
    }
    bool expect(char wanted) { return m_ok = take(wanted); }

    /// Moves to the value of an object's next member. It gives false at the closing brace, or at a fault.
    bool nextKey(std::string_view& key) {
        take(',');
        if (take('}') || !expect('"'))
            return false;
        key = restOfString();
        return expect(':');
    }

    /// A string's content with its escapes still in, or the whole text of any other value.
    std::string_view value() {
        if (take('"'))
            return restOfString();
        const char* start = m_at;
        if (*start == '{' || *start == '[') {
            skipNested();
        } else {
            const char* at = start;
            while (*at > ' ' && *at != ',' && *at != '}' && *at != ']' && *at != '"' && *at != '{')
                ++at;
            m_at = at;
            m_ok = m_ok && at != start && at != m_end;
        }
        return m_ok ? std::string_view(start, m_at - start) : std::string_view();
    }

private:
    std::string_view restOfString() {
        const char* start = m_at;
        for (const char* at = start;; ++at) {
            at = static_cast<const char*>(std::memchr(at, '"', m_end - at));
            if (at == nullptr) {
                m_at = m_end;
                m_ok = false;
                return {};
            }
            const char* slashes = at;
            while (slashes != start && slashes[-1] == '\\')
                --slashes;
            if ((at - slashes) % 2 == 0) {
                m_at = at + 1;
                return {start, static_cast<std::size_t>(at - start)};
            }
        }
    }

    void skipNested() {
        for (int depth = 0; m_ok;) {
            const char next = *m_at;
            m_ok = next != '\0';
            m_at += m_ok ? 1 : 0;
            if (next == '"')
                restOfString();
            else if (next == '{' || next == '[')
                ++depth;
            else if ((next == '}' || next == ']') && --depth == 0)
                return;
        }
    }

    const char* m_at;
    const char* m_end;
    bool m_ok = true;
};

} // namespace shardscope
