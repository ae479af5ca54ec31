#pragma once

#include "sharding/layout.h"

namespace shardscope {

enum class PaddleApi : std::uint8_t { Version2, Version3 };

struct PlacedTensor {
    std::string name;
    std::size_t axes = 0;
    Layout layout;
    /// What to call its mesh; "mesh" if empty.
    std::string meshName;
};

/// Python that places the tensor and, if `then` is given, moves it there: `auto.shard_tensor` for Paddle 2.6 and
/// `dist.shard_tensor` for 3.x. Fails for a layout that Paddle 2 cannot say.
Result<std::string> paddleCodeFor(PaddleApi api, const PlacedTensor& tensor,
                                  const std::optional<PlacedTensor>& then = {});

} // namespace shardscope
