#include "analysis/provenance.h"
#include "debug/scopes.h"
#include "debug/stops.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

class StopsTest : public QObject {
    Q_OBJECT

    static WorkspacePtr trained() {
        return openText("sketch: |\n  x = input([4, 4])\n  w = parameter([4, 2])\n  h = matmul(x, w)\n  a = tanh(h)\n"
                        "  loss = mean(a)\ntrain: {optimizer: sgd}\ndata_parallel: 2\nsteps: 3\njitter: 0.2\n");
    }

    static std::vector<Stop> stopsOf(const Workspace& workspace, const std::string& text,
                                     Direction direction = Direction::Forwards) {
        const Breakpoint breakpoint = must(parseBreakpoint(text, workspace));
        const Moment from = direction == Direction::Forwards ? -1 : workspace.recording->end + 1;
        return findStops(workspace, {&breakpoint, 1}, {from, direction, 1000}).value();
    }

private slots:
    void eachKindStopsWhereItSays() {
        const WorkspacePtr job = trained();
        const std::vector<std::tuple<std::string, std::size_t, std::string>> cases = {
            {"op matmul", 6, "matmul of 'h' is done"},
            {"op matmul on rank 1 in step 2", 1, "Rank 1: matmul"},
            {"role backward on rank 0", 3, "backward begins"},
            {"line 5 on 1 in step 1", 2, "tanh of 'a', from line 5"},
            {"collective all_reduce on rank 0", 3, "all_reduce"},
            {"write h on rank 0", 3, "matmul writes h"},
            {"write w[1,1] on rank 0 in step 3", 1, ", was "},
            {"memory > 1 on rank 1", 1, "memory reaches"},
            {"when absmax(a) <= 1 on rank 0", 1, "the condition now holds"},
            {"op tanh on rank 0 if max(a) > 1", 0, ""},
            {"nan or inf", 0, ""},
            {"wrong", 0, ""}};
        for (const auto& [text, count, words] : cases) {
            const std::vector<Stop> stops = stopsOf(*job, text);
            QVERIFY2(stops.size() == count, fmt::format("{}: {}", text, stops.size()).c_str());
            if (count > 0)
                VERIFY_CONTAINS(stops.front().sentence, words);
        }
        for (const Stop& stop : stopsOf(*job, "rank 1"))
            QCOMPARE(stop.selection.process, 1);
    }

    void runningBackwardsMeetsTheSameStops() {
        const WorkspacePtr job = trained();
        for (const std::string text :
             {"op tanh", "rank 0", "role optimize", "write w", "collective", "memory > 100", "when loss > 0"}) {
            const Breakpoint breakpoint = must(parseBreakpoint(text, *job));
            const std::vector<Stop> all = stopsOf(*job, text);
            QVERIFY2(!all.empty(), text.c_str());
            Moment at = job->recording->end + 1;
            for (auto stop = all.rbegin(); stop != all.rend(); ++stop) {
                at = findStops(*job, {&breakpoint, 1}, {at, Direction::Backwards})->at(0).moment;
                QCOMPARE(at, stop->moment);
            }
            QVERIFY(findStops(*job, {&breakpoint, 1}, {at, Direction::Backwards})->empty());
        }
    }

    void aNanStopsOnlyWhereItIsBorn() {
        const WorkspacePtr job = openPath(sourcePath("samples/where-is-the-nan-born"));
        const Stop first = stopsOf(*job, "nan or inf").at(0);
        VERIFY_CONTAINS(first.sentence, "exp makes Inf in weights[");
        QVERIFY(std::isinf(heldAt(*job->recording, *first.selection.process, "weights", first.moment)
                               ->tensor.at(*first.selection.element)));
        for (const Stop& stop : stopsOf(*job, "nan"))
            VERIFY_CONTAINS(stop.sentence, "divide makes NaN");
    }

    void aMessageThatNeverArrivesIsHitAsItBegins() {
        const WorkspacePtr job = openPath(sourcePath("samples/both-send-first"));
        VERIFY_CONTAINS(stopsOf(*job, "message").at(0).sentence, "never ends");
    }

