#include "analysis/stream_races.h"

#include "base/units.h"
#include "ops/communication.h"
#include "ops/evaluate.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

struct StreamRace {
    OpRef call;
    OpRef other;
    VarId variable = kNoVar;
    bool otherWrites = false;
    bool callWrites = false;
};

class RaceWalker {
public:
    explicit RaceWalker(const Program& program) : m_program(program), m_storage(program.variables().size()) {
        std::iota(m_storage.begin(), m_storage.end(), 0);
        walk(0);
    }

    std::vector<StreamRace> races;

private:
    struct InFlight {
        OpRef op;
        CommOp comm;
    };

    /// Two slices of one fused buffer do not overlap, but each overlaps the whole.
    bool overlap(VarId a, VarId b) const {
        if (a == kNoVar || b == kNoVar)
            return false;
        const auto wholeOf = [&](VarId id) { return m_fusedInto.contains(id) ? m_fusedInto.at(id) : kNoVar; };
        a = m_storage[a];
        b = m_storage[b];
        return a == b || wholeOf(a) == b || wholeOf(b) == a;
    }

    std::optional<StreamRace> raceWith(const InFlight& call, OpRef ref) const {
        const Op& op = m_program.op(ref);
        const std::vector<OpAlias> aliases = aliasesOf(op);
        const VarId written = call.comm.inPlace && call.comm.output == kNoVar ? call.comm.input : call.comm.output;
        for (const VarId output : op.allOutputs()) {
            const auto alias = std::ranges::find(aliases, output, &OpAlias::output);
            const VarId target = alias == aliases.end() ? output : alias->writes ? alias->input : kNoVar;
            if (overlap(target, written) || overlap(target, call.comm.input))
                return StreamRace{call.op, ref, target, true, overlap(target, written)};
        }
        const std::vector<VarId> unread = shapeOnlyInputsOf(op);
        for (const VarId input : op.allInputs())
            if (overlap(input, written) && std::ranges::count(unread, input) == 0)
                return StreamRace{call.op, ref, input, false, true};
        return std::nullopt;
    }

    void noteAliases(const Op& op, const std::optional<CommOp>& comm) {
        if (comm && comm->inPlace && comm->input != kNoVar && comm->output != kNoVar)
            m_storage[comm->output] = m_storage[comm->input];
        if (const auto whole = op.output("FusedOutput"); !whole.empty())
            for (const VarId member : op.output("Output"))
                m_fusedInto[m_storage[member]] = m_storage[whole.front()];
        else if (!comm)
            for (const OpAlias& alias : aliasesOf(op))
                m_storage[alias.output] = m_storage[alias.input];
    }

    void walk(int block) {
        for (std::int32_t index = 0; index < std::ssize(m_program.blocks[block].ops); ++index) {
            const OpRef ref{block, index};
            const Op& op = m_program.op(ref);
            if (waitsForCommunication(op)) {
                const std::int64_t ring = op.attributes.integer("ring_id").value_or(0);
                std::erase_if(m_inFlight, [&](const InFlight& call) { return call.comm.ring == ring; });
            }
            if (isCommunicationSetUp(op))
                continue;
            for (const int nested : op.blocks)
                walk(nested);
            if (!op.blocks.empty())
                continue;
            const std::optional<CommOp> comm = communicationOf(op);
            // These two exist only to make the executor put their operands in order.
            const bool orders = op.shortType() == "depend" || op.shortType() == "nop";
            std::erase_if(m_inFlight, [&](const InFlight& call) {
                if (comm && !comm->onComputeStream && comm->ring == call.comm.ring)
                    return false;
                const auto race = orders ? touch(call, op) : raceWith(call, ref);
                if (race && !orders)
                    races.push_back(*race);
                return race.has_value();
            });
            if (!orders)
                noteAliases(op, comm);
            if (comm && !comm->onComputeStream)
                m_inFlight.push_back({ref, *comm});
        }
    }

    std::optional<StreamRace> touch(const InFlight& call, const Op& op) const {
        const auto touches = [&](VarId id) { return overlap(id, call.comm.output) || overlap(id, call.comm.input); };
        return std::ranges::any_of(op.allInputs(), touches) ? std::optional(StreamRace{}) : std::nullopt;
    }

    const Program& m_program;
    /// By variable: the one that first held its memory.
    std::vector<VarId> m_storage;
    std::map<VarId, VarId> m_fusedInto;
    std::vector<InFlight> m_inFlight;
};

Finding raceFinding(const Program& program, const std::vector<StreamRace>& races, const std::vector<Rank>& ranks) {
    const StreamRace& race = races.front();
    const CommOp comm = communicationOf(program.op(race.call)).value_or(CommOp());
    const bool sketch = program.format == ProgramFormat::Sketch;
    const std::string& variable = program.variable(race.variable).name;
    Finding finding{
        .severity = sketch ? Severity::Error : Severity::Warning,
        .code = "stream_race",
        .message =
            fmt::format("On {}, {} {} '{}' while the {} on the stream of ring {} may still be {} it.",
                        describeRanks(ranks), program.op(race.other).shortType(), race.otherWrites ? "writes" : "reads",
                        variable, nameOf(comm.kind), comm.ring, race.callWrites ? "writing" : "reading"),
        .evidence = {fmt::format("The call is op {} of block {}, at {}. No wait for its stream lies between the two.",
                                 race.call.index, race.call.block,
                                 program.locationOf(program.op(race.call)).shortText()),
                     sketch ? "The simulation puts them in program order. A device need not."
                            : "The simulation puts them in program order, which only an executor that adds its own "
                              "waits between streams does too."},
        .fix = sketch ? fmt::format("Put wait(ring_id={}) before it.", comm.ring)
                      : fmt::format("Put a c_sync_comm_stream or c_wait_comm of ring {} before it.", comm.ring),
        .place = {.rank = ranks.front(),
                  .op = race.other,
                  .variable = variable,
                  .source = program.locationOf(program.op(race.other))},
        .details = {{"ranks", std::vector<std::int64_t>(ranks.begin(), ranks.end())}, {"count", std::ssize(races)}}};
    if (races.size() > 1)
        finding.evidence.push_back(fmt::format("The program has {} such pairs in all.", races.size()));
    return finding;
}

} // namespace

std::vector<Finding> findStreamRaces(const Job& job) {
    constexpr std::size_t kMostRaceFindings = 8;
    std::map<const Program*, std::vector<Rank>> users;
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank)
        users[job.ranks[rank].main.get()].push_back(rank);
    std::vector<Finding> findings;
    for (Rank rank = 0; rank < std::ssize(job.ranks) && findings.size() < kMostRaceFindings; ++rank) {
        const Program* program = job.ranks[rank].main.get();
        if (program == nullptr || users[program].front() != rank)
            continue;
        if (const RaceWalker walker(*program); !walker.races.empty())
            findings.push_back(raceFinding(*program, walker.races, users[program]));
    }
    return findings;
}

} // namespace shardscope
