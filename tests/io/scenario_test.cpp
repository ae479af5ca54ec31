#include "io/scenario.h"

#include "tests/io/fixtures.h"

namespace shardscope {

using namespace test;

class ScenarioTest : public QObject {
    Q_OBJECT

    static Scenario everyKey() { return must(parseScenario(ioFixture("every-key.yaml"), "/job/a/s.yaml")); }
    static std::string errorIn(const std::string& text) { return errorOf(parseScenario(text, "s.yaml")); }

    static void checkEveryKey(const Scenario& s) {
        QCOMPARE(s.title, "Why is: this #1 slow?");
        QCOMPARE(s.about, "Two lines,\nand 中文.\n");
        QCOMPARE(s.release, "2.10");
        QCOMPARE(s.ranks[0].program.sketch, "x = input([4])\ny = relu(x)\n");
        QCOMPARE(s.ranks[0].program.startup.string(), "/job/a/start up.pdmodel");
        const RankEntry& others = s.ranks[1];
        QVERIFY(others.first == 1 && others.last == 2 && others.stage == 1 && others.groupOrder == std::vector{12});
        QCOMPARE(others.program.file.string(), "/job/other.json");
        QCOMPARE(others.program.sources.string(), "/job/a/lines.json");
        QCOMPARE(others.groups.at(12), std::vector({2, 0, 1}));
        QCOMPARE(s.oneDevice->file.string(), "/job/a/main.pdmodel");
        QVERIFY(s.parameters == "/job/a/parameters.npz" && s.feeds == "/job/a/feeds.npz");
        QVERIFY(s.steps == 3 && s.seed == ~std::uint64_t{0} && s.cluster == "a100" && s.corrected);
        QCOMPARE(s.fetch, std::vector<std::string>({"y", "%24", "x@GRAD"}));
        QVERIFY(s.fidelity == Fidelity::Shapes && s.jitter == 0.02);
        QVERIFY(s.assume == Assumptions({8, 16, {{"x", {2, 4}}}, {{"c", false}}, {{"more", 3}}, 4, 1}));
        const Annotations& a = s.annotations;
        QCOMPARE(a.meshes[1].name + a.meshes[1].mesh.text(), "first[4,5]");
        QCOMPARE(must(a.layoutOf(a.shards[0])).text(), "S0,P(max) on [[0,1],[2,3]]");
        QCOMPARE(must(a.layoutOf(a.shards[1])).placementsText(), "P(avg),R");
        QVERIFY(a.places[0].block == 1 && a.places[0].ops == std::vector({0, 2, 3}) && a.places[0].mesh == "first");
        QCOMPARE(a.places[0].specs.at("x"), ShardSpec({std::nullopt, "d0"}));
        QVERIFY(a.recompute[0].ops == std::vector({3, 4}) && a.checkpoints.at(0) == "h");
        QVERIFY(s.pipeline == Pipeline({Schedule::FThenB, 4}));
        QVERIFY(s.train->loss == "y" && s.train->optimizer == "adamw");
        QVERIFY(s.train->learningRate == 1e-3 && s.train->clipNorm == 1);
        QVERIFY(s.dataParallel == 2 && s.accumulate == 5 && s.zero == 1 && s.planner == "cheapest");
    }

    static std::string awkwardText(const RandomKey& key) {
        const std::vector<std::string> pieces = {"a",  "null", "true", "~", " ",   "\n", ": ",  " #", "\"",    "'",
                                                 "\\", "\t",   "[",    "}", ",",   "%",  "@",   "-",  "|",     "*",
                                                 "中", "1",    "\r",   "&", "---", "\1", "...", "?",  "\u00A0"};
        std::string text;
        for (std::uint64_t i = 0; i <= key.bits(0) % 4; ++i)
            text += pieces[key.bits(i + 1) % pieces.size()];
        return text;
    }

private slots:
    void readsEveryKey() {
        checkEveryKey(everyKey());
        QCOMPARE(everyKey().keys.at("steps").line, 16);
    }

    void writesEveryKeyForAnotherFolder() {
        checkEveryKey(must(parseScenario(writeScenario(everyKey(), "/job/b/c"), "/job/b/c/s.yaml")));
    }

    void anyTextSurvivesWriting() {
        for (std::uint64_t trial = 0; trial < 300; ++trial) {
            const RandomKey key = RandomKey(2).with(trial);
            Scenario s{.title = awkwardText(key.with(1)), .fetch = {awkwardText(key.with(2))}};
            s.program = ProgramSource{.sketch = awkwardText(key.with(3))};
            s.jitter = key.uniform(0);
            const std::string axis = awkwardText(key.with(4)), name = awkwardText(key.with(5));
            s.annotations.meshes = {{name, must(ProcessMesh::make({1, 2, 1}, {7, 3}, {axis, "x", "y"}))}};
            s.annotations.shards = {{name, name, {axis, std::nullopt}, {{axis, ReduceOp::Prod}}}};
            const std::string yaml = writeScenario(s, "");
            const Result<Scenario> back = parseScenario(yaml, "s.yaml");
            QVERIFY2(back, (errorOf(back) + "\n" + yaml).c_str());
            QCOMPARE(back->title, s.title);
            QCOMPARE(back->program->sketch, s.program->sketch);
            QCOMPARE(back->fetch, s.fetch);
            QCOMPARE(writeScenario(*back, ""), yaml);
        }
    }

