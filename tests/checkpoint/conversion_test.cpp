#include "base/random.h"
#include "checkpoint/values.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "tensor/pieces.h"
#include "tests/support/test.h"

#include <numeric>

using namespace shardscope;
using namespace shardscope::test;

namespace {

Tensor counting(const Shape& shape) {
    std::vector<std::int64_t> values(elementCount(shape));
    std::iota(values.begin(), values.end(), 0);
    return Tensor::of(DType::Int32, shape, std::move(values));
}

void addSplit(checkpoint::Checkpoint& saved, const std::string& name, const Tensor& whole, const Layout& layout) {
    auto& tensor = saved.tensors[name] = {.name = name, .keys = {name}, .dtype = whole.dtype(), .shape = whole.shape()};
    for (const Rank rank : layout.mesh.ranks())
        tensor.addPiece(rank, layout.regionOf(whole.shape(), rank),
                        checkpoint::storedArrayOf(distribute(whole, layout, rank)));
}

ProcessMesh targetMesh(const std::string& text) {
    return must(checkpoint::parseTargetMesh(text));
}

} // namespace

class ConversionTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    /// The pieces that the window steps through must be what is written.
    void movesRebuildTheResult() {
        Progress progress;
        for (std::uint64_t seed = 0; seed < 60; ++seed) {
            const auto upTo = [&](int draw, int most) { return 1 + RandomKey(seed).bits(draw) % most; };
            const Tensor whole = counting({6, 72});
            checkpoint::Checkpoint saved;
            addSplit(saved, "w", whole,
                     Layout::fromMapping(targetMesh(fmt::format("{}x{}", upTo(0, 2), upTo(1, 4))), {0, 1}));
            auto target = targetOnMesh(saved, targetMesh(fmt::format("{}x{}", upTo(2, 3), upTo(3, 4))));
            if (seed % 3 > 0)
                target.fused = {{.pattern = "*", .parts = static_cast<std::int64_t>(1 + seed % 3)}};
            const auto conversion = must(planConversion(saved, target));
            std::vector<shardscope::Piece> pieces;
            std::int64_t count = 0;
            for (const checkpoint::Move& move : movesOf(saved.tensors.at("w"), conversion)) {
                pieces.push_back({move.target, slice(whole, move.source)});
                count += pieces.back().tensor.count();
                for (const Rank rank : move.to)
                    QVERIFY(intersect(conversion.layouts.at("w").regionOf(whole.shape(), rank), move.target) ==
                            move.target);
            }
            QCOMPARE(count, whole.count());
            QVERIFY(identical(paste(whole.dtype(), whole.shape(), pieces),
                              must(loadTensor(conversion.result.tensors.at("w"), progress))));
        }
    }

    void anFfnWeightAndItsStateAreFusedForTheNewRanks() {
        checkpoint::Checkpoint saved;
        for (const char* name : {"ffn", "ffn_moment1_0"})
            addSplit(saved, name, counting({8}), Layout::fromMapping(targetMesh("2"), {0}));
        auto target = targetOnMesh(saved, targetMesh("4"));
        target.fused = {{.pattern = "ffn"}};
        Progress progress;
        for (const auto& [name, tensor] : must(planConversion(saved, target)).result.tensors)
            QCOMPARE(must(loadTensor(tensor, progress)).toIntegers(),
                     (std::vector<std::int64_t>{0, 2, 1, 3, 4, 6, 5, 7}));
        target.fused = {{.pattern = "ffn", .heads = 3}};
        VERIFY_CONTAINS(errorOf(planConversion(saved, target)), "8 columns cannot be cut in 9 equal heads");
    }

    void aLayoutIsWrittenAsItIsRead() {
        checkpoint::Checkpoint saved;
        for (const char* name : {"null", "a: \"b\" #c", "*", "权重"})
            addSplit(saved, name, counting({4, 6}), Layout::fromMapping(targetMesh("2"), {-1, 0}));
        auto target = targetOnMesh(saved, targetMesh("2x3"));
        target.fused = {{.pattern = "*.qkv", .heads = 4, .kvHeads = 2}, {.pattern = "up", .parts = 3, .ranks = 2}};
        const Scratch scratch;
        const auto read = must(checkpoint::readTarget(scratch.write("to.yaml", writeTarget(target))));
        QCOMPARE(writeTarget(read), writeTarget(target));
        QCOMPARE(read.wanted.front().layout.placementsText(), std::string("R,S1"));
        VERIFY_CONTAINS(errorOf(checkpoint::readTarget(scratch.write("to.yaml", "fused:\n  w: {kv_heads: 2}"))),
                        "to.yaml:2");
    }

    void convertsOntoAMeshAndVerifies() {
        const Scratch scratch;
        const std::string sample = sourcePath("samples/checkpoint-to-four-ranks"), out = scratch.path("out");
        const auto converted =
            runShardscope({"checkpoint", "convert", sample, "--mesh", "3", "--out", out, "--verify"});
        VERIFY_CONTAINS(converted.out, "every value is in its place");
        VERIFY_CONTAINS(converted.out, "[fused_order] By its name");
        VERIFY_CONTAINS(runShardscope({"info", out}).out, "ranks           3");
        VERIFY_CONTAINS(runShardscope({"checkpoint", "convert", sample}).err, "give the new layout");
    }
};

SHARDSCOPE_TEST(ConversionTest)
#include "conversion_test.moc"
