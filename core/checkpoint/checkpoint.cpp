#include "checkpoint/checkpoint.h"

#include "base/text.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <numeric>

namespace shardscope::checkpoint {
namespace {

constexpr std::int64_t kSlabElements = 1 << 20;
/// Runs shorter than this come through a window, since a system call for each would cost more than the copying.
constexpr std::int64_t kShortRun = 8 << 10;
constexpr std::int64_t kWindowBytes = 256 << 10;

/// Reads a stored array at ascending offsets below `end`. It keeps one file open, so thousands of ranks are no trouble.
class ArrayReader {
public:
    ArrayReader(const StoredArray& array, std::int64_t end) : m_array(array), m_end(end) {}
    ArrayReader(const ArrayReader&) = delete;
    ArrayReader& operator=(const ArrayReader&) = delete;
    ~ArrayReader() { closeFile(); }

    Result<void> read(std::int64_t at, std::int64_t length, char* out) {
        if (length >= kShortRun)
            return readDirectly(at, length, out);
        if (at < m_windowStart || at + length > m_windowStart + std::ssize(m_window)) {
            m_windowStart = at;
            m_window.resize(std::min(kWindowBytes, m_end - at));
            SS_TRY(readDirectly(at, std::ssize(m_window), m_window.data()));
        }
        std::memcpy(out, m_window.data() + (at - m_windowStart), length);
        return {};
    }

private:
    void closeFile() const {
        if (m_descriptor >= 0)
            close(m_descriptor);
    }

    Result<void> readDirectly(std::int64_t at, std::int64_t length, char* out) {
        for (const Extent& extent : m_array.extents) {
            const std::int64_t count = std::min(length, extent.length - at);
            if (count > 0) {
                SS_TRY(readExtent(extent, extent.offset + at, count, out));
                out += count;
                length -= count;
            }
            at = std::max<std::int64_t>(at - extent.length, 0);
        }
        return {};
    }

    Result<void> readExtent(const Extent& extent, std::int64_t offset, std::int64_t count, char* out) {
        if (extent.memory) {
            std::memcpy(out, extent.memory->data() + offset, count);
            return {};
        }
        if (m_open != &extent) {
            closeFile();
            m_descriptor = open(extent.file.c_str(), O_RDONLY | O_CLOEXEC);
            m_open = &extent;
        }
        for (std::int64_t done = 0; done < count;) {
            const ssize_t got = m_descriptor < 0 ? -1 : pread(m_descriptor, out + done, count - done, offset + done);
            if (got <= 0) {
                const std::string cause =
                    got == 0 ? "it has become shorter" : lowerCase(std::generic_category().message(errno));
                return fail(Location{.file = extent.file.string(), .offset = offset + done},
                            "the file cannot be read: {}", cause);
            }
            done += got;
        }
        return {};
    }

