#include "io/line_reader.h"

#include "base/units.h"
#include "io/file_content.h"

namespace shardscope {

Result<LineReader> LineReader::open(const std::filesystem::path& file) {
    // An empty file has no lines, but one that is missing or only a pointer is an error.
    if (std::error_code error; std::filesystem::file_size(file, error) != 0)
        SS_TRY(readContent(file, 2048));
    return LineReader(SS_TRY(openSource({.path = file, .named = true})), file);
}

Result<std::optional<std::string_view>> LineReader::next() {
    constexpr std::size_t kBlock = 1 << 18, kLongestLine = 64 << 20;
    for (;;) {
        const std::string_view rest = std::string_view(m_buffer).substr(m_start);
        const std::size_t feed = rest.find('\n');
        const std::size_t end = std::min(feed, rest.substr(0, feed).find('\r'));
        // A return at the end of the buffer may be the first half of a line end.
        if (m_ended ? !rest.empty() : end != std::string_view::npos && end + 2 < rest.size()) {
            const bool pair =
                feed != std::string_view::npos && feed <= end + 2 && (feed == end || rest[feed - 1] == '\r');
            m_start += end == std::string_view::npos ? rest.size() : (pair ? feed : end) + 1;
            ++m_where.line;
            return rest.substr(0, end);
        }
        if (m_ended)
            return std::nullopt;
        const Location following{m_where.file, m_where.line + 1};
        if (rest.size() > kLongestLine)
            return fail(following, "the line is longer than {}", formatBytes(kLongestLine));
        m_buffer.erase(0, m_start);
        m_start = 0;
        const std::size_t had = m_buffer.size();
        m_buffer.resize(had + kBlock);
        m_buffer.resize(had + SS_TRY(m_source->read({m_buffer.data() + had, kBlock})));
        m_ended = m_buffer.size() < had + kBlock;
        if (m_ended && m_source->cutShort())
            return fail(Location{m_where.file}, "the gzip data is damaged or cut short");
    }
}

} // namespace shardscope
