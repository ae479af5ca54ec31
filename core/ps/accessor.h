#pragma once

#include "base/random.h"
#include "ps/report.h"

namespace shardscope::ps {

/// How a sparse table updates one part of a row.
struct SparseRule {
    enum class Kind : std::uint8_t { Naive, AdaGrad, StdAdaGrad, AdaGradV2, Adam, SharedAdam };

    Kind kind = Kind::Naive;
    float rate = 0;
    float range = 0;
    float g2sum = 0;
    float beta1 = 0;
    float beta2 = 0;
    float epsilon = 0;
    float lowest = 0;
    float highest = 0;

    /// Paddle's class.
    std::string_view name() const;
    bool dividesByShow() const { return kind > Kind::Naive && kind < Kind::Adam; }
    /// The floats of state that go with `width` weights.
    std::size_t stateSize(std::size_t width) const;
    /// Draws the weights from `random`, or else zeroes them, and gives them their first state.
    void start(std::span<float> weights, float* state, std::optional<RandomKey> random) const;
    void update(float* weights, float* state, std::span<const float> gradient, float show) const;
};

enum class Accessor : std::uint8_t { Sparse, CtrCommon, CtrDouble, CtrDymf, CommMerge };

/// The routing and the accessor of a table with keys. A GEO table's rows are bare values, and it has no rules.
struct SparseLayout {
    /// Where each field starts in a stored row. CtrDoubleAccessor follows show and click by their rounding errors.
    struct Offsets {
        std::size_t slot = 0, unseenDays = 1, deltaScore = 2, show = 3, click = 4, embedW = 5, embedState = 6;
        std::size_t embedxW = 0, embedxState = 0;
    };

    /// It fails on a class or a rule that the servers do not have.
    static Result<SparseLayout> of(const Table& table, int servers);

    bool geo() const { return accessor == Accessor::CommMerge; }
    bool decaysWeights() const { return l1 != 0 || l2 != 0; }
    bool pullsCounters() const { return accessor != Accessor::Sparse && !geo(); }
    /// In floats: a short row, a full one, and a row of a reply and of a push.
    std::size_t headSize() const { return head; }
    std::size_t fullSize() const { return geo() ? head : head + embedxWidth + embedx.stateSize(embedxWidth); }
    std::size_t pulledSize() const { return embeddingWidth() + (accessor == Accessor::CtrDymf ? 1 : 0); }
    std::size_t pushedSize() const { return embedxWidth + (geo() ? 0 : accessor == Accessor::CtrDymf ? 5 : 4); }
    /// The columns that the program sees.
    std::size_t embeddingWidth() const { return embedxWidth + (geo() ? 0 : pullsCounters() ? 3 : 1); }
    /// Where each of those columns is in a full row.
    std::vector<std::size_t> embeddingOffsets() const;
    /// What a server spends on a row of so many floats, with its share of the hash map.
    static Bytes bytesOfRow(std::size_t floats) { return 48 + 4 * static_cast<Bytes>(floats); }
    std::vector<RowField> fields() const;
    std::vector<RowField> pushedFields() const;
    std::vector<RowField> pulledFields() const;

    /// Keys are not hashed: with 1,000 shards on 3 servers, key 123456789 is in shard 789, which server 2 has.
    int serverOf(Key key) const { return static_cast<int>(geo() ? key % servers : key % shards / shardsEach); }
    std::pair<Key, Key> shardsOf(int server) const;
    float score(float show, float click) const { return (show - click) * nonClickWeight + click * clickWeight; }
    float scoreOf(std::span<const float> row) const { return score(row[at.show], row[at.click]); }

    int table = 0;
    std::string name;
    Accessor accessor = Accessor::Sparse;
    SparseRule embed;
    SparseRule embedx;
    std::size_t embedxWidth = 0;
    std::size_t head = 0;
    Offsets at;
    Key servers = 1;
    Key shards = 1;
    Key shardsEach = 1;
    bool scalesByShow = true;
    bool startsAtZero = true;
    float embedxThreshold = 0;
    float nonClickWeight = 0;
    float clickWeight = 0;
    /// What saves and shrinks go by.
    float baseThreshold = 0;
    float deltaThreshold = 0;
    float deltaKeepDays = 0;
    float decay = 1;
    float deleteThreshold = 0;
    float deleteAfterDays = 0;
    /// An SSD table moves a row to disk once it is unseen for more days than this.
    std::optional<float> diskAfterDays;
    std::vector<double> unsavedSlots;
    std::vector<double> unloadedSlots;

    // These follow from the job, and not from the table alone.
    bool corrected = false;
    /// Pushes change nothing, as with CtrDymfAccessor on a CPU.
    bool inert = false;
    bool createsOnPull = false;
    bool createsByScore = false;
    /// The entry, which only a corrected job heeds: the ids that a key needs, and the chance that a push admits it.
    std::int64_t admitAfter = 0;
    double admitChance = 1;
    /// The weight decay, which only a corrected job heeds. Each push adds it to every row's gradient.
    float l1 = 0;
    float l2 = 0;
};

/// What the tables with keys are, for one job.
struct TableSpecs {
    static Result<TableSpecs> of(const Plan& plan, std::uint64_t seed);

    /// By table id.
    std::map<int, SparseLayout> layouts;
    std::uint64_t seed = 0;
};

} // namespace shardscope::ps
