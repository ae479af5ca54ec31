#include "base/random.h"
#include "sim/value_vault.h"
#include "tests/support/full_disk.h"
#include "tests/support/jobs.h"

#include <cmath>

namespace shardscope {

using namespace test;

class ValueBudgetTest : public QObject {
    Q_OBJECT

private slots:
    void everyKindOfValueComesBack() {
        const Tensor half = Tensor::of(DType::Float16, {2, 2}, std::vector<float>{0.1F, -0.0F, NAN, INFINITY});
        const Tensor ids =
            Tensor::of(DType::Int64, {3}, std::vector<std::int64_t>{INT64_MAX, -1, 7}).withLod({{0, 1, 3}});
        const Tensor fine = Tensor::of(DType::Float64, {1, 2}, std::vector<double>{1e-310, 0.1});
        ValueVault vault(1);
        const auto receipt =
            vault.deposit(Value::array({half, ids, Value::selectedRows(fine, {4}, 9), Value::opaque()}));
        const Value back = vault.withdraw(receipt);
        QVERIFY(identical(back.items()[0].tensor(), half) && identical(back.items()[1].tensor(), ids));
        QCOMPARE(back.items()[1].tensor().lod(), ids.lod());
        QVERIFY(identical(back.items()[2].tensor(), fine) && back.items()[2].rows()[0] == 4);
        QCOMPARE(back.items()[3].kind(), Value::Kind::Opaque);
        QCOMPARE(vault.usage().refills, 3);
    }

    void itHoldsNoMoreThanItsBudget() {
        ValueVault vault(1000);
        for (int i = 0; i < 50; ++i) {
            const Tensor tensor = Tensor::filled(DType::Float32, {100}, i);
            vault.deposit(tensor);
            vault.deposit(tensor.reshaped({10, 10}));
        }
        QCOMPARE(vault.usage().mostHeld, 800);
        QCOMPARE(vault.usage().inFile, 48 * 400);
    }

    void replicasHoldAResultOnce() {
        const auto ones = [](Shape shape) { return Tensor::filled(DType::Float32, std::move(shape), 1); };
        ValueVault vault(1 << 20);
        const Tensor first = vault.share(ones({100, 100}), 0), second = vault.share(ones({100, 100}), 0);
        QVERIFY(first.identity() != second.identity());
        const Tensor replica = vault.share(ones({10'000}), 1);
        QCOMPARE(replica.identity(), first.identity());
        QCOMPARE(replica.shape(), Shape{10'000});
        QCOMPARE(vault.share(ones({100, 100}), 1).identity(), second.identity());
        QCOMPARE(vault.usage().held, 2 * first.bytes());

        std::vector<float> nearly(10'000, 1);
        nearly[1] = 2;
        for (const Tensor& other : {Tensor::of(DType::Float32, {100, 100}, nearly), first.cast(DType::Float16)})
            QVERIFY(identical(vault.share(other, 2), other));
    }

    void valuesThatAreWrittenAheadComeBack() {
        constexpr Bytes kBudget = 8 << 20;
        const RandomKey key(3);
        const auto tensorOf = [&](std::uint64_t i) {
            const auto count = static_cast<std::int64_t>(1 + key.bits(i) % 100'000);
            return Tensor::filled(DType::Float32, {count}, static_cast<double>(i));
        };
        ValueVault vault(kBudget);
        std::vector<ValueVault::Receipt> receipts;
        for (std::uint64_t i = 0; i < 200; ++i) {
            receipts.push_back(vault.deposit(tensorOf(i)));
            const std::uint64_t earlier = key.with("look").bits(i) % receipts.size();
            QVERIFY(identical(vault.withdraw(receipts[earlier]).tensor(), tensorOf(earlier)));
        }
        QVERIFY(vault.usage().mostHeld <= kBudget && vault.usage().refills > 50);
        QCOMPARE(vault.trouble(), "");
    }

    void aFullDiskLosesNoValue() {
        const auto tensorOf = [](int i) { return Tensor::filled(DType::Float32, {100'000}, i); };
        ValueVault vault(8 << 20);
        std::vector<ValueVault::Receipt> receipts(50);
        withFullDisk(4 << 20, [&] {
            for (int i = 0; i < 50; ++i)
                receipts[i] = vault.deposit(tensorOf(i));
        });
        QCOMPARE(vault.trouble(), "File too large");
        for (int i = 0; i < 50; ++i)
            QVERIFY(identical(vault.withdraw(receipts[i]).tensor(), tensorOf(i)));
    }

    void seekingAtRandomShowsTheSameBits() {
        const auto sample = sourcePath("samples/how-a-gradient-is-summed/scenario.yaml");
        const WorkspacePtr straight = openPath(sample, {.valueBudget = 0});
        const WorkspacePtr small = openPath(sample, {.valueBudget = 256});
        const Recording& recording = *straight->recording;
        const RandomKey key(5);
        int compared = 0;
        for (std::uint64_t trial = 0; trial < 3000; ++trial) {
            const auto process = static_cast<ProcessId>(key.with("process").bits(trial) % recording.processes.size());
            const auto& variables = recording.programs[recording.processes[process].program]->variables();
            const std::string& name = variables[key.with("name").bits(trial) % variables.size()].name;
            const auto moment = static_cast<Moment>(key.bits(trial) % (recording.end + 1));
            const auto wanted = recording.values->peek(process, name, moment);
            const auto got = small->recording->values->peek(process, name, moment);
            QCOMPARE(got.has_value(), wanted.has_value());
            if (wanted && wanted->value.tensor().known()) {
                QVERIFY(identical(got->value.tensor(), wanted->value.tensor()) && got->written == wanted->written);
                ++compared;
            }
        }
        QVERIFY(compared > 1000);
        QCOMPARE(small->matchesOneDevice, straight->matchesOneDevice);
    }
};

SHARDSCOPE_TEST(ValueBudgetTest)

} // namespace shardscope

#include "value_budget_test.moc"
