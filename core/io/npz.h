#pragma once

#include "base/result.h"
#include "tensor/value.h"

#include <filesystem>

namespace shardscope {

/// NumPy's archive of arrays, compressed or not. Arrays of Python objects are refused.
Result<NamedTensors> readNpz(const std::filesystem::path& file);
/// One array, as `numpy.save` writes it.
Result<Tensor> readNpy(const std::filesystem::path& file);
/// The bytes of an archive of known tensors.
Result<std::string> encodeNpz(const NamedTensors& tensors);

} // namespace shardscope
