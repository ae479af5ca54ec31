#include "io/pickle.h"
#include "io/trace/json_cursor.h"
#include "tests/support/test.h"

#include <random>

namespace shardscope {
namespace {

using test::errorOf;
using test::must;

std::string fromHex(const char* hex) {
    return QByteArray::fromHex(hex).toStdString();
}

/// {'n': [None, True, -5, 70000, 2**62 + 1, -2**40, 2**70], 'r': 1.5, 's': 'é', 't': (1, 2, 3, 4), 'again': that list},
/// as Python writes it under protocols 2 to 5.
constexpr const char* kPickles[] = {
    "80027d71002858010000006e71015d7102284e884afbffffff4a701101008a0801000000000000408a060000000000ff8a09"
    "000000000000000040655801000000727103473ff800000000000058010000007371045802000000c3a97105580100000074"
    "7106284b014b024b034b047471075805000000616761696e71086802752e",
    "80037d71002858010000006e71015d7102284e884afbffffff4a701101008a0801000000000000408a060000000000ff8a09"
    "000000000000000040655801000000727103473ff800000000000058010000007371045802000000c3a97105580100000074"
    "7106284b014b024b034b047471075805000000616761696e71086802752e",
    "80049565000000000000007d94288c016e945d94284e884afbffffff4a701101008a0801000000000000408a060000000000"
    "ff8a09000000000000000040658c017294473ff80000000000008c0173948c02c3a9948c017494284b014b024b034b047494"
    "8c05616761696e946802752e",
    "80059565000000000000007d94288c016e945d94284e884afbffffff4a701101008a0801000000000000408a060000000000"
    "ff8a09000000000000000040658c017294473ff80000000000008c0173948c02c3a9948c017494284b014b024b034b047494"
    "8c05616761696e946802752e"};

} // namespace

class PickleTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void readsEveryProtocol() {
        for (const char* hex : kPickles) {
            const DataTree tree = must(readPickle(fromHex(hex), "a"));
            const Datum& list = tree.root()["n"];
            QVERIFY(list.at(0).isNone() && list.at(1).kind == Datum::Kind::Bool);
            QCOMPARE(list.at(2).integer, -5);
            QCOMPARE(list.at(3).integer, 70000);
            QCOMPARE(list.at(4).integer, (1LL << 62) + 1);
            QCOMPARE(list.at(5).integer, -(1LL << 40));
            QVERIFY(list.at(6).kind == Datum::Kind::BigInteger);
            QCOMPARE(tree.root()["r"].real, 1.5);
            QCOMPARE(tree.root()["s"].text, "é");
            QCOMPARE(tree.root()["t"].at(3).integer, 4);
            QCOMPARE(&tree.root()["again"], &list);
        }
    }

    void keepsAllowedGlobalsAsDataAndRefusesTheRest() {
        const std::string ordered = fromHex("8004952c000000000000008c0b636f6c6c656374696f6e73948c0b4f726465726564446963"
                                            "749493942952948c0177944302000194732e");
        VERIFY_CONTAINS(errorOf(readPickle(ordered, "a")),
                        "asks for 'collections.OrderedDict', which is not plain data");
        const DataTree tree = must(readPickle(ordered, "a", {.allowedGlobals = {"collections.OrderedDict"}}));
        QCOMPARE(tree.root().text, "collections.OrderedDict");
        QCOMPARE(tree.root()["w"].text, std::string("\0\1", 2));

        const DataTree array = must(readPickle("\x80\x02"
                                               "cnumpy\ndtype\nU\x02"
                                               "f4\x85RK\x03\x85"
                                               "b.",
                                               "a", {.allowedGlobals = {"numpy.dtype"}}));
        QCOMPARE(array.root().arguments->at(0).text, "f4");
        QCOMPARE(array.root().state->at(0).integer, 3);
    }

    void limitsDepthAndSize() {
        VERIFY_CONTAINS(errorOf(readPickle("\x80\x02]q\x01h\x01"
                                           "a.",
                                           "a")),
                        "contains itself");
        VERIFY_CONTAINS(errorOf(readPickle("\x80\x02N" + std::string(200, '\x85') + ".", "a")), "100 levels");
        std::string doubling = "\x80\x02N";
        for (int level = 0; level < 40; ++level)
            doubling += "2\x86";
        VERIFY_CONTAINS(errorOf(readPickle(doubling + ".", "a", {.mostData = 1000})), "too many values");
    }

    void keepsTheStartOfACutPickleOnlyIfAsked() {
        const std::string whole = fromHex(kPickles[0]);
        for (std::size_t size = 2; size < whole.size(); ++size)
            VERIFY_CONTAINS(errorOf(readPickle(whole.substr(0, size), "a")), "cut short");
        const DataTree tree = must(readPickle(whole.substr(0, 20), "a", {.keepTruncated = true}));
        QVERIFY(tree.cutAt.has_value());
        QCOMPARE(tree.root()["n"].at(1).integer, 1);
    }

    void answersAnyDamageWithDataOrAPlace() {
        std::mt19937 random(1);
        for (int round = 0; round < 2000; ++round) {
            std::string bytes = fromHex(kPickles[round % 4]);
            const std::size_t at = random() % bytes.size();
            bytes[at] = static_cast<char>(random());
            const auto tree = readPickle(bytes, "a", {.keepTruncated = round % 8 < 4});
            QVERIFY(tree || (tree.error().where.offset >= 0 && tree.error().where.offset <= std::ssize(bytes)));
        }
    }

    void readsJsonIntoTheSameTree() {
        const std::string text = R"({"a": [1758610505954049267, "\u00e9\ud83d\ude00\n"], "b": [1, 2)";
        JsonCursor cursor(text.data(), text.data() + text.size());
        const DataTree tree = readJsonData(cursor);
        QCOMPARE(tree.root()["a"].at(0).integer, 1758610505954049267);
        QCOMPARE(tree.root()["a"].at(1).text, "é😀\n");
        QCOMPARE(tree.root()["b"].at(0).integer, 1);
        QVERIFY(tree.cutAt.has_value());
    }
};

SHARDSCOPE_TEST(PickleTest)

} // namespace shardscope

#include "pickle_test.moc"
