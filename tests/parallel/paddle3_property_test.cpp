#include "base/random.h"
#include "base/text.h"
#include "tests/parallel/paddle3_support.h"
#include "tests/support/test.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

/// A small random network with training, and random annotations that each obey the rules for a spec.
class RandomJob {
public:
    RandomJob(std::uint64_t seed, Rank firstRank) : m_key(seed), m_firstRank(firstRank) {}

    std::string yaml() {
        m_pipelined = below(4) == 0;
        m_live = {declare("input", {12, length()})};
        for (int count = 2 + below(5); count > 0; --count)
            addLayer();
        const Named& last = m_live.back();
        const Named label = declare("input", last.shape);
        const bool summed = !m_pipelined && below(3) == 0;
        line(fmt::format(fmt::runtime(summed ? "loss = scale(sum(square(subtract({}, {}))), scale=0.01)"
                                             : "loss = mean(square(subtract({}, {})))"),
                         last.name, label.name));
        std::string text = fmt::format("sketch: |\n{}steps: 2\nfetch: [loss]\n", m_sketch);
        text += fmt::format("train: {{optimizer: {}, learning_rate: 0.1{}}}\n", pick<const char*>({"sgd", "momentum"}),
                            below(4) == 0 ? ", clip_norm: 0.2" : "");
        if (m_pipelined)
            text += fmt::format("pipeline: {{schedule: {}, micro_batches: 2}}\n",
                                pick<const char*>({"FThenB", "1F1B", "1F1B"}));
        text += pick<const char*>({"", "", "", "zero: 1\n", "zero: 2\n", "zero: 3\n", "accumulate: 2\n"});
        text += pick<const char*>({"", "", "planner: cheapest\n"});
        if (const int first = below(m_lines); below(2) == 0)
            text += fmt::format("recompute: [{{ops: [{}-{}]}}]\n", first, first + below(m_lines - first));
        addMeshes(text);
        addAnnotations(text);
        return text;
    }

private:
    struct Named {
        std::string name;
        Shape shape;
        bool neverPartial = false;
    };

    int below(std::size_t count) { return static_cast<int>(m_key.bits(m_draws++) % count); }
    template <typename T>
    T pick(const std::vector<T>& options) {
        return options[below(options.size())];
    }
    std::int64_t length() { return pick<std::int64_t>({2, 3, 4, 6, 6, 12}); }

    void line(const std::string& text) {
        m_sketch += "  " + text + "\n";
        ++m_lines;
    }

    /// `skipped` stands for the results before the one that is named.
    Named define(const std::string& call, const Shape& shape, const std::string& skipped = "") {
        m_all.push_back(
            {fmt::format("t{}", m_all.size()), shape, call.starts_with("parameter") || call.ends_with("int64)")});
        line(skipped + m_all.back().name + " = " + call);
        return m_all.back();
    }

    Named declare(std::string_view kind, const Shape& shape) {
        return define(fmt::format("{}({})", kind, shape), shape);
    }

