#include "base/random.h"
#include "io/program_reader.h"
#include "sim/actor.h"
#include "sim/schedule.h"
#include "sim/simulate.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

namespace {

/// Process 0 sends two messages after a timer, and process 1 notes when they come.
class Postman final : public Actor {
public:
    Yield resume(Context& context, const Wakeup& wakeup) override {
        if (std::holds_alternative<Start>(wakeup.cause)) {
            context.addLane(LaneKind::Host, "main");
            if (context.self() == 0)
                context.setTimer(100, 0);
        } else if (std::holds_alternative<Timer>(wakeup.cause)) {
            for (int i = 0; i < 2; ++i)
                context.post({.from = 0, .to = 1, .bytes = 1000}, {.bandwidth = 1e9, .latency = 50}, wakeup.time);
        } else {
            context.files()["arrivals"] += fmt::format("{} ", wakeup.time);
        }
        return Yield::Idle;
    }
    std::unique_ptr<Actor> clone() const override { return std::make_unique<Postman>(); }
};

/// A listing of a ProgramDesc, from its lines. Variables are float32 [2] unless `declarations` says otherwise.
ProgramPtr listing(const std::string& declarations, const std::string& ops, const std::string& body = "") {
    std::string text = "{ // block 0\n" + declarations + ops + "}\n";
    if (!body.empty())
        text += "{ // block 1\n" + body + "}\n";
    return std::make_shared<const Program>(must(parseProgram(text, "main.txt")));
}

std::string declare(const std::string& name, const std::string& shape, const std::string& dtype = "float32",
                    const std::string& prefix = "") {
    return fmt::format("{}var {} : LOD_TENSOR.shape({}).dtype({}).stop_gradient(False)\n", prefix, name, shape, dtype);
}

/// Counts `i` up to `limit`, which nothing gives a value.
Job countingLoop() {
    const std::string test = "{Out=['go']} = less_than(inputs={X=['i'], Y=['limit']})\n";
    Job job = sketchJob({});
    job.fetch = {"i"};
    job.ranks = {
        {listing(declare("i", "1,") + declare("limit", "1,", "float32", "persist ") + declare("go", "1,", "bool"),
                 "{Out=['i']} = fill_constant(inputs={}, dtype = 5, shape = [1], value = 0.0)\n" + test +
                     "{Out=['i', 'go']} = while(inputs={Condition=['go'], X=['i']}, sub_block = block[1])\n",
                 "{Out=['i']} = increment(inputs={X=['i']}, step = 1.0)\n" + test)}};
    return job;
}

/// Two stages of `width` ranks. Each stage's forward part is a random chain of ops and collectives.
Job randomPipeline(std::uint64_t seed, int width) {
    const RandomKey key(seed);
    std::string chain;
    for (std::uint64_t i = 0; i < 12; ++i)
        chain += std::array{"h = relu(h)\n", "h = tanh(h)\n", "h = all_reduce(h, ring_id=1)\n",
                            "h = all_reduce(h, ring_id=1, sync=false)\ng = relu(x)\n"}[key.bits(i) % 4];
    const std::string first = "x = input([8, 4])\nh = relu(x)\n" + chain + "send(h, ring_id=2, peer=1)\n";
    const std::string second = "x = input([8, 4])\nh = recv([8, 4], dtype='float32', ring_id=2, peer=0)\n" + chain;
    std::vector<std::string> sketches(width, first);
    sketches.resize(2 * static_cast<std::size_t>(width), second);
    Job job = sketchJob(sketches);
    job.fidelity = Fidelity::Shapes;
    job.steps = 2;
    job.pipeline = Pipeline{Schedule::OneFOneB, 3};
    for (Rank rank = 0; rank < 2 * width; ++rank) {
        std::vector<Rank> stage(width);
        std::iota(stage.begin(), stage.end(), rank / width * width);
        job.ranks[rank].stage = rank / width;
        job.ranks[rank].groups = {
            {1, std::make_shared<const std::vector<Rank>>(stage)},
            {2, std::make_shared<const std::vector<Rank>>(std::vector{rank % width, rank % width + width})}};
    }
    return job;
}

std::vector<Moment> stopsOf(const Recording& recording, StepUnit unit, Direction direction) {
    const bool forwards = direction == Direction::Forwards;
    std::vector<Moment> stops = {forwards ? 0 : recording.end};
    while (stops.back() != (forwards ? recording.end : 0))
        stops.push_back(nextStop(recording, {}, stops.back(), unit, direction));
    std::ranges::sort(stops);
    return stops;
}

} // namespace

