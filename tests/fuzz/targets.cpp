#include "tests/fuzz/targets.h"

#include "base/progress.h"
#include "base/text.h"
#include "base/units.h"
#include "debug/breakpoint.h"
#include "debug/expression.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/tensor_file.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/files.h"
#include "io/heter_scenario.h"
#include "io/npz.h"
#include "io/pickle.h"
#include "io/program_reader.h"
#include "io/ps_config.h"
#include "io/ps_data.h"
#include "io/ps_run_files.h"
#include "io/ps_saved.h"
#include "io/ps_scenario.h"
#include "io/recognise.h"
#include "io/timing/timings.h"
#include "io/trace/execution_trace.h"
#include "io/trace/flight_dump.h"
#include "io/trace/import.h"
#include "io/trace/launch_log.h"
#include "sharding/mesh_algebra.h"
#include "tests/support/paths.h"
#include "workspace/saved.h"
#include "workspace/saved_places.h"
#include "workspace/tables_sweep.h"
#include "workspace/workspace.h"

#include <cstdlib>
#include <stdexcept>

namespace shardscope::fuzz {
namespace {

void readAnyProgram(const Input& input) {
    std::ignore = parseProgram(input.bytes, "program");
}

/// What was read must also be written so that it reads again.
void readAnyScenario(const Input& input) {
    const Result<Scenario> scenario = parseScenario(input.bytes, input.folder / "scenario.yaml");
    if (!scenario)
        return;
    if (const auto again = parseScenario(writeScenario(*scenario, input.folder), scenario->file); !again)
        throw std::logic_error(again.error().text());
    if (const YamlField* servers = scenario->section("ps")) {
        if (const auto section = readPsSection(*servers, scenario->file, true))
            std::ignore = readHeterSettings(*scenario, section->config, Cluster());
        std::ignore = readRunScript(*scenario);
    }
}

void readAnyTableSetup(const Input& input) {
    const std::filesystem::path file = input.saved();
    if (const auto format = tableSetupFormatOf(file))
        std::ignore = readTableSetup(file, *format);
}

void readAnyData(const Input& input) {
    const std::filesystem::path file = input.saved();
    if (const Result<DataLayout> layout = sniffData(file))
        for (SampleReader samples({file}, *layout); samples.next().value_or(false);) {
        }
}

void readAnyShard(const Input& input) {
    Progress progress;
    std::ignore = readSavedShards(input.saved("000/part-000-00000"), progress);
}

void readAnyEvents(const Input& input) {
    Progress progress;
    KnownTraceFile known{{.path = input.saved(), .named = true}};
    known.format = traceFormatOf(known.file).value_or(nullptr);
    if (known.format != nullptr && known.format->read != nullptr)
        std::ignore = importTraces({&known, 1}, {}, progress);
}

/// The input is the index of a sample's shards.
void readAnyIndex(const Input& input) {
    for (const char* shard : {"0_0.distcp", "1_0.distcp"})
        copy_file(test::sourcePath("samples/checkpoint-to-four-ranks") / shard, input.folder / shard,
                  std::filesystem::copy_options::skip_existing);
    std::ignore = checkpoint::readCheckpoint(input.saved("0.metadata").parent_path());
}

const Workspace& smallWorkspace() {
    Progress progress;
    static const WorkspacePtr workspace =
        openWorkspace({test::sourcePath("samples/both-send-first")}, {}, progress).value();
    return *workspace;
}

void findAnyPlaces(const YamlField& field) {
    if (field.kind == YamlField::Kind::Mapping) {
        std::ignore = findMoment(smallWorkspace(), field, false);
        std::ignore = findSelection(smallWorkspace(), field);
    }
    for (const YamlField& child : field.children)
        findAnyPlaces(child);
}

/// Its job is read but not run, and its places are sought in a job that has run.
void readAnyWorkspace(const Input& input) {
    setenv("XDG_CACHE_HOME", input.folder.c_str(), 1);
    std::ignore = savedScenario(input.saved());
    if (const Result<YamlField> root = parseYaml(input.bytes, "workspace"))
        findAnyPlaces(*root);
}

/// What is typed into a field or after a flag.
void readAnyWords(const Input& input) {
    for (const std::string_view line : split(input.bytes, '\n')) {
        std::ignore = parseMesh(line);
        std::ignore = parseShape(line);
        std::ignore = parsePlacements(line);
        std::ignore = parseBytes(line);
        std::ignore = parseDuration(line);
        std::ignore = parseFault(line, "--fault");
        std::ignore = parseMachines(line, "--available");
        std::ignore = parseSweep(line);
        std::ignore = parseWatch(line, smallWorkspace());
        std::ignore = parseBreakpoint(line, smallWorkspace());
    }
}

} // namespace

const std::vector<Target>& targets() {
    static const std::vector<Target> all = {
        {"text", [](const Input& in) { decodeText(in.bytes); }, {"tests/io/data/every-key.yaml"}},
        {"recognise",
         [](const Input& in) { std::ignore = recognise(in.saved()); },
         {"tests/io/data/every-key.yaml", "tests/io/data/numpy.npz", "tests/io/data/loop.pir.txt"}},
        {"scenario",
         readAnyScenario,
         {"tests/io/data/every-key.yaml", "samples/llama-with-zero/scenario.yaml", "samples/hot-server/scenario.yaml",
          "samples/which-stage-limits/scenario.yaml", "samples/a-client-drops-out/scenario.yaml",
          "samples/server-restarts/scenario.yaml", "samples/which-layout-is-best/scenario.yaml"}},
        {"cluster",
         [](const Input& in) { std::ignore = loadCluster(in.saved().string()); },
         {"samples/why-does-it-gather/two-hosts.yaml"}},
        {"sketch", [](const Input& in) { std::ignore = parseSketch(in.bytes); }, {"tests/io/data/sketch.txt"}},
        {"desc", readAnyProgram, {"samples/hot-server/startup.pdmodel", "tests/io/data/loop.pbtxt"}},
        {"desc-listing", readAnyProgram, {"tests/io/data/annotated.txt"}},
        {"pir-json", readAnyProgram, {"tests/io/data/loop.pir.json"}},
        {"pir-listing", readAnyProgram, {"tests/io/data/loop.pir.txt"}},
        {"npz",
         [](const Input& in) { std::ignore = readNpz(in.saved()); },
         {"tests/io/data/numpy.npz", "tests/io/data/objects.npz"}},
        {"pickle", [](const Input& in) { std::ignore = readPickle(in.bytes, "pickle"); }},
        {"tensor-file",
         [](const Input& in) { std::ignore = checkpoint::readTensorFile(in.saved()); },
         {"samples/checkpoint-to-four-ranks/0_0.distcp"}},
        {"checkpoint-index", readAnyIndex, {"samples/checkpoint-to-four-ranks/0.metadata"}},
        {"layout",
         [](const Input& in) { std::ignore = checkpoint::readTarget(in.saved()); },
         {"samples/checkpoint-to-four-ranks/layout.yaml"}},
        {"table-setup", readAnyTableSetup},
        {"data", readAnyData},
        {"shard", readAnyShard},
        {"timings", [](const Input& in) { std::ignore = readTimings(in.saved()); }},
        {"chrome-json", readAnyEvents},
        {"paddle-profile", readAnyEvents, {"samples/which-rank-is-slow/rank0.paddle_trace.pb"}},
        {"job-log", readAnyEvents},
        {"flight-dump", [](const Input& in) { std::ignore = readFlightDump({in.saved()}); }},
        {"execution-trace", [](const Input& in) { std::ignore = readExecutionTrace({in.saved()}); }},
        {"launch-log", [](const Input& in) { std::ignore = readLaunchLog({in.saved()}, 2024); }},
        {"workspace", readAnyWorkspace},
        {"words", readAnyWords},
    };
    return all;
}

} // namespace shardscope::fuzz
