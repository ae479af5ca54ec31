// GPT and Llama, split over mp as in Megatron-LM (Shoeybi et al., 2019): a block's first product by columns and its
// second by rows, so that it communicates once in each direction. Activations are [batch, position, feature].

#include "models/unit_writer.h"
#include "ops/own_piece.h"

#include <cmath>

namespace shardscope::models {
namespace {

constexpr double kDeviation = 0.02;

class TransformerWriter : public UnitWriter {
public:
    using UnitWriter::UnitWriter;

    Result<ForwardUnit> embedding() {
        const VarId tokens = feed("tokens", DType::Int64, {model().microBatch, model().sequence});
        const VarId words = matrix("words", {model().vocabulary, model().hidden}, 0, 1, kDeviation);
        const std::vector<PortVariables> operands = {{"x", {tokens}}, {"weight", {words}}};
        VarId x = layout().mp == 1 ? apply("rows", "embedding", operands)
                                   : apply("rows", "c_embedding", operands, {{"start_index", ops::kFromLayout}});
        x = join("rows", x, "Each rank holds some of the vocabulary, and gave zeros for the other tokens.");
        if (isGpt()) {
            const VarId positions =
                matrix("positions", {model().sequence, model().hidden}, splitsSequence() ? 0 : -1, 1, kDeviation);
            x = dropout("placed", apply("placed", "add", {{"x", {x}}, {"y", {positions}}}));
        }
        return finish(x);
    }

    Result<ForwardUnit> layer(const ForwardUnit& previous) {
        const VarId x = inputLike(previous);
        enter("attention");
        const VarId attended = closeBlock(x, attention(openBlock(x)));
        enter("mlp");
        return finish(closeBlock(attended, feedForward(openBlock(attended))));
    }

    Result<ForwardUnit> head(const ForwardUnit& previous) {
        const VarId x = openBlock(inputLike(previous));
        VarId logits = model().tiedEmbeddings ? byWords(x) : byColumns("logits", x, model().vocabulary, false);
        // Mixed precision takes the softmax over the vocabulary in float32.
        if (sizeOf(model().dtype) == 2)
            logits = apply("logits.float32", "cast", {{"x", {logits}}}, {{"dtype", std::string("float32")}});
        const VarId labels = feed("labels", DType::Int64, {model().microBatch, model().sequence, 1});
        if (layout().mp == 1) {
            const VarId losses = apply("losses", "cross_entropy_with_softmax",
                                       {{"input", {logits}}, {"label", {labels}}}, {}, {"loss", "softmax"});
            return finishWithLoss(place(losses, kModelRing, {}));
        }
        std::vector<PortVariables> operands = {{"logits", {logits}}, {"label", {labels}}};
        const VarId own = apply("statistics", "c_softmax_statistics", operands, {{"rank", ops::kFromLayout}});
        operands.push_back({"statistics",
                            {call("statistics.all", "c_allgather", kModelRing, withoutGradient(own), 2,
                                  "The softmax needs each rank's sum over its part of the vocabulary.")}});
        const VarId losses =
            apply("losses", "c_softmax_with_cross_entropy", operands,
                  {{"rank", ops::kFromLayout}, {"nranks", std::int64_t{layout().mp}}}, {"loss", "softmax"});
        return finishWithLoss(place(losses, kModelRing, {}));
    }

private:
    bool isGpt() const { return model().type == ModelType::Gpt; }
    bool splitsSequence() const { return layout().sequenceParallel && layout().mp > 1; }
    VarId splitAlong(VarId id, int axis) { return place(id, kModelRing, Placement::shard(axis)); }

    VarId dropout(const std::string& name, VarId x) {
        if (model().dropout == 0)
            return x;
        return apply(name + ".kept", "dropout", {{"x", {x}}},
                     {{"p", model().dropout}, {"mode", std::string("upscale_in_train")}}, {"out", "mask"});
    }

    /// The norm, and then all of its result on every rank of mp.
    VarId openBlock(VarId x) {
        const VarId scale = vector("norm.weight", model().hidden, false, 1);
        x = isGpt() ? apply("norm", "layer_norm",
                            {{"x", {x}}, {"scale", {scale}}, {"bias", {vector("norm.bias", model().hidden, false, 0)}}},
                            {{"begin_norm_axis", std::int64_t{2}}}, {"out", "mean", "variance"})
                    : apply("norm", "rms_norm", {{"x", {x}}, {"scale", {scale}}});
        if (splitsSequence())
            return call("norm.all", "c_allgather", kModelRing, x, 1,
                        "Each rank normalized a part of the sequence, and the next product needs all of it.");
        return layout().mp == 1 ? x
                                : call("norm.all", "c_identity", kModelRing, x, 0,
                                       "Every rank of mp reads it, so its gradient will be a sum over them.");
    }

    /// Sums the ranks' terms: for all of them, or each for its own part of the sequence (Korthikanti et al., 2022).
    VarId join(const std::string& name, VarId terms, std::string reason) {
        if (layout().mp == 1)
            return terms;
        return call(name + ".sum", splitsSequence() ? "c_reducescatter" : "mp_allreduce_sum", kModelRing,
                    place(terms, kModelRing, Placement::partial()), 1, std::move(reason));
    }

