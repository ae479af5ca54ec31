#include "ps/planning.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

using Integers = std::vector<std::int64_t>;

/// The lookups of one table, or their gradient ops, in program order.
struct Group {
    VarId table = kNoVar;
    std::vector<Op> ops;

    bool has(const Op& op) const {
        return std::ranges::any_of(ops, [&](const Op& own) { return own.origin == op.origin && own.type == op.type; });
    }
    std::vector<VarId> inputs(std::string_view slot) const {
        std::vector<VarId> ids;
        for (const Op& op : ops)
            ids.push_back(op.input(slot).front());
        return ids;
    }
    std::vector<VarId> rows() const {
        std::vector<VarId> ids;
        for (const Op& op : ops)
            ids.push_back(op.output("Out").front());
        return ids;
    }
};

void addToGroup(std::vector<Group>& groups, const Op& op) {
    const VarId table = op.input("W").front();
    const auto found = std::ranges::find(groups, table, &Group::table);
    (found != groups.end() ? *found : groups.emplace_back(Group{table})).ops.push_back(op);
}

/// A heter job fuses only those lookups of a table whose keys' names start with the same letter.
std::vector<Group> pullsOf(const std::vector<Group>& groups, const Config& config, const Program& program) {
    if (!config.isSplit() || config.federated)
        return groups;
    std::vector<Group> pulls;
    for (const Group& group : groups) {
        std::map<std::string, std::size_t> byLetter;
        for (const Op& op : group.ops) {
            const auto [entry, added] = byLetter.emplace(inputName(program, op, "Ids").substr(0, 1), pulls.size());
            if (added)
                pulls.push_back({group.table});
            pulls[entry->second].ops.push_back(op);
        }
    }
    return pulls;
}

bool touches(const std::vector<Slot>& operands, const std::vector<VarId>& ids) {
    return std::ranges::any_of(operands, [&](const Slot& slot) {
        return std::ranges::any_of(slot.variables,
                                   [&](VarId id) { return id != kNoVar && std::ranges::count(ids, id) > 0; });
    });
}

/// The number of ops if none reads them.
std::ptrdiff_t firstReader(const std::vector<Op>& ops, const std::vector<VarId>& ids) {
    return std::ranges::find_if(ops, [&](const Op& op) { return touches(op.inputs, ids); }) - ops.begin();
}

/// -1 if no op writes them.
std::ptrdiff_t lastWriter(const std::vector<Op>& ops, const std::vector<VarId>& ids) {
    return ops.rend() - std::find_if(ops.rbegin(), ops.rend(), [&](const Op& op) { return touches(op.outputs, ids); }) -
           1;
}

/// One pull needs all its keys before any of its rows is read. This moves the ops that compute late keys, with their
/// ancestors, ahead of the first reader. It stops at a key that depends on the table's own rows.
void hoistKeys(std::vector<Op>& ops, const Group& group, const std::string& table) {
    const std::vector<VarId> keys = group.inputs("Ids"), rows = group.rows();
    if (std::ranges::any_of(ops, [&](const Op& op) { return touches(op.outputs, keys) && touches(op.inputs, rows); }))
        return;
    std::ptrdiff_t reader = firstReader(ops, rows);
    for (std::ptrdiff_t producer = reader + 1; producer < std::ssize(ops); ++producer) {
        if (!touches(ops[producer].outputs, keys))
            continue;
        std::vector<std::ptrdiff_t> moved = {producer};
        std::vector<VarId> needed = ops[producer].allInputs();
        for (std::ptrdiff_t index = producer - 1; index >= reader; --index) {
            if (!touches(ops[index].outputs, needed))
                continue;
            if (touches(ops[index].inputs, rows))
                return;
            moved.push_back(index);
            std::ranges::copy(ops[index].allInputs(), std::back_inserter(needed));
        }
        std::ranges::reverse(moved);
        for (const std::ptrdiff_t index : moved) {
            if (ops[index].reason.empty())
                ops[index].reason = fmt::format("Moved up, so that all keys of '{}' are ready for one pull.", table);
            std::rotate(ops.begin() + reader, ops.begin() + index, ops.begin() + index + 1);
            ++reader;
        }
    }
}

