#include "base/random.h"
#include "heter/moment.h"
#include "heter/suggest.h"
#include "tests/support/heter_jobs.h"
#include "tests/support/jobs.h"

#include <algorithm>

namespace shardscope {
namespace {

using heter::Design;
using test::must;

constexpr Nanos kMs = 1'000'000;

heter::HeterRun runOf(const heter::Setup& setup) {
    Progress progress;
    const heter::Planned planned = must(heter::planStages(setup.request, setup.settings));
    if (!planned.split)
        throw std::runtime_error(planned.plan->findings.front().message);
    return must(heter::runStages(setup, planned, progress));
}

/// Three stages of one small layer each, with these times in milliseconds, on an instant link.
heter::Setup timedStages(const std::vector<heter::StageTime>& times, std::vector<int> workers, int threads,
                         int microBatches, int steps) {
    heter::Setup setup = heter::withDesign(test::trainingSetup(test::chainOfLayers({2, 2, 2, 2}, 2)),
                                           {{0, 3, 6}, {"cpu", "gpu", "xpu"}, std::move(workers)});
    for (const heter::StageTime& time : times)
        setup.settings.stageTimes.push_back({time.forward * kMs, time.backward * kMs});
    setup.settings.threads = threads;
    setup.request.config.microBatches = microBatches;
    setup.job.steps = steps;
    setup.job.fidelity = Fidelity::Shapes;
    return setup;
}

double boundFor(const heter::Setup& setup) {
    const Design design = heter::designOf(setup, must(heter::planStages(setup.request, setup.settings)));
    return heter::boundOf(heter::costsOf(design, must(heter::profileOf(setup)), setup.settings), setup.settings,
                          heter::paceOf(setup.request.config))
        .rate;
}

class Dice {
public:
    explicit Dice(std::uint64_t seed) : m_key(seed) {}
    int below(std::size_t count) { return static_cast<int>(m_key.bits(++m_draws) % count); }

private:
    RandomKey m_key;
    std::uint64_t m_draws = 0;
};

/// Each op reads the one before, a shared weight or any earlier value. Now and then one reads only data.
test::DescModel randomBranches(Dice& dice) {
    test::DescModel model;
    const std::vector<std::string> weights = {model.parameter("w0", {3, 3}), model.parameter("w1", {3, 3}),
                                              model.parameter("w2", {3, 3})};
    std::vector<std::string> values = {model.feed("side", {-1, 3}), model.feed("x", {-1, 3})};
    values.push_back(model.unary("tanh", model.op("matmul_v2", {{"X", "x"}, {"Y", "w0"}}, {-1, 3})));
    for (int index = 0; index < 9; ++index) {
        const std::string last = values.back(), other = values[dice.below(values.size() - 1)];
        const int kind = dice.below(7);
        if (kind == 0) {
            const std::string made = model.unary("tanh", "side");
            model.main.variable(model.main.find(made)).stopGradient = true;
            values.insert(values.begin(), made);
        } else if (kind < 3) {
            values.push_back(model.op("matmul_v2", {{"X", last}, {"Y", weights[dice.below(3)]}}, {-1, 3}));
        } else {
            values.push_back(kind == 3 ? model.unary("tanh", last)
                                       : model.op(kind == 4 ? "elementwise_mul" : "elementwise_add",
                                                  {{"X", last}, {"Y", other}}, {-1, 3}));
        }
    }
    model.loss(values.back());
    return model;
}

Design randomDesign(Dice& dice, int ops) {
    const std::vector<std::string> devices = {"cpu", "gpu", "xpu"};
    Design design{{0}, {"cpu"}, {1 + dice.below(2)}};
    for (int position = 2, device = 0; position < ops; ++position)
        if (position == 6 || dice.below(4) == 0) {
            device = (device + 1 + dice.below(2)) % 3;
            design.starts.push_back(position);
            design.devices.push_back(devices[device]);
            design.workers.push_back(1 + dice.below(3));
        }
    return design;
}

} // namespace

class HeterRunTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void suggestionsFitTheDevicesMemory() {
        heter::Setup setup = heter::withDesign(test::trainingSetup(test::chainOfLayers({64, 64, 64, 64}, 4096)),
                                               {{0, 3}, {"cpu", "gpu"}, {1, 1}});
        const auto suggest = [&](Bytes memory) {
            Progress progress;
            setup.settings.devices.at("gpu").device.memory = memory;
            return must(heter::suggestDesigns(setup, {}, progress));
        };
        // Each op makes 1 MiB, and as much comes over the cut.
        QVERIFY(suggest(64 << 20).best.at(0).design.starts.at(1) <= 3);
        const heter::Suggestion tight = suggest(5 << 20);
        QCOMPARE(tight.best.at(0).design.starts.at(1), 6);
        VERIFY_CONTAINS(tight.summary(), "too large for memory");
        VERIFY_CONTAINS(suggest(1 << 10).summary(), "Nothing fits the memory");
    }

