#pragma once

// What a built-in model is, and how it is laid out over ranks.

#include "base/ids.h"
#include "base/result.h"
#include "tensor/dtype.h"

namespace shardscope {

enum class ModelType : std::uint8_t { Gpt, Llama, Dlrm };

struct ModelSpec {
    ModelType type = ModelType::Gpt;
    /// Transformer layers; for a recommender, the layers of its top network.
    int layers = 2;
    std::int64_t hidden = 64;
    std::int64_t heads = 4;
    /// Heads of keys and values; 0 for as many as `heads`.
    std::int64_t kvHeads = 0;
    /// The width inside a feed-forward block; 0 for the family's usual one.
    std::int64_t feedForward = 0;
    std::int64_t sequence = 16;
    /// Tokens; for a recommender, the rows of each table.
    std::int64_t vocabulary = 51200;
    /// A recommender's tables, and the width of a row.
    int tables = 26;
    std::int64_t embedding = 16;
    /// float16 and bfloat16 mean mixed precision: the optimizer keeps float32 master weights and moments.
    DType dtype = DType::Float32;
    std::int64_t globalBatch = 1;
    std::int64_t microBatch = 1;
    /// Keep only each layer's input, and run the layer again in the backward pass.
    bool recompute = false;
    /// Attention as one kernel that never stores its scores.
    bool flashAttention = false;
    double dropout = 0;
    /// sgd, momentum, adam or adamw.
    std::string optimizer = "adamw";
    double learningRate = 1e-3;
    /// The global norm to clip gradients to.
    std::optional<double> clipNorm = {};
    /// The head multiplies by the table of words.
    bool tiedEmbeddings = false;

    bool operator==(const ModelSpec&) const = default;
};

/// How the ranks' programs are made: by the ordinary passes from the one-device program, or written already split,
/// which alone reaches thousands of ranks.
enum class Route : std::uint8_t { BySize, Passes, Direct };

/// Ranks are numbered with mp fastest, then dp, then pp.
struct ParallelLayout {
    int dp = 1;
    int mp = 1;
    int pp = 1;
    int virtualStages = 1;
    /// Between the matrix products, split activations along the sequence over mp.
    bool sequenceParallel = false;
    /// What is split over dp: 1 the optimizer's state, 2 the gradients too, 3 the weights too.
    int zero = 0;
    /// Reduce gradients on a side stream while the last backward pass goes on.
    bool overlap = true;
    /// Gradients are reduced in buckets of about this size.
    Bytes bucketBytes = Bytes{128} << 20;
    Route route = Route::BySize;

    int ranks() const { return dp * mp * pp; }
    bool operator==(const ParallelLayout&) const = default;
};

struct ModelJob {
    ModelSpec model;
    ParallelLayout layout;

    bool operator==(const ModelJob&) const = default;
};

/// "gpt", as a scenario spells it.
std::string_view nameOf(ModelType type);
/// "dp 16 × mp 8 × pp 8".
std::string describe(const ParallelLayout& layout);

std::int64_t kvHeadsOf(const ModelSpec& model);
std::int64_t feedForwardOf(const ModelSpec& model);
/// The micro-batches of one step.
int microBatchesOf(const ModelSpec& model, const ParallelLayout& layout);

/// Fails, with the rule that is broken, if the model cannot be laid out so.
Result<void> checkLayout(const ModelSpec& model, const ParallelLayout& layout);
/// The model with as many unused tokens or rows as make its vocabulary split evenly: 50,257 over mp 8 is 50,264.
ModelSpec paddedFor(ModelSpec model, const ParallelLayout& layout);

} // namespace shardscope
