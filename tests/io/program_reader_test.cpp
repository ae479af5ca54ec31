#include "base/text.h"
#include "io/printed_annotations.h"
#include "io/program_writer.h"
#include "tests/io/fixtures.h"

namespace shardscope {

using namespace test;

class ProgramReaderTest : public QObject {
    Q_OBJECT

    static Program read(const std::string& name) { return must(parseProgram(ioFixture(name), name)); }
    static const Variable& variable(const Program& program, std::string_view name) {
        return program.variables().at(program.find(name));
    }
    static std::string errorAfter(const std::string& name, std::string_view from, std::string_view to) {
        return errorOf(parseProgram(replacedAll(ioFixture(name), from, to), "p"));
    }
    static std::vector<std::string> textFixtures() {
        return {"loop.pbtxt", "annotated.txt", "loop.pir.txt", "loop.pir.json"};
    }

private slots:
    void keepsWhatADescHolds() {
        const Program text = read("loop.pbtxt");
        const Program binary = must(parseProgram(must(encodeProgramDesc(text)), "p"));
        QCOMPARE(binary.format, ProgramFormat::DescBinary);
        QCOMPARE(text.op({0, 1}).line, 26);
        for (const Program& program : {text, binary}) {
            QCOMPARE(program.version, 2006002);
            QVERIFY(variable(program, "x").feed && variable(program, "x").lodLevel == 1);
            QCOMPARE(variable(program, "x").shape, Shape({-1, 4}));
            QVERIFY(variable(program, "w").parameter && variable(program, "w").dtype == DType::Float16);
            QCOMPARE(variable(program, "more").shape, Shape());
            QVERIFY(!variable(program, "stranger").shape);
            const Op& op = program.op({0, 0});
            QCOMPARE(op.role, OpRole::Backward);
            QCOMPARE(op.attributes.real("rate"), 0.1);
            QCOMPARE(op.attributes.all()[0].name, op.attributes.all()[1].name);
            QCOMPARE(op.attributes.all()[2].descType, 9);
            QCOMPARE(op.attributes.reals("values"), std::vector{1.5});
            QVERIFY(op.output("Unwanted").empty());
            QCOMPARE(op.source.text(), "net.py:12");
            QCOMPARE(op.attributes.strings("op_callstack")->back(), "File \"net.py\", line 12, in build\ny = my_op(x)");
            QCOMPARE(program.op({0, 1}).blocks, std::vector{1});
        }
    }

    void anOldTensorWithoutDimsIsNoScalar() {
        const Program old = must(parseProgram(replacedAll(ioFixture("loop.pbtxt"), "2006002", "2003000"), "p"));
        QVERIFY(!variable(old, "more").shape);
    }

    void readsADescListing() {
        const Program program = read("annotated.txt");
        QVERIFY(variable(program, "x").feed && !variable(program, "y").feed);
        QVERIFY(variable(program, "w").persistable && variable(program, "w").parameter);
        QCOMPARE(variable(program, "y").shape, Shape({-1, 4}));
        QCOMPARE(variable(program, "reader").kind, VarKind::Reader);
        const Op& op = program.op({0, 0});
        QCOMPARE(op.line, 7);
        QCOMPARE(op.attributes.real("bias"), 0.9);
        QCOMPARE(op.attributes.integers("flags"), Shape({1, 0}));
        QCOMPARE(op.attributes.string("note"), "a, b");
        QCOMPARE(op.attributes.string("op_device"), "");
        QCOMPARE(op.attributes.string("str_value"), "1.0");
        QCOMPARE(op.attributes.strings("op_role_var")->back(), "w@GRAD");
        QCOMPARE(program.op({0, 1}).blocks, std::vector{1});
        QCOMPARE(program.blocks[1].parent, 0);
    }

    void turnsAListingsAnnotationsIntoAScenarios() {
        const Annotations annotations = annotationsOf(read("annotated.txt"));
        QCOMPARE(annotations.shards.size(), 1U);
        QCOMPARE(must(annotations.layoutOf(annotations.shards[0])).text(), "S0,R on [[0,1],[2,3]]");
        const PlaceAnnotation& place = annotations.places.at(0);
        QCOMPARE(annotations.mesh(place.mesh)->text(), "[4,5]");
        QCOMPARE(place.specs.size(), 1U);
        QCOMPARE(place.specs.at("x"), ShardSpec({std::nullopt, "mp"}));
    }