/// A pull or a push, with what it takes over from the first op of its group.
Op tableOp(std::string type, const Op& first, int table) {
    Op op{.type = std::move(type), .role = first.role, .source = first.source, .origin = first.origin};
    op.attributes.set("table_id", std::int64_t{table});
    op.attributes.set("padding_idx", first.attributes.integer("padding_idx").value_or(-1));
    op.attributes.set("is_distributed", first.attributes.flag("is_distributed").value_or(false));
    return op;
}

Op pullOf(const Group& group, const Op& first, int table, bool test, std::string reason) {
    Op pull = tableOp("distributed_lookup_table", first, table);
    pull.inputs = {{"Ids", group.inputs("Ids")}, {"W", {group.table}}};
    pull.outputs = {{"Outputs", group.rows()}};
    pull.attributes.set("lookup_table_version", first.type);
    pull.attributes.set("is_test", test);
    pull.origin = group.ops.front().origin;
    pull.source = group.ops.front().source;
    pull.reason = std::move(reason);
    return pull;
}

std::ptrdiff_t firstMember(const std::vector<Op>& ops, const Group& group) {
    return std::ranges::find_if(ops, [&](const Op& op) { return group.has(op); }) - ops.begin();
}

/// Replaces a table's lookups by one pull. If their keys and rows allow none, it leaves them and gives false.
bool fuse(Draft& draft, const Group& group, int table, bool test) {
    const std::string name = draft.main.variable(group.table).name;
    hoistKeys(draft.ops(), group, name);
    if (firstReader(draft.ops(), group.rows()) <= lastWriter(draft.ops(), group.inputs("Ids")))
        return false;
    const std::ptrdiff_t first = firstMember(draft.ops(), group);
    draft.remove(draft.main, fmt::format("The rows of '{}' are pulled from the servers.", name),
                 [&](const Op& op) { return group.has(op); });
    const std::ptrdiff_t producer = lastWriter(draft.ops(), group.inputs("Ids"));
    draft.ops().insert(
        draft.ops().begin() + (producer >= 0 || test ? producer + 1 : first),
        pullOf(group, group.ops.front(), table, test,
               fmt::format("Pulls the rows of '{}' for {}.", name, formatCount(std::ssize(group.ops), "lookup"))));
    return true;
}

void pullOneByOne(Draft& draft, const Group& group, int table) {
    const std::string reason = fmt::format("Pulls rows of '{}' for one lookup, since some keys depend on its rows.",
                                           draft.main.variable(group.table).name);
    for (Op& op : draft.ops()) {
        if (!group.has(op))
            continue;
        draft.removed.emplace_back(op).reason = "Its rows are pulled from the servers.";
        op = pullOf({group.table, {op}}, group.ops.front(), table, false, reason);
    }
}

Result<void> pullOnGpu(Planning& planning, Draft& draft, const std::vector<Group>& groups) {
    Group all;
    Integers widths;
    for (const Group& group : groups) {
        hoistKeys(draft.ops(), group, draft.main.variable(group.table).name);
        std::ranges::copy(group.ops, std::back_inserter(all.ops));
        widths.resize(all.ops.size(), draft.main.variable(group.table).shape->back());
    }
    const std::ptrdiff_t first = firstMember(draft.ops(), all);
    draft.remove(draft.main, "Its rows are pulled from the GPU's table.", [&](const Op& op) { return all.has(op); });
    // Paddle's check lets a producer at index 0 through.
    for (const Op& op : all.ops)
        if (const std::string key = inputName(draft.main, op, "Ids");
            lastWriter(draft.ops(), {op.input("Ids").front()}) > 0)
            return planning.refuse("computed_keys",
                                   fmt::format("GPU-PS loads its keys from the data, but '{}' is computed.", key),
                                   "Compute the keys when the data is prepared.", placeOf(draft.main, op, key));
    for (const Op& op : all.ops)
        if (const std::string key = inputName(draft.main, op, "Ids"); !parseInteger(key))
            return planning.refuse("slot_name",
                                   fmt::format("GPU-PS needs slots named by numbers, but one is '{}'.", key),
                                   "Name each input of ids by its slot's number.", placeOf(draft.main, op, key));
    Op pull{.type = "pull_gpups_sparse",
            .inputs = {{"Ids", all.inputs("Ids")}, {"W", {}}},
            .outputs = {{"Out", all.rows()}},
            .origin = all.ops.front().origin,
            .reason = "Pulls the rows of every slot from the GPU's table."};
    pull.attributes.set("size", widths);
    pull.attributes.set("is_distributed", true);
    pull.attributes.set("is_sparse", true);
    draft.ops().insert(draft.ops().begin() + first, std::move(pull));
    return {};
}