    void randomSplitsTrainAsOneDeviceDoes() {
        int compared = 0, refused = 0;
        for (std::uint64_t seed = 0; seed < 40; ++seed) {
            Dice dice(seed);
            test::DescModel model = randomBranches(dice);
            const Design design = randomDesign(dice, model.opCount());
            heter::Setup setup = heter::withDesign(test::trainingSetup(std::move(model)), design);
            setup.request.config.mode = ps::Mode::Sync;
            setup.request.config.servers = 1 + dice.below(3);
            setup.request.config.microBatches = 1 + dice.below(2);
            setup.settings.threads = 1 + dice.below(2);
            setup.job.steps = 2;
            setup.job.fetch = {"loss"};
            for (const char* name : {"x", "side"}) {
                std::vector<double> elements(std::size_t{2} * 8 * 3);
                for (std::size_t i = 0; i < elements.size(); ++i)
                    elements[i] = RandomKey(seed).with(name).normal(i);
                setup.job.feeds[name] = Tensor::of(DType::Float32, {2, 8, 3}, elements);
            }
            const heter::Planned planned = must(heter::planStages(setup.request, setup.settings));
            if (!planned.split) {
                QCOMPARE(planned.plan->findings.front().code, "unpaired_stage");
                ++refused;
                continue;
            }
            const heter::HeterRun result = runOf(setup);
            Job whole = setup.job;
            whole.ranks = {{setup.request.programs[0].main, setup.request.programs[0].startup}};
            const Run twin = test::runJob(whole);
            const std::string which = fmt::format("seed {}", seed);
            QVERIFY2(result.run.outcome == Outcome::Finished && !result.run.parameters.empty(), which.c_str());
            for (const auto& [name, value] : result.run.parameters)
                for (std::int64_t i = 0; i < value.count(); ++i)
                    QVERIFY2(std::abs(value.at(i) - twin.parameters.at(name).at(i)) < 2e-6, (which + name).c_str());
            QVERIFY2(std::abs(result.run.fetched.at("loss")[1].at(0) - twin.fetched.at("loss")[1].at(0)) < 1e-5,
                     which.c_str());
            // The model behind the suggestions knows what the real split sends.
            QCOMPARE(heter::crossingBytes(design, must(heter::profileOf(setup))), result.flows.throughput.crossing);
            ++compared;
        }
        QVERIFY(compared >= 30 && refused > 0);
    }

    void throughputIsWithinTwoPercentOfTheBound_data() {
        QTest::addColumn<int>("index");
        for (int index = 0; index < 6; ++index)
            QTest::addRow("%d", index) << index;
    }

