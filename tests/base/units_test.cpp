#include "base/text.h"
#include "base/units.h"
#include "tests/support/test.h"

namespace shardscope {

class UnitsTest : public QObject {
    Q_OBJECT

private slots:
    void formatsToThreeDigits() {
        QCOMPARE(formatBytes(1342177280), "1.25 GiB");
        QCOMPARE(formatBytes(0), "0 B");
        QCOMPARE(formatPercent(0.0001), "<0.1%");
        QCOMPARE(formatTime(340'000), "340 µs");
        QCOMPARE(formatTime(999'900), "1 ms");
        QCOMPARE(formatBandwidth(50e9), "50 GB/s");
        QCOMPARE(formatCount(16384, "rank"), "16,384 ranks");
        QCOMPARE(formatCount(-100), "-100");
    }

    void unknownIsNotZero() {
        QCOMPARE(formatBytes(kUnknownBytes), kUnknownText);
        QCOMPARE(formatTime(kNever), kUnknownText);
    }

    void foldsRunsOfRanks() { QCOMPARE(formatRanks(std::vector<Rank>{0, 1, 2, 3, 6, 7, 5}), "0-3, 6, 7, 5"); }

    void readsSizesAsPeopleWriteThem() {
        QCOMPARE(parseBytes("80GB"), 80'000'000'000);
        QCOMPARE(parseBytes(" 1.5 gib"), 1610612736);
        QCOMPARE(parseBytes("1e3"), 1000);
        QVERIFY(!parseBytes("80 gallons"));
        QVERIFY(!parseBytes("-1"));
    }

    void suggestsOnlyCloseNames() {
        const std::vector<std::string> keys = {"steps", "seed", "program"};
        QCOMPARE(suggestion("stpes", keys), "; did you mean 'steps'?");
        QCOMPARE(suggestion("optimizer", keys), "");
    }
};

SHARDSCOPE_TEST(UnitsTest)

} // namespace shardscope

#include "units_test.moc"