VarId addCounter(Planning& planning, Draft& draft, std::string name, double value, std::string_view what) {
    if (planning.request.corrected)
        name = draft.main.freshName(name);
    else if (draft.main.find(name) != kNoVar)
        planning.warn("input_overwritten",
                      fmt::format("Paddle overwrites the program's own '{}' with the constant {:g}.", name, value),
                      "Rename the variable, or name it in a ShowClickEntry.", {.variable = name});
    const VarId id = draft.main.add({.name = name, .dtype = DType::Float32, .shape = Shape{1}, .stopGradient = true});
    constexpr std::int64_t kFloat32 = 5;
    Op fill{.type = "fill_constant",
            .outputs = {{"Out", {id}}},
            .reason = fmt::format("With no show-click entry, each key counts {:g} {}.", value, what)};
    fill.attributes.set("shape", Integers{1});
    fill.attributes.set("dtype", kFloat32);
    fill.attributes.set("value", value);
    draft.ops().insert(draft.ops().begin(), std::move(fill));
    return id;
}

/// The entry of the first gradient op decides for every table.
std::pair<VarId, VarId> showAndClick(Planning& planning, Draft& draft, const std::vector<Group>& pushes) {
    const std::string entry = pushes.front().ops.front().attributes.string("entry").value_or("");
    if (const auto parts = split(entry, ':'); parts.size() == 3 && parts[0] == "show_click_entry") {
        const VarId show = draft.main.find(parts[1]), click = draft.main.find(parts[2]);
        if (show != kNoVar && click != kNoVar) {
            draft.showClick = {std::string(parts[1]), std::string(parts[2])};
            return {show, click};
        }
    }
    for (const Group& group : pushes)
        if (const Op& op = group.ops.front();
            op.attributes.string("entry").value_or("").starts_with("show_click_entry"))
            planning.warn(
                "entry_ignored",
                fmt::format("The show-click entry of '{}' is not used.", draft.main.variable(group.table).name),
                "Put it on the program's last lookup, and name two variables that exist.", placeOf(draft.main, op));
    const VarId show = addCounter(planning, draft, "show", 1, "show");
    return {show, addCounter(planning, draft, "clk", 0, "clicks")};
}

/// A saved lookup holds `slot` twice: the user's value, and then a 0 that Paddle reads.
std::int64_t slotOf(Planning& planning, const Program& program, const Group& lookups, const Op& gradient) {
    const std::int64_t read = gradient.attributes.integer("slot").value_or(0);
    for (const Op& op : lookups.ops) {
        const auto first = std::ranges::find(op.attributes.all(), "slot", &Attribute::name);
        if (op.input("Ids").front() != gradient.input("Ids").front() || first == op.attributes.all().end())
            continue;
        const auto* meant = std::get_if<std::int64_t>(&first->value);
        const std::int64_t last = op.attributes.integer("slot").value_or(0);
        if (meant == nullptr || *meant == last)
            continue;
        if (planning.request.corrected)
            return *meant;
        planning.warn("slot_lost",
                      fmt::format("Every push to '{}' says slot {}, whatever slot its lookups name.",
                                  program.variable(lookups.table).name, last),
                      "Do not filter or group saved rows by slot.", placeOf(program, op));
        return last;
    }
    return read;
}

