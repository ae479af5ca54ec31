#include "io/data_tree.h"

#include "base/text.h"
#include "io/trace/json_cursor.h"

#include <charconv>

namespace shardscope {
namespace {

using Kind = Datum::Kind;

const Datum& none() {
    static const Datum datum;
    return datum;
}

/// Half of a surrogate pair becomes U+FFFD.
std::string withoutEscapes(std::string_view raw) {
    const auto unitAt = [&](std::size_t at) {
        unsigned unit = 0xfffd;
        if (at + 6 <= raw.size() && raw.substr(at, 2) == "\\u")
            std::from_chars(raw.data() + at + 2, raw.data() + at + 6, unit, 16);
        return unit;
    };
    std::string text;
    for (std::size_t at = 0; at < raw.size(); ++at) {
        if (raw[at] != '\\' || at + 1 == raw.size()) {
            text += raw[at];
        } else if (raw[at + 1] != 'u') {
            const std::size_t known = std::string_view("bfnrt").find(raw[++at]);
            text += known == std::string_view::npos ? raw[at] : "\b\f\n\r\t"[known];
        } else {
            unsigned code = unitAt(at);
            if (code >> 10 == 0x36 && unitAt(at + 6) >> 10 == 0x37) {
                at += 6;
                code = 0x10000 + ((code & 0x3ff) << 10) + (unitAt(at) & 0x3ff);
            } else if (code >> 11 == 0x1b) {
                code = 0xfffd;
            }
            at += 5;
            const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
            text += static_cast<char>(more == 0 ? code : (0xff80U >> more) | code >> (6 * more));
            for (int i = more - 1; i >= 0; --i)
                text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
        }
    }
    return text;
}

const Datum* textOf(std::string_view raw, DataTree& tree) {
    Datum* datum = tree.add(Kind::Text);
    datum->text = withoutEscapes(raw);
    return datum;
}

const Datum* readValue(JsonCursor& cursor, DataTree& tree, int depth) {
    constexpr int kDeepest = 64;
    if (depth < kDeepest && cursor.take('{')) {
        Datum* dict = tree.add(Kind::Dict);
        for (std::string_view key; cursor.nextKey(key);) {
            dict->items.push_back(textOf(key, tree));
            dict->items.push_back(readValue(cursor, tree, depth + 1));
        }
        return dict;
    }
    if (depth < kDeepest && cursor.take('[')) {
        Datum* list = tree.add(Kind::List);
        while (cursor.ok() && !cursor.take(']')) {
            list->items.push_back(readValue(cursor, tree, depth + 1));
            cursor.take(',');
        }
        return list;
    }
    const bool quoted = cursor.peek() == '"';
    const std::string_view raw = cursor.value();
    if (!cursor.ok())
        return &none();
    if (quoted)
        return textOf(raw, tree);
    Datum* datum = tree.add(Kind::None);
    if (raw == "true" || raw == "false")
        *datum = {.kind = Kind::Bool, .integer = raw == "true" ? 1 : 0};
    else if (const auto integer = parseInteger(raw.ends_with(".0") ? raw.substr(0, raw.size() - 2) : raw))
        *datum = {.kind = Kind::Integer, .integer = *integer};
    else if (const auto real = parseReal(raw))
        *datum = {.kind = Kind::Real, .real = *real};
    return datum;
}

} // namespace

const Datum& Datum::operator[](std::string_view key) const {
    // As in Python, the last of equal keys holds.
    if (kind == Kind::Dict || kind == Kind::Object)
        for (std::size_t end = items.size() - items.size() % 2; end > 0; end -= 2)
            if (items[end - 2]->kind == Kind::Text && items[end - 2]->text == key)
                return *items[end - 1];
    return none();
}

const Datum& Datum::at(std::size_t index) const {
    return index < elements().size() ? *items[index] : none();
}

std::span<const Datum* const> Datum::elements() const {
    if (kind == Kind::List || kind == Kind::Tuple || kind == Kind::Set)
        return items;
    return {};
}

std::optional<std::int64_t> Datum::asInteger() const {
    if (kind == Kind::Text)
        return parseInteger(text);
    return kind == Kind::Integer || kind == Kind::Bool ? std::optional(integer) : std::nullopt;
}

std::string Datum::asText() const {
    return kind == Kind::Text ? text : kind == Kind::Integer ? std::to_string(integer) : "";
}

const Datum& DataTree::root() const {
    return m_root != nullptr ? *m_root : none();
}

DataTree readJsonData(JsonCursor& cursor) {
    const char* start = cursor.position();
    DataTree tree;
    tree.setRoot(readValue(cursor, tree, 0));
    if (!cursor.ok())
        tree.cutAt = cursor.position() - start;
    return tree;
}

} // namespace shardscope
