#include "tests/parallel/paddle3_support.h"

#include "ops/communication.h"
#include "parallel/paddle3/edit.h"

#include <algorithm>
#include <cmath>

namespace shardscope::test {
namespace {

std::string difference(const std::string& name, const Tensor& got, const Tensor& expected) {
    if (!got.known() || !expected.known() || got.count() != expected.count())
        return fmt::format("{} is {}, not {}", name, describe(got), describe(expected));
    double largest = 1;
    for (const double element : expected.toDoubles())
        largest = std::max(largest, std::abs(element));
    for (std::int64_t i = 0; i < got.count(); ++i)
        if (!(std::abs(got.at(i) - expected.at(i)) <= 2e-4 * largest))
            return fmt::format("{}[{}] is {}, not {}", name, i, got.at(i), expected.at(i));
    return "";
}

} // namespace

Result<WorkspacePtr> openText(const std::string& yaml, const std::filesystem::path& folder,
                              const OpenOptions& options) {
    Progress progress;
    return openScenario(SS_TRY(parseScenario(yaml, folder / "scenario.yaml")), options, progress);
}

std::string differenceFromTwin(const Workspace& workspace) {
    if (workspace.run && workspace.twin)
        return differenceBetween(*workspace.run, *workspace.twin);
    const Finding* error = firstError(workspace.findings);
    return error != nullptr ? error->message : "there is no run or no twin";
}

std::string differenceBetween(const Run& run, const Run& expected) {
    for (const Run* either : {&run, &expected})
        if (either->outcome != Outcome::Finished) {
            const Finding* error = firstError(either->findings);
            return fmt::format("{}: {}", nameOf(either->outcome), error != nullptr ? error->message : "");
        }
    if (expected.fetched.empty())
        return "nothing was fetched";
    for (const auto& [name, steps] : expected.fetched)
        for (std::size_t step = 0; step < steps.size(); ++step)
            if (std::string found = difference(name, run.fetched.at(name).at(step), steps[step]); !found.empty())
                return found;
    for (const auto& [name, tensor] : expected.parameters)
        if (std::string found = difference(name, run.parameters.at(name), tensor); !found.empty())
            return found;
    return "";
}

Result<Run> runPlan(const ParallelPlan& plan, Job job) {
    job.ranks = plan.ranks;
    job.layouts = plan.layouts;
    Progress progress;
    return simulate(job, progress);
}

std::string callsOf(const Workspace& workspace, Rank rank) {
    std::string calls;
    pir_plan::forEachOp(*workspace.plan->ranks.at(rank).main, 0, [&](const Op& op) {
        if (const auto comm = communicationOf(op))
            calls.append(calls.empty() ? "" : " ").append(nameOf(comm->kind));
    });
    return calls;
}

const Finding* findingOf(const Workspace& workspace, std::string_view code) {
    const auto found = std::ranges::find(workspace.findings, code, &Finding::code);
    return found == workspace.findings.end() ? nullptr : &*found;
}

} // namespace shardscope::test
