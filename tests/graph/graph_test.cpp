#include "tests/support/test.h"

#include "graph/drawing.h"
#include "io/program_reader.h"
#include "tests/graph/programs.h"

#include <algorithm>
#include <random>
#include <thread>

namespace shardscope {
using namespace test;
using namespace graph;

class GraphTest : public QObject {
    Q_OBJECT

    LayoutProcess m_process;

    static std::string titlesIn(const Nesting& nesting, NodeId group) {
        std::string titles;
        for (const NodeId child : nesting[group].children)
            titles += (titles.empty() ? "" : " | ") + nesting[child].title;
        return titles;
    }

    static NodeId named(const Nesting& nesting, std::string_view title) {
        for (NodeId id = 0; id < nesting.size(); ++id)
            if (nesting[id].title == title)
                return id;
        throw std::runtime_error(fmt::format("no node is called {}", title));
    }

    Drawing drawn(const NestingPtr& nesting, const OpenGroups& open) {
        const Measure measure = [](std::string_view text, TextStyle) { return 6.0 * static_cast<double>(text.size()); };
        return must(draw({.program = nesting->ops().programPtr()}, nesting, open, measure, m_process));
    }

    /// What is wrong with the tree, or with the picture that has every group open.
    std::string faultIn(const ProgramPtr& program) {
        const auto nesting = std::make_shared<const Nesting>(program);
        if ((*nesting)[kRoot].opCount != program->opCount())
            return "ops are lost or doubled";
        for (NodeId id = 0; id < nesting->size(); ++id)
            if (std::ssize((*nesting)[id].children) > kMostChildren || (*nesting)[id].title.empty())
                return "too many children, or no title: " + (*nesting)[id].title;
        const Drawing drawing = drawn(nesting, nesting->allGroups());
        if (std::ssize(drawing.boxes) != nesting->size() - 1)
            return "a node has no box";
        std::map<NodeId, std::vector<Rect>> levels;
        for (const Box& box : drawing.boxes)
            levels[(*nesting)[box.node].parent].push_back(box.rect);
        for (const TensorLabel& label : drawing.tensors)
            levels[(*nesting)[label.node].parent].push_back(label.rect);
        for (const auto& [group, rects] : levels) {
            const Rect frame =
                group == kRoot ? Rect{0, 0, drawing.width, drawing.height} : drawing.boxShowing(group)->rect;
            const std::string& title = (*nesting)[group].title;
            if (group != kRoot && std::max(frame.width, frame.height) > 1500 &&
                (frame.width > 10 * frame.height || frame.height > 10 * frame.width))
                return "a strip: " + title;
            for (const Rect& a : rects) {
                if (a.x < frame.x - 1 || a.y < frame.y - 1 || a.right() > frame.right() + 1 ||
                    a.bottom() > frame.bottom() + 1)
                    return "outside its frame in " + title;
                for (const Rect& b : rects)
                    if (&a != &b && a.x < b.right() && b.x < a.right() && a.y < b.bottom() && b.y < a.bottom())
                        return "an overlap in " + title;
            }
        }
        return std::ssize(drawn(nesting, nesting->overview()).boxes) > 3 * kMostChildren ? "a crowded overview" : "";
    }

private slots:
    void aSmallProgramShowsAllItsOps() {
        const auto program = std::make_shared<const Program>(must(parseSketch(
            "x = input([2, 4])\nw = parameter([4, 2])\ny = matmul(x, w)\nz = all_reduce(x, group=[0, 2])\n")));
        const auto nesting = std::make_shared<const Nesting>(program);
        const Drawing drawing = drawn(nesting, nesting->overview());
        QCOMPARE(titlesIn(*nesting, kRoot), "matmul | all_reduce");
        QCOMPARE(drawing.boxes[0].caption.weights.at(0).shape, "[4, 2]");
        QCOMPARE(drawing.boxes[1].caption.traffic, "ranks 0, 2 · 32 B");
        QCOMPARE(nesting->nodeOf(OpRef{0, 1}), drawing.boxes[0].node);
    }

    void findsLayersWithoutAnyNames() {
        const Nesting nesting(transformerOf(12));
        QCOMPARE(titlesIn(nesting, kRoot), "Forward | Backward | Optimize");
        QCOMPARE(titlesIn(nesting, named(nesting, "Forward")), "lookup_table_v2 | 12 × transformer layer");
        QCOMPARE(titlesIn(nesting, named(nesting, "transformer layer 3")), "attention | MLP | scale");
        VERIFY_CONTAINS(titlesIn(nesting, named(nesting, "Backward")), "12 × transformer layer grad");
        QCOMPARE(titlesIn(nesting, named(nesting, "Optimize")), "49 × sgd");
    }

    void foldsParallelChains() {
        ProgramMaker maker;
        ProgramMaker::Names pooled;
        for (int slot = 0; slot < 408; ++slot)
            pooled.push_back(maker.apply(
                "cvm", {maker.apply("lookup_table", {fmt::format("slot{}", slot), "table.w_0"}), "clicks"}));
        maker.apply("concat", pooled);
        const Nesting nesting(maker.done());
        QCOMPARE(titlesIn(nesting, kRoot), "408 × lookup_table › cvm | concat");
        QVERIFY(titlesIn(nesting, 1).ends_with("381 to 400 | 401 to 408"));
    }

