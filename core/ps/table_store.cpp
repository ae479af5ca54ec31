#include "ps/table_store.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ps {

SparseStore::SparseStore(SparseLayout layout, std::uint64_t seed)
    : m_layout(std::move(layout)), m_stride(m_layout.fullSize()), m_random(RandomKey(seed).with(m_layout.name)) {}

std::span<const float> SparseStore::rowAt(Slot slot) const {
    return {m_chunks[slot / kChunkRows].data() + slot % kChunkRows * m_stride,
            m_states[slot].full ? m_stride : m_layout.head};
}

Bytes SparseStore::bytesAt(Slot slot) const {
    return m_states[slot].onDisk ? 0 : SparseLayout::bytesOfRow(m_states[slot].full ? m_stride : m_layout.head);
}

void SparseStore::setState(Slot slot, State state) {
    m_bytes -= bytesAt(slot);
    m_states[slot] = state;
    m_bytes += bytesAt(slot);
}

std::int64_t SparseStore::fullRows() const {
    return std::ranges::count_if(m_places, [&](const auto& place) { return m_states[place.second].full; });
}

std::vector<Key> SparseStore::keys() const {
    std::vector<Key> keys;
    keys.reserve(m_places.size());
    for (const auto& [key, slot] : m_places)
        keys.push_back(key);
    std::ranges::sort(keys);
    return keys;
}

std::span<const float> SparseStore::find(Key key) const {
    const auto found = m_places.find(key);
    return found == m_places.end() ? std::span<const float>() : rowAt(found->second);
}

/// A key's entry in the map is fetched first, and its row some keys later, once the entry is there to say where.
/// Unless it is inlined at once, GCC 12 takes Abseil's prefetch for a call without effect, and drops it.
[[gnu::flatten]] void SparseStore::lookAhead(std::span<const Key> keys, std::size_t place) const {
    constexpr std::size_t kAhead = 8, kFloatsInLine = 16, kMostFloats = 64;
    if (place + 2 * kAhead >= keys.size())
        return;
    m_places.prefetch(keys[place + 2 * kAhead]);
    const auto found = m_places.find(keys[place + kAhead]);
    if (found == m_places.end())
        return;
    const float* row = m_chunks[found->second / kChunkRows].data() + found->second % kChunkRows * m_stride;
    for (std::size_t at = 0; at < std::min(m_stride, kMostFloats); at += kFloatsInLine)
        __builtin_prefetch(row + at);
    __builtin_prefetch(&m_states[found->second]);
}

SparseStore::Slot SparseStore::add(Key key) {
    auto slot = static_cast<Slot>(m_states.size());
    if (m_spare.empty()) {
        if (slot % kChunkRows == 0)
            m_chunks.emplace_back().reserve(slot == 0 ? 0 : kChunkRows * m_stride);
        m_chunks.back().resize(m_chunks.back().size() + m_stride);
        m_states.emplace_back();
    } else {
        slot = m_spare.back();
        m_spare.pop_back();
        std::fill_n(valuesAt(slot), m_stride, 0.0F);
        m_states[slot] = {};
    }
    m_bytes += bytesAt(slot);
    return m_places[key] = slot;
}

SparseStore::Slot SparseStore::create(Key key) {
    const Slot slot = add(key);
    if (m_layout.geo())
        return slot;
    float* row = valuesAt(slot);
    const SparseLayout::Offsets& at = m_layout.at;
    row[at.slot] = -1;
    if (m_layout.accessor == Accessor::CtrDymf)
        row[at.slot + 1] = -1;
    m_layout.embed.start({row + at.embedW, 1}, row + at.embedState,
                         m_layout.startsAtZero ? std::nullopt : std::optional(m_random.with(key).with("embed")));
    return slot;
}

void SparseStore::touch(Slot slot) {
    if (State state = m_states[slot]; state.onDisk) {
        ++m_diskReads;
        state.onDisk = false;
        setState(slot, state);
    }
}

