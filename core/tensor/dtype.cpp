#include "tensor/dtype.h"

#include "base/text.h"

#include <array>
#include <bit>
#include <cmath>

namespace shardscope {
namespace {

struct DTypeFacts {
    std::string_view name;
    std::string_view descName;
    std::string_view pirName;
    int size;
    int descCode;
    double epsilon;
};

/// In the order of DType.
constexpr std::array<DTypeFacts, 13> kDTypes = {{
    {"unknown", "unknown", "unknown", 0, -1, 0},
    {"bool", "bool", "b", 1, 0, 0},
    {"int8", "int8", "i8", 1, 21, 0},
    {"uint8", "ui8", "u8", 1, 20, 0},
    {"int16", "int16", "i16", 2, 1, 0},
    {"int32", "int32", "i32", 4, 2, 0},
    {"int64", "int64", "i64", 8, 3, 0},
    {"float16", "fp16", "f16", 2, 4, 0x1p-10},
    {"bfloat16", "bf16", "bf16", 2, 22, 0x1p-7},
    {"float32", "fp32", "f32", 4, 5, 0x1p-23},
    {"float64", "fp64", "f64", 8, 6, 0x1p-52},
    {"complex64", "complex64", "c64", 8, 23, 0x1p-23},
    {"complex128", "complex128", "c128", 16, 24, 0x1p-52},
}};

const DTypeFacts& factsOf(DType dtype) {
    return kDTypes[static_cast<std::size_t>(dtype)];
}

} // namespace

std::string_view nameOf(DType dtype) {
    return factsOf(dtype).name;
}

std::optional<DType> parseDType(std::string_view name) {
    const std::string lower = lowerCase(trimmed(name.substr(name.rfind('.') + 1)));
    for (std::size_t i = 1; i < kDTypes.size(); ++i)
        if (lower == kDTypes[i].name || lower == kDTypes[i].descName || lower == kDTypes[i].pirName)
            return static_cast<DType>(i);
    return std::nullopt;
}

int sizeOf(DType dtype) {
    return factsOf(dtype).size;
}

bool isFloating(DType dtype) {
    return dtype >= DType::Float16 && dtype <= DType::Float64;
}

bool isInteger(DType dtype) {
    return dtype >= DType::Bool && dtype <= DType::Int64;
}

double epsilonOf(DType dtype) {
    return factsOf(dtype).epsilon;
}

DType dtypeFromDescCode(std::int64_t code) {
    for (std::size_t i = 1; i < kDTypes.size(); ++i)
        if (kDTypes[i].descCode == code)
            return static_cast<DType>(i);
    return DType::Unknown;
}

int descCodeOf(DType dtype) {
    return factsOf(dtype).descCode;
}

std::uint16_t toFloat16Bits(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const auto sign = static_cast<std::uint16_t>((bits >> 16) & 0x8000);
    const float size = std::abs(value);
    if (std::isnan(value))
        return sign | 0x7E00;
    if (size >= 65520.0F) // halfway between the largest float16 and 2^16
        return sign | 0x7C00;
    if (size < 0x1p-14F) // subnormal: a count of 2^-24
        return sign | static_cast<std::uint16_t>(std::nearbyint(size * 0x1p24F));
    const std::uint32_t rebiased = (bits & 0x7FFFFFFF) - ((127 - 15) << 23);
    return sign | static_cast<std::uint16_t>((rebiased + 0xFFF + ((rebiased >> 13) & 1)) >> 13);
}

std::uint16_t toBFloat16Bits(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if (std::isnan(value))
        return static_cast<std::uint16_t>((bits >> 16) | 0x40);
    return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

float fromFloat16Bits(std::uint16_t bits) {
    const std::uint32_t exponent = (bits >> 10) & 0x1F;
    const std::uint32_t fraction = bits & 0x3FF;
    const float size = exponent == 0
                           ? static_cast<float>(fraction) * 0x1p-24F
                           : std::bit_cast<float>((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    return (bits & 0x8000) != 0 ? -size : size;
}

float fromBFloat16Bits(std::uint16_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

} // namespace shardscope
