#include "base/text.h"
#include "io/ps_protos.h"
#include "io/ps_saved.h"
#include "tests/support/test.h"

#include <cmath>
#include <set>

namespace shardscope {
using namespace test;

namespace {

namespace fs = std::filesystem;

std::set<std::string> namesInFolder(const fs::path& folder) {
    std::set<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder))
        names.insert(entry.path().filename().string());
    return names;
}

bool roughlyEqual(double ours, double theirs) {
    return ours == theirs || std::abs(ours - theirs) <= 2e-4 * std::abs(theirs) + 2e-6;
}

/// Each table's fields by name, with numbers in one spelling. Paddle numbers its sparse tables in the order of a set.
std::map<std::string, std::string> protoFields(const fs::path& file) {
    std::map<std::string, std::string> all;
    for (const DescribedTable& table : must(readDescribedTables(file))) {
        std::map<std::string, std::vector<std::string>> fields(table.fields.begin(), table.fields.end());
        const bool dense = join(fields["type"], "") == "PS_DENSE_TABLE";
        const std::string name = dense ? std::to_string(table.id) : join(fields["common.table_name"], "");
        for (auto& field : fields) {
            for (std::string& value : field.second)
                if (const std::optional<double> number = parseReal(value))
                    value = fmt::format("{}", static_cast<float>(*number));
            if (field.first != "table_id")
                all[name + ": " + field.first] = join(field.second, " ");
        }
    }
    return all;
}

/// We write what 3.0.0 does, which has two fields more than an `older` recording from 2.6.2.
std::string protoDifferences(const fs::path& ours, const fs::path& theirs, bool older) {
    const auto written = protoFields(ours), recorded = protoFields(theirs);
    std::string text;
    for (const auto& [key, value] : recorded)
        if (!written.contains(key) || written.at(key) != value)
            text += fmt::format("{} is {}, not {}\n", key, written.contains(key) ? written.at(key) : "missing", value);
    for (const auto& field : written)
        if (!recorded.contains(field.first) &&
            !(older && (field.first.ends_with("zero_init") || field.first.ends_with("use_gpu_graph"))))
            text += field.first + " is not Paddle's\n";
    return text;
}

/// With `racing`, a dense table's weights are left out: they depend on the order of a real server's threads.
std::string shardDifferences(const fs::path& ours, const fs::path& theirs, bool racing) {
    Progress progress;
    const std::vector<SavedTable> written = must(readSavedShards(ours, progress));
    const std::vector<SavedTable> recorded = must(readSavedShards(theirs, progress));
    if (written.size() != recorded.size())
        return "another number of tables";
    for (std::size_t index = 0; index < recorded.size(); ++index) {
        const SavedTable &mine = written[index], &table = recorded[index];
        if (mine.name != table.name || namesInFolder(ours / table.name) != namesInFolder(theirs / table.name))
            return table.name + " has other files";
        if (mine.rows.size() != table.rows.size())
            return fmt::format("{} has {} rows, not {}", table.name, mine.rows.size(), table.rows.size());
        for (std::size_t at = 0; at < table.rows.size(); ++at) {
            const SavedRow &a = mine.rows[at], &b = table.rows[at];
            const std::size_t first = racing && table.dense ? 1 : 0;
            if (a.key != b.key || a.server != b.server || a.shard != b.shard ||
                !std::ranges::equal(mine.valuesOf(a).subspan(first), table.valuesOf(b).subspan(first), roughlyEqual))
                return fmt::format("{} differs in row {}", table.name, b.key);
        }
    }
    return "";
}

void addRecordedCases(std::initializer_list<const char*> folders) {
    QTest::addColumn<QString>("folder");
    for (const char* folder : folders)
        for (const std::string& name : namesInFolder(sharedPath("corpus/paddle") / folder))
            if (const fs::path path = sharedPath("corpus/paddle") / folder / name;
                fs::exists(path / "paddle/server0.prototxt"))
                QTest::newRow(name.c_str()) << QString::fromStdString(path.string());
}

} // namespace

/// What we write must be what real Paddle wrote for the same job.
class PaddleFilesTest : public QObject {
    Q_OBJECT

private slots:
    void initTestCase() { SKIP_WITHOUT_SHARED(); }

    void protosAreTheSame_data() { addRecordedCases({"ps-plan", "ps-run"}); }
    void protosAreTheSame() {
        QFETCH(QString, folder);
        const fs::path recorded = fs::path(folder.toStdString()) / "paddle";
        const Scratch scratch;
        const CommandResult planned = runShardscope({"plan", folder.toStdString(), "--out", scratch.path().string()});
        if (fs::exists(recorded / "error.txt")) {
            QCOMPARE(planned.exitCode, 1);
            return;
        }
        QCOMPARE(planned.exitCode, 0);
        for (const std::string& name : namesInFolder(recorded))
            if (name.ends_with(".prototxt")) {
                const std::string differences =
                    protoDifferences(scratch.path(name), recorded / name, folder.contains("/ps-run/"));
                QVERIFY2(differences.empty(), (name + "\n" + differences).c_str());
            }
    }

    void shardsAreTheSame() {
        int compared = 0;
        for (const std::string& name : namesInFolder(sharedPath("corpus/paddle/ps-run"))) {
            const fs::path job = sharedPath("corpus/paddle/ps-run") / name;
            if (!fs::exists(job / "paddle") || !fs::exists(job / "run.json"))
                continue;
            const Scratch scratch;
            for (const std::string& save : namesInFolder(job / "paddle")) {
                if (!holdsSavedTables(job / "paddle" / save))
                    continue;
                if (!fs::exists(scratch.path("out")))
                    QCOMPARE(runShardscope({"run", job.string(), "--out", scratch.path("out").string()}).err, "");
                const std::string difference = shardDifferences(scratch.path("out") / save, job / "paddle" / save,
                                                                name == "dense-adam-first-step");
                QVERIFY2(difference.empty(), (name + "/" + save + ": " + difference).c_str());
                ++compared;
            }
        }
        QCOMPARE(compared, 12);
    }
};

SHARDSCOPE_TEST(PaddleFilesTest)

} // namespace shardscope

#include "paddle_files_test.moc"
