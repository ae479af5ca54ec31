#include "io/checkpoint/stored_arrays.h"

#include "base/text.h"
#include "io/checkpoint/tensor_file.h"
#include "io/file_content.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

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

} // namespace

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

DType typeOfNumpyCode(std::string_view code) {
    return typeWith(&TypeCodes::numpy, code);
}

DType typeOfSafetensorsCode(std::string_view code) {
    return code == "U16" ? DType::BFloat16 : typeWith(&TypeCodes::safetensors, code);
}

std::string_view numpyCode(DType dtype) {
    return dtype == DType::Unknown ? "" : std::ranges::find(kTypes, dtype, &TypeCodes::dtype)->numpy;
}

std::string_view safetensorsCode(DType dtype) {
    return dtype == DType::Unknown ? "" : std::ranges::find(kTypes, dtype, &TypeCodes::dtype)->safetensors;
}

std::optional<Shape> integersOf(const Datum& datum) {
    if (datum.kind != Datum::Kind::List && datum.kind != Datum::Kind::Tuple)
        return std::nullopt;
    Shape values;
    for (const Datum* item : datum.items) {
        if (item->kind != Datum::Kind::Integer)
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

} // namespace shardscope::checkpoint
