#include "sim/simulate.h"

#include "base/text.h"
#include "base/units.h"
#include "recording/waits.h"
#include "sim/engine.h"
#include "sim/job_size.h"
#include "sim/run_findings.h"
#include "sim/tape.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

using ExecutablePtr = std::shared_ptr<const Executable>;

SiteId addSite(Recording& recording, std::string name, SpanKind kind) {
    recording.sites.push_back({std::move(name), "", kind});
    return static_cast<SiteId>(recording.sites.size() - 1);
}

Result<void> checkFetches(const Job& job, const Recording& recording) {
    for (const std::string& name : job.fetch) {
        if (std::ranges::any_of(recording.programs, [&](const ProgramPtr& p) { return p->find(name) != kNoVar; }))
            continue;
        std::vector<std::string> names;
        for (const Variable& variable : job.ranks.back().main->variables())
            names.push_back(variable.name);
        return Failure(
            Error{fmt::format("'{}' is fetched, but no program has such a variable{}", name, suggestion(name, names)),
                  {},
                  "unknown_fetch"});
    }
    return {};
}

/// Makes each rank's script. With tapes, ranks that would do the same share one.
class Cast {
public:
    Cast(const RunSetting& setting, Recording& recording, bool fromTapes, const Progress& progress)
        : m_setting(setting), m_recording(recording), m_fromTapes(fromTapes), m_progress(progress) {}

    /// Also gives the script that stands for the rank, if it replays a tape.
    std::pair<std::unique_ptr<Script>, ProgramScript*> scriptFor(Rank rank, const ExecutablePtr& main,
                                                                 const ExecutablePtr& startup) {
        if (m_fromTapes) {
            const auto [entry, added] = m_classes.try_emplace(classOf(rank, *main, startup.get()));
            auto& [script, tape] = entry->second;
            if (added) {
                script = std::make_unique<ProgramScript>(m_setting, rank, main, startup);
                tape = recordTape(*script, m_setting, m_recording, m_progress);
            }
            if (tape)
                return {replayTape(tape, rank == 0 ? m_setting.progress : nullptr), script.get()};
        }
        return {std::make_unique<ProgramScript>(m_setting, rank, main, startup), nullptr};
    }

private:
    /// All that a script's actions depend on in Shapes.
    std::vector<std::int64_t> classOf(Rank rank, const Executable& main, const Executable* startup) const {
        const RankSpec& spec = m_setting.job.ranks[rank];
        std::vector<std::int64_t> key = {main.index, startup != nullptr ? startup->index : -1, spec.stage};
        for (const auto& [ring, members] : spec.groups)
            key.insert(key.end(), {ring, std::ssize(*members)});
        key.push_back(-1);
        key.insert(key.end(), spec.createdRings.begin(), spec.createdRings.end());
        for (const VarId feed : m_setting.inputs.feedsOf(main)) {
            const Tensor tensor = m_setting.inputs.feed(main.program->variable(feed), rank, 0, 0);
            // Known ids may steer the program, and differ from rank to rank.
            key.insert(key.end(), {tensor.count(), tensor.known() ? rank : -1});
        }
        return key;
    }

    const RunSetting& m_setting;
    Recording& m_recording;
    bool m_fromTapes;
    const Progress& m_progress;
    std::map<std::vector<std::int64_t>, std::pair<std::unique_ptr<ProgramScript>, std::shared_ptr<const Tape>>>
        m_classes;
};

/// A whole value from the ranks' pieces: by its layout, or else from the first rank that has one.
std::optional<Tensor> wholeValue(const Job& job, const std::string& name,
                                 const std::function<std::optional<Tensor>(Rank)>& pieceOf) {
    const auto inJob = [&](Rank rank) { return rank < std::ssize(job.ranks) ? pieceOf(rank) : std::nullopt; };
    if (const auto layout = job.layouts.find(name); layout != job.layouts.end()) {
        Result<Tensor> whole = assemble(layout->second, inJob);
        if (whole || !layout->second.isReplicated())
            return whole ? std::optional(std::move(*whole)) : std::nullopt;
    }
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank)
        if (auto piece = pieceOf(rank))
            return piece;
    return std::nullopt;
}

