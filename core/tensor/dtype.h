#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace shardscope {

enum class DType : std::uint8_t {
    Unknown,
    Bool,
    Int8,
    UInt8,
    Int16,
    Int32,
    Int64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
};

/// "float32".
std::string_view nameOf(DType dtype);
/// Reads NumPy's and Paddle's spellings in any letter case: "float32", "FP32", "f32", "paddle.float32".
std::optional<DType> parseDType(std::string_view name);
/// Bytes of one element on the device; 0 for Unknown.
int sizeOf(DType dtype);
bool isFloating(DType dtype);
/// Bool counts as an integer.
bool isInteger(DType dtype);
/// The gap between 1 and the next number of this type; 0 for integers.
double epsilonOf(DType dtype);

/// The numbers of ProgramDesc's VarType.Type, which also appear in `dtype` attributes: 5 is float32.
DType dtypeFromDescCode(std::int64_t code);
int descCodeOf(DType dtype);

/// 16-bit patterns, rounded to nearest with ties to even.
std::uint16_t toFloat16Bits(float value);
std::uint16_t toBFloat16Bits(float value);
float fromFloat16Bits(std::uint16_t bits);
float fromBFloat16Bits(std::uint16_t bits);

} // namespace shardscope
