#include "analysis/divergence.h"
#include "tests/support/job_kinds.h"
#include "workspace/references.h"

namespace shardscope {

using namespace test;

/// Sync jobs, whole and in stages, against one device.
class ServedTraceTest : public QObject {
    Q_OBJECT
    using Pattern = Divergence::Pattern;

    static const JobKind& fetchKind() {
        QFETCH_GLOBAL(QString, name);
        return *std::ranges::find(jobKinds(), name.toStdString(), &JobKind::name);
    }

private slots:
    void initTestCase_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<int>("parts");
        QTest::newRow("whole") << "sync" << 2;
        QTest::newRow("in stages") << "heter sync" << 8;
    }

    void aSummedLossIsBlamedAtItsOp() {
        QFETCH_GLOBAL(int, parts);
        const WorkspacePtr job = JobOfKind(fetchKind(), modelOfKind(fetchKind(), "reduce_sum")).open();
        QVERIFY(job->divergence);
        QCOMPARE(job->divergence->op, "reduce_sum");
        QCOMPARE(job->divergence->pattern, Pattern::ConstantFactor);
        QCOMPARE(job->divergence->factor, 1.0 / parts);
        QCOMPARE(findingOf(job->findings, "differs_from_one_device").place.source.line, 16);
    }

    void anOpThatMixesSamplesIsBlamed() {
        DescModel model = modelOfKind(fetchKind(), "reduce_mean", "softmax");
        // The mean of a softmax has no gradient, so it is squared first.
        Op loss = model.main.blocks[0].ops.back();
        model.main.blocks[0].ops.pop_back();
        loss.inputs.front().variables = {model.main.find(model.unary("square", "mixed"))};
        model.main.blocks[0].ops.back().attributes = loss.attributes;
        model.main.blocks[0].ops.push_back(loss);
        const WorkspacePtr job = JobOfKind(fetchKind(), model).open();
        QVERIFY(job->divergence);
        QCOMPARE(job->divergence->op, "softmax");
        QCOMPARE(job->divergence->pattern, Pattern::MissingReduction);
        QVERIFY(job->divergence->wrongAt(job->divergence->place.element.value()));
    }

    void aRateThatTheServersLoseIsBlamed() {
        const JobOfKind job(fetchKind(), modelOfKind(fetchKind()));
        Program main = *trainingSetup(modelOfKind(fetchKind())).request.programs.front().main;
        std::vector<Op>& ops = main.blocks[0].ops;
        const VarId rate = main.add({.name = "own_rate", .dtype = DType::Float32, .shape = Shape{1}});
        Op scale{.type = "scale",
                 .inputs = {{"X", {main.find("learning_rate_0")}}},
                 .outputs = {{"Out", {rate}}},
                 .role = OpRole::Optimize};
        scale.attributes.set("scale", 4.0);
        std::ranges::find(ops.back().inputs, "LearningRate", &Slot::name)->variables = {rate};
        ops.insert(ops.end() - 1, scale);
        job.write("main.pdmodel", must(encodeProgramDesc(main)));
        const WorkspacePtr run = job.open();
        QVERIFY(run->divergence);
        QCOMPARE(run->divergence->pattern, Pattern::MissingOp);
        VERIFY_CONTAINS(run->divergence->cause, "(scale) before its sgd, and the servers do not");
    }

    void aWeightDecayIsLostUnlessTheJobIsCorrected() {
        const JobOfKind job(fetchKind(), modelOfKind(fetchKind()));
        Program main = *trainingSetup(modelOfKind(fetchKind())).request.programs.front().main;
        const VarId weight = main.find("b.w"), gradient = main.find("b.w@GRAD");
        const VarId decay = main.add({.name = "decay", .dtype = DType::Float32, .shape = main.variable(weight).shape});
        std::vector<Op> added = {
            {.type = "scale", .inputs = {{"X", {weight}}}, .outputs = {{"Out", {decay}}}},
            {.type = "sum", .inputs = {{"X", {gradient, decay}}}, .outputs = {{"Out", {gradient}}}}};
        added.front().attributes.set("scale", 0.5);
        for (Op& op : added) {
            op.role = OpRole::Optimize;
            op.attributes.set("op_namescope", std::string("/optimizer/regularization/"));
            op.attributes.set("op_role_var", std::vector<std::string>{"b.w", "b.w@GRAD"});
            // The package `decorator` wraps Paddle's own functions, and is no more the user's code than they are.
            op.attributes.set(
                "op_callstack",
                std::vector<std::string>{"  File \"net.py\", line 40, in train", "    minimize()",
                                         "  File \"lib/site-packages/decorator/__init__.py\", line 340, in fun",
                                         "    return caller()"});
        }
        std::vector<Op>& ops = main.blocks[0].ops;
        ops.insert(std::ranges::find(ops, "sgd", &Op::type), added.begin(), added.end());
        job.write("main.pdmodel", must(encodeProgramDesc(main)));
        const WorkspacePtr run = job.open();
        QCOMPARE(findingOf(run->findings, "differs_from_one_device").place.source.line, 40);
        QCOMPARE(run->divergence->value.variable, "b.w");
        QCOMPARE(job.open("corrected: true")->matchesOneDevice, true);
    }

    void aJobWithoutATwinSaysWhy() {
        JobKind kind = fetchKind();
        kind.sparse = true;
        VERIFY_CONTAINS(describeReference(*JobOfKind(kind, modelOfKind(kind)).open()), "the sparse table 'emb'");
    }
};

SHARDSCOPE_TEST(ServedTraceTest)

} // namespace shardscope

#include "served_trace_test.moc"
