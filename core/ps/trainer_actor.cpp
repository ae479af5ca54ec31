#include "ps/trainer_actor.h"

#include <algorithm>
#include <utility>

namespace shardscope::ps {
namespace {

/// Over all trainers. Past it the history keeps shapes only.
constexpr Bytes kMostKeptBytes = Bytes{1} << 30;

int tableIdOf(const Op& op) {
    return static_cast<int>(op.attributes.integer("table_id").value_or(0));
}

std::int64_t samplesOf(const Tensor& ids) {
    return !ids.lod().empty() ? std::ssize(ids.lod().front()) - 1 : ids.shape().empty() ? 1 : ids.shape().front();
}

} // namespace

TrainerActor::TrainerActor(const World& world, int index)
    : m_world(&world), m_index(index), m_interpreter(world.startup, world.job.assume), m_replies(world.servers()) {}

Yield TrainerActor::resume(Context& context, const Wakeup& wakeup) {
    m_context = &context;
    Recording& recording = context.recording();
    if (std::holds_alternative<Start>(wakeup.cause)) {
        start();
        return Yield::Wait;
    }
    if (const auto* message = std::get_if<Message>(&wakeup.cause)) {
        const auto reply = std::static_pointer_cast<const Packet>(message->payload);
        m_replies[recording.lanes[message->from].process - m_world->trainers()] = reply;
        if (!m_results.error)
            m_results.error = reply->error;
        if (--m_outstanding == 0 && wakeup.time > m_now) {
            recording.lanes[m_lane].tracks.front().append(m_now, wakeup.time, m_waitSite, kNoDetail);
            m_now = wakeup.time;
        }
    }
    while (m_outstanding == 0 && !m_results.error && !context.stopRequested()) {
        m_tasks.insert(m_tasks.begin(), m_added.begin(), m_added.end());
        m_added.clear();
        if (m_tasks.empty())
            break;
        const Task task = std::move(m_tasks.front());
        m_tasks.pop_front();
        if (const Result<void> done = task(*this); !done)
            m_results.error = done.error();
    }
    Process& process = recording.processes[m_index];
    process.endedAt = process.steps.back().end = m_now;
    return m_results.error ? Yield::Failed : m_outstanding > 0 ? Yield::Wait : Yield::Done;
}

void TrainerActor::start() {
    m_lane = m_context->addLane(LaneKind::Compute, "compute");
    Process& process = m_context->recording().processes[m_index];
    process.name = fmt::format("trainer {}", m_index);
    process.rank = process.host = m_index;
    process.program = m_world->main->index;
    process.steps.push_back({.kind = Phase::Kind::Startup});
    m_interpreter.begin(OpRole::Forward, {.seed = m_world->job.seed});
    then(&TrainerActor::runOps);
    then(&TrainerActor::beginMain);
    // The servers have their lanes once every process has started.
    m_context->setTimer(0, 0);
}

Result<void> TrainerActor::beginMain() {
    m_interpreter.changeProgram(m_world->main);
    const Program& program = *m_world->main->program;
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        const Variable& variable = program.variable(id);
        if (!variable.persistable || !m_world->main->isRead[id])
            continue;
        const bool remote = std::ranges::any_of(m_world->plan.tables, [&](const Table& table) {
            return table.kind == TableKind::Sparse && table.name == variable.name;
        });
        auto given = m_world->inputs.parameter(variable, 0);
        if (given && remote)
            return fail("'parameters' gives '{}', whose rows the servers create; use 'initial_rows'", variable.name);
        if (given)
            m_interpreter.store().write(id, std::move(*given));
    }
    recordWrites(std::nullopt);
    for (const SendContext& context : m_world->plan.sends) {
        then([&context](TrainerActor& self) { return self.upload(context); });
        if (const auto& rows = m_world->script.initialRows; rows && context.sparse && m_index == 0)
            thenDo([table = context.table, action = &*rows](TrainerActor& self) {
                self.sendAll(Command::Load, table, action);
            });
    }
    thenBarrier();
    thenPull();
    thenAct(0);
    thenDo([](TrainerActor& self) { self.beginStep(); });
    return {};
}