std::optional<Tensor> meanOverMicroBatches(const RankResults& results, const std::string& name, int step) {
    const auto variable = results.fetched.find(name);
    if (variable == results.fetched.end() || !variable->second.contains(step))
        return std::nullopt;
    std::vector<Tensor> terms;
    for (const auto& [microBatch, tensor] : variable->second.at(step))
        if (terms.empty() || (tensor.shape() == terms.front().shape() && tensor.dtype() == terms.front().dtype()))
            terms.push_back(tensor);
    return terms.size() == 1 ? terms.front() : reduce(terms, ReduceOp::Avg);
}

/// What the file or the job calls a parameter, and what an optimizer updates.
std::set<std::string> parameterNames(const Job& job, std::span<const ExecutablePtr> mains) {
    std::set<std::string> names;
    std::set<std::int32_t> seen;
    for (const ExecutablePtr& main : mains) {
        if (!seen.insert(main->index).second)
            continue;
        const Program& program = *main->program;
        for (const Variable& variable : program.variables())
            if (variable.persistable && (variable.parameter || job.parameters.contains(variable.name)))
                names.insert(variable.name);
        for (const Block& block : program.blocks)
            for (const Op& op : block.ops)
                for (const VarId id : op.input("Param"))
                    if (program.variable(id).persistable)
                        names.insert(program.variable(id).name);
    }
    return names;
}

void collectValues(const Job& job, std::span<const ExecutablePtr> mains, std::span<RankResults* const> results,
                   int finishedSteps, Run& run) {
    for (const std::string& name : job.fetch) {
        std::vector<Tensor>& values = run.fetched[name];
        for (int step = std::ssize(values); step < finishedSteps; ++step)
            values.push_back(wholeValue(job, name, [&](Rank rank) {
                                 return meanOverMicroBatches(*results[rank], name, step);
                             }).value_or(Tensor()));
    }
    for (const std::string& name : parameterNames(job, mains)) {
        auto whole = wholeValue(job, name, [&](Rank rank) -> std::optional<Tensor> {
            const auto version = results[rank]->history.peek(name, kNever);
            return version ? std::optional(version->value.tensor()) : std::nullopt;
        });
        if (whole)
            run.parameters.emplace(name, std::move(*whole));
    }
}

void collectTotals(std::span<RankActor* const> ranks, std::span<RankResults* const> results, Run& run) {
    std::set<const RankResults*> seen;
    std::set<std::string> known;
    std::set<std::string> unknown;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        const RankResults& own = *results[rank];
        run.simulatedOps += own.ops;
        run.totalWork.flops += own.work.flops;
        run.totalWork.bytes += std::min(own.work.bytes, INT64_MAX / 2 - run.totalWork.bytes);
        run.peakMemory = std::max(run.peakMemory, ranks[rank]->peakMemory());
        if (seen.insert(&own).second) {
            known.insert(own.knownState.begin(), own.knownState.end());
            unknown.insert(own.unknownState.begin(), own.unknownState.end());
        }
    }
    run.knownStateCount = std::ssize(known);
    std::ranges::set_difference(unknown, known, std::back_inserter(run.unknownState));
}

/// From when the last rank starts its first step to when the last one ends the last finished step.
Nanos meanStepTime(const Recording& recording, std::size_t ranks, int finishedSteps) {
    if (finishedSteps == 0)
        return kNever;
    Moment begin = 0;
    Moment end = 0;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
        for (const Phase& phase : recording.processes[rank].steps) {
            begin = std::max(begin, phase.step == 0 ? phase.start : 0);
            end = std::max(end, phase.step == finishedSteps - 1 ? phase.end : 0);
        }
    }
    return (end - begin) / finishedSteps;
}

} // namespace

/// A rank that stopped at an unknown condition leaves the others waiting, which is no hang.
Outcome outcomeOf(const Recording& recording, std::span<const Finding> findings) {
    const auto any = [&](ProcessEnd end) { return std::ranges::count(recording.processes, end, &Process::end) > 0; };
    if (any(ProcessEnd::Failed))
        return Outcome::Failed;
    if (any(ProcessEnd::Undecided))
        return Outcome::Undecided;
    if (any(ProcessEnd::Waiting))
        return Outcome::Hang;
    return std::ranges::count(findings, "out_of_memory", &Finding::code) > 0 ? Outcome::Failed : Outcome::Finished;
}

