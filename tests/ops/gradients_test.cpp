#include "base/random.h"
#include "tests/ops/op_rig.h"
#include "tests/support/test.h"

#include <cmath>
#include <set>

namespace shardscope {
namespace {

using namespace test;
using Int = std::int64_t;
using Text = std::string;

class Drawer {
public:
    Tensor operator()(const Shape& shape, double low = -2, double high = 2) {
        std::vector<double> elements(elementCount(shape));
        for (double& element : elements)
            element = low + (high - low) * m_key.uniform(m_next++);
        return reals(shape, elements, DType::Float64);
    }

private:
    RandomKey m_key{7};
    std::uint64_t m_next = 0;
};

void addElementwiseCases(std::vector<OpCase>& cases, Drawer& any) {
    for (const char* name : {"relu",        "relu6",
                             "leaky_relu",  "elu",
                             "selu",        "gelu",
                             "sigmoid",     "logsigmoid",
                             "tanh",        "silu",
                             "swish",       "mish",
                             "softplus",    "softsign",
                             "hardsigmoid", "hardswish",
                             "hardtanh",    "abs",
                             "square",      "exp",
                             "sin",         "cos",
                             "erf",         "floor",
                             "ceil",        "round",
                             "softmax",     "log_softmax",
                             "swiglu",      "tril",
                             "triu",        "assign",
                             "mean_all",    "squared_l2_norm",
                             "l1_norm",     "flatten",
                             "flatten2"})
        cases.push_back({name, {{"x", any({2, 4}, -4, 4)}}});
    for (const char* name : {"sqrt", "rsqrt", "reciprocal", "log", "log1p"})
        cases.push_back({name, {{"x", any({3}, 0.5, 2)}}});
    for (const char* name : {"add", "subtract", "multiply", "divide", "maximum", "minimum", "elementwise_pow"}) {
        cases.push_back({name, {{"x", any({2, 1, 3}, 0.5, 2)}, {"y", any({2, 1}, 0.5, 2)}}});
        cases.push_back({name, {{"x", any({2, 3, 2}, 0.5, 2)}, {"y", any({3}, 0.5, 2)}}, {{"axis", Int{1}}}});
    }
    for (const char* name : {"sum", "mean", "max", "min", "prod"})
        cases.push_back({name, {{"x", any({2, 3, 2})}}, {{"axis", Shape{0, -1}}}});
    cases.push_back({"gelu", {{"x", any({4})}}, {{"approximate", true}}});
    cases.push_back({"pow", {{"x", any({4})}}, {{"y", 3.0}}});
    cases.push_back({"clip", {{"x", any({6})}}, {{"min", -1.0}, {"max", 1.0}}});
    cases.push_back({"scale", {{"x", any({3})}}, {{"scale", 3.0}, {"bias", 1.0}}});
    cases.push_back({"swiglu", {{"x", any({2, 2})}, {"y", any({2, 2})}}});
    cases.push_back({"add_n", {{"inputs", any({3})}, {"inputs", any({3})}}});
    cases.push_back({"where", {{"condition", ids({3}, {1, 0, 1})}, {"x", any({2, 3})}, {"y", any({3})}}});
    cases.push_back({"cumsum", {{"x", any({3, 2})}}, {{"axis", Int{0}}, {"exclusive", true}}});
    cases.push_back({"dropout", {{"x", any({8})}}, {{"mode", Text("upscale_in_train")}}, {"out", "mask"}});
}

void addMovingCases(std::vector<OpCase>& cases, Drawer& any) {
    const Shape box{2, 3, 2};
    cases.push_back({"reshape", {{"x", any(box)}}, {{"shape", Shape{0, -1}}}, {"out", "xshape"}});
    cases.push_back({"squeeze", {{"x", any({2, 1})}}});
    cases.push_back({"unsqueeze", {{"x", any({2})}}, {{"axis", Shape{0, -1}}}});
    cases.push_back({"transpose", {{"x", any(box)}}, {{"perm", Shape{1, 2, 0}}}});
    cases.push_back({"expand", {{"x", any({2, 1})}}, {{"shape", Shape{2, -1, 3}}}});
    cases.push_back({"expand_as", {{"x", any({2, 1})}}, {{"shape", Shape{2, 3}}}});
    cases.push_back({"tile", {{"x", any({2, 2})}}, {{"repeat_times", Shape{2, 1, 3}}}});
    cases.push_back({"concat", {{"x", any({2, 1})}, {"x", any({2, 3})}}, {{"axis", Int{-1}}}});
    cases.push_back({"stack", {{"x", any({2})}, {"x", any({2})}}, {{"axis", Int{1}}}});
    cases.push_back({"unstack", {{"x", any({3, 2})}}, {{"axis", Int{1}}}, {"out", "out"}});
    cases.push_back({"split", {{"x", any(box)}}, {{"axis", Int{1}}, {"sections", Shape{1, -1}}}, {"out", "out"}});
    cases.push_back({"slice", {{"input", any(box)}}, {{"axes", Shape{1}}, {"starts", Shape{1}}, {"ends", Shape{9}}}});
    cases.push_back({"strided_slice",
                     {{"x", any(box)}},
                     {{"axes", Shape{1}}, {"starts", Shape{2}}, {"ends", Shape{-9}}, {"steps", Shape{-2}}}});
    cases.push_back({"pad", {{"x", any({2, 2})}}, {{"paddings", Shape{1, 0, 0, 2}}}});
    cases.push_back(
        {"embedding", {{"x", ids({2, 2}, {2, 0, 2, 1})}, {"weight", any({3, 2})}}, {{"padding_idx", Int{1}}}});
    cases.push_back({"lookup_table", {{"x", ids({2, 1}, {2, 2})}, {"weight", any({3, 2})}}});
    cases.push_back({"c_embedding", {{"weight", any({3, 2})}, {"x", ids({3}, {2, 4, 9})}}, {{"start_index", Int{3}}}});
    for (const char* name : {"gather", "index_select"})
        cases.push_back({name, {{"x", any(box)}, {"index", ids({3}, {2, 0, 2})}}, {{"axis", Int{1}}}});
    cases.push_back({"gather_nd", {{"x", any(box)}, {"index", ids({2, 2}, {1, 2, 0, 1})}}});
    cases.push_back({"take_along_axis", {{"x", any({2, 3})}, {"index", ids({2, 1}, {2, 0})}}, {{"axis", Int{1}}}});
    cases.push_back({"masked_select", {{"x", any({3})}, {"mask", ids({3}, {1, 0, 1})}}});
    for (const char* type : {"SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"})
        cases.push_back({"sequence_pool", {{"x", any({5, 2}).withLod({{0, 2, 2, 5}})}}, {{"pooltype", Text(type)}}});
    cases.push_back({"lod_reset", {{"x", any({3, 1})}}, {{"target_lod", Shape{0, 1, 3}}}});
    cases.push_back({"sequence_expand_as", {{"x", any({2, 2})}, {"y", ids({3}, {0, 0, 0}).withLod({{0, 1, 3}})}}});
}

void addLayerCases(std::vector<OpCase>& cases, Drawer& any) {
    for (const bool left : {false, true})
        for (const bool right : {false, true})
            for (const Shape& y : {Shape{2, 2}, Shape{3, 1, 2, 2}})
                cases.push_back({"matmul",
                                 {{"x", any(left ? Shape{2, 2, 3} : Shape{2, 3, 2})}, {"y", any(y)}},
                                 {{"transpose_x", left}, {"transpose_y", right}}});
    cases.push_back({"matmul", {{"x", any({3})}, {"y", any({2, 3, 2})}}});
    cases.push_back({"matmul", {{"x", any({2, 2, 3})}, {"y", any({3})}}});
    cases.push_back({"legacy_matmul", {{"x", any({2, 3})}, {"y", any({3, 2})}}, {{"alpha", 0.5}}});
    cases.push_back({"bmm", {{"x", any({2, 1, 3})}, {"y", any({2, 3, 2})}}});
    cases.push_back({"matmul_with_flatten", {{"x", any({2, 2, 2})}, {"y", any({4, 3})}}});
    cases.push_back({"layer_norm", {{"x", any({2, 2, 2})}, {"scale", any({4})}, {"bias", any({4})}}});
    cases.push_back({"group_norm",
                     {{"x", any({2, 4, 3})}, {"scale", any({4})}, {"bias", any({4})}},
                     {{"groups", std::int64_t{2}}}});
    cases.push_back({"batch_norm",
                     {{"x", any({3, 2, 2})},
                      {"mean", any({2})},
                      {"variance", any({2}, 1, 2)},
                      {"scale", any({2})},
                      {"bias", any({2})}}});
    cases.push_back({"rms_norm", {{"x", any({2, 2, 3})}, {"scale", any({3})}}});
    cases.push_back({"fused_softmax_mask_upper_triangle", {{"x", any({2, 3, 3})}}});
    for (const bool neox : {false, true})
        cases.push_back({"fused_rotary_position_embedding",
                         {{"q", any({1, 3, 2, 4})}},
                         {{"use_neox_rotary_style", neox}},
                         {"out_q"}});
    cases.push_back({"flash_attn",
                     {{"q", any({2, 3, 2, 2})}, {"k", any({2, 3, 1, 2})}, {"v", any({2, 3, 1, 2})}},
                     {{"causal", true}},
                     {"out", "softmax_lse", "seed_offset"}});
    cases.push_back({"scatter", {{"x", any({3, 2})}, {"index", ids({2}, {2, 0})}, {"updates", any({2, 2})}}});
    const std::vector<std::string_view> withSoftmax{"softmax", "loss"};
    cases.push_back({"c_softmax_with_cross_entropy",
                     {{"logits", any({3, 3})}, {"label", ids({3, 1}, {2, -100, 0})}},
                     {},
                     withSoftmax});
    cases.push_back({"cross_entropy_with_softmax",
                     {{"input", any({3, 3})}, {"label", ids({3, 1}, {2, -100, 0})}},
                     {},
                     withSoftmax});
    cases.push_back({"cross_entropy_with_softmax",
                     {{"input", any({2, 2})}, {"label", reals({2, 2}, {0.25, 1, 0.75, 0})}},
                     {{"soft_label", true}, {"axis", Int{0}}},
                     withSoftmax});
    cases.push_back(
        {"cross_entropy", {{"input", any({2, 3}, 0.2, 0.9)}, {"label", ids({2, 1}, {2, 0})}}, {}, {"loss"}});
    for (const char* name : {"log_loss", "bce_loss"})
        cases.push_back({name, {{"input", any({3}, 0.2, 0.8)}, {"label", any({3}, 0, 1)}}});
    cases.push_back({"sigmoid_cross_entropy_with_logits",
                     {{"x", any({3})}, {"label", reals({3}, {1, -100, 0})}},
                     {{"normalize", true}}});
    const std::vector<Attribute> window{{"strides", Shape{2, 1}}, {"paddings", Shape{1, 0}}, {"groups", Int{2}}};
    for (const char* name : {"conv2d", "depthwise_conv2d"})
        cases.push_back({name, {{"input", any({2, 2, 3, 3})}, {"filter", any({4, 1, 2, 2})}}, window});
    for (const char* name : {"conv2d_transpose", "depthwise_conv2d_transpose"})
        cases.push_back({name, {{"x", any({1, 2, 3, 2})}, {"filter", any({2, 2, 2, 2})}}, window});
    for (const char* type : {"max", "avg"})
        cases.push_back({"pool2d",
                         {{"x", any({1, 3, 3, 2})}},
                         {{"kernel_size", Shape{2, 2}},
                          {"paddings", Shape{1, 0}},
                          {"pooling_type", Text(type)},
                          {"data_format", Text("NHWC")}}});
    for (const char* name : {"nearest_interp", "bilinear_interp"})
        cases.push_back({name, {{"x", any({1, 2, 2, 3})}}, {{"out_h", Int{3}}, {"out_w", Int{4}}}});
}

std::vector<OpCase> allCases() {
    std::vector<OpCase> cases;
    Drawer any;
    addElementwiseCases(cases, any);
    addMovingCases(cases, any);
    addLayerCases(cases, any);
    return cases;
}

/// Compares the backward ops with central differences of a random weighted sum of the results.
void checkGradient(const OpCase& opCase, Dialect dialect) {
    const std::string name = fmt::format("{} in {}", opCase.name, dialect == Dialect::Desc ? "ProgramDesc" : "PIR");
    OpRig rig;
    Drawer any;
    const Op forward = rig.build(dialect, opCase);
    const std::vector<Value> results = must(rig.run(forward));
    const std::vector<VarId> inputs = forward.allInputs();
    std::vector<VarId> weights;
    for (std::size_t i = 0; i < results.size(); ++i)
        weights.push_back(opCase.results[i] == "out" || opCase.results[i] == "out_q" || opCase.results[i] == "loss"
                              ? rig.add(any(results[i].tensor().shape()))
                              : kNoVar);
    std::vector<VarId> gradients;
    for (int i = 0; i < std::ssize(inputs); ++i)
        gradients.push_back(passesGradient(forward, i) ? rig.add() : kNoVar);
    const std::vector<Op> backward = must(makeGradientOps(rig.program, forward, weights, gradients));
    QVERIFY2(!backward.empty(), name.c_str());
    for (const Op& op : backward)
        must(rig.run(op));

    const auto lossWith = [&](VarId variable, std::int64_t element, double change) {
        const Tensor before = rig.values[variable].tensor();
        std::vector<double> elements = before.toDoubles();
        elements[element] += change;
        rig.values[variable] = reals(before.shape(), elements, DType::Float64).withLodOf(before);
        const std::vector<Value> changed = must(rig.run(forward));
        rig.values[variable] = before;
        double loss = 0;
        for (std::size_t i = 0; i < changed.size(); ++i)
            for (std::int64_t k = 0; weights[i] != kNoVar && k < changed[i].tensor().count(); ++k)
                loss += changed[i].tensor().at(k) * rig.values[weights[i]].tensor().at(k);
        return loss;
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (gradients[i] == kNoVar)
            continue;
        const Tensor gradient = rig.values[gradients[i]].tensor();
        QVERIFY2(gradient.known() && gradient.shape() == rig.values[inputs[i]].tensor().shape(), name.c_str());
        for (std::int64_t k = 0; k < gradient.count(); ++k) {
            constexpr double kStep = 1e-6;
            const double slope = (lossWith(inputs[i], k, kStep) - lossWith(inputs[i], k, -kStep)) / (2 * kStep);
            QVERIFY2(std::abs(slope - gradient.at(k)) < 1e-6 * (1 + std::abs(slope)),
                     fmt::format("{}, operand {}: {} is not {}", name, i, gradient.at(k), slope).c_str());
        }
    }
}

} // namespace

class OpGradientsTest : public QObject {
    Q_OBJECT

private slots:
    void gradientsMatchFiniteDifferences() {
        for (const OpCase& opCase : allCases())
            for (const Dialect dialect : {Dialect::Desc, Dialect::Pir})
                checkGradient(opCase, dialect);
    }

