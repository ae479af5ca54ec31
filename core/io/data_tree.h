#pragma once

// Plain data, as a pickle or a JSON text holds it, so that one reader serves a format that comes in both.

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardscope {

class JsonCursor;

struct Datum {
    enum class Kind : std::uint8_t {
        None,
        Bool,
        Integer,
        /// Too wide for 64 bits: `text` has its bytes, little-endian and in two's complement.
        BigInteger,
        Real,
        Text,
        Bytes,
        List,
        Tuple,
        Set,
        /// `items` holds key, value, key, value, in the file's order.
        Dict,
        /// A class or a function, which `text` names as "module.name".
        Global,
        /// What calling the global `text` with `arguments` would make. `state` is what it would then be given, and
        /// `items` what would be appended to it or set in it.
        Object,
    };

    Kind kind = Kind::None;
    std::int64_t integer = 0;
    double real = 0;
    std::string text;
    std::vector<const Datum*> items;
    const Datum* arguments = nullptr;
    const Datum* state = nullptr;
    /// Of bytes that were left in their file.
    std::int64_t length = 0;

    /// A dict's value, or a list's item. Both give None where there is no such thing, so look-ups can be chained.
    const Datum& operator[](std::string_view key) const;
    const Datum& at(std::size_t index) const;
    /// The items of a list, tuple or set; else nothing.
    std::span<const Datum* const> elements() const;
    std::optional<std::int64_t> asInteger() const;
    /// Text as it is, an integer in decimal, and "" for anything else.
    std::string asText() const;
    bool isNone() const { return kind == Kind::None; }
};

/// Owns the data. A datum may have several parents, but there are no cycles.
class DataTree {
public:
    DataTree() = default;
    DataTree(DataTree&&) = default;
    DataTree& operator=(DataTree&&) = default;

    const Datum& root() const;
    void setRoot(const Datum* root) { m_root = root; }
    Datum* add(Datum::Kind kind) { return &m_data.emplace_back(Datum{kind}); }
    std::size_t size() const { return m_data.size(); }

    /// The offset at which the file ended too soon or stopped making sense. The tree has what came before.
    std::optional<std::int64_t> cutAt;

private:
    std::deque<Datum> m_data;
    const Datum* m_root = nullptr;
};

/// Reads the JSON value at the cursor. After a fault the cursor is not `ok()`, and the tree has what came before it.
DataTree readJsonData(JsonCursor& cursor);

} // namespace shardscope
