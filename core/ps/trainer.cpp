#include "ps/planning.h"

#include "base/units.h"

#include <algorithm>
#include <set>
#include <utility>

namespace shardscope::ps {
namespace {

using Names = std::set<std::string>;
using Texts = std::vector<std::string>;

constexpr std::int64_t kRpcRole = 4;
constexpr std::size_t kMostFusedGradients = 128;

void undeclare(Program& program, const Names& names) {
    Names used;
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            for (const std::vector<VarId>& ids : {op.allInputs(), op.allOutputs()})
                for (const VarId id : ids)
                    if (id != kNoVar)
                        used.insert(program.variable(id).name);
    std::erase_if(program.blocks.front().declared, [&](VarId id) {
        return names.contains(program.variable(id).name) && !used.contains(program.variable(id).name);
    });
}

class TrainerPasses {
public:
    TrainerPasses(Planning& planning, int program)
        : m_planning(planning), m_config(planning.request.config), m_program(program),
          m_source(*planning.request.programs[program].main) {
        m_draft.main = withOrigins(m_source);
        m_draft.startup = withOrigins(*planning.request.programs[program].startup);
    }

    Result<Trainer> run() {
        const bool geo = m_planning.plan.mode == Mode::Geo;
        keep("one device", "The programs as they were read.");
        keepClipping();
        if (geo && m_config.localSparse.empty()) {
            keep("sends", addSends());
            return std::move(m_trainer);
        }
        keep("lookups", SS_TRY(distributeLookups(m_planning, m_draft)));
        m_trainer.showClick = m_draft.showClick;
        if (m_config.gpu && !geo) {
            keep("fake init", SS_TRY(fakeInit()));
            keep("GPU push", pushOnGpu());
            keep("all-reduce", allReduce());
        } else {
            keep("optimizer", removeOptimizer());
            keep("sends", addSends());
            keep("startup state", removeState());
            keep("fake init", SS_TRY(fakeInit()));
        }
        return std::move(m_trainer);
    }

private:
    void keep(std::string name, std::string summary) {
        ProgramPair programs{std::make_shared<const Program>(m_draft.main),
                             std::make_shared<const Program>(m_draft.startup)};
        m_trainer.stages.push_back(
            {std::move(name), std::move(summary), std::move(programs), std::exchange(m_draft.removed, {})});
    }

    /// As designed, a dense gradient has its weight decay when it is sent.
    bool keepsDecay(const Op& op) const {
        const Texts pair = op.attributes.strings("op_role_var").value_or(Texts());
        return m_planning.request.corrected && isWeightDecayOp(op) && !pair.empty() &&
               m_planning.sparseContext(pair.front()) == nullptr;
    }

    /// Clipping counts as part of the backward pass from here on.
    void keepClipping() {
        for (Op& op : m_draft.ops()) {
            if (op.role == OpRole::Optimize && !isOptimizerOp(op) && !isLearningRateOp(op)) {
                op.role = OpRole::Backward;
                op.attributes.set("op_role", std::int64_t{1});
            }
        }
    }

    /// With `remote_sparse`, only the tables that it lists are updated on the servers.
    bool movesToServer(const Op& op) const {
        return isOptimizerOp(op) && !keepsDecay(op) &&
               (m_config.remoteSparse.empty() || m_planning.isRemote(inputName(m_source, op, "Param")));
    }

    /// What only the servers' optimizer reads, but for parameters and gradients.
    Names serverState() const {
        Names state, kept;
        for (const Op& op : m_source.blocks.front().ops) {
            if (!isOptimizerOp(op))
                continue;
            for (const VarId id : op.allInputs())
                if (id != kNoVar)
                    (movesToServer(op) ? state : kept).insert(m_source.variable(id).name);
            for (const std::string& name : op.attributes.strings("op_role_var").value_or(Texts()))
                kept.insert(name);
        }
        std::erase_if(state, [&](const std::string& name) { return kept.contains(name); });
        return state;
    }