class EngineTest : public QObject {
    Q_OBJECT

private slots:
    void otherActorsPlugIn() {
        Job job = sketchJob({});
        job.actors = {std::make_shared<Postman>(), std::make_shared<Postman>()};
        const Run run = runJob(job);
        QCOMPARE(run.outcome, Outcome::Finished);
        QCOMPARE(run.files.at("arrivals"), "1150 2150 "); // the second waits for the link
        QCOMPARE(run.recording->flows.size(), 2U);
    }

    void schedulesOrderMicroBatches() {
        const auto textOf = [](Schedule schedule, int stage) {
            std::string text;
            for (const SchedulePart& part : scheduleOf({schedule, 3}, stage, 2))
                text += part.text() + " ";
            return text;
        };
        QCOMPARE(textOf(Schedule::FThenB, 1), "F0 F1 F2 B0 B1 B2 O ");
        QCOMPARE(textOf(Schedule::OneFOneB, 0), "F0 F1 B0 F2 B1 B2 O ");
        QCOMPARE(textOf(Schedule::OneFOneB, 1), "F0 B0 F1 B1 F2 B2 O ");
    }

    void aLoopRunsUntilItsConditionFails() {
        Job job = countingLoop();
        job.parameters["limit"] = Tensor::filled(DType::Float32, {1}, 5);
        QCOMPARE(runJob(job).fetched.at("i").front().at(0), 5);
    }

    void anUnknownConditionIsUndecidedUntilAssumed() {
        Job job = countingLoop();
        const Run run = runJob(job);
        QCOMPARE(run.outcome, Outcome::Undecided);
        QCOMPARE(findingOf(run.findings, "unknown_condition").severity, Severity::Warning);
        VERIFY_CONTAINS(findingOf(run.findings, "unknown_condition").fix, "turns: {'go': 3}");
        job.assume.turns["go"] = 3;
        QCOMPARE(runJob(job).fetched.at("i").front().at(0), 3);
    }

    void peersOfAnUndecidedRankAreNotInAHang() {
        Job job = countingLoop();
        job.ranks.push_back(sketchJob({"x = input([1])\ny = all_reduce(x)"}).ranks.front());
        const Run run = runJob(job);
        QCOMPARE(run.outcome, Outcome::Undecided);
        QCOMPARE(std::ranges::count(run.recording->processes, true, &Process::culprit), 0);
    }

    void aFusedBufferAliasesItsSlices() {
        Job job = sketchJob({});
        const ProgramPtr program = listing(
            declare("a", "2,") + declare("b", "1,") + declare("flat", "3,"),
            "{FusedOutput=['flat'], Output=['a', 'b']} = coalesce_tensor(inputs={Input=['a', 'b']}, dtype = 5)\n"
            "{Out=['a']} = fill_constant(inputs={}, dtype = 5, shape = [2], value = 1.0)\n"
            "{Out=['b']} = fill_constant(inputs={}, dtype = 5, shape = [1], value = 4.0)\n"
            "{Out=['flat']} = c_allreduce_sum(inputs={X=['flat']}, ring_id = 0, use_calc_stream = False)\n"
            "{Out=['c']} = scale(inputs={X=['b']}, scale = 1.0)\n");
        job.ranks = {{program}, {program}};
        const Run run = runJob(job);
        QCOMPARE(lastValue(run, 0, "a").toDoubles(), (std::vector<double>{2, 2}));
        QCOMPARE(lastValue(run, 1, "c").at(0), 8);
    }

    void aFeedWithLodHasSequences() {
        Program program = must(parseSketch("x = input([-1, 3])\ny = relu(x)"));
        program.variable(program.find("x")).lodLevel = 1;
        Job job = sketchJob({});
        job.ranks = {{std::make_shared<const Program>(std::move(program))}};
        job.assume = {.batchSize = 2, .length = 3};
        QCOMPARE(lastValue(runJob(job), 0, "y").lod(), (Lod{{0, 3, 6}}));
    }

    void memoryFollowsLiveness() {
        const auto peakOf = [](const std::string& last) {
            return runJob(sketchJob({"x = input([256])\na = relu(x)\nb = relu(a)\nc = relu(b)\n" + last})).peakMemory;
        };
        QCOMPARE(peakOf("d = relu(c)"), 2 * 1024);
        QCOMPARE(peakOf("d = add(c, x)"), 3 * 1024);
    }