    void aSketchsErrorIsAtItsPlaceInTheFile() {
        const std::string text = replacedAll(ioFixture("every-key.yaml"), "relu(x)", "relu(q)");
        for (const std::string& saved : {text, "\xEF\xBB\xBF" + replacedAll(text, "\n", "\r\n")})
            VERIFY_CONTAINS(errorOf(readProgram(must(parseScenario(saved, "s.yaml")).ranks[0].program)),
                            "s.yaml:11:16: 'q' is not defined");
    }

    void errorsNamePlaceAndCause() {
        const std::string p = "program: p\n";
        QCOMPARE(errorIn(p + "stpes: 3"), "s.yaml:2:1: unknown key 'stpes'; did you mean 'steps'?");
        QCOMPARE(errorIn(p + "pipeline: {micro_batch: 2}"),
                 "s.yaml:2:12: unknown key 'micro_batch' in 'pipeline'; did you mean 'micro_batches'?");
        QCOMPARE(errorIn(p + "steps: three"), "s.yaml:2:8: 'steps' must be a whole number, but is 'three'");
        QCOMPARE(errorIn(p + "steps: 0"), "s.yaml:2:8: 'steps' must be at least 1, but is '0'");
        QCOMPARE(errorIn(p + "fidelity: shape"),
                 "s.yaml:2:11: 'fidelity' must be values or shapes, but is 'shape'; did you mean 'shapes'?");
        QCOMPARE(errorIn(p + "program: q"), "s.yaml:2:1: 'program' is given twice, here and on line 1");
        QCOMPARE(errorIn(p + "data: d"), "s.yaml:2:1: 'data' goes with 'ps'; other jobs take 'feeds'");
        QCOMPARE(errorIn("steps: 1"), "s.yaml:1:1: a scenario needs 'program', 'sketch', 'ranks' or 'model'");
        VERIFY_CONTAINS(errorIn(p + "meshes: {m: [[0, 1], [2]]}"), "s.yaml:2:22: the rows of a mesh must be equally");
        VERIFY_CONTAINS(errorIn(p + "meshes: {m: [0, 0]}"), "in 'm', the mesh lists rank 0 twice");
        VERIFY_CONTAINS(errorIn(p + "meshes: {m: {ranks: [0], axes: [None]}}"), "cannot be called 'None'");
        VERIFY_CONTAINS(errorIn(p + "meshes: {m: &a [*a]}"), "nested too deeply");
        VERIFY_CONTAINS(errorIn(p + "---\nsteps: 2"), "s.yaml:3: a second YAML document");
        VERIFY_CONTAINS(errorIn(p + "fetch: [a"), "this is not valid YAML");
        VERIFY_CONTAINS(errorIn("ranks: {0: {program: p}, 2: {program: p}}"), "rank 1 has no program");
        VERIFY_CONTAINS(errorIn("ranks: {0-1: {program: p}, 1: {program: p}}"), "rank 1 is given twice");
        VERIFY_CONTAINS(errorIn("ranks: {0: {program: p, groups: {1: [0, 4]}}}"), "ring 1 lists rank 4");
        VERIFY_CONTAINS(errorIn(p + "ranks: {0: {program: p}}"), "'program' cannot stand beside 'ranks'");
        QCOMPARE(errorOf(readProgram(*must(parseScenario(p, "/none/s.yaml")).program)),
                 "/none/s.yaml:1:1: there is no file '/none/p'");
    }

    void damageGivesAnErrorOrAScenarioThatWritesBack() {
        const std::string whole = ioFixture("every-key.yaml");
        for (int trial = 0; trial < std::max(150, qEnvironmentVariableIntValue("SHARDSCOPE_TRIALS")); ++trial) {
            const Result<Scenario> scenario = parseScenario(damaged(whole, trial), "/job/s.yaml");
            if (!scenario) {
                QCOMPARE(scenario.error().where.file, "/job/s.yaml");
                continue;
            }
            const std::string yaml = writeScenario(*scenario, "/job");
            QCOMPARE(writeScenario(must(parseScenario(yaml, "/job/s.yaml")), "/job"), yaml);
        }
    }
};

SHARDSCOPE_TEST(ScenarioTest)

} // namespace shardscope

#include "scenario_test.moc"
