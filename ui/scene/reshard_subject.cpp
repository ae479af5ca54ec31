#include "ui/scene/reshard_subject.h"

#include "analysis/job_moves.h"
#include "base/text.h"
#include "ops/communication.h"
#include "sharding/mesh_algebra.h"
#include "ui/scene/reshard_scene.h"
#include "workspace/model_report.h"

#include <algorithm>

namespace shardscope {
namespace {

/// Of the moves that pass `wanted`, the one that moves most.
std::optional<std::size_t> largestMove(const Workspace& workspace,
                                       const std::function<bool(const TensorMove&)>& wanted) {
    ParallelPlan chosen;
    std::vector<std::size_t> indices;
    for (std::size_t index = 0; index < workspace.plan->moves.size(); ++index) {
        if (wanted(workspace.plan->moves[index])) {
            chosen.moves.push_back(workspace.plan->moves[index]);
            indices.push_back(index);
        }
    }
    if (indices.size() < 2)
        return indices.empty() ? std::nullopt : std::optional(indices.front());
    const MoveSettings settings = moveSettingsOf(workspace);
    return indices[*largestOf(trafficOf(chosen, settings.cluster, settings.corrected, settings.batch))];
}

struct OpAtCursor {
    Rank rank = 0;
    const Program* program = nullptr;
    OpRef ref;
    bool done = false;
};

/// What each process, the selected one first, is in at the cursor or has just ended there.
std::vector<OpAtCursor> opsAtCursor(const ViewState& state) {
    std::vector<OpAtCursor> ops;
    const Recording* recording = state.workspace->recording.get();
    for (ProcessId id = 0; recording && id < std::ssize(recording->processes); ++id) {
        for (const LaneId lane : recording->processes[id].lanes) {
            const std::optional<Span> span = spanAt(*recording, lane, 0, state.cursor);
            const Site* site = span ? &recording->sites[span->site] : nullptr;
            // A later stage posts its recv long before the move begins.
            const bool waits = span && span->call && recording->calls[*span->call].transferStart >= state.cursor;
            if (site && !waits && site->program >= 0 && site->op.valid())
                ops.insert(id == state.selection.process ? ops.begin() : ops.end(),
                           {recording->processes[id].rank, recording->programs[site->program].get(), site->op,
                            !span->open && span->end == state.cursor});
        }
    }
    return ops;
}

std::optional<std::size_t> moveOfOp(const ParallelPlan& plan, const Op& op) {
    const auto found = std::ranges::find_if(plan.moves, [&](const TensorMove& move) { return carriesOut(op, move); });
    return found == plan.moves.end() ? std::nullopt : std::optional<std::size_t>(found - plan.moves.begin());
}

std::optional<std::size_t> selectedMove(const ViewState& state) {
    const Workspace& workspace = *state.workspace;
    const Selection& selection = state.selection;
    if (selection.move && *selection.move < workspace.plan->moves.size())
        return selection.move;
    if (selection.finding && *selection.finding < workspace.findings.size())
        for (const Detail& detail : workspace.findings[*selection.finding].details)
            if (const auto* index = std::get_if<std::int64_t>(&detail.value); index && detail.key == "move")
                return *index;
    if (selection.op) {
        const Op& op = selection.op->op();
        if (const auto move = moveOfOp(*workspace.plan, op))
            return move;
        const OpRef origin = op.origin.valid() ? op.origin : selection.op->ref;
        const auto feedsOp = [&](const TensorMove& move) {
            return move.consumer == origin && (selection.variable.empty() || move.variable == selection.variable);
        };
        if (const auto move = largestMove(workspace, feedsOp))
            return move;
    }
    return largestMove(workspace, [&](const TensorMove& move) { return move.variable == selection.variable; });
}

ReshardSubject subjectOfMove(const Workspace& workspace, std::size_t index) {
    const ParallelPlan& plan = *workspace.plan;
    const TensorMove& move = plan.moves[index];
    const MoveSettings settings = moveSettingsOf(workspace);
    const auto layoutText = [&](const Layout& layout) {
        const auto named = std::ranges::find(plan.meshes, layout.mesh, &NamedMesh::mesh);
        return move.from.mesh == move.to.mesh ? layout.placementsText()
               : named == plan.meshes.end() ? fmt::format("{} on {}", layout.placementsText(), compactText(layout.mesh))
                                            : fmt::format("{} on '{}'", layout.placementsText(), named->name);
    };
    const std::string producer = describeSourceOp(plan, move.producer);
    const std::string consumer = describeSourceOp(plan, move.consumer);
    std::string cause =
        consumer.empty() || move.producer == move.consumer
            ? move.reason
            : fmt::format("{} {}, but {} needs it {}{}.", producer.empty() ? "It is given" : producer + " makes it",
                          layoutText(move.from), consumer, layoutText(move.to),
                          move.consumerHasNoRule ? ", having no sharding rule" : "");
    if (elementCount(move.shape) < 0)
        cause += fmt::format(" Its shape is {}, so a length is assumed.", formatShape(move.shape));
    return {requestOf(move, settings.cluster, settings.corrected, settings.batch), settings.cluster, std::move(cause),
            index};
}

/// A tensor that has no layout yet is shown replicated, on the job's first mesh or else on two ranks.
std::optional<ReshardSubject> subjectAtRest(const Workspace& workspace, const std::string& name) {
    const ProgramPtr program = annotatableProgram(workspace);
    const VarId id = program ? program->find(name) : kNoVar;
    if (id == kNoVar || !program->variable(id).shape || program->variable(id).dtype == DType::Unknown)
        return std::nullopt;
    const auto placed = workspace.layouts.find(name);
    const Layout layout = placed != workspace.layouts.end() ? placed->second
                          : workspace.meshes.empty()        ? Layout::replicated(ProcessMesh::line({0, 1}, "x"))
                                                            : Layout::replicated(workspace.meshes.front().mesh);
    const MoveSettings settings = moveSettingsOf(workspace);
    const TensorMove still{name,      *program->variable(id).shape, program->variable(id).dtype, layout, layout, {}, {},
                           "cheapest"};
    return ReshardSubject{requestOf(still, settings.cluster, false, settings.batch), settings.cluster,
                          placed == workspace.layouts.end()
                              ? "It has no layout yet. Click a placement or the mesh to give it one."
                              : "No op needs it in another layout."};
}

} // namespace

ProgramPtr annotatableProgram(const Workspace& workspace) {
    if (!workspace.scenario || !(workspace.scenario->program || canAnnotateModel(workspace)))
        return nullptr;
    if (workspace.plan)
        return workspace.plan->source;
    return workspace.job && workspace.job->ranks.size() == 1 ? workspace.job->ranks.front().main : nullptr;
}

MoveSettings moveSettingsOf(const Workspace& workspace) {
    MoveSettings settings{workspace.job ? workspace.job->cluster : *clusterPreset("a100")};
    settings.corrected = workspace.plan && avoidsReshardDefects(*workspace.plan);
    if (workspace.job)
        settings.batch = workspace.job->assume.batchSize.value_or(1);
    return settings;
}

std::optional<ReshardSubject> subjectOf(const ViewState& state, std::optional<std::size_t> largest) {
    if (!state.workspace)
        return std::nullopt;
    const Workspace& workspace = *state.workspace;
    if (const auto move = workspace.plan ? selectedMove(state) : std::nullopt)
        return subjectOfMove(workspace, *move);
    // Picking an op also selects its variable, which is not a wish to see that tensor at rest.
    if (auto atRest = state.selection.op ? std::nullopt : subjectAtRest(workspace, state.selection.variable))
        return atRest;
    if (!workspace.plan)
        return std::nullopt;
    for (const OpAtCursor& at : opsAtCursor(state))
        if (const auto move = moveOfOp(*workspace.plan, at.program->op(at.ref)))
            return subjectOfMove(workspace, *move);
    if (!largest)
        largest = largestMove(workspace, [](const TensorMove&) { return true; });
    return largest ? std::optional(subjectOfMove(workspace, *largest)) : std::nullopt;
}

int beatsAtCursor(const ViewState& state, const ReshardStory& story) {
    std::int64_t beats = std::ssize(story.beats);
    if (!story.subject.move || !state.workspace || !state.workspace->plan ||
        *story.subject.move >= state.workspace->plan->moves.size() || !story.trace.schedule.stuck.empty())
        return static_cast<int>(beats);
    const TensorMove& move = state.workspace->plan->moves[*story.subject.move];
    // The move is as far as its slowest rank. A rank's n-th call for it is its n-th communicating step.
    for (const OpAtCursor& at : opsAtCursor(state)) {
        const auto own = story.plan.ranks.find(at.rank);
        if (own == story.plan.ranks.end() || !carriesOut(at.program->op(at.ref), move))
            continue;
        const std::vector<Op>& ops = at.program->blocks[at.ref.block].ops;
        auto calls = std::count_if(ops.begin(), ops.begin() + at.ref.index + (at.done ? 1 : 0),
                                   [&](const Op& op) { return carriesOut(op, move) && communicationOf(op); });
        for (int index = 0; index < std::ssize(own->second.steps); ++index) {
            const ReshardStep& step = own->second.steps[index];
            const bool isCall = step.communication() || step.kind == ReshardStep::Kind::Barrier;
            if (isCall && calls-- <= 0)
                beats = std::min(beats, story.beatsOf({at.rank, index}).value_or(story.beatsOfPhase(step.phase)).start);
        }
    }
    return static_cast<int>(beats);
}

Located locateMove(const ViewState& state, std::size_t index) {
    const Workspace& workspace = *state.workspace;
    const TensorMove& move = workspace.plan->moves.at(index);
    Located located{{.process = state.selection.process, .variable = move.variable, .move = index}, {}};
    if (!describeSourceOp(*workspace.plan, move.consumer).empty())
        located.selection.op = SelectedOp{workspace.plan->source, move.consumer};
    const Recording* recording = workspace.recording.get();
    for (ProcessId id = 0; recording && id < std::ssize(recording->processes); ++id) {
        const Process& process = recording->processes[id];
        if (process.program < 0 || !move.consumer.valid() || !move.to.mesh.contains(process.rank))
            continue;
        const Program& program = *recording->programs[process.program];
        OpRef last;
        for (int block = 0; block < std::ssize(program.blocks); ++block)
            for (int op = 0; op < std::ssize(program.blocks[block].ops); ++op)
                if (carriesOut(program.blocks[block].ops[op], move))
                    last = {block, op};
        if (const auto span = last.valid() ? findOpSpan(*recording, id, process.program, last, 0) : std::nullopt)
            located.moment = std::max(located.moment.value_or(0), span->end);
    }
    return located;
}

std::optional<Rank> selectedRank(const ViewState& state) {
    if (!state.workspace || !state.workspace->recording || !state.selection.process)
        return std::nullopt;
    return state.workspace->recording->processes.at(*state.selection.process).rank;
}

Result<std::unique_ptr<Scene>> makeReshardScene(const ViewState& given, const SceneOptions& options, Progress&) {
    // A cursor that nobody has moved chooses nothing.
    ViewState state = given;
    if (state.workspace && state.workspace->recording && state.cursor == openingMoment(*state.workspace))
        state.cursor = 0;
    std::optional<ReshardSubject> subject = subjectOf(state);
    if (!subject)
        return fail("this job moves no tensor between layouts, so there is no reshard to draw");
    if (!options.mode.empty())
        subject->request.planner = options.mode;
    const ReshardStoryPtr story = SS_TRY(ReshardStory::make(std::move(*subject)));
    auto scene = std::make_unique<ReshardScene>(story, ReshardScene::Options{.room = QSizeF(options.width, 0),
                                                                             .focus = selectedRank(state),
                                                                             .allRanks = options.unfolded});
    scene->setPosition(beatsAtCursor(state, *story));
    return scene;
}

} // namespace shardscope