    void everyGradientKernelHasACase() {
        // These two send statistics back in place of derivatives.
        std::set<std::string_view> covered{"cvm", "data_norm", "filter_by_instag"};
        for (const OpCase& opCase : allCases())
            covered.insert(opCase.name);
        for (const OpSchema* schema : allSchemas())
            if (schema->gradient != nullptr &&
                supportOf(makeOp(Dialect::Pir, schema->gradient->name, {}, {})) == OpSupport::Kernel)
                QVERIFY2(covered.contains(schema->name), schema->name.c_str());
    }

    void shapesDoNotDependOnValues() {
        for (const OpCase& opCase : allCases()) {
            OpRig rig;
            const Op op = rig.build(Dialect::Pir, opCase);
            const std::vector<Value> known = must(rig.run(op));
            for (Value& value : rig.values)
                value = isFloating(value.tensor().dtype()) ? value.tensor().withoutElements() : value;
            const std::vector<Value> shapes = must(rig.run(op));
            for (std::size_t i = 0; i < known.size(); ++i)
                QCOMPARE(op.type + describe(shapes[i]), op.type + describe(known[i]));
            for (Value& value : rig.values)
                value = Tensor::unsized(value.tensor().dtype());
            for (const Value& result : must(rig.run(op)))
                QVERIFY2(!result.tensor().known(), op.type.c_str());
        }
    }

