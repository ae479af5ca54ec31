#include "ir/attribute.h"

#include <fmt/format.h>

#include <cmath>

namespace shardscope {
namespace {

std::optional<std::int64_t> wholeNumber(double value) {
    const bool whole = std::abs(value) < 0x1p63 && std::trunc(value) == value;
    return whole ? std::optional(static_cast<std::int64_t>(value)) : std::nullopt;
}

template <typename T>
bool isEmptyList(const AttributeValue* value) {
    const auto* list = std::get_if<std::vector<T>>(value);
    return list != nullptr && list->empty();
}

bool isAnyEmptyList(const AttributeValue* value) {
    return isEmptyList<std::int64_t>(value) || isEmptyList<double>(value) || isEmptyList<std::string>(value);
}

} // namespace

const AttributeValue* Attributes::find(std::string_view name) const {
    for (auto item = m_items.rbegin(); item != m_items.rend(); ++item)
        if (item->name == name)
            return &item->value;
    return nullptr;
}

std::optional<bool> Attributes::flag(std::string_view name) const {
    const auto number = integer(name);
    return number ? std::optional(*number != 0) : std::nullopt;
}

std::optional<std::int64_t> Attributes::integer(std::string_view name) const {
    const AttributeValue* value = find(name);
    if (const auto* number = std::get_if<std::int64_t>(value))
        return *number;
    if (const auto* truth = std::get_if<bool>(value))
        return *truth ? 1 : 0;
    if (const auto* number = std::get_if<double>(value))
        return wholeNumber(*number);
    return std::nullopt;
}

std::optional<double> Attributes::real(std::string_view name) const {
    if (const auto* number = std::get_if<double>(find(name)))
        return *number;
    const auto number = integer(name);
    return number ? std::optional(static_cast<double>(*number)) : std::nullopt;
}

std::optional<std::string> Attributes::string(std::string_view name) const {
    const auto* text = std::get_if<std::string>(find(name));
    return text != nullptr ? std::optional(*text) : std::nullopt;
}

std::optional<std::vector<std::int64_t>> Attributes::integers(std::string_view name) const {
    if (const auto* list = std::get_if<std::vector<std::int64_t>>(find(name)))
        return *list;
    if (const auto number = integer(name))
        return std::vector{*number};
    const auto list = reals(name);
    if (!list)
        return std::nullopt;
    std::vector<std::int64_t> out;
    for (const double item : *list) {
        const auto number = wholeNumber(item);
        if (!number)
            return std::nullopt;
        out.push_back(*number);
    }
    return out;
}

std::optional<std::vector<double>> Attributes::reals(std::string_view name) const {
    const AttributeValue* value = find(name);
    if (const auto* list = std::get_if<std::vector<double>>(value))
        return *list;
    if (const auto* list = std::get_if<std::vector<std::int64_t>>(value))
        return std::vector<double>(list->begin(), list->end());
    if (const auto number = real(name))
        return std::vector{*number};
    return isAnyEmptyList(value) ? std::optional(std::vector<double>()) : std::nullopt;
}

std::optional<std::vector<std::string>> Attributes::strings(std::string_view name) const {
    const AttributeValue* value = find(name);
    if (const auto* list = std::get_if<std::vector<std::string>>(value))
        return *list;
    return isAnyEmptyList(value) ? std::optional(std::vector<std::string>()) : std::nullopt;
}

void Attributes::set(std::string_view name, AttributeValue value, int descType) {
    for (auto item = m_items.rbegin(); item != m_items.rend(); ++item) {
        if (item->name != name)
            continue;
        if (descType >= 0 || item->value.index() != value.index())
            item->descType = descType;
        item->value = std::move(value);
        return;
    }
    m_items.push_back({std::string(name), std::move(value), descType});
}

void Attributes::erase(std::string_view name) {
    std::erase_if(m_items, [&](const Attribute& item) { return item.name == name; });
}

std::string formatAttribute(const AttributeValue& value) {
    return std::visit(
        []<typename T>(const T& held) -> std::string {
            if constexpr (std::is_same_v<T, std::monostate>)
                return "";
            else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>)
                return fmt::format("{}", held);
            else
                return fmt::format("[{}]", fmt::join(held, ", "));
        },
        value);
}

} // namespace shardscope