void TrainerActor::feed(const JobInputs& inputs, int step, int part) {
    const Program& program = *m_world->main->program;
    const auto& batches = m_world->script.batches;
    m_interpreter.begin(OpRole::Forward, {.seed = m_world->job.seed + static_cast<std::uint64_t>(m_index),
                                          .step = step,
                                          .batchSize = inputs.batchSize()});
    m_interpreter.store().dropTemporaries();
    if (batches.empty() || m_training) {
        for (const VarId id : inputs.feedsOf(*m_world->main))
            m_interpreter.store().write(id, inputs.feed(program.variable(id), 0, step, part));
    } else {
        for (const auto& [name, tensor] : batches[m_index][step % batches[m_index].size()])
            m_interpreter.store().write(program.find(name), tensor);
    }
    ++m_now; // the moment before still shows the last batch
    recordWrites(std::nullopt);
}

void TrainerActor::beginStep() {
    if (++m_step >= m_world->job.steps)
        return;
    std::vector<Phase>& steps = m_context->recording().processes[m_index].steps;
    steps.back().end = m_now;
    steps.push_back({.start = m_now, .end = m_now, .step = m_step});
    feed(m_world->inputs, m_step, m_index);
    then(&TrainerActor::runOps);
    thenDo([](TrainerActor& self) { self.endStep(); });
}

void TrainerActor::endStep() {
    fetch(m_world->job.fetch, m_results.fetched);
    thenExchange(m_step + 1);
    thenAct(m_step + 1);
    thenDo([](TrainerActor& self) { self.beginStep(); });
}

void TrainerActor::fetch(const std::vector<std::string>& names, Fetched& fetched) {
    for (const std::string& name : names)
        fetched[name].push_back(m_interpreter.store().read(m_world->main->program->find(name)).tensor());
}

Result<void> TrainerActor::runOps() {
    while (const Instruction* instruction = m_interpreter.next()) {
        const Op& op = *instruction->op;
        if (op.type == "fake_init" || (m_training && op.role != OpRole::Forward)) {
            m_interpreter.skip();
        } else if (const Result<void> ran = runOp(*instruction); !ran) {
            return fail(op.source, "trainer {} cannot run {} in {}: {}", m_index, op.type,
                        m_step < 0 ? "its startup" : fmt::format("step {}", m_step + 1), ran.error().message);
        } else if (!m_added.empty()) {
            then(&TrainerActor::runOps);
            break;
        }
    }
    return {};
}

Result<void> TrainerActor::runOp(const Instruction& instruction) {
    const Op& op = *instruction.op;
    ++m_results.ops;
    if (op.type == "distributed_lookup_table")
        return askForRows(instruction);
    Work work;
    if (op.type == "distributed_push_sparse" || op.type == "send") {
        SS_TRY(op.type == "send" ? queueSend(op) : queueRows(op));
        m_interpreter.skip();
    } else {
        work = SS_TRY(m_interpreter.execute());
    }
    m_results.work.flops += work.flops;
    m_results.work.bytes += std::max<Bytes>(work.bytes, 0);
    m_results.peakMemory = std::max(m_results.peakMemory, m_interpreter.takePeak());
    const Moment start = std::exchange(m_now, m_now + m_world->job.cluster.computeTime(work));
    m_context->recording().lanes[m_lane].tracks.front().append(start, m_now, instruction.site, kNoDetail);
    recordWrites(instruction.site);
    return {};
}

Result<Tensor> TrainerActor::known(VarId variable) {
    if (variable == kNoVar)
        return fail("a variable that goes to the servers is not in the trainer's program");
    const Tensor& tensor = m_interpreter.store().read(variable).tensor();
    if (!tensor.known())
        return fail("the values of '{}' are not known", m_world->main->program->variable(variable).name);
    return tensor;
}

