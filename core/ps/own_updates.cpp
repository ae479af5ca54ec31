#include "ps/own_updates.h"

#include "ps/planning.h"

namespace shardscope::ps {

OwnUpdates ownUpdatesOf(const Program& program) {
    OwnUpdates updates;
    std::map<VarId, const Op*> writers;
    const auto writerOf = [&](const Op& reader, const char* slot) -> const Op* {
        const auto found = writers.find(firstOf(reader.input(slot)));
        return found == writers.end() ? nullptr : found->second;
    };
    for (const Op& op : program.blocks.front().ops) {
        const auto pair = op.attributes.strings("op_role_var").value_or(std::vector<std::string>());
        if (isOptimizerOp(op) && !pair.empty()) {
            OwnUpdate& own = updates[pair.front()];
            if (isWeightDecayOp(op) && op.type == "scale") {
                const Op* source = writerOf(op, "X");
                (source != nullptr && source->type == "sign" ? own.l1 : own.l2) =
                    op.attributes.real("scale").value_or(0);
            } else if (const Op* rate = writerOf(op, "LearningRate")) {
                const bool scaled = rate->type == "scale" && writerOf(*rate, "X") == nullptr;
                own.rate = scaled ? rate->attributes.real("scale") : std::nullopt;
            }
        }
        for (const VarId id : op.allOutputs())
            if (id != kNoVar)
                writers[id] = &op;
    }
    return updates;
}

OwnUpdates heededUpdatesOf(const Plan& plan) {
    OwnUpdates updates;
    for (const Trainer& trainer : plan.trainers)
        if (plan.corrected)
            updates.merge(ownUpdatesOf(*trainer.stages.front().programs.main));
    return updates;
}

} // namespace shardscope::ps
