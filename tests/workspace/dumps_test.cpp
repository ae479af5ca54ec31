#include "analysis/trace_comparison.h"
#include "io/files.h"
#include "io/trace/execution_trace.h"
#include "recording/waits.h"
#include "tests/support/test.h"
#include "workspace/workspace.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using test::must;
using Ranks = std::vector<Rank>;

WorkspacePtr opened(const fs::path& path) {
    Progress progress;
    return must(openWorkspace({path}, {}, progress));
}

fs::path publicSet(const char* name) {
    return test::sharedPath("corpus/public/traces") / name;
}

const Finding& findingOf(const WorkspacePtr& workspace, std::string_view code) {
    const auto found = std::ranges::find(workspace->findings, code, &Finding::code);
    if (found == workspace->findings.end())
        throw std::runtime_error("no finding " + std::string(code));
    return *found;
}

std::string entry(int sequence, const char* name, const char* state = "scheduled", int count = 8, int group = 0) {
    return fmt::format(
        "{{\"pg_id\":{4},\"process_group\":[\"{4}\",\"\"],\"collective_seq_id\":{0},\"profiling_name\":\"nccl:{1}\","
        "\"time_created_ns\":175861050595404926{0},\"input_sizes\":[[{3}]],\"input_dtypes\":[\"Float\"],\"state\":\"{2}"
        "\"}}",
        sequence, name, state, count, group);
}

std::string dump(const std::string& entries) {
    return "{\"version\":\"2.9\",\"pg_config\":{\"0\":{\"ranks\":\"[0, 1, 2]\"},\"1\":{\"ranks\":\"[0, "
           "1]\"}},\"entries\":[" +
           entries + "]}";
}

/// Fields of less than 128 bytes.
std::string sized(const std::string& bytes) {
    return static_cast<char>(bytes.size()) + bytes;
}

std::string chakraNode(char id, char type, const std::string& rest = "") {
    return sized(std::string{'\x08', id} + "\x12" + sized("node") + std::string{'\x18', type} + rest);
}

std::string chakraCollective(char id, char kind, const std::string& rest = "") {
    const auto attribute = [](const char* name, char value) {
        return "\x52" + sized("\x0a" + sized(name) + std::string{'\x48', value});
    };
    return chakraNode(id, 7, attribute("comm_type", kind) + attribute("comm_size", 64) + rest);
}

std::string chakraFile(const std::string& nodes) {
    return sized("\x0a" + sized("0.0.4")) + nodes;
}

} // namespace

class DumpsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void namesTheCulpritsOfRecordedHangs() {
        SKIP_WITHOUT_SHARED();
        const WorkspacePtr error = opened(publicSet("flight-recorder/gpu_error_1st"));
        QCOMPARE(error->culprits, Ranks{12});
        VERIFY_CONTAINS(findingOf(error, "hang").message, "Rank 12 never came to the all_to_all");
        VERIFY_CONTAINS(findingOf(error, "hang").evidence.front(), "call 20537 of group 74");
        VERIFY_CONTAINS(findingOf(error, "device_behind").message, "ranks 12, 14");
        QCOMPARE(describeActivity(*error->recording, 12, error->recording->end),
                 "Rank 12 makes no call after all_to_all.");
        const WorkspacePtr frozen = opened(publicSet("flight-recorder/lock_gil_2nd"));
        QCOMPARE(frozen->culprits, (Ranks{10, 15}));
        VERIFY_CONTAINS(frozen->findings[0].evidence.front(), "group 73");
        VERIFY_CONTAINS(frozen->findings[1].evidence.front(), "group 74");
    }

    void suspectsARankWithoutADump() {
        const test::Scratch folder;
        for (const char* name : {"dump_0", "dump_1"})
            folder.write(name, dump(entry(1, "all_reduce", "completed") + "," + entry(2, "all_reduce")));
        const WorkspacePtr workspace = opened(folder.path());
        QCOMPARE(workspace->culprits, Ranks{2});
        QVERIFY(workspace->recording->processes[2].end == ProcessEnd::NoData);
        QCOMPARE(finalWait(*workspace->recording, 0).value().start, 1);
        VERIFY_CONTAINS(findingOf(workspace, "hang").message, "Rank 2 left no record");
    }

    void findsMismatchesAndCycles() {
        const test::Scratch folder;
        for (const int rank : {0, 1, 2})
            folder.write(fmt::format("dump_{}", rank), dump(entry(1, "all_reduce", "scheduled", rank == 1 ? 4 : 8)));
        QCOMPARE(opened(folder.path())->culprits, Ranks{1});
        QCOMPARE(std::string(opened(folder.path())->findings.front().code), "collective_mismatch");

        folder.write("dump_0", dump(entry(1, "recv 0<-1")));
        folder.write("dump_1", dump(entry(1, "recv 1<-0")));
        QCOMPARE(opened(folder.path())->culprits, (Ranks{0, 1}));
    }

    void findsCallsMadeInOppositeOrders() {
        const test::Scratch folder;
        const std::string all = entry(1, "all_reduce");
        const std::string pair = entry(1, "all_reduce", "scheduled", 8, 1);
        folder.write("dump_0", dump(all + "," + pair));
        folder.write("dump_1", dump(pair + "," + all));
        folder.write("dump_2", dump(all));
        QCOMPARE(opened(folder.path())->culprits, (Ranks{0, 1}));
    }

    void blamesNobodyWhenAllCame() {
        const test::Scratch folder;
        for (const char* name : {"dump_0", "dump_1", "dump_2"})
            folder.write(name, dump(entry(1, "all_reduce", "started")));
        const WorkspacePtr workspace = opened(folder.path());
        QVERIFY(workspace->culprits.empty());
        VERIFY_CONTAINS(findingOf(workspace, "unfinished_call").message, "Every member came");
    }

    void opensACutDump() {
        const test::Scratch folder;
        const std::string whole = dump(entry(1, "all_reduce", "completed") + "," + entry(2, "all_reduce"));
        const WorkspacePtr workspace = opened(folder.write("dump_0", whole.substr(0, whole.size() - 40)));
        QCOMPARE(workspace->recording->calls.size(), 1U);
        VERIFY_CONTAINS(findingOf(workspace, "damaged_input").message, "1 record was skipped");
    }

    void readsRecordedLaunchLogs() {
        SKIP_WITHOUT_SHARED();
        const auto logs = [](const char* name) { return opened(publicSet("paddle-launch-logs") / name); };
        const WorkspacePtr detection = logs("detection_dp4");
        QCOMPARE(detection->culprits, Ranks{0});
        VERIFY_CONTAINS(findingOf(detection, "process_failed").message, "gather.cu.h:68");
        QCOMPARE(findingOf(detection, "launch_logs").table->rows[0].back(), "dp [0, 1, 2, 3]");
        const WorkspacePtr misfit = logs("resnet_sharding_8");
        VERIFY_CONTAINS(misfit->findings.front().message,
                        "Ranks 0-7 fail with the same error: AssertionError: global work size");
        const WorkspacePtr healthy = logs("vinvl_dp4");
        QCOMPARE(healthy->findings.size(), 1U);
        QCOMPARE(healthy->findings.front().table->rows[1][2], "1,320");
        const WorkspacePtr servers = logs("ps_wide_deep");
        QVERIFY(findingOf(servers, "stopped_from_outside").severity == Severity::Info);
        const WorkspacePtr killed = logs("gpt_dp2");
        QCOMPARE(findingOf(killed, "launch_logs").table->rows[1].back(), "dp [0, 1]");
    }

    void blamesTheErrorAndNotItsEchoes() {
        const test::Scratch folder;
        const std::string steps = "[2024-01-02 03:04:05,000] step: 10, loss: 2.5\r\n\x1b[32m[2024-01-02 03:04:09,000] "
                                  "step: 20, loss: 2.0\r\n";
        const std::string traceback =
            "Traceback (most recent call last):\r\n  File \"train.py\", line 7, in <module>\r\n    f()\r\n";
        folder.write("workerlog.0", steps + traceback + "OSError: NCCL timeout\r\n");
        folder.write("workerlog.1",
                     traceback + "KeyError: 'handled'\n" + steps + "FatalError: `Termination signal` is detected\n");
        folder.write("workerlog.2", steps + traceback + "ValueError: bad batch\r\n");
        const WorkspacePtr workspace = opened(folder.path());
        QCOMPARE(workspace->culprits, Ranks{2});
        const Finding& failure = findingOf(workspace, "process_failed");
        QCOMPARE(failure.message, "Rank 2 fails first: ValueError: bad batch.");
        QCOMPARE(failure.place.source.line, 6);
        VERIFY_CONTAINS(failure.evidence.front(), "train.py:7");
        VERIFY_CONTAINS(findingOf(workspace, "launch_logs").message, "400 ms");
    }

    void simulatesRecordedExecutionTraces() {
        SKIP_WITHOUT_SHARED();
        const ExecutionTrace feeder = must(readExecutionTrace({publicSet("chakra/feeder/chakra.0.et.gz")}));
        QCOMPARE(feeder.nodes, 3664);
        QCOMPARE(feeder.graph[1].needs, std::vector<std::uint32_t>{0});
        QCOMPARE(must(readExecutionTrace({publicSet("param/dlrm_8ranks_et/dlrm_eg_0.json.gz")})).nodes, 1675);
        for (const auto& [name, calls] : {std::pair("chakra/ring_allreduce_8ranks", 8 * 14),
                                          {"chakra/all_reduce_4ranks", 1},
                                          {"chakra/feeder", 0},
                                          {"param/dlrm_8ranks_et", 8}}) {
            const WorkspacePtr workspace = opened(publicSet(name));
            QVERIFY(workspace->run->outcome == Outcome::Finished);
            QCOMPARE(std::ssize(workspace->recording->calls), calls);
        }
    }

    void followsChakraDependencies() {
        const test::Scratch folder;
        // Node 1 takes 5 µs on rank 0 and 9 µs on rank 1, and node 2 needs it.
        folder.write("job.0.et", chakraFile(chakraNode(1, 4, "\x38\x05") + chakraCollective(2, 0, "\x28\x01")));
        folder.write("job.1.et",
                     chakraFile(chakraNode(1, 4, "\x38\x09") + chakraCollective(2, 0, "\x28\x01") + "\x20\x08"));
        const WorkspacePtr workspace = opened(folder.path());
        const Call& call = workspace->recording->calls.at(0);
        QCOMPARE(call.transferStart, 9000);
        QCOMPARE(call.lastArrival, 1);
        QCOMPARE(call.bytes, 64);
        VERIFY_CONTAINS(findingOf(workspace, "damaged_input").message, "cut short");

        folder.write("job.1.et", chakraFile(chakraNode(1, 4)));
        QCOMPARE(opened(folder.path())->culprits, Ranks{1});
        folder.write("job.1.et", chakraFile(chakraNode(1, 4, "\x28\x03") + chakraNode(3, 4, "\x28\x01")));
        QCOMPARE(std::string(opened(folder.path())->findings.front().code), "dependency_cycle");
    }

    void writesChromeJsonThatReadsBackAndCompares() {
        const test::Scratch folder;
        const auto trace = [&](const char* name, const char* length) {
            return folder
                .write(name, fmt::format("[{{\"ph\":\"X\",\"name\":\"=sum\\\"x\\\"\",\"cat\":\"kernel\",\"pid\":0,"
                                         "\"tid\":7,\"ts\":1,\"dur\":{},\"args\":{{\"stream\":7}}}}]",
                                         length))
                .string();
        };
        const std::string before = trace("before.json", "10.001");
        const std::string copy = folder.path("copy.json").string();
        const std::string csv = folder.path("change.csv").string();
        QCOMPARE(test::runShardscope({"trace", before, "--out", copy}).exitCode, 0);
        QCOMPARE(test::runShardscope({"trace", before, "--out", before}).exitCode, 2);
        const auto result = test::runShardscope({"trace", copy, "--compare", trace("after.json", "7.5"), "--csv", csv});
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(must(readFile(csv)), "rank 0,\"'=sum\"\"x\"\"\",1,1,10.001,7.500,-2.501");
    }

    void keepsASimulationsOpsInChromeJson() {
        const test::Scratch folder;
        const fs::path scenario =
            folder.write("scenario.yaml", "steps: 2\nranks:\n  0-1:\n    sketch: |\n      x = input([2, 4])\n      y = "
                                          "relu(x)\n      z = all_reduce(y, group=[0, 1])\n");
        QCOMPARE(test::runShardscope({"trace", scenario.string(), "--out", folder.path("run.json").string()}).exitCode,
                 0);
        const RecordingComparison comparison =
            compareRecordings(*opened(scenario)->recording, *opened(folder.path("run.json"))->recording);
        QVERIFY(comparison.perStep && comparison.byProcess.size() == 2 && comparison.byOp.size() >= 2);
        for (const OpChange& change : comparison.byOpAndProcess)
            QVERIFY2(change.change() == 0 && change.calls[0] == change.calls[1], change.op.c_str());

        const fs::path pairs =
            folder.write("pairs.yaml", "ranks:\n  0-1: {sketch: 'x = input([4]); y = all_reduce(x, group=[0, 1])'}\n"
                                       "  2-3: {sketch: 'x = input([4]); y = all_reduce(x, group=[2, 3])'}\n");
        test::runShardscope({"trace", pairs.string(), "--out", folder.path("pairs.json").string()});
        QCOMPARE(opened(folder.path("pairs.json"))->recording->groups.size(), 2);

        const WorkspacePtr read = opened(folder.path("run.json"));
        findingOf(read, "trace_was_simulated");
        const auto& sites = read->recording->sites;
        QCOMPARE(std::ranges::find(sites, "all_reduce", &Site::name)->kind, SpanKind::Communication);
        for (const ProcessId process : {0, 1})
            QCOMPARE(read->recording->processes[process].counters.at(0).values,
                     opened(scenario)->recording->processes[process].counters.at(0).values);
    }
};

SHARDSCOPE_TEST(DumpsTest)

} // namespace shardscope

#include "dumps_test.moc"
