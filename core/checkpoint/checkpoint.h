#pragma once

// A checkpoint is tensors made of regions; the mesh is optional. Values stay in their files, in their own type, and
// are streamed on demand.

#include "base/finding.h"
#include "base/progress.h"
#include "sharding/layout.h"

#include <filesystem>

namespace shardscope::checkpoint {

/// A run of bytes in `file`, or in `memory` where the file does not hold them as they are.
struct Extent {
    std::filesystem::path file;
    std::int64_t offset = 0;
    std::int64_t length = 0;
    std::shared_ptr<const std::string> memory;
};

/// An array as a file holds it. A chunked one has several extents, end to end.
struct StoredArray {
    DType dtype = DType::Unknown;
    Shape shape;
    bool fortranOrder = false;
    std::vector<Extent> extents;
};

/// Where a box of a tensor lies in a stored array: its corner is element `first`, and a step along axis i is
/// `strides[i]` elements.
struct Block {
    Region region;
    std::int64_t first = 0;
    Shape strides;

    /// `part` must lie within `region`.
    Block cropped(const Region& part) const;
};

/// What one rank stored of a tensor.
struct Piece {
    Rank rank = 0;
    Region region;
    /// A flattened piece holds only this range of its region's row-major elements.
    std::optional<Interval> flatRange;
    std::shared_ptr<const StoredArray> array;
    std::vector<Block> blocks;
    /// The earlier piece that holds the same elements, if any. That one is read.
    std::optional<std::size_t> replicaOf;
};

struct SavedTensor {
    /// `keys`, joined with dots.
    std::string name;
    std::vector<std::string> keys;
    /// The name that Paddle's program has for it, where the file gives one.
    std::string internalName;
    DType dtype = DType::Unknown;
    Shape shape;
    std::optional<Layout> layout;
    /// It came from an optimizer's file.
    bool optimizerState = false;
    std::vector<Piece> pieces;

    /// `array` must have as many elements as `flatRange`, or else the shape of `region`.
    void addPiece(Rank rank, Region region, StoredArray array, std::optional<Interval> flatRange = {});
    Bytes bytes() const { return elementCount(shape) * sizeOf(dtype); }
};

/// A value that is no tensor, such as a scheduler's state, kept so that it can be written again.
struct Extra {
    std::vector<std::string> keys;
    std::string pickled;
};

enum class Format : std::uint8_t { ModelState, Engine, Distcp, Pickle, TensorStream, Safetensors };
enum class Release : std::uint8_t { Paddle26, Paddle30, Paddle33 };

/// "model_state".
std::string_view nameOf(Format format);
/// "2.6".
std::string_view nameOf(Release release);
/// Whether it has files for each rank.
bool isSharded(Format format);

struct Checkpoint {
    std::filesystem::path path;
    Format format = Format::Pickle;
    /// The oldest release that writes files like these, where they show it.
    std::optional<Release> release;
    /// A distcp folder whose data files are safetensors.
    bool safetensors = false;
    /// What an Engine's file names start with.
    std::string prefix = "model";
    std::map<std::string, SavedTensor, std::less<>> tensors;
    std::vector<std::pair<std::string, std::int64_t>> additionInfo;
    std::vector<Extra> extras;
    /// Every file that was read.
    std::vector<std::filesystem::path> files;
    /// What reading showed, such as a missing rank.
    std::vector<Finding> findings;

    /// The error suggests the nearest name.
    Result<const SavedTensor*> tensor(std::string_view name) const;
};

/// The boxes that make up a range of `region`'s row-major elements, in order. Elements 2 to 9 of a 3 x 4 box are
/// [0:1, 2:4], [1:2, 0:4] and [2:3, 0:1].
std::vector<Region> boxesOfRange(const Region& region, Interval range);
/// The position in the tensor of `region`'s row-major element `index`.
Shape positionIn(const Region& region, std::int64_t index);

/// Fills `out` with a region's row-major bytes. Elements that no piece holds are left as they were: see `firstGap`.
Result<void> readRegion(const SavedTensor& tensor, const Region& region, std::string& out);

/// Calls `visit` with boxes of a few MiB that make up `region` in row-major order.
Result<void> forEachSlab(const Region& region, Progress& progress,
                         const std::function<Result<void>(const Region&)>& visit);
/// Gives `sink` a region's row-major bytes, a few MiB at a time.
Result<void> streamRegion(const SavedTensor& tensor, const Region& region, Progress& progress,
                          const std::function<Result<void>(std::string_view)>& sink);

/// The tensor with no other piece than this one.
SavedTensor onlyPiece(const SavedTensor& tensor, const Piece& piece);

/// Element `index` of `bytes`; of a complex number, the real part.
double numberAt(DType dtype, std::string_view bytes, std::size_t index);
/// The sum of value x (row-major index + 1), which changes when values change places.
Result<double> checksumOf(const SavedTensor& tensor, const Region& region, Progress& progress);
Result<double> checksumOf(const SavedTensor& tensor, const Piece& piece, Progress& progress);

} // namespace shardscope::checkpoint
