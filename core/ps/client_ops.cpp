#include "ps/client.h"

#include "base/text.h"
#include "ps/accessor.h"
#include "ps/planning.h"

#include <algorithm>
#include <numeric>

namespace shardscope::ps {
namespace {

/// The place of an id that is not sent.
constexpr std::uint32_t kPadding = UINT32_MAX;

/// One input of a pull or a push.
struct IdInput {
    Tensor ids;
    int table = 0;
    std::int64_t padding = -1;
    float slot = 0;
    /// `lookup_table` takes ids of [..., 1], and drops that axis.
    bool dropsLastAxis = false;
};

Result<Tensor> knownTensor(const Program& program, const Client::Read& read, VarId variable) {
    if (variable == kNoVar)
        return fail("a variable that goes to the servers is not in the trainer's program");
    Tensor tensor = read(variable).tensor();
    if (!tensor.known())
        return fail("the values of '{}' are not known", program.variable(variable).name);
    return tensor;
}

/// GPU-PS's ops serve all tables at once, and name none: each input's table is that of its lookup in the one-device
/// program.
Result<std::vector<IdInput>> idInputsOf(const Plan& plan, const Program& program, const Op& op,
                                        const Client::Read& read) {
    const auto slotNumbers = op.attributes.integers("slots").value_or(std::vector<std::int64_t>());
    std::vector<IdInput> inputs;
    for (const VarId id : op.input("Ids")) {
        IdInput input{.ids = SS_TRY(knownTensor(program, read, id)),
                      .table = static_cast<int>(op.attributes.integer("table_id").value_or(-1)),
                      .padding = op.attributes.integer("padding_idx").value_or(-1),
                      .slot = inputs.size() < slotNumbers.size() ? static_cast<float>(slotNumbers[inputs.size()]) : 0,
                      .dropsLastAxis = op.attributes.string("lookup_table_version") == "lookup_table"};
        const std::string& name = program.variable(id).name;
        for (std::size_t index = 0; input.table < 0 && index < plan.trainers.size(); ++index) {
            const Program& source = *plan.trainers[index].stages.front().programs.main;
            for (const Op& lookup : source.blocks.front().ops) {
                if (!isRemoteLookup(lookup) || inputName(source, lookup, "Ids") != name)
                    continue;
                input.table = std::ranges::find(plan.tables, inputName(source, lookup, "W"), &Table::name)->id;
                input.padding = lookup.attributes.integer("padding_idx").value_or(-1);
                input.slot = static_cast<float>(parseInteger(name).value_or(0));
                input.dropsLastAxis = lookup.type == "lookup_table";
            }
        }
        if (input.table < 0 || input.table >= std::ssize(plan.tables) ||
            plan.tables[input.table].kind != TableKind::Sparse)
            return fail("the ids '{}' belong to no sparse table", name);
        inputs.push_back(std::move(input));
    }
    return inputs;
}

std::int64_t samplesOf(const Tensor& ids) {
    return !ids.lod().empty() ? std::ssize(ids.lod().front()) - 1 : ids.shape().empty() ? 1 : ids.shape().front();
}

/// What a pull asks of the servers, and where each id's row will be in their replies.
struct Pulling {
    struct Ask {
        int table = 0;
        int server = 0;
        std::shared_ptr<const Rows> rows;
    };
    struct Answer {
        std::uint32_t ask = 0;
        std::uint32_t row = 0;
    };

    std::vector<IdInput> inputs;
    std::vector<VarId> outputs;
    std::vector<Ask> asks;
    /// For each input and id, an index into `answers`.
    std::vector<std::vector<std::uint32_t>> distinct;
    std::vector<Answer> answers;

