#include "heter/model.h"

#include "heter/splitting.h"

#include <algorithm>
#include <numeric>

namespace shardscope::heter {
namespace {

template <typename T>
void accumulateInPlace(std::vector<T>& list) {
    std::partial_sum(list.begin(), list.end(), list.begin());
}

/// One version of a variable: where it is made, and the first and last positions that read it.
struct Lifetime {
    Bytes bytes = 0;
    int source = 0;
    int first = 0;
    int last = 0;
};

class Profiler {
public:
    Profiler(const Program& program, const Settings& settings)
        : m_program(program), m_settings(settings), m_values(program.variables().size()),
          m_lives(program.variables().size()) {
        m_out.outline = outlineOf(program);
        const std::size_t size = m_out.outline.forward.size() + 1;
        for (const auto& entry : settings.devices)
            m_out.forward[entry.first] = m_out.backward[entry.first] = std::vector<Nanos>(size);
        m_out.gradientOps.resize(size);
        m_out.down = m_out.up = m_out.weights = m_out.activations = std::vector<Bytes>(size);
        m_out.pinned = 2;
    }

    Result<Profile> run(const NamedTensors& feeds, std::int64_t rows) {
        for (VarId id = 0; id < std::ssize(m_values); ++id) {
            const Variable& variable = m_program.variable(id);
            if (const auto fed = feeds.find(variable.name); fed != feeds.end()) {
                m_values[id] = fed->second;
                m_lives[id] = Lifetime{.bytes = std::max<Bytes>(fed->second.bytes(), 0)};
            } else if (variable.persistable && variable.shape) {
                m_values[id] = Tensor::shapeOnly(variable.dtype, *variable.shape);
            }
        }
        const std::vector<Op>& ops = m_program.blocks.front().ops;
        for (std::size_t index = 0; index < ops.size(); ++index)
            if (const int owner = m_out.outline.owners[index]; owner >= 0)
                SS_TRY(visit(ops[index], owner, rows));
        for (VarId id = 0; id < std::ssize(m_values); ++id)
            close(id);
        for (auto* times : {&m_out.forward, &m_out.backward})
            for (auto& entry : *times)
                accumulateInPlace(entry.second);
        accumulateInPlace(m_out.gradientOps);
        for (auto* bytes : {&m_out.down, &m_out.up, &m_out.weights, &m_out.activations})
            accumulateInPlace(*bytes);
        return std::move(m_out);
    }

private:
    bool isRemoteGradient(VarId id) const {
        const std::string& name = m_program.variable(id).name;
        return isGradient(name) && m_remote.contains(forwardName(name));
    }

    Result<void> visit(const Op& op, int owner, std::int64_t rows) {
        std::vector<Value> inputs;
        for (const VarId id : op.allInputs()) {
            inputs.push_back(m_values[id]);
            if (m_program.variable(id).persistable && !isBackward(op) && !ps::isRemoteLookup(op))
                m_out.weights[owner + 1] += 2 * std::max<Bytes>(m_values[id].bytes(), 0);
            if (std::optional<Lifetime>& life = m_lives[id]) {
                life->first = std::min(life->first, owner);
                life->last = std::max(life->last, owner);
            }
        }
        if (ps::isRemoteLookup(op)) {
            m_remote.insert(ps::inputName(m_program, op, "W"));
            m_out.pinned = std::max(m_out.pinned, owner + 1);
        }
        const std::vector<VarId> outputs = op.allOutputs();
        if (isBackward(op))
            ++m_out.gradientOps[owner + 1];
        if (!outputs.empty() && isRemoteGradient(outputs.front()))
            return {};
        Result<Evaluation> result = evaluate(m_program, op, inputs, {.values = false, .batchSize = rows});
        if (!result)
            return failAt(m_program.locationOf(op), result.error());
        m_out.flops += result->work.flops;
        for (const auto& [device, cluster] : m_settings.devices)
            (isBackward(op) ? m_out.backward : m_out.forward)[device][owner + 1] +=
                ps::isRemoteLookup(op) ? 0 : cluster.computeTime(result->work);
        for (std::size_t i = 0; i < std::min(outputs.size(), result->outputs.size()); ++i) {
            const VarId id = outputs[i];
            const Variable& variable = m_program.variable(id);
            if (result->outputs[i].missing() || variable.name == "@EMPTY@")
                continue;
            close(id);
            m_values[id] = std::move(result->outputs[i]);
            if (!variable.persistable && !isBackward(op))
                m_out.activations[owner + 1] += std::max<Bytes>(m_values[id].bytes(), 0);
            if (!variable.persistable)
                m_lives[id] = Lifetime{std::max<Bytes>(m_values[id].bytes(), 0), owner, owner, owner};
        }
        return {};
    }

