#include "ps/planning.h"

#include "base/text.h"
#include "ps/own_updates.h"

#include <algorithm>
#include <set>

namespace shardscope::ps {
namespace {

constexpr std::int64_t kOptimizeRole = 2;
constexpr std::int64_t kLearningRateRole = 16;

std::int64_t roleCode(const Op& op) {
    return op.attributes.integer("op_role").value_or(op.role == OpRole::Optimize ? kOptimizeRole : 0);
}

bool inScope(const Op& op, std::string_view scope) {
    return op.attributes.string("op_namescope").value_or("").find(scope) != std::string::npos;
}

bool hasKnownShape(const Program& program, VarId id) {
    return id != kNoVar && program.variable(id).shape && elementCount(*program.variable(id).shape) >= 0;
}

/// The passes rely on these slots and shapes, which a damaged or hand-written file may lack.
Result<void> checkProgram(const Program& program) {
    for (const Op& op : program.blocks.front().ops) {
        if (op.dialect != Dialect::Desc)
            return fail(program.locationOf(op), "Paddle's parameter server takes a ProgramDesc, and not PIR or a "
                                                "sketch; save the program with FLAGS_enable_pir_api=0");
        const bool gradient = op.type == "lookup_table_grad" || op.type == "lookup_table_v2_grad";
        if (!isLookup(op) && !gradient)
            continue;
        const VarId table = firstOf(op.input("W"));
        const bool hasRows = firstOf(gradient ? op.input("Out@GRAD") : op.output("Out")) != kNoVar;
        if (table == kNoVar || firstOf(op.input("Ids")) == kNoVar || !hasRows)
            return fail(program.locationOf(op), "a '{}' op lacks its table, its ids or its rows", op.type);
        if (const auto& shape = program.variable(table).shape; !shape || shape->size() != 2 || shape->back() < 1)
            return fail(program.locationOf(op), "the table '{}' needs a height and a width",
                        program.variable(table).name);
    }
    return {};
}

Result<void> chooseMode(Planning& planning) {
    const Config& config = planning.request.config;
    const Place place{.source = config.where};
    const bool synchronous = config.mode == Mode::Sync || config.mode == Mode::HalfAsync;
    if (config.kSteps < 0)
        return planning.refuse("no_mode", "With k_steps below 0, Paddle runs none of its parameter-server passes.",
                               "Set a_sync on the strategy, which sets k_steps to 0.", place);
    if (synchronous && config.kSteps > 0)
        return planning.refuse(
            "mode_conflict",
            fmt::format("k_steps is {}, which asks for GEO, but the mode is {}.", config.kSteps, nameOf(config.mode)),
            "Use the mode geo, or remove k_steps.", place);
    if (config.mode == Mode::Geo && config.kSteps == 0)
        return planning.refuse("mode_conflict", "GEO needs k_steps above 0; without it Paddle runs async.",
                               "Set strategy.a_sync_configs.k_steps.", place);
    Plan& plan = planning.plan;
    plan.mode = config.kSteps > 0 ? Mode::Geo : config.mode;
    plan.communicator = communicatorFlags(config, plan.mode);
    const bool downpour = plan.mode == Mode::Async && !config.gpu;
    plan.trainerClass = downpour ? "DistMultiTrainer" : "MultiTrainer";
    plan.workerClass = downpour ? "DownpourLite" : "Hogwild";
    if (config.isSplit()) {
        plan.trainerClass = "HeterPipelineTrainer";
        plan.workerClass = "HeterSection";
    }
    return {};
}

/// Every trained parameter as a context of its own, in the order of the optimizer's ops.
Result<std::vector<SendContext>> parametersOf(const Program& program, int index) {
    std::set<std::string> sparse, distributed, seen;
    for (const Op& op : program.blocks.front().ops) {
        if (isRemoteLookup(op))
            sparse.insert(inputName(program, op, "W"));
        if (isLookup(op) && op.attributes.flag("is_distributed").value_or(false))
            distributed.insert(inputName(program, op, "W"));
    }
    std::vector<SendContext> found;
    for (const Op& op : program.blocks.front().ops) {
        const auto pair = op.attributes.strings("op_role_var").value_or(std::vector<std::string>());
        if (!isOptimizerOp(op) || pair.size() < 2 || !seen.insert(pair[0]).second)
            continue;
        const std::string& name = pair[0];
        const VarId id = program.find(name);
        if (id == kNoVar || program.find(pair[1]) == kNoVar || !(sparse.contains(name) || hasKnownShape(program, id)))
            return fail(program.locationOf(op), "'{}' and its gradient '{}' must be declared, with a known shape", name,
                        pair[1]);
        SendContext context{.name = pair[1], .program = index, .parameters = {name}, .gradients = {pair[1]}};
        context.sections = *program.variable(id).shape;
        context.sparse = sparse.contains(name);
        context.distributed = context.sparse && distributed.contains(name);
        context.dataNorm = !context.sparse && (name.ends_with(".batch_size") || name.ends_with(".batch_sum") ||
                                               name.ends_with(".batch_square_sum"));
        if (context.distributed)
            context.sections.front() = 0;
        found.push_back(std::move(context));
    }
    if (found.empty())
        return fail(Location{program.file}, "the program has no optimizer ops; save it after 'minimize'");
    return found;
}

/// Table ids go to all programs' sparse parameters first, then to each program's dense and data-norm gradients. A split
/// job has a table for each dense gradient, since its stages send them apart.
Result<void> buildContexts(Planning& planning) {
    std::vector<SendContext>& sends = planning.plan.sends;
    std::vector<SendContext> dense;
    for (int index = 0; index < std::ssize(planning.request.programs); ++index) {
        SendContext plain{.name = "Dense@GRAD_", .program = index, .sections = {0}};
        SendContext norms{.name = "DataNorm@GRAD_", .program = index, .sections = {0}, .dataNorm = true};
        for (SendContext& one : SS_TRY(parametersOf(*planning.request.programs[index].main, index))) {
            if (!one.sparse && planning.request.config.isSplit()) {
                one.sections = {elementCount(one.sections)};
                dense.push_back(std::move(one));
            } else if (!one.sparse) {
                SendContext& merged = one.dataNorm ? norms : plain;
                merged.parameters.push_back(one.parameters.front());
                merged.gradients.push_back(one.gradients.front());
                merged.sections.front() += elementCount(one.sections);
            } else if (planning.sparseContext(one.parameters.front()) == nullptr) {
                one.table = static_cast<int>(sends.size());
                sends.push_back(std::move(one));
            }
        }
        for (const SendContext* merged : {&plain, &norms})
            if (!merged->parameters.empty())
                dense.push_back(*merged);
    }
    for (SendContext& merged : dense) {
        merged.table = static_cast<int>(sends.size());
        if (!planning.request.config.isSplit())
            merged.name += std::to_string(merged.table);
        sends.push_back(std::move(merged));
    }
    // Paddle never builds this context, and so its servers keep their first rate.
    const Config& config = planning.request.config;
    if (planning.request.corrected && !config.scheduler.empty() && planning.plan.mode != Mode::Geo && !config.gpu &&
        !config.isSplit())
        sends.push_back({.name = "@PS_STEP_COUNTER@",
                         .table = static_cast<int>(sends.size()),
                         .sections = {1},
                         .stepCounter = true});
    return {};
}

void warnOfSettings(Planning& planning) {
    const Config& config = planning.request.config;
    const Mode mode = planning.plan.mode;
    for (const Setting& setting : config.ignored)
        planning.warn("ignored_setting", fmt::format("Paddle ignores '{}' without a word.", setting.key), setting.why,
                      {.source = setting.where});
    for (const Setting& flag : config.unmodelled)
        planning.warn("flag_not_modelled",
                      fmt::format("{} changes nothing here{}", flag.key, flag.why.empty() ? "." : flag.why),
                      "Remove it.", {.source = flag.where});
    std::vector<std::string> tables;
    for (const SendContext& context : planning.plan.sends)
        if (context.sparse)
            tables.push_back(context.parameters.front());
    const auto check = [&](const std::string& name, const Location& where) {
        if (std::ranges::count(tables, name) == 0)
            planning.warn(
                "ignored_setting", fmt::format("The strategy names '{}', which is no sparse table of this job.", name),
                tables.empty() ? "Remove it." : fmt::format("Name one of {}.", listInWords(tables)), {.source = where});
    };
    for (const TableConfig& table : config.tables)
        check(table.name, table.where);
    for (const std::string& name : config.localSparse)
        check(name, config.where);
    for (const auto& [name, value] : config.environment) {
        constexpr std::string_view kPrefix = "FLAGS_communicator_";
        if (!name.starts_with(kPrefix))
            continue;
        const Setting* flag = planning.plan.communicator.find(name.substr(kPrefix.size()));
        if (flag == nullptr || flag->value != AttributeValue(value))
            planning.warn("ignored_setting", fmt::format("{} has no effect in the mode {}.", name, nameOf(mode)),
                          flag != nullptr ? "Set CPU_NUM instead." : "Remove it.", {.source = config.where});
    }
    if (mode == Mode::Geo && tables.empty())
        planning.warn("geo_sends_nothing", "With no sparse table a GEO trainer has no send, so it trains alone.",
                      "Use the mode async, or make an embedding sparse.", {.source = config.where});
    if ((mode == Mode::Sync || mode == Mode::HalfAsync) && !config.gpu)
        planning.warn("sync_mode_crashes",
                      mode == Mode::Sync ? "In Paddle 2.6.2 and 3.0.0 a sync trainer crashes at its first send_barrier."
                                         : "No strategy selects half-async in Paddle 2.6.2 or 3.0.0.",
                      "On a real cluster, use async or geo.", {.source = config.where});
}

/// Servers rebuild the optimizer from its type and first rate, so all else that its ops did is lost.
void warnOfLostUpdates(Planning& planning, const Program& program) {
    const Config& config = planning.request.config;
    const bool geo = planning.plan.mode == Mode::Geo;
    const auto onServer = [&](const std::string& name) {
        return geo ? !config.localSparse.empty() && planning.isRemote(name)
                   : !config.gpu || planning.sparseContext(name) != nullptr;
    };
    std::set<VarId> computed;
    std::vector<std::string> decayed, ownRate;
    bool any = false;
    for (const Op& op : program.blocks.front().ops) {
        const auto pair = op.attributes.strings("op_role_var").value_or(std::vector<std::string>());
        if (isOptimizerOp(op) && !pair.empty() && onServer(pair.front())) {
            any = true;
            if (inScope(op, "regularization") && std::ranges::count(decayed, pair.front()) == 0)
                decayed.push_back(pair.front());
            if (computed.contains(firstOf(op.input("LearningRate"))))
                ownRate.push_back(pair.front());
        }
        for (const VarId id : op.allOutputs())
            if (id != kNoVar)
                computed.insert(id);
    }
    if (any && !config.scheduler.empty() && !planning.plan.sends.back().stepCounter)
        planning.warn("scheduler_ignored",
                      fmt::format("The servers keep the first learning rate; {} never reaches them.", config.scheduler),
                      "Use a constant rate, or GEO, whose trainers keep their optimizer.", {.source = config.where});
    if (planning.request.corrected) {
        const OwnUpdates updates = ownUpdatesOf(program);
        std::erase_if(decayed, [&](const std::string& name) {
            return planning.sparseContext(name) == nullptr || updates.at(name).l1 != 0 || updates.at(name).l2 != 0;
        });
        std::erase_if(ownRate, [&](const std::string& name) { return updates.at(name).rate.has_value(); });
    }
    if (!decayed.empty())
        planning.warn("weight_decay_dropped",
                      fmt::format("The weight decay of {} is removed with the optimizer.", listInWords(decayed, 3)),
                      "Add the penalty to the loss.", {.variable = decayed.front()});
    if (!ownRate.empty())
        planning.warn(
            "own_rate_dropped",
            fmt::format("The servers ignore the learning rate that is computed for {}.", listInWords(ownRate, 3)),
            "Give a sparse table its rate in its rule; dense parameters share one.", {.variable = ownRate.front()});
}

/// In Paddle's order, so that the first refusal is the one that it raises.
Result<void> fillPlan(Planning& planning) {
    const Request& request = planning.request;
    for (const ProgramPair& pair : request.programs) {
        SS_TRY(checkProgram(*pair.main));
        if (!pair.startup)
            return fail(request.config.where, "a parameter-server job needs 'startup': its tables take their "
                                              "initializers and learning rate from there");
    }
    if (request.inference)
        SS_TRY(checkProgram(*request.inference));
    SS_TRY(chooseMode(planning));
    SS_TRY(buildContexts(planning));
    warnOfSettings(planning);
    for (int index = 0; index < std::ssize(request.programs); ++index) {
        planning.plan.trainers.push_back(SS_TRY(buildTrainer(planning, index)));
        warnOfLostUpdates(planning, *request.programs[index].main);
    }
    SS_TRY(buildTables(planning));
    if (request.inference)
        planning.plan.inference =
            std::make_shared<const Program>(SS_TRY(rewriteForInference(planning, *request.inference)));
    return {};
}

} // namespace

Failure Planning::refuse(std::string code, std::string message, std::string fix, Place place,
                         std::vector<Detail> details) {
    plan.refused = true;
    plan.findings.push_back({.severity = Severity::Error,
                             .code = std::move(code),
                             .message = std::move(message),
                             .fix = std::move(fix),
                             .place = std::move(place),
                             .details = std::move(details)});
    return fail("Paddle refuses this job");
}

void Planning::warn(std::string code, std::string message, std::string fix, Place place) {
    if (std::ranges::count(plan.findings, message, &Finding::message) == 0)
        plan.findings.push_back({.severity = Severity::Warning,
                                 .code = std::move(code),
                                 .message = std::move(message),
                                 .fix = std::move(fix),
                                 .place = std::move(place)});
}

const SendContext* Planning::sparseContext(std::string_view parameter) const {
    const auto found = std::ranges::find_if(
        plan.sends, [&](const SendContext& context) { return context.sparse && context.parameters[0] == parameter; });
    return found == plan.sends.end() ? nullptr : &*found;
}

bool Planning::isLocal(std::string_view table) const {
    return std::ranges::count(request.config.localSparse, table) > 0;
}

bool Planning::isRemote(std::string_view table) const {
    return std::ranges::count(request.config.remoteSparse, table) > 0;
}

bool isLookup(const Op& op) {
    return op.type == "lookup_table" || op.type == "lookup_table_v2";
}

bool isRemoteLookup(const Op& op) {
    return isLookup(op) && op.attributes.flag("remote_prefetch").value_or(false);
}

bool isOptimizerOp(const Op& op) {
    return roleCode(op) == kOptimizeRole && !inScope(op, "gradient_clip");
}

bool isWeightDecayOp(const Op& op) {
    return isOptimizerOp(op) && inScope(op, "regularization");
}

bool isLearningRateOp(const Op& op) {
    return (roleCode(op) & ~kOptimizeRole) == kLearningRateRole;
}

VarId firstOf(std::span<const VarId> slot) {
    return slot.empty() ? kNoVar : slot.front();
}

std::string inputName(const Program& program, const Op& op, std::string_view slot) {
    const VarId id = firstOf(op.input(slot));
    return id == kNoVar ? "" : program.variable(id).name;
}

bool writes(const Op& op, VarId id) {
    return id != kNoVar && std::ranges::any_of(op.outputs, [&](const Slot& slot) {
               return std::ranges::count(slot.variables, id) > 0;
           });
}

Place placeOf(const Program& program, const Op& op, std::string variable) {
    return {.op = op.origin, .variable = std::move(variable), .source = program.locationOf(op)};
}

Program withOrigins(const Program& program) {
    Program copy = program;
    for (int block = 0; block < std::ssize(copy.blocks); ++block)
        for (int index = 0; index < std::ssize(copy.blocks[block].ops); ++index)
            copy.blocks[block].ops[index].origin = {block, index};
    return copy;
}

Result<Plan> planJob(const Request& request) {
    Plan plan{.config = request.config,
              .mode = request.config.mode,
              .inferenceSource = request.inference,
              .corrected = request.corrected};
    Planning planning{request, plan};
    if (const Result<void> filled = fillPlan(planning); !filled && !plan.refused)
        return Failure(filled.error());
    sortBySeverity(plan.findings);
    return plan;
}

} // namespace shardscope::ps
