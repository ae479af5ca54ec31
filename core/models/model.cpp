#include "models/model.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::int64_t kMostModelRanks = 1 << 20;
constexpr std::int64_t kMostMicroBatches = 32767;
/// Sums of the bytes of many such tensors still fit 64 bits.
constexpr double kMostTensorElements = 1e13;

Result<void> checkDivides(std::string_view part, std::int64_t by, std::string_view whole, std::int64_t count) {
    if (count % by != 0)
        return fail("{} ({}) must be a multiple of {} ({})", whole, formatCount(count), part, formatCount(by));
    return {};
}

Result<void> checkTransformer(const ModelSpec& model, const ParallelLayout& layout) {
    SS_TRY(checkDivides("heads", model.heads, "hidden", model.hidden));
    SS_TRY(checkDivides("kv_heads", kvHeadsOf(model), "heads", model.heads));
    SS_TRY(checkDivides("mp", layout.mp, model.kvHeads > 0 ? "kv_heads" : "heads", kvHeadsOf(model)));
    SS_TRY(checkDivides("mp", layout.mp, "feed_forward", feedForwardOf(model)));
    if (model.type == ModelType::Llama && model.hidden / model.heads % 2 != 0)
        return fail("rotary positions need heads of even width, but hidden / heads is {}", model.hidden / model.heads);
    if (layout.sequenceParallel)
        SS_TRY(checkDivides("mp", layout.mp, "under sequence_parallel, sequence", model.sequence));
    return {};
}

Result<void> checkRecommender(const ModelSpec& model, const ParallelLayout& layout) {
    if (layout.sequenceParallel && layout.mp > 1)
        return fail("a recommender has no sequence for sequence_parallel to split");
    if (model.clipNorm)
        return fail("a recommender's sparse gradients cannot be clipped, so it takes no clip_norm");
    SS_TRY(checkDivides("mp", layout.mp, "hidden", model.hidden));
    if (model.microBatch * layout.dp != model.globalBatch)
        return fail("a recommender does not accumulate its sparse gradients, so micro_batch must be global_batch / dp");
    return {};
}

Result<void> checkSizes(const ModelSpec& model) {
    const auto product = [](auto... lengths) { return (static_cast<double>(lengths) * ...); };
    const std::int64_t widest = std::max({3 * model.hidden, feedForwardOf(model), model.vocabulary});
    const std::int64_t scores = model.flashAttention ? 1 : model.heads * model.sequence;
    const double largest =
        model.type == ModelType::Dlrm
            ? std::max({product(model.tables, model.vocabulary, model.embedding), product(model.hidden, model.hidden),
                        product(model.tables, model.tables, std::max(model.hidden, model.globalBatch))})
            : std::max(product(model.hidden, widest),
                       product(model.microBatch, model.sequence, std::max(widest, scores)));
    if (largest > kMostTensorElements)
        return fail("one of its tensors would have {:.3g} elements, past the limit of {:.0e}", largest,
                    kMostTensorElements);
    return {};
}

} // namespace

std::string_view nameOf(ModelType type) {
    return type == ModelType::Gpt ? "gpt" : type == ModelType::Llama ? "llama" : "dlrm";
}

std::string describe(const ParallelLayout& layout) {
    return fmt::format("dp {} × mp {} × pp {}", layout.dp, layout.mp, layout.pp);
}

std::int64_t kvHeadsOf(const ModelSpec& model) {
    return model.kvHeads > 0 ? model.kvHeads : model.heads;
}

/// Llama's is two thirds of GPT's, rounded up to a multiple of 256: 11,008 for a width of 4,096.
std::int64_t feedForwardOf(const ModelSpec& model) {
    if (model.feedForward > 0 || model.type != ModelType::Llama)
        return model.feedForward > 0 ? model.feedForward : 4 * model.hidden;
    const std::int64_t multiple = std::min<std::int64_t>(256, model.hidden);
    return (8 * model.hidden / 3 + multiple - 1) / multiple * multiple;
}

int microBatchesOf(const ModelSpec& model, const ParallelLayout& layout) {
    return static_cast<int>(model.globalBatch / (model.microBatch * layout.dp));
}

Result<void> checkLayout(const ModelSpec& model, const ParallelLayout& layout) {
    if (std::min<std::int64_t>({layout.dp, layout.mp, layout.pp, layout.virtualStages, model.layers, model.hidden,
                                model.heads, model.sequence, model.vocabulary, model.globalBatch, model.microBatch}) <
        1)
        return fail("every size of a model and its layout must be at least 1");
    if (1.0 * layout.dp * layout.mp * layout.pp > kMostModelRanks)
        return fail("{} is more than {} ranks", describe(layout), formatCount(kMostModelRanks));
    SS_TRY(checkDivides("dp × micro_batch", layout.dp * model.microBatch, "global_batch", model.globalBatch));
    if (const std::int64_t count = model.globalBatch / (layout.dp * model.microBatch); count > kMostMicroBatches)
        return fail("a step would have {} micro-batches, past the limit of {}", formatCount(count),
                    formatCount(kMostMicroBatches));
    SS_TRY(model.type == ModelType::Dlrm ? checkRecommender(model, layout) : checkTransformer(model, layout));
    if (model.layers < std::int64_t{layout.pp} * layout.virtualStages)
        return fail("{} cannot fill pp × virtual_stages ({})", formatCount(model.layers, "layer"),
                    std::int64_t{layout.pp} * layout.virtualStages);
    if (layout.virtualStages > 1 && layout.pp == 1)
        return fail("virtual_stages interleaves a pipeline, so pp must be above 1");
    if (layout.virtualStages > 1 && model.tiedEmbeddings)
        return fail(
            "tie_embeddings sends the table from the first stage to the last, which virtual_stages cannot order");
    if (layout.virtualStages > 1)
        SS_TRY(checkDivides("pp", layout.pp, "under virtual_stages, the number of micro-batches",
                            microBatchesOf(model, layout)));
    if (layout.zero > 0)
        SS_TRY(checkDivides("dp", layout.dp, "ZeRO cuts matrices along their hidden axis, so hidden", model.hidden));
    return checkSizes(model);
}

ModelSpec paddedFor(ModelSpec model, const ParallelLayout& layout) {
    const bool byRows = model.type == ModelType::Dlrm && model.tables % layout.dp != 0;
    const std::int64_t parts = byRows ? layout.dp : model.type == ModelType::Dlrm ? 1 : layout.mp;
    model.vocabulary = (model.vocabulary + parts - 1) / parts * parts;
    return model;
}

} // namespace shardscope
