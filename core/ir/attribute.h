#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace shardscope {

using AttributeValue = std::variant<std::monostate, bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                                    std::vector<double>, std::vector<std::string>>;

struct Attribute {
    std::string name;
    AttributeValue value;
    /// The number of ProgramDesc's AttrType that the file gave it, so that it is written back alike; else -1. It tells
    /// INT from LONG, and a list of bools from the integers that hold it here.
    int descType = -1;
};

/// An op's attributes in file order. A name may repeat; the last one counts, as in Paddle.
///
/// Printed listings have no types, so the getters convert: `real` reads an integer, `integers` reads an empty list of
/// any kind or one number, and `flag` reads 0 and 1.
class Attributes {
public:
    const AttributeValue* find(std::string_view name) const;
    bool has(std::string_view name) const { return find(name) != nullptr; }

    std::optional<bool> flag(std::string_view name) const;
    std::optional<std::int64_t> integer(std::string_view name) const;
    std::optional<double> real(std::string_view name) const;
    std::optional<std::string> string(std::string_view name) const;
    std::optional<std::vector<std::int64_t>> integers(std::string_view name) const;
    std::optional<std::vector<double>> reals(std::string_view name) const;
    std::optional<std::vector<std::string>> strings(std::string_view name) const;

    /// Adds one, even if the name is there.
    void append(Attribute attribute) { m_items.push_back(std::move(attribute)); }
    /// Replaces the value of the last one of this name, or adds one.
    void set(std::string_view name, AttributeValue value, int descType = -1);
    void erase(std::string_view name);

    const std::vector<Attribute>& all() const { return m_items; }

private:
    std::vector<Attribute> m_items;
};

/// "true", "0.5", "[1, 2]", or a string as it is.
std::string formatAttribute(const AttributeValue& value);

} // namespace shardscope
