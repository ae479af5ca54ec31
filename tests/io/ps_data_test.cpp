#include "io/ps_batches.h"
#include "io/ps_saves.h"
#include "tests/support/test.h"

#include <random>
#include <set>

namespace shardscope {
using namespace test;

namespace {

using DataIds = std::vector<std::uint64_t>;

/// Each sample's ids, by the name of their slot.
Result<std::vector<std::map<std::string, DataIds>>> idsIn(const std::filesystem::path& file) {
    SampleReader reader({file}, SS_TRY(sniffData(file)));
    std::vector<std::map<std::string, DataIds>> samples;
    while (SS_TRY(reader.next())) {
        auto& sample = samples.emplace_back();
        for (std::size_t slot = 0; slot < reader.sample().size(); ++slot)
            if (reader.layout().slotList[slot].role == SlotRole::Ids && !reader.sample()[slot].ids.empty())
                sample[reader.layout().slotList[slot].name] = reader.sample()[slot].ids;
    }
    return samples;
}

std::string criteoLine(std::string_view lastCategory) {
    return "1\t10\t0" + std::string(11, '\t') + "\t05db9164" + std::string(25, '\t') + std::string(lastCategory) + "\n";
}

} // namespace

class PsDataTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    Result<std::vector<NamedTensors>> batchesOf(const std::string& data) const {
        Program program;
        program.add({.name = "label", .dtype = DType::Int64, .shape = Shape{-1, 1}});
        program.add({.name = "dense_input", .dtype = DType::Float32, .shape = Shape{-1, 2}});
        Variable ids{.name = "C7", .dtype = DType::Int64, .shape = Shape{-1, 1}};
        ids.lodLevel = 1;
        program.add(ids);
        const DataSpec spec = SS_TRY(readDataSpec(SS_TRY(parseYaml(data, "s.yaml")), m_scratch.path(), program));
        BatchReader reader(spec.files, spec);
        std::vector<NamedTensors> batches;
        while (auto batch = SS_TRY(reader.next()))
            batches.push_back(std::move(*batch));
        return batches;
    }

private slots:
    void everySpellingGivesTheSameIds() {
        std::mt19937_64 random(3);
        std::vector<std::map<std::string, DataIds>> expected(3000);
        std::string counted, slotFirst, valueFirst;
        for (auto& sample : expected) {
            const auto label = random() % 2;
            counted += fmt::format("1 {}", label);
            slotFirst += fmt::format("click:{}", label);
            valueFirst += fmt::format("{}:0", label);
            for (const char* slot : {"1", "2", "3"}) {
                sample[slot].resize(1 + random() % 3);
                counted += fmt::format(" {}", sample[slot].size());
                for (std::uint64_t& id : sample[slot]) {
                    id = random();
                    counted += fmt::format(" {}", id);
                    slotFirst += fmt::format(" {}:{}", slot, id);
                    valueFirst += fmt::format("\t{}:{}", id, slot);
                }
            }
            counted += "\n";
            slotFirst += "\r\n";
            valueFirst += " \r";
        }
        for (const std::string& text : {counted, slotFirst, "\xEF\xBB\xBF" + valueFirst, must(gzipped(counted))})
            QVERIFY(must(idsIn(m_scratch.write("part", text))) == expected);
        VERIFY_CONTAINS(errorOf(idsIn(m_scratch.write("cut", must(gzipped(counted)).substr(0, 9000)))), "cut short");
    }

    void aBadLineNamesFileLineAndSlot() {
        const auto errorIn = [&](const std::string& text) { return errorOf(idsIn(m_scratch.write("bad", text))); };
        VERIFY_CONTAINS(errorIn("1 5 1 6\n\n1 5 1 x\n"), "bad:3: slot '1': 'x' is not an id");
        VERIFY_CONTAINS(errorIn("1 5 3 6\n1 5 1 6\n1 5 1 7\n"), "bad:1: slot '1': its count is '3'");
        VERIFY_CONTAINS(errorIn("a:5 b:6\r\na:5 b:99999999999999999999\r\n"), "bad:2: slot 'b'");
        VERIFY_CONTAINS(errorIn("a:5 b:6\na:5 6\n"), "bad:2: '6', after slot 'a', is not slot:value");
        VERIFY_CONTAINS(errorIn(criteoLine("ab") + criteoLine("zz")), "bad:2: slot '26': 'zz' is not hexadecimal");
        VERIFY_CONTAINS(errorIn("user,item\n3,4\n5\n"), "bad:3: slot 'item': the line ends before it");
    }

    void titlesAndQuotesChangeNothing() {
        const auto read = [&](const std::string& text) { return must(idsIn(m_scratch.write("saved", text))); };
        const std::string criteo = criteoLine("ab") + criteoLine("05db9164");
        for (const std::string& clean : {criteo, std::string("1 5 2 6 7\n1 8 1 9\n"), std::string("a:5 b:6\na:7 b:8\n"),
                                         std::string("4,7,1\n5,9,0\n"), std::string("user;item\n4;7\n5;9\n")})
            for (const char* title : {"Click log 2024\n\n", "# exported: 2024-01-31\n", "点击日志,,\nsecond line\n"})
                QVERIFY2(read(title + clean) == read(clean), (title + clean).c_str());
        std::string quoted = "label";
        for (int column = 1; column < 40; ++column)
            quoted += fmt::format(",{}{}", column < 14 ? "I" : "C", column < 14 ? column : column - 13);
        quoted += "\n\"";
        for (const char letter : criteo)
            quoted += letter == '\t' ? "\",\"" : letter == '\n' ? "\"\n\"" : std::string(1, letter);
        quoted.pop_back();
        QVERIFY(read(quoted) == read(criteo));
        QCOMPARE(read("click,purchase,101,121,122\n0,0,85,60,5\n1,0,86,61,6\n")[0].at("121"), DataIds{60});
        QVERIFY(read("4.0,7.0,1.0\n5.0,9.0,0.0\n") == read("4,7,1\n5,9,0\n"));
        QCOMPARE(read("4,7.0\n5,9.0\n")[0].size(), 1U);
        QCOMPARE(read("37 19;288;1\n36 43 68;281;0\n")[1].at("0"), (DataIds{36, 43, 68}));
    }

