#pragma once

#include "io/trace/source.h"

namespace shardscope {

/// A text file line by line, plain or gzip, in bounded memory. Any of the usual line ends will do.
class LineReader {
public:
    static Result<LineReader> open(const std::filesystem::path& file);

    /// The next line, valid until the next call; nothing at the end.
    Result<std::optional<std::string_view>> next();
    /// The line that was read last.
    const Location& where() const { return m_where; }
    double fraction() const { return m_source->fraction(); }

private:
    LineReader(std::unique_ptr<ByteSource> source, const std::filesystem::path& file)
        : m_source(std::move(source)), m_where{file.string()} {}

    std::unique_ptr<ByteSource> m_source;
    Location m_where;
    std::string m_buffer;
    std::size_t m_start = 0;
    bool m_ended = false;
};

} // namespace shardscope
