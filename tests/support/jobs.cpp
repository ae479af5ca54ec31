#include "tests/support/jobs.h"

#include "io/program_reader.h"

namespace shardscope::test {

WorkspacePtr openText(std::string_view yaml, const OpenOptions& options, const std::filesystem::path& folder) {
    Progress progress;
    return must(openScenario(must(parseScenario(yaml, folder / "scenario.yaml")), options, progress));
}

WorkspacePtr openPath(const std::filesystem::path& path, const OpenOptions& options) {
    Progress progress;
    return must(openWorkspace({path}, options, progress));
}

Job sketchJob(const std::vector<std::string>& sketches) {
    Job job{.cluster = clusterPreset("a100").value()};
    std::map<std::string, ProgramPtr> programs;
    for (const std::string& sketch : sketches) {
        ProgramPtr& program = programs[sketch];
        if (!program)
            program = std::make_shared<const Program>(must(parseSketch(sketch)));
        job.ranks.push_back({program});
    }
    return job;
}

Run runJob(const Job& job) {
    Progress progress;
    return must(simulate(job, progress));
}

const Finding& findingOf(const std::vector<Finding>& findings, std::string_view code) {
    std::string others;
    for (const Finding& finding : findings) {
        if (finding.code == code)
            return finding;
        others += fmt::format("\n  [{}] {}", finding.code, finding.message);
    }
    throw std::runtime_error(fmt::format("there is no finding '{}'{}", code, others));
}

Tensor lastValue(const Run& run, Rank rank, std::string_view variable) {
    const auto version = run.recording->values->peek(rank, variable, kNever);
    if (!version)
        throw std::runtime_error(fmt::format("rank {} never wrote '{}'", rank, variable));
    return version->value.tensor();
}

} // namespace shardscope::test