    void lowersPirAlikeFromBothForms() {
        QCOMPARE(outlineOf(read("loop.pir.txt"), false), outlineOf(read("loop.pir.json"), false));
        for (const Program& program : {read("loop.pir.txt"), read("loop.pir.json")}) {
            QVERIFY(variable(program, "x, y").feed && variable(program, "x, y").stopGradient);
            QCOMPARE(variable(program, "x, y").layout->text(), "P(avg),S0 on [[0,1],[2,3]]");
            QVERIFY(variable(program, "w").parameter && variable(program, "w").dtype == DType::Bool);
            QCOMPARE(program.op({0, 0}).attributes.string("dtype"), "float32");
            QCOMPARE(program.op({0, 0}).attributes.string("place"), "cpu");
            const Op& inner = program.op({1, 0});
            QCOMPARE(inner.allInputs(), program.blocks[1].arguments);
            QVERIFY(inner.inputs[1].variables.empty() && inner.outputs[1].variables.empty());
            QCOMPARE(inner.sharding->inputs[0][0].text(), "S1 on [0,1]");
            QVERIFY(inner.sharding->inputs[1][0].mesh.empty());
            QCOMPARE(program.variable(program.op({0, 3}).allOutputs()[0]).kind, VarKind::Array);
            QCOMPARE(program.op({0, 4}).allOutputs(), std::vector{program.find("loss")});
        }
        QVERIFY(std::isinf(*read("loop.pir.json").op({1, 0}).attributes.real("limit")));
    }

    void sourceLinesPutAnOpBeforeItsBlocks() {
        const Scratch scratch;
        ProgramSource source{.file = scratch.write("模型 1/main", ioFixture("loop.pir.json"))};
        source.sources = scratch.write("lines", R"([null, null, null, ["net.py", 7], null, null, null])");
        QCOMPARE(must(readProgram(source)).op({1, 0}).source.text(), "net.py:7");
        source.sources = scratch.write("lines", "[null]");
        VERIFY_CONTAINS(errorOf(readProgram(source)), "these source lines are for 1 ops, but");
    }

    void readsFilesAsPeopleSaveThem() {
        for (const std::string& name : textFixtures()) {
            const std::string clean = ioFixture(name);
            std::string wide = "\xFF\xFE";
            for (const char c : replacedAll(clean, "\n", "\r\n"))
                wide += {c, '\0'};
            for (const std::string& variant :
                 {"\xEF\xBB\xBF" + clean, wide, wide.substr(2), "\n\n" + replacedAll(clean, "\n", "  \n\n"),
                  replacedAll(clean, "\n", "\r"), std::string(trimmed(clean)), "```text\n" + clean + "```\n"})
                QCOMPARE(outlineOf(must(parseProgram(variant, name))), outlineOf(read(name)));
        }
    }

    void readsListingsPastedFromLogs() {
        for (const std::string name : {"annotated.txt", "loop.pir.txt"}) {
            const std::string clean = ioFixture(name);
            for (const std::string& log :
                 {replacedAll(replacedAll(clean, "'", "’"), " = ", "\u00A0= "),
                  "starting\n[2024-03-01 10:00:00] [INFO] main program: " + clean + "step 0, loss = 2.3\n",
                  "[rank0]: " + replacedAll(clean, "\n", "\n[rank0]: "),
                  "\x1B[32m" + replacedAll(clean, "\n", "\x1B[0m\nW0301 device_context.cc:447] note\n\x1B[1;32m")})
                QCOMPARE(outlineOf(must(parseProgram(log, name))), outlineOf(read(name)));
            VERIFY_CONTAINS(errorOf(parseProgram(clean + clean, name)), "a second program starts here");
        }
    }