void SparseStore::pull(Key key, float* out) {
    const auto found = m_places.find(key);
    if (found == m_places.end() && !m_layout.createsOnPull)
        return;
    const Slot slot = found == m_places.end() ? create(key) : found->second;
    touch(slot);
    const float* row = valuesAt(slot);
    const SparseLayout::Offsets& at = m_layout.at;
    if (m_layout.pullsCounters()) {
        *out++ = row[at.show];
        *out++ = row[at.click];
    }
    if (m_layout.accessor == Accessor::CtrDymf)
        *out++ = m_states[slot].full ? row[at.slot + 1] : 0;
    if (!m_layout.geo())
        *out++ = row[at.embedW];
    if (m_layout.geo() || m_states[slot].full)
        std::copy_n(row + at.embedxW, m_layout.embedxWidth, out);
}

bool SparseStore::admits(Key key, std::span<const float> pushed, std::uint32_t count, MessageId message) {
    if (m_layout.geo())
        return true;
    if (m_layout.admitAfter > 0) {
        if ((m_seen[key] += count) < m_layout.admitAfter)
            return false;
        m_seen.erase(key);
    }
    const double chance =
        m_layout.admitChance * (m_layout.createsByScore ? std::min(m_layout.score(pushed[1], pushed[2]), 1.0F) : 1);
    return chance >= 1 || m_random.with(key).with("admit").uniform(message) < chance;
}

void SparseStore::count(float* counter, float factor, float added) const {
    if (m_layout.accessor != Accessor::CtrDouble) {
        *counter = *counter * factor + added;
        return;
    }
    const double exact = (static_cast<double>(counter[0]) + counter[1]) * factor + added;
    counter[0] = static_cast<float>(exact);
    counter[1] = static_cast<float>(exact - counter[0]);
}

/// A pushed gradient is that of the mean loss times the samples, so the decay is scaled alike; for a rule that
/// divides by the show, it is scaled by that.
void SparseStore::train(Slot slot, std::span<const float> gradient, float divisor, float samples) {
    float* row = valuesAt(slot);
    const auto step = [&](const SparseRule& rule, float* weights, float* state, std::span<const float> part) {
        if (!m_layout.decaysWeights())
            return rule.update(weights, state, part, divisor);
        const float scale = rule.dividesByShow() && m_layout.scalesByShow ? divisor : samples;
        Floats decayed(part.begin(), part.end());
        for (std::size_t i = 0; i < decayed.size(); ++i)
            decayed[i] +=
                scale * (m_layout.l2 * weights[i] + (weights[i] == 0 ? 0 : std::copysign(m_layout.l1, weights[i])));
        rule.update(weights, state, decayed, divisor);
    };
    step(m_layout.embed, row + m_layout.at.embedW, row + m_layout.at.embedState, gradient.first(1));
    if (m_states[slot].full)
        step(m_layout.embedx, row + m_layout.at.embedxW, row + m_layout.at.embedxState, gradient.subspan(1));
}

void SparseStore::decayOthers(const Rows& rows) {
    if (!m_layout.decaysWeights())
        return;
    const Floats zeros(m_layout.embedxWidth + 1);
    for (const auto& [key, slot] : m_places)
        if (!std::ranges::binary_search(rows.keys, key))
            train(slot, zeros, 1, rows.samples);
}

void SparseStore::reserve(Key key) {
    if (const auto found = m_places.find(key); found != m_places.end())
        touch(found->second);
    else if (m_layout.admitAfter == 0 && m_layout.admitChance >= 1)
        create(key);
}