    void respeltIdsAreNamed() {
        const auto file = m_scratch.write("sheet", "4.764E+03,1.74E+02,1\n4.958E+03,2.1E+02,0\n");
        QVERIFY(looksLikeData(file));
        VERIFY_CONTAINS(errorOf(idsIn(file)), "sheet:1: slot '0': '4.764E+03' is not an id: a spreadsheet");
        VERIFY_CONTAINS(errorOf(idsIn(m_scratch.write("sheet", "\"4,764\",174\n12,210\n"))), "thousands separator");
        QCOMPARE(must(sniffData(m_scratch.write("sheet", "7,1.5E+00\n8,2E+03\n"))).slotList[1].role, SlotRole::Dense);
    }

    void eachFileHasItsOwnHeaderOrNone() {
        m_scratch.write("parts/0", "label,C7,day\n1,4.0,Monday\n");
        m_scratch.write("parts/1", "0,5,Friday\n");
        const std::string data = "{files: parts, slots: [label, C7], batch_size: 2}";
        const auto batches = must(batchesOf(data));
        QCOMPARE(batches.at(0).at("C7").toIntegers(), std::vector<std::int64_t>{4});
        QCOMPARE(batches.at(1).at("C7").toIntegers(), std::vector<std::int64_t>{5});
        m_scratch.write("parts/2", "C7,label,day\n6,1,Sunday\n");
        VERIFY_CONTAINS(errorOf(batchesOf(data)), "2:1: slot 'label': this file's header has 'C7' in its place");
    }

    void criteoIsScaledAndHashed() {
        const auto file = m_scratch.write("criteo", criteoLine("05db9164"));
        SampleReader reader({file}, must(sniffData(file)));
        QVERIFY(must(reader.next()));
        QCOMPARE(reader.sample()[1].reals[0], 0.5);
        QCOMPARE(reader.sample()[1].reals[1], 3.0 / 603);
        QCOMPARE(reader.sample()[1].reals[2], 0.0);
        QVERIFY(reader.sample()[2].ids[0] < 1'000'001);
        QVERIFY(reader.sample()[2].ids != reader.sample()[27].ids); // the same text in another column
    }

    void batchesFillTheProgramsInputs() {
        m_scratch.write("days/part-2",
                        "click:1 dense_feature:0.5 dense_feature:2 7:11 7:12\nclick:0 9:1\nclick:0 7:5\n");
        m_scratch.write("days/part-10", "click:1 7:13\n");
        m_scratch.write("days/_SUCCESS", "done");
        const auto batches = must(batchesOf("{files: days, slots: [label, dense_input, C7], batch_size: 2}"));
        QCOMPARE(batches.size(), 3U);
        QCOMPARE(batches[0].at("C7").toIntegers(), (std::vector<std::int64_t>{11, 12, 0}));
        QCOMPARE(batches[0].at("C7").lod(), (Lod{{0, 2, 3}}));
        QCOMPARE(batches[0].at("dense_input").toDoubles(), (std::vector<double>{0.5, 2, 0, 0}));
        QCOMPARE(batches[2].at("label").toIntegers(), std::vector<std::int64_t>{1});
        QCOMPARE(must(batchesOf("{files: days, slots: {C7: 9}, batch_size: 2}"))[0].at("C7").toIntegers(),
                 (std::vector<std::int64_t>{0, 1}));
        VERIFY_CONTAINS(errorOf(batchesOf("{files: days, slots: {label: 7}, batch_size: 2}")),
                        "part-2:1: slot '7': it has 2 values, but the program takes 1");
    }

    void largeBatchesComeInOrderAndThenTheirError() {
        Program program;
        program.add({.name = "ids", .dtype = DType::Int64, .shape = Shape{-1, 1}});
        std::string text;
        for (int id = 0; id < 3 * 4096; ++id)
            text += fmt::format("1 {}\n", id);
        m_scratch.write("long", text + "1 x\n");
        const YamlField data = must(parseYaml("{files: long, slots: [ids], batch_size: 4096}", "s.yaml"));
        const auto stream = must(must(readSampleSource(data, m_scratch.path(), program))->open(0, 1));
        for (int batch = 0; batch < 3; ++batch)
            QCOMPARE(must(stream->next()).value().at("ids").integerAt(0), batch * 4096);
        VERIFY_CONTAINS(errorOf(stream->next()), "long:12289: slot 'ids'");
    }

    void publicFilesHaveTheirStatedIds() {
        SKIP_WITHOUT_SHARED();
        const auto distinctIn = [](const char* file) {
            std::set<std::uint64_t> distinct;
            for (const auto& sample : must(idsIn(sharedPath("corpus/public/ps") / file)))
                for (const auto& slot : sample)
                    distinct.insert(slot.second.begin(), slot.second.end());
            return distinct.size();
        };
        QCOMPARE(distinctIn("paddlerec/dnn/data/sample_data/train/sample_train.txt"), 1055U);
        QCOMPARE(distinctIn("paddlerec/slot_dnn/data/demo_10"), 2894U); // and the two labels
    }
};

SHARDSCOPE_TEST(PsDataTest)

} // namespace shardscope

#include "ps_data_test.moc"
