#pragma once

#include <fmt/core.h>
#include <tl/expected.hpp>

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

namespace shardscope {

/// A place in a file. Text files have a line, binary ones a byte offset.
struct Location {
    std::string file;
    int line = 0;
    int column = 0;
    std::int64_t offset = -1;

    /// "main.txt:12:3", "main.pdmodel: byte 410", or "" if nothing is known.
    std::string text() const;
    /// "main.txt:12", without the folder: for a sentence or a label, in a job whose files the user knows.
    std::string shortText() const;
    bool operator==(const Location&) const = default;
};

/// Why something could not be done, as one plain sentence without its full stop.
struct Error {
    std::string message;
    Location where;
    /// A stable name for JSON output, where the cause has one of its own.
    std::string code = "unusable_input";

    /// The place, if known, and the message.
    std::string text() const;
    /// Cancelled is not failed: callers show nothing for it.
    bool cancelled() const { return code == "cancelled"; }
};

template <typename T>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

namespace detail {
Failure makeFailure(Location where, fmt::string_view format, fmt::format_args args);

template <typename T>
T unwrap(Result<T>&& result) {
    if constexpr (!std::is_void_v<T>)
        return std::move(*result);
}
} // namespace detail

template <typename... Args>
Failure fail(const Location& where, fmt::format_string<Args...> format, Args&&... args) {
    return detail::makeFailure(where, format, fmt::make_format_args(args...));
}

template <typename... Args>
Failure fail(fmt::format_string<Args...> format, Args&&... args) {
    return detail::makeFailure({}, format, fmt::make_format_args(args...));
}

/// Gives `error` this place, unless it already names a file.
Failure failAt(const Location& where, Error error);

Failure cancelled();

} // namespace shardscope

/// The value of a Result, or else returns its error from the enclosing function: `auto x = SS_TRY(read(path));`
#define SS_TRY(...)                                                                                                    \
    __extension__({                                                                                                    \
        auto ssTried = (__VA_ARGS__);                                                                                  \
        if (!ssTried)                                                                                                  \
            return ::shardscope::Failure(std::move(ssTried).error());                                                  \
        ::shardscope::detail::unwrap(std::move(ssTried));                                                              \
    })
