#include "ops/communication.h"
#include "recording/queries.h"
#include "workspace/shrinker.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

void addOperands(const Program& program, const Op& op, std::vector<VarId>& reads, std::vector<VarId>& writes) {
    std::ranges::copy(op.allInputs(), std::back_inserter(reads));
    std::ranges::copy(op.allOutputs(), std::back_inserter(writes));
    for (const int block : op.blocks)
        for (const Op& inner : program.blocks[block].ops)
            addOperands(program, inner, reads, writes);
}

/// Which outermost ops of a scenario's programs must go if another does: its readers, the other members' parts in its
/// call, and the ops that write the same name in the programs that it is compared with. Taking away only such sets
/// leaves what remains with the values and the partners that it had, so no new fault is made on the way.
class RemovalGraph {
public:
    explicit RemovalGraph(Shrinker& shrinker) : m_shrinker(shrinker), m_scenario(shrinker.scenario()) {
        for (const ProgramSource* source : sourcesOf(m_scenario)) {
            ProgramPtr program = shrinker.load(*source);
            m_usable = m_usable && program;
            if (program && m_firstNode.try_emplace(program.get(), m_nodes.size()).second)
                addProgram(program);
        }
        if (!m_usable)
            return;
        joinCalls();
        if (m_scenario.oneDevice)
            joinNamesakes();
    }

    /// Those that can go without taking the finding's own op or variable along, the last in each program first.
    std::vector<std::size_t> removable() const {
        if (!m_usable)
            return {};
        std::vector<std::vector<std::size_t>> reversed(m_nodes.size());
        for (std::size_t node = 0; node < m_nodes.size(); ++node)
            for (const std::size_t other : m_nodes[node].takes)
                reversed[other].push_back(node);
        const std::vector<bool> needed = reach(
            subjects(), [&](std::size_t node) -> auto& { return reversed[node]; });
        std::vector<std::size_t> free;
        for (std::size_t node = 0; node < m_nodes.size(); ++node)
            if (!needed[node])
                free.push_back(node);
        std::ranges::stable_sort(free, std::greater<>(), [&](std::size_t node) {
            return (m_nodes[node].index + 1.0) / static_cast<double>(m_nodes[node].program->blocks[0].ops.size());
        });
        return free;
    }

    bool attemptWithout(std::span<const std::size_t> chosen) {
        const std::vector<bool> gone = reach(
            {chosen.begin(), chosen.end()}, [&](std::size_t node) -> auto& { return m_nodes[node].takes; });
        Scenario candidate = m_scenario;
        std::set<std::string> named;
        std::map<const Program*, ProgramSource> stored;
        for (ProgramSource* source : sourcesOf(candidate)) {
            const ProgramPtr program = m_shrinker.load(*source);
            const auto [entry, added] = stored.try_emplace(program.get(), *source);
            if (added) {
                std::vector<int> places;
                const Program cut = without(*program, gone, places, named);
                if (!m_shrinker.store(cut, entry->second))
                    return false;
                if (candidate.program) {
                    movePlaces(candidate.annotations.places, places);
                    movePlaces(candidate.annotations.recompute, places);
                }
            }
            source->file = entry->second.file;
            source->sketch = entry->second.sketch;
        }
        // A name that no program had is made by a pass, and stays.
        const auto lost = [&](const std::string& name) {
            return !named.contains(name) &&
                   std::ranges::any_of(m_firstNode, [&](const auto& one) { return one.first->find(name) != kNoVar; });
        };
        std::erase_if(candidate.fetch, lost);
        std::erase_if(candidate.annotations.checkpoints, lost);
        std::erase_if(candidate.annotations.shards, [&](const ShardAnnotation& shard) { return lost(shard.variable); });
        return m_shrinker.attempt(std::move(candidate));
    }

private:
    struct Node {
        ProgramPtr program;
        int index = 0;
        std::vector<std::size_t> takes;

        const Op& op() const { return program->blocks[0].ops[index]; }
    };

    std::vector<bool> reach(std::vector<std::size_t> open, const auto& next) const {
        std::vector<bool> reached(m_nodes.size());
        while (!open.empty()) {
            const std::size_t node = open.back();
            open.pop_back();
            if (!reached[node])
                std::ranges::copy(next(node), std::back_inserter(open));
            reached[node] = true;
        }
        return reached;
    }

    void addProgram(const ProgramPtr& program) {
        std::vector<std::vector<std::size_t>> writers(program->variables().size());
        // A fused buffer and its slices: a write to either is one to the other.
        std::multimap<VarId, VarId> overlaps;
        for (int index = 0; index < std::ssize(program->blocks[0].ops); ++index) {
            const Op& op = m_nodes.emplace_back(Node{program, index}).op();
            const std::size_t node = m_nodes.size() - 1;
            std::vector<VarId> reads, writes;
            addOperands(*program, op, reads, writes);
            for (const VarId id : reads)
                for (const std::size_t writer : writers[id])
                    m_nodes[writer].takes.push_back(node);
            for (const VarId whole : op.output("FusedOutput"))
                for (const VarId member : op.output("Output"))
                    overlaps.insert({{whole, member}, {member, whole}});
            for (const VarId id : writes) {
                writers[id].push_back(node);
                for (auto [other, end] = overlaps.equal_range(id); other != end; ++other)
                    writers[other->second].push_back(node);
            }
        }
    }

