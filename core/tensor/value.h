#pragma once

#include "tensor/tensor.h"

#include <map>
#include <string>

namespace shardscope {

/// What a variable holds at one moment. Immutable and cheap to copy.
class Value {
public:
    enum class Kind : std::uint8_t {
        /// Never written, or an optional operand that is absent.
        Missing,
        Dense,
        /// Some rows of a taller tensor, as a sparse gradient is.
        SelectedRows,
        /// A tensor array, a PIR list, or a stack.
        Array,
        /// A reader, a scope or a handle: there, but with nothing to show.
        Opaque,
    };

    Value() = default;
    Value(Tensor tensor) : m_tensor(std::move(tensor)), m_kind(Kind::Dense) {}
    static Value selectedRows(Tensor values, std::vector<std::int64_t> rows, std::int64_t height);
    static Value array(std::vector<Value> items);
    static Value opaque();

    Kind kind() const { return m_kind; }
    bool missing() const { return m_kind == Kind::Missing; }
    /// The tensor of a dense value or of selected rows; otherwise an unsized one.
    const Tensor& tensor() const { return m_tensor; }
    std::span<const std::int64_t> rows() const;
    std::int64_t height() const;
    std::span<const Value> items() const;
    /// On the device, or `kUnknownBytes`.
    Bytes bytes() const;

private:
    struct Parts;

    Tensor m_tensor;
    std::shared_ptr<const Parts> m_parts;
    Kind m_kind = Kind::Missing;
};

/// "float32 [8, 16]", "array of 3".
std::string describe(const Value& value);

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

} // namespace shardscope
