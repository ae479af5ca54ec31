#include "heter/splitting.h"

#include "base/text.h"

#include <algorithm>
#include <utility>

namespace shardscope::heter {
namespace {

constexpr std::int64_t kRpcRole = 4;
constexpr std::int64_t kLossGradientRole = 257;
constexpr std::string_view kPush = "distributed_push_sparse";

void appendNames(const Program& program, const std::vector<VarId>& ids, Texts& names) {
    for (const VarId id : ids)
        if (id != kNoVar && program.variable(id).name != "@EMPTY@")
            names.push_back(program.variable(id).name);
}

Op rpcOp(std::string type, std::string reason) {
    Op op{.type = std::move(type),
          .inputs = {{"X", {}}},
          .outputs = {{"Out", {}}},
          .role = OpRole::Other,
          .reason = std::move(reason)};
    op.attributes.set("op_role", kRpcRole);
    return op;
}

/// As designed, a dense gradient has its weight decay when it is sent. By parameter, the ops that add it.
std::map<std::string, std::vector<Op>> weightDecayOf(const ps::Request& request) {
    std::map<std::string, std::vector<Op>> decay;
    const std::vector<Op>& ops = request.programs.front().main->blocks.front().ops;
    for (int index = 0; request.corrected && index < std::ssize(ops); ++index)
        if (const auto pair =
                ps::isWeightDecayOp(ops[index]) ? ops[index].attributes.strings("op_role_var") : std::nullopt;
            pair && !pair->empty())
            decay[pair->front()].emplace_back(ops[index]).origin = {0, index};
    return decay;
}

Result<void> fillSplit(Splitting& splitting) {
    const ps::Config& config = splitting.planning.request.config;
    for (Op& op : std::exchange(splitting.program.blocks.front().ops, {})) {
        if (!op.blocks.empty())
            return splitting.planning.refuse(
                "control_flow",
                fmt::format("The split takes only the outermost block, but {} has one of its own.",
                            Splitting::describe(op)),
                "Unroll the loop, or compute both branches and choose with 'where'.",
                ps::placeOf(splitting.program, op));
        if (!ps::isOptimizerOp(op) && !ps::isLearningRateOp(op))
            splitting.ops.push_back(std::move(op));
    }
    SS_TRY(config.federated ? splitParties(splitting) : splitPipeline(splitting));
    auditCuts(splitting);
    return {};
}

} // namespace

Texts readsOf(const Program& program, const Op& op) {
    Texts names;
    appendNames(program, op.allInputs(), names);
    if (op.type == kPush)
        appendNames(program, op.allOutputs(), names);
    return names;
}

Texts writesOf(const Program& program, const Op& op) {
    Texts names;
    if (op.type != kPush)
        appendNames(program, op.allOutputs(), names);
    return names;
}

bool isGradient(std::string_view name) {
    return name.find("@GRAD") != std::string_view::npos;
}

std::string forwardName(const std::string& name) {
    return name.substr(0, name.find("@GRAD"));
}

bool isBackward(const Op& op) {
    return op.role != OpRole::Forward && op.attributes.integer("op_role") != kLossGradientRole;
}

Op listenOp(const std::vector<std::pair<std::string, int>>& blocks, int fanIn) {
    Texts routes, messages;
    for (const auto& [message, block] : blocks) {
        routes.push_back(fmt::format("{}:{}", message, block));
        messages.push_back(message);
    }
    Op op = rpcOp("heter_listen_and_serv", fmt::format("Waits for {}.", listInWords(messages)));
    op.attributes.set("message_to_block_id", routes);
    op.attributes.set("fanin", std::int64_t{fanIn});
    return op;
}

std::string describe(Seat seat) {
    return fmt::format("stage {} {}", seat.stage, seat.backward ? "backward" : "forward");
}

std::vector<Decision> addedOps(const Split& split) {
    std::vector<Decision> decisions;
    for (int stage = 0; stage < std::ssize(split.stages); ++stage) {
        const std::vector<Block>& blocks = split.stages[stage].program->blocks;
        for (std::size_t block = 0; block < blocks.size(); ++block)
            for (const Op& op : blocks[block].ops)
                if (!op.reason.empty())
                    decisions.push_back({fmt::format("{}, block {}", split.nameOf(stage), block), op.type, "added",
                                         op.reason, stage, op.origin});
    }
    return decisions;
}

std::string Split::nameOf(int stage) const {
    const std::string& device = stages[stage].device;
    return device.empty() ? std::string(stage == 0 ? "party A" : "party B")
                          : fmt::format("stage {} ({})", stage, device);
}

std::string Splitting::describe(const Op& op) {
    return op.origin == OpRef{} ? op.type : fmt::format("op {} ({})", op.origin.index, op.type);
}

Place Splitting::placeOf(const Op& op, std::string variable) const {
    return ps::placeOf(program, op, std::move(variable));
}

Result<void> Splitting::dealOps() {
    const ps::Config& config = planning.request.config;
    std::vector<std::vector<std::size_t>> members(split.stages.size());
    for (std::size_t index = 0; index < ops.size(); ++index)
        members[seats[index].stage].push_back(index);
    for (std::size_t number = 0; number < members.size(); ++number) {
        Stage& stage = split.stages[number];
        stage.workers = number == 0 ? config.trainers : config.heterWorkers[number - 1];
        ps::Draft draft{.main = program};
        std::set<int> forward, backward;
        for (const std::size_t index : members[number]) {
            draft.ops().push_back(ops[index]);
            (seats[index].backward ? backward : forward).insert(ops[index].origin.index);
        }
        SS_TRY(ps::distributeLookups(planning, draft));
        StageOps part;
        for (Op& op : std::exchange(draft.ops(), {})) {
            // The constants for shows and clicks have no origin. In a pipeline they stand with the pushes that read
            // them.
            const bool late = op.origin == OpRef{} ? !config.federated : backward.contains(op.origin.index);
            (late ? part.backward : part.forward).push_back(std::move(op));
        }
        for (const Op& op : draft.removed)
            backward.erase(op.origin.index);
        stage.forward.ops.assign(forward.begin(), forward.end());
        stage.backward.ops.assign(backward.begin(), backward.end());
        part.program = std::move(draft.main);
        parts.push_back(std::move(part));
    }
    return {};
}

void Splitting::addBoundary(int from, int to, const Reasons& variables) {
    Boundary boundary{.from = from,
                      .to = to,
                      .message = fmt::format("{}_joint_{}_{}@{}", from < to ? "forward" : "backward", from + 1, to + 1,
                                             planning.request.config.federated ? "fl_ps" : "Heter")};
    for (const auto& [name, reason] : variables)
        boundary.variables.push_back({.variable = program.variable(program.find(name)), .reason = reason});
    split.boundaries.push_back(std::move(boundary));
}

Op Splitting::messageOp(const Boundary& boundary) {
    Op op = rpcOp("send_and_recv", fmt::format("Sends {} to stage {}.", boundary.message, boundary.to));
    Texts names;
    for (const Crossing& crossing : boundary.variables)
        names.push_back(crossing.variable.name);
    if (!names.empty())
        op.inputs.front().variables = {program.find(names.front())};
    names.emplace_back("microbatch_id");
    op.attributes.set("mode", std::string(boundary.from < boundary.to ? "forward" : "backward"));
    op.attributes.set("message_name", boundary.message);
    op.attributes.set("send_var_name", names);
    return op;
}

void Splitting::appendSends(int stage, std::vector<Op>& block) {
    // Gradients flow to the first stage, so the earliest stage that writes one is the one that completes it.
    Names completed;
    for (std::size_t index = 0; index < ops.size(); ++index)
        if (seats[index].stage == stage)
            for (const std::string& name : writesOf(program, ops[index]))
                completed.insert(name);
    for (std::size_t index = 0; index < ops.size(); ++index)
        if (seats[index].stage < stage)
            for (const std::string& name : writesOf(program, ops[index]))
                completed.erase(name);

    StageOps& part = parts[stage];
    Names used;
    for (const Op& op : part.forward)
        for (const std::string& name : readsOf(part.program, op))
            used.insert(name);
    const ps::Mode mode = planning.plan.mode;
    const bool barrier = stage == 0 && (mode == ps::Mode::Sync || mode == ps::Mode::HalfAsync);
    Op wait = rpcOp("send_barrier", "Waits until all workers have sent, and the new weights are here.");
    Stage& result = split.stages[stage];
    std::map<std::string, std::vector<Op>> decay = weightDecayOf(planning.request);
    for (const ps::SendContext& context : planning.plan.sends) {
        const std::string& gradient = context.gradients.front();
        const bool sent = !context.sparse && completed.contains(gradient);
        if (sent || used.contains(context.parameters.front()))
            result.tables.push_back(context.table);
        if (!sent)
            continue;
        std::ranges::move(decay[context.parameters.front()], std::back_inserter(block));
        Op send = rpcOp("send", fmt::format("Sends '{}' to table {}.", gradient, context.table));
        send.inputs.front().variables = {program.find(gradient)};
        send.attributes.set("send_varnames", Texts{context.name});
        send.attributes.set("is_sparse", std::int64_t{0});
        send.attributes.set("table_id", std::int64_t{context.table});
        if (barrier) {
            const VarId done =
                part.program.add({.name = part.program.freshName(fmt::format("__control_var@{}", context.table)),
                                  .dtype = DType::Float32});
            send.outputs.front().variables = {done};
            wait.inputs.front().variables.push_back(done);
        }
        block.push_back(std::move(send));
        result.sends.push_back(gradient);
    }
    std::ranges::sort(result.sends);
    if (barrier)
        block.push_back(std::move(wait));
}

void Splitting::finish(int stage, std::vector<std::vector<Op>> blocks) {
    Program built = parts[stage].program;
    built.blocks.resize(1);
    built.blocks.resize(blocks.size(), Block{.parent = 0});
    for (std::size_t index = 0; index < blocks.size(); ++index) {
        built.blocks[index].ops = std::move(blocks[index]);
        if (planning.request.config.federated)
            for (Op& op : built.blocks[index].ops)
                op.attributes.erase("op_device");
    }
    split.stages[stage].program = std::make_shared<const Program>(std::move(built));
}

Result<std::optional<Split>> splitJob(const ps::Request& request, ps::Plan& plan) {
    ps::Planning planning{request, plan};
    Splitting splitting{.planning = planning, .program = ps::withOrigins(*request.programs.front().main)};
    const Result<void> filled = fillSplit(splitting);
    sortBySeverity(plan.findings);
    if (plan.refused)
        return std::nullopt;
    if (!filled)
        return Failure(filled.error());
    return std::move(splitting.split);
}

} // namespace shardscope::heter