    /// Operands that do not fit must give an error or whole results, and never a read out of bounds.
    void everyOpSurvivesMismatchedOperands() {
        const std::vector<Shape> shapes{{},     {0},    {1},       {2},          {2, 2},
                                        {2, 0}, {3, 1}, {1, 2, 2}, {1, 1, 2, 2}, {2, 1, 0, 1}};
        const RandomKey key(11);
        // The ops whose rule did not notice, so that only `Call::fill` stopped them.
        std::set<std::string> unchecked;
        std::uint64_t draw = 0;
        const auto below = [&](std::size_t limit) { return static_cast<Int>(key.bits(draw++) % limit); };
        for (const OpSchema* schema : allSchemas()) {
            for (int round = 0; round < 400; ++round) {
                OpCase opCase{schema->name, {}, {}, {}};
                const Shape& usual = shapes[below(shapes.size())];
                for (const Port& port : schema->inputs)
                    if (!port.optional || below(3) == 0)
                        opCase.operands.push_back(
                            {port.name, Tensor::filled(below(3) == 0 ? DType::Int64 : DType::Float32,
                                                       below(3) == 0 ? shapes[below(shapes.size())] : usual,
                                                       static_cast<double>(below(4) - 1))});
                for (const AttributeSchema& attribute : schema->attributes)
                    if (std::holds_alternative<std::monostate>(attribute.fallback) || below(4) == 0)
                        opCase.attributes.push_back({attribute.name, Shape(below(4) == 0 ? 2 : 1, below(4) - 1)});
                for (const Port& port : schema->outputs)
                    opCase.results.push_back(port.name);
                OpRig rig;
                const auto results = rig.run(rig.build(round % 2 == 0 ? Dialect::Desc : Dialect::Pir, opCase));
                QVERIFY(results ? results->size() <= opCase.results.size() : !results.error().message.empty());
                if (!results && results.error().message.starts_with("its operands give"))
                    unchecked.insert(schema->name);
            }
        }
        QCOMPARE(fmt::format("{}", fmt::join(unchecked, " ")), "");
    }
};

SHARDSCOPE_TEST(OpGradientsTest)

} // namespace shardscope

#include "gradients_test.moc"
