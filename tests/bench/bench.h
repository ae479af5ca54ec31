#pragma once

#include "base/ids.h"
#include "tests/support/paths.h"

#include <benchmark/benchmark.h>

#include <functional>

namespace shardscope::bench {

/// One yardstick in seconds, which `./dev bench` measures just before; 0 if it could not.
double yardstick();

/// Times `work` for each iteration, and adds the counters "yardsticks" and "peak_MiB", the process's resident memory.
void measure(benchmark::State& state, const std::function<void()>& work);

/// Skips the benchmark, and gives false, if the shared corpus is absent.
bool needsShared(benchmark::State& state);

} // namespace shardscope::bench
