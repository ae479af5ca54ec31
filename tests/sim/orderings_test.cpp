#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

class OrderingsTest : public QObject {
    Q_OBJECT

    static WorkspacePtr open(const std::string& first, const std::string& second, const std::string& ordering) {
        return openText(fmt::format("steps: 2\nordering: {{{}}}\nranks:\n  0: {{sketch: 'x = input([4]); {}'}}\n"
                                    "  1: {{sketch: 'x = input([4]); {}'}}\n",
                                    ordering, first, second));
    }

private slots:
    void bufferedSendsDoNotHoldTheirStream() {
        const std::string first = "send(x, to=1); y = recv([4], from=1)",
                          second = "send(x, to=0); y = recv([4], from=0)";
        QCOMPARE(open(first, second, "sends: held")->run->outcome, Outcome::Hang);
        const WorkspacePtr buffered = open(first, second, "sends: buffered");
        QCOMPARE(buffered->run->outcome, Outcome::Finished);
        QVERIFY(identical(lastValue(*buffered->run, 0, "y"), lastValue(*buffered->run, 1, "x")));
        QCOMPARE(open("send(x, to=1)", "y = relu(x)", "sends: buffered")->run->outcome, Outcome::Hang);
    }

    void aSerialDeviceNeedsOneOrderOnAllRanks() {
        const std::string a = "a = all_reduce(x, group=[0, 1], ring_id=1, sync=false); ";
        const std::string b = "b = all_reduce(x, group=[1, 0], ring_id=2, sync=false); ";
        const std::string blocking = "b = all_reduce(x, group=[1, 0]); ";
        QCOMPARE(open(a + b, b + a, "")->run->outcome, Outcome::Finished);
        QCOMPARE(open(a + b, a + b, "streams: serial")->run->outcome, Outcome::Finished);
        for (const WorkspacePtr& hung :
             {open(a + b, b + a, "streams: serial"), open(a + blocking, b + a, "streams: serial")}) {
            QCOMPARE(hung->run->outcome, Outcome::Hang);
            QCOMPARE(hung->culprits, (std::vector<Rank>{0, 1}));
            VERIFY_CONTAINS(findingOf(hung->findings, "hang").message, "wait for each other");
        }
        const std::vector<Call> calls = open(a + b, a + b, "streams: serial")->recording->calls;
        QVERIFY(calls[1].transferStart >= calls[0].end);
    }
};

SHARDSCOPE_TEST(OrderingsTest)

} // namespace shardscope

#include "orderings_test.moc"