    void throughputIsWithinTwoPercentOfTheBound() {
        QFETCH(int, index);
        heter::Setup setup;
        // Micro-batches in one millisecond, worked out by hand.
        double expected = 0;
        if (index == 0) { // one at a time: a round trip of 21
            setup = timedStages({{1, 2}, {3, 4}, {5, 6}}, {1, 1, 1}, 1, 1, 4);
            expected = 1.0 / 21;
        } else if (index == 1) { // one thread fills and drains: 1 + 1, 8 * 10, 1 + 1
            setup = timedStages({{1, 1}, {1, 1}, {4, 6}}, {1, 1, 1}, 1, 8, 3);
            expected = 8.0 / 84;
        } else if (index == 2) { // enough threads keep the middle stage full
            setup = timedStages({{1, 1}, {4, 6}, {1, 1}}, {1, 1, 1}, 4, 4, 6);
            expected = 1.0 / 10;
        } else if (index == 3) { // of three threads on two workers, one worker has two
            setup = timedStages({{1, 1}, {1, 1}, {8, 12}}, {3, 1, 2}, 1, 4, 8);
            expected = 3.0 / (2 * 20);
        } else if (index == 4) { // sync mode drains in every step: 4 + 4 * 4 * 10
            setup = timedStages({{1, 1}, {1, 1}, {4, 6}}, {2, 2, 1}, 2, 4, 2);
            setup.request.config.mode = ps::Mode::Sync;
            expected = 16.0 / 164;
        } else { // two cores serve the trainer's four threads
            setup = timedStages({{8, 12}, {1, 1}, {1, 1}}, {1, 1, 1}, 4, 4, 8);
            setup.settings.cores = 2;
            expected = 2.0 / 20;
        }
        const double bound = boundFor(setup), rate = runOf(setup).flows.throughput.rate();
        QVERIFY2(std::abs(bound / (expected * 1000) - 1) < 0.002, std::to_string(bound).c_str());
        QVERIFY2(rate <= bound * 1.0001 && rate > 0.98 * bound, fmt::format("{} of {}", rate, bound).c_str());
    }

    void aSlowLinkIsNamedAsTheLimit() {
        heter::Setup setup = heter::withDesign(test::trainingSetup(test::chainOfLayers({2, 64, 2}, 512)),
                                               {{0, 3}, {"cpu", "gpu"}, {2, 1}});
        setup.settings.link.bandwidth = 1e7;
        setup.settings.threads = 2;
        setup.request.config.microBatches = 4;
        setup.job.steps = 4;
        setup.job.fidelity = Fidelity::Shapes;
        const heter::HeterRun result = runOf(setup);
        QCOMPARE(result.flows.throughput.crossing, 2 * 512 * 64 * 4);
        QVERIFY(result.flows.throughput.rate() > 0.97 * boundFor(setup));
        VERIFY_CONTAINS(test::findingOf(result.run.findings, "limiting_stage").message,
                        "The link out of stage 1 (gpu)");
    }

    void routesByThreadAndSaysWhoIsIdle() {
        const heter::HeterRun result = runOf(timedStages({{1, 1}, {5, 5}, {1, 1}}, {2, 3, 6}, 2, 11, 1));
        const std::vector<heter::StageLoad>& stages = result.flows.stages;
        QCOMPARE(stages[0].workers[1].threads, (std::vector{1, 3}));
        QCOMPARE(stages[1].workers[0].threads, (std::vector{0, 3}));
        QCOMPARE(stages[1].workers[0].tasks.size(), 2U * 2 * 11);
        QVERIFY(stages[2].workers[4].tasks.empty());
        for (const heter::Passage& passage : result.flows.passages.back())
            QCOMPARE(passage.to, passage.batch.thread % 2);
        VERIFY_CONTAINS(test::findingOf(result.run.findings, "idle_worker").message, "2 of the 6 workers of stage 2");
        VERIFY_CONTAINS(test::findingOf(result.run.findings, "too_many_micro_batches").message, "11");
        VERIFY_CONTAINS(test::findingOf(result.run.findings, "limiting_stage").message, "Stage 1 (gpu) limits");
        const heter::WorkerMoment trainer =
            heter::workerAt(stages[0].workers[0], stages[0].workers[0].tasks[2].start + 1);
        QCOMPARE(trainer.running[0].size(), 1U);
        QCOMPARE(trainer.inFlight, 3);
        QCOMPARE(trainer.queueDepth(), 19);
    }

