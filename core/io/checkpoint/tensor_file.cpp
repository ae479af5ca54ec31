#include "io/checkpoint/tensor_file.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/pickling.h"
#include "io/file_content.h"
#include "io/pickle.h"
#include "io/program_reader.h"
#include "io/trace/json_cursor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <set>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;
using Kind = Datum::Kind;

struct TypeCodes {
    DType dtype;
    std::string_view numpy, safetensors;
};

/// NumPy has no bfloat16, so Paddle saves it as uint16.
constexpr std::array<TypeCodes, 12> kTypes{{{DType::Bool, "b1", "BOOL"},
                                            {DType::Int8, "i1", "I8"},
                                            {DType::UInt8, "u1", "U8"},
                                            {DType::Int16, "i2", "I16"},
                                            {DType::Int32, "i4", "I32"},
                                            {DType::Int64, "i8", "I64"},
                                            {DType::Float16, "f2", "F16"},
                                            {DType::BFloat16, "u2", "BF16"},
                                            {DType::Float32, "f4", "F32"},
                                            {DType::Float64, "f8", "F64"},
                                            {DType::Complex64, "c8", "C64"},
                                            {DType::Complex128, "c16", ""}}};

DType typeWith(std::string_view TypeCodes::*field, std::string_view code) {
    const auto found = std::ranges::find(kTypes, code, field);
    return code.empty() || found == kTypes.end() ? DType::Unknown : found->dtype;
}

/// A file's bytes, of which only those that are looked at are ever read.
struct MappedFile {
    std::shared_ptr<void> mapping;
    std::string_view bytes;
};

Result<MappedFile> mapFile(const fs::path& file) {
    constexpr std::size_t kEnoughToRecognise = 2048;
    SS_TRY(readContent(file, kEnoughToRecognise));
    const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
    const auto size = static_cast<std::size_t>(descriptor < 0 ? 0 : lseek(descriptor, 0, SEEK_END));
    void* start = descriptor < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const int cause = errno;
    if (descriptor >= 0)
        close(descriptor);
    if (start == MAP_FAILED)
        return fail(Location{file.string()}, "the file cannot be read: {}",
                    lowerCase(std::generic_category().message(cause)));
    return MappedFile{{start, [size](void* at) { munmap(at, size); }}, {static_cast<const char*>(start), size}};
}

Result<void> addTensor(Checkpoint& into, const std::vector<std::string>& keys, StoredArray array) {
    const Location where{.file = into.path.string(),
                         .offset = array.extents.empty() || array.extents[0].memory ? -1 : array.extents[0].offset};
    const std::string name = join(keys, ".");
    if (!isSoundShape(array.shape))
        return fail(where, "the shape of '{}' is damaged", name);
    std::int64_t held = 0;
    for (const Extent& extent : array.extents)
        held += extent.length;
    SavedTensor tensor{.name = name, .keys = keys, .dtype = array.dtype, .shape = array.shape};
    if (held != tensor.bytes())
        return fail(where, "'{}' is {} {}, which takes {} bytes, but the file has {}", name,
                    shardscope::nameOf(array.dtype), formatShape(array.shape), tensor.bytes(), held);
    tensor.addPiece(0, wholeRegion(tensor.shape), std::move(array));
    if (!into.tensors.emplace(name, std::move(tensor)).second)
        return fail(where, "two tensors are called '{}'", name);
    return {};
}

bool isCallOf(const Datum& datum, std::string_view suffix) {
    return datum.kind == Kind::Object && datum.text.ends_with(suffix);
}

bool isDict(const Datum& datum) {
    return datum.kind == Kind::Dict || isCallOf(datum, ".OrderedDict");
}

/// Walks a pickle's containers for arrays, and keeps the rest as extras.
class ArrayFinder {
public:
    ArrayFinder(Checkpoint& found, std::string_view bytes) : m_found(found), m_bytes(bytes) {}

