#include "heter/feeder.h"

#include "base/units.h"
#include "sim/interpreter.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

bool cutsInto(const Variable& variable, const Tensor& given, int parts) {
    if (!variable.shape || variable.shape->empty() || given.shape().size() < variable.shape->size())
        return false;
    const std::int64_t rows = given.shape()[given.shape().size() - variable.shape->size()];
    return variable.shape->front() < 0 ? rows % parts == 0 : rows == variable.shape->front() * parts;
}

} // namespace

Feeder::Feeder(const Setup& setup)
    : m_setup(setup), m_job(setup.job),
      m_parts(setup.request.config.trainers * setup.settings.threads * setup.request.config.microBatches),
      m_main(std::make_shared<const Executable>(setup.request.programs.front().main, m_scratch, false)),
      m_streams(setup.request.config.trainers) {}

Result<std::unique_ptr<Feeder>> Feeder::make(const Setup& setup) {
    std::unique_ptr<Feeder> feeder(new Feeder(setup));
    Job& job = feeder->m_job;
    const Program& main = *feeder->m_main->program;
    // Ids decide the traffic, so they are known at either fidelity.
    job.fidelity = Fidelity::Values;
    job.ranks = {RankSpec{feeder->m_main->program}};
    bool given = false, cuts = true;
    for (const auto& [name, tensor] : job.feeds)
        if (const VarId id = main.find(name); id != kNoVar) {
            given = true;
            cuts = cuts && cutsInto(main.variable(id), tensor, feeder->m_parts);
        }
    if (!setup.samples && given && cuts)
        job.pipeline = Pipeline{.microBatches = feeder->m_parts};
    const JobInputs& inputs = feeder->m_inputs.emplace(SS_TRY(JobInputs::make(job, {&feeder->m_main, 1})));
    if (!setup.samples)
        feeder->m_assumed = inputs.assumed();
    if (!setup.samples && given && !cuts && feeder->m_parts > 1)
        feeder->m_assumed.push_back(
            {"feeds", "in turn",
             fmt::format("A step's feeds cannot be cut into {} equal parts, so each micro-batch takes a whole batch.",
                         feeder->m_parts)});
    return feeder;
}

Result<NamedTensors> Feeder::read(int trainer) {
    std::unique_ptr<ps::SampleStream>& stream = m_streams[trainer];
    std::optional<NamedTensors> batch = stream ? SS_TRY(stream->next()) : std::nullopt;
    if (!batch) {
        if (stream && std::ranges::count(m_assumed, "data", &Assumed::key) == 0)
            m_assumed.push_back({"data", "repeated", "A trainer's files end before the last step, so they repeat."});
        stream = SS_TRY(m_setup.samples->open(trainer, static_cast<int>(m_streams.size())));
        batch = SS_TRY(stream->next());
    }
    if (!batch)
        return fail("trainer {} has no data", trainer);
    return std::move(*batch);
}

Result<NamedTensors> Feeder::batchFor(MicroBatch batch) {
    const ps::Config& config = m_setup.request.config;
    const int part = batch.thread * config.microBatches + batch.index;
    NamedTensors feeds = m_setup.samples ? SS_TRY(read(batch.thread % config.trainers)) : NamedTensors();
    std::int64_t rows = 0;
    for (const VarId id : m_inputs->feedsOf(*m_main)) {
        const Variable& variable = m_main->program->variable(id);
        if (!m_setup.samples)
            feeds[variable.name] = cutsBatches() ? m_inputs->feed(variable, 0, batch.step, part)
                                                 : m_inputs->feed(variable, 0, batch.step * m_parts + part, 0);
        const auto fed = feeds.find(variable.name);
        if (fed == feeds.end())
            return fail("the program reads '{}', which is not among the data's 'slots'", variable.name);
        Tensor& tensor = fed->second;
        if (m_setup.job.fidelity == Fidelity::Shapes && isFloating(tensor.dtype()))
            tensor = tensor.withoutElements();
        if (!tensor.shape().empty() && (rows == 0 || (variable.shape && variable.shape->front() < 0)))
            rows = tensor.lod().empty() ? tensor.shape().front() : std::ssize(tensor.lod().front()) - 1;
    }
    m_rows = m_rows > 0 ? m_rows : std::max<std::int64_t>(rows, 1);
    return feeds;
}

Result<NamedTensors> Feeder::initialValues(const ps::Plan& plan) const {
    const Program& main = *m_main->program;
    const bool values = m_setup.job.fidelity == Fidelity::Values;
    const auto isWanted = [&](const std::string& name) {
        const VarId id = main.find(name);
        return id != kNoVar && main.variable(id).persistable &&
               std::ranges::none_of(plan.sends, [&](const ps::SendContext& context) {
                   return context.sparse && context.parameters.front() == name;
               });
    };
    NamedTensors initial;
    if (const ProgramPtr& startup = m_setup.request.programs.front().startup; startup && values) {
        Recording scratch;
        Interpreter interpreter(std::make_shared<const Executable>(startup, scratch, false), m_job.assume);
        interpreter.begin(OpRole::Forward, {.seed = m_job.seed});
        while (const Instruction* instruction = interpreter.next()) {
            const Op& op = *instruction->op;
            if (const auto& outputs = instruction->outputs; outputs.size() == 1 &&
                                                            startup->variable(outputs.front()).persistable &&
                                                            !isWanted(startup->variable(outputs.front()).name))
                interpreter.skip();
            else if (const Result<Work> ran = interpreter.execute(); !ran)
                return fail(startup->locationOf(op), "the startup cannot run {}: {}", op.type, ran.error().message);
        }
        for (VarId id = 0; id < std::ssize(startup->variables()); ++id)
            if (const Value& value = interpreter.store().read(id); value.tensor().known())
                initial[startup->variable(id).name] = value.tensor();
    }
    for (const Variable& variable : main.variables()) {
        if (!variable.persistable || variable.kind != VarKind::Dense || !isWanted(variable.name))
            continue;
        if (const std::optional<Tensor> given = values ? m_inputs->parameter(variable, 0) : std::nullopt)
            initial[variable.name] = *given;
        else if (variable.shape)
            initial.emplace(variable.name, Tensor::shapeOnly(variable.dtype, *variable.shape));
    }
    return initial;
}

} // namespace shardscope::heter
