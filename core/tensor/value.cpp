#include "tensor/value.h"

#include <fmt/core.h>

namespace shardscope {

struct Value::Parts {
    std::vector<std::int64_t> rows;
    std::int64_t height = 0;
    std::vector<Value> items;
};

Value Value::selectedRows(Tensor values, std::vector<std::int64_t> rows, std::int64_t height) {
    Value value(std::move(values));
    value.m_kind = Kind::SelectedRows;
    value.m_parts = std::make_shared<const Parts>(Parts{std::move(rows), height, {}});
    return value;
}

Value Value::array(std::vector<Value> items) {
    Value value;
    value.m_kind = Kind::Array;
    value.m_parts = std::make_shared<const Parts>(Parts{{}, 0, std::move(items)});
    return value;
}

Value Value::opaque() {
    Value value;
    value.m_kind = Kind::Opaque;
    return value;
}

std::span<const std::int64_t> Value::rows() const {
    return m_parts ? std::span<const std::int64_t>(m_parts->rows) : std::span<const std::int64_t>();
}

std::int64_t Value::height() const {
    return m_parts ? m_parts->height : 0;
}

std::span<const Value> Value::items() const {
    return m_parts ? std::span<const Value>(m_parts->items) : std::span<const Value>();
}

Bytes Value::bytes() const {
    if (m_kind == Kind::Dense || m_kind == Kind::SelectedRows)
        return m_tensor.bytes();
    Bytes total = 0;
    for (const Value& item : items()) {
        const Bytes bytes = item.bytes();
        if (bytes < 0)
            return kUnknownBytes;
        total += bytes;
    }
    return total;
}

std::string describe(const Value& value) {
    switch (value.kind()) {
    case Value::Kind::Dense:
        return describe(value.tensor());
    case Value::Kind::SelectedRows:
        return fmt::format("{}, selected from {} rows", describe(value.tensor()), value.height());
    case Value::Kind::Array:
        return fmt::format("array of {}", value.items().size());
    case Value::Kind::Opaque:
        return "opaque";
    case Value::Kind::Missing:
        break;
    }
    return "not written";
}

} // namespace shardscope
