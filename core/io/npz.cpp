#include "io/npz.h"

#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/limits.h"
#include "io/program_formats.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <bit>
#include <deque>
#include <memory>

namespace shardscope {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";

struct ElementType {
    /// NumPy's letter for the kind, and the size in bytes.
    std::string_view code;
    DType dtype;

    int size() const { return code[1] - '0'; }
};

/// NumPy has no bfloat16, so Paddle hands its bits over as uint16. Wider unsigned numbers are ids, kept as int64.
constexpr std::array<ElementType, 12> kElementTypes = {{
    {"b1", DType::Bool},
    {"i1", DType::Int8},
    {"u1", DType::UInt8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"f2", DType::Float16},
    {"u2", DType::BFloat16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"u4", DType::Int64},
    {"u8", DType::Int64},
}};

struct ArrayLayout {
    ElementType type;
    bool bigEndian = false;
    bool columnMajor = false;
    Shape shape;
};

/// What follows `'key':` in the header, which is a Python dict.
std::string_view valueOfKey(std::string_view header, std::string_view key) {
    const std::size_t colon = header.find(':', header.find(key));
    return colon == std::string_view::npos ? "" : trimmed(header.substr(colon + 1));
}

Result<ArrayLayout> parseHeader(std::string_view header) {
    const std::string_view descr = valueOfKey(header, "descr"), shape = valueOfKey(header, "shape");
    if (descr.size() < 4 || !shape.starts_with('(') || shape.find(')') == std::string_view::npos)
        return fail("has a damaged header");
    if (descr[2] == 'O')
        return fail("holds Python objects, which are never loaded; save it as an array of numbers");
    const std::string_view code = descr.substr(2, descr.find(descr[0], 2) - 2);
    const auto* type = std::ranges::find(kElementTypes, code, &ElementType::code);
    if (type == kElementTypes.end())
        return fail("is not of booleans, integers or real numbers");

    ArrayLayout layout{*type, descr[1] == '>', valueOfKey(header, "fortran_order").starts_with("True")};
    for (const std::string_view part : split(shape.substr(1, shape.find(')') - 1), ',')) {
        if (trimmed(part).empty())
            continue;
        const auto length = parseInteger(part.substr(0, part.find('L'))); // Python 2 writes 3L
        if (!length || *length < 0 || layout.shape.size() == formats::kMostAxes)
            return fail("has a damaged shape");
        layout.shape.push_back(*length);
    }
    return layout;
}

std::uint64_t bitsAt(const char* bytes, int size, bool bigEndian) {
    std::uint64_t bits = 0;
    for (int i = 0; i < size; ++i)
        bits = bits << 8 | static_cast<unsigned char>(bytes[bigEndian ? i : size - 1 - i]);
    return bits;
}

template <typename T>
Tensor decodeElements(const ArrayLayout& layout, std::string_view data, T (*convert)(std::uint64_t, ElementType)) {
    const int size = layout.type.size();
    std::vector<T> elements(data.size() / size);
    const Shape strides = layout.columnMajor && !elements.empty() ? stridesOf(layout.shape) : Shape();
    for (std::int64_t index = 0; index < std::ssize(elements); ++index) {
        std::int64_t target = layout.columnMajor ? 0 : index, rest = index;
        for (std::size_t axis = 0; axis < strides.size(); rest /= layout.shape[axis++])
            target += rest % layout.shape[axis] * strides[axis];
        elements[target] = convert(bitsAt(data.data() + index * size, size, layout.bigEndian), layout.type);
    }
    return Tensor::of(layout.type.dtype, layout.shape, std::move(elements));
}

float toFloat(std::uint64_t bits, ElementType type) {
    if (type.dtype == DType::Float32)
        return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    return (type.dtype == DType::Float16 ? fromFloat16Bits : fromBFloat16Bits)(static_cast<std::uint16_t>(bits));
}

double toDouble(std::uint64_t bits, ElementType /*type*/) {
    return std::bit_cast<double>(bits);
}

std::int64_t toInteger(std::uint64_t bits, ElementType type) {
    const int unused = type.code[0] == 'i' ? 64 - 8 * type.size() : 0;
    return static_cast<std::int64_t>(bits << unused) >> unused;
}

/// Errors continue a sentence that starts with the array's name.
Result<Tensor> decodeArray(std::string_view bytes) {
    if (!bytes.starts_with(kMagic) || bytes.size() < 12)
        return fail("is not in NumPy's format");
    const int lengthSize = bytes[6] == 1 ? 2 : 4;
    const std::size_t headerStart = 8 + lengthSize, headerSize = bitsAt(bytes.data() + 8, lengthSize, false);
    if (headerStart + headerSize > bytes.size())
        return fail("is cut short in its header");
    const ArrayLayout layout = SS_TRY(parseHeader(bytes.substr(headerStart, headerSize)));
    const std::string_view data = bytes.substr(headerStart + headerSize);
    const std::int64_t count = elementCount(layout.shape);
    if (count < 0 || count * layout.type.size() != std::ssize(data))
        return fail("has {} bytes of data, which do not fit its shape {}", data.size(), formatShape(layout.shape));
    if (layout.type.dtype == DType::Float64)
        return decodeElements(layout, data, toDouble);
    return isFloating(layout.type.dtype) ? decodeElements(layout, data, toFloat)
                                         : decodeElements(layout, data, toInteger);
}

zip_uint64_t statedSize(zip_t* archive, zip_uint64_t index) {
    zip_stat_t stat{};
    return zip_stat_index(archive, index, 0, &stat) == 0 ? stat.size : 0;
}

Result<void> checkStatedSizes(zip_t* archive, const Location& where) {
    double total = 0;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index)
        total += static_cast<double>(statedSize(archive, index));
    if (total > limits::kLargestNpz)
        return fail(where, "its arrays would unpack to more than the limit of {}", formatBytes(limits::kLargestNpz));
    return {};
}