    void addTable(const SparseLayout& layout) {
        struct Wanted {
            Key key;
            std::uint32_t answer;
        };
        absl::flat_hash_map<Key, std::uint32_t> seen;
        std::vector<std::vector<Wanted>> wanted(layout.servers);
        const std::size_t first = answers.size();
        std::vector<std::uint32_t> counts;
        for (std::size_t input = 0; input < inputs.size(); ++input) {
            if (inputs[input].table != layout.table)
                continue;
            seen.reserve(inputs[input].ids.count() * std::ssize(inputs) / 2);
            for (const std::int64_t id : inputs[input].ids.toIntegers()) {
                if (id == inputs[input].padding) {
                    distinct[input].push_back(kPadding);
                    continue;
                }
                const auto key = static_cast<Key>(id);
                const auto [entry, added] = seen.try_emplace(key, static_cast<std::uint32_t>(first + counts.size()));
                if (added) {
                    wanted[layout.serverOf(key)].push_back({key, entry->second});
                    counts.push_back(0);
                }
                ++counts[entry->second - first];
                distinct[input].push_back(entry->second);
            }
        }
        answers.resize(first + counts.size());
        for (int server = 0; server < std::ssize(wanted); ++server) {
            if (wanted[server].empty())
                continue;
            std::ranges::sort(wanted[server], {}, &Wanted::key);
            Rows rows;
            rows.keys.reserve(wanted[server].size());
            rows.counts.reserve(wanted[server].size());
            for (const Wanted& one : wanted[server]) {
                answers[one.answer] = {static_cast<std::uint32_t>(asks.size()),
                                       static_cast<std::uint32_t>(rows.keys.size())};
                rows.keys.push_back(one.key);
                rows.counts.push_back(counts[one.answer - first]);
            }
            asks.push_back({layout.table, server, std::make_shared<const Rows>(std::move(rows))});
        }
    }