std::int64_t addPushes(Planning& planning, Draft& draft, const std::vector<Group>& pulls) {
    std::vector<Group> pushes;
    for (const Op& op : draft.ops()) {
        if (op.type != "lookup_table_grad" && op.type != "lookup_table_v2_grad")
            continue;
        const auto pull = std::ranges::find(pulls, op.input("W").front(), &Group::table);
        if (pull != pulls.end() && std::ranges::count(pull->inputs("Ids"), op.input("Ids").front()) > 0)
            addToGroup(pushes, op);
    }
    if (pushes.empty())
        return 0;
    const bool cvm = std::ranges::count(draft.ops(), "cvm", &Op::type) > 0;
    const auto [show, click] = showAndClick(planning, draft, pushes);
    for (const Group& group : pushes) {
        const Variable& table = draft.main.variable(group.table);
        const Op& first = group.ops.front();
        Integers slotNumbers;
        for (const Op& op : group.ops)
            slotNumbers.push_back(
                slotOf(planning, draft.main, *std::ranges::find(pulls, group.table, &Group::table), op));
        Op push = tableOp("distributed_push_sparse", first, planning.sparseContext(table.name)->table);
        push.inputs = {{"Ids", group.inputs("Ids")}, {"Shows", {show}}, {"Clicks", {click}}};
        // Paddle names the gradients that a push reads in its output slot.
        push.outputs = {{"Outputs", group.inputs("Out@GRAD")}};
        push.attributes.set("size", table.shape->back());
        push.attributes.set("use_cvm_op", cvm);
        push.attributes.set("slots", slotNumbers);
        push.reason = fmt::format("Pushes the gradients of {} to '{}'.", formatCount(std::ssize(group.ops), "lookup"),
                                  table.name);
        draft.remove(draft.main, fmt::format("The gradient of '{}' is pushed row by row.", table.name),
                     [&](const Op& op) { return group.has(op); });
        draft.ops().push_back(std::move(push));
    }
    return std::ssize(pushes);
}

} // namespace

Result<std::string> distributeLookups(Planning& planning, Draft& draft) {
    std::vector<Group> groups;
    for (const Op& op : draft.ops()) {
        const std::string table = inputName(draft.main, op, "W");
        if (!isRemoteLookup(op) || planning.isLocal(table))
            continue;
        if (planning.sparseContext(table) == nullptr)
            return planning.refuse(
                "frozen_table", fmt::format("No optimizer trains '{}', so Paddle has no table for its lookup.", table),
                "Make it trainable with a rule whose rate is 0, or make it dense.", placeOf(draft.main, op, table));
        addToGroup(groups, op);
    }
    if (groups.empty())
        return "There is no remote lookup.";
    if (planning.request.config.gpu && planning.plan.mode != Mode::Geo) {
        SS_TRY(pullOnGpu(planning, draft, groups));
        return fmt::format("One pull serves {}.", formatCount(std::ssize(groups), "table"));
    }
    for (const Group& group : pullsOf(groups, planning.request.config, draft.main))
        if (const int id = planning.sparseContext(draft.main.variable(group.table).name)->table;
            !fuse(draft, group, id, false))
            pullOneByOne(draft, group, id);
    const std::int64_t pushes = addPushes(planning, draft, groups);
    return fmt::format("The lookups of {} become {} and {}.", formatCount(std::ssize(groups), "table"),
                       formatCount(std::ranges::count(draft.ops(), "distributed_lookup_table", &Op::type), "pull"),
                       formatCount(pushes, "push", "pushes"));
}

Result<Program> rewriteForInference(Planning& planning, const Program& forward) {
    Draft draft{.main = withOrigins(forward)};
    std::vector<Group> groups;
    for (const Op& op : draft.ops())
        if (isRemoteLookup(op))
            addToGroup(groups, op);
    for (const Group& group : groups) {
        const std::string name = draft.main.variable(group.table).name;
        const Place place{.variable = name, .source = forward.locationOf(group.ops.front())};
        const SendContext* context = planning.sparseContext(name);
        if (context == nullptr)
            return planning.refuse("unknown_table",
                                   fmt::format("The inference program reads '{}', which the job does not train.", name),
                                   "Give the table the name that it has in training.", place);
        constexpr std::string_view kLetters = "@GRAD";
        if (!planning.request.corrected &&
            (name.find_first_not_of(kLetters) != 0 || name.find_last_not_of(kLetters) != name.size() - 1))
            return planning.refuse("table_name_stripped",
                                   fmt::format("DistributedInfer strips the letters of '@GRAD' from both ends of '{}', "
                                               "and then cannot find the table.",
                                               name),
                                   "Use a name that neither starts nor ends with G, R, A or D.", place);
        if (!fuse(draft, group, context->table, true))
            return planning.refuse(
                "lookups_not_fusable",
                fmt::format("DistributedInfer pulls '{}' once, but some of its keys depend on its rows.", name),
                "Use a second table for the later lookups.", place);
    }
    return std::move(draft.main);
}

} // namespace shardscope::ps