    void runningOutOfMemoryIsAFinding() {
        Job job = sketchJob({"x = input([100000, 200000])\ny = relu(x)"});
        job.fidelity = Fidelity::Shapes;
        const Run run = runJob(job);
        const Finding& finding = findingOf(run.findings, "out_of_memory");
        QCOMPARE(run.outcome, Outcome::Failed);
        QCOMPARE(finding.message, "Memory runs out on rank 0: rank 0 needs 149 GiB, and its device has 80 GiB.");
        QCOMPARE(finding.place.op, (OpRef{0, 1}));
    }

    void anOpWithNoKernelGivesUnknownAndNotZero() {
        Job job = sketchJob({"x = input([2])\ny = my_custom_op(x)\nz = relu(y)"});
        job.fetch = {"z"};
        const Run run = runJob(job);
        QCOMPARE(run.outcome, Outcome::Finished);
        QVERIFY(!run.fetched.at("z").front().known());
        VERIFY_CONTAINS(findingOf(run.findings, "no_kernel").message, "my_custom_op");
    }

    void ranksThatFailAlikeShareAFinding() {
        const Run run = runJob(sketchJob(std::vector<std::string>(3, "x = input([2, 3])\ny = matmul(x, x)")));
        QCOMPARE(run.outcome, Outcome::Failed);
        QCOMPARE(run.findings.size(), 1U);
        VERIFY_CONTAINS(run.findings.front().message, "matmul fails on ranks 0-2");
        QCOMPARE(run.findings.front().place.source.line, 2);
    }

    void theSeedDecidesTheBits() {
        Job job = sketchJob({"x = input([5, 3])\nw = parameter([3, 2])\ny = matmul(x, w)"});
        const Tensor first = lastValue(runJob(job), 0, "y");
        QVERIFY(identical(first, lastValue(runJob(job), 0, "y")));
        job.seed = 1;
        QVERIFY(!identical(first, lastValue(runJob(job), 0, "y")));
    }

    void aCancelledRunIsNotAFailure() {
        const std::stop_source stop;
        stop.request_stop();
        Progress progress(stop.get_token());
        QVERIFY(simulate(sketchJob({"x = input([1])"}), progress).error().cancelled());
    }

    void aRunSaysHowFarItIs() {
        for (const bool fromTapes : {false, true}) {
            Progress progress;
            must(simulate(randomPipeline(0, 3), fromTapes, progress));
            QVERIFY(progress.fraction() > 0.5 && progress.fraction() <= 1);
        }
    }

    void tapesGiveTheSameRunInFewerRows() {
        for (std::uint64_t seed = 0; seed < 8; ++seed) {
            const Job job = randomPipeline(seed, 3);
            Progress progress;
            const Run full = must(simulate(job, false, progress));
            const Run taped = must(simulate(job, true, progress));
            QCOMPARE(taped.outcome, Outcome::Finished);
            QCOMPARE(taped.simulatedOps, full.simulatedOps);
            QCOMPARE(taped.peakMemory, full.peakMemory);
            QCOMPARE(stopsOf(*taped.recording, StepUnit::Op, Direction::Forwards),
                     stopsOf(*full.recording, StepUnit::Op, Direction::Forwards));
            QVERIFY(taped.recording->lanes[0].tracks[0].size() < full.recording->lanes[0].tracks[0].size());
        }
    }

    void steppingBackRetracesSteppingForwards() {
        for (std::uint64_t seed = 0; seed < 6; ++seed) {
            Job job = randomPipeline(seed, 2);
            for (RankSpec& rank : job.ranks)
                rank.speed = 0.5 + RandomKey(seed).uniform(&rank - job.ranks.data());
            Progress progress;
            const Run run = must(simulate(job, seed % 2 == 0, progress));
            for (const StepUnit unit : {StepUnit::Op, StepUnit::Communication, StepUnit::TrainingStep})
                QCOMPARE(stopsOf(*run.recording, unit, Direction::Backwards),
                         stopsOf(*run.recording, unit, Direction::Forwards));
            QCOMPARE(stopsOf(*run.recording, StepUnit::TrainingStep, Direction::Forwards).size(), 3U);
        }
    }
};

SHARDSCOPE_TEST(EngineTest)

} // namespace shardscope

#include "engine_test.moc"
