#include "models/whole_model.h"

#include "models/optimizer.h"
#include "models/unit_writer.h"
#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"

#include <algorithm>

namespace shardscope::models {
namespace {

class WholeWriter {
public:
    WholeWriter(const ModelSpec& model, const NamedTensors& given) : m_model(model), m_given(given) {
        m_main.file = fmt::format("built-in {}", nameOf(model.type));
    }

    Result<TrainingPrograms> run() {
        const ForwardUnits units = SS_TRY(writeForward(m_model, {}));
        for (int unit = 0; unit <= m_model.layers + 1; ++unit)
            appendUnit(units[kindOfUnit(unit, m_model.layers)], unit);
        std::vector<Op>& ops = m_main.blocks[0].ops;
        const std::size_t seed = ops.size();
        std::vector<training::ParameterGradient> gradients = SS_TRY(training::appendBackward(m_main, m_output, {}));
        if (const double scale = lossScaleOf(m_model); scale != 1) {
            setCanonicalAttribute(ops[seed], "value", scale);
            ops[seed].reason =
                fmt::format("The loss is scaled by {}, so that small float16 gradients do not vanish.", scale);
        }
        appendUpdate(std::move(gradients));
        Program startup = makeStartup();
        return TrainingPrograms{std::move(m_main), std::move(startup)};
    }

private:
    void appendUnit(const ForwardUnit& written, int unit) {
        const VarId input = m_output;
        const auto variableFor = [&](VarId id) {
            Variable variable = written.program.variable(id);
            if (m_model.tiedEmbeddings && variable.name == "head.logits.weight")
                return m_main.find("embedding.words");
            variable.name = numbered(std::move(variable.name), unit);
            variable.layout.reset();
            return id == written.input ? input : m_main.add(std::move(variable));
        };
        for (const Op& op : written.program.blocks[0].ops)
            training::setRole(m_main.blocks[0].ops.emplace_back(copyOfUnitOp(op, unit, variableFor)), OpRole::Forward);
        for (Weight weight : written.weights) {
            Variable& variable = m_main.variable(weight.stored = variableFor(weight.stored));
            variable.persistable = true;
            if (std::exchange(variable.parameter, true))
                continue;
            m_weights[weight.stored] = {weight.sparse, pir_plan::unitOf(m_main.blocks[0].ops.back())};
            if (!m_given.contains(variable.name))
                m_initializers.push_back(makeInitializer(m_main, weight));
        }
        m_output = variableFor(written.output);
    }

    /// The last layer's weights come first, as their gradients do.
    void appendUpdate(std::vector<training::ParameterGradient> gradients) {
        std::ranges::reverse(gradients);
        if (m_model.clipNorm)
            training::appendClip(m_main, gradients, *m_model.clipNorm * lossScaleOf(m_model));
        OptimizerWriter optimizer(m_main, m_initializers, m_model);
        m_initializers.push_back(makeFill(m_main, m_main.find(kLearningRate), m_model.learningRate));
        for (const training::ParameterGradient& pair : gradients) {
            const Trained& weight = m_weights.at(pair.parameter);
            if (weight.sparse)
                m_main.variable(pair.gradient).kind = VarKind::SelectedRows;
            const std::string name = m_main.variable(pair.parameter).name;
            for (Op& op : optimizer.step(pair.parameter, pair.gradient, name)) {
                training::setRole(op, OpRole::Optimize);
                op.attributes.set("struct_name", weight.scope);
                m_main.blocks[0].ops.push_back(std::move(op));
            }
        }
    }

    Program makeStartup() {
        Program startup;
        startup.file = m_main.file;
        for (Op& op : m_initializers)
            startup.blocks[0].ops.push_back(
                copyOfUnitOp(std::move(op), 0, [&](VarId id) { return startup.add(m_main.variable(id)); }));
        return startup;
    }

    struct Trained {
        bool sparse = false;
        std::string scope;
    };

    const ModelSpec& m_model;
    const NamedTensors& m_given;
    Program m_main;
    /// Of the last unit so far.
    VarId m_output = kNoVar;
    std::map<VarId, Trained> m_weights;
    std::vector<Op> m_initializers;
};

} // namespace

Result<TrainingPrograms> wholeModel(ModelSpec model, const NamedTensors& given) {
    model.microBatch = model.globalBatch;
    return WholeWriter(model, given).run();
}

Origins::Origins(const Program& source) {
    for (int index = 0; index < std::ssize(source.blocks[0].ops); ++index)
        for (const VarId id : source.blocks[0].ops[index].allOutputs())
            m_writers.try_emplace(source.variable(id).name, index);
}

void Origins::mark(Program& program) const {
    OpRef last{0, 0};
    for (Op& op : program.blocks[0].ops) {
        for (const VarId id : op.origin.index >= 0 ? std::vector<VarId>() : op.allOutputs()) {
            if (const auto found = m_writers.find(program.variable(id).name); found != m_writers.end()) {
                last.index = found->second;
                break;
            }
        }
        last = op.origin = op.origin.index >= 0 ? op.origin : last;
    }
}

} // namespace shardscope::models
