#include "debug/scopes.h"

#include "analysis/job_moves.h"
#include "analysis/provenance.h"
#include "ops/control.h"

#include <algorithm>

namespace shardscope {
namespace {

struct Nest {
    /// A block's index; a reshard has none.
    int block = -1;
    std::string name;

    bool operator==(const Nest&) const = default;
};

/// The op that ended last at or before `moment`.
std::optional<Span> lastOpOf(const Recording& recording, ProcessId process, Moment moment) {
    std::optional<Span> last;
    for (const LaneId lane : recording.processes[process].lanes) {
        auto span = latestSpan(recording, lane, 0, moment);
        while (span && (span->end > moment || opOf(recording, span->site) == nullptr ||
                        recording.sites[span->site].kind == SpanKind::Wait))
            span = span->start > 0 && !recording.measured
                       ? latestSpan(recording, lane, 0, std::min(span->start, span->end - 1))
                       : std::nullopt;
        if (span && (!last || span->end > last->end))
            last = span;
    }
    return last;
}

OpRef ownerOfBlock(const Program& program, int block) {
    for (int outer = 0; outer < std::ssize(program.blocks); ++outer)
        for (int index = 0; index < std::ssize(program.blocks[outer].ops); ++index)
            if (std::ranges::count(program.op({outer, index}).blocks, block) > 0)
                return {outer, index};
    return {};
}

/// A planned job says which ops carry a move out. Paddle's own programs show it in the names that they make.
std::string reshardOf(const Workspace& workspace, const Program& program, const Op& op) {
    if (workspace.plan) {
        for (const TensorMove& move : op.reason.empty() ? std::span<const TensorMove>() : workspace.plan->moves)
            if (carriesOut(op, move))
                return "reshard of " + move.variable;
        return "";
    }
    for (const VarId id : op.allOutputs())
        if (const std::string& name = program.variable(id).name;
            (name.find("@RESHARD") != std::string::npos || name.find("@recv") != std::string::npos) &&
            !op.type.ends_with("_grad"))
            return "reshard";
    return "";
}

std::vector<Nest> nestsAt(const Workspace& workspace, ProcessId process, Moment moment) {
    const Recording& recording = *workspace.recording;
    const auto span = lastOpOf(recording, process, moment);
    if (!span)
        return {};
    const Site& site = recording.sites[span->site];
    const Program& program = *recording.programs[site.program];
    const Op& op = program.op(site.op);
    int block = site.op.block;
    // Each test of a loop but the first belongs to the loop.
    if (const auto before = op.blocks.empty() ? std::nullopt : lastOpOf(recording, process, span->start))
        for (int inner = recording.sites[before->site].op.block, depth = 0;
             inner > 0 && recording.sites[before->site].program == site.program && depth < std::ssize(program.blocks);
             inner = ownerOfBlock(program, inner).block, ++depth)
            block = std::ranges::count(op.blocks, inner) > 0 ? inner : block;

    std::vector<Nest> nests;
    if (std::string reshard = reshardOf(workspace, program, op); !reshard.empty())
        nests.push_back({-1, std::move(reshard)});
    for (std::size_t depth = 0; block > 0 && depth < program.blocks.size(); ++depth) {
        const OpRef owner = ownerOfBlock(program, block);
        // A heter stage's halves are blocks too, but those are its passes.
        if (owner.valid() && controlOf(program.op(owner)) != Control::None)
            nests.push_back({block, std::string(program.op(owner).shortType())});
        block = owner.block;
    }
    std::ranges::reverse(nests);
    return nests;
}

/// The passes of one step: its parts under a schedule, and otherwise its ops by the furthest role reached.
std::vector<Phase> passesOf(const Recording& recording, ProcessId process, const Phase& step) {
    std::vector<Phase> passes;
    for (const Phase& part : recording.processes[process].parts)
        if (part.end > step.start && part.end <= step.end)
            passes.push_back(part);
    if (!passes.empty() || step.step < 0)
        return passes.empty() ? std::vector{step} : passes;
    for (const Span& span : opSpans(recording, process, step.start, step.end)) {
        const OpRole role = recording.sites[span.site].role;
        const Phase::Kind kind = role == OpRole::Backward   ? Phase::Kind::Backward
                                 : role == OpRole::Optimize ? Phase::Kind::Update
                                                            : Phase::Kind::Forward;
        // PIR may put a later role's constants first.
        const bool tells = kind == Phase::Kind::Backward || !opOf(recording, span.site)->allInputs().empty();
        if (passes.empty() || (kind > passes.back().kind && tells))
            passes.push_back({.start = passes.empty() ? step.start : passes.back().end,
                              .step = step.step,
                              .kind = tells ? kind : Phase::Kind::Forward});
        passes.back().end = span.end;
    }
    return passes.empty() ? std::vector{step} : passes;
}

Moment endOfPass(const Recording& recording, ProcessId process, Moment from, bool forwards) {
    std::vector<Phase> steps = recording.processes[process].steps;
    if (!forwards)
        std::ranges::reverse(steps);
    for (const Phase& step : steps) {
        if (forwards ? step.end <= from : step.start >= from)
            continue;
        std::vector<Phase> passes = passesOf(recording, process, step);
        if (!forwards)
            std::ranges::reverse(passes);
        for (const Phase& pass : passes)
            if (forwards ? pass.end > from : pass.end < from)
                return std::min(pass.end, recording.end);
    }
    return forwards ? recording.end : 0;
}

} // namespace

Moment strideFrom(const Workspace& workspace, ProcessId process, Moment from, Stride stride, Direction direction) {
    const Recording& recording = *workspace.recording;
    std::vector<Nest> allowed = nestsAt(workspace, process, from);
    if (stride == Stride::Pass || (stride == Stride::Out && allowed.empty()))
        return endOfPass(recording, process, from, direction == Direction::Forwards);
    if (stride == Stride::Out)
        allowed.pop_back();
    while (true) {
        from = nextStop(recording, {&process, 1}, from, StepUnit::Op, direction);
        if (stride == Stride::Into || from == 0 || from == recording.end)
            return from;
        // A message that a trainer's client sends meanwhile ends no op of its program.
        if (const auto last = lastOpOf(recording, process, from); last && last->end != from && !recording.measured)
            continue;
        const std::vector<Nest> nests = nestsAt(workspace, process, from);
        if (nests.size() <= allowed.size() && std::equal(nests.begin(), nests.end(), allowed.begin()))
            return from;
    }
}

std::vector<std::string> scopesAt(const Workspace& workspace, ProcessId process, Moment moment) {
    const Recording& recording = *workspace.recording;
    std::vector<std::string> names;
    if (const Phase* step = phaseAt(recording.processes[process].steps, moment)) {
        names.push_back(step->step < 0 ? "startup" : fmt::format("step {}", step->step + 1));
        const std::vector<Phase> passes = passesOf(recording, process, *step);
        if (const Phase* pass = phaseAt(passes, moment); pass != nullptr && pass->kind > Phase::Kind::Step) {
            if (workspace.heter)
                names.back() = fmt::format("step {}", pass->step + 1);
            names.emplace_back(pass->kind == Phase::Kind::Forward    ? "forward"
                               : pass->kind == Phase::Kind::Backward ? "backward"
                                                                     : "update");
            if (pass->microBatch >= 0)
                names.back() += fmt::format(" of micro-batch {}", pass->microBatch + 1);
        }
    }
    for (Nest& nest : nestsAt(workspace, process, moment))
        names.push_back(std::move(nest.name));
    return names;
}

} // namespace shardscope