    /// Every layer keeps two axes with the batch first, and all but the last few keep the rows apart.
    void addLayer() {
        const Named x = m_live.back();
        const std::int64_t rows = x.shape[0], width = x.shape[1], next = length();
        const auto call = [&](std::string_view format, const Shape& shape, const std::string& other = "") {
            return define(fmt::format(fmt::runtime(format), x.name, other), shape);
        };
        const auto parameter = [&](const Shape& shape) { return declare("parameter", shape).name; };
        const auto apply = [&](std::string_view op, const Named& operand, const Shape& shape,
                               const std::string& rest = "") {
            return define(fmt::format("{}({}{})", op, operand.name, rest), shape);
        };
        Named y;
        switch (m_live.size() == 1 ? below(2) : below(m_pipelined ? 17 : 22)) {
        case 0:
            y = apply("tanh", call("matmul({}, {})", {rows, next}, parameter({width, next})), {rows, next});
            break;
        case 1:
            y = apply("sigmoid", call("matmul({}, {}, transpose_y=true)", {rows, next}, parameter({next, width})),
                      {rows, next});
            break;
        case 2:
            y = call("add({}, {})", x.shape, parameter({width}));
            break;
        case 3:
            y = call("multiply({}, {})", x.shape, parameter({1, width}));
            break;
        case 4:
            y = call(pick<const char*>(
                         {"softmax({})", "gelu({})", "scale({}, scale=0.5)", "scale({}, scale=0.5, bias=1.0)"}),
                     x.shape);
            break;
        case 5: {
            const auto earlier = std::ranges::find(m_live, x.shape, &Named::shape);
            y = call(pick<const char*>({"add({}, {})", "multiply({}, {})", "add_n([{}, {}])"}), x.shape, earlier->name);
            break;
        }
        case 6:
            y = call("concat([{}, {}], axis=1)", {rows, width + m_live.front().shape[1]}, m_live.front().name);
            break;
        case 7:
            y = call("slice({}, axes=[1], starts=[0], ends=[2])", {rows, 2});
            break;
        case 8:
            y = call("tile({}, repeat_times=[1, 2])", {rows, 2 * width});
            break;
        case 9:
            y = call("subtract({}, {})", x.shape,
                     call(pick<const char*>({"mean({}, axis=[1], keepdim=true)", "max({}, axis=[1], keepdim=true)"}),
                          {rows, 1})
                         .name);
            break;
        case 10: {
            const Named wide = call("matmul({}, {})", {rows, 12}, parameter({width, 12}));
            const Named heads = apply("reshape", wide, {rows, 6, 2}, fmt::format(", [{}, 6, 2]", rows));
            y = apply("mean", apply("transpose", heads, {rows, 2, 6}, ", [0, 2, 1]"), {rows, 6}, ", axis=[1]");
            break;
        }
        case 11: {
            const std::string gain = parameter({width});
            const std::string bias = parameter({width});
            y = call("layer_norm({}, {}, begin_norm_axis=1, epsilon=0.1)", x.shape, gain + ", " + bias);
            break;
        }
        case 12:
            y = apply("sum", call("stack([{0}, {0}], axis=1)", {rows, 2, width}), x.shape, ", axis=[1]");
            break;
        case 13: {
            const Named ids = define(fmt::format("input([{}], dtype=int64)", rows), {rows});
            y = call("add({}, {})", x.shape, apply("embedding", ids, x.shape, ", " + parameter({6, width})).name);
            break;
        }
        case 14: {
            const Named labels = define(fmt::format("input([{}, 1], dtype=int64)", rows), {rows, 1});
            y = call(
                "add({}, {})", x.shape,
                define(fmt::format("cross_entropy_with_softmax({}, {})", x.name, labels.name), {rows, 1}, "_, ").name);
            break;
        }
        case 15: {
            const Named wide = call("matmul({}, {})", {rows, 12}, parameter({width, 12}));
            y = apply("tanh", define(fmt::format("split_with_num({}, num=2, axis=1)", wide.name), {rows, 6}, "_, "),
                      {rows, 6});
            break;
        }
        case 16: {
            const Named wide = call("matmul({}, {})", {rows, 12}, parameter({width, 12}));
            const Named image = apply("reshape", wide, {rows, 2, 2, 3}, ", [0, 2, 2, 3]");
            const Named maps = apply("conv2d", image, {rows, 6, 1, 2}, ", " + parameter({6, 2, 2, 2}));
            y = apply("tanh", apply("flatten", maps, {rows, 12}, ", start_axis=1, stop_axis=3"), {rows, 12});
            break;
        }
        case 20:
            y = call(
                "add({}, {})", x.shape,
                apply("expand", declare("parameter", {1, width}), x.shape, fmt::format(", shape={}", x.shape)).name);
            break;
        case 17:
            y = call("add({}, {})", x.shape, call("mean({}, axis=[0])", {width}).name);
            break;
        case 18: {
            const Named scores =
                apply("softmax", call("matmul({0}, {0}, transpose_y=true)", {rows, rows}), {rows, rows});
            y = apply("matmul", scores, x.shape, ", " + x.name);
            break;
        }
        case 19:
            y = call("dropout({}, p=0.25)", x.shape);
            break;
        default:
            y = apply("squeeze", call("unsqueeze({}, axis=[0])", {1, rows, width}), x.shape);
        }
        m_live.push_back(y);
    }