    std::string removeOptimizer() {
        const std::int64_t count =
            m_draft.remove(m_draft.main, "The servers update the parameters.",
                           [&](const Op& op) { return movesToServer(op) || isLearningRateOp(op); });
        Names state = serverState();
        if (!m_config.scheduler.empty())
            state.erase("learning_rate_0");
        undeclare(m_draft.main, state);
        return fmt::format("The servers take over from {}.", formatCount(count, "optimizer op"));
    }

    std::string removeState() {
        Names state = serverState();
        state.erase("learning_rate_0");
        Program& startup = m_draft.startup;
        const std::int64_t count = m_draft.remove(startup, "This state lives on the servers.", [&](const Op& op) {
            return std::ranges::any_of(
                op.allOutputs(), [&](VarId id) { return id != kNoVar && state.contains(startup.variable(id).name); });
        });
        undeclare(startup, state);
        return fmt::format("The startup loses {} of optimizer state.", formatCount(count, "initializer"));
    }

    std::string addSends() {
        const Mode mode = m_planning.plan.mode;
        const bool barrier = mode == Mode::Sync || mode == Mode::HalfAsync;
        Program& main = m_draft.main;
        std::vector<VarId> done;
        std::int64_t count = 0;
        for (const SendContext& context : m_planning.plan.sends) {
            if (context.sparse != (mode == Mode::Geo) || context.program != m_program ||
                (context.sparse && m_planning.isRemote(context.parameters.front())))
                continue;
            Op send{.type = "send", .inputs = {{"X", {}}}, .outputs = {{"Out", {}}}, .role = OpRole::Other};
            for (const std::string& gradient : context.gradients)
                send.inputs.front().variables.push_back(main.find(gradient));
            if (barrier) {
                done.push_back(main.add(
                    {.name = main.freshName(fmt::format("__control_var@{}", count)), .dtype = DType::Float32}));
                send.outputs.front().variables = {done.back()};
            }
            send.attributes.set("send_varnames", Texts{context.name});
            send.attributes.set("is_sparse", std::int64_t{context.distributed ? 2 : context.sparse ? 1 : 0});
            send.attributes.set("table_id", std::int64_t{context.table});
            send.attributes.set("op_role", kRpcRole);
            send.reason = context.stepCounter ? "Counts the batch, so that the servers can follow the scheduler."
                          : context.sparse
                              ? fmt::format("Tells the communicator which rows of '{}' changed.", context.parameters[0])
                              : fmt::format("Sends {} to table {}.",
                                            formatCount(std::ssize(context.gradients), "gradient"), context.table);
            m_draft.ops().push_back(std::move(send));
            ++count;
        }
        if (barrier) {
            Op wait{.type = "send_barrier", .inputs = {{"X", done}}, .outputs = {{"Out", {}}}, .role = OpRole::Other};
            wait.attributes.set("trainer_id", std::int64_t{0});
            wait.attributes.set("half_async", true);
            wait.attributes.set("op_role", kRpcRole);
            wait.reason = mode == Mode::Sync
                              ? "Waits until all trainers have sent, and the new weights are here."
                              : "Waits until this trainer's threads have sent, and the new weights are here.";
            m_draft.ops().push_back(std::move(wait));
        }
        return fmt::format("A step ends with {}{}.", formatCount(count, "send"), barrier ? " and a barrier" : "");
    }

