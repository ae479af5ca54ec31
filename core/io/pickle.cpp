#include "io/pickle.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

namespace shardscope {
namespace {

using Kind = Datum::Kind;

class Unpickler {
public:
    Unpickler(std::string_view bytes, const std::string& name, const PickleRules& rules)
        : m_bytes(bytes), m_name(name), m_rules(rules) {}

    Result<DataTree> read() {
        if (m_bytes.size() < 2 || m_bytes[0] != '\x80' || m_bytes[1] < 2 || m_bytes[1] > 5)
            return refuse("this is no pickle of protocol 2 to 5");
        while (true) {
            m_opcodeAt = m_at;
            const auto opcode = static_cast<unsigned char>(number(1));
            if (!m_ended && opcode == '.')
                break;
            const Result<void> done = m_ended ? Result<void>() : step(opcode);
            if (m_ended && !m_rules.keepTruncated)
                return refuse("the pickle is cut short");
            if (m_ended) {
                closeContainers();
                break;
            }
            SS_TRY(Result<void>(done));
            if (std::cmp_greater(m_tree.size() + m_stack.size() + m_marks.size(), m_rules.mostData))
                return refuse("the pickle holds too many values");
        }
        const Datum* root = SS_TRY(pop());
        std::int64_t budget = m_rules.mostData;
        SS_TRY(checkSize(*root, 1, budget));
        m_tree.setRoot(root);
        return std::move(m_tree);
    }

private:
    Failure refuse(const std::string& cause) const {
        return fail(Location{.file = m_name, .offset = static_cast<std::int64_t>(m_opcodeAt)}, "{}", cause);
    }

    std::string_view take(std::uint64_t count) {
        m_ended = m_ended || count > m_bytes.size() - m_at;
        if (m_ended)
            return {};
        m_at += count;
        return m_bytes.substr(m_at - count, count);
    }
    static std::uint64_t littleEndian(std::string_view bytes) {
        std::uint64_t value = 0;
        for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte)
            value = value << 8 | static_cast<unsigned char>(*byte);
        return value;
    }
    std::uint64_t number(int width) { return littleEndian(take(width)); }
    std::string line() {
        const std::string_view text = take(m_bytes.find('\n', m_at) - m_at);
        take(1);
        return std::string(text);
    }

    /// An opcode whose argument is cut off pushes nothing.
    Result<void> push(Datum datum) {
        if (!m_ended)
            *m_stack.emplace_back(m_tree.add(Kind::None)) = std::move(datum);
        return {};
    }
    Result<void> pushInteger(std::string_view bytes, bool isSigned) {
        if (bytes.size() > 8)
            return push({.kind = Kind::BigInteger, .text = std::string(bytes)});
        std::uint64_t value = littleEndian(bytes);
        if (isSigned && !bytes.empty() && bytes.size() < 8 && (bytes.back() & 0x80) != 0)
            value |= ~0ULL << (8 * bytes.size());
        return push({.kind = Kind::Integer, .integer = static_cast<std::int64_t>(value)});
    }
    Result<void> pushString(Kind kind, int lengthWidth) {
        const std::string_view bytes = take(number(lengthWidth));
        if (kind == Kind::Bytes && m_rules.bytesByOffset)
            return push(
                {.kind = kind, .integer = static_cast<std::int64_t>(m_at - bytes.size()), .length = std::ssize(bytes)});
        return push({.kind = kind, .text = std::string(bytes)});
    }
    Result<void> pushGlobal(const std::string& module, const std::string& name) {
        const std::string global = module + "." + name;
        if (std::ranges::find(m_rules.allowedGlobals, global) == m_rules.allowedGlobals.end())
            return refuse(
                fmt::format("the pickle asks for '{:.80}', which is not plain data; nothing was run", global));
        return push({.kind = Kind::Global, .text = global});
    }

