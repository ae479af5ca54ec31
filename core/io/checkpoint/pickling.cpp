#include "io/checkpoint/pickling.h"

#include "io/checkpoint/tensor_file.h"

#include <bit>
#include <utility>

namespace shardscope::checkpoint::pickled {

std::string littleEndian(std::uint64_t value, int width) {
    std::string out;
    for (int i = 0; i < width; ++i)
        out += static_cast<char>(value >> (8 * i));
    return out;
}

std::string flag(bool value) {
    return value ? "\x88" : "\x89";
}

std::string integer(std::int64_t value) {
    return std::in_range<std::int32_t>(value) ? "J" + littleEndian(value, 4) : "\x8a\x08" + littleEndian(value, 8);
}

std::string real(double value) {
    return "G" + littleEndian(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
}

std::string text(std::string_view value) {
    return "X" + littleEndian(value.size(), 4).append(value);
}

std::string bytes(std::string_view value) {
    return "\x8e" + littleEndian(value.size(), 8).append(value);
}

std::string tuple(std::string_view items) {
    return fmt::format("({}t", items);
}

std::string list(std::string_view items) {
    return fmt::format("]({}e", items);
}

std::string dict(std::string_view items) {
    return fmt::format("}}({}u", items);
}

std::string integers(std::span<const std::int64_t> values) {
    std::string out;
    for (const std::int64_t value : values)
        out += integer(value);
    return out;
}

std::string texts(std::span<const std::string> values) {
    std::string out;
    for (const std::string& value : values)
        out += text(value);
    return out;
}

std::string record(const Fields& fields) {
    std::string items;
    for (const auto& [key, value] : fields)
        items += text(key) + value;
    return dict(items);
}

std::string global(std::string_view module, std::string_view name) {
    return fmt::format("c{}\n{}\n", module, name);
}

std::string object(std::string_view module, std::string_view name, const Fields& fields) {
    return global(module, name) + ")\x81" + record(fields) + "b";
}

std::string arrayStart(DType dtype, const Shape& shape) {
    const std::string order = text(sizeOf(dtype) == 1 ? "|" : "<");
    const std::string type = global("numpy", "dtype") + tuple(text(numpyCode(dtype)) + flag(false) + flag(true)) + "R" +
                             tuple(integer(3) + order + kNone + kNone + kNone + integers(Shape{-1, -1, 0})) + "b";
    // NumPy 2 still reads NumPy 1's module name.
    return global("numpy.core.multiarray", "_reconstruct") +
           tuple(global("numpy", "ndarray") + tuple(integer(0)) + bytes("b")) + "R(" + integer(1) +
           tuple(integers(shape)) + type + flag(false) + "\x8e" + littleEndian(elementCount(shape) * sizeOf(dtype), 8);
}

} // namespace shardscope::checkpoint::pickled
