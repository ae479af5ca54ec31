#include "tests/analysis/mutations.h"

#include "ops/communication.h"
#include "ops/evaluate.h"
#include "ops/registry.h"

#include <algorithm>
#include <numeric>

namespace shardscope::test {
namespace {

/// One rank's program while it is being changed at one op.
class Surgery {
public:
    Surgery(const Program& original, int index, RandomKey key) : program(original), random(key), m_index(index) {}

    void moveTo(int index) { m_index = index; }
    Op& op() { return ops()[m_index]; }
    bool is(std::initializer_list<std::string_view> names) {
        return std::ranges::count(names, canonicalName(op())) > 0;
    }
    bool reduces() {
        const auto comm = communicationOf(op());
        return comm && comm->kind == CommKind::AllReduce && comm->reduce == ReduceOp::Sum;
    }
    bool computes() {
        return op().role != OpRole::Optimize && schemaOf(op()) != nullptr && !op().allInputs().empty() &&
               !op().type.starts_with("builtin.") && result() != kNoVar;
    }
    /// Its first result that is a float tensor and that some op reads.
    VarId result() {
        for (const VarId id : op().allOutputs())
            if (const Variable& variable = program.variable(id);
                isFloating(variable.dtype) && variable.kind == VarKind::Dense && readerOf(id, m_index + 1) >= 0)
                return id;
        return kNoVar;
    }
    bool isAlike(VarId a, VarId b) const {
        const Variable &x = program.variable(a), &y = program.variable(b);
        return a != kNoVar && x.shape && x.shape == y.shape && x.dtype == y.dtype && x.kind == y.kind;
    }

    /// Its readers get its operand instead.
    bool bypass() {
        const VarId from = result(), to = op().allInputs().empty() ? kNoVar : op().allInputs().front();
        if (from == kNoVar || to == kNoVar || !isAlike(from, to))
            return false;
        acceptReaderOf(from, -1);
        ops().erase(ops().begin() + m_index);
        redirect(from, to, m_index);
        return true;
    }
    /// Puts `make(x, y)` after it, where x is its result and y is what the readers now get.
    bool append(const std::function<Op(VarId, VarId)>& make) {
        const VarId from = result();
        if (from == kNoVar)
            return false;
        VarId to = from;
        if (op().dialect == Dialect::Pir) {
            Variable copy = program.variable(from);
            copy.name = program.freshName("%planted");
            to = program.add(copy);
            redirect(from, to, m_index + 1);
        }
        Op added = make(from, to);
        added.role = op().role;
        ops().insert(ops().begin() + ++m_index, std::move(added));
        return changed();
    }
    bool changed() {
        accepted.insert({0, m_index});
        for (const VarId id : op().allOutputs())
            acceptReaderOf(id, 0);
        return true;
    }
    /// An earlier result that could stand in for `id`.
    VarId lookalikeOf(VarId id) {
        for (int index = m_index - 1; index >= 0; --index)
            for (const VarId other : ops()[index].allOutputs())
                if (other != id && isAlike(other, id) && ops()[index].role == op().role &&
                    readerOf(other, index + 1) >= 0)
                    return other;
        return kNoVar;
    }

    Program program;
    RandomKey random;
    std::set<OpRef> accepted;

private:
    std::vector<Op>& ops() { return program.blocks[0].ops; }
    /// The op of `block` that first reads `id`, itself or in a block of its own.
    int readerOf(VarId id, int from, int block = 0) {
        const std::vector<Op>& list = program.blocks[block].ops;
        for (int index = from; index < std::ssize(list); ++index)
            if (std::ranges::count(list[index].allInputs(), id) >
                    std::ranges::count(shapeOnlyInputsOf(list[index]), id) ||
                std::ranges::any_of(list[index].blocks, [&](int inner) { return readerOf(id, 0, inner) >= 0; }))
                return index;
        return -1;
    }
    void acceptReaderOf(VarId id, int shift) {
        const int reader = readerOf(id, m_index + 1);
        if (reader < 0)
            return;
        accepted.insert({0, reader + shift});
        for (const int inner : ops()[reader].blocks)
            accepted.insert({inner, readerOf(id, 0, inner)});
    }
    void redirect(VarId from, VarId to, int first) {
        for (Block& block : program.blocks)
            for (Op& reader : std::span(block.ops).subspan(&block == &program.blocks[0] ? first : 0))
                for (Slot& slot : reader.inputs)
                    std::ranges::replace(slot.variables, from, to);
    }

