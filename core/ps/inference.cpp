#include "ps/inference.h"

#include "ps/planning.h"

#include <algorithm>
#include <set>

namespace shardscope::ps {
namespace {

/// ProgramDesc's numbers for the two holders.
constexpr int kFeedList = 9, kFetchList = 10;

/// With those of its nested blocks.
std::vector<VarId> operandsOf(const Program& program, const Op& op, bool inputs) {
    std::vector<VarId> ids = inputs ? op.allInputs() : op.allOutputs();
    for (const int block : op.blocks)
        for (const Op& inner : program.blocks[block].ops)
            std::ranges::copy(operandsOf(program, inner, inputs), std::back_inserter(ids));
    std::erase(ids, kNoVar);
    return ids;
}

Result<std::set<VarId>> idsOf(const Program& program, const std::vector<std::string>& names) {
    std::set<VarId> ids;
    for (const std::string& name : names) {
        if (program.find(name) == kNoVar)
            return fail("the program has no variable '{}'", name);
        ids.insert(program.find(name));
    }
    return ids;
}

} // namespace

Result<Program> forwardPart(const Program& program, const std::vector<std::string>& fetch,
                            const std::vector<std::string>& feed) {
    std::set<VarId> needed = SS_TRY(idsOf(program, fetch));
    const std::set<VarId> fed = SS_TRY(idsOf(program, feed));
    Program part = program;
    std::vector<Op> kept;
    for (auto op = part.blocks.front().ops.rbegin(); op != part.blocks.front().ops.rend(); ++op) {
        const bool wanted = fetch.empty() || std::ranges::any_of(operandsOf(program, *op, false), [&](VarId id) {
                                return needed.contains(id) && !fed.contains(id);
                            });
        if (op->role != OpRole::Forward || op->type == "feed" || op->type == "fetch" || !wanted)
            continue;
        for (const VarId id : operandsOf(program, *op, true))
            needed.insert(id);
        if (op->attributes.flag("is_test") || op->type == "dropout" || op->type == "batch_norm")
            op->attributes.set("is_test", true);
        kept.push_back(std::move(*op));
    }
    std::ranges::reverse(kept);
    part.blocks.front().ops = std::move(kept);
    return part;
}

Result<ProgramPtr> predictingProgram(const Plan& plan, const std::vector<std::string>& fetch) {
    const Program& source = plan.inference ? *plan.inference : *plan.trainers.front().programs().main;
    return std::make_shared<const Program>(SS_TRY(forwardPart(source, fetch)));
}

Result<ProgramPtr> inferenceModel(const Plan& plan, const std::vector<std::string>& feed,
                                  const std::vector<std::string>& fetch) {
    Program model = SS_TRY(forwardPart(*plan.trainers.front().stages.front().programs.main, fetch, feed));
    std::set<VarId> used = SS_TRY(idsOf(model, feed));
    for (const Op& op : model.blocks.front().ops) {
        for (const VarId id : operandsOf(model, op, true))
            if (!used.contains(id) && !model.variable(id).persistable && op.blocks.empty())
                return fail("the model reads '{}', which is not among its 'feed'", model.variable(id).name);
        for (const bool inputs : {true, false})
            for (const VarId id : operandsOf(model, op, inputs))
                used.insert(id);
    }
    std::erase_if(model.blocks.front().declared, [&](VarId id) { return !used.contains(id); });

    const auto holder = [&](const char* name, int type) {
        return model.add(
            {.name = model.freshName(name), .kind = VarKind::Other, .persistable = true, .descType = type});
    };
    const auto link = [](const char* type, VarId from, VarId to, std::size_t column) {
        Op op{.type = type, .inputs = {{"X", {from}}}, .outputs = {{"Out", {to}}}};
        op.attributes.set("col", static_cast<std::int64_t>(column));
        return op;
    };
    const VarId feeds = holder("feed", kFeedList), fetches = holder("fetch", kFetchList);
    std::vector<Op>& ops = model.blocks.front().ops;
    for (std::size_t column = 0; column < feed.size(); ++column)
        ops.insert(ops.begin() + static_cast<std::ptrdiff_t>(column),
                   link("feed", feeds, model.find(feed[column]), column));
    for (std::size_t column = 0; column < fetch.size(); ++column)
        ops.push_back(link("fetch", model.find(fetch[column]), fetches, column));
    return std::make_shared<const Program>(std::move(model));
}

std::vector<std::string> parametersReadBy(const Program& program) {
    std::set<std::string> names;
    for (const Op& op : program.blocks.front().ops)
        for (const VarId id : operandsOf(program, op, true))
            if (program.variable(id).persistable && program.variable(id).kind != VarKind::Other)
                names.insert(program.variable(id).name);
    return {names.begin(), names.end()};
}

} // namespace shardscope::ps
