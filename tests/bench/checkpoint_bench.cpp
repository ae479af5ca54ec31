#include "base/random.h"
#include "checkpoint/checks.h"
#include "checkpoint/conversion.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/writer.h"
#include "tests/bench/bench.h"

#include <QTemporaryDir>

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <ctime>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// 4 GiB of float32 on 8 ranks: 32 weights of 4096 x 8192, split by columns and by rows in turn.
void writeFourGibibytes(const fs::path& folder) {
    const Shape shape{4096, 8192};
    std::string bytes(elementCount(shape) * 4, '\0');
    for (std::size_t i = 0; i < bytes.size() / 4; ++i) {
        const auto value = static_cast<float>(RandomKey(0).uniform(i));
        std::memcpy(&bytes[4 * i], &value, 4);
    }
    const std::int64_t length = std::ssize(bytes);
    const checkpoint::StoredArray array{
        .dtype = DType::Float32,
        .shape = shape,
        .extents = {{.length = length, .memory = std::make_shared<const std::string>(std::move(bytes))}}};
    checkpoint::Checkpoint saved;
    NamedLayouts layouts;
    for (int i = 0; i < 32; ++i) {
        const std::string name = fmt::format("linear_{}.w_0", i);
        saved.tensors[name] = {.name = name, .keys = {name}, .dtype = DType::Float32, .shape = shape};
        saved.tensors[name].addPiece(0, wholeRegion(shape), array);
        layouts[name] = {checkpoint::parseTargetMesh("8").value(), {Placement::shard(i % 2)}};
    }
    Progress progress;
    writeCheckpoint(saved, layouts, {folder, checkpoint::Format::Distcp}, progress).value();
}

/// Seconds until the copies are made, and until they are on the disk, as our own output is.
std::pair<double, double> secondsToCopy(const fs::path& from, const fs::path& to) {
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    fs::copy(from, to);
    const double cached = elapsed();
    for (const fs::directory_entry& file : fs::directory_iterator(to)) {
        const int descriptor = open(file.path().c_str(), O_RDONLY | O_CLOEXEC);
        fsync(descriptor);
        close(descriptor);
    }
    const double durable = elapsed();
    fs::remove_all(to);
    return {cached, durable};
}

/// From 8 ranks to 6. The targets are 512 MiB, and twice the time of copying the files.
void checkpointConvert(benchmark::State& state) {
    const QTemporaryDir scratch;
    const fs::path home = scratch.path().toStdString();
    writeFourGibibytes(home / "in");
    // The first to fill this much of the page cache pays for fresh memory, which would flatter whatever came next.
    secondsToCopy(home / "in", home / "copy");
    const std::clock_t beforeCopy = std::clock();
    const auto [cached, durable] = secondsToCopy(home / "in", home / "copy");
    const std::clock_t afterCopy = std::clock();
    Progress progress;
    const auto start = std::chrono::steady_clock::now();
    bench::measure(state, [&] {
        const auto saved = checkpoint::readCheckpoint(home / "in").value();
        check(saved, checkpoint::Depth::Replicas, progress).value();
        const auto plan = planConversion(saved, targetOnMesh(saved, checkpoint::parseTargetMesh("6").value())).value();
        writeCheckpoint(plan.result, plan.layouts, {home / "out", checkpoint::Format::Distcp}, progress).value();
    });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    state.counters["cpu_over_copy"] =
        static_cast<double>(std::clock() - afterCopy) / static_cast<double>(afterCopy - beforeCopy);
    state.counters["over_copy"] = taken.count() / cached;
    state.counters["over_synced_copy"] = taken.count() / durable;
    const auto [before, after] =
        std::pair(checkpoint::readCheckpoint(home / "in"), checkpoint::readCheckpoint(home / "out"));
    if (!compare(before.value(), after.value(), {}, progress).value().findings.empty())
        state.SkipWithError("the output differs from the input");
}

/// What `checkpoint show` does: it reads every value. The target is 512 MiB.
void checkpointShow(benchmark::State& state) {
    const QTemporaryDir scratch;
    const fs::path folder = scratch.filePath("in").toStdString();
    writeFourGibibytes(folder);
    Progress progress;
    bench::measure(state, [&] {
        if (!check(checkpoint::readCheckpoint(folder).value(), checkpoint::Depth::Values, progress).value().empty())
            state.SkipWithError("an intact checkpoint has findings");
    });
}

BENCHMARK(checkpointConvert)->Iterations(1);
BENCHMARK(checkpointShow)->Iterations(1);

} // namespace
} // namespace shardscope
