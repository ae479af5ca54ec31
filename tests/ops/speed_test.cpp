// The kernels that use threads and vectors: right, and the same bits however they run.

#include "base/random.h"
#include "ops/blocks.h"
#include "ops/gemm.h"
#include "tensor/speed.h"
#include "tests/ops/op_rig.h"
#include "tests/support/test.h"

#include <numbers>

namespace shardscope {
namespace {

using namespace test;

Tensor drawn(const Shape& shape, int seed) {
    std::vector<double> elements(elementCount(shape));
    for (std::size_t i = 0; i < elements.size(); ++i)
        elements[i] = 4 * RandomKey(seed).uniform(i) - 2;
    return reals(shape, std::move(elements));
}

Tensor firstResultOf(const OpCase& opCase) {
    OpRig rig;
    return must(rig.run(rig.build(Dialect::Pir, opCase)))[0].tensor();
}

} // namespace

class KernelSpeedTest : public QObject {
    Q_OBJECT

private slots:
    void cleanup() {
        setKernelThreads(0);
        limitVectorUnit(VectorUnit::Avx512);
    }

    void productsOfAnySizeAreRight() {
        for (int seed = 0; seed < 40; ++seed) {
            const RandomKey key(seed);
            const auto length = [&](int axis) {
                return 1 + std::int64_t(key.bits(axis) % (seed % 3 == axis ? 600 : 40));
            };
            const ops::Gemm sizes{length(0), length(1), length(2), (seed & 1) != 0, (seed & 2) != 0};
            const Tensor a = drawn({sizes.rows, sizes.depth}, seed), b = drawn({sizes.depth, sizes.columns}, -seed);
            std::vector<float> narrow(sizes.rows * sizes.columns, 1);
            std::vector<double> wide(narrow.size(), 1);
            addProduct(sizes, a.elements<float>().data(), b.elements<float>().data(), narrow.data());
            addProduct(sizes, a.toDoubles().data(), b.toDoubles().data(), wide.data());
            for (std::size_t i = 0; i < wide.size(); ++i)
                QVERIFY2(std::abs(narrow[i] - wide[i]) < 1e-3, qPrintable(QString::number(seed)));
        }
    }

    void vectorFunctionsAgreeWithTheLibrary() {
        ops::Reals points;
        for (int step = -7000; step <= 7097; ++step)
            points.push_back(step / 10.0 + (step % 7) * 1e-3);
        ops::Reals powers = points;
        ops::exponentials(powers.data(), std::ssize(powers));
        for (std::size_t i = 0; i < points.size(); ++i)
            QVERIFY(std::abs(powers[i] / std::exp(points[i]) - 1) < 5e-16);
        for (double& point : points)
            point /= 50;
        ops::Reals integrals = points;
        ops::normalIntegrals(integrals.data(), std::ssize(integrals));
        for (std::size_t i = 0; i < points.size(); ++i)
            QVERIFY(std::abs(integrals[i] - std::erfc(-points[i] / std::numbers::sqrt2) / 2) < 1e-14);

        powers = integrals = {-HUGE_VAL, HUGE_VAL, NAN, 1e300};
        ops::exponentials(powers.data(), 4);
        ops::normalIntegrals(integrals.data(), 4);
        QCOMPARE(fmt::format("{}", fmt::join(powers, " ")), "0 inf nan inf");
        QVERIFY(integrals[0] == 0 && integrals[1] == 1 && std::isnan(integrals[2]) && integrals[3] == 1);
    }

    void bitsDependOnNeitherThreadsNorVectorUnit() {
        const Tensor x = drawn({300, 530}, 1), y = drawn({300, 530}, 2), row = drawn({530}, 3);
        const std::vector<OpCase> cases = {{"matmul", {{"x", x}, {"y", y}}, {{"transpose_x", true}}},
                                           {"gelu_grad", {{"x", x}, {"out_grad", y}}, {}, {"x_grad"}},
                                           {"softmax", {{"x", x}}},
                                           {"add_grad", {{"x", x}, {"y", row}, {"out_grad", y}}, {}, {"y_grad"}},
                                           {"layer_norm_grad",
                                            {{"x", x}, {"scale", row}, {"out_grad", y}},
                                            {{"begin_norm_axis", std::int64_t{1}}},
                                            {"scale_grad"}},
                                           {"squared_l2_norm", {{"x", x}}}};
        for (const OpCase& opCase : cases) {
            std::optional<Tensor> first;
            for (const VectorUnit unit : {VectorUnit::Avx512, VectorUnit::Avx2, VectorUnit::Baseline}) {
                setKernelThreads(1 + static_cast<int>(unit));
                limitVectorUnit(unit);
                const Tensor result = firstResultOf(opCase);
                QVERIFY2(identical(result, first.value_or(result)), opCase.name.data());
                first = result;
            }
        }
    }

    void blocksRepeatABiasAcrossTheirEdges() {
        const Tensor x = drawn({700, 3, 37}, 1), bias = drawn({3, 37}, 2);
        const Tensor sum = firstResultOf({"add", {{"x", x}, {"y", bias}}});
        const OpCase gradient{"add_grad", {{"x", x}, {"y", bias}, {"out_grad", x}}, {}, {"y_grad"}};
        const Tensor summed = firstResultOf(gradient);
        ops::Reals totals(bias.count());
        for (std::int64_t i = 0; i < x.count(); ++i) {
            QVERIFY(sum.at(i) == static_cast<float>(x.at(i) + bias.at(i % bias.count())));
            totals[i % bias.count()] += x.at(i);
        }
        for (std::int64_t i = 0; i < bias.count(); ++i)
            QVERIFY(std::abs(summed.at(i) - totals[i]) < 1e-4);
    }
};

SHARDSCOPE_TEST(KernelSpeedTest)

} // namespace shardscope

#include "speed_test.moc"
