#include "tests/ops/op_rig.h"
#include "tests/support/test.h"

#include <cmath>

namespace shardscope {

using namespace test;

class OpKernelsTest : public QObject {
    Q_OBJECT

    using Int = std::int64_t;
    using Text = std::string;

    static OpCase adamCase(std::string_view name, std::vector<Attribute> attributes) {
        attributes.insert(attributes.end(), {{"beta1", 0.5}, {"beta2", 0.75}, {"epsilon", 0.0}});
        const auto one = [](double value) { return reals({1}, {value}); };
        return {name,
                {{"param", one(1)},
                 {"grad", one(2)},
                 {"learning_rate", one(0.1)},
                 {"moment1", one(0)},
                 {"moment2", one(0)},
                 {"beta1_pow", one(0.5)},
                 {"beta2_pow", one(0.75)}},
                attributes,
                {"param_out", "moment1_out", "moment2_out", "beta1_pow_out"}};
    }

private slots:
    void arithmetic() {
        QCOMPARE(show({"add", {{"x", counting({2, 2})}, {"y", reals({2}, {10, 20})}}}), "[2, 2] 10 21 12 23");
        QCOMPARE(show({"add", {{"x", counting({2, 2})}, {"y", reals({2}, {10, 20})}}, {{"axis", Int{0}}}}),
                 "[2, 2] 10 11 22 23");
        QCOMPARE(show({"remainder", {{"x", ids({2}, {-7, 7})}, {"y", ids({}, {3})}}}), "[2] 2 1");
        QCOMPARE(show({"equal", {{"x", ids({1}, {(Int{1} << 60) + 1})}, {"y", ids({1}, {Int{1} << 60})}}}), "[1] 0");
        QCOMPARE(show({"scale", {{"x", counting({2})}}, {{"scale", 2.0}, {"bias", 1.0}, {"bias_after_scale", false}}}),
                 "[2] 2 4");
        QCOMPARE(show({"gelu", {{"x", reals({1}, {1})}}}), "[1] 0.84134");
        QCOMPARE(show({"mean", {{"x", counting({2, 3})}}, {{"axis", Shape{0}}, {"keepdim", true}}}),
                 "[1, 3] 1.5 2.5 3.5");
        QCOMPARE(show({"sum", {{"x", counting({2, 3})}}}), "[] 15");
        QCOMPARE(show({"topk", {{"x", reals({1, 3}, {5, 9, 7})}}, {{"k", Int{2}}}, {"out", "indices"}}),
                 "[1, 2] 9 7; [1, 2] 1 2");
        QCOMPARE(show({"argmax", {{"x", reals({2, 2}, {1, 9, 7, 2})}}, {{"axis", Int{0}}}}), "[2] 1 0");
    }

    void layers() {
        QCOMPARE(show({"matmul", {{"x", counting({2, 3})}, {"y", counting({2, 3})}}, {{"transpose_y", true}}}),
                 "[2, 2] 5 14 14 50");
        QCOMPARE(show({"layer_norm", {{"x", reals({1, 2}, {1, 5})}}, {{"epsilon", 0.0}}, {"out", "mean", "variance"}}),
                 "[1, 2] -1 1; [1] 3; [1] 4");
        QCOMPARE(show({"cross_entropy_with_softmax",
                       {{"input", reals({1, 2}, {1000, 1000})}, {"label", ids({1, 1}, {1})}},
                       {},
                       {"softmax", "loss"}}),
                 "[1, 2] 0.5 0.5; [1, 1] 0.69315");
        QCOMPARE(show({"conv2d", {{"input", counting({1, 1, 3, 3})}, {"filter", reals({1, 1, 2, 2}, {1, 0, 0, 2})}}}),
                 "[1, 1, 2, 2] 8 11 17 20");
        QCOMPARE(show({"pool2d",
                       {{"x", counting({1, 1, 3, 3})}},
                       {{"kernel_size", Shape{2, 2}}, {"strides", Shape{2, 2}}, {"ceil_mode", true}}}),
                 "[1, 1, 2, 2] 4 5 7 8");
        QCOMPARE(show({"sequence_pool", {{"x", counting({3, 1}).withLod({{0, 1, 1, 3}})}}, {{"pad_value", -1.0}}}),
                 "[3, 1] 0 -1 1.5");
        QCOMPARE(show({"cvm_grad",
                       {{"x", counting({2, 3}).withLod({{0, 2}})},
                        {"cvm", reals({1, 2}, {7, 8})},
                        {"out_grad", counting({2, 3})}},
                       {},
                       {"x_grad"}}),
                 "[2, 3] 7 8 2 7 8 5");
    }

