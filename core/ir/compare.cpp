#include "ir/compare.h"

#include "base/text.h"
#include "base/units.h"
#include "sharding/mesh_algebra.h"

#include <algorithm>
#include <array>
#include <deque>

namespace shardscope {
namespace {

/// What two ops must share to be paired.
enum Trait : std::uint8_t { Origin = 1, Type = 2, Results = 4, Operands = 8 };
/// From the surest to the loosest.
constexpr std::array<int, 6> kRounds = {Origin | Type | Results | Operands,
                                        Origin | Type | Results,
                                        Type | Results | Operands,
                                        Type | Results,
                                        Origin | Type,
                                        Origin | Results};

std::string namesOf(const Program& program, const std::vector<VarId>& ids, std::size_t most = SIZE_MAX) {
    std::vector<std::string> names;
    for (const VarId id : ids)
        if (id != kNoVar)
            names.push_back(program.variable(id).name);
    if (names.size() > most) {
        const std::size_t left = names.size() - most + 1;
        names.resize(most);
        names.back() = fmt::format("{} more", left);
    }
    return join(names, ", ");
}

struct Side {
    const Program& program;
    std::vector<OpRef> ops;
    /// The index of each op's partner on the other side, or -1.
    std::vector<int> partners;
    /// In a program as it was read, each op is its own origin.
    bool isSource = true;

    explicit Side(const Program& own) : program(own) {
        for (int block = 0; block < std::ssize(own.blocks); ++block)
            for (int index = 0; index < std::ssize(own.blocks[block].ops); ++index) {
                ops.push_back({block, index});
                isSource = isSource && !own.op(ops.back()).origin.valid();
            }
        partners.assign(ops.size(), -1);
    }