    void badTextSaysWhatIsWrong() {
        const WorkspacePtr job = trained();
        const std::vector<std::pair<std::string, std::string>> cases = {{"op matmull", "did you mean 'matmul'"},
                                                                        {"wrte h", "did you mean 'write'"},
                                                                        {"op tanh on rank 7", "no rank 7"},
                                                                        {"write los", "did you mean 'loss'"},
                                                                        {"when h > 1", "max(h)"},
                                                                        {"when loss >", "and a number"},
                                                                        {"key 3", "parameter-server"},
                                                                        {"op tanh in step 9", "no step 9"},
                                                                        {"memory > lots", "memory > 2 GiB"},
                                                                        {"write h[-1]", "from 0"},
                                                                        {"message", "has no message"},
                                                                        {"", "starts with one of"}};
        for (const auto& [text, words] : cases)
            VERIFY_CONTAINS(errorOf(parseBreakpoint(text, *job)), words);
    }

    void watchesFollowTheCursor() {
        const WorkspacePtr job = trained();
        const auto read = [&](const std::string& text, Moment moment) {
            return readWatch(*job, must(parseWatch(text, *job)), 0, moment);
        };
        const Moment end = job->recording->end;
        QCOMPARE(read("h", 0).text, "not written yet");
        QCOMPARE(read("h[1,0] on rank 1", end).number, lastValue(*job->run, 1, "h").at(2));
        QCOMPARE(read("max(h)", end).number, std::ranges::max(lastValue(*job->run, 0, "h").toDoubles()));
        QVERIFY(!read("h[5,0]", end).number);
        VERIFY_CONTAINS(read("loss on ranks 0-1", end).text, " | ");
    }

    void stepsOverAndOutOfAReshard() {
        const WorkspacePtr job = openPath(sourcePath("samples/where-does-it-come-from"));
        const auto go = [&](Moment from, Stride stride, Direction direction = Direction::Forwards) {
            return strideFrom(*job, 0, from, stride, direction);
        };
        Moment before = 0;
        while (before < job->recording->end &&
               !scopesAt(*job, 0, go(before, Stride::Into)).back().starts_with("reshard"))
            before = go(before, Stride::Into);
        const Moment inside = go(before, Stride::Into), after = go(before, Stride::Over);
        QVERIFY(after > inside);
        QCOMPARE(scopesAt(*job, 0, after).back(), "forward");
        QCOMPARE(go(inside, Stride::Out), after);
        QCOMPARE(go(after, Stride::Over, Direction::Backwards), before);
    }

    void stepsByPass() {
        const WorkspacePtr job = trained();
        std::vector<std::string> passes;
        for (Moment at = openingMoment(*job); passes.size() < 4;) {
            at = strideFrom(*job, 0, at, Stride::Pass, Direction::Forwards);
            passes.push_back(scopesAt(*job, 0, at).back());
        }
        QCOMPARE(passes, (std::vector<std::string>{"forward", "backward", "update", "forward"}));
    }

    void stepsOverAWholeLoop() {
        SKIP_WITHOUT_SHARED();
        for (const char* folder : {"corpus/paddle/pir/while-dp2/ranks", "corpus/paddle/parallel/while-pp2/ranks"}) {
            const WorkspacePtr job = openPath(sharedPath(folder) / "scenario.yaml", {.steps = 1});
            const Moment loop = stopsOf(*job, "op while on rank 0").at(0).moment;
            const Moment inside = strideFrom(*job, 0, loop, Stride::Into, Direction::Forwards);
            const Moment after = strideFrom(*job, 0, loop, Stride::Over, Direction::Forwards);
            QCOMPARE(scopesAt(*job, 0, inside).at(2), "while");
            QVERIFY(after >= stopsOf(*job, "op while on rank 0").at(2).moment);
            QCOMPARE(strideFrom(*job, 0, inside, Stride::Out, Direction::Forwards), after);
        }
    }

    void theCommandPrintsStopsAndWatches() {
        const std::string sample = sourcePath("samples/where-is-the-nan-born").string();
        const CommandResult result =
            runShardscope({"debug", sample, "--break", "inf", "--watch", "max(sharp)", "--stops", "1"});
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(result.out, "exp makes Inf");
        VERIFY_CONTAINS(result.out, "max(sharp) = ");
        VERIFY_CONTAINS(runShardscope({"debug", sample, "--step", "over", "--backwards", "--json"}).out,
                        R"("type":"pd_op.divide")");
        const CommandResult refused = runShardscope({"debug", sample, "--break", "op expp"});
        QCOMPARE(refused.exitCode, 2);
        VERIFY_CONTAINS(refused.err, "--break 'op expp': no op is called");
    }
};

SHARDSCOPE_TEST(StopsTest)

} // namespace shardscope

#include "stops_test.moc"
