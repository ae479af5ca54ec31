// A recommender after DLRM (Naumov et al., 2019). The tables are split over dp, and the layers of the top network by
// columns over mp.

#include "models/programs.h"
#include "models/unit_writer.h"
#include "ops/own_piece.h"

#include <cmath>

namespace shardscope::models {
namespace {

/// `splitAxis` cuts the matrix over mp: 1 by columns, 0 by rows, and -1 not at all.
VarId linear(UnitWriter& writer, const std::string& name, VarId x, std::int64_t width, double deviation,
             int splitAxis) {
    const std::int64_t hidden = writer.model().hidden, parts = writer.layout().mp;
    const std::int64_t depth = writer.shapeOf(x).back() * (splitAxis == 0 ? parts : 1);
    // ZeRO cuts an axis of length `hidden`, unless mp does.
    const int hiddenAxis = width == hidden && (splitAxis != 1 || parts == 1)   ? 1
                           : depth == hidden && (splitAxis != 0 || parts == 1) ? 0
                                                                               : -1;
    const VarId weight = writer.matrix(name + ".weight", {depth, width}, splitAxis, hiddenAxis, deviation);
    x = writer.apply(name + ".product", "matmul", {{"x", {x}}, {"y", {weight}}});
    if (splitAxis == 1)
        writer.place(x, kModelRing, Placement::shard(1));
    if (splitAxis == 0 && parts > 1)
        x = writer.call(name + ".sum", "mp_allreduce_sum", kModelRing,
                        writer.place(x, kModelRing, Placement::partial()), 0,
                        "The weight is split by rows, so each rank has one term of the product.");
    return writer.apply(name, "add", {{"x", {x}}, {"y", {writer.vector(name + ".bias", width, splitAxis == 1, 0)}}});
}

VarId denseLayer(UnitWriter& writer, const std::string& name, VarId x, std::int64_t width, int splitAxis = -1) {
    const double deviation = std::sqrt(2 / static_cast<double>(writer.shapeOf(x).back()));
    return writer.apply(name + ".relu", "relu", {{"x", {linear(writer, name, x, width, deviation, splitAxis)}}});
}

/// A layer of the top network, which every rank of mp gives all of `x` by `call`.
Result<ForwardUnit> finishWithTopLayer(UnitWriter& writer, VarId x, std::string_view call) {
    if (writer.layout().mp > 1)
        x = writer.call("input", call, kModelRing, x, 1,
                        "Each rank of mp makes some of the columns, from all of the input.");
    return writer.finish(denseLayer(writer, "linear", x, writer.model().hidden, 1));
}

/// The tables are one tensor, end to end. Whole tables go to each rank if they divide evenly, and else runs of rows.
VarId lookUpRows(UnitWriter& writer) {
    const ModelSpec& model = writer.model();
    const std::int64_t ranks = writer.layout().dp, tables = model.tables;
    const bool wholeTables = ranks > 1 && tables % ranks == 0;
    const VarId weight = writer.table("rows", {tables * model.vocabulary, model.embedding},
                                      1 / std::sqrt(static_cast<double>(model.embedding)));
    VarId ids = writer.feed("ids", DType::Int64, {model.microBatch, tables});
    Shape firstRows;
    for (std::int64_t table = 0; table < tables; ++table)
        firstRows.push_back(table * model.vocabulary);
    const VarId offsets =
        writer.apply("offsets", "assign_value", {},
                     {{"shape", Shape{tables}}, {"dtype", std::string("int64")}, {"values", firstRows}});
    ids = writer.apply("ids", "add", {{"x", {ids}}, {"y", {offsets}}});
    if (ranks > 1)
        ids = writer.call("ids.all", "c_allgather", kDataRing, ids, 0, "A rank looks up its rows for the whole batch.");
    if (wholeTables)
        ids = writer.place(
            writer.apply("ids.own", "take_shard", {{"x", {ids}}}, {{"axis", std::int64_t{1}}, {"parts", ranks}}),
            kDataRing, Placement::shard(1));
    VarId rows = writer.apply("found", "c_embedding", {{"x", {ids}}, {"weight", {weight}}},
                              {{"start_index", ops::kFromLayout}, {"is_sparse", true}});
    if (wholeTables) {
        rows =
            writer.call("sent", "alltoall", kDataRing, rows, 0, "Each rank gets every table's rows for its samples.");
        writer.place(rows, kDataRing, Placement::shard(0));
        rows = writer.apply("by_rank", "reshape", {{"x", {rows}}},
                            {{"shape", Shape{ranks, model.microBatch, tables / ranks, model.embedding}}});
        rows = writer.apply("by_sample", "transpose", {{"x", {rows}}}, {{"perm", Shape{1, 0, 2, 3}}});
        rows = writer.apply("own", "reshape", {{"x", {rows}}},
                            {{"shape", Shape{model.microBatch, tables, model.embedding}}});
    } else if (ranks > 1) {
        rows = writer.call("own", "c_reducescatter", kDataRing, writer.place(rows, kDataRing, Placement::partial()), 0,
                           "One rank has each row, and the others gave zeros for it.");
    }
    if (model.dtype == DType::Float32)
        return rows;
    return writer.apply("cast", "cast", {{"x", {rows}}}, {{"dtype", std::string(nameOf(model.dtype))}});
}

/// The dot products of all pairs of features, beside the dense one.
Result<ForwardUnit> writeFeatures(UnitWriter writer) {
    const ModelSpec& model = writer.model();
    const std::int64_t batch = model.microBatch, features = model.tables + 1;
    writer.enter("tables");
    const VarId rows = lookUpRows(writer);
    writer.enter("bottom");
    VarId dense = writer.feed("dense", model.dtype, {batch, kDenseFeatures});
    dense = denseLayer(writer, "narrow", denseLayer(writer, "wide", dense, model.hidden), model.embedding);
    writer.enter("interaction");
    VarId x = writer.apply("dense", "reshape", {{"x", {dense}}}, {{"shape", Shape{batch, 1, model.embedding}}});
    x = writer.apply("features", "concat", {{"x", {x, rows}}}, {{"axis", std::int64_t{1}}});
    x = writer.apply("pairs", "matmul", {{"x", {x}}, {"y", {x}}}, {{"transpose_y", true}});
    x = writer.apply("pairs.flat", "reshape", {{"x", {x}}}, {{"shape", Shape{batch, features * features}}});
    x = writer.apply("all", "concat", {{"x", {dense, x}}}, {{"axis", std::int64_t{1}}});
    return finishWithTopLayer(writer, x, "c_identity");
}

} // namespace

Result<ForwardUnits> writeRecommender(const ModelSpec& model, const ParallelLayout& layout) {
    ForwardUnits units;
    units[0] = SS_TRY(writeFeatures({model, layout, "features"}));

    UnitWriter top(model, layout, fmt::format("layer.{}", kLayerMark));
    units[1] = SS_TRY(finishWithTopLayer(top, top.inputLike(units[0]), "c_allgather"));

    UnitWriter head(model, layout, "head");
    const VarId logits = linear(head, "logits", head.inputLike(units[1]), 1, 0.02, 0);
    const VarId clicks = head.feed("labels", model.dtype, {model.microBatch, 1});
    units[2] = SS_TRY(head.finishWithLoss(
        head.apply("losses", "sigmoid_cross_entropy_with_logits", {{"x", {logits}}, {"label", {clicks}}})));
    return units;
}

} // namespace shardscope::models
