#include "base/text.h"
#include "io/printed_annotations.h"
#include "io/program_writer.h"
#include "io/recognise.h"
#include "tests/io/fixtures.h"

#include <set>

namespace shardscope {

using namespace test;

class RecordedProgramsTest : public QObject {
    Q_OBJECT

    static Program recorded(const std::string& path) { return must(readProgram(sharedPath("corpus") / path)); }

private slots:
    void init() { SKIP_WITHOUT_SHARED(); }

    /// The table beside the programs has columns for file, source, format, blocks, ops, variables, types and version.
    void publicProgramsHaveTheirCounts() {
        const std::string table = must(readFile(sharedPath("corpus/public/programs/SOURCES.md")));
        int checked = 0;
        for (const std::string_view row : split(table, '\n')) {
            if (!row.starts_with("| `"))
                continue;
            const std::vector<std::string_view> cells = split(row, '|');
            const std::string file(split(cells[1], '`')[1]);
            const Program program = recorded("public/programs/" + file);
            std::set<std::string> types;
            std::size_t variables = 0;
            for (const Block& block : program.blocks) {
                variables += block.declared.size();
                for (const Op& op : block.ops)
                    types.insert(op.type);
            }
            QCOMPARE(fmt::format("{} {} {} {} {} {}", file, program.blocks.size(), program.opCount(), variables,
                                 types.size(), program.version ? std::to_string(*program.version) : "none"),
                     fmt::format("{} {} {} {} {} {}", file, trimmed(cells[4]), trimmed(cells[5]), trimmed(cells[6]),
                                 trimmed(cells[7]), split(trimmed(cells[8]), ' ')[0]));
            ++checked;
        }
        QVERIFY(checked >= 26);
    }

    void theFormsOfOneProgramAgree() {
        QCOMPARE(outlineOf(recorded("public/programs/ctr-serving/__model__.prototxt")),
                 outlineOf(recorded("public/programs/ctr-serving/__model__")));
        for (const std::string name : {"mlp-mp2", "if-dp2", "while-dp2"})
            for (const std::string file : {"/main", "/ranks/rank0"})
                QCOMPARE(outlineOf(recorded("paddle/pir/" + name + file + ".txt"), false),
                         outlineOf(recorded("paddle/pir/" + name + file + ".json"), false));
        const std::string folder = "paddle/parallel/mlp-dp2-mp2/";
        Program printed = recorded(folder + "main.printed.txt");
        for (VarId id = 0; id < std::ssize(printed.variables()); ++id)
            printed.variable(id).layout.reset();
        QCOMPARE(outlineOf(printed, false), outlineOf(recorded(folder + "main.pdmodel"), false));
    }

    void aListingsAnnotationsAreItsScenarios() {
        const std::string folder = "paddle/parallel/mlp-reshard-column-to-row/";
        const Scenario scenario = must(readScenario(sharedPath("corpus") / folder / "scenario.yaml"));
        const Scenario fromListing{.annotations = annotationsOf(recorded(folder + "main.printed.txt"))};
        QCOMPARE(replacedAll(writeScenario(fromListing, ""), "mesh0", "all"),
                 writeScenario({.annotations = scenario.annotations}, ""));
    }

    void aProgramSurvivesWriting() {
        const Program program = recorded("paddle/parallel/while-pp2/main.pdmodel");
        QCOMPARE(outlineOf(must(parseProgram(must(encodeProgramDesc(program)), "p"))), outlineOf(program));
    }

    void sourceLinesAreTheUsers() {
        const Program old = recorded("public/programs/ctr-serving/__model__");
        QVERIFY(old.op({0, 0}).source.text().ends_with("save_program.py:168"));
    }

    void everyScenarioIsRecognisedAndRead() {
        for (const std::string folder : {"paddle/parallel", "paddle/pir", "reports"}) {
            for (const auto& entry : std::filesystem::recursive_directory_iterator(sharedPath("corpus") / folder)) {
                if (entry.path().filename() == "scenario.yaml") {
                    QCOMPARE(must(recognise(entry.path())), FileKind::Scenario);
                    QCOMPARE(errorOf(readScenario(entry.path())), "no error");
                }
            }
        }
    }
};

SHARDSCOPE_TEST(RecordedProgramsTest)

} // namespace shardscope

#include "recorded_programs_test.moc"