    int m_index;
};

bool appendScale(Surgery& s, double factor, double bias) {
    Attributes attributes;
    attributes.set("scale", factor);
    attributes.set("bias", bias);
    return s.computes() && s.append([&](VarId x, VarId y) {
        return makeOp(s.op().dialect, "scale", {{"x", {x}}}, {{"out", {y}}}, attributes);
    });
}

bool retype(Surgery& s, std::initializer_list<std::pair<std::string_view, std::string_view>> changes) {
    for (const auto& [from, to] : changes) {
        if (s.op().type == from) {
            s.op().type = to;
            return s.changed();
        }
    }
    return false;
}

/// The op of `other` that has the type and the results of op `index` of `model`, after as many such; else -1.
int likeOf(const Program& model, int index, const Program& other) {
    const auto signature = [](const Program& program, int at) {
        std::string text = program.op({0, at}).type;
        for (const VarId id : program.op({0, at}).allOutputs())
            text += " " + program.variable(id).name;
        return text;
    };
    const std::string wanted = signature(model, index);
    int earlier = 0;
    for (int at = 0; at < index; ++at)
        earlier += signature(model, at) == wanted ? 1 : 0;
    for (int at = 0; at < std::ssize(other.blocks[0].ops); ++at)
        if (signature(other, at) == wanted && earlier-- == 0)
            return at;
    return -1;
}

struct MutationKind {
    std::string name;
    /// A call must change alike on all its members, or the job would only hang.
    bool onAllRanks;
    bool (*plant)(Surgery&);
};

const std::vector<MutationKind>& allKinds() {
    static const std::vector<MutationKind> kinds = {
        {"drop a reduction", true, [](Surgery& s) { return s.reduces() && s.bypass(); }},
        {"repeat a reduction", true,
         [](Surgery& s) {
             return s.reduces() && s.append([&](VarId x, VarId y) {
                 Op again = s.op();
                 again.inputs.front().variables = {x};
                 again.outputs.front().variables = {y};
                 return again;
             });
         }},
        {"reduce by max", true,
         [](Surgery& s) {
             if (!s.reduces())
                 return false;
             s.op().attributes.set("reduce_type", std::int64_t{1});
             return retype(s, {{"c_allreduce_sum", "c_allreduce_max"}}) || s.changed();
         }},
        {"drop a scale", false, [](Surgery& s) { return s.is({"scale"}) && s.bypass(); }},
        {"change a scale", false,
         [](Surgery& s) {
             if (!s.is({"scale"}))
                 return false;
             setCanonicalAttribute(s.op(), "scale",
                                   s.op().attributes.real("scale").value_or(1) * (s.random.bits(0) % 2 ? 0.5 : 1.5));
             return s.changed();
         }},
        {"add a factor", false, [](Surgery& s) { return appendScale(s, s.random.bits(0) % 2 ? 2 : 0.9, 0); }},
        {"add an offset", false, [](Surgery& s) { return appendScale(s, 1, 0.05); }},
        {"skip an op", false,
         [](Surgery& s) {
             return s.is({"gelu", "relu", "add", "softmax", "square", "tanh", "silu"}) && s.bypass();
         }},
        {"use another op", false,
         [](Surgery& s) {
             return retype(s, {{"gelu", "relu"},
                               {"elementwise_add", "elementwise_sub"},
                               {"elementwise_mul", "elementwise_div"},
                               {"pd_op.relu", "pd_op.tanh"},
                               {"pd_op.add", "pd_op.subtract"},
                               {"pd_op.multiply", "pd_op.add"}});
         }},
        {"change an attribute", false,
         [](Surgery& s) {
             if (s.is({"layer_norm"}))
                 s.op().attributes.set("epsilon", 0.1);
             else if (s.is({"softmax"}))
                 s.op().attributes.set("axis", std::int64_t{-2});
             else if (s.is({"adam", "adamw"}))
                 setCanonicalAttribute(s.op(), "epsilon", 0.05);
             else
                 return false;
             return s.changed();
         }},
        {"swap two operands", false,
         [](Surgery& s) {
             std::vector<Slot>& inputs = s.op().inputs;
             if (!s.is({"subtract", "divide", "gelu_grad", "square_grad"}) || inputs.size() < 2 ||
                 inputs[0].variables.empty() || inputs[1].variables.empty() ||
                 !s.isAlike(inputs[0].variables[0], inputs[1].variables[0]))
                 return false;
             std::swap(inputs[0].variables, inputs[1].variables);
             return s.changed();
         }},
        {"read another tensor", false,
         [](Surgery& s) {
             if (!s.computes() || s.op().inputs.front().variables.empty() || !shapeOnlyInputsOf(s.op()).empty())
                 return false;
             VarId& operand = s.op().inputs.front().variables.front();
             const VarId other = s.lookalikeOf(operand);
             operand = other == kNoVar ? operand : other;
             return other != kNoVar && s.changed();
         }},
        {"permute shards", false,
         [](Surgery& s) {
             for (Slot& slot : s.is({"concat"}) ? s.op().inputs : s.op().outputs) {
                 if (s.is({"concat", "split"}) && slot.variables.size() > 1 &&
                     s.isAlike(slot.variables[0], slot.variables[1])) {
                     std::swap(slot.variables[0], slot.variables[1]);
                     return s.changed();
                 }
             }
             return false;
         }},
    };
    return kinds;
}

} // namespace

std::vector<std::string> mutationKinds() {
    std::vector<std::string> names;
    for (const MutationKind& kind : allKinds())
        names.push_back(kind.name);
    return names;
}

std::optional<Mutant> mutate(const Job& job, const std::string& kind, RandomKey key) {
    const MutationKind& chosen = *std::ranges::find(allKinds(), kind, &MutationKind::name);
    const auto first = static_cast<Rank>(key.bits(0) % job.ranks.size());
    const Program& model = *job.ranks[first].main;
    const std::size_t count = model.blocks[0].ops.size();
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int index) { return key.with("op").bits(index); });
    for (Surgery trial(model, 0, key); const int index : order) {
        trial.moveTo(index);
        if (!chosen.plant(trial))
            continue;
        const Op& op = model.op({0, index});
        const bool everywhere = chosen.onAllRanks || key.bits(1) % 2 == 0;
        Mutant mutant{job, fmt::format("{} at op {} ({}) of rank {}{}", kind, index, op.type, first,
                                       everywhere ? " and its like" : "")};
        for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
            const Program& program = *job.ranks[rank].main;
            const int own = likeOf(model, index, program);
            Surgery surgery(program, own, key);
            if (own >= 0 && (rank == first || everywhere) && chosen.plant(surgery)) {
                mutant.job.ranks[rank].main = std::make_shared<const Program>(std::move(surgery.program));
                mutant.accepted[rank] = std::move(surgery.accepted);
            }
        }
        return mutant;
    }
    return std::nullopt;
}

} // namespace shardscope::test
