#pragma once

// Small jobs that the window's tests open.

#include <string_view>

namespace shardscope::test {

/// A matmul split over two ranks, for two steps. `y` is partial and `z` whole.
inline constexpr std::string_view kSplitMatmul = R"(# Two ranks share a matmul.
title: A split matmul
steps: 2
ranks:
  0-1:
    sketch: |
      x = input([2, 2])
      w = parameter([2, 3])
      b = parameter([3])
      y = matmul(x, w)
      z = all_reduce(y, group=[0, 1])
      out = add(z, b)
meshes:
  all: {ranks: [0, 1], axes: [mp]}
shard:
  x: {mesh: all, spec: [null, mp]}
  w: {mesh: all, spec: [mp, null]}
  y: {mesh: all, spec: [null, null], partial: {mp: sum}}
)";

inline constexpr std::string_view kBothSendFirst = R"(ranks:
  0:
    sketch: |
      x = input([4])
      send(x, to=1)
      y = recv([4], from=1)
  1:
    sketch: |
      x = input([4])
      send(x, to=0)
      y = recv([4], from=0)
)";

} // namespace shardscope::test