std::string_view nameOf(Outcome outcome) {
    static constexpr std::array<std::string_view, 4> names = {"finished", "hang", "undecided", "failed"};
    return names[static_cast<std::size_t>(outcome)];
}

Result<Run> simulate(const Job& job, Progress& progress) {
    SS_TRY(checkJobSize(job));
    double ops = 0;
    for (const RankSpec& rank : job.pipeline ? std::span(job.ranks) : std::span<const RankSpec>())
        ops += static_cast<double>(rank.main->opCount()) * job.pipeline->microBatches * job.steps;
    const bool large = job.ranks.size() > kMostRanksInFull || ops > kMostOpsInFull;
    return simulate(job, job.fidelity == Fidelity::Shapes && large, progress);
}

Result<Run> simulate(const Job& job, bool fromTapes, Progress& progress) {
    if (job.steps < 1 || (job.pipeline && job.pipeline->microBatches < 1) || (job.ranks.empty() && job.actors.empty()))
        return fail("a job needs at least one process, one step and one micro-batch");
    const auto recording = std::make_shared<Recording>();
    std::map<const Program*, ExecutablePtr> executables;
    const auto ready = [&](const ProgramPtr& program, bool isMain) {
        ExecutablePtr& executable = executables[program.get()];
        if (!executable && program)
            executable = std::make_shared<const Executable>(program, *recording, isMain && job.pipeline);
        return executable;
    };
    std::vector<ExecutablePtr> mains;
    for (const RankSpec& rank : job.ranks)
        mains.push_back(ready(rank.main, true));
    SS_TRY(checkFetches(job, *recording));
    const JobInputs inputs = SS_TRY(JobInputs::make(job, mains));

    std::vector<Rank> everyone(job.ranks.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    const RunSetting setting{job,
                             inputs,
                             stageCount(job.ranks),
                             std::make_shared<const std::vector<Rank>>(everyone),
                             addSite(*recording, "create_group", SpanKind::Communication),
                             addSite(*recording, "wait", SpanKind::Wait),
                             addSite(*recording, "ops", SpanKind::Run),
                             &progress};
    Engine engine(job, *recording, progress);
    Cast cast(setting, *recording, fromTapes, progress);
    std::vector<RankActor*> ranks;
    std::vector<RankResults*> results;
    std::vector<RunValues::Entry> values;
    for (const Rank rank : everyone) {
        auto [script, standIn] = cast.scriptFor(rank, mains[rank], ready(job.ranks[rank].startup, false));
        results.push_back(&(standIn != nullptr ? *standIn : static_cast<ProgramScript&>(*script)).results());
        values.push_back({.timeless = standIn != nullptr});
        auto actor = std::make_unique<RankActor>(setting, mains[rank]->index, std::move(script));
        ranks.push_back(actor.get());
        engine.add(std::move(actor));
    }
    for (const auto& actor : job.actors)
        engine.add(actor->clone());
    if (!engine.run())
        return cancelled();

    Run run{.findings = findingsOfRanks(*recording, ranks, results),
            .assumed = inputs.assumed(),
            .files = std::move(engine.files())};
    std::ranges::move(engine.findings(), std::back_inserter(run.findings));
    run.outcome = outcomeOf(*recording, run.findings);
    if (auto finding = findUnsupportedOps(recording->programs, job.fidelity))
        run.findings.push_back(std::move(*finding));
    int finishedSteps = ranks.empty() ? 0 : job.steps;
    for (const RankActor* rank : ranks)
        finishedSteps = std::min(finishedSteps, rank->finishedSteps());
    run.stepTime = meanStepTime(*recording, ranks.size(), finishedSteps);
    collectTotals(ranks, results, run);
    collectValues(job, mains, results, finishedSteps, run);

    std::map<RankResults*, std::shared_ptr<const History>> histories;
    for (const Rank rank : everyone) {
        auto& history = histories[results[rank]];
        if (!history)
            history = std::make_shared<const History>(std::move(results[rank]->history));
        values[rank].history = history;
    }
    recording->values = std::make_shared<const RunValues>(std::move(values));
    markCulprits(*recording);
    run.recording = recording;
    return run;
}

} // namespace shardscope
