// The federated split. Party A runs its forward ops, B all of its own, and then A its backward ops.

#include "heter/splitting.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

constexpr int kA = 0;
constexpr int kB = 1;

/// The op only copies, rearranges, recodes or rescales its inputs, so that they can be read off its result.
bool keepsValues(const Op& op) {
    static const Names types = {"assign",     "cast",       "concat",        "expand_v2", "flatten_contiguous_range",
                                "gather",     "one_hot_v2", "reshape2",      "scale",     "share_data",
                                "slice",      "split",      "strided_slice", "squeeze2",  "stack",
                                "transpose2", "tile",       "unsqueeze2",    "unstack"};
    return types.contains(op.type);
}

class Parties {
public:
    explicit Parties(Splitting& splitting)
        : m_splitting(splitting), m_planning(splitting.planning), m_program(splitting.program), m_ops(splitting.ops) {}

    Result<void> run() {
        for (const Op& op : m_ops)
            m_splitting.seats.push_back({isOfPartyB(op) ? kB : kA, isBackward(op)});
        const Op& joint = *SS_TRY(findJoint(kJointOfA, 'A'));
        SS_TRY(findJoint(kJointOfB, 'B'));
        for (const std::string& name : writesOf(m_program, joint))
            m_sent[kA].emplace(name, fmt::format("Written by A's joint, {}.", Splitting::describe(joint)));
        SS_TRY(findCrossings(joint));
        Split& split = m_splitting.split;
        split.stages.resize(2);
        SS_TRY(m_splitting.dealOps());
        m_splitting.addBoundary(kA, kB, m_sent[kA]);
        m_splitting.addBoundary(kB, kA, m_sent[kB]);
        for (Boundary& boundary : split.boundaries)
            for (Crossing& crossing : boundary.variables)
                crossing.paddleOmits = m_bypassing.contains(crossing.variable.name);
        warnOfRawData();
        warnOfPaddle(joint);
        buildA();
        buildB();
        split.steps = {{"parties", "B has the ops labelled gpu:1 and gpu:3, and A all others.", partyDecisions()},
                       {"joints",
                        fmt::format("A sends {}, and B returns {}.", formatCount(std::ssize(m_sent[kA]), "tensor"),
                                    m_sent[kB].size()),
                        jointDecisions()},
                       {"programs", "Each party gets its own ops, a message and its sends.", addedOps(split)}};
        return {};
    }

private:
    std::vector<Decision> partyDecisions() const {
        std::vector<Decision> decisions;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Seat seat = m_splitting.seats[index];
            const std::string label = labelOf(m_ops[index]);
            decisions.push_back({m_splitting.split.nameOf(seat.stage), Splitting::describe(m_ops[index]),
                                 seat.backward ? "backward" : "forward",
                                 label.empty() ? "It has no label." : fmt::format("Its label is '{}'.", label),
                                 seat.stage, m_ops[index].origin});
        }
        return decisions;
    }

    std::vector<Decision> jointDecisions() const {
        std::vector<Decision> decisions;
        for (const int party : {kA, kB})
            for (const auto& [name, reason] : m_sent[party])
                decisions.push_back({m_splitting.split.nameOf(party), name, "leaves", reason, party});
        return decisions;
    }

    Result<const Op*> findJoint(std::string_view label, char party) {
        for (const Op& op : m_ops)
            if (!isBackward(op) && labelOf(op) == label)
                return &op;
        return m_planning.refuse(
            "no_joint", fmt::format("Party {} has no joint op.", party),
            fmt::format("Put the op where it meets the other party under device_guard('{}').", label),
            {.source = m_planning.request.config.where});
    }

    Result<void> findCrossings(const Op& joint) {
        const auto turn = [](Seat seat) { return seat.stage == kB ? 1 : seat.backward ? 2 : 0; };
        std::map<std::string, std::size_t> writers;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            const Seat seat = m_splitting.seats[index];
            for (const std::string& name : readsOf(m_program, op)) {
                const auto writer = writers.find(name);
                if (writer == writers.end()) {
                    if (!m_program.variable(m_program.find(name)).persistable && !isGradient(name))
                        m_data[name].insert(seat.stage);
                    continue;
                }
                const Seat source = m_splitting.seats[writer->second];
                if (turn(source) > turn(seat))
                    return m_planning.refuse(
                        "party_order",
                        fmt::format("Party {} reads '{}' in {} before the other party can send it from {}.",
                                    seat.stage == kA ? 'A' : 'B', name, Splitting::describe(op),
                                    Splitting::describe(m_ops[writer->second])),
                        "Label every op after the joint gpu:1; one with no label belongs to A.",
                        m_splitting.placeOf(op, name));
                if (source.stage == seat.stage || m_planning.sparseContext(forwardName(name)) != nullptr)
                    continue;
                const bool added =
                    m_sent[source.stage].emplace(name, fmt::format("Read by {}.", Splitting::describe(op))).second;
                if (added && (source.stage == kA || !ps::writes(joint, m_program.find(forwardName(name)))) &&
                    m_bypassing.insert(name).second)
                    m_planning.warn("paddle_missplit",
                                    fmt::format("Paddle would not send '{}', which bypasses the joint.", name),
                                    "This plan sends it. On Paddle, pass all that the parties share through A's joint.",
                                    m_splitting.placeOf(op, name));
            }
            for (const std::string& name : writesOf(m_program, op))
                writers[name] = index;
        }
        return {};
    }

    /// What goes into an op with a parameter, at once or later. Data that does not is a label.
    Names modelInputs() const {
        Names names;
        for (auto op = m_ops.rbegin(); op != m_ops.rend(); ++op) {
            const Texts reads = readsOf(m_program, *op);
            const auto isWeight = [&](const std::string& name) {
                return m_program.variable(m_program.find(name)).persistable;
            };
            const auto isInput = [&](const std::string& name) { return names.contains(name); };
            if (!isBackward(*op) &&
                (std::ranges::any_of(reads, isWeight) || std::ranges::any_of(writesOf(m_program, *op), isInput)))
                names.insert(reads.begin(), reads.end());
        }
        return names;
    }

    void warnOfRawData() {
        const Names inputs = modelInputs();
        const auto kindOf = [&](const std::string& name) { return inputs.contains(name) ? "raw input" : "label"; };
        std::map<std::string, Names> holds;
        for (const auto& [name, readers] : m_data) {
            holds[name] = {name};
            if (readers.size() > 1)
                m_planning.warn("raw_data_leaves",
                                fmt::format("Both parties read the {} '{}', so both must have it.", kindOf(name), name),
                                "Give all ops that read it to one party.", {.variable = name});
        }
        for (const Op& op : m_ops) {
            Names held;
            if (keepsValues(op))
                for (const std::string& name : readsOf(m_program, op))
                    held.insert(holds[name].begin(), holds[name].end());
            const VarId shapeOnly = ps::firstOf(op.output("XShape"));
            for (const std::string& name : writesOf(m_program, op))
                holds[name] = m_program.find(name) == shapeOnly ? Names() : held;
        }
        for (const int party : {kA, kB})
            for (const auto& entry : m_sent[party])
                for (const std::string& data : holds[entry.first])
                    m_planning.warn("raw_data_leaves",
                                    fmt::format("The {} '{}' leaves party {} in '{}', unencrypted.", kindOf(data), data,
                                                party == kA ? 'A' : 'B', entry.first),
                                    "Send only what a layer has computed from it.", {.variable = entry.first});
    }

    void warnOfPaddle(const Op& joint) {
        if (readsOf(m_program, joint).size() > 1)
            m_planning.warn(
                "paddle_raises",
                fmt::format("Paddle raises on A's joint, {}, since it has a second input.", Splitting::describe(joint)),
                "Make an op with one input the joint.", m_splitting.placeOf(joint));
        const auto empty = std::ranges::find_if(m_ops, [&](const Op& op) {
            return isBackward(op) && writesOf(m_program, op).size() != op.allOutputs().size();
        });
        if (empty != m_ops.end())
            m_planning.warn(
                "paddle_raises",
                fmt::format("Paddle raises on {}, since one of its gradients is @EMPTY@.", Splitting::describe(*empty)),
                "Put a layer between the data and this op.", m_splitting.placeOf(*empty));
        for (const Op& op : m_splitting.parts[kB].backward)
            if (op.type == "distributed_push_sparse")
                m_planning.warn("sparse_never_pushed",
                                fmt::format("Paddle gives the push to table {} to party A, though B has the gradient.",
                                            op.attributes.integer("table_id").value_or(-1)),
                                "This plan leaves it with B. On Paddle, make B's embeddings dense.",
                                m_splitting.placeOf(op));
    }

    void buildA() {
        const StageOps& part = m_splitting.parts[kA];
        const Split& split = m_splitting.split;
        std::vector<std::vector<Op>> blocks = {part.forward, part.backward};
        blocks[0].push_back(m_splitting.messageOp(split.boundaries[kA]));
        blocks[1].insert(blocks[1].begin(), listenOp({{split.boundaries[kB].message, 1}}, split.stages[kB].workers));
        m_splitting.appendSends(kA, blocks[1]);
        m_splitting.finish(kA, std::move(blocks));
    }

    /// B works on its own data until it needs A's, and answers as soon as its joint's gradient is done.
    void buildB() {
        const StageOps& part = m_splitting.parts[kB];
        const Split& split = m_splitting.split;
        const auto among = [](const Texts& names, const Reasons& message) {
            return std::ranges::any_of(names, [&](const std::string& name) { return message.contains(name); });
        };
        const auto meeting = std::ranges::find_if(part.forward, [&](const Op& op) {
            return labelOf(op) == kJointOfB || among(readsOf(part.program, op), m_sent[kA]);
        });
        std::vector<std::vector<Op>> blocks(2);
        blocks[0].assign(part.forward.begin(), meeting);
        blocks[0].push_back(listenOp({{split.boundaries[kA].message, 1}}, split.stages[kA].workers));
        std::vector<Op>& rest = blocks[1];
        rest.assign(meeting, part.forward.end());
        rest.insert(rest.end(), part.backward.begin(), part.backward.end());
        const auto ready = std::find_if(rest.rbegin(), rest.rend(), [&](const Op& op) {
            return labelOf(op) == kJointOfB || among(writesOf(part.program, op), m_sent[kB]);
        });
        rest.insert(ready.base(), m_splitting.messageOp(split.boundaries[kB]));
        m_splitting.appendSends(kB, rest);
        m_splitting.finish(kB, std::move(blocks));
    }

    Splitting& m_splitting;
    ps::Planning& m_planning;
    const Program& m_program;
    const std::vector<Op>& m_ops;
    /// What leaves each party.
    std::vector<Reasons> m_sent = std::vector<Reasons>(2);
    Names m_bypassing;
    /// The program's data, with the parties that read each.
    std::map<std::string, std::set<int>> m_data;
};

} // namespace

std::string labelOf(const Op& op) {
    return op.attributes.string("op_device").value_or("");
}

bool isOfPartyB(const Op& op) {
    return labelOf(op) == kLabelOfB || labelOf(op) == kJointOfB;
}

Result<void> splitParties(Splitting& splitting) {
    return Parties(splitting).run();
}

} // namespace shardscope::heter
