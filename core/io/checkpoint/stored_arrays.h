#pragma once

// What the readers of single files of tensors share.

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

/// A file's bytes, of which only those that are looked at are ever read.
struct MappedFile {
    std::shared_ptr<void> mapping;
    std::string_view bytes;
};
Result<MappedFile> mapFile(const std::filesystem::path& file);

/// Adds `array` as a whole tensor on rank 0, if its shape and bytes agree.
Result<void> addTensor(Checkpoint& into, const std::vector<std::string>& keys, StoredArray array);

/// Unknown where there is none.
DType typeOfNumpyCode(std::string_view code);
DType typeOfSafetensorsCode(std::string_view code);

} // namespace shardscope::checkpoint
