#include "heter/placement.h"

#include "base/units.h"
#include "heter/splitting.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

/// What Python may take for the end of a comment.
std::string onOneLine(std::string text) {
    std::ranges::replace_if(
        text, [](char letter) { return static_cast<unsigned char>(letter) < 0x20; }, ' ');
    return text;
}

std::string guardEnd(const Program& program, int index) {
    const Op& op = program.blocks.front().ops[index];
    std::string text = op.type;
    const VarId result = op.output("Out").empty() ? ps::firstOf(op.allOutputs()) : op.output("Out").front();
    if (result != kNoVar)
        text += " -> " + program.variable(result).name;
    if (!op.source.file.empty())
        text += fmt::format(" ({})", op.source.shortText());
    return onOneLine(text);
}

} // namespace

std::string_view nameOf(Strategy strategy) {
    return strategy == Strategy::Join ? "join" : strategy == Strategy::Wait ? "wait" : "finish";
}

std::string deviceOf(const Op& op) {
    const std::string device = op.attributes.string("op_device").value_or("");
    return device == "gpu" || device == "xpu" ? device : "cpu";
}

/// A gradient op belongs to the op that made the value whose gradient it reads, but never to a later one than an op
/// that it must follow. So a sum belongs to the earliest of its parts.
Outline outlineOf(const Program& program) {
    const std::vector<Op>& ops = program.blocks.front().ops;
    Outline outline{.owners = std::vector<int>(ops.size(), -1)};
    absl::flat_hash_map<std::string, std::vector<int>> producers;
    absl::flat_hash_map<std::string, int> written;
    for (int index = 0; index < std::ssize(ops); ++index) {
        const Op& op = ops[index];
        if (ps::isOptimizerOp(op) || ps::isLearningRateOp(op))
            continue;
        const Texts reads = readsOf(program, op), writes = writesOf(program, op);
        if (op.role == OpRole::Forward) {
            outline.owners[index] = outline.size();
            for (const std::string& name : writes)
                producers[name].push_back(outline.size());
            outline.forward.push_back(index);
            continue;
        }
        int latest = outline.size() - 1, own = -1, source = -1;
        bool follows = false;
        for (const std::string& name : reads)
            if (const auto found = written.find(name); found != written.end()) {
                latest = std::min(latest, found->second);
                follows = true;
            }
        for (const std::string& name : reads)
            if (const auto made = producers.find(forwardName(name)); made != producers.end())
                for (const int position : made->second)
                    if (int& best = isGradient(name) ? own : source; position <= latest)
                        best = std::max(best, position);
        const int owner = own >= 0 && op.type != "sum" ? own : !follows && source >= 0 ? source : latest;
        outline.owners[index] = owner;
        for (const std::string& name : writes)
            written[name] = owner;
    }
    return outline;
}

int Design::stageAt(int position) const {
    return static_cast<int>(std::ranges::upper_bound(starts, position) - starts.begin()) - 1;
}

Machines Design::machines() const {
    Machines used;
    for (int stage = 0; stage < stages(); ++stage)
        used[devices[stage]] += workers[stage];
    return used;
}

Design designOf(const Program& program, const Outline& outline, std::vector<int> workers) {
    Design design{.workers = std::move(workers)};
    for (int position = 0; position < outline.size(); ++position) {
        std::string device = deviceOf(program.blocks.front().ops[outline.forward[position]]);
        if (position > 0 && device == design.devices.back())
            continue;
        design.starts.push_back(position);
        design.devices.push_back(std::move(device));
    }
    design.workers.resize(design.starts.size(), 1);
    return design;
}

Design withDevice(const Design& design, const Outline& outline, int first, int end, const std::string& device) {
    Design changed;
    const auto add = [&](int from, int to, const std::string& where, int workers) {
        if (from >= to)
            return;
        if (changed.stages() == 0 || changed.devices.back() != where) {
            changed.starts.push_back(from);
            changed.devices.push_back(where);
            changed.workers.push_back(0);
        }
        if (changed.workers.back() == 0)
            changed.workers.back() = workers;
    };
    for (int stage = 0; stage < design.stages(); ++stage) {
        const int from = design.starts[stage], to = design.endOf(stage, outline);
        const bool whole = first <= from && to <= end;
        add(from, std::min(to, first), design.devices[stage], design.workers[stage]);
        add(std::max(from, first), std::min(to, end), device, whole ? design.workers[stage] : 0);
        add(std::max(from, end), to, design.devices[stage], design.workers[stage]);
    }
    std::ranges::replace(changed.workers, 0, 1);
    return changed;
}

Design withCutAt(Design design, const Outline& outline, int cut, int position) {
    design.starts[cut + 1] = std::clamp(position, design.starts[cut] + 1, design.endOf(cut + 1, outline) - 1);
    return design;
}

std::vector<Move> movesOf(const Design& design, const Outline& outline) {
    std::vector<Move> moves;
    moves.reserve(design.starts.size());
    for (int stage = 0; stage < design.stages(); ++stage)
        moves.push_back({.first = outline.forward[design.starts[stage]],
                         .last = outline.forward[design.endOf(stage, outline) - 1],
                         .device = design.devices[stage]});
    return moves;
}

Result<Program> withMoves(const Program& program, std::span<const Move> moves) {
    const Outline outline = outlineOf(program);
    std::vector<const std::string*> devices(outline.forward.size());
    for (const Move& move : moves) {
        const auto from = std::ranges::lower_bound(outline.forward, move.first);
        const auto to = std::ranges::upper_bound(outline.forward, move.last);
        if (outline.forward.empty() || from >= to || move.last > outline.forward.back())
            return fail(move.where, "'place' takes forward ops, and op {} is none; the last is op {}", move.last,
                        outline.forward.empty() ? std::string(kUnknownText) : std::to_string(outline.forward.back()));
        std::fill(devices.begin() + (from - outline.forward.begin()), devices.begin() + (to - outline.forward.begin()),
                  &move.device);
    }
    Program moved = program;
    std::vector<Op>& ops = moved.blocks.front().ops;
    for (std::size_t index = 0; index < ops.size(); ++index) {
        const int owner = outline.owners[index];
        // An op that stays keeps its label, and so do its gradient ops: they are what Paddle would see.
        if (owner >= 0 && devices[owner] != nullptr &&
            *devices[owner] != deviceOf(program.blocks.front().ops[outline.forward[owner]]))
            ops[index].attributes.set("op_device", *devices[owner]);
    }
    return moved;
}

std::string deviceGuardLines(const Program& program, const Outline& outline, const Design& design) {
    std::string text;
    const std::vector<Move> moves = movesOf(design, outline);
    for (int stage = 0; stage < design.stages(); ++stage) {
        const Move& move = moves[stage];
        text += fmt::format("with paddle.static.device_guard(\"{}\"):  # stage {}, {}\n", move.device, stage,
                            formatCount(design.workers[stage], stage == 0 ? "trainer" : "worker"));
        text += move.first == move.last
                    ? fmt::format("    ...  # op {}: {}\n", move.first, guardEnd(program, move.first))
                    : fmt::format("    ...  # from op {}: {}\n    ...  # to op {}: {}\n", move.first,
                                  guardEnd(program, move.first), move.last, guardEnd(program, move.last));
    }
    return text;
}

} // namespace shardscope::heter