    void addMeshes(std::string& text) {
        text += "meshes:\n";
        Rank first = m_firstRank;
        for (int count = 1 + below(3); count > 0; --count) {
            const Shape shape = pick<Shape>({{2}, {3}, {2, 2}, {2, 3}, {2, 3}, {3, 2}, {1, 2}});
            std::vector<Rank> ranks(elementCount(shape));
            std::iota(ranks.begin(), ranks.end(), first);
            for (std::size_t i = below(2) == 0 ? ranks.size() : 0; i > 1; --i)
                std::swap(ranks[i - 1], ranks[below(i)]);
            // Meshes mostly follow one another, and sometimes overlap.
            first += below(4) == 0 ? 1 : static_cast<Rank>(ranks.size());
            m_meshes.push_back(test::must(ProcessMesh::make(shape, ranks)));
            text += fmt::format("  m{}: {{ranks: {}, axes: [{}]}}\n", m_meshes.size() - 1, m_meshes.back().text(),
                                shape.size() == 1 ? "dp" : "dp, mp");
        }
    }

    void addAnnotations(std::string& text) {
        text += "shard:\n";
        for (const Named& tensor : m_all) {
            if (&tensor != &m_all.front() && below(3) != 0)
                continue;
            const int mesh = below(m_meshes.size());
            std::vector<std::string> spec(tensor.shape.size(), "null");
            std::vector<std::string> partial;
            for (int meshAxis = 0; meshAxis < m_meshes[mesh].axisCount(); ++meshAxis) {
                const int axis = below(spec.size());
                const std::string name = meshAxis == 0 ? "dp" : "mp";
                const std::int64_t parts = m_meshes[mesh].shape()[meshAxis] * (m_pipelined && axis == 0 ? 2 : 1);
                if (below(4) != 0 && spec[axis] == "null" && tensor.shape[axis] % parts == 0)
                    spec[axis] = name;
                else if (!tensor.neverPartial && below(6) == 0)
                    partial.push_back(name + ": sum");
            }
            text += fmt::format("  {}: {{mesh: m{}, spec: [{}], partial: {{{}}}}}\n", tensor.name, mesh,
                                join(spec, ", "), join(partial, ", "));
        }
        if (below(3) == 0) {
            const int op = below(m_lines);
            text += fmt::format("place:\n  - {{ops: [{}], mesh: m{}}}\n", op, below(m_meshes.size()));
        }
    }

    RandomKey m_key;
    Rank m_firstRank;
    std::uint64_t m_draws = 0;
    bool m_pipelined = false;
    std::string m_sketch;
    std::size_t m_lines = 0;
    std::vector<Named> m_all;
    /// The layers' results.
    std::vector<Named> m_live;
    std::vector<ProcessMesh> m_meshes;
};

} // namespace

class Paddle3PropertyTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    /// SHARDSCOPE_JOBS asks for a longer search.
    void anyAnnotationsGiveTheTwinsValues() {
        const int count = std::max(24, qEnvironmentVariableIntValue("SHARDSCOPE_JOBS"));
        for (int seed = qEnvironmentVariableIntValue("SHARDSCOPE_FIRST_JOB"); seed < count; ++seed) {
            // Past 64 ranks, those that are alike share a program.
            const std::string yaml = RandomJob(seed, seed % 2 * 64).yaml();
            const Result<WorkspacePtr> opened = test::openText(yaml);
            const std::string problem = opened ? test::differenceFromTwin(**opened) : opened.error().text();
            QVERIFY2(problem.empty(), fmt::format("job {}: {}\n{}", seed, problem, yaml).c_str());
            const Finding* error = firstError((*opened)->findings);
            QVERIFY2(error == nullptr,
                     fmt::format("job {}: {}\n{}", seed, error != nullptr ? error->message : "", yaml).c_str());
        }
    }
};

SHARDSCOPE_TEST(Paddle3PropertyTest)

} // namespace shardscope

#include "paddle3_property_test.moc"
