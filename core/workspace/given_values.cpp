#include "workspace/given_values.h"

#include "analysis/dump_check.h"
#include "base/text.h"
#include "io/tensor_dump.h"
#include "io/yaml_field.h"
#include "ops/communication.h"
#include "ops/control.h"
#include "ops/evaluate.h"
#include "recording/process_names.h"
#include "sim/interventions.h"

#include <algorithm>

namespace shardscope {
namespace {

Result<NamedTensors> readNamedTensors(const YamlField& field, std::span<const ProgramPtr> programs,
                                      Progress& progress) {
    const auto isVariable = [&](const std::string& name) {
        return std::ranges::any_of(programs, [&](const ProgramPtr& program) { return program->find(name) != kNoVar; });
    };
    Result<NamedTensors> tensors = readTensorDump(field.scalar, isVariable, progress);
    return tensors || tensors.error().cancelled() ? tensors : failAt(field.where, tensors.error());
}

Result<void> checkSupplied(const std::string& name, const Tensor& tensor, const Job& job, const Location& where) {
    std::vector<std::string> wanted;
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
        const Program& program = *job.ranks[rank].main;
        for (const Block& block :
             rank > 0 && job.ranks[rank].main == job.ranks[rank - 1].main ? std::span<const Block>() : program.blocks) {
            for (const Op& op : block.ops) {
                if (supportOf(op) == OpSupport::Kernel || communicationOf(op) || controlOf(op) != Control::None)
                    continue;
                for (const VarId id : op.allOutputs()) {
                    const Variable& variable = program.variable(id);
                    wanted.push_back(variable.name);
                    if (variable.name != name)
                        continue;
                    const auto layout = job.layouts.find(name);
                    const Shape declared = variable.shape.value_or(tensor.shape());
                    Shape whole = layout == job.layouts.end() ? declared : layout->second.wholeShape(declared);
                    // Micro-batches and trainers each take a part of the batch.
                    if (!whole.empty() && job.ranks.size() + (job.pipeline ? 1 : 0) > 1 &&
                        (job.pipeline || job.layouts.empty()))
                        whole.front() = -1;
                    const auto fits = [](std::int64_t a, std::int64_t b) { return a < 0 || a == b; };
                    if (tensor.shape().size() - whole.size() > 1 ||
                        !std::equal(whole.rbegin(), whole.rend(), tensor.shape().rbegin(), fits))
                        return fail(where, "'{}' is supplied with the shape {}, but the program declares {}", name,
                                    formatShape(tensor.shape()), formatShape(whole));
                    return {};
                }
            }
        }
    }
    return fail(where, "'{}' is supplied, but is not the output of an op without a kernel{}", name,
                suggestion(name, wanted));
}

} // namespace

int stepsInFeeds(const Job& job, const Program& main) {
    for (const auto& [name, tensor] : job.feeds)
        if (const VarId id = main.find(name);
            id != kNoVar && main.variable(id).shape.value_or(tensor.shape()).size() < tensor.shape().size())
            return std::max(static_cast<int>(tensor.shape().front()), 1);
    return 1;
}

Result<void> supplyOutputs(const Scenario& scenario, Job& job) {
    const YamlField* section = scenario.section("supply");
    if (section == nullptr)
        return {};
    Progress progress;
    Interventions changed = job.interventions ? *job.interventions : Interventions();
    std::vector<ProgramPtr> programs;
    for (const RankSpec& rank : job.ranks)
        if (programs.empty() || programs.back() != rank.main)
            programs.push_back(rank.main);
    changed.supplied = SS_TRY(readNamedTensors(*section, programs, progress));
    for (const auto& [name, tensor] : changed.supplied)
        SS_TRY(checkSupplied(name, tensor, job, section->where));
    job.interventions = std::make_shared<const Interventions>(std::move(changed));
    return {};
}

Result<void> checkDumps(Workspace& workspace, Progress& progress) {
    const YamlField* section = workspace.scenario->section("dumps");
    if (section == nullptr || !workspace.recording || !workspace.recording->values)
        return {};
    progress.begin("Comparing with the dumps");
    std::vector<Dump> dumps;
    for (const YamlField& entry : section->children.empty() ? std::span(section, 1) : std::span(section->children)) {
        Dump dump{.tensors = SS_TRY(readNamedTensors(entry, workspace.recording->programs, progress)),
                  .where = entry.where};
        if (&entry != section && entry.key != "whole") {
            const auto processes = parseProcesses(entry.key, *workspace.recording);
            if (!processes)
                return failAt(entry.keyPlace, processes.error());
            dump.processes = *processes;
        }
        dumps.push_back(std::move(dump));
    }
    TwinComparison comparison = compareWithDumps(*workspace.recording, workspace.layouts, dumps);
    std::ranges::move(comparison.findings, std::back_inserter(workspace.findings));
    // A real run says more than the job's own faults do.
    if (!workspace.divergence ||
        (comparison.divergence && workspace.divergence->reference == Divergence::Reference::WithoutFaults))
        workspace.divergence = comparison.divergence;
    return {};
}

Result<Scenario> withDumps(Scenario scenario, std::span<const std::string> entries) {
    YamlField section{.kind = YamlField::Kind::Mapping, .key = "dumps"};
    for (const std::string& entry : entries) {
        std::error_code ignored;
        const std::size_t equals = std::filesystem::exists(entry, ignored) ? std::string::npos : entry.find('=');
        const std::string key = equals == std::string::npos ? "whole" : entry.substr(0, equals);
        if (section.find(key) != nullptr)
            return fail("two dumps are given for '{}'; name each one's process, as in 0=rank0.npz", key);
        section.children.push_back({.kind = YamlField::Kind::Scalar, .key = key, .scalar = entry.substr(equals + 1)});
    }
    scenario.sections["dumps"] = std::make_shared<const YamlField>(std::move(section));
    return scenario;
}

} // namespace shardscope