/// Grows with what is really there, up to the size that the entry states.
Result<std::string> readEntry(zip_t* archive, zip_uint64_t index) {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(zip_fopen_index(archive, index, 0), &zip_fclose);
    if (!entry)
        return fail("cannot be unpacked: {}", zip_strerror(archive));
    std::string bytes, chunk(1 << 16, '\0');
    for (const zip_uint64_t stated = statedSize(archive, index);;) {
        const zip_int64_t count = zip_fread(entry.get(), chunk.data(), chunk.size());
        if (count < 0)
            return fail("is damaged: {}", zip_file_strerror(entry.get()));
        if (count == 0)
            return bytes;
        bytes.append(chunk, 0, count);
        if (bytes.size() > stated)
            return fail("is damaged: it unpacks to more than its stated {} bytes", stated);
        if (bytes.size() >= kMagic.size() && !bytes.starts_with(kMagic))
            return fail("is not in NumPy's format");
    }
}

std::uint64_t bitsOf(const Tensor& tensor, std::int64_t index) {
    switch (tensor.dtype()) {
    case DType::Float16:
        return toFloat16Bits(tensor.elements<float>()[index]);
    case DType::BFloat16:
        return toBFloat16Bits(tensor.elements<float>()[index]);
    case DType::Float32:
        return std::bit_cast<std::uint32_t>(tensor.elements<float>()[index]);
    case DType::Float64:
        return std::bit_cast<std::uint64_t>(tensor.elements<double>()[index]);
    default:
        return tensor.integerAt(index);
    }
}

