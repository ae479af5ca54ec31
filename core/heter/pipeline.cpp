// The sets, joints, messages and programs of a heter job whose ops have their seats.

#include "heter/splitting.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

class Pipeline {
public:
    explicit Pipeline(Splitting& splitting)
        : m_splitting(splitting), m_split(splitting.split), m_last(static_cast<int>(m_split.stages.size()) - 1),
          m_forward(m_split.stages.size()), m_backward(m_split.stages.size()) {}

    void run() {
        dropTableSums();
        for (int stage = 0; stage <= m_last; ++stage)
            visit({stage, false});
        for (int stage = m_last; stage >= 0; --stage)
            visit({stage, true});
        for (const ps::SendContext& context : m_splitting.planning.plan.sends)
            if (!context.sparse)
                half({0, true}).persistables.emplace(context.gradients.front(),
                                                     "Paddle counts every send to this half.");
        m_split.steps.push_back(
            {"sets", "Each half's variables are sorted by whether it reads or writes them.", std::move(m_sorted)});
        joinAndTrim();
        for (int stage = 0; stage <= m_last; ++stage)
            buildProgram(stage);
        m_split.steps.push_back(
            {"programs",
             fmt::format("The stages are joined by {}.", formatCount(std::ssize(m_split.boundaries), "message")),
             addedOps(m_split)});
    }

private:
    Half& half(Seat seat) {
        return seat.backward ? m_split.stages[seat.stage].backward : m_split.stages[seat.stage].forward;
    }

    /// Once a table's gradients are pushed one by one, nothing writes the parts that its sum reads.
    void dropTableSums() {
        ps::Planning& planning = m_splitting.planning;
        for (int stage = 0; stage <= m_last; ++stage) {
            StageOps& part = m_splitting.parts[stage];
            std::erase_if(part.backward, [&](const Op& op) {
                const Texts names = writesOf(part.program, op);
                if (op.type != "sum" || names.empty() || planning.sparseContext(forwardName(names.front())) == nullptr)
                    return false;
                std::erase(half({stage, true}).ops, op.origin.index);
                return true;
            });
        }
        for (const ps::SendContext& context : planning.plan.sends)
            if (context.sparse)
                planning.warn(
                    "sparse_never_pushed",
                    fmt::format("In a heter job Paddle never pushes the gradient of '{}', so it never learns.",
                                context.parameters.front()),
                    "This plan has the push. On Paddle, make the embedding dense.",
                    {.variable = context.parameters.front()});
    }

    static bool isPersistable(const Program& program, const std::string& name) {
        const VarId id = program.find(name);
        return id != kNoVar && program.variable(id).persistable;
    }

    static bool isSetAside(const Program& program, const std::string& name) {
        return isPersistable(program, name) || (name.ends_with("@GRAD") && isPersistable(program, forwardName(name)));
    }

    /// Halves are visited in the order in which they run, so `m_writers` tells where each value comes from.
    void visit(Seat seat) {
        const StageOps& part = m_splitting.parts[seat.stage];
        Reasons readers, writers;
        for (const Op& op : seat.backward ? part.backward : part.forward) {
            const std::string who = Splitting::describe(op);
            for (const std::string& name : readsOf(part.program, op))
                if (readers.emplace(name, who).second && !writers.contains(name) && !isPersistable(part.program, name))
                    deliver(name, seat, op);
            for (const std::string& name : writesOf(part.program, op))
                writers.emplace(name, who);
        }
        Half& sets = half(seat);
        const std::string where = describe(seat);
        const auto put = [&](Reasons& set, const char* verdict, const std::string& name, std::string reason) {
            m_sorted.push_back({where, name, verdict, reason, seat.stage});
            set.emplace(name, std::move(reason));
        };
        for (const auto& [name, reader] : readers) {
            const auto writer = writers.find(name);
            if (isSetAside(part.program, name))
                put(sets.persistables, "persistables", name,
                    fmt::format("A persistable or its gradient, read by {}.", reader));
            else if (writer != writers.end())
                put(sets.privates, "private", name,
                    fmt::format("Written by {} and read by {}.", writer->second, reader));
            else
                put(sets.entrance, "entrance", name, fmt::format("Read by {}, and not written in this half.", reader));
        }
        for (const auto& [name, writer] : writers) {
            m_writers[name] = seat;
            if (readers.contains(name))
                continue;
            if (isSetAside(part.program, name))
                put(sets.persistables, "persistables", name,
                    fmt::format("A persistable or its gradient, written by {}.", writer));
            else
                put(sets.exit, "exit", name, fmt::format("Written by {}, and not read in this half.", writer));
        }
    }