    VarId byColumns(const std::string& name, VarId x, std::int64_t width, bool biased) {
        const VarId weight = matrix(name + ".weight", {model().hidden, width}, 1, 0, kDeviation);
        x = splitAlong(apply(biased ? name + ".product" : name, "matmul", {{"x", {x}}, {"y", {weight}}}), 2);
        return biased ? apply(name, "add", {{"x", {x}}, {"y", {vector(name + ".bias", width, true, 0)}}}) : x;
    }

    /// The weight stands for the table of words, which the whole model puts in its place.
    VarId byWords(VarId x) {
        const VarId words = matrix("logits.weight", {model().vocabulary, model().hidden}, 0, 1, kDeviation);
        return splitAlong(apply("logits", "matmul", {{"x", {x}}, {"y", {words}}}, {{"transpose_y", true}}), 2);
    }

    /// The product by rows, and the residual.
    VarId closeBlock(VarId residual, VarId x) {
        const VarId weight =
            matrix("output.weight", {shapeOf(x).back() * layout().mp, model().hidden}, 0, 1, kDeviation);
        x = join("output.product", apply("output.product", "matmul", {{"x", {x}}, {"y", {weight}}}),
                 "The weight is split by rows, so each rank has one term of the product.");
        if (isGpt())
            x = apply("output", "add", {{"x", {x}}, {"y", {vector("output.bias", model().hidden, false, 0)}}});
        return apply("residual", "add", {{"x", {dropout("output", x)}}, {"y", {residual}}});
    }

    VarId feedForward(VarId x) {
        const VarId up = byColumns("up", x, feedForwardOf(model()), isGpt());
        if (isGpt())
            return apply("gelu", "gelu", {{"x", {up}}}, {{"approximate", true}});
        return apply("swiglu", "swiglu", {{"x", {byColumns("gate", x, feedForwardOf(model()), false)}}, {"y", {up}}});
    }

    VarId reshape(const std::string& name, VarId x, Shape shape) {
        return apply(name, "reshape", {{"x", {x}}}, {{"shape", std::move(shape)}});
    }

    VarId swapAxes(const std::string& name, VarId x, int splitAxis) {
        return splitAlong(apply(name, "transpose", {{"x", {x}}}, {{"perm", Shape{0, 2, 1, 3}}}), splitAxis);
    }

    /// The weight's columns go group by group: the queries that share a key, that key, and its value.
    VarId attention(VarId x) {
        const std::int64_t batch = model().microBatch, length = model().sequence,
                           width = model().hidden / model().heads;
        const std::int64_t groups = kvHeadsOf(model()) / layout().mp, sharing = model().heads / kvHeadsOf(model());
        x = byColumns("qkv", x, kvHeadsOf(model()) * (sharing + 2) * width, isGpt());
        x = reshape("qkv.groups", x, {batch, length, groups, (sharing + 2) * width});
        apply("qkv.part", "split", {{"x", {x}}},
              {{"sections", Shape{sharing * width, width, width}}, {"axis", std::int64_t{3}}}, {"out", "out", "out"});
        const std::vector<VarId> parts = lastResults();
        VarId q = parts[0], k = parts[1];
        if (sharing > 1)
            q = reshape("q.heads", q, {batch, length, groups * sharing, width});
        if (!isGpt()) {
            q = apply("rotary", "fused_rotary_position_embedding", {{"q", {q}}, {"k", {k}}}, {}, {"out_q", "out_k"});
            k = lastResults()[1];
        }
        if (model().flashAttention) {
            x = apply("context", "flash_attn", {{"q", {q}}, {"k", {k}}, {"v", {parts[2]}}}, {{"causal", true}},
                      {"out", "softmax_lse", "seed_offset"});
            splitAlong(lastResults()[1], 1);
        } else {
            x = plainAttention(q, k, parts[2], sharing);
        }
        return reshape("context.flat", x, {batch, length, groups * sharing * width});
    }

    VarId plainAttention(VarId q, VarId k, VarId v, std::int64_t sharing) {
        const double factor = 1 / std::sqrt(static_cast<double>(shapeOf(q).back()));
        q = swapAxes("q", apply("q.scaled", "scale", {{"x", {q}}}, {{"scale", factor}}), 1);
        k = swapAxes("k", k, 1);
        v = swapAxes("v", v, 1);
        const Shape heads = shapeOf(q);
        if (sharing > 1) {
            const Shape one = {heads[0], heads[1] / sharing, 1, heads[2], heads[3]};
            q = reshape("q.groups", q, {one[0], one[1], sharing, one[3], one[4]});
            k = reshape("k.groups", k, one);
            v = reshape("v.groups", v, one);
        }
        VarId x = apply("scores", "matmul", {{"x", {q}}, {"y", {k}}}, {{"transpose_y", true}});
        x = dropout("weights", apply("weights", "fused_softmax_mask_upper_triangle", {{"x", {x}}}));
        x = apply("mixed", "matmul", {{"x", {x}}, {"y", {v}}});
        return swapAxes("context", sharing > 1 ? reshape("mixed.heads", x, heads) : x, 2);
    }
};

} // namespace

Result<ForwardUnits> writeTransformer(const ModelSpec& model, const ParallelLayout& layout) {
    ForwardUnits units;
    units[0] = SS_TRY(TransformerWriter(model, layout, "embedding").embedding());
    units[1] = SS_TRY(TransformerWriter(model, layout, fmt::format("layer.{}", kLayerMark)).layer(units[0]));
    units[2] = SS_TRY(TransformerWriter(model, layout, "head").head(units[1]));
    return units;
}

} // namespace shardscope::models
