#include "io/checkpoint/tensor_file.h"

#include "base/units.h"
#include "io/checkpoint/stored_arrays.h"
#include "io/program_reader.h"
#include "io/trace/json_cursor.h"

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Reads little-endian numbers. Past the end it gives zeros, and is `ended`.
struct ByteCursor {
    std::string_view bytes;
    std::size_t at = 0;
    bool ended = false;

    std::string_view take(std::uint64_t count) {
        ended = ended || count > bytes.size() - at;
        at += ended ? 0 : count;
        return ended ? std::string_view() : bytes.substr(at - count, count);
    }
    std::uint64_t number(int width) {
        const std::string_view part = take(width);
        std::uint64_t value = 0;
        for (std::size_t i = part.size(); i-- > 0;)
            value = value << 8 | static_cast<unsigned char>(part[i]);
        return value;
    }
    std::int64_t varint() {
        std::uint64_t value = 0, byte = 0x80;
        for (int shift = 0; byte >= 0x80 && shift < 64; shift += 7) {
            byte = number(1);
            value |= (byte & 0x7f) << shift;
        }
        return static_cast<std::int64_t>(value);
    }
};

Result<Checkpoint> readSafetensors(const fs::path& file, std::string_view bytes) {
    ByteCursor in{bytes};
    const std::string header(in.take(in.number(8)));
    JsonCursor cursor(header.c_str(), header.c_str() + header.size());
    const DataTree tree = readJsonData(cursor);
    if (in.ended || tree.cutAt)
        return fail(Location{.file = file.string(), .offset = 8 + tree.cutAt.value_or(0)},
                    "the safetensors header is cut short or damaged");
    Checkpoint found{.path = file, .format = Format::Safetensors, .files = {file}};
    const auto start = static_cast<std::int64_t>(in.at);
    const auto& items = tree.root().items;
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
        const std::string& name = items[i]->text;
        const Datum& entry = *items[i + 1];
        if (name == "__metadata__")
            continue;
        const DType dtype = typeOfSafetensorsCode(entry["dtype"].text);
        const Shape range = integersOf(entry["data_offsets"]).value_or(Shape{});
        if (dtype == DType::Unknown)
            return fail(Location{file.string()}, "'{}' has the type '{}', which is not read", name,
                        entry["dtype"].text);
        if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] > std::ssize(bytes) - start)
            return fail(Location{.file = file.string(), .offset = std::ssize(bytes)},
                        "the data of '{}' lies outside the file, which may be cut short", name);
        SS_TRY(addTensor(found, {name},
                         {.dtype = dtype,
                          .shape = integersOf(entry["shape"]).value_or(Shape{-1}),
                          .extents = {{file, start + range[0], range[1] - range[0]}}}));
    }
    return found;
}

/// A stream has no names: its records are the persistable tensors of the program beside it, sorted bytewise.
Result<std::vector<std::string>> namesOfStream(const fs::path& file, std::span<const StoredArray> arrays) {
    Error why{"no .pdmodel or .json of the same name is beside it"};
    for (const char* extension : {".json", ".pdmodel"}) {
        const fs::path beside = fs::path(file).replace_extension(extension);
        std::error_code error;
        if (!fs::exists(beside, error))
            continue;
        const auto program = readProgram(beside);
        if (!program) {
            why = program.error();
            continue;
        }
        std::map<std::string, std::optional<Shape>> saved;
        for (const Variable& variable : program->variables())
            if ((variable.persistable || variable.parameter) && variable.kind == VarKind::Dense && !variable.feed)
                saved[variable.name] = variable.shape;
        // Some releases also mark the outputs of a PIR program as persistable.
        if (saved.size() != arrays.size())
            for (const Variable& variable : program->variables())
                if (!variable.parameter)
                    saved.erase(variable.name);
        std::vector<std::string> names;
        for (const auto& [name, shape] : saved)
            if (names.size() < arrays.size() && (!shape || elementCount(*shape) < 0 ||
                                                 elementCount(*shape) == elementCount(arrays[names.size()].shape)))
                names.push_back(name);
        if (saved.size() == arrays.size() && names.size() == arrays.size())
            return names;
        why = {fmt::format("its {} do not match the saved variables of {}", formatCount(std::ssize(arrays), "record"),
                           beside.filename().string())};
    }
    return Failure(why);
}

Result<Checkpoint> readStream(const fs::path& file, std::string_view bytes) {
    std::vector<StoredArray> arrays;
    for (ByteCursor in{bytes}; in.at < bytes.size();) {
        const Location where{.file = file.string(), .offset = static_cast<std::int64_t>(in.at)};
        std::uint64_t versions = in.number(4);
        for (std::uint64_t levels = in.number(8); levels > 0 && !in.ended; --levels)
            in.take(in.number(8));
        versions |= in.number(4);
        StoredArray& array = arrays.emplace_back();
        std::int64_t code = -1;
        // A TensorDesc: field 1 is the type, and field 2 repeats for the lengths.
        for (ByteCursor desc{in.take(in.number(4))}; desc.at < desc.bytes.size();) {
            const std::int64_t tag = desc.varint(), value = desc.varint();
            if (tag == 0x08)
                code = value;
            else
                array.shape.push_back(tag == 0x10 && !desc.ended ? value : -1);
        }
        if (!in.ended && (versions != 0 || code < 0 || !isSoundShape(array.shape)))
            return fail(where, "tensor {} of the stream is damaged", arrays.size());
        array.dtype = dtypeFromDescCode(code);
        if (!in.ended && array.dtype == DType::Unknown)
            return fail(where, "tensor {} has Paddle's type {}, which is not read", arrays.size(), code);
        array.extents = {{file, static_cast<std::int64_t>(in.at), elementCount(array.shape) * sizeOf(array.dtype)}};
        in.take(array.extents[0].length);
        if (in.ended)
            return fail(where, "the file is cut short in tensor {}", arrays.size());
    }
    Checkpoint found{.path = file, .format = Format::TensorStream, .files = {file}};
    const auto names = namesOfStream(file, arrays);
    if (!names)
        found.findings.push_back({.severity = Severity::Warning,
                                  .code = "names_unknown",
                                  .message = fmt::format("The tensors of {} are numbered, not named: {}.",
                                                         file.filename().string(), names.error().text())});
    const std::size_t digits = std::to_string(arrays.size()).size();
    for (std::size_t i = 0; i < arrays.size(); ++i)
        SS_TRY(addTensor(found, {names ? (*names)[i] : fmt::format("tensor_{:0{}}", i, digits)}, std::move(arrays[i])));
    return found;
}

} // namespace

std::optional<Format> tensorFileFormat(std::string_view head) {
    const std::string_view zeros("\0\0\0\0", 4);
    if (head.size() > 8 && head[8] == '{' && head.substr(4, 4) == zeros)
        return Format::Safetensors;
    if (head.starts_with(zeros))
        return Format::TensorStream;
    return head.starts_with('\x80') ? std::optional(Format::Pickle) : std::nullopt;
}

Result<Checkpoint> readTensorFile(const fs::path& file) {
    const MappedFile mapped = SS_TRY(mapFile(file));
    const auto format = tensorFileFormat(mapped.bytes);
    if (!format)
        return fail(Location{file.string()}, "this is no pickle, safetensors file or tensor stream");
    if (format == Format::Safetensors)
        return readSafetensors(file, mapped.bytes);
    if (format == Format::TensorStream)
        return readStream(file, mapped.bytes);
    const DataTree tree = SS_TRY(readPaddlePickle(file));
    return tensorsOf(tree.root(), file);
}

} // namespace shardscope::checkpoint
