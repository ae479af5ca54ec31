#pragma once

#include "base/random.h"
#include "ps/plan.h"

#include <span>

namespace shardscope::ps {

using Key = std::uint64_t;
using Floats = std::vector<float>;

/// A file that a server saved, as plain text.
struct SavedFile {
    std::string name;
    std::string text;
};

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

    /// The floats of state that follow `width` weights.
    std::size_t stateSize(std::size_t width) const;
    /// Adds weights, drawn from `random` or else zero, and their first state.
    void append(Floats& row, std::size_t width, std::optional<RandomKey> random) const;
    /// `part` starts with as many weights as there are gradients, and goes on with their state.
    void update(std::span<float> part, std::span<const float> gradient, float show) const;
};

/// The fields that every stored row starts with. A pushed row is slot, show, click and the gradients.
enum Field : std::uint8_t { kSlot, kUnseenDays, kDeltaScore, kShow, kClick, kEmbedW };

/// A sparse table's routing and accessor.
struct SparseLayout {
    /// It fails on a class or a setting that runs do not model.
    static Result<SparseLayout> of(const Table& table, int servers);

    std::size_t headSize() const { return kEmbedW + 1 + embed.stateSize(1); }
    std::size_t fullSize() const { return headSize() + embedxWidth + embedx.stateSize(embedxWidth); }
    std::size_t pulledSize() const { return embedxWidth + (pullsCounters ? 3 : 1); }
    std::size_t pushedSize() const { return embedxWidth + 4; }
    int serverOf(Key key) const { return static_cast<int>(key % shards / shardsEach); }
    float score(float show, float click) const { return (show - click) * nonClickWeight + click * clickWeight; }

    SparseRule embed;
    SparseRule embedx;
    std::size_t embedxWidth = 0;
    Key shards = 1;
    Key shardsEach = 1;
    bool pullsCounters = false;
    bool scalesByShow = true;
    bool startsAtZero = true;
    float embedxThreshold = 0;
    float nonClickWeight = 0;
    float clickWeight = 0;
};

/// One server's rows of a sparse table. Only a key that was pushed or loaded takes memory.
class SparseStore {
public:
    SparseStore(const Table& table, const SparseLayout& layout, int server, std::uint64_t seed);

    const std::map<Key, Floats>& rows() const { return m_rows; }
    void pull(Key key, Floats& out) const;
    void push(Key key, std::span<const float> pushed);
    void shrink();
    /// Writes a file for each of its shards, and gives the number of rows.
    std::int64_t save(const std::string& folder, int mode, std::map<std::string, std::string>& files);
    /// `files` are all of the table's, in name order.
    Result<void> load(std::span<const SavedFile> files);
    /// What the last save left; -1 on a server without shards.
    double cacheThreshold() const { return m_cacheThreshold; }
    std::int64_t saveCache(const std::string& folder, double threshold,
                           std::map<std::string, std::string>& files) const;

private:
    float setting(const char* name) const;
    float scoreOf(const Floats& row) const { return m_layout.score(row[kShow], row[kClick]); }
    std::string lineOf(Key key, const Floats& row) const;
    double showThreshold() const;

    const Table* m_table;
    SparseLayout m_layout;
    int m_server;
    Key m_firstShard;
    Key m_endShard;
    RandomKey m_random;
    double m_cacheThreshold = 0;
    std::map<Key, Floats> m_rows;
};

/// One server's slice of a dense table, with its optimizer.
class DenseStore {
public:
    DenseStore(const Table& table, int server, int servers);

    Floats& weights() { return m_weights; }
    void push(std::span<const float> gradient);
    void save(const std::string& folder, std::map<std::string, std::string>& files);
    Result<void> load(std::span<const SavedFile> files);

private:
    /// The value of an array that is filled with a constant.
    float constant(std::string_view name) const;
    void pushAdam(std::span<const float> gradient);
    /// The columns of a saved line; null for one that is always 0.
    std::vector<Floats*> columns();

    const Table* m_table;
    int m_server;
    std::size_t m_first;
    Floats m_weights;
    Floats m_moment;
    Floats m_squares;
    Floats m_counts;
    float m_power1;
    float m_power2;
};

} // namespace shardscope::ps