    /// Puts a value in every message between its writer and a reader. Data comes in at the first stage.
    void deliver(const std::string& name, Seat seat, const Op& reader) {
        const auto writer = m_writers.find(name);
        const bool data = writer == m_writers.end();
        if (data && isGradient(name))
            return;
        const int source = data ? 0 : writer->second.stage;
        const auto reason = [&](int receiver) {
            return fmt::format("{} {} in stage {}.", receiver == seat.stage ? "Read by" : "Relayed for",
                               Splitting::describe(reader), seat.stage);
        };
        for (int stage = source; stage < seat.stage; ++stage) {
            m_forward[stage].emplace(name, reason(stage + 1));
            half({stage + 1, false}).entrance.emplace(name, reason(stage + 1));
        }
        if (data && seat.stage > 0)
            half({0, false}).entrance.emplace(name, "Data, which only the first stage reads. " + reason(0));
        for (int stage = source; stage > seat.stage; --stage) {
            m_backward[stage].emplace(name, reason(stage - 1));
            half({stage - 1, true}).entrance.emplace(name, reason(stage - 1));
        }
        if (source > seat.stage && (!isGradient(name) || isSetAside(m_splitting.program, name)))
            m_splitting.planning.warn(
                "paddle_missplit",
                fmt::format("Paddle would not send '{}' from stage {} to stage {}, which reads it.", name, source,
                            seat.stage),
                "This plan sends it. On Paddle, keep the ops that use it in one stage.",
                m_splitting.placeOf(reader, name));
    }

    /// An exit becomes exactly its message. The last forward exit and the first backward one have none, and stay whole.
    void joinAndTrim() {
        std::vector<Decision> joined, trimmed;
        std::int64_t relayed = 0;
        const auto cut = [&](Seat seat, int to, const Reasons& message) {
            Reasons& exit = half(seat).exit;
            for (const auto& entry : exit)
                if (!message.contains(entry.first))
                    trimmed.push_back({describe(seat), entry.first, "trimmed",
                                       fmt::format("{} Stage {} does not ask for it.", entry.second, to), seat.stage});
            for (const auto& [name, reason] : message) {
                relayed += reason.starts_with("Relayed") ? 1 : 0;
                joined.push_back({describe(seat), name, exit.contains(name) ? "in the exit" : "added to the exit",
                                  reason, seat.stage});
            }
            exit = message;
            m_splitting.addBoundary(seat.stage, to, message);
            for (Crossing& crossing : m_split.boundaries.back().variables) {
                const std::string& name = crossing.variable.name;
                crossing.paddleOmits = seat.backward && (!isGradient(name) || isSetAside(m_splitting.program, name));
            }
        };
        for (int stage = 0; stage < m_last; ++stage)
            cut({stage, false}, stage + 1, m_forward[stage]);
        for (int stage = m_last; stage > 0; --stage)
            cut({stage, true}, stage - 1, m_backward[stage]);
        m_split.steps.push_back({"joints",
                                 fmt::format("The cuts carry {}, with {} among them.",
                                             formatCount(std::ssize(joined), "tensor"), formatCount(relayed, "relay")),
                                 joined});
        m_split.steps.push_back(
            {"trim",
             fmt::format("The exits lose {} that no other stage reads.", formatCount(std::ssize(trimmed), "variable")),
             trimmed});
    }

    const Boundary& forwardFrom(int stage) const { return m_split.boundaries[stage]; }
    const Boundary& backwardFrom(int stage) const { return m_split.boundaries[2 * m_last - stage]; }

    void buildProgram(int stage) {
        const StageOps& part = m_splitting.parts[stage];
        std::vector<std::pair<std::string, int>> routes;
        if (stage > 0)
            routes.emplace_back(forwardFrom(stage - 1).message, 1);
        if (stage < m_last)
            routes.emplace_back(backwardFrom(stage + 1).message, stage == 0 ? 1 : 2);
        std::vector<std::vector<Op>> blocks(stage == 0 ? 1 : 2);
        blocks.front().push_back(listenOp(routes, stage == 0 ? 0 : m_split.stages[stage - 1].workers));
        blocks.back().insert(blocks.back().end(), part.forward.begin(), part.forward.end());
        if (stage < m_last) {
            blocks.back().push_back(m_splitting.messageOp(forwardFrom(stage)));
            blocks.emplace_back();
        }
        blocks.back().insert(blocks.back().end(), part.backward.begin(), part.backward.end());
        if (stage > 0)
            blocks.back().push_back(m_splitting.messageOp(backwardFrom(stage)));
        m_splitting.appendSends(stage, blocks.back());
        m_splitting.finish(stage, std::move(blocks));
    }

    Splitting& m_splitting;
    Split& m_split;
    int m_last;
    /// The messages, by their senders.
    std::vector<Reasons> m_forward;
    std::vector<Reasons> m_backward;
    std::map<std::string, Seat> m_writers;
    std::vector<Decision> m_sorted;
};

} // namespace

Result<void> splitPipeline(Splitting& splitting) {
    SS_TRY(seatOps(splitting));
    SS_TRY(splitting.dealOps());
    Pipeline(splitting).run();
    return {};
}

} // namespace shardscope::heter