    /// Nothing if the op lacks one of the traits.
    std::optional<std::string> keyOf(std::size_t index, int traits) const {
        const Op& op = program.op(ops[index]);
        const OpRef origin = (traits & Origin) == 0 ? OpRef() : isSource ? ops[index] : op.origin;
        const std::string results = (traits & Results) != 0 ? namesOf(program, op.allOutputs()) : "";
        if (((traits & Origin) != 0 && !origin.valid()) ||
            ((traits & Results) != 0 && (traits & Operands) == 0 && results.empty()))
            return std::nullopt;
        return fmt::format("{}.{}\n{}\n{}\n{}", origin.block, origin.index, (traits & Type) != 0 ? op.type : "",
                           results, (traits & Operands) != 0 ? namesOf(program, op.allInputs()) : "");
    }
};

void pairUp(Side& before, Side& after, int traits) {
    absl::flat_hash_map<std::string, std::deque<int>> waiting;
    for (std::size_t index = 0; index < before.ops.size(); ++index)
        if (before.partners[index] < 0)
            if (const auto key = before.keyOf(index, traits))
                waiting[*key].push_back(static_cast<int>(index));
    for (std::size_t index = 0; index < after.ops.size() && !waiting.empty(); ++index) {
        const auto key = after.partners[index] < 0 ? after.keyOf(index, traits) : std::nullopt;
        if (const auto found = key ? waiting.find(*key) : waiting.end();
            found != waiting.end() && !found->second.empty()) {
            after.partners[index] = found->second.front();
            before.partners[found->second.front()] = static_cast<int>(index);
            found->second.pop_front();
        }
    }
}

/// Marks a longest rising run among the entries that are not -1.
std::vector<bool> inOrder(const std::vector<int>& partners) {
    std::vector<int> tails;
    std::vector<int> previous(partners.size(), -1);
    for (int index = 0; index < std::ssize(partners); ++index) {
        if (partners[index] < 0)
            continue;
        const auto place =
            std::ranges::lower_bound(tails, partners[index], {}, [&](int tail) { return partners[tail]; });
        previous[index] = place == tails.begin() ? -1 : *(place - 1);
        if (place == tails.end())
            tails.push_back(index);
        else
            *place = index;
    }
    std::vector<bool> kept(partners.size());
    for (int index = tails.empty() ? -1 : tails.back(); index >= 0; index = previous[index])
        kept[index] = true;
    return kept;
}

std::string shapeOf(const Variable& variable) {
    return variable.shape ? formatShape(*variable.shape) : std::string(kUnknownText);
}

std::string typeOf(const Variable& variable) {
    return fmt::format("{} {}{}", nameOf(variable.dtype), shapeOf(variable),
                       variable.layout ? " " + variable.layout->text() : "");
}

std::vector<std::string> detailsOf(const Program& before, const Op& old, const Program& after, const Op& now) {
    std::vector<std::string> details;
    const auto note = [&](std::string_view what, const std::string& from, const std::string& to) {
        if (from != to)
            details.push_back(fmt::format("{}: {} → {}", what, from.empty() ? "none" : from, to.empty() ? "none" : to));
    };
    const auto noteNames = [&](std::string_view what, const std::vector<VarId>& from, const std::vector<VarId>& to) {
        const auto without = [](const Program& own, std::vector<VarId> ids, const Program& other,
                                const std::vector<VarId>& others) {
            std::erase_if(ids, [&](VarId id) {
                return id == kNoVar || std::ranges::find(others, other.find(own.variable(id).name)) != others.end();
            });
            return namesOf(own, ids, 4);
        };
        const std::string gone = without(before, from, after, to);
        const std::string come = without(after, to, before, from);
        if (gone.empty() && come.empty())
            note(what, namesOf(before, from, 4), namesOf(after, to, 4));
        else
            note(what, gone, come);
    };
    note("type", old.type, now.type);
    noteNames("reads", old.allInputs(), now.allInputs());
    noteNames("writes", old.allOutputs(), now.allOutputs());
    for (const VarId id : now.allOutputs())
        if (const VarId was = id == kNoVar ? kNoVar : before.find(after.variable(id).name); was != kNoVar) {
            const Variable& from = before.variable(was);
            const Variable& to = after.variable(id);
            note(to.name, shapeOf(from), shapeOf(to));
            note(to.name, from.layout ? from.layout->placementsText() : "",
                 to.layout ? to.layout->placementsText() : "");
        }
    if (now.sharding) // a rank's final ops have no mesh, which is no news
        note("mesh", old.sharding ? compactText(old.sharding->mesh) : "", compactText(now.sharding->mesh));
    const auto valueOf = [](const Op& op, const std::string& name) {
        const AttributeValue* value = op.attributes.find(name);
        return value != nullptr ? formatAttribute(*value) : std::string();
    };
    for (const Op* op : {&now, &old})
        for (const Attribute& attribute : op->attributes.all())
            if (old.type == now.type && attribute.name != "op_callstack" &&
                (op == &now || !now.attributes.has(attribute.name)))
                note(attribute.name, valueOf(old, attribute.name), valueOf(now, attribute.name));
    return details;
}

} // namespace

std::string_view nameOf(Difference difference) {
    static constexpr std::array<std::string_view, 5> names = {"same", "added", "removed", "moved", "changed"};
    return names[static_cast<std::size_t>(difference)];
}

std::int64_t Comparison::count(Difference difference) const {
    return std::ranges::count(ops, difference, &OpPair::difference);
}

std::string Comparison::summary() const {
    std::vector<std::string> counts;
    for (const Difference difference : {Difference::Added, Difference::Removed, Difference::Moved, Difference::Changed})
        if (const std::int64_t number = count(difference); number > 0)
            counts.push_back(fmt::format("{} {}", counts.empty() ? formatCount(number, "op") : formatCount(number),
                                         nameOf(difference)));
    std::vector<std::string> parts;
    if (!counts.empty())
        parts.push_back(listInWords(counts));
    if (!variables.empty())
        parts.push_back(formatCount(std::ssize(variables), "tensor") + " changed");
    return parts.empty() ? "no difference" : join(parts, "; ");
}

Comparison comparePrograms(const Program& before, const Program& after) {
    Side old(before);
    Side now(after);
    for (const int traits : kRounds)
        if (!old.isSource || !now.isSource || (traits & Origin) == 0) // two files' positions mean nothing to each other
            pairUp(old, now, traits);
    const std::vector<bool> kept = inOrder(now.partners);

    Comparison comparison;
    std::size_t next = 0;
    const auto removeUpTo = [&](std::size_t end) {
        for (; next < end; ++next)
            if (old.partners[next] < 0)
                comparison.ops.push_back({Difference::Removed, old.ops[next], {}, {}});
    };
    for (std::size_t index = 0; index < now.ops.size(); ++index) {
        const int partner = now.partners[index];
        if (partner < 0) {
            comparison.ops.push_back({Difference::Added, {}, now.ops[index], {}});
            continue;
        }
        OpPair pair{Difference::Same, old.ops[partner], now.ops[index], {}};
        pair.details = detailsOf(before, before.op(pair.before), after, after.op(pair.after));
        pair.difference = !kept[index]           ? Difference::Moved
                          : pair.details.empty() ? Difference::Same
                                                 : Difference::Changed;
        if (kept[index])
            removeUpTo(static_cast<std::size_t>(partner));
        comparison.ops.push_back(std::move(pair));
    }
    removeUpTo(old.ops.size());

    for (const Variable& variable : after.variables())
        if (const VarId was = before.find(variable.name); was != kNoVar) {
            const Variable& from = before.variable(was);
            if (from.dtype != variable.dtype || from.shape != variable.shape || from.layout != variable.layout)
                comparison.variables.push_back({variable.name, typeOf(from), typeOf(variable),
                                                from.layout != variable.layout ? variable.layoutReason : ""});
        }
    return comparison;
}

std::string listingOf(const Program& program, const Op& op) {
    const std::string results = namesOf(program, op.allOutputs(), 3);
    return fmt::format("{}{}{}({})", results, results.empty() ? "" : " = ", op.shortType(),
                       namesOf(program, op.allInputs(), 4));
}

} // namespace shardscope
