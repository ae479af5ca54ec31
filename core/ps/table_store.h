#pragma once

#include "ps/accessor.h"

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <utility>

namespace shardscope::ps {

/// The save that writes the rows which were pushed since the last one of its kind.
inline constexpr int kPatchMode = 5;

/// One server's rows of a table with keys. Only a key that was pushed or loaded takes memory. No row depends on
/// another, so a store that is given only one key's messages has that key's row.
class SparseStore {
public:
    SparseStore(SparseLayout layout, std::uint64_t seed);

    const SparseLayout& layout() const { return m_layout; }
    std::int64_t size() const { return std::ssize(m_places); }
    std::int64_t fullRows() const;
    /// In memory: rows on disk do not count.
    Bytes bytes() const { return m_bytes; }
    /// Sorted.
    std::vector<Key> keys() const;
    /// Empty if there is no such row.
    std::span<const float> find(Key key) const;

    /// For a loop that is at `keys[place]`: starts to fetch the rows that it will soon need into the cache.
    void lookAhead(std::span<const Key> keys, std::size_t place) const;
    /// Writes `pulledSize` floats over zeros.
    void pull(Key key, float* out);
    /// Applies one row of a push. `message` keys the draw that admits a new key.
    void push(const Rows& rows, std::size_t place, MessageId message);
    /// Where there is weight decay, a push also takes a step on each row that it does not name.
    void decayOthers(const Rows& rows);
    /// Makes a short row for a key that has none, as GPU-PS does before a pass.
    void reserve(Key key);
    /// Replaces a row by a short or a full one.
    void put(Key key, std::span<const float> values);
    void shrink();
    /// Decays each row as that many shrinks would.
    void passDays(int days);
    /// Gives each row that this mode saves, sorted by key, and has the mode's effects on the rows.
    void save(int mode, const std::function<void(Key, std::span<const float>)>& write);
    void startPatch();
    /// The rows that were fetched from disk since the last call.
    std::int64_t takeDiskReads() { return std::exchange(m_diskReads, 0); }

private:
    using Slot = std::uint32_t;
    struct State {
        bool full : 1 = false;
        bool onDisk : 1 = false;
        bool inPatch : 1 = false;
    };

    float* valuesAt(Slot slot) { return m_chunks[slot / kChunkRows].data() + slot % kChunkRows * m_stride; }
    std::span<const float> rowAt(Slot slot) const;
    Bytes bytesAt(Slot slot) const;
    void setState(Slot slot, State state);
    Slot add(Key key);
    Slot create(Key key);
    /// Brings it into memory.
    void touch(Slot slot);
    bool admits(Key key, std::span<const float> pushed, std::uint32_t count, MessageId message);
    /// counter = counter * factor + added.
    void count(float* counter, float factor, float added) const;
    /// Steps `embed_w`, and the `embedx_w` of a full row. Each rule sees `divisor` as its show.
    void train(Slot slot, std::span<const float> gradient, float divisor, float samples);
    bool saves(Slot slot, int mode) const;

    /// Rows lie in chunks, so that growing never holds two copies of a large table.
    static constexpr std::size_t kChunkRows = 4096;

    SparseLayout m_layout;
    std::size_t m_stride;
    RandomKey m_random;
    absl::flat_hash_map<Key, Slot> m_places;
    std::vector<Floats> m_chunks;
    std::vector<State> m_states;
    std::vector<Slot> m_spare;
    /// The ids of keys that a count filter has not yet admitted.
    absl::flat_hash_map<Key, std::int64_t> m_seen;
    Bytes m_bytes = 0;
    std::int64_t m_diskReads = 0;
};

} // namespace shardscope::ps