    void groupsByCallStackAndStructName() {
        for (const bool byStack : {true, false}) {
            ProgramMaker maker;
            std::string x = "x";
            for (const char* part : {"backbone", "head"})
                for (const char* type : {"conv2d", "batch_norm", "relu", "pool2d"}) {
                    x = maker.apply(type, {x});
                    Attributes& attributes = maker.program.blocks[0].ops.back().attributes;
                    if (byStack)
                        attributes.set("op_callstack",
                                       std::vector<std::string>{
                                           fmt::format("File \"net.py\", line {}, in forward", std::strlen(part)),
                                           fmt::format("x = self.{}(x)", part),
                                           "File \"net.py\", line 90, in forward"});
                    else
                        attributes.set("struct_name", fmt::format("/Net/{}/", part));
                }
            QCOMPARE(titlesIn(Nesting(maker.done()), kRoot), "backbone | head");
        }
    }

    void aLongEdgeBecomesAStub() {
        ProgramMaker maker;
        const std::string first = maker.apply("first", {"x"});
        std::string x = first;
        for (int i = 0; i < kLongestEdge + 2; ++i)
            x = maker.apply(fmt::format("op{}", i), {x});
        maker.apply("last", {first, x});
        const auto nesting = std::make_shared<const Nesting>(maker.done());
        const Drawing drawing = drawn(nesting, {});
        const NodeId last = named(*nesting, "last");
        QVERIFY(
            std::ranges::none_of(drawing.edges, [&](const Edge& edge) { return edge.from == 1 && edge.to == last; }));
        QCOMPARE(
            std::ranges::count(drawing.tensors, first, [](const TensorLabel& label) { return label.caption.name; }), 2);
    }

    void randomProgramsDrawCleanly() {
        std::mt19937 random(11);
        QCOMPARE(faultIn(ProgramMaker().done()), "");
        for (int round = 0; round < 24; ++round) {
            ProgramMaker maker;
            ProgramMaker::Names names = {"x"};
            const auto reach = 2 + random() % 30;
            const auto recent = [&] {
                return names[names.size() - 1 - random() % std::min<std::size_t>(names.size(), reach)];
            };
            for (auto left = 1 + random() % 120; left > 0; --left) {
                ProgramMaker::Names inputs(random() % 4);
                std::ranges::generate(inputs, recent);
                maker.role = round % 3 == 0 ? static_cast<OpRole>(random() % 4) : OpRole::Forward;
                for (int i = 0; i < 2; ++i)
                    names.push_back(random() % 8 == 0 ? recent() : fmt::format("v{}", names.size()));
                maker.add(std::array{"relu", "fill_constant", "matmul_v2", "fetch", "relu_grad"}[random() % 5], inputs,
                          {names.end() - 2, names.end()});
            }
            QCOMPARE(faultIn(maker.done()), "");
        }
    }

    void realProgramsDrawCleanly() {
        SKIP_WITHOUT_SHARED();
        // With SHARDSCOPE_WHOLE_CORPUS set, it draws every program there, which takes minutes unoptimised.
        std::vector<std::filesystem::path> files;
        for (const char* file :
             {"public/programs/resnet50-train/trainer_0_main_program.desc",
              "public/programs/slanet-while/inference.pdmodel", "public/programs/pir-ifelse/model.json",
              "public/programs/gpt-train/dp/hybrid_main_program.txt.1", "paddle/pir/llama-dp2-mp2/ranks/rank0.json",
              "paddle/parallel/gpt-dp2-mp2-recompute/ranks/rank0.pdmodel"})
            files.push_back(sharedPath("corpus") / file);
        if (qEnvironmentVariableIsSet("SHARDSCOPE_WHOLE_CORPUS"))
            for (const char* folder : {"corpus/public/programs", "corpus/paddle/parallel", "corpus/paddle/pir"})
                for (const auto& entry : std::filesystem::recursive_directory_iterator(sharedPath(folder)))
                    if (entry.is_regular_file() && readProgram(entry.path()))
                        files.push_back(entry.path());
        for (const std::filesystem::path& file : files)
            QCOMPARE(file.string() + faultIn(std::make_shared<const Program>(must(readProgram(file)))), file.string());
        const Nesting resnet(std::make_shared<const Program>(must(readProgram(files[0]))));
        QVERIFY(titlesIn(resnet, named(resnet, "16 × bottleneck_block")).starts_with("res2a | res2b | res2c | res3a"));
        QCOMPARE(titlesIn(resnet, named(resnet, "Optimize")), "learning rate | 161 × scale › sum | 161 × momentum");
    }

    void aStopEndsGraphvizAndTheNextRequestWorks() {
        std::mt19937 random(3);
        LayerProblem hairball{std::vector<int>(3000, 40), {}};
        for (int i = 0; i < 20000; ++i) {
            const auto from = static_cast<int>(random() % 2900);
            hairball.edges.push_back({from, (from / 100 + 1) * 100 + static_cast<int>(random() % 100)});
        }
        std::stop_source stop;
        const std::jthread stopper([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            stop.request_stop();
        });
        QVERIFY(m_process.solve(hairball, stop.get_token()).error().cancelled());
        const std::vector<double> middles = must(m_process.solve({{40, 100, 100}, {{0, 1}, {0, 2}}}, {}));
        QVERIFY(std::abs(middles[1] - middles[2]) >= 100);
    }

    void usersTextStaysTextInDot() {
        ProgramMaker maker;
        maker.add("a\"]; evil [\\N&lt;\n", {"x"}, {"y"});
        maker.add("relu", {"y"}, {"z"});
        const Nesting nesting(maker.done());
        const std::string dot = dotOf({.program = nesting.ops().programPtr()}, nesting, {});
        VERIFY_CONTAINS(dot, "n1 [label=\"a\\\"]; evil [\\\\N&amp;lt; \"");
        VERIFY_CONTAINS(dot, "n1 -> n2 [label=\"y [4, 8]\"];");
    }
};

SHARDSCOPE_TEST(GraphTest)

} // namespace shardscope

#include "graph_test.moc"