    /// The node of an op that a rank ran, if the rank runs the scenario's own program.
    std::optional<std::size_t> nodeOf(Rank rank, OpRef ref) const {
        const auto entry =
            std::ranges::find_if(m_scenario.ranks, [&](const RankEntry& one) { return one.last >= rank; });
        if (ref.block != 0 || (entry == m_scenario.ranks.end() &&
                               (m_shrinker.open().plan || !m_scenario.program || m_scenario.keys.contains("ps"))))
            return std::nullopt;
        const ProgramPtr program =
            m_shrinker.load(entry == m_scenario.ranks.end() ? *m_scenario.program : entry->program);
        return ref.index < std::ssize(program->blocks[0].ops) ? std::optional(m_firstNode.at(program.get()) + ref.index)
                                                              : std::nullopt;
    }

    void join(std::size_t a, std::size_t b) {
        if (a != b && std::ranges::count(m_nodes[a].takes, b) == 0)
            m_nodes[a].takes.push_back(b);
        if (a != b && std::ranges::count(m_nodes[b].takes, a) == 0)
            m_nodes[b].takes.push_back(a);
    }

    void joinCalls() {
        const Recording& recording = *m_shrinker.open().recording;
        std::map<CallId, std::size_t> firstPart;
        for (LaneId lane = 0; lane < std::ssize(recording.lanes) && !m_scenario.ranks.empty(); ++lane) {
            const ProcessId process = recording.lanes[lane].process;
            forEachSpan(recording, lane, 0, 0, kNever, [&](const Span& span) {
                const Site& site = recording.sites[span.site];
                if (span.call && site.program == recording.processes[process].program)
                    if (const auto node = nodeOf(process, site.op))
                        join(firstPart.try_emplace(*span.call, *node).first->second, *node);
                return true;
            });
        }
    }

    void joinNamesakes() {
        std::map<std::pair<std::string, OpRole>, std::size_t> firstWriter;
        for (std::size_t node = 0; node < m_nodes.size(); ++node)
            for (const VarId id : m_nodes[node].op().allOutputs())
                join(firstWriter.try_emplace({m_nodes[node].program->variable(id).name, m_nodes[node].op().role}, node)
                         .first->second,
                     node);
    }

    std::vector<std::size_t> subjects() const {
        const Place& place = m_shrinker.finding().place;
        std::vector<std::size_t> nodes;
        if (const auto own = place.rank && !place.inStartup ? nodeOf(*place.rank, place.op) : std::nullopt;
            own && m_shrinker.finding().code != "out_of_memory")
            nodes.push_back(*own);
        for (std::size_t node = 0; node < m_nodes.size() && !m_shrinker.aboutCalls(); ++node)
            for (const VarId id : m_nodes[node].op().allOutputs())
                if (m_nodes[node].program->variable(id).name == place.variable)
                    nodes.push_back(node);
        return nodes;
    }

    /// Also gives the new index of each op, or -1, and adds the names that are still in use.
    Program without(const Program& program, const std::vector<bool>& gone, std::vector<int>& places,
                    std::set<std::string>& named) const {
        Program cut = program;
        std::vector<VarId> used;
        for (Op& op : std::exchange(cut.blocks[0].ops, {})) {
            const bool stays = !gone[m_firstNode.at(&program) + places.size()];
            places.push_back(stays ? static_cast<int>(cut.blocks[0].ops.size()) : -1);
            if (stays)
                addOperands(program, cut.blocks[0].ops.emplace_back(std::move(op)), used, used);
        }
        for (const VarId id : used)
            named.insert(program.variable(id).name);
        return cut;
    }

    static void movePlaces(auto& annotations, const std::vector<int>& places) {
        for (auto& annotation : annotations) {
            for (int& index : annotation.ops)
                index = annotation.block == 0 && index < std::ssize(places) ? places[index] : index;
            std::erase(annotation.ops, -1);
        }
        std::erase_if(annotations, [](const auto& annotation) { return annotation.ops.empty(); });
    }

    Shrinker& m_shrinker;
    Scenario m_scenario;
    bool m_usable = true;
    std::vector<Node> m_nodes;
    std::map<const Program*, std::size_t> m_firstNode;
};

/// The tensor that the program of source `index` had under this name, as far as a run tells.
Tensor tensorInSource(const Workspace& open, std::size_t index, const std::string& name) {
    const Run* run = open.plan ? open.twin.get() : open.run.get();
    const ProcessId process = open.scenario->ranks.empty() ? 0 : open.scenario->ranks[index].first;
    const auto version = run == nullptr ? std::nullopt : run->recording->values->peek(process, name, kNever);
    return version ? version->value.tensor() : Tensor();
}

using LengthChange = std::function<std::int64_t(std::int64_t)>;