Result<void> TrainerActor::askForRows(const Instruction& instruction) {
    const Op& op = *instruction.op;
    const SparseLayout& layout = m_world->layouts.at(tableIdOf(op));
    const std::int64_t padding = op.attributes.integer("padding_idx").value_or(-1);
    std::vector<std::vector<Key>> keys(m_world->servers());
    for (const VarId input : op.input("Ids")) {
        const Tensor ids = SS_TRY(known(input));
        for (const std::int64_t id : ids.toIntegers())
            if (id != padding)
                keys[layout.serverOf(static_cast<Key>(id))].push_back(static_cast<Key>(id));
    }
    for (int server = 0; server < m_world->servers(); ++server) {
        std::vector<Key>& own = keys[server];
        std::ranges::sort(own);
        own.erase(std::unique(own.begin(), own.end()), own.end());
        Packet packet;
        packet.command = Command::PullSparse;
        packet.table = tableIdOf(op);
        packet.keys = own;
        if (!own.empty())
            send(server, std::move(packet));
    }
    m_waitSite = instruction.site;
    thenDo([&instruction, &op, &layout, padding, keys](TrainerActor& self) {
        const auto width = static_cast<std::int64_t>(layout.pulledSize());
        for (std::size_t input = 0; input < op.input("Ids").size(); ++input) {
            const Tensor ids = self.m_interpreter.store().read(op.input("Ids")[input]).tensor();
            Floats rows(ids.count() * width);
            for (std::int64_t i = 0; i < ids.count(); ++i) {
                if (ids.integerAt(i) == padding)
                    continue;
                const auto key = static_cast<Key>(ids.integerAt(i));
                const int server = layout.serverOf(key);
                const auto place = std::ranges::lower_bound(keys[server], key) - keys[server].begin();
                std::copy_n(self.m_replies[server]->values.begin() + place * width, width, rows.begin() + i * width);
            }
            Shape shape = ids.shape();
            if (op.attributes.string("lookup_table_version") == "lookup_table" && !shape.empty() && shape.back() == 1)
                shape.pop_back();
            shape.push_back(width);
            self.m_interpreter.write(op.output("Outputs")[input],
                                     Tensor::of(DType::Float32, shape, std::move(rows)).withLodOf(ids));
        }
        self.m_interpreter.skip();
        self.recordWrites(instruction.site);
    });
    return {};
}

Result<void> TrainerActor::queueRows(const Op& op) {
    const SparseLayout& layout = m_world->layouts.at(tableIdOf(op));
    const std::int64_t padding = op.attributes.integer("padding_idx").value_or(-1);
    const auto width = static_cast<std::int64_t>(layout.pulledSize());
    const bool cvm = op.attributes.flag("use_cvm_op").value_or(false);
    const auto slotNumbers = op.attributes.integers("slots").value_or(std::vector<std::int64_t>());
    const Tensor shows = SS_TRY(known(op.input("Shows").front()));
    const Tensor clicks = SS_TRY(known(op.input("Clicks").front()));
    std::vector<Tensor> inputs;
    for (const VarId input : op.input("Ids"))
        inputs.push_back(SS_TRY(known(input)));
    // Where the inputs agree on the batch, Paddle multiplies by it, which undoes a mean loss.
    const std::int64_t batch = samplesOf(inputs.front());
    const bool agree = std::ranges::all_of(inputs, [&](const Tensor& ids) { return samplesOf(ids) == batch; });
    const float scale = agree ? static_cast<float>(batch) : 1;

    Queue& queue = m_queues[tableIdOf(op)];
    ++queue.pushes;
    Floats pushed;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
        const Tensor& ids = inputs[input];
        const Tensor gradient = SS_TRY(known(op.output("Outputs")[input])).cast(DType::Float32);
        if (gradient.count() != ids.count() * width)
            return fail("{} ids have a gradient of {}", ids.count(), describe(gradient));
        const std::span<const float> values = gradient.elements<float>();
        const Lod& lod = ids.lod();
        for (std::int64_t i = 0; i < ids.count(); ++i) {
            if (ids.integerAt(i) == padding)
                continue;
            const std::int64_t sample = lod.empty() ? i : std::ranges::upper_bound(lod[0], i) - lod[0].begin() - 1;
            pushed = {static_cast<float>(slotNumbers[input])};
            if (!cvm) {
                pushed.push_back(sample < shows.count() ? static_cast<float>(shows.at(sample)) : 1);
                pushed.push_back(sample < clicks.count() ? static_cast<float>(clicks.at(sample)) : 0);
            }
            for (std::int64_t column = 0; column < width; ++column)
                pushed.push_back(values[i * width + column] * (cvm && column < 2 ? 1 : scale));
            pushed.resize(layout.pushedSize());
            const auto [entry, added] = queue.rows.try_emplace(static_cast<Key>(ids.integerAt(i)), pushed);
            for (std::size_t field = 1; !added && field < pushed.size(); ++field)
                entry->second[field] += pushed[field];
        }
    }
    return {};
}

