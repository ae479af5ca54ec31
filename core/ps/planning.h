#pragma once

// What the parts of the parameter-server planner share.

#include "ps/plan.h"

namespace shardscope::ps {

struct Planning {
    const Request& request;
    Plan& plan;

    /// Records why Paddle raises. Returning the result ends the planning.
    Failure refuse(std::string code, std::string message, std::string fix, Place place = {},
                   std::vector<Detail> details = {});
    /// Adds a warning, unless the same one is there.
    void warn(std::string code, std::string message, std::string fix, Place place = {});

    const SendContext* sparseContext(std::string_view parameter) const;
    bool isLocal(std::string_view table) const;
    bool isRemote(std::string_view table) const;
};

/// Paddle's attributes and protos hold floats.
inline bool differs(double a, double b) {
    return static_cast<float>(a) != static_cast<float>(b);
}

bool isLookup(const Op& op);
/// A lookup whose rows live on the servers.
bool isRemoteLookup(const Op& op);
/// An op of the optimizer. Gradient clipping has that role too, but stays in the trainer.
bool isOptimizerOp(const Op& op);
bool isWeightDecayOp(const Op& op);
bool isLearningRateOp(const Op& op);
/// The first variable of a slot, or `kNoVar`.
VarId firstOf(std::span<const VarId> slot);
/// The name of an input slot's first variable, or "".
std::string inputName(const Program& program, const Op& op, std::string_view slot);
bool writes(const Op& op, VarId id);
Place placeOf(const Program& program, const Op& op, std::string variable = "");

/// A copy whose ops have themselves as origins.
Program withOrigins(const Program& program);

/// The programs that the trainer passes edit.
struct Draft {
    Program main;
    Program startup;
    std::vector<Op> removed;
    std::vector<std::string> showClick;

    std::vector<Op>& ops() { return main.blocks.front().ops; }
    /// Takes the chosen ops out of a program's first block, and gives their number.
    template <typename Predicate>
    std::int64_t remove(Program& program, const std::string& reason, Predicate chosen) {
        std::vector<Op> kept;
        const auto before = std::ssize(removed);
        for (Op& op : program.blocks.front().ops) {
            if (chosen(op))
                removed.emplace_back(std::move(op)).reason = reason;
            else
                kept.push_back(std::move(op));
        }
        program.blocks.front().ops = std::move(kept);
        return std::ssize(removed) - before;
    }
};

/// Turns remote lookups into pulls, and their gradient ops into pushes. It gives the pass's summary.
Result<std::string> distributeLookups(Planning& planning, Draft& draft);
Result<Trainer> buildTrainer(Planning& planning, int program);
Result<Program> rewriteForInference(Planning& planning, const Program& forward);
Result<void> buildTables(Planning& planning);
/// Fills the settings of a sparse table, whose optimizer is chosen. `updateType` is the type of its optimizer op.
Result<void> configureSparse(Planning& planning, const Program& main, std::string updateType,
                             std::string rateInitializer, Table& table);

} // namespace shardscope::ps
