#include "models/profile.h"

#include "sim/collectives.h"
#include "sim/interpreter.h"

#include <algorithm>

namespace shardscope {
namespace models {
namespace {

constexpr std::size_t indexOfPiece(Piece piece) {
    return static_cast<std::size_t>(piece);
}

/// Runs the unit once in Shapes, on the engine's own interpreter, so that work and memory are counted as in a run.
Result<UnitProfile> profileUnit(Unit unit) {
    UnitProfile profile{.state = unit.state, .parameters = unit.parameters, .bucketedBytes = unit.bucketedBytes};
    const auto program = std::make_shared<const Program>(std::move(unit.program));
    profile.outputBytes = bytesOf(program->variable(unit.output));
    Recording sites;
    const Assumptions nothing;
    Interpreter interpreter(std::make_shared<const Executable>(program, sites, false), nothing);
    interpreter.begin(OpRole::Forward, {.values = false});
    Store& store = interpreter.store();
    const auto supply = [&](VarId id) {
        interpreter.write(id, Tensor::shapeOnly(program->variable(id).dtype, *program->variable(id).shape));
    };
    for (VarId id = 0; id < std::ssize(program->variables()); ++id)
        if (program->variable(id).persistable)
            supply(id);
    const Bytes resting = store.used();
    for (VarId id = 0; id < std::ssize(program->variables()); ++id)
        if (program->variable(id).feed || id == unit.input)
            supply(id);

    for (std::size_t piece = 0; piece < kPieces; ++piece) {
        if (piece == indexOfPiece(Piece::Regather)) {
            // An output that the unit itself keeps counts as the next unit's input.
            profile.kept = store.used() - resting - (store.holdsMemory(unit.output) ? profile.outputBytes : 0);
            supply(program->find(program->variable(unit.output).name + "@GRAD"));
        }
        std::vector<Stretch>& stretches = profile.pieces[piece];
        for (std::size_t op = unit.starts[piece]; op < unit.starts[piece + 1]; ++op) {
            if (stretches.empty() || stretches.back().call)
                stretches.emplace_back();
            const Instruction& instruction = *interpreter.next();
            if (const auto& comm = instruction.comm) {
                stretches.back().call = {comm->kind, static_cast<Ring>(comm->ring),
                                         bytesOf(program->variable(comm->input)), !comm->onComputeStream,
                                         instruction.lastMicroBatchOnly};
                if (const Variable& output = program->variable(comm->output); !output.persistable)
                    profile.received[piece] += bytesOf(output);
                supply(comm->output);
                interpreter.skip();
                continue;
            }
            const Work work = stretches.back().ops.emplace_back(SS_TRY(interpreter.execute()));
            profile.forwardFlops += piece == indexOfPiece(Piece::Forward) ? work.flops : 0;
        }
        profile.peaks[piece] = interpreter.takePeak() - resting;
    }
    return profile;
}

/// What one micro-batch does to a chunk's memory. The peaks count from what was held before its forward pass.
struct ChunkMemory {
    Bytes kept = 0;
    Bytes forwardPeak = 0;
    Bytes backwardPeak = 0;
};

ChunkMemory memoryOfChunk(const StepProfile& profile, const Chunk& chunk) {
    const auto early = [&](int unit, Piece gather) {
        const bool inChunk = unit >= chunk.first && unit <= chunk.last;
        return inChunk && profile.layout.overlap ? profile.unitAt(unit).received[indexOfPiece(gather)] : 0;
    };
    ChunkMemory memory;
    for (int index = chunk.first; index <= chunk.last; ++index) {
        const UnitProfile& unit = profile.unitAt(index);
        const Bytes forward = unit.peaks[indexOfPiece(Piece::Forward)] + early(index + 1, Piece::Gather);
        const Bytes backward =
            std::max(unit.peaks[indexOfPiece(Piece::Backward)], unit.peaks[indexOfPiece(Piece::Scatter)]) +
            early(index - 1, Piece::Regather) + (profile.layout.zero >= 2 ? early(index + 1, Piece::Scatter) : 0);
        memory.forwardPeak = std::max(memory.forwardPeak, memory.kept + forward);
        memory.backwardPeak = std::max(memory.backwardPeak, memory.kept + backward);
        memory.kept += unit.kept;
    }
    return memory;
}

MemoryByKind memoryOfStage(const StepProfile& profile, const StageOutline& outline,
                           std::span<const SchedulePart> parts) {
    MemoryByKind memory;
    std::vector<ChunkMemory> chunks;
    Bytes scattered = 0;
    for (const Chunk& chunk : outline.chunks) {
        chunks.push_back(memoryOfChunk(profile, chunk));
        for (int index = chunk.first; index <= chunk.last; ++index) {
            const UnitProfile& unit = profile.unitAt(index);
            memory.weights += unit.state.weights;
            memory.gradients += unit.state.gradients;
            memory.optimizer += unit.state.optimizer;
            // Under ZeRO 1 the scattered sums wait for the update.
            scattered += profile.layout.zero == 1 ? unit.received[indexOfPiece(Piece::Scatter)] : 0;
        }
    }
    memory.activations = scattered;
    Bytes held = 0;
    for (const SchedulePart& part : parts.first(parts.size() - 1)) {
        const ChunkMemory& chunk = chunks[std::max(part.chunk, 0)];
        const bool forward = part.role == OpRole::Forward;
        held -= forward ? 0 : chunk.kept;
        memory.activations = std::max(memory.activations, held + (forward ? chunk.forwardPeak : chunk.backwardPeak));
        held += forward ? chunk.kept : 0;
    }
    return memory;
}

} // namespace

Result<std::shared_ptr<const UnitProfiles>> profileUnits(const ModelSpec& model, const ParallelLayout& layout) {
    Units units = SS_TRY(makeUnits(model, layout));
    auto profiles = std::make_shared<UnitProfiles>();
    for (std::size_t i = 0; i < units.size(); ++i)
        (*profiles)[i] = SS_TRY(profileUnit(std::move(units[i])));
    return profiles;
}

} // namespace models

StepProfile::StepProfile(const ModelSpec& spec, const ParallelLayout& parallel,
                         std::shared_ptr<const models::UnitProfiles> made)
    : model(spec),
      layout(parallel), pipeline{Schedule::OneFOneB, microBatchesOf(spec, parallel), parallel.virtualStages},
      units(std::move(made)) {
    const std::array bucketed = {(*units)[0].bucketedBytes, (*units)[1].bucketedBytes, (*units)[2].bucketedBytes};
    for (int index = 0; index < layout.pp; ++index) {
        Stage stage{.outline = models::outlineStage(model, layout, bucketed, index)};
        stage.memory =
            models::memoryOfStage(*this, stage.outline, schedules.emplace_back(scheduleOf(pipeline, index, layout.pp)));
        stages.push_back(std::move(stage));
    }
}

Result<std::shared_ptr<const StepProfile>> profileStep(const ModelSpec& model, const ParallelLayout& layout) {
    SS_TRY(checkLayout(model, layout));
    return std::make_shared<const StepProfile>(model, layout, SS_TRY(models::profileUnits(model, layout)));
}

} // namespace shardscope