    void filteringByTag() {
        const auto whole = [](Shape shape, Shape values) {
            return Tensor::of(DType::Int64, std::move(shape), std::move(values));
        };
        const auto filtered = [&](Int tag) {
            return show(
                {"filter_by_instag",
                 {{"ins", counting({3, 2})}, {"ins_tag", whole({3, 1}, {7, 8, 7})}, {"filter_tag", whole({1}, {tag})}},
                 {{"out_val_if_empty", Int{9}}}});
        };
        VERIFY_CONTAINS(filtered(7), "[2, 2] 0 1 4 5");
        VERIFY_CONTAINS(filtered(1), "[1, 2] 9 9");
        QCOMPARE(show({"filter_by_instag_grad",
                       {{"ins", counting({3, 2})},
                        {"index_map", whole({2, 3}, {0, 0, 1, 1, 2, 1})},
                        {"loss_weight", reals({2, 1}, {1, 1})},
                        {"out_grad", reals({2, 2}, {1, 2, 3, 4})}},
                       {},
                       {"ins_grad"}}),
                 "[3, 2] 1 2 0 0 3 4");
    }

    void largeProductsMatchTheDefinition() {
        OpRig rig;
        const Tensor out = must(rig.run(
            rig.build(Dialect::Pir, {"matmul",
                                     {{"x", counting({50, 40})}, {"y", Tensor::filled(DType::Float32, {50, 30}, 2)}},
                                     {{"transpose_x", true}}})))[0]
                               .tensor();
        for (Int i = 0; i < out.count(); ++i)
            QCOMPARE(out.integerAt(i), 2 * (49000 + 50 * (i / 30)));
        QCOMPARE(rig.work.flops, 2.0 * 40 * 50 * 30);
        QCOMPARE(rig.work.bytes, 4 * (2000 + 1500 + 1200));
    }

    void movingElements() {
        QCOMPARE(show({"transpose", {{"x", counting({2, 3})}}, {{"perm", Shape{1, 0}}}}), "[3, 2] 0 3 1 4 2 5");
        QCOMPARE(show({"tile", {{"x", counting({2})}}, {{"repeat_times", Shape{2, 2}}}}), "[2, 4] 0 1 0 1 0 1 0 1");
        QCOMPARE(show({"triu", {{"x", counting({2, 3})}}, {{"diagonal", Int{1}}}}), "[2, 3] 0 1 2 0 0 5");
        QCOMPARE(show({"slice",
                       {{"input", counting({2, 3})}},
                       {{"axes", Shape{1}}, {"starts", Shape{-1}}, {"ends", Shape{0}}, {"decrease_axis", Shape{1}}}}),
                 "[2] 2 5");
        QCOMPARE(show({"set_value",
                       {{"x", counting({4})}},
                       {{"axes", Shape{0}},
                        {"starts", Shape{1}},
                        {"ends", Shape{4}},
                        {"steps", Shape{2}},
                        {"values", std::vector{9.0}}}}),
                 "[4] 0 9 2 9");
        QCOMPARE(show({"coalesce_tensor",
                       {{"input", counting({2})}, {"input", counting({1, 3})}},
                       {{"copy_data", true}},
                       {"output", "output", "fused_output"}}),
                 "[2] 0 1; [1, 3] 0 1 2; [5] 0 1 0 1 2");
        QCOMPARE(show({"select_input", {{"mask", ids({1}, {1})}, {"x", {}}, {"x", counting({2})}}}), "[2] 0 1");
    }

    void releasesDifferOnABackwardSliceToMinusOne() {
        QCOMPARE(show({"strided_slice",
                       {{"x", counting({3})}},
                       {{"axes", Shape{0}}, {"starts", Shape{9}}, {"ends", Shape{-1}}, {"steps", Shape{-1}}}}),
                 "ProgramDesc: [3] 2 1 0, PIR: [0] ");
    }

    void settingsMayBeOperands() {
        QCOMPARE(show({"reshape", {{"x", counting({4})}, {"shape", ids({2}, {-1, 2})}}, {{"shape", Shape{4}}}}),
                 "[2, 2] 0 1 2 3");
        QCOMPARE(show({"scale", {{"x", counting({2})}, {"scale", Tensor::shapeOnly(DType::Float32, {1})}}}),
                 "[2] unknown");
    }

