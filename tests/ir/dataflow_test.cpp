#include "tests/support/test.h"

#include "ir/compare.h"
#include "ir/dataflow.h"
#include "tests/graph/programs.h"

#include <random>

namespace shardscope {
using namespace test;

class DataflowTest : public QObject {
    Q_OBJECT

    /// The index of the op that wrote each value that this op reads; -1 for what was there at the start.
    static std::vector<int> writersFor(const Dataflow& flow, OpRef op) {
        std::vector<int> writers;
        for (const VersionRead& read : flow.readsOf(op))
            writers.push_back(flow.version(read.version).writer.index);
        return writers;
    }

private slots:
    void aReaderSeesTheLatestWrite() {
        ProgramMaker maker;
        maker.add("relu", {"x"}, {"y"});
        maker.add("scale", {"y"}, {"y"});
        maker.add("add", {"x", "y", "y"}, {"z"});
        const Dataflow flow(maker.program);
        QCOMPARE(writersFor(flow, {0, 1}), std::vector{0});
        QCOMPARE(writersFor(flow, {0, 2}), (std::vector{-1, 1}));
        QCOMPARE(flow.version(flow.readsOf({0, 0})[0].version).readers, (std::vector<OpRef>{{0, 0}, {0, 2}}));
    }

    void aWriteThroughAnAliasReachesEveryName() {
        ProgramMaker maker;
        maker.add("view", {"x"}, {"v"});
        maker.add("scale_", {"v"}, {"s"});
        maker.add("relu", {"x"}, {"y"});
        maker.add("fill", {}, {"x"});
        maker.add("relu", {"v"}, {"z"});
        const Dataflow flow(maker.program, [](const Op& op) -> std::vector<StorageAlias> {
            if (op.type != "view" && op.type != "scale_")
                return {};
            return {{op.allOutputs()[0], op.allInputs()[0], op.type == "scale_"}};
        });
        QCOMPARE(writersFor(flow, {0, 2}), std::vector{1});
        QCOMPARE(writersFor(flow, {0, 4}), std::vector{1}); // the new x is new storage
    }

    void gradientsAreReducedThroughTheirFusedBuffer() {
        ProgramMaker maker;
        const std::vector<VarId> fused = maker.idsOf({"fused"});
        const std::vector<VarId> slices = maker.idsOf({"a@GRAD", "b@GRAD"});
        maker.add("coalesce_tensor", {"a", "b"}, {}).outputs = {{"FusedOutput", fused}, {"Output", slices}};
        maker.add("mul_grad", {"x"}, {"a@GRAD"});
        maker.add("mul_grad", {"x"}, {"b@GRAD"});
        maker.add("c_allreduce_sum", {"fused"}, {"fused"});
        maker.add("sgd", {"b@GRAD"}, {"b"});
        const Dataflow flow(maker.program);
        QCOMPARE(writersFor(flow, {0, 3}), (std::vector{0, 1, 2}));
        QCOMPARE(writersFor(flow, {0, 4}), std::vector{3});
    }

    void anOwnerStandsForWhatItsBlockWrites() {
        ProgramMaker maker;
        maker.add("fill", {}, {"sum"});
        maker.add("while", {"go"}, {}).blocks = {1, 1, 7}; // a block is entered once, and only if it exists
        maker.add("relu", {"sum"}, {"out"});
        maker.program.blocks.push_back({.parent = 0});
        maker.block = 1;
        maker.add("add", {"sum"}, {"local"});
        maker.add("assign", {"local"}, {"sum"});
        const Dataflow flow(maker.program);
        QCOMPARE(flow.order(), (std::vector<OpRef>{{0, 0}, {0, 1}, {1, 0}, {1, 1}, {0, 2}}));
        QCOMPARE(flow.ownerOf(1), (OpRef{0, 1}));
        QCOMPARE(flow.writesOf({0, 1}).size(), std::size_t{1});
        QCOMPARE(flow.version(flow.readsOf({0, 1}).back().version).writer, (OpRef{1, 1}));
        QCOMPARE(flow.version(flow.readsOf({0, 2})[0].version).writer, (OpRef{0, 1}));
    }
};

class CompareTest : public QObject {
    Q_OBJECT

    static Program derivedFrom(Program program) {
        for (int index = 0; index < std::ssize(program.blocks[0].ops); ++index)
            program.op({0, index}).origin = {0, index};
        return program;
    }

private slots:
    void tellsEachKindOfDifference() {
        ProgramMaker maker;
        for (const char* name : {"a", "b", "c", "d", "e"})
            maker.add("relu", {"x"}, {name});
        const Program before = maker.program;
        maker.program = derivedFrom(before);
        maker.add("c_allreduce_sum", {"d"}, {"d"}).origin = {0, 3};
        std::vector<Op>& ops = maker.program.blocks[0].ops;
        ops = {ops[4], ops[0], ops[2], ops[3], ops[5]};
        ops[2].type = "gelu";
        maker.program.variable(before.find("c")).shape = Shape{2, 8};

        const Comparison comparison = comparePrograms(before, maker.program);
        std::string order;
        for (const OpPair& pair : comparison.ops)
            order += fmt::format("{} ", nameOf(pair.difference));
        QCOMPARE(order, "moved same removed changed same added ");
        QCOMPARE(comparison.ops[3].details, (std::vector<std::string>{"type: relu → gelu", "c: [4, 8] → [2, 8]"}));
        QCOMPARE(comparison.summary(), "1 op added, 1 removed, 1 moved and 1 changed; 1 tensor changed");
        QCOMPARE(comparison.variables[0].after, "float32 [2, 8]");
        QCOMPARE(comparePrograms(before, before).summary(), "no difference");
        QCOMPARE(listingOf(maker.program, ops[4]), "d = c_allreduce_sum(d)");
    }

    void accountsForEveryOpAfterRandomEdits() {
        std::mt19937 random(7);
        const ProgramPtr before = transformerOf(2);
        for (int round = 0; round < 20; ++round) {
            Program after = derivedFrom(*before);
            std::vector<Op>& ops = after.blocks[0].ops;
            const auto anywhere = [&] { return ops.begin() + static_cast<std::ptrdiff_t>(random() % ops.size()); };
            const auto removed = static_cast<int>(random() % 6);
            const auto added = static_cast<int>(random() % 6);
            for (int i = 0; i < removed; ++i)
                ops.erase(anywhere());
            std::rotate(ops.begin(), ops.begin() + 1, ops.begin() + 20);
            for (int i = 0; i < added; ++i)
                ops.insert(anywhere(), Op{.type = "barrier", .origin = {0, i}});
            const Comparison comparison = comparePrograms(*before, after);
            QCOMPARE(comparison.count(Difference::Removed), removed);
            QCOMPARE(comparison.count(Difference::Added), added);
            QCOMPARE(comparison.count(Difference::Moved), 1);
            QCOMPARE(std::ssize(comparison.ops), before->opCount() + added);
        }
    }
};

SHARDSCOPE_TEST(DataflowTest)
SHARDSCOPE_TEST(CompareTest)

} // namespace shardscope

#include "dataflow_test.moc"