    Tensor rowsOf(std::size_t input, const SparseLayout& layout, std::span<const PacketPtr> replies) const {
        const Tensor& ids = inputs[input].ids;
        const std::size_t width = layout.embeddingWidth(), counters = layout.pullsCounters() ? 2 : 0;
        Floats values(distinct[input].size() * width);
        for (std::size_t i = 0; i < distinct[input].size(); ++i) {
            if (distinct[input][i] == kPadding)
                continue;
            const Answer answer = answers[distinct[input][i]];
            const std::span<const float> row = replies[answer.ask]->rows->row(answer.row);
            // The program does not see Dymf's mf_dim, which follows the counters.
            std::ranges::copy(row.last(width - counters), std::copy_n(row.data(), counters, &values[i * width]));
        }
        Shape shape = ids.shape();
        if (inputs[input].dropsLastAxis && !shape.empty() && shape.back() == 1)
            shape.pop_back();
        shape.push_back(static_cast<std::int64_t>(width));
        return Tensor::of(DType::Float32, shape, std::move(values)).withLodOf(ids);
    }
};

/// Each sample's show or click. Past the tensor's end Paddle takes `otherwise`, and so does not broadcast.
Floats countersOf(Service& service, const Table& table, const Tensor& given, std::int64_t samples, float otherwise) {
    const bool corrected = service.plan().corrected;
    const auto note = [&](const char* code, const char* what, const char* fix) {
        service.note({.severity = Severity::Warning,
                      .code = code,
                      .message = fmt::format("The shows or clicks that go to '{}' {}.", table.name, what),
                      .fix = fix,
                      .place = {.table = table.id}});
    };
    Floats counters(samples, otherwise);
    if (!given.known())
        return counters;
    const bool misread = given.dtype() == DType::Int64 && !corrected;
    if (misread)
        note("integer_shows", "are int64, which Paddle 3.0.0 reads as zeros and 2.6.2 rejects",
             "Cast them to float32.");
    for (std::int64_t sample = 0; sample < std::min(samples, given.count()); ++sample)
        counters[sample] = misread ? 0 : static_cast<float>(given.at(sample));
    if (given.count() == 1 && samples > 1 && counters.front() != otherwise && !misread) {
        if (corrected)
            std::ranges::fill(counters, counters.front());
        else
            note("shows_not_broadcast", "are one number, which only the first sample gets",
                 "Give one for each sample.");
    }
    return counters;
}

} // namespace

bool isTableOp(const Op& op) {
    return op.type == "send" || op.type == "send_barrier" || op.type == "distributed_lookup_table" ||
           op.type == "distributed_push_sparse" || op.type == "pull_gpups_sparse" || op.type == "push_gpups_sparse";
}

Result<Ticket> Client::run(Context& context, Moment now, const Program& program, const Op& op, const Read& read,
                           Batch batch) {
    m_context = &context;
    m_now = std::max(m_now, now);
    m_step = std::max(m_step, batch.step);
    std::vector<Stage> stages;
    if (op.type == "send_barrier")
        stages = waitAtBarrier();
    else if (op.type == "send")
        stages = SS_TRY(queueSend(program, op, read, batch));
    else if (op.type == "distributed_push_sparse" || op.type == "push_gpups_sparse")
        stages = SS_TRY(push(program, op, read, batch));
    else
        stages = SS_TRY(pull(program, op, read));
    return begin(context, now, std::move(stages));
}

Result<std::vector<Client::Stage>> Client::pull(const Program& program, const Op& op, const Read& read) {
    const auto pulling = std::make_shared<Pulling>();
    pulling->inputs = SS_TRY(idInputsOf(m_service->plan(), program, op, read));
    pulling->outputs = op.allOutputs();
    if (pulling->outputs.size() != pulling->inputs.size())
        return fail("it has {} inputs of ids, but {} outputs", pulling->inputs.size(), pulling->outputs.size());
    pulling->distinct.resize(pulling->inputs.size());
    for (const auto& [table, layout] : m_service->specs().layouts)
        pulling->addTable(layout);
    return std::vector{once([pulling](Client& self, Task& task) -> Result<void> {
                           for (const Pulling::Ask& ask : pulling->asks)
                               self.send(task, ask.server, packetOf(Command::PullSparse, ask.table, ask.rows));
                           return {};
                       }),
                       once([pulling](Client& self, Task& task) -> Result<void> {
                           for (std::size_t input = 0; input < pulling->inputs.size(); ++input) {
                               const auto& layout = self.m_service->specs().layouts.at(pulling->inputs[input].table);
                               task.outputs.emplace_back(pulling->outputs[input],
                                                         pulling->rowsOf(input, layout, task.replies));
                           }
                           return {};
                       })};
}

/// Flattened to keep its prefetch, as `SparseStore::lookAhead` is.
[[gnu::flatten]] std::vector<std::uint32_t> Client::Merged::placesOf(std::span<const std::int64_t> ids,
                                                                     std::int64_t padding) {
    constexpr std::size_t kAhead = 8;
    std::vector<std::uint32_t> found(ids.size(), kPadding);
    for (std::size_t i = 0; i < ids.size(); ++i) {
        if (i + kAhead < ids.size())
            places.prefetch(static_cast<Key>(ids[i + kAhead]));
        if (ids[i] == padding)
            continue;
        const auto [entry, added] =
            places.try_emplace(static_cast<Key>(ids[i]), static_cast<std::uint32_t>(rows.keys.size()));
        found[i] = entry->second;
        if (added)
            rows.keys.push_back(entry->first);
        else if (found[i] < rows.counts.size())
            __builtin_prefetch(&rows.values[found[i] * rows.width]);
    }
    rows.counts.resize(rows.keys.size());
    rows.values.resize(rows.keys.size() * rows.width);
    return found;
}

Result<std::vector<Client::Stage>> Client::push(const Program& program, const Op& op, const Read& read, Batch batch) {
    const Plan& plan = m_service->plan();
    const std::vector<IdInput> inputs = SS_TRY(idInputsOf(plan, program, op, read));
    const std::vector<VarId> gradients = op.allOutputs();
    if (inputs.empty() || gradients.size() != inputs.size())
        return fail("it has {} inputs of ids, but {} gradients", inputs.size(), gradients.size());
    const bool cvm =
        op.attributes.flag("use_cvm_op").value_or(std::ranges::count(program.blocks.front().ops, "cvm", &Op::type) > 0);
    // Where the inputs agree on the batch, Paddle multiplies by it, which undoes a mean loss.
    const std::int64_t first = samplesOf(inputs.front().ids);
    const bool agree = std::ranges::all_of(inputs, [&](const IdInput& input) { return samplesOf(input.ids) == first; });
    const float scale = agree ? static_cast<float>(first) : 1;
    std::int64_t samples = 0;
    for (const IdInput& input : inputs)
        samples = std::max(samples, input.ids.lod().empty() ? input.ids.count() : samplesOf(input.ids));
    const auto counters = [&](const char* slot, float otherwise) {
        const VarId id = firstOf(op.input(slot));
        return countersOf(*m_service, plan.tables[inputs.front().table],
                          id == kNoVar || cvm ? Tensor() : read(id).tensor(), samples, otherwise);
    };
    const Floats shows = counters("Shows", 1), clicks = counters("Clicks", 0);

    std::set<int> tables;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
        const IdInput& input = inputs[index];
        const SparseLayout& layout = m_service->specs().layouts.at(input.table);
        const auto width = static_cast<std::int64_t>(layout.embeddingWidth());
        const Tensor gradient = SS_TRY(knownTensor(program, read, gradients[index])).cast(DType::Float32);
        if (gradient.count() != input.ids.count() * width)
            return fail("{} ids have a gradient of {}", input.ids.count(), describe(gradient));
        if (tables.insert(input.table).second)
            enqueue(input.table, batch).rows.samples += scale;
        Merged& merged = m_queues[input.table].merged.back();
        Rows& rows = merged.rows;
        rows.width = layout.pushedSize();
        // With cvm the first two gradients are the show and the click. Without, Paddle does not skip those columns.
        const bool carried = cvm && layout.pullsCounters();
        const bool skips = carried || (layout.pullsCounters() && (plan.corrected || plan.config.gpu));
        const bool shifted = cvm && !layout.pullsCounters() && !plan.corrected;
        const std::size_t trained = layout.embedxWidth + 1, firstGradient = rows.width - trained;
        const std::size_t skipped = skips || shifted ? 2 : 0;
        const std::size_t columns = std::min(trained, std::max(layout.embeddingWidth(), skipped) - skipped);
        const std::vector<std::uint32_t> places = merged.placesOf(input.ids.toIntegers(), input.padding);
        const float* allGradients = gradient.elements<float>().data();
        const Lod& lod = input.ids.lod();
        std::size_t sample = 0;
        for (std::size_t i = 0; i < places.size(); ++i) {
            while (lod.empty() ? sample < i
                               : sample + 2 < lod[0].size() && lod[0][sample + 1] <= static_cast<std::int64_t>(i))
                ++sample;
            if (places[i] == kPadding)
                continue;
            float* row = &rows.values[places[i] * rows.width];
            const float* from = allGradients + i * width;
            if (rows.counts[places[i]]++ == 0) {
                row[0] = input.slot;
                row[3] = layout.accessor == Accessor::CtrDymf ? static_cast<float>(layout.embedxWidth) : 0;
            }
            const bool inGradient = (carried || shifted) && width >= 2;
            row[1] += inGradient ? from[0] : shows[sample];
            row[2] += inGradient ? from[1] : clicks[sample];
#pragma omp simd
            for (std::size_t column = 0; column < columns; ++column)
                row[firstGradient + column] += from[skipped + column] * scale;
        }
    }
    std::vector<Stage> stages;
    for (const int table : tables)
        stages.push_back(untilRoom(table));
    if (plan.config.gpu)
        addFlush(stages);
    return stages;
}

