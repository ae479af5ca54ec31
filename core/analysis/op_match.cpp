#include "analysis/op_match.h"

#include "ops/evaluate.h"
#include "ops/registry.h"

#include <algorithm>

namespace shardscope {

OpMatch matchOp(const Recording& ours, Counterparts& counterparts, const Held& value, const Making& making) {
    OpMatch best;
    double bestScore = 1;
    if (making.op == nullptr || making.span->call)
        return best;
    const std::string_view kind = kindOf(ours, *value.writer);
    for (const TwinOp& twin : counterparts.opsOf(counterparts.stepOf(value))) {
        const auto named = std::ranges::find_if(twin.results, [&](const TwinValue* result) {
            return result->held.variable == value.variable && !value.variable.starts_with('%');
        });
        if (twin.results.empty() || (twin.kind != kind && twin.operands.size() != making.sources.size()))
            continue;
        OpMatch match{&twin};
        double score = (twin.kind == kind ? 1 : 0) + (named != twin.results.end() ? 1.5 : 0);
        for (std::size_t i = 0; i < making.sources.size(); ++i) {
            const Held& operand = making.sources[i].held;
            match.operands.push_back(i < twin.operands.size() ? counterparts.relate(operand, *twin.operands[i])
                                                              : std::nullopt);
            if (match.operands.back())
                score += twin.operands[i]->flat ? 0.1 : twin.kind == kind ? 1.1 : 1.05;
        }
        if (score <= bestScore)
            continue;
        const std::vector<Held> own = resultsOf(ours, *making.span);
        const auto position = std::ranges::find(own, value.key(), &Held::key) - own.begin();
        match.result =
            named != twin.results.end() ? *named : twin.results[position < std::ssize(twin.results) ? position : 0];
        bestScore = score;
        best = std::move(match);
    }
    return best;
}

bool behavesOtherwise(const Making& making, const TwinOp& twin) {
    const std::vector<Slot>&ourSlots = making.op->inputs, &theirSlots = twin.making.op->inputs;
    if (making.op->dialect != twin.making.op->dialect)
        return false;
    // The rank's tensors, with the twin's own factors and thresholds.
    std::vector<Value> inputs = twin.making.inputs;
    for (std::size_t slot = 0, ourAt = 0, theirAt = 0; slot < std::min(ourSlots.size(), theirSlots.size()); ++slot) {
        const std::size_t ourCount = ourSlots[slot].variables.size(), theirCount = theirSlots[slot].variables.size();
        const Port* port = inputPortOf(*twin.making.op, static_cast<int>(slot));
        const bool isSetting = port != nullptr && port->setting;
        if (ourCount != theirCount && !isSetting)
            return false;
        for (std::size_t i = 0; ourCount == theirCount && i < ourCount; ++i)
            if (!isSetting || !isFloating(inputs[theirAt + i].tensor().dtype()))
                inputs[theirAt + i] = making.inputs[ourAt + i];
        ourAt += ourCount;
        theirAt += theirCount;
    }
    const auto ours = evaluate(*making.program, *making.op, making.inputs, {});
    const auto theirs = evaluate(*twin.making.program, *twin.making.op, inputs, {});
    if (!ours || !theirs || ours->outputs.size() != theirs->outputs.size() || twin.kind.starts_with("dropout"))
        return false;
    for (std::size_t i = 0; i < ours->outputs.size(); ++i)
        if (const Tensor& a = ours->outputs[i].tensor(), &b = theirs->outputs[i].tensor();
            a.known() && b.known() && !identical(a.reshaped({a.count()}), b.reshaped({b.count()})))
            return true;
    return false;
}

} // namespace shardscope