    void optimizers() {
        QCOMPARE(show(adamCase("adam", {})), "[1] 0.9; [1] 1; [1] 1; [1] 0.25");
        QCOMPARE(show(adamCase("adamw", {{"with_decay", true}, {"coeff", 0.5}, {"lr_ratio", 2.0}})),
                 "[1] 0.7; [1] 1; [1] 1; [1] 0.25");
        OpCase skipped = adamCase("adam", {});
        skipped.operands.push_back({"skip_update", ids({1}, {1})});
        QCOMPARE(show(skipped), "[1] 1; [1] 0; [1] 0; [1] 0.5");
        OpCase amsgrad = adamCase("adam", {{"amsgrad", true}});
        amsgrad.operands.push_back({"moment2_max", reals({1}, {4})});
        QCOMPARE(show(amsgrad), "[1] 0.95; [1] 1; [1] 1; [1] 0.25");
        QCOMPARE(show({"momentum",
                       {{"param", reals({1}, {2})},
                        {"grad", reals({1}, {1})},
                        {"velocity", reals({1}, {4})},
                        {"learning_rate", reals({1}, {0.1})}},
                       {{"mu", 0.5},
                        {"use_nesterov", true},
                        {"regularization_method", Text("l2_decay")},
                        {"regularization_coeff", 0.5}},
                       {"param_out", "velocity_out"}}),
                 "[1] 1.6; [1] 4");
    }

    void sparseGradientsReachTheirRows() {
        OpRig rig;
        const Value rows = must(rig.run(
            rig.build(Dialect::Desc,
                      {"embedding_grad",
                       {{"x", ids({2}, {2, 2})}, {"weight", counting({3, 1})}, {"out_grad", reals({2, 1}, {1, 3})}},
                       {{"sparse", true}},
                       {"weight_grad"}})))[0];
        QCOMPARE(describe(rows), "float32 [2, 1], selected from 3 rows");
        const Value twice = must(rig.run(rig.build(Dialect::Desc, {"add_n", {{"inputs", rows}, {"inputs", rows}}})))[0];
        QCOMPARE(show({"sgd",
                       {{"param", counting({3, 1})}, {"learning_rate", reals({1}, {0.5})}, {"grad", twice}},
                       {},
                       {"param_out"}}),
                 "[3, 1] 0 1 -2");
    }

    void sixteenBitsRoundOnOutput() {
        const auto half = [](double value) { return reals({1}, {value}, DType::Float16); };
        QCOMPARE(show({"add", {{"x", half(2048)}, {"y", half(1)}}}), "[1] 2048");
        QCOMPARE(show({"multiply", {{"x", half(256)}, {"y", half(256)}}}), "[1] inf");
        QCOMPARE(show({"cast", {{"x", reals({2}, {257, 259})}}, {{"dtype", Text("bfloat16")}}}), "[2] 256 260");
        QCOMPARE(show({"sum", {{"x", Tensor::filled(DType::Float16, {4096}, 1)}}}), "[] 4096");
        QCOMPARE(show({"sgd",
                       {{"param", half(2048)},
                        {"learning_rate", reals({1}, {1})},
                        {"grad", half(0.25)},
                        {"master_param", reals({1}, {2048})}},
                       {{"multi_precision", true}},
                       {"param_out", "master_param_out"}}),
                 "[1] 2048; [1] 2047.8");
    }

    void overflowZeroesGradientsAndHalvesTheScale() {
        QCOMPARE(show({"check_finite_and_unscale",
                       {{"x", reals({2}, {8, INFINITY})}, {"scale", reals({1}, {4})}},
                       {},
                       {"out", "found_infinite"}}),
                 "[2] 2 inf; [1] 1");
        QCOMPARE(show({"update_loss_scaling",
                       {{"x", counting({2})},
                        {"found_infinite", ids({1}, {1})},
                        {"prev_loss_scaling", reals({1}, {8})},
                        {"in_good_steps", ids({1}, {5})},
                        {"in_bad_steps", ids({1}, {1})}},
                       {},
                       {"out", "loss_scaling"}}),
                 "[2] 0 0; [1] 4");
    }

    void errorsSayWhatDoesNotFit() {
        QCOMPARE(show({"add", {{"x", counting({2, 3})}, {"y", counting({2})}}}),
                 "shapes [2, 3] and [2] do not broadcast");
        QCOMPARE(show({"matmul", {{"x", counting({2, 3})}, {"y", counting({2, 3})}}}),
                 "shapes [2, 3] and [2, 3] cannot be multiplied: 3 columns meet 2 rows");
        QCOMPARE(show({"embedding", {{"x", ids({1}, {3})}, {"weight", counting({3, 2})}}}),
                 "the id 3 is outside the table's 3 rows");
        QCOMPARE(show({"reshape", {{"x", counting({5})}}, {{"shape", Shape{2, -1}}}}),
                 "shape [5] cannot be reshaped to [2, -1]");
        QCOMPARE(show({"reshape", {{"x", counting({5})}}}), "the attribute 'shape' is missing");
        QCOMPARE(show({"softmax", {{"x", counting({5})}}, {{"axis", Int{1}}}}), "a tensor of shape [5] has no axis 1");
        QCOMPARE(show({"softmax", {{"x", counting({5})}}, {{"axis", Text("last")}}}),
                 "'axis' must be a number or a list of numbers");
    }