    std::size_t floor() const { return m_marks.empty() ? 0 : m_marks.back(); }
    Result<Datum*> top() {
        if (m_stack.size() <= floor())
            return refuse("the pickle is damaged: an opcode has no value to work on");
        return m_stack.back();
    }
    Result<Datum*> pop() {
        Datum* datum = SS_TRY(top());
        m_stack.pop_back();
        return datum;
    }
    Result<std::vector<const Datum*>> popSome(std::size_t count) {
        std::vector<const Datum*> items(count);
        while (count > 0)
            items[--count] = SS_TRY(pop());
        return items;
    }
    Result<std::vector<const Datum*>> popToMark() {
        if (m_marks.empty())
            return refuse("the pickle is damaged: a mark is missing");
        auto items = popSome(m_stack.size() - floor());
        m_marks.pop_back();
        return items;
    }
    Result<void> collect(Kind kind, Result<std::vector<const Datum*>> items) {
        Datum datum{kind};
        datum.items = SS_TRY(std::move(items));
        return push(std::move(datum));
    }
    Result<void> extend(Kind kind, Result<std::vector<const Datum*>> popped) {
        const std::vector<const Datum*> items = SS_TRY(std::move(popped));
        Datum* target = SS_TRY(top());
        if ((target->kind != kind && target->kind != Kind::Object) || (kind == Kind::Dict && items.size() % 2 != 0))
            return refuse("the pickle is damaged: items are added to something that cannot hold them");
        target->items.insert(target->items.end(), items.begin(), items.end());
        return {};
    }
    Result<void> call(std::size_t argumentParts) {
        const std::vector<const Datum*> parts = SS_TRY(popSome(argumentParts + 1));
        if (parts[0]->kind != Kind::Global || parts[1]->kind != Kind::Tuple)
            return refuse("the pickle calls something that is not an allowed global; nothing was run");
        if (argumentParts == 2 && !parts[2]->items.empty())
            return refuse("the pickle makes an object with keyword arguments, which are not read");
        return push({.kind = Kind::Object, .text = parts[0]->text, .arguments = parts[1]});
    }
    Result<void> build() {
        const Datum* state = SS_TRY(pop());
        Datum* object = SS_TRY(top());
        if (object->kind != Kind::Object)
            return refuse("the pickle is damaged: it sets the state of something that is no object");
        object->state = state;
        return {};
    }
    Result<void> remember(std::uint64_t key) {
        Datum* datum = SS_TRY(top());
        m_memo[key] = datum;
        return {};
    }
    Result<void> recall(std::uint64_t key) {
        const auto found = m_memo.find(key);
        if (m_ended || found == m_memo.end())
            return refuse("the pickle is damaged: it refers to a value that it never stored");
        m_stack.push_back(found->second);
        return {};
    }