    /// The value crosses every cut between where it is made and where it is read. The lists hold differences for now.
    void close(VarId id) {
        const std::optional<Lifetime> life = std::exchange(m_lives[id], std::nullopt);
        if (!life)
            return;
        m_out.down[life->source + 1] += life->bytes;
        m_out.down[life->last + 1] -= life->bytes;
        m_out.up[life->first + 1] += life->bytes;
        m_out.up[life->source + 1] -= life->bytes;
    }

    const Program& m_program;
    const Settings& m_settings;
    std::vector<Value> m_values;
    std::vector<std::optional<Lifetime>> m_lives;
    Names m_remote;
    Profile m_out;
};

} // namespace

Result<Profile> profileOf(const Program& program, const NamedTensors& feeds, std::int64_t rows,
                          const Settings& settings) {
    return Profiler(program, settings).run(feeds, rows);
}

std::vector<StageCost> costsOf(const Design& design, const Profile& profile, const Settings& settings) {
    std::vector<StageCost> costs(design.starts.size());
    const bool measured = settings.stageTimes.size() == costs.size();
    for (int stage = 0; stage < design.stages(); ++stage) {
        const int from = design.starts[stage], to = design.endOf(stage, profile.outline);
        const auto within = [&](const auto& sums) { return sums[to] - sums[from]; };
        const std::string& device = design.devices[stage];
        costs[stage] = {.forward = measured ? settings.stageTimes[stage].forward : within(profile.forward.at(device)),
                        .backward =
                            measured ? settings.stageTimes[stage].backward : within(profile.backward.at(device)),
                        .down = profile.down[to],
                        .up = profile.up[from],
                        .workers = design.workers[stage],
                        .atOnce = settings.slotsOf(device)};
    }
    return costs;
}

std::string_view nameOf(Limit limit) {
    constexpr std::string_view kNames[] = {"device", "link", "round_trip", "servers"};
    return kNames[static_cast<std::size_t>(limit)];
}

Bound boundOf(std::span<const StageCost> stages, const Settings& settings, Pace pace) {
    const Link& link = settings.link;
    const auto onWire = [&](Bytes bytes) {
        return link.bandwidth > 0 ? static_cast<double>(bytes) * 1e9 / link.bandwidth : 0.0;
    };
    const int threads = stages.front().workers * settings.threads;
    const double group = pace.microBatches;
    Bound bound;
    double period = 1;
    const auto raise = [&](double nanos, Limit limit, int stage) {
        if (nanos <= period)
            return;
        period = nanos;
        bound.limit = limit;
        bound.stage = stage;
    };
    // What a micro-batch spends before it reaches a stage, and after it has left it for good.
    double outside = 0, longestTurn = 0, alone = 0;
    int slowest = 0;
    for (int index = 0; index < std::ssize(stages); ++index) {
        const StageCost& stage = stages[index];
        const int served = (threads + stage.workers - 1) / stage.workers;
        const auto both = static_cast<double>(stage.forward + stage.backward);
        const double device = (pace.sync ? outside : 0) + served * group * both / std::min(stage.atOnce, served);
        const double wire = served * group * onWire(stage.down + stage.up);
        raise(device, Limit::Device, index);
        raise(wire, Limit::Link, index);
        bound.stageNanos.push_back(std::max(device, wire));
        if (outside + group * both > alone) {
            alone = outside + group * both;
            slowest = index;
        }
        longestTurn = std::max({longestTurn, static_cast<double>(std::max(stage.forward, stage.backward)),
                                onWire(stage.down), onWire(stage.up)});
        outside += both;
        if (index + 1 < std::ssize(stages))
            outside += onWire(stage.down + stages[index + 1].up) + 2 * static_cast<double>(link.latency);
    }
    raise(std::max(alone, outside + (group - 1) * longestTurn), Limit::RoundTrip, slowest);
    bound.rate = threads * group * 1e9 / period;
    return bound;
}

bool fitsMemory(const Design& design, const Profile& profile, const Settings& settings, Pace pace) {
    const int threads = design.workers.front() * settings.threads;
    for (int stage = 0; stage < design.stages(); ++stage) {
        const int from = design.starts[stage], to = design.endOf(stage, profile.outline);
        const std::string& device = design.devices[stage];
        const std::int64_t served = (threads + design.workers[stage] - 1) / design.workers[stage];
        const std::int64_t held = stage + 1 == design.stages()
                                      ? std::min<std::int64_t>(served, settings.slotsOf(device))
                                      : served * pace.microBatches;
        const Bytes each = profile.down[from] + profile.activations[to] - profile.activations[from];
        const Bytes memory = settings.deviceOf(device).device.memory;
        if (memory > 0 && profile.weights[to] - profile.weights[from] + held * each > memory)
            return false;
    }
    return true;
}

Bytes crossingBytes(const Design& design, const Profile& profile) {
    Bytes bytes = 0;
    for (const int start : design.starts)
        bytes += profile.down[start] + profile.up[start];
    return bytes;
}

} // namespace shardscope::heter
