#pragma once

// How kernels use all the cores and the widest vectors of the machine that they meet. Neither changes a bit of a
// result.

#include <cstdint>
#include <functional>
#include <vector>

namespace shardscope {

/// Calls `work(i)` for each i below `count`, on several threads. Callers cut their work by its size alone, so that the
/// number of threads cannot matter.
void inParallel(std::int64_t count, const std::function<void(std::int64_t)>& work);

/// 0 goes back to the default: SHARDSCOPE_THREADS, or else all cores. Not while a kernel runs.
void setKernelThreads(int threads);

enum class VectorUnit : std::uint8_t { Baseline, Avx2, Avx512 };

/// The widest that this processor has, within the limit.
VectorUnit vectorUnit();
void limitVectorUnit(VectorUnit widest);

#if defined(__x86_64__)
template <typename Loop>
[[gnu::target("avx512f,avx512dq,avx512vl"), gnu::flatten]] void withAvx512(const Loop& loop) {
    loop();
}

template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] void withAvx2(const Loop& loop) {
    loop();
}
#endif

/// Compiles `loop` for each vector unit, and runs the one for this machine. That triples its code, so it is for loops
/// that a profile has shown.
template <typename Loop>
void vectorized(const Loop& loop) {
#if defined(__x86_64__)
    if (vectorUnit() == VectorUnit::Avx512)
        return withAvx512(loop);
    if (vectorUnit() == VectorUnit::Avx2)
        return withAvx2(loop);
#endif
    loop();
}

/// Has the system map fresh memory at once and on all cores, which is cheaper than a fault for each page.
void mapAhead(void* start, std::size_t bytes);

/// Zeros, for a result that may be large.
template <typename T>
std::vector<T> freshElements(std::int64_t count) {
    std::vector<T> elements;
    elements.reserve(count);
    mapAhead(elements.data(), count * sizeof(T));
    elements.resize(count);
    return elements;
}

} // namespace shardscope
