// A lookup in a table that is split by rows, and a loss over classes that are split (Shoeybi et al., 2019).

#include "ops/evaluate.h"
#include "ops/own_piece.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// How an op sees each of its operands and results.
std::map<VarId, Layout> viewsOf(const Op& op) {
    std::map<VarId, Layout> views;
    const auto note = [&](const std::vector<Slot>& side, const std::vector<std::vector<Layout>>& layouts) {
        for (std::size_t slot = 0; slot < side.size(); ++slot)
            for (std::size_t i = 0; i < side[slot].variables.size(); ++i)
                views[side[slot].variables[i]] = layouts[slot][i];
    };
    note(op.inputs, op.sharding->inputs);
    note(op.outputs, op.sharding->outputs);
    return views;
}

class VocabularySplit {
public:
    VocabularySplit(Program& program, const Context& context) : m_program(program), m_context(context) {}

    int run() {
        for (Op& op : std::exchange(m_program.blocks[0].ops, {})) {
            const std::string_view name = op.sharding ? canonicalName(op) : "";
            if (name == "c_embedding_grad")
                keepSparseIfLocal(op);
            if (!(name.starts_with("embedding") && splitRows(op)) &&
                !(name.starts_with("cross_entropy_with_softmax") && splitClasses(op)))
                m_program.blocks[0].ops.push_back(std::move(op));
        }
        return m_count;
    }

private:
    /// The ranks that share an axis of a tensor, as the op in hand sees it.
    std::int64_t partsOf(VarId id, std::size_t axis) const {
        return m_views.at(id).wholeShape(Shape(m_program.variable(id).shape->size(), 1))[axis];
    }

    void add(const Op& served, std::string_view type, const std::vector<PortVariables>& inputs,
             const std::vector<PortVariables>& outputs, const Attributes& attributes, std::string reason) {
        Op op = serving(served, makeOp(served.dialect, type, inputs, outputs, attributes), std::move(reason));
        const auto viewsIn = [&](const std::vector<Slot>& side) {
            std::vector<std::vector<Layout>> layouts(side.size());
            for (std::size_t slot = 0; slot < side.size(); ++slot)
                for (const VarId id : side[slot].variables)
                    layouts[slot].push_back(m_views.at(id));
            return layouts;
        };
        op.sharding = {served.sharding->mesh, viewsIn(op.inputs), viewsIn(op.outputs), served.sharding->annotated};
        m_program.blocks[0].ops.push_back(std::move(op));
        ++m_count;
    }

    bool splitRows(const Op& op) {
        m_views = viewsOf(op);
        const VarId table = inputOf(op, "weight");
        if (partsOf(table, 0) == 1)
            return false;
        std::vector<PortVariables> inputs = {{"weight", {table}}, {"x", {inputOf(op, "x")}}};
        const Attributes own = attributesOf({{"start_index", ops::kFromLayout}});
        if (op.role == OpRole::Forward) {
            add(op, "c_embedding", inputs, {{"out", op.allOutputs()}}, own,
                "Each rank holds some of the table's rows, and gives zeros for the other ids.");
        } else {
            inputs.push_back({"out_grad", {inputOf(op, "out_grad")}});
            add(op, "c_embedding_grad", inputs, {{"weight_grad", op.allOutputs()}}, own,
                "Each rank takes the gradients of its own rows.");
        }
        return true;
    }

    bool splitClasses(const Op& op) {
        m_views = viewsOf(op);
        const bool forward = op.role == OpRole::Forward;
        const VarId classes = inputOf(op, forward ? "input" : "softmax"), label = inputOf(op, "label");
        const std::size_t last = m_program.variable(classes).shape->size() - 1;
        const std::int64_t parts = partsOf(classes, last);
        if (parts == 1)
            return false;
        const Attributes own = attributesOf({{"rank", ops::kFromLayout}, {"nranks", parts}});
        if (!forward) {
            add(op, "c_softmax_with_cross_entropy_grad",
                {{"softmax", {classes}}, {"label", {label}}, {"loss_grad", {inputOf(op, "loss_grad")}}},
                {{"logits_grad", op.allOutputs()}}, own, "Each rank takes the gradients of its own classes.");
            return true;
        }
        const VarId loss = outputOf(op, "loss");
        const VarId statistics = addTemporary(m_program, loss, "@STATISTICS");
        Variable& variable = m_program.variable(statistics);
        variable.shape->back() = 2 * parts;
        variable.layout = m_views[statistics] = m_views.at(classes);
        variable.layoutReason = "Each rank makes two numbers for a row, from its own classes.";
        std::vector<PortVariables> inputs = {{"logits", {classes}}, {"label", {label}}};
        add(op, "c_softmax_statistics", inputs, {{"out", {statistics}}}, attributesOf({{"rank", ops::kFromLayout}}),
            "The classes are split, so each rank sums the exponentials of its own.");
        m_views[statistics] = m_views.at(loss);
        inputs.push_back({"statistics", {statistics}});
        add(op, "c_softmax_with_cross_entropy", inputs, {{"softmax", {outputOf(op, "softmax")}}, {"loss", {loss}}}, own,
            "With every rank's sums, it takes the loss without gathering the logits.");
        return true;
    }

    /// A list of rows can be neither moved nor added to, so a gradient that needs either is made whole.
    void keepSparseIfLocal(Op& op) {
        Variable& gradient = m_program.variable(firstOutput(op));
        const Variable& table = m_program.variable(inputOf(op, "weight"));
        const bool cut = m_context.request.zero > 0 && table.layout->placements.front().isReplicate();
        if (gradient.kind != VarKind::SelectedRows ||
            (m_context.microBatches() == 1 && !cut && op.sharding->outputs[0][0] == table.layout &&
             gradient.layout == table.layout))
            return;
        gradient.kind = VarKind::Dense;
        op.attributes.set("is_sparse", false);
        op.reason = "The table's gradient has to move, so it holds every row and not only those that were read.";
        ++m_count;
    }

    Program& m_program;
    const Context& m_context;
    std::map<VarId, Layout> m_views;
    int m_count = 0;
};

} // namespace

int splitVocabulary(Program& program, const Context& context) {
    return VocabularySplit(program, context).run();
}

} // namespace shardscope::pir_plan