    Result<void> visit(const Datum& datum) {
        if (const Datum* array = arrayIn(datum))
            return addArray(datum, *array);
        if (!holdsArray(datum) && !(m_keys.empty() && isDict(datum))) {
            if (auto value = repickle(datum))
                m_found.extras.push_back({m_keys, std::move(*value)});
            else
                leaveOut("it is no plain value");
            return {};
        }
        if (isDict(datum))
            return visitDict(datum);
        for (std::size_t i = 0; i < datum.items.size(); ++i)
            SS_TRY(visitUnder(std::to_string(i), *datum.items[i]));
        return {};
    }

private:
    /// A static tensor is wrapped as eval("data", {"data": array}), and a dynamic one as (name, array).
    static const Datum* arrayIn(const Datum& datum) {
        const Datum* inner = &datum;
        if (isCallOf(datum, ".eval") && datum.arguments->at(0).text == "data")
            inner = &datum.arguments->at(1)["data"];
        else if (const Datum& pair = pairIn(datum); pair.items.size() == 2 && pair.at(0).kind == Kind::Text)
            inner = &pair.at(1);
        return isCallOf(*inner, "._reconstruct") && inner->state != nullptr ? inner : nullptr;
    }
    static const Datum& pairIn(const Datum& datum) {
        return isCallOf(datum, ".tuple") ? datum.arguments->at(0) : datum;
    }
    static bool holdsArray(const Datum& datum) {
        return arrayIn(datum) != nullptr ||
               std::ranges::any_of(datum.items, [](const Datum* item) { return holdsArray(*item); });
    }

    Result<void> visitUnder(std::string key, const Datum& datum) {
        m_keys.push_back(std::move(key));
        SS_TRY(visit(datum));
        m_keys.pop_back();
        return {};
    }

