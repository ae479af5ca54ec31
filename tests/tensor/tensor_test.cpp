#include "base/random.h"
#include "sharding/layout.h"
#include "tensor/pieces.h"
#include "tests/support/test.h"

namespace shardscope {

class TensorTest : public QObject {
    Q_OBJECT

    static double rounded(DType dtype, double value) { return Tensor::filled(dtype, {}, value).at(0); }

private slots:
    void sixteenBitTypesRoundToNearestEven() {
        QCOMPARE(rounded(DType::Float16, 2049), 2048);
        QCOMPARE(rounded(DType::Float16, 2051), 2052);
        QCOMPARE(rounded(DType::Float16, 65519), 65504);
        QVERIFY(std::isinf(rounded(DType::Float16, 65520)));
        QCOMPARE(rounded(DType::Float16, 0x1p-25), 0);
        QCOMPARE(rounded(DType::Float16, 0x1.8p-24), 0x1p-23);
        QCOMPARE(rounded(DType::BFloat16, 257), 256);
        QCOMPARE(rounded(DType::BFloat16, 259), 260);
        QVERIFY(std::isnan(rounded(DType::BFloat16, NAN)));
    }

    void everyFloat16SurvivesARoundTrip() {
        for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits)
            if (const float value = fromFloat16Bits(static_cast<std::uint16_t>(bits)); !std::isnan(value))
                QCOMPARE(toFloat16Bits(value), bits);
    }

    void integersWrap() {
        QCOMPARE(rounded(DType::Int8, 200), -56);
        QCOMPARE(rounded(DType::UInt8, -1), 255);
        QCOMPARE(rounded(DType::Bool, 0.5), 1);
    }

    void unknownIsNeverIdentical() {
        const Tensor unknown = Tensor::shapeOnly(DType::Float32, {2});
        QVERIFY(!identical(unknown, unknown));
        QCOMPARE(Tensor::shapeOnly(DType::Float32, {1LL << 40, 1LL << 40}).bytes(), kUnknownBytes);
    }

    void distributedPiecesAssembleAgain() {
        const ProcessMesh mesh = test::must(ProcessMesh::make({2, 3}, {4, 0, 5, 2, 1, 3}));
        for (std::uint64_t seed = 0; seed < 200; ++seed) {
            const RandomKey key(seed);
            const auto below = [&](std::uint64_t index, int limit) {
                return static_cast<int>(key.bits(index) % limit);
            };
            const Shape shape = {1 + below(0, 5), 1 + below(1, 7), 1 + below(2, 3)};
            std::vector<double> counting(elementCount(shape));
            std::iota(counting.begin(), counting.end(), 1);
            const Tensor whole = Tensor::of(DType::Float32, shape, counting);
            Layout layout = Layout::replicated(mesh);
            for (int axis = 0; axis < 2; ++axis)
                if (const int choice = below(3 + axis, 5); choice < 4)
                    layout.placements[axis] = choice == 3 ? Placement::partial() : Placement::shard(choice);
            const auto pieceOf = [&](Rank rank) { return std::optional(distribute(whole, layout, rank)); };
            QVERIFY2(identical(test::must(assemble(layout, pieceOf)), whole), layout.text().c_str());
        }
    }
};

SHARDSCOPE_TEST(TensorTest)

} // namespace shardscope

#include "tensor_test.moc"
