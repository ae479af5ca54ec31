#pragma once

// One file of tensors: a pickle, a safetensors file or a tensor stream.

#include "checkpoint/checkpoint.h"
#include "io/data_tree.h"

namespace shardscope::checkpoint {

/// What a file that starts with these bytes would be.
std::optional<Format> tensorFileFormat(std::string_view head);
/// The tensors have one piece each, on rank 0. The format is recognised by content.
Result<Checkpoint> readTensorFile(const std::filesystem::path& file);

/// A pickle that may name only what Paddle's checkpoints need. Byte strings stay in the file.
Result<DataTree> readPaddlePickle(const std::filesystem::path& file);
/// The arrays and other values of `datum`, which is part of that pickle.
Result<Checkpoint> tensorsOf(const Datum& datum, const std::filesystem::path& file);

/// A list or tuple of whole numbers.
std::optional<Shape> integersOf(const Datum& datum);
/// No length is negative, and the element count fits.
bool isSoundShape(const Shape& shape);

/// The Python module of a distcp folder's metadata classes.
std::string metadataModule(Release release);
/// NumPy's "f4", and safetensors' "F32". Empty where there is none.
std::string_view numpyCode(DType dtype);
std::string_view safetensorsCode(DType dtype);

} // namespace shardscope::checkpoint
