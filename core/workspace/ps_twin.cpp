#include "workspace/ps_twin.h"

#include "analysis/dump_check.h"

#include <algorithm>

namespace shardscope {
namespace {

bool trainsAsOneDevice(const ps::Plan& plan, const Job& job, const ps::RunScript& script) {
    const auto threads = plan.config.environment.find("CPU_NUM");
    if (plan.mode != ps::Mode::Sync || plan.config.gpu || plan.trainers.size() > 1 || !plan.config.scheduler.empty() ||
        (threads != plan.config.environment.end() && threads->second > 1) || job.feeds.empty() || job.interventions ||
        script.predicts || std::ranges::count(script.actions, ps::TableAction::Kind::Load, &ps::TableAction::kind) > 0)
        return false;
    const auto isPlain = [&](const ps::Table& table) {
        const std::string& rule = table.optimizer.name;
        return table.kind == ps::TableKind::Barrier ||
               (table.kind == ps::TableKind::Dense && (rule == "sgd" || (rule == "adam" && plan.corrected)));
    };
    // Clipping is done by each trainer, on its own gradient.
    const auto seesOnlyItsPart = [](const Op& op) {
        return op.type == "dropout" || op.type == "batch_norm" ||
               op.attributes.string("op_namescope").value_or("").find("gradient_clip") != std::string::npos;
    };
    return std::ranges::all_of(plan.tables, isPlain) &&
           std::ranges::none_of(plan.trainers.front().programs().main->blocks.front().ops, seesOnlyItsPart);
}

/// The largest difference, over the largest weight.
double relativeGap(const Tensor& ours, const Tensor& theirs) {
    double gap = 0, largest = 1e-3;
    for (std::int64_t i = 0; i < ours.count(); ++i) {
        gap = std::max(gap, std::abs(ours.at(i) - theirs.at(i)));
        largest = std::max(largest, std::abs(theirs.at(i)));
    }
    return gap / largest;
}

} // namespace

Result<void> compareSyncWithOneDevice(Workspace& workspace, const ps::RunScript& script, Progress& progress) {
    constexpr double kTolerance = 1e-3;
    const ps::Plan& plan = *workspace.ps->plan;
    if (workspace.run->outcome != Outcome::Finished || !trainsAsOneDevice(plan, *workspace.job, script))
        return {};
    const ps::ProgramPair& programs = plan.trainers.front().stages.front().programs;
    Job alone = *workspace.job;
    alone.ranks = {{programs.main, programs.startup}};
    alone.fetch.clear();
    progress.begin("Running the same job on one device");
    const Result<Run> twin = simulate(alone, progress);
    // A program whose batch size is fixed cannot take the joined batch.
    if (!twin || twin->outcome != Outcome::Finished)
        return !twin && twin.error().cancelled() ? Result<void>(cancelled()) : Result<void>();
    workspace.twin = std::make_shared<const Run>(*twin);
    for (const auto& [name, ours] : workspace.run->parameters) {
        const auto theirs = twin->parameters.find(name);
        if (theirs == twin->parameters.end() || !theirs->second.known() || theirs->second.count() != ours.count())
            return {};
        if (const double gap = relativeGap(ours, theirs->second); gap > kTolerance) {
            workspace.matchesOneDevice = false;
            if (auto first = firstWrongWeight(*workspace.recording, *twin)) {
                workspace.findings.push_back(findingOf(*workspace.recording, *first));
                workspace.divergence = std::make_shared<const Divergence>(std::move(*first));
                return {};
            }
            workspace.findings.push_back(
                {.severity = Severity::Error,
                 .code = "differs_from_one_device",
                 .message = fmt::format("After the last step '{}' differs from one device's by {:.2g} of its size.",
                                        name, gap),
                 .evidence = {plan.corrected ? "The servers step on the mean of the trainers' gradients."
                                             : "The servers step on the mean of the trainers' gradients, with no "
                                               "weight decay and one rate."},
                 .fix = "Use a loss that is a mean over the batch.",
                 .place = {.variable = name},
                 .details = {{"variable", name}}});
            return {};
        }
    }
    workspace.matchesOneDevice = true;
    return {};
}

} // namespace shardscope
