#include "tensor/speed.h"

#include <sys/mman.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <thread>
#include <vector>

#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define SHARDSCOPE_PLAIN_THREADS
#endif
#endif

namespace shardscope {
namespace {

constexpr int kMostKernelThreads = 256;

std::unique_ptr<tbb::task_arena> arenaOf(int threads) {
    // Without this, TBB warns of more threads than cores.
    static const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, kMostKernelThreads);
    const char* asked = std::getenv("SHARDSCOPE_THREADS");
    threads = threads > 0 || asked == nullptr ? threads : std::atoi(asked);
    return std::make_unique<tbb::task_arena>(threads > 0 ? std::min(threads, kMostKernelThreads)
                                                         : tbb::this_task_arena::max_concurrency());
}

std::unique_ptr<tbb::task_arena>& kernelArena() {
    static std::unique_ptr<tbb::task_arena> arena = arenaOf(0);
    return arena;
}

VectorUnit widestUnit() {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return VectorUnit::Avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return VectorUnit::Avx2;
#endif
    return VectorUnit::Baseline;
}

std::atomic<VectorUnit>& chosenUnit() {
    static std::atomic<VectorUnit> unit = widestUnit();
    return unit;
}

} // namespace

void inParallel(std::int64_t count, const std::function<void(std::int64_t)>& work) {
#ifdef SHARDSCOPE_PLAIN_THREADS
    // Debian's TBB is not built for ThreadSanitizer, which would take each of its hand-overs for a race.
    std::vector<std::jthread> threads;
    const std::int64_t parts = std::min<std::int64_t>(count, kernelArena()->max_concurrency());
    for (std::int64_t part = 0; parts > 1 && part < parts; ++part)
        threads.emplace_back([&, part] {
            for (std::int64_t i = part; i < count; i += parts)
                work(i);
        });
    if (parts > 1)
        return;
#endif
    if (count > 1 && kernelArena()->max_concurrency() > 1)
        return kernelArena()->execute([&] { tbb::parallel_for(std::int64_t{0}, count, work); });
    for (std::int64_t i = 0; i < count; ++i)
        work(i);
}

void setKernelThreads(int threads) {
    kernelArena() = arenaOf(threads);
}

VectorUnit vectorUnit() {
    return chosenUnit().load(std::memory_order_relaxed);
}

void limitVectorUnit(VectorUnit widest) {
    chosenUnit() = std::min(widest, widestUnit());
}

void mapAhead([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    constexpr std::size_t kPage = 4096;
    constexpr std::size_t kLeast = 256 << 10;
    constexpr std::size_t kMost = 4 << 20;
    if (bytes < kLeast || std::align(kPage, kPage, start, bytes) == nullptr)
        return;
    // A system that refuses maps each page when it is first written. Large pages measured slower in virtual machines.
    char* const first = static_cast<char*>(start);
    const std::size_t length = bytes / kPage * kPage;
    const std::size_t part = std::clamp(length / 2 / kPage * kPage + kPage, kLeast, kMost);
    inParallel(static_cast<std::int64_t>((length + part - 1) / part), [&](std::int64_t i) {
        madvise(first + i * part, std::min(part, length - i * part), MADV_POPULATE_WRITE);
    });
#endif
}

} // namespace shardscope
