#pragma once

#include "base/progress.h"
#include "base/result.h"
#include "tensor/value.h"

#include <filesystem>
#include <functional>

namespace shardscope {

/// Tensors that a real run saved: an .npz or .npy file, what `paddle.save` wrote, safetensors, or a folder of such
/// files. Each gets the first of these names that `isVariable`: its key, Paddle's own name for it, and, if it is alone
/// in its file, the file's name with or without the extension.
Result<NamedTensors> readTensorDump(const std::filesystem::path& path,
                                    const std::function<bool(const std::string&)>& isVariable, Progress& progress);

} // namespace shardscope