Result<std::vector<Client::Stage>> Client::queueSend(const Program& program, const Op& op, const Read& read,
                                                     Batch batch) {
    const std::int64_t id = op.attributes.integer("table_id").value_or(-1);
    if (id < 0 || id >= std::ssize(m_service->plan().sends))
        return fail("it names table {}, which takes no gradients", id);
    const Table& table = m_service->plan().tables[id];
    const SendContext& context = m_service->contextOf(table.id);
    if (context.stepCounter) {
        ++m_uncountedBatches;
        return {};
    }
    if (table.kind == TableKind::Geo) {
        const VarId variable = firstOf(op.input("X"));
        const Value gradient = variable == kNoVar ? Value() : read(variable);
        std::vector<Key> keys;
        if (gradient.kind() != Value::Kind::SelectedRows)
            return fail("the gradient of '{}' does not say which rows it changes", table.name);
        for (const std::int64_t row : gradient.rows())
            if (row >= 0 && row < table.height)
                keys.push_back(static_cast<Key>(row));
        m_queues[table.id].waiting.push_back(std::move(keys));
        m_trainedSinceRound = true;
        beginRound();
        return std::vector{untilRoom(table.id)};
    }
    if (table.kind != TableKind::Dense)
        return {};
    Floats& sum = enqueue(table.id, batch).rows.values;
    sum.resize(table.height);
    std::int64_t next = 0;
    for (const std::string& name : context.gradients) {
        const Tensor gradient = SS_TRY(knownTensor(program, read, program.find(name))).cast(DType::Float32);
        if (next + gradient.count() > table.height)
            return fail("'{}' is {}, which is larger than its parameter", name, describe(gradient));
        std::ranges::transform(gradient.elements<float>(), std::span(sum).subspan(next), sum.begin() + next,
                               std::plus());
        next += gradient.count();
    }
    if (next != table.height)
        return fail("table {} has {} values, but its gradients have {}", table.id, table.height, next);
    return std::vector{untilRoom(table.id)};
}