    void shapesFidelityComputesOnlyControlTensors() {
        OpRig rig;
        rig.options.values = false;
        QCOMPARE(rig.show({"full", {}, {{"shape", Shape{1 << 20, 1 << 20}}}}), "[1048576, 1048576] unknown");
        QCOMPARE(rig.show({"full", {}, {{"shape", Shape{1}}, {"value", 0.5}}}), "[1] 0.5");
        QCOMPARE(rig.show({"relu", {{"x", counting({2})}}}), "[2] unknown");
        QCOMPARE(rig.show({"shape", {{"input", Tensor::shapeOnly(DType::Float32, {7, 9})}}}), "[2] 7 9");
    }

    void aPieceDrawsWhatTheWholeDraws() {
        const auto draw = [](const Shape& shape, int step) {
            OpRig rig;
            rig.options.step = step;
            rig.options.pieceOf = [](VarId, const Shape& own) {
                return PieceOfWhole{{2, 4}, {{0, 2}, {4 - own[1], 4}}};
            };
            return must(rig.run(rig.build(Dialect::Desc, {"gaussian", {}, {{"shape", shape}}})))[0]
                .tensor()
                .toDoubles();
        };
        const std::vector<double> whole = draw({2, 4}, 0);
        QCOMPARE(draw({2, 1}, 0), (std::vector{whole[3], whole[7]}));
        QVERIFY(draw({2, 4}, 1) != whole);
    }

    void unknownOpsTakeDeclaredShapes() {
        OpRig rig;
        const VarId x = rig.add(counting({5, 3}));
        const VarId out = rig.add();
        rig.program.variable(x).shape = Shape{-1, 3};
        rig.program.variable(out).shape = Shape{-1, -1, 4};
        const Op op{
            .type = "custom_grad", .inputs = {{"X", {x}}}, .outputs = {{"Out", {out}}, {"X@GRAD", {rig.add()}}}};
        QCOMPARE(supportOf(op), OpSupport::Unknown);
        const std::vector<Value> results = must(rig.run(op));
        QCOMPARE(shown(results[0]), "[5, ?, 4] unknown");
        QCOMPARE(shown(results[1]), "[5, 3] unknown");
    }

    void arraysKeepEarlierWrites() {
        OpRig rig;
        const VarId array = rig.add();
        for (const Int index : {0, 1})
            must(rig.run(makeOp(Dialect::Desc, "array_write",
                                {{"x", {rig.add(ids({1}, {index + 5}))}}, {"i", {rig.add(ids({1}, {index}))}}},
                                {{"out", {array}}})));
        const Value written = rig.values[array];
        QCOMPARE(show({"array_read", {{"array", written}, {"i", ids({1}, {0})}}}), "[1] 5");
        QCOMPARE(show({"array_read", {{"array", written}, {"i", ids({1}, {2})}}}), "an array of 2 has no member 2");
    }

    void bothDialectsReadAlike() {
        const Op desc{.type = "reduce_sum", .inputs = {{"X", {0}}}, .outputs = {{"Out", {1}}}};
        QCOMPARE(canonicalName(desc), "sum");
        QCOMPARE(canonicalName(Op{.type = "sum"}), "add_n");
        QCOMPARE(canonicalName(Op{.type = "builtin.split", .dialect = Dialect::Pir}), "unpack");
        Op axes = makeOp(Dialect::Pir, "full_int_array", {}, {{"out", {2}}});
        axes.attributes.set("value", Shape{1, 2});
        const Op pir = makeOp(Dialect::Pir, "sum", {{"x", {0}}, {"axis", {2}}}, {{"out", {1}}});
        QCOMPARE(inputOf(pir, "x"), inputOf(desc, "x"));
        QCOMPARE(canonicalAttributes(pir, [&](VarId) { return &axes; }).integers("axis"), (Shape{1, 2}));
        QVERIFY(!canonicalAttributes(pir).has("axis"));
    }

    void inPlaceFormsWriteThrough() {
        Op add = makeOp(Dialect::Pir, "add", {{"x", {0}}, {"y", {1}}}, {{"out", {2}}});
        QVERIFY(aliasesOf(add).empty());
        add.type += "_";
        QVERIFY(aliasesOf(add).at(0).writes && aliasesOf(add).at(0).input == 0);
        QVERIFY(!aliasesOf(makeOp(Dialect::Desc, "reshape", {{"x", {0}}}, {{"out", {1}}})).at(0).writes);
        QCOMPARE(shapeOnlyInputsOf(makeOp(Dialect::Desc, "add_grad", {{"x", {0}}, {"y", {1}}, {"out_grad", {1}}}, {})),
                 std::vector<VarId>{0});
    }
};

SHARDSCOPE_TEST(OpKernelsTest)

} // namespace shardscope

#include "kernels_test.moc"
