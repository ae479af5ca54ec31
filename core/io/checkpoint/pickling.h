#pragma once

// Each function gives the opcodes that leave one value on a pickle's stack.

#include "tensor/dtype.h"
#include "tensor/shape.h"

#include <span>

namespace shardscope::checkpoint::pickled {

using Fields = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view kStart = "\x80\x04";
inline constexpr std::string_view kStop = ".";
inline constexpr const char* kNone = "N";

std::string littleEndian(std::uint64_t value, int width);

std::string flag(bool value);
std::string integer(std::int64_t value);
std::string real(double value);
std::string text(std::string_view value);
std::string bytes(std::string_view value);
/// `items` are values end to end; for a dict, keys and values in turn.
std::string tuple(std::string_view items);
std::string list(std::string_view items);
std::string dict(std::string_view items);
std::string integers(std::span<const std::int64_t> values);
std::string texts(std::span<const std::string> values);
std::string record(const Fields& fields);
std::string global(std::string_view module, std::string_view name);
std::string object(std::string_view module, std::string_view name, const Fields& fields);

/// A NumPy array is this, its row-major bytes, and `kArrayEnd`.
std::string arrayStart(DType dtype, const Shape& shape);
inline constexpr std::string_view kArrayEnd = "tb";

} // namespace shardscope::checkpoint::pickled