Program withLengths(Program program, const LengthChange& change) {
    for (Block& block : program.blocks) {
        for (Op& op : block.ops) {
            if (auto shape = op.attributes.integers("shape")) {
                std::ranges::transform(*shape, shape->begin(), change);
                op.attributes.set("shape", std::move(*shape));
            }
        }
    }
    for (VarId id = 0; id < std::ssize(program.variables()); ++id)
        if (std::optional<Shape>& shape = program.variable(id).shape)
            std::ranges::transform(*shape, shape->begin(), change);
    return program;
}

bool attemptLengths(Shrinker& shrinker, const LengthChange& change) {
    Scenario candidate = shrinker.scenario();
    for (ProgramSource* source : sourcesOf(candidate)) {
        ProgramSource startup{.file = source->startup};
        if (const ProgramPtr program = startup.file.empty() ? nullptr : shrinker.load(startup);
            program && shrinker.store(withLengths(*program, change), startup))
            source->startup = startup.file;
        shrinker.store(withLengths(*shrinker.load(*source), change), *source);
    }
    return shrinker.attempt(std::move(candidate));
}

/// The lengths in the shapes that ops and inputs state, the longest first; none unless every program can be written.
std::vector<std::int64_t> lengthsInPrograms(Shrinker& shrinker) {
    Scenario scenario = shrinker.scenario();
    std::set<std::int64_t> lengths;
    for (const ProgramSource* source : sourcesOf(scenario)) {
        const ProgramPtr program = shrinker.load(*source);
        if (!program)
            return {};
        for (const Op& op : program->blocks[0].ops) {
            for (const std::int64_t length : op.attributes.integers("shape").value_or(Shape()))
                lengths.insert(length);
            for (const VarId id : op.allInputs())
                if (const Variable& variable = program->variable(id);
                    variable.shape && (variable.feed || variable.persistable))
                    lengths.insert(variable.shape->begin(), variable.shape->end());
        }
    }
    return {lengths.rbegin(), std::make_reverse_iterator(lengths.upper_bound(1))};
}

} // namespace

/// Delta debugging (Zeller and Hildebrandt, 2002): all that can go at once, then halves, and so on to single ops.
bool shrinkOps(Shrinker& shrinker) {
    bool changed = false;
    auto graph = std::make_unique<RemovalGraph>(shrinker);
    std::vector<std::size_t> free = graph->removable();
    for (std::size_t size = free.size(); size >= 1; size /= 2) {
        for (std::size_t first = 0; first < free.size() && !shrinker.exhausted();) {
            if (!graph->attemptWithout(std::span(free).subspan(first, std::min(size, free.size() - first)))) {
                first += size;
                continue;
            }
            changed = true;
            graph = std::make_unique<RemovalGraph>(shrinker);
            free = graph->removable();
        }
    }
    return changed;
}

bool cutComputations(Shrinker& shrinker) {
    // Beside a one-device program, a new input would need a layout that nothing gives.
    Scenario scenario = shrinker.scenario();
    for (std::size_t source = 0; source < sourcesOf(scenario).size() && !scenario.oneDevice; ++source) {
        const ProgramPtr program = shrinker.load(*sourcesOf(scenario)[source]);
        if (!program || program->format != ProgramFormat::Sketch)
            continue;
        for (std::size_t index = program->blocks[0].ops.size(); index-- > 0 && !shrinker.exhausted();) {
            const Op& op = program->blocks[0].ops[index];
            const std::vector<VarId> outputs = op.allOutputs();
            if (op.inputs.empty() || outputs.size() != 1 || communicationOf(op) || program->variable(outputs[0]).shape)
                continue;
            const Tensor tensor = tensorInSource(shrinker.open(), source, program->variable(outputs[0]).name);
            if (!tensor.sized())
                continue;
            Program cut = *program;
            Op& input = cut.blocks[0].ops[index] = {.type = "pd_op.data", .outputs = {{"", outputs}}};
            input.attributes.set("shape", tensor.shape());
            input.attributes.set("dtype", std::string(nameOf(tensor.dtype())));
            Scenario candidate = scenario;
            if (shrinker.store(cut, *sourcesOf(candidate)[source]) && shrinker.attempt(std::move(candidate)))
                return true;
        }
    }
    return false;
}

/// A length changes wherever it stands, so that operands still fit. With its multiples too, so do pieces and wholes.
bool shrinkLengths(Shrinker& shrinker) {
    const auto shrinkOne = [&] {
        for (const std::int64_t length : lengthsInPrograms(shrinker)) {
            for (const std::int64_t lower : {std::int64_t{1}, std::int64_t{2}, length / 2, length < 9 ? length - 1 : 1})
                if (lower < length &&
                    (attemptLengths(
                         shrinker, [&](std::int64_t n) { return n > 0 && n % length == 0 ? n / length * lower : n; }) ||
                     attemptLengths(shrinker, [&](std::int64_t n) { return n == length ? lower : n; })))
                    return true;
        }
        return false;
    };
    bool changed = false;
    while (!shrinker.exhausted() && shrinkOne())
        changed = true;
    return changed;
}

} // namespace shardscope