Result<void> Client::expect(const Program& program, const NamedTensors& batch) {
    const auto read = [&](VarId id) {
        const auto found = batch.find(program.variable(id).name);
        return found == batch.end() ? Value() : Value(found->second);
    };
    for (const Op& op : program.blocks.front().ops)
        if (op.type == "pull_gpups_sparse")
            for (const IdInput& input : SS_TRY(idInputsOf(m_service->plan(), program, op, read)))
                for (const std::int64_t id : input.ids.toIntegers())
                    if (id != input.padding)
                        m_keysOfPass[input.table].insert(static_cast<Key>(id));
    return {};
}

Ticket Client::beginPass(Context& context, Moment now) {
    return begin(context, now, {once([](Client& self, Task& task) -> Result<void> {
                     for (const auto& [table, keys] : std::exchange(self.m_keysOfPass, {})) {
                         std::vector<Rows> byServer(self.m_service->servers());
                         for (const Key key : keys)
                             byServer[self.m_service->specs().layouts.at(table).serverOf(key)].keys.push_back(key);
                         for (int server = 0; server < std::ssize(byServer); ++server) {
                             std::ranges::sort(byServer[server].keys);
                             self.send(task, server,
                                       packetOf(Command::BeginPass, table,
                                                std::make_shared<const Rows>(std::move(byServer[server]))));
                         }
                     }
                     return {};
                 })});
}

Ticket Client::endPass(Context& context, Moment now) {
    return begin(context, now, {once([](Client& self, Task& task) -> Result<void> {
                     for (const auto& entry : self.m_service->specs().layouts)
                         self.sendAll(task, packetOf(Command::EndPass, entry.first));
                     return {};
                 })});
}

std::vector<Client::Stage> Client::waitAtBarrier() {
    ++m_blocked;
    const int before = m_releases;
    releaseThreads();
    return {[before](Client& self, Task&) -> Result<bool> { return self.m_releases > before; }};
}

void Client::threadLeft(Context& context, Moment now) {
    m_context = &context;
    m_now = std::max(m_now, now);
    --m_options.threads;
    releaseThreads();
    advance();
}

/// As designed, the second barrier steps no table. Paddle's would, on a gradient of zero.
void Client::releaseThreads() {
    if (m_blocked == 0 || m_blocked < m_options.threads)
        return;
    m_blocked = 0;
    const bool sync = m_service->plan().mode == Mode::Sync;
    std::vector<Stage> stages;
    addFlush(stages);
    if (sync)
        stages.push_back(meeting(Meeting::Sync));
    addPull(stages, m_tables);
    if (sync)
        stages.push_back(meeting(Meeting::AfterPull));
    stages.push_back([](Client& self, Task&) -> Result<bool> { return ++self.m_releases > 0; });
    add(std::move(stages), true);
}

} // namespace shardscope::ps