    const StoredArray& m_array;
    std::int64_t m_end;
    const Extent* m_open = nullptr;
    int m_descriptor = -1;
    std::string m_window;
    std::int64_t m_windowStart = 0;
};

/// Copies a block to its place in `out`, which holds `frame`. It walks in the order of storage.
Result<void> copyBlock(const StoredArray& array, const Block& block, const Region& frame, char* out) {
    struct Axis {
        std::int64_t length, from, to;
        std::int64_t index = 0;
    };
    const std::int64_t size = sizeOf(array.dtype);
    const Shape strides = stridesOf(shapeOf(frame));
    std::vector<Axis> axes;
    std::int64_t from = block.first, to = 0, last = block.first;
    for (std::size_t i = 0; i < frame.size(); ++i) {
        const std::int64_t length = block.region[i].length();
        to += (block.region[i].start - frame[i].start) * strides[i];
        last += (length - 1) * block.strides[i];
        if (length > 1)
            axes.push_back({length, block.strides[i], strides[i]});
    }
    std::ranges::sort(axes, {}, &Axis::from);
    std::int64_t run = 1;
    while (!axes.empty() && axes.front().from == run && axes.front().to == run) {
        run *= axes.front().length;
        axes.erase(axes.begin());
    }

    ArrayReader reader(array, (last + 1) * size);
    for (bool more = true; more;) {
        SS_TRY(reader.read(from * size, run * size, out + to * size));
        more = false;
        for (Axis& axis : axes) {
            more = ++axis.index < axis.length;
            const std::int64_t steps = more ? 1 : 1 - axis.length;
            from += steps * axis.from;
            to += steps * axis.to;
            if (more)
                break;
            axis.index = 0;
        }
    }
    return {};
}

template <typename T>
T load(const char* at) {
    T value;
    std::memcpy(&value, at, sizeof value);
    return value;
}

Result<double> checksumOver(const SavedTensor& tensor, std::span<const Region> boxes, Progress& progress) {
    double sum = 0, weight = 0;
    for (const Region& box : boxes)
        SS_TRY(streamRegion(tensor, box, progress, [&](std::string_view bytes) -> Result<void> {
            const std::size_t count = bytes.size() / sizeOf(tensor.dtype);
            for (std::size_t i = 0; i < count; ++i)
                sum += numberAt(tensor.dtype, bytes, i) * ++weight;
            return {};
        }));
    return sum;
}

} // namespace

std::string_view nameOf(Format format) {
    constexpr std::array kNames{"model_state", "engine", "distcp", "pickle", "tensor_stream", "safetensors"};
    return kNames[static_cast<std::size_t>(format)];
}

std::string_view nameOf(Release release) {
    constexpr std::array kNames{"2.6", "3.0", "3.3"};
    return kNames[static_cast<std::size_t>(release)];
}

bool isSharded(Format format) {
    return format == Format::ModelState || format == Format::Engine || format == Format::Distcp;
}

Block Block::cropped(const Region& part) const {
    Block block{part, first, strides};
    for (std::size_t i = 0; i < part.size(); ++i)
        block.first += (part[i].start - region[i].start) * strides[i];
    return block;
}

void SavedTensor::addPiece(Rank rank, Region region, StoredArray array, std::optional<Interval> flatRange) {
    Piece piece{.rank = rank, .region = std::move(region), .flatRange = flatRange};
    const Shape local = shapeOf(piece.region);
    Block whole{piece.region, flatRange ? -flatRange->start : 0, stridesOf(local)};
    if (array.fortranOrder && !flatRange)
        std::exclusive_scan(local.begin(), local.end(), whole.strides.begin(), std::int64_t{1}, std::multiplies());
    for (const Region& box : boxesOfRange(piece.region, flatRange.value_or(Interval{0, elementCount(local)})))
        piece.blocks.push_back(whole.cropped(box));
    for (std::size_t i = 0; i < pieces.size() && !piece.replicaOf; ++i)
        if (pieces[i].region == piece.region && pieces[i].flatRange == flatRange)
            piece.replicaOf = i;
    piece.array = std::make_shared<const StoredArray>(std::move(array));
    pieces.push_back(std::move(piece));
}

Result<const SavedTensor*> Checkpoint::tensor(std::string_view name) const {
    if (const auto found = tensors.find(name); found != tensors.end())
        return &found->second;
    std::vector<std::string> names;
    for (const auto& entry : tensors)
        names.push_back(entry.first);
    return fail(Location{path.string()}, "there is no tensor '{}'{}", name, suggestion(name, names));
}

Shape positionIn(const Region& region, std::int64_t index) {
    Shape position(region.size());
    for (std::size_t i = region.size(); i-- > 0;) {
        position[i] = region[i].start + index % region[i].length();
        index /= region[i].length();
    }
    return position;
}

std::vector<Region> boxesOfRange(const Region& region, Interval range) {
    std::vector<Region> boxes;
    const Shape strides = stridesOf(shapeOf(region));
    while (range.length() > 0) {
        // The box grows along the outermost axis of which the range holds a whole step from here.
        const Shape corner = positionIn(region, range.start);
        Region box = region;
        for (std::size_t i = 0; i < region.size(); ++i) {
            const std::int64_t steps = range.start % strides[i] == 0 ? range.length() / strides[i] : 0;
            box[i] = {corner[i], std::min(corner[i] + std::max<std::int64_t>(steps, 1), region[i].end)};
            if (steps > 0)
                break;
        }
        range.start += elementCount(shapeOf(box));
        boxes.push_back(std::move(box));
    }
    return boxes;
}

Result<void> readRegion(const SavedTensor& tensor, const Region& region, std::string& out) {
    out.resize(elementCount(shapeOf(region)) * sizeOf(tensor.dtype));
    // Backwards, so that where pieces overlap the first one holds.
    for (auto piece = tensor.pieces.rbegin(); piece != tensor.pieces.rend(); ++piece)
        for (const Block& block : piece->blocks)
            if (const auto part = piece->replicaOf ? std::nullopt : intersect(block.region, region))
                SS_TRY(copyBlock(*piece->array, block.cropped(*part), region, out.data()));
    return {};
}

Result<void> forEachSlab(const Region& region, Progress& progress,
                         const std::function<Result<void>(const Region&)>& visit) {
    const Shape shape = shapeOf(region);
    const std::int64_t count = elementCount(shape);
    std::int64_t step = kSlabElements;
    // Whole rows where they fit, so that a slab is one box.
    for (const std::int64_t stride : stridesOf(shape))
        if (stride > 0 && stride <= kSlabElements) {
            step -= step % stride;
            break;
        }
    for (std::int64_t at = 0; at < count; at += step)
        for (const Region& box : boxesOfRange(region, {at, std::min(at + step, count)})) {
            if (progress.stopRequested())
                return cancelled();
            SS_TRY(visit(box));
        }
    return {};
}

Result<void> streamRegion(const SavedTensor& tensor, const Region& region, Progress& progress,
                          const std::function<Result<void>(std::string_view)>& sink) {
    std::string bytes;
    return forEachSlab(region, progress, [&](const Region& slab) -> Result<void> {
        SS_TRY(readRegion(tensor, slab, bytes));
        return sink(bytes);
    });
}

SavedTensor onlyPiece(const SavedTensor& tensor, const Piece& piece) {
    SavedTensor only{.name = tensor.name, .dtype = tensor.dtype, .shape = tensor.shape, .pieces = {piece}};
    only.pieces.front().replicaOf.reset();
    return only;
}

double numberAt(DType dtype, std::string_view bytes, std::size_t index) {
    const char* at = bytes.data() + index * sizeOf(dtype);
    switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
        return load<std::uint8_t>(at);
    case DType::Int8:
        return load<std::int8_t>(at);
    case DType::Int16:
        return load<std::int16_t>(at);
    case DType::Int32:
        return load<std::int32_t>(at);
    case DType::Int64:
        return static_cast<double>(load<std::int64_t>(at));
    case DType::Float16:
        return fromFloat16Bits(load<std::uint16_t>(at));
    case DType::BFloat16:
        return fromBFloat16Bits(load<std::uint16_t>(at));
    case DType::Float32:
    case DType::Complex64:
        return load<float>(at);
    case DType::Float64:
    case DType::Complex128:
        return load<double>(at);
    case DType::Unknown:
        break;
    }
    return std::numeric_limits<double>::quiet_NaN();
}

Result<double> checksumOf(const SavedTensor& tensor, const Region& region, Progress& progress) {
    return checksumOver(tensor, {&region, 1}, progress);
}

Result<double> checksumOf(const SavedTensor& tensor, const Piece& piece, Progress& progress) {
    std::vector<Region> boxes;
    boxes.reserve(piece.blocks.size());
    for (const Block& block : piece.blocks)
        boxes.push_back(block.region);
    return checksumOver(onlyPiece(tensor, piece), boxes, progress);
}

} // namespace shardscope::checkpoint