Result<void> TrainerActor::queueSend(const Op& op) {
    const SendContext& context = *std::ranges::find(m_world->plan.sends, tableIdOf(op), &SendContext::table);
    Queue& queue = m_queues[context.table];
    ++queue.pushes;
    if (context.sparse) {
        const VarId id = op.input("X").front();
        const Value gradient = id == kNoVar ? Value() : m_interpreter.store().read(id);
        if (gradient.kind() != Value::Kind::SelectedRows)
            return fail("the gradient of '{}' does not say which rows it changes", context.parameters.front());
        for (const std::int64_t row : gradient.rows())
            if (row >= 0 && row < tableOf(context).height)
                queue.touched.insert(static_cast<Key>(row));
        return {};
    }
    const Floats gradient = SS_TRY(gather(context.gradients, tableOf(context).height));
    queue.sum.resize(gradient.size());
    std::ranges::transform(queue.sum, gradient, queue.sum.begin(), std::plus());
    return {};
}

Result<void> TrainerActor::infer(const TableAction& action) {
    const auto job = std::make_shared<const Job>(Job{.feeds = action.feeds, .assume = m_world->job.assume});
    const Result<JobInputs> inputs = JobInputs::make(*job, {&m_world->main, 1});
    if (!inputs)
        return failAt(action.where, inputs.error());
    int batches = 1;
    for (const VarId id : inputs->feedsOf(*m_world->main)) {
        const Variable& variable = m_world->main->program->variable(id);
        const auto given = action.feeds.find(variable.name);
        if (given == action.feeds.end())
            return fail(action.where, "the feeds of this inference lack '{}'", variable.name);
        if (variable.shape && given->second.shape().size() > variable.shape->size())
            batches = std::max(batches, static_cast<int>(given->second.shape().front()));
    }
    m_training = m_interpreter;
    for (int batch = 0; batch < batches; ++batch) {
        // `inputs` points into `job`, which the task so keeps alive.
        thenDo([job, own = *inputs, batch](TrainerActor& self) { self.feed(own, batch, 0); });
        then(&TrainerActor::runOps);
        thenDo([&action](TrainerActor& self) { self.fetch(action.fetch, self.m_results.actions.back().fetched); });
    }
    thenDo([](TrainerActor& self) {
        if (auto training = std::exchange(self.m_training, std::nullopt))
            self.m_interpreter = std::move(*training);
    });
    return {};
}

void TrainerActor::recordWrites(std::optional<SiteId> writer) {
    Store& store = m_interpreter.store();
    for (const VarId id : store.takeWritten()) {
        const Value& value = store.read(id);
        if (value.missing())
            continue;
        m_keptBytes += std::max<Bytes>(value.bytes(), 0);
        if (!m_results.forgetsFrom && m_keptBytes > kMostKeptBytes / m_world->trainers())
            m_results.forgetsFrom = std::max(m_step, 0);
        m_results.history.record(m_interpreter.executable().program->variable(id).name,
                                 {m_results.forgetsFrom ? value.tensor().withoutElements() : value, m_now, writer});
    }
}

} // namespace shardscope::ps