    Result<void> visitDict(const Datum& dict) {
        constexpr std::string_view kNames = "StructuredToParameterName@@", kChunks = "UnpackBigParamInfor@@";
        std::set<std::string, std::less<>> skipped{std::string(kNames), std::string(kChunks)};
        const auto& chunked = dict[kChunks].items;
        for (std::size_t i = 0; i + 1 < chunked.size(); i += 2) {
            m_keys.push_back(chunked[i]->asText());
            StoredArray whole{.shape = integersOf((*chunked[i + 1])["OriginShape"]).value_or(Shape{-1})};
            for (const Datum* slice : (*chunked[i + 1])["slices"].elements()) {
                const Datum* array = arrayIn(dict[slice->text]);
                const StoredArray part = array != nullptr ? describe(*array) : StoredArray{};
                if (part.dtype == DType::Unknown || (!whole.extents.empty() && part.dtype != whole.dtype))
                    return fail(Location{m_found.path.string()}, "the chunk '{}' is missing or damaged", slice->text);
                whole.dtype = part.dtype;
                whole.extents.push_back(part.extents.front());
                skipped.insert(slice->text);
            }
            if (!whole.extents.empty())
                SS_TRY(addTensor(m_found, m_keys, std::move(whole)));
            m_keys.pop_back();
        }
        for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2)
            if (!skipped.contains(dict.items[i]->text))
                SS_TRY(visitUnder(dict.items[i]->asText(), *dict.items[i + 1]));
        const std::string prefix = m_keys.empty() ? "" : join(m_keys, ".") + ".";
        const auto& names = dict[kNames].items;
        for (std::size_t i = 0; i + 1 < names.size(); i += 2)
            if (const auto found = m_found.tensors.find(prefix + names[i]->asText()); found != m_found.tensors.end())
                found->second.internalName = names[i + 1]->asText();
        return {};
    }

    Result<void> addArray(const Datum& wrapper, const Datum& datum) {
        StoredArray array = describe(datum);
        if (array.dtype == DType::Unknown) {
            leaveOut("it is an array of a type that Paddle's tensors do not have");
            return {};
        }
        const std::vector<std::string> keys = m_keys.empty() ? std::vector<std::string>{"tensor"} : m_keys;
        SS_TRY(addTensor(m_found, keys, std::move(array)));
        m_found.tensors[join(keys, ".")].internalName = pairIn(wrapper).at(0).asText();
        return {};
    }

    /// The state is (version, shape, dtype, is_fortran, bytes).
    StoredArray describe(const Datum& array) const {
        const Datum& state = *array.state;
        const Datum& type = state.at(2);
        if (!isCallOf(type, "numpy.dtype") || type.state == nullptr || type.state->at(1).text == ">")
            return {};
        return {.dtype = typeWith(&TypeCodes::numpy, type.arguments->at(0).text),
                .shape = integersOf(state.at(1)).value_or(Shape{-1}),
                .fortranOrder = state.at(3).integer != 0,
                .extents = {extentOf(state.at(4))}};
    }

    /// Protocol 2 has no bytes, and writes each as a code point in UTF-8. Those cannot be read in place.
    Extent extentOf(const Datum& datum) const {
        if (datum.kind == Kind::Bytes)
            return {.file = m_found.path, .offset = datum.integer, .length = datum.length};
        std::string bytes = datum.kind == Kind::Text ? datum.text : "";
        if (isCallOf(datum, "_codecs.encode")) {
            const std::string& text = datum.arguments->at(0).text;
            for (std::size_t i = 0; i < text.size(); ++i) {
                const auto lead = static_cast<unsigned char>(text[i]);
                bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++i] & 0x3f));
            }
        }
        const std::int64_t length = std::ssize(bytes);
        return {.length = length, .memory = std::make_shared<const std::string>(std::move(bytes))};
    }

    std::optional<std::string> repickle(const Datum& datum) const {
        std::string items;
        for (const Datum* item : datum.items) {
            const auto value = repickle(*item);
            if (!value)
                return std::nullopt;
            items += *value;
        }
        if (isDict(datum))
            return pickled::dict(items);
        switch (datum.kind) {
        case Kind::None:
            return pickled::kNone;
        case Kind::Bool:
            return pickled::flag(datum.integer != 0);
        case Kind::Integer:
            return pickled::integer(datum.integer);
        case Kind::BigInteger:
            return "\x8b" + pickled::littleEndian(datum.text.size(), 4) + datum.text;
        case Kind::Real:
            return pickled::real(datum.real);
        case Kind::Text:
            return pickled::text(datum.text);
        case Kind::Bytes:
            return pickled::bytes(m_bytes.substr(datum.integer, datum.length));
        case Kind::List:
            return pickled::list(items);
        case Kind::Tuple:
            return pickled::tuple(items);
        default:
            return repickleNumber(datum);
        }
    }

    /// A NumPy number becomes Python's.
    std::optional<std::string> repickleNumber(const Datum& datum) const {
        if (!isCallOf(datum, ".scalar") || !isCallOf(datum.arguments->at(0), "numpy.dtype"))
            return std::nullopt;
        const DType dtype = typeWith(&TypeCodes::numpy, datum.arguments->at(0).arguments->at(0).text);
        const Extent extent = extentOf(datum.arguments->at(1));
        if (dtype == DType::Unknown || dtype > DType::Float64 || extent.length != sizeOf(dtype))
            return std::nullopt;
        const std::string bytes =
            extent.memory ? *extent.memory : std::string(m_bytes.substr(extent.offset, extent.length));
        if (dtype == DType::Int64)
            return "\x8a\x08" + bytes;
        const double value = numberAt(dtype, bytes, 0);
        return isInteger(dtype) ? pickled::integer(static_cast<std::int64_t>(value)) : pickled::real(value);
    }

    void leaveOut(std::string_view why) {
        const std::string name = join(m_keys, ".");
        m_found.findings.push_back(
            findingAbout(name, Severity::Warning, "value_left_out",
                         fmt::format("'{}' of {} is left out: {}.", name, m_found.path.filename().string(), why)));
    }

    Checkpoint& m_found;
    std::string_view m_bytes;
    std::vector<std::string> m_keys;
};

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
        const DType dtype =
            entry["dtype"].text == "U16" ? DType::BFloat16 : typeWith(&TypeCodes::safetensors, entry["dtype"].text);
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