void SparseStore::push(const Rows& rows, std::size_t place, MessageId message) {
    const Key key = rows.keys[place];
    const std::span<const float> pushed = rows.row(place);
    const auto found = m_places.find(key);
    if (found == m_places.end() && !admits(key, pushed, rows.counts.empty() ? 1 : rows.counts[place], message))
        return;
    const Slot slot = found == m_places.end() ? create(key) : found->second;
    touch(slot);
    m_states[slot].inPatch = true;
    float* row = valuesAt(slot);
    if (m_layout.geo())
        std::transform(pushed.begin(), pushed.end(), row, row, std::plus());
    if (m_layout.geo() || m_layout.inert)
        return;

    const SparseLayout::Offsets& at = m_layout.at;
    const float show = pushed[1], click = pushed[2];
    const float divisor = !m_layout.scalesByShow || (m_layout.corrected && show == 0) ? 1 : show;
    row[at.slot] = pushed[0];
    row[at.unseenDays] = 0;
    row[at.deltaScore] += m_layout.score(show, click);
    count(row + at.show, 1, show);
    count(row + at.click, 1, click);
    train(slot, pushed.last(m_layout.embedxWidth + 1), divisor, rows.samples);
    // The push that gives a row its tail does not train it.
    if (!m_states[slot].full && m_layout.scoreOf(rowAt(slot)) >= m_layout.embedxThreshold) {
        m_layout.embedx.start({row + at.embedxW, m_layout.embedxWidth}, row + at.embedxState, m_random.with(key));
        if (m_layout.accessor == Accessor::CtrDymf)
            row[at.slot + 1] = static_cast<float>(m_layout.embedxWidth);
        setState(slot, {.full = true, .inPatch = true});
    }
}

void SparseStore::put(Key key, std::span<const float> values) {
    const auto found = m_places.find(key);
    const Slot slot = found == m_places.end() ? add(key) : found->second;
    std::ranges::copy(values, valuesAt(slot));
    setState(slot, {.full = values.size() > m_layout.head});
}

void SparseStore::passDays(int days) {
    const auto factor = static_cast<float>(std::pow(m_layout.decay, days));
    for (const auto& [key, slot] : m_places) {
        count(valuesAt(slot) + m_layout.at.show, factor, 0);
        count(valuesAt(slot) + m_layout.at.click, factor, 0);
    }
}

void SparseStore::shrink() {
    passDays(1);
    for (const Key key : keys()) {
        const Slot slot = m_places.at(key);
        const std::span<const float> row = rowAt(slot);
        if (m_layout.scoreOf(row) < m_layout.deleteThreshold ||
            row[m_layout.at.unseenDays] > m_layout.deleteAfterDays) {
            m_bytes -= bytesAt(slot);
            m_spare.push_back(slot);
            m_places.erase(key);
        }
    }
}

bool SparseStore::saves(Slot slot, int mode) const {
    const std::span<const float> row = rowAt(slot);
    const SparseLayout::Offsets& at = m_layout.at;
    if (std::ranges::count(m_layout.unsavedSlots, row[at.slot]) > 0)
        return false;
    if (mode == 1 || mode == 2)
        return m_layout.scoreOf(row) >= m_layout.baseThreshold && row[at.unseenDays] <= m_layout.deltaKeepDays &&
               row[at.deltaScore] >= (mode == 1 ? m_layout.deltaThreshold : 0);
    return mode != kPatchMode || m_states[slot].inPatch;
}

void SparseStore::save(int mode, const std::function<void(Key, std::span<const float>)>& write) {
    const SparseLayout::Offsets& at = m_layout.at;
    for (const Key key : keys()) {
        const Slot slot = m_places.at(key);
        float* row = valuesAt(slot);
        if (saves(slot, mode)) {
            if (mode == 2)
                row[at.deltaScore] = 0;
            write(key, rowAt(slot));
            if (mode == 1)
                row[at.deltaScore] = 0;
        }
        if (mode != 3)
            continue;
        row[at.unseenDays] += 1;
        State state = m_states[slot];
        state.onDisk = m_layout.diskAfterDays && row[at.unseenDays] > *m_layout.diskAfterDays;
        setState(slot, state);
    }
    if (mode == kPatchMode)
        startPatch();
}

void SparseStore::startPatch() {
    for (State& state : m_states)
        state.inPatch = false;
}

} // namespace shardscope::ps
