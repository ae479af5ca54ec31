#pragma once

#include "base/random.h"
#include "io/files.h"
#include "io/program_reader.h"
#include "tests/support/test.h"

#include <fmt/format.h>

namespace shardscope::test {

inline std::string ioFixture(const std::string& name) {
    return must(readFile(sourcePath("tests/io/data") / name));
}

/// `text` with each `from` as `to`.
inline std::string replacedAll(std::string text, std::string_view from, std::string_view to) {
    for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    return text;
}

/// `bytes` cut short, or with a few bytes changed, dropped or repeated.
inline std::string damaged(std::string bytes, std::uint64_t trial) {
    const RandomKey key = RandomKey(1).with(trial);
    constexpr std::string_view kSigns = "0123456789-{}[]()<>,:\"'% \n";
    for (std::uint64_t edit = 0; edit <= trial % 3 && !bytes.empty(); ++edit) {
        const std::size_t at = key.bits(3 * edit) % bytes.size(), other = key.bits(3 * edit + 1);
        switch (key.bits(3 * edit + 2) % 6) {
        case 0:
            bytes.resize(at);
            break;
        case 1:
            bytes[at] = static_cast<char>(other);
            break;
        case 2:
            bytes.erase(at, other % 12);
            break;
        case 3:
            bytes.insert(at, bytes.substr(other % bytes.size(), other % 40));
            break;
        default:
            bytes[at] = kSigns[other % kSigns.size()];
        }
    }
    return bytes;
}

/// Each op with its operands' and results' types, a line each. With `names`, also their names and the attributes.
inline std::string outlineOf(const Program& program, bool names = true) {
    std::string out;
    for (const Block& block : program.blocks) {
        out += fmt::format("block in {} with {} arguments\n", block.parent, block.arguments.size());
        for (const Op& op : block.ops) {
            out += fmt::format("{} {} {}", op.type, nameOf(op.role), fmt::join(op.blocks, ","));
            for (const auto* ports : {&op.inputs, &op.outputs}) {
                for (const Slot& slot : *ports) {
                    out += " " + slot.name + "=";
                    for (const VarId id : slot.variables) {
                        const Variable& v = program.variable(id);
                        out += fmt::format("({} {} {} {})", names || !v.name.starts_with('%') ? v.name : "",
                                           nameOf(v.dtype), v.shape ? formatShape(*v.shape) : "?",
                                           v.layout ? v.layout->text() : "");
                    }
                }
                out += ";";
            }
            for (const Attribute& attribute : op.attributes.all())
                out += names ? fmt::format(" {}={}", attribute.name, formatAttribute(attribute.value)) : "";
            out += "\n";
        }
    }
    return out;
}

} // namespace shardscope::test
