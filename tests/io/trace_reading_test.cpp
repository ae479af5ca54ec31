#include "io/csv.h"
#include "io/files.h"
#include "io/trace/span_arguments.h"
#include "tests/support/traces.h"

#include <random>

namespace shardscope {
namespace {

using namespace test;

std::string span(std::string_view name, std::string_view ts, std::string_view dur) {
    return fmt::format(R"({{"ph": "X", "name": "{}", "pid": 1, "tid": 1, "ts": {}, "dur": {}}})", name, ts, dur);
}

WorkspacePtr openText(std::string_view text) {
    const Scratch folder;
    return openTrace(folder.write("trace", text));
}

/// Protobuf fields, written by number so that the test does not lean on our own schema.
std::string wireNumber(std::uint64_t value) {
    return value < 0x80 ? std::string(1, static_cast<char>(value))
                        : static_cast<char>(value | 0x80) + wireNumber(value >> 7);
}
std::string wireField(int field, std::uint64_t value) {
    return wireNumber(field << 3) + wireNumber(value);
}
std::string wireField(int field, const std::string& bytes) {
    return wireNumber(field << 3 | 2) + wireNumber(bytes.size()) + bytes;
}

const EventCounts& countsOf(const WorkspacePtr& workspace) {
    return workspace->trace->facts.files.front().counts;
}

} // namespace

class TraceReadingTest : public QObject {
    Q_OBJECT

private slots:
    void timesKeepEveryDigit() {
        QCOMPARE(parseScaled("1712195495505583.113", 3), 1712195495505583113);
        QCOMPARE(parseScaled("1.5e3", 3), 1'500'000);
        QCOMPARE(parseScaled("-0.0005", 3), -1);
        QCOMPARE(parseScaled("1E-7", 3), 0);
        for (const char* text : {"", ".", "NaN", "1e", "1.2.3", "9e30", "12 us"})
            QCOMPARE(parseScaled(text, 3), std::nullopt);
        const WorkspacePtr open = openText("[" + span("a", "1712195495505583.113", "0.001") + "," +
                                           span("b", "1712195495505583.120", "1") + "]");
        QCOMPARE(open->trace->facts.origin, 1712195495505583113);
        QCOMPARE(open->recording->lanes[0].tracks[0].starts, (std::vector<Moment>{0, 7}));
    }

    void readsAsPeopleSaveIt() {
        const std::string a = span(R"(a \"é\" \u4e2d)", "5", "10"), b = span("b", "6", "2");
        std::string wide = "\xff\xfe";
        for (const char letter : "[" + span(R"(a \"\u00e9\" \u4e2d)", "5", "10") + "," + b + "]")
            wide += {letter, '\0'};
        for (const std::string& text : {"[" + b + "," + a + "]", "[" + a + "," + b + ",", a + "\r\n" + b + "\r\n", wide,
                                        "\xef\xbb\xbf {\"x\": [NaN], \"traceEvents\": [" + a + "," + b + ",{}]}"}) {
            const WorkspacePtr open = openText(text);
            const Lane& lane = open->recording->lanes.front();
            QCOMPARE(lane.tracks.size(), 2);
            QCOMPARE(open->recording->sites[lane.tracks[0].sites[0]].name, "a \"é\" 中");
            QVERIFY(open->findings.empty());
        }
    }

    void countsWhatItSkipsAndRepairs() {
        const WorkspacePtr open =
            openText("[" + span("a", "0", "9") + ",\n" + span("say \"hi", "1", "1") + ",\n" + span("c", "2", "-1") +
                     ",\n" + span("d", "null", "1") +
                     R"(, {"ph": "E", "pid": 1, "ts": 3}, {"ph": "B", "name": "e", "pid": 1, "ts": 4}])");
        using Causes = std::map<std::string, std::int64_t>;
        QCOMPARE(countsOf(open).spans, 3);
        QCOMPARE(countsOf(open).skipped,
                 (Causes{{"malformed event", 1}, {"event without a time", 1}, {"end without a beginning", 1}}));
        QCOMPARE(countsOf(open).repaired,
                 (Causes{{"span that ends before it starts", 1}, {"span that never ends", 1}}));
        QCOMPARE(open->findings.front().code, "trace_untidy");
    }

