#include "base/text.h"
#include "io/files.h"
#include "tests/support/test.h"

#include <QJsonDocument>
#include <QJsonObject>

namespace shardscope {
namespace {

using namespace test;

CommandResult command(const std::string& line) {
    const std::vector<std::string_view> words = split(line, ' ');
    return runShardscope({words.begin(), words.end()});
}

QJsonDocument jsonOf(const std::string& line) {
    return QJsonDocument::fromJson(QByteArray::fromStdString(command(line + " --json").out));
}

} // namespace

class ReshardCommandTest : public QObject {
    Q_OBJECT

private slots:
    void givesBytesAndTimeBesideTheCheapest() {
        const QJsonDocument json = jsonOf("reshard --shape 8,8 --from-mesh 0-3 --from S0 --to S1 --planner paddle2");
        QCOMPARE(json["delivers"].toBool(), true);
        QCOMPARE(json["received_bytes"]["2"].toInt(), 192);
        QCOMPARE(json["cheapest"]["received_bytes"].toInt(), 4 * 48);
        QVERIFY(json["time_us"].toDouble() > 0);
    }

    void aHangIsAnErrorAndHasNoTime() {
        const std::string line =
            "reshard --shape 4 --from-mesh [0,1] --from S0 --to-mesh [1,0] --to R --planner paddle2";
        QCOMPARE(command(line).exitCode, 1);
        VERIFY_CONTAINS(command(line).out, "Hangs: rank 0 sends to itself.");
        QVERIFY(jsonOf(line)["time_us"].isNull());
        QCOMPARE(command(line + " --corrected").exitCode, 0);
    }

    void whatPaddleCannotPriceIsUnknown() {
        const QJsonDocument json =
            jsonOf("reshard --shape 8,8 --from-mesh 0-3 --from S0 --to S1 --planner paddle3 --cost paddle");
        QVERIFY(json["time_us"].isNull());
        QCOMPARE(json["findings"][0]["code"].toString(), "no_paddle_cost");
    }

    void refusalsNameTheOptionOrTheAxis() {
        const CommandResult axis = command("reshard --shape 8 --from-mesh 0-3 --from S1 --to R");
        QCOMPARE(axis.exitCode, 2);
        VERIFY_CONTAINS(axis.err, "splits axis 1 of the tensor");
        VERIFY_CONTAINS(command("reshard --shape 8 --from-mesh 0-3 --from S0 --to X").err,
                        "--to: the placement for mesh axis 0");
        VERIFY_CONTAINS(command("mesh --mesh 0-3 --axes mp --shape 5 --spec mp").err,
                        "axis 0 has length 5, which the 4 ranks of mesh axis 'mp' do not divide");
    }

    void meshWarnsOfALostRemainder() {
        const CommandResult result = command("mesh --mesh 0-3 --axes mp --shape 10 --spec mp --rule paddle2");
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(result.out, "[6:8]");
        VERIFY_CONTAINS(result.out, "loses the last 2 positions");
    }

    void drawsAMoveAndAJobsLargest() {
        const Scratch scratch;
        const std::string file = scratch.path("move.svg");
        QCOMPARE(runShardscope(
                     {"reshard", "--shape", "8,8", "--from-mesh", "0-31", "--from", "S0", "--to", "R", "--out", file})
                     .exitCode,
                 0);
        VERIFY_CONTAINS(must(readFile(file)), "All 32 ranks");

        const std::string job = sourcePath("samples/why-does-it-gather");
        QCOMPARE(runShardscope({"export", job, "--view", "reshard", "--out", file}).exitCode, 0);
        VERIFY_CONTAINS(must(readFile(file)), "matmul (op 3) makes it S0,S1, but relu (op 4) needs it S1,R.");
        QCOMPARE(runShardscope({"export", job, "--view", "reshard", "--select", "y", "--out", file}).exitCode, 0);
        VERIFY_CONTAINS(must(readFile(file)), "all_reduce along dp");
    }
};

SHARDSCOPE_TEST(ReshardCommandTest)

} // namespace shardscope

#include "reshard_command_test.moc"