std::string_view numpyCode(DType dtype) {
    return dtype == DType::Unknown ? "" : std::ranges::find(kTypes, dtype, &TypeCodes::dtype)->numpy;
}

std::string_view safetensorsCode(DType dtype) {
    return dtype == DType::Unknown ? "" : std::ranges::find(kTypes, dtype, &TypeCodes::dtype)->safetensors;
}

std::string metadataModule(Release release) {
    return release == Release::Paddle33 ? "paddle.distributed.flex_checkpoint.dcp.metadata"
                                        : "paddle.distributed.checkpoint.metadata";
}

std::optional<Shape> integersOf(const Datum& datum) {
    if (datum.kind != Kind::List && datum.kind != Kind::Tuple)
        return std::nullopt;
    Shape values;
    for (const Datum* item : datum.items) {
        if (item->kind != Kind::Integer)
            return std::nullopt;
        values.push_back(item->integer);
    }
    return values;
}

bool isSoundShape(const Shape& shape) {
    constexpr double kMostElements = 0x1p56;
    double count = 1;
    for (const std::int64_t length : shape)
        count *= length < 0 ? 2 * kMostElements : std::max(static_cast<double>(length), 1.0);
    return count <= kMostElements && elementCount(shape) >= 0;
}

Result<DataTree> readPaddlePickle(const fs::path& file) {
    PickleRules rules{.allowedGlobals = {"numpy.ndarray", "numpy.dtype", "collections.OrderedDict", "_codecs.encode"}};
    rules.bytesByOffset = true;
    const auto allow = [&](const std::string& module, std::initializer_list<const char*> names) {
        for (const char* name : names)
            rules.allowedGlobals.push_back(module + "." + name);
    };
    for (const char* module : {"numpy.core.multiarray", "numpy._core.multiarray"})
        allow(module, {"_reconstruct", "scalar"});
    for (const char* module : {"builtins", "__builtin__"})
        allow(module, {"eval", "tuple", "bytes"});
    for (const Release release : {Release::Paddle30, Release::Paddle33})
        allow(metadataModule(release), {"Metadata", "LocalTensorMetadata", "LocalTensorIndex"});
    const MappedFile mapped = SS_TRY(mapFile(file));
    DataTree tree = SS_TRY(readPickle(mapped.bytes, file.string(), rules));

    // Paddle wraps each static tensor in one call of eval. Any other is code.
    for (std::vector<const Datum*> open{&tree.root()}; !open.empty();) {
        const Datum& datum = *open.back();
        open.pop_back();
        if (isCallOf(datum, ".eval") && (datum.arguments->at(0).text != "data" || datum.arguments->items.size() != 2))
            return fail(Location{file.string()}, "the pickle asks '{}' to run code; nothing was run", datum.text);
        open.insert(open.end(), datum.items.begin(), datum.items.end());
        for (const Datum* part : {datum.arguments, datum.state})
            if (part != nullptr)
                open.push_back(part);
    }
    return tree;
}

Result<Checkpoint> tensorsOf(const Datum& datum, const fs::path& file) {
    const MappedFile mapped = SS_TRY(mapFile(file));
    Checkpoint found{.path = file, .files = {file}};
    SS_TRY(ArrayFinder(found, mapped.bytes).visit(datum));
    return found;
}

Result<Checkpoint> readTensorFile(const fs::path& file) {
    const MappedFile mapped = SS_TRY(mapFile(file));
    const std::string_view bytes = mapped.bytes;
    const std::string_view zeros("\0\0\0\0", 4);
    if (bytes.size() > 8 && bytes[8] == '{' && bytes.substr(4, 4) == zeros)
        return readSafetensors(file, bytes);
    if (bytes.starts_with(zeros))
        return readStream(file, bytes);
    if (!bytes.starts_with('\x80'))
        return fail(Location{file.string()}, "this is no pickle, safetensors file or tensor stream");
    const DataTree tree = SS_TRY(readPaddlePickle(file));
    return tensorsOf(tree.root(), file);
}

} // namespace shardscope::checkpoint