    void aCutAnywhereKeepsTheWholeEvents() {
        const std::string text = MadeUpJob{.ranks = 1, .groupSize = 1}.traceOf(0);
        for (std::size_t size = text.find("}},") + 2; size + 2 < text.size(); size += 23) {
            const std::string start = text.substr(0, size);
            std::int64_t whole = 0;
            for (std::size_t at = start.find("}}"); at != std::string::npos; at = start.find("}}", at + 2))
                ++whole;
            const WorkspacePtr open = openText(start);
            QCOMPARE(countsOf(open).spans, whole);
            QCOMPARE(open->findings.front().code, "trace_truncated");
        }
    }

    void damageNeverBreaksTheLanes() {
        const Scratch folder;
        Progress progress;
        const std::string pb =
            must(readFile(sourcePath("samples/which-rank-is-slow/rank0.paddle_trace.pb"))).substr(0, 3000);
        int opened = 0;
        for (std::uint64_t seed = 0; seed < 60; ++seed) {
            std::mt19937_64 random(seed);
            std::string text = seed % 2 == 0 ? pb : MadeUpJob{.ranks = 1, .groupSize = 1}.traceOf(0);
            for (int count = 0; count < 3; ++count)
                text[100 + random() % (text.size() - 100)] = "{}[]\",:9e-\\\x80"[random() % 13];
            const auto open = openWorkspace({folder.write("trace", text)}, {}, progress);
            opened += open ? 1 : 0;
            for (const Lane& lane : open ? (*open)->recording->lanes : std::vector<Lane>())
                for (const Track& track : lane.tracks)
                    for (std::size_t row = 0; row < track.size(); ++row)
                        QVERIFY(track.starts[row] >= (row == 0 ? 0 : track.ends[row - 1]) &&
                                track.ends[row] >= track.starts[row]);
        }
        QVERIFY(opened > 50);
    }

    void readsPastOneWindowAndPreviews() {
        const Scratch folder;
        const auto file = folder.write("long.json", MadeUpJob{.ranks = 1, .steps = 4000, .groupSize = 1}.traceOf(0));
        const WorkspacePtr whole = openTrace(file);
        QCOMPARE(countsOf(whole).spans, 12000);
        QVERIFY(countsOf(whole).skipped.empty());
        const WorkspacePtr start = openTrace(file, {.previewBytes = 1000});
        QVERIFY(start->trace->facts.preview && countsOf(start).spans < 12000);

        std::stop_source stop;
        Progress progress(stop.get_token());
        stop.request_stop();
        QVERIFY(openWorkspace({file}, {}, progress).error().cancelled());
    }

