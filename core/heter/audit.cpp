// What crosses a cut without need, and what Paddle would not send.

#include "heter/splitting.h"

#include "base/text.h"
#include "ops/evaluate.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

/// What a stage's own ops read.
struct Needs {
    Names all;
    Names elements;
};

Needs needsOf(const StageOps& part) {
    Needs needs;
    for (const std::vector<Op>* ops : {&part.forward, &part.backward})
        for (const Op& op : *ops) {
            Texts names = readsOf(part.program, op);
            needs.all.insert(names.begin(), names.end());
            for (const VarId id : shapeOnlyInputsOf(op))
                if (const auto found = std::ranges::find(names, part.program.variable(id).name); found != names.end())
                    names.erase(found);
            needs.elements.insert(names.begin(), names.end());
        }
    return needs;
}

bool carries(const Boundary& boundary, const std::string& name) {
    return std::ranges::binary_search(boundary.variables, name, {}, [](const Crossing& crossing) -> const std::string& {
        return crossing.variable.name;
    });
}

Finding differingLists(const Split& split, const Boundary& boundary, const Texts& omitted) {
    TextTable lists{{"tensor", "Paddle's sender lists it", "the receiver needs it"}};
    for (const Crossing& crossing : boundary.variables) {
        if (crossing.paddleOmits && lists.markedRow < 0)
            lists.markedRow = static_cast<int>(lists.rows.size());
        lists.rows.push_back({crossing.variable.name, crossing.paddleOmits ? "no" : "yes", "yes"});
    }
    return {.severity = Severity::Warning,
            .code = "cut_lists_differ",
            .message = fmt::format("On Paddle the two ends of {} differ: {} needs {}, which {} does not list.",
                                   boundary.message, split.nameOf(boundary.to), listInWords(omitted, 3),
                                   split.nameOf(boundary.from)),
            .fix = "This plan sends all that is needed. On Paddle, move the cut so that these do not cross it.",
            .place = {.variable = omitted.front()},
            .table = std::move(lists)};
}

} // namespace

void auditCuts(Splitting& splitting) {
    Split& split = splitting.split;
    std::vector<Finding>& findings = splitting.planning.plan.findings;
    std::vector<Needs> needs;
    for (const StageOps& part : splitting.parts)
        needs.push_back(needsOf(part));
    // The messages are in the order of one batch, so a relayed tensor goes on in the next.
    std::vector<Finding> found;
    Names usedLater;
    for (std::size_t index = split.boundaries.size(); index-- > 0;) {
        Boundary& boundary = split.boundaries[index];
        const Boundary* next = index + 1 < split.boundaries.size() ? &split.boundaries[index + 1] : nullptr;
        Texts relayed, unused, omitted;
        Names used;
        for (Crossing& crossing : boundary.variables) {
            const std::string& name = crossing.variable.name;
            crossing.relayed = !needs[boundary.to].all.contains(name) && next != nullptr && carries(*next, name);
            crossing.unused = !needs[boundary.to].elements.contains(name) && !usedLater.contains(name);
            if (crossing.unused)
                unused.push_back(name);
            else
                used.insert(name);
            if (crossing.relayed)
                relayed.push_back(name);
            if (crossing.paddleOmits)
                omitted.push_back(name);
        }
        usedLater = std::move(used);
        if (!omitted.empty())
            found.push_back(differingLists(split, boundary, omitted));
        if (!unused.empty())
            found.push_back({.code = "unused_tensor",
                             .message = fmt::format("{} carries {}, whose elements no op behind the cut reads.",
                                                    boundary.message, listInWords(unused, 3)),
                             .fix = "Move the op that makes it, or the one that wants its shape, across the cut.",
                             .place = {.variable = unused.front()},
                             .details = {{"variables", unused}}});
        if (!relayed.empty())
            found.push_back({.code = "relayed_tensor",
                             .message = asSentence(fmt::format("{} only passes on {}", split.nameOf(boundary.to),
                                                               listInWords(relayed, 3))),
                             .fix = "Messages join only neighbours. If it is large, move its reader or its writer.",
                             .place = {.variable = relayed.front()},
                             .details = {{"variables", relayed}}});
    }
    findings.insert(findings.end(), found.rbegin(), found.rend());
}

} // namespace shardscope::heter
