// Each reader on a file of the usual size and on one ten times as large. "growth" is the larger one's processor time
// for each byte, over the smaller one's: 1 is linear, and 10 would be quadratic.

#include "io/checkpoint/pickling.h"
#include "io/checkpoint/tensor_file.h"
#include "io/cluster_file.h"
#include "io/files.h"
#include "io/npz.h"
#include "io/pickle.h"
#include "io/program_reader.h"
#include "io/program_writer.h"
#include "io/ps_config.h"
#include "io/ps_data.h"
#include "io/ps_saved.h"
#include "io/timing/timings.h"
#include "io/trace/execution_trace.h"
#include "io/trace/flight_dump.h"
#include "io/trace/import.h"
#include "io/trace/launch_log.h"
#include "tests/bench/bench.h"

#include <QTemporaryDir>
#include <fmt/format.h>

#include <ctime>

namespace shardscope::bench {
namespace {

using InputPath = const std::filesystem::path&;

struct GrowingReader {
    const char* name;
    /// Of the usual file.
    int records;
    std::function<std::string(int records)> make;
    std::function<Result<void>(InputPath)> read;
};

/// In `record`, '#' is its number from 1, and '^' the number before.
std::string numberedRecords(std::string_view record, int records) {
    std::string text;
    for (int number = 1; number <= records; ++number)
        for (const char letter : record)
            text += letter == '#' || letter == '^' ? std::to_string(number - (letter == '^' ? 1 : 0))
                                                   : std::string(1, letter);
    return text;
}

std::function<std::string(int)> framed(const char* start, const char* record, const char* end = "") {
    return [=](int records) { return start + numberedRecords(record, records) + end; };
}

template <typename Read>
std::function<Result<void>(InputPath)> forSuccess(Read read) {
    return [read](InputPath file) { return read(file).map([](const auto&) {}); };
}

std::string chainSketch(int ops) {
    return "v0 = input([4])\n" + numberedRecords("v# = relu(v^)\n", ops);
}

std::string manyArrays(int count) {
    NamedTensors arrays;
    for (int index = 0; index < count; ++index)
        arrays[std::to_string(index)] = Tensor::of(DType::Float32, {64}, std::vector<float>(64));
    return encodeNpz(arrays).value();
}

std::string manyPickledNumbers(int count) {
    std::string items;
    for (int index = 0; index < count; ++index)
        items += checkpoint::pickled::text(std::to_string(index)) + checkpoint::pickled::integer(index);
    return "\x80\x04" + checkpoint::pickled::dict(items) + ".";
}

std::string manySafetensors(int count) {
    std::string header =
        "{" + numberedRecords(R"("w#": {"dtype": "U8", "shape": [1], "data_offsets": [^, #]},)", count);
    header.back() = '}';
    return checkpoint::pickled::littleEndian(header.size(), 8) + header + std::string(count, '\0');
}

Result<void> readAllSamples(InputPath file) {
    for (SampleReader samples({file}, SS_TRY(sniffData(file))); SS_TRY(samples.next());) {
    }
    return {};
}

Result<TraceImport> readAllEvents(InputPath file) {
    Progress progress;
    const KnownTraceFile known{{file}, SS_TRY(traceFormatOf({file}))};
    return importTraces({&known, 1}, {}, progress);
}

std::vector<GrowingReader> growingReaders() {
    const auto program = forSuccess([](InputPath file) { return readProgram(file); });
    const auto listing = framed("{ // block 0\n",
                                "    var v# : LOD_TENSOR.shape(4,).dtype(float32).stop_gradient(False)\n"
                                "    {Out=['v#']} = relu(inputs={X=['v^']}, op_role = 0)\n",
                                "}\n");
    const auto scenario = forSuccess(readScenario);
    const auto timings = forSuccess(readTimings);
    return {
        {"scenarioShards", 500, framed("program: a\nmeshes: {m: [0, 1]}\nshard:\n", "  v#: {spec: [d0]}\n"), scenario},
        {"scenarioRanks", 500, framed("ranks:\n", "  ^: {program: a, groups: {0: [^]}}\n"), scenario},
        {"cluster", 500, framed("links:\n", "- {between: [^, #], latency: 1us}\n"),
         forSuccess([](InputPath file) { return loadCluster(file.string()); })},
        {"sketch", 1000, chainSketch, forSuccess([](InputPath file) { return parseSketch(readFile(file).value()); })},
        {"desc", 1000,
         [=](int ops) { return encodeProgramDesc(parseProgram(listing(ops), "listing").value()).value(); }, program},
        {"descListing", 1000, listing, program},
        {"pirListing", 1000,
         framed("{\n (%0) = \"pd_op.data\" () {name:\"x\"} : () -> builtin.tensor<4xf32>\n",
                " (%#) = \"pd_op.relu\" (%^) {} : (builtin.tensor<4xf32>) -> builtin.tensor<4xf32>\n", "}\n"),
         program},
        {"pirJson", 1000,
         [](int ops) {
             std::string text;
             const std::string type = R"("TT":{"#":"0.t_dtensor","D":[{"#":"0.t_f32"},[4],"NCHW",[],0]})";
             for (int op = 1; op <= ops; ++op)
                 text +=
                     fmt::format(R"(,{{"#":"1.relu","A":[],"I":[{{"%":{}}}],"O":[{{"%":{},{}}}]}})", op, op + 1, type);
             return R"({"base_code":{"magic":"pir","trainable":true,"version":1},"program":{"regions":[{"#":"region_0",)"
                    R"("blocks":[{"#":"block_0","args":[],"ops":[{"#":"1.data","A":[],"I":[],"O":[{"%":1,)" +
                    type + "}]}" + text + "]}]}]}}";
         },
         program},
        {"npz", 500, manyArrays, forSuccess(readNpz)},
        {"pickle", 5000, manyPickledNumbers,
         forSuccess([](InputPath file) { return readPickle(readFile(file).value(), "pickle"); })},
        {"safetensors", 500, manySafetensors, forSuccess(checkpoint::readTensorFile)},
        {"tableSetup", 200,
         framed("server_param { downpour_server_param {\n",
                "downpour_table_param { table_id: # table_class: \"MemorySparseTable\" accessor { embedx_dim: 8 } }\n",
                "} }"),
         forSuccess([](InputPath file) { return readTableSetup(file, TableSetupFormat::PsParameter); })},
        {"countedData", 10'000, framed("", "1 0 2 # ^ 1 0.5\n"), readAllSamples},
        {"pairedData", 10'000, framed("", "click:0 1:# 2:^\n"), readAllSamples},
        {"savedShard", 5000, framed("", "# 0 1 0.5 3 1 0.1 0.2\n"), forSuccess([](InputPath file) {
             Progress progress;
             return readSavedShards(file, progress);
         })},
        {"stepTimes", 500,
         framed("gpus,global batch,micro batch,hidden size,attention heads,layers,sequence length,tensor parallelism,"
                "data parallelism,pipeline parallelism,iteration time (ms)\n",
                "2,4,2,64,4,2,16,1,1,2,#\n"),
         timings},
        {"chromeJson", 5000,
         framed("[", R"({"ph": "X", "name": "op #", "pid": 1, "tid": 1, "ts": #0, "dur": 5},)", "{}]"),
         forSuccess(readAllEvents)},
        {"jobLog", 2000,
         framed("",
                "Profiler Info: Job (#), type = forward, micro_batch_id = 0, job_start_time = #0, job_end_time = #5\n"),
         forSuccess(readAllEvents)},
        {"flightDump", 1000,
         framed(
             R"({"entries": [)",
             R"({"profiling_name": "nccl:all_reduce", "process_group": ["0", ""], "seq_id": #, "state": "completed"},)",
             "{}]}"),
         forSuccess([](InputPath file) { return readFlightDump({file}); })},
        {"executionTrace", 1000,
         framed(R"({"schema": "1", "nodes": [)", R"({"id": #, "name": "aten::relu", "rf_id": #, "parent": 0},)",
                "{}]}"),
         forSuccess([](InputPath file) { return readExecutionTrace({file}); })},
        {"launchLog", 1000, framed("", "[2024-01-31 10:00:02,100] epoch: 0, step: #, loss: 0.5\n"),
         forSuccess([](InputPath file) { return readLaunchLog({file}, 2024); })},
    };
}

/// The least of three tries.
Result<double> secondsForEachByte(const GrowingReader& reader, int records) {
    const QTemporaryDir folder;
    const std::filesystem::path file = folder.filePath("000/part-000-00000").toStdString();
    const std::string bytes = reader.make(records);
    SS_TRY(writeFile(file, bytes));
    double least = HUGE_VAL;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const std::clock_t start = std::clock();
        SS_TRY(reader.read(file));
        least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    return least / static_cast<double>(bytes.size());
}

void measureGrowth(benchmark::State& state, const GrowingReader& reader) {
    for ([[maybe_unused]] const auto iteration : state) {
        const Result<double> usual = secondsForEachByte(reader, reader.records);
        const Result<double> large = usual ? secondsForEachByte(reader, 10 * reader.records) : usual;
        if (!large) {
            state.SkipWithError(large.error().text().c_str());
            break;
        }
        state.counters["growth"] = *large / *usual;
        state.counters["MB_per_s"] = 1e-6 / *large;
    }
}

const bool kReadersRegistered = [] {
    for (const GrowingReader& reader : growingReaders())
        benchmark::RegisterBenchmark(fmt::format("readerGrowth/{}", reader.name).c_str(), measureGrowth, reader)
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
    return true;
}();

} // namespace
} // namespace shardscope::bench