    void aBackwardOpShowsItsOwnMicroBatch() {
        heter::Setup setup = timedStages({{1, 1}, {5, 5}, {1, 1}}, {1, 1, 1}, 1, 3, 1);
        setup.job.fidelity = Fidelity::Values;
        const heter::HeterRun result = runOf(setup);
        const std::vector<heter::Task>& tasks = result.flows.stages[0].workers[0].tasks;
        const auto x = [&](std::size_t task) {
            return result.run.recording->values->peek(0, "x", tasks[task].end - 1)->value.tensor();
        };
        QVERIFY(tasks[3].backward && tasks[3].batch == tasks[0].batch);
        QVERIFY(identical(x(3), x(0)) && !identical(x(3), x(2)));
    }

    void theSuggestionIsTheBestOfAllCuts() {
        for (std::uint64_t seed = 0; seed < 3; ++seed) {
            Dice dice(seed);
            heter::Setup setup =
                heter::withDesign(test::trainingSetup(test::chainOfLayers(
                                      {8 << dice.below(4), 8 << dice.below(5), 8 << dice.below(4)}, 4096)),
                                  {{0, 6}, {"cpu", "gpu"}, {1, 1}});
            setup.settings.link.bandwidth = 4e9 * (1 + dice.below(6));
            setup.request.config.microBatches = 2;
            setup.request.config.mode = seed == 1 ? ps::Mode::Sync : ps::Mode::Async;
            setup.job.fidelity = Fidelity::Shapes;
            std::vector<Design> all;
            for (int first = 2; first < 7; ++first) {
                for (const int trainers : {1, 2})
                    for (const int workers : {1, 2})
                        all.push_back({{0, first}, {"cpu", "gpu"}, {trainers, workers}});
                for (int second = first + 1; second < 7; ++second)
                    all.push_back({{0, first, second}, {"cpu", "gpu", "cpu"}, {1, 1, 1}});
            }
            double best = 0;
            for (const Design& design : all)
                best = std::max(best, runOf(heter::withDesign(setup, design)).flows.throughput.rate());
            Progress progress;
            const heter::Suggestion suggestion = must(heter::suggestDesigns(setup, {{"cpu", 2}, {"gpu", 2}}, progress));
            QVERIFY(suggestion.proven && suggestion.simulated < std::ssize(all));
            const double rate = runOf(heter::withDesign(setup, suggestion.best.front().design)).flows.throughput.rate();
            QVERIFY2(std::abs(rate / best - 1) <= 0.001, fmt::format("seed {}: {} for {}", seed, rate, best).c_str());
        }
    }

    void editsKeepADesignWhole() {
        const heter::Outline outline{.forward = {0, 1, 2, 3, 4, 5}};
        const Design design{{0, 2, 4}, {"cpu", "gpu", "cpu"}, {2, 3, 4}};
        QVERIFY(
            (heter::withDevice(design, outline, 3, 4, "cpu") == Design{{0, 2, 3}, {"cpu", "gpu", "cpu"}, {2, 3, 4}}));
        QVERIFY((heter::withDevice(design, outline, 4, 6, "gpu") == Design{{0, 2}, {"cpu", "gpu"}, {2, 3}}));
        QVERIFY((heter::withDevice(design, outline, 5, 6, "xpu").workers == std::vector{2, 3, 4, 1}));
        QCOMPARE(heter::withCutAt(design, outline, 0, 9).starts, (std::vector{0, 3, 4}));
    }
};

SHARDSCOPE_TEST(HeterRunTest)

} // namespace shardscope

#include "heter_run_test.moc"
