// Each limit of docs/limits.md, met by the real program under a cap on its memory and processor time.

#include "io/npz.h"
#include "io/ps_saves.h"
#include "tests/support/test.h"

#include <QProcess>
#include <fmt/format.h>
#include <sys/resource.h>

namespace shardscope::test {
namespace {

constexpr const char* kSmallSketch = "sketch: |\n  x = input([4])\n  y = relu(x)\n";

std::string timesOver(std::string_view text, int times) {
    std::string all;
    for (int count = 0; count < times; ++count)
        all += text;
    return all;
}

std::string programOfSample(const std::string& sample) {
    return fmt::format("program: '{0}/main.pdmodel'\nstartup: '{0}/startup.pdmodel'\n",
                       sourcePath("samples/" + sample).string());
}

/// What the command says as it refuses the file.
std::string refusalUnderCaps(const char* command, const std::filesystem::path& file) {
    QProcess process;
    process.setChildProcessModifier([] {
    // The sanitizers reserve terabytes of addresses, and are many times slower.
#if !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer)
        const rlimit seconds{30, 30};
        setrlimit(RLIMIT_CPU, &seconds);
        const rlimit bytes{rlim_t{1} << 30, rlim_t{1} << 30};
        setrlimit(RLIMIT_DATA, &bytes);
#endif
    });
    process.start(QString::fromStdString(executablePath().string()), {command, QString::fromStdString(file.string())});
    if (!process.waitForFinished(240'000) || process.exitStatus() != QProcess::NormalExit || process.exitCode() != 2)
        return "it was not refused";
    return process.readAllStandardError().toStdString();
}

} // namespace

class LimitsTest : public QObject {
    Q_OBJECT
private slots:
    void scenariosPastALimitAreRefused_data() {
        QTest::addColumn<QByteArray>("text");
        QTest::addColumn<QByteArray>("cause");
        const auto row = [](const char* name, const std::string& text, const char* cause) {
            QTest::newRow(name) << QByteArray::fromStdString(text) << QByteArray(cause);
        };
        const std::string sketch = kSmallSketch, servers = programOfSample("hot-server"),
                          stages = programOfSample("which-stage-limits"),
                          model = "model: {layers: 2, hidden: 32, heads: 4, sequence: 8, vocabulary: 64";
        std::string laughs = sketch + "fetch:\n- &a0 [x, x, x, x]\n";
        for (int level = 1; level < 30; ++level)
            laughs += fmt::format("- &a{0} [*a{1}, *a{1}, *a{1}, *a{1}]\n", level, level - 1);

        row("size", sketch + timesOver("# a comment line\n", 1'100'000), "past the limit of 16 MiB");
        row("nesting", sketch + "fetch: " + std::string(70, '[') + std::string(70, ']'), "the limit is 64 levels");
        row("nesting for the parser", sketch + "fetch: " + std::string(5000, '['), "the limit is 64 levels");
        row("aliases of lists", laughs, "repeat too much");
        row("aliases of text",
            sketch + "title: &a " + std::string(50'000, 'x') + "\nfetch: [" + timesOver("*a,", 50'000) + "]",
            "repeat too much");
        row("ranges", sketch + "recompute: [" + timesOver("{ops: [0-4000000]},", 3000) + "]",
            "list more than 67,108,864");
        row("ranges of many ranks", "ranks:\n  " + timesOver("0,", 200) + "0: {program: a, groups: {0: [0-1000000]}}",
            "list more than 67,108,864");
        row("ranks", "ranks: {0-1048576: {program: a}}", "from 0 to 1048575");
        row("mesh", sketch + "meshes: {m: [[0-999999], [0-999999]]}", "at most 1048576 ranks");
        row("shape", "sketch: |\n  x = input([1000000000, 1000000000, 1000000000])\n  y = relu(x)",
            "past the limit of 2^58");
        row("steps", sketch + "steps: 2000000000", "at most 1000000");
        row("ops", model + ", global_batch: 1024}\nsteps: 1000000", "past the limit of 1e+10 ops");
        row("micro-batches", model + ", global_batch: 1000000000}", "past the limit of 32,767");
        row("layers", "model: {layers: 5000, hidden: 8}", "at most 4096");
        row("layout", model + "}\nparallel: {dp: 1048576, mp: 4}", "more than 1,048,576 ranks");
        row("trainers", servers + "ps: {trainers: 5000}", "at most 4096");
        row("listed servers",
            servers + "ps: {environment: {PADDLE_PSERVERS_IP_PORT_LIST: '" + timesOver("a:1,", 5000) + "'}}",
            "past the limit of 4096");
        row("connections", servers + "ps: {mode: async, trainers: 256, servers: 128, environment: {CPU_NUM: 256}}",
            "past the limit of 4,194,304");
        row("batch", servers + "assume: {batch_size: 1000000000}\nps: {mode: async}", "at most 16777216");
        row("heter threads", stages + "ps: {mode: sync, heter: {workers: [64, 64], threads: 1024}}",
            "past the limit of 65,536");
        row("heter ops", stages + "steps: 1000000\nps: {mode: sync, trainers: 8, heter: {workers: [1, 1]}}",
            "too many to simulate");
        row("fault factor", sketch + "faults: [{slow: 0, factor: 1e300}]", "from 0.001 to 1000000");
        row("fault time", sketch + "faults: [{kill: 0, at: 1e30 s}]", "a time with its unit");
    }
    void scenariosPastALimitAreRefused() {
        QFETCH(QByteArray, text);
        QFETCH(QByteArray, cause);
        const Scratch scratch;
        VERIFY_CONTAINS(refusalUnderCaps("run", scratch.write("job.yaml", text.toStdString())), cause.toStdString());
    }

    void aFileTooLargeToHoldIsNotRead() {
        const Scratch scratch;
        resize_file(scratch.write("main.pdmodel", "x"), std::uintmax_t{9} << 30);
        VERIFY_CONTAINS(refusalUnderCaps("run", scratch.write("job.yaml", "program: main.pdmodel")),
                        "past the limit of 8 GiB");
    }

    void gzipThatUnpacksWithoutEndIsStopped() {
        // `gzipped` packs lightly, so this is a megabyte of zeros as `gzip -9` packs them.
        const QByteArray zlib = qCompress(QByteArray(1 << 20, '\0'), 9);
        const std::string light = must(gzipped(std::string(1 << 20, '\0')));
        const std::string member =
            light.substr(0, 10) + zlib.mid(6, zlib.size() - 10).toStdString() + light.substr(light.size() - 8);
        const Scratch scratch;
        const auto file =
            scratch.write("dump.json.gz", must(gzipped(R"({"pg_status": {}, "entries": [)")) + timesOver(member, 400));
        VERIFY_CONTAINS(refusalUnderCaps("trace", file), "more than 128 MiB and 250 times its size");
    }

    void anArchiveIsJudgedByItsStatedSizes() {
        const auto statingEach = [](std::uint32_t size) {
            NamedTensors arrays;
            for (int index = 0; index < 9; ++index)
                arrays[std::to_string(index)] = Tensor::of(DType::Float32, {2}, std::vector<float>{1, 2});
            std::string bytes = must(encodeNpz(arrays));
            for (std::size_t at = 0; (at = bytes.find("PK\x01\x02", at + 1)) != std::string::npos;)
                bytes.replace(at + 24, 4, reinterpret_cast<const char*>(&size), 4);
            return bytes;
        };
        const Scratch scratch;
        VERIFY_CONTAINS(refusalUnderCaps("info", scratch.write("a.npz", statingEach(4'000'000'000))),
                        "limit of 32 GiB");
        VERIFY_CONTAINS(refusalUnderCaps("info", scratch.write("b.npz", statingEach(20))), "is damaged");
    }
};

SHARDSCOPE_TEST(LimitsTest)

} // namespace shardscope::test

#include "limits_test.moc"