    Result<std::string> fakeInit() {
        Names tables;
        for (const ProgramPair& pair : m_planning.request.programs)
            for (const Op& op : pair.main->blocks.front().ops)
                if (isLookup(op) && (op.attributes.flag("is_sparse").value_or(false) ||
                                     op.attributes.flag("is_distributed").value_or(false)))
                    tables.insert(inputName(*pair.main, op, "W"));
        Program& startup = m_draft.startup;
        std::int64_t faked = 0;
        for (const std::string& name : tables) {
            const bool own = m_source.find(name) != kNoVar;
            if (!own && !m_planning.request.corrected)
                return m_planning.refuse(
                    "table_not_shared",
                    fmt::format("Paddle wants '{}' in every program, but {} lacks it.", name, m_source.file),
                    "Look each sparse table up in all programs.", {.variable = name});
            if (!own || m_planning.isLocal(name))
                continue;
            const VarId id = startup.find(name);
            const std::int64_t count = m_draft.remove(startup, "The servers create the table's rows.",
                                                      [&](const Op& op) { return writes(op, id); });
            if (count != 1)
                return m_planning.refuse("table_initializers",
                                         fmt::format("The startup has {} for '{}', and Paddle needs exactly one.",
                                                     formatCount(count, "initializer"), name),
                                         "Name the startup that was saved with this program.", {.variable = name});
            Op fake{.type = "fake_init",
                    .outputs = {{"Out", {id}}},
                    .origin = m_draft.removed.back().origin,
                    .reason = fmt::format("Gives '{}' a shape and no memory.", name)};
            fake.attributes.set("shape", startup.variable(id).shape.value_or(Shape()));
            startup.blocks.front().ops.push_back(std::move(fake));
            ++faked;
        }
        return fmt::format("The trainer holds no rows of {}.", formatCount(faked, "table"));
    }

    std::string pushOnGpu() {
        std::vector<Op>& ops = m_draft.ops();
        const auto pull = std::ranges::find(ops, "pull_gpups_sparse", &Op::type);
        if (pull == ops.end())
            return "There is nothing to push.";
        Op push = *pull;
        std::vector<VarId> gradients;
        for (const VarId id : pull->output("Out")) {
            Variable gradient = m_draft.main.variable(id);
            gradient.name += "@GRAD";
            gradients.push_back(m_draft.main.add(std::move(gradient)));
        }
        push.type = "push_gpups_sparse";
        push.role = OpRole::Backward;
        push.inputs.back() = {"Out@GRAD", gradients};
        push.outputs = {{"Out@GRAD", gradients}};
        push.reason = "Pushes the gradients of every slot to the GPU's table.";
        std::set<VarId> gone;
        std::ptrdiff_t after = 0;
        for (std::ptrdiff_t index = 0; index < std::ssize(ops); ++index) {
            if (ops[index].type == "lookup_table_v2_grad" &&
                m_planning.sparseContext(inputName(m_draft.main, ops[index], "W")) != nullptr)
                m_planning.warn("gpu_ps_embedding",
                                "GPU-PS misses the gradient op of 'embedding', so its push does not wait for it.",
                                "Use sparse_embedding.", placeOf(m_draft.main, ops[index]));
            if (ops[index].type != "lookup_table_grad")
                continue;
            after = index + 1;
            gone.insert({ops[index].input("W").front(), firstOf(ops[index].output("W@GRAD"))});
        }
        gone.erase(kNoVar);
        ops.insert(ops.begin() + after, std::move(push));
        const std::int64_t count = m_draft.remove(m_draft.main, "The GPU's table updates itself.", [&](const Op& op) {
            return std::ranges::any_of(op.allInputs(), [&](VarId id) { return gone.contains(id); });
        });
        Names state = serverState();
        state.erase("learning_rate_0");
        for (const VarId id : gone)
            if (!m_draft.main.variable(id).persistable)
                state.insert(m_draft.main.variable(id).name);
        undeclare(m_draft.main, state);
        return fmt::format("One push takes over from {}.", formatCount(count, "op"));
    }