    void errorsNamePlaceAndCause() {
        QCOMPARE(errorOf(parseProgram(" \n", "p")), "p: the file is empty");
        VERIFY_CONTAINS(errorOf(parseProgram("version https://git-lfs.github.com/spec/v1\n", "p")), "git lfs pull");
        VERIFY_CONTAINS(errorOf(parseProgram("<html></html>", "p")), "p: this is not a program");
        QCOMPARE(errorOf(readProgram("/no/such/file")), "/no/such/file: there is no such file");
        const std::string binary = must(encodeProgramDesc(read("loop.pbtxt")));
        VERIFY_CONTAINS(errorOf(parseProgram(binary.substr(0, 50), "p")), "p: byte 50: the ProgramDesc is cut short");
        QCOMPARE(errorAfter("loop.pbtxt", "block_idx: 1", "block_idx: 5"),
                 "p:26: op 'while' of block 0 runs block 5, but the last block is 1");
        VERIFY_CONTAINS(errorAfter("loop.pbtxt", "block_idx: 1", "block_idx: 0"), "which it is itself inside");
        VERIFY_CONTAINS(errorAfter("loop.pbtxt", "parent_idx: 0", "parent_idx: 1"), "does not come before it");
        VERIFY_CONTAINS(errorAfter("loop.pbtxt", "FP16", "FP17"), "p:8:");
        QCOMPARE(errorAfter("annotated.txt", "[0, -1] }", "[2, -1] }"),
                 "p:2: tensor axis 0 is split over mesh axis 2, which mesh [[0,1],[2,3]] does not have");
        QCOMPARE(errorAfter("annotated.txt", "block[1])", "block[1"),
                 "p:10: a block starts here, but block 0 has no closing brace");
        QCOMPARE(errorAfter("loop.pir.json", "\n]}]}]}}\n", ""), "p:6:103: the JSON is cut short");
        QCOMPARE(errorAfter("loop.pir.json", "[0,1,1,\"w\"]", "[0]"),
                 "p: op 1 of block 0 is not as PIR has it: a list is too short");
        VERIFY_CONTAINS(errorAfter("loop.pir.txt", "(%5)", "(%0)"), "p:9: value %0 is defined twice");
    }

    void boundsNesting() {
        std::string listing = "(%0) = \"pd_op.full\" () {} : () -> tensor<1xb>\n";
        for (const std::string_view line : {"() = \"pd_op.if\" (%0) {} -> {\n", "}\n"})
            for (int level = 0; level < 3000; ++level)
                listing += line;
        VERIFY_CONTAINS(errorOf(parseProgram(listing, "p")), "blocks are nested too deeply");
    }

    void damageGivesAnErrorOrASoundProgram() {
        std::vector<std::string> files = {must(encodeProgramDesc(read("loop.pbtxt"))),
                                          "x = input([2, 4])\na, b = split(relu(x), num=2)\ny = concat([a, b])\n"};
        for (const std::string& name : textFixtures())
            files.push_back(ioFixture(name));
        const int trials = std::max(300, qEnvironmentVariableIntValue("SHARDSCOPE_TRIALS"));
        for (const std::string& bytes : files) {
            int refused = 0;
            for (int trial = 0; trial < trials; ++trial) {
                const Result<Program> program = parseProgram(damaged(bytes, trial), "p");
                refused += program ? 0 : 1;
                if (!program) {
                    QCOMPARE(program.error().where.file, "p");
                    continue;
                }
                QVERIFY(!outlineOf(*program).empty());
                for (const ShardAnnotation& shard : annotationsOf(*program).shards)
                    QVERIFY(program->find(shard.variable) != kNoVar);
                if (program->format <= ProgramFormat::DescPrinted)
                    QCOMPARE(must(parseProgram(must(encodeProgramDesc(*program)), "p")).opCount(), program->opCount());
            }
            QVERIFY(refused > 0 && refused < trials);
        }
    }

    void aFileCutInsideABlockIsRefused() {
        for (const std::string& name : textFixtures()) {
            const std::string whole = ioFixture(name);
            const std::size_t end = name == "loop.pbtxt" ? whole.rfind("}\nversion") : whole.rfind('}');
            for (std::size_t size = 0; size < end; size += 7)
                QVERIFY2(!parseProgram(whole.substr(0, size), "p"), whole.substr(0, size).c_str());
        }
    }

    void writerChoosesPaddlesTypes() {
        Program program;
        program.blocks.push_back({.parent = 0});
        Op op{.type = "fill_constant", .blocks = {1}, .role = OpRole::Optimize};
        op.attributes.set("shape", Shape{2});
        op.attributes.set("value", std::int64_t{1});
        op.attributes.set("op_role_var", Shape{});
        op.attributes.set("ring_id", std::int64_t{1} << 40, 0);
        op.attributes.set("axes", Shape{0});
        program.blocks[0].ops.push_back(op);
        const Program back = must(parseProgram(must(encodeProgramDesc(program)), "p"));
        std::string types;
        for (const Attribute& attribute : back.op({0, 0}).attributes.all())
            types += fmt::format("{}:{} ", attribute.name, attribute.descType);
        QCOMPARE(types, "shape:11 value:1 op_role_var:5 ring_id:9 axes:3 sub_block:8 op_role:0 ");
        QCOMPARE(back.op({0, 0}).role, OpRole::Optimize);
        VERIFY_CONTAINS(errorOf(encodeProgramDesc(read("loop.pir.json"))), "'pd_op.data' is a PIR op");
    }
};

SHARDSCOPE_TEST(ProgramReaderTest)

} // namespace shardscope

#include "program_reader_test.moc"