    // clang-format off
    Result<void> step(unsigned char opcode) {
        switch (opcode) {
        case 0x80: take(1); return {};                                       // PROTO
        case 0x95: take(8); return {};                                       // FRAME
        case '(': m_marks.push_back(m_stack.size()); return {};              // MARK
        case '0': SS_TRY(pop()); return {};                                  // POP
        case '1': SS_TRY(popToMark()); return {};                            // POP_MARK
        case '2': m_stack.push_back(SS_TRY(top())); return {};               // DUP
        case 'N': return push({});
        case 0x88: return push({.kind = Kind::Bool, .integer = 1});
        case 0x89: return push({.kind = Kind::Bool});
        case 'K': return pushInteger(take(1), false);                        // BININT1
        case 'M': return pushInteger(take(2), false);                        // BININT2
        case 'J': return pushInteger(take(4), true);                         // BININT
        case 0x8a: return pushInteger(take(number(1)), true);                // LONG1
        case 0x8b: return pushInteger(take(number(4)), true);                // LONG4
        case 'G': return push({.kind = Kind::Real, .real = std::bit_cast<double>(__builtin_bswap64(number(8)))});
        case 0x8c: case 'U': return pushString(Kind::Text, 1);               // SHORT_BINUNICODE, SHORT_BINSTRING
        case 'X': case 'T': return pushString(Kind::Text, 4);                // BINUNICODE, BINSTRING
        case 0x8d: return pushString(Kind::Text, 8);                         // BINUNICODE8
        case 'C': return pushString(Kind::Bytes, 1);                         // SHORT_BINBYTES
        case 'B': return pushString(Kind::Bytes, 4);                         // BINBYTES
        case 0x8e: case 0x96: return pushString(Kind::Bytes, 8);             // BINBYTES8, BYTEARRAY8
        case 0x98: return {};                                                // READONLY_BUFFER
        case ']': return push({Kind::List});
        case '}': return push({Kind::Dict});
        case ')': return push({Kind::Tuple});
        case 0x8f: return push({Kind::Set});
        case 0x85: case 0x86: case 0x87: return collect(Kind::Tuple, popSome(opcode - 0x84));
        case 't': return collect(Kind::Tuple, popToMark());
        case 'l': return collect(Kind::List, popToMark());
        case 0x91: return collect(Kind::Set, popToMark());                   // FROZENSET
        case 'a': return extend(Kind::List, popSome(1));                     // APPEND
        case 'e': return extend(Kind::List, popToMark());                    // APPENDS
        case 's': return extend(Kind::Dict, popSome(2));                     // SETITEM
        case 'u': return extend(Kind::Dict, popToMark());                    // SETITEMS
        case 0x90: return extend(Kind::Set, popToMark());                    // ADDITEMS
        case 'q': return remember(number(1));                                // BINPUT
        case 'r': return remember(number(4));                                // LONG_BINPUT
        case 0x94: return remember(m_memo.size());                           // MEMOIZE
        case 'h': return recall(number(1));                                  // BINGET
        case 'j': return recall(number(4));                                  // LONG_BINGET
        case 'R': case 0x81: return call(1);                                 // REDUCE, NEWOBJ
        case 0x92: return call(2);                                           // NEWOBJ_EX
        case 'b': return build();
        case 'c': {                                                          // GLOBAL
            const std::string module = line();
            return pushGlobal(module, line());
        }
        case 0x93: {                                                         // STACK_GLOBAL
            const std::vector<const Datum*> names = SS_TRY(popSome(2));
            return pushGlobal(names[0]->text, names[1]->text);
        }
        default:
            return refuse(fmt::format("the pickle has opcode 0x{:02x}, which is not one for plain data", opcode));
        }
    }
    // clang-format on

    /// Gives each open list and dict the items that follow its mark, from the innermost outwards.
    void closeContainers() {
        m_tree.cutAt = static_cast<std::int64_t>(m_opcodeAt);
        while (!m_marks.empty()) {
            std::vector<const Datum*> items = popToMark().value();
            const Kind kind = m_stack.size() > floor() ? m_stack.back()->kind : Kind::None;
            if (kind == Kind::Dict && items.size() % 2 != 0)
                items.pop_back();
            if (kind == Kind::Dict || kind == Kind::List)
                m_stack.back()->items.insert(m_stack.back()->items.end(), items.begin(), items.end());
        }
        m_stack.resize(std::min<std::size_t>(m_stack.size(), 1));
    }

    /// A cycle shows as endless depth.
    Result<void> checkSize(const Datum& datum, int depth, std::int64_t& budget) const {
        if (depth > m_rules.deepest)
            return refuse(fmt::format("the pickle contains itself, or is more than {} levels deep", m_rules.deepest));
        if (--budget < 0)
            return refuse("the pickle holds too many values");
        for (const Datum* item : datum.items)
            SS_TRY(checkSize(*item, depth + 1, budget));
        for (const Datum* part : {datum.arguments, datum.state})
            if (part != nullptr)
                SS_TRY(checkSize(*part, depth + 1, budget));
        return {};
    }

    std::string_view m_bytes;
    const std::string& m_name;
    const PickleRules& m_rules;
    std::size_t m_at = 0;
    std::size_t m_opcodeAt = 0;
    bool m_ended = false;
    DataTree m_tree;
    std::vector<Datum*> m_stack;
    std::vector<std::size_t> m_marks;
    std::unordered_map<std::uint64_t, Datum*> m_memo;
};

} // namespace

Result<DataTree> readPickle(std::string_view bytes, const std::string& name, const PickleRules& rules) {
    return Unpickler(bytes, name, rules).read();
}

} // namespace shardscope
