// Execution traces say what ran and in what order, but not when. They become a job, which is simulated.

#include "analysis/hang.h"
#include "base/units.h"
#include "cluster/prediction.h"
#include "io/cluster_file.h"
#include "io/trace/execution_trace.h"
#include "workspace/dump_workspace.h"

#include <algorithm>

namespace shardscope {

Result<void> openExecutionTrace(std::span<const TraceFile> files, const OpenOptions& options, Workspace& workspace,
                                Progress& progress) {
    if (workspace.recording) {
        workspace.findings.push_back(
            {.code = "not_simulated",
             .message = "The execution traces are left out, since measured times lie beside them.",
             .fix = "Open them alone to simulate them, or give them to 'trace --compare'."});
        return {};
    }
    progress.begin("Reading execution traces");
    const std::vector<Rank> ranks = ranksOfFiles(files, workspace);
    std::map<Rank, ExecutionGraph> graphs;
    std::map<std::string, std::vector<Rank>> groups;
    std::vector<std::int64_t> nodes;
    std::int64_t ops = 0;
    bool priced = false;
    for (std::size_t index = 0; index < files.size(); ++index) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(index) / static_cast<double>(files.size()));
        Result<ExecutionTrace> trace = readExecutionTrace(files[index]);
        if (!trace && graphs.empty() && index + 1 == files.size())
            return Failure(trace.error());
        if (!trace) {
            reportUnreadable(trace.error(), workspace);
            continue;
        }
        reportDamage(files[index], trace->cutAt, trace->skipped, workspace);
        nodes.push_back(trace->nodes);
        ops += std::ssize(trace->graph);
        priced = priced || std::ranges::any_of(trace->graph, [](const ExecutionNode& node) {
                     return node.kind != ExecutionNode::Kind::Call && !node.duration;
                 });
        groups.merge(trace->groups);
        graphs[ranks[index]] = std::move(trace->graph);
    }

    const auto job = std::make_shared<Job>();
    job->fidelity = Fidelity::Shapes;
    job->cluster = SS_TRY(loadCluster(options.cluster.empty() ? "a100" : options.cluster));
    if (options.cluster.empty())
        workspace.assumed.push_back({"cluster", "a100", "No cluster is named, so times are for hosts of eight A100s."});
    workspace.prediction = std::make_shared<const Prediction>(predictionOf(job->cluster));
    addGraphActors(*job, std::move(graphs), std::move(groups));
    progress.begin("Simulating");
    Run run = SS_TRY(simulate(*job, progress));
    run.simulatedOps = ops;
    if (run.outcome == Outcome::Finished)
        run.stepTime = run.recording->end;

    std::vector<Finding> findings = diagnoseHang(*run.recording);
    findings.insert(findings.end(), run.findings.begin(), run.findings.end());
    findings.push_back({.code = "execution_trace",
                        .message = fmt::format("The execution traces of {} were simulated: {} in all.",
                                               formatCount(std::ssize(nodes), "rank"),
                                               formatCount(ops, "op or call", "ops and calls")),
                        .evidence = {priced ? "Ops without a recorded time are priced from their tensors' sizes."
                                            : "Ops take their recorded times.",
                                     "Calls are priced on the cluster, among the ranks that have a trace. One with no "
                                     "such peer takes its recorded time."},
                        .details = {{"nodes", nodes}}});
    addRecording(run.recording, std::move(findings), workspace);
    workspace.job = job;
    workspace.run = std::make_shared<const Run>(std::move(run));
    return {};
}

} // namespace shardscope
