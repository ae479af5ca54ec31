#include "checkpoint/values.h"

#include "checkpoint/conversion.h"

#include <algorithm>
#include <cstring>

namespace shardscope::checkpoint {
namespace {

template <typename Element>
Result<Tensor> loadAs(const SavedTensor& tensor, Progress& progress) {
    std::vector<Element> elements;
    elements.reserve(elementCount(tensor.shape));
    SS_TRY(streamRegion(tensor, wholeRegion(tensor.shape), progress, [&](std::string_view bytes) -> Result<void> {
        const std::size_t count = bytes.size() / sizeOf(tensor.dtype), done = elements.size();
        elements.resize(done + count);
        if (count * sizeof(Element) == bytes.size())
            std::memcpy(elements.data() + done, bytes.data(), bytes.size());
        else
            for (std::size_t i = 0; i < count; ++i)
                elements[done + i] = static_cast<Element>(numberAt(tensor.dtype, bytes, i));
        return {};
    }));
    return Tensor::of(tensor.dtype, tensor.shape, std::move(elements));
}

std::vector<std::int64_t> spacedIndices(const Shape& shape, int axis, std::int64_t most) {
    const std::int64_t length = axis < 0 ? 1 : shape[axis];
    std::vector<std::int64_t> indices(std::min(length, most));
    for (std::int64_t i = 0; i < std::ssize(indices); ++i)
        indices[i] = length / std::ssize(indices) * i + length % std::ssize(indices) * i / std::ssize(indices);
    return indices;
}

} // namespace

Result<Tensor> loadTensor(const SavedTensor& tensor, Progress& progress) {
    if (isInteger(tensor.dtype))
        return loadAs<std::int64_t>(tensor, progress);
    if (!isFloating(tensor.dtype))
        return Tensor::shapeOnly(tensor.dtype, tensor.shape);
    return tensor.dtype == DType::Float64 ? loadAs<double>(tensor, progress) : loadAs<float>(tensor, progress);
}

StoredArray storedArrayOf(const Tensor& tensor) {
    const std::size_t size = sizeOf(tensor.dtype());
    std::string bytes(tensor.bytes(), '\0');
    tensor.visit([&](const auto& elements) {
        for (std::size_t i = 0; i < elements.size(); ++i) {
            // On a little-endian machine, a narrow integer is the first bytes of a wide one.
            const void* element = &elements[i];
            std::uint16_t bits = 0;
            if (isFloating(tensor.dtype()) && size == 2) {
                const auto value = static_cast<float>(elements[i]);
                bits = tensor.dtype() == DType::Float16 ? toFloat16Bits(value) : toBFloat16Bits(value);
                element = &bits;
            }
            std::memcpy(&bytes[i * size], element, size);
        }
    });
    return {.dtype = tensor.dtype(),
            .shape = tensor.shape(),
            .extents = {{.length = tensor.bytes(), .memory = std::make_shared<const std::string>(std::move(bytes))}}};
}

Plane planeOf(const SavedTensor& tensor, const Layout* target) {
    const int last = static_cast<int>(tensor.shape.size()) - 1;
    std::vector<int> split = splitAxesOf(tensor);
    for (const Placement& placement : target != nullptr ? std::span(target->placements) : std::span<const Placement>())
        if (placement.isShard())
            split.push_back(placement.axis);
    std::erase(split, last);
    return {split.empty() ? std::min(last - 1, 0) : std::ranges::min(split), last};
}

Result<ValueGrid> sampleValues(const SavedTensor& tensor, Plane plane, Progress& progress) {
    constexpr std::int64_t kMostRows = 64, kMostColumns = 192;
    if (elementCount(tensor.shape) == 0)
        return ValueGrid{};
    ValueGrid grid{.rowIndices = spacedIndices(tensor.shape, plane.rowAxis, kMostRows),
                   .columnIndices = spacedIndices(tensor.shape, plane.columnAxis, kMostColumns)};
    grid.rows = static_cast<int>(grid.rowIndices.size());
    grid.columns = static_cast<int>(grid.columnIndices.size());
    Region element(tensor.shape.size(), {0, 1});
    const auto holds = [&](const Block& block) {
        return std::ranges::equal(block.region, element, [](Interval all, Interval one) {
            return all.start <= one.start && one.start < all.end;
        });
    };
    std::string bytes;
    for (const std::int64_t row : grid.rowIndices) {
        if (progress.stopRequested())
            return cancelled();
        for (const std::int64_t column : grid.columnIndices) {
            if (plane.rowAxis >= 0)
                element[plane.rowAxis] = {row, row + 1};
            if (plane.columnAxis >= 0)
                element[plane.columnAxis] = {column, column + 1};
            const auto piece = std::ranges::find_if(
                tensor.pieces, [&](const Piece& one) { return std::ranges::any_of(one.blocks, holds); });
            grid.values.emplace_back();
            if (piece == tensor.pieces.end())
                continue;
            SS_TRY(readRegion(onlyPiece(tensor, *piece), element, bytes));
            grid.values.back() = numberAt(tensor.dtype, bytes, 0);
        }
    }
    return grid;
}

} // namespace shardscope::checkpoint