    void paddlesGpuEventsLieOnStreams() {
        const auto f = [](int field, const auto& value) { return wireField(field, value); };
        const auto launch = [&](const std::string& kernel, int id, int start, int stream) {
            const std::string call = f(1, std::string("cudaLaunchKernel")) + f(2, start) + f(3, start + 500) +
                                     f(4, 77) + f(5, 78) + f(6, id);
            const std::string work = f(1, kernel) + f(2, 4) + f(3, start + 2000) + f(4, start + 9000) + f(5, 0) +
                                     f(6, 1) + f(7, stream) + f(8, id);
            return f(4, f(1, call) + f(2, f(1, work)));
        };
        const std::string op = f(1, std::string("matmul")) + f(2, 0) + f(3, 1000) + f(4, 5000) + f(5, 77) + f(6, 78);
        const std::string node =
            f(1, 1) + f(2, 0) + f(3, op) + launch("sgemm", 1, 1000, 7) + launch("ncclKernel_AllReduce", 2, 4000, 13);
        const std::string binary = f(1, std::string("1.0.2")) + f(2, 0) + f(3, f(1, 78) + f(2, node));
        const std::string json = R"json({"schemaVersion": "1.0.2", "span_indx": "0", "traceEvents": [
            {"name": "matmul[4.000 us]", "pid": 77, "tid": "78(C++)", "ts": 1, "dur": 4, "ph": "X", "cat": "Operator"},
            {"name": "cudaLaunchKernel[0.500 us]", "pid": 77, "tid": "78(C++)", "ts": 1, "dur": 0.5, "ph": "X",
             "cat": "CudaRuntime", "args": {"correlation id": 1}},
            {"name": "cudaLaunchKernel[0.500 us]", "pid": 77, "tid": "78(C++)", "ts": 4, "dur": 0.5, "ph": "X",
             "cat": "CudaRuntime", "args": {"correlation id": 2}},
            {"name": "sgemm[7.000 us]", "pid": 0, "tid": 7, "ts": 3, "dur": 7, "ph": "X", "cat": "Kernel",
             "args": {"device": 0, "stream": 7, "correlation id": 1}},
            {"name": "ncclKernel_AllReduce[7.000 us]", "pid": 0, "tid": 13, "ts": 6, "dur": 7, "ph": "X",
             "cat": "Kernel", "args": {"device": 0, "stream": 13, "correlation id": 2}}]})json";
        for (const std::string& text : {binary, json}) {
            const WorkspacePtr open = openText(text);
            const Recording& recording = *open->recording;
            const std::vector<LaneId>& lanes = recording.processes[0].lanes;
            QCOMPARE(lanes.size(), 3);
            QCOMPARE(recording.lanes[lanes[0]].name, "stream 7");
            QCOMPARE(recording.lanes[lanes[1]].kind, LaneKind::Communication);
            QCOMPARE(recording.flows.size(), 2);
            QCOMPARE(recording.flows[1].arrived - recording.flows[1].sent, 2000);
            QCOMPARE(open->trace->ranks[0].whole.compute, 7000);
            QCOMPARE(open->trace->ranks[0].whole.overlap, 4000);
        }
    }

    void argumentsAreFoundAgain() {
        const Scratch folder;
        const WorkspacePtr open = openTrace(folder.write("trace", R"({"traceEvents": [
            {"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 5, "dur": 0.5, "args": {"n": 1}},
            {"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 6, "dur": 0.5, "args": {"n": 2, "dims": [[2, 3]]}}],
            "baseTimeNanoseconds": 1000000})"),
                                            {.clockOffsets = {{0, 40'000}}});
        Progress progress;
        const auto argumentsOf = [&](std::size_t row) {
            return readSpanArguments(*open->recording, open->trace->facts, rowSpan(*open->recording, 0, 0, row),
                                     progress);
        };
        QCOMPARE(must(argumentsOf(0)), (EventArguments{{"n", "1"}}));
        QCOMPARE(must(argumentsOf(1)), (EventArguments{{"n", "2"}, {"dims", "[[2, 3]]"}}));
        std::filesystem::remove(folder.path() / "trace");
        QVERIFY(!argumentsOf(0));
    }

    void aMissingRankIsASuspect() {
        const Scratch folder;
        for (const int rank : {0, 1, 3})
            folder.write(fmt::format("{}.json", rank), MadeUpJob().traceOf(rank));
        const WorkspacePtr open = openTrace(folder.path());
        QCOMPARE(activityAt(*open->recording, 2, 5).state, ActivityState::NoData);
        QCOMPARE(open->findings.front().code, "missing_ranks");
    }

    void saysWhyNothingIsShown() {
        const Scratch folder;
        Progress progress;
        VERIFY_CONTAINS(errorOf(openWorkspace({folder.write("t.json", R"({"traceEvents": []})")}, {}, progress)),
                        "t.json: the trace cannot be shown: it has no timed event");
    }

    void csvKeepsTextAsText() {
        QCOMPARE(encodeCsv({{"op", "time"}, {{"=cmd(\"a\", b)", "-1.5"}}}),
                 "op,time\r\n\"'=cmd(\"\"a\"\", b)\",-1.5\r\n");
    }
};

SHARDSCOPE_TEST(TraceReadingTest)

} // namespace shardscope

#include "trace_reading_test.moc"