    /// The dense gradients, from the last one computed, in runs of one type.
    std::vector<std::vector<VarId>> gradientRuns() {
        const Program& main = m_draft.main;
        std::vector<std::vector<VarId>> runs;
        for (auto op = m_draft.ops().rbegin(); op != m_draft.ops().rend(); ++op) {
            const Texts pairs = op->attributes.strings("op_role_var").value_or(Texts());
            for (std::size_t index = 0; op->role == OpRole::Backward && index + 1 < pairs.size(); index += 2) {
                const VarId id = main.find(pairs[index + 1]);
                if (id == kNoVar || m_planning.sparseContext(pairs[index]) != nullptr ||
                    std::ranges::any_of(runs, [&](const auto& run) { return std::ranges::count(run, id) > 0; }))
                    continue;
                if (runs.empty() || runs.back().size() == kMostFusedGradients ||
                    main.variable(runs.back().front()).dtype != main.variable(id).dtype)
                    runs.emplace_back();
                runs.back().push_back(id);
            }
        }
        return runs;
    }

    static Op inPlace(std::string type, VarId id, std::string reason) {
        return {.type = std::move(type),
                .inputs = {{"X", {id}}},
                .outputs = {{"Out", {id}}},
                .role = OpRole::Backward,
                .reason = std::move(reason)};
    }

    std::string allReduce() {
        constexpr std::int64_t kLossGradientRole = 257;
        std::vector<Op>& ops = m_draft.ops();
        for (auto op = ops.begin(); op != ops.end(); ++op) {
            if (op->attributes.integer("op_role") != kLossGradientRole || op->allOutputs().empty())
                continue;
            Op scale = inPlace("scale", op->allOutputs().front(), "Makes the sum over trainers a mean.");
            scale.attributes.set("scale", 1.0 / m_config.trainers);
            op = ops.insert(op + 1, std::move(scale));
        }
        std::vector<Op> added;
        std::vector<VarId> buffers;
        for (const std::vector<VarId>& run : gradientRuns()) {
            const Variable first = m_draft.main.variable(run.front());
            buffers.push_back(m_draft.main.add({.name = m_draft.main.freshName("FusedOutput_" + first.name + "_0"),
                                                .dtype = first.dtype,
                                                .stopGradient = true}));
            Op fuse{.type = "coalesce_tensor",
                    .inputs = {{"Input", run}},
                    .outputs = {{"Output", run}, {"FusedOutput", {buffers.back()}}},
                    .role = OpRole::Backward,
                    .reason = fmt::format("Puts {} into one buffer.", formatCount(std::ssize(run), "dense gradient"))};
            fuse.attributes.set("copy_data", true);
            fuse.attributes.set("use_align", true);
            // ProgramDesc's numbers for the three types of a gradient.
            fuse.attributes.set("dtype", std::int64_t{first.dtype == DType::Float16   ? 4
                                                      : first.dtype == DType::Float64 ? 6
                                                                                      : 5});
            added.push_back(std::move(fuse));
        }
        if (buffers.empty())
            return "There is no dense gradient.";
        for (const VarId buffer : buffers) {
            added.push_back(inPlace("c_sync_calc_stream", buffer, "Waits for the gradients."));
            added.push_back(inPlace("c_allreduce_sum", buffer, "Sums the dense gradients, which have no table."));
            added.back().attributes.set("ring_id", std::int64_t{0});
            added.back().attributes.set("use_calc_stream", false);
        }
        added.push_back(inPlace("c_sync_comm_stream", buffers.front(), "Waits for the sums."));
        added.back().attributes.set("ring_id", std::int64_t{0});
        ops.insert(std::ranges::find(ops, OpRole::Optimize, &Op::role), added.begin(), added.end());
        return fmt::format("The trainers sum their dense gradients in {}.", formatCount(std::ssize(buffers), "buffer"));
    }

    Planning& m_planning;
    const Config& m_config;
    int m_program;
    const Program& m_source;
    Draft m_draft;
    Trainer m_trainer;
};

} // namespace

Result<Trainer> buildTrainer(Planning& planning, int program) {
    return TrainerPasses(planning, program).run();
}

} // namespace shardscope::ps
