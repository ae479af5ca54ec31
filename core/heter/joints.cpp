#include "heter/joints.h"

#include "base/text.h"
#include "heter/splitting.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

constexpr int kOfPartyA = 1, kOfPartyB = 2;

int partyBitOf(const Op& op) {
    return isOfPartyB(op) ? kOfPartyB : kOfPartyA;
}

struct Dependence {
    /// The forward ops that depend on A's data and on nothing of B's.
    std::vector<int> onlyOnA;
    int lastToReadData = -1;
};

Dependence dependenceOf(const Program& program, const Outline& outline) {
    std::map<std::string, int> parties;
    Names written, data;
    for (const int index : outline.forward) {
        const Op& op = program.op({0, index});
        for (const std::string& name : readsOf(program, op))
            if (!written.contains(name) && !program.variable(program.find(name)).persistable) {
                parties[name] |= partyBitOf(op);
                data.insert(name);
            }
        for (const std::string& name : writesOf(program, op))
            written.insert(name);
    }
    Dependence found;
    for (const int index : outline.forward) {
        const Op& op = program.op({0, index});
        int sources = 0;
        for (const std::string& name : readsOf(program, op)) {
            sources |= parties[name];
            if (data.contains(name) && !isOfPartyB(op))
                found.lastToReadData = index;
        }
        if (sources == kOfPartyA && index != outline.forward.back())
            found.onlyOnA.push_back(index);
        for (const std::string& name : writesOf(program, op))
            parties[name] = sources != 0 ? sources : partyBitOf(op);
    }
    return found;
}

} // namespace

std::vector<int> possibleJoints(const Program& program) {
    Dependence found = dependenceOf(program, outlineOf(program));
    std::erase_if(found.onlyOnA, [&](int index) { return index < found.lastToReadData; });
    return found.onlyOnA;
}

int jointOf(const Program& program) {
    const std::vector<Op>& ops = program.blocks.front().ops;
    const auto found =
        std::ranges::find_if(ops, [](const Op& op) { return !isBackward(op) && labelOf(op) == kJointOfA; });
    return found == ops.end() ? -1 : static_cast<int>(found - ops.begin());
}

Result<Program> withJoint(const Program& program, int joint, const Location& where) {
    const std::vector<int> possible = possibleJoints(program);
    if (std::ranges::count(possible, joint) == 0) {
        Texts numbers;
        for (const int index : possible)
            numbers.push_back(std::to_string(index));
        return fail(where, "op {} cannot be A's joint, since one party would see the other's data; {}", joint,
                    possible.empty() ? "no op can" : "those that can are " + listInWords(numbers, 12));
    }
    const Outline outline = outlineOf(program);
    const std::vector<int> movable = dependenceOf(program, outline).onlyOnA;
    const Texts sent = writesOf(program, program.op({0, joint}));
    std::vector<std::string> labels;
    bool met = false;
    for (const int index : outline.forward) {
        const Op& op = program.op({0, index});
        const bool toB = std::ranges::binary_search(movable, index) ? index > joint : isOfPartyB(op);
        const Texts reads = readsOf(program, op);
        const bool meets = toB && std::ranges::find_first_of(reads, sent) != reads.end() && !std::exchange(met, true);
        labels.emplace_back(index == joint ? kJointOfA : meets ? kJointOfB : toB ? kLabelOfB : kLabelOfA);
    }
    Program moved = program;
    for (std::size_t index = 0; index < outline.owners.size(); ++index)
        if (const int owner = outline.owners[index]; owner >= 0)
            moved.blocks.front().ops[index].attributes.set("op_device", labels[owner]);
    return moved;
}

} // namespace shardscope::heter