std::string encodeArray(const Tensor& tensor, const ElementType& type) {
    constexpr std::size_t kPrefix = 10, kAlignment = 64;
    std::string header =
        fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", type.size() == 1 ? '|' : '<',
                    type.code, fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
    header.append(kAlignment - 1 - (kPrefix + header.size()) % kAlignment, ' ') += '\n';

    std::string bytes(kMagic);
    const auto append = [&](std::uint64_t bits, int size) {
        for (int i = 0; i < size; ++i)
            bytes += static_cast<char>(bits >> (8 * i));
    };
    append(1, 2); // version 1.0
    append(header.size(), 2);
    bytes += header;
    for (std::int64_t index = 0; index < tensor.count(); ++index)
        append(bitsOf(tensor, index), type.size());
    return bytes;
}

} // namespace

Result<NamedTensors> readNpz(const std::filesystem::path& file) {
    const Location where{file.string()};
    const std::string start = SS_TRY(readContent(file, 2048));
    if (start.starts_with(kMagic))
        return fail(where, "this is one array without a name; save it with numpy.savez, under its variable's name");
    if (!start.starts_with("PK"))
        return fail(where, "this is not an .npz archive, as numpy.savez writes them");
    const Archive archive(zip_open(file.c_str(), ZIP_RDONLY, nullptr), &zip_discard);
    if (!archive)
        return fail(where, "the archive is cut short or damaged: its table of contents cannot be read");
    SS_TRY(checkStatedSizes(archive.get(), where));

    NamedTensors tensors;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
        const char* entry = zip_get_name(archive.get(), index, 0);
        std::string name = asUtf8(entry != nullptr ? entry : "");
        if (name.ends_with('/') || name.starts_with("__MACOSX/"))
            continue;
        if (name.ends_with(kSuffix))
            name.resize(name.size() - kSuffix.size());
        auto tensor = readEntry(archive.get(), index).and_then(decodeArray);
        if (!tensor)
            return fail(where, "array '{}' {}", name, tensor.error().message);
        tensors[name] = std::move(*tensor);
    }
    return tensors;
}

Result<Tensor> readNpy(const std::filesystem::path& file) {
    Result<Tensor> tensor = decodeArray(SS_TRY(readContent(file)));
    return tensor ? tensor : fail(Location{file.string()}, "the array {}", tensor.error().message);
}

Result<std::string> encodeNpz(const NamedTensors& tensors) {
    // libzip writes nothing for an archive without entries, which is just the record that ends one.
    if (tensors.empty())
        return std::string("PK\x05\x06").append(18, '\0');
    const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
        zip_source_buffer_create(nullptr, 0, 0, nullptr), &zip_source_free);
    Archive archive(zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr), &zip_discard);
    if (!archive)
        return fail("the archive cannot be made");
    zip_source_keep(memory.get());

    std::deque<std::string> arrays; // read when the archive closes
    for (const auto& [name, tensor] : tensors) {
        const auto* type = std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::dtype);
        if (!tensor.known() || type == kElementTypes.end())
            return fail("'{}' cannot be saved, since its values are not known", name);
        const std::string& bytes = arrays.emplace_back(encodeArray(tensor, *type));
        zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
        const zip_int64_t index = zip_file_add(archive.get(), (name + ".npy").c_str(), source, ZIP_FL_ENC_UTF_8);
        if (index < 0) {
            zip_source_free(source);
            return fail("'{}' cannot be saved: {}", name, zip_strerror(archive.get()));
        }
        // A fixed date, 1 January 1980, so that the same values give the same bytes.
        zip_file_set_dostime(archive.get(), index, 0, 1 << 5 | 1, 0);
        zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    }
    zip_t* closing = archive.release();
    if (zip_close(closing) != 0) {
        archive.reset(closing);
        return fail("the archive cannot be made: {}", zip_strerror(closing));
    }

    zip_stat_t stat;
    if (zip_source_stat(memory.get(), &stat) != 0 || zip_source_open(memory.get()) != 0)
        return fail("the archive cannot be made");
    std::string bytes(stat.size, '\0');
    zip_source_read(memory.get(), bytes.data(), bytes.size());
    zip_source_close(memory.get());
    return bytes;
}

} // namespace shardscope
